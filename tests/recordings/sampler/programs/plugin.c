// Built twice, with another STEP, to put different code at the same place.
__attribute__((noinline)) static long mix(long value) { return value * STEP + 1; }

long spin(void) {
  volatile long value = 0;
  for (int i = 0; i < 20000000; i++) value = mix(value);
  return value;
}
