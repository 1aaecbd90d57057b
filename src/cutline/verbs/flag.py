"""`flag`: a choice of thresholds as an expression, for scoring new rows."""

import os
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import polars as pl

from cutline.columns import CLASS, WORKING, working
from cutline.engine.reading.class_columns import ClassColumn
from cutline.errors import ArgumentError, DataError
from cutline.expressions import Column
from cutline.forks import refuse_forked
from cutline.sources.classes import ClassList
from cutline.sources.parts import Role
from cutline.spec.classes.columns import PLACE, is_class_pattern
from cutline.thresholds.grids import FLAGS, Rule, in_precision
from cutline.thresholds.policy import TOP_SCORE, Choice, Policy, chosen_policy, in_type_of

_SCORE, _LIST, _GIVEN = working("score"), working("score list"), working("column ")


def flag(choice: Choice, *, score: Column = "score", rule: Rule | None = None, **keys: Column) -> pl.Expr:
    """True where a row's score passes the threshold of its own model and segment; null where it has no score.

    Collecting raises `DataError` if a row's group is unseen or had no feasible threshold, and `ArgumentError`
    if a column is absent or the scores are no numbers.

    A choice for many classes gives a struct, with a flag for each class. To flag rows that have one score
    each, say where their class is, as in `**{"class": pl.lit("spam")}`.

    Args:
        choice: A result of `choose`, or the file to which it was saved.
        score: The new rows' scores. For many classes a pattern or a list, by default as in the choice.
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
    is_usual = isinstance(score, str) and score == "score"
    if (policy.score or "").startswith(TOP_SCORE) and (is_usual or is_class_pattern(score)):
        raise ArgumentError(
            "The choice is for the score of the top class. Give that, as in "
            'score=pl.max_horizontal("a", "b") or score=pl.col("p").list.max().'
        )
    if policy.classes is None or CLASS in keys:
        return _from_rows(policy, keys, {_SCORE: score}, partial(_flagged, policy), pl.Boolean())
    classes = ClassList(tuple(sorted(policy.classes, key=policy.classes.__getitem__)))
    score = policy.score or score if is_usual else score
    scores: dict[str, Column] = {_LIST: score}
    if is_class_pattern(score):
        scores = {f"{_SCORE} {name}": str(score).replace(PLACE, name) for name in classes.names}
    elif sorted(policy.classes.values()) != list(range(1, len(classes) + 1)):
        raise ArgumentError("The choice has lost some of its classes, so it does not fit a list of scores.")
    dtype = pl.Struct(dict.fromkeys(classes.names, pl.Boolean))
    return _from_rows(policy, keys, scores, partial(_flagged_by_class, policy, classes), dtype)


def _from_rows(
    policy: Policy,
    keys: Mapping[str, Column],
    scores: Mapping[str, Column],
    work: Callable[[pl.DataFrame], pl.Series],
    dtype: pl.DataType,
) -> pl.Expr:
    """The work gets the keys and the scores under their own names."""
    names = [name for name in policy.names if name != CLASS or _SCORE in scores]
    inputs = {**{name: keys.get(name, name) for name in names}, **scores}
    named = {name: _column_name(given, name) for name, given in inputs.items()}
    # A selector takes an absent column without an error, which leaves the wording of that to us.
    fields = [pl.selectors.by_name(*set(filter(None, named.values())), require_all=False).name.prefix(_GIVEN)]
    fields += [given.alias(n) for n, given in inputs.items() if isinstance(given, pl.Expr) and not named[n]]
    fields.append(pl.lit(True).alias(working("present")))

    def run(packed: pl.Series) -> pl.Series:
        return work(_inputs(packed.struct.unnest(), named))

    return pl.struct(fields).map_batches(run, dtype, is_elementwise=True).alias("flagged")


def _flagged(policy: Policy, rows: pl.DataFrame) -> pl.Series:
    _check_keys(policy, rows)
    scores = rows[_SCORE] if rows[_SCORE].dtype.is_float() else rows[_SCORE].cast(pl.Float64)
    values = scores.to_numpy()
    found = FLAGS[policy.rule or "gt"](values, in_precision(policy.lookup(rows), values.dtype))
    return pl.Series(found).scatter(np.flatnonzero(np.isnan(values)), None)


def _flagged_by_class(policy: Policy, classes: ClassList, rows: pl.DataFrame) -> pl.Series:
    if _LIST in rows.columns and len(rows):
        lists = ClassColumn(classes, Role("--score", "score", "score", "natural"))
        scores = [pl.Series(own) for own in lists.scores(rows[_LIST].to_arrow())]
        for length in lists.lengths:
            raise DataError(
                f"A row has a list of {length} scores, and the choice has {len(classes)} classes."
            )
    else:
        scores = [
            rows.get_column(f"{_SCORE} {name}", default=pl.Series(dtype=pl.Float64)) for name in classes.names
        ]
    keys = [rows[name] for name in policy.names if name != CLASS]
    flags = {
        name: _flagged(
            policy, pl.DataFrame([*keys, own.alias(_SCORE)]).with_columns(pl.lit(name).alias(CLASS))
        )
        for name, own in zip(classes.names, scores, strict=True)
    }
    return pl.DataFrame(flags).to_struct()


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
        is_score, field = name.startswith(_SCORE), name if source is None else _GIVEN + source
        role = "score" if is_score else name
        if field not in fields.columns:
            raise ArgumentError(
                f'The frame has no column "{source}". Tell cl.flag where to find "{role}", as in '
                + ('score="probability".' if is_score else f'{role}="other" or {role}=pl.lit(value).')
            )
        dtype = fields.schema[field]
        is_number = dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)
        is_odd = dtype.is_nested() or dtype == pl.Object or (is_score and not is_number)
        if not dtype.is_nested() if name == _LIST else is_odd:
            needed = "list of scores" if name == _LIST else "number" if is_score else "plain value"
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
