"""C++ and Rust names cut down to the class and the method, yet never to the same text.

    void std::vector<Row, std::allocator<Row>>::insert<Row&>(Row*, Row&)
         std::vector<…>::insert<…>(…)              alone
         std::vector<Row, …>::insert<…>(…)         beside the same for another type
         std::vector<…>::insert<…>(…) #5f1c        if no argument tells them apart in few words

The last is a checksum of the linkage name, so it means one function in every command.
"""

import fnmatch
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from postlink.core.demangling import MANGLED, readable
from postlink.core.progress import counting
from postlink.core.suffixes import without_rust_hash

FOLDED = "…"
#: A name of this length is short already, and stays whole.
_SHORT = 48
#: How much longer a name may grow, and how deep its arguments be opened, to differ from another.
_MOST_DETAIL, _DEEPEST = 48, 4
_HOLE = "\0"
_CLOSING = {"<": ">", "(": ")", "[": "]", "{": "}"}
_TOKEN = re.compile(
    # Brackets that enclose no arguments, and then those that may.
    # Here and below, each choice starts with a literal, so that `re` skips to where one may.
    r"o(?<!\wo)perator(?:\(\)|\[\]|<=>|->\*?|<<=?(?=[<(]|$)|>>=?|[<>]=?|,)"
    r"|->| <<?=? | >>?= |\(\.[^()]*\)|<|>|\(|\)|\[|\]|\{|\}|,"
)
_NOISE = re.compile(
    r"\(anonymous namespace\)::|\[abi:\w+\]|_(?<=std::_)_(?:cxx11|1)::| \(\.llvm\.\d+\)"
)
_TEMPLATE_FUNCTION = re.compile(f"<{_HOLE}>\\(")
_SPECIAL = re.compile(r"[a-z -]+ (?:for|to) ")  # Such as "virtual thunk to".
_RETURN_TYPE = re.compile(r".* (?!const\b|volatile\b|&)")
_TRAIT_PATH = re.compile(r"(?:(?<= as )|(?<=<impl ))(?:\w+::)+")
_SCOPE = re.compile(r"(?<![\w:])(?:\w+::)+(?=\w)")
_TAG = re.compile(r" #([0-9a-f]{4,8})$")

#: Leads to one argument: at each level, the number of a list and a position in it.
_Path: TypeAlias = tuple[tuple[int, int], ...]


class _Outline(NamedTuple):
    """A name with a hole for each of its outermost lists of arguments."""

    text: str
    lists: list[list[str]]


