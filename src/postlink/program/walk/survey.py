"""Walks all the code of a linked file: each function's frame, and every way out of it.

One walk tells of new functions, of code that functions share, and of callees that never return.
So the functions concerned are walked again, until nothing changes.
"""

from collections import defaultdict

import numpy as np

from postlink.arch import architecture_of
from postlink.arch.instructions import check_overlap, iter_batches
from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    distinct,
    join_records,
    pick,
)
from postlink.core.progress import counting
from postlink.core.threads import ordered_map
from postlink.dwarf.frame_info import FrameInfo
from postlink.objfile.elf import ElfFile
from postlink.program.walk.batch import Batch
from postlink.program.walk.extents import Extents
from postlink.program.walk.linkage import Holds, Linkage
from postlink.program.walk.patches import patches_from
from postlink.program.walk.pointers import Halves, stored_pointers
from postlink.program.walk.terms import (
    EXIT,
    HIGH_HALF,
    LOW_HALF,
    REFERENCE,
    Finding,
    Trait,
    Value,
)

_OUTLINED = "OUTLINED_FUNCTION"
MOST_ROUNDS = 100
_MOST_BORROWED = 64
_NEVER_RETURN = (
    *("abort", "exit", "_exit", "_Exit", "quick_exit", "pthread_exit", "longjmp", "siglongjmp"),
    *("__longjmp_chk", "__assert_fail", "__stack_chk_fail", "__cxa_throw", "__cxa_rethrow"),
    *("_Unwind_Resume", "_ZSt9terminatev"),
)


