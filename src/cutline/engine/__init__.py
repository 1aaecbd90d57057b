"""The code that reduces rows: to counts that add up, or to scores in order."""
