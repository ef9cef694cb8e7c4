"""Real two-round builds, with exceptions on. Each round is kept in the corpus."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from benchmarks import corpus

TARGETS = ("aarch64", "x86_64")
_FLAGS = ["-std=c++17", "-Oz", "-ffunction-sections", "-fdata-sections"]
_OUTLINE = {"aarch64": ["-moutline"], "x86_64": ["-mllvm", "-enable-machine-outliner"]}
_MERGE_FUNCTIONS = ["-mllvm", "-enable-global-merge-func"]
AARCH64_ROOT = Path("/usr/aarch64-linux-gnu")
_RUNNER = {"aarch64": ["qemu-aarch64", "-L", AARCH64_ROOT], "x86_64": []}


@dataclass(frozen=True)
class Program:
    name: str
    sources: list
    flags: list


def googletest():
    includes = [f"-I{corpus.GOOGLETEST}", f"-I{corpus.GOOGLETEST}/include"]
    return Program("gtest", sorted(corpus.gtest_sources()), includes)


def converter(outline_inline_functions=False):
    sources = sorted(Path(__file__).parent.glob("programs/convert/*.cc"))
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
