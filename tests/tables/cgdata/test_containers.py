"""Real objects of each format, and the files that hold several."""

import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from kit.cgdata_inputs import compile_pair, ours, refusal, save, theirs
from kit.cgdata_records import elf_object
from kit.mutation import damaged
from kit.tools import cli, run
from postlink.program.binary import image_of

TARGETS = {
    "elf": "aarch64-linux-gnu",
    "macho": "arm64-apple-macos13",
    "macho-x86": "x86_64-apple-macos13",
    "macho-32": "arm64_32-apple-watchos9",
    "coff": "x86_64-pc-windows-msvc",
}
AS_TEXT = ("--merge", "--skip-trim", "-f", "text")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return {name: compile_pair(tmp_path_factory.mktemp(name), t) for name, t in TARGETS.items()}


@pytest.fixture(scope="module")
def universal(built, tmp_path_factory):
    """A universal static library."""
    path = tmp_path_factory.mktemp("universal") / "lib.a"
    run("llvm-libtool-darwin-22", "-static", *built["macho"], *built["macho-x86"], "-o", path)
    return path


@pytest.mark.parametrize("name", ["elf", "macho", "macho-32"])
def test_objects(built, name):
    expected = theirs(*AS_TEXT, *built[name])
    assert b":outlined_hash_tree\n# Stable function map" in expected
    assert ours(*AS_TEXT, *built[name]) == expected


def test_coff_gives_what_llvm_makes_of_the_same_sections_in_elf(built, tmp_path):
    """llvm-cgdata finds nothing in COFF, so the sections are moved to where it looks."""
    moved = []
    for path in built["coff"]:
        listing = run("llvm-readobj-22", "--sections", path).stdout
        pattern = r"Name: (\S+) .*?RawDataSize: (\d+)\s+PointerToRawData: (\w+)"
        sections = {
            name: path.read_bytes()[int(start, 16) :][: int(size)]
            for name, size, start in re.findall(pattern, listing, re.DOTALL)
        }
        data = elf_object(sections[".loutline"], sections[".lmerge"])
        moved.append(save(tmp_path / path.name, data))
    assert ours(*AS_TEXT, *built["coff"]) == theirs(*AS_TEXT, *moved) != b""


def test_a_big_coff_object(tmp_path):
    sections = "".join(f'.section .s{n},"dr"\n' for n in range(66_000))
    tree = ".long 2, 0, 0, 0, 0, 1, 1, 1, 9, 0, 3, 0"
    source = f'{sections}.section .loutline,"dr"\n{tree}\n.text\n.globl f\nf: ret\n'
    options = ("--triple=x86_64-windows", "--filetype=obj")
    run("llvm-mc-22", *options, "-o", tmp_path / "big.obj", input=source)
    binary = postlink.open(tmp_path / "big.obj")
    assert binary.table("outline_tree")["hash"].tolist() == [0, 9]
    assert binary.table("functions")["name"].tolist() == ["f"]


@pytest.mark.parametrize(
    ("name", "flag"),
    [("elf", "--format=gnu"), ("elf", "--thin"), ("macho", "--format=darwin"), ("coff", "-D")],
)
def test_archives_equal_their_members(built, tmp_path, name, flag):
    run("llvm-ar-22", flag, "-rc", tmp_path / "lib.a", *built[name])
    assert ours(*AS_TEXT, tmp_path / "lib.a") == ours(*AS_TEXT, *built[name])


def test_a_member_that_is_no_object_fails_unless_told_to_go_on(built, tmp_path):
    run("llvm-ar-22", "rc", tmp_path / "lib.a", save(tmp_path / "notes", b"hello"), *built["elf"])
    assert "lib.a(notes): not an object file" in refusal("-m", tmp_path / "lib.a")
    assert ours("-m", "--keep-going", tmp_path / "lib.a") == ours("-m", *built["elf"])


def test_linked_files_hold_concatenated_records(built, tmp_path):
    run("ld.lld-22", "-r", *built["elf"], "-o", tmp_path / "joined.o")
    assert ours(*AS_TEXT, tmp_path / "joined.o") == theirs(*AS_TEXT, *built["elf"])
    options = "-dylib -arch arm64 -platform_version macos 13 13 -undefined dynamic_lookup".split()  # noqa: SIM905
    run("ld64.lld-22", *options, *built["macho"], "-o", tmp_path / "lib.dylib")
    assert ours(*AS_TEXT, tmp_path / "lib.dylib") == theirs(*AS_TEXT, *built["macho"])


def test_universal_files(built, universal, tmp_path):
    assert "mixed targets" in cli("cgdata", "-m", "-ftext", universal).stderr
    assert ours(*AS_TEXT, "--arch", "arm64", universal) == theirs(*AS_TEXT, *built["macho"])
    assert "no codegen data for i386" in cli("cgdata", "-mftext", "--arch=i386", universal).stderr
    both = built["macho"][0], built["macho-x86"][0]
    run("llvm-lipo-22", "-create", "-fat64", *both, "-output", tmp_path / "fat.o")
    members = postlink.open(tmp_path / "fat.o").table("stable_functions")["member"]
    assert sorted(members) == ["arm64", "x86_64"]


@pytest.mark.parametrize("name", ["macho", "macho-32", "coff"])
def test_sections_and_symbols_agree_with_llvm(built, name):
    path = built[name][0]
    file = image_of(postlink.open(path)).file
    listed = re.findall(r"^ +\d+ (\S+) +(\w+)", run("llvm-objdump-22", "-h", path).stdout, re.M)
    assert [(s.name, s.size) for s in file.sections[1:]] == [(n, int(s, 16)) for n, s in listed]
    [public] = re.findall(r" T (\w+)", run("llvm-nm-22", path).stdout)
    functions = postlink.open(path).table("functions")
    assert public in functions["name"]
    assert functions["size"].sum() == file.code_size


def test_a_pe_image_is_read_and_has_no_data(built, tmp_path):
    options = ("/dll", "/noentry", "/force:unresolved", "/export:a", f"/out:{tmp_path}/a.dll")
    run("lld-link-22", *options, *built["coff"])
    found = postlink.inspect(postlink.open(tmp_path / "a.dll"))
    assert (found.format, found.kind, found.machine) == ("COFF", "shared object", "x86-64")
    assert found.code_bytes > 0
    result = cli("cgdata", "-m", "-ftext", tmp_path / "a.dll", tmp_path / "a.lib")
    assert "no codegen data" in result.stderr


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@settings(max_examples=200)
@given(data=st.data())
def test_damaged_containers_give_a_result_or_our_error(built, universal, tmp_path, data):
    seeds = [universal, *(built[name][0] for name in ("macho", "macho-32", "coff"))]
    path = save(
        tmp_path / "file", data.draw(damaged(data.draw(st.sampled_from(seeds)).read_bytes()))
    )
    with contextlib.suppress(postlink.PostlinkError):
        postlink.inspect(postlink.open(path))
