/* Needs no headers, so that it compiles and links for any target. */
#define SEPARATE __attribute__((noinline))

int counters[16];
int (*volatile hook)(int);

SEPARATE int twice(int x) { return 2 * x; }

SEPARATE static int local_sum(int n) {
  volatile int values[40];
  int sum = 0;
  for (int i = 0; i < n; i++) sum += values[i & 31] = twice(i);
  return sum;
}

SEPARATE int branchy(int x) {
  if (x > 100) return hook(x) + 1;
  if (x & 1) counters[x & 15] += local_sum(x);
  return twice(x) + counters[0];
}

int main(int argc, char **argv) { return branchy(argc) + 1; }
