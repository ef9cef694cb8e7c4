"""Reading each stored form, good and bad."""

import contextlib
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from kit.cgdata_inputs import PAIR, PATHS, indexed, ours, random_objects, save
from kit.cgdata_records import elf_object, map_record, nodes_record, tree_record
from kit.mutation import damaged
from kit.tools import cli, cli_json
from postlink import merge_codegen_data, read_codegen_data, write_codegen_data

TEXT = b"""\
# Outlined stable hash tree
:outlined_hash_tree
# Stable function map
:stable_function_map
---
0:
  Hash:            0x0
  Terminals:       0
  SuccessorIds:    [ 1 ]
1:
  Hash:            0xA
  Terminals:       3
  SuccessorIds:    [  ]
...
---
- Hash:            7
  FunctionName:    first
  ModuleName:      'src/a.c'
  InstCount:       20
  IndexOperandHashes:
    - InstIndex:       1
      OpndIndex:       0
      OpndHash:        100
    - InstIndex:       2
      OpndIndex:       1
      OpndHash:        5
...
"""
BY_HAND = b"""
:Stable_Function_Map
:outlined_hash_tree
40: {Terminals: 3, Hash: 10, SuccessorIds: []}  # Ids may have gaps.
0: {Hash: 0, Terminals: 0, SuccessorIds: [40]}
---
- {Hash: 0x7, FunctionName: "first", ModuleName: src/a.c, InstCount: 20, IndexOperandHashes: [
   {InstIndex: 2, OpndIndex: 1, OpndHash: 5}, {InstIndex: 1, OpndIndex: 0, OpndHash: 100}]}
"""


def rewritten(path, **options):
    write_codegen_data(read_codegen_data(path), path.with_name("rewritten"), **options)
    return path.with_name("rewritten").read_bytes()


@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("container", ["object", "big-endian", "indexed"])
def test_tables(tmp_path, version, container):
    records = tree_record(PATHS), map_record(PAIR, version)
    data = indexed(*records, version)
    if container != "indexed":
        data = elf_object(
            *records, **({"bits": 32, "big_endian": True} if "-" in container else {})
        )
    binary = postlink.open(save(tmp_path / "file", data))
    assert [row[1:] for row in binary.table("outline_tree")] == [
        (0, None, 0, 0, 0),
        (1, 0, 1, 1, 2),
        (2, 1, 2, 2, 4),
        (3, 1, 2, 3, 5),
    ]
    functions = [("first", "a.c", 7, 20, 2), ("second", "b.c", 7, 20, 2)]
    assert list(binary.table("stable_functions")) == functions
    assert list(binary.table("stable_operands"))[2] == ("second", "b.c", 1, 0, 200)
    assert postlink.inspect(binary).tables["outline_tree"].versions == [version]


def test_records_of_every_layout_in_one_section_with_padding(tmp_path):
    maps = bytes(8).join(map_record(PAIR, version) for version in (2, 4, 3))
    binary = postlink.open(save(tmp_path / "a", elf_object(tree_record(PATHS) * 2, maps)))
    assert binary.table("stable_functions")["function"].tolist() == ["first", "second"] * 3
    assert binary.table("outline_tree")["record"].tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize("version", [2, 3, 4])
def test_the_output_has_the_version_of_the_input_unless_told(tmp_path, version):
    data = merge_codegen_data(random_objects(tmp_path, seed=3, version=version))
    assert data.version == version
    source = save(tmp_path / "old", indexed(b"", map_record(PAIR, version), version))
    assert rewritten(source) == source.read_bytes()
    assert rewritten(source, version=3) == indexed(b"", map_record(PAIR, 3), 3)


def test_version_1(tmp_path):
    source = save(tmp_path / "old", indexed(tree_record([([5, 6], 2)]), version=1))
    assert rewritten(source) == source.read_bytes()


def test_inspect_and_dump_take_text(tmp_path):
    path = save(tmp_path / "a.cgtext", TEXT)
    tables = cli_json("inspect", "--json", path)[0]["tables"]
    rows = {"outline_tree": 2, "stable_functions": 1, "stable_operands": 2}
    assert {name: table["rows"] for name, table in tables.items()} == rows
    assert "first,src/a.c,0x7,20,2" in cli("dump", "stable_functions", path, "--format=csv").stdout


