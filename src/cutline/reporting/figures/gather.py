"""Everything that a report shows, gathered from one reading of the rows."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import CELLS, CLASS, working
from cutline.engine.batches import Batch
from cutline.engine.counting.bins import thresholds_of
from cutline.engine.counting.counts import CountSpec
from cutline.engine.curves.sorting import bytes_to_sort
from cutline.engine.positions import positions
from cutline.engine.reading.stored_counts import onto_grid
from cutline.evaluation import Evaluation, all_hashes
from cutline.evaluation.classes import ClassEvaluation
from cutline.metrics.record import distinct, with_metrics
from cutline.observer import Reading
from cutline.reporting.figures.classes import Classes, classes_of, decided, hold_classes
from cutline.reporting.figures.models import (
    Leaderboard,
    Standing,
    calibration_of,
    check_models,
    class_leaderboard_of,
    comparisons_of,
    leaderboard_of,
    with_pick,
)
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.figures.segments import (
    SEGMENT_NUMBER,
    Segments,
    Trend,
    checks_of,
    focus_of,
    segments_of,
    slices_of,
    trend_of,
)
from cutline.reporting.figures.steps import bar_edges, explorer_steps, with_cuts
from cutline.thresholds.policy import DEFAULT_THRESHOLD

# These bound the page's weight: the explorer holds every figure of every group at every step.
_MOST_FIGURES, _MOST_SEGMENTS, _FEWEST_SEGMENTS = 600_000, 50, 4
PLOTTED = ("precision", "recall", "fpr")
MODEL_NUMBER = working("model number")


@dataclass(frozen=True)
class Sweeps:
    """The explorer's figures, by `MODEL_NUMBER` and `SEGMENT_NUMBER`. The segment of all rows is −1."""

    steps: tuple[float, ...]
    table: pl.DataFrame
    cuts: dict[tuple[int, int], float]  # The threshold that was decided for each group that has one.
    plan: ReportPlan  # The one whose metrics these are.
    picker: str  # What the numbers stand for: `segment`, or with many classes `class`.
    labels: dict[int, str]
    left_out: int


@dataclass(frozen=True)
class ReportData:
    """With a holdout, all of it but the choice is of the held-out rows."""

    plan: ReportPlan
    reading: Reading
    leaderboard: Leaderboard
    comparisons: dict[str, pl.DataFrame]
    segments: Segments | None
    sweeps: Sweeps
    trend: Trend | None
    calibration: pl.DataFrame | None
    histogram: pl.DataFrame | None  # A sweep at the edges of the score distribution's bars.
    slices: pl.DataFrame | None
    checks: pl.DataFrame | None
    classes: Classes | None = None

    @property
    def passed(self) -> bool:
        return max(self.leaderboard.standing) < Standing.INFEASIBLE and (
            self.checks is None or bool(self.checks["passed"].all())
        )


def gather(plan: ReportPlan, whole: Evaluation) -> ReportData:
    if isinstance(whole, ClassEvaluation):
        return _gather_classes(plan, whole)
    job = plan.job
    choosing, held = plan.chooser.sides(whole) if plan.chooser else (whole, None)
    rows = held or whole
    rows.hold(*all_hashes(job), peak=_peak)
    reading = job.observer.reading
    assert reading is not None
    check_models(models := rows.by(()))
    leaderboard = leaderboard_of(plan, choosing.by(()), models)
    del choosing
    steps = [] if job.binding.hard else explorer_steps(models, plan.grid)
    most = _most_picked(plan, leaderboard, steps)
    calibration, comparisons = (
        calibration_of(plan, models, leaderboard),
        comparisons_of(plan, models, leaderboard),
    )
    leaderboard = with_pick(plan, models, leaderboard, comparisons)
    del models  # Its sorted copy of the rows makes room for those by segment.
    segments = segments_of(plan, rows, leaderboard, most)
    return ReportData(
        plan=plan,
        reading=reading,
        leaderboard=leaderboard,
        comparisons=comparisons,
        segments=segments,
        sweeps=_sweeps(plan, rows, leaderboard, segments, steps),
        trend=trend_of(plan, rows, leaderboard),
        calibration=calibration,
        histogram=_histogram(plan, rows.by(()), steps),
        slices=slices_of(plan, rows, leaderboard),
        checks=checks_of(plan, rows, leaderboard),
    )


