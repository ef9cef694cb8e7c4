"""Small profiles and layouts of every kind, made without postlink's writers."""

import struct

from kit.tools import run

TEXTS = {
    "lines": b"""main:900:10
 1: 10
 2.1: 194 g:150 ns::h(int, char):44
 2.1: vtables _ZTV1A:3 _ZTV1B:4\x20
 3: f:50
  1: 50
  65535: k:0
g:300:150
 1: 150
""",
    "probes": b"""main:900:10
 1: 10
 2: 194 g:150 h:44
 3: f.__uniq.1:5
  1: 5
  !CFGChecksum: 9
  !Attributes: 6
 !CFGChecksum: 18446744073709551615
f.__uniq.1:5:5
 1: 5
 !CFGChecksum: 9
""",
    "contexts": b"""[main:3 @ f:1.2 @ g]:900:10
 1: 10
 2: 194 h:44
 !CFGChecksum: 77
 !Attributes: 1
[g]:20:1
 1: 20
 !CFGChecksum: 77
[main]:20:1
 1: 20
 !CFGChecksum: 5
""",
}
LAYOUTS = {
    "fdata": b"1 main 10 1 f 0 2 30\n1 f 8 1 main 15 0 10\n",
    "no_lbr": b"no_lbr cpu-clock:\n1 main 10 30\n",
    "clusters": b"v1\nm a.c\nf main alias\nc 0 2\nc 1.1\nf g\nc 0\n",
    "hashes": b"v1\nf main\ng 0:100,1:100,2:0 1:100\nh 0:8A 1:4C 2:FF\n",
    "old clusters": b"!main\n!!0 2\n",
}


def converted(folder, text, *flags):
    """What llvm-profdata makes of a text profile."""
    source, result = folder / "source.txt", folder / "converted"
    source.write_bytes(text)
    keeping = f"--extbinary-write-vtable-type-prof={int(b'vtables' in text)}"
    run("llvm-profdata-22", "merge", "--sample", keeping, *flags, source, "-o", result)
    return result.read_bytes()


def extbinary_files(folder):
    for text in TEXTS.values():
        for flags in ([], ["--use-md5"], ["--compress-all-sections"]):
            yield converted(folder, text, "--extbinary", *flags)


def for_gcc(version):
    """main, entered 3 times: line 1.2 ran 70 times and called f; f, inlined at line 2, ran 5."""
    is_new = version == 3
    data = struct.pack("<3I", 0x67636461, version, 0)
    if is_new:
        data += struct.pack("<I6QI2Q", 0xA8000000, 75, 70, 3, 2, 1, 1, 10_000, 70, 1)
    data += struct.pack("<2I", 0xAA000000, 0) + struct.pack("<2I4s", 1, 4, b"a.c") * is_new
    data += struct.pack("<I", 3)
    for name in (b"\0", b"main\0", b"f\0"):
        data += struct.pack("<I", len(name)) + name + bytes(4 * is_new)
    data += struct.pack("<3IQ", 0xAC000000, 0, 1, 3) + bytes(8 * is_new)
    data += struct.pack("<3I2IQI2Q", 1, 1, 1, 1 << 16 | 2, 1, 70, 7, 2, 60)
    data += struct.pack("<4I2IQ", 2 << 16, 2, 1, 0, 1 << 16, 0, 5)
    return data + struct.pack("<3I", 0xAE000000, 0, 0)
