"""The sections on models, checks and calibration. Each gives nothing when it has nothing to say."""

from typing import Any

import polars as pl

from cutline import charts
from cutline.charts.theme import class_pens
from cutline.columns import HOLDOUT, UNLABELLED, WORKING
from cutline.errors import plural
from cutline.metrics.record import Metric, distinct
from cutline.reporting.builder import PageBuilder, display_name, estimate, interval_text, p_text, renamed
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.plan import is_of_counts
from cutline.reporting.markup import Content, Html, table, tag
from cutline.wording import UNDEFINED, decimals_for, exact, key_text, number

_MOST_CHECKS = 30
_TONES = {"better": "span.good", "passed": "span.good", "worse": "span.bad", "failed": "span.bad"}


def _verdict(word: str | None) -> Html:
    return tag(_TONES.get(word or "", "span"), word or "untested")


def _goal_note(standing: int) -> Html | None:
    words = ("", "misses the goal on the held-out rows", "the default: no threshold meets the goal")[standing]
    return tag("small.bad", words) if words else None


def _holdout(found: ReportData, page: PageBuilder) -> Content:
    """Each model's goal on the rows that chose its threshold, and on those that did not."""
    leaderboard, goal = found.leaderboard, found.plan.goal
    if not found.plan.has_holdout or goal is None or leaderboard.choice is None:
        return None
    metrics = [metric for metric in distinct(goal.metrics) if HOLDOUT + metric.name in leaderboard.choice]
    rows = [
        [
            page.model(page.models[model]) if leaderboard.names[model] else "The model",
            *(number(leaderboard.choice[side + m.name][model]) for m in metrics for side in ("", HOLDOUT)),
        ]
        for model in leaderboard.ranking
    ]
    heads = [
        "Model",
        *(f"{display_name(m)}, {side}" for m in metrics for side in ("when chosen", "held out")),
    ]
    return [tag("h3", "On the rows that chose, and held out"), table("Holdout", heads, rows)]


def models(found: ReportData, page: PageBuilder) -> Content:
    plan, leaderboard, figures = found.plan, found.leaderboard, found.leaderboard.figures
    several = len(page.pens) > 1

    def listed(title: str, metrics: list[Metric], *, at_cut: bool) -> Content:
        if not (metrics := [metric for metric in metrics if figures[metric.name].is_not_null().any()]):
            return None
        if not several:
            row, heads = leaderboard.row(), ["Metric", "Value", f"{plan.level_text} interval"]
            lines = [
                [display_name(m), number(row[m.name]), interval_text(row, m.name) or UNDEFINED]
                for m in metrics
            ]
            return tag("div", tag("h3", title), table(title, heads, lines), page.explain(metrics))
        with_cut = at_cut and figures["threshold"].is_not_null().any()
        rows = [
            [
                page.model(page.models[model]),
                *(
                    [[exact(figures["threshold"][model]), _goal_note(leaderboard.standing[model])]]
                    if with_cut
                    else []
                ),
                *(estimate(leaderboard.row(model), m.name, decimals_for(figures[m.name])) for m in metrics),
            ]
            for model in leaderboard.ranking
        ]
        heads = ["Model", *(["Threshold"] if with_cut else []), *map(display_name, metrics)]
        return [tag("h3", title), table(title, heads, rows), page.explain(metrics)]

    general = ["precision", "recall"] if plan.job.binding.hard else ["roc_auc", "precision", "recall"]
    drawn = [
        m for m in distinct([leaderboard.headline, *map(plan.metric, general)]) if figures[m.name].count()
    ][:3]
    at_cut = [leaderboard.headline] * is_of_counts(leaderboard.headline)
    tables = [
        listed(
            f"At the {'top class' if leaderboard.policy.is_top_class else 'threshold'}"
            if plan.curve_metrics
            else "Metrics",
            distinct([*at_cut, *plan.metrics]),
            at_cut=True,
        ),
        listed("Over all thresholds", plan.curve_metrics, at_cut=False),
    ]
    if not several:
        return [tag("div.charts", tables), _holdout(found, page)]
    return [
        tag("p.note", f"The leader is first. Each figure comes with its {plan.level_text} interval."),
        page.figure("intervals", _intervals(found, page, drawn)),
        tables,
        _holdout(found, page),
        _differences(found, page),
    ]


