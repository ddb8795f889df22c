#include "marks.h"
#include "table.h"

/* An address is the index of a branch, of a leaf in it, of a line in that, and of a word. */
enum { BRANCHES = 1 << 13, LEAVES = 1 << 13, LINES = 1 << 13, LINE_BYTES = 64 * 8 };

struct leaf {
  uint64_t bits[LINES];
  uint32_t before[LINES];
};

static struct leaf **branches[BRANCHES];

static struct leaf *leaf_of(uint64_t address, bool create) {
  uint64_t index = address / LINE_BYTES / LINES;
  struct leaf ***branch = &branches[index / LEAVES % BRANCHES];
  if (!*branch && create) *branch = heapstats_map(LEAVES * sizeof **branch);
  if (!*branch) return NULL;
  struct leaf **leaf = &(*branch)[index % LEAVES];
  if (!*leaf && create) *leaf = heapstats_map(sizeof **leaf);
  return *leaf;
}

static uint64_t line_of(uint64_t address) { return address / LINE_BYTES % LINES; }
static uint64_t bit_of(uint64_t address) { return 1ull << (address / 8 % 64); }

bool heapstats_mark(uint64_t address) {
  uint64_t *bits = &leaf_of(address, true)->bits[line_of(address)], before = *bits;
  return (*bits |= bit_of(address)) != before;
}

bool heapstats_is_marked(uint64_t address) {
  struct leaf *leaf = leaf_of(address, false);
  return leaf && leaf->bits[line_of(address)] & bit_of(address);
}

uint64_t heapstats_number(uint64_t address) {
  struct leaf *leaf = leaf_of(address, false);
  return leaf->before[line_of(address)] + __builtin_popcountll(leaf->bits[line_of(address)] & (bit_of(address) - 1));
}

static uint64_t in_order(void (*visit)(uint64_t, uint64_t)) {
  uint64_t count = 0;
  for (uint64_t branch = 0; branch < BRANCHES; branch++)
    for (uint64_t index = 0; branches[branch] && index < LEAVES; index++) {
      struct leaf *leaf = branches[branch][index];
      for (uint64_t line = 0; leaf && line < LINES; line++) {
        uint64_t start = ((branch * LEAVES + index) * LINES + line) * LINE_BYTES;
        leaf->before[line] = count;
        for (uint64_t bits = leaf->bits[line]; bits; bits &= bits - 1, count++)
          if (visit) visit(start + 8 * __builtin_ctzll(bits), count);
      }
    }
  return count;
}

uint64_t heapstats_number_marks(void) { return in_order(NULL); }
void heapstats_each_mark(void (*visit)(uint64_t, uint64_t)) { in_order(visit); }
