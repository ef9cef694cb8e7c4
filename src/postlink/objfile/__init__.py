"""Containers: sections, symbols, segments and relocations. Knows nothing of side tables."""
