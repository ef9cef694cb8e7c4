import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from kit import block_map as fmt
from kit.block_map import Block, Record, add_map, records
from kit.clang import SAMPLE_FUNCTIONS, compile_object, link, symbols_by_nm
from kit.elf import Elf, uleb
from kit.mutation import damaged
from kit.tools import cli, cli_error, cli_json, run

pytestmark = pytest.mark.filterwarnings("ignore:.*leaves out the blocks")

FLAGS = ("has_return", "has_tail_call", "is_landing_pad", "can_fall_through", "has_indirect_branch")
LLVM_FLAGS = ("HasReturn", "HasTailCall", "IsEHPad", "CanFallThrough")


def rows(binary, name, *columns):
    table = binary.table(name) if binary.has_table(name) else []
    return [tuple(getattr(row, column) for column in columns) for row in table]


def with_map(path, data, kind=fmt.NEW_TYPE):
    elf = Elf()
    elf.code(bytes(64))
    elf.symbol("f", 0x1000, 64)
    elf.section(".llvm_bb_addr_map", data, type=kind, link=1)
    return elf.write(path)


@settings(max_examples=200)
@given(st.lists(records(), min_size=1, max_size=4), st.sampled_from([32, 64]), st.booleans())
def test_every_version_and_feature_mixed_in_one_file(tmp_path, written, bits, big_endian):
    elf = Elf(bits, big_endian)
    elf.code(b"\0")
    written = add_map(elf, written)
    binary = postlink.open(elf.write(tmp_path / "app"))

    blocks, calls, edges = [], [], []
    for record in written:

        def optional(bits, value, record=record):
            return value if record.features & bits == bits else None

        for address, block in record.blocks:
            flags = [bool(block.metadata >> bit & 1) for bit in range(5)]
            profile = (
                optional(fmt.FREQUENCY, block.frequency),
                optional(fmt.FREQUENCY | fmt.POST_LINK, block.post_link),
                optional(fmt.HASH, block.hash),
            )
            blocks.append((record.ranges[0][0], block.id, address, block.size, *flags, *profile))
            for call in optional(fmt.CALLS, block.calls) or []:
                calls.append((block.id, address + call, "start" if record.version == 3 else "end"))
            for successor, odds, count in optional(fmt.PROBABILITY, block.edges) or []:
                edges.append((block.id, successor, odds / 2**31, optional(fmt.POST_LINK, count)))

    place, profile = ("function_address", "id", "address", "size"), ("frequency", "post_link_count")
    assert rows(binary, "blocks", *place, *FLAGS, *profile, "hash") == blocks
    assert rows(binary, "block_calls", "block", "address", "marks") == calls
    assert rows(binary, "block_edges", "block", "successor", "probability", profile[1]) == edges
    assert rows(binary, "block_functions", "version", "blocks", "entry_count") == [
        (
            record.version,
            sum(len(blocks) for _, blocks in record.ranges),
            record.entry_count if record.features & fmt.ENTRY_COUNT else None,
        )
        for record in written
    ]


@settings(max_examples=300)
@given(st.data(), records(versions=(1, 2, 3, 5)))
def test_damage_gives_a_result_or_our_error(tmp_path, data, record):
    section = data.draw(damaged(record.encode(Elf())))
    result = postlink.inspect(postlink.open(with_map(tmp_path / "app", section)))
    if "blocks" in result.errors:
        assert 0 <= result.errors["blocks"].offset <= len(section)
        # A lookup stores less of the map, but checks all of it.
        with pytest.raises(postlink.PostlinkError) as caught:
            postlink.open(tmp_path / "app").lookup([0])
        assert str(caught.value) == str(result.errors["blocks"])
    else:
        assert result.tables["blocks"].rows <= len(section) // 3


GOOD = Record([(0x1000, [Block(0, 0, 4)])], version=2).encode(Elf())
START = b"\2\0" + bytes(8)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"\x09", "+0xf: version 9 is newer than this release reads"),
        (b"\5\0\1", "+0x10: feature bits 0x100 are not known in version 5"),
        (b"\2\x20", "+0x10: feature bits 0x20 are not known in version 2"),
        (b"\2\x08\0", "+0x11: a function has no address range"),
        (b"\2\0\1\2", "+0x11: truncated: 8 bytes needed, 2 left"),
        (START + uleb(2**32 - 1), "+0x19: truncated or corrupt: a count of 4294967295"),
        (START + b"\1\0\0\0\x20", "+0x1d: unknown bits in a block's metadata: 0x20"),
        (START + b"\1\0" + uleb(2**32 - 1) + b"\2\0", "+0x20: a block ends 0x100000001 bytes"),
    ],
)
def test_bad_input_names_its_place(tmp_path, bad, message):
    path = with_map(tmp_path / "app", GOOD + bad)
    assert f"{path}: .llvm_bb_addr_map{message}" in cli_error("dump", "blocks", path)


def blocks_by_llvm(path, release):
    """Its own release's reader. The old ones have no usable JSON, so this reads their text."""
    found = []
    for line in run(f"llvm-readobj-{release}", "--bb-addr-map", path).stdout.splitlines():
        key, _, value = line.strip().partition(": ")
        if key == "Name":
            name = value
        elif key in ("At", "Base Address"):
            base = int(value, 16)
        elif key == "Offset":
            found.append([name, base + int(value, 16)])
        elif key == "Size":
            found[-1].append(int(value, 16))
        elif key in LLVM_FLAGS:
            found[-1].append(value == "Yes")
    return [tuple(block) for block in found]


