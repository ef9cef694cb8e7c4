extern volatile unsigned sink;
void rare(unsigned);

static __attribute__((noinline)) unsigned helper(unsigned n) {
  if (__builtin_expect(n != 0xFFFFFF00, 0)) sink = n;
  else rare(n);
  if (__builtin_expect(n == 0xFFFFF000, 1)) rare(2 * n);
  return n - sink;
}

unsigned right(unsigned n) { return helper(n) + 2; }
