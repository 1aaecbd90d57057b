"""`compare`: whether each model differs from the baseline by more than chance."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import polars as pl

from cutline.analysis import measures
from cutline.analysis.cuts import Threshold, resolve_cut
from cutline.analysis.differences import Difference, at_the_cut, over_all_thresholds
from cutline.analysis.draws import Level
from cutline.analysis.pairing import CASE, Panel, hashes_of, load_cases
from cutline.analysis.pricing import catalog_of
from cutline.analysis.significance import holm
from cutline.analysis.summary import Summary
from cutline.analysis.tables import MetricTable
from cutline.catalog import CELLS, Catalog, Metric
from cutline.counting.bins import Bins
from cutline.counting.job import Input, Job, Options, Schema, make_job
from cutline.counting.rows import Rows
from cutline.counting.totals import with_totals
from cutline.errors import ArgumentError, listing
from cutline.expressions import Columns

UNDECIDED = "not distinguishable"
_FIGURES = (
    "value",
    "baseline_value",
    "difference",
    "difference_low",
    "difference_high",
    "p_value",
    "p_adjusted",
)


def compare(
    predictions: Input,
    *,
    baseline: str,
    metrics: Columns | None = None,
    threshold: Threshold | None = None,
    interval: float = 0.95,
    max_fpr: float = 0.1,
    bins: int = 10,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """One row for each other model, segment and metric: its difference from the baseline, and a test of it.

    Rows are paired in a wide table, or by `id`. `p_adjusted` is Holm's over the whole table, and `verdict`
    says `better`, `worse` or `not distinguishable` by it.

    Args:
        baseline: The name of the model to beat.
        metrics: Of `sweep` or `summary`. Default: roc_auc, average_precision and the sweep's defaults.
        threshold: As for `matrix`, so each model may have its own.
        interval: The level of the intervals, and of the verdicts.
        max_fpr, bins, options: As for `summary`.
    """
    job, cut = resolve_cut(make_job(predictions, options), threshold)
    asked = every_metric(job).resolve(metrics)
    plan = Comparison(job, str(baseline), asked, cut, Level(interval), max_fpr, bins)
    return job.defer(plan.run, plan.columns())


def every_metric(job: Job) -> Catalog:
    """The metrics at a threshold together with the measures over all thresholds."""
    at_cut = catalog_of(job)
    if job.binding.hard:
        return replace(
            at_cut, hints={**at_cut.hints, **dict.fromkeys(measures.CATALOG.entries, _NEEDS_SCORES)}
        )
    entries = at_cut.entries | {n: m for n, m in measures.CATALOG.entries.items() if n not in at_cut.entries}
    return replace(
        at_cut, elsewhere="", entries=entries, defaults=("roc_auc", "average_precision", *at_cut.defaults)
    )


_NEEDS_SCORES = "Measures over all thresholds need scores, and --predicted gives only classes. Use --score."


def needs_cut(metric: Metric) -> bool:
    """Whether it is a metric at a threshold."""
    return bool(metric.reads() & {"threshold", *CELLS})


@dataclass(frozen=True)
class Comparison:
    """Which differences are wanted of a job."""

    job: Job
    baseline: str
    metrics: list[Metric]
    cut: Bins
    level: Level
    max_fpr: float = 0.1
    bins: int = 10
    models: Collection[str] = ()  # Those to compare with the baseline, if not all.

    def __post_init__(self) -> None:
        self.job.needs_rows("A test against --baseline")
        if self.job.model is None:
            raise ArgumentError("--baseline needs several models: name --model, or give --score for each.")
        self.job.reserve(self.metrics, *CELLS, "threshold")
        if not self._compared:
            raise ArgumentError(
                "--metrics names nothing to compare. rows and positives only describe the cases."
            )
        if skipped := [metric.name for metric in self.metrics if metric not in self._compared]:
            self.job.observer.note(f"Not tested, since they only describe the cases: {listing(skipped)}.")
        for metric in filter(needs_cut, self.metrics):
            if not all(needs_cut(used) for used in metric.uses):
                raise ArgumentError(
                    f'"{metric.name}" mixes metrics at a threshold with others. Test them apart.'
                )

    @property
    def _compared(self) -> list[Metric]:
        return [metric for metric in self.metrics if metric.canonical not in measures.COUNTS]

    def columns(self) -> Schema:
        names = {"baseline": pl.String, "metric": pl.String, "rows": pl.Int64}
        return {**names, **dict.fromkeys(_FIGURES, pl.Float64), "paired": pl.Boolean, "verdict": pl.String}

    def run(self) -> pl.DataFrame:
        if hashes_of(self.job) is None:
            self.job.observer.warn(
                "The comparison is unpaired. If the models scored the same cases, name them with --id: "
                "a paired test sees smaller differences."
            )
        return self.table(load_cases(self.job))

    def table(self, rows: Rows) -> pl.DataFrame:
        """The result for the rows of `load_cases`. Any loaded rows will do where models cannot be paired."""
        table = with_totals(self.job, rows, self._unadjusted)
        table = table.with_columns(p_adjusted=pl.Series(holm(table["p_value"].to_numpy()), nan_to_null=True))
        rises, best = pl.col("difference") > 0, pl.col("_best")
        verdict = (
            pl.when(pl.col("p_adjusted").is_null()).then(None)
            .when(pl.col("p_adjusted") >= 1 - self.level.value).then(pl.lit(UNDECIDED))
            .when(best.is_null()).then(pl.when(rises).then(pl.lit("higher")).otherwise(pl.lit("lower")))
            .when(rises == (best == "high")).then(pl.lit("better"))
            .otherwise(pl.lit("worse"))
        )  # fmt: skip
        return table.with_columns(verdict=verdict)

    def _unadjusted(self, rows: Rows) -> pl.DataFrame:
        panel = Panel.of(rows, self.baseline)
        others = [model for model in range(len(panel.models)) if model != panel.baseline]
        others = [model for model in others if not self.models or panel.models[model] in self.models]
        if CASE not in rows.data.extras or (panel.check_cases(self.job, others) and not self.models):
            return self._differences(panel, others)
        return pl.concat(self._differences(panel.only(model), [model]) for model in others)

    def _differences(self, panel: Panel, models: list[int]) -> pl.DataFrame:
        found: dict[str, Difference] = {}
        metrics = self._compared
        if at_cut := list(filter(needs_cut, metrics)):
            found |= at_the_cut(panel, MetricTable(self.job, at_cut, self.level), self.cut)
        if overall := [metric for metric in metrics if not needs_cut(metric)]:
            found |= over_all_thresholds(
                panel, Summary(self.job, overall, self.level, self.max_fpr, self.bins)
            )
        rows = panel.rows
        groups = rows.groups().described().with_row_index("_group").with_columns(
            baseline=pl.lit(self.baseline),
            rows=np.bincount(rows.data.group, minlength=rows.size()),
            paired=CASE in rows.data.extras,
        )  # fmt: skip
        tables = [
            groups.with_columns(metric=pl.lit(metric.name), _best=pl.lit(metric.best, pl.String)).hstack(
                pl.DataFrame(found[metric.name].columns(self.level, np.ptp(metric.range)), nan_to_null=True)
            )
            for metric in metrics
        ]
        table = pl.concat(tables).filter((pl.col("_group") // panel.segments).is_in(models))
        return table.sort("_group", maintain_order=True)
