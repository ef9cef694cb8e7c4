import random
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kit import block_map as fmt
from kit.block_map import Block, Record, add_map, records
from kit.clang import ALL_TABLES, compile_object, link
from kit.elf import Elf
from kit.tools import cli, cli_error, cli_json, run

BOTH = ("--bb-addr-map", "--stack-sizes")
STYLES = [
    (),
    ("--demangle", "--pretty-pgo-analysis-map"),
    ("--elf-output-style=JSON",),
    ("--elf-output-style=JSON", "--pretty-print", "--pretty-pgo-analysis-map", "-C"),
]


def assert_same_as_llvm(*arguments):
    ours = cli("readobj", *arguments, text=False).stdout.splitlines(keepends=True)
    theirs = run("llvm-readobj-22", *arguments, text=False).stdout.splitlines(keepends=True)
    for number, (our_line, their_line) in enumerate(zip(ours, theirs, strict=False)):
        same = our_line == their_line  # Apart, so that pytest does not diff megabytes.
        assert same, f"line {number}: {our_line[:300]} against {their_line[:300]}"
    assert len(ours) == len(theirs)


@pytest.mark.parametrize("style", STYLES)
def test_gtest_and_its_objects(gtest, tmp_path, style):
    objects = sorted(gtest.with_name("gtest.objects").glob("sample[12]*.o"))
    run("llvm-ar-22", "rc", tmp_path / "lib.a", *objects)
    assert_same_as_llvm(*BOTH, *style, gtest, objects[0], tmp_path / "lib.a")


@pytest.mark.parametrize(
    "flags",
    [
        "-fbasic-block-sections=all",
        "-mllvm -emit-bb-hash",
        "-mllvm -basic-block-address-map-skip-bb-entries -mllvm -pgo-analysis-map=func-entry-count",
    ],
)
def test_compiler_features(tmp_path, flags):
    unlinked = compile_object(
        tmp_path / "a.o", "-fPIC", "-fbasic-block-address-map", *flags.split()
    )
    library = link(tmp_path / "a.so", "-shared", "-soname=liba.so.1", unlinked)
    run("strip", library, "-o", tmp_path / "stripped.so")
    assert_same_as_llvm(*BOTH, unlinked, library, tmp_path / "stripped.so")


def llvm_can_read(record):
    blocks = (block for _, blocks in record.ranges for block in blocks)
    counts = [n for b in blocks for n in (b.post_link, *(edge[2] for edge in b.edges))]
    if max(counts, default=0) >= 2**32:  # LLVM writes 64 bits of these, but reads 32.
        return False
    return record.features & (fmt.POST_LINK | fmt.FREQUENCY | fmt.PROBABILITY) != 0x84


@settings(max_examples=8)
@given(st.lists(records((2, 3, 4, 5)).filter(llvm_can_read), min_size=8), st.sampled_from(STYLES))
def test_random_maps(tmp_path, written, style):
    elf = Elf()
    elf.code(b"\0")
    add_map(elf, written)
    assert_same_as_llvm("--bb-addr-map", *style, elf.write(tmp_path / "app"))


@pytest.mark.parametrize("style", [(), ("--elf-output-style=JSON", "--pretty-print")])
def test_a_huge_function_among_many_batches(tmp_path, style):
    """Its text is more than a thread may hold."""
    sizes = [3000] * 6 + [90_000] + [0, 3000] * 4
    written = [
        Record([(0x1000 + n, [Block(i, i, 1) for i in range(size)])])
        for n, size in enumerate(sizes)
    ]
    elf = Elf()
    elf.code(b"\0")
    add_map(elf, written)
    assert_same_as_llvm("--bb-addr-map", *style, elf.write(tmp_path / "app"))


@pytest.mark.parametrize("style", [(), ("--elf-output-style=JSON",)])
def test_numbers_of_every_length(tmp_path, style):
    powers = [10**n for n in range(20)] + [16**n for n in range(16)]
    numbers = [n + step for n in powers for step in (-1, 0)] + [2**64 - 1, 0xFEDCBA9876543210]
    blocks = [Block(i, i, 1, hash=n, frequency=n) for i, n in enumerate(numbers)]
    elf = Elf()
    elf.code(b"\0")
    add_map(elf, [Record([(0x1000, blocks)], features=fmt.HASH | fmt.FREQUENCY)])
    assert_same_as_llvm("--bb-addr-map", *style, elf.write(tmp_path / "app"))


def test_ratios_of_every_magnitude(tmp_path):
    chance = random.Random(1)

    def number():
        return (
            chance.getrandbits(chance.choice([2, 5, 64]))
            << chance.randrange(64)
            >> chance.randrange(64)
            & 2**64 - 1
        )

    def block(n):
        return Block(n, n, 1, frequency=number(), edges=[(0, chance.randrange(2**31 + 1), 0)])

    elf = Elf()
    elf.code(b"\0")
    add_map(elf, [Record([(0, [block(n) for n in range(20)])], 2, 6) for _ in range(1000)])
    assert_same_as_llvm("--bb-addr-map", "--pretty-pgo-analysis-map", elf.write(tmp_path / "app"))


@pytest.mark.parametrize("style", STYLES[::2])
def test_odd_names(tmp_path, style):
    elf = Elf()
    elf.code(bytes(8))
    elf.symbol('a"\\\b\f\t\x7f\u00e9'.encode(), 0x1000, 4)
    add_map(elf, [Record([(0x1000, [Block(0, 0, 4)])])])
    assert_same_as_llvm("--bb-addr-map", *style, elf.write(tmp_path / "app"))


