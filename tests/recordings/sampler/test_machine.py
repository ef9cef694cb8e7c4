"""The machine must do what the CPU does, and never harm the process that it runs in."""

import ctypes
import os
import random
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import iced_x86 as iced
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import stepping
from kit.tools import need
from postlink.arch.x86_64.emulator import state, stubs
from postlink.arch.x86_64.emulator._emulator import Emulator, End
from postlink.arch.x86_64.emulator.state import SLOT
from postlink.recordings.sampler import bursts, linux
from postlink.recordings.sampler.record import record

pytestmark = pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")


@pytest.fixture(scope="module")
def machine():
    return Emulator(*linux.memory_readers())


def check_against_stepping(command, monkeypatch, tmp_path, threads=1):
    checker = stepping.Checker(30_000 * stepping.EFFORT)
    monkeypatch.setattr(bursts.Sampler, "advance", lambda *pair: checker.advance(*pair))
    for _ in range(10):  # On a busy machine, brief threads can slip by.
        assert record(command, tmp_path / "data", frequency=1000).returncode == 0
        if checker.branches > 500 and len(checker.threads) >= threads:
            break
    print(f"{checker.stretches} stretches, {checker.branches} branches")
    assert checker.disagreements == []
    assert checker.branches > 500
    return checker


@pytest.mark.parametrize("flags", [(), ("-march=native", "-O3"), ("-O0", "-static")])
def test_threaded_cxx_agrees_with_single_stepping(build, flags, monkeypatch, tmp_path):
    checker = check_against_stepping([build("mixed.cc", *flags)], monkeypatch, tmp_path, 2)
    assert len(checker.threads) > 1


def test_googletest_agrees_with_single_stepping(gtest, monkeypatch, tmp_path):
    check_against_stepping([gtest, "--gtest_repeat=100", "--gtest_brief"], monkeypatch, tmp_path)


def test_python_agrees_with_single_stepping(monkeypatch, tmp_path):
    check_against_stepping([sys.executable, "-c", "import json, decimal"], monkeypatch, tmp_path)


def test_xz_with_threads_agrees_with_single_stepping(monkeypatch, tmp_path):
    (tmp_path / "input").write_bytes(
        Path(np._core._multiarray_umath.__file__).read_bytes()[:900_000]
    )
    command = [need("xz"), "-1kf", "-T2", "--block-size=100000", tmp_path / "input"]
    check_against_stepping(command, monkeypatch, tmp_path)


def random_instructions(generator):
    """Random bytes behind the prefixes that open up each part of the instruction set."""
    starts = (
        "/48/41/4c/66/f3/f2/f348/0f/480f/660f/f30f/f20f/660f38/660f3a/c5/c4e1/c4e2/c4e3/62f1/62e2"
    )
    starts = [bytes.fromhex(start) for start in starts.split("/")]
    while True:
        code = generator.choice(starts) + generator.randbytes(14)
        instruction = iced.Decoder(64, code).decode()
        if not instruction.is_invalid:
            yield code, instruction


