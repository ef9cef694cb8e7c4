"""A folder for each thing that a user does: its logic, its result, and its text for people."""
