"""Every frame of every address must be what llvm-symbolizer says."""

import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kit.elf import Elf
from kit.mutation import damaged
from kit.tools import run
from postlink import AbsentError, LimitError, PostlinkError, UsageError
from postlink.arch import architecture_of
from postlink.dwarf.columns import location_columns
from postlink.dwarf.symbolizer import NO_FILE, Symbolizer
from postlink.objfile.debug_files import open_elf, with_debug_file
from postlink.objfile.elf import ElfFile

CLANG = ("clang++-22", "-fuse-ld=lld", "-fdebug-info-for-profiling")


def every_byte(path):
    text = open_elf(path).section_named(".text")
    return np.arange(text.address, text.address + text.size, dtype=np.uint64)


def inline_stack(locations, row):
    """The function and the place of each frame of one address, innermost first."""
    number = int(locations.scope[row])
    columns = (locations.file, locations.line, locations.column, locations.discriminator)
    place = [int(column[row]) for column in columns]
    if number < 0 and place[0] != NO_FILE:
        yield None, *place
    while number >= 0:
        number, declaration, *call = locations.scopes[number]
        yield declaration, *place
        place = call


def ours(path, addresses, debug_file=None, **options):
    symbolizer = Symbolizer.find(with_debug_file(open_elf(path), debug_file), **options)
    locations = symbolizer.locate(addresses)
    assert not symbolizer.missing
    names = {}
    for row in range(len(addresses)):
        stack = []
        for function, file, *place in inline_stack(locations, row):
            if file not in names:
                names[file] = symbolizer.file_name(file) or ""
            declared = (function.name, function.line or 0) if function else ("", 0)
            stack.append((*declared, names[file], *place))
        yield stack


def theirs(path, addresses):
    text = "\n".join(map(hex, addresses.tolist()))
    # With a symbol table, it would name the outermost frame after the symbol.
    bare = path.with_name("bare")
    run("llvm-objcopy-22", "--strip-all", "--keep-section=.debug_*", path, bare)
    options = ("--output-style=JSON", "--no-demangle", "--no-debuginfod", f"--obj={bare}")
    answer = run("llvm-symbolizer-22", *options, input=text)
    keys = ("FunctionName", "StartLine", "FileName", "Line", "Column", "Discriminator")
    for line in answer.stdout.splitlines():
        stack = [tuple(frame[key] for key in keys) for frame in json.loads(line)["Symbol"]]
        yield [] if stack == [("", 0, "", 0, 0, 0)] else stack


def check(path, addresses=None):
    addresses = every_byte(path) if addresses is None else addresses
    stacks = list(ours(path, addresses))
    for address, stack, expected in zip(addresses, stacks, theirs(path, addresses), strict=True):
        assert stack == expected, hex(address)
    assert max(map(len, stacks)) >= 3
    return stacks


@pytest.mark.parametrize(
    "command",
    [
        *((*CLANG, f"-gdwarf-{version}") for version in (2, 3, 4, 5)),
        *(("g++", f"-gdwarf-{version}") for version in (2, 3, 4, 5)),
        (*CLANG, "-gline-tables-only", "-ffunction-sections", "-Wl,--gc-sections"),
        (*CLANG, "-g", "-gdwarf64", "-fdebug-types-section"),
        (*CLANG, "-g", "-flto"),
        (*CLANG, "-g", "-gz=zlib"),
        (*CLANG, "-g", "-Wl,--compress-debug-sections=zstd"),
        (*CLANG, "-g", "-fbasic-block-sections=all"),
        (*CLANG, "-g", "-mllvm", "-minimize-addr-in-v5=Form"),
        (*CLANG, "-g", "-mllvm", "-enable-fs-discriminator"),
        (*CLANG, "-g", "--target=aarch64-linux-gnu"),
        (*CLANG, "-g", "--target=i386-linux-gnu"),
        (*CLANG, "-gdwarf-4", "--target=powerpc-linux-gnu"),
        (*CLANG, "-gdwarf-4", "-gsplit-dwarf", "-ffunction-sections"),
        (*CLANG, "-gdwarf-5", "-gsplit-dwarf", "-ffunction-sections"),
        ("clang++-14", "-g"),
        ("g++", "-g", "-flto"),
        ("g++", "-g", "-gdwarf64"),
        ("g++", "-g", "-ffunction-sections", "-Wl,--gc-sections"),
        ("g++", "-gdwarf-4", "-gsplit-dwarf"),
    ],
    ids=" ".join,
)
def test_equals_llvm_symbolizer(build, command):
    check(build(*command))


def test_every_instruction_of_a_real_program(gtest, tmp_path):
    copy = tmp_path / "gtest"
    copy.write_bytes(gtest.read_bytes())
    file = open_elf(copy)
    addresses = architecture_of(file).decode(file.functions.address, file.functions.size).address
    assert len(addresses) > 50_000
    check(copy, addresses)


@pytest.mark.parametrize(
    ("plain", "special"),
    [
        (("-g",), ("-g", "-gz=zlib-gnu")),
        (("-g",), ("-gdwarf-5", "-gsplit-dwarf", "-fdebug-types-section")),
        (("-gdwarf-2",), ("-gdwarf-2", "-gstrict-dwarf")),
    ],
)
def test_forms_of_gcc_that_llvm_does_not_read_give_the_same_lines(build, plain, special):
    def lines(flags):
        path = build("g++", *flags)
        return [stack and stack[0][2:5] for stack in ours(path, every_byte(path))]

    assert lines(special) == lines(plain)


