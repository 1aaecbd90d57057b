"""The explorer's figures: every model at every step, on all rows and on some segments or classes."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.charts.labels import legible
from cutline.columns import CELLS, CLASS, REVIEW_THRESHOLD, working
from cutline.engine.counting.bins import thresholds_of
from cutline.engine.positions import positions
from cutline.engine.sums import CountSpec
from cutline.evaluation.loads import with_loads
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.sweeps import sweep_table
from cutline.metrics.record import Array, Metric, distinct, with_metrics
from cutline.policies.policy import DEFAULT_THRESHOLD, Policy
from cutline.reporting.figures.classes import Classes
from cutline.reporting.figures.models import Leaderboard
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.figures.segments import SEGMENT_NUMBER, Segments, focus_of
from cutline.reporting.figures.steps import explorer_steps, with_cuts

# These bound the page's weight: the explorer holds every figure of every group at every step.
_MOST_FIGURES, MOST_SEGMENTS, _FEWEST_SEGMENTS = 600_000, 50, 4
PLOTTED = ("precision", "recall", "fpr")
MODEL_NUMBER = working("model number")
ALL_ROWS = -1  # In place of a segment's number.


@dataclass(frozen=True)
class Sweeps:
    """The tables are by `MODEL_NUMBER` and `SEGMENT_NUMBER`."""

    steps: tuple[float, ...]
    table: pl.DataFrame
    cuts: dict[tuple[int, int], float]  # The threshold that was decided for each group that has one.
    # Where a group has none, as all rows have none under thresholds by segment: each group as decided.
    decided: pl.DataFrame | None
    plan: ReportPlan  # The one whose metrics these are.
    picker: str  # What the numbers stand for: `segment`, or with many classes `class`.
    labels: dict[int, str]
    left_out: int


@dataclass(frozen=True)
class _View:
    """Groups of rows, with each one's numbers and decided threshold."""

    rows: Evaluation
    model: Array
    segment: Array
    cuts: Array  # NaN for none.

    def counted(self, thresholds: tuple[float, ...] | Policy, metrics: list[Metric]) -> pl.DataFrame:
        each = 1 if isinstance(thresholds, Policy) else len(thresholds)
        numbers = {MODEL_NUMBER: self.model.repeat(each), SEGMENT_NUMBER: self.segment.repeat(each)}
        return with_loads(sweep_table(self.rows, thresholds, metrics)).with_columns(**numbers)


def most_picked(
    plan: ReportPlan, leaderboard: Leaderboard, steps: list[float], most: int = MOST_SEGMENTS
) -> int:
    """How many segments or classes the explorer has room for."""
    each = len(leaderboard.names) * (len(steps) + 1) * (len(CELLS) + len(PLOTTED) + len(plan.metrics))
    return int(np.clip(_MOST_FIGURES // each, _FEWEST_SEGMENTS, most))


def sweeps_of(
    plan: ReportPlan,
    rows: Evaluation,
    leaderboard: Leaderboard,
    segments: Segments | None,
    steps: list[float],
) -> Sweeps:
    def view(own: Evaluation) -> _View:
        keys = own.groups().keys
        model = positions(keys, leaderboard.figures.select(plan.models))
        is_split = segments and own.predictions.keys.segments
        segment = positions(keys, segments.keys) if segments and is_split else np.full(len(model), ALL_ROWS)
        cuts = thresholds_of(leaderboard.policy, keys)[:, -1]
        return _View(own, model, segment, cuts * np.nan if policy.top else cuts)  # No threshold splits a tie.

    policy, plain = leaderboard.policy, plan.without_review
    if policy.has_review:
        policy = replace(policy, table=policy.table.drop(REVIEW_THRESHOLD))

    views, labels = [], {ALL_ROWS: "All rows"}
    if segments is not None:
        every = rows.by(plan.segments)
        views.append(view(every.only(np.isin(every.groups().merged(plan.segments)[1], segments.explored))))
        labels |= {number: segments.labels[number] for number in segments.explored}
    metrics = [*plain.metrics, focus_of(plain, leaderboard)]
    left_out = segments.total - len(segments.explored) if segments else 0
    found = _swept(plain, [*views, view(rows.by(()))], policy, steps, metrics, list(labels))
    return Sweeps(*found, plain, "segment", labels, left_out)


def class_sweeps_of(plan: ReportPlan, rows: Evaluation, leaderboard: Leaderboard, classes: Classes) -> Sweeps:
    """For each class, or else for the worst. The very worst comes first."""
    own, size = plan.per_class, len(classes.table)
    assert own is not None
    steps = [] if plan.predictions.hard else explorer_steps(rows, plan.grid)
    shown = classes.table["_number", CLASS].head(most_picked(own, leaderboard, steps, size))
    labels = {number: legible(name) for number, name in shown.rows()}
    keys = rows.sums(CountSpec())[0].groups.keys
    view = _View(rows, *np.divmod(np.arange(len(keys)), size), thresholds_of(leaderboard.policy, keys)[:, 0])
    found = _swept(own, [view], leaderboard.policy, steps, own.metrics, list(labels))
    return Sweeps(*found, own, CLASS, labels, size - len(labels))


def _swept(
    plan: ReportPlan,
    views: list[_View],
    policy: Policy,
    steps: list[float],
    metrics: list[Metric],
    kept: list[int],
) -> tuple[tuple[float, ...], pl.DataFrame, dict[tuple[int, int], float], pl.DataFrame | None]:
    """The first four fields of `Sweeps`, for the segments or classes of these numbers."""
    binding, wanted = plan.predictions, set(kept)
    every = {
        (model, segment): cut
        for view in views
        for model, segment, cut in zip(
            view.model.tolist(), view.segment.tolist(), view.cuts.tolist(), strict=True
        )
        if segment in wanted
    }
    cuts = {group: cut for group, cut in every.items() if not math.isnan(cut)}
    grid = (DEFAULT_THRESHOLD,) if binding.hard else with_cuts(steps, cuts.values(), binding.rule)

    def table(thresholds: tuple[float, ...] | Policy) -> pl.DataFrame:
        shown = distinct([*metrics, *map(plan.metric, PLOTTED)])
        counts = pl.concat([view.counted(thresholds, shown) for view in views], how="diagonal_relaxed")
        return with_metrics(counts.filter(pl.col(SEGMENT_NUMBER).is_in(kept)), shown)

    return grid, table(grid), cuts, None if binding.hard or len(cuts) == len(every) else table(policy)
