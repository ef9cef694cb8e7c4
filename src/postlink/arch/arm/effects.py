"""The effects of Thumb and Arm instructions, from capstone's disassembly."""

import re
from functools import cache

import capstone

from postlink.arch.arm.registers import LR, PC, SP
from postlink.arch.mapping_symbols import Encoding
from postlink.arch.steps import DESTINATION, SPARE, TEMPORARY, Effect, Nearby, Op, signed

_NUMBERS = {f"r{number}": number for number in range(13)}
_NUMBERS |= {"sb": 9, "sl": 10, "fp": 11, "ip": 12, "sp": SP, "lr": LR, "pc": PC}
_CONDITIONS = ["eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"]
_OPERAND = re.compile(r"\[.*?\]!?|\{.*?\}|[^, ][^,]*")
_MULTIPLE = re.compile(r"[vf]?(push|pop|ldm|stm)(ia|ib|da|db|)x?")
_NO_RESULT = re.compile(r"cm[pn]|tst|teq|cbn?z|it[te]*|bl?x?|b(" + "|".join(_CONDITIONS) + ")|msr")
_TWO_RESULTS = re.compile(r"[us]m(ull|aal|lal|lsld)\w*|mrrc2?|vmov")
_SHIFTS = {"lsl": 1, "lsls": 1, "lsr": -1, "lsrs": -1}


@cache
def _disassembler(mode: int) -> capstone.Cs:
    return capstone.Cs(capstone.CS_ARCH_ARM, mode)


def _disassemble(word: int, is_thumb: bool) -> tuple[str, str] | None:
    if is_thumb:
        halves = [word >> 16, word & 0xFFFF] if word >> 16 else [word]
        code = b"".join(half.to_bytes(2, "little") for half in halves)
        thumb, micro, v8 = capstone.CS_MODE_THUMB, capstone.CS_MODE_MCLASS, capstone.CS_MODE_V8
        modes = [thumb | micro, thumb | micro | v8, thumb]
    else:  # Without its condition, which would be spelled into the mnemonic.
        code = max(word, word & 0x0FFFFFFF | 0xE0000000).to_bytes(4, "little")
        modes = [capstone.CS_MODE_ARM, capstone.CS_MODE_ARM | capstone.CS_MODE_V8]
    if is_thumb and word >> 8 == 0xBF and word & 15:
        return "it", ""  # Capstone would apply its conditions to whatever it is given next.
    for mode in modes:
        for _, _, mnemonic, operands in _disassembler(mode).disasm_lite(code, 0, 1):
            return mnemonic.partition(".")[0], operands
    return None


def effect_of(word: int, encoding: int) -> Effect:
    effect, is_thumb = Effect(), encoding == Encoding.THUMB
    if (text := _disassemble(word, is_thumb)) is None:
        effect.add(Op.OPAQUE)
    else:
        _Translator(effect, 4 if is_thumb else 8).add(text[0], _OPERAND.findall(text[1]))
    return effect


def _immediate(text: str) -> int | None:
    return signed(int(text[1:], 0), 32) if re.fullmatch(r"#-?(0x[0-9a-f]+|\d+)", text) else None


