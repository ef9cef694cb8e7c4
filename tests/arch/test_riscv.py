"""RISC-V, judged by llvm-objdump and by what the compilers say of their frames."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from kit import scheduler
from kit.firmware import depths
from kit.mutation import damaged
from kit.random_programs import random_program
from kit.stack_programs import PRELUDE, annotations, causes, depth_of
from kit.tools import cli, lacking, run
from postlink.arch import architecture_of
from postlink.arch.flow import Flow
from postlink.arch.riscv.effects import effect_of
from postlink.arch.riscv.isa import SP, isa_of
from postlink.arch.steps import Op
from postlink.program.binary import image_of
from postlink.program.calls.build import build_graph
from postlink.program.control_flow import instructions_of, mapped_blocks, possible_flow
from postlink.program.walk.terms import Finding

GCC = "riscv64-unknown-elf-gcc"
CLANG = "clang-22 --target=riscv32-none-elf"
RV32 = "-march=rv32imac_zicsr -mabi=ilp32"
PICOLIBC = Path("/usr/lib/picolibc/riscv64-unknown-elf/lib")
SPELLINGS = [
    (Flow.RETURN, r"(ret|[ms]ret|cm\.popretz?)\b"),
    (Flow.CALL, r"jal\s|jalr\s.*<"),
    (Flow.JUMP, r"j\s|jr\s.*<"),
    (Flow.INDIRECT_CALL, r"jalr\s"),
    (Flow.INDIRECT_JUMP, r"jr\s"),
    (Flow.CONDITIONAL_JUMP, r"b(eq|ne|lt|ge|gt|le)[uz]?\s"),
    (Flow.TRAP, r"unimp"),
]
NAMES = "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7"
REGISTERS = [*NAMES.split(), *(f"s{i}" for i in range(2, 12)), "t3", "t4", "t5", "t6"]


def linked(folder, source, compiler, flags, *link_flags):
    (folder / "app.c").write_text(source)
    run(*compiler.split(), *flags.split(), "-w", "-fstack-usage", "-c", "app.c", cwd=folder)
    run("ld.lld-22", "app.o", *link_flags, "-o", "app", cwd=folder)
    return folder / "app"


@pytest.fixture(
    scope="module",
    params=[
        ("rv32imac", "ilp32", "relax"),
        ("rv64imafdc", "lp64d", "relax"),
        ("rv32e", "ilp32e", "no-relax"),
    ],
    ids="-".join,
)
def picolibc(request, tmp_path_factory):
    """All of the C library that GNU ld can link, with libgcc."""
    isa, abi, relax = request.param
    library, program = PICOLIBC / isa / abi / "libc.a", tmp_path_factory.mktemp("libc") / "libc"
    if not library.exists():
        lacking("picolibc")
    flags = f"--{relax},--unresolved-symbols=ignore-all,-z,muldefs,--noinhibit-exec,--whole-archive"
    machine = (f"-march={isa}", f"-mabi={abi}", "-nostdlib")
    run(GCC, *machine, f"-Wl,{flags}", library, "-Wl,--no-whole-archive", "-lgcc", "-o", program)
    return program


def assert_decodes_as_objdump(program):
    listing = run("llvm-objdump-22", "-dz", "--no-show-raw-insn", program).stdout
    lines = re.findall(r"^ *([0-9a-f]+): +\t([a-z].*)", listing, re.M)
    expected = {int(address, 16): text for address, text in lines}
    with postlink.open(program) as binary:
        file = image_of(binary).file
        code = architecture_of(file).decode(file.functions.address, file.functions.size)
        isa = isa_of(file)
    columns = (code.address, code.flow, code.target, code.word)
    seen = set()
    for address, flow, target, word in zip(*(c.tolist() for c in columns), strict=True):
        text = expected[address]
        if target or word not in seen:
            seen.add(word)
            wanted = next((f for f, spelling in SPELLINGS if re.match(spelling, text)), Flow.PLAIN)
            # objdump names no target that lies before the first symbol, nor reads a hint of t0's.
            is_far = flow in (Flow.CALL, Flow.JUMP) and expected[address].startswith(("jalr", "jr"))
            assert flow == wanted or is_far or re.match(r"jr\s+t0|ebreak", text), text
            assert not target or is_far or f"{target:#x} " in text, text
            if is_far and (name := re.search(r"<(\w+)>", text)):
                assert target in file.symbols.address[file.symbols.rows_named(name[1])], text
            assert_has_the_effect(text, effect_of(word, isa).steps)
    return len(code)


def assert_has_the_effect(text, steps):
    """The register that it writes, and the constants by which it moves or reaches the stack."""
    name, *operands = re.findall(r"[-\w.]+", text.partition("<")[0])
    written = {step.result for step in steps if step.op <= Op.LOSE and step.result < 32}
    if name.startswith("cm."):
        assert name.startswith("cm.mv") or (Op.ADD, SP, SP, int(operands[-1], 0)) == (
            *steps[-1][:3],
            steps[-1].number,
        )
    elif re.fullmatch(
        r"s[bhwd]|b(eq|ne|lt|ge|gt|le)[uz]?|j|jr|ret|fs(rm|flags|csr)|csr[wsc]", name
    ):
        assert not written or len(operands) == 2, text
    elif operands and operands[0] in REGISTERS[1:] and not name.startswith("jal"):
        assert written == {REGISTERS.index(operands[0])}, text
    if re.fullmatch(r"addi|[ls][wd]", name) and "sp" in operands[1:]:
        number = int(operands[2 if name == "addi" else 1], 0)
        assert any((step.left, step.number) == (SP, number) for step in steps), text


def test_picolibc_decodes_as_llvm_objdump_has_it(picolibc):
    assert assert_decodes_as_objdump(picolibc) > 50_000


def test_picolibc_has_the_frames_of_its_call_frame_information(picolibc):
    with postlink.open(picolibc) as binary:
        graph = build_graph(image_of(binary))
    info, survey = graph.frames, graph.survey
    nodes = graph.starting_at(info.address)
    is_helper = np.array([graph.names[node].startswith("__riscv_") for node in nodes])
    judged = info.is_fixed & (nodes >= 0) & ~is_helper
    nodes, stated = nodes[judged], info.depth[judged]
    assert len(nodes) > 800
    assert not [graph.names[n] for n in nodes[survey.depth[nodes] < stated]]
    # libgcc's routines go down to the deepest that any of them needs, and then come back up.
    more = nodes[survey.depth[nodes] > stated]
    assert set(survey.depth[more].tolist()) <= {64, 112}, [graph.names[n] for n in more]
    doubts = Finding.UNBALANCED | Finding.UNDECODED | Finding.ALLOCA | Finding.SWITCHES_STACK
    assert {graph.names[n] for n in nodes[survey.findings[nodes] & doubts > 0]} <= {"longjmp"}


@pytest.mark.parametrize(
    "flags",
    [
        "-march=rv32imac_zcmp_zcb_zba_zbb -Os",
        "-march=rv32imac_zcmp -O2 -fno-omit-frame-pointer",
        "--target=riscv64-none-elf -march=rv64imac_zcmp_zba -Oz -mno-outline",
        "-march=rv32emc_zcmp -mabi=ilp32e -Os",
    ],
)
def test_zcmp_has_the_frames_of_the_su_file(flags, tmp_path):
    """QEMU 7 cannot run these."""
    source = re.sub(r"aligned\(\d+\)", "aligned(1)", random_program(0).source)
    program = linked(
        tmp_path, source, CLANG, flags, "--unresolved-symbols=ignore-all", "-e", "root"
    )
    assert "cm.popret" in run("llvm-objdump-22", "-d", program).stdout or "frame" in flags
    assert_decodes_as_objdump(program)
    stated = dict(re.findall(r":(\w+)\t(\d+)\tstatic", (tmp_path / "app.su").read_text()))
    with postlink.open(program) as binary:
        graph = build_graph(image_of(binary))
    assert {name: str(graph.survey.depth[graph.names.index(name)]) for name in stated} == stated
    assert not (graph.survey.findings & ~np.uint8(Finding.RETURNS | Finding.DISPATCHES)).any()


def test_what_may_be_zcmp_is_not_guessed(tmp_path):
    source = PRELUDE + "BIG(leaf, 40) int root(void) { return leaf(1) + leaf(2); }"
    program = linked(tmp_path, source, CLANG, "-march=rv32imac_zcmp -Os", "-e", "root")
    assert depth_of(program).bounded
    run("llvm-objcopy-22", "-R", ".riscv.attributes", "-w", "-N", "$x*", program)
    assert ("unknown_frame", "root") in causes(depth_of(program))


HANDLERS = """
#define HANDLER __attribute__((interrupt, aligned(4))) void
BIG(work, 1000) BIG(on_byte, 200) int (*volatile callback)(int) = on_byte;
HANDLER timer(void) { USE(96); }
HANDLER uart(void) { sink = callback(1); }
void table(void);
int main(void) { asm volatile("csrw mtvec, %0" : : "r"(VECTOR)); return work(1) + 1; }
"""
TABLES = {
    "direct": ("uart", ""),
    "jumps": ("(long)table | 1", "j timer; .word 0; nop; j uart"),
    "addresses": ("(long)table + 3", ".word 0, timer, 0, uart, -1"),
    "not known": ("sink", "j timer; j uart"),
}


@pytest.mark.parametrize("level", ["-O0", "-Os"])
@pytest.mark.parametrize("compiler", [GCC, CLANG])
@pytest.mark.parametrize("kind", TABLES)
def test_trap_handlers_are_roots(kind, compiler, level, tmp_path):
    vector, table = TABLES[kind]
    table = f'asm(".text; .balign 64; .option push; .option norvc; table: {table}; .option pop");'
    source = PRELUDE + HANDLERS.replace("VECTOR", vector) + table
    roots, result = depths(linked(tmp_path, source, compiler, f"{RV32} {level}", "-e", "main"))
    assert set(roots) == {"main", "uart"} | ({"timer"} if kind != "direct" else set())
    assert [frame.function for frame in roots["uart"].path] == ["uart", "on_byte"]
    assert roots["uart"].bytes > 200 + 16 * 4  # It saves all that a call may change.
    main = roots.pop("main")
    assert main.exception_frame == sum(root.bytes for root in roots.values())
    assert result.with_interrupts.bytes == main.bytes > main.exception_frame + 1000
    assert result.with_interrupts.bounded == (kind != "not known")


def test_a_handler_that_enables_interrupts_needs_its_levels(tmp_path):
    source = HANDLERS.replace("VECTOR", "uart").replace("sink =", 'asm("csrsi mstatus, 8"); sink =')
    program = linked(tmp_path, PRELUDE + source, GCC, f"{RV32} -Os", "-e", "main")
    assert causes(depth_of(program, "main")) == {("nesting", "uart")}
    assert "[functions.uart]\n# Gap: nesting" in cli("stack", program, "--suggest").stdout
    levels = annotations(tmp_path, '[interrupts]\nlevels = [["uart"], ["uart"], ["uart"]]')
    roots, _ = depths(program, annotations=levels)
    assert roots["main"].bounded
    assert roots["main"].exception_frame == 3 * roots["uart"].bytes


@pytest.mark.parametrize(
    ("flags", "link_flags"),
    [
        ("-mcmodel=medany", "--no-relax"),
        ("-mcmodel=medlow", "--relax-gp --defsym=__global_pointer$=leaf+64"),
        ("-mcmodel=medlow", "--image-base=0 -Ttext=0x100"),
        ("-fPIC", "-pie"),
    ],
)
def test_an_address_is_taken_however_it_was_relaxed(flags, link_flags, tmp_path):
    source = (
        PRELUDE
        + """BIG(leaf, 900) BIG(other, 2000) int (*volatile p)(int);
        KEEP int first(void) { p = leaf; return p(1) + 1; }
        int root(void) { return first() + 1; } int uncalled(void) { return other(1); }"""
    )
    program = linked(
        tmp_path, source, CLANG, f"{RV32} -O2 {flags}", "-e", "root", *link_flags.split()
    )
    result = depth_of(program)
    assert result.bounded
    assert [frame.function for frame in result.path] == ["root", "first", "leaf"]


@pytest.mark.parametrize(
    "load", ["li sp, 0x20001400", "li sp, 0x20001010", "li sp, 0x20001c00", "lla sp, root + 0x700"]
)
def test_loading_the_stack_pointer_neither_pushes_nor_pops(load, tmp_path):
    source = (
        PRELUDE
        + f"""BIG(leaf, 900)
        __attribute__((naked)) void root(void) {{ asm("{load}; call leaf; 1: j 1b"); }}"""
    )
    program = linked(tmp_path, source, GCC, f"{RV32} -O2", "-e", "root")
    assert depth_of(program).bounded
    assert depth_of(program).bytes == depth_of(program, "leaf").bytes


def test_picolibc_firmware_has_no_false_pointers(tmp_path):
    """Its constants lie in `.text`, and it starts at an address that is also a sign bit."""
    source = """#include <stdio.h>
        volatile double d; volatile int sign = 1 << 31; char text[40];
        int main(void) { return snprintf(text, 40, "%f %d", d, sign); }"""
    flags = (
        "-march=rv32imac -mabi=ilp32 -Os --specs=picolibc.specs --oslib=semihost --crt0=semihost"
    )
    memory = "-Wl,--defsym=__flash=0x80000000,--defsym=__ram=0x80200000"
    run(GCC, *flags.split(), memory, "-xc", "-", "-o", tmp_path / "app", input=source)
    with postlink.open(tmp_path / "app") as binary:
        graph = build_graph(image_of(binary))
    assert not [name for name in graph.names if name.startswith("0x")]
    assert graph.names.index("_start") not in graph.taken


def test_calls_lead_through_the_plt(tmp_path):
    source = 'int puts(const char *); int root(void) { return puts("") + 1; }'
    flags = "--target=riscv64-linux-gnu -O2 -fPIC"
    program = linked(tmp_path, source, CLANG, flags, "-shared")
    assert [frame.function for frame in depth_of(program).path][:1] == ["root"]
    assert {gap.function for gap in depth_of(program).gaps} == {"puts"}
    assert "puts" in cli("calls", program, "root").stdout


@pytest.mark.parametrize("flags", ["-march=rv32imac -msave-restore", "-march=rv32imac_zcmp"])
def test_flow_graphs_have_the_edges_that_clang_lists(flags, tmp_path):
    maps = "-Xclang -fbasic-block-address-map -mllvm -pgo-analysis-map=br-prob -fno-jump-tables"
    link_flags = ("--unresolved-symbols=ignore-all", "-e", "root")
    program = linked(tmp_path, random_program(0).source, CLANG, f"{flags} -Os {maps}", *link_flags)
    with postlink.open(program) as binary:
        image, listed = image_of(binary), binary.table("block_edges")
        blocks = mapped_blocks(image, image.file.functions.address)
        edges = possible_flow(blocks, instructions_of(image.file, blocks)).edges
        functions = blocks.address[blocks.entries][blocks.function[edges.source]]
        found = zip(functions, blocks.id[edges.source], blocks.id[edges.target], strict=True)
        expected = set(
            zip(listed["function_address"], listed["block"], listed["successor"], strict=True)
        )
    assert len(expected) > 20
    assert set(found) == expected


@pytest.fixture(scope="module")
def with_traps(tmp_path_factory):
    flags = "-Os -msave-restore -DOWN_STACK -Wl,--strip-debug,-n"
    return scheduler.build(tmp_path_factory.mktemp("traps"), "RV32", "GCC", flags).read_bytes()


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@settings(max_examples=60)
@given(st.data())
def test_damaged_firmware_gives_a_result_or_our_error(with_traps, tmp_path, data):
    changed = data.draw(damaged(with_traps))
    (tmp_path / "damaged").write_bytes(changed + with_traps[len(changed) :])
    with suppress(postlink.PostlinkError):
        for root in depths(tmp_path / "damaged")[0].values():
            assert root.bytes >= 0
            assert root.bounded == (not root.gaps)