def _gather_classes(plan: ReportPlan, whole: ClassEvaluation) -> ReportData:
    rows, choice = decided(plan, whole)
    hold_classes(rows, _peak)
    reading = plan.job.observer.reading
    assert reading is not None
    check_models(models := rows.by(()))
    leaderboard = class_leaderboard_of(plan, models, choice)
    classes = classes_of(plan, models, leaderboard, choice)
    comparisons = comparisons_of(plan, models, leaderboard)
    leaderboard = with_pick(plan, models, leaderboard, comparisons)
    # The averages of small groups often leave a class out, which is said once, for all rows.
    quiet = rows.quietly()
    return ReportData(
        plan=plan,
        reading=reading,
        leaderboard=leaderboard,
        comparisons=comparisons,
        segments=segments_of(plan, quiet, leaderboard, _MOST_SEGMENTS),
        sweeps=_class_sweeps(plan, models.at(per_class=True), leaderboard, classes),
        trend=trend_of(plan, quiet, leaderboard),
        calibration=None,
        histogram=None,
        slices=slices_of(plan, rows, leaderboard),
        checks=checks_of(plan, rows, leaderboard),
        classes=classes,
    )


def _most_picked(
    plan: ReportPlan, leaderboard: Leaderboard, steps: list[float], most: int = _MOST_SEGMENTS
) -> int:
    """How many segments or classes the explorer has room for."""
    each = len(leaderboard.names) * (len(steps) + 1) * (len(CELLS) + len(PLOTTED) + len(plan.metrics))
    return int(np.clip(_MOST_FIGURES // each, _FEWEST_SEGMENTS, most))


def _class_sweeps(plan: ReportPlan, rows: Evaluation, leaderboard: Leaderboard, classes: Classes) -> Sweeps:
    """Every model at every step, for each class or else for the worst. The very worst comes first."""
    own, binding, size = plan.per_class, plan.job.binding, len(classes.table)
    assert own is not None
    steps = [] if binding.hard else explorer_steps(rows, plan.grid)
    labels = dict(classes.table["_number", CLASS].head(_most_picked(own, leaderboard, steps, size)).rows())
    keys = rows.counts(CountSpec())[0].groups.keys
    thresholds = thresholds_of(leaderboard.policy, keys)[:, 0].reshape(-1, size)
    cuts = {
        (m, k): float(row[k]) for m, row in enumerate(thresholds) for k in labels if not math.isnan(row[k])
    }
    grid = (DEFAULT_THRESHOLD,) if binding.hard else with_cuts(steps, cuts.values(), binding.rule)
    model, place = np.divmod(np.arange(len(keys)).repeat(len(grid)), size)
    table = rows.sweep(grid, []).with_columns(**{MODEL_NUMBER: model, SEGMENT_NUMBER: place})
    table = table.filter(pl.col(SEGMENT_NUMBER).is_in(list(labels)))
    metrics = distinct([*own.metrics, *map(own.metric, PLOTTED)])
    return Sweeps(grid, with_metrics(table, metrics), cuts, own, CLASS, labels, size - len(labels))


def _peak(batch: Batch) -> float:
    return 2 * bytes_to_sort(batch)


def _sweeps(
    plan: ReportPlan,
    rows: Evaluation,
    leaderboard: Leaderboard,
    segments: Segments | None,
    steps: list[float],
) -> Sweeps:
    """Every model at every step, on all its rows and on each segment that is shown."""
    views = [rows.by(())]
    if segments is not None:
        every = rows.by(plan.segments)
        views.insert(0, every.only(np.isin(every.groups().merged(plan.segments)[1], list(segments.labels))))
    numbers, cuts = [], dict[tuple[int, int], float]()
    for view in views:
        keys = view.groups().keys
        model = positions(keys, leaderboard.figures.select(plan.models))
        segment = positions(keys, segments.keys) if segments and view.job.segments else np.full(len(keys), -1)
        numbers.append((model, segment))
        decided = zip(
            model.tolist(),
            segment.tolist(),
            thresholds_of(leaderboard.policy, keys)[:, 0].tolist(),
            strict=True,
        )
        cuts |= {(m, s): threshold for m, s, threshold in decided if not math.isnan(threshold)}
    binding = plan.job.binding
    grid = (DEFAULT_THRESHOLD,) if binding.hard else with_cuts(steps, cuts.values(), binding.rule)
    metrics = distinct([*plan.metrics, focus_of(plan, leaderboard), *map(plan.metric, PLOTTED)])
    tables = [
        with_metrics(view.sweep(grid, []), metrics).with_columns(
            **{MODEL_NUMBER: model.repeat(len(grid)), SEGMENT_NUMBER: segment.repeat(len(grid))}
        )
        for view, (model, segment) in zip(views, numbers, strict=True)
    ]
    labels, left_out = (segments.labels, segments.total - len(segments.labels)) if segments else ({}, 0)
    table = pl.concat(tables, how="diagonal_relaxed")
    return Sweeps(grid, table, cuts, plan, "segment", {-1: "All rows", **labels}, left_out)


def _histogram(plan: ReportPlan, models: Evaluation, steps: list[float]) -> pl.DataFrame | None:
    spanning = steps if plan.grid == "auto" else explorer_steps(models, "auto")
    if len(edges := onto_grid(plan.job.binding.grid, bar_edges(spanning))) < 2:
        return None
    return models.sweep(edges, []).select(*plan.models, "threshold", *CELLS)