def test_random_instructions_do_what_the_cpu_does(machine):
    generator = random.Random(1)
    real = stepping.real_state()
    ours, theirs = linux.RegisterReader(machine.state), linux.RegisterReader(real)
    edges = [0, 1, 2, 63, 2**31, 2**32 - 1, 2**63, 2**64 - 1]
    mnemonics = set()
    with subprocess.Popen([need("sh"), "-c", "echo; read line"], stdin=PIPE, stdout=PIPE) as child:
        try:
            child.stdout.readline()  # By now it is out of its exec.
            pid = child.pid
            linux.seize(pid)
            linux.ptrace(linux.Ptrace.INTERRUPT, pid)
            os.waitpid(pid, 0)
            theirs.read_general(pid)
            start, data = int(real.registers[SLOT["rip"]]), int(real.registers[SLOT["rsp"]]) - 4096
            memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)
            os.pwrite(memory, generator.randbytes(1024), data)
            instructions = random_instructions(generator)
            for _ in range(15_000 * stepping.EFFORT):
                code, instruction = next(instructions)
                for name in stepping.GENERAL:
                    kinds = [data + 16 * generator.randrange(32)] * 2
                    kinds += [generator.choice(edges), generator.getrandbits(64)]
                    real.registers[SLOT[name]] = generator.choice(kinds)
                flags = generator.getrandbits(12) & state.ARITHMETIC_FLAGS | 0x202
                real.registers[[SLOT["rip"], SLOT["flags"], SLOT["orig_rax"]]] = (
                    start,
                    flags,
                    2**64 - 1,
                )
                os.pwrite(memory, code[:15], start)
                linux.ptrace(stepping.SET_REGISTERS, pid, 0, real.registers.ctypes.data)
                ours.read_general(pid)
                ours.read_vectors(pid)
                look_at(machine, pid)
                if not machine.run(1).instructions or not is_predictable(instruction):
                    continue
                if stepping.step(pid) != signal.SIGTRAP:
                    continue  # Such as for misalignment, which the machine lets pass.
                theirs.read_general(pid)
                theirs.read_vectors(pid)
                wrong = stepping.differences(machine.state, real)
                changed = machine.state.registers[SLOT["flags"]] ^ real.registers[SLOT["flags"]]
                if int(changed) & defined_flags(instruction):
                    wrong.append("flags")
                assert not wrong, f"{instruction} ({code.hex()})"
                mnemonics.add(instruction.mnemonic)
            os.close(memory)
        finally:
            child.kill()
    print(len(mnemonics), "mnemonics")
    assert len(mnemonics) > 300


def look_at(machine, pid):
    machine.look_at(pid, -1, lambda address: linux.read_memory(pid, address, 4096), {})


def is_predictable(instruction):
    varying = ("RDTSC", "RDTSCP", "RDPID", "RDRAND", "RDSEED", "CPUID")
    is_varying = any(instruction.mnemonic == getattr(iced.Mnemonic, name) for name in varying)
    return not (is_varying or instruction.is_string_instruction)


def defined_flags(instruction):
    bits = iced.RflagsBits
    places = {bits.CF: 0, bits.PF: 2, bits.AF: 4, bits.ZF: 6, bits.SF: 7, bits.OF: 11}
    return sum(1 << n for bit, n in places.items() if not instruction.rflags_undefined & bit)


def run_here(machine, code, budget=5000, **registers):
    """Run code that lies in this process. It is followed by a system call."""
    memory = ctypes.create_string_buffer(code + b"\x0f\x05", 8192)
    start = ctypes.addressof(memory)
    machine.state.saved[:] = 0
    machine.state.unpack_vectors()
    machine.state.registers[:] = 0
    for name, value in {
        "rip": start,
        "rsp": start + 8000,
        "rbx": start + 4096,
        **registers,
    }.items():
        machine.state.registers[SLOT[name]] = value % 2**64
    before = memory.raw
    look_at(machine, os.getpid())
    stretch = machine.run(budget)
    assert memory.raw == before
    return stretch


@given(st.randoms(use_true_random=True), st.binary(max_size=30))
def test_any_bytes_are_safe_to_run(machine, generator, tail):
    instructions = random_instructions(generator)
    for _ in range(50):
        code, instruction = next(instructions)
        assert run_here(machine, code[: len(instruction)] + tail).instructions <= 5000


@pytest.mark.parametrize(
    ("code", "registers"),
    [
        ("48f7f1", {"rax": 1, "rcx": 0}),  # div rcx
        ("48f7f1", {"rdx": 5, "rcx": 5}),
        ("f6f1", {"rax": 0x500, "rcx": 5}),  # div cl
        ("48f7f9", {"rax": -(2**63), "rdx": -1, "rcx": -1}),  # idiv rcx
        ("f7f9", {"rax": 2**31, "rdx": -1, "rcx": -1}),  # idiv ecx
        ("f733", {}),  # div dword [rbx], which holds 0
        ("488b00", {"rax": 8}),  # mov rax, [rax]
        ("480fab03", {"rax": 1 << 40}),  # bts [rbx], rax
        ("0fae2b", {}),  # xrstor [rbx], which was not saved here
        ("9d", {}),  # popfq, of flags that user code cannot have
        ("8ee0", {}),  # mov fs, eax
        ("0f22c0", {}),  # mov cr0, rax
        ("fd", {}),  # std
        ("cc", {}),  # int3
        ("0f0b", {}),  # ud2
    ],
)
def test_what_would_trap_or_escape_is_left_to_the_real_thread(machine, code, registers):
    stretch = run_here(machine, bytes.fromhex(code), **registers)
    assert (stretch.end, stretch.instructions) == (End.OBSTACLE, 0)


