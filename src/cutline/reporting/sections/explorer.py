"""The threshold explorer. Its script only picks among figures that are counted and worded here."""

import math
from collections.abc import Sequence
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from cutline.charts.classes import OUTCOMES
from cutline.charts.curves import against_threshold, precision_recall_lines, roc_lines, shared_range
from cutline.charts.layout import Axis, Panels, strokes
from cutline.charts.lines import Lines, threshold_axis
from cutline.charts.theme import MUTED, Pen, metric_pens
from cutline.columns import CELLS
from cutline.metrics.record import Metric
from cutline.reporting.builder import PageBuilder, description, display_name, key
from cutline.reporting.figures.gather import MODEL_NUMBER, PLOTTED, ReportData
from cutline.reporting.figures.segments import SEGMENT_NUMBER
from cutline.reporting.markup import Content, Html, tag
from cutline.thresholds.grids import SIGNS
from cutline.thresholds.policy import DEFAULT_THRESHOLD
from cutline.wording import UNDEFINED, decimals_for, exact, number

_MOST_LINES, _HEIGHT = 5, 180


def explorer(found: ReportData, page: PageBuilder) -> tuple[Content, dict[str, Any]]:
    """The section's content, and the data for its script."""
    plan, sweeps, leader = found.sweeps.plan, found.sweeps, found.leaderboard.leader
    numbers = list(sweeps.labels)
    curves = [plan.metric(name).name for name in PLOTTED]
    columns = list(dict.fromkeys([*CELLS, *(metric.name for metric in plan.metrics), *curves]))
    texts = _worded(sweeps.table, columns, len(sweeps.steps))
    usual = int(np.abs(np.array(sweeps.steps) - DEFAULT_THRESHOLD).argmin())
    starts = {group: sweeps.steps.index(cut) for group, cut in sweeps.cuts.items()}
    axis = threshold_axis(pl.Series(sweeps.steps))
    models = range(len(page.pens))
    data: dict[str, Any] = {
        "models": page.models,
        "colours": [pen.colour for pen in page.pens],
        "columns": columns,
        "undefined": UNDEFINED,
        "steps": [exact(step) for step in sweeps.steps],
        "places": np.clip(sweeps.steps, *(axis.domain or (0, 1))).tolist(),
        "groups": [[texts.get((model, segment)) for segment in numbers] for model in models],
        "starts": [[starts.get((model, segment), usual) for segment in numbers] for model in models],
        "plots": {},
    }
    start = data["starts"][leader][0]
    shown = {
        name: column.split(" ")[start]
        for name, column in zip(columns, texts[leader, numbers[0]], strict=True)
    }
    widest = max(
        len(text) for model in models for cell in texts[model, numbers[0]][:4] for text in cell.split(" ")
    )
    page.explained |= {metric.name for metric in plan.metrics}
    content = [
        tag("p.note", _introduction(found)),
        _controls(found, page, start),
        tag("div.outcome", _matrix(found, shown, widest), _values(plan.metrics, shown)),
        None if plan.job.binding.hard else tag("div.charts", _plots(found, page, axis, data["plots"])),
        key(page.pens) if len(data["plots"]) > 1 else None,
    ]
    return content, data


def _worded(table: pl.DataFrame, columns: list[str], steps: int) -> dict[tuple[int, int], list[str]]:
    """For each group and column, the texts of all steps, parted by spaces."""
    counts = decimals_for(np.unique(table[list(CELLS)].to_numpy()).tolist())
    worded = []
    for name in columns:
        values = table[name].unique().to_list()
        decimals = counts if name in CELLS else decimals_for(values)
        text = {value: number(value, decimals) for value in values}
        worded.append([text[value] for value in table[name].to_list()])
    groups = table[MODEL_NUMBER, SEGMENT_NUMBER].gather_every(steps).rows()
    return {
        (model, segment): [" ".join(column[k * steps : (k + 1) * steps]) for column in worded]
        for k, (model, segment) in enumerate(groups)
    }


def _introduction(found: ReportData) -> Content:
    left_out, is_by_class = found.sweeps.left_out, found.classes is not None
    listed = "the worst classes" if is_by_class else "the worst and the largest segments"
    is_moved = found.leaderboard.policy.is_top_class and not found.plan.job.binding.hard
    return [
        None
        if found.plan.job.binding.hard
        else tag("span.hint", "Drag the threshold, or use the arrow keys. "),
        "Every figure is counted from the rows, and none is interpolated.",
        " Counts are weighted." if found.plan.job.weighted else None,
        " One threshold applies here to all the rows that are picked."
        if found.leaderboard.by_segment and not is_by_class
        else None,
        " One class is set against the rest here." * is_by_class,
        " It is flagged by its own score, so its figures differ from those at the top class." * is_moved,
        f" The list has {listed}, and leaves out {left_out:,}." if left_out else None,
    ]


