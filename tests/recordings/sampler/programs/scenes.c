// scenes NAME [ARGUMENT...]: each scene is something that a tracer could get wrong.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

// For a task that must not be missed, even when it shares a fast core with others.
#define LONG_SPIN 800000000
static long turns = 100000000;

#define SPINNER(name)                                    \
  __attribute__((noinline)) void *name(void *unused) {   \
    for (volatile long i = 0; i < turns; i++) {}         \
    return #name;                                        \
  }
SPINNER(in_main) SPINNER(in_thread) SPINNER(in_child) SPINNER(after_exec)

__attribute__((noinline)) void before_barrier(void) { for (volatile int i = 0; i < 100; i++) {} }
__attribute__((noinline)) void after_barrier(void) { for (volatile int i = 0; i < 100; i++) {} }

static char **arguments;
static volatile sig_atomic_t counts[NSIG];

static void count(int number) { counts[number]++; }
static void say(const char *line) { puts(line), fflush(stdout); }

static void block_all(void) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
}

static void *exec_from_thread(void *unused) {
  execl(arguments[0], arguments[0], "executed", NULL);
  abort();
}

static void family(void) {
  pthread_t thread;
  turns = LONG_SPIN;
  if (fork() == 0) in_child(NULL), _exit(0);
  block_all();
  pthread_create(&thread, NULL, in_thread, NULL);
  in_main(NULL);
  pthread_join(thread, NULL);
  wait(NULL);
  pthread_create(&thread, NULL, exec_from_thread, NULL);
  pause();
}

static void executed(void) { turns = LONG_SPIN, after_exec(NULL), exit(7); }

static void plugins(void) {
  for (char **path = arguments + 2; *path; path++) {
    void *library = dlopen(*path, RTLD_NOW);
    ((long (*)(void))dlsym(library, "spin"))();
    dlclose(library);
  }
}

#define LOOP(name, repeats)                                                                    \
  __attribute__((noinline)) void name(void) {                                                  \
    __asm__ volatile("mov $20000000, %%ecx; 1: .rept " #repeats "; xor %%ecx, %%eax; "         \
                     "xor %%ecx, %%edx; xor %%ecx, %%esi; .endr; dec %%ecx; jnz 1b"            \
                     ::: "eax", "ecx", "edx", "esi", "cc");                                    \
  }
LOOP(fast_loop, 4) LOOP(slow_loop, 37)

static void speeds(void) { fast_loop(), slow_loop(); }

static void deleted(void) { unlink(arguments[0]), in_main(NULL); }

static void barriers(void) {
  signal(SIGTRAP, count);
  if (arguments[2]) block_all();
  struct timespec now;
  for (int i = 0; i < 100000; i++) {
    before_barrier();
    if (i % 3 == 0) getppid();
    if (i % 3 == 1) __rdtsc();
    if (i % 3 == 2) clock_gettime(CLOCK_MONOTONIC, &now);
    after_barrier();
  }
  struct sigaction action;
  sigaction(SIGTRAP, NULL, &action);
  printf("%d traps, handler %s\n", counts[SIGTRAP], action.sa_handler == count ? "kept" : "lost");
}

static void signals(void) {
  int numbers[] = {SIGTRAP, SIGUSR1, SIGCONT, SIGPROF, SIGRTMIN};
  for (int n = 0; n < 5; n++) signal(numbers[n], count);
  signal(SIGALRM, count);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
  for (int i = 0; i < 300; i++) {
    for (int n = 0; n < 5; n++) raise(numbers[n]), before_barrier();
    __asm__("int3");
    for (int n = 0; n < 300; n++) before_barrier();
  }
  for (int n = 0; n < 5; n++) printf("%d ", counts[numbers[n]]);
}

static void pending(void) {
  sigset_t set;
  block_all();
  raise(SIGCONT);
  in_main(NULL);
  sigpending(&set);
  for (int n = 1; n < NSIG; n++) if (sigismember(&set, n)) printf("%d ", n);
}

static void sleeps(void) {
  int poller = epoll_create1(0), failures = 0;
  struct epoll_event event;
  for (int i = 0; i < 100; i++) {
    if (i % 10 == 0 && fork() == 0) usleep(500), _exit(0);  // Its SIGCHLD is ignored.
    for (int n = 0; n < 1000; n++) before_barrier();
    failures += epoll_wait(poller, &event, 1, 2) < 0;
  }
  printf("%d failures\n", failures);
}

static void *briefly(void *unused) { for (int n = 0; n < 1000; n++) before_barrier(); return NULL; }

static void crowd(void) {
  pthread_t threads[50];
  for (int round = 0; round < 6; round++) {
    for (int n = 0; n < 50; n++) pthread_create(&threads[n], NULL, briefly, NULL);
    if (round == 5) exit(3);
    for (int n = 0; n < 50; n++) pthread_join(threads[n], NULL);
  }
}

// Runs until SIGTERM, and then tells what it has had.
static void serve(void) {
  signal(SIGINT, count), signal(SIGTERM, count);
  in_main(NULL), say("ready");
  for (int reported = 0; !counts[SIGTERM]; before_barrier())
    if (counts[SIGINT] > reported) reported++, say("interrupted");
  printf("%d %d\n", counts[SIGINT], counts[SIGTERM]);
}

static void forever(void) {
  in_main(NULL), printf("%d\n", getpid()), fflush(stdout);
  for (;;) in_main(NULL);
}

static void stopper(void) {
  int status;
  pid_t child = fork();
  if (child == 0) in_child(NULL), raise(SIGSTOP), in_child(NULL), _exit(5);
  waitpid(child, &status, WUNTRACED);
  printf("stopped by %d, ", WSTOPSIG(status));
  kill(child, SIGCONT);
  waitpid(child, &status, WUNTRACED);
  printf("status %d\n", WEXITSTATUS(status));
}

static void daemons(void) {
  for (int n = 0; n < 3; n++)
    if (fork() == 0) barriers(), exit(0);
  briefly(NULL), usleep(50000);
}

int main(int argc, char **argv) {
  arguments = argv;
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // Under Yama, so that a test can attach.
#define SCENE(name) if (!strcmp(argv[1], #name)) name();
  SCENE(family) SCENE(executed) SCENE(plugins) SCENE(deleted) SCENE(barriers) SCENE(signals)
  SCENE(pending) SCENE(sleeps) SCENE(crowd) SCENE(serve) SCENE(forever) SCENE(stopper)
  SCENE(daemons) SCENE(speeds)
}
