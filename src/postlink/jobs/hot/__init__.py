"""Where samples fall."""
