"""Measures the instructions of Intel's APX, which iced-x86 does not know.

That gives their size and where control goes, but not what they do to registers.
"""

import re

_PREFIXES = re.compile(rb"[\x26\x2e\x36\x3e\x64-\x67\xf0\xf2\xf3]*")
_REX, _REX2, _EVEX = 0x40, 0xD5, 0x62
_REX2_MAP_1 = 0x80
# In EVEX's first and second bytes: the opcode map, the bits for r16 to r31, the operand size.
_MAP, _B4, _NOT_X4, _W, _PP = 0x07, 0x08, 0x04, 0x80, 0x03
_LEGACY_MAP, _IMMEDIATE_MAP = 4, 3
_BYTE_IMMEDIATE = (0x24, 0x2C, 0x6B, 0x80, 0x83, 0xC0, 0xC1)
_FULL_IMMEDIATE = (0x69, 0x81)
_MAP_1_IMMEDIATE = (0x70, 0x71, 0x72, 0x73, 0xC2, 0xC4, 0xC5, 0xC6)
# What VEX encoded before, by map: kmov, AMX's loads and stores, BMI, cmpccxadd, rorx.
_PROMOTED = {1: range(0x90, 0x94), 2: (0x49, 0x4B, *range(0xE0, 0xF8)), 3: (0xF0,)}
_MOV_TO_EAX = 0x8B
_JMPABS = b"\xd5\x00\xa1"


def stand_in(code: bytes) -> tuple[bytes, int] | None:
    """An older instruction of the same flow, and how many bytes longer the APX one is.

    None if `code` does not start with an APX instruction.
    """
    at = prefixes.end() if (prefixes := _PREFIXES.match(code)) else 0
    if code.startswith(_JMPABS):
        return b"\xff\xe0", 9  # A jump whose target is not worked out.
    if len(code) > at + 2 and code[at] == _REX2:
        payload, escape = code[at + 1], b"\x0f" * bool(code[at + 1] & _REX2_MAP_1)
        return code[:at] + bytes([_REX | payload & 0xF]) + escape + code[at + 2 :], 1 - len(escape)
    if len(code) > at + 5 and code[at] == _EVEX:
        first, second, _, opcode, modrm = code[at + 1 : at + 6]
        opcode_map = first & _MAP
        has_new_register = opcode_map > 0 and (first & _B4 or not second & _NOT_X4)
        if opcode_map == _LEGACY_MAP or has_new_register or opcode in _PROMOTED.get(opcode_map, ()):
            immediate = _immediate_size(opcode_map, second, opcode, modrm >> 3 & 7)
            return bytes([_MOV_TO_EAX]) + code[at + 5 :], at + 4 + immediate
    return None


def _immediate_size(opcode_map: int, second: int, opcode: int, member: int) -> int:
    if opcode_map != _LEGACY_MAP:
        return opcode_map == _IMMEDIATE_MAP or (opcode_map == 1 and opcode in _MAP_1_IMMEDIATE)
    is_test = opcode in (0xF6, 0xF7) and member < 2
    if opcode in _FULL_IMMEDIATE or (is_test and opcode == 0xF7):
        return 2 if second & (_W | _PP) == 1 else 4
    return opcode in _BYTE_IMMEDIATE or is_test
