"""`postlink annotate`: a function's source and instructions, with counts."""
