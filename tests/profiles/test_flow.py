"""Flow graphs: exact counts from made-up recordings, and conservation on a real one."""

import contextlib
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from kit.perf import Recording
from kit.tools import cli, cli_error, run
from postlink.demo import PROGRAM, RECORDING
from postlink.profiles.flow.graphs import flow_graphs
from postlink.profiles.formats.clusters import format_clusters
from postlink.program.binary import image_of

OUTSIDE = 0x7F00_0000_0000

# Each line is one block of `f`: its label, its code, and its flags in the map. `$` marks its jump.
RETURNS, PAD, FALLS = 1, 4, 8
BLOCKS = [
    ("entry", "test %edi, %edi; $ je cold", FALLS),
    ("empty", "", FALLS),
    ("top", "test %esi, %esi; $ je other", FALLS),
    ("calling", "nop; site: call g", FALLS),
    ("after", "nop; $ jmp latch", 0),
    ("other", "nop; nop", FALLS),
    ("latch", "dec %edi; $ jne top", FALLS),
    ("done", "nop; $ ret", RETURNS),
    ("cold", "deep: je back; again: call f; back: nop; $ ret", RETURNS),
    ("pad", "nop; $ jmp done", PAD),
]
NAMES = [name for name, _, _ in BLOCKS]


class Program:
    """`f` as above, and `g`, which has no map."""

    def __init__(self, folder, blocks=BLOCKS):
        code = "".join(
            f"{name}: {text.replace('$', f'{name}_jump:')}\n{name}_end:\n"
            for name, text, _ in blocks
        )
        entries = "".join(
            f".uleb128 {number}, 0, {name}_end - {name}, {flags}\n"
            for number, (name, _, flags) in enumerate(blocks)
        )
        (folder / "f.s").write_text(
            f".text\n.globl f\n.type f, @function\nf:\n{code}.size f, . - f\n"
            ".type g, @function\ng: nop; g_return: ret\n.size g, . - g\n"
            '.section .llvm_bb_addr_map, "o", @llvm_bb_addr_map, .text\n'
            f".byte 2, 0\n.quad f\n.uleb128 {len(blocks)}\n{entries}"
        )
        self.path = folder / "f"
        run("clang-22", "--target=x86_64-linux", "-c", folder / "f.s", "-o", folder / "f.o")
        run("ld.lld-22", "-e", "f", folder / "f.o", "-o", self.path)
        symbols = map(str.split, run("llvm-nm-22", self.path).stdout.splitlines())
        self.at = {name: int(address, 16) for address, _, name in symbols} | {"outside": OUTSIDE}

    def address(self, place):
        """A label; or with a `$`, the jump that ends that block."""
        return self.at[place.replace("$", "_jump")]

    def graphs(self, *bursts):
        with postlink.open(self.path) as binary:
            return flow_graphs(binary, self.record(*bursts))

    def record(self, *bursts):
        """Each burst is a count and its taken branches, oldest first."""
        recording = Recording().load(self.path)
        for times, text in bursts:
            branches = [tuple(map(self.address, pair.split(">"))) for pair in text.split()]
            recording.sample(branches=branches[::-1], times=times)
        return recording.write(self.path.with_suffix(".data"))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("flow"))


def block_counts(graphs, column="count"):
    return {NAMES[b.id]: count for b in graphs.blocks if (count := getattr(b, column))}


def edge_counts(graphs, column="count"):
    counts = ((e, getattr(e, column)) for e in graphs.edges)
    return {f"{NAMES[e.block]}>{NAMES[e.successor]}": count for e, count in counts if count}


def assert_conserved(graphs):
    arriving, leaving = Counter(), Counter()
    for edge in graphs.edges:
        leaving[edge.function_address, edge.block] += edge.count
        arriving[edge.function_address, edge.successor] += edge.count
    for block in graphs.blocks:
        key = block.function_address, block.id
        assert block.entries + arriving[key] == block.count == block.exits + leaving[key]
        assert block.count > 0 or block.observed == 0


def test_whole_runs_are_counted_exactly(program):
    through_call = "outside>f site>g g_return>after after$>latch done$>outside"
    graphs = program.graphs(
        (5, through_call),
        (3, "outside>f top$>other done$>outside"),
        (2, "outside>f entry$>cold deep>back cold$>outside"),
    )
    assert_conserved(graphs)
    assert edge_counts(graphs) == edge_counts(graphs, "observed") == {
        **{"entry>empty": 8, "empty>top": 8, "top>calling": 5, "calling>after": 5},
        **{"after>latch": 5, "top>other": 3, "other>latch": 3, "latch>done": 8, "entry>cold": 2},
    }  # fmt: skip
    assert block_counts(graphs) == block_counts(graphs, "observed")
    kinds = {(NAMES[e.block], NAMES[e.successor]): e.kind for e in graphs.edges}
    assert (kinds["top", "other"], kinds["other", "latch"]) == ("jump", "fall_through")
    assert [(c.caller, c.callee, NAMES[c.block], c.site, c.count) for c in graphs.calls] == [
        ("f", "g", "calling", program.at["site"], 5)
    ]


