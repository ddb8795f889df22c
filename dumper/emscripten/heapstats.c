/* Stands in front of Emscripten's malloc, and tells heapstats.js of each call. */
#include <emscripten.h>
#include <emscripten/stack.h>
#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);
void *emscripten_builtin_memalign(size_t alignment, size_t size);
extern char __heap_base;

EM_JS(void, heapstats_allocated, (void *block, size_t size), { heapstatsRuntime.allocated(block >>> 0, size >>> 0); })
EM_JS(void, heapstats_freed, (void *block), { heapstatsRuntime.freed(block >>> 0); })

/* The request that malloc is working on, for an abort in the middle of it. */
static size_t requested;

/* In the order in which a dump has them. */
EMSCRIPTEN_KEEPALIVE uintptr_t heapstats_state(int index) {
  switch (index) {
  case 0: return requested;
  case 1: return emscripten_stack_get_end();
  case 2: return emscripten_stack_get_current();
  case 3: return emscripten_stack_get_base();
  default: return (uintptr_t)&__heap_base;
  }
}

static void *allocated(void *block, size_t size) {
  heapstats_allocated(block, size);
  requested = 0;
  return block;
}

void *malloc(size_t size) { return allocated(__libc_malloc(requested = size), size); }

void *calloc(size_t count, size_t size) {
  size_t total;
  requested = __builtin_mul_overflow(count, size, &total) ? SIZE_MAX : total;
  void *block = __libc_calloc(count, size);
  return allocated(block, requested);
}

void *realloc(void *block, size_t size) {
  void *moved = __libc_realloc(block, requested = size);
  if (block && (moved || !size)) heapstats_freed(block);
  return allocated(moved, size);
}

void free(void *block) {
  if (block) heapstats_freed(block);
  __libc_free(block);
}

void *memalign(size_t alignment, size_t size) {
  return allocated(emscripten_builtin_memalign(alignment, requested = size), size);
}

int posix_memalign(void **result, size_t alignment, size_t size) {
  if (alignment < sizeof(void *) || alignment & (alignment - 1)) return EINVAL;
  void *block = memalign(alignment, size);
  if (block) *result = block;
  return block ? 0 : ENOMEM;
}