class Survey:
    """Finds the first functions; `walk` does the rest.

    `compiled`: where a compiler says that a function with a fixed frame starts.

    `patches` and `replacements` say how the program changes its own code; see `patches.py`.
    """

    def __init__(
        self,
        file: ElfFile,
        frames: FrameInfo,
        compiled: Addresses,
        starts: Addresses,
        patches: Array,
        replacements: Array,
    ) -> None:
        self.file, self.frames, self._compiled = file, frames, compiled
        self.arch = architecture_of(file)
        self.linkage, self.catalog = Linkage(file, self.arch), self.arch.catalog()
        code = self.catalog.translate(
            replacements["address"], replacements["size"], np.ones(len(replacements), bool)
        )
        patches = np.append(patches, patches_from(replacements, code, self.arch.registers.stack))
        self.patches = patches[np.argsort(patches["site"], kind="stable")]
        self.unsupported = code.unsupported
        self.is_patched = len(patches) > 0
        self.pointers = stored_pointers(file, self.linkage)
        self.functions = Extents(self.arch, self.linkage, frames)
        self.exits, self.references = np.zeros(0, EXIT), np.zeros(0, REFERENCE)
        self.depth, self.findings = np.zeros(0, np.int64), np.zeros(0, np.uint8)
        self.is_walked, self.is_outlined, self.is_noreturn = np.zeros((3, 0), bool)
        # What the walks have found so far, which is joined only at the end.
        self._references, self._formed = [self.references], np.zeros(0, np.uint64)
        self._borrowed: dict[int, list[int]] = defaultdict(list)
        self._maybe_fragments = np.zeros((0, 2), np.int64)
        self._find_first_functions(starts)

    def walk(self) -> None:
        pending = np.flatnonzero(~self.functions.is_fragment)
        for _ in range(MOST_ROUNDS):
            if len(pending) == 0:
                break
            self._walk(pending)
            pending = self._learn(pending)
        self.references, self._references = join_records(self._references), []
        # What an outlined function does to the stack pointer was judged in its callers.
        self.findings[self.is_outlined] &= np.uint8(Finding.RETURNS | Finding.UNDECODED)
        self.findings[pending] |= np.uint8(Finding.UNDECODED)

    def pieces(self, function: int) -> list[int]:
        """The function itself, its fragments, and the functions that it jumps into."""
        more = (self.functions.fragments.get(function, []), self._borrowed.get(function, []))
        return [function, *more[0], *more[1]]

    def never_returns(self, node: int) -> bool:
        """For any node of a call graph, which numbers its functions as this does."""
        return node < len(self.is_noreturn) and bool(self.is_noreturn[node])

    def constant_arguments(self, calls: Array) -> list[list[int | None]]:
        """For each of these `exits`, what its argument registers hold; None if no constant."""
        batch = distinct(calls["function"]).astype(np.int64)
        return Batch(self, batch).constant_arguments(self._traits(batch), calls)

    def formed(self) -> Array:
        """The `references` that are an address which code forms."""
        return self.references.compress(self.references["value"] == Value.CONSTANT)

    def whole_references(self) -> Array:
        """All but the halves of addresses."""
        return self.references.compress(self.references["value"] < LOW_HALF)

    def halves(self) -> tuple[Halves, Halves]:
        """The high and the low halves of addresses. A high one is the least that it can become."""
        high, low = (self.references[self.references["value"] == v] for v in (HIGH_HALF, LOW_HALF))
        least = high["number"] - np.uint64(-self.arch.least_low_half)
        highs = Halves(high["function"].astype(np.int64), least)
        return highs, Halves(low["function"].astype(np.int64), low["number"])

    def _find_first_functions(self, starts: Addresses) -> None:
        functions, linkage = self.functions, self.linkage
        if self.file.is_stripped:
            self._maybe_fragments = functions.attach_nameless_fragments(
                self.frames, self.arch.pushed_by_call
            )
            functions.add(functions.calls_from_unknown_code())
        resolvers = self.file.code_addresses(linkage.value[linkage.holds == Holds.CHOICE])
        functions.add(np.concatenate([starts, resolvers, self._compiled]))
        exported = linkage.symbols.address[linkage.symbols.section > 0]
        functions.add(functions.likely_starts(np.append(self.pointers.value, exported)))
        self._grow()

    def _grow(self) -> None:
        """Make room for the functions that were added."""
        names = self.functions.names[len(self.depth) :]
        is_outlined = np.zeros(len(names), bool)
        if _OUTLINED.encode() in self.file.symbols.names.data:
            is_outlined[:] = [name.startswith(_OUTLINED) for name in names]
        self.is_outlined = np.append(self.is_outlined, is_outlined)
        self.is_noreturn = np.pad(self.is_noreturn, (0, len(names)))
        self.depth = np.pad(self.depth, (0, len(names)))
        self.findings = np.pad(self.findings, (0, len(names)))
        self.is_walked = np.pad(self.is_walked, (0, len(names)))
        rows = self._to_no_function()
        self.exits["callee"][rows] = self.functions.starting_at(self.exits["number"][rows])

    def _traits(self, functions: Indices) -> Array:
        frames, is_sized = self.frames, self.functions.is_sized[functions]
        is_fixed = self._start_at(np.append(self._compiled, frames.address[frames.is_fixed]))
        is_fixed = is_fixed[functions]
        catches = self._start_at(frames.address[frames.catches])[functions]
        # Arm keeps landing pads in tables of its own, which are not read.
        catches |= any(section.size for section in self.file.sections_named(".ARM.extab"))
        traits = is_sized * Trait.SIZED | is_fixed * Trait.FIXED
        # A module has no call-frame information, and its callees' code is not here to be seen.
        in_module = is_sized & self.file.is_relocatable
        has_frame_info = self._start_at(frames.address)[functions]
        traits |= (is_fixed | in_module | has_frame_info) * Trait.DESCRIBED
        return np.array(traits | catches * Trait.CATCHES, np.uint8)

    def _start_at(self, addresses: Addresses) -> Mask:
        """Which functions do."""
        return self._among(self.functions.starting_at(addresses))

    def _among(self, functions: Indices) -> Mask:
        chosen = np.zeros(len(self.functions) + 1, bool)  # The last is for -1.
        chosen[functions] = True
        return chosen[:-1]

    def _walk(self, pending: Indices) -> None:
        check_overlap(self.file, self.functions.size[self.ranges(pending)[0]])
        traits, sizes = self._traits(pending), self.functions.size[pending]
        self.exits = self.exits.compress(~self._among(pending)[self.exits["function"]])
        exits = [self.exits]
        formed, batches = [self._formed], list(iter_batches(sizes))
        label = "Following code again" if self.is_walked.any() else "Following the code"
        walks = ordered_map(lambda rows: Batch(self, pending[rows]).walk(traits[rows]), batches)
        for found in counting(label, walks, len(batches)):
            # Copied, since malloc would keep what another thread allocated for that thread.
            exits.append(found.exits.copy())
            self._references.append(join_records(found.references))
            formed.append(found.formed)
            self.unsupported = self.unsupported or found.unsupported
        self.exits, self._formed = join_records(exits), distinct(np.concatenate(formed))
        self.is_walked[pending] = True

    def ranges(self, batch: Indices) -> tuple[Indices, Indices, Indices]:
        """The `pieces` of all these functions, how many each has, and how many are its own."""
        counts, own = np.ones((2, len(batch)), np.int64)
        fragments, borrowed, more = self.functions.fragments, self._borrowed, []
        for row, function in enumerate(batch.tolist() if fragments or borrowed else ()):
            if function in fragments or function in borrowed:
                pieces = self.pieces(function)
                more += pieces[1:]
                counts[row], own[row] = len(pieces), len(pieces) - len(borrowed.get(function, ()))
        after = np.repeat(np.arange(1, len(batch) + 1), counts - 1)
        return np.insert(batch, after, more), counts, own

    def _learn(self, walked: Indices) -> Indices:
        """Act on what the last walk found, and return the functions to walk next."""
        functions = self.functions
        self._drop_false_falls()
        exits = self.exits
        callees, rows = exits["callee"].copy(), self._to_no_function()
        rows = rows[self._among(walked)[exits["function"][rows]]]
        is_jump = exits["is_jump"][rows]
        again, strays = self._borrow(exits.take(rows[is_jump]))
        again += self._adopt_cold_parts(callees[~exits["is_jump"]])
        called = distinct(exits["number"][rows[~is_jump]])
        functions.add(np.concatenate([called, strays, functions.likely_starts(self._formed)]))
        self._grow()
        is_wanted = ~functions.is_fragment | self._among(callees)
        chosen = [np.array(again, int), np.flatnonzero(is_wanted & ~self.is_walked), self._misled()]
        return distinct(np.concatenate(chosen))

    def _drop_false_falls(self) -> None:
        """Compiled code runs off its end only on paths that cannot happen."""
        is_false = self.exits["falls"].copy()
        is_false[is_false] = self._start_at(self._compiled)[self.exits["function"][is_false]]
        if is_false.any():
            self.exits = self.exits.compress(~is_false)

    def _to_no_function(self) -> Indices:
        """The exits whose target is a constant, but not known to start a function."""
        rows = np.flatnonzero(self.exits["callee"] < 0)
        return rows.compress(self.exits["value"][rows] == Value.CONSTANT)

    def _borrow(self, jumps: Array) -> tuple[list[int], Addresses]:
        """A function that jumps into the middle of another takes in that one's code.

        Returns those functions, and the targets that must become functions of their own.
        """
        holders = self.functions.containing(jumps["number"])
        holders[self.linkage.in_plt(jumps["number"])] = -1
        added = set()
        for row in np.flatnonzero(holders >= 0).tolist():
            function, holder = int(jumps["function"][row]), int(holders[row])
            if (function, holder) in added:
                continue
            if holder in self.pieces(function) or len(self._borrowed[function]) >= _MOST_BORROWED:
                holders[row] = -1
            else:
                self._borrowed[function].append(holder)
                added.add((function, holder))
        return [function for function, _ in added], jumps["number"][holders < 0]

    def _adopt_cold_parts(self, called: Indices) -> list[int]:
        """In a stripped file, a cold part may be reached only through a switch's table."""
        pairs, self._maybe_fragments = self._maybe_fragments, self._maybe_fragments[:0]
        pairs = pairs[
            (self.findings[pairs[:, 0]] & Finding.DISPATCHES > 0)
            & ~self._among(called)[pairs[:, 1]]
        ]
        for function, piece in pairs.tolist():
            self.functions.fragments[function].append(piece)
        return list(pairs[:, 0].tolist())

    def _misled(self) -> Indices:
        """Note the functions that never return. Returns the callers that may have been misled."""
        exits, callees = self.exits, self.exits["callee"]
        never = self.is_walked & (self.findings & Finding.RETURNS == 0)
        jumps = exits.compress(exits["is_jump"] & (exits["value"] == Value.CONSTANT))
        never[jumps["function"][~pick(self.is_noreturn, jumps["callee"])]] = False
        never[self._stubs_that_never_return()] = True
        new = never & ~self.is_noreturn
        self.is_noreturn |= new
        callers = exits["function"][pick(new, callees)]
        return np.array(callers[self._may_be_misled()[callers]])

    def _may_be_misled(self) -> Mask:
        """Which functions are walked again when a callee turns out never to return."""
        exits = self.exits
        has_doubt = self._among(exits["function"][exits["falls"] | exits["in_register"]])
        return np.array(has_doubt | (self.findings > Finding.RETURNS))

    def _stubs_that_never_return(self) -> Indices:
        symbols = self.linkage.symbols
        exits = self.exits.compress(self.exits["value"] == Value.SLOT)
        exits = exits[self.linkage.in_plt(self.functions.address[exits["function"]])]
        holds, rows = self.linkage.read(exits["number"])
        wanted = np.concatenate([symbols.rows_named(name) for name in _NEVER_RETURN])
        return np.array(exits["function"][(holds == Holds.IMPORT) & np.isin(rows, wanted)])
