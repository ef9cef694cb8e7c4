"""Merging codegen data, and judging which of it is worth keeping."""
