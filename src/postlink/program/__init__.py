"""A binary as a program: its functions, their names, control flow and calls."""
