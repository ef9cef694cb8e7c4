"""Arm's registers and its procedure call standard."""

from postlink.arch.steps import Registers, register_set

SP, LR, PC = 13, 14, 15
# The frame pointer is r7 in Thumb code and r11 in Arm code.
REGISTERS = Registers(
    16, SP, register_set(7, 11), LR, register_set(*range(4, 12)), arguments=(0, 1, 2, 3)
)
