"""Lua under GCC 12 and 16: what `profgen --format gcc` gains, beside instrumented PGO."""

import shutil
import tempfile
from pathlib import Path

from benchmarks.measure import print_table
from kit import POSTLINK, callgrind, lua
from kit.corpus import call, kept, output_of


def gcc_16():
    with kept("gcc16") as prefix:
        compiler = prefix / "bin/x86_64-conda-linux-gnu-gcc"
        if not compiler.exists():
            packages = ("-c", "conda-forge", "gcc_impl_linux-64=16")
            call("micromamba", "create", "-qy", "-p", prefix, *packages)
    return compiler


def by_samples(folder, compiler, baseline):
    recording, profile = folder / "lua.data", folder / "lua.afdo"
    call(*POSTLINK, "record", "-o", recording, "--", baseline, *lua.TRAINING, capture_output=True)
    call(*POSTLINK, "profgen", "--binary", baseline, recording, "--format=gcc", "-o", profile)
    return lua.build(folder / "lua", compiler, [f"-fauto-profile={profile}"])


def by_instrumentation(release, compiler):
    """Both builds have one place, since GCC looks for an object's counts beside it."""
    with kept(f"lua/gcc{release}-pgo/lua") as program:
        if not program.exists():
            trial, generate = program.with_name("trial"), ["-fprofile-generate"]
            call(lua.build(trial, compiler, generate, generate), *lua.TRAINING, capture_output=True)
            lua.build(trial, compiler, ["-fprofile-use", "-Werror=missing-profile"]).rename(program)
    return program


def iter_rows(release, compiler):
    baseline = lua.variant(f"gcc{release}-O2", compiler, ["-g"])
    with tempfile.TemporaryDirectory() as folder:
        builds = {
            "`-O2`": baseline,
            "our profile": by_samples(Path(folder), compiler, baseline),
            "instrumented PGO": by_instrumentation(release, compiler),
        }
        assert len({output_of(program, *lua.HELD_OUT) for program in builds.values()}) == 1
        counts = {name: callgrind.count(program, lua.HELD_OUT) for name, program in builds.items()}
    before = counts["`-O2`"]
    for name, now in counts.items():
        pairs = (now.instructions, before.instructions), (now.taken_branches, before.taken_branches)
        yield [release, name, *(f"{new / 1e6:.2f} ({new / old - 1:+.1%})" for new, old in pairs)]


def main():
    rows = list(iter_rows(12, "gcc-12"))
    if shutil.which("micromamba"):
        rows += iter_rows(16, gcc_16())
    else:
        print("GCC 16 is left out: it is installed with micromamba.\n")
    print_table(["GCC", "Build", "Instructions, millions", "Taken branches, millions"], rows)
