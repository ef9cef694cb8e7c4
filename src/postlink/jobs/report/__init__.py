"""One HTML page about a binary."""
