"""Pseudo probes for tests: the flags that make them, and sections written by hand."""

import hashlib
import random
import re
import struct

from kit.corpus import call
from kit.elf import Elf, uleb
from kit.perf import Recording
from kit.profiles import CLANG, LIBC, SOURCES, base_of, instructions_of, walks
from kit.tools import need, run
from postlink.arch.flow import Flow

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


def compiled_with(program, profile=None):
    """The objects of a program from `profiles.build`, compiled again with a profile."""
    use = [f"-fprofile-sample-use={profile}"] if profile else []
    # Within one section, clang writes the probes of functions in an order that varies by run.
    flags = ("-O2", *PROBE_FLAGS, "-ffunction-sections", *use)
    run("clang++-22", *flags, "-c", *SOURCES, cwd=program.parent)
    return [program.with_name(name).with_suffix(".o").read_bytes() for name in SOURCES]


def walks_with_stacks(program, path, count=400, **options):
    """Parts of random walks as `perf script` text, each after the call stack at its end."""
    code, base, chance = instructions_of(program), base_of(program), random.Random(2)
    calls = code.having(Flow.CALL, Flow.INDIRECT_CALL)
    sites = code.address[calls]
    return_address = dict(zip(sites.tolist(), (sites + code.size[calls]).tolist(), strict=True))
    returns = set(code.address[code.having(Flow.RETURN)].tolist())

    def placed(address):
        return LIBC if address is None else base + address

    samples = [Recording().load(program, base).text()]
    for walk in walks(program, count, **options):
        newest = chance.randrange(len(walk))
        frames = [None]
        for source, _ in reversed(walk[newest:]):
            if source in return_address:
                frames.append(return_address[source])
            elif source in returns:
                frames.pop()
        stack = "".join(f"\t{placed(at):x}\n" for at in (walk[newest][1], *frames[::-1]))
        kept = walk[newest : newest + 8]
        branches = "".join(f" {placed(a):#x}/{placed(b):#x}/P/-/-/0 " for a, b in kept)
        samples.append(f"{stack}{branches}\n")
    path.write_text("\n".join(samples))
    return path


def as_text(recording, path):
    """The branches of a recording as `perf script` prints them, without its call stacks."""
    with path.open("w") as text:
        fields = ("--show-mmap-events", "--hide-call-graph", "-F", "ip,brstack")
        call(need("perf"), "script", "-i", recording, *fields, stdout=text)
    return path


def as_text_with_stacks(recording, program, path, flat=None):
    """A recording of one process as llvm-profgen needs it. `flat` is its `as_text`, if at hand.

    perf 6.1 prints a frame as an offset in its file, and llvm-profgen takes that for an address.
    """
    flat = flat or as_text(recording, path.with_suffix(".flat"))
    stacks = iter(run("perf", "script", "-i", recording, "-F", "ip,dso").stdout.split("\n\n"))
    bias = 0

    def frames():
        for offset, file in re.findall(r"(\w+) \((.*)\)", next(stacks)):
            yield f"\t{int(offset, 16) + (bias if file.endswith(program.name) else LIBC):x}\n"

    with flat.open() as lines, path.open("w") as text:
        for line in lines:
            if not line.startswith("PERF_RECORD"):
                text.writelines([*frames(), line[line.find(" 0x") :], "\n"])
            elif mapping := re.search(rf"\[(\w+)\(.*@ (\w+) .* r-xp .*/{program.name}$", line):
                bias = int(mapping[1], 16) - int(mapping[2], 16)
                text.write(line)
    return path
