"""The explorer's charts. The script supplies their data, and tells them which steps to mark."""

from typing import Any

import altair as alt

from cutline.charts.curves import against_threshold, precision_recall_lines, range_of, roc_lines
from cutline.charts.layout import Axis, Panels, strokes
from cutline.charts.lines import Lines
from cutline.charts.theme import GUIDE, INK, MUTED, Pen, metric_pens
from cutline.inputs.catalogs import threshold_metrics
from cutline.reporting.builder import PageBuilder, display_name
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.sweeps import PLOTTED
from cutline.reporting.markup import Html

_MOST_LINES, _HEIGHT = 5, 180
_SIGNALS = ("step", "model", "decided", "cheapest")


def plots(found: ReportData, page: PageBuilder, axis: Axis, drawn: dict[str, Any]) -> list[Html]:
    """The charts that have something to show. `drawn` learns which columns each one draws."""
    plan, figures = found.sweeps.plan, []
    precision, recall, fpr = (plan.metric(name).name for name in PLOTTED)

    def add(name: str, title: str, lines: Lines, pens: list[Pen], **columns: Any) -> None:
        if all(found.sweeps.table[columns[side]].is_not_null().any() for side in columns.keys() & {"x", "y"}):
            drawn[name] = columns
            chart = _marked(lines, pens, title, by_model="y" in columns, ruled="x" not in columns)
            figures.append(page.figure(name, chart, () if "y" in columns else pens, title))

    bounded = [metric for metric in plan.metrics if range_of([metric])][:_MOST_LINES]
    bounded = bounded or [plan.metric("precision"), plan.metric("recall")]
    names, pens = [metric.name for metric in bounded], metric_pens(list(map(display_name, bounded)))
    add(
        "sweep",
        "Metrics",
        against_threshold(axis, Axis("Value", range_of(bounded))),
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
    if threshold_metrics(plan.predictions, plan.policy).find("cost"):
        lines = against_threshold(axis, Axis("Total cost", zero=True))
        add("cost", "Cost", lines, page.pens, y=plan.metric("cost").name)
    return figures


def _marked(lines: Lines, pens: list[Pen], title: str, *, by_model: bool, ruled: bool) -> Any:
    """A chart of `cl.charts` with marks at the picked, the decided and the cheapest step.

    One that is `ruled` has the threshold along it, and is shaded where the goal does not hold.
    """
    *guides, line, points = lines.layers(pens)
    own, place = "datum.series === model" if by_model else "true", lines.place()
    faded = alt.OpacityValue(alt.expr(f"{own} ? 1 : 0.3"))
    line = line.transform_filter("!datum.outside").encode(opacity=faded)

    def at(signal: str) -> alt.Chart:
        return alt.Chart().transform_filter(f"datum.step === {signal} && {own}")

    def across(signal: str) -> alt.Chart:
        """One row, however many lines there are; and none if there is no such step."""
        return at(signal).transform_aggregate(x="max(x)", groupby=["step"])

    def pointer(signal: str, *, filled: bool) -> alt.Chart:
        look: dict[str, Any] = {"color": INK, "filled": filled, "opacity": 1, "strokeWidth": 1.2}
        if ruled:
            mark = across(signal).mark_point(shape="triangle-down", size=55, **look)
            return mark.encode(x=place["x"], y=alt.YValue(-5))  # type: ignore[no-untyped-call]
        return at(signal).mark_point(shape="triangle-down", size=55, yOffset=-11, **look).encode(**place)

    unmet = alt.Chart(alt.NamedData("unmet")).mark_rect(color=GUIDE, opacity=0.25)
    rule = across("step").mark_rule(color=MUTED, strokeWidth=1).encode(x=place["x"])
    marker = at("step").mark_circle(size=90, opacity=1, stroke="white", strokeWidth=1.5, style="marker")
    layers = [
        *([unmet.encode(x=place["x"], x2=alt.X2("end:Q")), rule] if ruled else []),
        *guides,
        line,
        pointer("decided", filled=True),
        pointer("cheapest", filled=False),
        marker.encode(**place, color=strokes(pens)["color"]),
        points.transform_filter(f"!datum.outside && {own}"),
    ]
    chart = Panels([""], title).draw(layers, alt.NamedData("curves"), (_HEIGHT, _HEIGHT))
    chart.params = [alt.VariableParameter(name=name, value=0) for name in _SIGNALS]  # add_params copies all.
    return chart
