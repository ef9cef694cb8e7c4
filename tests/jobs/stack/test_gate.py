"""Ways in which a budget could hold falsely: interrupts, stale annotations and hidden roots."""

from pathlib import Path

import pytest

import postlink
from kit import PROJECT
from kit.firmware import CLANG, GCC, depths, firmware
from kit.stack_programs import annotations, causes, depth_of
from kit.tools import cli, run

FRAME = """BIG(small, 8) BIG(large, 1000) void tick(void) { sink++; }
%s
void Reset_Handler(void) { main(); for (;;); }
__attribute__((section(".isr_vector"), used)) void (*const vectors[])(void) = {
  (void (*)(void))0x20008000, Reset_Handler, [15] = tick, %s};
"""
FPU = "-mcpu=cortex-m4 -mfloat-abi=hard"


def built(folder, source, compiler=GCC, flags="-mcpu=cortex-m3", vectors=""):
    return firmware(folder, compiler, flags, source=FRAME % (source, vectors))


def gaps_of_main(program, text):
    return causes(depth_of(program, "main", annotations=annotations(program.parent, text)))


@pytest.mark.parametrize(
    ("flags", "switch", "charged", "pushed"),
    [
        ("-mcpu=cortex-m3", "", 36, 36),
        (FPU, "", 108, 108),
        ("-mcpu=cortex-m0", "msr psp, r0", 84, 36),
        (FPU, "msr psp, r0", 220, 108),
    ],
)
def test_a_task_has_room_to_be_interrupted(tmp_path, flags, switch, charged, pushed):
    source = f"""volatile float gain; void task(void) {{ for (;;) gain *= 2; }}
    void PendSV(void) {{ __asm__("{switch}"); }} int main(void) {{ return 0; }}"""
    program = built(tmp_path, source, flags=flags, vectors="PendSV")
    assert depth_of(program, "task").exception_frame == charged
    assert depth_of(program, "tick").exception_frame == pushed
    cli("stack", program, "--root=task", "--budget", charged - 1, status=1)


def test_an_exception_frame_from_before_the_fpu_was_used(tmp_path):
    program = built(tmp_path, "volatile float f; int main(void) { return f *= 2; }", flags=FPU)
    notes = annotations(tmp_path, "interrupts.frame = 36")
    with pytest.warns(postlink.PostlinkWarning, match="takes 108 bytes"):
        assert depth_of(program, "tick", annotations=notes).exception_frame == 108


def test_a_new_callback(tmp_path):
    source = "int (*hooks[])(int) = {small, large}; int main(void) { return hooks[one](1) + 1; }"
    program, listed = built(tmp_path, source), "functions.main.calls = ['small']\n"
    assert gaps_of_main(program, listed) == {("unlisted_target", "large")}
    for claim in (
        "functions.large.dismiss = true",
        "functions.main.never_calls = ['large']",
        "functions.large.budget = 2000",
        "interrupts.levels = [['large']]",
    ):
        notes = annotations(tmp_path, listed + claim)
        assert all(root.bounded for root in depths(program, annotations=notes)[0].values())
        cli("stack", program, "--annotations", notes, "--budget=4K")
    notes = annotations(tmp_path, "functions.large.dismiss = true")
    assert depth_of(program, "main", annotations=notes).bytes > 1000


INLINED = """int (*volatile first)(int) = small; %s
__attribute__((always_inline)) inline int logs(void) { return %s + 1; } extern int logs(void);
int main(void) { return first(1) + logs(); }"""
LISTS = "functions.main.calls = ['small']\nfunctions.logs.calls = ['%s']\n"


@pytest.mark.parametrize(
    ("compiler", "declared", "call", "target"),
    [
        (GCC, "int (*volatile p)(int) = large;", "p(1)", "large"),
        (GCC, "int (*volatile p)(int); void set(void) { p = large; }", "p(1)", "large"),
        (CLANG, "int other(void) { return one; } int (*q)(void) = other, (**p)(void) = &q;",
         "(*p)()", "other"),
    ],
)  # fmt: skip
def test_an_inlined_pointer_call_whose_target_has_another_list(
    tmp_path, compiler, declared, call, target
):
    program = built(tmp_path, INLINED % (declared, call), compiler)
    assert gaps_of_main(program, LISTS % target) == {("unlisted_target", target)}


