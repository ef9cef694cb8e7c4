"""Bounded decompression."""

import sys
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from postlink.core.arrays import Buffer
from postlink.core.errors import CorruptError

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

Codec: TypeAlias = Literal["zlib", "gzip", "xz", "zstd"]

_MAGICS: dict[bytes, Codec] = {
    b"\xfd7zXZ\0": "xz",
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # pzstd begins with a frame that is to be skipped.
}
_INPUT_STEP = 1 << 18
_OUTPUT_STEP = 1 << 24


def codec_of(data: Buffer) -> Codec | None:
    """What a file that begins so is compressed with."""
    return next((c for magic, c in _MAGICS.items() if data[: len(magic)] == magic), None)


def decompressor(codec: Codec) -> tuple[Callable[[], Any], type[Exception]]:
    """The class that inflates one frame of `codec`, and the error that it raises."""
    if codec == "zstd":
        return zstd.ZstdDecompressor, zstd.ZstdError
    if codec == "xz":
        import lzma

        return lzma.LZMADecompressor, lzma.LZMAError
    import zlib

    window = zlib.MAX_WBITS + (16 if codec == "gzip" else 0)
    return lambda: zlib.decompressobj(window), zlib.error


def inflate(
    codec: Codec, data: Buffer, most: int, file: str, section: str | None = None, origin: int = 0
) -> bytearray:
    """Inflate all frames of `data`, but stop once the result is longer than `most` bytes.

    Memory follows what the stream really holds, never what a header claims.
    """
    new_frame, codec_error = decompressor(codec)
    result = bytearray()
    position = 0
    while position < len(data) and len(result) <= most:
        frame_start = position
        try:
            position = _inflate_frame(new_frame(), data, position, most, result)
        except (codec_error, EOFError) as error:
            cause = f"bad {codec} data: {error}"
            raise CorruptError(cause, file, section, origin + frame_start) from error
    return result


def _inflate_frame(frame: Any, data: Buffer, position: int, most: int, result: bytearray) -> int:
    """Append the frame at `position` to `result`, and return where the next one starts."""
    step = 1 << 10  # Starts small, as what follows the frame in the last step gets copied.
    while not frame.eof and len(result) <= most:
        piece = getattr(frame, "unconsumed_tail", b"")  # Only zlib hands unread input back.
        if not piece and getattr(frame, "needs_input", True):
            piece = data[position : position + step]
            position += len(piece)
            step = min(2 * step, _INPUT_STEP)
        inflated = frame.decompress(piece, min(_OUTPUT_STEP, most + 1 - len(result)))
        if not (piece or inflated or frame.eof) and position == len(data):
            raise EOFError("the stream is truncated")
        result += inflated
    return position - len(frame.unused_data)
