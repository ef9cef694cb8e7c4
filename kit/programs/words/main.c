/* Counts the kinds of token in generated text. The scanner is in a shared library. */
#include <stdio.h>
#include <stdlib.h>

#include "scan.h"

static unsigned state = 1;

static __attribute__((noinline)) char next_character(void) {
  state = state * 1103515245 + 12345;
  unsigned dice = state >> 16 & 63;
  if (dice == 0) return '"';
  if (dice < 4) return '0' + dice;
  if (dice < 12) return ' ';
  return 'a' + dice % 26;
}

int main(int argc, char **argv) {
  long counts[KINDS] = {0};
  char text[256] = "";
  for (long rounds = argc > 1 ? atol(argv[1]) : 1; rounds > 0; rounds--) {
    for (int i = 0; i < 255; i++) text[i] = next_character();
    scan(text, counts);
  }
  printf("%ld words, %ld numbers, %ld others\n", counts[WORD], counts[NUMBER], counts[OTHER]);
}
