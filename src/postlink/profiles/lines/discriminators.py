"""What LLVM packs into a DWARF discriminator."""

from collections.abc import Callable

#: A call that is a pseudo probe has the three lowest bits set, and then the probe's id. If it keeps
#: a base too, that takes the id's top three bits.
_PROBE_MARK, _PROBE_MARK_BITS = 0b111, 3
_KEEPS_BASE = 1 << 28
_ID_MASK, _SHORT_ID_MASK = 0xFFFF, 0x1FFF
_BASE_SHIFT, _BASE_MASK = 16, 0b111
#: Any other has parts. From its lowest bit: a part of 0 is `1`, a short one `0 vvvvv 0`, and a
#: long one `0 vvvvv 1 vvvvvvv`.
_IS_ZERO, _IS_LONG = 1, 1 << 6
_LOW_MASK, _HIGH_MASK = 0x1F, 0xFE0
_SHORT_BITS, _LONG_BITS = 7, 14


def unpacker(is_flow_sensitive: bool) -> Callable[[int], tuple[int, int]]:
    """Flow-sensitive discriminators are kept whole."""
    return (lambda bits: (bits, 1)) if is_flow_sensitive else unpack


def probe_id(discriminator: int) -> int:
    mask = _SHORT_ID_MASK if discriminator & _KEEPS_BASE else _ID_MASK
    return discriminator >> _PROBE_MARK_BITS & mask


def unpack(discriminator: int) -> tuple[int, int]:
    """The base that tells blocks of one line apart, and how many times the code was duplicated.

    An instruction of a loop that was unrolled eight times stands for eight runs of its line.
    """
    if discriminator & _PROBE_MARK == _PROBE_MARK:
        kept_base = discriminator >> _BASE_SHIFT & _BASE_MASK
        return (kept_base if discriminator & _KEEPS_BASE else probe_id(discriminator)), 1
    base, rest = _take_part(discriminator)
    return base, _take_part(rest)[0] or 1


def _take_part(bits: int) -> tuple[int, int]:
    """The lowest part, and the bits above it."""
    if bits & _IS_ZERO:
        return 0, bits >> 1
    low = bits >> 1 & _LOW_MASK
    if bits & _IS_LONG:
        return bits >> 2 & _HIGH_MASK | low, bits >> _LONG_BITS
    return low, bits >> _SHORT_BITS
