/* The part of a dump that runs in the program: the signal, the fork, and the wait for the copy. */
#define _GNU_SOURCE
#include "describer.h"
#include "graph.h"
#include "headroom.h"
#include "runtime.h"
#include "surroundings.h"
#include "table.h"
#include <caml/fail.h>
#include <caml/signals.h>
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* The same on every processor, and missing from older headers. */
enum { CLOSE_RANGE = 436 };

/* With less headroom than the first the world stays stopped for the whole dump, and with less than the second there
   is no fork. */
enum { LEAST_TO_RUN = 96 << 20, LEAST_HEADROOM = 16 << 20 };
enum { LONGEST_HOLD_SECONDS = 20 };

/* Shared with the copy. */
struct dump {
  uint64_t number;
  char complaint[LONGEST_COMPLAINT];
};

static struct stat original_stderr;
static _Atomic uint64_t last_number;
static pid_t catching;
static sem_t requested;
/* Whether the last signal came from a shell, and would end the program if that shell turned out to hang up. */
static _Atomic bool is_suspected;
static struct sigaction programs_action;

value heapstats_ocaml_remember_start(value unit) {
  heapstats_remember_surroundings();
  fstat(STDERR_FILENO, &original_stderr);
  return unit;
}

/* Not through stdio, which an `exit` on another thread would flush a second time. A closed pipe, or a log at its
   limit of size, must not kill the program. */
static void write_to_stderr(const char *line) {
  sigset_t fatal, mask;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &mask);
  if (write(STDERR_FILENO, line, strlen(line)) < 0 && (errno == EPIPE || errno == EFBIG))
    sigtimedwait(&fatal, NULL, &(struct timespec){0, 0});
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

static void complain(const char *cause, const char *detail) {
  struct stat now;
  /* A daemon that closed descriptor 2 may have a database or a client there now. A log is appended to. */
  if (fstat(STDERR_FILENO, &now)) return;
  bool is_log = (fcntl(STDERR_FILENO, F_GETFL) & (O_APPEND | O_ACCMODE)) == (O_APPEND | O_WRONLY);
  char line[2 * LONGEST_COMPLAINT];
  snprintf(line, sizeof line, "heapstats: no dump: %s%.*s\n", cause, (int)strcspn(detail, "\n"), detail);
  if (is_log || (now.st_dev == original_stderr.st_dev && now.st_ino == original_stderr.st_ino)) write_to_stderr(line);
}

static void let_go_of_the_program(void) {
  struct rlimit files, no_core = {0, 0};
  getrlimit(RLIMIT_NOFILE, &files);
  if (syscall(CLOSE_RANGE, 0, ~0u, 0))
    for (rlim_t file = 0; file < files.rlim_cur; file++) close(file);
  setrlimit(RLIMIT_CORE, &no_core);
  prctl(PR_SET_NAME, "heapstats");
  /* If the watch over the headroom is too late, the kernel should take this process and spare the program. */
  int score = open("/proc/self/oom_score_adj", O_WRONLY);
  if (score >= 0 && write(score, "1000", 4) >= 0) close(score);
}

struct attempt {
  struct dump *dump;
  /* Whether no OCaml code runs until the copy has ended, so that the program takes no memory meanwhile. */
  bool holds;
  /* The headroom at the start. */
  uint64_t free;
  pid_t copy;
  int error, status;
  bool has_given_way;
};

/* Waits for the copy, and kills it while the program still has room to go on. */
static void watch_copy(struct attempt *attempt) {
  uint64_t floor = attempt->free < LEAST_TO_RUN ? attempt->free / 6 : attempt->free / 8 * 3;
  if (floor > 192 << 20) floor = 192 << 20;
  time_t start = time(NULL);
  while (!waitpid(attempt->copy, &attempt->status, __WALL | WNOHANG)) {
    uint64_t headroom = heapstats_headroom();
    if (headroom < floor || (attempt->holds && time(NULL) - start >= LONGEST_HOLD_SECONDS)) {
      attempt->has_given_way = true;
      kill(attempt->copy, SIGKILL);
    }
    /* The program is taken to grow by at most 10,000 bytes in a microsecond. */
    uint64_t nap = headroom > floor ? (headroom - floor) / 10000 : 0;
    usleep(nap < 500 ? 500 : nap > 10000 ? 10000 : nap);
  }
}

static void fork_copy(void *argument) {
  struct attempt *attempt = argument;
  pid_t program = getpid();
  attempt->free = heapstats_headroom_after_fork();
  attempt->holds |= attempt->free < LEAST_TO_RUN;
  attempt->has_given_way = attempt->free < LEAST_HEADROOM;
  if (attempt->has_given_way) return;
  uint64_t all = -1, mask;
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof mask);
  /* No fork handler runs, the copy sends no SIGCHLD, and a plain `wait` does not see it. */
  attempt->copy = syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
  attempt->error = errno;
  if (attempt->copy == 0) {
    let_go_of_the_program();
    heapstats_start_describer(attempt->dump->complaint);
    SEND(program, last_number + 1);
    heapstats_send_graph();
    attempt->dump->number = heapstats_receive();
    heapstats_await_describer();
    _exit(DONE);
  }
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
  if (attempt->copy > 0 && attempt->holds) watch_copy(attempt);
}

