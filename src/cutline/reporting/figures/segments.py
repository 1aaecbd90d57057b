"""The figures by segment, by period and by slice."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.charts.labels import group_label
from cutline.columns import ENDS, POSITIVE, working
from cutline.engine.positions import positions
from cutline.engine.sums import CountSpec
from cutline.errors import plural
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.tables import metric_table
from cutline.expressions import column
from cutline.metrics.record import Array, Metric, distinct
from cutline.policies.policy import DEFAULT_POLICY
from cutline.reporting.figures.models import Leaderboard, Standing
from cutline.reporting.figures.plan import ReportPlan, is_of_counts
from cutline.reporting.tables import MOST_ROWS

SMALL_CLASS = 10
MOST_PERIODS = 200
ROWS = CountSpec((), ("rows",))  # By class, whatever their weights.
SEGMENT_NUMBER = working("segment number")


@dataclass(frozen=True)
class Segments:
    """The segments that the page shows. Each is known by its number among all the sorted segments."""

    keys: pl.DataFrame  # Of all segments, sorted.
    labels: dict[int, str]  # In sorted order.
    explored: list[int]  # The worst and the largest, for which the explorer has room.
    ranked_by: Metric
    metrics: list[Metric]
    # The leader's, worst first, with `_number`, `_rows` and `_positives`. `_small` is a reason, or null.
    table: pl.DataFrame
    scored: int  # How many have rows of the leader.
    alike: bool  # Whether all segments that can be judged have the same value.
    judged: int  # How many segments are not small and have a value.

    @property
    def total(self) -> int:
        return len(self.keys)


def focus_of(plan: ReportPlan, leaderboard: Leaderboard) -> Metric:
    """The metric at a threshold by which segments, slices and periods are told apart."""
    named = (metric for metric in plan.preferred if is_of_counts(metric))
    # An average over the classes is unsteady in a small segment.
    many = plan.predictions.classes
    found = "overall_recall" if plan.policy.has_review else "recall"
    usual = [found, "specificity"] if many is None else ["micro_f1"] * many.multilabel + ["accuracy"]
    candidates = [*named, *map(plan.metric, usual)]
    return next(metric for metric in candidates if leaderboard.row()[metric.name] is not None)


def _ranked_by(plan: ReportPlan, leaderboard: Leaderboard) -> Metric:
    """A threshold that nobody chose says little of a segment, so then it is the ranking that counts."""
    undecided = leaderboard.policy is DEFAULT_POLICY or min(leaderboard.standing) == Standing.INFEASIBLE
    wanted = plan.preferred[0].canonical == "roc_auc" if plan.preferred else undecided
    wanted = wanted and plan.per_class is None
    if wanted and not plan.predictions.hard and leaderboard.row()[plan.metric("roc_auc").name] is not None:
        return plan.metric("roc_auc")
    return focus_of(plan, leaderboard)


def segments_of(plan: ReportPlan, rows: Evaluation, leaderboard: Leaderboard, most: int) -> Segments | None:
    """The explorer gets `most` segments, and the table the worst others too. Only those get intervals."""
    if not (names := plan.segments):
        return None
    every, ranked_by, policy = rows.by(names), _ranked_by(plan, leaderboard), leaderboard.policy
    (counts,) = every.sums(ROWS)
    totals = counts.by(names)
    own = every.only(
        positions(counts.groups.keys, leaderboard.figures.select(plan.models)) == leaderboard.leader
    )
    general = ["precision", "recall", *([] if plan.predictions.hard else ["roc_auc"])]
    general += ["flag_rate", "fpr"] * bool(plan.options["fairness"])  # The other rates behind the gaps.
    general = ["f1"] if plan.per_class else general
    metrics = distinct([ranked_by, *map(plan.metric, general)])
    overall = [metric.name for metric in metrics if not is_of_counts(metric)]
    table = metric_table(own, metrics, plan.level, policy=policy, estimated=overall)
    numbers, sizes = positions(table, totals.groups.keys), own.sums(ROWS)[0].array("rows", POSITIVE)
    value = table[ranked_by.name].cast(pl.Float64).to_numpy() * (1 if ranked_by.best == "high" else -1)
    lack = _lack(sizes, ranked_by, plan.min_rows)
    judged = lack.is_null().to_numpy() & ~np.isnan(value)

    worst = numbers[np.lexsort((value, ~judged))].tolist()
    largest = np.argsort(-totals.array("rows"), kind="stable")
    explored = list(dict.fromkeys([*worst[: most // 2], *largest[:most].tolist()]))[:most]
    listed = list(dict.fromkeys([*np.intersect1d(explored, numbers).tolist(), *worst]))[:MOST_ROWS]
    flagging = [metric for metric in metrics if is_of_counts(metric)]
    shown = metric_table(own.only(np.isin(numbers, listed)), flagging, plan.level, policy=policy)
    ends = shown.select(column(m.name + end) for m in flagging for end in ENDS)
    table = table.drop(own.predictions.keys.names).with_columns(
        _number=numbers, _rows=sizes.sum(axis=1), _positives=sizes[:, 1], _small=lack, _merit=value
    )
    table = table.join(
        ends.with_columns(_number=positions(shown, totals.groups.keys)), "_number", maintain_order="left"
    )
    return Segments(
        keys=totals.groups.keys,
        labels={
            number: group_label(totals.groups.keys.row(number, named=True), names)
            for number in sorted({*explored, *listed})
        },
        explored=sorted(explored),
        scored=len(numbers),
        ranked_by=ranked_by,
        metrics=metrics,
        table=table.sort("_merit", maintain_order=True),  # NaN, for undefined, sorts last.
        alike=len(np.unique(value[judged])) == 1,
        judged=int(judged.sum()),
    )


def _lack(sizes: Array, metric: Metric, min_rows: int) -> pl.Series:
    """What makes each segment small: too few rows, or too few of a class that the metric depends on."""
    used = np.array(
        [metric.needs_curve or not metric.reads().isdisjoint(cells) for cells in (("fp", "tn"), ("tp", "fn"))]
    )
    scarce = (sizes < SMALL_CLASS) & used & sizes.any(axis=0)

    def lack(counts: list[int], is_scarce: list[bool]) -> str | None:
        if sum(counts) < min_rows:
            return too_few(sum(counts), "row")
        few = (too_few(counts[k], noun) for k, noun in ((1, "positive"), (0, "negative")) if is_scarce[k])
        return next(few, None)

    return pl.Series(list(map(lack, sizes.tolist(), scarce.tolist())), dtype=pl.String)


def too_few(count: int, noun: str) -> str:
    return f"only {plural(count, noun)}" if count else f"no {noun}s"


@dataclass(frozen=True)
class Trend:
    table: pl.DataFrame
    metrics: list[Metric]
    periods: int  # In the data. The table holds the latest of them.


def trend_of(plan: ReportPlan, rows: Evaluation, leaderboard: Leaderboard) -> Trend | None:
    if plan.predictions.keys.period is None:
        return None
    by_period = rows.by([plan.predictions.keys.period.name])
    periods, period_of = by_period.groups().merged([plan.predictions.keys.period.name])
    if (dated := periods.keys.to_series().count()) < 2:  # Rows with no date sort last.
        return None
    metrics = distinct([focus_of(plan, leaderboard), plan.metric("f1" if plan.per_class else "precision")])
    metrics = [metric for metric in metrics if leaderboard.figures[metric.name].is_not_null().any()]
    latest = by_period.only((period_of >= dated - MOST_PERIODS) & (period_of < dated))
    return Trend(metric_table(latest, metrics, plan.level, policy=leaderboard.policy), metrics, dated)


def slices_of(plan: ReportPlan, rows: Evaluation, leaderboard: Leaderboard) -> pl.DataFrame | None:
    """The leader's slices."""
    if plan.search is None:
        return None
    found = replace(plan.search, metrics=[focus_of(plan, leaderboard)]).table(rows.by(()), leaderboard.policy)
    leader = leaderboard.row().get("model")
    return found.filter(column("model").eq_missing(leader)) if plan.models else found
