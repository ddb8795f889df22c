/* heapstats for C and C++: dumps, allocation counters, names for generated code, and heaps of your own.
 *
 * Link with `pkg-config --libs heapstats`. The library stands in front of malloc, and so sees every block.
 * Loaded with dlopen it cannot: dumps then walk the allocator, and counters and hooks fail.
 *
 * Every function may be called from any thread, but not from a signal handler. Names are UTF-8, and are copied. */
#ifndef HEAPSTATS_H
#define HEAPSTATS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum heapstats_status {
  HEAPSTATS_OK = 0,
  HEAPSTATS_INVALID = 1,   /* a null pointer, an empty range, a name that is not UTF-8 */
  HEAPSTATS_OVERLAP = 2,   /* the range overlaps one of its kind */
  HEAPSTATS_NOT_FOUND = 3, /* nothing was declared or written under that address or id */
  HEAPSTATS_FAILED = 4     /* the system refused */
} heapstats_status;

/* What this thread's last failure was, and what to do about it. Valid until its next one. */
const char *heapstats_error(void);

/* Dumps */

/* Makes a signal write a dump into a folder. 0 is SIGHUP, and NULL the current folder. */
heapstats_status heapstats_install(int signal, const char *folder);
/* Writes a dump now. Its name goes into `path`, cut to `size` bytes, unless that is NULL. */
heapstats_status heapstats_dump(const char *folder, char *path, size_t size);

/* Counters. Sizes are those that were asked for. A realloc is a free of the old size, then an allocation of the new. */

typedef struct heapstats_counters { uint64_t allocated, allocations, freed; } heapstats_counters;
/* `peak` is the most that `allocated - freed` was at any moment. */
typedef struct heapstats_usage { uint64_t allocated, allocations, freed, peak; } heapstats_usage;
typedef struct heapstats_measurement { uint64_t opaque[8]; } heapstats_measurement;

/* Measures the calling thread alone. Measurements nest: end them in reverse order, on the thread that began them. */
heapstats_status heapstats_measure_begin(heapstats_measurement *measurement);
heapstats_status heapstats_measure_end(heapstats_measurement *measurement, heapstats_usage *usage);
/* Since the start, or the last reset. The process's include threads that have ended. A reset disturbs nothing else. */
heapstats_status heapstats_thread_counters(heapstats_counters *counters);
heapstats_status heapstats_process_counters(heapstats_counters *counters);
heapstats_status heapstats_reset_thread_counters(void);
heapstats_status heapstats_reset_process_counters(void);

/* Calls the hooks, either of which may be NULL, after each allocation and before each free; for a realloc, both after.
 * What a hook allocates calls no hook, and is not counted. */
typedef void (*heapstats_hook)(void *block, size_t size, void *context);
heapstats_status heapstats_set_hooks(heapstats_hook on_allocation, heapstats_hook on_free, void *context);

/* Generated code */

/* The code from `offset` on, up to the next entry, came from this line. */
typedef struct heapstats_line { size_t offset; const char *file; uint32_t line; } heapstats_line;

heapstats_status heapstats_register_code(const void *start, size_t size, const char *name, const heapstats_line *lines,
                                         size_t line_count);
heapstats_status heapstats_move_code(const void *from, const void *to);
heapstats_status heapstats_unload_code(const void *start);
/* From now on tells perf about every region: in /tmp/perf-<pid>.map, and in jit-<pid>.dump in `folder`. */
heapstats_status heapstats_publish_code_to_perf(const char *folder);

/* Arenas and pools */

/* Makes a range an object of its own. If it lies in a block from malloc, that block counts only for the rest. */
heapstats_status heapstats_declare_block(const void *start, size_t size, const char *type);
/* Names the type of the block from malloc that `address` is in. */
heapstats_status heapstats_name_type(const void *address, const char *type);
/* Takes back both of those wherever they overlap the range. Call it before the memory is freed or used again. */
heapstats_status heapstats_forget_blocks(const void *start, size_t size);
/* A named root. It holds the block that the range is in; or else, whatever the range's words point at. */
heapstats_status heapstats_add_root(const void *start, size_t size, const char *name);
heapstats_status heapstats_remove_root(const void *start);

/* A garbage-collected heap. Objects and roots come in any order, each followed by its edges. One thread at a time. */

typedef struct heapstats_graph heapstats_graph;

heapstats_status heapstats_graph_create(const char *path, const char *program, heapstats_graph **graph);
/* `id` is any number that no other object has, such as its address. */
heapstats_status heapstats_graph_object(heapstats_graph *graph, uint64_t id, uint64_t size, const char *type);
heapstats_status heapstats_graph_root(heapstats_graph *graph, const char *name);
/* `label` says where the reference sits: ".next", "[items]", or NULL. A weak one keeps nothing alive. */
heapstats_status heapstats_graph_edge(heapstats_graph *graph, uint64_t target, const char *label, int is_weak);
/* Checks the graph and writes the file, whole or not at all. Both of these free the graph. */
heapstats_status heapstats_graph_finish(heapstats_graph *graph);
void heapstats_graph_discard(heapstats_graph *graph);

#ifdef __cplusplus
}
#endif
#endif