@pytest.mark.parametrize(
    ("code", "rax"),
    [
        ("0f31 0fa2 31c0", 0),  # rdtsc; cpuid; xor eax, eax
        ("4889e0 50 e802000000 eb03 c20800 4829e0", 0),  # push; call; ret 8: rsp is as before
        ("f9 9c f8 9d 83d000", 1),  # stc; pushfq; clc; popfq; adc eax, 0
        ("b001 e302 b002", 1),  # mov al, 1; jrcxz over mov al, 2
        ("6a07 8f03 488b03", 7),  # push 7; pop [rbx]; mov rax, [rbx]
        ("6a01 6a07 8f0424 58", 7),  # push 1; push 7; pop [rsp]; pop rax
        ("48ffc9 678d4103", 2),  # dec rcx; lea eax, [ecx + 3]
        # mov al, 7; mov [rbx + 16], rax; mov rdi, rbx; mov cl, 9; repne scasq; mov eax, ecx
        ("b007 48894310 4889df b109 f248af 89c8", 6),
        ("b007 4889df b109 f248af 4829df 89f8", 72),  # The same with no match: rdi - rbx
        # lea rax, [rip + 17]; mov [rip + 2], rax; mov rax, [that address]: it finds `syscall`
        ("488d0511000000 48890502000000 48a10000000000000000", 0x050F),
        ("0fae13 0fae1b 8b03 24c0", 0x1F80),  # ldmxcsr of 0; stmxcsr: traps stay masked
        ("660f76c0 0fc723 660fefc0 0fae2b 660f7ec0", 2**32 - 1),  # xmm0 over xsavec and xrstor
    ],
)
def test_instructions_that_runtimes_use_are_passed(machine, code, rax):
    assert run_here(machine, bytes.fromhex(code)).end is End.SYSTEM_CALL
    assert machine.state.registers[SLOT["rax"]] == rax


def test_floating_point_traps_stay_masked(machine):
    # fldcw [rbx], which unmasks all; fld1; fldz; fdivp; fld1; divss xmm0, xmm0
    stretch = run_here(machine, bytes.fromhex("d92b d9e8 d9ee def9 d9e8 f30f5ec0"))
    assert (stretch.end, stretch.instructions) == (End.SYSTEM_CALL, 6)


def test_an_overlapping_string_copy_repeats_its_first_byte(machine):
    # mov byte [rbx], 7; mov rsi, rbx; lea rdi, [rbx + 1]; rep movsb; mov rax, [rbx + 90]
    run_here(machine, bytes.fromhex("c60307 4889de 488d7b01 f3a4 488b435a"), rcx=100)
    assert machine.state.registers[SLOT["rax"]] == 0x0707070707070707


def test_code_that_rewrites_itself(machine):
    # again: mov al, 1; inc byte [again + 1]; loop five times with dec ecx, jnz
    run_here(machine, bytes.fromhex("b001 fe05f9ffffff ffc9 75f4"), rcx=5)
    assert machine.state.registers[SLOT["rax"]] == 5


def test_avx512_stubs_move_whole_registers_and_masks():
    writer = stubs.StubWriter(frozenset({"avx512f", "avx512bw", "avx512vl"}))
    original = iced.Decoder(64, bytes.fromhex("62f37d223f0f00")).decode()
    assert str(original) == "vpcmpeqb k1{k2},ymm16,[rdi]"
    code, writes_memory = writer.write(original)
    assert not writes_memory
    assert sorted(map(str, iced.Decoder(64, code))) == [
        "kmovq k1,qword ptr [rdi+148h]",
        "kmovq k2,qword ptr [rdi+150h]",
        "kmovq qword ptr [rdi+148h],k1",
        "ret",
        "vmovups zmm16,[rdi+800h]",
        "vpcmpeqb k1{k2},ymm16,[rdi+100h]",
        "vzeroupper",
    ]
    assert stubs.StubWriter(frozenset({"avx", "avx2"})).write(original) is None
