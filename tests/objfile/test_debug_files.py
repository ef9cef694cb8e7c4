"""A stripped program with its separate debug file must read like the original."""

import shlex
import shutil
import warnings

import pytest

import postlink
from kit.clang import ALL_TABLES, SAMPLE_FUNCTIONS, compile_object, link
from kit.stack_programs import hosted
from kit.tools import cli, cli_error, cli_json, run
from postlink.demo import PROGRAM, RECORDING
from postlink.objfile import debug_files

GNU, LLVM = ("objcopy", "strip"), ("llvm-objcopy-22", "llvm-strip-22")
COMMANDS = [
    "dump functions app",
    "dump blocks app",
    "dump calls app",
    "lookup app 2060 2230",
    "sql 'FROM blocks' app",
    "hot app R",
    "vtables app R",
    "layout app R --clusters - --bolt /dev/null",
    "profgen --binary app R --format=text -o -",
    "calls app",
    "stack app",
]


def split(program, folder, tools=LLVM, *flags):
    objcopy, strip = tools
    run(objcopy, "--only-keep-debug", *flags, program, folder / "app.debug")
    run(strip, program, "-o", folder / "app")
    return folder / "app", folder / "app.debug"


def link_to(debug, app):
    run("objcopy", f"--add-gnu-debuglink={debug}", app)


def tables_of(path, **options):
    with postlink.open(path, **options) as binary:
        return {name: list(binary.table(name)) for name in postlink.inspect(binary).tables}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_prints_the_same(tmp_path, command):
    words = [RECORDING if word == "R" else word for word in shlex.split(command)]
    shutil.copy(PROGRAM, tmp_path / "app")
    expected = cli(*words, cwd=tmp_path)
    split(PROGRAM, tmp_path)
    result = cli(*words, "--debug-binary=app.debug", cwd=tmp_path)
    assert expected.stdout
    assert (result.stdout, result.stderr) == (expected.stdout, expected.stderr)


@pytest.mark.parametrize("tools", [GNU, LLVM], ids=["GNU", "LLVM"])
def test_a_debug_link_is_followed(tmp_path, tools):
    app, debug = split(PROGRAM, tmp_path, tools, "--compress-debug-sections")
    link_to(debug, app)
    assert tables_of(app) == tables_of(PROGRAM)
    assert cli_json("inspect", app, "--json")[0]["debug_binary"] == str(debug)
    assert f"debug file {debug}\n" in cli("inspect", app).stdout


def test_a_build_id_is_followed(tmp_path, monkeypatch):
    app, debug = split(PROGRAM, tmp_path)
    monkeypatch.setattr(debug_files, "DEBUG_ROOT", tmp_path)
    build_id = postlink.inspect(postlink.open(app)).build_id
    (folder := tmp_path / ".build-id" / build_id[:2]).mkdir(parents=True)
    installed = debug.rename(folder / f"{build_id[2:]}.debug")
    assert tables_of(app) == tables_of(PROGRAM)

    installed.write_text("damaged")
    with pytest.warns(postlink.PostlinkWarning, match="not an ELF file; going on without"):
        assert not postlink.open(app).has_table("blocks")


@pytest.mark.parametrize("target", ["thumbv7m-none-eabi", "powerpc64-linux", "s390x-linux"])
def test_other_targets(tmp_path, target):
    """Thumb has a bit to drop from each symbol, and PowerPC64 descriptors to follow."""
    unit = compile_object(tmp_path / "a.o", f"--target={target}", *ALL_TABLES)
    linker = "powerpc64-linux-gnu-ld" if target.startswith("powerpc") else "ld.lld-22"
    program = link(tmp_path / "whole", unit, "--build-id", linker=linker)
    app, debug = split(program, tmp_path)
    tables = tables_of(app, debug_binary=debug)
    assert {row.function for row in tables["blocks"]} == SAMPLE_FUNCTIONS
    assert tables == tables_of(program)


def test_a_stripped_file_says_how_to_get_its_tables_back(tmp_path):
    app, _ = split(PROGRAM, tmp_path)
    assert "if stripping removed it, use the unstripped file" in cli_error("dump", "blocks", app)


def test_readobj_reads_only_the_file_that_it_is_given(tmp_path):
    app, debug = split(PROGRAM, tmp_path, GNU)
    link_to(debug, app)
    theirs = run("llvm-readobj-22", "--stack-sizes", app).stdout
    assert cli("readobj", "--stack-sizes", app).stdout == theirs


def test_the_wrong_debug_file_is_refused(tmp_path):
    app, debug = split(PROGRAM, tmp_path)
    unit = compile_object(tmp_path / "a.o")
    for other in (unit, link(tmp_path / "other", unit)):
        assert "debug file of another build" in cli_error("stack", app, "--debug-binary", other)
    assert "only a linked ELF file" in cli_error("inspect", unit, "--debug-binary", debug)


