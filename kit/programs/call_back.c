// Spends time in a program and, with LIBRARY, in a shared object that calls back into it.
#define SPIN for (volatile long i = 0; i < 3000000; i++)

#ifdef LIBRARY
void visit(void (*callback)(int), int depth) {
  SPIN;
  callback(depth);
}
#else
void visit(void (*callback)(int), int depth);

// The same return address comes twice in a row, as the frames of inlined calls also do.
void recurse(int depth) {
  SPIN;
  if (depth) recurse(depth - 1);
}

int main(void) {
  for (int depth = 0; depth < 4; depth++) visit(recurse, depth);
  return 0;
}
#endif
