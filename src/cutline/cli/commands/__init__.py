"""The commands that do more than write their verb's table. Each module holds the one of its name."""
