"""How many bytes a function took in the recorded build, on its own and wherever it was inlined."""

import numpy as np

from postlink.core.arrays import Addresses, totals
from postlink.profiles.contexts.trie import NOWHERE, Node, sibling_order
from postlink.profiles.lines import discriminators
from postlink.profiles.lines.source_counts import inline_stacks
from postlink.profiles.model import Frame
from postlink.profiles.probes.program import ProbedProgram
from postlink.profiles.profiled_program import ProfiledProgram
from postlink.profiles.sampled_code import SampledCode


class Sizes:
    """A trie from callee to callers, in which the longest match is the best guess at a size."""

    def __init__(self) -> None:
        self._root = Node()
        self._bytes: dict[Node, int] = {}

    def add_code(
        self, program: ProfiledProgram, ranges: tuple[Addresses, Addresses], by_probes: bool
    ) -> None:
        code = SampledCode(program.file, *ranges)
        inside = code.add_up(*ranges, 1) > 0
        located = program.require_symbolizer().locate(code.address[inside])
        sizes = totals(located.scope, code.instructions.size[inside], len(located.scopes)).tolist()
        for (name, calls), size in zip(inline_stacks(located.scopes), sizes, strict=True):
            if name and size:
                if by_probes:
                    calls = tuple(
                        (caller, (discriminators.probe_id(at[1]), 0)) for caller, at in calls
                    )
                self._add(name, calls, size)

    def add_bodies(self, program: ProbedProgram, addresses: Addresses) -> None:
        """An inlined call that was optimized away left its probes, and so is known to be free."""
        bodies, calls = program.bodies, dict[int, tuple[Frame, ...]]()
        for body in np.flatnonzero(program.last_trees_in(addresses)).tolist():
            parent, site = int(bodies.parent[body]), (int(bodies.call_site[body]), 0)
            calls[body] = (*calls[parent], (program.name_of(parent), site)) if parent >= 0 else ()
            if (probes := program.probes_of(body)).stop > probes.start:
                self._add(program.name_of(body), calls[body], 0)

    def of(self, context: Node) -> int:
        node, site, size = self._root, NOWHERE, None
        while context.parent and (inner := node.children.get((site, context.name))):
            node, size = inner, self._bytes.get(inner, size)
            site, context = context.site, context.parent
        while size is None and node.children:  # It was only inlined elsewhere.
            node = node.children[min(node.children, key=sibling_order)]
            size = self._bytes.get(node)
        return size or 0

    def _add(self, name: str, calls: tuple[Frame, ...], size: int) -> None:
        node = self._root.child(NOWHERE, name)
        for caller, site in reversed(calls):
            node = node.child(site, caller)
        self._bytes[node] = self._bytes.get(node, 0) + size
