"""The only code that reduces raw rows: to counts that add up, or to sorted scores."""