class _Translator:
    def __init__(self, effect: Effect, ahead: int) -> None:
        self.effect = effect
        #: How far ahead of the instruction the program counter reads.
        self.ahead = ahead

    def add(self, name: str, operands: list[str]) -> None:
        effect = self.effect
        effect.uses_floating_point = name.startswith("v")
        if name == "nop" or (name in ("mov", "movs") and operands in (["r8"] * 2, ["r0"] * 2)):
            effect.add(Op.PADDING)
        elif match := _MULTIPLE.fullmatch(name):
            self._multiple(match[1], match[2], operands)
        elif name in ("tbb", "tbh"):
            effect.lose(SPARE)
            effect.add(Op.SUM, DESTINATION, self._source("pc"), SPARE)
        elif any(operand.startswith("[") for operand in operands):
            self._single(name, operands)
        elif name in ("bx", "blx", "bxns", "blxns") and operands[0] in _NUMBERS:
            effect.move(DESTINATION, self._source(operands[0]))
        elif name == "cmp" and "sp" in operands:
            effect.add(Op.COMPARE, left=self._source(operands[operands[0] == "sp"]))
        elif name in ("svc", "bkpt"):
            effect.lose(0, 1, 2, 3)
        elif name.startswith(("mrc", "mrrc")):
            effect.lose(*(self._result(operand) for operand in operands if operand in _NUMBERS))
        elif name.startswith("srs"):
            effect.lose(SP)
        elif operands and not _NO_RESULT.fullmatch(name):
            self._compute(name, operands)

    def _result(self, operand: str) -> int:
        return DESTINATION if operand == "pc" else _NUMBERS.get(operand, SPARE)

    def _source(self, operand: str, alignment: int = 1) -> int:
        """A register that has the operand's value."""
        if operand == "pc":
            self.effect.nearby = Nearby(self.ahead, alignment)
            self.effect.add(Op.NEARBY)
            return TEMPORARY
        if operand in _NUMBERS:
            return _NUMBERS[operand]
        if (value := _immediate(operand)) is None:
            self.effect.lose(SPARE)
        else:
            self.effect.add(Op.SET, SPARE, number=value)
        return SPARE

    def _compute(self, name: str, operands: list[str]) -> None:
        effect, result = self.effect, self._result(operands[0])
        values = [_immediate(operand) for operand in operands]
        if len(values) > 2 and values[-1] and values[-2] is not None and name[:2] != "bf":
            turn = (values.pop() or 0) % 32  # An Arm constant, written with its rotation.
            values[-1] = signed(((values[-1] or 0) * 0x100000001) >> turn, 32)
            operands = [*operands[:-2], f"#{values[-1]}"]
        value, left = values[-1], operands[min(1, max(len(operands) - 2, 0))]
        if name in ("mov", "movs", "movw") and len(operands) == 2:
            effect.low_half = value if name == "movw" and value is not None else -1
            effect.move(result, self._source(operands[1]))
        elif name == "movt" and value is not None:
            effect.high_half = value << 16
            effect.add(Op.INSERT, result, result, 16, value)
        elif name == "adr" and value is not None:
            effect.move(result, self._source("pc", 4), value)
        elif name in ("add", "adds", "addw", "sub", "subs", "subw"):
            right = self._source(operands[-1])  # A shifted register is unknown.
            source = self._source(left, 1 if value is None else 4)
            effect.add(Op.SUM if name[0] == "a" else Op.DIFFERENCE, result, source, right)
        elif name in ("rsb", "rsbs") and value is not None:
            effect.add(Op.DIFFERENCE, result, self._source(operands[-1]), self._source(left))
        elif name in _SHIFTS and value is not None:
            effect.add(Op.SHIFT, result, self._source(left), number=value * _SHIFTS[name])
        elif name in ("and", "bic") and value is not None:
            effect.add(
                Op.AND, result, self._source(left), number=~value if name[0] == "b" else value
            )
        elif name == "bfc" and value is not None:
            effect.add(Op.AND, result, result, number=~((1 << value) - 1 << (values[1] or 0)))
        else:
            results = operands[: 2 if _TWO_RESULTS.fullmatch(name) and result != SPARE else 1]
            effect.lose(*map(self._result, results))

    def _single(self, name: str, operands: list[str]) -> None:
        """A load or store of one or two registers."""
        effect = self.effect
        at = next(i for i, operand in enumerate(operands) if operand.startswith("["))
        base_name, *index = operands[at].strip("[]!").split(", ")
        base_name, index = base_name.partition(":")[0], index or ["#0"]
        data, offset = self._result(operands[0]), _immediate(index[0])
        if name == "ldr" and base_name == "pc" and offset is not None:
            effect.nearby = Nearby(self.ahead + offset, 4, width=4)
            effect.add(Op.NEARBY, data)
            return
        base = address = self._source(base_name)
        if offset is None or operands[at].endswith("!"):
            address = base if operands[at].endswith("!") else TEMPORARY
            effect.add(Op.SUM, address, base, self._source(", ".join(index)))
            offset = 0
        if name == "ldr":
            effect.add(Op.LOAD, data, address, number=offset)
        elif name == "str":
            effect.add(Op.STORE, left=address, right=self._source(operands[0]), number=offset)
        else:
            effect.add(Op.TOUCH, left=address, number=offset)
            self._add_transfer(name, operands[:at], address, offset)
            if name.startswith(("ld", "strex", "stlex", "swp")):
                effect.lose(*map(self._result, operands[:at]))
        if operands[at + 1 :]:
            effect.add(Op.SUM, base, base, self._source(", ".join(operands[at + 1 :])))
        elif name.startswith(("vld", "vst")) and name[3].isdigit() and operands[at].endswith("!"):
            effect.lose(base)

    def _add_transfer(self, name: str, data: list[str], address: int, offset: int) -> None:
        effect = self.effect
        if name in ("ldrd", "strd"):
            for position, register in enumerate(map(self._result, data)):
                if name == "ldrd":
                    effect.add(Op.GET, register, address, number=offset + 4 * position)
                else:
                    effect.add(Op.PUT, left=address, right=register, number=offset + 4 * position)
        elif name.startswith(("st", "vst", "swp")) and name[-1] not in "bh":
            size = 4 if not data[-1].startswith(("d", "{")) and name[-1] != "d" else 8
            size *= len(data[-1].split(",")) * (2 if "q" in data[-1] else 1)
            effect.add(Op.WRITE, left=address, right=size, number=offset)

    def _multiple(self, kind: str, order: str, operands: list[str]) -> None:
        effect, on_stack = self.effect, kind in ("push", "pop")
        base = SP if on_stack else self._source(operands[0].rstrip("!"))
        listed = operands[not on_stack].strip("{} ^").split(", ")
        size = sum(8 if register[0] == "d" else 4 for register in listed)
        down = kind == "push" or order.startswith("d")
        lowest = {"ib": 4, "da": 4 - size}.get(order, -size if down else 0)
        effect.move(TEMPORARY, base, lowest)
        if on_stack or operands[0].endswith("!"):
            effect.move(base, base, -size if down else size)
        if kind in ("push", "stm") and listed[0] not in _NUMBERS:
            effect.add(Op.WRITE, right=size)
        for position, register in enumerate(listed):
            if kind in ("pop", "ldm"):
                effect.add(Op.LOAD, self._result(register), number=4 * position)
            else:
                effect.add(Op.STORE, right=_NUMBERS.get(register, SPARE), number=4 * position)
