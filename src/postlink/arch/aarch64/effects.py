"""The effects of AArch64 instructions, whose fields are regular enough to read directly.

The masks select the classes of the Arm manual's encoding index.
"""

from postlink.arch.aarch64.decoding import NOP
from postlink.arch.steps import (
    DESTINATION,
    SPARE,
    TEMPORARY,
    Effect,
    Nearby,
    Op,
    Registers,
    register_set,
    signed,
)

_FP, _LR, _SP = 29, 30, 31
REGISTERS = Registers(
    32, _SP, register_set(_FP), _LR, register_set(*range(19, 30)), arguments=tuple(range(8))
)
#: What `adrp` counts in.
PAGE = 4096
_FOUR_VECTORS = 64
_POST_INDEX, _PRE_INDEX = 1, 3


class _Word(int):
    def bits(self, low: int, count: int = 1) -> int:
        return self >> low & (1 << count) - 1

    def signed(self, low: int, count: int) -> int:
        return signed(self.bits(low, count), count)

    def register(self, low: int) -> int:
        """A field in which 31 means no register, and not the stack pointer."""
        return SPARE if self.bits(low, 5) == 31 else self.bits(low, 5)

    def matches(self, mask: int, value: int) -> bool:
        return self & mask == value


def effect_of(bits: int) -> Effect:
    word, effect = _Word(bits), Effect()
    if word in (NOP, 0):
        effect.add(Op.PADDING)
    elif word.matches(0x1C000000, 0x10000000):
        _with_immediate(word, effect)
    elif word.matches(0x0A000000, 0x08000000):
        _load_or_store(word, effect)
    elif word.matches(0x0E000000, 0x0A000000):
        _with_registers(word, effect)
    elif word.matches(0xFE000000, 0xD6000000):  # br, blr, ret
        effect.move(DESTINATION, _LR if word.register(5) == SPARE else word.register(5))
    elif word.matches(0xFFE00000, 0xD5200000):  # mrs
        effect.lose(word.register(0))
    elif word.matches(0xFFE0001C, 0xD4000000):  # svc, hvc, smc
        effect.lose(*range(8))
    elif word.matches(0xFFA0F000, 0x04205000):  # addvl and addpl, which may write sp
        effect.lose(word.bits(0, 5))
    elif (
        word.matches(0x1E000000, 0x04000000)  # Of SVE, some instructions write a general register.
        or word.matches(0x5F000000, 0x1E000000) & (not word.bits(21) or not word.bits(10, 6))
        or word.matches(0xBFE0EC00, 0x0E002C00)  # Conversions, and then smov and umov.
    ) and word.bits(0, 5) != _FP:
        effect.lose(word.register(0))
    return effect


def _with_immediate(word: _Word, effect: Effect) -> None:
    group, wide = word.bits(23, 3), word.bits(31)
    source, operation = word.bits(5, 5), word.bits(29, 2)
    if group < 2:  # adr, adrp
        page = PAGE if wide else 1
        effect.nearby = Nearby((word.signed(5, 19) << 2 | operation) * page, page)
        effect.high_half = 0 if wide else -1
        effect.add(Op.NEARBY, word.register(0))
    elif group == 2 and wide:  # add, sub
        amount = word.bits(10, 12) << 12 * word.bits(22)
        effect.low_half = -1 if operation or source == _SP else amount
        result = word.register(0) if word.bits(29) else word.bits(0, 5)
        effect.move(result, source, -amount if word.bits(30) else amount)
    elif group == 4 and operation == 0 and word.bits(22) and source != 31:  # and
        ones, turn = (2 << word.bits(10, 6)) - 1, word.bits(16, 6)
        effect.add(Op.AND, word.bits(0, 5), source, number=ones >> turn | ones << 64 - turn)
    elif group == 5:  # movn, movz, movk
        result, value, shift = word.register(0), word.bits(5, 16), 16 * word.bits(21, 2)
        if operation == 3:
            effect.add(Op.INSERT, result, result, shift, value)
        else:
            value = value << shift if operation else ~(value << shift)
            effect.add(Op.SET, result, number=value if wide else value & 0xFFFFFFFF)
    else:
        sets_flags = operation == 3 if group == 4 else word.bits(29)
        effect.lose(word.register(0) if group > 4 or sets_flags else word.bits(0, 5))


def _with_registers(word: _Word, effect: Effect) -> None:
    if word.matches(0xFFE0FFE0, 0xAA0003E0) and word.register(16) != SPARE:  # mov
        effect.move(word.register(0), word.register(16))
    elif word.matches(0x1F000000, 0x0B000000):  # add, sub
        extended = word.bits(21)  # Only this form can name sp.
        result = word.bits(0, 5) if extended and not word.bits(29) else word.register(0)
        left, right = word.bits(5, 5) if extended else word.register(5), word.register(16)
        effect.lose(SPARE)
        if word.bits(10, 6) != (0b011000 if extended else 0):
            right = SPARE
        if left == _SP and result == SPARE:
            effect.add(Op.COMPARE, left=right)
        elif word.bits(31):
            effect.add(Op.DIFFERENCE if word.bits(30) else Op.SUM, result, left, right)
        else:
            effect.lose(result)
    elif word.matches(0xFFE0FC00, 0x9AC01000):  # irg only tags a pointer.
        effect.move(word.bits(0, 5), word.bits(5, 5))
    elif not word.matches(0x1FE00000, 0x1A400000):  # ccmp has no result.
        if word.matches(0xFFE00C00, 0x9A800000):  # csel
            _zero_register(effect, word, 5, 16)
            effect.add(Op.CHOOSE, word.register(0), word.register(5), word.register(16))
        effect.lose(word.register(0))


