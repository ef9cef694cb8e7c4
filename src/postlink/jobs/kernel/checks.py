"""What must hold in each table. A check yields the addresses at fault, and what is wrong there."""

from collections.abc import Callable, Iterator
from typing import TypeAlias, cast

import numpy as np

from postlink.arch.flow import Flow
from postlink.arch.patch_sites import holds
from postlink.arch.x86_64 import opcodes
from postlink.arch.x86_64.patch_sites import LOCK_PREFIXES, TRAMPOLINE_SIGNATURE, branches_at
from postlink.core.arrays import Addresses, Mask, find_sorted, pick, run_heads
from postlink.core.table import Column
from postlink.jobs.kernel.code import KernelCode
from postlink.objfile.base import ObjectFile
from postlink.tables.kernel import bugs, orc
from postlink.tables.kernel.entries import KernelReading
from postlink.tables.kernel.landmarks import addresses_named, rows_with_prefix
from postlink.tables.kernel.static_calls import KEY_PREFIX, TRAMPOLINE_PREFIX

Faults: TypeAlias = Iterator[tuple[Addresses, str]]

# Link order goes back and forth between sections thousands of times. Damage does a few times.
_MOST_DESCENTS_OF_A_SORTED_TABLE = 100


def _repeated(sites: Addresses) -> Faults:
    ordered = np.sort(sites)
    yield ordered[~run_heads(ordered)], "the site is listed twice"


def _descents(sites: Addresses) -> Addresses:
    return sites[1:][sites[1:] < sites[:-1]]


def _unlisted(code: KernelCode, reading: KernelReading, needed: Mask, what: str) -> Faults:
    """Completeness, where `needed` chooses among the branches of the code."""
    yield np.setdiff1d(code.branches.site[needed], reading.sites), f"this {what} is not listed"


def _instructions(code: KernelCode, sites: Addresses, addresses: Addresses, what: str) -> Faults:
    yield sites[~code.file.is_code(addresses)], f"the {what} is not in executable code"
    yield sites[code.is_inside_instruction(addresses)], f"the {what} is inside an instruction"


def _by_name(file: ObjectFile, prefix: str) -> dict[str, int]:
    rows, symbols = rows_with_prefix(file, prefix).tolist(), file.symbols
    return {symbols.names[row].removeprefix(prefix): symbols.address.item(row) for row in rows}


def _trampolines_of(file: ObjectFile, keys: Column) -> Addresses:
    """The trampoline of each key, or 0."""
    trampolines = _by_name(file, TRAMPOLINE_PREFIX)
    return pick(np.array([trampolines.get(name, 0) for name in keys.names], np.uint64), keys.values)


def check_static_calls(code: KernelCode, reading: KernelReading) -> Faults:
    sites, found = reading.sites, branches_at(code.file, reading.sites)
    is_branch, tail = found.flow != Flow.PLAIN, reading.table["tail"]
    own = _trampolines_of(code.file, reading.table.column("key"))
    yield from _repeated(sites)
    yield sites[~is_branch], "there is no call or jump at the site"
    yield sites[is_branch & ((found.flow == Flow.CALL) == tail)], "the tail flag is wrong"
    yield sites[is_branch & (found.target != own)], "the branch is not to the key's trampoline"
    yield from _check_trampolines(code)
    needed = np.isin(code.branches.target, code.trampolines)
    yield from _unlisted(code, reading, needed, "branch to a trampoline")


def _check_trampolines(code: KernelCode) -> Faults:
    file = code.file
    named, keys = _by_name(file, TRAMPOLINE_PREFIX), _by_name(file, KEY_PREFIX)
    pairs = np.array([(at, keys[name]) for name, at in named.items() if name in keys], np.uint64)
    trampolines, key_addresses = pairs.reshape(-1, 2).T
    targets, known = file.read_integers(key_addresses, 8)
    known &= file.is_code(trampolines)
    trampolines, targets = trampolines[known], targets[known]
    found = branches_at(file, trampolines)
    returns = code.is_return(found) | holds(file, trampolines, opcodes.RET)
    right = np.where(targets == 0, returns, (found.flow == Flow.JUMP) & (found.target == targets))
    yield trampolines[~right], "the trampoline does not go to its key's initial target"
    signed = holds(file, trampolines + np.uint64(opcodes.NEAR_SIZE), TRAMPOLINE_SIGNATURE)
    if signed.any():  # Older kernels sign none.
        yield trampolines[~signed], "the trampoline's signature is missing"


