"""The four counts as aggregations, for a query of the user's own."""

import polars as pl

from cutline.expressions import Column, column


def confusion_counts(actual: Column, flagged: Column, weight: Column | None = None) -> list[pl.Expr]:
    """Aggregations named tp, fp, fn and tn, from two Boolean columns or expressions.

    A group's counts are null if one of its rows has a null, or a weight that is negative or not finite.
    Polars takes `NaN > 0.5` to be true, so turn NaN scores into nulls with `fill_nan(None)` first.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"y": [1, 1, 0], "p": [0.9, 0.4, 0.2]})
    >>> rows.select(cl.confusion_counts(pl.col("y") == 1, pl.col("p") > 0.5)).row(0)
    (1, 0, 1, 1)
    """
    truth, flag = (_boolean(_expr(given)) for given in (actual, flagged))
    amount, valid = pl.lit(1, pl.Int64), truth.is_not_null() & flag.is_not_null()
    if weight is not None:
        amount = _expr(weight).cast(pl.Float64)
        valid = (amount == 0).fill_null(False) | (valid & amount.is_finite() & (amount > 0))
    cells = {"tp": truth & flag, "fp": ~truth & flag, "fn": truth & ~flag, "tn": ~truth & ~flag}
    return [
        pl.when(valid.fill_null(False).all()).then((inside.cast(pl.Int64) * amount).sum()).alias(name)
        for name, inside in cells.items()
    ]


def _expr(given: Column) -> pl.Expr:
    return column(given) if isinstance(given, str) else given


def _boolean(condition: pl.Expr) -> pl.Expr:
    """Fails on other types, where a cast would take −1 for true."""
    return pl.when(condition).then(True).when(condition.is_not_null()).then(False)