def _load_or_store(word: _Word, effect: Effect) -> None:
    base, is_vector, size = word.bits(5, 5), word.bits(26), word.bits(30, 2)
    if word.matches(0x3B000000, 0x18000000):  # A literal.
        if not is_vector and size < 2:
            effect.nearby = Nearby(4 * word.signed(5, 19), width=4 << size)
            effect.add(Op.NEARBY, word.register(0))
        elif not is_vector and size == 2:
            effect.lose(word.register(0))
    elif word.matches(0x38000000, 0x28000000):  # A pair.
        scale = (
            4 << size if is_vector else 16 if size == 1 and not word.bits(22) else 4 << size // 2
        )
        offset = _index(effect, base, word.signed(15, 7) * scale, word.bits(23, 2))
        _add_transfer(word, effect, (0, 10), offset, scale, base)
        if word.bits(22) and not is_vector:
            effect.lose(word.register(0), word.register(10))
        effect.add(Op.TOUCH, left=base, number=offset)
    elif word.matches(0x3B000000, 0x39000000):  # An unsigned offset, scaled.
        scale = 16 if is_vector and word.bits(23) else 1 << size
        _transfer(word, effect, base, word.bits(10, 12) * scale)
    elif word.matches(0x3B200000, 0x38000000):  # A signed offset.
        _transfer(word, effect, base, _index(effect, base, word.signed(12, 9), word.bits(10, 2)))
    elif word.matches(0x3B200C00, 0x38200800):  # The offset is in a register.
        effect.lose(SPARE)
        effect.add(Op.SUM, TEMPORARY, base, SPARE)
        _transfer(word, effect, TEMPORARY, 0)
    elif is_vector:
        if not word.bits(22):
            effect.add(Op.WRITE, left=base, right=_FOUR_VECTORS)
        if word.bits(23):  # Several vectors, and the base moves on.
            effect.lose(base)
    elif word.matches(0xFF200000, 0xD9200000) and word.bits(10, 2):  # Memory tags.
        _index(effect, base, 16 * word.signed(12, 9), word.bits(10, 2))
    else:  # Atomic, exclusive and authenticated accesses, and whole copies.
        if size == 3 and (word.bits(21) or not word.bits(22)):
            effect.add(Op.WRITE, left=base, right=8)
        effect.lose(*{word.register(low) for low in (0, 10, 16)} - {_FP})
        if word.matches(0xFF200C00, 0xF8200C00) or word.matches(0x3B000000, 0x19000000):
            effect.lose(base if word.bits(10, 2) else SPARE)


def _index(effect: Effect, base: int, offset: int, mode: int) -> int:
    """Move the base in the modes that do so, and return the offset of the access from there."""
    if mode in (_POST_INDEX, _PRE_INDEX):
        effect.move(base, base, offset)
    return {_POST_INDEX: -offset, _PRE_INDEX: 0}.get(mode, offset)


def _transfer(word: _Word, effect: Effect, base: int, offset: int) -> None:
    is_general, size, operation = not word.bits(26), word.bits(30, 2), word.bits(22, 2)
    if is_general and size == 3 and operation == 1:
        effect.add(Op.LOAD, word.register(0), base, number=offset)
        return
    effect.add(Op.TOUCH, left=base, number=offset)
    if is_general and operation and size != 3:
        effect.lose(word.register(0))
    elif not word.bits(22) and (operation == 0 or not is_general):
        _add_transfer(word, effect, (0,), offset, 16 if operation else 1 << size, base)


def _add_transfer(
    word: _Word, effect: Effect, fields: tuple[int, ...], offset: int, width: int, base: int
) -> None:
    """Say where the registers in these fields go to or come from."""
    is_load, are_pointers = word.bits(22), width == 8 and not word.bits(26)
    if are_pointers and not is_load:
        _zero_register(effect, word, *fields)
        for position, low in enumerate(fields):
            effect.add(Op.PUT, left=base, right=word.register(low), number=offset + 8 * position)
    elif are_pointers:
        for position, low in enumerate(fields):
            effect.add(Op.GET, word.register(low), base, number=offset + 8 * position)
    elif not is_load and width >= 8:
        effect.add(Op.WRITE, left=base, right=width * len(fields), number=offset)


def _zero_register(effect: Effect, word: _Word, *fields: int) -> None:
    if SPARE in map(word.register, fields):
        effect.add(Op.SET, SPARE)
