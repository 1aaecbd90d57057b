"""Intervals, paired tests and bounds, from counts and curves."""
