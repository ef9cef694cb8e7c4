"""From recordings to the profile that a compiler reads."""
