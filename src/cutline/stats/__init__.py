"""Intervals, tests and guarantees, from counts and curves."""
