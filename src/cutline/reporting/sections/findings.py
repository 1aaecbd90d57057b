"""The decision's topics on what goes wrong: the weakest groups, the widest gap, failed checks and alerts."""

from collections.abc import Mapping
from typing import Any

import polars as pl
from markupsafe import Markup

from cutline.charts.theme import group_label, legible
from cutline.columns import ACTUAL, CLASS, PREDICTED
from cutline.expressions.terms import column
from cutline.inputs.class_binding import ManyClasses
from cutline.reporting.builder import MOST_NAMED, PageBuilder, Values, display_name, stated_estimate
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.segments import SMALL_CLASS, Classes, Segments
from cutline.reporting.numbers import interval_text
from cutline.reporting.sections.groups import impact_labels, measure_name
from cutline.reporting.sections.operations import newest_alerts, period_name
from cutline.results.blocks import most_confused, never_checked, wants_of_evidence
from cutline.verbs.adverse_impact import RATIO, REFERENCE_GROUP
from cutline.wording import decimals_for, number

_MANY_SEGMENTS = 20  # The worst of so many owes some of its gap to chance.


def worst_classes(classes: Classes, many: ManyClasses | None, page: PageBuilder) -> Markup:
    ranked = classes.ranked()
    metric = classes.metrics[0]

    def class_figure(row: Mapping[str, Any]) -> Values:
        return {
            "name": legible(row[CLASS]),
            "value": number(row[metric.name]),
            "interval": interval_text(row, metric.name),
        }

    below_best = ranked.filter(pl.col("_merit") < pl.col("_merit").max())
    worst = below_best.head(min(MOST_NAMED, len(ranked) // 2))
    are_alike = ranked["_merit"].n_unique() == 1
    leaves_small_out = len(ranked) > 0 and ranked["_small"].count() == 0
    return page.render(
        "decision/worst_classes.html",
        metric=display_name(metric),
        class_count=len(classes.table),
        ranked_count=len(ranked),
        are_alike=are_alike,
        worst=[class_figure(row) for row in worst.iter_rows(named=True)],
        best=class_figure(ranked.row(-1, named=True)) if len(ranked) else None,
        unjudged_count=classes.table["_small"].count() if leaves_small_out else 0,
        fewest_cases=SMALL_CLASS,
        ignored=[legible(many.known.names[place]) for place in many.ignored] if many else [],
    )


def confused_pairs(classes: Classes, page: PageBuilder) -> Markup | None:
    if classes.pairs is None:
        return None
    decimals = decimals_for(classes.pairs["count"])
    pairs = [
        {
            "actual": legible(row[ACTUAL]),
            "predicted": legible(row[PREDICTED]),
            "count": number(row["count"], decimals),
            "share": f"{row['share']:.1%}",
        }
        for row in most_confused(classes.pairs).head(MOST_NAMED).iter_rows(named=True)
    ]
    return page.render("decision/confused.html", pairs=pairs)


def weakest_groups(report: ReportData, page: PageBuilder) -> Markup | None:
    """The weakest segment, and the slice that adds the most errors unless it is that same segment."""
    segments = report.segments
    if segments is None and report.slices is None:
        return None
    overview = None
    weakest = None
    small = None
    weakest_row = None
    if segments is not None and segments.total > 1:
        defined = segments.table.filter(pl.col("_merit").is_not_nan())
        judged = defined.filter(pl.col("_small").is_null())
        overview = {
            "metric": display_name(segments.ranked_by),
            "judged": segments.judged,
            "all_are_judged": segments.judged == segments.total,
            "are_many": segments.judged >= _MANY_SEGMENTS,
            "worst_value": judged[segments.ranked_by.name].first(),
        }
        if segments.judged > 1 and not segments.alike:
            weakest_row = judged.row(0, named=True)
            weakest = _segment(report, segments, weakest_row)
            weakest["is_tied"] = judged["_merit"][1:].eq(weakest_row["_merit"]).any()
        elif segments.judged and defined["_merit"][0] < judged["_merit"][0]:
            small = _segment(report, segments, defined.row(0, named=True))
    return page.render(
        "decision/weakest.html",
        segments=overview,
        weakest=weakest,
        small=small,
        slice=_worst_slice(report, weakest_row),
    )


def _segment(report: ReportData, segments: Segments, row: Mapping[str, Any]) -> Values:
    metric = segments.ranked_by
    overall = report.leaderboard.row()[metric.name]
    low = row[f"{metric.name}_low"]
    high = row[f"{metric.name}_high"]
    return {
        "label": segments.labels[row["_number"]],
        "lack": row["_small"],
        "estimate": stated_estimate(row, metric, report.plan.level_text),
        "overall": overall,
        "may_be_chance": low is not None and high is not None and low <= overall <= high,
    }


def _worst_slice(report: ReportData, named_segment: Mapping[str, Any] | None) -> Values | None:
    """None if it has the same size and value as the segment that is already named."""
    if report.slices is None or report.slices.is_empty():
        return None
    row = report.slices.row(0, named=True)
    name = row["metric"]
    if named_segment is not None:
        has_same_value = number(named_segment.get(name)) == number(row[name])
        if has_same_value and named_segment["_rows"] == row["rows"]:
            return None
    return {
        "condition": row["slice"],
        "metric": display_name(report.plan.metric(name)),
        "value": row[name],
        "rest": row[f"{name}_rest"],
    }


def widest_gap(report: ReportData, page: PageBuilder) -> Markup | None:
    if report.fairness is None:
        return None
    gaps = report.fairness.filter(model=report.leaderboard.leader)
    defined = gaps.filter(pl.col("difference").is_not_null(), pl.col("groups") > 1)
    widest = None
    if not defined.is_empty():
        row = defined.sort("difference", descending=True, maintain_order=True).row(0, named=True)
        widest = {
            "measure": measure_name(row["measure"]),
            "class_name": legible(row[CLASS]) if CLASS in row else None,
            "difference": row["difference"],
            "interval": interval_text(row, "difference"),
            "lowest": legible(row["lowest"]),
            "highest": legible(row["highest"]),
            "may_be_chance": row["difference_low"] == 0,
        }
    return page.render(
        "decision/fairness.html",
        widest=widest,
        gap_count=len(gaps),
        defined_count=len(defined),
        undefined_count=len(gaps) - len(defined),
    )


def lowest_impact(report: ReportData, page: PageBuilder) -> Markup | None:
    if report.impacts is None:
        return None
    row = report.impacts.row(0, named=True)
    return page.render(
        "decision/impact.html",
        ratio=row[RATIO],
        interval=interval_text(row, RATIO),
        group=impact_labels(report)[0],
        reference=legible(row[REFERENCE_GROUP]),
    )


def failed_checks(report: ReportData, page: PageBuilder) -> Markup | None:
    checks = report.checks
    if checks is None:
        return None
    made = checks.filter(pl.col("status") != "skipped")
    failed = checks.filter(status="failed")

    unchecked = None
    never_made = checks.filter(status="skipped", passed=False)
    if not never_made.is_empty():
        models = [legible(name) for name in never_made["model"].unique(maintain_order=True)]
        unchecked = {"reason": never_checked(checks), "models": models}

    # A reason that many groups share is told once.
    is_new = pl.col("why_failed").is_null() | pl.struct("model", "why_failed").is_first_distinct()
    failures = failed.filter(is_new).head(MOST_NAMED).to_dicts()
    leaders_checks = made.filter(model=report.leaderboard.names[report.leaderboard.leader])

    wanting = failed.with_columns(model="group").drop_nulls("rows_needed").head(1)
    wanting_keys = ["model"] if any(wanting["group"]) else []
    return page.render(
        "decision/checks.html",
        unchecked=unchecked,
        made_count=len(made),
        skipped_count=len(checks) - len(made),
        failed_count=len(failed),
        failures=failures,
        unnamed_count=len(failed) - len(failures),
        leader_count=len(leaders_checks),
        leader_failed_count=len(leaders_checks.filter(status="failed")),
        wants_of_evidence=wants_of_evidence(wanting, wanting_keys),
    )


def latest_alerts(report: ReportData, page: PageBuilder) -> Markup | None:
    monitored = report.monitored
    if monitored is None:
        return None
    period = column(period_name(report))
    alerts = newest_alerts(report)
    in_latest_period = alerts.filter(period.eq_missing(period.first()))
    latest = [
        (group_label(row, monitored.keys), row["alert"])
        for row in in_latest_period.head(MOST_NAMED).iter_rows(named=True)
    ]
    return page.render(
        "decision/alerts.html",
        periods=monitored.trend.select(period.n_unique()).item(),
        alerted_periods=alerts.select(period.n_unique()).item(),
        latest=latest,
        unnamed_count=len(in_latest_period) - len(latest),
    )
