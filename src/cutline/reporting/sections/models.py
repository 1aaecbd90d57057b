"""The section on the models: their figures, and their differences."""

from dataclasses import replace

import polars as pl

from cutline import charts
from cutline.charts.labels import legible
from cutline.columns import ENDS, HOLDOUT, REVIEW_THRESHOLD, UNLABELLED, WORKING
from cutline.errors import listing, plural
from cutline.metrics.record import Metric, distinct
from cutline.reporting.builder import PageBuilder, display_name, renamed, verdict
from cutline.reporting.columns import Column, estimates, numbers, texts, thresholds
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.plan import is_of_counts
from cutline.reporting.markup import Content, Html, tag
from cutline.reporting.numbers import interval_text, p_text
from cutline.reporting.sections.decision import flags_all_or_none
from cutline.wording import UNDEFINED, key_text, number

_STANDINGS = ("", "misses the goal on the held-out rows", "the default: no threshold meets the goal")


def models(found: ReportData, page: PageBuilder) -> Content:
    plan, leaderboard = found.plan, found.leaderboard

    def defined(metrics: list[Metric]) -> list[Metric]:
        return [metric for metric in distinct(metrics) if leaderboard.figures[metric.name].count()]

    cut = f"At the {'top class' if leaderboard.policy.is_top_class else 'threshold'}"
    flagging = defined([*[leaderboard.headline] * is_of_counts(leaderboard.headline), *plan.metrics])
    parts = {
        cut if plan.curve_metrics else "Metrics": flagging,
        "Over all thresholds": defined(plan.curve_metrics),
    }
    listed = _of_one if len(page.models) == 1 else _of_several
    tables = [
        tag("div", tag("h3", title), listed(found, page, title, metrics), page.explain(metrics))
        for title, metrics in parts.items()
        if metrics
    ]
    lacking = _without_intervals(found, [metric for metrics in parts.values() for metric in metrics])
    if len(page.models) == 1:
        return [lacking and tag("p.note", lacking), tag("div.charts", tables), _holdout(found, page)]
    general = ["precision", "recall"] if plan.predictions.hard else ["roc_auc", "precision", "recall"]
    drawn = defined([leaderboard.headline, *map(plan.metric, general)])[:3]
    frame = renamed(leaderboard.figures[leaderboard.ranking], ["model", "tp"], drawn)
    chart = charts.intervals(frame, list(map(display_name, drawn)), models=page.models)
    note = f"The leader is first. Ranges are {plan.level_text} intervals. {lacking}"
    return [
        page.figure("intervals", chart, note=note),
        tables,
        _holdout(found, page),
        _differences(found, page),
    ]


def _without_intervals(found: ReportData, metrics: list[Metric]) -> str:
    figures = found.leaderboard.figures
    names = [
        display_name(metric)
        for metric in metrics
        if figures.get_column(metric.name + ENDS[0], default=pl.Series()).count()
        < figures[metric.name].count()
    ]
    if not names:
        return ""
    if found.plan.is_unrepeated:
        return f"With --holdout there would be an interval for {listing(names)}."
    if found.plan.predictions.stored is not None:
        return f"Stored counts give no interval for {listing(names)}."
    return f"Some figures have too little evidence for an interval: {listing(names)}."


def _of_one(found: ReportData, page: PageBuilder, title: str, metrics: list[Metric]) -> Html:
    """A row for each metric. They do not compare, so the columns do not sort."""
    row, unsorted = found.leaderboard.row(), pl.Series([None] * len(metrics))

    def saved(name: str, end: str = "") -> pl.Series:
        return pl.Series(name, [row.get(metric.name + end) for metric in metrics], pl.Float64, strict=False)

    names = texts("Metric", pl.Series("metric", [m.name for m in metrics]), list(map(display_name, metrics)))
    intervals = [interval_text(row, metric.name) or UNDEFINED for metric in metrics]
    columns = [
        replace(names, order=unsorted),
        Column("Value", [number(row[metric.name]) for metric in metrics], [saved("value")], unsorted),
        Column(
            f"{found.plan.level_text} interval", intervals, [saved(f"value{e}", e) for e in ENDS], unsorted
        ),
    ]
    return page.table(title, columns, len(metrics))


def _of_several(found: ReportData, page: PageBuilder, title: str, metrics: list[Metric]) -> Html:
    leaderboard = found.leaderboard
    frame = leaderboard.figures[leaderboard.ranking]
    has_cuts = is_of_counts(metrics[0]) and frame["threshold"].count()
    columns = [
        page.model_column(page.models[model] for model in leaderboard.ranking),
        _thresholds(found, frame) if has_cuts else None,
        thresholds(frame[REVIEW_THRESHOLD]) if has_cuts and found.plan.policy.has_review else None,
        *(estimates(display_name(metric), frame, metric.name) for metric in metrics),
    ]
    return page.table(title, columns, len(frame))


