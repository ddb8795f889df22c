#include "graph.h"
#include "describer.h"
#include "marks.h"
#include "runtime.h"
#include "table.h"
#include <caml/bigarray.h>
#include <caml/custom.h>
#include <caml/weak.h>
#include <malloc.h>
#include <string.h>

/* Longer blocks of one type share a layout. */
enum { LONG_BLOCK = 1024, DEEPEST_MODULE = 16 };

static struct words pending, postponed;
/* The units' own blocks, which are no objects; their slots, and the other roots'; and bigarrays' data, with 1 more than
   its size. */
static struct table units, slots, outside;
/* The describer's answers. */
static struct table layouts;
/* By object. */
static uint32_t *layout_ids;

static bool is_static(value pointer) {
  extern char __executable_start[], _end[];
  return (char *)pointer >= __executable_start && (char *)pointer < _end;
}

/* The block that a value points into, or 0. */
static value object_of(value pointer) {
  if (!heapstats_is_counted(pointer) || (is_static(pointer) && heapstats_get(&units, pointer, 0))) return 0;
  return Tag_val(pointer) == Infix_tag ? pointer - (value)Infix_offset_val(pointer) : pointer;
}

static mlsize_t first_field(value block) {
  if (Tag_val(block) >= No_scan_tag) return Wosize_val(block);
  return Tag_val(block) == Closure_tag ? Start_env_closinfo(Closinfo_val(block)) : 0;
}

/* The malloc'ed data that a bigarray shares with its slices, or 0. */
static uint64_t outside_data(value block) {
  if (Tag_val(block) != Custom_tag || strncmp(Custom_ops_val(block)->identifier, "_bigarr", 7)) return 0;
  struct caml_ba_array *array = Caml_ba_array_val(block);
  if ((array->flags & CAML_BA_MANAGED_MASK) != CAML_BA_MANAGED) return 0;
  return (uint64_t)(array->proxy ? array->proxy->data : array->data);
}

static void mark_outside(value bigarray, uint64_t data) {
  struct caml_ba_array *array = Caml_ba_array_val(bigarray);
  uint64_t *size = heapstats_slot(&outside, data, 0), end = (uint64_t)array->data + caml_ba_byte_size(array) - data;
  /* A slice holds all of the data, and only malloc still knows how much that is. */
  if (array->proxy && malloc_usable_size((void *)data) > end + 4096) end = malloc_usable_size((void *)data);
  if (end >= *size) *size = end + 1;
  heapstats_mark(data);
}

static void mark(value pointer) {
  value block = object_of(pointer);
  if (block && heapstats_mark(block)) heapstats_push(&pending, block);
}

static void mark_pending(void) {
  while (pending.length) {
    value block = pending.at[--pending.length];
    if (outside_data(block)) mark_outside(block, outside_data(block));
    if (heapstats_each_suspended(block, mark)) continue;
    for (mlsize_t index = Wosize_val(block), first = first_field(block); index > first; index--)
      mark(Field(block, index - 1));
  }
}

static value held_weakly(value ephemeron, mlsize_t index) {
  return Field(ephemeron, index) == caml_ephe_none ? 0 : object_of(Field(ephemeron, index));
}

/* An ephemeron's data lives as long as all its keys do. */
static void mark_data(value ephemeron) {
  if (!heapstats_is_marked(ephemeron)) return;
  for (mlsize_t index = CAML_EPHE_FIRST_KEY; index < Wosize_val(ephemeron); index++)
    if (held_weakly(ephemeron, index) && !heapstats_is_marked(held_weakly(ephemeron, index))) return;
  if (held_weakly(ephemeron, CAML_EPHE_DATA_OFFSET)) mark(Field(ephemeron, CAML_EPHE_DATA_OFFSET));
}

static const struct layout *ask(uint64_t type, value block, uint64_t key, bool is_first_field) {
  uint64_t tag = Tag_val(block);
  uint64_t *known = heapstats_slot(&layouts, type << 10 | tag << 2 | is_first_field << 1 | 1, key);
  if (!*known) {
    const char *identifier = tag == Custom_tag ? Custom_ops_val(block)->identifier : "";
    SEND(ASK_LAYOUT, type, tag, Wosize_val(block), is_first_field, key);
    heapstats_send_text(identifier, strlen(identifier));
    *known = (uint64_t)heapstats_receive_layout();
  }
  return (const struct layout *)*known;
}

