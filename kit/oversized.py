"""Small inputs that would take all memory or time, one or more for each limit.

Each takes a folder, writes its file there, and returns the arguments of a command that reads it.
"""

import gzip
import resource
import struct
import zlib

from kit import probes
from kit.elf import COMPRESSED, Elf, uleb
from kit.perf import Recording, record, zstd
from postlink.demo import PROGRAM

#: Each input, and the limit that must stop it.
INPUTS = {}
_ZEROS = 64 << 20


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))


def past(variable):
    def register(build):
        INPUTS[build] = f"POSTLINK_MAX_{variable}"
        return build

    return register


def saved(folder, data):
    (folder / "input").write_bytes(data)
    return folder / "input"


def program(code_size=64, name="f"):
    elf = Elf(entry=0x1000)
    elf.code(b"\x90" * (code_size - 1) + b"\xc3")
    elf.symbol(name, 0x1000, code_size)
    return elf


def with_copies(elf, section, count):
    """The file up to more headers for one section, and one such header."""
    data = bytearray(elf.build())
    headers_at, headers = struct.unpack_from("<Q12xH", data, 40)
    struct.pack_into("<H", data, 60, 0)  # The count is then in the first header.
    struct.pack_into("<Q", data, headers_at + 32, headers + count)
    return bytes(data), bytes(data[headers_at + 64 * section :][:64])


def repeating(folder, name, content, count, **fields):
    elf = program()
    start, header = with_copies(elf, elf.section(name, content, **fields), count)
    return saved(folder, start + header * count)


def zeros_declaring(size, pieces):
    return struct.pack("<IIQQ", 2, 0, size, 1) + zstd.compress(bytes(_ZEROS)) * pieces


def member_header(name, size):
    return f"{name + '/':48}{size:<10}`\n".encode()


@past("INFLATED_FILE_BYTES")
def zstd_file_of_16_gigabytes(folder):
    return "inspect", saved(folder, zstd.compress(bytes(_ZEROS)) * 256)


@past("INFLATED_FILE_BYTES")
def gzip_file_of_16_gigabytes(folder):
    return "inspect", saved(folder, gzip.compress(bytes(_ZEROS)) * 256)


@past("SECTION_BYTES")
def section_of_16_gigabytes(folder):
    content = zeros_declaring(256 * _ZEROS, 256)
    return "dump", "stack_sizes", repeating(folder, ".stack_sizes", content, 0, flags=COMPRESSED)


@past("EXPANSION")
def twenty_sections_of_a_gigabyte(folder):
    content = zeros_declaring(16 * _ZEROS, 16)
    return "dump", "stack_sizes", repeating(folder, ".stack_sizes", content, 19, flags=COMPRESSED)


@past("EXPANSION")
def sections_that_share_their_bytes(folder):
    return "inspect", repeating(folder, ".stack_sizes", bytes(900_000), 20_000)


@past("EXPANSION")
def sections_that_share_a_long_name(folder):
    return "inspect", repeating(folder, "x" * 1_000_000, b"", 20_000)


@past("EXPANSION")
def symbols_that_share_a_long_name(folder):
    elf = program(50_000, name="x" * 1_000_000)
    table, names = elf._symbol_sections()
    table.data += b"".join(elf.pack("IBBHQQ", n, 0x12, 0, 1, 0x1000 + n, 1) for n in range(40_000))
    elf._symbol_sections = lambda: [table, names]
    return "dump", "functions", saved(folder, elf.build())


@past("EXPANSION")
def functions_that_share_their_code(folder):
    elf = program(1_000_000)
    for n in range(1, 20_000):
        elf.symbol(f"f{n}", 0x1000 + n, 1_000_000 - n)
    return "stack", saved(folder, elf.build())


@past("SECTIONS")
def five_million_sections(folder):
    elf = program()
    start, header = with_copies(elf, elf.section(".empty"), 5_000_000)
    packed = zstd.compress(start) + zstd.compress(header * 100_000) * 50
    return "inspect", saved(folder, packed)


@past("MEMBERS")
def a_million_members(folder):
    member = Elf().build()
    members = zstd.compress((member_header("a.o", len(member)) + member) * 10_000)
    return "inspect", saved(folder, zstd.compress(b"!<arch>\n") + members * 100)


def compressed_recording(folder, recording, times):
    frame = record(81, zstd.compress(b"".join(recording.records)))
    return saved(folder, Recording(records=[frame] * times).build())


@past("MAPPINGS")
def thirty_million_mappings(folder):
    recording = Recording(fields=0)
    for _ in range(10_000):
        recording.mmap("/lib", 0x1000, 0x1000)
    return "hot", PROGRAM, compressed_recording(folder, recording, 3000)


