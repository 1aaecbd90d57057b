"""`Policy`: the threshold of each group, be it one number, one for each model, or what `choose` found."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import polars as pl

from cutline.columns import CLASS, TOTAL_OVER, working
from cutline.errors import ArgumentError, DataError, listing
from cutline.expressions import column
from cutline.metrics.record import Array
from cutline.sources.results import read_result
from cutline.thresholds.grids import parse_threshold

DEFAULT_THRESHOLD = 0.5  # Hard predictions are counted as scores of 0 and 1, so it serves for them too.
SCORE_COLUMN, PERIOD_LENGTH = "score_column", "period_length"  # Columns of a saved choice.
CLASS_NUMBER = "class_number"  # In a choice for many classes: the place of each one's score, from 1.
TOP_SCORE = "top of "  # Before the `SCORE_COLUMN` of a choice under `--top-class`.
_LEAVE_OUT = "Choose one for it, or leave its rows out with --where."
_KNOWN = working("known")

Choice: TypeAlias = pl.DataFrame | pl.LazyFrame | str | os.PathLike[str]
Threshold: TypeAlias = float | Choice | Mapping[str, float] | Sequence[str]


@dataclass(frozen=True, eq=False)
class Policy:
    """A threshold for each combination of some keys."""

    table: pl.DataFrame  # The keys, then `threshold`.
    origin: str
    rule: str | None = None
    otherwise: float | None = None
    score: str | None = None  # What it was chosen for, where that is known.
    every: str | None = None
    classes: Mapping[str, int] | None = None  # With their `CLASS_NUMBER`, in a choice for many.
    is_top_class: bool = False

    @classmethod
    def fixed(cls, threshold: float, origin: str = "--threshold") -> "Policy":
        """The same threshold for all."""
        return cls(pl.DataFrame({"threshold": [threshold]}), origin)

    @property
    def names(self) -> list[str]:
        return self.table.columns[:-1]

    def check_rule(self, rule: str) -> None:
        if self.rule not in (None, rule):
            raise ArgumentError(
                f"{self.origin} was chosen under the rule {self.rule}, and would flag other rows under the "
                f"rule {rule}. Give --rule {self.rule}, or choose again."
            )

    def check_models(self, keys: pl.DataFrame) -> None:
        """Refuse a MODEL=T that names none of these groups' models."""
        if self.rule is None and "model" in self.names:
            models = keys["model"].cast(pl.String).unique(maintain_order=True).to_list()
            if unknown := [name for name in self.table["model"] if name not in models]:
                raise ArgumentError(f'--threshold names "{unknown[0]}". The models are: {listing(models)}.')

    def unused(self, keys: pl.DataFrame) -> pl.DataFrame:
        """The policy's groups that are not among these."""
        keys = keys[self.names].cast({pl.Categorical: pl.String, pl.Enum: pl.String})
        known = pl.DataFrame([in_type_of(self.table[key.name], key.dtype) for key in keys])
        return known.join(keys, self.names, "anti", nulls_equal=True, maintain_order="left")

    def lookup(self, keys: pl.DataFrame) -> Array:
        """The threshold of each row of keys."""
        keys = keys[self.names].cast({pl.Categorical: pl.String, pl.Enum: pl.String}) if self.names else keys
        known = pl.DataFrame(
            [*(in_type_of(self.table[n], keys[n].dtype) for n in self.names), self.table[:, -1]]
        )
        known = known.with_columns(pl.lit(True).alias(_KNOWN))
        if self.names:
            keys = keys.with_columns(pl.selectors.float().fill_nan(None))
            known = keys.join(known, self.names, "left", nulls_equal=True, maintain_order="left")
        else:
            known = known[np.zeros(max(keys.height, 1), np.uint32)]
        if self.otherwise is not None:
            return known["threshold"].fill_null(self.otherwise).to_numpy()
        for row in known.filter(pl.col("threshold").is_null()).head(1).iter_rows(named=True):
            group = listing(f"{name}={row[name]}" for name in self.names) or "these rows"
            cause = "no threshold met the requirements there" if row[_KNOWN] else "that group is unseen"
            raise DataError(
                f"{self.origin} has no threshold for {group}: {cause}. "
                + (
                    "Choose again, with a goal that it can meet."
                    if self.classes and row[_KNOWN]
                    else _LEAVE_OUT
                )
            )
        return known["threshold"].to_numpy()


def in_type_of(saved: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Saved keys in the type of the new rows."""
    try:
        if saved.dtype == pl.String and dtype == pl.Boolean:
            return saved.replace_strict({"true": True, "false": False}, return_dtype=pl.Boolean)
        if saved.dtype == pl.String and isinstance(dtype, pl.Datetime):
            return saved.str.to_datetime(time_zone=dtype.time_zone).cast(dtype)
        if saved.dtype == pl.String and dtype in (pl.Date, pl.Time):
            return saved.str.to_date() if dtype == pl.Date else saved.str.to_time()
        if not (saved.dtype.is_float() and dtype.is_integer() and (saved != saved.round()).any()):
            return saved.cast(dtype)
    except pl.exceptions.PolarsError:
        pass
    raise DataError(
        f'The thresholds were chosen for "{saved.name}" values such as {saved.drop_nulls()[0]}, '
        f"but here that key is {dtype}. Make the key as it was made for choose."
    )


def chosen_policy(choice: Choice) -> Policy:
    """The thresholds in a result of `choose`, or in a file to which it was saved."""
    if isinstance(choice, pl.DataFrame | pl.LazyFrame):
        table, origin = choice.lazy().collect(), "The choice"
    else:
        table, origin = read_result(Path(choice)), str(choice)
    if not {"feasible", "threshold", "rule"} <= set(table.columns) or table.is_empty():
        raise ArgumentError(f"{origin} is not a result of choose: it needs feasible, threshold and rule.")
    if TOTAL_OVER in table.columns:
        table = table.filter(pl.col(TOTAL_OVER).is_null()).drop(TOTAL_OVER)
    names = table.columns[: table.columns.index("feasible")]
    if table["rule"].n_unique() != 1 or table["rule"][0] not in ("gt", "ge"):
        raise ArgumentError(
            f"{origin} must have one rule, gt or ge, but has: {listing(table['rule'].unique())}."
        )
    if (table[names].n_unique() if names else 1) < table.height:
        raise ArgumentError(f"{origin} has more than one threshold for a group.")
    values = [None if value is None else parse_threshold(value, origin) for value in table["threshold"]]
    thresholds = pl.Series("threshold", values, pl.Float64)
    first = table.row(0, named=True)
    classes = None
    if CLASS in names and CLASS_NUMBER in table.columns:
        classes = dict(zip(table[CLASS].cast(pl.String), table[CLASS_NUMBER].cast(pl.Int64), strict=True))
    table = table.select(*map(column, names), thresholds)
    known = first.get(SCORE_COLUMN), first.get(PERIOD_LENGTH), classes
    return Policy(table, origin, first["rule"], None, *known)


DEFAULT_POLICY = Policy.fixed(DEFAULT_THRESHOLD, "The default")
# Among many classes: each is flagged where it has the top score, which no threshold stands for.
TOP_CLASS = replace(Policy.fixed(np.nan, "The predicted class"), is_top_class=True)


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
        if isinstance(first, str) and Path(first).suffix.lower() in (".csv", ".json", ".parquet"):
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
