"""Reads and writes a sample profile in any of its formats."""

import os
import pkgutil

from postlink.core.errors import FileError, UsageError
from postlink.core.files import PathLike, map_file, output_file
from postlink.objfile.data_file import ProfileFormat, profile_format
from postlink.profiles import formats
from postlink.profiles.formats import extbinary, gcc, llvm_text
from postlink.profiles.model import SampleProfile

READERS = {
    ProfileFormat.TEXT: llvm_text.read,
    ProfileFormat.EXTBINARY: extbinary.read,
    ProfileFormat.GCC: gcc.read,
}


def read_sample_profile(path: PathLike) -> SampleProfile:
    """Read LLVM's text or binary profile, or GCC's. They are told apart by content."""
    return parse_sample_profile(map_file(path), str(os.fspath(path)))


def parse_sample_profile(data: memoryview, name: str) -> SampleProfile:
    if not data:
        raise FileError("the file is empty", name)
    format = profile_format(data)
    if format is None and b"\0" not in bytes(data[:256]):
        format = ProfileFormat.TEXT  # Its reader says which line is wrong.
    if format not in READERS:
        found = f"it is a {format} file" if format else f"it begins with {data[:4].hex(' ')}"
        raise FileError(f"not a sample profile: {found}", name)
    profile = READERS[format](data, name)
    if not profile.functions:
        raise FileError("the profile has no functions", name)
    return profile


def write_sample_profile(
    profile: SampleProfile,
    path: PathLike | None = None,
    *,
    format: str = "extbinary",
    hash_names: bool = False,
) -> None:
    """Write the file that clang or GCC reads. None is standard output.

    `format` is "extbinary", "text" or "gcc". With `hash_names`, extbinary holds each name's MD5.
    """
    if format not in formats.SAMPLE_FORMATS:
        known = " or ".join(formats.SAMPLE_FORMATS)
        raise UsageError(f"the format must be {known}, not {format!r}")
    write = pkgutil.resolve_name(f"{formats.__name__}.{formats.SAMPLE_FORMATS[format]}")
    with output_file(path) as stream:
        write(profile, stream, hash_names)
