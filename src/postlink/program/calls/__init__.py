"""The whole-program call graph: the compiler's tables, checked against the machine code."""
