"""`recalibrated`: the expression that applies a saved recalibration to new rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.errors import ArgumentError, DataError, plural
from cutline.expressions import Column, as_list, split_commas
from cutline.inputs.class_columns import PLACE, is_class_pattern
from cutline.policies.recalibration import Recalibration, read_recalibration
from cutline.sources.results import Saved
from cutline.sources.roles import find_column
from cutline.verbs.flag.arguments import check_keys, check_saved, column_name
from cutline.verbs.flag.classes import scores_in

# Fields of the struct in which the expression gathers its inputs.
_SCORE = working("score")
_PROBABILITIES = "probabilities"
_COLUMN = working("column ")  # Before the name of one of the frame's own columns.
_FINGERPRINT = working("fingerprint")  # The name of the constant that tells which recalibration is applied.


def recalibrated(table: Saved, *, score: Column | Sequence[Column] | None = None, **keys: Column) -> pl.Expr:
    """Each row's score as a probability, by its model and segment's function; null where it has no score.

    For a temperature of many classes it is a struct, with each class's probability. Collecting raises
    `DataError` if a row's group is unseen, and `ArgumentError` if a column is absent.

    Args:
        table: A result of `recalibrate`, or the file to which it was saved.
        score: The new rows' scores. Default: `score`. For many classes: a pattern such as `p_{class}`, a
            column for each class, or one column of lists. By default they are where they were fitted.
        keys: Where to find a key that is not a column of its own name, as in `model=pl.lit("champion")`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [0, 1, 0, 1], "score": [0.1, 0.2, 0.3, 0.4]})
    >>> pl.DataFrame({"score": [0.25, 0.9]}).select(cl.recalibrated(cl.recalibrate(rows))).rows()
    [(0.5,), (1.0,)]
    """
    check_saved(table, "recalibrated", "recalibrate")
    recalibration = read_recalibration(table)
    check_keys(recalibration, keys)
    return through(recalibration, score, keys)


def through(
    recalibration: Recalibration, score: Column | Sequence[Column] | None, keys: Mapping[str, Column]
) -> pl.Expr:
    """`recalibrated`, once its arguments have been checked."""
    classes = recalibration.classes
    scores = _class_scores(recalibration, score) if classes else as_list("score" if score is None else score)
    if len(scores) not in (1, len(classes)):
        raise ArgumentError(
            f"{recalibration.origin} is for {plural(len(classes) or 1, 'score')} in each row."
        )
    inputs = {name: keys.get(name, name) for name in recalibration.names}
    inputs |= {f"{_SCORE}{number}": each for number, each in enumerate(scores)}
    columns = {name: column_name(given, _argument(name)) for name, given in inputs.items()}
    is_nested = len(scores) < len(classes)

    # A selector takes an absent column without an error, which leaves the wording of that to us.
    pattern = "|".join(pl.escape_regex(column) for column in columns.values() if column)
    fields = [pl.selectors.matches(f"^(?i:{pattern})$").name.prefix(_COLUMN)]
    for name, given in inputs.items():
        if isinstance(given, pl.Expr) and not columns[name]:
            fields.append(given.alias(name))
    # A struct needs a field even if no column is found. As a Boolean this one takes no room.
    fields.append(
        pl.lit(recalibration.fingerprint).alias(_FINGERPRINT).is_not_null().alias(working("present"))
    )

    def run(packed: pl.Series) -> pl.Series:
        unpacked = packed.struct.unnest()
        rows = [_input(unpacked, name, column, is_nested=is_nested) for name, column in columns.items()]
        return _probabilities(recalibration, pl.DataFrame(rows))

    dtype = pl.Struct(dict.fromkeys(classes, pl.Float64)) if classes else pl.Float64()
    return (
        pl.struct(fields)
        .map_batches(run, dtype, is_elementwise=True)
        .alias(_PROBABILITIES if classes else "probability")
    )


def _class_scores(recalibration: Recalibration, score: Column | Sequence[Column] | None) -> list[Column]:
    """A column for each class, or one that holds them all."""
    if score is None:
        score = recalibration.score or PLACE
    if isinstance(score, str) and is_class_pattern(score):
        return [score.replace(PLACE, name) for name in recalibration.classes]
    return list(split_commas(score)) if isinstance(score, str) else as_list(score)


def _argument(name: str) -> str:
    """That which gives the input of this name."""
    return "score" if name.startswith(_SCORE) else name


def _input(fields: pl.DataFrame, name: str, column: str | None, *, is_nested: bool) -> pl.Series:
    """A key or the score under its own name. Refuses one that is absent, or whose type cannot serve."""
    is_score = name.startswith(_SCORE)
    argument = _argument(name)
    field = find_column(fields.schema, name if column is None else _COLUMN + column)
    if field is None:
        example = 'score="other"' if is_score else f'{name}="other" or {name}=pl.lit(value)'
        raise ArgumentError(
            f'The frame has no column "{column}". Say where to find "{argument}", as in {example}.'
        )
    dtype = fields.schema[field]
    if is_score and is_nested:
        if not dtype.is_nested():
            raise ArgumentError(
                f'"{column or argument}" is {dtype}, but must hold the scores of all classes.'
            )
        return fields[field].alias(name)
    if is_score and not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        raise ArgumentError(f'"{column or argument}" is {dtype}, but must be one number for each row.')
    if dtype.is_nested() or dtype == pl.Object:
        raise ArgumentError(f'"{column or argument}" is {dtype}, but must be one plain value for each row.')
    return fields[field].alias(name)


def _probabilities(recalibration: Recalibration, rows: pl.DataFrame) -> pl.Series:
    classes = recalibration.classes
    given = rows.select(pl.selectors.starts_with(_SCORE))
    if given.width < len(classes):
        given = scores_in(given.to_series(), classes)
    scores = given.cast(pl.Float64).to_numpy().T
    functions = np.broadcast_to(recalibration.lookup(rows), len(rows))
    probabilities = recalibration.apply(functions, scores if classes else scores[0])
    if (np.isnan(probabilities) & ~np.isnan(scores).any(axis=0)).any():
        raise DataError(recalibration.outside())
    if not classes:
        return pl.Series(probabilities, nan_to_null=True)
    return pl.DataFrame(dict(zip(classes, probabilities, strict=True)), nan_to_null=True).to_struct()


def is_of_classes(score: Column | None) -> bool:
    """Whether it is what `recalibrated` gives for many classes."""
    if not isinstance(score, pl.Expr) or not recalibrations_in(score):
        return False
    return score.meta.output_name(raise_if_undetermined=False) == _PROBABILITIES


def recalibrations_in(score: Column | None) -> list[str]:
    """The fingerprint of each `recalibrated` within an expression.

    It is a constant among that expression's inputs, and so outlasts `alias`, `round` or `when` around it.
    A subclass of `pl.Expr` could not carry it, since Polars' methods return plain expressions.
    """
    fingerprints = []
    pending = [score] if isinstance(score, pl.Expr) else []
    while pending:
        expr = pending.pop()
        if not expr.meta.is_literal(allow_aliasing=True):
            pending += expr.meta.pop()
        elif expr.meta.output_name(raise_if_undetermined=False) == _FINGERPRINT:
            fingerprints.append(pl.select(expr).item())
    return list(dict.fromkeys(fingerprints))
