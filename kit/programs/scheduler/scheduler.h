/* A pre-emptive round-robin scheduler, and what it needs of a board. */
#include <stdint.h>

#define KEEP __attribute__((noinline))
enum { STACK_WORDS = 1024 };

/* Saves the stack pointer of the task that ran, and returns that of the next. */
uintptr_t *switch_task(uintptr_t *saved);
void on_tick(void);
void on_device(void);
void boot(void);

/* Lays out a context from which `entry` starts, and returns the stack pointer for it. */
uintptr_t *first_context(uintptr_t *top, void (*entry)(void));
void start_scheduler(void);
void raise_device_interrupt(void);
void put_byte(char c);
void power_off(void);

extern uintptr_t main_stack[], main_stack_top[];
