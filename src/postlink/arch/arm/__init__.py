"""32-bit Arm and Thumb."""
