"""Everything that a report shows. Verbs compute it, from one reading of the rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from cutline.charts.theme import legible
from cutline.columns import CLASS
from cutline.errors import plural
from cutline.observer import Reading
from cutline.reporting.figures.checks import checks_of, fairness_of, impacts_of
from cutline.reporting.figures.decision import decide
from cutline.reporting.figures.models import (
    Leaderboard,
    Standing,
    calibration_of,
    class_leaderboard_of,
    comparisons_of,
    leaderboard_of,
    with_pick,
)
from cutline.reporting.figures.monitoring import Monitored
from cutline.reporting.figures.operations import Backtest, ReviewLoads, backtest_from, review_loads_of
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.figures.segments import (
    Classes,
    Segments,
    Trend,
    classes_of,
    segments_of,
    slices_of,
    trend_of,
)
from cutline.reporting.figures.sweeps import (
    MOST_SEGMENTS,
    Sweeps,
    class_sweeps_of,
    explorer_steps,
    histogram_of,
    most_picked,
    sweeps_of,
)
from cutline.verbs.mistakes import mistakes
from cutline.verbs.sharing import SharedRows, with_shared_rows
from cutline.wording import key_text

MOST_CALIBRATED_CLASSES = 12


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
    slices: pl.DataFrame | None
    checks: pl.DataFrame | None
    fairness: pl.DataFrame | None
    impacts: pl.DataFrame | None
    omissions: list[str]  # The rows that were read, and that a part of the page leaves out.
    mistakes: pl.DataFrame | None
    untried: list[str]  # The models that conditions were to be put to, and that have no held-out rows.
    calibration: pl.DataFrame | None = None
    histogram: pl.DataFrame | None = None  # A sweep at the edges of the score distribution's bars.
    classes: Classes | None = None
    monitored: Monitored | None = None
    review_loads: ReviewLoads | None = None
    backtest: Backtest | None = None

    @property
    def passed(self) -> bool:
        is_met = max(self.leaderboard.standing) == Standing.MET and not self.untried
        return is_met and (self.checks is None or bool(self.checks["passed"].all()))


def gather(plan: ReportPlan) -> ReportData:
    """Read the rows, and make every figure of the page."""
    gather_from = _gather_classes if plan.predictions.classes else _gather_two_class
    predictions = replace(plan.predictions, sides=plan.choice_plan.holdout if plan.choice_plan else None)
    return with_shared_rows(predictions, plan.policy, partial(gather_from, plan))


def _gather_two_class(plan: ReportPlan, all_rows: SharedRows) -> ReportData:
    plan = replace(plan, policy=all_rows.policy)
    decision = decide(plan, all_rows)
    rows = decision.rows
    if plan.goal and plan.goal.reads_load and rows.has_unlabelled():
        plan = replace(plan, spends_on_unlabelled=True)

    # The figures of whole models come together, so that one sorted copy of the rows serves them all.
    leaderboard = leaderboard_of(plan, decision)
    steps = explorer_steps(rows, plan.grid)
    calibration = calibration_of(plan, rows, leaderboard)
    comparisons = comparisons_of(plan, rows, leaderboard)
    leaderboard = with_pick(plan, rows, leaderboard, comparisons)

    segments = segments_of(plan, rows, leaderboard, most_picked(plan, leaderboard, steps))
    data = ReportData(
        plan=plan,
        reading=decision.reading,
        leaderboard=leaderboard,
        comparisons=comparisons,
        segments=segments,
        sweeps=sweeps_of(plan, rows, leaderboard, segments, steps),
        trend=trend_of(plan, rows, leaderboard),
        calibration=calibration,
        histogram=histogram_of(plan, rows, steps),
        slices=slices_of(plan, rows, leaderboard),
        checks=checks_of(plan, rows, leaderboard),
        fairness=fairness_of(plan, rows, leaderboard),
        impacts=impacts_of(plan, rows, leaderboard),
        omissions=_omissions(plan, rows, leaderboard, comparisons),
        mistakes=_mistakes(plan, rows, leaderboard),
        untried=decision.untried,
        review_loads=review_loads_of(plan, rows, leaderboard),
    )
    data = replace(data, backtest=backtest_from(plan, all_rows, data.trend))
    if plan.monitoring is None:
        return data
    return replace(data, monitored=plan.monitoring.tables(all_rows.predictions, leaderboard.policy))


def _gather_classes(plan: ReportPlan, all_rows: SharedRows) -> ReportData:
    decision = decide(plan, all_rows)
    rows = decision.rows
    leaderboard = class_leaderboard_of(plan, decision)
    classes = classes_of(plan, rows, leaderboard, decision.choice)
    comparisons = comparisons_of(plan, rows, leaderboard)
    leaderboard = with_pick(plan, rows, leaderboard, comparisons)
    # The averages of small groups often leave a class out, which is said once, for all rows.
    segments = segments_of(plan, rows.quietly(), leaderboard, MOST_SEGMENTS)
    calibration = calibration_of(plan, rows, leaderboard)
    if calibration is not None:
        worst_classes = classes.table[CLASS].head(MOST_CALIBRATED_CLASSES)
        calibration = calibration.filter(pl.col(CLASS).is_in(worst_classes.implode()))
    return ReportData(
        plan=plan,
        reading=decision.reading,
        leaderboard=leaderboard,
        comparisons=comparisons,
        segments=segments,
        sweeps=class_sweeps_of(plan, rows, leaderboard, classes, segments),
        calibration=calibration,
        trend=trend_of(plan, rows.quietly(), leaderboard),
        slices=slices_of(plan, rows, leaderboard),
        checks=checks_of(plan, rows, leaderboard),
        fairness=fairness_of(plan, rows, leaderboard),
        impacts=impacts_of(plan, rows, leaderboard),
        omissions=_omissions(plan, rows, leaderboard, comparisons),
        mistakes=_mistakes(plan, rows, leaderboard),
        untried=decision.untried,
        classes=classes,
    )


def _mistakes(plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard) -> pl.DataFrame | None:
    """The leader's, from a pass of their own."""
    limit = plan.options["mistakes"]
    if limit is None:
        return None
    table = rows.quietly().table(mistakes, threshold=leaderboard.policy, limit=limit)
    table = leaderboard.of_leader(table).drop(plan.models)
    return table.with_columns(pl.col(name).cast(dtype) for name, dtype in plan.layout.class_types.items())


