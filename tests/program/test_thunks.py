"""Calls that go through thunks, and those that a kernel patches."""

import re
from functools import cache

import numpy as np
import pytest

import postlink
from kit import kernels
from kit.stack_programs import causes, depth_of, hosted
from kit.tools import run
from postlink.jobs.calls.queries import CallGraph
from postlink.program.binary import image_of
from postlink.program.calls.build import build_graph

pytestmark = pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")

SOURCE = """
BIG(leaf, 4000) int (*volatile p)(int) = leaf;
KEEP int calls(void) { USE(300); return p(1) + a[0]; }
KEEP int jumps(int x) { return p(x); }
void _start(void) { sink = calls() + jumps(one); for (;;); }
"""
BARE = ("-static", "-nostdlib", "-fcf-protection=none")
EXTERN = "-mindirect-branch=thunk-extern -mindirect-branch-register -mfunction-return=thunk-extern"
THUNKS = """
.irp r, rax, rcx, rdx, rsi, r11
.globl __x86_indirect_thunk_\\r
__x86_indirect_thunk_\\r: {body}
.endr
.globl __x86_return_thunk
__x86_return_thunk: {back}
"""
RETPOLINE = "call 1f; int3; 1: mov %\\r, (%rsp); jmp __x86_return_thunk"
BODIES = {
    "kernel": (RETPOLINE, "ret; int3"),
    "safe return": (f"endbr64; {RETPOLINE}", "call 1f; int3; 1: lea 8(%rsp), %rsp; ret"),
    "fence": ("lfence; jmp *%\\r", "ret"),
}


def with_thunks(folder, body, back, flags=EXTERN, compiler="gcc"):
    (folder / "thunks.s").write_text(THUNKS.format(body=body, back=back))
    arguments = [*BARE, *flags.split(), folder / "thunks.s"]
    return hosted(folder / "app", SOURCE, *arguments, compiler=compiler)


def callees(program, name):
    return {(c.callee, c.kind) for c in postlink.call_graph(postlink.open(program)).callees(name)}


def check_calls_are_indirect(program, **options):
    assert callees(program, "calls") == callees(program, "jumps") == {("leaf", "indirect")}
    for root, least in (("calls", 4300), ("jumps", 4000)):
        result = depth_of(program, root, **options)
        assert least < result.bytes < least + 100
        assert result.gaps == []


@pytest.mark.parametrize(
    "command",
    [
        "gcc -mindirect-branch=thunk -mfunction-return=thunk",
        "gcc -mindirect-branch=thunk -mindirect-branch-cs-prefix -mharden-sls=all",
        "gcc -mindirect-branch=thunk-inline -mfunction-return=thunk-inline",
        "clang-22 -mretpoline",
        "clang-22 -mlvi-cfi",
    ],
)
def test_the_thunks_of_compilers(tmp_path, command):
    compiler, *flags = command.split()
    program = hosted(tmp_path / "app", SOURCE, *BARE, *flags, "-fstack-usage", compiler=compiler)
    check_calls_are_indirect(program)
    check_calls_are_indirect(program, stack_usage=list(tmp_path.glob("*.su")))


@pytest.mark.parametrize("name", BODIES)
def test_thunks_in_assembly(tmp_path, name):
    program = with_thunks(tmp_path, *BODIES[name])
    check_calls_are_indirect(program)
    bound = depth_of(program, "calls").bytes
    address = postlink.call_graph(postlink.open(program)).functions("calls")["address"][0]
    run("llvm-strip-22", program)
    assert depth_of(program, hex(address)).bytes >= bound - 8  # A bare `ret` has lost its name.


def test_conditional_jumps_to_thunks(tmp_path):
    body = "test %edi, %edi; jz __x86_return_thunk; js __x86_indirect_thunk_r11; jmp other"
    (tmp_path / "f.s").write_text(f".globl f; f: {body}; other: push %rax; pop %rax; ret")
    program = with_thunks(tmp_path, *BODIES["kernel"], f"{EXTERN} {tmp_path}/f.s -Wl,-e,f")
    assert ("leaf", "indirect") in callees(program, "f")
    assert not any("thunk" in callee for callee, _ in callees(program, "f"))


def test_an_unknown_thunk_is_no_leaf(tmp_path):
    body = "nop; call 1f; int3; 1: mov %\\r, (%rsp); nop; jmp __x86_return_thunk + 1"
    assert depth_of(with_thunks(tmp_path, body, "nop; ret"), "calls").bytes > 4300


