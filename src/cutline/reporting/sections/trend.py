"""The section on the figures over time, and the opening's sentences on its alerts."""

from collections.abc import Iterator

import polars as pl

from cutline import charts
from cutline.charts.labels import group_label, legible
from cutline.charts.layout import Chart
from cutline.charts.monitoring import DASHES
from cutline.charts.theme import MUTED, Pen
from cutline.columns import TOTAL_OVER
from cutline.errors import plural
from cutline.expressions import column
from cutline.metrics.record import Metric
from cutline.reporting.builder import PageBuilder, display_name, key, renamed
from cutline.reporting.columns import numbers, texts
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.segments import MOST_PERIODS, Trend
from cutline.reporting.markup import Content, breakable, tag
from cutline.reporting.tables import MOST_ROWS
from cutline.wording import key_text

_MOST_NAMED = 3
_MOST_MONITORED = 6  # Models that get a chart.


def trend(found: ReportData, page: PageBuilder) -> Content:
    if found.monitored is None or found.plan.monitoring is None:
        return _measured(found, found.trend, found.trend.metrics, page) if found.trend else None
    watched = found.plan.monitoring.monitor.watch.metrics
    names = {metric.canonical or metric.name for metric in watched}
    others = [m for m in found.trend.metrics if (m.canonical or m.name) not in names] if found.trend else []
    return [
        list(_monitored(found, found.monitored.trend, page)),
        page.explain(watched),
        _alerts(found, page),
        _measured(found, found.trend, others, page) if found.trend and others else None,
    ]


def alert_sentences(found: ReportData) -> dict[str, list[str]]:
    """The opening's topic, where there is a reference."""
    if found.monitored is None:
        return {}
    if (alerts := _newest_alerts(found)).is_empty():
        return {"Alerts": ["No period raises one against the reference."]}
    period, keys = column(_period(found)), found.monitored.keys
    periods, raised = (table.select(period.n_unique()).item() for table in (found.monitored.trend, alerts))
    newest = alerts.filter(period.eq_missing(period.first()))
    sentences = [f"In {raised:,} of {plural(periods, 'period')}."]
    for place, row in enumerate(newest.head(_MOST_NAMED).iter_rows(named=True)):
        lead = "Another is" if place else "The latest is"
        sentences.append(f"{lead} for {group_label(row, keys)}: {row['alert']}.")
    if len(newest) > _MOST_NAMED:
        sentences.append(f"That period has {len(newest) - _MOST_NAMED:,} more.")
    return {"Alerts": sentences}


def _period(found: ReportData) -> str:
    assert found.plan.predictions.keys.period is not None
    return found.plan.predictions.keys.period.name


def _newest_alerts(found: ReportData) -> pl.DataFrame:
    assert found.monitored is not None
    alerts = found.monitored.alerts
    return alerts.sort(column(_period(found)), descending=True, nulls_last=True, maintain_order=True)


def _monitored(found: ReportData, table: pl.DataFrame, page: PageBuilder) -> Iterator[Content]:
    """A chart for each of the best models."""
    period, leaderboard = column(_period(found)), found.leaderboard
    starts = table.select(period.drop_nulls().unique().sort()).to_series()
    if starts.is_empty():
        return
    table, ranking = table.filter(period >= starts.tail(MOST_PERIODS)[0]), leaderboard.ranking
    yield tag(
        "p.note",
        "Each period beside the reference, whose value is the grey band. An estimate comes from the scores "
        "alone, so it cannot see a change in what they mean: only the measured value shows that. Bands are "
        f"{found.plan.level_text} intervals. score_shift is the largest gap between the period's "
        "distribution of scores and the reference's. A red mark is an alert.",
        " These charts are of all rows, not only the held-out ones." * found.plan.has_holdout,
        f" These are the latest {MOST_PERIODS} of {len(starts):,} periods." * (len(starts) > MOST_PERIODS),
        f" The best {_MOST_MONITORED} models are drawn." * (len(ranking) > _MOST_MONITORED),
    )
    for model in ranking[:_MOST_MONITORED]:
        name, colour = leaderboard.names[model], page.pens[model].colour
        own = table.filter(pl.Series(list(map(key_text, table["model"]))) == name) if name else table
        if len(own):
            pens = [
                Pen(way, MUTED if way == "reference" else colour, tuple(dash)) for way, dash in DASHES.items()
            ]
            yield page.figure(f"monitor-{model}", charts.monitor(own, models=page.models), pens)


def _alerts(found: ReportData, page: PageBuilder) -> Content:
    if (alerts := _newest_alerts(found)).is_empty():
        return None
    shown, period = alerts.head(MOST_ROWS), _period(found)
    assert found.monitored is not None
    keys = [period, *(name for name in found.monitored.keys if name != period)]
    titles = {name: legible(name) for name in keys} | {period: "Period", "model": "Model"}
    columns = [
        *(texts(titles[name], shown[name], _key_cells(shown, name)) for name in keys),
        numbers("Rows", shown["rows"]),
        texts("What moved", shown["alert"]),
    ]
    note = f"These are the latest {len(shown):,} of {len(alerts):,} alerts." * (len(shown) < len(alerts))
    return [tag("h3", "Alerts"), note and tag("p.note", note), page.table("Alerts", columns)]


def _key_cells(alerts: pl.DataFrame, name: str) -> list[Content]:
    """An alert of all rows together has no segment."""
    totalled = alerts.get_column(TOTAL_OVER, default=pl.Series([None] * len(alerts)))
    return [
        "(all)" if over and name in over.split(", ") else breakable(legible(key_text(value)))
        for value, over in zip(alerts[name], totalled, strict=True)
    ]


def _measured(found: ReportData, shown: Trend, metrics: list[Metric], page: PageBuilder) -> Content:
    figures = [
        page.figure(f"trend-{k}", _chart(found, shown, metric, page)) for k, metric in enumerate(metrics)
    ]
    note = [
        f"Each period's figure at the threshold, with {found.plan.level_text} intervals as bands.",
        f" These are the latest {MOST_PERIODS} of {shown.periods:,} periods."
        * (shown.periods > MOST_PERIODS),
    ]
    return [
        tag("div.together", tag("p.note", note), key(page.pens), tag("div.charts", figures)),
        page.explain(metrics),
    ]


def _chart(found: ReportData, shown: Trend, metric: Metric, page: PageBuilder) -> Chart:
    frame = renamed(shown.table, [*found.plan.models, _period(found), "tp"], [metric])
    return charts.trend(frame, [display_name(metric)], time=_period(found), models=page.models)
