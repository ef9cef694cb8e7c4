"""Writes a sample profile in any of its formats."""

import pkgutil

from postlink.core.errors import UsageError
from postlink.core.files import PathLike, output_file
from postlink.profiles import formats
from postlink.profiles.model import SampleProfile


def write_sample_profile(
    profile: SampleProfile,
    path: PathLike | None = None,
    *,
    format: str = "extbinary",
    hash_names: bool = False,
) -> None:
    """Write the file that `clang -fprofile-sample-use` reads. None is standard output.

    `format` is "extbinary" or "text". With `hash_names`, extbinary holds each name's MD5 instead.
    """
    if format not in formats.SAMPLE_FORMATS:
        known = " or ".join(formats.SAMPLE_FORMATS)
        raise UsageError(f"the format must be {known}, not {format!r}")
    write = pkgutil.resolve_name(f"{formats.__name__}.{formats.SAMPLE_FORMATS[format]}")
    with output_file(path) as stream:
        write(profile, stream, hash_names)
