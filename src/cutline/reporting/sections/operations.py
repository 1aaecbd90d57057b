"""The sections on running a model: its budget, its review zone, its release checks and its trend."""

from collections.abc import Sequence

import polars as pl
from markupsafe import Markup

from cutline import charts
from cutline.charts.explanations import CAUSE_PENS
from cutline.charts.theme import MUTED, Pen, group_label, legible
from cutline.charts.trends import BACKTEST_DASHES, DASHES
from cutline.columns import ESTIMATED, GAP, HOLDOUT, REVIEWED, TOTAL, TOTAL_OVER, UNCONSTRAINED, UNLABELLED
from cutline.expressions.terms import column
from cutline.metrics.conditions import is_total
from cutline.metrics.record import Metric, distinct, with_metrics
from cutline.reporting import tables
from cutline.reporting.builder import Figure, PageBuilder, Values, display_name, for_chart
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.figures.segments import MOST_PERIODS
from cutline.reporting.tables import FIRST_ROWS, MOST_ROWS, Cell, Column, Table, Verdict
from cutline.results.blocks import about_group
from cutline.results.explanations import explained_groups, finding
from cutline.results.keys import keys_before
from cutline.verbs.backtest.record import records_of
from cutline.wording import TOTAL_TEXT, decimals_for, joined, key_text, number

_MOST_EXPLAINED = 6
_MOST_OPEN_FAILURES = 100  # Failed checks that show before the reader asks for all rows.
_MOST_MONITORED = 6  # Models that get a chart against the reference.


def budget(report: ReportData, page: PageBuilder) -> Markup | None:
    """How the leader's segments share the condition on all its rows."""
    plan = report.plan
    leaderboard = report.leaderboard
    in_total = plan.in_total
    if in_total is None or leaderboard.choice is None:
        return None
    choice = leaderboard.choice.row(leaderboard.leader, named=True)
    if not choice["feasible"]:
        return None

    table = None
    shares = leaderboard.shares
    if shares is not None:
        shares = leaderboard.of_leader(shares)
        table = _shares_table(plan, shares, [*in_total.metrics, *in_total.goal.metrics], page)

    objective = in_total.goal.objective
    return page.render(
        "sections/budget.html",
        condition=in_total.condition.text,
        reached=choice[TOTAL + in_total.subject.name],
        reached_on_holdout=choice.get(HOLDOUT + TOTAL + in_total.subject.name),
        scaled=scaled_budget(report),
        objective=display_name(objective),
        objective_value=choice[TOTAL + objective.name],
        unconstrained=choice[UNCONSTRAINED + objective.name],
        gap=choice[GAP],
        has_periods=plan.predictions.keys.period is not None,
        shares=table,
        segment_count=None if shares is None else len(shares),
    )


def scaled_budget(report: ReportData) -> float | None:
    """What a budget on a count comes to on the held-out rows, had they been as many as those that chose."""
    in_total = report.plan.in_total
    leaderboard = report.leaderboard
    if in_total is None or leaderboard.scale is None or in_total.window or not is_total(in_total.subject):
        return None
    figures = with_metrics(leaderboard.as_judged(leaderboard.figures[leaderboard.leader]), [in_total.subject])
    return figures[in_total.subject.name].item()


def _shares_table(
    plan: ReportPlan, shares: pl.DataFrame, metrics: Sequence[Metric], page: PageBuilder
) -> Table:
    shares = shares.head(MOST_ROWS)
    labels = [group_label(row, plan.segments) for row in shares.iter_rows(named=True)]
    columns = [
        tables.groups("Segment", labels, shares[plan.segments]),
        tables.thresholds(shares["threshold"]),
    ]
    for metric in distinct(metrics):
        if metric.name == "threshold":
            continue
        name = display_name(metric)
        columns.append(tables.numbers(name, shares[metric.name]))
        if plan.has_holdout:
            columns.append(tables.numbers(f"{name}, held out", shares[HOLDOUT + metric.name]))
    return page.table("Budget", columns)


def review_zone(report: ReportData, page: PageBuilder) -> Markup | None:
    """The leader's counts, laid out by where it sends the rows."""
    if not report.plan.policy.has_review:
        return None
    row = report.leaderboard.row()
    reviewed_positives, reviewed_negatives = [row[cell] for cell in REVIEWED]
    positives = pl.Series("positives", [row["tp"], reviewed_positives, row["fn"]], pl.Float64)
    negatives = pl.Series("negatives", [row["fp"], reviewed_negatives, row["tn"]], pl.Float64)
    rows = (positives + negatives).alias("rows")
    decimals = decimals_for([*positives, *negatives])
    has_unlabelled = bool(row.get(UNLABELLED)) and report.plan.predictions.missing != "estimate"
    kind = "labelled" if has_unlabelled else "all"
    columns = [
        tables.texts("Decision", pl.Series("decision", ["act", "review", "pass"])),
        tables.numbers("Labelled rows" if has_unlabelled else "Rows", rows, decimals),
        tables.numbers("Positives", positives, decimals),
        tables.numbers("Negatives", negatives, decimals),
        tables.numbers(f"Share of {kind} rows", (rows / rows.sum()).alias("share")),
        tables.numbers("Share that is positive", (positives / rows).fill_nan(None).alias("prevalence")),
    ]
    return page.render(
        "sections/review.html", zones=page.table("Review zone", columns), load=review_load(report)
    )


