/* How much does a function allocate, garbage included? */
#include <inttypes.h>
#include <string.h>

#include "check.h"

static void count_large(void *block, size_t size, void *large) {
  (void)block;
  *(int *)large += size > 500;
}

/* Grows a line by 100 bytes at a time. */
static void build_line(void) {
  char *volatile line = NULL;
  for (size_t size = 100; size <= 1000; size += 100) line = memset(realloc(line, size), '-', size);
  free(line);
}

int main(void) {
  heapstats_measurement measurement;
  heapstats_usage usage;
  int large = 0;
  check(heapstats_set_hooks(count_large, NULL, &large));
  check(heapstats_measure_begin(&measurement));
  build_line();
  check(heapstats_measure_end(&measurement, &usage));
  check(heapstats_set_hooks(NULL, NULL, NULL));
  printf("%" PRIu64 " bytes in %" PRIu64 " allocations, %d of them large; %" PRIu64 " freed, peak %" PRIu64 "\n",
         usage.allocated, usage.allocations, large, usage.freed, usage.peak);
}