class ShortNames:
    """Gives each linkage name a text that it keeps, and that no other gets."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._taken: set[str] = set()
        self._namesakes: dict[str, list[str]] = defaultdict(list)

    def __getitem__(self, name: str) -> str:
        if name not in self._texts:
            self.add([name])
        return self._texts[name]

    def add(self, names: Iterable[str]) -> None:
        """Of namesakes that come together each says how it differs; otherwise, the later ones."""
        arrivals, listed = defaultdict(list), dict.fromkeys(names)
        for name in counting("Shortening names", listed, len(listed)):
            if name not in self._texts:
                arrivals[_plainest(name)].append(name)
        for plain, new in arrivals.items():
            if len(new) == 1 and plain not in self._namesakes and plain not in self._taken:
                self._namesakes[plain], self._texts[new[0]] = new, plain
                self._taken.add(plain)
                continue
            # One earlier namesake is enough to differ from; the checksum settles the rest.
            rivals = self._namesakes[plain][:1] + new
            texts = _distinct_texts(rivals, plain)
            self._namesakes[plain] += new
            for name in new:
                tag = _checksum(name)
                choices = (texts.get(name), f"{plain} #{tag[:4]}", f"{plain} #{tag}")
                self._texts[name] = next((c for c in choices if c and c not in self._taken), name)
                self._taken.add(self._texts[name])


def names_shown_as(text: str, names: Iterable[str]) -> set[str]:
    """Those that may have been shown as `text`."""
    if tag := _TAG.search(text):
        tagged = (name for name in names if _checksum(name).startswith(tag[1]))
        return {name for name in tagged if _plainest(name) == text[: tag.start()]}
    plain = _render(text, frozenset())
    alike = [name for name in names if _render(_signature(name), frozenset()) == plain]
    pattern = "*".join(re.sub(r"([*?[])", r"[\1]", piece) for piece in text.split(FOLDED))

    def matching(spell: Callable[[str], str]) -> set[str]:
        return {name for name in alike if fnmatch.fnmatchcase(spell(name), pattern)}

    return matching(_qualified) or matching(_unqualified)


def _checksum(name: str) -> str:
    return f"{zlib.crc32(name.encode('utf-8', 'surrogateescape')):08x}"


@lru_cache(maxsize=1 << 12)
def _signature(name: str) -> str:
    signature = without_rust_hash(readable(name))
    if len(signature) <= _SHORT:
        return signature
    signature = _NOISE.sub("", signature)
    has_trait = " as " in signature or "<impl " in signature
    return _TRAIT_PATH.sub("", signature) if has_trait else signature


def _qualified(name: str) -> str:
    outline = _outline(_signature(name))
    return _fill(outline.text, map(", ".join, outline.lists))


@lru_cache(maxsize=1 << 12)
def _unqualified(name: str) -> str:
    """The signature, with no namespaces in its arguments."""
    outline = _outline(_signature(name))
    return _fill(outline.text, (_SCOPE.sub("", ", ".join(each)) for each in outline.lists))


def _plainest(name: str) -> str:
    if name.isidentifier() and not name.startswith("_"):  # A C function's.
        return name
    signature = _signature(name)
    # Debug information may give a template's name unmangled.
    is_code = "<" in signature or name.startswith(MANGLED)
    return _render(signature, frozenset()) if len(signature) > _SHORT and is_code else signature


def _distinct_texts(names: list[str], plain: str) -> dict[str, str]:
    """Of namesakes, those that an argument tells apart; if it is too long, without namespaces."""
    longest = len(plain) + _MOST_DETAIL
    texts = dict(_tell_apart(names, plain, longest, frozenset(), _signature))
    if len(texts) == len(names):
        return texts
    return texts | dict(_tell_apart(names, plain, longest, frozenset(), _unqualified))


def _tell_apart(
    names: list[str], text: str, longest: int, opened: frozenset[_Path], spell: Callable[[str], str]
) -> Iterator[tuple[str, str]]:
    """Opens one argument after another in `names`, which so far all read as `text`."""
    if len(names) == 1:
        yield names[0], text
        return
    closed = [dict(_closed_arguments(spell(name), opened)) for name in names]
    differing = (p for p in closed[0] if len({each.get(p) for each in closed}) > 1)
    only_in_others = {path for each in closed for path in each} - closed[0].keys()
    path = next(differing, min(only_in_others, default=None))
    if path is None or len(path) > _DEEPEST:
        return
    opened |= {path}
    groups = defaultdict(list)
    for name in names:
        groups[_render(spell(name), opened)].append(name)
    for longer, group in groups.items():
        if len(longer) <= longest:
            yield from _tell_apart(group, longer, longest, opened, spell)


def _closed_arguments(
    text: str, opened: frozenset[_Path], at: _Path = ()
) -> Iterator[tuple[_Path, str]]:
    for number, arguments in enumerate(_outline(text).lists):
        for position, argument in enumerate(arguments):
            if (path := (*at, (number, position))) in opened:
                yield from _closed_arguments(argument, opened, path)
            else:
                yield path, argument


def _render(text: str, opened: frozenset[_Path], at: _Path = ()) -> str:
    outline, lists = _outline(text), []
    for number, arguments in enumerate(outline.lists):
        shown: list[str] = []
        for position, argument in enumerate(arguments):
            if (path := (*at, (number, position))) in opened:
                shown.append(_render(argument, opened, path))
            elif shown[-1:] != [FOLDED]:
                shown.append(FOLDED)
        lists.append(", ".join(shown))
    return _fill(outline.text, lists)


def _fill(text: str, lists: Iterable[str]) -> str:
    return "".join(a + b for a, b in zip(text.split(_HOLE), [*lists, ""], strict=True))


@lru_cache(maxsize=1 << 12)
def _outline(text: str) -> _Outline:
    """A text whose brackets do not pair up has no lists, and so stays whole."""
    text = text.replace(_HOLE, " ")
    pieces, start = [], 0
    lists: list[list[str]] = []
    awaited: list[str] = []
    for token in _TOKEN.finditer(text):
        mark, (before, after) = token[0], token.span()
        if mark in _CLOSING and (awaited or _opens_arguments(text, before)):
            if not awaited:
                pieces.append(text[start:after] + _HOLE)
                lists.append([])
                start = after
            awaited.append(_CLOSING[mark])
        elif mark == "," and len(awaited) == 1:
            lists[-1].append(text[start:before].strip())
            start = after
        elif awaited and mark == awaited[-1]:
            awaited.pop()
            if not awaited:
                lists[-1] += filter(None, [text[start:before].strip()])
                start = before
    if awaited:
        return _Outline(text, [])
    return _without_return_type(_Outline("".join(pieces) + text[start:], lists))


def _opens_arguments(text: str, position: int) -> bool:
    """In Rust's `<Vec<T> as Drop>::drop` and `fmt::<impl Debug for u8>`, the first is the class."""
    if text[position] != "<":
        return text[position] == "("
    before = text[:position]
    is_class = before[-1:] in "<&" and not before.endswith(("operator<", "operator<<", "operator&"))
    return not is_class and not text.startswith("<impl ", position)


def _without_return_type(outline: _Outline) -> _Outline:
    """Only a function template's name has one."""
    text = outline.text
    if not (template := _TEMPLATE_FUNCTION.search(text)):
        return outline
    start = special.end() if (special := _SPECIAL.match(text)) else 0
    head = text[: template.start()].partition("operator")[0]
    if not (returned := _RETURN_TYPE.match(head, start)):
        return outline
    return _Outline(
        text[:start] + text[returned.end() :], outline.lists[returned[0].count(_HOLE) :]
    )