def test_call_graph_of_a_program(tmp_path):
    program = link(tmp_path / "app", compile_object(tmp_path / "a.o", *ALL_TABLES))
    (report,) = cli_json("readobj", "--call-graph-info", "--elf-output-style=JSON", program)
    functions = {item["Function"]["Names"][0]: item["Function"] for item in report["CallGraph"]}
    assert functions["local_sum"] == {
        "Names": ["local_sum"],
        "Address": functions["local_sum"]["Address"],
        "Version": 0,
        "IsIndirectTarget": False,
        "TypeID": 0,
        "NumDirectCallees": 1,
        "DirectCallees": [{"Names": ["twice"], "Address": functions["twice"]["Address"]}],
        "NumIndirectTargetTypeIDs": 0,
        "IndirectTypeIDs": [],
    }
    text = cli("readobj", "-call-graph-info", program).stdout
    assert "    IndirectTypeIDs: [0xB23CFE0C3EB850A1]\n" in text


@pytest.mark.parametrize("target", ["x86_64-linux", "i386-linux", "thumbv7m-none-eabi"])
def test_call_graph_of_an_object(tmp_path, target):
    path = compile_object(tmp_path / "a.o", f"--target={target}", *ALL_TABLES)
    (report,) = cli_json("readobj", "--call-graph-info", "--elf-output-style=JSON", path)
    twice, _, local_sum, _ = (item["Function"] for item in report["CallGraph"])
    assert twice["Name"] == "twice"
    assert local_sum["Name"] == ("local_sum" if "thumb" in target else ".text")
    if "thumb" not in target:  # There, clang 22 leaves these calls out.
        assert local_sum["DirectCallees"] == [{"Name": "twice"}]


def test_gnu_style(tmp_path):
    unlinked = compile_object(tmp_path / "a.o", *ALL_TABLES)
    program = link(tmp_path / "app", unlinked)
    run("llvm-ar-22", "rc", tmp_path / "lib.a", unlinked)
    for files in ([program], [tmp_path / "lib.a"], [compile_object(tmp_path / "b.o"), unlinked]):
        assert_same_as_llvm("--elf-output-style=GNU", *BOTH, *files)
    for path in (unlinked, program):
        text = cli("readobj", "--elf-output-style=GNU", "--call-graph-info", path).stdout
        assert (
            "  Function: local_sum\n    Kind: not a target\n"
            "    Type id: 0x0000000000000000\n    Calls: twice\n"
        ) in text
        assert "    Calls indirectly: type id 0xb23cfe0c3eb850a1\n" in text


def test_gnu_style_has_the_call_sites_of_a_draft(tmp_path):
    elf = Elf()
    elf.code(bytes(16))
    elf.symbol("f", 0x1000, 16)
    elf.section(".callgraph", struct.pack("<8Q", 0, 0x1000, 2, 0xAB, 1, 0xCD, 0x1008, 0))
    path = elf.write(tmp_path / "app")
    assert cli("readobj", "--elf-output-style=GNU", "--call-graph-info", path).stdout == (
        "\nCall Graph:\n  Function: f\n    Kind: known type\n    Type id: 0x00000000000000ab\n"
        "    Calls indirectly: type id 0x00000000000000cd at 0x1008\n"
    )


def test_an_absent_table_is_explained(tmp_path):
    result = cli("readobj", "--bb-addr-map", compile_object(tmp_path / "a.o"))
    assert "-fbasic-block-address-map" in result.stderr


@pytest.mark.parametrize("style", ["LLVM", "GNU", "JSON"])
def test_what_follows_a_bad_entry_is_printed(tmp_path, style):
    elf = Elf()
    elf.code(bytes(8))
    elf.symbol("f", 0x1000, 4)
    elf.section(".llvm_bb_addr_map", b"\x09", type=fmt.NEW_TYPE)
    add_map(elf, [Record([(0x1000, [Block(0, 0, 4)])])])
    entry = struct.pack("<QB", 0x1000, 24)
    elf.section(".stack_sizes", entry + entry[:-1])
    elf.section(".stack_sizes", entry)
    bad = elf.write(tmp_path / "bad")
    arguments = [
        *BOTH,
        f"--elf-output-style={style}",
        bad,
        compile_object(tmp_path / "a.o", *ALL_TABLES),
    ]
    result = cli("readobj", *arguments, status=1)
    assert result.stdout == run("llvm-readobj-22", *arguments).stdout
    assert f"error: {bad}: .stack_sizes+0x11: " in result.stderr
    assert ("version 9" in result.stderr) == (style != "GNU")


@pytest.mark.parametrize("target", ["x86_64-linux", "i386-linux"])
def test_tables_that_lost_their_relocations(tmp_path, target):
    path = compile_object(tmp_path / "a.o", f"--target={target}", "-g", *ALL_TABLES)
    run("llvm-objcopy-22", "-R", ".rel*", path)
    result = cli("readobj", *BOTH, "--call-graph-info", path, status=1)
    assert result.stdout.endswith("BBAddrMap [\n]\nStackSizes [\n]\n")
    assert "missing relocation for symbol at offset 2\n" in result.stderr
    assert result.stderr.count("its relocation section is missing") == 2
    for table in ("blocks", "calls", "stack_sizes"):
        assert "its relocation section is missing" in cli_error("dump", table, path)


def test_debug_information_that_lost_its_relocations(tmp_path):
    path = compile_object(tmp_path / "a.o", "-g")
    run("llvm-objcopy-22", "-R", ".rela.debug*", path)
    assert "its relocation section is missing" in cli("lookup", path, "0", status=None).stderr


def test_what_is_refused_exits_with_1_and_prints_nothing(tmp_path):
    path = compile_object(tmp_path / "a.o", *ALL_TABLES)
    assert "--relocs" in cli_error("readobj", "--relocs", path, status=1)
    assert "missing.o" in cli_error("readobj", *BOTH, path, tmp_path / "missing.o", status=1)
