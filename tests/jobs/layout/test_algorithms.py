"""The two compiled algorithms, against exhaustive search and against their own invariants."""

import itertools

import numpy as np
import pytest

from postlink.jobs.layout._chains import BlockChains, FunctionChains
from postlink.profiles.flow._circulation import balance


def random_network(random, nodes, extra_arcs):
    ring = np.column_stack([np.arange(nodes), np.roll(np.arange(nodes), -1)])
    ends = np.concatenate([ring, random.integers(nodes, size=(extra_arcs, 2))])
    # The ring is observed, so that no further arc has to be raised to connect the graph.
    observed = np.concatenate(
        [random.integers(1, 50, nodes), random.integers(0, 3, extra_arcs) * 9]
    )
    return ends, observed, *random.integers(1, 20, (2, len(ends)), dtype=np.int32)


def has_negative_cycle(nodes, moves):
    distance = np.full((nodes, nodes), np.inf)
    for tail, head, cost in moves:
        distance[tail, head] = min(distance[tail, head], cost)
    for middle in range(nodes):
        distance = np.minimum(distance, distance[:, [middle]] + distance[[middle]])
    return (np.diag(distance) < 0).any()


@pytest.mark.parametrize("seed", range(40))
def test_balancing_is_conserving_and_cheapest(seed):
    nodes = 2 + seed
    ends, observed, up, down = random_network(np.random.default_rng(seed), nodes, 2 * seed)
    counts = balance(np.array([0, nodes]), ends, observed, up, down)

    assert (np.bincount(ends[:, 0], counts) == np.bincount(ends[:, 1], counts)).all()
    assert (counts >= (observed > 0)).all()
    # A circulation is the cheapest exactly if no cycle of further changes saves anything.
    moves = []
    for (tail, head), count, seen, raising, lowering in zip(
        ends, counts, observed, up, down, strict=True
    ):
        moves.append((tail, head, -lowering if count < seen else raising))
        if count > (seen > 0):
            moves.append((head, tail, -raising if count > seen else lowering))
    assert not has_negative_cycle(nodes, moves)


def test_a_loop_seen_alone_is_connected_to_the_first_node():
    ends = np.array([[0, 1], [1, 2], [2, 3], [3, 2], [3, 0]])
    prices = np.ones(5, np.int32)
    counts = balance(np.array([0, 4]), ends, np.array([0, 0, 90, 90, 0]), prices, prices)
    assert counts[[0, 1, 4]].tolist() == [1, 1, 1]
    assert counts[2] == counts[3] + 1


def block_order(size, ends, counts):
    is_entry = np.arange(len(size)) == 0
    chains = BlockChains(np.array(size), is_entry, np.array(ends), counts, np.ones(len(counts)))
    chain, offset = chains.merge_all()
    for head in np.unique(chain):
        members = np.flatnonzero(chain == head)
        members = members[np.argsort(offset[members])]
        assert members[0] == head
        assert offset[members].tolist() == [0, *np.cumsum(np.array(size)[members])[:-1]]
    assert chain[0] == 0
    return np.lexsort((offset, chain)).tolist()


def score(order, size, ends, counts):
    """Ext-TSP, straight from its definition."""
    start = dict(
        zip(order, itertools.accumulate((size[b] for b in order), initial=0), strict=False)
    )
    total = 0
    for (source, target), count in zip(ends, counts, strict=True):
        distance = start[target] - start[source] - size[source]
        reach = 1024 if distance > 0 else 640
        total += count * (1 if distance == 0 else 0.1 * max(0, 1 - abs(distance) / reach))
    return total


def random_function(random, blocks):
    pairs = {(s, int(t)) for s in range(blocks) for t in random.integers(1, blocks, 2) if s != t}
    ends = sorted(pairs)
    return random.integers(1, 200, blocks).tolist(), ends, random.integers(1, 100, len(ends))


def test_small_functions_come_close_to_the_best_order():
    ratios = []
    for seed in range(60):
        function = random_function(np.random.default_rng(seed), 7)
        best = max(score((0, *rest), *function) for rest in itertools.permutations(range(1, 7)))
        ratios.append(score(block_order(*function), *function) / best)
    assert np.mean(ratios) > 0.985
    assert min(ratios) > 0.8


def test_a_chain_is_cut_where_that_gains():
    # Joining the heaviest edge first gives 0 2 and then leaves no place for 1.
    assert block_order([8, 8, 8], [(0, 2), (0, 1), (1, 2)], np.array([60, 40, 40])) == [0, 1, 2]


def test_a_long_shuffled_path_is_put_in_order():
    random = np.random.default_rng(1)
    path = [0, *random.permutation(np.arange(1, 5000)).tolist()]
    ends = list(itertools.pairwise(path))
    assert block_order([16] * 5000, ends, random.integers(50, 100, len(ends))) == path


@pytest.mark.parametrize("seed", range(5))
def test_every_block_of_a_tangled_function_is_placed_once(seed):
    function = random_function(np.random.default_rng(seed), 600)
    order = block_order(*function)
    assert sorted(order) == list(range(600))
    assert score(order, *function) > 10 * score(range(600), *function)


def test_callers_join_their_callees_but_not_a_huge_cool_function():
    size, heat = np.array([64, 64, 64, 64, 200_000]), np.array([900, 800, 900, 800, 10.0])
    ends, counts = np.array([[0, 2], [1, 3], [4, 0]]), np.array([500, 400, 1])
    chain, _ = FunctionChains(size, heat, ends, np.array([30, 30, 30]), counts).merge_all()
    assert chain[0] == chain[2] != chain[1] == chain[3]
    assert chain[4] == 4
