"""The page's first section: the figures at a glance, the goal and the prices, and then the decision."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from cutline.charts.theme import elided, legible
from cutline.columns import CELLS, CLASS, LOADS, REVIEW_THRESHOLD
from cutline.metrics.record import Metric, distinct
from cutline.policies.policy import DEFAULT_POLICY
from cutline.reporting.builder import PageBuilder, Values, display_name, one_line
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.models import Standing
from cutline.reporting.numbers import warranted
from cutline.wording import decimals_for, number

_LONGEST_CLASS_NAME = 24


def opening(report: ReportData, page: PageBuilder, topics: Mapping[str, Markup]) -> Markup:
    leaderboard = report.leaderboard
    standings = leaderboard.standing
    row = leaderboard.row()
    metrics = _glanced_metrics(report)
    is_infeasible = leaderboard.choice is not None and not leaderboard.choice["feasible"][leaderboard.leader]
    messages = report.plan.predictions.observer.said
    return page.render(
        "sections/opening.html",
        missed_count=len(standings) - standings.count(Standing.MET),
        is_close=leaderboard.contenders > 1 and standings.count(min(standings)) > 1,
        threshold=row["threshold"],
        review_threshold=row.get(REVIEW_THRESHOLD),
        is_default=leaderboard.policy is DEFAULT_POLICY or is_infeasible,
        misses_goal=standings[leaderboard.leader] != Standing.MET,
        extreme=leaderboard.extremes.get(leaderboard.leader),
        estimates=[_rounded({**row, **leaderboard.picked}, metric) for metric in metrics],
        has_intervals=any(row.get(f"{metric.name}_low") is not None for metric in metrics),
        worst_class=_worst_class(report),
        load=_load(report),
        checks=_checks(report),
        decision={topic: Markup(one_line(sentences)) for topic, sentences in topics.items()},
        warnings=[message for message, kind in messages.items() if kind == "warning"],
        definitions=page.explain([*_metrics_in_sentences(report), *metrics]),
    )


def _glanced_metrics(report: ReportData) -> list[Metric]:
    """The metrics that get a tile."""
    plan = report.plan
    costs = [
        metric
        for metric in (*plan.metrics, *plan.curve_metrics)
        if metric.canonical in ("cost", "micro_cost")
    ]
    metrics = distinct([report.leaderboard.headline, *costs, *map(plan.metric, plan.layout.at_a_glance)])
    row = report.leaderboard.row()
    return [metric for metric in metrics if row[metric.name] is not None]


def _metrics_in_sentences(report: ReportData) -> list[Metric]:
    plan = report.plan
    metrics = [report.leaderboard.headline]
    if plan.goal is not None:
        metrics += plan.goal.metrics
    metrics += map(plan.metric, plan.layout.in_sentences)
    if report.classes is not None:
        metrics.insert(0, report.classes.metrics[0])
    elif report.segments is not None:
        metrics.append(report.segments.ranked_by)
    return [metric for metric in metrics if metric.name not in ("threshold", *CELLS)]


def _rounded(row: Mapping[str, Any], metric: Metric) -> Values:
    """A row's figure and its interval, both rounded as the interval warrants."""
    value, interval = warranted(
        row[metric.name], row.get(f"{metric.name}_low"), row.get(f"{metric.name}_high")
    )
    return {"name": display_name(metric), "value": value, "interval": interval}


def _worst_class(report: ReportData) -> Values | None:
    if report.classes is None:
        return None
    ranked = report.classes.ranked()
    if ranked.is_empty():
        return None
    row = ranked.row(0, named=True)
    return _rounded(row, report.classes.metrics[0]) | {
        "class_name": elided(legible(row[CLASS]), _LONGEST_CLASS_NAME)
    }


def _load(report: ReportData) -> Values | None:
    """How many rows are flagged or reviewed, unless the headline already says so."""
    load = report.plan.layout.load
    if load is None or report.leaderboard.headline.canonical == "flagged":
        return None
    label, column = load
    row = report.leaderboard.row()
    if row[column] is None:
        return None
    most_decimals = 0 if row["tp"] + row["fp"] >= 100 else 2
    decimals = min(decimals_for(row[cell] for cell in CELLS), most_decimals)
    rows = sum(row[name] for name in LOADS)
    return {"label": label, "count": number(row[column], decimals), "rows": number(rows, decimals)}


def _checks(report: ReportData) -> Values | None:
    checks = report.checks
    if checks is None:
        return None
    skipped = len(checks.filter(status="skipped"))
    leader = report.leaderboard.names[report.leaderboard.leader]
    return {
        "made": len(checks) - skipped,
        "skipped": skipped,
        "failed": len(checks.filter(status="failed")),
        "passed": checks["passed"].all(),
        "model_count": checks["model"].n_unique(),
        "has_leader": checks["model"].eq(leader).any(),
    }
