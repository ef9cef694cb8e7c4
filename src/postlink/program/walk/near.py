"""Walks a few functions, and no more of the others than it takes to get the same exits for them.

A function's walk depends on the rest of the file in two ways:

- It may lead to a place that only some other function's walk shows to start a function. Then, as in
  every other case of doubt, nothing is promised.
- It may be repeated once a callee turns out never to return. A callee of known size whose first
  walk meets a return is settled, since every walk visits all of its code. Any other is followed
  like the functions that were asked for.

The functions that are followed go through the same rounds as they would in `Survey.walk`.
"""

import numpy as np

from postlink.core.arrays import Indices, distinct
from postlink.program.walk.linkage import Holds
from postlink.program.walk.survey import MOST_ROUNDS, Survey
from postlink.program.walk.terms import Finding, Value

#: Each level of callees is a walk of its own, and a long chain is quicker walked with all the rest.
_MOST_LEVELS = 16


class NearSurvey(Survey):
    def walk_near(self, asked: Indices) -> bool:
        """In place of `walk`. Returns whether the exits of `asked` are those that it would find."""
        functions, first = self.functions, len(self.functions)
        is_plain = functions.is_sized & ~functions.is_fragment
        if self.is_patched or self.is_outlined.any() or not is_plain[asked].all():
            return False
        if not self._walk_once(asked):
            return False
        for _ in range(MOST_ROUNDS):
            self._drop_false_falls()
            if not self._leads_to_known(first):
                return False
            targets = self.exits["number"][self.exits["value"] == Value.CONSTANT]
            functions.add(targets[self.linkage.in_plt(targets)])
            self._grow()
            if len(self._needed()) > len(stubs := self._unwalked_stubs()):
                return False
            pending = distinct(np.append(stubs, self._misled()))
            if len(pending) == 0:
                return True
            self._walk(pending)
        return False

    def _walk_once(self, asked: Indices) -> bool:
        """The first round. The exits of settled functions are dropped, so they are left alone."""
        pending = asked
        for _ in range(_MOST_LEVELS):
            self._walk(pending)
            is_settled = self.functions.is_sized & (self.findings & Finding.RETURNS > 0)
            is_settled &= ~self._among(asked)
            self.exits = self.exits.compress(~is_settled[self.exits["function"]])
            self._drop_false_falls()
            pending = self._needed()
            is_stub = self.linkage.in_plt(self.functions.address[pending])
            if not (self.functions.is_sized[pending] | is_stub).all():
                return False
            if len(pending) == 0:
                return True
        return False

    def _needed(self) -> Indices:
        """The callees that are yet to be walked, and are stubs or may matter by never returning."""
        callers = self.exits["function"]
        is_tail = self.exits["is_jump"] & (self.findings[callers] & Finding.RETURNS == 0)
        matters = self._among(self.exits["callee"][self._may_be_misled()[callers] | is_tail])
        return distinct(
            np.append(np.flatnonzero(matters & ~self.is_walked), self._unwalked_stubs())
        )

    def _unwalked_stubs(self) -> Indices:
        callees = np.flatnonzero(self._among(self.exits["callee"]) & ~self.is_walked)
        return callees[self.linkage.in_plt(self.functions.address[callees])]

    def _leads_to_known(self, first: int) -> bool:
        """Whether all exits go to the `first` functions, to plain stubs, or out of the code."""
        functions, exits, linkage = self.functions, self.exits, self.linkage
        callers, value, number = exits["function"], exits["value"], exits["number"]
        holds, held = linkage.read(number[value == Value.SLOT])
        direct = number[value == Value.CONSTANT]
        targets = np.append(
            direct[~linkage.in_plt(direct)], self.file.code_addresses(held[holds == Holds.ADDRESS])
        )
        callees = functions.starting_at(targets[self.file.is_code(targets)])
        dispatches = self.findings[callers] & Finding.DISPATCHES > 0
        # A stub's size is a guess, which depends on the stubs that other functions call.
        is_odd_stub = linkage.in_plt(functions.address[callers]) & (
            dispatches | (value != Value.SLOT)
        )
        return bool(
            ((callees >= 0) & (callees < first)).all()
            and not functions.is_fragment[callees].any()
            and not is_odd_stub.any()
            and not self._among(callers[dispatches])[self._maybe_fragments[:, 0]].any()
        )
