"""The effects of RISC-V instructions. A compressed one has that of the one that it stands for."""

from postlink.arch.patterns import bits, sign_extend
from postlink.arch.riscv import isa as rv
from postlink.arch.riscv.isa import A0, A1, GP, RA, SAVED, SP, ZERO, Fields, Isa, Opcode, scattered
from postlink.arch.steps import DESTINATION, HIGH_HALF, SPARE, TEMPORARY, Effect, Nearby, Op

# Values of funct3.
_ADD, _SHIFT_LEFT, _WORD, _DOUBLE, _SHIFT_RIGHT, _UNSIGNED_WORD, _AND = 0, 1, 2, 3, 5, 6, 7
_SUB, _SHIFT_ADD, _ADD_UW = 0x20, 0x10, 0x04  # Of funct7.
#: The floating-point operations with a general result: comparisons, conversions and moves.
_FP_TO_INTEGER = (0x14, 0x18, 0x1C)
_FP = (Opcode.OP_FP, Opcode.MADD, Opcode.MSUB, Opcode.NMSUB, Opcode.NMADD)
_VSET, _VECTOR_TO_INTEGER = 7, (2, 0x10)
_STACK_ALIGNMENT = 16


def effect_of(word: int, isa: Isa, is_paired: bool = False) -> Effect:
    """`is_paired`: it and its neighbour build an address, so that its half tells nothing more."""
    writer = _Writer(isa)
    if word in (rv.NOP, rv.C_NOP):
        writer.effect.add(Op.PADDING)
    elif word & 3 == 3:
        writer.full(Fields(word), is_paired)
    else:
        (writer.quadrant_0, writer.quadrant_1, writer.quadrant_2)[word & 3](word, bits(word, 13, 3))
    if is_paired:
        writer.effect.low_half = writer.effect.high_half = -1
    return writer.effect


def _result(register: int) -> int:
    return SPARE if register == ZERO else register


