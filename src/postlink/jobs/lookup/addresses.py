"""The addresses that a user types."""

from collections.abc import Sequence

from postlink.core.errors import UsageError
from postlink.core.typed import iter_typed_lines, parse_address


def read_addresses(arguments: Sequence[str]) -> list[int]:
    """Each argument is an address, an @LIST, or - for standard input, which is the default."""
    return [address for argument in arguments or ["-"] for address in _expand(argument)]


def _expand(argument: str) -> list[int]:
    if argument != "-" and not argument.startswith("@"):
        return [_parse(argument)]
    path = argument.removeprefix("@")
    name = "standard input" if path == "-" else path
    addresses = [
        _parse(word, name, f"line {number}")
        for number, line in iter_typed_lines(path)
        for word in line.replace(",", " ").split()
    ]
    if not addresses:
        raise UsageError("no address was given", name)
    return addresses


def _parse(word: str, file: str | None = None, line: str | None = None) -> int:
    if (address := parse_address(word)) is None:
        raise UsageError(f"{word[:40]!r} is not a 64-bit address in hex", file, line)
    return address
