/* All that differs between the runtimes of OCaml 4 and 5. */
#pragma once
#define CAML_NAME_SPACE
#define CAML_INTERNALS
#define NATIVE_CODE
#include <caml/mlvalues.h>
#include <stdbool.h>

/* Each unit's static blocks, and a marshalled list of the units' names and digests. */
extern value *caml_globals[];
extern char caml_globals_map[];

/* The same order as `Protocol.place`. */
enum place { STACK, OTHER_STACKS, FINALISERS, C_ROOTS, RUNTIME };

typedef void (*root_visitor)(enum place, int domain, value, volatile value *slot);

/* Runs `action` while no domain runs OCaml code. The calls below are for a copy that it forks. */
void heapstats_stop_the_world(void (*action)(void *), void *argument);
bool heapstats_in_main_domain(void);

/* Whether `Obj.reachable_words` would count it. */
bool heapstats_is_counted(value);
/* May include the units' globals, and may visit a slot twice. */
void heapstats_each_root(root_visitor);
void heapstats_each_ephemeron(void (*visit)(value));
/* Visits what the block holds, and returns true, if it is a continuation. */
bool heapstats_each_suspended(value block, void (*visit)(value));
