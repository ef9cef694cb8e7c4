"""Compressed modules, vmlinuz and System.map."""

import contextlib
import gzip
import lzma
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import postlink
from kit import small_kernel
from kit.mutation import damaged
from kit.tools import cli, cli_error, cli_json, run

SIGNATURE = bytes(range(200)) + b"~Module signature appended~\n"
PACKERS = {
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "zstd": lambda data: run("zstd", "-c", input=data, text=False).stdout,
    "lz4": lambda data: run("lz4", "-l", "-c", input=data, text=False).stdout,
}


def packed_kernel(content, codec):
    size = b"" if codec == "gzip" else struct.pack("<I", len(content))
    return small_kernel.vmlinuz(PACKERS[codec](content) + size)


@pytest.fixture(scope="module")
def stripped(vmlinux, tmp_path_factory):
    return small_kernel.strip(vmlinux, tmp_path_factory.mktemp("stripped"))


@pytest.mark.parametrize("codec", ["gzip", "xz", "zstd", None])
def test_a_signed_module_is_read_however_it_is_packed(module, tmp_path, codec):
    path = tmp_path / "packed.ko"
    path.write_bytes(PACKERS.get(codec, bytes)(module.read_bytes() + SIGNATURE))
    assert list(postlink.open(path).table("bugs")) == list(postlink.open(module).table("bugs"))


@pytest.mark.parametrize("codec", PACKERS)
def test_vmlinuz_with_its_map_reads_like_vmlinux(vmlinux, stripped, tmp_path, codec):
    path = tmp_path / "vmlinuz"
    # Relocations follow the ELF file. These zeros also make LZ4 use a second block.
    path.write_bytes(packed_kernel(stripped[0].read_bytes() + bytes(9 << 20), codec))
    shipped, full = postlink.open(path, system_map=stripped[1]), postlink.open(vmlinux)
    for table in (*small_kernel.MERGED, "bugs", "pci_fixups"):
        assert list(shipped.table(table)) == list(full.table(table))
    assert len(postlink.verify_kernel(shipped).violations) == 0


def test_without_symbols_merged_tables_cannot_be_located(stripped):
    (result,) = cli_json("inspect", stripped[0], "--json")
    for table in small_kernel.MERGED:
        assert table not in result["tables"]
        assert "cannot locate" in result["absent"][table]
    assert result["tables"]["return_sites"]["rows"] == 6
    assert "cannot locate" in cli_error("dump", "static_calls", stripped[0])
    assert "--system-map" in cli_error("kernel", "sites", stripped[0], "write_file")
    assert "go unchecked" in cli("kernel", "verify", stripped[0]).stderr


def test_the_map_of_another_build_is_refused(stripped, tmp_path):
    other = small_kernel.build_kernel(tmp_path, ".section .rodata\n.fill 64")
    with pytest.raises(postlink.UsageError, match=r"not the System\.map of"):
        postlink.open(stripped[0], system_map=small_kernel.strip(other, tmp_path)[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ffffffffffffffff B The real System.map is in the linux-image-<v>-dbg package", "-dbg"),
        ("ffffffff81000000 T _stext\nCONFIG_SMP=y\n", "line 2: expected an address"),
        ("", "no symbols"),
        ("1000 T main\n", "none of its symbols is in a section"),
    ],
)
def test_a_file_that_is_no_map_is_refused(stripped, tmp_path, text, message):
    (tmp_path / "map").write_text(text)
    assert message in cli_error("dump", "bugs", stripped[0], "--system-map", tmp_path / "map")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (small_kernel.vmlinuz(b"BZh9" + bytes(64)), "none of gzip, xz, zstd and LZ4"),
        (small_kernel.vmlinuz(bytes(4096))[:2000], "truncated"),
        (small_kernel.vmlinuz(b"\x02\x21\x4c\x18\x04\0\0\0" + b"\xff" * 8), "bad LZ4 data"),
        (bytes(0x38) + b"ARMd" + bytes(64), "use the vmlinux"),
    ],
    ids=["bzip2", "truncated", "corrupt", "arm64"],
)
def test_an_unreadable_boot_image_says_why(tmp_path, content, message):
    (tmp_path / "vmlinuz").write_bytes(content)
    assert message in cli_error("dump", "bugs", tmp_path / "vmlinuz")


def test_a_vmlinuz_is_not_inflated_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("POSTLINK_MAX_INFLATED_FILE_BYTES", "100000")
    (tmp_path / "vmlinuz").write_bytes(packed_kernel(bytes(1 << 20), "lz4"))
    with pytest.raises(postlink.LimitError):
        postlink.open(tmp_path / "vmlinuz")


@pytest.fixture(scope="module")
def lz4_vmlinuz(stripped):
    return packed_kernel(stripped[0].read_bytes(), "lz4")


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@given(data=st.data())
def test_a_damaged_vmlinuz_or_map_gives_a_result_or_our_error(
    stripped, lz4_vmlinuz, tmp_path, data
):
    contents = {"vmlinuz": lz4_vmlinuz, "map": stripped[1].read_bytes()}
    victim = data.draw(st.sampled_from(list(contents)))
    contents[victim] = data.draw(damaged(contents[victim]))
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    with contextlib.suppress(postlink.PostlinkError):
        postlink.inspect(postlink.open(tmp_path / "vmlinuz", system_map=tmp_path / "map"))
