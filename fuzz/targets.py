"""For each parser: its seeds, and what to do with an input."""

import contextlib
import io
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import postlink
from fuzz import seeds
from kit import layout_files, probes, profile_files
from kit.block_map import NEW_TYPE, OLD_TYPE
from kit.elf import Elf
from kit.small_kernel import TEXT
from postlink.core.formats.tables import write_csv
from postlink.demo import PROGRAM
from postlink.dwarf.symbolizer import Symbolizer
from postlink.dwarf.unwind import UnwindState, UnwindTable
from postlink.jobs.optimize.settings import read_options
from postlink.jobs.readobj import output as readobj
from postlink.objfile.elf import ElfFile
from postlink.profiles.formats.fdata import read_fdata
from postlink.program.binary import image_of, images_of


class Target(NamedTuple):
    seeds: Callable
    #: Given the path of a file, uses it as postlink's commands would.
    read: Callable
    #: Makes that file from an input.
    wrap: Callable = bytes


def print_as_readobj(binary):
    request = readobj.Request(block_map=True, call_graph=True, stack_sizes=True, ratios=True)
    readobj.write([image.file for image in images_of(binary)], request, io.BytesIO())


def read_object(path):
    binary = postlink.open(path)
    for name in postlink.inspect(binary).tables:
        write_csv(binary.table(name), io.BytesIO())
    with contextlib.suppress(postlink.UsageError):
        list(binary.lookup([0, 0x1004]))
    print_as_readobj(binary)


def read_tables(*names):
    def read(path):
        binary = postlink.open(path)
        for name in filter(binary.has_table, names):
            write_csv(binary.table(name), io.BytesIO())
        print_as_readobj(binary)

    return read


def read_link_map(path):
    program = beside_seeds("mapped")
    postlink.diff(program, program, by="file", maps=(path, path))


def explain_sizes(path):
    binary = postlink.open(path)
    postlink.diff(binary, postlink.open(PROGRAM), by="file")
    postlink.diff(binary, postlink.open(PROGRAM))
    postlink.why(binary, "*")


def read_codegen_data(path):
    merged = postlink.merge_codegen_data([path], trim=False)
    for text in (False, True):
        postlink.write_codegen_data(merged, os.devnull, text=text)


def read_kernel(path):
    binary = postlink.open(path)
    for name in postlink.inspect(binary).tables:
        list(binary.table(name))
    list(binary.lookup([TEXT + 15, 15], section=".text"))
    list(postlink.kernel_sites(binary, "write_file"))


def decode_log(path):
    lines = Path(path).read_text("latin-1").splitlines()
    list(postlink.decode_kernel_log(beside_seeds("vmlinux"), lines))
    list(beside_seeds("vmlinux").lookup(lines[:1]))


def rewrite_kernel(path):
    binary = postlink.open(path)
    with contextlib.suppress(postlink.PostlinkError):
        list(postlink.verify_kernel(binary).violations)
        postlink.relocate_kernel(binary, [(TEXT + 9, TEXT + 0x30, TEXT + 0x400)], os.devnull)
    postlink.repair_kernel(binary, os.devnull)


def look_up_lines(path):
    binary = postlink.open(path)
    starts = binary.table("functions")["address"][:8].tolist()
    list(binary.lookup([(start + step) % 2**64 for start in starts for step in (0, 9, 30)]))


def read_package(path):
    for program in ("app4", "app5"):
        file = image_of(beside_seeds(program)).file
        with contextlib.suppress(postlink.PostlinkError):
            Symbolizer.find(file, package=str(path)).locate(file.functions.address + 9)


def read_debug_file(path):
    binary = postlink.open("seeds/stripped", debug_binary=path)
    for name in postlink.inspect(binary).tables:
        write_csv(binary.table(name), io.BytesIO())
    list(binary.lookup(binary.table("functions")["address"][:8]))
    postlink.stack_depths(binary)


@cache
def beside_seeds(name):
    return postlink.open(Path("seeds", name))


@cache
def demo():
    return postlink.open(PROGRAM)


def read_recording(path):
    postlink.hot(demo(), path)


def optimize_by_recording(path):
    """What a recording holds is numbers that every later step must bear too."""
    with contextlib.suppress(postlink.PostlinkError):
        postlink.write_clusters(postlink.plan_layout(demo(), path), os.devnull)
        postlink.bolt_profile(demo(), path)
    postlink.write_sample_profile(postlink.sample_profile(demo(), path, vtables=True), os.devnull)


def read_address_counts(path):
    shaping = {"totals_from_lines": True, "trim_cold": True, "ignore_call_stacks": False}
    profile = postlink.sample_profile(demo(), (), unsymbolized=path, **shaping)
    postlink.write_sample_profile(profile, os.devnull)


def check_layout(option):
    return lambda path: postlink.check_profile(demo(), **{option: path})


def read_profile(path):
    with postlink.open(path) as binary:
        for name in postlink.inspect(binary).tables:
            write_csv(binary.table(name), io.BytesIO())
        postlink.diff_profiles(binary, binary)
    merged = postlink.merge_profiles([path, path])
    for format in ("text", "gcc" if merged.gcov_version else "extbinary"):
        postlink.write_sample_profile(merged, os.devnull, format=format)


