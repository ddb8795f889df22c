#define _GNU_SOURCE
#include "table.h"
#include <sys/mman.h>
#include <unistd.h>

static void *checked(void *mapping) {
  if (mapping == MAP_FAILED) _exit(OUT_OF_MEMORY);
  return mapping;
}

void *heapstats_map(size_t bytes) {
  return checked(mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

void heapstats_push(struct words *words, uint64_t word) {
  if (words->length == words->capacity) {
    size_t bytes = words->capacity * sizeof word;
    words->capacity = bytes ? 2 * words->capacity : 1 << 16;
    words->at = bytes ? checked(mremap(words->at, bytes, 2 * bytes, MREMAP_MAYMOVE))
                      : heapstats_map(words->capacity * sizeof word - 1);
  }
  words->at[words->length++] = word;
}

static struct entry *find(const struct table *table, uint64_t first, uint64_t second) {
  const uint64_t golden = 0x9e3779b97f4a7c15;
  for (uint64_t at = (first * golden + second) * golden >> 32;; at++) {
    struct entry *entry = &table->entries[at & (table->capacity - 1)];
    if (!entry->first || (entry->first == first && entry->second == second)) return entry;
  }
}

static void grow(struct table *table) {
  struct table old = *table;
  table->capacity = old.capacity ? 2 * old.capacity : 1024;
  table->entries = heapstats_map(table->capacity * sizeof(struct entry));
  for (struct entry *entry = old.entries; entry != old.entries + old.capacity; entry++)
    if (entry->first) *find(table, entry->first, entry->second) = *entry;
  if (old.capacity) munmap(old.entries, old.capacity * sizeof(struct entry));
}

uint64_t *heapstats_slot(struct table *table, uint64_t first, uint64_t second) {
  if (2 * table->length >= table->capacity) grow(table);
  struct entry *entry = find(table, first, second);
  table->length += !entry->first;
  entry->first = first;
  entry->second = second;
  return &entry->value;
}

uint64_t heapstats_get(const struct table *table, uint64_t first, uint64_t second) {
  return table->capacity ? find(table, first, second)->value : 0;
}
