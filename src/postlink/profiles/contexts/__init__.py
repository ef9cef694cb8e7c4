"""Context-sensitive profiles: a function's counts, apart for each chain of calls that led to it.

`unwinding` gives each range and branch its call stack. `by_probes` or `by_lines` moves those counts
into a `trie` of contexts, `preinliner` keeps the contexts that are worth inlining, and `finishing`
makes the profile. The rules are llvm-profgen's throughout, since the text must be the same as its.
"""
