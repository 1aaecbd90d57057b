"""Expressions that apply a saved table to new rows: finding their keys and scores, with clear errors."""

import os
from collections.abc import Callable, Mapping

import polars as pl

from cutline.columns import CLASS, WORKING, working
from cutline.errors import ArgumentError, DataError
from cutline.expressions import Column
from cutline.forks import refuse_forked
from cutline.inputs.classes.columns import is_class_pattern
from cutline.policies.by_group import ByGroup
from cutline.policies.policy import TOP_SCORE, split_scale
from cutline.sources.parts import find_column

SCORE, SCORE_LIST, _GIVEN = working("score"), working("score list"), working("column ")


def check_saved(saved: object, taker: str, verb: str, otherwise: str = "") -> None:
    """Refuse what is neither a table nor a file."""
    refuse_forked()
    if not isinstance(saved, pl.DataFrame | pl.LazyFrame | str | os.PathLike):
        raise ArgumentError(
            f"{taker} takes what {verb} gave, as a Polars frame or a file, "
            f"not {type(saved).__name__}.{otherwise}"
        )


def is_usual(score: Column) -> bool:
    return isinstance(score, str) and score == "score"


def check_inputs(saved: ByGroup, score: Column, keys: Mapping[str, Column]) -> None:
    """Refuse keys that the table lacks, and a score that cannot be the one it was made for."""
    for name in keys.keys() - set(saved.names):
        raise ArgumentError(
            f'{saved.origin} has no key "{name}". It has: {", ".join(saved.names) or "none"}.'
        )
    made_for, scale = split_scale(saved.score)
    # Where each model has a column of scores, those columns are named as the models.
    models = saved.table["model"].cast(pl.String).drop_nulls().to_list() if "model" in saved.names else []
    raw = {name.casefold() for name in ("score", *([made_for] if made_for else models))}
    if scale and isinstance(score, str) and score.casefold() in raw:
        raise ArgumentError(
            f"{saved.origin} is for recalibrated scores. Give those, as in score=cl.recalibrated(table), or "
            f'score=pl.col("{score}") if that column holds them.'
        )
    if made_for.startswith(TOP_SCORE) and (is_usual(score) or is_class_pattern(score)):
        raise ArgumentError(
            f"{saved.origin} is for the score of the top class. Give that, as in "
            'score=pl.max_horizontal("a", "b") or score=pl.col("p").list.max().'
        )


def from_rows(
    saved: ByGroup,
    keys: Mapping[str, Column],
    scores: Mapping[str, Column],
    work: Callable[[pl.DataFrame], pl.Series],
    dtype: pl.DataType,
) -> pl.Expr:
    """The work gets the keys and the scores under their own names."""
    names = [name for name in saved.names if name != CLASS or SCORE in scores]
    inputs = {**{name: keys.get(name, name) for name in names}, **scores}
    named = {name: _column_name(given, name) for name, given in inputs.items()}
    # A selector takes an absent column without an error, which leaves the wording of that to us.
    wanted = "|".join(map(pl.escape_regex, filter(None, named.values())))
    fields = [pl.selectors.matches(f"^(?i:{wanted})$").name.prefix(_GIVEN)]
    fields += [given.alias(n) for n, given in inputs.items() if isinstance(given, pl.Expr) and not named[n]]
    fields.append(pl.lit(True).alias(working("present")))

    def run(packed: pl.Series) -> pl.Series:
        rows = _inputs(packed.struct.unnest(), named)
        _check_keys(saved, rows[names] if names else pl.DataFrame())
        return work(rows)

    return pl.struct(fields).map_batches(run, dtype, is_elementwise=True)


def _column_name(given: Column, name: str) -> str | None:
    """None for an expression that is more than a column."""
    if isinstance(given, pl.Expr):
        if given.meta.has_multiple_outputs() and not given.meta.output_name(raise_if_undetermined=False):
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
        is_score, wanted = name.startswith(SCORE), name if source is None else _GIVEN + source
        role = "score" if is_score else name
        if (field := find_column(fields.schema, wanted)) is None:
            raise ArgumentError(
                f'The frame has no column "{source}". Say where to find "{role}", as in '
                + ('score="probability".' if is_score else f'{role}="other" or {role}=pl.lit(value).')
            )
        dtype = fields.schema[field]
        is_number = dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)
        is_odd = dtype.is_nested() or dtype == pl.Object or (is_score and not is_number)
        if not dtype.is_nested() if name == SCORE_LIST else is_odd:
            needed = "list of scores" if name == SCORE_LIST else "number" if is_score else "plain value"
            raise ArgumentError(f'"{source or role}" is {dtype}, but must be one {needed} for each row.')
        found.append(fields[field].alias(name))
    return pl.DataFrame(found)


def _check_keys(saved: ByGroup, keys: pl.DataFrame) -> None:
    """In a coarser type, such as Boolean, two of the table's groups would become one."""
    for name, dtype in keys.schema.items():
        is_text = dtype in (pl.Categorical, pl.Enum)
        if not is_text and saved.in_type_of(name, dtype).n_unique() < saved.table[name].n_unique():
            raise DataError(
                f'{saved.origin} tells values of "{name}" apart that are the same as {dtype}. '
                f"Make the key as it was made for {saved.verb}."
            )
