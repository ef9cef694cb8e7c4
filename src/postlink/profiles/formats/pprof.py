"""Call stacks for other tools: pprof's `profile.proto`, and the folded text of flame graphs."""

import gzip
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from postlink.core.arrays import LARGEST_U64
from postlink.core.leb128 import ulebs
from postlink.core.names import as_unicode, printable, readable
from postlink.core.short_names import ShortNames
from postlink.profiles.call_stacks import (
    CallStacks,
    CodeLocation,
    Module,
    SampledFunction,
    SourceFrame,
)
from postlink.recordings.target import load_segments

# The field numbers of a Profile. Those of its parts are where each is written.
_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING, _COMMENT = 1, 2, 3, 4, 5, 6, 13
_VARINT, _LENGTH_DELIMITED = 0, 2


def write_folded(stacks: CallStacks, stream: BinaryIO, full_names: bool) -> None:
    """A line for each stack: its functions from the outermost, with `;` between, and a count."""
    labels = _Labels(stacks, [], full_names)
    lines: Counter[str] = Counter()
    for stack, count in stacks.by_function.items():
        # Rust writes an array's type with the separator in it.
        lines[";".join(labels.functions[f].replace(";", ",") for f in reversed(stack))] += count
    stream.writelines(f"{line} {count}\n".encode() for line, count in sorted(lines.items()))


def write_pprof(stacks: CallStacks, stream: BinaryIO, full_names: bool, comment: str) -> None:
    """Everything is named already, so pprof needs none of the binaries."""
    profile = _Profile(stacks, full_names)
    fields = [
        (_SAMPLE_TYPE, _message((1, profile.string("samples")), (2, profile.string("count")))),
        *(
            (_SAMPLE, _message((1, ulebs(row + 1 for row in stack)), (2, ulebs([count]))))
            for stack, count in stacks.stacks.items()
        ),
        *((_MAPPING, mapping) for mapping in profile.iter_mappings()),
        *((_LOCATION, location) for location in profile.iter_locations()),
        *((_FUNCTION, function) for function in profile.iter_functions()),
    ]
    ending = _message((_COMMENT, profile.string(comment)))
    strings = _message(*((_STRING, as_unicode(text).encode()) for text in profile.strings))
    stream.write(gzip.compress(_message(*fields) + strings + ending, mtime=0))


class _Labels:
    """Both formats know a function by its name alone, so namesakes get their place as well."""

    def __init__(self, stacks: CallStacks, inlined: Iterable[str], full_names: bool) -> None:
        functions = list(dict.fromkeys(location.owner for location in stacks.locations))
        short = ShortNames()
        self.names: dict[str, str] = {}
        # Functions choose first, so that inlined ones do not make their names longer.
        for names in ([function.name for function in functions if function.name], list(inlined)):
            short.add([] if full_names else names)
            self.names |= {
                n: printable(readable(n) if full_names else short[n]) for n in set(names)
            }
        plain = {
            f: self.names[f.name] if f.name else f"[{printable(f.module.name).strip('[]')}]"
            for f in functions
        }
        uses = Counter(plain.values())
        self.functions: dict[SampledFunction, str] = {
            f: f"{text} ({printable(f.module.name)} {f.address:#x})"
            if uses[text] > 1 and f.address is not None
            else text
            for f, text in plain.items()
        }


class _Profile:
    """Numbers strings from 0, and everything else from 1."""

    def __init__(self, stacks: CallStacks, full_names: bool) -> None:
        self._stacks = stacks
        inlined = (f.function for frames in stacks.frames for f in frames[:-1] if f.function)
        self._labels = _Labels(stacks, inlined, full_names)
        self.strings = {"": 0}
        self._functions: dict[tuple[str, str, str, int], int] = {}
        # pprof takes the first mapping for the program. Those with debug information go first.
        weights = Counter(location.module for location in stacks.locations)
        modules = sorted(weights, key=lambda module: (not module.symbolizer, -weights[module]))
        self._mappings = {module: number for number, module in enumerate(modules, 1)}

    def string(self, text: str) -> int:
        return self.strings.setdefault(text, len(self.strings))

    def iter_mappings(self) -> Iterator[bytes]:
        for module, number in self._mappings.items():
            start, limit, offset = _extent(module)
            path, build_id = self.string(module.path), self.string((module.build_id or b"").hex())
            # Has functions; has file names, line numbers and inlined frames.
            flags = [(7, 1), *((field, int(bool(module.symbolizer))) for field in (8, 9, 10))]
            yield _message(*enumerate((number, start, limit, offset, path, build_id), 1), *flags)

    def iter_locations(self) -> Iterator[bytes]:
        pairs = zip(self._stacks.locations, self._stacks.frames, strict=True)
        for number, (location, frames) in enumerate(pairs, 1):
            head = (number, self._mappings[location.module], location.address)
            lines = self._iter_lines(location, frames or (SourceFrame(None, None, None),))
            yield _message(*enumerate(head, 1), *((4, line) for line in lines))

    def iter_functions(self) -> Iterator[bytes]:
        for (*texts, first_line), number in self._functions.items():
            yield _message(*enumerate((number, *map(self.string, texts), first_line), 1))

    def _iter_lines(
        self, location: CodeLocation, frames: tuple[SourceFrame, ...]
    ) -> Iterator[bytes]:
        """Innermost first. The last is called by its symbol, as in our own tables."""
        names = [(self._labels.names.get(f.function or "", "?"), f.function) for f in frames[:-1]]
        names.append((self._labels.functions[location.owner], location.function))
        for (label, linkage_name), frame in zip(names, frames, strict=True):
            # pprof cuts down a name that equals its linkage name, which could join two functions.
            system_name = "" if linkage_name == label else linkage_name or ""
            key = (label, system_name, frame.file or "", frame.first_line or 0)
            function = self._functions.setdefault(key, len(self._functions) + 1)
            yield _message((1, function), (2, frame.line or 0))


def _extent(module: Module) -> tuple[int, int, int]:
    """The start, end and file offset of the code, as if it had been loaded where it was linked."""
    if module.file is None:
        return 0, LARGEST_U64, 0
    code = [segment for segment in load_segments(module.file) if segment.is_executable]
    end = max(segment.address + segment.memory_size for segment in code)
    return code[0].address, min(end, LARGEST_U64), code[0].file_offset


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        ulebs([number << 3 | _VARINT, value])
        if isinstance(value, int)
        else ulebs([number << 3 | _LENGTH_DELIMITED, len(value)]) + value
        for number, value in fields
    )
