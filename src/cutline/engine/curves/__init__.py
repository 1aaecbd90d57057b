"""Exact curves, from scores in order: in memory while they fit, and otherwise on disk."""
