"""The check that a release needs: of a profile, of a layout, or of both."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from postlink.core.errors import AbsentError, UsageError
from postlink.core.files import PathLike, map_file
from postlink.core.wording import option
from postlink.jobs.check.layout import check_layout
from postlink.jobs.check.losses import Match
from postlink.jobs.check.samples import check_samples
from postlink.objfile.symbols import how_to_unstrip
from postlink.profiles.files import read_sample_profile
from postlink.profiles.formats.clusters import read_clusters, read_symbol_order
from postlink.profiles.model import SampleProfile
from postlink.program.binary import Binary, image_of, images_of, one_or_more

T = TypeVar("T")


@dataclass(frozen=True)
class ProfileCheck:
    """Each is None if it was not asked for."""

    profile: Match | None
    layout: Match | None
    #: Whether `profile` counts only what was compiled with a profile.
    applied: bool = False

    @property
    def match(self) -> float:
        """The lesser of the two."""
        return min(part.match for part in (self.profile, self.layout) if part)


def check_profile(
    binaries: Binary | Iterable[Binary],
    *,
    profile: PathLike | SampleProfile | None = None,
    clusters: PathLike | None = None,
    symbol_order: PathLike | None = None,
    applied: bool = False,
) -> ProfileCheck:
    """How much of a sample profile fits a build, and how much of a layout was applied to it.

    A profile of a program and its libraries takes them all. A layout is for one binary.
    With `applied`, a function counts only if its compiler was given a sample profile.
    """
    listed = one_or_more(binaries)
    has_layout = clusters is not None or symbol_order is not None
    if profile is None and not has_layout:
        options = ", ".join(map(option, ("--profile", "--clusters")))
        raise UsageError(f"nothing to check; give {options} or {option('--symbol-order')}")
    if has_layout and len(listed) != 1:
        raise UsageError("a layout is for one binary; check each on its own")
    images = [image for binary in listed for image in images_of(binary)]
    for file in (image.file for image in images):
        if file.is_stripped:
            raise AbsentError(f"it has no symbols; {how_to_unstrip()}", file.name)
    samples = _read_profile(profile)
    functions, order = _read(clusters, read_clusters), _read(symbol_order, read_symbol_order)
    return ProfileCheck(
        check_samples(images, samples, applied) if samples else None,
        check_layout(image_of(listed[0]), functions, order, samples) if has_layout else None,
        applied,
    )


def _read_profile(given: PathLike | SampleProfile | None) -> SampleProfile | None:
    if given is None:
        return None
    name = None if isinstance(given, SampleProfile) else os.fspath(given)
    profile = given if isinstance(given, SampleProfile) else read_sample_profile(given)
    if not any(function.total for function in profile.functions.values()):
        raise AbsentError("the profile has no samples", name)
    return profile


def _read(path: PathLike | None, read: Callable[[memoryview, str], list[T]]) -> list[T]:
    if path is None:
        return []
    functions = read(map_file(path), os.fspath(path))
    if not functions:
        raise AbsentError("it lists no function", os.fspath(path))
    return functions
