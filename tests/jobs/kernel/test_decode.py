"""Frames by name, logs, and what `kernel sites` says of features and inlined functions."""

import contextlib
import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

import postlink
from kit import oops
from kit.mutation import damaged
from kit.small_kernel import TEXT, build_kernel
from kit.tools import cli, cli_error, cli_json, run

pytestmark = pytest.mark.filterwarnings("ignore:.*no debug information")
BANNER = '.section .rodata\n.asciz "Linux version 6.12.1 (a@b) (gcc) #1 SMP Debian 6.12.1-2 (x)"'
VERSION = "CPU: 0 PID: 1 Comm: sh Not tainted 6.12.1 #1  Debian 6.12.1-2"
# The start of write_file once its ftrace site, jump label and alternative are patched.
CODE = "Code: f3 0f 1e fa 0f 1f 44 00 00 55 eb 19 0f ae e8 <8b> 07 f0 ff 07"
SOURCE = """static inline __attribute__((always_inline)) int twice(int n) {
    return *(volatile int *)8 * n;
}
__attribute__((noinline)) static int helper(int n) { return BODY; }
int NAME(int n) { return helper(n) + 1; }
asm(".pushsection .smp_locks, \\"a\\"; .long 0; .popsection");
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    return build_kernel(tmp_path_factory.mktemp("banner"), BANNER)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """Two static functions called `helper`, of which only the second holds a copy of `twice`."""
    folder = tmp_path_factory.mktemp("compiled")
    for name, body in (("first", "n + 3"), ("second", "twice(n) / 77")):
        (folder / f"{name}.c").write_text(SOURCE.replace("BODY", body).replace("NAME", name))
    flags = ("-O1", "-g", "-nostdlib", "-static", "-e", "first")
    run("gcc", *flags, "first.c", "second.c", "-o", "vmlinux", cwd=folder)
    return postlink.open(folder / "vmlinux")


def helpers(binary):
    return [row for row in binary.table("functions") if row.name == "helper"]


def added(path, lines, **options):
    output = postlink.decode_kernel_log(postlink.open(path), lines, **options)
    return [" ".join(line.split()) for line in output if line.startswith(" " * 8)]


def log_of(kernel):
    size = next(f.size for f in postlink.open(kernel).table("functions") if f.name == "write_file")
    return [
        "kernel BUG at fs/read_write.c:77!",
        VERSION,
        f"RIP: 0010:write_file+0xf/{size:#x}",
        CODE,
    ]


def test_the_size_picks_among_namesakes(compiled):
    assert [row.address for row in compiled.lookup(["helper"])] == [
        each.address for each in helpers(compiled)
    ]
    for each in helpers(compiled):
        (row,) = compiled.lookup([f" ? helper+0x1/{each.size:#x}"])
        assert row.address == each.address + 1
    with pytest.raises(postlink.UsageError, match="another build"):
        compiled.lookup(["helper+0x1/0x999"])


def test_lookup_takes_an_offset_a_module_and_gives_hex(kernel, module):
    moved = hex(TEXT + 0x1FA00004)
    options = ("--kaslr-offset", "0x1fa00000", "--json", "--hex-addresses")
    rows = cli_json("lookup", kernel, moved, "write_file+0x4", *options)
    assert [row["address"] for row in rows] == [hex(TEXT + 4)] * 2
    assert cli_json("lookup", kernel, "write_file", "--json")[0]["address"] == TEXT
    assert "kvm.ko" in cli_error("lookup", kernel, "write_file+0x4/0x40", "[kvm]")
    (row,) = postlink.open(module).lookup(["write_file+0x4"])
    assert (row.address, row.section, row.function) == (4, ".text", "write_file")


def test_a_frame_gets_its_line_and_inlined_calls(compiled):
    second = helpers(compiled)[1]
    lines = added(compiled.path, [f" helper+0x0/{second.size:#x}"])
    assert [re.sub(r"/\S*/", "", line) for line in lines][-2:] == [
        "at second.c:2 in twice",
        "inlined at second.c:4 in helper",
    ]


def test_sites_lists_the_holders_of_an_inlined_function(compiled):
    (row,) = postlink.kernel_sites(compiled, "twice")
    assert (row.table, row.site - row.offset) == ("inlined", helpers(compiled)[1].address)
    assert row.detail.endswith("second.c:4")


def test_each_patch_is_explained_and_other_changes_are_not(kernel):
    text = "\n".join(added(kernel, log_of(kernel)))
    assert re.search(r"bug table: BUG at \S+:77, read_file\+0x", text)
    assert "# ftrace site; the file has call __fentry__" in text
    assert re.search(r"jmp write_file\+0x25 # jump label \(to write_file", text)
    assert re.search(r"lfence # alternative .* feature 40 \(1\*32\+8\): lfence", text)
    assert "=> write_file+0xf 8b 07 mov (%rdi),%eax # no table explains it" in text
    assert text.endswith("lock incl (%rdi)")


@pytest.mark.parametrize(
    "prefix", ["", "[   14.06] ", "Dec 26 11:00:01 host kernel: ", "2026-12-26 ", "> "]
)
def test_prefixes_and_wrapping_change_nothing(kernel, prefix):
    lines = [prefix + line for line in log_of(kernel)]
    expected = added(kernel, log_of(kernel))
    assert added(kernel, [f"{line}\r\n" for line in lines]) == expected
    for width in range(len(prefix) + 27, len(prefix) + 50, 3):
        cut = [line[at : at + width] for line in lines for at in range(0, len(line), width)]
        assert added(kernel, cut) == expected, cut
        assert added(kernel, [p for line in lines for p in textwrap.wrap(line, width)]) == expected


def test_code_that_is_in_no_file_shows_distances(kernel):
    log = [
        "RIP: 0010:probe+0x7/0x20 [absent]",
        "Code: 48 8b 3d 29 25 00 00 <48> 8d 05 f0 ff ff ff eb f0",
    ]
    text = cli("kernel", "decode", kernel, input="\n".join(log)).stdout
    assert re.findall(r"  (\w+ \S+)$", text, re.M) == [
        "mov 0x2529(%rip),%rdi",
        "lea -0x10(%rip),%rax",
        "jmp -0x7",
    ]


def test_the_log_is_copied_from_a_pipe(kernel):
    log = "\n".join([*log_of(kernel), "caf\udce9", " probe+0x1/0x20 [absent]", ""])
    result = cli("kernel", "decode", kernel, input=log)
    assert re.sub(r"(?m)^ {8}.*\n", "", result.stdout) == log
    assert "the module absent was not found" in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        VERSION.replace("6.12.1 ", "6.12.2 "),
        VERSION.replace("#1", "#2"),
        VERSION.replace("1-2", "1-3"),
        " write_file+0x1/0x999",
    ],
)
def test_another_build_is_refused(kernel, line):
    assert "another build" in cli_error("kernel", "decode", kernel, input=line)


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@given(data=st.data())
def test_a_damaged_log_is_copied_or_refused(kernel, data):
    lines = data.draw(damaged("\n".join(log_of(kernel)).encode())).decode("latin-1").split("\n")
    with contextlib.suppress(postlink.UsageError):
        output = iter(postlink.decode_kernel_log(postlink.open(kernel), lines))
        assert all(line.rstrip("\r") in output for line in lines)


@pytest.mark.kernel
def test_a_real_oops(debian):
    vmlinux, (log, modules, _) = debian("6.12").vmlinux, oops.oops()
    text = cli("kernel", "decode", vmlinux, log, "--modules", modules).stdout
    frames = oops.our_lines(text)
    assert len(frames) == len(re.findall(r"\+0x\w+/0x", log.read_text()))
    assert frames[0] == ("take_lock", ["faulty_module.c:8", "faulty_module.c:12"])
    assert re.search(r"inlined at kernel/locking/mutex.c:\d+ in mutex_lock", text)
    for words in ("bug table: WARN", "# static call", "# ftrace site", "moved by KASLR"):
        assert words in text
    assert "no table explains" not in text


@pytest.mark.kernel
def test_debians_features_and_thunks_have_names(debian):
    binary = postlink.open(debian("6.12").vmlinuz)
    copying = postlink.kernel_sites(binary, "_copy_to_user")["detail"]
    assert "3 bytes replaced by 3 with feature smap: stac" in copying
    writing = " ".join(filter(None, postlink.kernel_sites(binary, "vfs_write")["detail"]))
    assert "to __x86_indirect_thunk_rax" in writing
