"""`--folds`: each metric's mean and spread over the folds of a cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from cutline.columns import CELLS, FOLDS, REVIEW_THRESHOLD, SPREAD, UNLABELLED
from cutline.engine.groups import key_order
from cutline.errors import ArgumentError, listing, plural
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.evaluation.tables import metric_table
from cutline.expressions import Columns, as_list
from cutline.expressions.terms import column
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import usual_curve_metrics
from cutline.inputs.keys import bind_columns, plain_key
from cutline.metrics.record import Metric, with_metrics
from cutline.metrics.threshold import or_worst
from cutline.policies.policy import Policy
from cutline.spelling import spell
from cutline.stats.inference import Level
from cutline.wording import groups_text


def with_folds(
    predictions: BoundPredictions, folds: Columns | None, level: Level | None
) -> tuple[BoundPredictions, list[str]]:
    """The predictions with the folds as further keys, and the names of those keys."""
    table = predictions.table
    columns = [str(folds)] if isinstance(folds, int) else as_list(folds)
    if any(isinstance(name, str) and name.isdecimal() and not table.has(name) for name in columns):
        raise ArgumentError(
            f"{spell('--folds')} takes the column that holds each row's fold, not the number of folds."
        )
    keys = [plain_key(table, role) for role in bind_columns(table, columns, "--folds")]
    if keys and level:
        raise ArgumentError(
            f"Give {spell('--folds')} or {spell('--interval')}, not both: folds share their training rows, "
            f"so their spread gives no valid interval. Without {spell('--folds')}, the interval is that of "
            "all rows together."
        )
    names = list(dict.fromkeys(key.name for key in keys))
    duplicates = [name for name in names if name in predictions.keys.names]
    if duplicates:
        raise ArgumentError(
            f'"{duplicates[0]}" is both a key and {spell("--folds")}. '
            f"Keep the key for a row for each fold, or {spell('--folds')} for their mean."
        )
    return predictions.with_segments(keys), names


@dataclass(frozen=True)
class OverFolds:
    """Makes a table of metrics by fold into one with a single row for all the folds of each group."""

    folds: list[str]
    metrics: Sequence[Metric]
    columns: Schema  # Those of the table by fold, after its keys.
    table: Callable[[Evaluation], pl.DataFrame]

    def lazily(self, predictions: BoundPredictions, policy: Policy) -> pl.LazyFrame:
        """The verb's result, from predictions that have the folds among their keys."""
        new_columns = {FOLDS, *(name + SPREAD for name in self._averaged)}
        clashes = [name for name in self.columns if name in new_columns]
        if clashes:
            raise ArgumentError(
                f'{spell("--folds")} makes a column "{clashes[0]}". Give that metric another name with AS.'
            )
        predictions.schema(self.columns)  # Refuses folds that are named like a result column.
        names = [name for name in predictions.keys.names if name not in self.folds]
        totals = predictions.keys.totals
        types = pl.DataFrame(schema=self.columns).select(**self._aggregations()).schema

        def compute(by_fold: Evaluation) -> pl.DataFrame:
            groups = by_fold.by(names, totals=totals)
            return groups.with_totals(lambda grouping: self._over_folds(by_fold, grouping))

        return deferred(predictions, compute, predictions.by(names, totals=totals).schema(types), policy)

    @property
    def _averaged(self) -> list[str]:
        """The metrics that get a mean and a spread. The others are counts, such as `rows`."""
        return [metric.name for metric in self.metrics if metric.interval]

    def _aggregations(self) -> dict[str, pl.Expr]:
        """Counts add up, and a threshold stays where the folds share it. A bound's mean bounds the mean."""
        counts = [*CELLS, *(metric.name for metric in self.metrics if not metric.interval)]
        fold_count = pl.len().cast(pl.Int64)
        aggregations: dict[str, pl.Expr] = {}
        for name in self.columns:
            value = column(name)
            if name in ("threshold", REVIEW_THRESHOLD):
                aggregations[name] = pl.when(value.n_unique() == 1).then(value.first())
                continue
            if name not in CELLS:  # The number of folds stands before the first metric.
                aggregations.setdefault(FOLDS, fold_count)
            if name in counts:
                aggregations[name] = value.sum()
            else:
                aggregations[name] = value.cast(pl.Float64).mean().fill_nan(None)
            if name in self._averaged:
                aggregations[name + SPREAD] = value.cast(pl.Float64).std().fill_nan(None)
        aggregations.setdefault(FOLDS, fold_count)
        return aggregations

    def _over_folds(self, by_fold: Evaluation, grouping: Evaluation) -> pl.DataFrame:
        """The rows of the segments, or those of one kind of total."""
        predictions = by_fold.predictions
        names = grouping.keys.names
        is_total = len(names) + len(self.folds) < len(by_fold.keys.names)
        fold_rows = self.table(by_fold.by([*names, *self.folds]) if is_total else by_fold)
        fold_rows = with_metrics(
            fold_rows, [or_worst(metric) for metric in self.metrics if metric.reads_counts]
        )
        if not is_total:
            self._warn_of_gaps(predictions, fold_rows)

        if names:
            table = fold_rows.group_by(map(column, names)).agg(**self._aggregations())
            order = [expr for name in names for expr in key_order(table[name])]
            table = table.sort(order, nulls_last=True)
        else:
            table = fold_rows.select(**self._aggregations())
        has_segments = len(by_fold.keys.segments) > len(self.folds)
        if predictions.leaves_rows_out and has_segments:
            sizes = metric_table(grouping, [usual_curve_metrics().entries["rows"]])
            table = table.with_columns(sizes[UNLABELLED])
        return table

    def _warn_of_gaps(self, predictions: BoundPredictions, fold_rows: pl.DataFrame) -> None:
        """Of metrics that only some folds of a group define, and of rows that have no fold."""
        names = predictions.keys.names
        group = [column(name) for name in names if name not in self.folds] or [pl.lit(0)]
        metrics_by_place: dict[str, list[str]] = {}
        for name in self._averaged:
            value = column(name)
            undefined = fold_rows.filter(value.is_null(), value.is_not_null().any().over(group))
            if len(undefined):
                place = f"{plural(len(undefined), 'fold')}: {groups_text(undefined, names)}"
                metrics_by_place.setdefault(place, []).append(name)
        for place, metrics in metrics_by_place.items():
            predictions.observer.warn(
                f"The mean of {listing(metrics)} leaves out what is undefined, in {place}."
            )
        for name in self.folds:
            if fold_rows[name].has_nulls():
                predictions.observer.warn(
                    f'Rows with no "{name}" count as a fold of their own. If they belong to none, leave them '
                    f"out with {spell('--where')}."
                )
