"""The sections on whole models: their figures and differences, their scores, and the leader's mistakes."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from markupsafe import Markup

from cutline import charts
from cutline.charts.theme import class_pens, legible
from cutline.columns import ENDS, HOLDOUT, UNLABELLED, WORKING
from cutline.errors import shortened
from cutline.metrics.record import Metric, distinct
from cutline.reporting import tables
from cutline.reporting.builder import Figure, PageBuilder, Values, display_name, for_chart
from cutline.reporting.figures.gather import MOST_CALIBRATED_CLASSES, ReportData
from cutline.reporting.figures.models import Leaderboard, Standing
from cutline.reporting.figures.plan import is_of_counts
from cutline.reporting.numbers import interval_text, p_text
from cutline.reporting.tables import MOST_ROWS, Cell, Column, Table, Verdict
from cutline.results.text import cell_texts
from cutline.sources.roles import find_column
from cutline.wording import UNDEFINED, key_text, number

_MOST_CHARTED = 3  # Metrics in a chart that compares the models.
_STANDINGS = {
    Standing.MET: None,
    Standing.MISSED_ON_HOLDOUT: "misses the goal on the held-out rows",
    Standing.INFEASIBLE: "the default: no threshold meets the goal",
}
_MISTAKE_NAMES = {"fp": "false alarm", "fn": "miss"}


def models(report: ReportData, page: PageBuilder) -> Markup:
    has_several = len(page.models) > 1
    metric_tables = []
    without_interval = []
    for title, metrics in _metrics_by_table(report).items():
        if has_several:
            table = _row_for_each_model(report, page, title, metrics)
        else:
            table = _row_for_each_metric(report, page, title, metrics)
        metric_tables.append((table, page.explain(metrics)))
        without_interval += _without_interval(report.leaderboard.figures, metrics)
    return page.render(
        "sections/models.html",
        metric_tables=metric_tables,
        without_interval=without_interval,
        is_unrepeated=report.plan.is_unrepeated,
        intervals=_intervals_chart(report, page) if has_several else None,
        holdout=_holdout(report, page),
        differences=_differences(report, page) if has_several else None,
    )


def _defined(leaderboard: Leaderboard, metrics: Sequence[Metric]) -> list[Metric]:
    """Those that have a value for some model."""
    return [metric for metric in distinct(metrics) if leaderboard.figures[metric.name].count()]


def _metrics_by_table(report: ReportData) -> dict[str, list[Metric]]:
    """Each table's title and metrics."""
    plan = report.plan
    leaderboard = report.leaderboard
    if not plan.curve_metrics:
        title = "Metrics"
    elif leaderboard.policy.is_top_class:
        title = "At the top class"
    else:
        title = "At the threshold"
    of_counts = plan.metrics
    if is_of_counts(leaderboard.headline):
        of_counts = [leaderboard.headline, *of_counts]
    metrics_by_table = {
        title: _defined(leaderboard, of_counts),
        "Over all thresholds": _defined(leaderboard, plan.curve_metrics),
    }
    return {title: metrics for title, metrics in metrics_by_table.items() if metrics}


def _without_interval(figures: pl.DataFrame, metrics: Sequence[Metric]) -> list[str]:
    """The names of the metrics of which some model has a value and no interval."""
    names = []
    for metric in metrics:
        lower_ends = figures.get_column(f"{metric.name}_low", default=pl.Series())
        if lower_ends.count() < figures[metric.name].count():
            names.append(display_name(metric))
    return names


def _intervals_chart(report: ReportData, page: PageBuilder) -> Figure:
    leaderboard = report.leaderboard
    names = [*report.plan.layout.areas, "precision", "recall"]
    metrics = _defined(leaderboard, [leaderboard.headline, *map(report.plan.metric, names)])[:_MOST_CHARTED]
    frame = for_chart(leaderboard.figures[leaderboard.ranking], ["model", "tp"], metrics)
    chart = charts.intervals(frame, [display_name(metric) for metric in metrics], models=page.models)
    return page.figure("intervals", chart)


def _row_for_each_metric(report: ReportData, page: PageBuilder, title: str, metrics: list[Metric]) -> Table:
    """The table of a single model. Its metrics do not compare, so the columns do not sort."""
    row = report.leaderboard.row()
    no_order = pl.Series([None] * len(metrics))

    def saved(end: str) -> pl.Series:
        values = [row.get(metric.name + end) for metric in metrics]
        return pl.Series(f"value{end}", values, pl.Float64, strict=False)

    names = [Cell(display_name(metric)) for metric in metrics]
    values = [Cell(number(row[metric.name])) for metric in metrics]
    intervals = [Cell(interval_text(row, metric.name) or UNDEFINED) for metric in metrics]
    saved_names = pl.Series("metric", [metric.name for metric in metrics])
    columns = [
        Column("Metric", names, [saved_names], no_order, is_text=True),
        Column("Value", values, [saved("")], no_order),
        Column(f"{report.plan.level_text} interval", intervals, [saved(end) for end in ENDS], no_order),
    ]
    return page.table(title, columns, len(metrics))


