"""Rebuilds the tables that a rewriter such as BOLT leaves stale, from the code itself."""

from collections import Counter

import numpy as np

from postlink.arch.flow import Flow
from postlink.arch.x86_64.opcodes import INT3
from postlink.arch.x86_64.patch_sites import PADDED_BRANCH, NearBranches, padded_branches
from postlink.core.arrays import Addresses, Mask, run_heads
from postlink.core.errors import AbsentError, UnsupportedError, warn
from postlink.core.files import PathLike
from postlink.core.suffixes import split_from
from postlink.core.wording import counted, option
from postlink.jobs.kernel.code import KernelCode
from postlink.jobs.kernel.patches import Patch, read_for_rewriting, replacing, write_patched
from postlink.jobs.kernel.readings import Readings
from postlink.jobs.kernel.verify import find_violations
from postlink.objfile.base import ObjectFile
from postlink.program.binary import Binary, image_of
from postlink.tables.kernel.entries import KernelReading
from postlink.tables.kernel.memory import describe_place, places_before, places_of

TABLES = ("retpoline_sites", "return_sites", "call_sites")
_DECOY_SIZE = PADDED_BRANCH.itemsize
_MARGIN = 64  # Traps to leave on each side of the decoys.


def repair_kernel(binary: Binary, output: PathLike) -> dict[str, int]:
    """Write a copy of vmlinux with true return, retpoline and call sites.

    Returns how many entries of each table were replaced.
    """
    file, readings = image_of(binary).file, read_for_rewriting(binary, output)
    code = KernelCode(file)
    if not code.has_symbols:
        cause = f"cannot locate the thunks without symbols; give {option('--system-map')}"
        raise AbsentError(cause, file.name)
    for name in TABLES:
        if name in readings.errors:
            raise readings.errors[name]
    tables = {name: readings.tables[name] for name in TABLES if name in readings.tables}
    if not tables:
        raise AbsentError(f"nothing to repair: there is none of {', '.join(TABLES)}", file.name)

    patches, counts, decoys = [], {}, _Decoys(file)
    for name, reading in tables.items():
        sites = _true_sites(code, name, reading, decoys)
        counts[name] = int((sites != reading.sites).sum())
        if counts[name]:
            patches.append(replacing(reading.entries, reading.entries.encoded({"site": sites})))
    others = Readings(
        {n: r for n, r in readings.tables.items() if n not in TABLES}, readings.errors
    )
    remaining = Counter(find_violations(code, others)["table"])
    write_patched(file, patches + decoys.patches, output)
    for name, count in remaining.items():
        warn(f"{output}: {name} is not repaired, and has {counted(count, 'violation')}")
    return counts


def _true_sites(
    code: KernelCode, name: str, reading: KernelReading, decoys: "_Decoys"
) -> Addresses:
    """The table's entries, where the slots of stale ones go to branches that it lacks."""
    sites = reading.sites.copy()
    allowed, wanted = _branches_for(code, name)
    order = np.argsort(sites, kind="stable")
    stale = ~np.isin(sites, allowed.site)
    stale[order] |= ~run_heads(sites[order])  # A site that is patched twice makes the kernel warn.
    free = np.flatnonzero(stale)

    missing = np.setdiff1d(wanted.site, sites)
    optional = _never_listed(code.file, missing, sites) & (name != "retpoline_sites")
    if (required := int((~optional).sum())) > len(free):
        example = describe_place(code.file, int(missing[~optional][0]))
        cause = (
            f"cannot repair {name}: it has {len(free):,} stale entries to reuse and cannot grow, "
            f"but {required:,} branches need one, the first at {example}"
        )
        raise UnsupportedError(cause, code.file.name)
    if len(left_out := missing[optional][len(free) - required :]):
        example = describe_place(code.file, int(left_out[0]))
        warn(
            f"{code.file.name}: {name} has no room for {len(left_out):,} branches in functions "
            f"that it never listed, the first at {example}"
        )
    added = np.sort(np.concatenate([missing[~optional], missing[optional]])[: len(free)])
    spare = decoys.make(name, len(free) - len(added), wanted)
    sites[free] = np.concatenate([added, spare])
    return sites


def _branches_for(code: KernelCode, name: str) -> tuple[NearBranches, NearBranches]:
    """The branches that a table may list, and those that objtool would."""
    branches = code.branches
    if name != "call_sites":
        chosen = code.is_return(branches) if name == "return_sites" else code.is_retpoline(branches)
        return branches.take(chosen), branches.take(chosen)
    calls = branches.take(branches.flow == Flow.CALL)
    # Calls within a function only train the return predictor, and others have tables of their own.
    listed = code.file.functions.starting_at(calls.target) >= 0
    listed &= ~code.is_retpoline(calls) & ~code.goes_to(calls, code.trampolines)
    listed &= ~code.in_sections(calls.site, ".init.text", ".altinstr_replacement")
    return calls, calls.take(listed)


def _never_listed(file: ObjectFile, missing: Addresses, sites: Addresses) -> Mask:
    """Which are in a function without entries: a build keeps a few files from objtool."""
    functions = places_of(file, missing)[0]
    names = functions.to_numpy()
    split_off = np.array([name is None or split_from(name) is not None for name in names], bool)
    has_entries = np.isin(functions.values, places_before(file, sites)[0].values)
    never: Mask = ~has_entries & ~split_off
    return never


class _Decoys:
    """Branches that never run, written into the filler of `.text`, for entries with no site left.

    A table cannot shrink, as its bounds are compiled into the code, and the kernel warns of any
    entry that is not a branch still to be patched.
    """

    def __init__(self, file: ObjectFile) -> None:
        self.file = file
        self.patches: list[Patch] = []
        self._used_up_to = 0

    def make(self, name: str, count: int, examples: NearBranches) -> Addresses:
        if count == 0:
            return np.zeros(0, np.uint64)
        text, size = self.file.section_named(".text"), count * _DECOY_SIZE
        content = bytes(self.file.content(text)) if text else b""
        found = content.find(INT3 * (size + 2 * _MARGIN), self._used_up_to)
        if text is None or found < 0 or len(examples.site) == 0:
            cause = f"cannot repair {name}: {count:,} entries are left with nowhere safe to point"
            raise UnsupportedError(cause, self.file.name)
        offset = found + _MARGIN
        self._used_up_to = offset + size
        sites = np.arange(0, size, _DECOY_SIZE, dtype=np.uint64) + np.uint64(text.address + offset)
        code = padded_branches(sites, examples.target.min(), is_call=name != "return_sites")
        self.patches.append(Patch(text.file_offset + offset, code))
        return sites
