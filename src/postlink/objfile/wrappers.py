"""Files that are a compressed object file, as kernel modules are."""

from postlink.core import limits
from postlink.core.compression import Codec, inflate

_MAGICS: dict[bytes, Codec] = {
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x1f\x8b": "gzip",
}


def unwrap(data: memoryview, name: str) -> memoryview:
    """The file inside `data`, or `data` itself if it wraps none."""
    for magic, codec in _MAGICS.items():
        if data[: len(magic)] == magic:
            content = inflate(codec, data, limits.INFLATED_FILE.value, name)
            limits.INFLATED_FILE.check(len(content), "the inflated size", name)
            return memoryview(content).toreadonly()
    return data