def test_a_loop_whose_start_and_end_were_missed_is_entered_and_left(program):
    graphs = program.graphs((50, "latch$>top top$>other latch$>top top$>other"))
    assert_conserved(graphs)
    assert "entry" not in block_counts(graphs, "observed")
    counts = block_counts(graphs)
    assert counts.keys() == {"entry", "empty", "top", "other", "latch", "done"}
    assert counts["entry"] == counts["done"] == 1


def test_a_gap_is_filled_along_the_likelier_way(program):
    whole = "outside>f site>g g_return>after after$>latch done$>outside"
    bursts = [(9, whole), (1, "outside>f top$>other done$>outside")]
    graphs = program.graphs(
        *bursts, (3, "outside>f entry$>cold"), (30, "after$>latch done$>outside")
    )
    assert_conserved(graphs)
    assert edge_counts(graphs)["top>other"] == 1


def test_recursion_is_a_call_and_its_return_is_no_edge(program):
    graphs = program.graphs((4, "entry$>cold again>f top$>other done$>back cold$>outside"))
    assert_conserved(graphs)
    assert [(call.caller, call.callee, call.count) for call in graphs.calls] == [("f", "f", 4)]
    assert not any(
        edge.startswith(("cold>", "done>")) or edge.endswith(">entry")
        for edge in edge_counts(graphs)
    )


def test_a_landing_pad_is_entered_from_outside(program):
    graphs = program.graphs((6, "outside>pad pad$>done done$>outside"))
    assert_conserved(graphs)
    assert block_counts(graphs, "entries") == {"pad": 6}


def test_a_run_through_a_block_that_cannot_fall_through_adds_no_edge(program):
    with pytest.warns(match="100% of the ranges cannot have run"):
        graphs = program.graphs((6, "outside>after latch$>top"))
    assert "after>other" not in edge_counts(graphs)
    assert_conserved(graphs)


def test_timer_samples_give_a_guess_and_a_warning(program, tmp_path):
    recording = Recording().load(program.path).sample(program.at["site"], times=20)
    with postlink.open(program.path) as binary, pytest.warns(match="no branch samples"):
        graphs = flow_graphs(binary, recording.write(tmp_path / "timer.data"))
    assert_conserved(graphs)
    assert block_counts(graphs).keys() >= {"entry", "top", "calling", "after", "latch", "done"}


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@settings(max_examples=80)
@given(
    bursts=st.lists(st.lists(st.tuples(*[st.integers(-2, 45)] * 2), min_size=1), min_size=1),
    damage=st.dictionaries(st.integers(10, 50), st.integers(0, 31), max_size=3),
)
def test_impossible_branches_and_a_damaged_map_give_a_result_or_an_error(program, bursts, damage):
    with postlink.open(program.path) as binary:
        start = image_of(binary).file.section_named(".llvm_bb_addr_map").file_offset
    content = bytearray(program.path.read_bytes())
    for offset, value in damage.items():
        content[start + offset] = value
    damaged = program.path.with_name("damaged")
    damaged.unlink(missing_ok=True)
    damaged.write_bytes(content)
    recording = Recording().load(damaged)
    for burst in bursts:
        recording.sample(branches=[(program.at["f"] + a, program.at["f"] + b) for a, b in burst])
    data = recording.write(damaged.with_suffix(".data"))

    with postlink.open(damaged) as binary, contextlib.suppress(postlink.PostlinkError):
        postlink.bolt_profile(binary, data)
        graphs = flow_graphs(binary, data)
        if not damage:
            assert_conserved(graphs)
        format_clusters(postlink.plan_layout(binary, data))


def test_a_real_recording_is_conserved_on_the_compilers_own_edges(recorded):
    program, recording = recorded
    with postlink.open(program) as binary:
        graphs = flow_graphs(binary, recording)
        real_edges = {
            (e.function_address, e.block, e.successor) for e in binary.table("block_edges")
        }
        blocks = {(b.function_address, b.id): b for b in binary.table("blocks")}
    assert_conserved(graphs)
    for block in graphs.blocks:
        facts = blocks[block.function_address, block.id]
        assert not block.entries or block.id == 0 or facts.is_landing_pad
    for edge in graphs.edges:
        assert (edge.function_address, edge.block, edge.successor) in real_edges

    table = [e.count for e in graphs.edges if e.function == "dispatch" and e.kind == "indirect"]
    assert len(table) == 6
    assert max(table) < 1.5 * min(table)
    called = {(call.caller, call.callee) for call in graphs.calls}
    assert called >= {("main", "dispatch"), ("recurse", "recurse"), ("left", "helper")}
    assert not any(callee == "rare" for _, callee in called)


@pytest.mark.parametrize("which", ["demo", "test program"])
def test_repaired_counts_stay_near_those_of_a_real_recording(recorded, which):
    program, recording = (PROGRAM, RECORDING) if which == "demo" else recorded
    with postlink.open(program) as binary:
        blocks = list(flow_graphs(binary, recording).blocks)
    changed = sum(abs(block.count - block.observed) for block in blocks)
    assert changed < 0.1 * sum(block.observed for block in blocks)
    hot = [block for block in blocks if block.observed >= 200]
    assert len(hot) >= 10
    assert [block for block in hot if block.count < 0.7 * block.observed] == []


