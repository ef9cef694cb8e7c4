"""The ways in which users may name a function, which are the same in every command.

They are its linkage name, its demangled name with or without parameters, a pattern of those with
* and ?, and an address in it, with 0x. If none of those matches, a name as the source has it stands
for all the copies that the compiler made, and a short name for those that could be shown so.
"""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from postlink.core.arrays import Addresses, Indices
from postlink.core.demangling import demangle
from postlink.core.errors import UsageError
from postlink.core.names import readable
from postlink.core.progress import counting
from postlink.core.short_names import names_shown_as
from postlink.core.suffixes import without_clone_suffixes, without_rust_hash, without_version
from postlink.core.user_input import parse_address
from postlink.core.wording import did_you_mean
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import UNDEFINED
from postlink.program.functions import Functions

_ABI_TAG = re.compile(r"\[abi:\w+\]")
_LAST_IDENTIFIER = re.compile(r"(?:\w+::)*~?(\w+)(?:$|[(<])", re.ASCII)
#: What a mangled name may have a code for, in that place.
_ABBREVIATED = re.compile(
    r"operator|decltype|allocator|(basic_)?(string|[io]+stream)|_\w*|void|bool|w?char\w*|int|short"
    r"|long|float|double|auto|half|decimal\d+"
)
#: Comparing more names than this with a misspelt one would take seconds.
_MOST_TO_COMPARE = 20_000


def as_address(file: ObjectFile, wanted: str) -> Addresses | None:
    """The one address that `wanted` is, if it is one. Without 0x it could be a name, like `add`."""
    address = parse_address(wanted) if wanted[:2].lower() == "0x" else None
    return None if address is None else file.code_addresses(np.array([address], np.uint64))


class Spellings:
    """Functions by every way to write their names. Each comes as a number and a linkage name."""

    def __init__(self, file: ObjectFile, functions: Iterable[tuple[int, str]]) -> None:
        self._file, self._named = file, list(functions)

    def matching(self, wanted: str) -> dict[int, str]:
        """The numbers that match, each with the linkage name by which it did."""
        if word := _own_word(wanted):
            # Demangling every name of a large library takes seconds.
            likely = [pair for pair in self._named if word in pair[1]]
            if found := _by_spelling(likely, _full_spellings).get(wanted):
                return found
        if wanted in self._functions:
            return self._functions[wanted]
        # Brackets are part of C++ names, so they are no wildcards.
        pattern = re.compile(fnmatch.translate(wanted.replace("[", "[[]")))
        fitting = (each for spelling, each in self._functions.items() if pattern.match(spelling))
        matches = dict(sorted(item for each in fitting for item in each.items()))
        return matches or self._as_in_the_source.get(wanted) or self._as_shown(wanted)

    def _as_shown(self, wanted: str) -> dict[int, str]:
        if wanted.isidentifier():
            return {}
        names = names_shown_as(wanted, (name for _, name in self._named))
        return {number: name for number, name in self._named if name in names}

    @cached_property
    def _functions(self) -> dict[str, dict[int, str]]:
        return _by_spelling(self._named, _full_spellings)

    @cached_property
    def _as_in_the_source(self) -> dict[str, dict[int, str]]:
        return _by_spelling(self._named, _source_spellings)

    def no_match(self, wanted: str, what: str = "function") -> str:
        """The message for a name that matches nothing."""
        known = list(self._functions)
        if len(known) > _MOST_TO_COMPARE:
            known = [name for name in known if name.startswith(wanted[:3])][:_MOST_TO_COMPARE]
        hint = did_you_mean(wanted, known)
        if not hint and self._file.is_stripped:
            hint = "; the file is stripped, so few functions have names"
        return f"no {what} matches {wanted}{hint}"


def _by_spelling(
    named: list[tuple[int, str]], spell: Callable[[str], set[str]]
) -> dict[str, dict[int, str]]:
    functions: dict[str, dict[int, str]] = defaultdict(dict)
    for number, name in counting("Matching names", named, len(named)):
        for spelling in spell(name):
            functions[spelling].setdefault(number, name)
    return functions


def _own_word(wanted: str) -> str | None:
    """An identifier that every linkage name with this spelling has in it, if one is sure."""
    match = _LAST_IDENTIFIER.match(wanted)
    return match[1] if match and not _ABBREVIATED.fullmatch(match[1]) else None


def _full_spellings(name: str) -> set[str]:
    if (unversioned := without_version(name)) != name:
        return {name, *_full_spellings(unversioned)}
    signature = readable(name)
    return {
        name,
        signature,
        bare_name(signature),
        demangle(name) if "." in name or "$" in name else name,
    }


def _source_spellings(name: str) -> set[str]:
    """Without what the compiler added: a clone's suffix, ABI tags, and template arguments."""
    signature = _ABI_TAG.sub("", readable(without_clone_suffixes(name)))
    bare, plain, depth = bare_name(signature), [], 0
    for piece in re.split("([<>])", bare):
        depth += piece == "<"
        plain += [piece] * (depth == 0)
        depth -= piece == ">" and depth > 0
    return {signature, bare, "".join(plain)}


def find_symbols(file: ObjectFile, wanted: str) -> Indices:
    """The rows of the symbols in code that `wanted` names. It is an error if there is none."""
    symbols, places = file.symbols, file.named_places
    address = None if file.is_relocatable else as_address(file, wanted)
    if address is None:
        rows = symbols.rows_named(wanted)
    else:
        entries = places.containing(address)
        rows = places.rows[entries[entries >= 0]]
    is_code = file.is_code(symbols.address[rows]) & (symbols.section[rows] != UNDEFINED)
    if is_code.any():
        return np.extract(is_code, rows)
    if address is not None:
        raise UsageError(f"no function holds {wanted}", file.name)
    functions = Functions(file)
    named = zip(functions.symbol_rows.tolist(), functions.symbol_names, strict=True)
    spellings = Spellings(file, named)
    if not (found := spellings.matching(wanted)):
        raise UsageError(spellings.no_match(wanted), file.name)
    return np.array(list(found), np.int64)


def bare_name(signature: str) -> str:
    """A demangled name without its return type and parameters."""
    signature = without_rust_hash(signature)
    if not signature.endswith((")", " const", "&", " volatile")):
        return signature
    depth, end = 0, signature.rfind(")")
    while end > 0 and (depth := depth + (signature[end] == ")") - (signature[end] == "(")):
        end -= 1
    start = len(name := signature[:end] if end > 0 else signature)
    start = name.find("operator") if "operator" in name else start
    while start > 0 and (depth or name[start - 1] != " "):
        start -= 1
        depth += (name[start] in ">)") - (name[start] in "<(")
    return name[start:]
