"""Each module named `bench_*` measures postlink beside its peer, in one run."""
