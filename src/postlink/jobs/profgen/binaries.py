"""The binaries that a profile is for: a program, and perhaps its libraries."""

from collections.abc import Sequence
from typing import NamedTuple

from postlink.core.arrays import Addresses
from postlink.core.errors import UsageError, warn
from postlink.core.files import PathLike
from postlink.core.names import display
from postlink.core.wording import option
from postlink.profiles.model import SampleProfile
from postlink.profiles.probes.program import ProbedProgram
from postlink.profiles.profiled_program import ProfiledProgram
from postlink.program.functions import DwarfFunctions, Functions
from postlink.program.image import Image
from postlink.recordings.target import Target
from postlink.tables import pseudo_probes


class Subject(NamedTuple):
    image: Image
    program: ProfiledProgram
    #: None for a profile by lines.
    probed: ProbedProgram | None

    @staticmethod
    def of(image: Image, dwp: PathLike | None, ignore_probes: bool) -> "Subject":
        program = ProfiledProgram(image.file, dwp)
        program.require_known_machine()
        table = None if ignore_probes else image.reading(pseudo_probes.READER)
        return Subject(image, program, ProbedProgram(program, table) if table else None)

    def ranges_of(self, addresses: Addresses) -> tuple[Addresses, Addresses]:
        """The first and last bytes of every range of the functions at these addresses."""
        if self.probed:
            return self.probed.all_ranges_of(addresses)
        named, symbolizer = Functions(self.program.file), self.program.require_symbolizer()
        return DwarfFunctions(named, symbolizer, addresses).all_ranges_of(addresses)

    def function_names(self) -> set[str]:
        """Of all functions that have code of their own, and could have counts."""
        starts = self.program.file.functions.address
        if self.probed:
            return set(filter(None, self.probed.entered_at(starts)))
        symbolizer = self.program.require_symbolizer()
        return set(filter(None, symbolizer.functions_in(symbolizer.units_at(starts)).name))


def subjects_of(images: list[Image], dwp: PathLike | None, ignore_probes: bool) -> list[Subject]:
    """What is wrong with a binary is said here, before the long wait for the recordings."""
    subjects = {Target.of(image.file): Subject.of(image, dwp, ignore_probes) for image in images}
    kinds = {}
    for _, program, probed in subjects.values():
        if not probed:
            program.require_symbolizer()
        kinds[program.file.name] = bool(probed), program.is_flow_sensitive
    _require_one_kind(kinds)
    return list(subjects.values())


def _require_one_kind(kinds: dict[str, tuple[bool, bool]]) -> None:
    """`kinds` says of each binary whether it has probes, and flow-sensitive discriminators."""
    by_lines = f", or pass {option('--use-dwarf-correlation', 'ignore_probes=True')}"
    for column, (what, cure) in enumerate(
        [("pseudo probes", by_lines), ("flow-sensitive discriminators", "")]
    ):
        names = {kind[column]: name for name, kind in kinds.items()}
        if len(names) > 1:
            cause = f"it has {what} and {names[False]} has none, so they cannot share a profile"
            raise UsageError(f"{cause}; compile both alike{cure}", names[True])


def sum_profiles(parts: Sequence[SampleProfile]) -> SampleProfile:
    """The first takes in the rest. A function that several binaries have gets the sum."""
    total = parts[0]
    for part in parts[1:]:
        total.inferred |= part.inferred
        if part.gcov_version != total.gcov_version:
            cure = f"build them with one GCC, or give {option('--gcov-version')}"
            raise UsageError(f"the binaries' compilers read different versions of profile; {cure}")
        for name, theirs in part.functions.items():
            ours = total.functions.setdefault(name, theirs)
            if ours.checksum != theirs.checksum:
                warn(f"the binaries differ in {display(name)}, so only its hotter version is kept")
                total.functions[name] = max(ours, theirs, key=lambda function: function.total)
            elif ours is not theirs:
                ours.add(theirs)
    return total
