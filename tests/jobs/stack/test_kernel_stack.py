"""Frames and calls in kernels and modules; the largest frames; depths by direct calls."""

import pytest

import postlink
from kit.small_kernel import build_kernel
from kit.tools import cli, cli_error, cli_json

_SP_INDIRECT, _REGS = 0x209, 0x305
FUNCTIONS = f"""
    .text
.macro plain name, size, callees:vararg
function \\name
    sub $\\size - 8, %rsp
    .irp callee, \\callees
    .ifnb \\callee
    call \\callee
    .endif
    .endr
    add $\\size - 8, %rsp
    ret
end \\name
.endm

function warns
    push %rbp
    mov %rsp, %rbp
    and $-16, %rsp
    test %edi, %edi
    jz 2f
    call quirk
1:  leave
    ret
2:  bug 1, 1
    push $0
    call quirk
    pop %rax
    jmp 1b
end warns

function tests_feature
    push %rbx
    listed .altinstructions, .long 1f - .
    .pushsection .altinstructions, "a"
    .short 117, 0
    .byte 5, 0
    .popsection
    far 0xe9, 2f
1:  pop %rbx
    ret
3:  call leaf
    jmp 1b
    .pushsection .altinstr_aux, "ax"
2:  testb $1, tracing(%rip)
    jnz 1b
    jmp 3b
    .popsection
end tests_feature

.macro on_another_stack name, bits
function \\name
    orc 8
    mov %rsp, (%rdi)
    mov %rdi, %rsp
    orc 8, \\bits
    call leaf
    pop %rsp
    orc 8
    ret
    orc_end
end \\name
.endm
on_another_stack comes_back, {_SP_INDIRECT}
on_another_stack unexplained, {_REGS}

function hinted
    orc 8
    nop
    orc 4000
    nop
    orc 8
    ret
    orc_end
end hinted

function trap_entry
    orc 0, {_REGS}
    mov %rdi, %rsp
    ret
    orc_end
end trap_entry

function dispatches
    mov $trap_entry, %rax
    mov $huge, %rax
    call *%rdi
    call leaf
    ret
end dispatches

plain leaf, 104
plain huge, 2008
plain first, 16, second, third
plain second, 32, third, first
plain third, 64, first, leaf
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    return build_kernel(tmp_path_factory.mktemp("frames"), FUNCTIONS)


def depth(path, root, **options):
    with postlink.open(path) as binary:
        return postlink.stack_depths(binary, root, **options).roots[0]


def test_control_goes_on_after_a_warning(kernel):
    assert depth(kernel, "warns").gaps == []


def test_a_feature_test_is_part_of_its_function(kernel):
    found = depth(kernel, "tests_feature")
    assert [frame.function for frame in found.path] == ["tests_feature", "leaf"]
    assert (found.bytes, found.bounded) == (16 + 104, True)


def test_orc_vouches_only_for_a_stack_that_is_left_again(kernel):
    found = depth(kernel, "comes_back")
    assert (found.bytes, found.bounded) == (8 + 104, True)
    assert [gap.cause for gap in depth(kernel, "unexplained").gaps] == ["unknown_frame"]


def test_a_larger_frame_in_orc_counts(kernel):
    (frame,) = depth(kernel, "hinted").path
    assert (frame.bytes, frame.source) == (4000, "orc")


def test_no_pointer_call_leads_to_the_entry_of_a_trap(kernel):
    callees = cli("calls", kernel, "dispatches", "--json").stdout
    assert "huge" in callees
    assert "trap_entry" not in callees


def test_direct_calls_alone_are_no_bound(kernel):
    assert depth(kernel, "dispatches").bytes > 2008
    assert depth(kernel, "dispatches", direct_only=True).bytes == 8 + 104
    cli("stack", kernel, "--root=leaf", "--budget=1K")
    result = cli("stack", kernel, "--root=leaf", "--budget=1K", "--direct-only", status=1)
    assert "no bound" in result.stdout
    assert "is not proved" in result.stderr


def test_direct_calls_take_the_shortest_routes_through_recursion(kernel):
    found = depth(kernel, "first", direct_only=True)
    assert [frame.function for frame in found.path] == ["first", "third", "leaf"]
    assert {gap.cause for gap in found.gaps} == {"direct_only", "recursion"}


def test_largest_frames(kernel):
    def listed(*options):
        rows = cli_json("stack", kernel, "--json", *options)
        return [(row["function"], row["bytes"]) for row in rows]

    assert listed("--frames=2") == [("hinted", 4000), ("huge", 2008)]
    assert listed("--frames=1", "--root=dispatches") == [("huge", 2008)]
    direct = listed("--frames=0", "--root=dispatches", "--direct-only")
    assert direct == [("leaf", 104), ("dispatches", 8)]
    assert "--budget" in cli_error("stack", kernel, "--frames=1", "--budget=1")


def test_a_module_calls_the_kernel_by_name_and_its_thunks_stand_for_pointers(module):
    found = depth(module, "write_file")
    assert (found.path[0].function, found.path[0].bytes) == ("write_file", 16)
    outside = {gap.function for gap in found.gaps if gap.cause == "library_call"}
    assert {"__fentry__", "(a pointer from another library)"} <= outside
    assert not any("thunk" in name for name in outside)
    assert "write_file" in cli("calls", module, "--callers", "read_file").stdout
