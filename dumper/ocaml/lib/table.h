/* Containers for the forked copy, which must not call malloc: a stopped thread may hold its lock. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* The copy's exit statuses. */
enum { DONE, OUT_OF_MEMORY, NO_DESCRIBER, DESCRIBER_FAILED };

/* Zeroed. Ends the process if there is no memory. */
void *heapstats_map(size_t bytes);

struct words {
  uint64_t *at;
  size_t length, capacity;
};

void heapstats_push(struct words *, uint64_t word);

/* From two words to one. The first is never zero. */
struct table {
  struct entry { uint64_t first, second, value; } *entries;
  size_t length, capacity;
};

/* Adds a zero if the key is new. The pointer is good until the next call. */
uint64_t *heapstats_slot(struct table *, uint64_t first, uint64_t second);
/* Zero if the key is missing. */
uint64_t heapstats_get(const struct table *, uint64_t first, uint64_t second);