def _thresholds(found: ReportData, frame: pl.DataFrame) -> Column:
    column, cells = thresholds(frame["threshold"]), []
    for cell, model in zip(column.cells, found.leaderboard.ranking, strict=True):
        missed = _STANDINGS[found.leaderboard.standing[model]]
        extreme = None if found.classes else flags_all_or_none(found.leaderboard.row(model))
        cells.append(
            [cell, extreme and tag("small", f"flags {extreme}"), missed and tag("small.bad", missed)]
        )
    return replace(column, cells=cells)


def _holdout(found: ReportData, page: PageBuilder) -> Content:
    """Each model's goal on the rows that chose its threshold, and on those that did not."""
    leaderboard, goal = found.leaderboard, found.plan.goal
    if not found.plan.has_holdout or goal is None or leaderboard.choice is None:
        return None
    choice, sides = leaderboard.choice[leaderboard.ranking], {"": "when chosen", HOLDOUT: "held out"}
    columns = [
        numbers(f"{display_name(metric)}, {words}", choice[side + metric.name])
        for metric in distinct(goal.metrics)
        if HOLDOUT + metric.name in choice
        for side, words in sides.items()
    ]
    names = page.model_column(page.models[model] for model in leaderboard.ranking)
    return [
        tag("h3", "On the rows that chose, and held out"),
        page.table("Holdout", [names, *columns], len(choice)),
    ]


def _differences(found: ReportData, page: PageBuilder) -> Content:
    if not found.comparisons:
        return None
    leaderboard, (baseline, tests) = found.leaderboard, list(found.comparisons.items())[-1]
    headline = leaderboard.headline
    tested = {n: headline if n == headline.name else found.plan.metric(n) for n in tests["metric"].unique()}
    if (tests := tests.filter(pl.col("difference").is_not_null())).is_empty():
        return None
    names = pl.Series([key_text(name) for name in tests["model"]])
    places = {leaderboard.names[model]: place for place, model in enumerate(leaderboard.ranking)}
    # At the default threshold, a model that cannot meet the goal may well catch more.
    unmet = [name for name, standing in zip(leaderboard.names, leaderboard.standing, strict=True) if standing]
    is_moot = pl.col("metric").is_in([name for name, metric in tested.items() if metric.needs_threshold])
    tests = (
        tests.select("model", pl.exclude("model", UNLABELLED, f"^{WORKING}.*$"))
        .with_columns(model=names, moot=is_moot & (names.is_in(unmet) | (baseline in unmet)))
        .with_columns(
            pl.col("metric").replace({name: display_name(metric) for name, metric in tested.items()}),
            verdict=pl.when(~pl.col("moot")).then("verdict"),
        )
        .sort(pl.col("model").replace_strict(places), maintain_order=True)
    )
    others, metrics = tests["model"].unique(maintain_order=True), tests["metric"].unique(maintain_order=True)
    method = "Paired: both models are judged on the same cases." if tests["paired"][0] else "Unpaired."
    note = (
        f"Each model less {legible(baseline)}. {method} The verdicts and p-values are adjusted for "
        f"{plural(tests['p_value'].count(), 'test')} by Holm's method; the intervals are not."
    )
    chart = charts.differences(
        tests.filter(pl.col("metric").is_in(metrics.head(3).implode())), models=page.models
    )
    columns = [
        _difference(
            name, others.to_frame().join(tests.filter(metric=name), "model", "left", maintain_order="left")
        )
        for name in metrics
    ]
    return [
        page.figure("differences", chart, (), f"Differences from {legible(baseline)}", note),
        page.table("Differences", [page.model_column(others), *columns], len(others)),
    ]


def _difference(name: str, tests: pl.DataFrame) -> Column:
    """One metric's test of each model."""
    column, cells = estimates(name, tests, "difference"), list[Content]()
    for cell, row in zip(column.cells, tests.iter_rows(named=True), strict=True):
        p = "" if row["p_adjusted"] is None else f", p {p_text(row['p_adjusted'])}"
        said = (
            tag("span.bad", "not at a threshold that meets the goal")
            if row["moot"]
            else [verdict(row["verdict"]), p]
        )
        cells.append(UNDEFINED if row["difference"] is None else [cell, tag("small.said", said)])
    saved = [*column.saved, tests["p_adjusted"], tests["verdict"]]
    return Column(name, cells, [series.alias(f"{name} {series.name}") for series in saved])
