"""The output of llvm-readobj, for the tables that postlink reads. Start with `output`."""
