"""Which functions of a linked ELF file have an exception table, going by `.eh_frame`."""

import numpy as np

from postlink.core.arrays import Addresses
from postlink.core.cursor import Cursor
from postlink.objfile.base import ObjectFile

_LONG_LENGTH = 0xFFFFFFFF
# A pointer's encoding has its width in the low three bits, then its sign, then its base.
_WIDTHS = {2: 2, 3: 4, 4: 8}
_SIGNED, _RELATIVE_TO_ITSELF = 0x08, 0x10


def functions_with_exception_tables(file: ObjectFile) -> Addresses:
    """Like lld, go by whether a function's common entry allows for a table."""
    starts = []
    for section in file.sections_named(".eh_frame"):
        cursor = file.cursor(section)
        encodings: dict[int, int] = {}  # Of the common entries that allow for a table.
        while not cursor.at_end():
            entry, length = cursor.position, cursor.uint32()
            length = cursor.fitting(cursor.uint64() if length == _LONG_LENGTH else length, 1)
            body = cursor.position
            if length == 0:
                continue
            if distance := cursor.uint32():
                if (encoding := encodings.get(body - distance)) is not None:
                    starts.append(_read_pointer(cursor, encoding, section.address))
            elif (encoding := _read_common_entry(cursor)) is not None:
                encodings[entry] = encoding
            cursor.seek(body + length)
    return np.array(starts, np.uint64)


def _read_common_entry(cursor: Cursor) -> int | None:
    """How function addresses are encoded, or None if there is no exception table."""
    version, augmentation = cursor.uint8(), cursor.string()
    if not (augmentation.startswith(b"z") and b"L" in augmentation):
        return None
    cursor.uleb()  # Code alignment.
    cursor.sleb()  # Data alignment.
    (cursor.uint8 if version == 1 else cursor.uleb)()  # Return address register.
    cursor.uleb()  # Size of what the letters announce.
    for letter in augmentation.decode("latin-1"):
        if letter == "R":
            return int(cursor.uint8())
        if letter == "P":
            _read_pointer(cursor, cursor.uint8(), 0)
        elif letter == "L":
            cursor.skip(1)
    return 0


def _read_pointer(cursor: Cursor, encoding: int, section_address: int) -> int:
    width = _WIDTHS.get(encoding & 7) if encoding & 7 else cursor.address_size
    if width is None:
        raise cursor.unsupported(f"unknown pointer encoding {encoding:#x}")
    place, value = section_address + cursor.position, cursor.unsigned(width)
    if encoding & _SIGNED and value >> (8 * width - 1):
        value -= 1 << 8 * width
    if encoding & 0x70 == _RELATIVE_TO_ITSELF:
        value += place
    return int(value % 2**64)
