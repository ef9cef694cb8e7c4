"""Pseudo probes for tests: the flags that make them, and sections written by hand."""

import hashlib
import struct

from kit.elf import Elf, uleb
from kit.profiles import CLANG

PROBE_FLAGS = ("-g", "-fpseudo-probe-for-profiling", "-funique-internal-linkage-names")
CLANG_WITH_PROBES = (*CLANG[:2], *PROBE_FLAGS)


def guid(name):
    return hashlib.md5(name.encode()).digest()[:8]


def sleb(value):
    if -64 <= value < 64:
        return bytes([value & 0x7F])
    return bytes([value & 0x7F | 0x80]) + sleb(value >> 7)


def descriptor(name, checksum):
    return guid(name) + struct.pack("<Q", checksum) + uleb(len(name)) + name.encode()


def probe(number, distance, kind=0, discriminator=0):
    flags = 0x80 | kind | 0x40 * bool(discriminator)
    rest = uleb(discriminator) if discriminator else b""
    return uleb(number) + bytes([flags]) + sleb(distance) + rest


def sentinel(symbol):
    return b"\0\x20" + guid(symbol)


def body(name, probes, inlined=()):
    """`inlined` has pairs of a call's id and a body."""
    calls = b"".join(uleb(site) + callee for site, callee in inlined)
    return guid(name) + uleb(len(probes)) + uleb(len(inlined)) + b"".join(probes) + calls


DESCRIPTORS = descriptor("f", 7) + descriptor("g", 2**63)
TREES = body("f", [probe(1, 0), probe(3, 9, kind=2)], [(2, body("g", [probe(1, -5, 0, 4)]))])
TREES += body("f", [sentinel("f.cold"), probe(4, 2)])


def with_probes(trees=TREES, descriptors=DESCRIPTORS):
    """A program with `f` at 0x1000 and `f.cold` at 0x1020."""
    elf = Elf()
    elf.code(bytes(64))
    elf.symbol("f", 0x1000, 32)
    elf.symbol("f.cold", 0x1020, 32)
    elf.section(".pseudo_probe", trees)
    elf.section(".pseudo_probe_desc", descriptors)
    return elf
