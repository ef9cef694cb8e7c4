"""Cortex-M programs with a vector table, and GCC's `.su` files."""

import pytest

import postlink
from kit.firmware import CLANG, GCC, depths, firmware
from kit.stack_programs import annotations, depth_of
from kit.tools import cli, cli_error, run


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
    assert len(nested.roots) == 4  # The default handler has two vectors, but never returns.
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
