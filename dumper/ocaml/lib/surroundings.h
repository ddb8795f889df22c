/* What the program's surroundings mean for a dump: its terminal, and its sandbox. */
#include <stdbool.h>
#include <sys/types.h>

/* Reads the start of a file as a string, which is empty if the file is missing. Async-signal-safe. */
void heapstats_read_start(const char *path, char *text, size_t size);

/* Notes the terminal and the seccomp filters that the program has now. */
void heapstats_remember_surroundings(void);

/* Whether the sender of a signal may be the shell that runs this program as a job. Async-signal-safe. */
bool heapstats_is_from_shell(pid_t sender);

/* Whether the session has lost its terminal. A shell's SIGHUP then passes the hang-up on. Async-signal-safe. */
bool heapstats_terminal_is_gone(void);

/* Whether the calling thread has a seccomp filter that came later, and that might kill it for a fork. */
bool heapstats_has_new_filter(void);
