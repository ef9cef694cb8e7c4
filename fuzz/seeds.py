"""Valid inputs for each parser, from the kit's builders.

Each takes a folder, where it also leaves any other file that its target needs.
"""

import gzip
import lzma
import re

from kit import PROGRAMS, PROJECT, kallsyms
from kit.block_map import Block, Record
from kit.call_graph import SECTIONS
from kit.cgdata_inputs import compile_pair, random_objects
from kit.clang import ALL_TABLES, compile_object, link, symbols_by_nm
from kit.elf import Elf
from kit.perf import BRANCH_COUNTERS, USER_BRANCHES, Recording
from kit.small_files import small_object
from kit.small_kernel import TEXT, build_kernel, build_module, strip, vmlinuz
from kit.tools import cli, run
from postlink.demo import PROGRAM, RECORDING

INLINING = """
volatile int v;
static int g(int x) { while (v) v = x; return v; }
static int h(int x) { return g(x) + g(2); }
int main() { return v ? h(v) : 1; }
"""


def elf_files(folder):
    plain = small_object().build()
    yield from (plain, lzma.compress(plain), gzip.compress(plain))
    crel = "-Wa,--crel,--allow-experimental-crel"
    for target, *flags in (["x86_64-linux", crel], ["thumbv7m-none-eabi"], ["powerpc64-linux"]):
        yield compile_object(folder / "a.o", f"--target={target}", *ALL_TABLES, *flags).read_bytes()
    unlinked = compile_object(folder / "a.o", "-fPIC", *ALL_TABLES)
    library = link(folder / "a.so", "-shared", "-soname=a", unlinked)
    for codec in ("zlib", "zstd"):
        run("llvm-objcopy-22", f"--compress-sections=.stack_sizes={codec}", library, folder / "z")
        yield (folder / "z").read_bytes()


def unwind_tables(folder):
    unlinked = compile_object(folder / "a.o", "--target=x86_64-linux", "-fPIC")
    yield link(folder / "a.so", "-shared", unlinked).read_bytes()


def other_containers(folder):
    member = small_object().write(folder / "a member with a long name.o")
    for style in ("gnu", "bsd"):
        (folder / "lib.a").unlink(missing_ok=True)
        run("llvm-ar-22", "rcS", f"--format={style}", folder / "lib.a", member)
        yield (folder / "lib.a").read_bytes()
    for target in ("aarch64-windows-msvc", "arm64-apple-macos13"):
        yield compile_pair(folder, target)[0].read_bytes()
    run("llvm-lipo-22", "-create", "-segalign", "arm64", "10", "a.o", "-output", "fat", cwd=folder)
    yield (folder / "fat").read_bytes()


def block_maps(folder):
    blocks = [Block(0, 0, 9, 8, [5], 7, 100, 3, [(1, 2**30, 4)]), Block(1, 9, 300, 1)]
    for version, features in ((None, 0), (1, 0), (2, 0x11), (3, 0x2F), (4, 0x60), (5, 0xEF)):
        yield Record([(0x1000, blocks)], version, features).encode(Elf())


def sections(*names):
    return lambda folder: [SECTIONS[name][1] * copies for name in names for copies in (1, 2)]


def kernels(folder):
    vmlinux = build_kernel(folder)
    yield vmlinux.read_bytes()
    yield build_module(folder).read_bytes()
    yield vmlinuz(gzip.compress(strip(vmlinux, folder)[0].read_bytes()))


def kallsyms_kernels(folder):
    for layout in kallsyms.LAYOUTS:
        yield kallsyms.kernel_with_kallsyms(folder, layout)[1].read_bytes()
    yield kallsyms.arm64_image()


def kernel_log(folder):
    build_kernel(folder)
    yield (
        b"WARNING: CPU: 0 PID: 1 at fs/read_write.c:42 write_file+0x2c/0x30\n"
        b"RIP: 0010:write_file+0xf/0x30\n"
        b"Code: f3 0f 1e fa 0f 1f 44 00 00 55 eb 19 0f ae e8 <8b> 06\n"
        b"[ 1.5] ? probe+0x1/0x20 [small]\n"
    )


def _codegen_files(folder, *options):
    objects = compile_pair(folder, "aarch64-linux")
    for inputs in (objects, random_objects(folder, seed=1, count=1)):
        yield cli("cgdata", "--merge", "--skip-trim", *options, *inputs, text=False).stdout


def codegen_data(folder):
    for version in (2, 3, 4):
        yield random_objects(folder, version, count=1, version=version)[0].read_bytes()
    yield from _codegen_files(folder)


def codegen_text(folder):
    yield from _codegen_files(folder, "-f", "text")


def dwarf(folder):
    source, unlinked = folder / "inline.c", folder / "a.o"
    source.write_text(INLINING)
    for version in (2, 4, 5):
        flags = (f"-gdwarf-{version}", "-ffunction-sections")
        compile_object(unlinked, *flags, "-fdebug-info-for-profiling", source=source)
        yield link(folder / "app", "-n", unlinked).read_bytes()
        run("gcc", "-O2", "-c", *flags, source, "-o", unlinked)
        yield link(folder / "app", "-n", unlinked).read_bytes()


