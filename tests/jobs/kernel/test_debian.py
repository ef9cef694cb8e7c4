"""Debian's kernels, whole, against BOLT's dumps and the compiler's DWARF."""

import filecmp
import re
from functools import cache

import numpy as np
import pytest

import postlink
from kit import kernels
from kit.tools import cli, cli_json, need, run
from postlink.tables.kernel.readers import READERS

pytestmark = pytest.mark.kernel
X86 = ["6.1", "6.12"]
EVERY_X86 = [*X86, kernels.UNSTABLE]
TABLES = [name for reader in READERS for name in reader.tables]


@cache
def bolt_dump(name):
    need(kernels.BOLT)
    return kernels.bolt_dump(name).read_text()


def bolt_entries(name, heading):
    """The numbers of each entry of one table. Of several attempts at a table, the last."""
    entries = []
    for number, body in re.findall(rf"^{heading}: (\d+)\n((?:\t.*\n)+)", bolt_dump(name), re.M):
        del entries[int(number) - 1 :]
        entries.append(tuple(int(line.split()[-1], 0) for line in body.splitlines()))
    return entries


def exception_data(row):
    return row.type | row.register << 8 | row.flags << 12 | row.immediate % 2**16 << 16


@pytest.mark.parametrize("name", X86)
def test_every_entry_equals_bolts(name, debian):
    binary = postlink.open(debian(name).vmlinux)

    def agree(table, heading, ours, theirs=lambda entry: entry):
        rows = binary.table(table) if binary.has_table(table) else []
        assert list(map(ours, rows)) == list(map(theirs, bolt_entries(name, heading))), table

    agree("static_calls", "Static Call Site", lambda r: (r.site, r.key_address + r.tail))
    agree("exceptions", "Exception Entry", lambda r: (r.site, r.fixup, exception_data(r)))
    agree("paravirt", "Paravirtual patch site", lambda r: (r.site, r.type, r.length))
    agree(
        "pci_fixups",
        "PCI fixup entry",
        lambda r: (r.vendor, r.device, r.device_class, r.class_shift, r.site),
    )
    agree(
        "jump_labels",
        "Static key jump entry",
        lambda r: (r.site, r.target, r.key_address, r.likely),
        lambda e: (e[0], e[1], e[2] & ~3, e[3]),
    )
    missing, direct = (1 << 15, 0) if name == "6.1" else (1 << 16, 1 << 17)
    agree(
        "alternatives",
        "Alternative instruction entry",
        lambda r: (
            *(r.site, r.replacement, r.feature + missing * r.when_missing + direct * r.direct_call),
            *(r.length, r.replacement_length),
        ),
    )
    dump = bolt_dump(name)
    assert f"parsed {len(binary.table('bugs'))} bug table entries" in dump

    # BOLT also lists the zeros that pad the table, each as pointing to itself.
    locks = [int(address, 16) for address in re.findall(r"SMP lock at 0x: (\w+)", dump)]
    sections = binary.lookup(locks)["section"]
    locks = [at for at, section in zip(locks, sections, strict=True) if section != ".smp_locks"]
    assert binary.table("smp_locks")["site"].tolist() == locks


@pytest.mark.parametrize("name", X86)
def test_orc_equals_bolts(name, debian):
    listing = bolt_dump(name).partition("amended ORC")[0]
    pattern = r"^(0x\w+): \{(?:terminator|sp: (\S+), bp: (\S+), info: (\w+))\}"
    theirs = np.array(
        [[int(n or "0", 0) % 2**64 for n in row] for row in re.findall(pattern, listing, re.M)],
        np.uint64,
    )
    orc = postlink.open(debian(name).vmlinux).table("orc")
    assert np.array_equal(orc["address"], theirs[:, 0])
    assert np.array_equal(orc["sp_offset"], theirs[:, 1].astype(np.int64))
    assert np.array_equal(orc["bp_offset"], theirs[:, 2].astype(np.int64))
    assert np.array_equal(orc["sp_register"] == "sp", theirs[:, 3] & 0xF == 5)
    assert np.array_equal(orc["bp_register"] == "prev_sp", theirs[:, 3] >> 4 & 0xF == 1)
    assert np.array_equal(orc["type"] == "regs", theirs[:, 3] >> 8 & 3 == (1, 3)[name == "6.12"])


