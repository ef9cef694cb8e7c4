"""SQL across a binary's tables and its samples."""
