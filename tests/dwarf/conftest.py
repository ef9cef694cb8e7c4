import pytest

from kit.tools import run

HEADER = """
template <class T> struct Sum {
  T total = 0;
  void add(T value) { total += value > 3 ? scale(value) : value; }
  static T scale(T value) { return value * total_of(value); }
  static T total_of(T value) { T s = 0; for (T i = 0; i < value; i++) s += i ^ value; return s; }
};
inline __attribute__((noinline)) int shared(int n) { Sum<int> s; s.add(n); return s.total; }
int other(int);
extern volatile int sink;
"""
MAIN = """
#include "sub/sum.h"
__attribute__((cold, noinline)) void rare(int n) { sink = n; }
static int twice(int n) { auto f = [n](int k) { return shared(k) + n; }; return f(1) + f(n); }
int main(int count, char **) {
  Sum<long> s;
  for (int i = 0; i < count; i++) { s.add(i); if (sink == 77) { rare(i); s.add(sink); rare(2); } }
  return s.total + twice(count) + other(count);
}
"""
OTHER = """
#include "sub/sum.h"
volatile int sink;
int other(int n) { Sum<short> s; while (n--) s.add(shared(n)); return s.total; }
int unused(int n) { Sum<char> s; while (n--) s.add(sink); return s.total; }
"""


@pytest.fixture
def build(tmp_path):
    """Compiles and links a program of two units that share inlined templates."""
    (tmp_path / "sub").mkdir()
    for name, text in {"sub/sum.h": HEADER, "main.cc": MAIN, "other.cc": OTHER}.items():
        (tmp_path / name).write_text(text)

    def build(compiler, *flags):
        common = ("-O2", "-fno-exceptions", "-nostdlib", "-Wl,-e,main,--build-id")
        run(compiler, *common, *flags, "main.cc", "other.cc", "-o", "app", cwd=tmp_path)
        return tmp_path / "app"

    return build
