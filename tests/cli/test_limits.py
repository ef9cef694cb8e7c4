"""Small files that inflate without end are refused within 2 GB of memory."""

import gzip
import resource

import pytest

from postlink.core.compression import zstd
from tests.objfile.test_elf import FRAMES, compressed
from tests.support.tools import cli, cli_error

ZEROS = bytes(64 << 20)


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))


@pytest.mark.parametrize("compress", [zstd.compress, gzip.compress], ids=["zstd", "gzip"])
def test_a_file_that_inflates_to_16_gigabytes(tmp_path, compress):
    (tmp_path / "bomb.ko").write_bytes(compress(ZEROS) * 256)
    message = cli_error("inspect", tmp_path / "bomb.ko", preexec_fn=cap_memory)
    assert "set POSTLINK_MAX_INFLATED_FILE_BYTES to raise it" in message


@pytest.mark.parametrize(
    ("declared", "message"), [(16 << 30, "POSTLINK_MAX_SECTION_BYTES"), (900, "but holds more")]
)
def test_a_section_that_inflates_to_16_gigabytes(tmp_path, declared, message):
    path = compressed(tmp_path / "app", zstd.compress(ZEROS) * 256, declared)
    assert message in cli_error("dump", "stack_sizes", path, preexec_fn=cap_memory)


def test_a_limit_can_be_set(tmp_path, monkeypatch):
    arguments = ("dump", "stack_sizes", compressed(tmp_path / "app", zstd.compress(FRAMES)))
    monkeypatch.setenv("POSTLINK_MAX_SECTION_BYTES", "900")
    cli(*arguments)
    monkeypatch.setenv("POSTLINK_MAX_SECTION_BYTES", "899")
    assert "past the limit of 899" in cli_error(*arguments)
    monkeypatch.setenv("POSTLINK_MAX_SECTION_BYTES", "lots")
    assert "must be a whole number" in cli_error(*arguments)
