"""Paths and frames become tables, and their columns are bound to roles."""
