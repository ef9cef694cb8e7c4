"""Joins of tables and recordings. Knows nothing of bytes or of printing."""
