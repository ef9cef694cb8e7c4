"""A real recording, and longer or shorter ones made of its samples."""

import struct
import tempfile
from pathlib import Path

from kit import POSTLINK, gnu_as
from kit.corpus import call, kept

SAMPLE = 9


def recording():
    """A real recording of GNU as."""
    program = gnu_as.baseline()
    with kept("recordings/as.data") as path, tempfile.TemporaryDirectory() as scratch:
        if not path.exists() or path.stat().st_mtime < program.stat().st_mtime:
            arguments = gnu_as.arguments(gnu_as.training_input(), Path(scratch, "out.o"))
            call(*POSTLINK, "record", "-o", path, "--", program, *arguments)
    return path


def split(path):
    """A recording's header, its records other than samples, its samples, and its features."""
    data = path.read_bytes()
    start, size = struct.unpack_from("<QQ", data, 40)
    others, samples = [], []
    position = start
    while position < start + size:
        kind, _, length = struct.unpack_from("<IHH", data, position)
        (samples if kind == SAMPLE else others).append(data[position : position + length])
        position += length
    return data[:start], others, samples, data[position:]


def write_with_samples(parts, path, samples, times=1):
    """Write a recording that was split, with these samples in place of its own."""
    header, others, original, features = parts
    body = b"".join(samples)
    growth = times * len(body) - sum(map(len, original))
    header, features = bytearray(header), bytearray(features)
    feature_count = int.from_bytes(header[72:104], "little").bit_count()
    for block, offset in [(header, 48), *((features, 16 * n) for n in range(feature_count))]:
        struct.pack_into("<Q", block, offset, struct.unpack_from("<Q", block, offset)[0] + growth)
    with path.open("wb") as file:
        file.writelines([header, *others, *[body] * times, features])
    return path