def test_a_function_of_one_block_keeps_its_count(tmp_path):
    program = Program(tmp_path, [("entry", "nop; $ ret", RETURNS)])
    (block,) = program.graphs((500, "outside>f entry$>outside")).blocks
    assert (block.observed, block.entries, block.count, block.exits) == (500, 500, 500, 500)


def test_a_repeated_back_edge_is_no_run_through_the_loop(program):
    turn = "latch$>top top$>other"
    recording = program.record((97, f"{turn} {turn}"), (3, f"{turn} latch$>top latch$>top"))
    with postlink.open(program.path) as binary:
        heat, graphs = postlink.hot(binary, recording), flow_graphs(binary, recording)
        with pytest.warns(match="too few samples"):
            profile = postlink.bolt_profile(binary, recording)
    assert {NAMES[b.id] for b in heat.blocks if b.executions} == {"top", "other", "latch"}
    assert [(row.reason, row.ranges) for row in heat.remainders] == [("bad range", 3)]
    assert heat.ranges == 300
    assert block_counts(graphs, "observed").keys() == {"empty", "top", "other", "latch"}
    assert {program.at["f"] + row.source_offset for row in profile} == {
        *(program.address(place) for place in ("top$", "latch$")),
        program.at["latch"] - 1,
    }


@pytest.mark.parametrize("impossible", ["top$>cold", "other>cold", "g_return>inside"])
def test_a_branch_that_the_code_rules_out_is_not_counted(program, impossible):
    program.at["inside"] = program.at["cold"] + 1
    graphs = program.graphs((99, "outside>f top$>other done$>outside"), (1, impossible))
    assert "cold" not in block_counts(graphs)


def test_code_that_jumps_past_a_prefix_is_believed(tmp_path):
    code = "deep: je bare; lock; bare: incl (%rdi); $ ret"
    program = Program(tmp_path, [("entry", code, RETURNS)])
    with postlink.open(program.path) as binary:
        heat = postlink.hot(binary, program.record((9, "outside>f deep>bare entry$>outside")))
    assert [(row.function, row.ranges) for row in heat.functions] == [("f", 18)]


def test_what_was_seen_outweighs_the_flags_of_the_map(program, tmp_path):
    burst = (50, "outside>f top$>other latch$>top top$>other done$>outside")
    expected = edge_counts(program.graphs(burst))
    for flags in (0, RETURNS):
        wrong = Program(tmp_path, [(name, text, flags) for name, text, _ in BLOCKS])
        graphs = wrong.graphs(burst)
        assert edge_counts(graphs) == expected
        assert block_counts(graphs, "exits") == {"done": 50}


def test_a_map_whose_blocks_are_elsewhere_is_refused(tmp_path):
    blocks = [("entry", "$ je back", FALLS), ("top", "nop; back: nop; $ ret", RETURNS)]
    program = Program(tmp_path, blocks)
    recording = program.record((9, "outside>f entry$>back top$>outside"))
    assert "the block map does not describe the code" in cli_error(
        "layout", program.path, recording
    )


def test_a_recording_of_another_build_is_noticed_without_a_build_id(program, tmp_path):
    recording = program.record((9, "entry>top top>top$"))
    finding = "100% of the recorded branches start where it has no branch instruction"
    assert finding in cli("hot", program.path, recording).stderr
    for option in ("--clusters", "--symbol-order", "--bolt"):
        assert finding in cli_error("layout", program.path, recording, option, tmp_path / "out")
    timer = Recording().load(program.path).sample(program.at["site"] + 1).write(tmp_path / "timer")
    assert "in the middle of an instruction" in cli("hot", program.path, timer).stderr


def test_too_few_samples_get_a_warning_that_says_how_many_more(program):
    burst = "outside>f top$>other latch$>top"
    for make in (postlink.plan_layout, postlink.bolt_profile):
        with postlink.open(program.path) as binary, pytest.warns(match="at least 297 more"):
            make(binary, program.record((3, burst)))
    outputs = ["--clusters", "/dev/null", "--bolt", "-"]
    for samples, warnings in ((299, 1), (300, 0)):
        result = cli("layout", program.path, program.record((samples, burst)), *outputs)
        assert result.stderr.count("too few samples") == warnings


def test_a_large_program_needs_more_samples(tmp_path):
    jumps = "; ".join(f"j{n}: jmp j{n + 1}" for n in range(40))
    program = Program(tmp_path, [("entry", f"{jumps}; j40: ret", RETURNS)])
    once = [(1, f"j{n}>j{n + 1}") for n in range(1, 40)]
    message = cli("layout", program.path, program.record((351, "j0>j1"), *once)).stderr
    assert "it has 390 samples, and needs about 1,200 more" in message
    assert "an estimated 90%" in message
