#include "runtime.h"
#include <caml/finalise.h>
#include <caml/globroots.h>
#include <caml/roots.h>
#include <caml/version.h>
#include <caml/weak.h>

static root_visitor visitor;
static enum place place;

static void each_in_list(value ephemeron, void (*visit)(value)) {
  for (; ephemeron; ephemeron = Field(ephemeron, CAML_EPHE_LINK_OFFSET)) visit(ephemeron);
}

#if OCAML_VERSION_MAJOR < 5
#include <caml/address_class.h>

/* The caller has the runtime's one lock. */
void heapstats_stop_the_world(void (*action)(void *), void *argument) { action(argument); }
bool heapstats_in_main_domain(void) { return true; }
bool heapstats_is_counted(value block) { return Is_block(block) && Is_in_heap_or_young(block); }
void heapstats_each_ephemeron(void (*visit)(value)) { each_in_list(caml_ephe_list_head, visit); }
bool heapstats_each_suspended(value block, void (*visit)(value)) { return false; }

static void on_root(value root, value *slot) { visitor(place, 0, root, slot); }

void heapstats_each_root(root_visitor visit) {
  visitor = visit;
  place = STACK;
  caml_do_local_roots_nat(on_root, Caml_state->bottom_of_stack, Caml_state->last_return_address, Caml_state->gc_regs,
                          Caml_state->local_roots);
  place = OTHER_STACKS;
  if (caml_scan_roots_hook) caml_scan_roots_hook(on_root);
  place = FINALISERS;
  caml_final_do_roots(on_root);
  place = C_ROOTS;
  caml_scan_global_roots(on_root);
  place = RUNTIME;
  caml_do_roots(on_root, 0);
}

#else
#include <caml/domain.h>
#include <caml/fiber.h>
#include <caml/major_gc.h>
#include <stdatomic.h>
#include <unistd.h>

static caml_domain_state **domains;
static int domain_count;

struct stop {
  void (*action)(void *);
  void *argument;
  caml_domain_state *leader;
  atomic_int arrived, left;
  atomic_bool done;
};

/* The runtime's own barrier has changed from version to version. */
static void on_stop(caml_domain_state *domain, void *data, int count, caml_domain_state **all) {
  struct stop *stop = data;
  stop->arrived++;
  if (domain != stop->leader) {
    while (!stop->done) usleep(50);
    stop->left++;
    return;
  }
  while (stop->arrived < count) usleep(50);
  domains = all;
  domain_count = count;
  stop->action(stop->argument);
  stop->done = true;
  while (stop->left < count - 1) usleep(50);
}

void heapstats_stop_the_world(void (*action)(void *), void *argument) {
  struct stop stop = {.action = action, .argument = argument, .leader = Caml_state};
  /* It fails while another domain is stopping the world. */
  while (!caml_try_run_on_all_domains(on_stop, &stop, NULL)) {}
}

bool heapstats_in_main_domain(void) { return Caml_state->id == 0; }
bool heapstats_is_counted(value block) { return Is_block(block) && block; }

/* The ephemerons of ended domains, which wait in a private list of the runtime's until a collection adopts them.
   Adding a made-up one to the front of that list, in the copy, leaves the rest in its link. */
static value orphaned_ephemerons(void) {
  static value block[1 + CAML_EPHE_FIRST_KEY] = {Caml_out_of_heap_header(CAML_EPHE_FIRST_KEY, Abstract_tag)};
  static bool is_added;
  value *front = block + 1;
  if (!is_added) {
    struct caml_ephe_info list = {.live = (value)front};
#if OCAML_VERSION < 50200
    caml_add_to_orphaned_ephe_list(&list);
#else
    caml_orphan_ephemerons(&(caml_domain_state){.ephe_info = &list});
#endif
    is_added = true;
  }
  return front[CAML_EPHE_LINK_OFFSET];
}

void heapstats_each_ephemeron(void (*visit)(value)) {
  each_in_list(orphaned_ephemerons(), visit);
  for (int index = 0; index < domain_count; index++) {
    each_in_list(domains[index]->ephe_info->live, visit);
    each_in_list(domains[index]->ephe_info->todo, visit);
  }
}

static void on_suspended(void *visit, value held, volatile value *slot) { ((void (*)(value))visit)(held); }

bool heapstats_each_suspended(value block, void (*visit)(value)) {
  if (Tag_val(block) != Cont_tag) return false;
  struct stack_info *stack = Ptr_val(Field(block, 0));
  if (stack) caml_scan_stack(on_suspended, 0, visit, stack, NULL);
  return true;
}

static void on_root(void *domain, value root, volatile value *slot) {
  visitor(place, domain ? ((caml_domain_state *)domain)->id : 0, root, slot);
}

void heapstats_each_root(root_visitor visit) {
  visitor = visit;
  for (int index = 0; index < domain_count; index++) {
    caml_domain_state *domain = domains[index];
    place = STACK;
    caml_do_local_roots(on_root, 0, domain, domain->local_roots, domain->current_stack, domain->gc_regs);
    place = OTHER_STACKS;
    if (caml_scan_roots_hook) (*caml_scan_roots_hook)(on_root, 0, domain, domain);
    place = FINALISERS;
    caml_final_do_roots(on_root, 0, domain, domain, 0);
  }
  place = C_ROOTS;
  caml_scan_global_roots(on_root, NULL);
}
#endif
