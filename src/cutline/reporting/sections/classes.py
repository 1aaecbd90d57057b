"""For many classes: the opening sentences on them, and their section."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from cutline import charts
from cutline.charts.full_matrix import MOST_NUMBERED
from cutline.charts.labels import group_label, legible
from cutline.columns import ACTUAL, CLASS, PREDICTED
from cutline.errors import plural
from cutline.policies.grids import SIGNS
from cutline.policies.policy import DEFAULT_POLICY, DEFAULT_THRESHOLD
from cutline.reporting.builder import PageBuilder, display_name
from cutline.reporting.columns import Column, numbers, texts
from cutline.reporting.figures.classes import Classes
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.models import standing_of
from cutline.reporting.figures.segments import SMALL_CLASS
from cutline.reporting.markup import Content, tag
from cutline.reporting.numbers import decimals_against, interval_text
from cutline.reporting.sections.ranked import in_order, ranked_table
from cutline.reporting.sections.terms import aim_text
from cutline.reporting.tables import MOST_ROWS
from cutline.results.class_baselines import baselines_of
from cutline.results.confusions import most_confused
from cutline.wording import against, decimals_for, exact, joined, number

_MOST_NAMED, _FIRST_PAIRS = 3, 10


def _shown(found: ReportData) -> Classes:
    assert found.classes is not None
    return found.classes


def worst_classes(found: ReportData) -> Iterator[str]:
    shown = _shown(found)
    ranked, metric, leaderboard = shown.ranked(), shown.metrics[0], found.leaderboard
    name, whose = display_name(metric), leaderboard.label() if any(leaderboard.names) else "The model"
    if ranked["_merit"].n_unique() == 1:
        some = "every class" if len(ranked) == len(shown.table) else f"{len(ranked):,} of the classes"
        yield f"{whose} has {name} {number(ranked[metric.name][0])} in {some}."
    elif len(ranked):
        worst = ranked.filter(pl.col("_merit") < pl.col("_merit").max()).head(
            min(_MOST_NAMED, len(ranked) // 2)
        )
        texts = [f"“{legible(row[CLASS])}” ({_with_interval(row, metric.name)})" for row in worst.to_dicts()]
        yield f"{whose} has its worst {name} in {joined(texts)}."
        yield f"Its best is {number(ranked[metric.name][-1])}, in “{legible(ranked[CLASS][-1])}”."
    if len(small := shown.table.drop_nulls("_small")) and len(ranked) and not ranked["_small"].count():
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
        f"“{legible(row[ACTUAL])}” for “{legible(row[PREDICTED])}” "
        f"({number(row['count'], decimals)}, or {row['share']:.1%} of them)"
        for row in most_confused(pairs).head(_MOST_NAMED).iter_rows(named=True)
    ]
    yield f"It most often takes {joined(texts)}." if texts else "It takes no class for another."


def class_rule(found: ReportData) -> Iterator[str]:
    plan, policy, threshold = found.plan, found.leaderboard.policy, found.leaderboard.row()["threshold"]
    if plan.predictions.hard:
        yield "The predictions are classes, so there is no threshold to choose."
    elif policy.is_top_class:
        yield "None: each case is given the class with its top score."
    elif (goal := plan.goal) is not None:
        yield f"Each class is flagged at its own threshold, which gives it {aim_text(goal)}."
        if plan.has_holdout:
            yield "The page's figures are of the held-out rows."
        else:
            yield "They were chosen on these same rows, so new ones may do worse."
    elif threshold is None:
        yield "Each class is flagged at its own threshold, as given."
    else:
        rule = f"Flag each class whose score is {SIGNS[plan.predictions.rule]} {exact(threshold)}"
        yield f"{rule}. This is only the default." if policy is DEFAULT_POLICY else f"{rule}, as given."


def missed_class_goals(found: ReportData) -> Iterator[str]:
    if (choice := _shown(found).choice) is None:
        return
    missed = choice.filter(standing_of(choice) > 0)
    for row in missed.head(_MOST_NAMED).iter_rows(named=True):
        whose = group_label(row, [*found.plan.models, CLASS])
        if row["feasible"]:
            yield f"The goal fails on the held-out rows for {whose}."
        else:
            yield f"No threshold meets the goal for {whose}: {row['unmet']}."
    if len(missed) > _MOST_NAMED:
        yield f"It is missed in {len(missed) - _MOST_NAMED:,} more."
    if not choice["feasible"].all():
        yield f"A class with no threshold is counted at {exact(DEFAULT_THRESHOLD)}."


def class_baselines(found: ReportData) -> Iterator[str]:
    classes = found.plan.predictions.classes
    name, baselines = baselines_of(_shown(found).table, multilabel=bool(classes and classes.multilabel))
    metric = found.plan.metric(name)
    value = found.leaderboard.row()[metric.name]
    decimals = decimals_against(value, baselines)
    said = against(
        value, baselines, higher_is_better=metric.best == "high", shown=lambda x: number(x, decimals)
    )
    yield f"On {display_name(metric)}, at {number(value, decimals)}, it {said}."


def classes(found: ReportData, page: PageBuilder) -> Content:
    if (shown := found.classes) is None:
        return None
    frame = in_order(shown.table).head(MOST_ROWS)
    note = [
        f"How {found.leaderboard.label()} tells each class from the rest, worst "
        f"{display_name(shown.metrics[0])} first, with {found.plan.level_text} intervals.",
        f" These are the first {len(frame):,} of {len(shown.table):,}." * (len(frame) < len(shown.table)),
        f" Small classes come last. They have under {SMALL_CLASS} cases." * bool(frame["_small"].count()),
        " Cases are counted without their weights." * found.plan.predictions.weighted,
    ]
    own = [texts("Class", frame[CLASS]), numbers("Cases", frame["_rows"].alias("cases"))]
    return [
        tag("p.note", note),
        ranked_table(found, page, "Classes", frame, shown.metrics, own),
        None if shown.pairs is None else _matrix(found, shown.pairs, page),
    ]


def _matrix(found: ReportData, pairs: pl.DataFrame, page: PageBuilder) -> list[Content]:
    confused, is_large = most_confused(pairs), pairs[ACTUAL].n_unique() > MOST_NUMBERED
    worst = confused.head(MOST_ROWS)
    note = [
        f"What {found.leaderboard.label()} takes each class for, by the top class. "
        f"{plural(len(confused), 'pair')} of classes {'is' if len(confused) == 1 else 'are'} confused.",
        " Blue is right and orange is wrong, the darker the larger its share of the actual class." * is_large,
    ]
    chart = charts.confusion(pairs[ACTUAL, PREDICTED, "count"], shares=is_large)
    columns = [
        texts("Actual", worst[ACTUAL]),
        texts("Predicted", worst[PREDICTED]),
        numbers("Count", worst["count"]),
        Column("Share of the actual class", [f"{share:.1%}" for share in worst["share"]], [worst["share"]]),
    ]
    title = f"The {len(worst):,} most confused" if len(worst) < len(confused) else "Most confused"
    return [
        page.figure("confusion", chart, (), "The full matrix", note, fixed=True),
        [tag("h3", title), page.table("Most confused", columns, _FIRST_PAIRS)] if len(worst) else None,
    ]
