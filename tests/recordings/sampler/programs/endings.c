// Children with threads that end in different ways, each of which the parent must be able to reap.
// Their leader is busy up to its end, so it is often being traced just then.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHILDREN = 600, STATUS = 7 };
enum { LEADER_FIRST, ALL_AT_ONCE, BY_ANOTHER, BY_EXEC, WAYS };
static int way;

static void spin(int rounds) {
  for (volatile int i = 0; i < rounds; i++) {}
}

static void *other(void *unused) {
  usleep(4000);
  if (way == BY_EXEC) execl("/bin/sh", "sh", "-c", "exit 7", NULL);
  _exit(STATUS);
}

int main(void) {
  int reaped = 0, status;
  for (int child = 0; child < CHILDREN; child++) {
    way = child % WAYS;
    if (fork() == 0) {
      pthread_t thread;
      pthread_create(&thread, NULL, other, NULL);
      do spin(1000000 + child * 997);
      while (way >= BY_ANOTHER);
      if (way == LEADER_FIRST) pthread_exit(NULL);
      _exit(STATUS);
    }
    alarm(60);
    reaped += wait(&status) > 0 && WEXITSTATUS(status) == STATUS;
  }
  printf("%d of %d\n", reaped, CHILDREN);
}