static const struct layout *layout_of(uint64_t type, value block) {
  if (Tag_val(block) == Custom_tag) return ask(type, block, (uint64_t)Custom_ops_val(block), false);
  if (Tag_val(block) == Closure_tag) {
    /* A function of several arguments starts with the code that takes them one at a time. */
    intnat arity = Arity_closinfo(Closinfo_val(block));
    const struct layout *layout = ask(0, block, Field(block, arity == 0 || arity == 1 ? 0 : 2), false);
    value applied = layout->flags & ASK_LAST_FIELD ? object_of(Field(block, Wosize_val(block) - 1)) : 0;
    return applied && applied != block && Tag_val(applied) == Closure_tag ? layout_of(0, applied) : layout;
  }
  mlsize_t size = Wosize_val(block);
  const struct layout *layout = ask(type, block, size < LONG_BLOCK || type % 2 ? size : LONG_BLOCK, false);
  if (!(layout->flags & ASK_BY_FIRST_FIELD)) return layout;
  return Is_long(Field(block, 0)) ? ask(type, block, Long_val(Field(block, 0)), true) : layout_of(0, block);
}

typedef void (*global_visitor)(const struct layout *module, mlsize_t index, value block);

static void each_in_module(const struct layout *layout, value module, int depth, global_visitor visit) {
  for (mlsize_t index = 0; index < Wosize_val(module); index++) {
    value block = object_of(Field(module, index));
    /* A function that has captured nothing is code. */
    if (!block || (Tag_val(block) == Closure_tag && first_field(block) >= Wosize_val(block))) continue;
    visit(layout, index, block);
    if (field_type(layout, index) % 2 && Tag_val(block) == 0 && depth < DEEPEST_MODULE) {
      const struct layout *inner = layout_of(field_type(layout, index), block);
      if (!(inner->flags & UNTYPED)) each_in_module(inner, block, depth + 1, visit);
    }
  }
}

static void each_global(global_visitor visit) {
  for (size_t unit = 0; caml_globals[unit]; unit++)
    for (value *block = caml_globals[unit]; *block; block++)
      if (Tag_val(*block) < No_scan_tag && Tag_val(*block) != Closure_tag)
        each_in_module((const struct layout *)heapstats_get(&units, *block, 0), *block, 0, visit);
}

static void describe_units(void) {
  SEND((uint64_t)caml_globals);
  heapstats_send_text(caml_globals_map, caml_string_length((value)caml_globals_map));
  for (size_t unit = 0; caml_globals[unit]; unit++)
    for (value *block = caml_globals[unit]; *block; block++) {
      bool holds_objects = false, holds_heap = false;
      for (mlsize_t index = first_field(*block); index < Wosize_val(*block); index++) {
        *heapstats_slot(&slots, (uint64_t)&Field(*block, index), 0) = 1;
        if (!heapstats_is_counted(Field(*block, index))) continue;
        holds_objects = true;
        holds_heap |= !is_static(Field(*block, index));
      }
      SEND(ASK_UNIT, unit, *block, holds_objects ? Wosize_val(*block) : 0, holds_heap);
      *heapstats_slot(&units, *block, 0) = (uint64_t)heapstats_receive_layout();
    }
}

static void mark_global(const struct layout *module, mlsize_t index, value block) { mark(block); }

static void mark_root(enum place place, int domain, value root, volatile value *slot) {
  if (!heapstats_get(&slots, (uint64_t)slot, 0)) mark(root);
}

static void mark_all(void) {
  each_global(mark_global);
  heapstats_each_root(mark_root);
  while (pending.length) {
    mark_pending();
    heapstats_each_ephemeron(mark_data);
  }
}

static void push_pair(struct words *list, const struct layout *layout, value block) {
  heapstats_push(list, (uint64_t)layout);
  heapstats_push(list, block);
}

static void accept_layout(const struct layout *layout, value block) {
  layout_ids[heapstats_number(block)] = layout->id;
  if (first_field(block) < Wosize_val(block) && (layout->count || layout->rest)) push_pair(&pending, layout, block);
}

