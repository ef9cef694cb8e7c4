ENTRY(Reset_Handler)
rom_sleep = 0x00100001;
SECTIONS {
  .isr_vector 0 : { KEEP(*(.isr_vector)) }
  .text : { *(.text* .rodata*) }
  .ARM.exidx : { *(.ARM.exidx*) }
  .data 0x20000000 : { *(.data*) }
  .bss : { *(.bss*) }
}
