#define _GNU_SOURCE
#include "surroundings.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The session that the program started in, if that had a terminal. Otherwise 0. */
static pid_t session, first_parent;
static char leaders_stat[32];
static long accepted_filters;

void heapstats_read_start(const char *path, char *text, size_t size) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t length = file < 0 ? 0 : read(file, text, size - 1);
  text[length < 0 ? 0 : length] = 0;
  if (file >= 0) close(file);
}

/* The first digit of the terminal's number in a `stat` file, or 0 if the file is missing. */
static char terminal_in(const char *path) {
  char text[128];
  heapstats_read_start(path, text, sizeof text);
  /* The name may have spaces. State, parent, group and session follow it. */
  char *field = strrchr(text, ')');
  for (int skipped = 0; field && skipped < 5; skipped++) field = strchr(field + 1, ' ');
  return field ? field[1] : 0;
}

/* Before Linux 5.9 any number of filters shows as 1. */
static long count_filters(void) {
  char text[4096];
  heapstats_read_start("/proc/thread-self/status", text, sizeof text);
  const char *count = strstr(text, "\nSeccomp_filters:"), *mode = strstr(text, "\nSeccomp:");
  return count ? atol(strchr(count, ':') + 1) : mode && atol(strchr(mode, ':') + 1);
}

void heapstats_remember_surroundings(void) {
  accepted_filters = count_filters();
  first_parent = getppid();
  session = terminal_in("/proc/self/stat") > '0' ? getsid(0) : 0;
  snprintf(leaders_stat, sizeof leaders_stat, "/proc/%d/stat", session);
}

bool heapstats_is_from_shell(pid_t sender) {
  if (!session || !sender || getsid(0) != session) return false;
  pid_t theirs = getsid(sender);
  /* A script shares the program's process group. A shell that hangs up may have ended already. */
  return theirs < 0 ? sender == session || sender == first_parent : theirs == session && getpgid(sender) != getpgrp();
}

bool heapstats_terminal_is_gone(void) { return terminal_in("/proc/self/stat") == '0' && terminal_in(leaders_stat) <= '0'; }

bool heapstats_has_new_filter(void) {
  const char *setting = getenv("HEAPSTATS_SECCOMP");
  return !(setting && !strcmp(setting, "trust")) && count_filters() > accepted_filters;
}
