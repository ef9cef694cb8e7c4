/* CODE and RAM are given on the command line. */
ENTRY(Reset_Handler)
SECTIONS {
  .isr_vector CODE : { KEEP(*(.isr_vector)) }
  .text : { *(.text*) }
  .rodata : { *(.rodata* .srodata*) }
  .ARM.exidx : { *(.ARM.exidx*) }
  .data RAM : { __global_pointer$ = . + 0x800; *(.data* .sdata*) }
  .bss : { *(.sbss* .bss*) }
  .stack (NOLOAD) : ALIGN(16) { main_stack = .; . += 0x2000; main_stack_top = .; }
}
