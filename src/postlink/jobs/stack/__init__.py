"""Worst-case stack depth: a bound that is never too low, or the reasons why there is none."""
