"""Queries that do a verb's work inside a database.

Users' names and values enter them only through sqlglot's nodes. Only the command line asks for them, so
messages name flags.
"""
