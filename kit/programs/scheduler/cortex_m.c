/* QEMU's mps2-an386, a Cortex-M4F. Tasks run on PSP. The device interrupts the tick's handler. */
#include "scheduler.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x40004000)
#define UART_CONTROL REGISTER(0x40004008)
#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define NVIC_ISER REGISTER(0xE000E100)
#define NVIC_ISPR REGISTER(0xE000E200)
#define ICSR REGISTER(0xE000ED04)
#define AIRCR REGISTER(0xE000ED0C)
#define SHPR3 REGISTER(0xE000ED20)
#define CPACR REGISTER(0xE000ED88)
enum { PENDSVSET = 1 << 28, THUMB = 1 << 24, SYSRESETREQ = 0x05FA0004, DEVICE = 1 << 5 };

static uintptr_t no_task[64]; /* Takes the context that the first switch saves. */

void put_byte(char c) { UART_DATA = c; }
void power_off(void) { for (;;) AIRCR = SYSRESETREQ; }
void raise_device_interrupt(void) { NVIC_ISPR = DEVICE; __asm__ volatile("dsb; isb"); }

uintptr_t *first_context(uintptr_t *top, void (*entry)(void)) {
  top[-1] = THUMB;
  top[-2] = (uintptr_t)entry & ~1u;
  top[-9] = 0xFFFFFFFD; /* Return to thread mode on PSP, with no floating-point state. */
  return top - 17;
}

void start_scheduler(void) {
  __asm__ volatile("msr psp, %0" : : "r"(no_task + 64));
  UART_CONTROL = 1;
  SHPR3 = 0x80FF0000; /* SysTick in the middle, and PendSV last. */
  NVIC_ISER = DEVICE;
  SYST_RVR = 1000;
  SYST_CSR = 7;
  for (;;) {}
}

void Reset_Handler(void) { CPACR = 0xF << 20; __asm__ volatile("dsb; isb"); boot(); }
void Default_Handler(void) { for (;;) {} }
void SysTick_Handler(void) { on_tick(); ICSR = PENDSVSET; }
void Device_Handler(void) { on_device(); }

__attribute__((naked)) void PendSV_Handler(void) {
  __asm__("mrs r0, psp; tst lr, #16; it eq; vstmdbeq r0!, {s16-s31}; stmdb r0!, {r4-r11, lr};"
          "bl switch_task;"
          "ldmia r0!, {r4-r11, lr}; tst lr, #16; it eq; vldmiaeq r0!, {s16-s31}; msr psp, r0; bx lr");
}

__attribute__((section(".isr_vector"), used)) void (*const vectors[])(void) = {
  (void (*)(void))main_stack_top, Reset_Handler, Default_Handler, Default_Handler,
  [14] = PendSV_Handler, SysTick_Handler, [16 + 5] = Device_Handler};
