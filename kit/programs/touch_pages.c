// Spins in one function, and first touches a page of each kind of data, so that a recording of
// page faults has their addresses. With LIBRARY, it is the shared object that holds one of them.
#define PAGE 65536

#ifdef LIBRARY
char library_data[3 * PAGE] = {1};
char *library_page(void) { return library_data + PAGE; }
#else
#include <stdint.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

char *library_page(void);
char own_data[3 * PAGE] = {1};
char own_bss[3 * PAGE];
const char own_constants[5 * PAGE] = {1};
const void *const own_relro[5 * PAGE / 8] = {own_data};

__attribute__((noinline)) void touch(void) {
  *(volatile char *)(own_data + PAGE) = 1;
  *(volatile char *)(own_bss + PAGE) = 1;
  *(volatile char *)library_page() = 1;
  (void)*(const volatile char *)(own_constants + 2 * PAGE);
  // The fault just before may have brought this page in too.
  madvise((void *)(((uintptr_t)own_relro + 2 * PAGE) & -PAGE), PAGE, MADV_DONTNEED);
  (void)*((const volatile char *)own_relro + 2 * PAGE);
}

__attribute__((noinline)) void spin(void) {
  for (volatile long i = 0; i < 30000000; i++) {
  }
}

int main(int argc, char **argv) {
  if (fork() == 0) {
    argc > 1 ? spin() : touch();
    _exit(0);
  }
  wait(0);
  return 0;
}
#endif
