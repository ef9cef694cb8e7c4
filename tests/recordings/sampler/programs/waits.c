// waits SEED ROUNDS: calls that wait, amid signals that are ignored. Prints what each returned.
// With ROUNDS 0 it goes on until standard input is closed, and with a third argument it forbids
// itself restart_syscall, as a sandbox may. A fourth adds a thread that should never wake.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 600000 };
static unsigned char sent[SIZE], got[SIZE];
static volatile sig_atomic_t handled;
static int poller;

static void handle(int number) { handled++; }
static void spin(int rounds) { for (volatile int i = 0; i < rounds; i++) {} }

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static void timed_wait(int kind, int milliseconds) {
  struct timespec time = {0, milliseconds * 1000000};
  struct epoll_event event;
  sigset_t set;
  sigemptyset(&set), sigaddset(&set, SIGUSR2);
  double start = now();
  int result = kind == 0   ? epoll_wait(poller, &event, 1, milliseconds)
               : kind == 1 ? sigtimedwait(&set, NULL, &time)
               : kind == 2 ? poll(NULL, 0, milliseconds)
                           : nanosleep(&time, NULL);
  int error = result < 0 ? errno : 0;
  printf("wait %d: %d %d%s\n", kind, result, error, now() - start < milliseconds ? " early" : "");
}

// The child reads slowly, and sends SIGWINCH all the while.
static void transfer(int kind) {
  int ends[2], status;
  kind < 2 ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  pid_t child = fork();
  if (child == 0) {
    long total = 0, part;
    close(ends[1]);
    if (kind == 4)
      for (; total < SIZE; total += write(ends[0], sent + total, SIZE / 20)) kill(getppid(), SIGWINCH);
    else
      for (; (part = read(ends[0], got + total, SIZE / 20)) > 0; total += part) kill(getppid(), SIGWINCH);
    _exit(kind != 4 && memcmp(sent, got, SIZE));
  }
  close(ends[0]);
  spin(100000);
  struct iovec parts[] = {{sent, 1000}, {sent + 1000, SIZE / 2}, {sent + 1000 + SIZE / 2, SIZE / 2 - 1000}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
  long result = kind == 0   ? write(ends[1], sent, SIZE)
                : kind == 1 ? writev(ends[1], parts, 3)
                : kind == 2 ? send(ends[1], sent, SIZE, 0)
                : kind == 3 ? sendmsg(ends[1], &message, 0)
                            : recv(ends[1], got, SIZE, MSG_WAITALL);
  close(ends[1]);
  waitpid(child, &status, WUNTRACED);
  int is_intact = parts[1].iov_len == SIZE / 2 && message.msg_iov == parts;
  printf("transfer %d: %ld %d %d\n", kind, result, status, is_intact && (kind != 4 || !memcmp(sent, got, SIZE)));
  memset(got, 0, SIZE);
}

static void *bystander(void *unused) {
  for (struct epoll_event event;;) printf("bystander woke: %d\n", epoll_wait(poller, &event, 1, -1));
}

static void enter_sandbox(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_restart_syscall, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter});
}

int main(int argc, char **argv) {
  pthread_t thread;
  int rounds = atoi(argv[2]);
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  srand(atoi(argv[1]));
  for (int i = 0; i < SIZE; i++) sent[i] = rand();
  signal(SIGUSR1, handle);
  poller = epoll_create1(0);
  if (argc > 3) enter_sandbox();
  if (argc > 4) pthread_create(&thread, NULL, bystander, NULL);
  for (int round = 0; rounds ? round < rounds : !poll(&(struct pollfd){0, POLLIN}, 1, 0); round++) {
    int delay = rand() % 2000, kind = rand() % 4, milliseconds = 1 + rand() % 4;
    pid_t child = fork();
    if (child == 0) usleep(delay), _exit(0);  // Its SIGCHLD is ignored.
    spin(rand() % 500000);
    timed_wait(kind, milliseconds);
    if (rand() % 3 == 0) transfer(rand() % 5);
    raise(SIGUSR1);
    waitpid(child, NULL, 0);
    printf("round %d: %d handled\n", round, handled);
  }
}
