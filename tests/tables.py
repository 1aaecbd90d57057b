"""What the tests of input look at."""

import cutline as cl


def cells(source, at=0.5, **options):
    """A row of keys, tp, fp, fn and tn for each group."""
    table = cl.sweep(source, thresholds=[at], **options).collect()
    return table.select(*table.columns[: table.columns.index("threshold")], "tp", "fp", "fn", "tn").rows()
