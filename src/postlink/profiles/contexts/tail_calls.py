"""Restores the frames that tail calls took off the stack.

If `a` calls `b` and `b` jumps to `c`, the stack has only `a` and `c`. The frame of `b` is put back
when the sampled jumps give just one way to get from that call to `c`.
"""

from collections import defaultdict
from typing import TypeAlias

import numpy as np

from postlink.arch.flow import Flow
from postlink.core.arrays import Addresses
from postlink.profiles.probes.program import ProbedProgram
from postlink.profiles.sampled_code import SampledCode
from postlink.program.control_flow import CALLS

#: The address of a call or jump, and the function that it was seen to enter.
_Edge: TypeAlias = tuple[int, int]


class TailCalls:
    def __init__(
        self, program: ProbedProgram, sources: Addresses, targets: Addresses, longest: int
    ) -> None:
        """Chains of more than `longest` jumps are not looked for, unless that is negative."""
        code = SampledCode.around(program.program.file, sources)
        callers, callees = program.functions_at(sources), program.functions_at(targets)
        known = (callers >= 0) & (callees >= 0)
        is_call = code.has_at(sources, *CALLS) & known
        is_jump = code.has_at(sources, Flow.JUMP, Flow.INDIRECT_JUMP) & known & (callers != callees)
        self._calls: dict[int, set[_Edge]] = defaultdict(set)
        self._jumps: dict[int, set[_Edge]] = defaultdict(set)
        for row in np.flatnonzero(is_call | is_jump).tolist():
            edge = int(sources[row]), int(callees[row])
            (self._calls[edge[0]] if is_call[row] else self._jumps[int(callers[row])]).add(edge)
        self._longest = longest
        self._found: dict[tuple[int, int], tuple[int, ...]] = {}

    def between(self, call: int, function: int) -> tuple[int, ...]:
        """The addresses of the jumps that lead from a call to a function, if that is certain."""
        if (call, function) not in self._found:
            path = self._shortest(call, function, None)
            # Any other path avoids one of this path's edges.
            if len(path) > 1 and any(self._shortest(call, function, edge) for edge in path):
                path = ()
            self._found[call, function] = tuple(address for address, _ in path[1:])
        return self._found[call, function]

    def _shortest(self, call: int, goal: int, avoided: _Edge | None) -> tuple[_Edge, ...]:
        paths: list[tuple[_Edge, ...]] = [(edge,) for edge in self._calls.get(call, ())]
        seen = set()
        for path in paths:
            function = path[-1][1]
            if path[-1] == avoided or function in seen:
                continue
            if function == goal:
                return path
            seen.add(function)
            if not 0 <= self._longest < len(path):
                paths += ((*path, edge) for edge in self._jumps.get(function, ()))
        return ()
