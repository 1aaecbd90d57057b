"""Many classes: which they are, and which columns hold their labels and scores."""
