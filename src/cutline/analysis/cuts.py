"""The threshold of a verb that works at one cut: a number, one for each model, or what `choose` found."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import polars as pl

from cutline.analysis.sweep import HARD_CUT
from cutline.counting.bins import Bins, DefaultBins, GridBins, GroupBins
from cutline.counting.grids import Array, parse_threshold
from cutline.counting.job import TOTAL_OVER, Job, with_segments
from cutline.counting.segments import plain_key
from cutline.errors import ArgumentError, DataError, listing
from cutline.expressions import column
from cutline.inputs.results import read_result
from cutline.inputs.roles import bind_role
from cutline.wording import group_text

DEFAULT_THRESHOLD = 0.5
SCORE_COLUMN, PERIOD_LENGTH = "score_column", "period_length"  # Columns of a saved choice.

Choice: TypeAlias = pl.DataFrame | pl.LazyFrame | str | os.PathLike[str]
Threshold: TypeAlias = float | Choice | Mapping[str, float] | Sequence[str]


@dataclass(frozen=True)
class Policy:
    """A threshold for each combination of some keys."""

    table: pl.DataFrame  # The keys, then `threshold`.
    origin: str
    rule: str | None = None
    otherwise: float | None = None
    score: str | None = None  # What it was chosen for, where that is known.
    every: str | None = None

    @property
    def names(self) -> list[str]:
        return self.table.columns[:-1]

    def check_rule(self, rule: str) -> None:
        if self.rule not in (None, rule):
            raise ArgumentError(
                f"{self.origin} was chosen under the rule {self.rule}, and would flag other rows under the "
                f"rule {rule}. Give --rule {self.rule}, or choose again."
            )

    def warn_of_unused(self, keys: pl.DataFrame, job: Job) -> None:
        """A gate should not pass in silence over a group that has gone from the data."""
        if self.names and self.rule is not None:
            keys = keys[self.names].cast({pl.Categorical: pl.String, pl.Enum: pl.String})
            known = pl.DataFrame([_like(self.table[key.name], key.dtype) for key in keys])
            if len(unused := known.join(keys, self.names, "anti", nulls_equal=True, maintain_order="left")):
                groups = listing(
                    (f"({group_text(row, self.names)})" for row in unused.iter_rows(named=True)), 5
                )
                job.observer.warn(
                    f"{self.origin} has thresholds for {groups}, where there are no rows to check."
                )

    def lookup(self, keys: pl.DataFrame) -> Array:
        """The threshold of each row of keys."""
        keys = keys[self.names].cast({pl.Categorical: pl.String, pl.Enum: pl.String}) if self.names else keys
        known = pl.DataFrame([*(_like(self.table[n], keys[n].dtype) for n in self.names), self.table[:, -1]])
        known = known.with_columns(_known=pl.lit(True))
        if self.names:
            keys = keys.with_columns(pl.selectors.float().fill_nan(None))
            known = keys.join(known, self.names, "left", nulls_equal=True, maintain_order="left")
        else:
            known = known[[0] * max(keys.height, 1)]
        if self.otherwise is not None:
            return known["threshold"].fill_null(self.otherwise).to_numpy()
        for row in known.filter(pl.col("threshold").is_null()).head(1).iter_rows(named=True):
            group = listing(f"{name}={row[name]}" for name in self.names) or "these rows"
            cause = "no threshold met the requirements there" if row["_known"] else "that group is unseen"
            raise DataError(
                f"{self.origin} has no threshold for {group}: {cause}. "
                "Choose one for it, or leave its rows out with --where."
            )
        return known["threshold"].to_numpy()


def _like(saved: pl.Series, dtype: pl.DataType) -> pl.Series:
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
    table = table.select(*map(column, names), thresholds)
    return Policy(table, origin, first["rule"], None, first.get(SCORE_COLUMN), first.get(PERIOD_LENGTH))


def resolve_cut(job: Job, threshold: Threshold | None) -> tuple[Job, Bins]:
    """The bins of one cut, and the job with any segments that the cut depends on."""
    rule = job.binding.rule
    if threshold is None:
        return job, GridBins((HARD_CUT,), rule) if job.binding.hard else DefaultBins(
            (DEFAULT_THRESHOLD,), rule
        )
    job.needs_scores("--threshold")
    policy = _policy(threshold)
    if not isinstance(policy, Policy):
        return job, GridBins((policy,), rule)
    policy.check_rule(rule)
    used = job.binding.scores[0].name
    if policy.score is not None and not job.binding.wide and policy.score.casefold() != used.casefold():
        job.observer.warn(
            f'{policy.origin} was chosen for the score "{policy.score}", and is used on "{used}".'
        )
    table, absent = job.binding.table, [name for name in policy.names if name not in job.names]
    if "model" in absent:
        policy = _for_only_model(policy, job)
        absent.remove("model")
    if unknown := [name for name in absent if not table.has(name)]:
        raise ArgumentError(
            f'{policy.origin} gives a threshold for each "{unknown[0]}", and these rows have no such key. '
            "Give the same --by as to choose."
        )
    if policy.every not in (None, "1d") and not any(key.every for key in job.segments):
        raise ArgumentError(
            f"{policy.origin} has a threshold for each period. Give --time and --every {policy.every}."
        )
    for key in job.segments:
        if key.every and key.name in policy.names:
            starts = _like(policy.table[key.name], key.dtype)
            if policy.every not in (None, key.every) or (starts != starts.dt.truncate(key.every)).any():
                remedy = f" Give --every {policy.every}." if policy.every else ""
                raise ArgumentError(
                    f"{policy.origin} was chosen for other periods than --every {key.every}.{remedy}"
                )
    job = with_segments(job, [plain_key(table, bind_role(table, name, "--by", "key")) for name in absent])
    return job, PolicyBins(policy, job)


def _for_only_model(policy: Policy, job: Job) -> Policy:
    """Rows with no model key are the model that their score column names, or the policy's only one."""
    score, models = job.binding.scores[0].name, policy.table["model"].cast(pl.String)
    if score not in models and (policy.rule is None or models.n_unique() > 1):
        raise ArgumentError(
            f"{policy.origin} gives thresholds for the models {listing(models.unique(maintain_order=True))}, "
            f"and these rows name none. Say which they are, as in --score '{score} AS {models[0]}'."
        )
    if score not in models:
        job.observer.warn(
            f'{policy.origin} was chosen for the model "{models[0]}", and is used on "{score}".'
        )
    own = policy.table.filter(models == score) if score in models else policy.table
    return replace(policy, table=own.drop("model"))


class PolicyBins(GroupBins):
    def __init__(self, policy: Policy, job: Job) -> None:
        super().__init__(policy.lookup, job.binding.rule)
        self.policy = policy

    def thresholds(self, keys: pl.DataFrame) -> Array:
        policy = self.policy
        if not set(policy.names) <= set(keys.columns):
            return np.full((1, 1), np.nan)  # A total over several thresholds.
        if policy.rule is None and policy.names:
            models = keys["model"].cast(pl.String).unique(maintain_order=True).to_list()
            if unknown := [name for name in policy.table["model"] if name not in models]:
                raise ArgumentError(f'--threshold names "{unknown[0]}". The models are: {listing(models)}.')
        return super().thresholds(keys)


def _policy(threshold: Threshold) -> Policy | float:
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
        return otherwise
    table = pl.DataFrame({"model": list(cuts), "threshold": list(cuts.values())})
    return Policy(table, "--threshold", None, otherwise)
