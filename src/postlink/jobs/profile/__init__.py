"""Sums the profiles of several workloads."""
