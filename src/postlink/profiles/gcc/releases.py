"""Which release of GCC built the code, and how that release tells the blocks of a line apart."""

import re
from collections import Counter
from typing import NamedTuple

from postlink.core.arrays import Addresses
from postlink.core.errors import UnsupportedError, UsageError, warn
from postlink.core.wording import option
from postlink.dwarf.layout import Attribute
from postlink.profiles.formats.gcc import VERSIONS
from postlink.profiles.profiled_program import ProfiledProgram

_OLDEST, _NEWEST = 12, 16
#: The first release that looks a count up by discriminator, and the first that packs three
#: numbers into one: 8 bits of base, 7 of multiplicity, and then the copy.
_DISCRIMINATING, _HIERARCHICAL = 13, 16
_FIRST_WITH_VERSION_3 = 16
#: As in "GNU C17 12.2.0 -O2". The assembler signs its units too.
_PRODUCER = re.compile(r"GNU (?!AS )\S+ (\d{1,9})\.")


class Discriminator(NamedTuple):
    base: int = 0
    #: How many runs of the source one run of the code stands for, as in a vectorized loop.
    multiplicity: int = 1
    #: Tells apart the copies that unrolling, peeling and versioning made.
    copy: int = 0


def unpack(release: int, bits: int) -> Discriminator:
    if release >= _HIERARCHICAL:
        return Discriminator(bits & 0xFF, bits >> 8 & 0x7F or 1, bits >> 15)
    return Discriminator(bits & 0xFFFF if release >= _DISCRIMINATING else 0)


def choose(
    program: ProfiledProgram, sampled: Addresses, gcov_version: int | None
) -> tuple[int, int]:
    """The release whose discriminators the code has, and the version of file to write."""
    name, choice = program.file.name, option("--gcov-version")
    if gcov_version not in (None, *VERSIONS):
        raise UsageError(f"{choice} must be 2, for GCC 12 to 15, or 3, not {gcov_version}")
    release = _release_of(program, sampled)
    if gcov_version is not None:
        return release or _OLDEST, gcov_version
    if release is None:
        cause = "its debug information names no GCC as the compiler of the code that ran"
        raise UsageError(f"{cause}; record a build by gcc -g, or give {choice}", name)
    if release < _OLDEST:
        cause = f"GCC {release} built it, and profiles are for GCC {_OLDEST} and later"
        raise UnsupportedError(f"{cause}; give {choice} to write one for those", name)
    if release > _NEWEST:
        warn(f"{name}: GCC {release} built it; the profile is in the version of GCC {_NEWEST}")
    return release, VERSIONS[release >= _FIRST_WITH_VERSION_3]


def _release_of(program: ProfiledProgram, sampled: Addresses) -> int | None:
    """That of most of the code. `.comment` would also name the compiler of the start-up files."""
    symbolizer = program.require_symbolizer()
    releases: Counter[int] = Counter()
    for unit, count in Counter(symbolizer.units_at(sampled).tolist()).items():
        producer = unit >= 0 and symbolizer.full_unit(unit).text(Attribute.PRODUCER)
        if match := _PRODUCER.match(producer or ""):
            releases[int(match[1])] += count
    return max(releases, key=releases.__getitem__, default=None)
