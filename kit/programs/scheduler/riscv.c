/* QEMU's virt board, in machine mode. One entry takes all traps and saves every register on the
   task's stack. With OWN_STACK it then moves to the main stack; otherwise the handlers stay. */
#include "scheduler.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define FINISHER REGISTER(0x100000)
#define MSIP REGISTER(0x2000000)
#define MTIMECMP(half) REGISTER(0x2004000 + 4 * (half))
#define MTIME REGISTER(0x200BFF8)
enum { TIMER = 7, SOFTWARE = 3, PERIOD = 600, POWER_OFF = 0x5555 };
enum { CONTEXT_WORDS = 68, EPC_SLOT = 0 }; /* Then x1 to x31, f0 to f31, and fcsr. */

void put_byte(char c) { *(volatile char *)0x10000000 = c; }
void power_off(void) { for (;;) FINISHER = POWER_OFF; }
void raise_device_interrupt(void) { MSIP = 1; }

uintptr_t *first_context(uintptr_t *top, void (*entry)(void)) {
  uintptr_t *context = top - CONTEXT_WORDS;
  for (volatile uintptr_t *word = context; word < top;) *word++ = 0;
  context[EPC_SLOT] = (uintptr_t)entry;
  return context;
}

__attribute__((used)) KEEP uintptr_t *on_trap(uintptr_t *context) {
  uintptr_t cause;
  __asm__ volatile("csrr %0, mcause" : "=r"(cause));
  if ((cause & 255) == SOFTWARE) {
    MSIP = 0;
    on_device();
    return context;
  }
  if ((cause & 255) != TIMER) power_off();
  MTIMECMP(0) = MTIME + PERIOD;
  on_tick();
  return switch_task(context);
}

void trap_entry(void);
void start_scheduler(void) {
  __asm__ volatile("csrw mtvec, %0" : : "r"(trap_entry));
  MTIMECMP(1) = 0;
  MTIMECMP(0) = MTIME + PERIOD;
  __asm__ volatile("csrw mie, %0; csrsi mstatus, 8" : : "r"(1 << TIMER | 1 << SOFTWARE));
  for (;;) {}
}

#if __riscv_xlen == 64
#define WIDTH ".set W, 8; .macro access op, r, slot; \\op\\()d \\r, \\slot * W(sp); .endm;"
#else
#define WIDTH ".set W, 4; .macro access op, r, slot; \\op\\()w \\r, \\slot * W(sp); .endm;"
#endif
#if OWN_STACK
#define MOVE "lla sp, main_stack_top;"
#else
#define MOVE
#endif
#define FROM_5 "5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define EACH(op) \
  ".irp n, 1," FROM_5 "\n access " op ", x\\n, \\n\n .endr\n" \
  ".irp n, 0,1,2,3,4," FROM_5 "\n access f" op ", f\\n, (32+\\n)\n .endr\n"

__asm__(WIDTH
  "\n.section .isr_vector, \"ax\"; .globl Reset_Handler; .type Reset_Handler, @function;"
  "Reset_Handler: .option push; .option norelax; lla gp, __global_pointer$; .option pop;"
  "  lla sp, main_stack_top; li t0, 1 << 13; csrs mstatus, t0; tail boot;"
  ".size Reset_Handler, . - Reset_Handler;"
  ".text; .balign 4; .globl trap_entry; .type trap_entry, @function;"
  "trap_entry: addi sp, sp, -68 * W\n" EACH("s")
  "  csrr t0, mepc; access s, t0, 0; frcsr t0; access s, t0, 64;"
  "  mv a0, sp;" MOVE "call on_trap; mv sp, a0;"
  "  access l, t0, 0; csrw mepc, t0; access l, t0, 64; fscsr t0\n" EACH("l")
  "  addi sp, sp, 68 * W; mret;"
  ".size trap_entry, . - trap_entry");
