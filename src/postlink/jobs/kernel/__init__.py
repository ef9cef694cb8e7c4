"""What a kernel patches where, whether its tables are true, and how to keep them so."""