def test_a_fault_is_placed_in_the_debug_file(tmp_path):
    app, debug = split(PROGRAM, tmp_path)
    data = bytearray(debug.read_bytes())
    data[debug_files.open_elf(debug).section_named(".llvm_bb_addr_map").file_offset] = 99
    debug.write_bytes(data)
    message = cli_error("dump", "blocks", app, "--debug-binary", debug)
    assert f"{debug}: .llvm_bb_addr_map+0x0: version 99" in message


def test_the_profile_functions_take_a_debug_file_too(tmp_path):
    app, debug = split(PROGRAM, tmp_path)
    with warnings.catch_warnings(action="error"):
        sites = postlink.virtual_calls(postlink.open(app), RECORDING, debug_binary=debug)
    assert list(sites) == list(postlink.virtual_calls(postlink.open(PROGRAM), RECORDING))


def test_the_wrong_file_in_either_place_is_refused(tmp_path):
    app, debug = split(PROGRAM, tmp_path)
    assert "not a debug file" in cli_error("inspect", app, "--debug-binary", app)
    assert "give the program first" in cli_error("inspect", debug, "--debug-binary", app)


@pytest.fixture
def twins(tmp_path):
    """Two builds with no build id, whose sections have the same places and sizes."""
    for size in (400, 800):
        (folder := tmp_path / str(size)).mkdir()
        (folder / "a.c").write_text(f"int main(int i) {{ volatile char a[{size}]; return a[i]; }}")
        unit = compile_object(folder / "a.o", *ALL_TABLES, source=folder / "a.c")
        split(link(folder / "whole", unit), folder)
    return tmp_path / "400", tmp_path / "800"


def test_without_a_build_id_the_code_or_the_checksum_tells(twins):
    old, new = twins
    command = ("dump", "stack_sizes", new / "app", "--debug-binary")
    assert "cannot check that it belongs" in cli(*command, old / "app.debug").stderr
    assert "another build" in cli_error(*command, old / "whole")
    assert cli(*command, new / "whole").stderr == ""

    link_to(new / "app.debug", new / "app")
    assert "another build" in cli_error(*command, old / "app.debug")
    assert cli(*command, new / "app.debug").stderr == ""


def test_a_link_that_leads_nowhere_is_reported(twins):
    old, new = twins
    link_to(new / "app.debug", new / "app")
    (old / "app.debug").replace(new / "app.debug")
    assert "app.debug: left out, as it is" in cli("inspect", new / "app").stderr
    (new / "app.debug").unlink()
    assert "its debug file app.debug was not found" in cli("inspect", new / "app").stderr


@pytest.mark.parametrize("strip", ["strip", "llvm-strip-22", "strip -g -x", "llvm-strip-22 -g -x"])
def test_local_functions_and_imported_callees_keep_their_names(tmp_path, strip):
    source = 'int puts(); static KEEP int f() { return puts("") + 1; } int main() { return f(); }'
    program = hosted(tmp_path / "whole", source, "-Wl,--emit-relocs")
    app, debug = split(program, tmp_path, GNU)
    run(*strip.split(), program, "-o", app)
    link_to(debug, app)
    tables = tables_of(app)
    assert ("f", "puts") in {(row.caller, row.callee) for row in tables["calls"]}
    assert tables == tables_of(program)


def test_a_function_is_named_without_its_symbol_version(tmp_path):
    (tmp_path / "versions").write_text("V1 { global: open_it; local: *; };")
    source = '__attribute__((symver("open_it@@V1"))) int new_open() { return sink; }'
    flags = ("-shared", "-fPIC", f"-Wl,--version-script={tmp_path / 'versions'}")
    binary = postlink.open(hosted(tmp_path / "a.so", source, *flags, compiler="gcc"))
    assert "open_it" not in binary.table("functions")["name"]
    (root,) = postlink.stack_depths(binary, ["open_it"]).roots
    assert root.bytes == 8


def test_a_program_without_section_headers_says_so(tmp_path):
    run("llvm-strip-22", "--strip-sections", PROGRAM, "-o", app := tmp_path / "app")
    result = cli("inspect", app)
    assert "PIE executable" in result.stdout and "no section headers" in result.stderr
    assert "no section headers" in cli_error("dump", "blocks", app)
    assert "no section headers" in cli_error("inspect", app, "--debug-binary", PROGRAM)


def test_a_build_id_is_followed_from_a_partly_stripped_file(tmp_path, monkeypatch):
    app, debug = split(PROGRAM, tmp_path)
    run("strip", "-g", "-x", PROGRAM, "-o", app)
    monkeypatch.setattr(debug_files, "DEBUG_ROOT", tmp_path)
    installed = debug_files.path_by_build_id(debug_files.open_elf(app).build_id)
    installed.parent.mkdir(parents=True)
    debug.rename(installed)
    assert tables_of(app) == tables_of(PROGRAM)
    assert list(postlink.open(app).lookup([0x2060])) == list(
        postlink.open(PROGRAM).lookup([0x2060])
    )


def test_a_damaged_debug_file_is_reported_once(tmp_path):
    app, debug = split(PROGRAM, tmp_path)
    link_to(debug, app)
    debug.write_text("damaged")
    assert cli("lookup", app, "2060").stderr.count("not an ELF file") == 1
