"""For each parser: seeds from the tests' own builders, and what to do with an input."""

import contextlib
import gzip
import io
import lzma
from collections.abc import Callable
from typing import NamedTuple

import postlink
from postlink.binary import images_of
from postlink.writers import readobj
from postlink.writers.tables import write_csv
from tests.objfile.test_elf import small_object
from tests.support.block_map import NEW_TYPE, OLD_TYPE, Block, Record
from tests.support.clang import ALL_TABLES, compile_object, link
from tests.support.elf import Elf
from tests.support.tools import run
from tests.tables.test_call_graph import SECTIONS


class Target(NamedTuple):
    #: Given a scratch folder, yields valid inputs.
    seeds: Callable
    #: Given the path of a file, uses it as postlink's commands would.
    read: Callable
    #: Makes that file from an input.
    wrap: Callable = bytes


def read_every_table(path):
    binary = postlink.open(path)
    tables = postlink.inspect(binary).tables
    for name in tables:
        write_csv(binary.table(name), io.BytesIO())
    return binary, tables


def read_as_readobj_too(path):
    binary, _ = read_every_table(path)
    with contextlib.suppress(postlink.UsageError):
        list(binary.lookup([0, 0x1004]))
    request = readobj.Request(block_map=True, call_graph=True, stack_sizes=True, ratios=True)
    readobj.write(images_of(binary), request, io.BytesIO())


def look_up_lines(path):
    binary = postlink.open(path)
    starts = binary.table("functions")["address"][:8].tolist()
    list(binary.lookup([(start + step) % 2**64 for start in starts for step in (0, 9, 30)]))


def object_seeds(folder):
    plain = small_object().build()
    yield from (plain, lzma.compress(plain), gzip.compress(plain))
    crel = "-Wa,--crel,--allow-experimental-crel"
    for target, *flags in (["x86_64-linux", crel], ["thumbv7m-none-eabi"], ["powerpc64-linux"]):
        yield compile_object(folder / "a.o", f"--target={target}", *ALL_TABLES, *flags).read_bytes()
    library = link(
        folder / "a.so",
        "-shared",
        "-soname=a",
        compile_object(folder / "a.o", "-fPIC", *ALL_TABLES),
    )
    for codec in ("zlib", "zstd"):
        run("llvm-objcopy-22", f"--compress-sections=.stack_sizes={codec}", library, folder / "z")
        yield (folder / "z").read_bytes()
    member = small_object().write(folder / "a member with a long name.o")
    for style in ("gnu", "bsd"):
        (folder / "lib.a").unlink(missing_ok=True)
        run("llvm-ar-22", "rcS", f"--format={style}", folder / "lib.a", member)
        yield (folder / "lib.a").read_bytes()


def block_map_seeds(folder):
    blocks = [Block(0, 0, 9, 8, [5], 7, 100, 3, [(1, 2**30, 4)]), Block(1, 9, 300, 1)]
    for version, features in ((None, 0), (1, 0), (2, 0x11), (3, 0x2F), (4, 0x60), (5, 0xEF)):
        yield Record([(0x1000, blocks)], version, features).encode(Elf())


def dwarf_seeds(folder):
    for version in (2, 4, 5):
        flags = (f"-gdwarf-{version}", "-ffunction-sections")
        source = folder / "inline.c"
        source.write_text(
            "volatile int v; static int g(int x) { while (v) v = x; return v; }\n"
            "static int h(int x) { return g(x) + g(2); } int main() { return v ? h(v) : 1; }"
        )
        unlinked = compile_object(
            folder / "a.o", *flags, "-fdebug-info-for-profiling", source=source
        )
        yield link(folder / "app", "-n", unlinked).read_bytes()
        run("gcc", "-O2", "-c", *flags, source, "-o", unlinked)
        yield link(folder / "app", "-n", unlinked).read_bytes()


def as_section(*kinds):
    """Each input becomes a section, of a name and type that its length picks."""

    def wrap(data):
        elf = Elf()
        elf.code(bytes(64))
        elf.symbol("f", 0x1000, 64)
        name, kind = kinds[len(data) % len(kinds)]
        elf.section(name, data, type=kind, link=1)
        return elf.build()

    return wrap


def section_seeds(*names):
    return lambda folder: [SECTIONS[name][1] * copies for name in names for copies in (1, 2)]


TARGETS = {
    "objects": Target(object_seeds, read_as_readobj_too),
    "block_map": Target(
        block_map_seeds,
        read_as_readobj_too,
        as_section(*[(".map", NEW_TYPE)] * 4, (".map", OLD_TYPE)),
    ),
    "call_graph": Target(
        section_seeds(".llvm.callgraph", ".callgraph"),
        read_as_readobj_too,
        as_section((".callgraph", 1), (".callgraph", 1), (".llvm.callgraph", 1)),
    ),
    "stack_sizes": Target(
        section_seeds(".stack_sizes"), read_as_readobj_too, as_section((".stack_sizes", 1))
    ),
    "dwarf": Target(dwarf_seeds, look_up_lines),
}
