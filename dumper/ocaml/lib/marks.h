/* The set of live objects, as a bit for each word, so that the copy writes to none of the pages that it shares. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Returns whether it is new. */
bool heapstats_mark(uint64_t address);
bool heapstats_is_marked(uint64_t address);
/* Ends the marking, and returns how many objects there are. */
uint64_t heapstats_number_marks(void);
/* An object's position in order of address. */
uint64_t heapstats_number(uint64_t address);
void heapstats_each_mark(void (*visit)(uint64_t address, uint64_t number));
