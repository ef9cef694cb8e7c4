#include <stdio.h>

#ifndef HISTORY
#define HISTORY 16
#endif

short history[HISTORY];
char line[64];

static void report(int n) { snprintf(line, sizeof line, "%d: %d", n, history[n]); }

void (*volatile on_sample)(int) = report;

void SysTick_Handler(void) {
  static unsigned count;
  on_sample(count++ % HISTORY);
}

void Reset_Handler(void) {
  for (;;) __asm__("wfi");
}

__attribute__((section(".isr_vector"), used)) void (*const vectors[])(void) = {
    (void (*)(void))0x20008000, Reset_Handler, [15] = SysTick_Handler};
