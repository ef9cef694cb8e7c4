"""The tree of calling contexts, whose nodes hold the profiles while they are made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from postlink.profiles.contexts._stacks import without_recursion
from postlink.profiles.model import (
    ContextAttribute,
    Frame,
    FunctionProfile,
    Location,
    SampleProfile,
    guid_of,
)
from postlink.profiles.options import NO_LIMIT, ProfileOptions

#: The call site of a context that has no caller.
NOWHERE: Location = (0, 0)

cached_guid_of = cache(guid_of)


def sibling_order(key: tuple[Location, str]) -> int:
    """LLVM keeps the callees of a context by this hash, and that order breaks its ties."""
    (offset, discriminator), name = key
    return (cached_guid_of(name) + 33 * (discriminator << 32 | offset)) % 2**64


class Node:
    """A function, as called from `site` in the context of its parent."""

    __slots__ = ("children", "name", "parent", "profile", "site")

    def __init__(
        self, parent: Node | None = None, site: Location = NOWHERE, name: str = ""
    ) -> None:
        self.parent, self.site, self.name = parent, site, name
        self.children: dict[tuple[Location, str], Node] = {}
        #: None for a function that is only passed through.
        self.profile: FunctionProfile | None = None

    @property
    def is_base(self) -> bool:
        """Whether it is a function with no callers."""
        return self.parent is not None and self.parent.parent is None

    def child(self, site: Location, name: str) -> Node:
        """It is added if there is none."""
        node = self.children.get((site, name))
        if node is None:
            node = self.children[site, name] = Node(self, site, name)
        return node

    def descend(self, callers: Sequence[Frame], name: str) -> Node:
        node, site = self, NOWHERE
        for caller, call in callers:
            node, site = node.child(site, caller), call
        return node.child(site, name)

    def profiled(self, was_inlined: bool = False) -> FunctionProfile:
        """Its profile, which is added if there is none."""
        if self.profile is None:
            self.profile = FunctionProfile(self.name)
        if was_inlined:
            self.profile.attributes |= ContextAttribute.WAS_INLINED.value
        return self.profile

    def callers(self, most: int = NO_LIMIT) -> tuple[Frame, ...]:
        frames: list[Frame] = []
        node = self
        while node.parent is not None and not node.is_base and len(frames) != most:
            frames.append((node.parent.name, node.site))
            node = node.parent
        return tuple(reversed(frames))

    def in_order(self) -> list[Node]:
        children = self.children
        if len(children) < 2:
            return list(children.values())
        return [children[key] for key in sorted(children, key=sibling_order)]

    def by_depth(self) -> list[Node]:
        """All nodes below this one, the nearest first."""
        nodes = self.in_order()
        for node in nodes:
            nodes += node.in_order()
        return nodes

    def callees_first(self) -> list[Node]:
        """All nodes below this one, each right after those below it."""
        nodes, pending = [], self.in_order()
        while pending:
            nodes.append(node := pending.pop())
            pending += node.in_order()
        return nodes[::-1]

    def iter_profiles(self) -> Iterator[FunctionProfile]:
        pending = [self]
        while pending:
            node = pending.pop()
            pending += node.children.values()
            if node.profile:
                yield node.profile


class ProfileTrie:
    """Frames are given as numbers, so that long contexts are cheap to join and compare."""

    def __init__(self, options: ProfileOptions) -> None:
        self.root, self._options = Node(), options
        self._numbers: dict[Frame, int] = {}
        self._frames: list[Frame] = []
        #: For some callers, the node of the last, and where it makes its call.
        self._callers: dict[tuple[int, ...], tuple[Node, Location]] = {(): (self.root, NOWHERE)}

    @staticmethod
    def of_profile(profile: SampleProfile, options: ProfileOptions) -> ProfileTrie:
        trie = ProfileTrie(options)
        for function in profile.functions.values():
            own = trie.root.descend(function.callers, function.name).profiled()
            own.add(function)
            own.attributes = function.attributes
        return trie

    def number(self, frame: Frame) -> int:
        if frame not in self._numbers:
            self._numbers[frame] = len(self._frames)
            self._frames.append(frame)
        return self._numbers[frame]

    def node(self, callers: tuple[int, ...], name: str) -> Node:
        """The context of a function, with its callers shortened as the options say."""
        callers = shortened(callers, self._options.longest_recursion, self._options.max_depth)
        known = len(callers)
        while callers[:known] not in self._callers:
            known -= 1
        node, site = self._callers[callers[:known]]
        for number in callers[known:]:
            caller, call = self._frames[number]
            node, site = node.child(site, caller), call
        self._callers[callers] = node, site
        return node.child(site, name)


def shortened(frames: tuple[int, ...], longest_recursion: int, depth: int) -> tuple[int, ...]:
    """Without recursion, and then only the innermost `depth`. A negative number is no limit."""
    frames = without_recursion(frames, longest_recursion)
    return frames[len(frames) - depth :] if 0 <= depth < len(frames) else frames


def entry_count(profile: FunctionProfile) -> int:
    """How often a context was entered, or else the count of its first line."""
    first = profile.head or (profile.lines[min(profile.lines)] if profile.lines else 0)
    return first or int(profile.total > 0)