def review_load(report: ReportData) -> Values | None:
    """The leader's reviews in a usual and in the busiest period, or queue."""
    loads = report.review_loads
    if loads is None or not loads.table["reviewed"].sum():
        return None
    reviews = loads.table["reviewed"]
    busiest = loads.table.row(reviews.arg_max() or 0, named=True)
    return {
        "each": loads.each,
        "is_held_out": report.plan.has_holdout,
        "usual": number(round(reviews.to_frame().median().item(), 1), 1).removesuffix(".0"),
        "most": number(round(busiest["reviewed"], 1), 1).removesuffix(".0"),
        "busiest": group_label(busiest, loads.keys),
    }


def checks(report: ReportData, page: PageBuilder) -> Markup | None:
    """The table has every failure, however many there are."""
    gate = report.plan.gate
    if report.checks is None or gate is None:
        return None
    failed_count = len(report.checks.filter(status="failed"))
    table = report.checks.head(max(failed_count, MOST_ROWS))
    has_several_models = len(page.models) > 1

    columns = []
    if any(table["segment"]) or not has_several_models:
        segments = [Cell(label or "All rows") for label in table["segment"]]
        columns.append(tables.texts(_group_noun(report), table["segment"], segments))
    if has_several_models:
        columns.append(page.model_column(table["model"]))
    verdicts = [Cell(verdict=Verdict.of(status)) for status in table["status"]]
    saved_sides = [table["value"], table["compared_with"], table["sides"].alias("found")]
    columns += [
        tables.texts("Result", table["status"], verdicts),
        tables.code("Condition", table["condition"]),
        Column("Found", [Cell(text) for text in table["sides"]], saved_sides, is_text=True),
        tables.numbers("Rows", table["rows"]),
    ]
    if table["rows_needed"].count():
        columns.append(tables.numbers("Rows needed", table["rows_needed"]))

    metrics = [figure.metric for figures in gate.figures for figure in figures.named.values()]
    first_rows = max(FIRST_ROWS, min(failed_count, _MOST_OPEN_FAILURES))
    return page.render(
        "sections/checks.html",
        checks=page.table("Checks", columns, first_rows),
        left_out_count=len(report.checks) - len(table),
        definitions=page.explain(metrics),
    )


def _group_noun(report: ReportData) -> str:
    """What a check's groups are."""
    nouns = ["segment"] if report.plan.segments else []
    if report.plan.predictions.keys.period is not None:
        nouns.append("period")
    if report.plan.gate is not None and report.plan.gate.per_class:
        nouns.append("class")
    return joined(nouns or ["segment"]).capitalize()


# Over time


def backtest(report: ReportData, page: PageBuilder) -> Markup | None:
    """How the leader's goal would have fared, period by period."""
    if report.backtest is None:
        return None
    plan, table = report.backtest
    table = report.leaderboard.of_leader(table)
    records = records_of(table, plan)[:_MOST_EXPLAINED]
    chart = None
    if table["threshold"].count():
        colour = page.pens[report.leaderboard.leader].colour
        pens = [
            Pen(line, MUTED if line == "first kept" else colour, tuple(dash))
            for line, dash in BACKTEST_DASHES.items()
        ]
        chart = page.figure("backtest-chart", charts.backtest(table, models=page.models), pens)
    findings = [
        about_group(record.group, report.plan.goal_options["by"], " ".join(record.sentences()))
        for record in records
    ]
    return page.render(
        "sections/backtest.html", findings=findings, chart=chart, has_delay=plan.predictions.delay is not None
    )


def period_name(report: ReportData) -> str:
    """The key of the periods, in a report that has a trend."""
    period = report.plan.predictions.keys.period
    assert period is not None
    return period.name


def newest_alerts(report: ReportData) -> pl.DataFrame:
    """The alerts of a report that has a reference, from the latest period back."""
    assert report.monitored is not None
    period = column(period_name(report))
    return report.monitored.alerts.sort(period, descending=True, nulls_last=True, maintain_order=True)


def trend(report: ReportData, page: PageBuilder) -> Markup | None:
    """The metrics that are monitored against a reference, and a plain trend of any others."""
    if report.trend is None and report.monitored is None:
        return None
    monitored = None
    alerts = None
    watched: Sequence[Metric] = []
    if report.monitored is not None and report.plan.monitoring is not None:
        watched = report.plan.monitoring.monitor.watch.metrics
        monitored = _monitored(report, report.monitored.trend, watched, page)
        monitored["table"] = _estimates_table(report, report.monitored.trend, watched, page)
        alerts = _alerts(report, report.monitored.keys, page)
    return page.render(
        "sections/trend.html",
        monitored=monitored,
        alerts=alerts,
        causes=_causes(report, page),
        measured=_measured(report, watched, page),
        most_periods=MOST_PERIODS,
    )


