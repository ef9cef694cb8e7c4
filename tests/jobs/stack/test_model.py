"""The rewritten graph against a search of every chain of calls, on small random graphs."""

import random
from collections import Counter
from functools import cache

import numpy as np
import pytest

from postlink.jobs.stack.explain import Explainer
from postlink.jobs.stack.frames import FrameSizes
from postlink.jobs.stack.model import WeightedGraph
from postlink.program.annotations.model import Annotations
from postlink.program.calls.graph import EdgeSource, Graph, Role, edges_between, merged

COUNT, LONGEST = 5, 40


def exhaustive(frames, calls, limits, ruled_out, root, longest):
    """The greatest depth of any chain of up to `longest` calls."""

    @cache
    def deepest(recent, active, room):
        node, best = recent[-1], frames[recent[-1]]
        for caller, callee, depth in calls if room else ():
            chain, more = (*recent, callee), tuple(sorted(active + (callee,) * (callee in limits)))
            is_allowed = Counter(more)[callee] <= limits.get(callee, 0)
            if caller == node and is_allowed and chain[-3:] != ruled_out:
                best = max(best, depth + deepest(chain[-2:], more, room - 1))
        return best

    return deepest((root,), (root,) * (root in limits), longest)


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
def test_no_chain_is_deeper_than_a_bound():
    outcomes = Counter()
    for seed in range(250):
        generator = random.Random(seed)
        frames = [generator.randrange(8, 100, 8) for _ in range(COUNT)]
        pairs = [(generator.randrange(COUNT), generator.randrange(COUNT)) for _ in range(7)]
        calls = [(a, b, generator.choice([0, frames[a]])) for a, b in pairs]
        limited = generator.sample(range(COUNT), generator.randint(0, 2))
        limits = {node: generator.randint(1, 3) for node in limited}
        chains = [(a, b, d) for a, b in pairs for c, d in pairs if b == c]
        ruled_out = generator.choice(chains) if chains and seed % 2 else None

        callers, callees, depths = np.array(calls).T
        edges = merged(edges_between(callers, callees, EdgeSource.CODE, depths, depths == 0))
        roles = np.full(COUNT, Role.FUNCTION)
        graph = Graph(None, None, np.arange(COUNT), list("abcde"), roles=roles, edges=edges)
        impossible = [("", [[node] for node in ruled_out])] if ruled_out else []
        notes = Annotations(recursion=limits, impossible=impossible)
        sizes = np.array(frames)
        explainer = Explainer(WeightedGraph(graph, FrameSizes(sizes, sizes * 0, sizes, {}), notes))
        for root in range(COUNT):
            bound, path, gaps = explainer.explain(root)
            assert path[0].function == graph.names[root]
            if not gaps:
                real = exhaustive(frames, calls, limits, ruled_out, root, LONGEST)
                assert real <= bound, seed
                assert real == bound or limits or ruled_out, seed
                outcomes[real == bound] += 1
    assert outcomes[True] > 5 * outcomes[False]
    assert outcomes.total() > 500
