#include "scan.h"

static __attribute__((noinline)) enum kind kind_of(char c) {
  if (c >= '0' && c <= '9') return NUMBER;
  if (c >= 'a' && c <= 'z') return WORD;
  return OTHER;
}

void scan(const char *text, long counts[KINDS]) {
  while (*text) {
    enum kind kind = kind_of(*text);
    counts[kind]++;
    while (*text && kind_of(*text) == kind) text++;
  }
}
