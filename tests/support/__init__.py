"""Builders of test inputs, and ways to run postlink and the tools that judge it."""