def _controls(found: ReportData, page: PageBuilder, start: int) -> Html | None:
    def pick(name: str, title: str, options: Sequence[str], first: int) -> Html:
        items = (
            tag("option", text, value=k, selected="" if k == first else None)
            for k, text in enumerate(options)
        )
        return tag(
            "div.pick",
            tag("label", title.title(), for_=name),
            tag("select", items, id=name, autocomplete="off"),
        )

    parts = [pick("model", "model", page.models, found.leaderboard.leader)] if len(page.pens) > 1 else []
    if len(found.sweeps.labels) > 1:
        parts.append(pick("segment", found.sweeps.picker, list(found.sweeps.labels.values()), 0))
    if not found.plan.job.binding.hard:
        steps, sign = found.sweeps.steps, SIGNS[found.plan.job.binding.rule]
        cut = tag("output", exact(steps[start]), id="cut", for_="threshold", aria_live="off")
        label = tag("label", f"Threshold: flag when score {sign} ", cut, for_="threshold")
        slider = tag(
            "input", id="threshold", type="range", max=len(steps) - 1, value=start, autocomplete="off"
        )
        parts.append(tag("div.slide", label, slider, tag("button", "Reset", id="reset", type="button")))
    return tag("div.controls", parts) if parts else None


def _matrix(found: ReportData, shown: dict[str, str], widest: int) -> Html:
    classes = found.reading.positive, found.reading.negative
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


def _plots(found: ReportData, page: PageBuilder, axis: Axis, plots: dict[str, Any]) -> list[Html]:
    """The charts that have something to show. `plots` learns which columns each one draws."""
    plan, figures = found.sweeps.plan, []
    precision, recall, fpr = (plan.metric(name).name for name in PLOTTED)

    def add(name: str, title: str, lines: Lines, pens: list[Pen], **columns: Any) -> None:
        if all(found.sweeps.table[columns[side]].is_not_null().any() for side in columns.keys() & {"x", "y"}):
            plots[name] = columns
            chart = _marked(lines, pens, title, by_model="y" in columns, ruled="x" not in columns)
            figures.append(page.figure(name, chart, () if "y" in columns else pens, title))

    bounded = [metric for metric in plan.metrics if shared_range([metric.name])][:_MOST_LINES]
    names = [metric.name for metric in bounded] or [precision, recall]
    pens = metric_pens([display_name(metric) for metric in bounded] or names)
    add(
        "sweep",
        "Metrics",
        against_threshold(axis, Axis("Value", shared_range(names))),
        pens,
        metrics=names,
        names=[pen.name for pen in pens],
    )
    add("roc", "ROC curve", roc_lines(), page.pens, x=fpr, y=recall)
    add(
        "precision-recall",
        "Precision and recall",
        precision_recall_lines(),
        page.pens,
        x=recall,
        y=precision,
    )
    if plan.job.threshold_metrics.find("cost"):
        lines = against_threshold(axis, Axis("Total cost", zero=True))
        add("cost", "Cost", lines, page.pens, y=plan.metric("cost").name)
    return figures


def _marked(lines: Lines, pens: list[Pen], title: str, *, by_model: bool, ruled: bool) -> Any:
    """A chart of `cl.charts` whose data the script supplies, with a marker at the step that is picked."""
    *guides, line, points = lines.layers(pens)
    own = "datum.series === model" if by_model else "true"
    line = line.transform_filter("!datum.outside").encode(opacity=alt.value(alt.expr(f"{own} ? 1 : 0.3")))
    here = alt.Chart().transform_filter(f"datum.step === step && {own}")
    rule = here.transform_aggregate(x="max(x)").mark_rule(color=MUTED, strokeWidth=1)
    marker = here.mark_circle(size=90, opacity=1, stroke="white", strokeWidth=1.5, style="marker")
    layers = [
        *guides,
        *([rule.encode(x=lines.place()["x"])] if ruled else []),
        line,
        marker.encode(**lines.place(), color=strokes(pens)["color"]),
        points.transform_filter(f"!datum.outside && {own}"),
    ]
    chart = Panels([""], title).draw(layers, alt.NamedData("curves"), (_HEIGHT, _HEIGHT))
    return chart.add_params(alt.param("step", 0), alt.param("model", 0))