def _causes(report: ReportData, page: PageBuilder) -> Values | None:
    """Why the leader's metrics differ between the reference and the other rows."""
    if report.monitored is None or report.monitored.causes is None:
        return None
    table = report.leaderboard.of_leader(report.monitored.causes).drop(report.plan.models)
    keys = keys_before(table, "metric")
    explained = explained_groups(table, keys)[:_MOST_EXPLAINED]
    if not explained:
        return None
    findings = [about_group(rows.row(0, named=True), keys, finding(rows)) for rows in explained]
    table = pl.concat(explained)
    if not table["contribution"].count():
        return {"findings": findings, "chart": None}
    return {
        "findings": findings,
        "chart": page.figure("causes", charts.explain(table), CAUSE_PENS, is_fixed=True),
    }


def _monitored(
    report: ReportData, table: pl.DataFrame, metrics: Sequence[Metric], page: PageBuilder
) -> Values:
    period = column(period_name(report))
    starts = table.select(period.drop_nulls().unique().sort()).to_series()
    figures = []
    if not starts.is_empty():
        latest = table.filter(period >= starts.tail(MOST_PERIODS)[0])
        figures = _monitor_charts(latest, report.leaderboard.ranking[:_MOST_MONITORED], page)
    return {
        "charts": figures,
        "period_count": len(starts),
        "most_models": _MOST_MONITORED,
        "definitions": page.explain(metrics),
    }


def _estimates_table(
    report: ReportData, trend: pl.DataFrame, metrics: Sequence[Metric], page: PageBuilder
) -> Table | None:
    """The leader's, from the latest period back."""
    period = period_name(report)
    table = report.leaderboard.of_leader(trend).sort(
        column(period), descending=True, nulls_last=True, maintain_order=True
    )
    table = table.head(MOST_ROWS)
    if table.is_empty():
        return None
    columns = [_key_column("Period", table, period)]
    columns += [_key_column(legible(name), table, name) for name in report.plan.segments if name in table]
    columns += [tables.numbers("Rows", table["rows"]), tables.numbers("Unlabelled", table[UNLABELLED])]
    for metric in metrics:
        name = display_name(metric)
        columns.append(tables.estimates(f"{name}, estimated", table, ESTIMATED + metric.name))
        columns.append(tables.estimates(f"{name}, measured", table, metric.name))
    return page.table("Estimates", columns)


def _monitor_charts(table: pl.DataFrame, models: Sequence[int], page: PageBuilder) -> list[Figure]:
    """A chart for each of these models that has rows in the table."""
    figures = []
    for model in models:
        model_rows = table
        if page.models[model]:
            names = pl.Series([key_text(name) for name in table["model"]])
            model_rows = table.filter(names == page.models[model])
        if model_rows.is_empty():
            continue
        pens = []
        for line, dash in DASHES.items():
            colour = MUTED if line == "reference" else page.pens[model].colour
            pens.append(Pen(line, colour, tuple(dash)))
        figures.append(page.figure(f"monitor-{model}", charts.monitor(model_rows, models=page.models), pens))
    return figures


def _alerts(report: ReportData, keys: Sequence[str], page: PageBuilder) -> Values | None:
    alerts = newest_alerts(report)
    if alerts.is_empty():
        return None
    table = alerts.head(MOST_ROWS)
    period = period_name(report)
    columns = [_key_column("Period", table, period)]
    for name in keys:
        if name != period:
            columns.append(_key_column("Model" if name == "model" else legible(name), table, name))
    columns.append(tables.numbers("Rows", table["rows"]))
    columns.append(tables.texts("What moved", table["alert"]))
    return {"table": page.table("Alerts", columns), "count": len(alerts)}


def _key_column(title: str, alerts: pl.DataFrame, name: str) -> Column:
    """An alert on all rows together has no segment."""
    totalled = alerts.get_column(TOTAL_OVER, default=pl.Series([None] * len(alerts)))
    cells = []
    for value, totalled_keys in zip(alerts[name], totalled, strict=True):
        is_totalled = totalled_keys and name in totalled_keys.split(", ")
        cells.append(Cell(TOTAL_TEXT if is_totalled else legible(value)))
    return tables.texts(title, alerts[name], cells)


def _measured(report: ReportData, watched: Sequence[Metric], page: PageBuilder) -> Values | None:
    """A chart for each metric of the trend that is not watched against a reference."""
    if report.trend is None:
        return None
    watched_names = {metric.canonical or metric.name for metric in watched}
    metrics = [
        metric for metric in report.trend.metrics if (metric.canonical or metric.name) not in watched_names
    ]
    if watched and not metrics:
        return None
    period = period_name(report)
    figures = []
    for place, metric in enumerate(metrics):
        table = for_chart(report.trend.table, [*report.plan.models, period, "tp"], [metric])
        chart = charts.trend(table, [display_name(metric)], time=period, models=page.models)
        figures.append(page.figure(f"trend-{place}", chart))
    return {
        "charts": figures,
        "pens": page.pens,
        "period_count": report.trend.periods,
        "definitions": page.explain(metrics),
    }
