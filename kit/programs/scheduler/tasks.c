/* Tasks on painted stacks. Each waits for a tick where it is deepest, so that it is switched out
   there. After enough ticks the depths are printed, a line for each stack. */
#include "scheduler.h"

#define USE(n) volatile char a[n]; a[one - 1] = a[n - 1] = 1
#define PAINT ((uintptr_t)0xA5C3A5C3A5C3A5C3u)
enum { TASKS = 4, LAST_TICK = 400 };

static volatile int one = 1;
static volatile unsigned ticks, device_events, wrong_sums, rounds[TASKS];
static volatile float gain = 1.5f;
static uintptr_t stacks[TASKS][STACK_WORDS] __attribute__((aligned(16)));
static uintptr_t *saved_pointers[TASKS];
static int running = -1;

static inline __attribute__((always_inline)) void wait_for_tick(void) {
  for (unsigned then = ticks; ticks == then;) {}
}

KEEP int count(int n) { USE(200); wait_for_tick(); return a[0] + n; }
KEEP int tally(int n) { USE(72); return count(n) + count(n + 1) + a[0]; }
void counter_task(void) { for (;;) rounds[0] += tally(one) > 0; }

/* The sum is in registers while other tasks and handlers use them too. */
KEEP float filter(float x) {
  USE(120);
  float sum = x * gain;
  wait_for_tick();
  return sum + x;
}
void filter_task(void) {
  for (;; rounds[1]++) {
    float x = (float)(rounds[1] & 255);
    wrong_sums += filter(x) + filter(x + 1) != 5 * x + 2.5f;
  }
}

struct driver { int id; int (*poll)(int); };
KEEP int poll_fast(int n) { USE(16); return a[0] + n; }
KEEP int poll_slow(int n) { USE(520); gain = gain * one; wait_for_tick(); return a[0] + n; }
struct driver drivers[] = {{0, poll_fast}, {1, poll_slow}};
void driver_task(void) {
  for (;; rounds[2]++)
    for (int i = 0; i < 2 * one; i++) drivers[i].poll(i);
}

void idle_task(void) { for (;;) rounds[3]++; }

static void put_line(const char *name, unsigned number) {
  while (*name) put_byte(*name++);
  put_byte(' ');
  for (int shift = 28; shift >= 0; shift -= 4) put_byte("0123456789abcdef"[number >> shift & 15]);
  put_byte('\n');
}

static unsigned depth(volatile uintptr_t *bottom, volatile uintptr_t *top) {
  while (bottom < top && *bottom == PAINT) bottom++;
  return (top - bottom) * sizeof *top;
}

KEEP void report(void) {
  static const char *const names[] = {"counter_task", "filter_task", "driver_task", "idle_task"};
  unsigned fewest = -1;
  for (int i = 0; i < TASKS; i++) {
    put_line(names[i], depth(stacks[i], stacks[i] + STACK_WORDS));
    if (rounds[i] < fewest) fewest = rounds[i];
  }
  put_line("main", depth(main_stack, main_stack_top));
  put_line("fewest_rounds", fewest);
  put_line("device_events", device_events);
  put_line("wrong_sums", wrong_sums);
  power_off();
}

KEEP void on_device(void) { USE(300); gain = gain * a[0]; device_events++; }

KEEP void on_tick(void) {
  USE(100);
  gain = gain * a[0];
  raise_device_interrupt();
  if (++ticks == LAST_TICK) report();
}

__attribute__((used)) KEEP uintptr_t *switch_task(uintptr_t *saved) {
  if (running >= 0) saved_pointers[running] = saved;
  running = (running + 1) % TASKS;
  return saved_pointers[running];
}

static void add_task(int i, void (*entry)(void)) {
  for (volatile uintptr_t *word = stacks[i]; word < stacks[i] + STACK_WORDS;) *word++ = PAINT;
  saved_pointers[i] = first_context(stacks[i] + STACK_WORDS, entry);
}

/* QEMU loads data in place and clears the rest, so there is nothing to copy. */
__attribute__((used)) KEEP void boot(void) {
  volatile uintptr_t *word = main_stack;
  while (word < main_stack_top - 32) *word++ = PAINT;
  add_task(0, counter_task);
  add_task(1, filter_task);
  add_task(2, driver_task);
  add_task(3, idle_task);
  start_scheduler();
}
