#include <heapstats.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(heapstats_status status) {
  if (status == HEAPSTATS_OK) return;
  fprintf(stderr, "heapstats: %s\n", heapstats_error());
  exit(1);
}
