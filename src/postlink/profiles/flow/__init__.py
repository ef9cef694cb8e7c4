"""Weighted control-flow graphs and the weighted call graph, from samples and the block map.

Start with `graphs`. Its nodes and edges are those of `program.control_flow`. `reconcile` corrects
the map by what was seen, `observed` counts branch samples, `estimates` makes do with a timer's,
and `repair` makes the counts add up.
"""
