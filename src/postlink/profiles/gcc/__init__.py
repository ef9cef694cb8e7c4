"""Counts by source line, as GCC's `-fauto-profile` looks them up."""
