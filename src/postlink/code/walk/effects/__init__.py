"""What instructions do to registers, in a few steps that are the same on every machine.

Only what bears on the stack pointer, on constants and on jump targets is described. Of any other
result it is enough to say that a register is lost.
"""
