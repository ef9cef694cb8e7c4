"""Real two-round builds, with exceptions on. Each round is kept in the corpus."""

import hashlib
import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kit import POSTLINK, PROGRAMS, corpus
from kit.corpus import output_of

TARGETS = ("aarch64", "x86_64")
_FLAGS = ["-std=c++17", "-Oz", "-ffunction-sections", "-fdata-sections"]
_OUTLINE = {"aarch64": ["-moutline"], "x86_64": ["-mllvm", "-enable-machine-outliner"]}
_MERGE_FUNCTIONS = ["-mllvm", "-enable-global-merge-func"]
AARCH64_ROOT = Path("/usr/aarch64-linux-gnu")
_RUNNER = {"aarch64": ["qemu-aarch64", "-L", AARCH64_ROOT], "x86_64": []}
CONVERT_ARGUMENTS = (
    ["a = [1, 2.5, 'x']\n[t]\nwhen = 2020-01-02", "--through-cbor", "--copies=2"],
    ["a = 1", "--pointer=/missing"],  # This one and the next throw.
    ["a = ="],
)


@dataclass(frozen=True)
class Program:
    name: str
    sources: list
    flags: list


def googletest():
    includes = [f"-I{corpus.GOOGLETEST}", f"-I{corpus.GOOGLETEST}/include"]
    return Program("gtest", sorted(corpus.gtest_sources()), includes)


def converter(outline_inline_functions=False):
    sources = sorted(PROGRAMS.glob("convert/*.cc"))
    if outline_inline_functions:
        return Program("convert-odr", sources, ["-mllvm", "-enable-linkonceodr-outlining"])
    return Program("convert", sources, [])


def plain(program, target):
    """One round, as anyone builds for size: outlined, but with no function merged."""
    return _build(program, target, "plain", [])


def round_one(program, target):
    """Also a complete program, in which clang merged the functions within each file."""
    return _build(program, target, "round-one", [*_MERGE_FUNCTIONS, "-fcodegen-data-generate"])


def round_two(program, target, data):
    digest = hashlib.sha256(data.read_bytes()).hexdigest()[:16]
    flags = [*_MERGE_FUNCTIONS, f"-fcodegen-data-use={data.absolute()}"]
    return _build(program, target, f"round-two-{digest}", flags)


def objects_of(binary):
    return sorted(binary.parent.glob("*.o"))


def command_to_run(binary, target):
    return [*_RUNNER[target], binary]


def _build(program, target, step, flags):
    with corpus.kept(f"two-round/{program.name}-{target}/{step}/{program.name}") as binary:
        if not binary.exists():
            driver = ["clang++-22", f"--target={target}-linux-gnu"]
            compiler = [*driver, *_FLAGS, *_OUTLINE[target], *program.flags, *flags, "-c"]
            corpus.call_all(
                [*compiler, source, "-o", binary.with_name(f"{source.stem}.o")]
                for source in program.sources
            )
            linking = ["-fuse-ld=lld", "-Wl,--gc-sections,--icf=safe"]
            corpus.call(*driver, *linking, *objects_of(binary), "-o", binary)
    return binary


def behaviour(program, binary, target):
    """What the program prints. It must succeed."""
    command = command_to_run(binary, target)
    if program.name == "gtest":
        return re.search(r"\[  PASSED  \] \d+ tests", output_of(*command))[0]
    return [output_of(*command, *arguments) for arguments in CONVERT_ARGUMENTS]


def sizes(binary):
    """Bytes of `.text`, and of all that is loaded read-only, which has the unwind data too."""
    text = re.search(r"^\.text +(\d+)", output_of("llvm-size-22", "-A", binary), re.MULTILINE)[1]
    return int(text), int(output_of("llvm-size-22", binary).splitlines()[1].split()[0])


def builds(program, target):
    """The four builds by name, and the report on round one."""
    baseline = round_one(program, target)
    objects = objects_of(baseline)
    trim = [*objects, "--baseline", baseline]
    with tempfile.TemporaryDirectory() as scratch:
        theirs, ours = Path(scratch, "llvm"), Path(scratch, "postlink")
        corpus.call("llvm-cgdata-22", "--merge", *objects, "-o", theirs)
        corpus.call(*POSTLINK, "cgdata", "--merge", *trim, "-o", ours)
        binaries = {
            "No merging": plain(program, target),
            "Round one": baseline,
            "llvm-cgdata": round_two(program, target, theirs),
            "postlink": round_two(program, target, ours),
        }
    return binaries, json.loads(output_of(*POSTLINK, "cgdata", "--report", "--json", *trim))
