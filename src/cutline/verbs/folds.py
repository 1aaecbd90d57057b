"""`--folds`: each metric's mean and spread over the folds of a cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from cutline.columns import CELLS, REVIEW_THRESHOLD, UNLABELLED
from cutline.engine.groups import key_order
from cutline.errors import ArgumentError, listing, plural
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.evaluation.tables import metric_table
from cutline.expressions import Columns, as_list, column
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import usual_curve_metrics
from cutline.inputs.keys import bind_columns, plain_key
from cutline.metrics.averages import or_worst
from cutline.metrics.record import Metric, with_metrics
from cutline.policies.policy import Policy
from cutline.stats.draws import Level
from cutline.wording import groups_text

FOLDS, SPREAD = "folds", "_sd"


def with_folds(
    predictions: BoundPredictions, folds: Columns | None, level: Level | None
) -> tuple[BoundPredictions, list[str]]:
    """The job with the folds as further keys, and their names."""
    table, asked = predictions.table, [str(folds)] if isinstance(folds, int) else as_list(folds)
    if any(isinstance(text, str) and text.isdecimal() and not table.has(text) for text in asked):
        raise ArgumentError("--folds takes the column that holds each row's fold, not the number of folds.")
    keys = [plain_key(table, role) for role in bind_columns(table, asked, "--folds")]
    if keys and level:
        raise ArgumentError(
            "Give --folds or --interval, not both: folds share their training rows, so their spread gives no "
            "valid interval. Without --folds, the interval is that of all rows together."
        )
    for name in (key.name for key in keys if key.name in predictions.keys.names):
        raise ArgumentError(
            f'"{name}" is both a key and --folds. Keep the key for a row for each fold, or --folds for their '
            "mean."
        )
    return predictions.with_segments(keys), list(dict.fromkeys(key.name for key in keys))


@dataclass(frozen=True)
class OverFolds:
    """A table of metrics by fold, made into one row for all the folds of each group."""

    folds: list[str]
    metrics: Sequence[Metric]
    columns: Schema  # The table's, after its keys.
    table: Callable[[Evaluation], pl.DataFrame]

    def lazily(self, predictions: BoundPredictions, policy: Policy) -> pl.LazyFrame:
        types = pl.DataFrame(schema=self.columns).select(**self._figures()).schema
        predictions.schema(self.columns)  # Refuses folds that are named like a figure.
        kept = [name for name in predictions.keys.names if name not in self.folds]

        def compute(whole: Evaluation) -> pl.DataFrame:
            return whole.by(kept, totals=predictions.keys.totals).with_totals(partial(self._rows, whole))

        return deferred(
            predictions, compute, predictions.by(kept, totals=predictions.keys.totals).schema(types), policy
        )

    @property
    def _averaged(self) -> list[str]:
        return [metric.name for metric in self.metrics if metric.interval]

    def _figures(self) -> dict[str, pl.Expr]:
        """Counts add up, and a threshold stays where the folds share it. A bound's mean bounds the mean."""
        for name in self.columns.keys() & {FOLDS, *(name + SPREAD for name in self._averaged)}:
            raise ArgumentError(f'--folds makes a column "{name}". Give that metric another name with AS.')
        counts = [*CELLS, *(metric.name for metric in self.metrics if not metric.interval)]
        figures: dict[str, pl.Expr] = {}
        for name in self.columns:
            value = column(name)
            if name in ("threshold", REVIEW_THRESHOLD):
                figures[name] = pl.when(value.n_unique() == 1).then(value.first())
                continue
            if name not in CELLS:
                figures.setdefault(FOLDS, pl.len().cast(pl.Int64))
            figures[name] = value.sum() if name in counts else value.cast(pl.Float64).mean().fill_nan(None)
            if name in self._averaged:
                figures[name + SPREAD] = value.cast(pl.Float64).std().fill_nan(None)
        return figures | {FOLDS: pl.len().cast(pl.Int64)}

    def _rows(self, whole: Evaluation, groups: Evaluation) -> pl.DataFrame:
        """For the segments, or for one kind of total."""
        predictions, names = whole.predictions, groups.predictions.keys.names
        is_finest = len(names) + len(self.folds) == len(predictions.keys.names)
        each = self.table(whole if is_finest else whole.by([*names, *self.folds]))
        each = with_metrics(each, (or_worst(metric) for metric in self.metrics if metric.reads_counts))
        if is_finest:
            self._warn(predictions, each)
        if names:
            found = each.group_by(map(column, names)).agg(**self._figures())
            found = found.sort([way for name in names for way in key_order(found[name])], nulls_last=True)
        else:
            found = each.select(**self._figures())
        if predictions.missing != "drop" or len(predictions.keys.segments) == len(self.folds):
            return found
        return found.with_columns(metric_table(groups, [usual_curve_metrics().entries["rows"]])[UNLABELLED])

    def _warn(self, predictions: BoundPredictions, each: pl.DataFrame) -> None:
        keys = [column(name) for name in predictions.keys.names if name not in self.folds] or [pl.lit(0)]
        by_folds: dict[str, list[str]] = {}
        for name in self._averaged:
            value = column(name)
            if len(lacking := each.filter(value.is_null(), value.is_not_null().any().over(keys))):
                where = f"{plural(len(lacking), 'fold')}: {groups_text(lacking, predictions.keys.names)}"
                by_folds.setdefault(where, []).append(name)
        for where, names in by_folds.items():
            predictions.observer.warn(
                f"The mean of {listing(names)} leaves out what is undefined, in {where}."
            )
        for name in (name for name in self.folds if each[name].has_nulls()):
            predictions.observer.warn(
                f'Rows with no "{name}" count as a fold of their own. If they belong to none, leave them out '
                "with --where."
            )


def in_each_fold(top: object, top_per: Columns | None, folds: Sequence[str]) -> Columns | None:
    """Each fold has its own model, and so its own ranking."""
    return top_per if top is None else [*as_list(top_per), *folds]