@past("MAPPINGS")
def thirty_million_build_ids(folder):
    entries = [record(67, n.to_bytes(28, "little") + b"/lib\0\0\0\0") for n in range(10_000)]
    return "hot", PROGRAM, compressed_recording(folder, Recording(records=entries), 3000)


@past("RECORDING_INFLATION")
def recording_of_ten_gigabytes(folder):
    recording = Recording(records=[record(68, bytes(60_000))] * 1000)
    return "hot", PROGRAM, compressed_recording(folder, recording, 170)


@past("RESPONSE_FILES")
def response_files_that_double(folder):
    for n in range(40):
        (folder / f"{n}").write_text(f"@{folder}/{n + 1}\n" * 2)
    (folder / "40").write_text("--stack-sizes")
    return "readobj", f"@{folder}/0"


def with_inlined_calls(depth, count=1, name=b"g"):
    """A function with `count` inlined calls, each `depth` deep. Their name is stored once."""
    size = depth * count + 1
    elf = program(size)
    # A unit, a function and an inlined call, each with children, an address, a size and a name.
    layouts = b"".join(
        bytes([code, tag, 1, 0x11, 0x01, 0x12, 0x06, 0x03, 0x0E, 0, 0])
        for code, tag in enumerate((0x11, 0x2E, 0x1D), 1)
    )
    entries = [elf.pack("BAII", code, 0x1000, size, 0) for code in (1, 2)]
    for start in range(0x1000, 0x1000 + depth * count, depth):
        entries += [elf.pack("BAII", 3, start + n, depth - n, 0) for n in range(depth)]
        entries.append(bytes(depth))
    unit = elf.pack("HIB", 4, 0, 8) + b"".join(entries) + bytes(2)
    elf.section(".debug_abbrev", layouts + b"\0")
    elf.section(".debug_info", elf.pack("I", len(unit)) + unit)
    elf.section(".debug_str", name + b"\0")
    return elf.build()


@past("DWARF_DEPTH")
def calls_inlined_200_000_deep(folder):
    addresses = map(hex, range(0x1000, 0x1000 + 200_000, 100))
    return "lookup", saved(folder, with_inlined_calls(200_000)), *addresses


@past("DWARF_PASSES")
def calls_that_share_a_long_name(folder):
    path = saved(folder, with_inlined_calls(1, 10_000, b"x" * 1_000_000))
    return "lookup", path, *map(hex, range(0x1000, 0x1000 + 10_000))


@past("EXPANSION")
def probes_inlined_through_a_long_name(folder):
    name = "f" * 1000
    tree = probes.body(name, [probes.probe(1, 0)])
    for _ in range(1000):
        tree = probes.body(name, [], [(2, tree)])
    elf = probes.with_probes(tree, probes.descriptor(name, 1))
    return "dump", "probes", saved(folder, elf.build())


@past("PROFILE_DEPTH")
def profile_inlined_5_000_deep(folder):
    calls = b"".join(b" " * depth + b"1: f:1\n" for depth in range(1, 5000))
    return "profile", "merge", saved(folder, b"f:1:1\n" + calls), "-o", folder / "output"


@past("EXPANSION")
def profile_section_of_16_gigabytes(folder):
    """In LLVM's extensible binary format, whose header lists one compressed table of names."""
    packed = zlib.compress(bytes(_ZEROS))
    section = uleb(256 * _ZEROS) + uleb(len(packed)) + packed
    start = uleb(int.from_bytes(b"SPROF42\x04")) + uleb(103)
    header = struct.pack("<5Q", 1, 2, 1, len(start) + 40, len(section))
    return "profile", "merge", saved(folder, start + header + section), "-o", folder / "output"


def doubling_name(times, function="f"):
    """f(a, p<a, a>, p<p<a, a>, p<a, a>>, ...): each parameter has the one before it twice."""
    earlier = [f"S{digit}_" for digit in "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
    doubled = "".join(f"S0_I{each}{each}E" for each in earlier[:times])
    return f"_Z{len(function)}{function}1a1pIS_S_E{doubled}"


@past("DEMANGLED_BYTES")
def names_of_a_terabyte_each(folder):
    elf = program(1000)
    for n in range(1, 1000):
        elf.symbol(doubling_name(35, f"f{n}"), 0x1000 + n, 1)
    return "dump", "functions", saved(folder, elf.build())


@past("DEMANGLED_BYTES")
def a_type_nested_500_000_deep(folder):
    return "dump", "functions", saved(folder, program(name=f"_Z1f{'P' * 500_000}i").build())
