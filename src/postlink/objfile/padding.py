"""Where a function ends, if all that is known is where the next symbol starts.

function | filler | the nameless body of a weak function that was overridden | filler | next
"""

import re

import numpy as np

from postlink.core.arrays import Addresses, Indices, Mask, at_every_byte
from postlink.objfile.base import Machine, ObjectFile, Section

_X86_NOPS = "2e0f1f840000000000 0f1f840000000000 0f1f8000000000 0f1f440000 0f1f4000 0f1f00 90"
_X86_CALL, _X86_ENDBR = 0xE8, 0xFA1E0FF3
_ARM64_NOP, _ARM64_RETURN, _ARM64_BTI = 0xD503201F, 0xD65F03C0, 0xD503245F
_ARM64_BRANCH = 0b000101  # The top six bits.


def _backwards(code: str) -> bytes:
    return re.escape(bytes.fromhex(code)[::-1])


#: These match the code read backwards. On x86 a filler's first byte must not be the distance of a
#: short jump, and one int3 after a return or a jump is the function's own: it stops speculation.
_FILLER = {
    Machine.X86_64: re.compile(
        rb"(?:(?:(?:%b)\x66*|\xcc{2,}(?!\xc3|[\xe0-\xe7]\xff))(?!\xeb[^\xeb]))*"
        % b"|".join(map(_backwards, _X86_NOPS.split()))
    ),
    Machine.AARCH64: re.compile(rb"(?:%b|\0{4})*" % _ARM64_NOP.to_bytes(4, "big")),
}


def trimmed_sizes(
    file: ObjectFile, starts: Addresses, sizes: Addresses, fentry: int | None
) -> Addresses:
    """`fentry` is the address of `__fentry__`. A symbol that is all filler keeps its size."""
    result, numbers = sizes.copy(), file.section_at(starts)
    if file.machine not in _FILLER:
        return result
    for number in np.unique(numbers[numbers >= 0]).tolist():
        section, rows = file.sections[number], np.flatnonzero((numbers == number) & (sizes > 0))
        first = (starts[rows] - np.uint64(section.address)).astype(np.int64)
        ends = _ends(file, section, first, first + sizes[rows].astype(np.int64), fentry)
        result[rows] = np.where(ends > first, (ends - first).astype(np.uint64), sizes[rows])
    return result


def _ends(
    file: ObjectFile, section: Section, starts: Indices, ends: Indices, fentry: int | None
) -> Indices:
    code = bytes(file.content(section))
    if file.machine == Machine.AARCH64:
        entries = _arm64_entries(code)
    else:
        entries = _x86_entries(code, None if fentry is None else fentry - section.address)
    following = np.append(entries, len(code))
    ends = np.minimum(ends, following[np.searchsorted(entries, starts, "right")])
    backwards, match = code[::-1], _FILLER[Machine(file.machine)].match
    spans = zip((len(code) - ends).tolist(), (len(code) - starts).tolist(), strict=True)
    found = (match(backwards, *span) for span in spans)
    trimmed: Indices = ends - np.array([len(each[0]) if each else 0 for each in found], np.int64)
    return trimmed


def _x86_entries(code: bytes, fentry: int | None) -> Indices:
    """A traced function begins `[endbr64;] call __fentry__`."""
    if fentry is None or abs(fentry) >> 31 or len(code) < 8:
        return np.zeros(0, np.int64)
    words = at_every_byte(code, "<i4")
    calls = np.flatnonzero(np.frombuffer(code, np.uint8)[:-4] == _X86_CALL)
    calls = calls[calls + 5 + words[calls + 1] == fentry]
    has_endbr = words[np.maximum(calls - 4, 0)].view("<u4") == _X86_ENDBR
    entries: Indices = calls - 4 * (has_endbr & (calls >= 4))
    return entries


def _arm64_entries(code: bytes) -> Indices:
    """ftrace's room is two nops before a function and two at its start, after any `bti c`."""
    words = np.frombuffer(code, "<u4", len(code) // 4)
    is_nop: Mask = words == _ARM64_NOP
    leaves = np.flatnonzero((words == _ARM64_RETURN) | (words >> 26 == _ARM64_BRANCH))
    entries = (leaves | 1) + 1  # The nops are aligned to two words.
    entries = entries[entries + 5 < len(words)]
    second = entries + 2 + (words[entries + 2] == _ARM64_BTI)
    found = is_nop[entries] & is_nop[entries + 1] & is_nop[second] & is_nop[second + 1]
    found &= ~is_nop[second + 2]  # More of them align a loop in assembly.
    offsets: Indices = 4 * np.unique(entries[found])
    return offsets
