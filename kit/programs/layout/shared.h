extern volatile unsigned sink;
extern "C" void rare(unsigned);

inline __attribute__((noinline)) unsigned shared(unsigned n) {
  if (__builtin_expect(n == 0xFFFF0000, 1)) rare(n + 3);
  return n | sink;
}
