"""For many classes: the opening sentences on them, and their section."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from cutline import charts
from cutline.charts.full_matrix import MOST_NUMBERED
from cutline.columns import ACTUAL, CLASS, PREDICTED
from cutline.errors import plural
from cutline.reporting.builder import PageBuilder, display_name, estimate, interval_text
from cutline.reporting.figures.classes import Classes
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.models import standing_of
from cutline.reporting.figures.segments import SMALL_CLASS
from cutline.reporting.markup import Content, breakable, table, tag
from cutline.reporting.sections.segments import leader_name, range_marks
from cutline.results.class_baselines import baselines_of
from cutline.results.confusions import most_confused
from cutline.thresholds.grids import SIGNS
from cutline.thresholds.policy import DEFAULT_POLICY, DEFAULT_THRESHOLD
from cutline.wording import against, decimals_for, exact, group_text, joined, number

_MOST_NAMED, _MOST_LISTED, _MOST_PAIRS = 3, 1000, 10


def _shown(found: ReportData) -> Classes:
    assert found.classes is not None
    return found.classes


def worst_classes(found: ReportData) -> Iterator[str]:
    shown = _shown(found)
    defined, metric = shown.table.filter(pl.col("_merit").is_not_nan()), shown.metrics[0]
    judged, name = defined.filter(~pl.col("_small")), display_name(metric)
    ranked = judged if len(judged) > 1 else defined
    whose = (
        leader_name(found)[0].upper() + leader_name(found)[1:]
        if len(found.leaderboard.names) == 1
        else leader_name(found)
    )
    if ranked["_merit"].n_unique() == 1:
        some = "every class" if len(ranked) == len(shown.table) else f"{len(ranked):,} of the classes"
        yield f"{whose} has {name} {number(ranked[metric.name][0])} in {some}."
    elif len(ranked):
        worst = ranked.filter(pl.col("_merit") < pl.col("_merit").max()).head(
            min(_MOST_NAMED, len(ranked) // 2)
        )
        texts = [f"“{row[CLASS]}” ({_with_interval(row, metric.name)})" for row in worst.to_dicts()]
        yield f"{whose} has its worst {name} in {joined(texts)}."
        yield f"Its best is {number(ranked[metric.name][-1])}, in “{ranked[CLASS][-1]}”."
    if len(small := shown.table.filter("_small")) and ranked is judged:
        have = "1 class has" if len(small) == 1 else f"{len(small):,} classes have"
        yield f"{have} under {SMALL_CLASS} cases, too few to judge."


def _with_interval(row: dict[str, Any], name: str) -> str:
    ends = interval_text(row, name)
    return number(row[name]) + (f", interval {ends}" if ends else "")


def confused_pairs(found: ReportData) -> Iterator[str]:
    if (pairs := _shown(found).pairs) is None:
        return
    decimals = decimals_for(pairs["count"])
    texts = [
        f"“{row[ACTUAL]}” for “{row[PREDICTED]}” "
        f"({number(row['count'], decimals)}, or {row['share']:.1%} of them)"
        for row in most_confused(pairs).head(_MOST_NAMED).iter_rows(named=True)
    ]
    yield f"It most often takes {joined(texts)}." if texts else "It takes no class for another."


def class_rule(found: ReportData) -> Iterator[str]:
    plan, policy, threshold = found.plan, found.leaderboard.policy, found.leaderboard.row()["threshold"]
    if plan.job.binding.hard:
        yield "The predictions are classes, so there is no threshold to choose."
    elif policy.is_top_class:
        yield "None: each case is given the class with its top score."
    elif (goal := plan.goal) is not None:
        aim = f"the {'highest' if goal.sign > 0 else 'lowest'} {display_name(goal.objective)}"
        where = f" where {joined([c.text for c in goal.conditions])}" if goal.conditions else ""
        yield f"Each class is flagged at its own threshold, which gives it {aim}{where}."
        if plan.has_holdout:
            yield "The page's figures are of the held-out rows."
        else:
            yield "They were chosen on these same rows, so new ones may do worse."
    elif threshold is None:
        yield "Each class is flagged at its own threshold, as given."
    else:
        rule = f"Flag each class whose score is {SIGNS[plan.job.binding.rule]} {exact(threshold)}"
        yield f"{rule}. This is only the default." if policy is DEFAULT_POLICY else f"{rule}, as given."


def missed_class_goals(found: ReportData) -> Iterator[str]:
    if (choice := _shown(found).choice) is None:
        return
    missed = choice.filter(standing_of(choice) > 0)
    for row in missed.head(_MOST_NAMED).iter_rows(named=True):
        whose = group_text(row, [*found.plan.models, CLASS])
        if row["feasible"]:
            yield f"The goal fails on the held-out rows for {whose}."
        else:
            yield f"No threshold meets the goal for {whose}: {row['unmet']}."
    if len(missed) > _MOST_NAMED:
        yield f"It is missed in {len(missed) - _MOST_NAMED:,} more."
    if not choice["feasible"].all():
        yield f"A class with no threshold is counted at {exact(DEFAULT_THRESHOLD)}."


def class_baselines(found: ReportData) -> Iterator[str]:
    classes = found.plan.job.classes
    name, baselines = baselines_of(_shown(found).table, multilabel=bool(classes and classes.multilabel))
    metric = found.plan.metric(name)
    value = found.leaderboard.row()[metric.name]
    said = against(value, baselines, higher_is_better=metric.best == "high")
    yield f"On {display_name(metric)}, at {number(value)}, it {said}."


def classes(found: ReportData, page: PageBuilder) -> Content:
    if (shown := found.classes) is None:
        return None
    frame, (first, *others) = shown.table.head(_MOST_LISTED), shown.metrics
    others = [metric for metric in others if frame[metric.name].count()]
    has_cuts = frame["threshold"].n_unique() > 1
    marks = range_marks(frame, first.name, None, page.pens[found.leaderboard.leader].colour)
    rows: list[list[Content]] = [
        [
            [breakable(row[CLASS]), " ", tag("span.badge", "small") if row["_small"] else None],
            estimate(row, first.name),
            mark,
            number(row["_rows"]),
            *[exact(row["threshold"])] * has_cuts,
            *(estimate(row, metric.name) for metric in others),
        ]
        for row, mark in zip(frame.iter_rows(named=True), marks, strict=True)
    ]
    heads = ["Class", display_name(first), "Interval", "Cases", *["Threshold"] * has_cuts]
    note = [
        f"How {leader_name(found)} tells each class from the rest, worst {display_name(first)} first, with "
        f"{found.plan.level_text} intervals.",
        f" These are the worst {len(frame):,} of {len(shown.table):,}." * (len(frame) < len(shown.table)),
        f" A small class has under {SMALL_CLASS} cases." * frame["_small"].any(),
        " Cases are counted without their weights." * found.plan.job.weighted,
    ]
    listed = table("Classes", [*heads, *map(display_name, others)], rows)
    return [
        tag("p.note", note),
        tag("div.long", listed) if len(rows) > MOST_NUMBERED else listed,
        page.explain([first, *others]),
        None if shown.pairs is None else _matrix(found, shown.pairs, page),
    ]


def _matrix(found: ReportData, pairs: pl.DataFrame, page: PageBuilder) -> list[Content]:
    worst, decimals = most_confused(pairs), decimals_for(pairs["count"])
    rows = [
        [
            breakable(row[ACTUAL]),
            breakable(row[PREDICTED]),
            number(row["count"], decimals),
            f"{row['share']:.1%}",
        ]
        for row in worst.head(_MOST_PAIRS).iter_rows(named=True)
    ]
    is_large = pairs[ACTUAL].n_unique() > MOST_NUMBERED
    note = (
        f"What {leader_name(found)} takes each class for, by the top class. "
        f"{plural(len(worst), 'pair')} of classes {'is' if len(worst) == 1 else 'are'} confused."
    )
    shades = (
        " Blue is right and orange is wrong, the darker the larger its share of the actual class." * is_large
    )
    chart = charts.confusion(pairs[ACTUAL, PREDICTED, "count"], shares=is_large)
    heads = ["Actual", "Predicted", "Count", "Share of the actual class"]
    return [
        tag("h3", "The full matrix"),
        tag("p.note", note, shades),
        page.figure("confusion", chart, fixed=True),
        [tag("h3", "Most confused"), table("Most confused", heads, rows, words=2)] if rows else None,
    ]