def bound_stack(option):
    return lambda path: postlink.stack_depths(beside_seeds("firmware"), **{option: path})


def read_system_map(path):
    postlink.kernel_sites(postlink.open("seeds/stripped", system_map=path), "write_file")


def read_moves(path):
    postlink.relocate_kernel(beside_seeds("vmlinux"), path, os.devnull)


def as_section(*kinds):
    """Each input becomes a section, of a name and type that its length picks."""

    def wrap(data):
        elf = Elf()
        elf.code(bytes(64))
        elf.symbol("f", 0x1000, 64)
        name, kind = kinds[len(data) % len(kinds)]
        elf.section(name, data, type=kind, link=1)
        return elf.build()

    return wrap


def unwind(path):
    table = UnwindTable(ElfFile(memoryview(Path(path).read_bytes()), "input"))
    for offset in range(0, min(Path(path).stat().st_size, 8192), 3):
        if row := table.row_at(offset):
            with contextlib.suppress(LookupError):
                UnwindState(dict.fromkeys(range(17), 64), 0, bytes(256)).step_out(row, 7)


SETTINGS = b'[optimize]\nbuild = "make"\ntrain = ["./app"]\nmin-match = 9.5\n'
TARGETS = {
    "unwind": Target(seeds.unwind_tables, unwind),
    "elf": Target(seeds.elf_files, read_object),
    "containers": Target(seeds.other_containers, read_object),
    "block_map": Target(
        seeds.block_maps,
        read_tables("blocks", "block_functions", "block_edges", "block_calls"),
        as_section(*[(".map", NEW_TYPE)] * 4, (".map", OLD_TYPE)),
    ),
    "call_graph": Target(
        seeds.sections(".llvm.callgraph", ".callgraph"),
        read_tables("call_graph", "calls", "indirect_calls"),
        as_section((".callgraph", 1), (".callgraph", 1), (".llvm.callgraph", 1)),
    ),
    "stack_sizes": Target(
        seeds.sections(".stack_sizes"), read_tables("stack_sizes"), as_section((".stack_sizes", 1))
    ),
    "pseudo_probes": Target(
        lambda folder: [probes.TREES], read_object, lambda data: probes.with_probes(data).build()
    ),
    "probe_descriptors": Target(
        lambda folder: [probes.DESCRIPTORS],
        read_object,
        lambda data: probes.with_probes(descriptors=data).build(),
    ),
    "bolt_translation": Target(
        lambda folder: [layout_files.BOLT_NOTE], read_object, layout_files.with_bolt_note
    ),
    "clusters": Target(lambda folder: [layout_files.CLUSTERS], check_layout("clusters")),
    "symbol_order": Target(
        lambda folder: [layout_files.SYMBOL_ORDER], check_layout("symbol_order")
    ),
    "fdata": Target(
        lambda folder: [layout_files.FDATA], lambda path: read_fdata(Path(path).read_bytes(), "")
    ),
    "kernel": Target(seeds.kernels, read_kernel),
    "kernel_rewriting": Target(seeds.kernels, rewrite_kernel),
    "kallsyms": Target(seeds.kallsyms_kernels, read_kernel),
    "kernel_log": Target(seeds.kernel_log, decode_log),
    "cgdata": Target(seeds.codegen_data, read_codegen_data),
    "cgdata_text": Target(seeds.codegen_text, read_codegen_data),
    "dwarf": Target(seeds.dwarf, look_up_lines),
    "split_dwarf": Target(seeds.split_dwarf, read_package),
    "debug_file": Target(seeds.debug_files, read_debug_file),
    "code": Target(seeds.machine_code, lambda path: postlink.stack_depths(postlink.open(path))),
    "perf_data": Target(seeds.perf_data, read_recording),
    "perf_text": Target(seeds.perf_text, read_recording),
    "profiles": Target(seeds.perf_data, optimize_by_recording),
    "address_counts": Target(seeds.address_counts, read_address_counts),
    "profile_text": Target(lambda folder: profile_files.TEXTS.values(), read_profile),
    "profile_extbinary": Target(profile_files.extbinary_files, read_profile),
    "profile_gcc": Target(lambda folder: map(profile_files.for_gcc, (2, 3)), read_profile),
    "layout_tables": Target(lambda folder: profile_files.LAYOUTS.values(), read_profile),
    "variables": Target(
        seeds.described_pointers, lambda path: postlink.call_graph(postlink.open(path))
    ),
    "annotations": Target(seeds.annotations, bound_stack("annotations")),
    "stack_usage": Target(seeds.stack_usage, bound_stack("stack_usage")),
    "system_map": Target(seeds.system_map, read_system_map),
    "link_map": Target(seeds.link_maps, read_link_map),
    "sizes": Target(seeds.machine_code, explain_sizes),
    "settings": Target(lambda folder: [SETTINGS], read_options),
    "moves": Target(seeds.moves, read_moves),
}
