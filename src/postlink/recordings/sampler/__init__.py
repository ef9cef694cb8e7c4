"""Records branch samples on a machine that has no hardware for it.

At random moments (`pacing`), `recorder` picks one of the program's threads (`family`), attaches to
it and stops it (`tracer`). The emulator in `arch/x86_64` works out the branches that the thread is
about to take, which is a *burst*, and the thread is let go. `selection` cuts a few stacks out of
the burst, and `perf_writer` writes those as perf.data. Start reading at `record`.
"""
