"""Edits a kernel's bytes by address, and moves its functions as a rewriter would."""

import struct

import iced_x86

import postlink
from postlink.program.binary import image_of

TRAP = b"\xcc"


class Editor:
    def __init__(self, path):
        self.data = bytearray(path.read_bytes())
        self.file = image_of(postlink.open(path)).file

    def address(self, symbol):
        return self.file.symbols.address_of(symbol)

    def extent(self, function):
        row = self.file.symbols.defined(function)
        start = int(self.file.symbols.address[row])
        return start, start + int(self.file.symbols.size[row])

    def _offset(self, address):
        return next(
            s.file_offset + address - s.address
            for s in self.file.sections
            if s.is_loaded and 0 <= address - s.address < s.size
        )

    def read(self, address, size):
        offset = self._offset(address)
        return bytes(self.data[offset : offset + size])

    def write(self, address, content):
        offset = self._offset(address)
        self.data[offset : offset + len(content)] = content

    def add(self, address, amount):
        """Add to the 32-bit field at an address."""
        (value,) = struct.unpack("<I", self.read(address, 4))
        self.write(address, struct.pack("<I", (value + amount) % 2**32))

    def point(self, field, target):
        """Make a relative 32-bit field point to `target`."""
        self.write(field, struct.pack("<i", target - field))

    def save(self, path):
        path.write_bytes(self.data)
        return path

    def filler(self, size):
        """The address of `size` unused bytes in `.text`."""
        text = self.file.section_named(".text")
        offset = self.data.index(
            TRAP * (size + 128), text.file_offset, text.file_offset + text.size
        )
        return (text.address + offset - text.file_offset + 64) & ~15

    def move(self, function, keep_entry=True):
        """Copy a function into the filler, destroy its body, and return the move.

        With `keep_entry`, endbr64 and the call to __fentry__ stay, and a jump follows them.
        """
        start, end = self.extent(function)
        if keep_entry:
            start += 9 if self.read(start, 4) == b"\xf3\x0f\x1e\xfa" else 5
        new = self.filler(end - start)
        body = bytearray(self.read(start, end - start))
        decoder = iced_x86.Decoder(64, bytes(body), ip=start)
        for instruction in decoder:
            fields = decoder.get_constant_offsets(instruction)
            if instruction.is_ip_rel_memory_operand:
                offset, size = fields.displacement_offset, fields.displacement_size
            elif instruction.near_branch_target and not (
                start <= instruction.near_branch_target < end
            ):
                offset, size = fields.immediate_offset, fields.immediate_size
            else:
                continue
            assert size == 4, f"{function} has a short jump out of itself"
            offset += instruction.ip - start
            (distance,) = struct.unpack_from("<i", body, offset)
            struct.pack_into("<i", body, offset, distance - (new - start))
        self.write(new, body)
        self.write(start, (b"\xe9" + struct.pack("<i", new - start - 5)).ljust(end - start, TRAP))
        return start, end, new


def write_map(path, moves):
    path.write_text("".join(f"{start:#x} {end:#x} {new:#x}\n" for start, end, new in moves))
    return path
