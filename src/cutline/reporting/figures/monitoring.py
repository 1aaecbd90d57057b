"""The trend under `--reference`: the table of `monitor`, at the page's thresholds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from cutline.columns import ROW_COST
from cutline.engine.positions import joined_by
from cutline.errors import ArgumentError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import conformed
from cutline.evaluation.totals import with_total_marks
from cutline.expressions import pieces_of
from cutline.inputs.absent_labels import why_absent
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import two_class_metrics
from cutline.inputs.opening import Input
from cutline.inputs.options import Missing
from cutline.inputs.threshold import at_threshold
from cutline.metrics.curve import curve_catalog
from cutline.policies.policy import Policy
from cutline.spelling import spell
from cutline.stats.draws import Level
from cutline.verbs.monitor.plan import Monitor


@dataclass(frozen=True)
class Monitored:
    # For each model and period; and for each segment, if those have their own thresholds.
    trend: pl.DataFrame
    alerts: pl.DataFrame  # Those of `monitor` for each segment, and those of the trend.
    keys: list[str]  # Of the alerts.


@dataclass(frozen=True)
class MonitoringPlan:
    monitor: Monitor
    missing: Missing  # As the user gave it.

    @classmethod
    def of(
        cls, predictions: BoundPredictions, source: Input, options: Mapping[str, Any]
    ) -> "MonitoringPlan | None":
        if options["reference"] is None:
            if options["tolerance"] is not None:
                raise ArgumentError("--tolerance is for alerts, which need --reference.")
            return None
        if predictions.keys.period is None:
            raise ArgumentError("--reference is for the trend, which needs --time.")
        for name in (name for name in ("top", "review") if options[name]):
            raise ArgumentError(f"--reference follows one fixed threshold, so it does not go with --{name}.")
        if not predictions.has_label_column:
            cause = why_absent(predictions.table, predictions.label)
            raise ArgumentError(f"{cause} A report needs some labels. Before any have come, use monitor.")
        predictions, policy = at_threshold(predictions, options["threshold"])
        # A cost from columns cannot be estimated, and keeps its plain trend.
        metrics = [
            piece
            for piece in (() if predictions.classes else pieces_of(options["metrics"] or []))
            if not any(
                ROW_COST in metric.reads()
                for metric in two_class_metrics(predictions, policy, curve_catalog(options)).resolve(piece)
            )
        ]
        settings = metrics or None, Level.usual(options["interval"]), options["tolerance"]
        monitor = Monitor.of(
            predictions.with_keys(totals=False), policy, options["reference"], source, options, *settings
        )
        return cls(monitor, predictions.missing)

    def tables(self, predictions: BoundPredictions, policy: Policy) -> Monitored:
        predictions = replace(predictions.with_keys(totals=False), missing=self.missing)
        assert predictions.keys.period is not None
        pooled = predictions.by([*policy.names, predictions.keys.period.name])
        trend = self._table(pooled, policy)
        if pooled.keys.names == predictions.keys.names:
            return Monitored(trend, trend.drop_nulls("alert"), predictions.keys.names)
        # One segment's alert would be lost among all rows, and a small change in each shows only there.
        parts = {
            tuple(predictions.keys.names): self._table(predictions, policy),
            tuple(pooled.keys.names): trend,
        }
        alerts = with_total_marks(predictions.keys, parts).drop_nulls("alert")
        marks = joined_by(trend.drop("alert"), alerts, pooled.keys.names, ["alert"])
        return Monitored(
            trend.with_columns(pl.coalesce("alert", marks["alert"])), alerts, predictions.keys.names
        )

    def _table(self, predictions: BoundPredictions, policy: Policy) -> pl.DataFrame:
        return conformed(
            self.monitor.table(Evaluation(predictions, policy)),
            predictions.schema(self.monitor.watch.columns(predictions)),
        )


def on_labelled_rows(predictions: BoundPredictions) -> BoundPredictions:
    """For the rest of the page. The trend's own pass still refuses a row that lacks a score."""
    return replace(
        predictions,
        missing="drop",
        dropped_by=f"{spell('--reference')}, except from the trend",
    )
