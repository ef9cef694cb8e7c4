"""Turns results into the formats that people and other tools read."""
