"""Lua 5.4 from Debian's source package: a real C program that builds in ten CPU seconds.

program = lua.variant("gcc-O2", "gcc", ["-g"])
corpus.call(program, *lua.TRAINING)
lua.build(folder / "lua", "gcc", ["-g", "-fauto-profile=lua.afdo"])
"""

import tempfile
from pathlib import Path

from kit import PROGRAMS
from kit.apt import Apt
from kit.corpus import call, call_all, kept

#: A fixed seed for Lua's hashes makes a run repeat exactly.
FLAGS = ["-O2", "-DLUA_USE_POSIX", "-Dluai_makeseed(L)=0"]
WORKLOAD = PROGRAMS / "workload.lua"
#: Arguments: the script, the seed of its data, and its rounds, of about 10 ms each.
TRAINING, HELD_OUT = [WORKLOAD, "1", "300"], [WORKLOAD, "7", "2"]


def source_tree(release=None):
    """The folder of the C files: of this machine's Debian, or of a release such as unstable."""
    with kept(f"lua/{release or 'tree'}") as tree, tempfile.TemporaryDirectory() as scratch:
        if not (tree / "src").exists():
            tarball = Apt(Path(scratch)).source("lua5.4", release)
            tree.mkdir(exist_ok=True)
            call("tar", "-xf", tarball, "--strip-components=1", "-C", tree)
    return tree / "src"


def build(program, compiler="clang-22", flags=(), link_flags=(), tree=None):
    """Compile and link the interpreter as `program`. Its objects stay in `program`.objects."""
    sources = sorted(s for s in (tree or source_tree()).glob("*.c") if s.name != "luac.c")
    folder = Path(f"{program}.objects")
    folder.mkdir(parents=True, exist_ok=True)
    objects = {source: folder / f"{source.stem}.o" for source in sources}
    call_all([compiler, *FLAGS, *flags, "-c", s, "-o", path] for s, path in objects.items())
    call(compiler, "-Wl,--build-id", *link_flags, *objects.values(), "-lm", "-o", program)
    return Path(program)


def variant(name, compiler="clang-22", flags=(), link_flags=()):
    """Like `build`, but kept in the corpus under `name`."""
    with kept(f"lua/{name}/lua") as program:
        return program if program.exists() else build(program, compiler, flags, link_flags)
