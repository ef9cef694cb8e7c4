"""Reads inlined calls that nest deeper than Python may recurse."""

from collections.abc import Callable, Iterator

from postlink.core import limits
from postlink.core.cursor import Cursor
from postlink.profiles.model import FunctionProfile


def read_nested(
    function: FunctionProfile,
    read_body: Callable[[FunctionProfile], Iterator[FunctionProfile]],
    cursor: Cursor,
) -> None:
    """`read_body` yields each inlined call at the point where that call's own body follows."""
    unfinished, deepest = [read_body(function)], limits.PROFILE_DEPTH.value
    while unfinished:
        if (callee := next(unfinished[-1], None)) is None:
            unfinished.pop()
            continue
        if len(unfinished) > deepest:
            place = cursor.file, cursor.section, cursor.origin + cursor.position
            limits.PROFILE_DEPTH.check(len(unfinished), "the depth of inlining", *place)
        unfinished.append(read_body(callee))
