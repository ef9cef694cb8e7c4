"""The share of a sample profile that a build can use."""

from collections.abc import Iterable, Sequence

from postlink.core.suffixes import origin, sample_profile_name
from postlink.dwarf.symbolizer import Symbolizer
from postlink.jobs.check.flags import why_not_applied
from postlink.jobs.check.lines import BuiltLines, built_lines, moved_lines, stem
from postlink.jobs.check.losses import Loss, LossTally, Match, Names
from postlink.profiles.model import FunctionProfile, SampleProfile, guid_of
from postlink.program.functions import Functions
from postlink.program.image import Image


def check_samples(images: Sequence[Image], profile: SampleProfile, applied: bool) -> Match:
    """As in clang, what was inlined into a function that is lost is lost with it."""
    build = _Build(images, profile)
    pending, losses = [], LossTally()
    weight = sum(function.total for function in profile.functions.values())
    unapplied = why_not_applied(images) if applied else {}
    names = [build.name_of(function.name) for function in profile.functions.values()]
    # One with no symbol was inlined everywhere, perhaps into code that lacked the profile.
    doubt = next(filter(None, map(unapplied.get, names)), None)
    for function, name in zip(profile.functions.values(), names, strict=True):
        if reason := unapplied.get(name, None if build.why_unusable(function) else doubt):
            losses.add(name, reason, function.total)
        else:
            pending.append(function)
    while pending:
        function = pending.pop()
        name = build.name_of(function.name)
        if reason := build.why_unusable(function):
            losses.add(name, reason, function.total)
            continue
        moved = build.moved_lines(function)
        losses.add(name, Loss.LINES, _weight_at(function, moved))
        pending += (call for ((line, _), _), call in function.inlined.items() if line not in moved)
    return losses.of(weight, "counts")


def _weight_at(function: FunctionProfile, lines: set[int]) -> float:
    """A total may be in executed bytes, so the function's own part is shared out by the counts."""
    own = max(function.total - sum(call.total for call in function.inlined.values()), 0)
    counts = sum(count for (line, _), count in function.lines.items() if line in lines)
    calls = sum(call.total for ((line, _), _), call in function.inlined.items() if line in lines)
    return calls + (own * counts / sum(function.lines.values()) if counts else 0)


class _Build:
    """The functions of all the binaries, as far as the kind of profile needs them."""

    def __init__(self, images: Sequence[Image], profile: SampleProfile) -> None:
        self._by_probes = profile.probe_based
        self._checksums: dict[str, set[int]] = {}
        self._lines: dict[str, BuiltLines] = {}
        self._unhashed: dict[str, str] = {}
        self._is_hashed = profile.hashed_names
        asked = profile.names()
        symbols: set[str] = set()
        for image in images:
            names = Functions(image.file).symbol_names
            symbols |= self._learn([*map(sample_profile_name, names), *map(origin, names)])
            if self._by_probes:
                self._add_checksums(image)
            elif symbolizer := Symbolizer.find(image.file):
                wanted = {stem(self.name_of(name)) for name in asked}
                is_wanted = (stem(name) in wanted for name in names)
                for name, lines in built_lines(image.file, symbolizer, is_wanted).items():
                    self._lines.setdefault(sample_profile_name(name), lines)
        described = self._learn([*self._checksums, *self._lines])
        self._names = Names(symbols | described, map(self.name_of, asked))
        self._stems = {name: stem(self.name_of(name)) for name in asked}

    def name_of(self, name: str) -> str:
        """The name itself, if the profile has only its hash and the build knows it."""
        return self._unhashed.get(name, name)

    def why_unusable(self, function: FunctionProfile) -> Loss | None:
        name = self.name_of(function.name)
        lacking = Loss.NO_PROBES if self._by_probes else Loss.NO_LINES
        if reason := self._names.why_missing(name):
            return reason
        if name not in (self._checksums if self._by_probes else self._lines):
            return lacking
        if self._by_probes and function.checksum not in self._checksums[name]:
            return Loss.CHECKSUM
        return None

    def moved_lines(self, function: FunctionProfile) -> set[int]:
        if self._by_probes:
            return set()
        return moved_lines(function, self._lines[self.name_of(function.name)], self._stems)

    def _learn(self, names: Iterable[str]) -> set[str]:
        distinct = set(names)
        if self._is_hashed:
            self._unhashed |= {str(guid_of(name)): name for name in distinct}
        return distinct

    def _add_checksums(self, image: Image) -> None:
        if (table := image.find_table("probe_functions")) is not None:
            for name, checksum in zip(table["function"], table["checksum"].tolist(), strict=True):
                self._checksums.setdefault(name, set()).add(checksum)
