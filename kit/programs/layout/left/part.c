extern volatile unsigned sink;
void rare(unsigned);

static __attribute__((noinline)) unsigned helper(unsigned n) {
  if (__builtin_expect(n == 0xFFFFFF00, 1)) rare(n);
  return n + sink;
}

unsigned left(unsigned n) { return helper(n) + 1; }
