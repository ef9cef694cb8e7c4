"""Walks all the code of a linked file: each function's frame, and every way out of it.

One walk tells of new functions, of code that functions share, and of callees that never return.
So the functions concerned are walked again, until nothing changes.
"""

from collections import defaultdict
from typing import Literal, NamedTuple

import numpy as np

from postlink.arch import architecture_of
from postlink.arch.catalog import Extension, Translation
from postlink.arch.flow import Flow
from postlink.arch.instructions import check_overlap, iter_batches
from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    distinct,
    find_sorted,
    group_starts,
    join_records,
    owners,
    pick,
    spread,
)
from postlink.core.progress import counting
from postlink.core.threads import ordered_map
from postlink.dwarf.frame_info import FrameInfo
from postlink.objfile.elf import ElfFile
from postlink.program.control_flow import DIRECT
from postlink.program.walk._interpreter import Interpreter
from postlink.program.walk._walker import Walker
from postlink.program.walk.extents import Extents
from postlink.program.walk.linkage import Holds, Linkage
from postlink.program.walk.patches import is_feature_test, patches_from
from postlink.program.walk.pointers import Halves, stored_pointers
from postlink.program.walk.terms import FALL, Finding, Trait, Value, unpack

#: A call, or a jump out of a function. `depth` is how much of the caller's frame stays in use.
#: `value` and `number` are what is known of the target; a register may have held it.
#: `may_call` marks a jump that a return address may have been put in place for.
#: `address` is that of the instruction. `callee` is the function at a constant target, or -1; only
#: the survey keeps it up to date.
EXIT = np.dtype(
    [
        ("function", np.int32),
        ("is_jump", bool),
        ("falls", bool),
        ("in_register", bool),
        ("may_call", bool),
        ("value", np.uint8),
        ("callee", np.int32),
        ("depth", np.int64),
        ("number", np.uint64),
        ("address", np.uint64),
    ],
    align=True,
)
#: An address that a function forms, or a slot that it loads; or a half of an address.
REFERENCE = np.dtype(
    [("function", np.int32), ("value", np.uint8), ("number", np.uint64)], align=True
)
_LOW_HALF, _HIGH_HALF = len(Value), len(Value) + 1
_WAY_OUT = FALL - 1

_SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")
_OUTLINED = "OUTLINED_FUNCTION"
MOST_ROUNDS = 100
_MOST_BORROWED = 64
_NEVER_RETURN = (
    *("abort", "exit", "_exit", "_Exit", "quick_exit", "pthread_exit", "longjmp", "siglongjmp"),
    *("__longjmp_chk", "__assert_fail", "__stack_chk_fail", "__cxa_throw", "__cxa_rethrow"),
    *("_Unwind_Resume", "_ZSt9terminatev"),
)


class _Batch(NamedTuple):
    """Functions that are ready to be walked."""

    code: Translation
    cpu: Interpreter
    walker: Walker
    first_range: Indices
    own: Array
    #: The function of each range of the code.
    owner: Indices
    patches: Array
    patched: Indices


