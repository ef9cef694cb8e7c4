"""Bounds for the tasks of a pre-emptive scheduler, against their painted stacks under QEMU."""

import pytest

from kit import scheduler
from kit.firmware import depths
from kit.scheduler import BOARDS, TASKS
from kit.stack_programs import annotations

BUILDS = [
    *((board, compiler, "-O2 -DOWN_STACK") for board in BOARDS for compiler in ("GCC", "clang")),
    ("Cortex-M4F", "GCC", "-O0"),
    ("Cortex-M4F", "clang", "-Oz -flto"),
    # Here the handlers run on the stack of whichever task they interrupt.
    ("RV32", "GCC", "-Os -msave-restore"),
    ("RV32", "clang", "-O0"),
    ("RV64", "GCC", "-O0 -mno-relax"),
    ("RV64", "clang", "-Oz -msave-restore"),
]


@pytest.mark.parametrize(("board", "compiler", "flags"), BUILDS)
def test_no_painted_stack_is_deeper_than_its_bound(board, compiler, flags, tmp_path):
    program = scheduler.build(tmp_path, board, compiler, flags)
    painted = scheduler.painted_depths(program, board)
    assert painted["fewest_rounds"] > 10
    assert painted["device_events"] > 300
    assert painted["wrong_sums"] == 0

    tasks = "".join(f"[tasks.{name}]\n" for name in TASKS)
    roots, result = depths(program, annotations=annotations(tmp_path, tasks))
    for name in TASKS:
        assert roots[name].bounded, roots[name].gaps
        assert painted[name] <= roots[name].bytes
    # It uses floating point and is switched out where it is deepest, so little is left over.
    assert roots["driver_task"].bytes - painted["driver_task"] <= 64
    assert result.with_interrupts.bounded, result.gaps
    assert painted["main"] <= result.with_interrupts.bytes
