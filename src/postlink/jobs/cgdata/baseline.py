"""What merging a group will do to the size of a program, judged from its round-one binary.

Round two turns each function `f` of a kept group into a thunk that passes its constants to a
copy `f.Tgm`, and counts on the linker to fold the copies. Round one has done the same within each
module, and round two undoes that for every group that is not kept.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from postlink.arch import find_architecture
from postlink.arch.base import ThunkSizes
from postlink.core.arrays import Array
from postlink.core.errors import AbsentError, UnsupportedError, UsageError, warn
from postlink.core.names import encode
from postlink.core.suffixes import MERGED_SUFFIX, codegen_data_name
from postlink.dwarf.frame_info import read_frame_info
from postlink.jobs.cgdata.gather import target_of
from postlink.jobs.cgdata.groups import Groups, Verdict
from postlink.objfile.base import ObjectFile
from postlink.program.binary import Binary, image_of
from postlink.tables.cgdata.model import FunctionMap

#: A merged group has one more function, so one more entry in `.eh_frame` and its index.
_UNWIND_ENTRY = 28


class _Body(NamedTuple):
    size: int
    address: int
    has_exception_table: bool


@dataclass(frozen=True)
class Baseline:
    file: ObjectFile
    sizes: ThunkSizes
    #: By name, smallest first. Static functions may share a name.
    bodies: Mapping[bytes, list[_Body]]
    #: The `.Tgm` copies, under the names of their thunks.
    copies: Mapping[bytes, list[_Body]]


@dataclass(frozen=True)
class Prediction:
    """A row for each group. Bytes are of code, and leave out what outlining will change."""

    #: Distinct functions that the linker kept.
    live_bodies: Array
    #: If the group is merged, against leaving its functions as they were written.
    bytes_saved: Array
    #: For all groups as decided, against the baseline with its merges within modules.
    total_bytes_saved: int


def read_baseline(binary: Binary) -> Baseline:
    file = image_of(binary).file
    if file.is_relocatable or not file.code_size:
        raise UsageError("a baseline must be the linked program of round one", file.name)
    architecture = find_architecture(file)
    if file.format != "ELF" or not (architecture and architecture.thunk_sizes):
        cause = f"sizes are modelled for aarch64 and x86-64 ELF, not for {target_of(file)}"
        raise UnsupportedError(cause, file.name)
    if file.is_stripped:
        raise AbsentError("a baseline needs its symbols; give it before it is stripped", file.name)

    symbols, frames = file.symbols, read_frame_info(file)
    catching = set(frames.address[frames.may_catch].tolist())
    bodies: dict[bytes, list[_Body]] = defaultdict(list)
    copies: dict[bytes, list[_Body]] = defaultdict(list)
    rows = np.flatnonzero(symbols.is_function)
    for row in rows[np.argsort(symbols.size[rows], kind="stable")].tolist():
        name, address = symbols.names[row], symbols.address.item(row)
        body = _Body(symbols.size.item(row), address, address in catching)
        stable_name = encode(codegen_data_name(name.removesuffix(MERGED_SUFFIX)))
        (copies if name.endswith(MERGED_SUFFIX) else bodies)[stable_name].append(body)
    return Baseline(file, architecture.thunk_sizes, dict(bodies), dict(copies))


def predict(
    groups: Groups, baseline: Baseline, targets: Collection[str]
) -> tuple[Groups, Prediction]:
    """Of the groups that LLVM would keep, drop those that will not shrink the program."""
    _check_match(groups, baseline, targets)
    functions, starts = groups.functions, groups.starts.tolist()
    verdict = groups.verdict.copy()
    live_bodies, bytes_saved = np.zeros((2, len(verdict)), np.int64)
    folded = _folded_names(functions, baseline)
    total = 0
    for group, parameters in enumerate(groups.parameters.tolist()):
        name_ids = functions.function[starts[group] : starts[group + 1]].tolist()
        names = Counter(functions.names[n] for n in name_ids)
        sizes = _measure(names, parameters, baseline)
        live_bodies[group], bytes_saved[group] = sizes.live, sizes.apart - sizes.merged
        if verdict[group] == Verdict.KEPT:
            verdict[group] = sizes.verdict(is_folded=not folded.isdisjoint(names))
        total += sizes.now - (sizes.merged if verdict[group] == Verdict.KEPT else sizes.apart)
    if not (verdict == Verdict.KEPT).any():
        total = 0  # Without a map, round two merges within each module again.
    return replace(groups, verdict=verdict), Prediction(live_bodies, bytes_saved, total)


class _GroupSizes(NamedTuple):
    live: int
    has_exception_table: bool
    # Bytes of code: in the baseline, with no function merged, and with all merged.
    now: int
    apart: int
    merged: int

    def verdict(self, is_folded: bool) -> Verdict:
        if self.live < 2:
            return Verdict.TOO_FEW_LIVE_BODIES
        if self.has_exception_table:
            return Verdict.EXCEPTION_TABLE
        if is_folded:
            return Verdict.ALREADY_FOLDED
        saves_enough = self.apart - self.merged > _UNWIND_ENTRY
        return Verdict.KEPT if saves_enough else Verdict.SAVES_TOO_LITTLE


def _measure(names: Counter[bytes], parameters: int, baseline: Baseline) -> _GroupSizes:
    code = baseline.sizes
    # Each live function, and the code that does its work: its own, or else its copy.
    work: dict[_Body, _Body] = {}
    for name, entries in names.items():
        # If other functions have this name too, assume that ours are the smallest.
        its_copies = baseline.copies.get(name, [])[:entries]
        for place, body in enumerate(baseline.bodies.get(name, [])[:entries]):
            work[body] = its_copies[place] if place < len(its_copies) else body
    copies = {copy for body, copy in work.items() if copy != body}

    def room(size: int) -> int:
        return size + -size % code.alignment

    whole = [room(each.size) for each in work.values()]
    has_exception_table = any(each.has_exception_table for each in work.values())
    # lld folds no function that has an exception table. And copies that did not fold in round
    # one differ in something that the hash leaves out.
    remaining = len(work) if has_exception_table else max(len(copies), 1)
    thunks = len(work) * room(code.jump + code.argument * parameters)
    return _GroupSizes(
        len(work),
        has_exception_table,
        now=sum(room(each.size) for each in {*work, *copies}),
        apart=sum(whole),
        merged=thunks + sum(sorted(whole, reverse=True)[:remaining]),
    )


def _folded_names(functions: FunctionMap, baseline: Baseline) -> set[bytes]:
    """Functions that share their code with one whose hash or constants are different.

    The linker sees further than the hash: `vector<A*>`, `vector<B*>` and `vector<long>` fold, with
    all that they call. Merging some of them splits those up again, and their callers too.
    """
    first_variant: dict[int, tuple[int, bytes]] = {}
    shared = set()
    columns = (functions.function, functions.hash, functions.first_operand, functions.operand_count)
    for name, value, first, count in zip(*(column.tolist() for column in columns), strict=True):
        bodies = baseline.bodies.get(functions.names[name], [])
        if len(bodies) == 1:
            variant = value, functions.operand_hash[first : first + count].tobytes()
            if first_variant.setdefault(bodies[0].address, variant) != variant:
                shared.add(bodies[0].address)
    return {name for name, bodies in baseline.bodies.items() if bodies[0].address in shared}


def _check_match(groups: Groups, baseline: Baseline, targets: Collection[str]) -> None:
    name, target = baseline.file.name, target_of(baseline.file)
    if targets and target not in targets:
        raise UsageError(f"the baseline is {target}, but the inputs are {', '.join(targets)}", name)
    wanted = {groups.functions.names[n] for n in np.unique(groups.functions.function).tolist()}
    found = len(wanted & baseline.bodies.keys())
    if wanted and not found:
        raise UsageError("the baseline has none of the inputs' functions", name)
    if found < len(wanted) / 3:  # Unrelated programs share main and a few library templates.
        warn(
            f"{name}: it has only {found:,} of the inputs' {len(wanted):,} functions; "
            "is it the program of round one?"
        )
    copies = [c for each in baseline.copies.values() for c in each if not c.has_exception_table]
    if len(set(copies)) == len(copies) > 1:
        warn(f"{name}: no merged function was folded; link both rounds with --icf=safe")
