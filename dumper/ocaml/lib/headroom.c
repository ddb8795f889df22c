#define _GNU_SOURCE
#include "headroom.h"
#include "surroundings.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What one version of control groups calls things. A key in `memory.stat` starts with the prefix. */
static const struct version {
  const char *marker, *mount, *limit, *usage, *prefix, *dirty, *writeback;
} versions[] = {
    {":memory:", "/sys/fs/cgroup/memory", "limit_in_bytes", "usage_in_bytes", "total_", "dirty", "writeback"},
    {"0::", "/sys/fs/cgroup", "max", "current", "", "file_dirty", "file_writeback"},
};

enum { TEXT = 4096, KERNEL_RECORDS = 512 << 10 };

static uint64_t least(uint64_t first, uint64_t second) { return first < second ? first : second; }
static uint64_t less(uint64_t whole, uint64_t part) { return whole - least(whole, part); }

/* The number after a key at the start of a line of `text` but the first, or 0. */
static uint64_t figure(const char *text, const char *prefix, const char *key) {
  char wanted[64];
  int length = snprintf(wanted, sizeof wanted, "\n%s%s", prefix, key);
  const char *found = strstr(text, wanted);
  return found ? strtoull(found + length, NULL, 10) : 0;
}

static void read_of_group(const struct version *version, const char *group, const char *name, char text[TEXT]) {
  char path[TEXT + 64];
  snprintf(path, sizeof path, "%s%s/memory.%s", version->mount, group, name);
  heapstats_read_start(path, text, TEXT);
}

static uint64_t in_group(const struct version *version, const char *group) {
  char text[TEXT];
  read_of_group(version, group, version->limit, text);
  uint64_t limit = strtoull(text, NULL, 10);
  if (!limit || limit >> 60) return UINT64_MAX;
  read_of_group(version, group, version->usage, text);
  uint64_t unused = less(limit, strtoull(text, NULL, 10));
  read_of_group(version, group, "stat", text);
  uint64_t cached = figure(text, version->prefix, "inactive_file ") + figure(text, version->prefix, "active_file ");
  return unused + less(cached, figure(text, version->prefix, version->dirty) + figure(text, version->prefix, version->writeback));
}

/* A container has its own group at the mount, whatever path the list gives. So every ancestor is tried. */
static uint64_t in_groups(void) {
  char list[TEXT];
  heapstats_read_start("/proc/self/cgroup", list, sizeof list);
  const struct version *version = versions + !strstr(list, versions[0].marker);
  char *group = strstr(list, version->marker);
  if (!group) return UINT64_MAX;
  group += strlen(version->marker);
  uint64_t headroom = UINT64_MAX;
  for (char *end = strchrnul(group, '\n'); end; end = strrchr(group, '/')) {
    *end = 0;
    headroom = least(headroom, in_group(version, group));
  }
  return headroom;
}

/* Under strict overcommit a fork counts as `mapped` bytes, and must leave three quarters of what can be mapped. */
static uint64_t headroom_after(uint64_t used, uint64_t mapped) {
  char text[TEXT], mode[4];
  heapstats_read_start("/proc/meminfo", text, sizeof text);
  heapstats_read_start("/proc/sys/vm/overcommit_memory", mode, sizeof mode);
  uint64_t available = figure(text, "", "MemAvailable:") << 10;
  uint64_t commit = less(figure(text, "", "CommitLimit:"), figure(text, "", "Committed_AS:")) << 10;
  uint64_t headroom = less(least(available ? available : UINT64_MAX, in_groups()), used);
  return mode[0] == '2' ? least(headroom, less(mapped ? commit / 4 : commit, mapped)) : headroom;
}

uint64_t heapstats_headroom(void) { return headroom_after(0, 0); }

uint64_t heapstats_headroom_after_fork(void) {
  char status[TEXT];
  heapstats_read_start("/proc/self/status", status, sizeof status);
  return headroom_after((figure(status, "", "VmPTE:") << 10) + KERNEL_RECORDS, figure(status, "", "VmData:") << 10);
}
