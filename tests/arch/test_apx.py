"""Intel's APX: its instructions are measured, and the walk says that it cannot follow them."""

import re

import iced_x86
import pytest

import postlink
from kit.stack_programs import causes, depth_of, hosted
from kit.tools import run
from postlink.arch import architecture_of
from postlink.arch.flow import Flow
from postlink.program.binary import image_of

INSTRUCTIONS = """
mov %r16, %r31; movabs $0x1122334455667788, %r20; addw $300, 8(%r17,%r18,2); imul %r16, %r17
cmove 300(%r24), %r16; lock incl (%r20); call *%r16; jmp *8(%r21); pushp %rbx; popp %r16
push2 %r15, %r14; pop2p %r14, %r15; add %rax, %rbx, %rcx; add $1, %rax, %rbx; sub $999, %eax, %ebx
addw $999, %ax, %bx; {nf} imul $999, f(%rip), %rax; {nf} imul $9, %rax, %rbx; {nf} neg %rax
shl $3, %rax, %rbx; shld $3, %rax, %rbx, %rcx; shrd %cl, %rax, %rbx, %rcx; not %rax, %rbx
ccmpe {dfv=cf} $999, %rax; ccmpe {dfv=cf} $9, %al; ctestne {dfv=} $999, %eax
ctestne {dfv=} $9, %al; cfcmove %rax, (%rbx); setzue %al; cmove %rax, %rbx, %rcx
andn %r16, %r17, %r18; {nf} andn %rax, %rbx, %rcx; rorx $3, %r16, %r17; kmovq %k1, %r16
vaddps 64(%r16), %zmm0, %zmm1; vpshufd $1, (%rax,%r17), %xmm0; vpextrd $1, %xmm0, %r16d
movups (%r16), %xmm0; crc32 %r16, %r17; movbe %r16, (%r17); jmpabs $0x1122334455667788; ret
"""


def test_sizes_are_those_of_llvm_objdump(tmp_path):
    text = INSTRUCTIONS.replace("\n", ";")
    source = f'asm(".text; .type f, @function; f: {text} .size f, . - f");'
    program = hosted(tmp_path / "app", source, "-nostdlib", "-static")
    listing = run("llvm-objdump-22", "-d", "--no-show-raw-insn", program).stdout
    lines = re.findall(r"^ *([0-9a-f]+):\s+(\S+)", listing.replace("lock\n ", "lock "), re.M)
    file = image_of(postlink.open(program)).file
    code = architecture_of(file).decode(file.functions.address, file.functions.size)
    assert code.address.tolist() == [int(address, 16) for address, _ in lines]
    flows = [flow for flow in code.flow.tolist() if flow != Flow.PLAIN]
    assert flows == [Flow.INDIRECT_CALL, Flow.INDIRECT_JUMP, Flow.INDIRECT_JUMP, Flow.RETURN]

    # The sampler stops at what iced-x86 refuses. It must take none of these for an older one.
    for address, size in zip(code.address[:-1].tolist(), code.size.tolist(), strict=False):
        section = file.section_named(".text")
        data = bytes(file.content(section)[address - section.address :][:size])
        assert (
            iced_x86.Decoder(64, data + bytes(15), iced_x86.DecoderOptions.AMD).decode().is_invalid
        )


def test_the_walk_names_apx(tmp_path):
    source = """BIG(leaf, 8) int (*volatile p)(int) = leaf; int plain(void) { return p(1) + 1; }
    int root(void) { asm volatile("push2 %r15, %r14; pop2 %r14, %r15"); return 0; }"""
    program = hosted(tmp_path / "app", source, "-nostdlib", "-static")
    with pytest.warns(postlink.PostlinkWarning, match="APX instructions"):
        found = [causes(depth_of(program, root)) for root in ("root", "plain")]
    assert found == [
        {("unknown_frame", "root")},
        {("library_call", "(a pointer that APX code forms)")},
    ]
