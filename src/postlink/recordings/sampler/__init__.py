"""Records branch samples on a machine that has no hardware for it.

A timer (`timers`) stops a thread of the traced program (`tracer`). `_machine` then works out, on a
private copy of the thread's registers and memory, the branches that the thread is about to take.
That is a *burst*. `selection` cuts a few stacks out of it, and `perf_writer` writes those as
perf.data. Start reading at `record`.
"""
