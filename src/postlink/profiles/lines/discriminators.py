"""What LLVM packs into a DWARF discriminator."""

from collections.abc import Callable

#: In the form that marks a call as a pseudo probe: the id is shorter, to leave room for a base.
_KEEPS_BASE = 1 << 28


def unpacker(is_flow_sensitive: bool) -> Callable[[int], tuple[int, int]]:
    """Flow-sensitive discriminators are kept whole."""
    return (lambda bits: (bits, 1)) if is_flow_sensitive else unpack


def probe_id(discriminator: int) -> int:
    return discriminator >> 3 & (0x1FFF if discriminator & _KEEPS_BASE else 0xFFFF)


def unpack(discriminator: int) -> tuple[int, int]:
    """The base that tells blocks of one line apart, and how many times the code was duplicated.

    An instruction of a loop that was unrolled eight times stands for eight runs of its line.
    """
    if discriminator & 7 == 7:  # The form that marks a call as a pseudo probe.
        keeps_base = discriminator & _KEEPS_BASE
        return (discriminator >> 16 & 7 if keeps_base else probe_id(discriminator)), 1
    base, rest = _take_part(discriminator)
    return base, _take_part(rest)[0] or 1


def _take_part(bits: int) -> tuple[int, int]:
    """The lowest part, which takes 1, 7 or 14 bits, and the bits above it."""
    if bits & 1:
        return 0, bits >> 1
    low = bits >> 1 & 0x1F
    if bits & 0x40:
        return bits >> 2 & 0xFE0 | low, bits >> 14
    return low, bits >> 7
