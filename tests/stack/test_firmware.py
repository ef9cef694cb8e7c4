"""Cortex-M programs with a vector table, and GCC's `.su` files."""

import pytest

import postlink
from postlink.jobs.stack.depths import stack_depths
from tests.stack.programs import PRELUDE, annotations, depth_of
from tests.support.tools import cli, cli_error, run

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


@pytest.mark.parametrize(
    ("compiler", "flags", "script", "pushed"),
    [
        (GCC, "-mcpu=cortex-m0", (".isr_vector :", ""), 36),
        (GCC, "-mcpu=cortex-m4 -mfloat-abi=hard", (".flash :", "*(.text*)"), 108),
        (CLANG, "-mcpu=cortex-m3", (".isr_vector :", ""), 36),
    ],
)
def test_handlers_are_roots_with_an_exception_frame(tmp_path, compiler, flags, script, pushed):
    roots, result = depths(firmware(tmp_path, compiler, flags, script))
    handlers = ["Default_Handler", "SysTick_Handler", "UART_Handler"]
    assert [name.replace("NMI", "Default") for name in roots] == [
        "Reset_Handler",
        "main",
        *handlers,
    ]
    assert [root.exception_frame for root in roots.values()] == [pushed] * 5
    assert all(root.bounded for root in roots.values())
    assert [frame.function for frame in roots["UART_Handler"].path] == ["UART_Handler", "on_byte"]
    assert 96 + pushed <= roots["SysTick_Handler"].bytes <= 112 + pushed
    nested = result.with_interrupts
    assert len(nested.roots) == 5  # Reset, and each of four vectors.
    # The frame that interrupts Reset is the first handler's.
    assert nested.bytes == sum(roots[name].bytes for name in nested.roots) - pushed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("nesting = 1", ["UART_Handler"]),
        ("levels = [['*_Handler']]", None),
        ("levels = [['SysTick*', 'UART*', 'NMI_Handler']]", ["UART_Handler"]),
        ("levels = [['Default*', 'UART*']]", ["UART_Handler", "SysTick_Handler"]),
    ],
)
def test_nesting(tmp_path, text, expected):
    notes = annotations(tmp_path, f"[interrupts]\nframe = 40\n{text}")
    roots, result = depths(firmware(tmp_path), annotations=notes)
    assert roots["UART_Handler"].exception_frame == 40
    assert result.with_interrupts.roots == ["Reset_Handler", *(expected or ["UART_Handler"])]


def test_the_budget_holds_for_the_stack_with_interrupts(tmp_path):
    program = firmware(tmp_path)
    total = depths(program)[1].with_interrupts.bytes
    assert "(exception frame)" in cli("stack", program, "--budget", total).stdout
    assert "with interrupts" in cli("stack", program, "--budget", total - 1, status=1).stderr
    notes = annotations(tmp_path, f"interrupts.budget = {total - 1}")
    assert not depths(program, annotations=notes)[1].within_budget


def test_su_files_agree_with_the_code_and_can_only_raise_a_frame(tmp_path):
    program = firmware(tmp_path)
    plain, helped = depth_of(program, "main"), depth_of(program, "main", stack_usage=[tmp_path])
    assert helped.bytes == plain.bytes
    assert {frame.source for frame in plain.path} == {"code"}
    assert {frame.source for frame in helped.path} == {"su_file"}
    usage = tmp_path / "other.su"
    usage.write_text("C:\\src\\a b.c:3:5:int main()\t500\tstatic\r\na.c:9:work\t8\tstatic\r\n")
    frames = depth_of(program, "main", stack_usage=[usage]).path
    assert [frame.bytes for frame in frames] == [500, plain.path[1].bytes]
    usage.write_text("a.c:3:5:main\tmany\tstatic\n")
    with pytest.raises(postlink.CorruptError, match=r"other\.su: line 1: expected"):
        depth_of(program, "main", stack_usage=[usage])


def test_a_vector_table_after_an_image_header(tmp_path):
    first = depths(firmware(tmp_path))[1].with_interrupts
    program = firmware(
        tmp_path, script=(".flash : { LONG(1) . = 256; KEEP(*(.isr_vector)) } .x :", "")
    )
    assert depths(program)[1].with_interrupts == first

    run("llvm-objcopy-22", "--strip-symbol=vectors", program)
    assert "no vector table was found" in cli("stack", program).stderr
    assert "interrupts.levels" in cli_error("stack", program, "--budget=99999")
