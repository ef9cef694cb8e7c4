"""Writes kallsyms in each of its layouts, and puts one into the small kernel."""

import struct

from kit.small_kernel import build_kernel, strip
from kit.tools import run

LAYOUTS = ("6.1", "6.12", "7")
_PAIRS = {1: b"__", 2: b"fi", 200: b"ller_"}  # Tokens of several characters.
_ROOM = 16384


def _padded(data, alignment):
    return data + bytes(-len(data) % alignment)


def encode(symbols, layout, at, absolute_per_cpu=False):
    """The table of (address, letter, name) triples, for the address `at`."""
    alignment = 4 if layout == "7" else 8
    names, markers = b"", b""
    for number, (_, letter, name) in enumerate(symbols):
        if number % 256 == 0:
            markers += struct.pack("<I", len(names))
        text = (letter + name).encode()
        for token, pair in _PAIRS.items():
            text = text.replace(pair, bytes([token]))
        size = len(text)
        names += bytes([size] if size < 128 else [size & 127 | 128, size >> 7]) + text
    tokens, index = b"", b""
    for token in range(256):
        index += struct.pack("<H", len(tokens))
        tokens += _PAIRS.get(token, bytes([token]) if 32 < token < 127 else b"") + b"\0"
    count, order = struct.pack("<I", len(symbols)), bytes(range(1, 4)) * len(symbols)

    def join(*parts):
        return b"".join(_padded(part, alignment) for part in parts)

    head = join(count, names, markers, tokens, index)
    base = min(address for address, letter, _ in symbols if letter != "A")
    if layout == "7":
        values = [address - (at + len(head) + 4 * n) for n, (address, *_) in enumerate(symbols)]
    elif absolute_per_cpu:
        values = [a if letter == "A" else base - 1 - a for a, letter, _ in symbols]
    else:
        values = [address - base for address, *_ in symbols]
    offsets, stored_base = struct.pack(f"<{len(values)}i", *values), struct.pack("<Q", base)
    if layout == "6.1":
        return join(offsets, stored_base, count, names, markers, order, tokens, index)
    return head + join(offsets, *([] if layout == "7" else [stored_base]), order)


def kernel_with_kallsyms(folder, layout):
    """The small kernel, and a stripped copy. Fillers bring its symbols past one marker."""
    fillers = "".join(f"filler_{number}: .byte 0\n" for number in range(300))
    room = f'.section .rodata\n{fillers}.p2align 3\nroom: .ascii "the room"\n.skip {_ROOM - 8}'
    vmlinux = build_kernel(folder, room)
    rows = map(str.split, run("x86_64-linux-gnu-nm", "-n", vmlinux).stdout.splitlines())
    symbols = [(int(a, 16), letter, name) for a, letter, name in rows if letter not in "aA"]
    at = next(address for address, _, name in symbols if name == "room")
    stripped = strip(vmlinux, folder)[0]
    table = encode(symbols, layout, at).ljust(_ROOM, b"\0")
    stripped.write_bytes(stripped.read_bytes().replace(b"the room".ljust(_ROOM, b"\0"), table))
    return vmlinux, stripped


def arm64_image(link_address=0xFFFF800080000000):
    """An Image with one function and one bug, whose kallsyms has no base until it is relocated."""
    places = {"_text": 0, "_stext": 0x40, "start": 0x40, "_etext": 0x50, "_data": 0x4000}
    places |= {f"filler_{number}": 0x50 for number in range(300)}
    places |= {"__alt_instructions": 0x3000, "__alt_instructions_end": 0x3000}
    places |= {"__start___bug_table": 0x4010, "__stop___bug_table": 0x401C, "_end": 0x5000}
    symbols = sorted((offset, "T", name) for name, offset in places.items())
    image = bytearray(0x4020)
    image[0x38:0x3C] = b"ARMd"
    image[0x40:0x58] = struct.pack("<4I8s", 0xD503201F, 0xD4210000, 0xD65F03C0, 0, b"main.c")
    table = encode(symbols, "6.12", 0x100)
    image[0x100 : 0x100 + len(table)] = table
    struct.pack_into("<6Q", image, 0x3800, *[link_address + 0x4000, 1027, link_address + 0x40] * 2)
    struct.pack_into("<iiHH", image, 0x4010, 0x44 - 0x4010, 0x50 - 0x4014, 9, 0)
    return bytes(image)
