"""The general formats that results are written in: tables, JSON and DOT."""