class _Found(NamedTuple):
    exits: Array
    references: list[Array]
    #: The places in code whose address is formed.
    formed: Addresses
    unsupported: Extension | None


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
        self._patches = patches[np.argsort(patches["site"], kind="stable")]
        self.unsupported = code.unsupported
        self.is_patched = len(patches) > 0
        self.pointers = stored_pointers(file, self.linkage)
        self.functions = Extents(self.arch, self.linkage, frames)
        self.exits, self.references = np.zeros(0, EXIT), np.zeros(0, REFERENCE)
        self.depth, self.findings = np.zeros(0, np.int64), np.zeros(0, np.uint8)
        self.is_walked, self.is_outlined, self._never_returns = np.zeros((3, 0), bool)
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

    def never_returns(self, function: int) -> bool:
        return function < len(self._never_returns) and bool(self._never_returns[function])

    def constant_arguments(self, calls: Array) -> list[list[int | None]]:
        """For each of these `exits`, what its argument registers hold; None if no constant."""
        batch = distinct(calls["function"]).astype(np.int64)
        ready = self._prepare(batch)
        registers, rows = ready.walker.keep_registers(), ready.code.instructions
        ready.walker.walk(ready.first_range, ready.own, self._traits(batch))
        found = []
        for function, address in calls[["function", "address"]].tolist():
            row = np.argmax((rows.address == address) & (ready.owner[rows.owner] == function))
            kinds, numbers = unpack(registers[row, list(self.arch.registers.arguments)])
            found.append(np.where(kinds == Value.CONSTANT, numbers, np.array(None)).tolist())
        return found

    def halves(self) -> tuple[Halves, Halves]:
        """The high and the low halves of addresses. A high one is the least that it can become."""
        high, low = (
            self.references[self.references["value"] == v] for v in (_HIGH_HALF, _LOW_HALF)
        )
        least = high["number"] - np.uint64(-self.arch.least_low_half)
        return Halves(high["function"].astype(np.int64), least), Halves(
            low["function"].astype(np.int64), low["number"]
        )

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
        self._never_returns = np.pad(self._never_returns, (0, len(names)))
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
        check_overlap(self.file, self.functions.size[self._ranges(pending)[0]])
        traits, sizes = self._traits(pending), self.functions.size[pending]
        self.exits = self.exits.compress(~self._among(pending)[self.exits["function"]])
        exits = [self.exits]
        formed, batches = [self._formed], list(iter_batches(sizes))
        label = "Following code again" if self.is_walked.any() else "Following the code"
        walks = ordered_map(lambda rows: self._walk_batch(pending[rows], traits[rows]), batches)
        for found in counting(label, walks, len(batches)):
            # Copied, since malloc would keep what another thread allocated for that thread.
            exits.append(found.exits.copy())
            self._references.append(join_records(found.references))
            formed.append(found.formed)
            self.unsupported = self.unsupported or found.unsupported
        self.exits, self._formed = join_records(exits), distinct(np.concatenate(formed))
        self.is_walked[pending] = True

    def _walk_batch(self, batch: Indices, traits: Array) -> _Found:
        """Runs beside other batches, so it changes only what is known of its own functions."""
        code, cpu, walker, first_range, own, owner, patches, patched = self._prepare(batch)
        self.depth[batch], self.findings[batch] = walker.walk(first_range, own, traits)
        formers, values = cpu.references.finish().reshape(-1, 2).T
        whole = _references(batch[formers], *unpack(values))
        exits = self._exits(code, owner, *walker.exits())
        if len(patches):
            # Such a test comes straight back, and the site's patches say to where.
            is_test = (exits["value"] == Value.CONSTANT) & is_feature_test(
                self.file, exits["number"]
            )
            exits = exits[~(is_test & np.isin(exits["address"], patches["site"]))]
            more = self._patched_exits(
                patches, owner[code.instructions.owner[patched]], *walker.patches()
            )
            exits = np.append(exits, more)
        exits["callee"] = self.functions.starting_at(exits["number"])
        exits["callee"][exits["value"] != Value.CONSTANT] = -1
        formed = whole["number"][whole["value"] == Value.CONSTANT]
        formed = distinct(formed[self.file.is_code(formed)])
        return _Found(exits, [whole, *self._halves(code, owner)], formed, code.unsupported)

    def _ranges(self, batch: Indices) -> tuple[Indices, Indices, Indices]:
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

    def _prepare(self, batch: Indices) -> _Batch:
        functions = self.functions
        ranges, counts, own = self._ranges(batch)
        outlined = self._outlined_for(ranges)
        everything = np.append(ranges, outlined)
        code = self.catalog.translate(
            functions.address[everything],
            functions.size[everything],
            functions.is_sized[everything],
        )
        rows = code.instructions
        absolute = self.linkage.is_position_dependent and self.arch.has_absolute_operands

        branches = np.flatnonzero(rows.having(Flow.CALL, Flow.JUMP))
        callees = functions.starting_at(rows.target[branches])
        never_returns, outlined_at = np.zeros(len(rows), np.uint8), np.full(len(rows), -1, np.int32)
        never_returns[branches] = pick(self._never_returns, callees)
        outlined_at[branches] = pick(
            rows.first[len(ranges) : -1], find_sorted(outlined, callees), -1
        )
        cpu = Interpreter(
            code,
            self.arch.registers,
            self.file.address_size,
            self._lowest_address(),
            absolute,
            self.linkage.bounds,
        )
        patches, patched = self._patches_of(rows.address)
        jumps = patches["target"] * (patches["flow"] == Flow.JUMP)
        first_patch = np.zeros(len(rows) + 1, np.int64)
        if len(patches):
            first_patch = group_starts(np.bincount(patched, minlength=len(rows)))
        walker = Walker(cpu, code, never_returns, outlined_at, first_patch, jumps)
        owner = np.append(batch[owners(counts)], outlined)
        return _Batch(code, cpu, walker, group_starts(counts), own, owner, patches, patched)

    def _patches_of(self, addresses: Addresses) -> tuple[Array, Indices]:
        """The patches at these instructions, in their order, and the row of each."""
        sites = self._patches["site"]
        rows = np.flatnonzero(find_sorted(sites, addresses if len(sites) else sites) >= 0)
        begin, end = (np.searchsorted(sites, addresses[rows], side) for side in _SIDES)
        return self._patches[spread(begin, end - begin)], rows[owners(end - begin)]

    def _patched_exits(
        self, patches: Array, owner: Indices, depth: Array, followed: Array
    ) -> Array:
        """Add what patches do to their functions' frames, and return their ways out."""
        flow, is_reached = patches["flow"], depth >= 0
        depth = depth + patches["growth"]
        np.maximum.at(self.depth, owner[is_reached], depth[is_reached])
        self.findings[owner[is_reached & (flow == Flow.INVALID)]] |= np.uint8(Finding.ALLOCA)
        returns = np.isin(flow, (Flow.RETURN, Flow.INDIRECT_JUMP))
        self.findings[owner[is_reached & returns]] |= np.uint8(Finding.RETURNS)
        is_direct = np.isin(flow, (Flow.CALL, Flow.JUMP))
        exits = np.zeros(len(patches), EXIT)
        exits["function"], exits["may_call"], exits["address"] = owner, True, patches["site"]
        exits["is_jump"] = np.isin(flow, (Flow.JUMP, Flow.INDIRECT_JUMP))
        exits["depth"] = np.maximum(depth - self.arch.pushed_by_call * exits["is_jump"], 0)
        exits["value"] = np.where(is_direct, Value.CONSTANT, Value.UNKNOWN)
        exits["number"] = np.where(is_direct, patches["target"], patches["site"])
        leaves = is_direct | np.isin(flow, (Flow.INDIRECT_CALL, Flow.INDIRECT_JUMP))
        return np.array(exits[leaves & is_reached & ~followed])

    def _outlined_for(self, ranges: Indices) -> Indices:
        """The outlined functions that these use, and that those use, in order."""
        found = np.zeros(0, np.int64)
        while len(ranges) and self.is_outlined.any():
            rows = self.arch.decode(self.functions.address[ranges], self.functions.size[ranges])
            callees = self.functions.starting_at(rows.target[rows.having(Flow.CALL, Flow.JUMP)])
            ranges = np.setdiff1d(callees[pick(self.is_outlined, callees)], found)
            found = np.union1d(found, ranges)
        return found

    def _lowest_address(self) -> int:
        """Smaller numbers are taken for plain numbers. In firmware the vector table lies there."""
        return max(min(s.address for s in self.file.sections if s.is_loaded), 8)

    def _exits(
        self, code: Translation, owner: Indices, kind: Array, depth: Array, value: Array
    ) -> Array:
        rows = code.instructions
        leaving, falling = np.flatnonzero(kind & _WAY_OUT > 0), np.flatnonzero(kind & FALL > 0)
        both = np.concatenate([leaving, falling])
        exits = np.zeros(len(both), EXIT)
        exits["function"] = owner[np.searchsorted(rows.first, both, "right") - 1]
        exits["depth"], exits["is_jump"] = depth[both], kind[both] & _WAY_OUT != Flow.CALL
        exits["address"] = rows.address[both]
        left, fell = exits[: len(leaving)], exits[len(leaving) :]
        left["value"], left["number"] = unpack(value[leaving])
        is_direct = np.isin(rows.flow[leaving], DIRECT)
        left["in_register"] = ~is_direct & (code.operand[leaving] == 0)
        inner_calls = np.flatnonzero(rows.having(Flow.CALL) & (kind[:-1] == 0))
        with_subroutines = owner[np.searchsorted(rows.first, inner_calls, "right") - 1]
        left["may_call"] = np.isin(left["function"], with_subroutines)
        left["may_call"] |= rows.flow[leaving] == Flow.RETURN
        fell["value"], fell["is_jump"], fell["falls"] = Value.CONSTANT, True, True
        fell["number"] = rows.address[falling] + rows.size[falling]
        is_constant = exits["value"] == Value.CONSTANT
        exits["number"][is_constant] = self.file.code_addresses(exits["number"][is_constant])
        return exits

    def _halves(self, code: Translation, owner: Indices) -> list[Array]:
        found = []
        for value, field in ((_LOW_HALF, "low_half"), (_HIGH_HALF, "high_half")):
            if (self.catalog.shapes[field] < 0).all():
                continue
            bits = self.catalog.shapes[field][code.shape]
            rows = np.flatnonzero(bits >= 0)
            numbers = bits[rows].astype(np.uint64) + code.operand[rows]  # adrp's is its operand.
            found.append(_references(owner[code.instructions.owner[rows]], value, numbers))
        return found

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
        never[jumps["function"][~pick(self._never_returns, jumps["callee"])]] = False
        never[self._stubs_that_never_return()] = True
        new = never & ~self._never_returns
        self._never_returns |= new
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


def _references(functions: Indices, values: Array | int, numbers: Array) -> Array:
    references = np.zeros(len(functions), REFERENCE)
    references["function"], references["value"], references["number"] = functions, values, numbers
    return references
