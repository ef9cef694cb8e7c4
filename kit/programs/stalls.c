// stalls loop SECONDS: times each round of a loop.
// stalls server SECONDS: times each request to a server on loopback, which is a child.
// Prints the process to record, waits for a line, and then writes each time as a float of seconds.
// The time of a loop's round is negative if the thread was stopped in it, and not just preempted.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { MOST = 1 << 22 };
static float times[MOST];
static int connection;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static int was_stopped(void) {
  static long switches;
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  long before = switches;
  return (switches = usage.ru_nvcsw) != before;
}

static int compare(const void *a, const void *b) { return strcmp(a, b); }

static void work(void) {
  static char words[100][16];
  for (int i = 0; i < 100; i++) snprintf(words[i], sizeof words[i], "%d", i * 7919 % 1009);
  qsort(words, 100, sizeof words[0], compare);
}

static void serve(int listener) {
  char request[64];
  int client = accept(listener, NULL, NULL), poller = epoll_create1(0);
  struct epoll_event event = {EPOLLIN};
  epoll_ctl(poller, EPOLL_CTL_ADD, client, &event);
  while (epoll_wait(poller, &event, 1, 1000) >= 0) {
    if (read(client, request, sizeof request) <= 0) exit(0);
    work(), work();
    if (write(client, request, sizeof request) < 0) break;
  }
  exit(1);
}

static void ask(void) {
  char request[64] = {0};
  if (write(connection, request, sizeof request) < 0 || read(connection, request, sizeof request) <= 0) exit(1);
}

static pid_t start_server(void) {
  struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, (void *)&address, size) || listen(listener, 1)) exit(1);
  getsockname(listener, (void *)&address, &size);
  // Where the scheduler puts the two would matter more than the recorder does.
  cpu_set_t here = {0};
  CPU_SET(sched_getcpu(), &here);
  sched_setaffinity(0, sizeof here, &here);
  pid_t server = fork();
  if (server == 0) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY), serve(listener);
  connection = socket(AF_INET, SOCK_STREAM, 0);
  if (connect(connection, (void *)&address, size)) exit(1);
  return server;
}

int main(int argc, char **argv) {
  int is_server = !strcmp(argv[1], "server"), count = 0;
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  printf("%d\n", is_server ? start_server() : getpid()), fflush(stdout);
  memset(times, 1, sizeof times);
  getchar(), was_stopped();
  for (double last = now(), end = last + atof(argv[2]); last < end && count < MOST; count++) {
    is_server ? ask() : work();
    double time = now();
    times[count] = time - last, last = time;
    // Asking takes time, so it is done only after a round that took long.
    if (!is_server && times[count] > 100e-6 && was_stopped()) times[count] *= -1;
  }
  fwrite(times, sizeof *times, count, stdout);
}