def main_flag(release):
    return "-fbasic-block-address-map" if release >= 19 else "-fbasic-block-sections=labels"


@pytest.mark.parametrize(("release", "version"), [(14, "old"), (16, 1), (19, 2), (22, 5)])
def test_each_clang_release(tmp_path, release, version):
    flags = (main_flag(release), "-ffunction-sections")
    unlinked = compile_object(tmp_path / "a.o", *flags, release=release)
    program = link(tmp_path / "app", unlinked)
    expected = blocks_by_llvm(program, release)
    assert {block[0] for block in expected} == SAMPLE_FUNCTIONS
    columns = ("function", "address", "size", *FLAGS[:4])
    assert rows(postlink.open(program), "blocks", *columns) == expected
    assert cli_json("inspect", "--json", program)[0]["tables"]["blocks"]["versions"] == [version]
    starts = symbols_by_nm(program)
    assert rows(postlink.open(unlinked), "blocks", "function", "section", "address") == [
        (name, f".text.{name}", address - starts[name][0]) for name, address, *_ in expected
    ]


def test_objects_of_four_releases_in_one_program(tmp_path):
    objects = []
    for release in (14, 16, 19, 22):
        source = tmp_path / f"{release}.c"
        source.write_text(f"int f{release}(int x) {{ return x ? {release} : x * x; }}")
        output = source.with_suffix(".o")
        objects.append(compile_object(output, main_flag(release), source=source, release=release))
    run("ld.bfd", "-e", "f14", *objects, "-o", tmp_path / "app")
    assert sorted(
        rows(postlink.open(tmp_path / "app"), "block_functions", "function", "version")
    ) == [
        ("f14", None),
        ("f16", 1),
        ("f19", 2),
        ("f22", 5),
    ]
    shown = cli_json("readobj", "--bb-addr-map", "--elf-output-style=JSON", tmp_path / "app")
    assert shown[0]["BBAddrMap"]
    assert cli("readobj", "--bb-addr-map", tmp_path / "app").stdout.count("Name: f") == 4


def test_post_link_counts_without_frequencies(tmp_path):
    """LLVM 22 cannot read this, though its clang writes it."""
    (tmp_path / "profile").write_text("v1\nf twice\ng 0:77\nc 0\n")
    path = compile_object(
        tmp_path / "a.o",
        *("-fbasic-block-address-map", f"-fbasic-block-sections=list={tmp_path}/profile"),
        *(
            "-mllvm",
            "-pgo-analysis-map=br-prob",
            "-mllvm",
            "-pgo-analysis-map-emit-bb-sections-cfg",
        ),
    )
    features = dict(rows(postlink.open(path), "block_functions", "function", "features"))
    assert set(features) == SAMPLE_FUNCTIONS
    assert features["twice"] & (fmt.POST_LINK | fmt.FREQUENCY) == fmt.POST_LINK


def test_gtest_equals_llvm(gtest):
    report = run("llvm-readobj-22", "--bb-addr-map", "--elf-output-style=JSON", gtest).stdout
    expected = [
        (block["ID"], part["Base Address"] + block["Offset"], block["Size"], profile["Frequency"])
        for function in (item["Function"] for item in json.loads(report)[0]["BBAddrMap"])
        for part in function["BB Ranges"]
        for block, profile in zip(
            part["BB Entries"], function["PGO analyses"]["PGO BB entries"], strict=True
        )
    ]
    assert len(expected) > 20_000
    assert rows(postlink.open(gtest), "blocks", "id", "address", "size", "frequency") == expected


def test_an_empty_function_does_not_name_its_neighbour(tmp_path):
    elf = Elf()
    elf.code(bytes(8))
    elf.symbol("empty", 0x1000, 0)
    elf.symbol("real", 0x1000, 4)
    add_map(elf, [Record([(0x1000, [Block(0, 0, 4)])])])
    path = elf.write(tmp_path / "app")
    assert rows(postlink.open(path), "blocks", "function") == [("real",)]
    assert "Name: real" in cli("readobj", "--bb-addr-map", path).stdout


@pytest.mark.parametrize("bases", [range(0x1000, 0x1400), [0, 8, 0x1000, 2**64 - 8]])
def test_one_address_finds_the_block_that_the_whole_map_has(tmp_path, bases):
    """Functions overlap here, as those do that a linker folded or discarded."""
    chance = random.Random(1)

    def some_range():
        blocks = [Block(chance.randrange(999), 16 * i, chance.randrange(17)) for i in range(3)]
        return chance.choice(bases), blocks

    features = fmt.RANGES | fmt.FREQUENCY
    written = [Record([some_range(), some_range()], 5, features) for _ in range(12)]
    elf = Elf()
    elf.code(bytes(0x400))
    add_map(elf, [*written, Record([some_range()], None)])
    path = elf.write(tmp_path / "app")
    addresses = [*range(0, 60, 3), *range(0x1000, 0x1400, 7)]

    def places(table):
        return [(row.block, row.block_offset) for row in table]

    whole, partial = postlink.open(path), postlink.open(path)
    whole.table("blocks")
    expected = places(whole.lookup(addresses))
    assert len(set(expected)) > 10
    assert [places(partial.lookup([address]))[0] for address in addresses] == expected
    assert places(partial.lookup(addresses)) == expected
