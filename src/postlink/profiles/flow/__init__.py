"""Weighted control-flow graphs and the weighted call graph, from samples and the block map.

Start with `graphs`. `nodes` picks the blocks, `reconcile` corrects their map by what was seen,
`possible` finds the edges that the code allows, `observed` counts those that were sampled, and
`repair` makes the counts add up.
"""
