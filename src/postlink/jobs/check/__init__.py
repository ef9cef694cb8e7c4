"""Does a profile fit a build, and was a layout applied to it? Compilers pass over both in silence.

Start with `gate`. `samples` checks a sample profile, with `lines` for one that goes by source
lines. `layout` checks the two files of a layout, with `blocks` for the inside of a function.
"""
