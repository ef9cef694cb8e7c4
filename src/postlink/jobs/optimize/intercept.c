/* Preloaded into every process of a build. When the process is a compiler driver, it becomes
 * wrapper.py before the driver's main() runs.
 *
 * Looking at what has started, and not at who starts it, finds the compiler however the build names
 * it: by PATH, by an absolute path in a CMake cache, or behind a script.
 */
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const DRIVERS[] = {
    "clang", "clang-[0-9]*", "clang++",     "clang++-[0-9]*", "gcc",   "gcc-[0-9]*",
    "*-gcc", "*-gcc-[0-9]*", "[gc]++",      "g++-[0-9]*",     "*-[gc]++", "*-g++-[0-9]*",
    "cc",    "*-cc",         "rustc",       "sccache",
};

static int is_driver(const char *name) {
  for (size_t i = 0; i < sizeof DRIVERS / sizeof *DRIVERS; i++)
    if (fnmatch(DRIVERS[i], name, 0) == 0) return 1;
  return 0;
}

/* glibc gives constructors the arguments of main(). */
__attribute__((constructor)) static void intercept(int argc, char **argv) {
  char *python = getenv("POSTLINK_PYTHON"), *wrapper = getenv("POSTLINK_WRAPPER");
  if (!python || !wrapper) return;
  char program[PATH_MAX] = "";
  if (readlink("/proc/self/exe", program, sizeof program - 1) <= 0) return;
  if (!is_driver(strrchr(program, '/') + 1)) return;

  char *head[] = {python, "-IS", wrapper, program};
  char **words = calloc(argc + 1 + sizeof head / sizeof *head, sizeof *words);
  if (words) {
    memcpy(words, head, sizeof head);
    memcpy(words + sizeof head / sizeof *head, argv, argc * sizeof *argv);
    execv(python, words);
  }
  perror("postlink: cannot start the compiler wrapper");
  _exit(127);
}
