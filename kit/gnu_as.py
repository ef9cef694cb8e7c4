"""GNU as from Debian's binutils-source: a real C program to record, rebuild and measure.

    program = gnu_as.baseline()
    corpus.call(program, *gnu_as.arguments(gnu_as.training_input(), "out.o"))
    gnu_as.build(folder / "as", ["-fprofile-sample-use=as.prof"])

A build takes about 45 CPU seconds, so keep whatever does not depend on postlink with `variant`.
"""

import json
import os
import re
import tempfile
from pathlib import Path

from kit.corpus import GOOGLETEST, call, call_all, kept, output_of

TARBALLS = Path("/usr/src/binutils")
FLAGS = [
    *("-O2", "-gline-tables-only", "-fdebug-info-for-profiling"),
    *("-funique-internal-linkage-names", "-ffunction-sections", "-fbasic-block-address-map"),
]
#: BOLT needs the relocations to move functions.
LINK_FLAGS = ["-fuse-ld=lld", "-Wl,--emit-relocs", "-Wl,--build-id"]
CONFIGURE = [
    *("--disable-nls", "--disable-werror", "--disable-shared", "--disable-plugins"),
    *("--without-zstd", "--disable-gprofng", "--disable-gold", "--disable-ld", "--disable-libctf"),
]


def source_tree():
    """The unpacked sources, configured and built once in `obj` for their generated files."""
    with kept("gnu-as/tree") as tree:
        if not (tree / "units.json").exists():
            (tree / "obj").mkdir(parents=True, exist_ok=True)
            call("tar", "-xf", min(TARBALLS.glob("binutils-*.tar.xz")), "-C", tree)
            _make(tree)
            (tree / "units.json").write_text(json.dumps(_linked_units(tree)))
    return tree


def _make(tree):
    settings = [
        "CC=clang-22",
        f"CFLAGS=-O0 -w -gen-cdb-fragment-path {tree / 'commands'}",
        "LDFLAGS=-fuse-ld=lld -Wl,-Map=link.map",
    ]
    with (tree / "make.log").open("w") as log:
        options = {"cwd": tree / "obj", "stdout": log, "stderr": log}
        call(min(tree.glob("binutils-*/configure")), *CONFIGURE, *settings, **options)
        call("make", f"-j{os.cpu_count()}", "MAKEINFO=true", "all-gas", **options)


def _linked_units(tree):
    """The compiler arguments of each object that the linker took, by a name for that object."""
    link_map = (tree / "obj/gas/link.map").read_text()
    members = re.findall(r"\.\./(\w+)/\S*\.a\(([^)]+)\):", link_map)
    own = re.findall(r" (?:config/)?([\w-]+\.o):", link_map)
    linked = {*members, *(("gas", name) for name in own)}
    units = {}
    for fragment in (tree / "commands").iterdir():
        entry = json.loads(fragment.read_text().rstrip(",\n"))
        folder, name = Path(entry["directory"]), Path(entry.get("output", "")).name
        if (folder.name, name) in linked:
            words = re.findall(r"(?:^|\0)-([DI])\0?([^\0]+)", "\0".join(entry["arguments"]))
            units[f"{folder.name}-{name}"] = [
                *(f"-I{folder / v}" if kind == "I" else f"-D{v}" for kind, v in words),
                str((folder / entry["file"]).resolve()),
            ]
    return dict(sorted(units.items()))


def build(program, flags=(), link_flags=()):
    """Compile and link the assembler as `program`, with these flags after the usual ones."""
    tree = source_tree()
    units = json.loads((tree / "units.json").read_text())
    # No input here makes the assembler call these, so they are not rebuilt.
    libraries = [tree / "obj/zlib/libz.a", tree / "obj/libsframe/.libs/libsframe.a"]
    with tempfile.TemporaryDirectory() as scratch:
        objects = {Path(scratch, name): words for name, words in units.items()}
        compiler = ["clang-22", "-w", *FLAGS, *flags, "-c"]
        call_all([*compiler, *words, "-o", path] for path, words in objects.items())
        call("clang-22", *LINK_FLAGS, *link_flags, *objects, *libraries, "-o", program)
    return Path(program)


def variant(name, flags=(), link_flags=()):
    """Like `build`, but kept in the corpus under `name`."""
    with kept(f"gnu-as/{name}/as") as program:
        return program if program.exists() else build(program, flags, link_flags)


def baseline():
    """The -O2 build, with a block address map and the debug information that profiles need."""
    return variant("baseline")


def arguments(source, output):
    """The command line, after the program's name, that assembles `source`."""
    # By default a quarter of the training time would go to zlib, which is not rebuilt.
    return ["--nocompress-debug-sections", "-o", output, source]


def training_input():
    """Unoptimized C++ with debug information: about 1.5 seconds of work."""
    source = GOOGLETEST / "src/gtest-all.cc"
    compiler = ["g++", "-O0", "-g", f"-I{GOOGLETEST}", f"-I{GOOGLETEST}/include", source]
    return _assembly("training.s", compiler, 3)


def held_out_input(copies=8):
    """Optimized C with no debug information: about 0.015 seconds of work for each copy."""
    tree = source_tree()
    sources = min(tree.glob("binutils-*"))
    compiler = [
        *("gcc", "-O2", "-ffunction-sections", "-DHAVE_CONFIG_H", f"-I{tree}/obj/libiberty"),
        *(f"-I{sources}/include", sources / "libiberty/cp-demangle.c"),
    ]
    return _assembly(f"held-out-{copies}.s", compiler, copies)


def _assembly(name, compiler, copies):
    """A compiler's output several times over, each copy with its own labels and sections."""
    with kept(f"gnu-as/{name}") as path:
        if not path.exists():
            text = output_of(*compiler, "-S", "-o", "-")
            path.write_text("".join(_relabelled(text, number) for number in range(copies)))
    return path


def _relabelled(text, number):
    if number:  # The first copy has numbered the source files.
        text = re.sub(r"^\t\.file \d.*\n", "", text, flags=re.MULTILINE)
    defined = re.findall(r"^(?:([\w.$]+):|\t\.(?:set|comm)\t([\w.$]+),)", text, re.MULTILINE)
    labels = {label or other for label, other in defined}
    labels.update(re.findall(r" view (\.LVU\d+)", text))

    def rename(match):
        return f"{match[0]}_{number}" if match[0] in labels else match[0]

    return re.sub(r'"(?:[^"\\\n]|\\.)*"|[\w.][\w.$]*', rename, text)


if __name__ == "__main__":
    print(baseline(), training_input(), held_out_input(), sep="\n")