def test_a_replaced_return_address_is_followed(tmp_path):
    source = SOURCE + 'asm(".text; .globl f; f: mov %rdi, (%rsp); test %esi, %esi; jz 1f; 1: ret");'
    assert depth_of(hosted(tmp_path / "app", source, *BARE, "-Wl,-e,f"), "f").bytes > 4000


@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_llds_retpoline_plt(tmp_path, binding):
    source = "int outside(int); int f(void) { return outside(1) + 1; }"
    flags = ["-shared", "-fPIC", "-nostdlib", f"-Wl,-z,retpolineplt,-z,{binding}"]
    assert causes(depth_of(hosted(tmp_path / "l.so", source, *flags), "f")) == {
        ("library_call", "outside")
    }


PATCHED = """
.macro function name, body:vararg
.text; .globl \\name; .type \\name, @function; \\name: \\body
.endm
.macro end name; .size \\name, . - \\name; .endm
.macro alternative new:vararg
1: .nops 5
.pushsection .altinstr_replacement, "ax"; 2: \\new; 3:
.section .altinstructions, "a"; .long 1b - ., 2b - .; .short 1, 0; .byte 5, 3b - 2b
.popsection
.endm
function first, ret; end first
function __SCT__hook, jmp first; end __SCT__hook
function static_call, push %rax; call __SCT__hook; pop %rax; ret; end static_call
function replaced, sub $200, %rsp; alternative call leaf; add $200, %rsp; ret; end replaced
function switches, alternative mov %rdi, %rsp; ret; end switches
function labelled, sub $200, %rsp; 1: .nops 5; 2: add $200, %rsp; ret
3: call leaf; jmp 2b; end labelled
.section __jump_table, "aw"; __start___jump_table: .long 1b - ., 3b - .; .quad key - .
__stop___jump_table:
.data; .balign 8; key: .quad 0; __SCK__hook: .quad first
"""


def test_patched_calls_and_jumps(tmp_path):
    (tmp_path / "patched.s").write_text(PATCHED)
    program = hosted(tmp_path / "app", SOURCE, *BARE, tmp_path / "patched.s", compiler="gcc")
    assert callees(program, "static_call") == {("first", "indirect"), ("leaf", "indirect")}
    leaf = depth_of(program, "leaf").bytes
    assert depth_of(program, "replaced").bytes == depth_of(program, "labelled").bytes == 208 + leaf
    assert causes(depth_of(program, "switches")) == {("alloca", "switches")}


@cache
def kernel(name):
    image = image_of(postlink.open(kernels.debian(name).vmlinux))
    return image, build_graph(image)


@pytest.mark.kernel
@pytest.mark.parametrize("name", ["6.1", "6.12"])
def test_a_kernels_indirect_and_patched_calls(name):
    graph = CallGraph(lambda: (kernel(name)[1], []))
    assert set(graph.callees("kobj_attr_show")["kind"]) == {"indirect"}
    assert "(a pointer from another library)" in graph.callees("kobj_attr_show")["callee"]
    assert "vfs_write" in graph.callers("pipe_write")["caller"]
    assert "clear_page_erms" in {c.callee for c in graph.calls() if c.kind == "call"}
    assert "x86_pmu_enable" in graph.callers("intel_pmu_enable_all")["caller"]


@pytest.mark.kernel
def test_what_objtool_leaves_callable_is_taken():
    """objtool seals the `endbr64` of each function whose address no relocation takes."""
    image, graph = kernel("6.12")
    has_endbr = image.file.read_integers(graph.address, 4)[0] == 0xFA1E0FF3
    is_sealed = np.isin(graph.address, image.table("endbr_seals")["site"])
    # The link drops the relocations to exit routines, to BPF's destructors and to weak functions
    # that were overridden, which have no name.
    in_text = image.file.section_at(graph.address) == image.file.section_named(".text").number
    unsealed = np.flatnonzero(has_endbr & ~is_sealed & in_text & graph.survey.functions.is_sized)
    missed = [graph.names[node] for node in np.setdiff1d(unsealed, graph.taken)]
    assert len(unsealed) > 10_000
    assert [name for name in missed if not re.search("^0x|_dtor$|exit|_fini$", name)] == []