/* Forks, and waits for the copy. The caller has the runtime's lock before and after. */
static void try_once(struct attempt *attempt) {
  heapstats_stop_the_world(fork_copy, attempt);
  if (attempt->copy <= 0 || attempt->holds) return;
  caml_enter_blocking_section_no_pending();
  watch_copy(attempt);
  caml_leave_blocking_section();
}

static void take_outcome(const struct attempt *attempt) {
  int status = attempt->status;
  if (attempt->dump->number)
    last_number = attempt->dump->number;
  else if (attempt->has_given_way)
    complain("memory ran short, so it gave way to the program; dump it earlier, or raise its limit", "");
  else if (attempt->dump->complaint[0])
    complain("", attempt->dump->complaint);
  else if (WIFEXITED(status) && WEXITSTATUS(status) == NO_DESCRIBER)
    complain("cannot start the process that reads the types; allow memfd_create and execveat, or raise the limits", "");
  else if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
    complain("the dumping process crashed; C code may have corrupted the heap", "");
  else
    complain("the dumping process was killed or ran out of memory; free some and try again", "");
}

value heapstats_ocaml_dump(value unit) {
  int kept = errno;
  if (heapstats_has_new_filter()) {
    complain("the program has added a seccomp filter, which might kill it; set HEAPSTATS_SECCOMP=trust if it allows forks", "");
    errno = kept;
    return unit;
  }
  struct attempt attempt = {.copy = -1};
  attempt.dump = mmap(NULL, sizeof *attempt.dump, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  attempt.error = errno;
  if (attempt.dump != MAP_FAILED) try_once(&attempt);
  if (attempt.has_given_way && !attempt.holds && !attempt.dump->number) {
    attempt = (struct attempt){.dump = attempt.dump, .holds = true, .copy = -1};
    try_once(&attempt);
  }
  caml_enter_blocking_section_no_pending();
  if (attempt.copy > 0 || attempt.has_given_way)
    take_outcome(&attempt);
  else
    complain("cannot start a copy of the process; free some memory or raise the limits: ", strerror(attempt.error));
  if (attempt.dump != MAP_FAILED) munmap(attempt.dump, sizeof *attempt.dump);
  caml_leave_blocking_section();
  errno = kept;
  return unit;
}

static bool program_handles(void) {
  return programs_action.sa_handler != SIG_DFL && programs_action.sa_handler != SIG_IGN;
}

static void die_of_hangup(void) {
  signal(SIGHUP, SIG_DFL);
  kill(getpid(), SIGHUP);
}

static void on_signal(int number, siginfo_t *info, void *context) {
  int kept = errno;
  bool from_shell = info->si_code == SI_USER && heapstats_is_from_shell(info->si_pid);
  bool is_hangup = info->si_code == SI_KERNEL || (from_shell && heapstats_terminal_is_gone());
  /* A terminal that hangs up asks for no dump, and the child of a fork has nobody to write one. */
  if (!is_hangup && catching == getpid()) {
    is_suspected = from_shell && programs_action.sa_handler == SIG_DFL;
    sem_post(&requested);
  } else if (is_hangup && programs_action.sa_handler == SIG_DFL) {
    die_of_hangup();
  }
  errno = kept;
  if (program_handles()) programs_action.sa_sigaction(number, info, context);
}

value heapstats_ocaml_catch_signal(value unit) {
  if (!heapstats_in_main_domain()) caml_invalid_argument("Heapstats.install: call it in the main domain");
  heapstats_remember_surroundings();
  bool is_first = catching != getpid();
  if (is_first) sem_init(&requested, 0, 0);
  catching = getpid();
  struct sigaction action;
  sigaction(SIGHUP, NULL, &action);
  if (action.sa_sigaction != on_signal) {
    programs_action = action;
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | (program_handles() ? action.sa_flags : SA_RESTART | SA_ONSTACK);
    sigaction(SIGHUP, &action, NULL);
  }
  return Val_bool(is_first);
}

value heapstats_ocaml_serve(value unit) {
  /* This thread takes the signal if all others block it, and no other signal. */
  sigset_t others;
  sigfillset(&others);
  if (!program_handles()) sigdelset(&others, SIGHUP);
  pthread_sigmask(SIG_SETMASK, &others, NULL);
  for (;;) {
    caml_enter_blocking_section_no_pending();
    while (sem_wait(&requested)) {}
    /* A shell that is told to hang up passes that on before it gives up the terminal. */
    for (int naps = 0; is_suspected && naps < 10; naps++, usleep(10000))
      if (heapstats_terminal_is_gone()) die_of_hangup();
    while (!sem_trywait(&requested)) {}
    caml_leave_blocking_section();
    heapstats_ocaml_dump(unit);
  }
  return unit;
}
