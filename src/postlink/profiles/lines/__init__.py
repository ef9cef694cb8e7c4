"""From recordings to the profile that `clang -fprofile-sample-use` reads.

Samples become counts of ranges and branches (`branch_records`, or `timer` when there are none), and
`source_counts` moves those to source lines.
"""
