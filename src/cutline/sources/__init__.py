"""Paths, URLs and frames become tables."""
