"""Machine instructions and DWARF."""
