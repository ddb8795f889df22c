/* The other end of `describer/protocol.ml`. The describer is a program of its own, which this library carries inside
   it: it needs compiler-libs and a collector that works, and the forked copy has neither. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum message { ASK_UNIT, ASK_LAYOUT, GLOBAL, ROOT, OBJECT, END };

/* The layouts that are known without asking. */
enum { UNASSIGNED, WEAK_LAYOUT, OUTSIDE_LAYOUT };

/* A vague type has an argument that is not known. */
enum { UNTYPED = 1, ASK_BY_FIRST_FIELD = 2, ASK_LAST_FIELD = 4, VAGUE = 8 };

/* What a block of one type, tag and size is. */
struct layout {
  uint64_t id, flags;
  /* The type of the fields beyond `count`. */
  uint64_t rest;
  uint64_t count, types[];
};

/* Type 0 is unknown, and a module's type is odd. */
static inline uint64_t field_type(const struct layout *layout, uint64_t index) {
  return index < layout->count ? layout->types[index] : layout->rest;
}

enum { LONGEST_COMPLAINT = 600 };

/* If the describer fails, any of these calls copies its words to `complaint` and ends the process. */
void heapstats_start_describer(char complaint[LONGEST_COMPLAINT]);
void heapstats_await_describer(void);
void heapstats_send(const uint64_t *words, size_t count);
#define SEND(...) heapstats_send((uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))
void heapstats_send_text(const char *text, size_t length);
uint64_t heapstats_receive(void);
const struct layout *heapstats_receive_layout(void);
