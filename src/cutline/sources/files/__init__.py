"""Finding files, by path or URL, and getting at their bytes."""
