"""What users, and presets for well-known libraries, say of a program beyond what its code tells."""
