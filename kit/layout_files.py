"""Small files of layouts and of BOLT, with one of each kind of record."""

import struct

from kit.elf import Elf

CLUSTERS = b"""# by another tool
v1
m a/b.c
f f g
p 1 3
c 0 3.1
c 2
g 0:10,3.1:7,2:3 2:3
h 0:AB 2:cd
t 0,0
f h
c 0
"""
FDATA = b"""boltedcollection
1 a\\ b/1 1f 0 [unknown] 0 2 30
4 f 8 3 [unknown] 7ff0 5
"""
SYMBOL_ORDER = b"# hot\nf\n\n g.cold \n"

_HASH = bytes(range(8))
BOLT_NOTE = b"".join(
    [
        struct.pack("<III", 5, 0, 1) + b"BOLT\0\0\0\0",
        b"\x01\x80\x20" + _HASH + b"\x03\x01",  # One function: three blocks, a second entry point.
        b"\x03\x02\x02",  # Three entries. Two have not moved, and the second is a branch.
        b"\x00" + _HASH + b"\x00" + b"\x04" + b"\x02\x1f" + _HASH + b"\x02",
        b"\x14",  # The second entry point.
        b"\x01\x1a\x00\x06\x01\x01\x00" + b"\x00" + _HASH + b"\x01",  # One cold fragment.
    ]
)


def with_bolt_note(note):
    elf = Elf()
    elf.code(bytes(64))
    elf.symbol("f", 0x1000, 32)
    elf.symbol("f.cold.0", 0x1020, 32)
    elf.section(".note.bolt_bat", note, type=1)
    return elf.build()