@pytest.mark.parametrize("name", EVERY_X86)
def test_orc_agrees_with_dwarf(name, debian):
    vmlinux = debian(name).vmlinux
    rows = re.findall(r"^(f{8}\w{8}) rsp\+(\d+)", run("readelf", "-wF", vmlinux).stdout, re.M)
    states = postlink.open(vmlinux).lookup([int(address, 16) for address, _ in rows])["orc"]
    compared = [
        (state, row) for state, row in zip(states, rows, strict=True) if state != "undefined"
    ]
    assert len(compared) > 0.999 * len(rows) > 300_000
    assert [row for state, row in compared if state.split()[1] != f"sp=sp+{row[1]}"] == []


@pytest.mark.parametrize("name", [*X86, "6.12-arm64"])
def test_a_stock_kernel_has_no_violations(name, debian):
    result = cli_json("kernel", "verify", debian(name).vmlinux, "--json")
    assert result["violations"] == []
    assert len(result["checked"]) == {"6.1": 13, "6.12": 14, "6.12-arm64": 6}[name]
    assert all(result["checked"].values())


def test_the_newest_kernel_has_no_violations(debian):
    result = cli_json("kernel", "verify", debian(kernels.UNSTABLE).vmlinux, "--json")
    assert result["violations"] == []
    assert result["unchecked"] == {}
    assert result["checked"].keys() >= {"static_calls", "jump_labels", "orc", "bugs", "mcount"}
    assert all(result["checked"].values())


@pytest.mark.parametrize("name", EVERY_X86)
def test_static_calls_have_their_targets(name, debian):
    binary = postlink.open(debian(name).vmlinux)
    calls = list(binary.table("static_calls"))
    assert all(row.initial_target_address is not None for row in calls)
    assert all(row.initial_target for row in calls if row.initial_target_address)
    call = next(row for row in calls if row.key == "tp_func_sched_switch")
    assert call.initial_target == "__traceiter_sched_switch"
    details = list(postlink.kernel_sites(binary, call.function)["detail"])
    assert "call tp_func_sched_switch, initially __traceiter_sched_switch" in details


@pytest.mark.parametrize("name", [*EVERY_X86, "6.12-arm64"])
def test_no_shipped_module_has_violations(name, debian):
    entries = 0
    for path in debian(name).modules:
        with postlink.open(path) as module:
            result = postlink.verify_kernel(module)
        assert list(result.violations) == [], path
        entries += sum(result.checked.values())
    assert entries > 50_000


@pytest.mark.parametrize("name", EVERY_X86)
def test_vmlinuz_with_its_map_reads_like_vmlinux(name, debian):
    kernel = debian(name)
    full = postlink.open(kernel.vmlinux)
    shipped = postlink.open(kernel.vmlinuz, system_map=kernel.system_map)
    for table in filter(full.has_table, TABLES):
        ours, theirs = shipped.table(table), full.table(table)
        assert np.array_equal(ours[ours.columns[0]], theirs[ours.columns[0]])
    for column in ("key", "function"):
        same = shipped.table("static_calls")[column] == full.table("static_calls")[column]
        assert same.mean() >= (1 if column == "key" else 0.99)  # Aliases may be chosen otherwise.
    assert len(postlink.verify_kernel(shipped).violations) == 0


@pytest.mark.parametrize("name", EVERY_X86)
def test_a_sound_kernel_is_rewritten_to_the_same_bytes(name, debian, tmp_path):
    vmlinux, copy = debian(name).vmlinux, tmp_path / "copy"
    (tmp_path / "empty").touch()
    for command in (["relocate", "--map", tmp_path / "empty"], ["repair"]):
        cli("kernel", *command, vmlinux, "-o", copy)
        assert filecmp.cmp(vmlinux, copy, shallow=False)
        copy.unlink()
