"""Annotated source and instructions, for people and as JSON."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from postlink.core.formats.json import write_json
from postlink.core.formats.text import align_right, write_paragraphs
from postlink.core.names import display, printable, short_paths, will_display
from postlink.core.wording import counted
from postlink.jobs.annotate.counts import Annotation
from postlink.recordings.measures import MEANINGS

#: An inlined call's own lines are shown if it has this share of the function's samples.
_WORTH_OPENING = 0.1
#: The lines that are shown around one that ran, if the function is longer than `_SHORT_FUNCTION`.
_CONTEXT, _SHORT_FUNCTION = 3, 60
_MOST_TARGETS = 5
_INDENT = "| "

#: Samples, executions, a place, and a text.
_Row = list[str]


class _Opened(NamedTuple):
    """A line whose branches and inlined calls are still to be listed."""

    row: int
    indent: str


def write_annotations_json(annotations: Sequence[Annotation], stream: BinaryIO) -> None:
    write_json({"functions": annotations}, stream)


def write_annotations(
    annotations: Sequence[Annotation], with_instructions: bool, stream: BinaryIO
) -> None:
    will_display(each.function for each in annotations)
    meaning = [[MEANINGS[each.measure]] for each in annotations[:1]]
    listings = [_Listing(each).iter_text(with_instructions) for each in annotations]
    write_paragraphs([*meaning, *listings], stream)


def missing_source(annotations: Sequence[Annotation]) -> str | None:
    """A note, if some function's own file was not found."""
    for each in annotations:
        if not _has_source(each) and (file := next(filter(None, each.lines["file"]), None)):
            return f"{file} is not here, so instructions are shown; give --source-map OLD=NEW"
    return None


def source_rows(annotation: Annotation) -> list[_Row]:
    """The listing by lines, whether or not it has their text."""
    return list(_Listing(annotation).iter_source())


def _has_source(annotation: Annotation) -> bool:
    return any(row.source is not None for row in annotation.lines if row.depth == 0)


