/* Generates a function for x86-64 that spins, and then passes a constant to a callback, which takes a dump. */
#include <string.h>
#include <sys/mman.h>

#include "check.h"

static void dump(void *constant) {
  (void)constant;
  check(heapstats_dump(NULL, NULL, 0));
}

/* So that the code has the only pointer to its constant. */
__attribute__((noinline)) static void generate(unsigned char *code) {
  static const unsigned char template[] = {
      0x55, 0x48, 0x89, 0xe5,                      /* push rbp; mov rbp, rsp */
      0x48, 0xff, 0xcf, 0x75, 0xfb,                /* again: dec rdi; jnz again */
      0x48, 0xbf, 0, 0, 0, 0, 0, 0, 0, 0,          /* mov rdi, CONSTANT */
      0x56, 0x52, 0xff, 0xd6, 0xc9, 0xc3};         /* push rsi; push rdx; call rsi; leave; ret */
  void *constant = calloc(1, 50000);
  memcpy(code, template, sizeof template);
  memcpy(code + 11, &constant, sizeof constant);
}

int main(void) {
  unsigned char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  generate(code);
  mprotect(code, 4096, PROT_READ | PROT_EXEC);
  heapstats_line lines[] = {{0, "spin.lisp", 1}, {4, "spin.lisp", 2}, {9, "spin.lisp", 3}};
  check(heapstats_publish_code_to_perf("."));
  check(heapstats_register_code(code, 64, "spin (lambda)", lines, 3));
  ((void (*)(long, void (*)(void *), void *))(void *)code)(500000000, dump, calloc(1, 7000));
  check(heapstats_unload_code(code));
}
