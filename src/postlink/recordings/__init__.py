"""Profiles as they are recorded: perf.data, perf text, and the software sampler."""
