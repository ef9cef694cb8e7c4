"""Each way for a pointer to get its target. One that is missed makes a bound too small."""

import pytest

import postlink
from kit.painted_stack import measured_depth
from kit.stack_programs import causes, depth_of, freestanding, hosted
from kit.tools import cli, run

pytestmark = pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")

X86, A64, M3 = "x86-64", "AArch64", "Cortex-M3"
# With a small target at hand, a missed one does not show as "no function's address is taken".
DECOY = "BIG(small, 8) int (*volatile q)(int) = small; BIG(leaf, 900)"
AT = "extern const char table[]; KEEP int at(int i) { int n; __builtin_memcpy(&n, table + i, 4);"
AT += "return n; } KEEP int call(const char *f) { return ((int (*)(int))f)(1) + 1; }"
# The section, the table, and the target's address.
TABLES = {
    "32 bits": (".rodata", ".long leaf", "(char *)(long)at(one - 1)"),
    "packed distance": (".rodata", ".byte 0; .long leaf - .", "table + one + at(one)"),
    "distance in code": (".text", ".long leaf - .", "table + at(one - 1)"),
    "distances with holes": (
        ".rodata",
        ".long 0, small - table, 0, leaf - table",
        "table + at(12 * one)",
    ),
    "packed pointer in code": (".text", ".byte 0; .dc.a leaf", "(char *)(long)at(one)"),
}


@pytest.mark.parametrize("target", [X86, A64, M3])
@pytest.mark.parametrize("name", TABLES)
def test_an_address_is_taken_however_it_is_stored(folder, name, target):
    section, table, address = TABLES[name]
    source = f'{DECOY} {AT} asm(".pushsection {section}; .balign 8; table: {table}; .popsection");'
    source += f"int root(void) {{ return call({address}) + 1; }}"
    program = freestanding(folder, f"stored {name} {target}", source, target, "-O2 -fno-pic")
    assert 900 < measured_depth(program, target) <= depth_of(program).bytes


CAST = """
KEEP int text(char *s) { USE(900); return a[0]; } KEEP int any(void *s) { return sink; }
typedef int (*F)(void *); F volatile decoy = any;
int (*volatile own)(char *); int calls_its_own_type(void) { return own(0) + 1; }
"""
CASTS = {
    "table": "F volatile t[] = {any, (F)text}; int root(void) { return t[one](0) + 1; }",
    "variable": "F volatile p; KEEP void set(void) { p = (F)text; }"
    "KEEP int get(void) { return p(0) + 1; } int root(void) { set(); return get() + 1; }",
    "argument": "KEEP int apply(F f) { return f(0) + 1; }"
    "int root(void) { return apply((F)text) + 1; }",
    "structure": "struct S { long n; F f; } s = {1, (F)text};"
    "KEEP int apply(struct S *p) { return p->f(0) + 1; } int root(void) { return apply(&s) + 1; }",
}


@pytest.mark.parametrize("target", [X86, A64, M3])
@pytest.mark.parametrize("name", CASTS)
def test_a_cast_is_seen_though_the_targets_own_type_is_called(folder, name, target):
    program = freestanding(folder, f"cast {name} {target}", CAST + CASTS[name], target)
    assert 900 < measured_depth(program, target) <= depth_of(program).bytes


def test_a_budget_that_rests_on_type_ids_is_warned_of(tmp_path):
    source = f"""{CAST} F heap[4], *volatile block = heap;
    KEEP void put(F *p, F f) {{ p[one] = f; }} KEEP int get(F *p) {{ return p[one](0) + 1; }}
    KEEP void fill(void) {{ put(block, (F)text); }} KEEP int pass(F *p) {{ return get(p) + 1; }}
    int root(void) {{ fill(); return pass(block) + 1; }}"""
    program = freestanding(tmp_path, "heap", source)
    assert depth_of(program).bytes < 500 < measured_depth(program, X86)  # The cast is missed.
    gate = ("stack", program, "--root=root")
    for policy in ("check", "trust"):
        (line,) = cli(*gate, "--budget=500", "--type-ids", policy).stderr.splitlines()
        assert "the budget of root rests on the type ids" in line
    assert "rests on" not in cli(*gate, "--budget=500", "--type-ids=ignore", status=1).stderr
    assert "rests on" not in cli(*gate, "--budget=8", status=1).stderr
    assert cli(*gate, "--budget=5000").stderr == ""


# Read as distances, the vector at 0x2c and the literal at 0x110 lead to the last two functions.
COINCIDENCES = """.syntax unified
.macro function name, at, body="bx lr"
.org \\at; .type \\name, %%function; \\name: \\body; .size \\name, . - \\name
.endm
.word 0x20008000, _start; .org 0x2c; .word handler
.org 0x100; .globl _start; .type _start, %%function
_start: ldr r0, 1f; %s; bx lr; .org 0x110; 1: .word callback; .size _start, . - _start
function callback, 0x140; function handler, 0x180
function past_vector, 0x1ac; function past_literal, 0x250
"""