def _intervals(found: ReportData, page: PageBuilder, metrics: list[Metric]) -> Any:
    frame = renamed(found.leaderboard.figures[found.leaderboard.ranking], ["model", "tp"], metrics)
    return charts.intervals(frame, list(map(display_name, metrics)), models=page.models)


def _differences(found: ReportData, page: PageBuilder) -> Content:
    if not found.comparisons:
        return None
    baseline, tests = list(found.comparisons.items())[-1]
    headline = found.leaderboard.headline
    tested = {n: headline if n == headline.name else found.plan.metric(n) for n in tests["metric"].unique()}
    names = {name: display_name(metric) for name, metric in tested.items()}
    flagging = {display_name(metric) for metric in tested.values() if metric.needs_threshold}
    unmet = {name for name, s in zip(found.leaderboard.names, found.leaderboard.standing, strict=True) if s}
    if (tests := tests.filter(pl.col("difference").is_not_null())).is_empty():
        return None
    tests = tests.select("model", pl.exclude("model", UNLABELLED, f"^{WORKING}.*$")).with_columns(
        pl.col("metric").replace(names)
    )
    places = {found.leaderboard.names[model]: place for place, model in enumerate(found.leaderboard.ranking)}
    tests = tests.sort(pl.Series([places[key_text(name)] for name in tests["model"]]), maintain_order=True)
    metrics, rows = tests["metric"].unique(maintain_order=True), []
    for (model,), own in tests.group_by("model", maintain_order=True):
        cells: dict[str, Content] = {}
        for row in own.iter_rows(named=True):
            p = "" if row["p_adjusted"] is None else f", p {p_text(row['p_adjusted'])}"
            decimals = decimals_for(tests.filter(metric=row["metric"])["difference"])
            # At the default threshold, a model that cannot meet the goal may well catch more.
            is_moot = row["metric"] in flagging and not unmet.isdisjoint([key_text(model), baseline])
            verdict = (
                tag("span.bad", "not at a threshold that meets the goal")
                if is_moot
                else [_verdict(row["verdict"]), p]
            )
            cells[row["metric"]] = [*estimate(row, "difference", decimals), tag("small", verdict)]
        rows.append([page.model(key_text(model)), *(cells.get(name, UNDEFINED) for name in metrics)])
    method = "Paired: both models are judged on the same cases." if tests["paired"][0] else "Unpaired."
    note = (
        f"Each model less {baseline}. {method} The verdicts and p-values are adjusted for "
        f"{plural(tests['p_value'].count(), 'test')} by Holm's method; the intervals are not."
    )
    shown = tests.filter(pl.col("metric").is_in(metrics.head(3).implode()))
    moot = pl.col("metric").is_in(flagging) & (
        pl.col("model").cast(pl.String).is_in(unmet) | (baseline in unmet)
    )
    shown = shown.with_columns(verdict=pl.when(~moot).then("verdict"))
    return [
        tag("h3", f"Differences from {baseline}"),
        tag("p.note", note),
        page.figure("differences", charts.differences(shown, models=page.models)),
        table("Differences", ["Model", *metrics], rows),
    ]


def checks(found: ReportData, page: PageBuilder) -> Content:
    if found.checks is None or found.plan.gate is None:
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
        page.explain(figure.metric for own in found.plan.gate.figures for figure in own.named.values()),
    ]


def calibration(found: ReportData, page: PageBuilder) -> Content:
    figures: list[Content] = []
    if found.calibration is not None:
        drawn = {key_text(name) for name in found.calibration.get_column("model", default=[])}
        others = " Models whose scores are not probabilities are left out." * (
            0 < len(drawn) < len(page.pens)
        )
        chart = charts.reliability(found.calibration, models=page.models)
        figures += [
            tag("h3", "Reliability"),
            tag(
                "p.note",
                "Where scores can be read as probabilities, the points lie on the diagonal. Above it, "
                f"positives are more common than the score says. "
                f"Bands are {found.plan.level_text} intervals.{others}",
            ),
            page.figure(
                "reliability", chart, [pen for pen in page.pens if pen.name in drawn and len(drawn) == 2]
            ),
        ]
    if found.histogram is not None:
        classes = {"positive": found.reading.positive, "negative": found.reading.negative}
        names = {side: f"{name} ({side})" for side, name in classes.items()}
        chart = charts.distribution(found.histogram, **names, models=page.models)
        figures += [
            tag("h3", "Scores by class"),
            tag("p.note", "The less the two classes overlap, the better a threshold can part them."),
            page.figure("distribution", chart, class_pens(**names)),
        ]
    return figures
