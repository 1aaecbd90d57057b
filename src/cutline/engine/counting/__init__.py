"""Batches become sums by group, bin and class."""