def check_trampoline_keys(code: KernelCode, reading: KernelReading) -> Faults:
    own = _trampolines_of(code.file, reading.table.column("key"))
    wrong = (reading.sites != own) | code.file.is_code(reading.table["key_address"])
    yield reading.sites[wrong], "this is not the trampoline of the entry's key"


def check_orc(code: KernelCode, reading: KernelReading) -> Faults:
    file, sites, table = code.file, reading.sites, reading.table
    in_code = file.is_code(sites) | file.is_code(sites - np.uint64(1))
    yield sites[~in_code], "the address is not in executable code"
    for name in ("type", "sp_register", "bp_register"):
        column = table.column(name)
        unknown = np.array([text.startswith("unknown") for text in column.names])
        yield sites[unknown[column.values]], f"the state's {name.replace('_', ' ')} is unknown"
    if not file.is_relocatable:  # The loader sorts a module's tables.
        states = cast("orc.OrcReading", reading).state_numbers
        hidden = (sites[:-1] == sites[1:]) & (states[:-1] != 0) & (states[:-1] != states[1:])
        yield _descents(sites), "the address is lower than the one before it"
        yield sites[:-1][hidden], "the state is hidden by another at the same address"


def check_jump_labels(code: KernelCode, reading: KernelReading) -> Faults:
    file, sites, table = code.file, reading.sites, reading.table
    targets, keys = table["target"], table["key_address"]
    is_nop, is_jump, astray = code.patch_sites.jump_labels(sites, targets)
    enabled = table.column("initially_enabled")
    disagrees = enabled.has_value() & np.where(enabled.values ^ table["likely"], is_nop, is_jump)
    is_data = (file.section_at(keys) >= 0) | table.column("key").has_value()
    yield from _repeated(sites)
    yield sites[~(is_nop | is_jump)], "there is no nop or jump at the site"
    yield from _instructions(code, sites, targets, "target")
    yield sites[is_jump & astray], "the jump does not go to the target"
    yield sites[is_nop & astray], "a jump of this size cannot reach the target"
    yield sites[disagrees], "the instruction disagrees with the key's initial value"
    yield sites[~is_data | file.is_code(keys)], "the key is not in the data"


def check_exceptions(code: KernelCode, reading: KernelReading) -> Faults:
    file, sites = code.file, reading.sites
    yield from _repeated(sites)
    yield from _instructions(code, sites, sites, "site")
    yield from _instructions(code, sites, reading.table["fixup"], "fixup")
    sorted_at_boot, _ = file.read_integers(addresses_named(file, "main_extable_sort_needed"), 4)
    if not file.is_relocatable and not sorted_at_boot.any():
        yield _descents(sites), "the site is lower than the one before it"


def check_bugs(code: KernelCode, reading: KernelReading) -> Faults:
    file, sites, entries = code.file, reading.sites, reading.entries
    traps = holds(file, sites, code.patch_sites.bug)
    if "format" in entries:
        traps |= (entries["flags"] & bugs.HAS_ARGUMENTS != 0) & file.is_code(sites)
    yield from _repeated(sites)
    yield sites[~traps], "there is no trap at the site"
    if "file" in entries:
        named = bugs.is_source_file(reading.table.column("file"))
        yield sites[~named], "the file name is not a string that names a file"


def check_alternatives(code: KernelCode, reading: KernelReading) -> Faults:
    sites, table = reading.sites, reading.table
    lengths, replacement_lengths = table["length"], table["replacement_length"]
    distinct, which = np.unique(sites, return_inverse=True)
    longest = np.zeros(len(distinct), np.uint8)  # Nested alternatives share the longest's room.
    np.maximum.at(longest, which, lengths)
    replaced = replacement_lengths > 0
    yield from _instructions(code, sites, sites, "site")
    yield from _instructions(code, sites[replaced], table["replacement"][replaced], "replacement")
    yield sites[lengths == 0], "the site's length is 0"
    yield sites[replacement_lengths > longest[which]], "the replacement is longer than the site"


