"""From addresses to source lines and inline frames, by DWARF 2 to 5.

Start with `symbolizer.Symbolizer`. `files` finds the debug information, `units` and `lines` read
one compilation unit of it, and the compiled modules decode the bytes.
"""
