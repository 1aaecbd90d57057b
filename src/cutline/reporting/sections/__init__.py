"""The page's sections, in words, tables and charts."""