def check_paravirt(code: KernelCode, reading: KernelReading) -> Faults:
    sites, size = reading.sites, opcodes.CALL_THROUGH_RIP_SIZE
    is_call = holds(code.file, sites, opcodes.CALL_THROUGH_RIP)
    yield sites[~is_call], "there is no indirect call at the site"
    yield sites[reading.table["length"] != size], f"the site's length is not {size}"


def check_pci_fixups(code: KernelCode, reading: KernelReading) -> Faults:
    file, sites = code.file, reading.sites
    starts = file.functions.starting_at(sites) >= 0 if code.has_symbols else file.is_code(sites)
    yield sites[~starts], "the hook is not the start of a function"


def check_smp_locks(code: KernelCode, reading: KernelReading) -> Faults:
    locked = holds(code.file, reading.sites, *LOCK_PREFIXES)
    yield reading.sites[~locked], "there is no lock prefix at the site"


def true_sites(code: KernelCode, sites: Addresses, is_right: Mask) -> Mask:
    """`is_right`, but for bytes that only look like the branch, inside another instruction."""
    if not code.has_symbols:
        return is_right
    return is_right & (find_sorted(code.branches.site, sites) >= 0)


def check_retpoline_sites(code: KernelCode, reading: KernelReading) -> Faults:
    sites = reading.sites
    right = true_sites(code, sites, code.is_retpoline(branches_at(code.file, sites)))
    yield from _repeated(sites)
    yield sites[~right], "there is no branch to an indirect thunk at the site"
    if code.has_symbols:
        needed = code.is_retpoline(code.branches)
        yield from _unlisted(code, reading, needed, "branch to an indirect thunk")


def check_return_sites(code: KernelCode, reading: KernelReading) -> Faults:
    sites = reading.sites
    right = true_sites(code, sites, code.is_return(branches_at(code.file, sites)))
    yield from _repeated(sites)
    yield sites[~right], "there is no jump to the return thunk at the site"


def check_call_sites(code: KernelCode, reading: KernelReading) -> Faults:
    sites = reading.sites
    right = true_sites(code, sites, code.patch_sites.is_call(sites))
    yield from _repeated(sites)
    yield sites[~right], "there is no direct call at the site"


def check_endbr_seals(code: KernelCode, reading: KernelReading) -> Faults:
    sites = reading.sites
    yield from _repeated(sites)
    yield sites[~holds(code.file, sites, opcodes.ENDBR64)], "there is no endbr64 at the site"


def check_mcount(code: KernelCode, reading: KernelReading) -> Faults:
    file, sites, patching = code.file, reading.sites, code.patch_sites
    if (callee := patching.ftrace_callee) is None:
        right = holds(file, sites, patching.nop)
        if not right.any():  # Builds with -pg call _mcount instead.
            right = patching.is_call(sites)
        yield sites[~right], "there is no nop or call at the site"
        return
    found = branches_at(file, sites)
    right = (found.flow == Flow.CALL) & code.goes_to(found, addresses_named(file, callee))
    if not right.any():  # Some builds turn all the calls into nops.
        right = holds(file, sites, patching.nop)
    yield sites[~right], f"there is no call to {callee} at the site"
    descents = _descents(sites)
    if not file.is_relocatable and len(descents) <= _MOST_DESCENTS_OF_A_SORTED_TABLE:
        yield descents, "the site is lower than the one before it"


CHECKS: dict[str, Callable[[KernelCode, KernelReading], Faults]] = {
    "static_calls": check_static_calls,
    "trampoline_keys": check_trampoline_keys,
    "orc": check_orc,
    "jump_labels": check_jump_labels,
    "exceptions": check_exceptions,
    "bugs": check_bugs,
    "alternatives": check_alternatives,
    "paravirt": check_paravirt,
    "pci_fixups": check_pci_fixups,
    "smp_locks": check_smp_locks,
    "retpoline_sites": check_retpoline_sites,
    "return_sites": check_return_sites,
    "call_sites": check_call_sites,
    "endbr_seals": check_endbr_seals,
    "mcount": check_mcount,
}
