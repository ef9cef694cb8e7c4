"""The presets for C libraries, on the real ones, and for Rust's formatting."""

import pytest

import postlink
from kit.firmware import GCC, depths, firmware
from kit.stack_programs import PRELUDE, annotations, depth_of
from kit.tools import run

PRINTS = """#include <stdio.h>
char text[40]; %s
void start(void) { %s snprintf(text, 40, "%%d", one); printf("%%s %%f", text, 1.0 * one); }"""
ARM = f"{GCC} -mcpu=cortex-m3 --specs=nosys.specs"
PICOLIBC = "riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32 --specs=picolibc.specs"
CONSOLE = """int put(char c, FILE *f) { USE(3000); return a[0]; }
FILE console = FDEV_SETUP_STREAM(put, 0, 0, _FDEV_SETUP_WRITE), *const stdout = &console;"""


def linked(folder, command, declared="", code=""):
    (folder / "app.c").write_text(PRELUDE + PRINTS % (declared, code))
    flags = "-Os -w -nostartfiles -Wl,--gc-sections,--strip-debug,-e,start app.c -o app"
    run(*command.split(), *flags.split(), cwd=folder)
    return folder / "app"


def from_start(program, text=""):
    roots, result = depths(program, roots="start", annotations=annotations(program.parent, text))
    return roots["start"], result.presets


@pytest.mark.parametrize(
    ("flags", "presets"), [("", ["newlib"]), ("--specs=nano.specs", ["newlib-nano", "newlib"])]
)
def test_newlib_needs_no_annotation(tmp_path, flags, presets):
    program = linked(tmp_path, f"{ARM} {flags}")
    root, used = from_start(program)
    assert (root.gaps, sorted(used)) == ([], sorted(presets))
    assert not from_start(program, "presets = []")[0].bounded


@pytest.mark.parametrize("code", ["stdout->_write = mine;", "signal(6, mine); abort();"])
def test_a_program_s_own_hook_stays_in(tmp_path, code):
    declared = "#include <signal.h>\nint mine() { USE(9000); return a[0]; }"
    root, _ = from_start(linked(tmp_path, f"{ARM} --specs=nano.specs", "\n" + declared, code))
    assert root.path[-1].function == "mine"


def test_picolibc(tmp_path):
    declared = CONSOLE + "BIG(other, 9000) int (*volatile p)(int); int fire() { return p(1); }"
    program = linked(tmp_path, PICOLIBC + " -u fire", declared, "p = other;")
    assert from_start(program)[0].path[-1].function == "other"
    text = "functions.other.dismiss = true\nfunctions.fire.calls = ['put', 'other']"
    root, used = from_start(program, text)
    assert (root.bounded, used, root.path[-1].function) == (True, ["picolibc"], "put")


RUST = """#define NAMED(f, name) KEEP int f(int) __asm__(name "17h0123456789abcdefE"); int f(int n)
struct { int (*volatile write_str)(int), (*volatile fmt)(int); } table;
NAMED(write_str, "_ZN4Uart9write_str") { USE(200); return a[0]; }
NAMED(pad, "_ZN4core3fmt9Formatter3pad") { return table.write_str(n) + 1; }
NAMED(fmt, "_ZN5Point3fmt") { return pad(n) + 1; }
NAMED(write, "_ZN4core3fmt5write") { return table.fmt(n) + table.write_str(n); }
int main(void) { table.write_str = write_str; table.fmt = fmt; return write(1) + 1; }
void Reset_Handler(void) { main(); }"""


def test_rust_s_formatting(tmp_path):
    program = firmware(tmp_path, source=RUST)
    root = depth_of(program, "main")
    assert (root.bounded, len(root.path)) == (True, 5)
    assert not depth_of(program, "main", annotations=annotations(tmp_path, "presets = []")).bounded


def test_a_function_s_name_alone_is_no_library(tmp_path):
    source = "int vfprintf() { return 0; } int xTaskCreate() { return 0; } void Reset_Handler() {}"
    assert (
        depths(firmware(tmp_path, flags="-mcpu=cortex-m3 -w", source=source), roots="*Create")[
            1
        ].presets
        == []
    )


def test_picolibc_s_constants_in_text_are_no_functions(tmp_path):
    declared = CONSOLE + 'extern char __text_end[]; char *words[] = {__text_end, "one"};'
    program = linked(tmp_path, PICOLIBC + " -u words", declared)
    with postlink.open(program) as binary:
        names = set(postlink.call_graph(binary).calls()["callee"])
    assert "put" in names
    assert not [name for name in names if name.startswith(("0x", "__text_end"))]
