"""From recordings to the profile that `clang -fprofile-sample-use` reads.

`generate` is the way in. Samples become counts of address ranges (`address_counts`, or `timer`
when there are no branch records), and `source_counts` moves those to source lines (`model`).
"""