@pytest.mark.parametrize(("code", "may_be_distance"), [("nop", False), ("adr r1, 1f", True)])
def test_a_pointer_is_not_a_distance_too(tmp_path, code, may_be_distance):
    flags = "--target=thumbv7m-none-eabi -nostdlib -fuse-ld=lld -Wl,-Ttext=0,--image-base=0"
    run(
        "clang-22",
        *flags.split(),
        "-xassembler",
        "-",
        "-o",
        tmp_path / "fw",
        input=COINCIDENCES % code,
    )
    with postlink.open(tmp_path / "fw") as binary:
        functions = postlink.call_graph(binary).functions("callback", "past_vector", "past_literal")
    assert [f.address_taken for f in functions] == [True, False, may_be_distance]


FOREIGN = "(a pointer read from outside the file)"
OUTSIDE = {
    "slot": ("(*(F *)0x1fff0004)(1)", FOREIGN),
    "table": ("((F *)0x1fff0000)[one](1)", FOREIGN),
    "pointer to a table": ("(*(F ***)0x1fff1ff8)[2][3](1)", FOREIGN),
    "either": (
        "({ F f = q; if (one) { f = *(F volatile *)0x1fff0004; sink = 1; } f; })(1)",
        FOREIGN,
    ),
    "variable": ("rom(1)", "0x1fff0100"),
    "offset": ("((F)((char *)small + sink))(1)", "(an address computed at run time)"),
}


@pytest.mark.parametrize("target", [X86, A64, M3])
@pytest.mark.parametrize("name", OUTSIDE)
def test_a_pointer_that_may_lead_anywhere_is_a_gap(folder, name, target):
    call, callee = OUTSIDE[name]
    source = f"{DECOY} typedef int (*F)(int); F rom = (F)0x1fff0100;"
    source += f"int root(void) {{ return {call} + 1; }}"
    program = freestanding(folder, f"outside {name} {target}", source, target, "-O2 -fno-pic")
    assert causes(depth_of(program)) == {("library_call", callee)}


def test_a_plugin_may_hand_over_pointers(tmp_path):
    source = f'{DECOY} void *dlopen(); int main() {{ dlopen("p.so", 1); return q(1) + 1; }}'
    gaps = causes(depth_of(hosted(tmp_path / "host", source, "-rdynamic"), "main"))
    assert ("library_call", "(a pointer from another library)") in gaps


def test_relocations_that_are_not_read_give_no_bound(tmp_path):
    source = f"{DECOY} int main() {{ return q(1) + 1; }}"
    program = hosted(tmp_path / "app", source, "-pie", "-Wl,--pack-dyn-relocs=android")
    assert ("unchecked", "main") in causes(depth_of(program, "main"))


@pytest.mark.parametrize("mode", ["-marm", "-mthumb"])
def test_a_pointer_call_before_armv5_is_no_switch(tmp_path, mode):
    source = f"{DECOY} int (*volatile p)(int) = leaf; int root(void) {{ return p(1) + 1; }}"
    flags = ["-march=armv4t", mode, "-nostdlib", "-Wl,-e,root", "-fstack-usage"]
    program = hosted(tmp_path / "app", source, *flags, compiler="arm-none-eabi-gcc")
    result = depth_of(program, stack_usage=list(tmp_path.glob("*.su")))
    assert (result.path[-1].function, result.bounded) == ("leaf", True)


@pytest.mark.parametrize("name", ["plain", "OUTLINED_FUNCTION_0"])
def test_what_an_outlined_function_pushes_counts_once(tmp_path, name):
    bodies = {
        "root": f"push {{r7, lr}}; bl {name}; pop {{r7, pc}}",
        name: "str lr, [sp, #-8]!; bl leaf; ldr lr, [sp], #8; b.w leaf",
        "leaf": "push {r4, lr}; pop {r4, pc}",
    }
    text = "".join(
        f".type {f}, %function; {f}: {b}; .size {f}, . - {f};" for f, b in bodies.items()
    )
    flags = ["-mcpu=cortex-m3", "-nostdlib", "-Wl,-e,root"]
    source = f'asm(".syntax unified; .thumb; .globl root; {text}");'
    program = hosted(tmp_path / "app", source, *flags, compiler="arm-none-eabi-gcc")
    assert depth_of(program).bytes == 24


def test_newlib_reads_no_pointer_from_outside(tmp_path):
    flags = ["-mcpu=cortex-m4", "--specs=nosys.specs"]
    program = hosted(tmp_path / "app", "int main() {}", *flags, compiler="arm-none-eabi-gcc")
    assert ("library_call", FOREIGN) not in causes(depth_of(program, "__libc_fini_array"))
