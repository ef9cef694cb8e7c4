"""Records branch samples on a machine that has no hardware for it.

A timer (`timers`) stops a thread of the traced program (`tracer`). The emulator in `arch/x86_64`
then works out the branches that the thread is about to take. That is a *burst*. `selection` cuts a
few stacks out of it, and `perf_writer` writes those as perf.data. Start reading at `record`.
"""
