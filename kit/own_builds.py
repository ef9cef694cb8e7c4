"""Real programs with their own, unedited builds, and a training and a held-out input for each."""

import os
import shlex
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kit import PROGRAMS, gnu_as, gold, lua
from kit.apt import Apt
from kit.corpus import call

MAKE = f"make -j{os.cpu_count()}"
#: gold indexes backwards with a size_t, and crashes without -fwrapv-pointer.
COMPILERS = "CC='clang-22 {flags}' CXX='clang++-22 -fwrapv-pointer {flags}'"


@dataclass
class Work:
    #: The program's arguments, and for a server the command of its client.
    arguments: list
    client: tuple = ()

    def line(self, program):
        """As a line of shell."""
        run = shlex.join(map(str, [program, *self.arguments]))
        if self.client:
            return f"{shlex.join(map(str, self.client))} & {run} > /dev/null && wait $!"
        return run


@dataclass
class Project:
    """The commands run in the folder that the project was made in."""

    #: Has `{flags}` where flags for every compile and link can go.
    build: str
    clean: str
    program: str
    training: Work
    #: A short run for callgrind, and a long one for the clock. Both differ from the training.
    held_out: Work
    timed: Work


def lua_project(folder, release=None):
    if not folder.exists():
        shutil.copytree(lua.source_tree(release), folder)
    settings = f"CC='clang-22 {{flags}}' MYCFLAGS={shlex.quote(shlex.join(lua.FLAGS[1:]))}"
    work = (Work(lua.TRAINING), Work(lua.HELD_OUT), Work([lua.WORKLOAD, "7", "50"]))
    return Project(f"{MAKE} {settings} all", "make clean", "./lua", *work)


def rust_project(folder):
    if not folder.exists():
        shutil.copytree(PROGRAMS / "words", folder)
    work = (Work([200_000, 1]), Work([2_000, 7]), Work([50_000, 7]))
    build = "RUSTFLAGS='{flags}' cargo build --release"
    return Project(build, "cargo clean", "target/release/words", *work)


def redis_project(folder):
    settings = "MALLOC=libc OPTIMIZATION='-O2 -flto=thin' LDFLAGS=-fuse-ld=lld DEBUG="
    make = f"{MAKE} -C src {settings} CC='clang-22 {{flags}}'"
    if not (folder / "src/.make-prerequisites").exists():
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            tarball = Apt(Path(scratch)).source("redis")
            call("tar", "-xf", tarball, "--strip-components=1", "-C", folder)
        _shell(f"{make.format(flags='')} .make-prerequisites", folder)  # Its bundled libraries.

    def work(seed, batches):
        arguments = ["--port", 0, "--unixsocket", "socket", "--save", "", "--hz", 1]
        client = (sys.executable, PROGRAMS / "redis_client.py", "socket", seed, batches)
        return Work(arguments, client)

    works = (work(1, 20_000), work(7, 500), work(7, 5_000))
    return Project(f"{make} redis-server", "make -C src clean", "src/redis-server", *works)


def gnu_as_project(folder):
    inputs = (gnu_as.training_input(), gnu_as.held_out_input(), gnu_as.held_out_input(32))
    works = [Work(gnu_as.arguments(source, "output")) for source in inputs]
    if not folder.exists():  # It is configured already, but its objects are not optimized.
        shutil.copytree(gnu_as.source_tree() / "obj", folder, symlinks=True)
        _shell(_remove_objects("."), folder)
    return _binutils(folder, "gas/as-new", works, "all-bfd all-opcodes")


def gold_project(folder):
    inputs = (gold.training_input(), gold.held_out_input(), gold.held_out_input())
    works = [Work(gold.arguments(each, "output")) for each in inputs]
    if not (folder / "Makefile").exists():
        folder.mkdir(exist_ok=True)
        script = min(gnu_as.source_tree().glob("binutils-*/configure"))
        options = [*gnu_as.CONFIGURE, "--enable-gold", "--disable-threads", "--disable-gas"]
        options += ["--disable-binutils", "--enable-targets=x86_64-linux-gnu"]
        _shell(f"{shlex.join([str(script), *options])} {COMPILERS.format(flags='')}", folder)
    return _binutils(folder, "gold/ld-new", works, "all-bfd configure-gold")


def _binutils(folder, program, works, made_once):
    """The program's own folder and libiberty are rebuilt. BFD and zlib stay at -O2."""
    make, own = f"{MAKE} MAKEINFO=true {COMPILERS} CFLAGS=-O2 CXXFLAGS=-O2", Path(program).parent
    if not (folder / "prepared").exists():
        _shell(f"{make.format(flags='')} {made_once}", folder)
        (folder / "prepared").touch()
    return Project(f"{make} all-{own}", _remove_objects(f"{own} libiberty"), program, *works)


def _remove_objects(folders):
    return rf"find {folders} \( -name '*.o' -o -name '*.lo' \) -delete"


def _shell(line, folder):
    call("sh", "-c", line, cwd=folder, capture_output=True)


PROJECTS = {
    "lua": lua_project,
    "rust": rust_project,
    "redis": redis_project,
    "as": gnu_as_project,
    "gold": gold_project,
}
