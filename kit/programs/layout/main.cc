// Has one of each thing that makes a layout hard to write down.

#include <cstdio>
#include <cstdlib>

#define SEPARATE extern "C" __attribute__((noinline))

extern "C" unsigned left(unsigned), right(unsigned);
volatile unsigned sink;

SEPARATE void rare(unsigned n) { sink = sink * 3 + n; }

// The compiler is told the opposite of the truth, so that there is something to gain.
#define MISLEADING_BODY                                     \
  {                                                         \
    if (__builtin_expect(n == 0xFFFFFFFF, 1)) rare(n);      \
    if (__builtin_expect(n % 16 != 0, 0)) sink = sink + n;  \
    else sink = 7;                                          \
    return n * 5;                                           \
  }

SEPARATE unsigned twin_a(unsigned n) MISLEADING_BODY
SEPARATE unsigned twin_b(unsigned n) MISLEADING_BODY

SEPARATE unsigned defined(unsigned n) {
  if (__builtin_expect(n == 0xFFFFFFF0, 1)) rare(n + 1);
  return n ^ sink;
}
extern "C" unsigned an_alias(unsigned) __attribute__((alias("defined")));

// Also compiled in shared.cc, so the linker discards a copy.
#include "shared.h"

SEPARATE unsigned dispatch(unsigned n) {
  switch (n % 7) {
    case 0: sink = 1; break;
    case 1: sink = sink + n; break;
    case 2: sink = sink * n; break;
    case 3: sink = sink - n; break;
    case 4: sink = sink ^ 9; break;
    case 5: sink = sink >> 1; break;
  }
  return n + 1;
}

SEPARATE unsigned recurse(unsigned n) {
  if (n == 0) return 1;
  unsigned below = recurse(n - 1);
  sink = below;
  return below + 2;
}

SEPARATE void may_throw(unsigned n) {
  if (n % 4096 == 1) throw n;
}

// The first landing pad runs, and the second does not.
SEPARATE unsigned catcher(unsigned n) {
  try {
    may_throw(n);
  } catch (unsigned) {
    for (int i = 0; i < 3000; ++i) sink = sink + 1;
  }
  try {
    may_throw(n * 2);
  } catch (...) {
    puts("never");
  }
  return n;
}

int main(int argc, char **argv) {
  unsigned total = 0, count = argc > 1 ? atoi(argv[1]) : 5000000;
  for (unsigned n = 0; n < count; ++n) {
    total += twin_a(n) + twin_b(n + 1) + an_alias(n) + dispatch(n) + recurse(n % 3);
    total += shared(n) + catcher(n) + left(n) + right(n);
  }
  printf("%u %u\n", total, sink);
}
