"""The trend under `--reference`: the table of `monitor`, at the page's thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import polars as pl

from cutline.columns import ALERT_COLUMNS, ROW_COST, TOTAL_OVER
from cutline.errors import ArgumentError, CutlineError
from cutline.expressions import Column, pieces_of
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import two_class_metrics
from cutline.inputs.opening import Input
from cutline.inputs.options import Missing
from cutline.inputs.roles import split_columns, why_absent
from cutline.inputs.threshold import at_threshold
from cutline.metrics.catalog import Catalog
from cutline.metrics.curve import curve_catalog
from cutline.policies.policy import Policy
from cutline.policies.positions import joined_by, positions
from cutline.spelling import flag_of, spell
from cutline.stats.inference import Level
from cutline.verbs.explain import explain
from cutline.verbs.monitor import monitor
from cutline.verbs.monitor.plan import Monitor


@dataclass(frozen=True)
class Monitored:
    # For each model and period; and for each segment, if those have their own thresholds.
    trend: pl.DataFrame
    alerts: pl.DataFrame  # Those of `monitor` for each segment, and those of the trend.
    keys: list[str]  # Of the alerts.
    causes: pl.DataFrame | None = None  # From `explain`, for each model.


@dataclass(frozen=True)
class MonitoringPlan:
    monitor: Monitor  # How the verb understands the options.
    options: Mapping[str, Any]  # For the verb, but for the threshold and the keys.
    missing: Missing  # As the user gave it.
    over: Sequence[Column]  # The columns among which a change is split.

    @classmethod
    def of(
        cls, predictions: BoundPredictions, source: Input, options: Mapping[str, Any]
    ) -> "MonitoringPlan | None":
        reference = options["reference"]
        tolerance = options["tolerance"]
        if reference is None:
            if tolerance is not None:
                raise ArgumentError(
                    f"{spell('--tolerance')} is for alerts, which need {spell('--reference')}."
                )
            return None
        _check_options(predictions, options)
        predictions, policy = at_threshold(predictions.with_keys(totals=False), options["threshold"])
        catalog = two_class_metrics(predictions, policy, curve_catalog(options))
        metrics = _estimable(pieces_of(options["metrics"]), catalog) or None
        level = Level.usual(options["interval"], options["interval_method"])
        plan = Monitor.of(predictions, policy, reference, source, options, metrics, level, tolerance)
        if isinstance(plan.reference, BoundPredictions):
            reference = plan.reference  # So that it is opened only once.
        verb_options = {
            "reference": reference,
            "metrics": plan.watch.metrics,
            **level.as_options,
            "tolerance": tolerance,
        }
        keys = predictions.keys
        over = split_columns(predictions.table, options["over"]) or [
            key.name for key in keys.segments if key is not keys.period
        ]
        return cls(plan, verb_options, predictions.missing, over)

    def tables(self, predictions: BoundPredictions, policy: Policy) -> Monitored:
        """From passes of their own, since `monitor` keeps the rows that have no label."""
        return replace(self._monitored(predictions, policy), causes=self._causes(predictions, policy))

    def _causes(self, predictions: BoundPredictions, policy: Policy) -> pl.DataFrame | None:
        """None where there is nothing to explain: a side may have no labels yet, or lack those columns."""
        metrics = [metric for metric in self.monitor.watch.metrics if not metric.statistics]
        # A segment that is not among those columns would be explained on its own.
        searched = {column for column in self.over if isinstance(column, str)}
        by = [name for name in predictions.keys.names if name in searched or name in policy.names]
        options = {name: self.options[name] for name in ("reference", "interval", "interval_method")}
        options |= {"threshold": policy, "metrics": metrics, "over": self.over, "by": by}
        try:
            return explain(cast(Input, predictions.quietly()), **options).collect() if metrics else None
        except CutlineError as error:
            predictions.observer.note(f"The page does not say why its figures changed. {error}")
            return None

    def _monitored(self, predictions: BoundPredictions, policy: Policy) -> Monitored:
        predictions = replace(predictions, missing=self.missing)
        keys = predictions.keys
        assert keys.period is not None
        pooled_names = keys.by([*policy.names, keys.period.name]).names
        trend = self._table(predictions, policy, pooled_names)
        if pooled_names == keys.names:
            return Monitored(trend, trend.drop_nulls("alert"), keys.names)

        # One segment's alert would be lost among all rows, and a small change in each shows only there.
        by_segment = self._table(predictions, policy, keys.names)
        totals = trend.with_columns(pl.lit(keys.total_over(pooled_names)).alias(TOTAL_OVER))
        alerts = pl.concat([by_segment, totals], how="diagonal_relaxed").drop_nulls("alert")
        models = by_segment.select(keys.model_names).unique(maintain_order=True)
        if keys.model:
            alerts = alerts.sort(pl.Series(positions(alerts, models)), maintain_order=True)
        first_alerts = joined_by(trend.drop(ALERT_COLUMNS), alerts, pooled_names, ALERT_COLUMNS)
        has_own = pl.col("alert").is_not_null()
        trend = trend.with_columns(
            pl.when(has_own).then(name).otherwise(first_alerts[name]) for name in ALERT_COLUMNS
        )
        return Monitored(trend, alerts, keys.names)

    def _table(self, predictions: BoundPredictions, policy: Policy, by: list[str]) -> pl.DataFrame:
        options = {**self.options, "threshold": policy, "by": by}
        return monitor(cast(Input, predictions), **options).collect()


def _check_options(predictions: BoundPredictions, options: Mapping[str, Any]) -> None:
    reference = spell("--reference")
    if predictions.classes is not None:
        raise ArgumentError(
            f"With many classes, {reference} is for monitor, or for a report with {spell('--top-class')}."
        )
    if predictions.keys.period is None:
        raise ArgumentError(f"{reference} is for the trend, which needs {spell('--time')}.")
    if moving := [name for name in ("top", "review", "review_top") if options[name]]:
        other = spell(flag_of(moving[0]))
        raise ArgumentError(f"{reference} follows one fixed threshold, so it does not go with {other}.")
    if not predictions.has_label_column:
        cause = why_absent(predictions.table, predictions.label)
        raise ArgumentError(f"{cause} A report needs some labels. Before any have come, use monitor.")


def _estimable(metrics: list[Column], catalog: Catalog) -> list[Column]:
    """A cost from columns cannot be estimated, and keeps its plain trend."""
    kept = []
    for name in metrics:
        if not any(ROW_COST in metric.reads() for metric in catalog.resolve(name)):
            kept.append(name)
    return kept


def on_labelled_rows(predictions: BoundPredictions) -> BoundPredictions:
    """For the rest of the page. The trend's own pass still refuses a row that lacks a score."""
    return replace(predictions, missing="drop", dropped_by=f"{spell('--reference')}, except from the trend")
