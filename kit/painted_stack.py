"""Builds programs for several machines, and measures the stack that they really use.

A program is one source file with a function `root`. It runs with no C library, on a stack that
was filled with a pattern; the lowest byte that changed gives the depth.
"""

import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kit.corpus import STACK_TABLES

LEVELS = ("-O0", "-O2", "-Oz")


class Target(NamedTuple):
    compiler: str
    #: The compiler whose libgcc is linked.
    runtime: str
    emulator: str = ""

    @property
    def has_tables(self):
        return self.compiler.startswith("clang")


_M3, _M0, _M4 = "-mcpu=cortex-m3", "-mcpu=cortex-m0", "-mcpu=cortex-m4 -mfloat-abi=hard"
_AARCH64, _ARM = "clang-22 --target=aarch64-linux-gnu", "clang-22 --target=thumb-none-eabi"
_ARM_GCC = "arm-none-eabi-gcc -mthumb"
_RISCV, _RISCV_GCC = "clang-22 --target=riscv32-none-elf", "riscv64-unknown-elf-gcc"
_RV32, _RV64 = "-march=rv32imac -mabi=ilp32", "-march=rv64imafdc -mabi=lp64d -mcmodel=medany"
TARGETS = {
    "x86-64": Target("clang-22", "gcc"),
    "x86-64 GCC": Target("gcc", "gcc"),
    "AArch64": Target(_AARCH64, _AARCH64, "qemu-aarch64"),
    "Cortex-M3": Target(f"{_ARM} {_M3}", f"{_ARM_GCC} {_M3}", "qemu-arm"),
    "Cortex-M0": Target(f"{_ARM} {_M0}", f"{_ARM_GCC} {_M0}", "qemu-arm"),
    "Cortex-M4F GCC": Target(f"{_ARM_GCC} {_M4}", f"{_ARM_GCC} {_M4}", "qemu-arm"),
    "Cortex-M0 GCC": Target(f"{_ARM_GCC} {_M0}", f"{_ARM_GCC} {_M0}", "qemu-arm"),
    "RV32": Target(f"{_RISCV} {_RV32}", f"{_RISCV_GCC} {_RV32}", "qemu-riscv32"),
    "RV64": Target(
        f"clang-22 --target=riscv64-none-elf {_RV64} -msave-restore",
        f"{_RISCV_GCC} {_RV64}",
        "qemu-riscv64",
    ),
    "RV32 GCC": Target(
        f"{_RISCV_GCC} {_RV32} -msave-restore", f"{_RISCV_GCC} {_RV32}", "qemu-riscv32"
    ),
    "RV64 GCC": Target(f"{_RISCV_GCC} {_RV64}", f"{_RISCV_GCC} {_RV64}", "qemu-riscv64"),
}

