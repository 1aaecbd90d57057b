"""Stored counts: their format, and the query that makes them inside a database."""
