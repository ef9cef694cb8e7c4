"""Small ELF files with one table each."""

from kit.block_map import NEW_TYPE, Block, Record
from kit.elf import COMPRESSED, NOTE, RELOCATABLE, Elf, uleb

FRAMES = b"".join(Elf().pack("A", 0x1000 + n) + uleb(n) for n in range(100))


def compressed(path, stream, size=None, codec=2):
    elf = Elf()
    elf.code(bytes(100))
    header = elf.pack("IIAA", codec, 0, len(FRAMES) if size is None else size, 1)
    elf.section(".stack_sizes", header + stream, flags=COMPRESSED)
    return elf.write(path)


def small_object(relocation=1):
    elf = Elf(type=RELOCATABLE)
    elf.code(bytes(16), address=0)
    symbol = elf.symbol("f", 4, 8)
    record = Record([(0, [Block(0, 0, 8)])]).encode(elf)
    elf.relocate(elf.section(".llvm_bb_addr_map", record, type=NEW_TYPE), 3, relocation, symbol)
    elf.section(".note", elf.pack("III", 4, 4, 3) + b"GNU\0abcd", type=NOTE)
    return elf
