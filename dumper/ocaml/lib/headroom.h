/* The memory that is left before the kernel kills: on the machine, and in this process's control groups. */
#include <stdint.h>

/* The headroom in bytes. Cached files count as free once they are written. */
uint64_t heapstats_headroom(void);

/* The headroom that would be left if this process forked now. */
uint64_t heapstats_headroom_after_fork(void);
