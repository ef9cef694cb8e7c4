"""What the merge offers beyond llvm-cgdata: more inputs, costs, warnings, workers and a report."""

import struct
from dataclasses import replace

import pytest
from xxhash import xxh3_64_intdigest as xxh3

import postlink
from kit.cgdata_inputs import PAIR, PATHS, indexed, ours, random_objects, refusal, save
from kit.cgdata_records import Function, elf_object, map_record, tree_record
from kit.cluster import local_cluster
from kit.tools import cli, cli_json
from postlink import MergeCosts, codegen_report, merge_codegen_data


@pytest.fixture
def pair(tmp_path):
    """Its one group has a benefit of 24 and a cost of 6."""
    return save(tmp_path / "pair.o", elf_object(tree_record(PATHS), map_record(PAIR)))


def test_data_files_merge_like_the_objects_they_came_from(tmp_path, pair):
    ours("-m", "--skip-trim", pair, "-o", tmp_path / "binary")
    ours("-m", "--skip-trim", "-ftext", pair, "-o", tmp_path / "text")
    result = cli("cgdata", "-m", tmp_path / "binary", tmp_path / "text", pair, text=False)
    assert (result.stdout, result.stderr) == (ours("-m", pair, pair, pair), b"")


def test_a_trimmed_file_among_others_is_warned_of(tmp_path, pair):
    ours("-m", pair, "-o", tmp_path / "trimmed")
    with pytest.warns(postlink.PostlinkWarning, match="trimmed: .*trim=False"):
        merge_codegen_data([tmp_path / "trimmed", pair])


@pytest.mark.parametrize(("name", "form"), [("app.cgdata", "binary"), ("app.cgtext", "text")])
def test_a_directory_is_merged_without_the_output_of_the_last_run(tmp_path, name, form):
    expected = ours("-m", "-f", form, *random_objects(tmp_path, seed=4))
    save(tmp_path / "00.d", b"00.o: 00.c")
    for _ in range(2):
        ours("-m", "-f", form, tmp_path, "-o", tmp_path / name)
        assert (tmp_path / name).read_bytes() == expected
    refusal = cli("cgdata", "--report", tmp_path, "-o", tmp_path / name, status=1).stderr
    assert "it is already an input" in refusal


@pytest.mark.parametrize("action", [["-m", "--combined-hash"], ["--report", "--json"]])
def test_the_result_does_not_depend_on_the_number_of_jobs(tmp_path, action):
    random_objects(tmp_path, seed=5, count=30)
    one, three = (cli("cgdata", *action, tmp_path, "--jobs", n, text=False) for n in (1, 3))
    assert (one.stdout, one.stderr) == (three.stdout, three.stderr)


def test_a_cluster_gives_the_same_bytes_and_hash(tmp_path):
    pytest.importorskip("distributed")
    arguments = ("cgdata", "-m", "--combined-hash", *random_objects(tmp_path, seed=5, count=30))
    with local_cluster(tmp_path) as cluster:
        spread = cli(*arguments, "--cluster", cluster.address, text=False)
    alone = cli(*arguments, text=False)
    assert (spread.stdout, spread.stderr) == (alone.stdout, alone.stderr)


def test_keep_going_skips_an_unreadable_file_whole(tmp_path, pair):
    bad = save(tmp_path / "bad.o", elf_object(tree_record([([9], 2)]) + b"\1", map_record(PAIR)))
    assert "bad.o" in refusal("-m", bad, pair)
    result = cli("cgdata", "-m", "--keep-going", bad, pair, text=False)
    assert result.stdout == ours("-m", pair)
    assert b"bad.o" in result.stderr


