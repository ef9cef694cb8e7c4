"""The types that each virtual call sees."""
