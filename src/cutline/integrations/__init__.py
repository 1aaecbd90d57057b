"""Cutline inside other tools. None of them is imported until it is used."""
