"""What a report is asked for. Everything that can be wrong with the options is found before a row is read."""

from dataclasses import dataclass, replace
from typing import Any

from cutline.analysis import measures
from cutline.analysis.calibration import Calibration
from cutline.analysis.check import Gate
from cutline.analysis.choose import Chooser, Goal
from cutline.analysis.compare import every_metric, needs_cut
from cutline.analysis.cuts import Threshold, resolve_cut
from cutline.analysis.draws import Level
from cutline.analysis.pricing import catalog_of
from cutline.analysis.slices import SliceSearch
from cutline.analysis.summary import Summary
from cutline.analysis.tables import MetricTable
from cutline.catalog import Metric
from cutline.counting.bins import Bins
from cutline.counting.grids import Grid, Quantiles, Thresholds, parse_grid
from cutline.counting.job import Job
from cutline.errors import ArgumentError
from cutline.expressions import Column, Columns, as_list

SMALL_ROWS = 30
MOST_STEPS = 1001
_MEASURES = ("roc_auc", "average_precision", "brier", "log_loss")


@dataclass(frozen=True)
class Asked:
    """The report's own options, as `report` documents them."""

    threshold: Threshold | None
    maximize: Column | None
    minimize: Column | None
    require: Columns | None
    holdout: Column | None
    confidence: float | None
    check: Columns | None
    baseline: str | None
    metrics: Columns | None
    thresholds: Thresholds | None
    over: Columns | None
    depth: int | None
    alpha: float | None
    min_rows: int | None
    interval: float | None
    max_fpr: float | None
    bins: int | str | None
    title: str | None

    def given(self, *names: str) -> dict[str, Any]:
        """Those of these options that were set. The verbs keep their own defaults for the others."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


@dataclass(frozen=True)
class Brief:
    """The options, resolved against the table."""

    asked: Asked
    job: Job  # With every key: the model, the segments and the period.
    period: str | None
    cut: Bins  # The given or default threshold.
    level: Level
    metrics: list[Metric]  # At a threshold.
    measures: list[Metric]  # Over all thresholds.
    preferred: list[Metric]  # Those that the user named and by which groups of any size can be ranked.
    chooser: Chooser | None
    gate: Gate | None
    search: SliceSearch | None
    grid: Grid

    @classmethod
    def of(cls, job: Job, asked: Asked, *, timed: str | None) -> "Brief":
        job, cut = resolve_cut(job, asked.threshold)
        whole, job = job, replace(job, totals=False)
        level = Level(0.95 if asked.interval is None else asked.interval)
        catalog = every_metric(job)
        named = [] if asked.metrics is None else catalog.resolve(asked.metrics)
        named = [m for m in named if m.name not in catalog.columns and m.canonical not in measures.COUNTS]
        chooser, conditions = _chooser(job.pooled(), asked), as_list(asked.check)
        if chooser is None:
            conditions += as_list(asked.require)
        at_cut = list(filter(needs_cut, named)) or catalog_of(job).resolve(None)
        at_cut += list(filter(None, [catalog.find("cost")]))
        if chooser is not None:
            at_cut += chooser.shown.metrics
        overall = [m for m in named if not needs_cut(m)]
        overall = [] if job.binding.hard else distinct(overall or measures.CATALOG.resolve(_MEASURES))
        brief = cls(
            asked=asked,
            job=job,
            period=timed,
            cut=cut,
            level=level,
            metrics=distinct(at_cut),
            measures=overall,
            preferred=[m for m in named if m.best and m.canonical != "cost"],
            chooser=chooser,
            gate=_gate(whole, conditions, cut, asked) if conditions else None,
            search=_search(job, asked, timed),
            grid=_grid(job, asked.thresholds),
        )
        brief._check_plans()
        return brief

    @property
    def models(self) -> list[str]:
        """The key of the models, if there is one."""
        return self.job.pooled().names

    @property
    def segments(self) -> list[str]:
        return [key.name for key in self.job.segments if key.name != self.period]

    @property
    def min_rows(self) -> int:
        return SMALL_ROWS if self.asked.min_rows is None else self.asked.min_rows

    @property
    def level_text(self) -> str:
        return f"{self.level.value * 100:g}%"

    @property
    def goal(self) -> Goal | None:
        return self.chooser.goal if self.chooser else None

    @property
    def settings(self) -> dict[str, Any]:
        return measure_settings(self.asked)

    def metric(self, name: str) -> Metric:
        """A metric of either kind, under the name by which the user asked for it, if they did."""
        own = (metric for metric in (*self.metrics, *self.measures) if metric.canonical == name)
        return next(own, None) or every_metric(self.job).one(name, "--metrics")

    def _check_plans(self) -> None:
        job = self.job
        job.schema({"rows": job.count_type, **MetricTable(job, self.metrics, self.level).columns()})
        if self.measures:
            job.schema(Summary(job, self.measures, self.level, **self.settings).columns())
        if self.asked.bins is not None:
            Calibration.of(job, self.asked.bins)
        if self.asked.baseline is not None and job.model is None:
            raise ArgumentError("--baseline needs several models: name --model, or give --score for each.")


def distinct(metrics: list[Metric]) -> list[Metric]:
    """Each name once, where it first comes."""
    first = {metric.name: metric for metric in reversed(metrics)}
    return [first[name] for name in dict.fromkeys(metric.name for metric in metrics)]


def measure_settings(asked: Asked) -> dict[str, Any]:
    """What `summary` takes. Its bins are always even."""
    even = {"bins": int(str(asked.bins))} if str(asked.bins).isdecimal() else {}
    return asked.given("max_fpr") | even


def _chooser(job: Job, asked: Asked) -> Chooser | None:
    """Costs alone are a goal, as they are for `choose`, unless the threshold is given."""
    stated = list(asked.given("maximize", "minimize", "holdout", "confidence"))
    if stated and asked.threshold is not None:
        raise ArgumentError(f"Give --threshold or --{stated[0]}, not both: a goal chooses the threshold.")
    is_priced = catalog_of(job).find("cost") is not None and not job.binding.hard
    if not stated and not (is_priced and asked.threshold is None):
        return None
    goal = Goal.of(job, asked.maximize, asked.minimize, asked.require, asked.confidence)
    return Chooser.of(job, goal, [], asked.holdout)


def _gate(job: Job, conditions: list[Column], cut: Bins, asked: Asked) -> Gate:
    settings = asked.given("interval", "min_rows") | measure_settings(asked)
    try:
        return Gate.of(job, conditions, cut, **settings)
    except ArgumentError:
        # A gate refuses a baseline that no condition uses, but here it also serves the comparison.
        if asked.baseline is None:
            raise
    return Gate.of(job, conditions, cut, baseline=asked.baseline, **settings)


def _search(job: Job, asked: Asked, timed: str | None) -> SliceSearch | None:
    """Without `over`, several segment keys are searched, since the table shows only their full crossing."""
    keys = [key.name for key in job.segments if key.name != timed]
    if asked.over is None and (len(keys) < 2 or job.binding.stored is not None):
        return None
    settings = asked.given("depth", "alpha", "interval")
    settings["min_rows"] = asked.min_rows or SMALL_ROWS
    return SliceSearch.of(job, keys if asked.over is None else asked.over, **settings)


def _grid(job: Job, thresholds: Thresholds | None) -> Grid:
    grid = parse_grid("auto" if thresholds is None else thresholds)
    if grid != "auto":
        job.needs_scores("--thresholds")
    if grid == "all" or (grid.count if isinstance(grid, Quantiles) else len(grid)) > MOST_STEPS:
        raise ArgumentError(
            f"A report's explorer takes up to {MOST_STEPS:,} thresholds. Use a grid such as quantiles:200."
        )
    return grid