def _row_for_each_model(report: ReportData, page: PageBuilder, title: str, metrics: list[Metric]) -> Table:
    leaderboard = report.leaderboard
    figures = leaderboard.figures[leaderboard.ranking]
    columns = [page.model_column(page.models[model] for model in leaderboard.ranking)]
    if is_of_counts(metrics[0]) and figures["threshold"].count():
        columns.append(_thresholds(report, figures))
        *lower_cuts, _ = report.plan.policy.cuts
        columns += [tables.thresholds(figures[name]) for name in lower_cuts]
    columns += [tables.estimates(display_name(metric), figures, metric.name) for metric in metrics]
    return page.table(title, columns, len(figures))


def _thresholds(report: ReportData, ranked_figures: pl.DataFrame) -> Column:
    """Each model's threshold, with a line if it flags all or nothing, and one if it misses the goal."""
    leaderboard = report.leaderboard
    column = tables.thresholds(ranked_figures["threshold"])
    cells = []
    for cell, model in zip(column.cells, leaderboard.ranking, strict=True):
        extreme = leaderboard.extremes.get(model)
        note = f"flags {extreme}" if extreme else None
        cells.append(replace(cell, note=note, warning=_STANDINGS[leaderboard.standing[model]]))
    return replace(column, cells=cells)


def _holdout(report: ReportData, page: PageBuilder) -> Table | None:
    """Each model's goal on the rows that chose its threshold, and on those that did not."""
    leaderboard = report.leaderboard
    goal = report.plan.goal
    if not report.plan.has_holdout or goal is None or leaderboard.choice is None:
        return None
    choice = leaderboard.choice[leaderboard.ranking]
    columns = [page.model_column(page.models[model] for model in leaderboard.ranking)]
    for metric in distinct(goal.metrics):
        if HOLDOUT + metric.name in choice:
            name = display_name(metric)
            columns.append(tables.numbers(f"{name}, when chosen", choice[metric.name]))
            columns.append(tables.numbers(f"{name}, held out", choice[HOLDOUT + metric.name]))
    return page.table("Holdout", columns, len(choice))


def _differences(report: ReportData, page: PageBuilder) -> Values | None:
    """The tests against the user's baseline, or else against the leader."""
    if not report.comparisons:
        return None
    baseline = list(report.comparisons)[-1]
    tests = _tests_as_shown(report, baseline)
    if tests.is_empty():
        return None
    model_names = tests["model"].unique(maintain_order=True)
    metric_names = tests["metric"].unique(maintain_order=True)
    charted = tests.filter(pl.col("metric").is_in(metric_names.head(_MOST_CHARTED).implode()))
    columns = [page.model_column(model_names)]
    for name in metric_names:
        by_model = model_names.to_frame().join(
            tests.filter(metric=name), on="model", how="left", maintain_order="left"
        )
        columns.append(_difference_column(name, by_model))
    return {
        "baseline": legible(baseline),
        "is_paired": tests["paired"][0],
        "test_count": tests["p_value"].count(),
        "chart": page.figure("differences", charts.differences(charted, models=page.models)),
        "table": page.table("Differences", columns, len(model_names)),
    }


def _tests_as_shown(report: ReportData, baseline: str) -> pl.DataFrame:
    """The tests that have a difference, in the leaderboard's order, with the metrics' display names.

    A test at a threshold is `moot`, and has no verdict, if either model misses the goal. At the default
    threshold, a model that cannot meet the goal may well catch more.
    """
    leaderboard = report.leaderboard
    tests = report.comparisons[baseline].drop_nulls("difference")
    if tests.is_empty():
        return tests
    metrics = {}
    for name in tests["metric"].unique():
        is_headline = name == leaderboard.headline.name
        metrics[name] = leaderboard.headline if is_headline else report.plan.metric(name)
    display_names = {name: display_name(metric) for name, metric in metrics.items()}
    at_threshold = [name for name, metric in metrics.items() if metric.needs_threshold]

    model_names = pl.Series([key_text(name) for name in tests["model"]])
    places = {leaderboard.names[model]: place for place, model in enumerate(leaderboard.ranking)}
    missing_goal = [
        name
        for name, standing in zip(leaderboard.names, leaderboard.standing, strict=True)
        if standing != Standing.MET
    ]
    either_misses = model_names.is_in(missing_goal) | (baseline in missing_goal)
    return (
        tests.select("model", pl.exclude("model", UNLABELLED, f"^{WORKING}.*$"))
        .with_columns(model=model_names, moot=pl.col("metric").is_in(at_threshold) & either_misses)
        .with_columns(
            pl.col("metric").replace(display_names), verdict=pl.when(~pl.col("moot")).then("verdict")
        )
        .sort(pl.col("model").replace_strict(places), maintain_order=True)
    )


