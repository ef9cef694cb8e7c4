"""The gold linker from Debian's binutils-source: a real C++ program, used like `gnu_as`."""

import re
import tempfile
from pathlib import Path

from kit import corpus, gnu_as
from kit.corpus import call, call_all, kept

LIBRARIES = Path("/usr/lib/llvm-22/lib")
#: Features that the inputs here hardly use. To save time, all variants share one -O2 build of them.
IDLE = [
    *("attributes.cc", "binary.cc", "common.cc", "copy-relocs.cc", "cref.cc", "defstd.cc"),
    *("dirsearch.cc", "dwarf_reader.cc", "errors.cc", "expression.cc", "gc.cc", "gdb-index.cc"),
    *("icf.cc", "incremental.cc", "mapfile.cc", "nacl.cc", "options.cc", "plugin.cc"),
    *("reduced_debug_output.cc", "script-sections.cc", "script.cc", "timer.cc", "version.cc"),
    *("workqueue-threads.cc", "yyscript.c"),
]


def configured():
    """gold's sources, and the folder with its `config.h`."""
    sources = min(gnu_as.source_tree().glob("binutils-*/gold"))
    with kept("gold/obj") as folder:
        if not (folder / "config.h").exists():
            folder.mkdir(exist_ok=True)
            settings = ["--disable-nls", "--disable-plugins", "--disable-threads", "--without-zstd"]
            compilers = ["CC=clang-22", "CXX=clang++-22"]
            call(sources / "configure", *settings, *compilers, cwd=folder, capture_output=True)
    return sources, folder


def compile_into(folder, names, flags):
    sources, configuration = configured()
    headers = [configuration, sources, gnu_as.source_tree() / "obj/bfd"]
    headers += [sources.parent / name for name in ("include", "elfcpp", "zlib")]
    compiler = [
        *("clang-22", "-w", *gnu_as.FLAGS, *flags, "-DHAVE_CONFIG_H"),
        "-fwrapv-pointer",  # gold indexes backwards with a size_t, and crashes without this.
        *(f"-I{path}" for path in headers),
        *(f'-D{name}="/nonexistent"' for name in ("BINDIR", "TOOLBINDIR", "TOOLLIBDIR")),
    ]
    objects = {Path(folder, f"{name}.o"): sources / name for name in names}
    missing = [path for path in objects if not path.exists()]
    call_all([*compiler, "-c", objects[path], "-o", path] for path in missing)
    return list(objects)


def build(program, flags=(), link_flags=()):
    """Compile and link gold as `program`, with these flags after the usual ones."""
    makefile = (configured()[0] / "Makefile.am").read_text()
    listed = re.findall(r"\S+\.cc", re.search(r"^CCFILES =(.*?)\n\n", makefile, re.M | re.S)[1])
    names = [name for name in ["x86_64.cc", "main.cc", *listed] if name not in IDLE]
    with kept("gold/idle") as folder:
        folder.mkdir(exist_ok=True)
        idle = compile_into(folder, IDLE, [])
    built = gnu_as.source_tree() / "obj"
    libraries = [built / "libiberty/libiberty.a", built / "zlib/libz.a"]
    with tempfile.TemporaryDirectory() as scratch:
        # The idle objects go last, so that no inline function that runs is taken from them.
        inputs = [*compile_into(scratch, names, flags), *idle, *libraries]
        call("clang++-22", *gnu_as.LINK_FLAGS, *link_flags, *inputs, "-o", program)
    return Path(program)


def variant(name, flags=(), link_flags=()):
    """Like `build`, but kept in the corpus under `name`."""
    with kept(f"gold/{name}/gold") as program:
        return program if program.exists() else build(program, flags, link_flags)


def baseline():
    return variant("baseline")


def arguments(inputs, output):
    # By default gold hashes a large output in libiberty, which is not rebuilt.
    return ["--build-id=none", "-o", output, *inputs]


def training_input():
    """LLVM's code generator and optimizer, linked into a shared library."""
    names = ("CodeGen", "Core", "Analysis", "ScalarOpts", "TransformUtils", "ipo", "X86CodeGen")
    archives = [LIBRARIES / f"libLLVM{name}.a" for name in names]
    return ["-shared", *_found("crtbeginS.o"), "--whole-archive", *archives, *_found("crtendS.o")]


def held_out_input():
    """GoogleTest, linked statically with the C++ and C libraries."""
    objects = sorted(corpus.gtest().with_name("gtest.objects").glob("*.o"))
    return [
        *("-static", *_found("crt1.o", "crti.o", "crtbeginT.o"), *objects, "--start-group"),
        *_found("libstdc++.a", "libm.a", "libgcc.a", "libgcc_eh.a", "libc.a"),
        *("--end-group", *_found("crtend.o", "crtn.o")),
    ]


def _found(*names):
    asked = (call("g++", f"-print-file-name={n}", capture_output=True, text=True) for n in names)
    return [answer.stdout.strip() for answer in asked]
