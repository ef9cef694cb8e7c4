"""Who calls what: `queries` asks the graph of `program.calls`."""
