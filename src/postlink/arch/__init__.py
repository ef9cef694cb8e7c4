"""What is particular to each instruction set: a folder an architecture."""
