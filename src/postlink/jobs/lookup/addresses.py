"""The addresses, names and frames that a user types."""

import re
from collections.abc import Sequence

from postlink.core.errors import UsageError
from postlink.core.user_input import iter_typed_lines, parse_address
from postlink.program.kernel_frames import FRAME

_MODULE = re.compile(r"\[[\w-]+\]")


def read_addresses(arguments: Sequence[str]) -> list[int | str]:
    """Each argument is an address, a name, an @LIST, or - for standard input, the default."""
    places: list[int | str] = []
    for argument in arguments or ["-"]:
        if places and isinstance(places[-1], str) and _MODULE.fullmatch(argument):
            places[-1] += f" {argument}"  # The shell split a frame from its module.
        else:
            places += _expand(argument)
    return places


def _expand(argument: str) -> list[int | str]:
    if argument != "-" and not argument.startswith("@"):
        return [_parse(argument)]
    path = argument.removeprefix("@")
    name = "standard input" if path == "-" else path
    places = [
        _parse(word, name, f"line {number}")
        for number, line in iter_typed_lines(path)
        for word in _words(line)
    ]
    if not places:
        raise UsageError("no address was given", name)
    return places


def _words(line: str) -> list[str]:
    """Of a line from a kernel's log, only its frames."""
    frames = [match[0] for match in FRAME.finditer(line)] if "/0x" in line else []
    return frames or line.replace(",", " ").split()


def _parse(word: str, file: str | None = None, line: str | None = None) -> int | str:
    if (address := parse_address(word)) is not None:
        return address
    if word[:1].isalpha() or word.startswith(("_", ".", "$", "*")) or FRAME.search(word):
        return word
    raise UsageError(f"{word[:40]!r} is not a 64-bit address in hex, or a name", file, line)
