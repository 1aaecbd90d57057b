"""`flag`: a choice of thresholds as an expression, for scoring new rows."""

import os

import numpy as np
import polars as pl

from cutline.columns import WORKING, working
from cutline.errors import ArgumentError, DataError
from cutline.expressions import Column
from cutline.forks import refuse_forked
from cutline.thresholds.grids import FLAGS, Rule, in_precision
from cutline.thresholds.policy import Choice, Policy, chosen_policy, in_type_of

_SCORE, _GIVEN = working("score"), working("column ")


def flag(choice: Choice, *, score: Column = "score", rule: Rule | None = None, **keys: Column) -> pl.Expr:
    """True where a row's score passes the threshold of its own model and segment; null where it has no score.

    Collecting raises `DataError` if a row's group is unseen or had no feasible threshold, and `ArgumentError`
    if a column is absent or the scores are no numbers.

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
    refuse_forked()
    if not isinstance(choice, pl.DataFrame | pl.LazyFrame | str | os.PathLike):
        raise ArgumentError(
            f"flag takes what choose gave, as a Polars frame or a file, not {type(choice).__name__}. "
            'For one threshold, pl.col("score") > threshold serves.'
        )
    policy = chosen_policy(choice)
    if rule is not None:
        policy.check_rule(rule)
    for name in keys.keys() - set(policy.names):
        raise ArgumentError(f'The choice has no key "{name}". It has: {", ".join(policy.names) or "none"}.')
    inputs = {name: keys.get(name, name) for name in policy.names} | {_SCORE: score}
    named = {name: _column_name(given, name) for name, given in inputs.items()}
    # A selector takes an absent column without an error, which leaves the wording of that to us.
    fields = [pl.selectors.by_name(*set(filter(None, named.values())), require_all=False).name.prefix(_GIVEN)]
    fields += [given.alias(n) for n, given in inputs.items() if isinstance(given, pl.Expr) and not named[n]]
    fields.append(pl.lit(True).alias(working("present")))

    def flagged(packed: pl.Series) -> pl.Series:
        rows = _inputs(packed.struct.unnest(), named)
        _check_keys(policy, rows)
        scores = rows[_SCORE] if rows[_SCORE].dtype.is_float() else rows[_SCORE].cast(pl.Float64)
        values = scores.to_numpy()
        found = FLAGS[policy.rule or "gt"](values, in_precision(policy.lookup(rows), values.dtype))
        return pl.Series(found).scatter(np.flatnonzero(np.isnan(values)), None)

    return pl.struct(fields).map_batches(flagged, pl.Boolean, is_elementwise=True).alias("flagged")


def _column_name(given: Column, name: str) -> str | None:
    """None for an expression that is more than a column."""
    if isinstance(given, pl.Expr):
        if given.meta.has_multiple_outputs():
            raise ArgumentError(f"{name.removeprefix(WORKING)} takes one column, and {given} may be several.")
        return given.meta.output_name() if given.meta.is_column() else None
    if not isinstance(given, str):
        raise ArgumentError(
            f"{name.removeprefix(WORKING)} takes a column's name or a Polars expression, not "
            f"{type(given).__name__}. For the same value in every row, give pl.lit(value)."
        )
    return given


def _inputs(fields: pl.DataFrame, named: dict[str, str | None]) -> pl.DataFrame:
    """The keys and the score under their own names, if they can serve."""
    found = []
    for name, source in named.items():
        role, field = name.removeprefix(WORKING), name if source is None else _GIVEN + source
        if field not in fields.columns:
            raise ArgumentError(
                f'The frame has no column "{source}". Tell cl.flag where to find "{role}", as in '
                + ('score="probability".' if name == _SCORE else f'{role}="other" or {role}=pl.lit(value).')
            )
        dtype = fields.schema[field]
        is_number = dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)
        if dtype.is_nested() or dtype == pl.Object or (name == _SCORE and not is_number):
            needed = "number" if name == _SCORE else "plain value"
            raise ArgumentError(f'"{source or role}" is {dtype}, but must be one {needed} for each row.')
        found.append(fields[field].alias(name))
    return pl.DataFrame(found)


def _check_keys(policy: Policy, rows: pl.DataFrame) -> None:
    """In a coarser type, such as Boolean, two of the choice's groups would become one."""
    for name in policy.names:
        saved, dtype = policy.table[name], rows.schema[name]
        is_text = dtype in (pl.Categorical, pl.Enum)
        if not is_text and in_type_of(saved, dtype).n_unique() < saved.n_unique():
            raise DataError(
                f'The choice tells values of "{name}" apart that are the same as {dtype}. '
                "Make the key as it was made for choose."
            )
