"""What the tests of input look at."""

import cutline as cl


def cells(source, at=0.5, **options):
    """A row of keys, tp, fp, fn and tn for each group."""
    table = cl.sweep(source, thresholds=[at], **options).collect()
    keys = table.columns.index("threshold")
    return [row[:keys] + row[keys + 1 : keys + 5] for row in table.rows()]
