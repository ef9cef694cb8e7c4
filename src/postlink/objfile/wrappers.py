"""Files that hold an object file in another form: compressed modules, and boot images."""

from postlink.core import limits
from postlink.core.compression import codec_of, inflate
from postlink.core.cursor import Cursor
from postlink.core.errors import CorruptError, UnsupportedError
from postlink.objfile import elf_layout
from postlink.objfile.archive import is_archive

_LEGACY_LZ4_MAGIC = b"\x02\x21\x4c\x18"
_LEGACY_LZ4_BLOCK = 8 << 20

# The x86 boot protocol (Documentation/arch/x86/boot.rst in the kernel).
_SETUP_SECTORS_AT, _BOOT_MAGIC_AT, _PAYLOAD_AT = 0x1F1, 0x202, 0x248
_SECTOR = 512
_ARM64_MAGIC_AT = 0x38
_ZBOOT_MAGIC = b"MZ\0\0zimg"  # EFI's self-inflating image. The payload's offset and size follow.


def unwrap(data: memoryview, name: str) -> memoryview:
    """The file inside `data`, or `data` itself if it wraps none."""
    if _has(data, elf_layout.MAGIC) or is_archive(data):  # Their content could pass for a magic.
        return data
    if _has(data, b"HdrS", _BOOT_MAGIC_AT):
        return _unpack_vmlinuz(data, name)
    if _has(data, _ZBOOT_MAGIC):
        header = Cursor(data, name, "boot header")
        header.skip(len(_ZBOOT_MAGIC))
        data = data[header.uint32() :][: header.uint32()]
    if codec := codec_of(data):
        data = _checked(inflate(codec, data, limits.INFLATED_FILE.value, name), name)
    if _has(data, b"ARMd", _ARM64_MAGIC_AT):
        from postlink.objfile.arm64_image import as_elf

        return as_elf(data, name)
    return data


def _has(data: memoryview, magic: bytes, offset: int = 0) -> bool:
    return bytes(data[offset : offset + len(magic)]) == magic


def _checked(content: bytearray, name: str) -> memoryview:
    limits.INFLATED_FILE.check(len(content), "the inflated size", name)
    return memoryview(content).toreadonly()


def _unpack_vmlinuz(data: memoryview, name: str) -> memoryview:
    header = Cursor(data, name, "boot header")
    header.seek(_PAYLOAD_AT)
    start = (data[_SETUP_SECTORS_AT] + 1) * _SECTOR + header.uint32()
    size = header.uint32()
    if start + size > len(data):
        cause = (
            f"truncated: the kernel's {size} bytes at {start:#x} end past the file's {len(data)}"
        )
        raise CorruptError(cause, name, "boot header", _PAYLOAD_AT)
    payload, codec = data[start : start + size], codec_of(data[start : start + size])
    # The inflated size follows the stream, except in gzip, whose own trailer ends with it.
    stream = payload if codec == "gzip" else payload[:-4]
    if codec:
        return _checked(inflate(codec, stream, limits.INFLATED_FILE.value, name, "payload"), name)
    if _has(payload, _LEGACY_LZ4_MAGIC):
        return _checked(_inflate_legacy_lz4(stream, name), name)
    cause = f"the kernel is packed by none of gzip, xz, zstd and LZ4: it begins {payload[:4].hex()}"
    raise UnsupportedError(cause, name, "payload", 0)


def _inflate_legacy_lz4(stream: memoryview, name: str) -> bytearray:
    import lz4.block

    cursor = Cursor(stream, name, "payload")
    cursor.skip(len(_LEGACY_LZ4_MAGIC))
    content, most = bytearray(), limits.INFLATED_FILE.value
    while not cursor.at_end() and len(content) <= most:
        start = cursor.position
        block = cursor.take(cursor.uint32())
        try:
            content += lz4.block.decompress(block, uncompressed_size=_LEGACY_LZ4_BLOCK)
        except lz4.block.LZ4BlockError as error:
            raise CorruptError("bad LZ4 data", name, "payload", start) from error
    return content