def _difference_column(metric_name: str, tests: pl.DataFrame) -> Column:
    """One metric's test of each model."""
    differences = tables.estimates(metric_name, tests, "difference")
    cells = []
    for cell, test in zip(differences.cells, tests.iter_rows(named=True), strict=True):
        if test["difference"] is None:
            cells.append(Cell(UNDEFINED))
        elif test["moot"]:
            cells.append(replace(cell, verdict=Verdict("not at a threshold that meets the goal", "bad")))
        else:
            detail = "" if test["p_adjusted"] is None else f", p {p_text(test['p_adjusted'])}"
            cells.append(replace(cell, verdict=Verdict.of(test["verdict"], detail)))
    saved = [*differences.saved, tests["p_adjusted"], tests["verdict"]]
    return Column(metric_name, cells, [series.alias(f"{metric_name} {series.name}") for series in saved])


def scores(report: ReportData, page: PageBuilder) -> Markup | None:
    """The scores' calibration, and how those of the two classes overlap."""
    if report.calibration is None and report.histogram is None:
        return None

    reliability = None
    if report.calibration is not None:
        drawn = {legible(name) for name in report.calibration.get_column("model", default=[])}
        # Only two models share a panel. More get one each, with their name as its title.
        pens = [pen for pen in page.pens if pen.name in drawn] if len(drawn) == 2 else []
        if report.classes is not None and len(drawn) > 2:  # The panels are then the classes'.
            pens = [pen for pen in page.pens if pen.name in drawn]
        chart = charts.reliability(report.calibration, models=page.models)
        reliability = {
            "chart": page.figure("reliability", chart, pens),
            "lacks_models": 0 < len(drawn) < len(page.models),
            "lacks_classes": report.classes is not None
            and len(report.classes.table) > MOST_CALIBRATED_CLASSES,
        }

    distribution = None
    if report.histogram is not None:
        positive = f"{legible(report.reading.positive)} (positive)"
        negative = f"{legible(report.reading.negative)} (negative)"
        chart = charts.distribution(
            report.histogram, positive=positive, negative=negative, models=page.models
        )
        distribution = page.figure("distribution", chart, class_pens(positive=positive, negative=negative))
    return page.render("sections/scores.html", reliability=reliability, distribution=distribution)


def mistakes(report: ReportData, page: PageBuilder) -> Markup | None:
    """The source's own rows, which a page has only on request."""
    if report.mistakes is None:
        return None
    return page.render(
        "sections/mistakes.html",
        mistakes=None if report.mistakes.is_empty() else _mistakes_table(_led_by_id(report), page),
        mistake_count=len(report.mistakes),
        has_cost_columns=bool(report.plan.predictions.costs),
    )


def _led_by_id(report: ReportData) -> pl.DataFrame:
    """A wide table comes in parts, which only its first column ties together."""
    rows = report.mistakes
    assert rows is not None
    role = report.plan.predictions.id
    name = find_column(rows.schema, role.name if role else "id")
    if name is None:
        return rows if "#" in rows else rows.with_row_index("#", offset=1)
    return pl.DataFrame([rows[name], *(values for values in rows if values.name != name)])


def _mistakes_table(rows: pl.DataFrame, page: PageBuilder) -> Table:
    rows = rows.head(MOST_ROWS)
    # Whole numbers may be ids, so they are shown as keys are, with no separators.
    whole_numbers = [name for name, dtype in rows.schema.items() if dtype.is_integer()]
    texts_by_column = cell_texts(rows, whole_numbers)
    texts_by_column["outcome"] = [_MISTAKE_NAMES[outcome] for outcome in rows["outcome"]]
    columns = []
    for name, texts in texts_by_column.items():
        values = rows[name]
        if values.dtype.is_nested() or values.dtype == pl.Binary:  # These are sorted and saved as text.
            values = pl.Series(name, texts)
        columns.append(tables.texts(name, values, [Cell(legible(shortened(text))) for text in texts]))
    return page.table("Mistakes", columns)
