"""What each step of an instruction does to the origins in registers and in the frame."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import TypeAlias

from postlink.arch.flow import Flow
from postlink.arch.steps import DESTINATION, SPARE, TEMPORARY, Op
from postlink.dwarf.types import Type
from postlink.program.calls.narrowing.blocks import BodyRow
from postlink.program.calls.narrowing.frame import FrameLayout
from postlink.program.calls.narrowing.origins import (
    ANYTHING,
    MOST_ORIGINS,
    TOO_MANY,
    UNKNOWN,
    From,
    Origin,
    Origins,
    Spread,
    exactly,
    only,
)
from postlink.program.calls.narrowing.values import Arithmetic
from postlink.program.calls.narrowing.world import WIDEST_LOAD, World

#: A place is a register's number, or this plus the offset of a word in the frame.
IN_FRAME = 1 << 40
_FIRST_SLOT = IN_FRAME // 2
_MOST_PASSED_ON = 16
_MOST_ALIKE = 2
_VAGUE = (From.UNKNOWN, From.TYPED)
_TEMPORARIES = {TEMPORARY, SPARE, DESTINATION}
# What the caller left in registers is only ever saved and restored. The offsets only tell these
# from each other, and from `ANYTHING` and `TOO_MANY`.
_RETURN_ADDRESS, _CALLERS_OWN = only(From.UNKNOWN, None, 2), only(From.UNKNOWN, None, 3)

#: By place. A register that is missing is not known, and a slot has what it had on entry.
OriginsByPlace: TypeAlias = dict[int, Origins]


class Evaluator:
    def __init__(self, world: World, function: int, frame: FrameLayout, keeps_slots: bool) -> None:
        self._world, self._function, self._frame = world, function, frame
        self._flows, self._math, self._word = world.flows, Arithmetic(world), world.word
        self._registers, self._keeps_slots = world.survey.arch.registers, keeps_slots
        self._address = 0
        self._arguments: set[Origins] = set()
        self._declared = cache(self._declare)
        self._joined, self._exported = cache(self._join), cache(self._export)
        self.parameters: set[int] = set()
        self.formed: set[int] = set()
        self.hides_arguments = not keeps_slots
        # An instruction that is not followed may carry any of these to a store that is not either.
        self._handled: set[Origin] = set()
        self._stores_blindly = False

    def on_entry(self) -> OriginsByPlace:
        kept = (n for n in range(self._registers.total) if self._registers.kept_by_calls >> n & 1)
        state = dict.fromkeys(kept, _CALLERS_OWN)
        state |= {place: self._parameter(place) for place in self._registers.arguments}
        state[self._registers.stack] = only(
            From.FRAME, None, -self._world.survey.arch.pushed_by_call
        )
        if self._registers.link is not None:
            state[self._registers.link] = _RETURN_ADDRESS
        return state

    def finish(self) -> None:
        if self._stores_blindly:
            self._flows.escape(self._handled)

    def returns(self, state: OriginsByPlace) -> bool:
        return state.get(DESTINATION) == _RETURN_ADDRESS

    def merge(self, known: OriginsByPlace, state: OriginsByPlace) -> bool:
        """Add one more path to what is known. Returns whether that tells anything new."""
        is_changed = False
        for place in {place for place, _ in known.items() ^ state.items()} - _TEMPORARIES:
            old = known.get(place) or self._initial(place)
            merged = self._joined(old, state.get(place) or self._initial(place))
            known[place] = merged
            is_changed |= merged != old
        return is_changed

    def _join(self, old: Origins, new: Origins) -> Origins:
        """Both, less what tells nothing more. That lets loops settle in a round or two."""
        if old == TOO_MANY:
            self.escape(new)
        if old == TOO_MANY or new <= old:
            return old
        groups = defaultdict(list)
        for origin in old | new:
            groups[self._summary(origin)].append(origin)
        value = set(groups.pop(None, ()))
        for summary, origins in groups.items():
            is_vague = len(origins) > _MOST_ALIKE or summary in origins
            value.update([summary] if summary and is_vague else origins)
        return self._bounded(frozenset(value))

    def _summary(self, origin: Origin) -> Origin | None:
        """One origin that covers this one and others like it."""
        kind, what, offset, *_ = origin
        if kind == From.UNKNOWN or (kind == From.NUMBER and self._world.is_plain(offset)):
            return UNKNOWN
        if kind == From.OBJECT and 0 <= offset < what.size:
            return Origin(kind, what, 0, Spread.INDEXED)
        if (
            kind == From.FRAME
            and len(starts := {h.offset for h in self._frame.homes_at(offset)}) == 1
        ):
            return Origin(kind, None, starts.pop(), Spread.INDEXED)
        return None

    def declare(self, state: OriginsByPlace, variables: dict[int, frozenset[Type]]) -> None:
        """Give registers the types of the variables that they hold."""
        for register, types in variables.items():
            value = state.get(register, ANYTHING)
            state[register] = declared = self._declared(value, types)
            if value in self._arguments:  # A copy of an argument is known to be the same value.
                state.update({place: declared for place, v in state.items() if v == value})

    def run(self, state: OriginsByPlace, row: int, instruction: BodyRow) -> None:
        self._address, late = instruction.address, []
        if instruction.flow != Flow.PLAIN:
            state.pop(DESTINATION, None)
        for op, result, first, second, number in instruction.steps:
            left = state.get(first, ANYTHING)
            if op <= Op.LOSE:
                # Only a register that stays can be what a loop moves on.
                is_kept = result < TEMPORARY and self._registers.stack not in (result, first)
                number = instruction.operand if op == Op.NEARBY else number
                state[result] = self._compute(
                    state, op, left, second, number, row if is_kept else None
                )
            elif op in (Op.STORE, Op.PUT):
                self._store(state, self._math.moved(left, number), state.get(second, ANYTHING))
            elif op == Op.WRITE:
                self._overwrite(state, self._math.moved(left, number), second)
            elif op == Op.TOUCH:
                self._touch(state, self._math.moved(left, number))
            elif op == Op.GET:
                late.append((result, self._load(state, self._math.moved(left, number))))
            elif op == Op.CHOOSE:
                late.append((result, self._bounded(left | state.get(second, ANYTHING))))
            elif op == Op.OPAQUE:
                self.forget(state, everything=True)
        state.update(late)
        state.pop(SPARE, None)

    def _compute(
        self,
        state: OriginsByPlace,
        op: int,
        left: Origins,
        second: int,
        number: int,
        row: int | None,
    ) -> Origins:
        math = self._math
        if op == Op.LOSE:
            return ANYTHING
        if op == Op.ADD and not number:
            return left
        if op in (Op.SET, Op.NEARBY):
            value = math.number(number)
        elif op == Op.ADD:
            value = math.moved(left, number, row)
        elif op == Op.LOAD:
            value = self._load(state, math.moved(left, number))
        elif op in (Op.SUM, Op.DIFFERENCE):
            combine = math.sum if op == Op.SUM else math.difference
            value = combine(left, state.get(second, ANYTHING), row)
        else:
            value = math.change_bits(op, left, second, number)
        self._note(value)
        return value

    def arguments(self, state: OriginsByPlace, is_tail: bool) -> tuple[OriginsByPlace, Origins]:
        """What a callee finds in its places; and the words on the stack that may be for it."""
        found = {r: self.exported(state.get(r, ANYTHING)) for r in self._registers.arguments}
        stack = exactly(state.get(self._registers.stack, ANYTHING), From.FRAME)
        if stack is None:
            self.hides_arguments = True
            self.escape(o for place, value in state.items() if place > _FIRST_SLOT for o in value)
            return found, frozenset()
        stack += self._world.survey.arch.pushed_by_call * is_tail
        on_stack: set[Origin] = set()
        offsets = [place - IN_FRAME for place in state if place > _FIRST_SLOT]
        if is_tail and stack == 0:  # It may pass on its own.
            offsets += range(0, _MOST_PASSED_ON * self._word, self._word)
        for offset in offsets:
            if offset >= stack and (is_tail or offset < 0):
                value = self.exported(
                    state.get(IN_FRAME + offset) or self._initial(IN_FRAME + offset)
                )
                found[IN_FRAME + offset - stack] = value
                if is_tail or not self._frame.homes_at(offset):
                    on_stack |= value
        return found, frozenset(on_stack)

    def after_call(self, state: OriginsByPlace, callee: int | None) -> None:
        self.forget(state, everything=callee is not None and self._world.is_outlined(callee))
        if callee is not None and (called := self._world.function_type(callee)):
            state[self._registers.results[0]] = frozenset({self._world.of_type(called.target)})

    def forget(self, state: OriginsByPlace, everything: bool) -> None:
        """Lose what a call may change; or all, where code runs that keeps no convention."""
        kept = self._registers.kept_by_calls | 1 << self._registers.stack
        for place in list(state):
            if everything:
                self.escape(state[place])
                state[place], self.hides_arguments = ANYTHING, True
            elif place < _FIRST_SLOT and not kept >> place & 1:
                del state[place]

    def exported(self, value: Origins) -> Origins:
        """The value as another function sees it, to which this one's frame means nothing."""
        return self._exported(value, self._address) if _is_in_frame(value) else value

    def _export(self, value: Origins, _address: int) -> Origins:
        return frozenset(new for origin in value for new in self._iter_objects(origin))

    def escape(self, value: Iterable[Origin]) -> None:
        self._flows.escape(self.exported(frozenset(value)))

    def _iter_objects(self, origin: Origin) -> Iterator[Origin]:
        if origin.kind != From.FRAME:
            yield origin
            return
        homes = self._frame.homes_at(origin.offset)
        for start, declared in {home[:2] for home in homes}:
            yield Origin(From.OBJECT, declared, origin.offset - start, origin.spread)
        if not any(home.start <= self._address < home.end for home in homes):
            yield UNKNOWN

    def _parameter(self, place: int) -> Origins:
        self.parameters.add(place)
        self._arguments.add(value := only(From.HELD, self._world.parameter(self._function, place)))
        return value

    def _initial(self, place: int) -> Origins:
        return self._parameter(place) if place >= IN_FRAME else ANYTHING

    def _bounded(self, value: Origins) -> Origins:
        if len(value) <= MOST_ORIGINS:
            return value
        self.escape(value)
        return TOO_MANY

    def _declare(self, value: Origins, types: frozenset[Type]) -> Origins:
        views = [self._math.declared(value, t) for t in types if self._world.tells(t)]
        value = self._bounded(frozenset().union(*views)) if views else value
        self._note(value)
        return value

    def _note(self, value: Origins) -> None:
        for origin in value:
            if origin.kind == From.NUMBER:
                if (function := self._world.function_at(origin.offset)) is not None:
                    self.formed.add(function)
                    self._handled.add(origin)
            elif origin.kind == From.TABLE or (origin.kind == From.HELD and origin.what.type):
                self._handled.add(origin)

    def _is_slot(self, address: Origin) -> bool:
        """Whether what the function stores there is what it will find."""
        if address.kind != From.FRAME:
            return False
        is_slot = (
            self._keeps_slots and not address.spread and self._frame.is_private(address.offset)
        )
        self.hides_arguments |= address.offset >= 0 and not is_slot
        return is_slot

    def _load(self, state: OriginsByPlace, addresses: Origins) -> Origins:
        found: set[Origin] = set()
        for address in addresses:
            if self._is_slot(address):
                value = state.get(IN_FRAME + address.offset) or self._initial(
                    IN_FRAME + address.offset
                )
                homes = self._frame.homes_at(address.offset)
                types = (home.type for home in homes if home.start <= self._address < home.end)
                found |= self._declared(value, frozenset(types))
            else:
                found.update(*map(self._world.load, self._iter_objects(address)))
        return self._bounded(frozenset(found))

    def _store(self, state: OriginsByPlace, addresses: Origins, value: Origins) -> None:
        for address in addresses:
            if self._is_slot(address):
                place = IN_FRAME + address.offset
                old = () if len(addresses) == 1 else state.get(place) or self._initial(place)
                self._clobber(state, address.offset, 1)
                state[place] = self._bounded(value.union(old))
                continue
            if value in (_RETURN_ADDRESS, _CALLERS_OWN):
                continue
            exported = self.exported(value)
            for place_of in self._iter_objects(address):
                is_seen = self._world.store(place_of, exported)
                self._stores_blindly |= not is_seen and any(o.kind in _VAGUE for o in exported)

    def _overwrite(self, state: OriginsByPlace, addresses: Origins, size: int) -> None:
        for address in addresses:
            if address.kind == From.FRAME:
                self._clobber(state, address.offset, size)
            if size >= self._word:
                is_seen = [self._world.overwrite(a, size) for a in self._iter_objects(address)]
                self._stores_blindly |= not all(is_seen)

    def _clobber(self, state: OriginsByPlace, offset: int, size: int) -> None:
        first, end = IN_FRAME + offset - self._word + 1, IN_FRAME + offset + size
        own = range(offset, offset + min(size, _MOST_PASSED_ON * self._word), self._word)
        for place in [*(p for p in state if first <= p < end), *(IN_FRAME + o for o in own)]:
            state[place] = ANYTHING

    def _touch(self, state: OriginsByPlace, addresses: Origins) -> None:
        """It may be a load of several pointers into a vector."""
        for address in addresses:
            if address.kind == From.FRAME and address.offset >= 0:
                places = range(
                    IN_FRAME + address.offset, IN_FRAME + address.offset + WIDEST_LOAD, self._word
                )
                self._handled.update(
                    *(state.get(place) or self._initial(place) for place in places)
                )
            else:
                for place_of in self._iter_objects(address):
                    self._handled |= self._world.touched(place_of)


@lru_cache(maxsize=1 << 12)
def _is_in_frame(value: Origins) -> bool:
    return any(origin.kind == From.FRAME for origin in value)