def split_dwarf(folder):
    source = folder / "inline.c"
    source.write_text(INLINING)
    for version in (4, 5):
        flags = (f"-gdwarf-{version}", "-gsplit-dwarf", "-ffunction-sections")
        unlinked = compile_object(folder / "a.o", *flags, source=source)
        link(folder / f"app{version}", "-n", unlinked)
        run("llvm-dwp-22", folder / "a.dwo", "-o", folder / "package")
        (folder / "a.dwo").unlink()
        yield (folder / "package").read_bytes()


def debug_files(folder):
    """Without a build id, which would turn most inputs away at once."""
    program = link(folder / "whole", "-n", compile_object(folder / "a.o", "-g1", *ALL_TABLES))
    run("llvm-strip-22", program, "-o", folder / "stripped")
    for objcopy in ("objcopy", "llvm-objcopy-22"):
        run(objcopy, "--only-keep-debug", program, folder / "debug")
        yield (folder / "debug").read_bytes()


def machine_code(folder):
    for target in ("x86_64-linux", "aarch64-linux", "thumbv7m-none-eabi", "riscv32-none-elf"):
        for flags in (ALL_TABLES, ["-fasynchronous-unwind-tables", "-g1", "-O0"]):
            unlinked = compile_object(folder / "a.o", f"--target={target}", *flags)
            yield link(folder / "app", "-n", unlinked).read_bytes()


def _recording(**options):
    base, symbols = 0x5555_0000_0000, symbols_by_nm(PROGRAM)
    main, zone, vtable = (
        base + symbols[n][0] for n in ("main", "_Z9find_zoneR6Parcel", "_ZTV3Air")
    )
    branches = [(zone + 11, zone + 32), (main + 9, zone), (7, main)]
    recording = Recording(**options).exec().load(PROGRAM, base, path="/parcels", data=True).fork(99)
    for pid in (99, 98):
        recording.sample(branches=branches, address=vtable + 16, loads=[(main, vtable + 16)])
        recording.sample(main + 1, pid=pid)
    untaken = (zone + 4, zone + 6)
    return recording.sample(branches=[branches[0], untaken, *branches[1:]], not_taken=[1])


def _addresses_with_build_ids():
    """A count, a stack and branches, in which each address follows the build id of its file."""
    (build_id,) = Recording().load(PROGRAM).build_ids.values()
    symbols = symbols_by_nm(PROGRAM)
    main, zone = symbols["main"][0], symbols["_Z9find_zoneR6Parcel"][0]
    source, target, call, entry = (
        f"{build_id.hex()}:{address:#x}" for address in (zone + 11, zone + 32, main + 9, zone)
    )
    return f"3\n\t{target}\n {source}/{target} {call}/{entry} aabbccdd:0x7/{main:#x}\n".encode()


def perf_data(folder):
    for pipe in (False, True):
        yield from (_recording().build(pipe, compressed) for compressed in (False, True))
        yield _recording(branch_sample_type=USER_BRANCHES | BRANCH_COUNTERS).build(pipe)
    yield gzip.compress(_recording().build())


def perf_text(folder):
    recording = _recording()
    for write in (recording.write_text, lambda path: recording.write_text(path, True)):
        yield write(folder / "text").read_bytes()
    yield recording.write_dump(folder / "text").read_bytes()
    yield _addresses_with_build_ids()
    yield gzip.compress(recording.text().encode())


def annotations(folder):
    sources = PROJECT / "docs/firmware"
    flags = ["--target=thumbv7m-none-eabi", "-Os", "-fstack-usage", *ALL_TABLES]
    unlinked = compile_object(folder / "a.o", *flags, source=sources / "firmware.c")
    link(folder / "firmware", "-T", sources / "firmware.ld", unlinked)
    yield (sources / "stack.toml").read_bytes()
    yield b"presets = []\ntasks.a = {entry = 'on_line', context = 8}\nfunctions.b.rom = true\n"


def described_pointers(folder):
    source = PROGRAMS / "pointers.c"
    for version in (4, 5):
        flags = ["--target=thumbv7m-none-eabi", "-O2", f"-gdwarf-{version}"]
        unlinked = compile_object(folder / "a.o", *flags, source=source)
        link(folder / "pointers", "-e", "root", "--unresolved-symbols=ignore-all", unlinked)
        yield (folder / "pointers").read_bytes()


def stack_usage(folder):
    list(annotations(folder))
    yield (folder / "a.su").read_bytes()
    yield b"a.cc:3:5:int ns::main(int)\t500\tdynamic,bounded\n"


def link_maps(folder):
    link(
        folder / "mapped",
        f"-Map={folder / 'map'}",
        "-shared",
        compile_object(folder / "a.o", "-fPIC"),
    )
    yield (folder / "map").read_bytes()
    yield b"Linker script and memory map\n.text 0x10 0x8\n .text.f\n  0x10 0x8 lib.a(f.o)\n"


def system_map(folder):
    yield strip(build_kernel(folder), folder)[1].read_bytes()


def moves(folder):
    build_kernel(folder)
    yield f"{TEXT + 9:#x} {TEXT + 0x30:#x} {TEXT + 0x400:#x}  # write_file\n".encode()


def address_counts(folder):
    arguments = ("--binary", PROGRAM, RECORDING, "--skip-symbolization", "-o", "-")
    counts = cli("profgen", *arguments, text=False).stdout
    yield counts
    calls = re.findall(rb"(\w+)->", counts)[:2]
    yield b"[]\n%b[0x%b @ 0x%b]\n%b" % (counts, *calls, counts)
