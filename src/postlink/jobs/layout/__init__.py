"""Code layout from a recording.

Start with `plan`. `orders` arranges blocks and functions, `naming` decides how clang and the
linker are to find each function, and `figures` measures a layout. `bolt` is separate: it hands
the counts to BOLT, which makes its own layout.
"""
