"""Counts joined to a program, and the files in which optimizers take them."""
