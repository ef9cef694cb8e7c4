"""A kernel that boots is the judge of `relocate` and `repair`."""

from collections import Counter
from functools import cache

import pytest

import postlink
from kit import kernels
from kit.booting import boot, make_initramfs
from kit.kernel_editing import Editor, write_map
from kit.tools import cli, cli_json, need, run
from postlink.program.binary import image_of

pytestmark = pytest.mark.kernel

# All are on the traced event's stack. Together they need more ORC entries than 6.12 has free.
MOVED = ("__set_task_comm", "comm_write", "vfs_write", "ksys_write")
# In 6.12 this one holds run-time constants, and every lookup of a path needs them.
ALSO_MOVED = ("__d_lookup",)
# A CPU and settings with which the kernel patches its call sites too.
CALL_DEPTH_TRACKING = {
    "cpu": "Skylake-Client",
    "parameters": "spectre_v2=retpoline retbleed=stuff",
}


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    initramfs = make_initramfs(tmp_path_factory.mktemp("initramfs"))

    def start(path, **options):
        log_address = image_of(postlink.open(path)).file.symbols.address_of("__log_buf")
        return boot(path, initramfs, log_address, **options)

    return start


@pytest.fixture(scope="module")
def stock(tmp_path_factory, debian):
    """Gives a stock kernel without its DWARF, which would only make each copy larger."""
    folder = tmp_path_factory.mktemp("stock")

    @cache
    def stock(name):
        path = folder / f"vmlinux-{name}"
        run("objcopy", "--strip-debug", debian(name).vmlinux, path)
        return path

    return stock


def moved_and_relocated(original, folder):
    editor = Editor(original)
    moves = [editor.move(function) for function in MOVED + ALSO_MOVED]
    moved, result = editor.save(folder / "moved"), folder / "relocated"
    cli("kernel", "relocate", moved, "--map", write_map(folder / "map", moves), "-o", result)
    return result, moves


def where_moved(address, moves):
    return next((address - old + new for old, end, new in moves if old < address <= end), address)


@pytest.mark.parametrize("name", ["6.1", "6.12"])
def test_a_tracepoint_fires_in_moved_code_with_a_full_stack(name, stock, start, tmp_path):
    relocated, moves = moved_and_relocated(stock(name), tmp_path)
    cli("kernel", "verify", relocated)
    before, after = start(stock(name)), start(relocated)
    assert after.finished
    assert after.warnings == before.warnings == []
    assert set(MOVED) < {function for function, _ in before.stack}
    assert [at for _, at in after.stack] == [where_moved(at, moves) for _, at in before.stack]


def test_with_stale_static_calls_the_same_kernel_fails(stock, start, tmp_path):
    original, editor = (
        Editor(stock("6.12")),
        Editor(moved_and_relocated(stock("6.12"), tmp_path)[0]),
    )
    table, end = (editor.address(f"__{side}_static_call_sites") for side in ("start", "stop"))
    editor.write(table, original.read(table, end - table))
    stale = editor.save(tmp_path / "stale")
    complaint = b"unexpected static_call insn opcode 0xcc"
    result = start(stale, give_up_on=complaint)
    assert complaint in result.log
    assert not result.finished and not result.stack
    violations = cli_json("kernel", "verify", stale, "--json", status=1)["violations"]
    assert {violation["table"] for violation in violations} == {"static_calls"}


@pytest.fixture(scope="module")
def bolted(debian, tmp_path_factory):
    need(kernels.BOLT)
    link = tmp_path_factory.mktemp("bolt") / "bolted"
    link.symlink_to(kernels.bolted("6.12"))
    return link


def test_bolts_stale_entries_are_found_and_make_the_kernel_warn(bolted, start):
    violations = cli_json("kernel", "verify", bolted, "--json", status=1)["violations"]
    counts = Counter(violation["table"] for violation in violations)
    assert set(counts) == {"retpoline_sites", "return_sites", "call_sites"}
    assert min(counts.values()) > 100
    assert all(violation["function"] for violation in violations)
    assert "Unpatched return thunk in use" in start(bolted).console


def test_a_repaired_kernel_boots_without_warnings(bolted, start, tmp_path):
    repaired = tmp_path / "repaired"
    cli("kernel", "repair", bolted, "-o", repaired)
    cli("kernel", "verify", repaired)
    for options in ({}, CALL_DEPTH_TRACKING):
        result = start(repaired, **options)
        assert result.finished and result.warnings == []
        assert "vfs_write" in dict(result.stack)
    assert "Setting up call depth tracking" in result.console


def test_entries_with_no_site_left_do_no_harm(stock, start, tmp_path):
    editor = Editor(stock("6.12"))
    # Destroy a function that this guest never runs, and that is in no table but those three.
    entry, end = editor.extent("print_bpf_insn")
    editor.write(entry + 9, b"\xcc" * (end - entry - 9))
    repaired = tmp_path / "repaired"
    note = cli("kernel", "repair", editor.save(tmp_path / "shorter"), "-o", repaired).stderr
    assert all(table in note for table in ("retpoline_sites", "return_sites", "call_sites"))
    cli("kernel", "verify", repaired)
    result = start(repaired, **CALL_DEPTH_TRACKING)
    assert result.finished and result.warnings == []
