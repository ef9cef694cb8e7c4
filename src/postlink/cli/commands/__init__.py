"""A module a command, each with a click command called `command`.

At its top a module imports only click, `postlink` and `postlink.cli`, so that `--help` starts at
once.
"""