def _omissions(
    plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard, comparisons: Mapping[str, pl.DataFrame]
) -> list[str]:
    """The rows that count in the page's figures, but that one part of it cannot use."""
    omissions = _unshared_cases(rows, leaderboard, comparisons)
    period = plan.predictions.keys.period
    if period is not None:
        sizes = rows.sizes([period.name])
        undated = int(sizes.rows[sizes.keys[period.name].is_null().to_numpy()].sum())
        if undated:
            omissions.append(f'{plural(undated, "row")} with no date in "{period.name}", from the trend')
    return omissions


def _unshared_cases(
    rows: SharedRows, leaderboard: Leaderboard, comparisons: Mapping[str, pl.DataFrame]
) -> list[str]:
    """A phrase for each pair of models whose paired tests leave some of their rows out."""
    paired = {baseline: tests for baseline, tests in comparisons.items() if tests["paired"].any()}
    if not paired:
        return []
    sizes = dict(zip(leaderboard.names, rows.sizes().rows.tolist(), strict=True))
    phrases: dict[frozenset[str], str] = {}
    for baseline, tests in paired.items():
        for model, shared in tests["model", "rows"].unique(maintain_order=True).rows():
            pair = (key_text(model), baseline)
            unshared = sum(sizes[name] - shared for name in pair)
            if unshared:
                names = " and ".join(map(legible, pair))
                phrase = f"{plural(unshared, 'row')} scored by only one of {names}, from their comparison"
                phrases.setdefault(frozenset(pair), phrase)
    return list(phrases.values())
