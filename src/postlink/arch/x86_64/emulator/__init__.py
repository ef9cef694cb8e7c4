"""Works out what a stopped x86-64 thread is about to do, without letting it run.

`_decoder` turns each instruction into an operation, and `_emulator` carries those out on a private
`state` and `_memory`. Arithmetic is left to this process's own CPU, through `stubs`.
"""
