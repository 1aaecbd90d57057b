"""Everything that a report shows, gathered from one reading of the rows."""

from dataclasses import dataclass, replace

import polars as pl

from cutline.columns import CELLS
from cutline.engine.batches import Batch
from cutline.engine.curves.sorting import bytes_to_sort
from cutline.engine.reading.stored_counts import onto_grid
from cutline.evaluation.comparing import all_hashes
from cutline.evaluation.loads import has_unlabelled
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import evaluate
from cutline.evaluation.sweeps import sweep_table
from cutline.observer import Reading
from cutline.reporting.figures.checks import checks_of, fairness_of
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
from cutline.reporting.figures.monitoring import Monitored
from cutline.reporting.figures.omissions import omissions_of
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.figures.segments import (
    Segments,
    Trend,
    segments_of,
    slices_of,
    trend_of,
)
from cutline.reporting.figures.steps import bar_edges, explorer_steps
from cutline.reporting.figures.sweeps import MOST_SEGMENTS, Sweeps, class_sweeps_of, most_picked, sweeps_of
from cutline.wording import key_text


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
    fairness: pl.DataFrame | None
    omissions: list[str]  # The rows that were read, and that a part of the page leaves out.
    mistakes: pl.DataFrame | None
    untried: list[str]  # The models that conditions were to be put to, and that have no held-out rows.
    classes: Classes | None = None
    monitored: Monitored | None = None

    @property
    def passed(self) -> bool:
        is_met = max(self.leaderboard.standing) == Standing.MET and not self.untried
        return is_met and (self.checks is None or bool(self.checks["passed"].all()))


def gather(plan: ReportPlan) -> ReportData:
    return evaluate(plan.predictions, lambda whole: _gather(plan, whole), plan.policy)


def _gather(plan: ReportPlan, whole: Evaluation) -> ReportData:
    if whole.predictions.classes:
        return _gather_classes(plan, whole)
    plan = replace(plan, policy=whole.policy)  # `--top` has its cuts by now.
    predictions = plan.predictions
    choosing, held = plan.chooser.sides(whole) if plan.chooser else (whole, None)
    rows = held or whole
    rows.rows(*all_hashes(predictions), peak=_peak)
    reading = predictions.observer.reading
    assert reading is not None
    if plan.goal and plan.goal.reads_load and has_unlabelled(predictions, rows.groups()):
        plan = replace(plan, spends_on_unlabelled=True)
    check_models(models := rows.by(()))
    leaderboard = leaderboard_of(plan, choosing.by(()), models)
    untried = _untried(plan, choosing, models)
    del choosing
    steps = [] if predictions.hard else explorer_steps(models, plan.grid)
    most = most_picked(plan, leaderboard, steps)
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
        sweeps=sweeps_of(plan, rows, leaderboard, segments, steps),
        trend=trend_of(plan, rows, leaderboard),
        calibration=calibration,
        histogram=_histogram(plan, rows.by(()), steps),
        slices=slices_of(plan, rows, leaderboard),
        checks=checks_of(plan, rows, leaderboard),
        fairness=fairness_of(plan, rows, leaderboard),
        omissions=omissions_of(plan, rows, leaderboard, comparisons),
        mistakes=_mistakes(plan, rows, leaderboard),
        untried=untried,
        monitored=plan.monitoring.tables(whole.predictions, leaderboard.policy) if plan.monitoring else None,
    )


def _gather_classes(plan: ReportPlan, whole: Evaluation) -> ReportData:
    choosing, held = plan.chooser.sides(whole.by_class(True)) if plan.chooser else (whole, None)
    rows, choice = decided(plan, whole, choosing, held)
    hold_classes(rows, _peak)
    reading = plan.predictions.observer.reading
    assert reading is not None
    check_models(models := rows.by(()))
    untried = _untried(plan, choosing, models)
    del choosing, held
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
        segments=segments_of(plan, quiet, leaderboard, MOST_SEGMENTS),
        sweeps=class_sweeps_of(plan, models.by_class(True), leaderboard, classes),
        trend=trend_of(plan, quiet, leaderboard),
        calibration=None,
        histogram=None,
        slices=slices_of(plan, rows, leaderboard),
        checks=checks_of(plan, rows, leaderboard),
        fairness=fairness_of(plan, rows, leaderboard),
        omissions=omissions_of(plan, rows, leaderboard, comparisons),
        mistakes=_mistakes(plan, rows, leaderboard),
        untried=untried,
        classes=classes,
    )


def _untried(plan: ReportPlan, choosing: Evaluation, models: Evaluation) -> list[str]:
    if plan.chooser is None or not plan.has_holdout or not plan.models:
        return []
    known, shown = (set(map(key_text, rows.groups().keys["model"])) for rows in (choosing, models))
    if plan.chooser.is_gated:
        return sorted(known - shown)
    return sorted((known - shown) & set(plan.gate.candidates or known)) if plan.gate else []


def _peak(batch: Batch) -> float:
    return 2 * bytes_to_sort(batch)


def _histogram(plan: ReportPlan, models: Evaluation, steps: list[float]) -> pl.DataFrame | None:
    spanning = steps if plan.grid == "auto" else explorer_steps(models, "auto")
    if len(edges := onto_grid(plan.predictions.grid, bar_edges(spanning))) < 2:
        return None
    return sweep_table(models, edges, []).select(*plan.models, "threshold", *CELLS)


def _mistakes(plan: ReportPlan, rows: Evaluation, leaderboard: Leaderboard) -> pl.DataFrame | None:
    """The leader's, from a pass of their own."""
    if plan.mistakes is None:
        return None
    predictions = rows.root.predictions.by_class(True).quietly()
    table = plan.mistakes.table(Evaluation(predictions), leaderboard.policy)[plan.mistakes.schema.names()]
    return (
        table.filter(pl.col("model").eq_missing(leaderboard.row()["model"])).drop("model")
        if predictions.keys.model
        else table
    )
