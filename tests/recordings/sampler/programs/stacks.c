// Every call stack is one of a few, whatever the place. It is built without frame pointers.
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>

#define APART __attribute__((noinline, disable_tail_calls))
static __thread jmp_buf back;
static volatile int sink;

APART void leaf(void) { for (int i = 0; i < 3; i++) sink++; }
APART void jumper(void) { leaf(); if (sink) longjmp(back, 1); sink++; }
APART int compare(const void *a, const void *b) { return leaf(), *(int *)a - *(int *)b; }

APART void sized(int count) {
  int *numbers = alloca(count * sizeof *numbers);
  for (int i = 0; i < count; i++) numbers[i] = i * 7 % count;
  qsort(numbers, count, sizeof *numbers, compare);
}

APART void *outer(void *unused) {
  for (int i = 0; i < 300000; i++) {
    sized(5 + i % 8);
    if (!setjmp(back)) jumper();
  }
  return NULL;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, outer, NULL);
  outer(NULL);
  return pthread_join(thread, NULL);
}