def test_a_count_of_sites_notices_any_new_pointer_call(tmp_path):
    program = built(tmp_path, INLINED % ("int (*q)(int) = large, (**p)(int) = &q;", "(*p)(1)"))
    lists = LISTS % "large"
    assert gaps_of_main(program, lists + "functions.main.sites = 1") == {("new_call_site", "main")}
    assert not gaps_of_main(program, lists + "functions.main.sites = 2")


@pytest.mark.parametrize("compiler", [GCC, CLANG])
@pytest.mark.parametrize("call", ["0", "hook(1)"])
def test_a_handler_installed_at_run_time(tmp_path, compiler, call):
    source = f"""void *table[32] __attribute__((aligned(128))); int (*volatile hook)(int);
    int main(void) {{ table[16] = large; *(void *volatile *)0xE000ED08 = table; return {call}; }}"""
    program = built(tmp_path, source, compiler)
    failed = cli("stack", program, "--budget=8K", status=1)
    assert "no root accounts for large" in failed.stderr
    notes = annotations(tmp_path, "interrupts.budget = 8000")
    assert not depths(program, annotations=notes)[1].within_budget
    notes = annotations(tmp_path, "interrupts.levels = [['large']]")
    result = depths(program, annotations=notes, budget=8000)[1]
    assert result.within_budget
    assert "large" in result.with_interrupts.roots


def test_a_vector_that_leads_to_a_rom(tmp_path):
    source = '__asm__(".globl usb; usb = 0x1fff0001"); void usb(void); int main() { return 0; }'
    program = built(tmp_path, source, vectors="usb")
    assert causes(depths(program)[0]["usb"]) == {("library_call", "usb")}
    notes = annotations(tmp_path, "functions.usb.frame = 500")
    assert depths(program, annotations=notes)[1].with_interrupts.bytes >= 500 + 2 * 36


def test_a_budget_that_is_not_checked_is_named(tmp_path):
    program = built(tmp_path, "int main(void) { return 0; }")
    with pytest.warns(postlink.PostlinkWarning, match="large has a budget, but is not among"):
        depth_of(program, "main", annotations=annotations(tmp_path, "functions.large.budget = 1"))


def test_a_cycle_through_a_pointer_asks_for_its_targets(tmp_path):
    source = """int (*volatile hook)(int); KEEP int fire(int n) { return hook(n) + 1; }
    int again(int n) { return fire(n) + 1; } int main(void) { hook = again; return fire(1); }"""
    text = cli("stack", built(tmp_path, source), "--root=main", "--budget=1", status=1).stdout
    assert "(annotate with calls = [NAMES])\n    fire: fire > (pointer) > again > fire" in text
    assert "recursion =" not in text
    assert "or more" not in text
    assert "over the budget" not in text


def test_a_pointer_call_in_a_cycle_of_tail_calls_is_shown(tmp_path):
    source = """int (*volatile hook)(int); KEEP int fire(int n) { return hook(n); }
    int again(int n) { USE(200); return fire(a[0]); }
    int main(void) { hook = again; return fire(1) + 1; }"""
    last = depth_of(built(tmp_path, source, CLANG), "main").path[-1]
    assert (last.function, last.via) == ("again", "indirect")


def test_a_released_annotation_file(tmp_path):
    here, program = Path(__file__).parent, tmp_path / "firmware"
    flags = "--target=thumbv7m-none-eabi -Os -nostdlib -fuse-ld=lld -T firmware.ld firmware.c"
    run("clang-22", *flags.split(), "-o", program, cwd=PROJECT / "docs/firmware")
    roots, result = depths(program, annotations=here / "released.toml")
    assert result.within_budget
    assert (roots["UART_Handler"].bytes, roots["UART_Handler"].budget) == (76, 512)
    assert (result.with_interrupts.bytes, result.with_interrupts.budget) == (208, 4096)
