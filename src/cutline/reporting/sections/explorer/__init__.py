"""The threshold explorer. Its script picks among figures that are counted and worded here."""

import math
from typing import Any

import polars as pl

from cutline.charts.classes import OUTCOMES
from cutline.charts.labels import legible
from cutline.charts.lines import threshold_axis
from cutline.metrics.record import Metric
from cutline.reporting.builder import PageBuilder, description, display_name, key
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.markup import Content, Html, tag
from cutline.reporting.sections.explorer.controls import controls, price_controls, status
from cutline.reporting.sections.explorer.data import explorer_data
from cutline.reporting.sections.explorer.plots import plots


def explorer(found: ReportData, page: PageBuilder) -> Content:
    """The section's content. The page gets the data for its script."""
    plan, axis = found.sweeps.plan, threshold_axis(pl.Series(found.sweeps.steps))
    data = page.explorer = explorer_data(found, page, axis)
    first = data["groups"][found.leaderboard.leader][0]
    shown = {
        n: texts.split(" ")[first["start"]] for n, texts in zip(data["columns"], first["texts"], strict=True)
    }
    page.explained |= {metric.name for metric in plan.metrics}
    is_moved = not plan.predictions.hard
    charts = plots(found, page, axis, data["plots"]) if is_moved else []
    return [
        tag("p.note", _introduction(found)),
        controls(found, page, first["start"]),
        status(found, data),
        tag("div.outcome", _matrix(found, shown, _widest(data)), _values(plan.metrics, shown)),
        price_controls(found, data) if is_moved else None,
        key(page.pens) if len(charts) > 1 else None,
        tag("div.charts", charts) if charts else None,
    ]


def _introduction(found: ReportData) -> Content:
    sweeps, is_by_class = found.sweeps, found.classes is not None
    listed = len(sweeps.labels) - (not is_by_class)
    which = "worst classes" if is_by_class else "worst and largest segments"
    return [
        "Every figure is counted from the rows, and none is interpolated.",
        " Counts are weighted." * found.plan.predictions.weighted,
        " The explorer moves one threshold, with no review zone: every row below it passes."
        * found.plan.policy.has_review,
        " One class is set against the rest here." * is_by_class,
        f" The list has the {listed:,} {which}, and leaves out {sweeps.left_out:,}." * bool(sweeps.left_out),
    ]


def _widest(data: dict[str, Any]) -> int:
    """The letters of the longest count."""
    cells = (texts for groups in data["groups"] for texts in groups[0]["texts"][: len(OUTCOMES)])
    return max(len(text) for texts in cells for text in texts.split(" "))


def _matrix(found: ReportData, shown: dict[str, str], widest: int) -> Html:
    classes = legible(found.reading.positive), legible(found.reading.negative)
    cells = [
        tag("td", tag("b", shown[cell], data_column=cell), tag("small", f"{outcome} ({cell})"))
        for cell, outcome in OUTCOMES.items()
    ]
    head = tag("tr", tag("td"), (tag("th", "Predicted ", tag("b", name), scope="col") for name in classes))
    body = [
        tag("tr", tag("th", "Actual ", tag("b", name), scope="row"), cells[2 * k : 2 * k + 2])
        for k, name in enumerate(classes)
    ]
    size = f"--digits: {min(24, math.floor(210 / widest))}px"
    return tag(
        "table",
        tag("thead", head),
        tag("tbody", body),
        id="matrix",
        aria_label="Confusion matrix",
        style=size,
    )


def _values(metrics: list[Metric], shown: dict[str, str]) -> Html:
    rows = [
        tag(
            "tr",
            tag("th", display_name(metric), scope="row"),
            tag("td.figure", shown[metric.name], data_column=metric.name),
            tag("td.note", description(metric)),
        )
        for metric in metrics
    ]
    return tag("table", tag("tbody", rows), id="values", aria_label="Metrics at this threshold")
