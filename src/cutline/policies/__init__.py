"""Thresholds as users give them: grids, and policies that hold one threshold for each group."""
