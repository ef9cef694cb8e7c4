"""A tiny PIE to make up recordings of, and ways to look at what is read from them.

main: 0x1000 to 0x1040, with blocks 0, 1 and 5 of 16 bytes, and padding
leaf: 0x1040 to 0x1060, with one block
bare: 0x1060 to 0x1080, with no block map
then 32 bytes of code with no symbol

None of it decodes, so it contradicts no branch that a test makes up. Tests of the checks against
the code assemble their own.
"""

import struct

import postlink
from kit import elf
from kit.block_map import Block, Record, add_map
from kit.perf import Recording
from postlink.program.binary import image_of
from postlink.recordings.formats import open_recording
from postlink.recordings.reading import read_counts

BUILD_ID = bytes(range(1, 21))
BASE = 0x5555_0000_0000
LIBC = 0x7F00_0000_0000
KERNEL = 0xFFFF_FFFF_8100_0000
_NO_INSTRUCTION = b"\x06"  # `push es`, which x86-64 lacks.


def write_app(path, build_id=BUILD_ID, start=0x1000, symbols=()):
    file = elf.Elf(type=elf.SHARED)
    file.code(_NO_INSTRUCTION * 0xA0, start)
    for name, offset, size in [("main", 0, 0x40), ("leaf", 0x40, 0x20), ("bare", 0x60, 0x20)]:
        file.symbol(name, start + offset, size)
    for name in symbols:
        file.symbol(name, start, type=elf.NOTYPE)
    main = [Block(0, 0, 16), Block(1, 16, 16), Block(5, 32, 16)]
    add_map(file, [Record([(start, main)]), Record([(start + 0x40, [Block(0, 0, 32)])])])
    if build_id:
        note = struct.pack("<III4s", 4, len(build_id), 3, b"GNU") + build_id
        file.section(".note.gnu.build-id", note, type=elf.NOTE)
    return file.write(path)


def stack(*branches, base=BASE):
    """Branches of the app in the order that they ran, as a run-time stack."""
    return [(base + source, base + target) for source, target in reversed(branches)]


def busy(app, base=BASE, **options):
    """`main` calls `leaf`, which returns, and then `main` loops."""
    recording = Recording(**options).load(app, base).mmap("/lib/libc.so.6", LIBC, 0x10000)
    loop = stack((0x102E, 0x1010), (0x1014, 0x1040), (0x105F, 0x1019), (0x102E, 0x1010), base=base)
    return recording.sample(base + 0x1012, loop, times=3).sample(LIBC + 8)


def counted(binary, *paths, **options):
    with postlink.open(binary) as opened:
        return read_counts(image_of(opened).file, paths, **options)


def as_dict(columns):
    """Counts by their key."""
    *keys, counts = (column.tolist() for column in columns)
    return dict(zip(zip(*keys, strict=True) if keys[1:] else keys[0], counts, strict=True))


def samples_of(path):
    """Each sample's pid, ip and branches, as they are read and before any mapping."""
    found = []
    with open_recording(str(path)) as recording:
        for _, batch in recording.iter_batches():
            entries = zip(batch.source.tolist(), batch.target.tolist(), strict=True)
            heads = (batch.pid.tolist(), batch.ip.tolist(), batch.branch_count.tolist())
            for pid, ip, depth in zip(*heads, strict=True):
                found.append((pid, ip, [next(entries) for _ in range(depth)]))
    return found
