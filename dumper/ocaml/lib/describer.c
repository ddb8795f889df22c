#define _GNU_SOURCE
#include "describer.h"
#include "table.h"
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

__asm__(".pushsection .rodata\n"
        "describer_start: .incbin \"../describer/main.exe\"\n"
        "describer_end:\n"
        ".popsection");
extern const char describer_start[] __attribute__((visibility("hidden")));
extern const char describer_end[] __attribute__((visibility("hidden")));

enum { BUFFER_WORDS = 8192, MOST_VARIABLES = 16 };

static int requests[2], replies[2], complaints[2];
static char *last_words;
static uint64_t *buffer;
static size_t buffered;

void heapstats_await_describer(void) {
  close(requests[1]);
  if (read(complaints[0], last_words, LONGEST_COMPLAINT - 1) < 0) last_words[0] = 0;
  close(complaints[0]);
  wait(NULL);
}

static void fail(int status) {
  if (status == DESCRIBER_FAILED) heapstats_await_describer();
  _exit(status);
}

static void write_all(int file, const void *bytes, size_t length, int failure) {
  for (const char *next = bytes, *end = next + length; next < end;) {
    ssize_t written = write(file, next, end - next);
    if (written <= 0) fail(failure);
    next += written;
  }
}

/* Not OCAMLRUNPARAM or LD_PRELOAD, which are meant for the program. conda's OCaml 4 needs OCAML_PREFIX. */
static void choose_variables(char **chosen) {
  static const char *const wanted[] = {"HEAPSTATS_", "OCAMLPATH=", "OCAML_PREFIX=", "OPAM_SWITCH_PREFIX=",
                                       "LD_LIBRARY_PATH="};
  size_t count = 0;
  for (char **variable = environ; variable && *variable && count < MOST_VARIABLES; variable++)
    for (size_t index = 0; index < sizeof wanted / sizeof *wanted; index++)
      if (!strncmp(*variable, wanted[index], strlen(wanted[index]))) chosen[count++] = *variable;
  chosen[count] = NULL;
}

void heapstats_start_describer(char complaint[LONGEST_COMPLAINT]) {
  char *variables[MOST_VARIABLES + 1], *arguments[] = {"heapstats", NULL};
  choose_variables(variables);
  /* These take the numbers 0 to 2, so that `dup2` below closes nothing that it still needs. */
  for (int spare = 0; spare < 3; spare++) open("/", O_RDONLY);
  last_words = complaint;
  int program = syscall(SYS_memfd_create, "heapstats", 1 /* MFD_CLOEXEC */);
  if (program < 0 || pipe2(requests, O_CLOEXEC) || pipe2(replies, O_CLOEXEC) || pipe2(complaints, O_CLOEXEC))
    _exit(NO_DESCRIBER);
  write_all(program, describer_start, describer_end - describer_start, NO_DESCRIBER);
  pid_t describer = vfork();
  if (describer == 0) {
    dup2(requests[0], 0);
    dup2(replies[1], 1);
    dup2(complaints[1], 2);
    fexecve(program, arguments, variables);
    _exit(1);
  }
  if (describer < 0) _exit(NO_DESCRIBER);
  close(requests[0]);
  close(replies[1]);
  close(complaints[1]);
  char greeting;
  if (read(replies[0], &greeting, 1) != 1) {
    heapstats_await_describer();
    _exit(NO_DESCRIBER);
  }
  buffer = heapstats_map(BUFFER_WORDS * sizeof *buffer);
}

static void flush(void) {
  write_all(requests[1], buffer, buffered * sizeof *buffer, DESCRIBER_FAILED);
  buffered = 0;
}

void heapstats_send(const uint64_t *words, size_t count) {
  if (buffered + count > BUFFER_WORDS) flush();
  while (count--) buffer[buffered++] = *words++;
}

void heapstats_send_text(const char *text, size_t length) {
  SEND(length);
  flush();
  write_all(requests[1], text, length, DESCRIBER_FAILED);
}

static void receive(uint64_t *words, size_t count) {
  flush();
  for (char *next = (char *)words, *end = (char *)(words + count); next < end;) {
    ssize_t got = read(replies[0], next, end - next);
    if (got <= 0) fail(DESCRIBER_FAILED);
    next += got;
  }
}

uint64_t heapstats_receive(void) {
  uint64_t word;
  receive(&word, 1);
  return word;
}

const struct layout *heapstats_receive_layout(void) {
  static uint64_t *room;
  static size_t left;
  size_t words = heapstats_receive();
  if (words > left) room = heapstats_map((left = words + (1 << 16)) * sizeof *room);
  receive(room, words);
  left -= words;
  return (struct layout *)((room += words) - words);
}
