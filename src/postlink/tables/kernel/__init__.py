"""The Linux kernel's tables. Each has a reader of its own, so that a bad one hides no other.

`locate` finds a table's bytes and `entries` turns them into addresses and back. The other modules
declare the layouts of one table each, or of a few that belong together.
"""