static void assign(uint64_t type, value block) {
  if (!type || !block || !heapstats_is_marked(block) || layout_ids[heapstats_number(block)]) return;
  const struct layout *layout = layout_of(type, block);
  if (layout->flags & UNTYPED) return;
  /* A module's fields are globals of their own. */
  if (type % 2)
    layout_ids[heapstats_number(block)] = layout->id;
  else if (layout->flags & VAGUE)
    push_pair(&postponed, layout, block);
  else
    accept_layout(layout, block);
}

static void assign_pending(void) {
  while (pending.length) {
    value block = pending.at[--pending.length];
    const struct layout *layout = (const struct layout *)pending.at[--pending.length];
    for (mlsize_t field = Wosize_val(block); field > 0; field--)
      assign(field_type(layout, field - 1), object_of(Field(block, field - 1)));
  }
}

/* Follows a global's type through all that it leads to. */
static void assign_from(const struct layout *module, mlsize_t index, value global) {
  assign(field_type(module, index), global);
  assign_pending();
}

/* A vague type waits, because some other path to its block may know more. */
static void assign_postponed(void) {
  while (postponed.length) {
    value block = postponed.at[--postponed.length];
    const struct layout *layout = (const struct layout *)postponed.at[--postponed.length];
    if (!layout_ids[heapstats_number(block)]) accept_layout(layout, block);
    assign_pending();
  }
}

static void assign_weak(value ephemeron) {
  if (heapstats_is_marked(ephemeron)) layout_ids[heapstats_number(ephemeron)] = WEAK_LAYOUT;
}

static void assign_by_tag(uint64_t address, uint64_t number) {
  if (heapstats_get(&outside, address, 0)) layout_ids[number] = OUTSIDE_LAYOUT;
  if (!layout_ids[number]) layout_ids[number] = layout_of(0, address)->id;
}

/* An edge is one word, and never 0: the field, whether it leads to a closure, and the object's number. */
static uint64_t edge_word(uint64_t field, uint64_t address, bool is_closure) {
  return ((field < LONG_BLOCK ? field : LONG_BLOCK) + 1) << 33 | (uint64_t)is_closure << 32 | heapstats_number(address);
}

static uint64_t edge_to(uint64_t field, value block) { return edge_word(field, block, Tag_val(block) == Closure_tag); }

static void send_suspended(value held) {
  if (object_of(held)) SEND(edge_to(0, object_of(held)));
}

static void send_edges(value block, bool is_weak) {
  if (heapstats_each_suspended(block, send_suspended)) return;
  if (outside_data(block)) SEND(edge_word(0, outside_data(block), false));
  for (mlsize_t index = is_weak ? CAML_EPHE_DATA_OFFSET : first_field(block); index < Wosize_val(block); index++) {
    value target = is_weak ? held_weakly(block, index) : object_of(Field(block, index));
    if (target && heapstats_is_marked(target)) SEND(edge_to(index, target));
  }
}

static void send_object(uint64_t address, uint64_t number) {
  bool is_outside = layout_ids[number] == OUTSIDE_LAYOUT;
  uint64_t size = is_outside ? heapstats_get(&outside, address, 0) - 1 : Bhsize_wosize(Wosize_val(address));
  SEND(OBJECT, address, size, layout_ids[number]);
  if (!is_outside) send_edges(address, layout_ids[number] == WEAK_LAYOUT);
  SEND(0);
}

static void send_global(const struct layout *module, mlsize_t index, value block) {
  SEND(GLOBAL, module->id, index, edge_to(0, block));
}

static void send_root(enum place place, int domain, value root, volatile value *slot) {
  if (!object_of(root) || (*heapstats_slot(&slots, (uint64_t)slot, 0))++) return;
  SEND(ROOT, place, domain, edge_to(0, object_of(root)));
}

void heapstats_send_graph(void) {
  describe_units();
  mark_all();
  layout_ids = heapstats_map(heapstats_number_marks() * sizeof *layout_ids);
  heapstats_each_ephemeron(assign_weak);
  each_global(assign_from);
  assign_postponed();
  heapstats_each_mark(assign_by_tag);
  heapstats_each_mark(send_object);
  each_global(send_global);
  heapstats_each_root(send_root);
  SEND(END);
}