@pytest.mark.parametrize(
    "text",
    [
        *(TEXT.replace(b"\n", end) for end in (b"\n", b"\r\n", b"\r")),
        b"\xef\xbb\xbf" + TEXT,
        TEXT[:-5],
        BY_HAND,
    ],
)
def test_text_reads_the_same_however_it_is_written(tmp_path, text):
    path = save(tmp_path / "text", text)
    assert rewritten(path, text=True) == TEXT
    assert len(postlink.open(path).table("stable_operands")) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"[ 1 ]", b"[ 1 }", "line 9: bad YAML"),
        (b"[ 1 ]", b"[ 2 ]", "line 6: node 0 has successor 2, which does not exist"),
        (b"0xA", b"ten", "line 11: 'ten' is not an unsigned 64-bit number"),
        (b"      3", b"      4294967296", "line 12: .* not an unsigned 32-bit"),
        (b"100", b"18446744073709551616", "line 23: .* not an unsigned 64-bit"),
        (b"InstCount", b"Count", "line 19: unknown key 'Count'"),
        (b"  InstCount:       20\n", b"", "line 16: the key 'InstCount' is missing"),
        (b"first", b"fi\xffrst", "line 17: bad YAML"),
        (b"first", b"[" * 10_000, "line 17: .* expected a name"),
        (b":stable_function_map", b":stable", "line 4: unknown tag"),
        (b":stable_function_map", b"", "line 15: .* no :tag line"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_text(tmp_path, old, new, message):
    with pytest.raises(postlink.CorruptError, match=message):
        read_codegen_data(save(tmp_path / "text", TEXT.replace(old, new)))


@pytest.mark.parametrize(
    ("children", "message"),
    [
        ([(0, [1]), (1, [9])], r"\+0x1c: node 1 has successor 9, which does not exist"),
        ([(0, [1]), (1, [0])], "the root, which makes a cycle"),
        ([(0, [1]), (1, [2]), (2, [1])], "node 1 is a successor twice"),
        ([(0, []), (1, [2]), (2, [1])], "node 1 is in or below a cycle"),
        ([(0, []), (1, [])], "node 1 is no node's successor"),
        ([(0, [1]), (1, []), (1, [])], "two nodes have id 1"),
        ([(1, [])], "no root"),
    ],
)
def test_bad_trees(tmp_path, children, message):
    record = nodes_record((node, node, 1, successors) for node, successors in children)
    with pytest.raises(postlink.CorruptError, match=f"a.o: __llvm_outline.*{message}"):
        merge_codegen_data([save(tmp_path / "a.o", elf_object(record))])


@pytest.mark.parametrize("version", [2, 3, 4])
def test_a_name_id_out_of_range_is_found_in_any_layout(tmp_path, version):
    good, bad = struct.pack("<III", 2, 3, 20), struct.pack("<III", 2, 99, 20)
    record = map_record(PAIR, version).replace(good, bad)
    message = rf"__llvm_merge\+{record.index(bad) + 4:#x}: name id 99 is out of range"
    with pytest.raises(postlink.CorruptError, match=message):
        merge_codegen_data([save(tmp_path / "a.o", elf_object(functions=record))])


@pytest.mark.parametrize("version", [2, 3, 4])
def test_every_truncation_is_refused(tmp_path, version):
    tree, functions = tree_record(PATHS), map_record(PAIR, version)
    whole = indexed(tree, functions, version)
    cut = [whole[:size] for size in range(8, len(whole))]
    cut += [elf_object(tree[:size]) for size in range(1, len(tree))]
    cut += [elf_object(functions=functions[:size]) for size in range(1, len(functions))]
    for data in cut:
        with pytest.raises(postlink.CorruptError, match="truncated"):
            merge_codegen_data([save(tmp_path / "cut", data)])


def test_an_unknown_version(tmp_path):
    with pytest.raises(postlink.UnsupportedError, match=r"offset 0x8: .* version 5"):
        read_codegen_data(save(tmp_path / "new", indexed(tree_record(PATHS), version=5)))


def test_one_path_of_a_million_nodes(tmp_path):
    last = 1_000_000
    record = nodes_record((n, n, n // last, [n + 1][: n < last]) for n in range(last + 1))
    path = save(tmp_path / "a.o", elf_object(record))
    assert ours("--merge", path) == indexed(record)
    ours("--merge", path, "-ftext", "-o", tmp_path / "text")
    assert ours("--show", tmp_path / "text").endswith(b"Node Count: 1\n  Depth: 1000000\n")


@settings(max_examples=300)
@given(data=st.data())
def test_the_quick_text_reader_agrees_with_the_yaml_parser(tmp_path, data):
    """A comment at the end changes nothing, except that the quick reader gives up."""
    place = data.draw(st.integers(TEXT.index(b"---"), len(TEXT) - 6))
    text = TEXT[:place] + data.draw(st.sampled_from([*map(str.encode, "09Aa' :#\n\r"), b""]))
    text += TEXT[place + data.draw(st.integers(0, 1)) :]
    outcomes = []
    for ending in (b"", b"#"):
        try:
            outcomes.append(rewritten(save(tmp_path / "text", text + ending)))
        except postlink.CorruptError:
            outcomes.append(None)
    assert outcomes[0] == outcomes[1]


SEEDS = [TEXT, BY_HAND]
for each in (2, 3, 4):
    SEEDS += [indexed(tree_record(PATHS), map_record(PAIR, each), each)]


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@settings(max_examples=400)
@given(data=st.sampled_from(SEEDS).flatmap(damaged), as_section=st.booleans())
def test_damaged_data_gives_a_result_or_our_error(tmp_path, data, as_section):
    path = save(tmp_path / "data", elf_object(functions=data[128:]) if as_section else data)
    with contextlib.suppress(postlink.PostlinkError):
        postlink.inspect(postlink.open(path))
        write_codegen_data(merge_codegen_data([path], trim=False), tmp_path / "out", text=True)