class _Listing:
    def __init__(self, annotation: Annotation) -> None:
        self._annotation, self._lines = annotation, list(annotation.lines)
        self._paths = short_paths(filter(None, annotation.lines["file"]))
        self._targets: dict[tuple[int, str], list[Any]] = defaultdict(list)
        for target in annotation.targets:
            self._targets[target.site, target.kind].append(target)
        self._code: dict[int | None, list[Any]] = defaultdict(list)
        for instruction in annotation.instructions:
            self._code[instruction.line_row].append(instruction)
        self._children: dict[int | None, list[int]] = defaultdict(list)
        above: list[int | None] = [None]
        for number, line in enumerate(self._lines):
            self._children[above[line.depth]].append(number)
            above[line.depth + 1 :] = [number]

    def iter_text(self, with_instructions: bool) -> Iterator[str]:
        whole = self._annotation
        share = f"{counted(whole.samples, 'sample')}, {whole.percent:.1f}% of all"
        yield f"{display(whole.function)} at {whole.address:#x}: {share}"
        if with_instructions or not _has_source(whole):
            rows = [["samples", "executions", "address", "instruction"], *self._iter_instructions()]
        else:
            rows = [["samples", "executions", "line", "source"], *self.iter_source()]
        if not whole.instructions.column("executions").has_value().any():
            rows = [row[:1] + row[2:] for row in rows]
        yield from (line.rstrip() for line in align_right(rows))

    def iter_source(self) -> Iterator[_Row]:
        own, file, previous = self._children[None], None, None
        ran = [n for n, row in enumerate(own) if _ran(self._lines[row])]
        near = {n + step for n in ran for step in range(-_CONTEXT, _CONTEXT + 1)} | {0}
        for position, row in enumerate(own):
            line = self._lines[row]
            if position not in near and len(own) > _SHORT_FUNCTION:
                continue
            if line.file != file and line.line:
                yield _remark(printable(f"{(file := line.file)}:"))
            elif line.line and previous and line.line > previous + 1:
                yield _remark("...")
            previous = line.line
            if line.line or _ran(line):
                yield [*_counts(line), str(line.line or "-"), _source(line)]
                yield from self._iter_under(row)

    def _iter_under(self, top: int) -> Iterator[_Row]:
        """What happened on a line: its branches, and the calls that were inlined in it."""
        waiting: list[_Opened | _Row] = [_Opened(top, "    ")]
        while waiting:
            if not isinstance(item := waiting.pop(), _Opened):
                yield item
                continue
            yield from (_remark(item.indent + note) for note in self._notes(self._code[item.row]))
            waiting += reversed(list(self._iter_inlined(*item)))

    def _iter_inlined(self, row: int, indent: str) -> Iterator[_Opened | _Row]:
        for name, rows in self._calls_at(row).items():
            samples = sum(self._lines[child].samples for child in rows)
            title, count = f"{indent}inlined {display(name or '?')}", counted(samples, "sample")
            if not samples or samples < _WORTH_OPENING * self._annotation.samples:
                yield _remark(f"{title}: {count}")
                # Where a call went matters however little its own code costs.
                notes = self._notes(self._all_code_of(rows), with_branches=False)
                yield from (_remark(indent + _INDENT + note) for note in notes)
                continue
            inner = self._past_wrappers(rows)
            ending = f" > … > {display(self._lines[inner[0]].inlined or '?')}" * (inner != rows)
            yield _remark(f"{title}{ending}: {count}")
            for child in inner:
                line = self._lines[child]
                text = f"{indent}{_INDENT}{self._place(line)}  {_source(line).strip()}"
                yield [*_counts(line), "", text]
                yield _Opened(child, indent + _INDENT)

    def _calls_at(self, row: int) -> dict[str | None, list[int]]:
        """The lines that ran, of each call that was inlined in a line."""
        calls = defaultdict(list)
        for child in self._children[row]:
            if _ran(self._lines[child]):
                calls[self._lines[child].inlined].append(child)
        return calls

    def _past_wrappers(self, rows: list[int]) -> list[int]:
        """Iterators and smart pointers are layers of calls that only make the next call."""
        while len(rows) == 1 and not any(map(_ran, self._code[rows[0]])):
            if len(calls := self._calls_at(rows[0])) != 1:
                break
            (rows,) = calls.values()
        return rows

    def _all_code_of(self, rows: list[int]) -> Iterator[Any]:
        waiting = rows[::-1]
        while waiting:
            yield from self._code[row := waiting.pop()]
            waiting += self._children[row][::-1]

    def _iter_instructions(self) -> Iterator[_Row]:
        previous = None
        for each in self._annotation.instructions:
            if each.line_row not in (None, previous):
                line = self._lines[previous := each.line_row]
                inlined = f" (inlined {display(line.inlined)})" if line.inlined else ""
                text = printable((line.source or "").expandtabs().strip())
                yield _remark(f"# {self._place(line)}{inlined}  {text}")
            callee = f" <{display(each.callee)}>" if each.callee else ""
            notes = "".join(f"  [{note}]" for note in self._notes([each], with_places=False))
            yield [*_counts(each), hex(each.address), f"  {each.instruction}{callee}{notes}"]

    def _notes(
        self, code: Iterable[Any], with_branches: bool = True, with_places: bool = True
    ) -> Iterator[str]:
        for each in code:
            if with_branches and each.taken is not None:
                branch = f"{each.instruction.split()[0]} at {each.address:#x} " * with_places
                times = f" of {each.executions:,}" * with_places
                yield f"{branch}taken {_share(each.taken)}{times}"
            for kind in ("type", "target"):
                if seen := self._targets.get((each.address, kind)):
                    shares = [f"{_target(t)} {_share(t.share)}" for t in seen[:_MOST_TARGETS]]
                    more = [f"{len(seen) - len(shares):,} more"] * (len(seen) > len(shares))
                    yield f"{kind}s: {', '.join(shares + more)}"

    def _place(self, line: Any) -> str:
        return f"{self._paths.get(line.file, '?')}:{line.line or '?'}"


def _share(share: float) -> str:
    """Only always and never read as 100% and 0%: a long loop's exit is neither."""
    text = f"{share:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(text, text) if 0 < share < 1 else text


def _remark(text: str) -> _Row:
    return ["", "", "", text]


def _ran(row: Any) -> bool:
    return bool(row.samples or row.executions)


def _counts(row: Any) -> list[str]:
    executions = "" if row.executions is None else f"{row.executions:,}"
    return [f"{row.samples:,}" if row.samples else "", executions]


def _source(line: Any) -> str:
    return printable((line.source or "").expandtabs()) if line.line else "(code with no line)"


def _target(target: Any) -> str:
    if target.name:
        return display(target.name)
    return "another binary" if target.address is None else hex(target.address)
