// A virtual call that sees Square three times as often as Line, after a branch taken one time in 8.
#include <cstdio>
#include <cstdlib>

struct Shape { virtual long area(long side) = 0; };
struct Square : Shape { long area(long side) override { return side * side; } };
struct Line : Shape { long area(long side) override { return side; } };

Shape *volatile shapes[] = {new Square, new Square, new Line, new Square};

extern "C" __attribute__((noinline)) long rarely(long total) { return total ^ total >> 7; }

int main(int argc, char **argv) {
  long total = 0;
  for (long i = 0, count = argc > 1 ? std::atol(argv[1]) : 20000000; i < count; i++) {
    total += shapes[i & 3]->area(i);
    if (i % 8 == 0) total = rarely(total);
  }
  std::printf("%ld\n", total);
}
