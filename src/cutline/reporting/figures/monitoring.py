"""The trend under `--reference`: the table of `monitor`, at the page's thresholds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from cutline.columns import ROW_COST
from cutline.engine.positions import joined_by
from cutline.errors import ArgumentError
from cutline.evaluation import Evaluation
from cutline.evaluation.lazy import conformed
from cutline.evaluation.tables import with_total_marks
from cutline.expressions import pieces_of
from cutline.inputs.absent_labels import why_absent
from cutline.inputs.job import Input, Job
from cutline.inputs.options import Missing
from cutline.inputs.threshold import at_threshold
from cutline.policies.policy import Policy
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
    def of(cls, job: Job, source: Input, options: Mapping[str, Any]) -> "MonitoringPlan | None":
        if options["reference"] is None:
            if options["tolerance"] is not None:
                raise ArgumentError("--tolerance is for alerts, which need --reference.")
            return None
        if job.period is None:
            raise ArgumentError("--reference is for the trend, which needs --time.")
        for name in (name for name in ("top", "review") if options[name]):
            raise ArgumentError(f"--reference follows one fixed threshold, so it does not go with --{name}.")
        if not job.binding.has_label_column:
            cause = why_absent(job.binding.table, job.binding.label)
            raise ArgumentError(f"{cause} A report needs some labels. Before any have come, use monitor.")
        job = at_threshold(job, options["threshold"])
        # A cost from columns cannot be estimated, and keeps its plain trend.
        metrics = [
            piece
            for piece in (() if job.classes else pieces_of(options["metrics"] or []))
            if not any(ROW_COST in metric.reads() for metric in job.two_class_metrics.resolve(piece))
        ]
        settings = metrics or None, Level.usual(options["interval"]), options["tolerance"]
        monitor = Monitor.of(replace(job, totals=False), options["reference"], source, options, *settings)
        return cls(monitor, job.binding.missing)

    def tables(self, job: Job, policy: Policy) -> Monitored:
        job = replace(job, binding=replace(job.binding, missing=self.missing), policy=policy, totals=False)
        assert job.period is not None
        pooled = job.by([*policy.names, job.period.name])
        trend = self._table(pooled)
        if pooled.names == job.names:
            return Monitored(trend, trend.drop_nulls("alert"), job.names)
        # One segment's alert would be lost among all rows, and a small change in each shows only there.
        parts = {tuple(job.names): self._table(job), tuple(pooled.names): trend}
        alerts = with_total_marks(job, parts).drop_nulls("alert")
        marks = joined_by(trend.drop("alert"), alerts, pooled.names, ["alert"])
        return Monitored(trend.with_columns(pl.coalesce("alert", marks["alert"])), alerts, job.names)

    def _table(self, job: Job) -> pl.DataFrame:
        return conformed(self.monitor.table(Evaluation(job)), job.schema(self.monitor.watch.columns(job)))


def on_labelled_rows(job: Job) -> Job:
    """For the rest of the page. The trend's own pass still refuses a row that lacks a score."""
    return replace(
        job, binding=replace(job.binding, missing="drop", dropped_by="--reference, except from the trend")
    )