class _Writer:
    def __init__(self, isa: Isa) -> None:
        self.isa, self.effect = isa, Effect()

    def source(self, register: int, scratch: int = TEMPORARY) -> int:
        """Two registers hold the same throughout a program."""
        value = {ZERO: 0, GP: self.isa.global_pointer}.get(register)
        if value is None:
            return register
        self.effect.add(Op.SET, scratch, number=value)
        return scratch

    def add_immediate(self, rd: int, rs: int, number: int) -> None:
        self.effect.move(_result(rd), self.source(rs), number)

    def add(self, rd: int, left: int, right: int, op: Op = Op.SUM) -> None:
        self.effect.add(op, _result(rd), self.source(left), self.source(right, SPARE))

    def change_bits(self, op: Op, rd: int, rs: int, number: int) -> None:
        self.effect.add(op, _result(rd), self.source(rs), number=number)

    def load_upper(self, rd: int, number: int) -> None:
        self.effect.high_half = number & 0xFFFFFFFF
        self.effect.add(Op.SET, _result(rd), number=number)

    def touch(self, base: int, offset: int) -> None:
        self.effect.add(Op.TOUCH, left=self.source(base), number=offset)

    def load(self, rd: int, base: int, offset: int, width: int) -> None:
        """On RV64 too, a switch's table may have addresses of 32 bits."""
        if width in (_WORD, _UNSIGNED_WORD) or (width == _DOUBLE and self.isa.word == 8):
            self.effect.add(Op.LOAD, _result(rd), self.source(base), number=offset)
        else:
            self.touch(base, offset)
            self.effect.lose(_result(rd), rd | (width == _DOUBLE))  # Zilsd loads a pair.

    def store(self, rs: int, base: int, offset: int, width: int) -> None:
        if 1 << width == self.isa.word:
            self.effect.add(Op.STORE, SPARE, self.source(base), self.source(rs, SPARE), offset)
        else:
            self.touch(base, offset)

    def floating_point(self, rd: int = ZERO) -> None:
        self.effect.uses_floating_point = not self.isa.reuses_floats
        if self.isa.reuses_floats and rd != ZERO:
            self.effect.lose(rd, rd | 1)

    def jump(self, rd: int, base: int, offset: int = 0) -> None:
        self.effect.move(DESTINATION, self.source(base), offset)
        self.effect.lose(_result(rd))

    def full(self, f: Fields[int], is_paired: bool) -> None:
        effect, rd = self.effect, _result(f.rd)
        match f.opcode:
            case Opcode.LUI:
                self.load_upper(f.rd, f.high)
            case Opcode.AUIPC:
                effect.nearby, effect.high_half = Nearby(f.high), 0
                effect.add(Op.NEARBY, rd, number=HIGH_HALF)
            case Opcode.OP_IMM if is_paired and f.low == 0:  # No copy: it completes an address.
                self.add(f.rd, f.rs1, ZERO)
            case Opcode.OP_IMM | Opcode.OP_IMM_32:
                self.with_immediate(f)
            case Opcode.OP | Opcode.OP_32:
                self.with_registers(f)
            case Opcode.LOAD:
                self.load(f.rd, f.rs1, f.low, f.funct3)
            case Opcode.STORE:
                self.store(f.rs2, f.rs1, f.low & ~31 | f.rd, f.funct3)
            case Opcode.LOAD_FP | Opcode.STORE_FP:
                self.floating_point()
            case Opcode.JALR:
                self.jump(f.rd, f.rs1, f.low)
            case Opcode.BRANCH if SP in (f.rs1, f.rs2):
                effect.add(Op.COMPARE, left=f.rs2 if f.rs1 == SP else f.rs1)
            case Opcode.BRANCH | Opcode.MISC_MEM:
                pass
            case Opcode.SYSTEM if f.word in (rv.ECALL, rv.EBREAK):
                effect.lose(A0, A1)
            case Opcode.SYSTEM | Opcode.JAL:
                effect.lose(rd)
            case Opcode.AMO:
                is_pair = 1 << f.funct3 > self.isa.word  # Zacas.
                effect.lose(rd, f.rd | is_pair)
            case Opcode.OP_FP if f.funct7 >> 2 in _FP_TO_INTEGER:
                self.floating_point(f.rd)
                effect.lose(rd)
            case opcode if opcode in _FP:
                self.floating_point(f.rd)
            case Opcode.OP_V:
                if f.funct3 == _VSET or (f.funct3, f.funct7 >> 1) == _VECTOR_TO_INTEGER:
                    effect.lose(rd)
            case _:
                effect.add(Op.OPAQUE)

    def with_immediate(self, f: Fields[int]) -> None:
        is_whole = f.opcode == Opcode.OP_IMM
        if f.funct3 == _ADD:
            self.add_immediate(f.rd, f.rs1, f.low)
            if f.rs1 not in (ZERO, SP, GP):
                self.effect.low_half = f.low - rv.LOW_HALF.start
        elif is_whole and f.funct3 == _AND:
            self.change_bits(Op.AND, f.rd, f.rs1, f.low)
        elif is_whole and f.funct3 in (_SHIFT_LEFT, _SHIFT_RIGHT) and 0 <= f.low < 64:
            self.change_bits(Op.SHIFT, f.rd, f.rs1, f.low if f.funct3 == _SHIFT_LEFT else -f.low)
        else:
            self.effect.lose(_result(f.rd))

    def with_registers(self, f: Fields[int]) -> None:
        is_whole = f.opcode == Opcode.OP
        if is_whole and f.funct3 == _ADD and f.funct7 in (0, _SUB):
            self.add(f.rd, f.rs1, f.rs2, Op.DIFFERENCE if f.funct7 else Op.SUM)
        elif f.funct7 == _SHIFT_ADD or (not is_whole and (f.funct7, f.funct3) == (_ADD_UW, _ADD)):
            if is_whole:
                self.effect.add(Op.SHIFT, SPARE, self.source(f.rs1), number=f.funct3 // 2)
            else:
                self.effect.lose(SPARE)
            self.add(f.rd, f.rs2, SPARE)
        else:
            self.effect.lose(_result(f.rd))

    def is_float(self, funct3: int) -> bool:
        """Of a compressed load or store."""
        return funct3 & 3 == 1 or (funct3 & 3 == _DOUBLE and self.isa.word == 4)

    def quadrant_0(self, word: int, funct3: int) -> None:
        register, base, width = 8 + bits(word, 2, 3), 8 + bits(word, 7, 3), funct3 & 3
        offset = scattered(word, 12, "5:3") | scattered(word, 6, "2|6" if width == _WORD else "7:6")
        if funct3 == 0 and word:  # c.addi4spn
            self.add_immediate(register, SP, scattered(word, 12, "5:4|9:6|2|3"))
        elif funct3 == 4 and bits(word, 10, 3) < 2:  # Zcb's loads of bytes and halves.
            self.effect.lose(register)
        elif self.is_float(funct3):
            self.floating_point(register if funct3 < 4 else ZERO)
        elif width:
            (self.load if funct3 < 4 else self.store)(register, base, offset, width)

    def quadrant_1(self, word: int, funct3: int) -> None:
        rd, short = bits(word, 7, 5), 8 + bits(word, 7, 3)
        number = sign_extend(scattered(word, 12, "5") | bits(word, 2, 5), 6)
        if funct3 == 0 or (funct3 == 1 and self.isa.word == 8):  # c.addi, c.addiw
            self.add_immediate(rd, rd, number)
        elif funct3 == 2:  # c.li
            self.effect.add(Op.SET, _result(rd), number=number)
        elif funct3 == 3 and rd == SP:  # c.addi16sp
            amount = scattered(word, 12, "9") | scattered(word, 6, "4|6|8:7|5")
            self.add_immediate(SP, SP, sign_extend(amount, 10))
        elif funct3 == 3 and number:  # c.lui. With 0 it is a hint.
            self.load_upper(rd, number << 12)
        elif funct3 == 4 and bits(word, 10, 2) == 0:  # c.srli
            self.change_bits(Op.SHIFT, short, short, -(number & 63))
        elif funct3 == 4 and bits(word, 10, 2) == 2:  # c.andi
            self.change_bits(Op.AND, short, short, number)
        elif word & 0xFC63 == 0x8C01:  # c.sub
            self.add(short, short, 8 + bits(word, 2, 3), Op.DIFFERENCE)
        elif funct3 == 4:
            self.effect.lose(short)

    def quadrant_2(self, word: int, funct3: int) -> None:
        rd, rs2, width, links = bits(word, 7, 5), bits(word, 2, 5), funct3 & 3, bits(word, 12, 1)
        if funct3 == 0:  # c.slli
            self.change_bits(Op.SHIFT, rd, rd, scattered(word, 12, "5") | rs2)
        elif funct3 == 4 and rs2:
            if links:  # c.add
                self.add(rd, rd, rs2)
            else:  # c.mv
                self.add_immediate(rd, rs2, 0)
        elif funct3 == 4 and rd:  # c.jr, c.jalr
            self.jump(RA if links else ZERO, rd)
        elif funct3 == 4:  # c.ebreak
            self.effect.lose(A0, A1)
        elif funct3 == 5 and self.isa.has_push:
            self.zcmp(word)
        elif self.is_float(funct3):
            self.floating_point(rd if funct3 < 4 else ZERO)
        elif funct3 < 4:
            low = scattered(word, 6, "4:2|7:6" if width == _WORD else "4:3|8:6")
            self.load(rd, SP, scattered(word, 12, "5") | low, width)
        else:
            self.store(
                rs2, SP, scattered(word, 12, "5:2|7:6" if width == _WORD else "5:3|8:6"), width
            )

    def zcmp(self, word: int) -> None:
        if bits(word, 10, 3) == 3:
            for argument, low in ((A0, 7), (A1, 2)):
                saved = SAVED[bits(word, low, 3)]
                self.effect.move(*((argument, saved) if bits(word, 6, 1) else (saved, argument)))
        elif bits(word, 11, 2) == 3:
            listed = bits(word, 4, 4)  # 4 is ra alone; 15 adds both s10 and s11.
            registers = (RA, *SAVED[: len(SAVED) if listed == 15 else max(listed - 4, 0)])
            saved_bytes = len(registers) * self.isa.word
            size = (
                saved_bytes + -saved_bytes % _STACK_ALIGNMENT + _STACK_ALIGNMENT * bits(word, 2, 2)
            )
            if bits(word, 9, 2) == 0:  # cm.push
                self.effect.add(Op.STORE, SPARE, SP, RA, -saved_bytes)
                self.effect.move(SP, SP, -size)
            else:
                self.effect.lose(*registers)
                self.effect.add(Op.LOAD, RA, SP, number=size - saved_bytes)
                self.effect.move(SP, SP, size)
