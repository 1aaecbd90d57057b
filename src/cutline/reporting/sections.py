"""The sections on models, checks and calibration. Each gives nothing when it has nothing to say."""

from typing import Any

import polars as pl

from cutline import charts
from cutline.analysis.compare import needs_cut
from cutline.catalog import Metric
from cutline.charts.theme import class_pens
from cutline.errors import plural
from cutline.reporting.brief import distinct
from cutline.reporting.findings import Findings
from cutline.reporting.markup import Content, Html, table, tag
from cutline.reporting.sheet import Sheet, estimate, interval_text, p_text, renamed, spoken
from cutline.wording import UNDEFINED, decimals_for, exact, key_text, number

_MOST_CHECKS = 30
_TONES = {"better": "span.good", "passed": "span.good", "worse": "span.bad", "failed": "span.bad"}


def _verdict(word: str | None) -> Html:
    return tag(_TONES.get(word or "", "span"), word or "untested")


def models(found: Findings, sheet: Sheet) -> Content:
    brief, standings, figures = found.brief, found.standings, found.standings.figures
    several = len(sheet.pens) > 1

    def listed(title: str, metrics: list[Metric], *, at_cut: bool) -> Content:
        if not (metrics := [metric for metric in metrics if figures[metric.name].is_not_null().any()]):
            return None
        if not several:
            row, heads = standings.row(), ["Metric", "Value", f"{brief.level_text} interval"]
            lines = [
                [spoken(m), number(row[m.name]), interval_text(row, m.name) or UNDEFINED] for m in metrics
            ]
            return tag("div", tag("h3", title), table(title, heads, lines), sheet.explain(metrics))
        with_cut = at_cut and figures["threshold"].is_not_null().any()
        rows = [
            [
                sheet.model(sheet.models[model]),
                *([exact(figures["threshold"][model])] if with_cut else []),
                *(estimate(standings.row(model), m.name, decimals_for(figures[m.name])) for m in metrics),
            ]
            for model in standings.ranking
        ]
        heads = ["Model", *(["Threshold"] if with_cut else []), *map(spoken, metrics)]
        return [tag("h3", title), table(title, heads, rows), sheet.explain(metrics)]

    general = ["precision", "recall"] if brief.job.binding.hard else ["roc_auc", "precision", "recall"]
    drawn = [
        m for m in distinct([standings.headline, *map(brief.metric, general)]) if figures[m.name].count()
    ][:3]
    at_cut = list(filter(needs_cut, [standings.headline]))
    tables = [
        listed(
            "At the threshold" if brief.measures else "Metrics",
            distinct([*at_cut, *brief.metrics]),
            at_cut=True,
        ),
        listed("Over all thresholds", brief.measures, at_cut=False),
    ]
    if not several:
        return tag("div.charts", tables)
    return [
        tag("p.note", f"The leader is first. Each figure comes with its {brief.level_text} interval."),
        sheet.figure("intervals", _intervals(found, sheet, drawn)),
        tables,
        _differences(found, sheet),
    ]


def _intervals(found: Findings, sheet: Sheet, metrics: list[Metric]) -> Any:
    frame = renamed(found.standings.figures[found.standings.ranking], ["model", "tp"], metrics)
    return charts.intervals(frame, list(map(spoken, metrics)), models=sheet.models)


def _differences(found: Findings, sheet: Sheet) -> Content:
    if not found.comparisons:
        return None
    baseline, tests = list(found.comparisons.items())[-1]
    headline = found.standings.headline
    names = {
        n: spoken(headline if n == headline.name else found.brief.metric(n)) for n in tests["metric"].unique()
    }
    if (tests := tests.filter(pl.col("difference").is_not_null())).is_empty():
        return None
    tests = tests.select("model", pl.exclude("model", "unlabelled", "^_.*$")).with_columns(
        pl.col("metric").replace(names)
    )
    places = {found.standings.names[model]: place for place, model in enumerate(found.standings.ranking)}
    tests = tests.sort(pl.Series([places[key_text(name)] for name in tests["model"]]), maintain_order=True)
    metrics, rows = tests["metric"].unique(maintain_order=True), []
    for (model,), own in tests.group_by("model", maintain_order=True):
        cells: dict[str, Content] = {}
        for row in own.iter_rows(named=True):
            p = "" if row["p_adjusted"] is None else f", p {p_text(row['p_adjusted'])}"
            decimals = decimals_for(tests.filter(metric=row["metric"])["difference"])
            cells[row["metric"]] = [
                *estimate(row, "difference", decimals),
                tag("small", _verdict(row["verdict"]), p),
            ]
        rows.append([sheet.model(key_text(model)), *(cells.get(name, UNDEFINED) for name in metrics)])
    method = "Paired: both models are judged on the same cases." if tests["paired"][0] else "Unpaired."
    note = (
        f"Each model less {baseline}. {method} The verdicts and p-values are adjusted for "
        f"{plural(tests['p_value'].count(), 'test')} by Holm's method; the intervals are not."
    )
    shown = tests.filter(pl.col("metric").is_in(metrics.head(3).implode()))
    return [
        tag("h3", f"Differences from {baseline}"),
        tag("p.note", note),
        sheet.figure("differences", charts.differences(shown, models=sheet.models)),
        table("Differences", ["Model", *metrics], rows),
    ]


def checks(found: Findings, sheet: Sheet) -> Content:
    if found.checks is None or found.brief.gate is None:
        return None
    order = pl.col("status").replace_strict({"failed": 0, "skipped": 1, "passed": 2})
    shown = found.checks.sort(order, maintain_order=True).head(_MOST_CHECKS)
    rows = [
        [
            row["group"] or "All rows",
            tag("code", row["condition"]),
            number(row["rows"]),
            number(row["value"]),
            _verdict(row["status"]),
        ]
        for row in shown.iter_rows(named=True)
    ]
    more = len(found.checks) - len(shown)
    return [
        tag(
            "p.note",
            "Failures come first. An undefined value does not pass.",
            f" {more:,} more are left out." * bool(more),
        ),
        table("Checks", ["Group", "Condition", "Rows", "Value", "Result"], rows, words=2),
        sheet.explain(figure.metric for figure in found.brief.gate.figures.values()),
    ]


def calibration(found: Findings, sheet: Sheet) -> Content:
    figures: list[Content] = []
    if found.calibration is not None:
        drawn = {key_text(name) for name in found.calibration.get_column("model", default=[])}
        others = " Models whose scores are not probabilities are left out." * (
            0 < len(drawn) < len(sheet.pens)
        )
        chart = charts.reliability(found.calibration, models=sheet.models)
        figures += [
            tag("h3", "Reliability"),
            tag(
                "p.note",
                "Where scores can be read as probabilities, the points lie on the diagonal. Above it, "
                f"positives are more common than the score says. "
                f"Bands are {found.brief.level_text} intervals.{others}",
            ),
            sheet.figure(
                "reliability", chart, [pen for pen in sheet.pens if pen.name in drawn and len(drawn) == 2]
            ),
        ]
    if found.histogram is not None:
        classes = {"positive": found.reading.positive, "negative": found.reading.negative}
        names = {side: f"{name} ({side})" for side, name in classes.items()}
        chart = charts.distribution(found.histogram, **names, models=sheet.models)
        figures += [
            tag("h3", "Scores by class"),
            tag("p.note", "The less the two classes overlap, the better a threshold can part them."),
            sheet.figure("distribution", chart, class_pens(**names)),
        ]
    return figures
