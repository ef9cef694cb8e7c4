"""Follows a linked file's code, for each function's frame and every way out of it.

Start at `survey`, which walks `batch` after batch of functions. `extents` finds the functions,
and `linkage` and `pointers` what the data points to. The architecture's `Catalog` translates
instructions to a few plain steps, `_interpreter` runs those on what is known of the registers, and
`_walker` takes it down every path. `near` walks only what a question about a few functions needs.
"""