@pytest.mark.parametrize("version", [4, 5])
def test_package_of_split_units(build, tmp_path, version):
    path = build(*CLANG, f"-gdwarf-{version}", "-gsplit-dwarf", "-ffunction-sections")
    expected, addresses = check(path), every_byte(path)
    run("llvm-dwp-22", "-e", path, "-o", tmp_path / "package", cwd=tmp_path)
    for split in tmp_path.glob("*.dwo"):
        split.unlink()

    symbolizer = Symbolizer.find(open_elf(path))
    symbolizer.locate(addresses)
    assert "main.dwo and 1 more is missing" in symbolizer.describe_missing()
    assert list(ours(path, addresses, package=str(tmp_path / "package"))) == expected
    (tmp_path / "package").rename(tmp_path / "app.dwp")
    assert list(ours(path, addresses)) == expected


def test_separate_debug_file(build, tmp_path):
    path, debug = build(*CLANG, "-g"), tmp_path / "app.debug"
    expected, addresses = check(path), every_byte(path)
    run("objcopy", "--only-keep-debug", path, debug)
    run("strip", path)
    assert Symbolizer.find(open_elf(path)) is None
    assert list(ours(path, addresses, debug_file=str(debug))) == expected
    run("objcopy", f"--add-gnu-debuglink={debug}", path)
    assert list(ours(path, addresses)) == expected

    run("objcopy", "--compress-debug-sections", debug)  # Another checksum, but the same build id.
    assert list(ours(path, addresses)) == expected
    with pytest.raises(UsageError, match="debug file of another build"):
        with_debug_file(open_elf(build(*CLANG, "-g", "-O1")), debug)


@pytest.mark.parametrize("style", [[], ["--dwarf-5"]])
def test_supplementary_file_of_dwz(build, tmp_path, style):
    path = build("g++", "-g")
    expected = check(path)
    (tmp_path / "twin").write_bytes(path.read_bytes())
    run("dwz", *style, "-m", "common", "app", "twin", cwd=tmp_path)
    assert list(ours(path, every_byte(path))) == expected
    (tmp_path / "common").unlink()
    with pytest.raises(AbsentError, match="is in common, which is missing"):
        list(ours(path, every_byte(path)))


def test_only_the_units_that_are_asked_about_are_decoded(build):
    path = build(*CLANG, "-g")
    file = open_elf(path)
    info = file.section_named(".debug_info")
    data = bytearray(path.read_bytes())
    end = info.file_offset + info.size
    data[end - 40 : end] = b"\x7f" * 40  # In the second unit.
    symbolizer = Symbolizer.find(ElfFile(memoryview(data), "app"))

    def locate(name):
        return symbolizer.locate(np.array([file.symbols.address_of(name)], np.uint64))

    assert locate("main").line[0] == 5
    with pytest.raises(PostlinkError, match=r"^app: \.debug_\w+\+0x"):
        locate("_Z5otheri")


def test_units_that_all_decode_one_long_table_are_refused():
    elf = Elf()
    elf.code(bytes(16))
    # A unit with a range list, and a list of 2,000 ranges.
    elf.section(".debug_abbrev", bytes([1, 0x11, 0, 0x55, 0x17, 0, 0, 0]))
    elf.section(".debug_info", elf.pack("IHIBBI", 12, 4, 0, 8, 1, 0) * 2000)
    elf.section(".debug_ranges", elf.pack("AA", 0x1000, 0x1001) * 2000 + bytes(16))
    symbolizer = Symbolizer.find(ElfFile(memoryview(elf.build()), "app"))
    with pytest.raises(LimitError, match="overlap of its DWARF tables"):
        symbolizer.locate(np.array([0x1000], np.uint64))


@pytest.mark.parametrize(
    "command", [(*CLANG, "-g"), ("g++", "-gdwarf-4"), (*CLANG, "-g", "-gsplit-dwarf")], ids=" ".join
)
def test_damaged_debug_information_gives_an_answer_or_an_error(build, tmp_path, command):
    program = target = build(*command)
    addresses = every_byte(program)
    if "-gsplit-dwarf" in command:
        target = tmp_path / "app.dwp"
        run("llvm-dwp-22", "-e", program, "-o", target, cwd=tmp_path)
    original = target.read_bytes()
    sections = [s for s in open_elf(target).sections if s.name.startswith(".debug")]

    @settings(max_examples=200)
    @given(st.data())
    def attempt(data):
        section = data.draw(st.sampled_from(sections))
        start, changed = section.file_offset, bytearray(original)
        content = data.draw(damaged(original[start : start + section.size]))
        changed[start : start + len(content)] = content
        target.unlink()
        target.write_bytes(changed)
        with contextlib.suppress(PostlinkError):
            if symbolizer := Symbolizer.find(open_elf(program)):
                location_columns(symbolizer, symbolizer.locate(addresses))
                symbolizer.functions_in(symbolizer.units_at(addresses))

    attempt()
