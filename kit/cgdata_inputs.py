"""Small inputs, made up or compiled, and short ways to run both tools on them."""

import random
import struct

from kit.cgdata_records import Function, elf_object, map_record, tree_record
from kit.tools import cli, cli_error, run

MAGIC = b"\xffcgdata\x81"
FLAGS = ["-Oz", "-ffunction-sections", "-mllvm", "-enable-global-merge-func"]
FLAGS += ["-mllvm", "-enable-machine-outliner"]

PATHS = [([1, 2], 4), ([1, 3], 5), ([1], 2)]
PAIR = [
    Function(7, b"first", b"a.c", 20, [(1, 0, 100), (2, 1, 5)]),
    Function(7, b"second", b"b.c", 20, [(1, 0, 200), (2, 1, 5)]),
]


def ours(*arguments, **options):
    return cli("cgdata", *arguments, text=False, **options).stdout


def theirs(*arguments):
    return run("llvm-cgdata-22", *arguments, text=False).stdout


def refusal(*arguments):
    return cli_error("cgdata", *arguments, status=1)


def save(path, data):
    path.write_bytes(data)
    return path


def indexed(tree=b"", functions=b"", version=4):
    size, kinds = 24 if version == 1 else 32, bool(tree) + 2 * bool(functions)
    header = MAGIC + struct.pack("<IIQQ", version, kinds, size, size + len(tree))
    return header[:size] + tree + functions


def random_objects(folder, seed, count=6, version=4):
    """Drawn from so few values that every verdict, tie and shared prefix comes up."""
    chance = random.Random(seed)
    hashes = [chance.getrandbits(64) for _ in range(60)]
    paths = []
    for number in range(count):
        functions = []
        for _ in range(25):
            value = chance.choice(hashes)
            places = range(value % 4 + (chance.random() < 0.03))
            operands = [(i, i % 2, hashes[chance.randrange(1 + value % 3)]) for i in places]
            names = b"f%d" % chance.randrange(30), b"dir/m%d.c" % chance.randrange(3)
            functions.append(Function(value, *names, 5 + value % 13, operands))
        sequences = [
            ([chance.choice(hashes), *chance.choices(hashes[:3], k=chance.randrange(4))], sites)
            for sites in chance.choices([2, 3, 2**32 - 7], k=30)
        ]
        data = elf_object(tree_record(sequences), map_record(functions, version))
        paths.append(save(folder / f"{number:02}.o", data))
    return paths


def compile_pair(folder, target, *flags):
    """Two modules with functions that differ only in a callee, and code worth outlining."""
    objects = []
    for name in ("a", "b"):
        calls = " ".join(f"x = step(x * {n} + 1, 2, 3, 4) ^ 85;" for n in range(3, 12))
        source = f"""int step(int, int, int, int), last_{name}(int);
            int {name}(int x) {{ {calls} return last_{name}(x) + 1; }}"""
        (folder / f"{name}.c").write_text(source)
        objects.append(folder / f"{name}.o")
        options = [f"--target={target}", *FLAGS, *(flags or ["-fcodegen-data-generate"])]
        run("clang-22", *options, "-c", f"{name}.c", cwd=folder)
    return objects
