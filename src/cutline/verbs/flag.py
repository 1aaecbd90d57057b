"""`flag`: a choice of thresholds as an expression, for scoring new rows."""

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.errors import ArgumentError
from cutline.expressions import Column, column
from cutline.thresholds.grids import FLAGS, Rule, in_precision
from cutline.thresholds.policy import Choice, chosen_policy

_SCORE = working("score")


def flag(choice: Choice, *, score: Column = "score", rule: Rule | None = None, **keys: Column) -> pl.Expr:
    """True where a row's score passes the threshold of its own model and segment; null where it has no score.

    Collecting raises `DataError` if a row's group is unseen, or had no feasible threshold.

    Args:
        choice: A result of `choose`, or the file to which it was saved.
        score: The new rows' scores.
        rule: The rule that you expect. A choice made under the other one is refused.
        keys: Where to find a key that is not a column of its own name, as in `model=pl.lit("champion")`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.91, 0.53, 0.42, 0.12]})
    >>> choice = cl.choose(rows, maximize="f1")
    >>> pl.DataFrame({"score": [0.7, 0.3]}).select(cl.flag(choice)).to_series().to_list()
    [True, False]
    """
    policy = chosen_policy(choice)
    if rule is not None:
        policy.check_rule(rule)
    for name in keys.keys() - set(policy.names):
        raise ArgumentError(f'The choice has no key "{name}". It has: {", ".join(policy.names) or "none"}.')
    inputs = {name: keys.get(name, name) for name in policy.names} | {_SCORE: score}
    fields = [
        (column(given) if isinstance(given, str) else given).alias(name) for name, given in inputs.items()
    ]

    def flagged(packed: pl.Series) -> pl.Series:
        rows = packed.struct.unnest()
        scores = rows[_SCORE] if rows[_SCORE].dtype.is_float() else rows[_SCORE].cast(pl.Float64)
        values = scores.to_numpy()
        found = FLAGS[policy.rule or "gt"](values, in_precision(policy.lookup(rows), values.dtype))
        return pl.Series(found).scatter(np.flatnonzero(np.isnan(values)), None)

    return pl.struct(fields).map_batches(flagged, pl.Boolean, is_elementwise=True).alias("flagged")
