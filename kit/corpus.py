"""Real programs for tests and benchmarks, built once from Debian's packages and then kept."""

import contextlib
import fcntl
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kit import PROJECT

ROOT = Path(os.environ.get("POSTLINK_CORPUS") or PROJECT / "build/corpus")
GOOGLETEST = Path("/usr/src/googletest/googletest")
TOOLS = ("clang++-22", "ld.lld-22", "llvm-objcopy-22")
STACK_TABLES = ["-fstack-size-section", "-fexperimental-call-graph-section"]
TABLE_FLAGS = [
    *("-O2", "-gline-tables-only", "-fdebug-info-for-profiling", "-ffunction-sections"),
    *("-fbasic-block-address-map", "-mllvm", "-pgo-analysis-map=all"),
    *STACK_TABLES,
]


def call(*command, **options):
    return subprocess.run([str(word) for word in command], check=True, **options)


def output_of(*command):
    return call(*command, capture_output=True, text=True).stdout


def call_all(commands):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda command: call(*command), commands))


@contextlib.contextmanager
def kept(name):
    """The path of a corpus entry, which the block builds if it is missing.

    A lock keeps parallel test processes from building the same entry twice.
    """
    path = ROOT.absolute() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield path


def gtest_sources():
    """GoogleTest and the samples that link into one program."""
    samples = GOOGLETEST / "samples"
    return [
        *(GOOGLETEST / "src" / name for name in ("gtest-all.cc", "gtest_main.cc")),
        *samples.glob("sample[124].cc"),
        *samples.glob("sample[1-8]_unittest.cc"),
    ]


def gtest():
    """GoogleTest with every compiler table: 1,094 functions."""
    with kept("programs/gtest") as program:
        if not program.exists():
            folder = program.with_name("gtest.objects")
            folder.mkdir(exist_ok=True)
            compiler = ["clang++-22", *TABLE_FLAGS, f"-I{GOOGLETEST}", f"-I{GOOGLETEST}/include"]
            call_all([*compiler, "-c", s, "-o", folder / f"{s.stem}.o"] for s in gtest_sources())
            objects = sorted(folder.glob("*.o"))
            call("clang++-22", "-fuse-ld=lld", "-Wl,--build-id", *objects, "-o", program)
    return program


def gtest_copies(count):
    """Renamed copies of `gtest` in one file. It is for reading: calls to libc are unresolved."""
    objects = sorted(gtest().with_name("gtest.objects").glob("*.o"))
    with kept(f"programs/gtest-x{count}") as program, tempfile.TemporaryDirectory() as scratch:
        if not program.exists():
            joined = Path(scratch, "joined")
            call(
                "ld.lld-22",
                "-r",
                "--strip-debug",
                "--defsym=__dso_handle=0",
                *objects,
                "-o",
                joined,
            )
            copies = {f"c{n}_": Path(scratch, f"{n}.o") for n in range(1, count + 1)}
            call_all(
                ["llvm-objcopy-22", f"--prefix-symbols={p}", joined, c] for p, c in copies.items()
            )
            unresolved = "--unresolved-symbols=ignore-all"
            call("ld.lld-22", unresolved, "-e", "c1_main", *copies.values(), "-o", program)
    return program


def chain(path, length):
    """A program in which each function has a frame of 16 bytes and calls the next."""
    lines = [".globl _start", "_start:"]
    for i in range(length):
        body = f"call f{i + 1}" if i + 1 < length else "nop"
        lines.append(f".type f{i}, @function; f{i}: push %rax; {body}; pop %rax; ret")
        lines.append(f".size f{i}, . - f{i}")
    assemble = ["clang-22", "-nostdlib", "-static", "-fuse-ld=lld", "-xassembler", "-", "-o", path]
    call(*assemble, input="\n".join(lines).encode())
    return path
