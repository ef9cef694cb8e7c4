import platform
import sys
from pathlib import Path

import pytest

from kit.tools import run

if (sys.platform, platform.machine()) != ("linux", "x86_64"):
    collect_ignore = [
        "test_attaching.py",
        "test_machine.py",
        "test_recording.py",
        "test_transparency.py",
    ]

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles a file from `programs`, once for each set of flags."""
    built = {}

    def compile_program(name, *flags):
        if (name, flags) not in built:
            program = tmp_path_factory.mktemp("program") / Path(name).stem
            compiler = "clang++-22" if name.endswith(".cc") else "clang-22"
            usual = ["-O2", "-pthread", "-fuse-ld=lld", "-Wl,--build-id"]
            run(compiler, *usual, PROGRAMS / name, *flags, "-o", program)
            built[name, flags] = program
        return built[name, flags]

    return compile_program
