"""Whether a function's lines are still where a line profile has them.

Such a profile has no checksum. So, as in clang, calls are the anchors: a call that the build has
at another line shows that the lines from there on have moved.

    profile    2: f()   3   4: g()   5   6   7: h()   8
    build      2: f()   3   4   5: g()   6   7: h()   8
               kept     ?   lost ----------  kept     ?

Lines between two anchors that agree are kept. Those marked ? are judged by whether they have code.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from postlink.core.arrays import pick
from postlink.core.suffixes import origin, without_unique_suffix
from postlink.dwarf.symbolizer import Symbolizer
from postlink.objfile.base import ObjectFile
from postlink.profiles.model import LINE_OFFSET_MASK, FunctionProfile
from postlink.profiles.sampled_code import SampledCode
from postlink.program.functions import Functions

#: An optimizer leaves some lines of unchanged source without code, but not this many.
_MOST_WITHOUT_CODE = 0.25
#: Code from above the declaration, as of a macro or an included file, wraps to an offset past this.
_LAST_LINE = (LINE_OFFSET_MASK + 1) // 2


def stem(name: str) -> str:
    """What stays of a name from one build to the next."""
    return without_unique_suffix(origin(name))


@dataclass
class BuiltLines:
    """One function in all its copies, inlined or not. Lines count from its declaration."""

    with_code: set[int] = field(default_factory=set)
    #: By the `stem` of the function that is called.
    calls: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))


def built_lines(
    file: ObjectFile, symbolizer: Symbolizer, is_wanted: Iterable[bool]
) -> dict[str, BuiltLines]:
    """By name, the wanted function symbols of the file, and all that was inlined into them."""
    functions = Functions(file)
    code = SampledCode.around(file, functions.symbol_address[np.fromiter(is_wanted, bool)])
    places = symbolizer.locate(code.address)
    names = [scope.declaration.name for scope in places.scopes]
    declared = [scope.declaration.line or 0 for scope in places.scopes]
    built = {name: BuiltLines() for name in names}
    for name, scope in zip(names, places.scopes, strict=True):
        if scope.parent >= 0 and scope.call_line:
            caller, line = built[names[scope.parent]], scope.call_line - declared[scope.parent]
            caller.calls[stem(name)].add(line)
            caller.with_code.add(line)
    callees = pick(file.functions.rows, file.functions.starting_at(code.instructions.target), -1)
    rows = np.column_stack([places.scope, places.line, callees])
    for number, line, callee in np.unique(rows[(places.scope >= 0) & (places.line > 0)], axis=0):
        function, offset = built[names[number]], int(line) - declared[number]
        function.with_code.add(offset)
        if callee >= 0:
            function.calls[stem(file.symbols.names[callee])].add(offset)
    return built


def moved_lines(profile: FunctionProfile, built: BuiltLines, stems: dict[str, str]) -> set[int]:
    """The line offsets of the profile that now mean other code."""
    lines = {line for line, _ in profile.lines} | {line for (line, _), _ in profile.inlined}
    agrees = _anchors(profile, built, stems)
    moved: set[int] = set()
    stretch: list[int] = []
    before = True  # The declaration is an anchor that always agrees.
    for line in [*sorted(line for line in lines if 0 < line < _LAST_LINE), None]:
        if line is not None and line not in agrees:
            stretch.append(line)
            continue
        after = line is not None and agrees[line]
        without_code = sum(each not in built.with_code for each in stretch)
        if not before or (not after and without_code > max(len(stretch) * _MOST_WITHOUT_CODE, 1)):
            moved.update(stretch)
        if line is not None and not after:
            moved.add(line)
        stretch, before = [], after
    return moved


def _anchors(profile: FunctionProfile, built: BuiltLines, stems: dict[str, str]) -> dict[int, bool]:
    """For the lines with a call that tells anything, whether the build has it there too."""
    called = [(line, name) for (line, _), names in profile.calls.items() for name in names]
    profiled = defaultdict(set)
    for line, name in [*called, *((line, name) for (line, _), name in profile.inlined)]:
        profiled[stems[name]].add(line)
    kept, moved = set(), set()
    for callee, lines in profiled.items():
        now = built.calls.get(callee, set())
        kept |= lines & now
        # A call that is nowhere else is indirect, or was optimized away.
        moved |= lines - now if now - lines else set()
    order = sorted(kept | moved)
    # Nor does one count between two that agree: the compiler merges like calls of one function.
    strays = {b for a, b, c in zip(order, order[1:], order[2:], strict=False) if {a, c} <= kept}
    return {line: line in kept for line in order if line in kept or line not in strays}