HARNESS = r"""
typedef __SIZE_TYPE__ size_t;
enum { ROOM = 1 << 17 };
static volatile unsigned char stack[ROOM + 256] __attribute__((aligned(256)));
void call_root_on(volatile void *top);
long system_call(long a, long b, long c, long number);

#if __x86_64__
enum { WRITE = 1, EXIT = 60 };
asm(".text; .globl _start; _start: call measure;"
    "call_root_on: push %rbx; mov %rsp, %rbx; mov %rdi, %rsp; call root;"
    "  mov %rbx, %rsp; pop %rbx; ret;"
    "system_call: mov %ecx, %eax; syscall; ret");
#elif __aarch64__
enum { WRITE = 64, EXIT = 93 };
asm(".text; .globl _start; _start: bl measure;"
    "call_root_on: stp x19, x30, [sp, -16]!; mov x19, sp; mov sp, x0; bl root;"
    "  mov sp, x19; ldp x19, x30, [sp], 16; ret;"
    "system_call: mov x8, x3; svc 0; ret");
#elif __riscv
enum { WRITE = 64, EXIT = 93 };
static long long saved[2] __attribute__((used));
#if __riscv_xlen == 64
#define X "d"
#else
#define X "w"
#endif
asm(".text; .globl _start; _start: call measure;"
    "call_root_on: lla t1, saved; s" X " sp, 0(t1); s" X " ra, 8(t1); mv sp, a0; call root;"
    "  lla t1, saved; l" X " sp, 0(t1); l" X " ra, 8(t1); ret;"
    "system_call: mv a7, a3; ecall; ret");
#else
enum { WRITE = 4, EXIT = 1 };
asm(".text; .globl _start; .thumb_func; _start: bl measure;"
    ".thumb_func; call_root_on: push {r4, lr}; mov r4, sp; mov sp, r0; bl root;"
    "  mov sp, r4; pop {r4, pc};"
    ".thumb_func; system_call: push {r7, lr}; mov r7, r3; svc 0; pop {r7, pc}");
#endif

/* The stack's alignment decides what realigning a frame costs, so several are tried. */
void measure(void) {
  unsigned deepest = 0, dirty = 0;
  for (unsigned top = ROOM; top < ROOM + 256; top += 16) {
    unsigned char paint = 0xA5 + top / 16;
    for (unsigned i = 0; i < top; i++) stack[i] = paint;
    call_root_on(stack + top);
    for (dirty = 0; dirty < top && stack[dirty] == paint;) dirty++;
    if (top - dirty > deepest) deepest = top - dirty;
  }
  system_call(1, (long)&deepest, 4, WRITE);
  system_call(0, 0, 0, EXIT);
}

/* Library functions, built without tables. Their frames are large enough to be missed. */
static volatile int zero;
#define FRAME(n) volatile char frame[n]; frame[zero] = frame[n - 1] = 1
void *memcpy(void *to, const void *from, size_t n) {
  FRAME(200);
  while (n--) ((volatile char *)to)[n] = ((const char *)from)[n];
  return to;
}
void *memset(void *to, int c, size_t n) {
  FRAME(180);
  while (n--) ((volatile char *)to)[n] = c;
  return to;
}
#if __arm__
#define ALIGNED(name) \
  void name##4() __attribute__((alias(#name))), name##8() __attribute__((alias(#name)))
void __aeabi_memcpy(void *to, const void *from, size_t n) { memcpy(to, from, n); }
void __aeabi_memclr(void *to, size_t n) { memset(to, 0, n); }
ALIGNED(__aeabi_memcpy);
ALIGNED(__aeabi_memclr);
#endif
"""


def _call(*command, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, **options)
    if result.returncode:
        raise RuntimeError(f"{command} failed ({result.returncode}): {result.stderr.decode()}")
    return result.stdout


@cache
def _libgcc(compiler):
    return _call(*compiler.split(), "-print-libgcc-file-name").decode().strip()


def build(source, target_name, flags, program, language="c", link_flags=()):
    """Compile and link `source`. The harness is kept beside the program, for the next one."""
    target, program = TARGETS[target_name], Path(program)
    compiler = [*target.compiler.split(), "-w", "-fno-stack-protector", "-c"]
    harness = program.with_name(f"harness {target_name}.o")
    if not harness.exists():
        options = ["-O1", "-ffreestanding", "-fno-unwind-tables", "-xc", "-", "-o", harness]
        _call(*compiler, *options, input=HARNESS.encode())
    compiled = program.with_suffix(".o")
    flags = [*STACK_TABLES * target.has_tables, "-fno-exceptions", *flags]
    if target.emulator == "qemu-arm":
        flags.append("-fno-unwind-tables")
    _call(*compiler, *flags, "-x", language, "-", "-o", compiled, input=source.encode())
    libraries = [harness, _libgcc(target.runtime)]
    _call(
        "ld.lld-22",
        "--threads=1",
        "--image-base=0x8000000",
        *link_flags,
        compiled,
        *libraries,
        "-o",
        program,
    )
    return program


def measured_depth(program, target_name):
    output = _call(*TARGETS[target_name].emulator.split(), program, timeout=60)
    return int.from_bytes(output, "little")


def is_close(bound, depth):
    return bound - depth <= max(160, depth // 10)
