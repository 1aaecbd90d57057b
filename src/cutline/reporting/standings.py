"""Each model over all its rows: its threshold, its measures, and how it stands to the others."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from cutline.analysis.calibration import Calibration
from cutline.analysis.choose import Chooser, Goal
from cutline.analysis.compare import Comparison, needs_cut
from cutline.analysis.cuts import DEFAULT_THRESHOLD, resolve_cut
from cutline.analysis.pairing import hashes_of, load_cases
from cutline.analysis.pricing import catalog_of
from cutline.analysis.summary import Summary
from cutline.analysis.tables import MetricTable
from cutline.catalog import CELLS, PROBABILITIES, Metric, with_metrics
from cutline.counting.bins import Bins
from cutline.counting.confusion import ROW_COST
from cutline.errors import DataError
from cutline.reporting.brief import Brief, distinct
from cutline.reporting.sources import Source, varies_within
from cutline.wording import key_text

MOST_MODELS = 100

# What the page's sentences and tables use, whichever metrics were asked for.
_ALWAYS = ("accuracy", "balanced_accuracy", "majority_accuracy", "precision", "recall", "specificity")
_RARE_SCORES = 0.3  # Scores that all lie below this would fill only three of ten even bins.


@dataclass(frozen=True)
class Standings:
    """Frames of a row for each model, all in the same order."""

    names: list[str]  # One empty name, where the table has no models.
    choice: pl.DataFrame | None
    cut: Bins
    figures: pl.DataFrame  # The counts and metrics at the cut, and the measures, with intervals.
    trivial: pl.DataFrame | None  # The cost of flagging nothing, and everything.
    headline: Metric
    ranking: list[int]  # The models' numbers, best first.

    @property
    def leader(self) -> int:
        return self.ranking[0]

    @property
    def by_segment(self) -> bool:
        """Whether each segment has a threshold of its own."""
        return varies_within(self.cut, self.figures[["model"] if self.names[0] else []])

    def row(self, model: int | None = None) -> dict[str, Any]:
        return self.figures.row(self.leader if model is None else model, named=True)


def standings_of(brief: Brief, source: Source) -> Standings:
    if (models := len(source.numbered(brief.models)[0])) > MOST_MODELS:
        raise DataError(
            f"A report takes up to {MOST_MODELS} models, and there are {models:,}. "
            "Rank them with `cutline summary`, and keep the best with --where."
        )
    choice = _choice(brief, source)
    cut = _cut(brief, source, choice)
    metrics = distinct([*brief.metrics, *_objective(brief), *map(brief.metric, _ALWAYS)])
    figures = source.table(brief.models, cut, metrics, brief.level)
    if not brief.job.binding.hard:
        measures = distinct([*brief.measures, brief.metric("roc_auc")])
        found = Summary(brief.job.pooled(), measures, brief.level, **brief.settings).table(source.pooled)
        figures = figures.hstack(found.drop(figures.columns, strict=False))
    names = [key_text(name) for name in figures["model"]] if brief.models else [""]
    feasible = np.ones(len(names), bool) if choice is None else choice["feasible"].to_numpy()
    headline = _headline(brief, figures, any_feasible=bool(feasible.any()))
    merit = figures[headline.name].cast(pl.Float64).to_numpy() * (1 if headline.best == "high" else -1)
    ranking = np.lexsort((-np.nan_to_num(merit, nan=-np.inf), ~feasible)).tolist()
    return Standings(names, choice, cut, figures, _trivial_costs(brief, source), headline, ranking)


def _choice(brief: Brief, source: Source) -> pl.DataFrame | None:
    if (chooser := brief.chooser) is None:
        return None
    if chooser.holdout is None:
        return chooser.table(source.pooled)
    chosen = chooser.run()
    if len(chosen) < source.pooled.size():
        raise DataError(
            "A model has rows only in the holdout. Change --holdout, or leave it out with --where."
        )
    return chosen


def _cut(brief: Brief, source: Source, choice: pl.DataFrame | None) -> Bins:
    """The thresholds as chosen or given, in a form that also serves some of the models without the others."""
    keys, job = source.numbered(brief.models)[0], brief.job.pooled()
    if choice is not None:
        thresholds = choice["threshold"].fill_null(DEFAULT_THRESHOLD).to_numpy()
    elif keys.width and brief.asked.threshold is not None and not varies_within(brief.cut, keys):
        thresholds = np.broadcast_to(brief.cut.thresholds(keys).ravel(), len(keys))
    else:
        return brief.cut
    decided = {**keys.to_dict(), "feasible": True, "threshold": thresholds, "rule": job.binding.rule}
    return resolve_cut(job, pl.DataFrame(decided))[1]


def _objective(brief: Brief) -> list[Metric]:
    """The goal's objective, in the goal's direction. Thresholds of different models do not compare."""
    if (goal := brief.goal) is None or goal.objective.name == "threshold":
        return []
    name = f"{goal.objective.name} count" if goal.objective.name in CELLS else goal.objective.name
    return [replace(goal.objective, name=name, best="high" if goal.sign > 0 else "low")]


def _headline(brief: Brief, figures: pl.DataFrame, *, any_feasible: bool) -> Metric:
    """The first of the goal, the cost and some general measures by which these models can be ranked."""
    candidates = [*_objective(brief), *filter(None, [catalog_of(brief.job).find("cost")])]
    if not same_size(figures):
        # A total favours whichever model scored fewer rows.
        candidates = [metric for metric in candidates if _is_rate(metric, figures)]
    general = ["balanced_accuracy" if brief.job.binding.hard else "roc_auc", "accuracy"]
    candidates = [*(candidates if any_feasible else []), *map(brief.metric, general)]
    return next(metric for metric in candidates if figures[metric.name].is_not_null().any())


def same_size(figures: pl.DataFrame) -> bool:
    """Whether every model scored as many rows, by weight."""
    sizes = figures.select(pl.sum_horizontal(CELLS)).to_series().to_numpy()
    return bool(np.allclose(sizes, sizes[0], rtol=1e-9, atol=0))


def _is_rate(metric: Metric, figures: pl.DataFrame) -> bool:
    """Whether twice the rows would leave it as it is."""
    sums = [name for name in (*CELLS, ROW_COST) if name in figures.columns]
    doubled = with_metrics(figures.with_columns(pl.col(sums) * 2), [metric])
    before, after = (frame[metric.name].cast(pl.Float64).to_numpy() for frame in (figures, doubled))
    return bool(np.allclose(before, after, rtol=1e-9, atol=0, equal_nan=True))


def _trivial_costs(brief: Brief, source: Source) -> pl.DataFrame | None:
    if (cost := catalog_of(brief.job).find("cost")) is None:
        return None
    plan = Chooser(MetricTable(brief.job.pooled(), [cost]), Goal(cost, -1, [], []))
    return pl.DataFrame(plan.alternatives(source.pooled))


def comparisons_of(brief: Brief, source: Source, standings: Standings) -> dict[str, pl.DataFrame]:
    """The tables of `compare` against the leader, and then against the baseline if that is another model."""
    general = [] if brief.job.binding.hard else ["roc_auc"]
    metrics = distinct([standings.headline, *map(brief.metric, [*general, "precision", "recall"])])
    if standings.by_segment:  # `compare` takes one threshold for each of its groups.
        metrics = [metric for metric in metrics if not needs_cut(metric)]
    testable = len(standings.names) > 1 and brief.job.binding.stored is None
    baselines = [standings.names[standings.leader]] if testable else []
    baselines += [] if brief.asked.baseline is None else [str(brief.asked.baseline)]
    job = brief.job.pooled()
    plans = [Comparison(job, name, metrics, standings.cut, brief.level) for name in dict.fromkeys(baselines)]
    if not plans or hashes_of(job) is None:
        return {plan.baseline: plan.table(source.pooled) for plan in plans}
    try:
        cases = load_cases(job)
        return {plan.baseline: plan.table(cases) for plan in plans}
    except DataError:
        if not brief.job.segments:
            raise
    cases = load_cases(brief.job).rolled(job.names)  # An id need only be unique within its segment.
    return {plan.baseline: plan.table(cases) for plan in plans}


def calibration_of(brief: Brief, source: Source, standings: Standings) -> pl.DataFrame | None:
    """The reliability table of the models whose scores are probabilities."""
    probable = standings.figures[PROBABILITIES]
    if brief.job.binding.hard or not probable.any():
        return None
    even = probable.all() and source.rows.data.score.max() > _RARE_SCORES
    plan = Calibration.of(brief.job.pooled(), brief.asked.bins or (10 if even else "quantiles:10"))
    table = replace(plan, level=brief.level).table(source.pooled).filter(PROBABILITIES)
    return table[[*brief.models, *plan.columns()]]
