"""The walk and the reader of call-frame information, against compilers' own accounts."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from kit.elf import Elf
from kit.mutation import damaged
from kit.random_programs import random_program
from kit.stack_programs import freestanding, hosted
from kit.tools import run
from postlink.arch import steps
from postlink.arch.flow import Flow
from postlink.dwarf.frame_info import read_frame_info
from postlink.jobs.calls.queries import call_graph
from postlink.jobs.stack.depths import stack_depths
from postlink.objfile.base import Machine
from postlink.program.binary import image_of
from postlink.program.calls.build import build_graph
from postlink.program.walk import terms


def test_the_compiled_constants_are_the_enumerations():
    text = Path(terms.__file__).with_name("constants.pxd").read_text()
    compiled = {}
    for body in re.sub("#.*", "", text).split("cdef enum:")[1:]:
        for position, (name, value) in enumerate(re.findall(r"([A-Z_]+)(?: = (-?\w+))?", body)):
            compiled[name] = int(value, 0) if value else position
    expected = {"FALL": terms.FALL, "DESTINATION": steps.DESTINATION}
    expected |= {"KIND_BITS": terms.KIND_BITS, "STEP_FIELDS": len(steps.Step._fields)}
    expected |= {name.upper(): position for position, name in enumerate(steps.Step._fields)}
    for enumeration in (Flow, steps.Op, terms.Value, terms.Trait, terms.Finding):
        expected |= enumeration.__members__
    assert {name: compiled[name] for name in expected} == expected


def test_frame_info_is_what_llvm_dwarfdump_shows(gtest):
    listing = run("llvm-dwarfdump-22", "--eh-frame", gtest).stdout
    expected = []
    for entry in listing.split(" FDE ")[1:]:
        start, end = (int(n, 16) for n in re.search(r"pc=(\w+)\.\.\.(\w+)", entry).groups())
        rules = re.findall(r"0x\w+: CFA=(\w+)([+]\d+)?", entry.split(" CIE")[0])
        depth = max(int(offset) for register, offset in rules if register == "RSP")
        is_fixed = all(register == "RSP" for register, _ in rules)
        expected.append((start, end - start, depth, is_fixed, "LSDA" in entry))
    info = read_frame_info(image_of(postlink.open(gtest)).file)
    columns = (info.address, info.size, info.depth, info.is_fixed, info.catches)
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == expected


@pytest.mark.parametrize(
    "command",
    [
        "gcc -static",
        "clang-22 --target=aarch64-linux-gnu -static",
        "arm-none-eabi-gcc -mcpu=cortex-m0 --specs=nosys.specs",
        "arm-none-eabi-gcc -mcpu=cortex-m7 -mfloat-abi=hard --specs=nosys.specs",
        "arm-none-eabi-gcc -marm --specs=nosys.specs",
    ],
)
def test_the_c_librarys_code_agrees_with_its_call_frame_information(tmp_path, command):
    compiler, *flags = command.split()
    source = '#include <stdio.h>\nint main() { float x; scanf("%f", &x); printf("%f", x); }'
    graph = build_graph(
        image_of(postlink.open(hosted(tmp_path / "c", source, *flags, compiler=compiler)))
    )
    info, survey = graph.frames, graph.survey
    nodes = graph.starting_at(info.address)
    compared = info.is_fixed & (nodes >= 0) & survey.is_walked[nodes]
    excess = (survey.depth[nodes] - info.depth)[compared]
    assert len(excess) > 150
    assert 0 <= excess.min() <= excess.max() <= 128
    assert np.mean(excess == 0) > 0.95


def analyse(path):
    with contextlib.suppress(postlink.PostlinkError), postlink.open(path) as binary:
        call_graph(binary).unreachable()
        for root in stack_depths(binary, ["*"]).roots:
            assert root.bytes >= 0
            assert root.bounded == (not root.gaps)


@pytest.fixture(scope="module", params=["x86-64", "AArch64", "Cortex-M3"])
def sample(request, folder):
    source = random_program(0).source.replace("volatile int sink, one = 1;", "")
    program = freestanding(folder, f"sample {request.param}", source, request.param, "-Oz")
    return program.read_bytes()


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@settings(max_examples=40)
@given(st.data())
def test_damaged_programs(sample, tmp_path, data):
    changed = data.draw(damaged(sample))
    (tmp_path / "damaged").write_bytes(changed + sample[len(changed) :])
    analyse(tmp_path / "damaged")


@given(st.sampled_from([Machine.X86_64, Machine.AARCH64, Machine.ARM]), st.binary(max_size=200))
def test_any_bytes_as_code(tmp_path, machine, code):
    elf = Elf(machine=machine, bits=32 if machine == Machine.ARM else 64, entry=0x1000)
    elf.code(code)
    elf.symbol("f", 0x1000, len(code) // 2)
    analyse(elf.write(tmp_path / "code"))


FRAME_INFO = bytes.fromhex(
    "14000000 00000000 01 7a5200 01 78 10 01 1b 0c0708 9001 0000"
    "14000000 1c000000 e00f0000 04000000 00 41 0e10 0a 41 0b 00"
)


@given(damaged(FRAME_INFO) | st.just(FRAME_INFO))
def test_damaged_frame_info(tmp_path, data):
    elf = Elf()
    elf.code(bytes(4))
    elf.section(".eh_frame", data)
    file = image_of(postlink.open(elf.write(tmp_path / "frames"))).file
    with (
        contextlib.suppress(postlink.PostlinkError)
        if data != FRAME_INFO
        else contextlib.nullcontext()
    ):
        info = read_frame_info(file)
        assert data != FRAME_INFO or (info.address.tolist(), info.depth.tolist()) == (
            [0x1000],
            [16],
        )
