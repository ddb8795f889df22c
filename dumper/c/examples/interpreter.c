/* interpreter IMAGE WORD...: a stack language with a mark-sweep heap, which writes its own graph.
 *
 * A number pushes a string of that length; `nil` and `cons` build lists; `drop` forgets; `=name` stores in a variable;
 * `gc` collects. Try: interpreter heap.bin nil 1000 cons 2000 cons =queue 500 drop */
#include <string.h>

#include "check.h"

struct value { struct value *car, *cdr, *next_in_heap; size_t length; int is_pair, is_marked; char text[]; };
struct variable { const char *name; struct value *value; };

enum { MOST = 256 };
static struct value *heap, *stack[MOST];
static struct variable variables[MOST];
static int depth, variable_count;

static void push(struct value *value) { depth < MOST ? (void)(stack[depth++] = value) : exit(2); }
static struct value *pop(void) { return depth ? stack[--depth] : NULL; }

static struct value *allocate(size_t length) {
  struct value *value = calloc(1, sizeof *value + length);
  *value = (struct value){.next_in_heap = heap, .length = length};
  return heap = value;
}

static void mark(struct value *value) {
  for (; value && !value->is_marked; value = value->cdr) {
    value->is_marked = 1;
    mark(value->car);
  }
}

static void collect(void) {
  for (int index = 0; index < depth; index++) mark(stack[index]);
  for (int index = 0; index < variable_count; index++) mark(variables[index].value);
  for (struct value **link = &heap, *value; (value = *link);) {
    if (value->is_marked) value->is_marked = 0, link = &value->next_in_heap;
    else *link = value->next_in_heap, free(value);
  }
}

static void run(const char *word) {
  if (!strcmp(word, "nil")) push(NULL);
  else if (!strcmp(word, "drop")) pop();
  else if (!strcmp(word, "gc")) collect();
  else if (word[0] == '=' && variable_count < MOST) variables[variable_count++] = (struct variable){word + 1, pop()};
  else if (strcmp(word, "cons")) push(allocate(strtoul(word, NULL, 10)));
  else {
    struct value *pair = allocate(0);
    pair->is_pair = 1, pair->car = pop(), pair->cdr = pop();
    push(pair);
  }
}

static void refer(heapstats_graph *graph, struct value *target, const char *label) {
  if (target) check(heapstats_graph_edge(graph, (uintptr_t)target, label, 0));
}

static void write_graph(const char *path) {
  heapstats_graph *graph;
  check(heapstats_graph_create(path, "interpreter", &graph));
  check(heapstats_graph_root(graph, "stack"));
  for (int index = 0; index < depth; index++) refer(graph, stack[index], NULL);
  for (int index = 0; index < variable_count; index++) {
    check(heapstats_graph_root(graph, variables[index].name));
    refer(graph, variables[index].value, NULL);
  }
  for (struct value *value = heap; value; value = value->next_in_heap) {
    check(heapstats_graph_object(graph, (uintptr_t)value, sizeof *value + value->length, value->is_pair ? "pair" : "string"));
    refer(graph, value->car, ".car");
    refer(graph, value->cdr, ".cdr");
  }
  check(heapstats_graph_finish(graph));
}

int main(int count, char **arguments) {
  if (count < 2) return 2;
  for (int index = 2; index < count; index++) run(arguments[index]);
  write_graph(arguments[1]);
}
