"""Profiles whose locations are pseudo probes, which outlast changes to the source.

`program` joins the probes to the functions that hold them, and `probe_counts` moves counts to them.
"""
