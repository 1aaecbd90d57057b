"""Paths, URLs and frames become tables.

`opening` turns a source into a `Table` of `Part`s (`parts`), which give the `Role`s that a pass asks for
(`roles`). `listing` and `storage` find the files and their bytes. `parquet` and `text_parts` read
them, with `footers`, and with `dialects`, `text_columns` and `notation` for text.
"""
