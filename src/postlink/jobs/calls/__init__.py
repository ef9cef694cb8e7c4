"""Questions to the call graph."""
