"""The files of profiles and layouts. Each is read and written in one module."""
