"""Rows held in memory and sorted by score, for what must be exact over all thresholds."""
