"""Every name on a page, stored once. A function is known by its address, never by its name."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np

from postlink.core.arrays import Addresses
from postlink.core.names import NO_SYMBOL, display, printable, readable, will_display
from postlink.core.table import Column, Kind, Table
from postlink.program.image import Image


class NameCatalog:
    """The first entries are the functions of the images, in order. Use it in `shortening_names`."""

    def __init__(self, images: Sequence[Image]) -> None:
        self.images = images
        self._names: list[str] = []
        #: What a link to each function holds; None for an entry that is only a name.
        self.keys: list[str | None] = []
        self._first: dict[Image, int] = {}
        self._others: dict[tuple[str, str | None], int] = {}
        #: For each function, its member of an archive.
        self.members: list[str | None] = []
        uses: Counter[str] = Counter()
        for image in images:
            functions, member = image.file.functions, image.file.member
            self._first[image] = len(self._names)
            names = functions.name_column(np.arange(len(functions))).to_numpy()
            self._names += (name or NO_SYMBOL for name in names)
            self.members += [member] * len(functions)
            for place in place_texts(image, functions.address):
                key = f"{member}:{place}" if member else place
                uses[key] += 1  # Members may share a name, and so may sections.
                self.keys.append(key if uses[key] == 1 else f"{key}({uses[key]})")
        self.function_count = len(self._names)
        will_display(self._names)

    def holding(self, image: Image, addresses: Addresses) -> list[int | None]:
        """The function that each address is in."""
        rows = image.file.functions.containing(addresses).tolist()
        return [self._first[image] + row if row >= 0 else None for row in rows]

    def at(self, addresses: Iterable[int | None], names: Iterable[str | None]) -> list[int | None]:
        """The functions of a linked file. One that it lacks, such as an import, is only a name."""
        listed, image = list(addresses), self.images[0]
        found = self.holding(image, np.array([address or 0 for address in listed], np.uint64))
        return [
            self._entry(name) if address is None or entry is None else entry
            for address, entry, name in zip(listed, found, names, strict=True)
        ]

    def sampled(self, table: Table, prefix: str = "") -> list[int | None]:
        """For a table of `hotspots`, whose functions may be in libraries."""
        rows = [
            (getattr(row, prefix + "binary"), getattr(row, prefix + "address"), name)
            for row, name in zip(table, table[prefix[:-1] or "function"].tolist(), strict=True)
        ]
        will_display(name for _, _, name in rows)
        return [self.in_binary(*row) for row in rows]

    def in_binary(self, path: str, address: int | None, name: str | None) -> int | None:
        image, binary = self.images[0], Path(path).name or path
        if address is None or name is None:
            return self._entry(binary if binary.startswith("[") else f"(no symbol, in {binary})")
        if path == image.file.name:
            return self.holding(image, np.array([address], np.uint64))[0]
        return self._entry(name, f"{binary}:{address:#x}")

    def named(self, names: Iterable[str | None]) -> list[int | None]:
        listed = list(names)
        will_display(listed)
        return list(map(self._entry, listed))

    def only_function_named(self, names: Iterable[str | None]) -> list[int | None]:
        """For results that have no addresses. A name that functions share leads to none."""
        return [self._unique[name] if name in self._unique else self._entry(name) for name in names]

    def columns(self) -> dict[str, list[str | None]]:
        """The whole and the linkage name are None where they would repeat the one before."""
        short = [display(name) for name in self._names]
        whole = [printable(readable(name)) for name in self._names]
        linkage = map(printable, self._names)
        labels = self._labels(short)
        return {
            "key": [key and printable(key) for key in self.keys],
            "short": labels,
            "whole": [b if b != a else None for a, b in zip(labels, whole, strict=True)],
            "linkage": [b if b != a else None for a, b in zip(whole, linkage, strict=True)],
        }

    def _labels(self, texts: list[str]) -> list[str | None]:
        """Functions of one name get their member if that tells them apart, or else their place."""
        rows = list(zip_longest(texts, self.keys, self.members))
        namesakes = Counter(text for text, key, _ in rows if key)
        in_member = Counter((text, member) for text, _, member in rows if member)

        def label(text: str, key: str | None, member: str | None) -> str:
            if not key or namesakes[text] == 1:
                return text
            is_enough = member and in_member[text, member] == 1
            return text + printable(f" in {member}" if is_enough else f" at {key}")

        return [label(*row) for row in rows]

    @cached_property
    def _unique(self) -> dict[str | None, int]:
        own = self._names[: self.function_count]
        counts = Counter(own)
        return {name: entry for entry, name in enumerate(own) if counts[name] == 1}

    def _entry(self, name: str | None, key: str | None = None) -> int | None:
        if name is None:
            return None
        if (name, key) not in self._others:
            self._others[name, key] = len(self._names)
            self._names.append(name)
            self.keys.append(key)
        return self._others[name, key]


def place_texts(image: Image, addresses: Addresses) -> list[str]:
    """Addresses as `lookup` shows them: in an object, a section and an offset."""
    table = image.for_users(Table({"address": Column(addresses, Kind.ADDRESS)}))
    places = [hex(address) for address in table["address"].tolist()]
    if "section" not in table:
        return places
    return [f"{section}+{place}" for section, place in zip(table["section"], places, strict=True)]