def test_the_combined_hash_chains_the_sections_in_order(tmp_path, pair):
    expected = 0
    for section in [map_record(PAIR), tree_record(PATHS)] * 2:
        expected = xxh3(struct.pack("<QQ", expected, xxh3(section)))
    printed = ours("-m", "--combined-hash", pair, pair, "-o", tmp_path / "out")
    assert printed == b"Combined hash: 0x%016x\n" % expected


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "kept"),
        ({"min_merges": 3}, "too_few_members"),
        ({"min_instrs": 21}, "too_short"),
        ({"max_params": 0}, "too_many_parameters"),
        ({"inst_overhead": 0.3}, "unprofitable"),
        ({"param_overhead": 11}, "unprofitable"),
        ({"call_overhead": 10}, "unprofitable"),
        ({"extra_threshold": 17.9}, "kept"),
        ({"extra_threshold": 18}, "unprofitable"),
    ],
)
def test_costs(pair, change, verdict):
    costs = replace(MergeCosts(), **change)
    assert codegen_report([pair], costs=costs).groups["verdict"].tolist() == [verdict]
    assert (merge_codegen_data([pair], costs=costs).functions is not None) == (verdict == "kept")


def test_cost_options(tmp_path):
    path = save(tmp_path / "twice.o", elf_object(functions=map_record([PAIR[0]] * 2)))
    assert ours("-m", path) == indexed()
    bare = [PAIR[0]._replace(operands=[])] * 2
    assert ours("-m", path, "-global-merging-skip-no-params=false") == indexed(
        b"", map_record(bare)
    )


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"comment": b"clang version 23.1.0"}, r"mixed compilers.*clang 22 \(.*a.o\), clang 23"),
        ({"functions": map_record(PAIR, 3)}, r"mixed compilers.*data version 3 \(.*b.o\)"),
        ({"machine": 183}, r"mixed targets.*aarch64 ELF \(.*b.o\), x86-64 ELF"),
    ],
)
def test_mixed_inputs_are_warned_of(tmp_path, other, message):
    usual = {"functions": map_record(PAIR), "comment": b"Debian clang version 22.1.8"}
    first = save(tmp_path / "a.o", elf_object(**usual))
    with pytest.warns(postlink.PostlinkWarning, match=message):
        merge_codegen_data([first, save(tmp_path / "b.o", elf_object(**usual | other))])


def test_no_data_is_warned_of(tmp_path):
    result = cli("cgdata", "-m", save(tmp_path / "a.o", elf_object()), text=False)
    assert result.stdout == indexed()
    assert b"warning: no codegen data" in result.stderr


def test_a_tree_alone_takes_the_version_of_its_compiler(tmp_path):
    data = elf_object(tree_record(PATHS), comment=b"clang version 20.1.8")
    assert merge_codegen_data([save(tmp_path / "a.o", data)]).version == 2


def test_report(tmp_path, pair):
    others = [
        # Two places always hold the same value, so they share a parameter.
        Function(1, b"x", b"c.c", 30, [(0, 0, 1), (1, 0, 1), (2, 0, 1)]),
        Function(1, b"y\x1b[2J", b"c.c", 30, [(0, 0, 2), (1, 0, 2), (2, 0, 3)]),
        Function(2, b"alone", b"c.c", 9, []),
        *(Function(3, b"same", module, 9, [(0, 0, 1)]) for module in (b"c.c", b"d.c")),
        *(Function(4, b"uneven", b"c.c", count, []) for count in (8, 9)),
    ]
    save(tmp_path / "c.o", elf_object(tree_record([([1, 3], 2)]), map_record(others)))
    save(tmp_path / "plain.o", elf_object())
    report = cli_json("cgdata", "--report", "--json", tmp_path)
    keys = ("verdict", "members", "modules", "parameters", "benefit", "cost")
    assert sorted(tuple(group[key] for key in keys) for group in report["groups"]) == [
        ("identical", 2, 2, 0, 10.8, 2),
        ("kept", 2, 1, 2, 36, 8),
        ("kept", 2, 2, 1, 24, 6),
        ("shape_mismatch", 2, 1, None, None, None),
        ("single", 1, 1, 0, 0, 1),
    ]
    assert report["groups"][1]["functions"][1] == {"function": "second", "module": "b.c"}
    assert report["sequences"][0] == {"node": 2, "length": 2, "sites": 7, "modules": 2}
    assert report["objects_without_data"] == [str(tmp_path / "plain.o")]

    for_people = cli("cgdata", "--report", "--top", 2, tmp_path).stdout
    assert "      y\\x1b[2J  [c.c]\n" in for_people
    assert "  ... 2 more; --top 0 shows all\n" in for_people
