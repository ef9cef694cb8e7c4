"""Kernels that have only their own kallsyms, and arm64's Image."""

import contextlib
import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import postlink
from kit import kallsyms, kernels
from kit.mutation import damaged
from kit.small_kernel import MERGED, TEXT
from kit.tools import cli
from postlink.objfile.kallsyms import read_kallsyms
from postlink.tables.kernel.readers import READERS

AT = TEXT + 0x100000


@pytest.fixture(scope="module", params=kallsyms.LAYOUTS)
def built(request, tmp_path_factory):
    return kallsyms.kernel_with_kallsyms(tmp_path_factory.mktemp("kallsyms"), request.param)


def test_a_stripped_kernel_reads_like_its_vmlinux(built):
    full, shipped = map(postlink.open, built)
    for table in (*MERGED, "bugs", "pci_fixups"):
        assert list(shipped.table(table)) == list(full.table(table))
    assert len(postlink.verify_kernel(shipped).violations) == 0
    sites = [list(postlink.kernel_sites(each, "write_file")) for each in (shipped, full)]
    assert sites[0] == sites[1]
    ours, theirs = ({f.name: f.size for f in each.table("functions")} for each in (shipped, full))
    assert ours["write_file"] == theirs["write_file"]
    assert shipped.table("functions")["size_guessed"].all()
    assert "size_guessed" not in full.table("functions")


@given(
    names=st.lists(st.text("fi_.0z", min_size=1, max_size=200), min_size=1, max_size=5),
    count=st.integers(257, 520),
    layout=st.sampled_from(kallsyms.LAYOUTS),
    per_cpu=st.booleans(),
)
def test_any_symbols_come_back(names, count, layout, per_cpu):
    symbols = [(TEXT + n // 2 * 16, "tTD"[n % 3], names[n % len(names)]) for n in range(count)]
    if per_cpu and layout != "7":
        symbols[0] = (0x40, "A", "per_cpu")
    table = kallsyms.encode(symbols, layout, AT, per_cpu)
    found = read_kallsyms(memoryview(table), AT, "file", ".rodata")
    rows = zip(found.address.tolist(), map(chr, found.letter), found.names, strict=True)
    assert list(rows) == symbols


def test_damage_is_named_and_leaves_the_other_tables(built, tmp_path):
    content = built[1].read_bytes()
    length = content.index(b"write_\x02le") - 2
    (tmp_path / "bad").write_bytes(content[:length] + b"\x7f" + content[length + 1 :])
    result = cli("dump", "bugs", tmp_path / "bad", "--format", "csv")
    assert ".rodata+0x" in result.stderr
    assert "kallsyms is damaged or of an unknown layout" in result.stderr
    assert len(result.stdout.splitlines()) == 3
    assert "cannot locate" in cli("dump", "mcount", tmp_path / "bad", status=2).stderr


def test_an_unknown_form_of_addresses_is_refused():
    symbols = [(TEXT + n * 7919 % 300, "T", "name") for n in range(300)]
    with pytest.raises(postlink.UnsupportedError, match="do not ascend"):
        read_kallsyms(memoryview(kallsyms.encode(symbols, "6.12", AT)), AT, "file", ".rodata")


def zboot(image):
    packed = gzip.compress(image)
    return b"MZ\0\0zimg" + struct.pack("<II", 64, len(packed)) + bytes(48) + packed + bytes(9)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zboot])
def test_an_arm64_image_is_read(tmp_path, pack):
    (tmp_path / "Image").write_bytes(pack(kallsyms.arm64_image()))
    (bug,) = postlink.open(tmp_path / "Image").table("bugs")
    assert (bug.site, bug.function, bug.file) == (0xFFFF800080000044, "start", "main.c")


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@given(data=st.data())
def test_a_damaged_image_gives_a_result_or_our_error(tmp_path, data):
    (tmp_path / "Image").write_bytes(data.draw(damaged(kallsyms.arm64_image())))
    with contextlib.suppress(postlink.PostlinkError):
        postlink.inspect(postlink.open(tmp_path / "Image"))


@pytest.mark.kernel
@pytest.mark.parametrize("name", ["6.1", "6.12", "6.12-arm64", kernels.UNSTABLE])
def test_debians_vmlinuz_alone_reads_like_its_vmlinux(name, debian):
    full, shipped = postlink.open(debian(name).vmlinux), postlink.open(debian(name).vmlinuz)
    for table in filter(full.has_table, (name for reader in READERS for name in reader.tables)):
        ours, theirs = shipped.table(table), full.table(table)
        for column in set(theirs.columns) - {"function", "offset"}:
            assert np.array_equal(ours[column], theirs[column]), (table, column)
        named = theirs.column("function").has_value()
        # kallsyms does not tell an alias or an inner label from a function.
        assert (ours["function"] != theirs["function"])[named].sum() <= 5 + len(theirs) // 50
