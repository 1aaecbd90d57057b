"""What `--threshold` can be: numbers, a result of `choose`, or a table that was typed by hand."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import polars as pl

from cutline.columns import CLASS, FOLD, HOLDOUT, REVIEW_THRESHOLD, TOTAL_OVER
from cutline.errors import ArgumentError, listing
from cutline.expressions import column
from cutline.policies.by_group import PERIOD_LENGTH, SCORE_COLUMN
from cutline.policies.grids import parse_threshold
from cutline.policies.policy import CLASS_NUMBER, Policy
from cutline.sources.results import TABLE_ENDINGS, Saved, saved_table, with_names

Threshold: TypeAlias = float | Saved | Mapping[str, float] | Sequence[str]
_CUTS = ("threshold", REVIEW_THRESHOLD)
_CHOICE = ("feasible", "threshold", "rule")


def chosen_policy(choice: Saved) -> Policy:
    """The thresholds in a result of `choose` or a table of keys and `threshold`, or in a file of either."""
    table, origin = saved_table(choice, "The choice", _CHOICE, numbers=_CUTS)
    table = with_names(table, (*_CHOICE, *_CUTS, TOTAL_OVER))
    is_choice = "feasible" in table.columns
    is_whole = set(_CHOICE if is_choice else ["threshold"]) <= set(table.columns)
    if not is_whole or table.is_empty() or ("tp" in table.columns and not is_choice):
        raise ArgumentError(
            f"{origin} is not a result of choose, which has feasible, threshold and rule, nor a table of "
            "only keys and threshold."
        )
    if TOTAL_OVER in table.columns:
        table = table.filter(pl.col(TOTAL_OVER).is_null()).drop(TOTAL_OVER)
    own = table.columns.index("feasible") if is_choice else None
    names = [name for name in table.columns[:own] if name not in (*_CUTS, "rule")]
    if is_choice and FOLD in names and HOLDOUT + "feasible" in table.columns:
        raise ArgumentError(
            f"{origin} has a threshold for each fold. With --folds, choose only tries a goal: run it "
            "without them."
        )
    rules = _rules(table["rule"]) if "rule" in table.columns else [None]
    if "rule" in table.columns and rules not in (["gt"], ["ge"]):
        raise ArgumentError(f"{origin} must have one rule, gt or ge, but has: {listing(rules)}.")
    if (table[names].n_unique() if names else 1) < table.height:
        raise ArgumentError(f"{origin} has more than one threshold for a group.")
    cuts = [_thresholds(table[name], origin) for name in _CUTS if name in table.columns]
    if (cuts[-1] > cuts[0]).any():
        raise ArgumentError(f"{origin} has a {REVIEW_THRESHOLD} above its threshold. It is the lower one.")
    table = with_names(table, (SCORE_COLUMN, PERIOD_LENGTH, CLASS_NUMBER), keys=names)
    first, classes = table.row(0, named=True) if is_choice else {}, None
    if CLASS in names and CLASS_NUMBER in first:
        classes = dict(zip(table[CLASS].cast(pl.String), table[CLASS_NUMBER].cast(pl.Int64), strict=True))
    table = table.select(*map(column, names), *cuts)
    score, every = first.get(SCORE_COLUMN), first.get(PERIOD_LENGTH)
    return Policy(table, origin, rules[0], classes=classes, score=score, every=every)


def _rules(values: pl.Series) -> list[str | None]:
    return values.cast(pl.String).str.strip_chars().str.to_lowercase().unique().to_list()


def _thresholds(values: pl.Series, origin: str) -> pl.Series:
    return pl.Series(
        values.name, [v if v is None else parse_threshold(v, origin) for v in values], pl.Float64
    )


def parse_policy(threshold: Threshold) -> Policy:
    """What `--threshold` says."""
    if isinstance(threshold, pl.DataFrame | pl.LazyFrame | os.PathLike):
        return chosen_policy(threshold)
    pairs: list[tuple[str | None, object]]
    if isinstance(threshold, Mapping):
        pairs = [(str(model), value) for model, value in threshold.items()]
    else:
        given = threshold if isinstance(threshold, list | tuple) else [threshold]
        first = given[0] if len(given) == 1 else None
        if isinstance(first, str) and Path(first).suffix.lower() in TABLE_ENDINGS:
            return chosen_policy(first)
        if isinstance(first, str) and all("=" in piece for piece in first.split(",")):
            given = first.split(",")
        split = [item.rpartition("=") if isinstance(item, str) else ("", "", item) for item in given]
        pairs = [(model.strip() or None, value) for model, _, value in split]
    cuts = {model: parse_threshold(value, "--threshold") for model, value in pairs}
    if len(cuts) < len(pairs) or not cuts:
        raise ArgumentError("Give --threshold once, or once for each model as MODEL=T. For more, use sweep.")
    otherwise = cuts.pop(None, None)
    if otherwise is not None and not cuts:
        return Policy.fixed(otherwise)
    table = pl.DataFrame({"model": list(cuts), "threshold": list(cuts.values())})
    return Policy(table, "--threshold", None, otherwise)
