"""What can be told from a verb's finished table alone: its keys, and its form for people and for CI."""
