"""Flow graphs: exact counts from made-up recordings, and conservation on a real one."""

import contextlib
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from postlink.analysis.flow.graphs import flow_graphs
from postlink.binary import image_of
from postlink.writers.propeller import format_clusters
from tests.support.perf import Recording
from tests.support.tools import run

OUTSIDE = 0x7F00_0000_0000

# Each line is one block of `f`: its label, its code, and its flags in the map.
RETURNS, PAD, FALLS = 1, 4, 8
BLOCKS = [
    ("entry", "test %edi, %edi; je cold", FALLS),
    ("empty", "", FALLS),
    ("top", "test %esi, %esi; je other", FALLS),
    ("calling", "nop; site: call g", FALLS),
    ("after", "nop; jmp latch", 0),
    ("other", "nop; nop", FALLS),
    ("latch", "dec %edi; jne top", FALLS),
    ("done", "again: call f; back: nop; ret", RETURNS),
    ("cold", "nop; ret", RETURNS),
    ("pad", "nop; jmp done", PAD),
]
NAMES = [name for name, _, _ in BLOCKS]


class Program:
    """`f` as above, and `g`, which has no map."""

    def __init__(self, folder):
        code = "".join(f"{name}: {text}\n{name}_end:\n" for name, text, _ in BLOCKS)
        entries = "".join(
            f".uleb128 {number}, 0, {name}_end - {name}, {flags}\n"
            for number, (name, _, flags) in enumerate(BLOCKS)
        )
        (folder / "f.s").write_text(
            f".text\n.globl f\n.type f, @function\nf:\n{code}.size f, . - f\n"
            ".type g, @function\ng: nop; g_return: ret\n.size g, . - g\n"
            '.section .llvm_bb_addr_map, "o", @llvm_bb_addr_map, .text\n'
            f".byte 2, 0\n.quad f\n.uleb128 {len(BLOCKS)}\n{entries}"
        )
        self.path = folder / "f"
        run("clang-22", "--target=x86_64-linux", "-c", folder / "f.s", "-o", folder / "f.o")
        run("ld.lld-22", "-e", "f", folder / "f.o", "-o", self.path)
        symbols = map(str.split, run("llvm-nm-22", self.path).stdout.splitlines())
        self.at = {name: int(address, 16) for address, _, name in symbols} | {"outside": OUTSIDE}

    def address(self, place):
        """A label; or with a `$`, the last byte of a block, which stands for its jump."""
        return self.at[f"{place[:-1]}_end"] - 1 if place.endswith("$") else self.at[place]

    def graphs(self, *bursts):
        """Each burst is a count and its taken branches, oldest first."""
        recording = Recording().load(self.path)
        for times, text in bursts:
            branches = [tuple(map(self.address, pair.split(">"))) for pair in text.split()]
            recording.sample(branches=branches[::-1], times=times)
        with postlink.open(self.path) as binary:
            return flow_graphs(binary, recording.write(self.path.with_suffix(".data")))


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
        (2, "outside>f entry$>cold cold$>outside"),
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
    graphs = program.graphs((4, "top$>other again>f entry$>cold cold$>back done$>outside"))
    assert_conserved(graphs)
    assert [(call.caller, call.callee, call.count) for call in graphs.calls] == [("f", "f", 4)]
    assert not any(
        edge.startswith("cold>") or edge.endswith(">entry") for edge in edge_counts(graphs)
    )


def test_a_landing_pad_is_entered_from_outside(program):
    graphs = program.graphs((6, "outside>pad pad$>done done$>outside"))
    assert_conserved(graphs)
    assert block_counts(graphs, "entries") == {"pad": 6}


def test_a_run_through_a_block_that_cannot_fall_through_adds_no_edge(program):
    graphs = program.graphs((6, "outside>calling latch$>top"))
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
