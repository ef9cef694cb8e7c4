"""A Cortex-M program with a vector table."""

import postlink
from kit.stack_programs import PRELUDE
from kit.tools import run
from postlink.jobs.stack.depths import stack_depths

SOURCE = """
BIG(work, 1000) BIG(on_byte, 200) int (*volatile callback)(int) = on_byte;
volatile float gain;
int main(void) { gain *= 2; return work(1) + 1; }
void Reset_Handler(void) { main(); for (;;); }
void Default_Handler(void) { for (;;); }
void SysTick_Handler(void) { USE(96); }
void UART_Handler(void) { sink = callback(1); }
void NMI_Handler(void) __attribute__((weak, alias("Default_Handler")));
__attribute__((section(".isr_vector"), used)) void (*const vectors[])(void) = {
  (void (*)(void))0x20008000, Reset_Handler, NMI_Handler, Default_Handler,
  [15] = SysTick_Handler, UART_Handler};
"""
SCRIPT = """ENTRY(Reset_Handler) SECTIONS {
  . = 0; %s { KEEP(*(.isr_vector)) %s } .text : { *(.text* .rodata*) }
  .ARM.exidx : { *(.ARM.exidx*) } . = 0x20000000; .data : { *(.data*) } .bss : { *(.bss*) } }"""
GCC = "arm-none-eabi-gcc"
CLANG = "clang-22 --target=thumb-none-eabi -fstack-size-section -fexperimental-call-graph-section"


def firmware(
    folder, compiler=GCC, flags="-mcpu=cortex-m3", script=(".isr_vector :", ""), source=SOURCE
):
    (folder / "app.c").write_text(PRELUDE + source)
    (folder / "link.ld").write_text(SCRIPT % script)
    run(*compiler.split(), *flags.split(), "-Os", "-fstack-usage", "-c", "app.c", cwd=folder)
    libgcc = run(GCC, *flags.split(), "-print-libgcc-file-name").stdout.strip()
    run("ld.lld-22", "-T", "link.ld", "app.o", libgcc, "-o", "app", cwd=folder)
    return folder / "app"


def depths(program, **options):
    with postlink.open(program) as binary:
        result = stack_depths(binary, **options)
    return {root.name: root for root in result.roots}, result
