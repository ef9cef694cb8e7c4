"""Builds a small pre-emptive scheduler for QEMU's boards, and reads its painted stacks."""

from pathlib import Path
from typing import NamedTuple

from kit.tools import run

SOURCES = Path(__file__).parent / "programs" / "scheduler"
TASKS = ("counter_task", "filter_task", "driver_task", "idle_task")


class Board(NamedTuple):
    source: str
    gcc: str
    triple: str
    flags: str
    qemu: str
    code: int
    ram: int


def _virt(bits, flags):
    qemu = f"qemu-system-riscv{bits} -M virt -bios none"
    gcc, triple = "riscv64-unknown-elf-gcc", f"riscv{bits}-none-elf"
    return Board("riscv.c", gcc, triple, f"{flags} -mcmodel=medany", qemu, 0x80000000, 0x80100000)


BOARDS = {
    "Cortex-M4F": Board(
        "cortex_m.c",
        "arm-none-eabi-gcc",
        "thumb-none-eabi",
        "-mthumb -mcpu=cortex-m4 -mfloat-abi=hard",
        "qemu-system-arm -M mps2-an386",
        0,
        0x20000000,
    ),
    "RV32": _virt(32, "-march=rv32imafc -mabi=ilp32f"),
    "RV64": _virt(64, "-march=rv64imafdc -mabi=lp64d"),
}


def build(folder, board_name, compiler, flags):
    """GCC's objects are linked by GNU ld, and clang's by lld."""
    board, program = BOARDS[board_name], folder / "firmware"
    machine = board.flags.split()
    libgcc = run(board.gcc, *machine, "-print-libgcc-file-name").stdout.strip()
    clang = ["clang-22", f"--target={board.triple}", "-fuse-ld=lld"]
    run(
        *([board.gcc] if compiler == "GCC" else clang),
        *(*machine, *flags.split(), "-g", "-ffreestanding", "-nostdlib", "-fno-unwind-tables"),
        f"-Wl,--defsym=CODE={board.code},--defsym=RAM={board.ram},-T,{SOURCES / 'link.ld'}",
        *(SOURCES / "tasks.c", SOURCES / board.source, libgcc, "-o", program),
    )
    return program


def painted_depths(program, board_name):
    """What the program prints. Time goes by instructions, so that each run is the same."""
    quiet = "-nodefaults -nic none -display none -serial stdio -no-reboot -icount shift=4"
    output = run(*BOARDS[board_name].qemu.split(), *quiet.split(), "-kernel", program, timeout=120)
    return {name: int(number, 16) for name, number in map(str.split, output.stdout.splitlines())}
