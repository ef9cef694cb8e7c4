"""Writes unsigned LEB128, which protobuf calls a varint. `Cursor.uleb` reads it."""

from collections.abc import Iterable

from postlink.core.arrays import LARGEST_U64


def ulebs(numbers: Iterable[int]) -> bytes:
    """Readers hold 64 bits, so a larger number is written as the largest that they can."""
    encoded = bytearray()
    for number in numbers:
        rest = number if number < LARGEST_U64 else LARGEST_U64
        while rest >= 0x80:
            encoded.append(rest & 0x7F | 0x80)
            rest >>= 7
        encoded.append(rest)
    return bytes(encoded)
