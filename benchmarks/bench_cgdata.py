"""Merging the codegen data of 1,000 objects, and of a tenth as many, beside llvm-cgdata."""

import filecmp
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import bounds_of, measure, print_costs, side_by_side
from kit import POSTLINK, corpus
from kit.cgdata_records import Function, elf_object, map_record, tree_record

LLVM, OURS = "llvm-cgdata-22", [*POSTLINK, "cgdata"]


def make_object(number, objects):
    """500 functions of 8 operands and 250 paths. About half of each are shared between objects."""
    own = random.Random(number)
    functions, paths = [], []
    for index in range(500):
        shape = random.Random(-1 - own.randrange(50 * objects)) if index % 2 else own
        value, inst_count = shape.getrandbits(64), shape.randrange(16, 200)
        operands = [(2 * i, 1, (own if i < 3 else shape).getrandbits(64)) for i in range(8)]
        name = b"_ZN7project9module%d14function_%dEPKcm" % (number, index)
        functions.append(Function(value, name, b"src/module%d.cc" % number, inst_count, operands))
    for index in range(250):
        source = random.Random(f"path {own.randrange(50 * objects)}") if index % 2 else own
        paths.append(([source.getrandbits(64) for _ in range(source.randint(2, 10))], 2))
    return elf_object(tree_record(paths), map_record(functions))


def make_objects(count):
    with corpus.kept(f"cgdata/objects-{count}") as folder:
        paths = [folder / f"{number:04}.o" for number in range(count)]
        if not paths[-1].exists():
            folder.mkdir(exist_ok=True)
            for number, path in enumerate(paths):
                path.write_bytes(make_object(number, count))
    return paths


def compare(title, arguments, scratch, rounds=3):
    """Time both tools, and return the files that they wrote."""
    print(f"{title}\n")
    theirs, ours = (Path(scratch, f"{tool} {title}") for tool in ("llvm", "postlink"))
    commands = {LLVM: [LLVM, *arguments, "-o", theirs], "postlink": [*OURS, *arguments, "-o", ours]}
    if "--merge" in arguments:
        measure(commands["postlink"])
        size = ours.stat().st_size
        commands |= bounds_of(commands["postlink"], arguments[1:], size, Path(scratch, "floor"))
    print_costs(side_by_side(commands, rounds), peer=LLVM)
    return theirs, ours


def check_same(first, second):
    if not filecmp.cmp(first, second, shallow=False):
        sys.exit(f"'{first.name}' differs from '{second.name}'")


def main():
    for count in (100, 1000):
        with tempfile.TemporaryDirectory() as scratch:
            merging = ["--merge", *make_objects(count)]
            theirs, ours = compare(f"Merge {count:,} objects", merging, scratch)
            text, our_text = compare("Convert the result to text", ["-c", theirs], scratch, 1)
            check_same(text, our_text)
            if count == 100:  # llvm-cgdata takes half a minute to read even this much text.
                binary, our_binary = compare(
                    "Convert it back", ["-c", "-fbinary", text], scratch, 1
                )
                check_same(binary, our_binary)
                check_same(binary, ours)
            corpus.call(LLVM, "--convert", ours, "-o", our_text)
            check_same(text, our_text)
            summary, our_summary = compare("Show it", ["--show", theirs], scratch, 1)
            check_same(summary, our_summary)
            print("".join(f"    {line}\n" for line in summary.read_text().splitlines()))
