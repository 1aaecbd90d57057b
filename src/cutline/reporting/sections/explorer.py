"""The threshold explorer. Its script only picks among figures that are already counted and worded.

A group is one model on all rows, or on one segment or class. It has a figure at each step of the slider.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import altair as alt
import numpy as np
import polars as pl
from markupsafe import Markup

from cutline.charts.curves import against_threshold, precision_recall_lines, range_of, roc_lines
from cutline.charts.layout import Axis, Chart, Lines, Panels, strokes, threshold_axis
from cutline.charts.matrices import OUTCOMES
from cutline.charts.theme import GUIDE, INK, MUTED, Pen, legible, metric_pens
from cutline.columns import CELLS, ROW_COST
from cutline.inputs.catalogs import threshold_metrics
from cutline.metrics.conditions import all_hold
from cutline.policies.grids import SQL_SIGNS
from cutline.policies.policy import DEFAULT_POLICY, DEFAULT_THRESHOLD
from cutline.reporting.assets import themed
from cutline.reporting.builder import PRICED_CELLS, Definition, PageBuilder, Values, display_name, plain_text
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.models import Standing
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.figures.segments import SEGMENT_NUMBER
from cutline.reporting.figures.sweeps import MODEL_NUMBER, PLOTTED, Sweeps
from cutline.reporting.numbers import sides
from cutline.verbs.flag.condition import sql_condition
from cutline.wording import UNDEFINED, decimals_for, exact, number

Group: TypeAlias = tuple[int, int]  # A model's number, and that of a segment or class.
Value = TypeVar("Value")

_MOST_LINES = 5  # Metrics in the chart against the threshold.
_CHART_SIZE = 180
_SIGNALS = ("step", "model", "decided", "cheapest")  # By these the script tells a chart what to mark.

# In pixels. The matrix's counts are as large as the longest of them allows.
_LARGEST_DIGITS = 24
_ROOM_FOR_DIGITS = 210


def explorer(report: ReportData, page: PageBuilder) -> Markup:
    """The section, which opens on the leader. The page gets the data for its script."""
    sweeps = report.sweeps
    plan = sweeps.plan
    predictions = plan.predictions
    axis = threshold_axis(pl.Series(sweeps.steps))
    plots = []
    prices = {}
    if not predictions.hard:  # Both need a threshold that moves.
        plots = _plots(sweeps, axis, page.pens)
        prices = _open_prices(plan)
    script_data = _script_data(report, page, axis, plots, prices)
    page.explorer = script_data
    page.explain(plan.metrics)  # The table of values describes them.

    charts = {}
    for plot in plots:
        legend = () if plot.is_by_model else plot.pens  # The models share one legend, above the charts.
        charts[plot.title] = page.figure(plot.id, _marked_chart(plot), legend)

    groups_by_model = script_data["groups"]
    first_group = groups_by_model[report.leaderboard.leader][0]
    first_step = first_group["start"]
    first_figures = {}
    for name, texts in zip(script_data["columns"], first_group["texts"], strict=True):
        first_figures[name] = texts.split(" ")[first_step]

    return page.render(
        "sections/explorer.html",
        models=script_data["models"],
        leader_number=report.leaderboard.leader,
        lists=sweeps.picker.lists,
        left_out=sweeps.picker.left_out,
        first_step=first_step,
        first_threshold=exact(sweeps.steps[first_step]) if first_step < len(sweeps.steps) else "",
        last_step=len(sweeps.steps) - 1,
        longest_step=max(len(text) for text in script_data["steps"]),
        has_conditions=bool(plan.conditions),
        has_confidence=bool(plan.options["confidence"]),
        positive=legible(report.reading.positive),
        negative=legible(report.reading.negative),
        outcomes=OUTCOMES,
        figures=first_figures,
        digit_size=_digit_size(groups_by_model),
        metrics=[(metric.name, Definition.of(metric)) for metric in plan.metrics],
        open_prices=prices,
        has_fixed_prices=bool(predictions.prices),
        price_columns={cell: role.name for cell, role in predictions.costs.items()},
        charts=charts,
        pens=page.pens,
    )


def _digit_size(groups_by_model: Sequence[Sequence[Any]]) -> int:
    """The font size at which the longest count of any model's first group fits its cell."""
    counts = []
    for groups in groups_by_model:
        for texts in groups[0]["texts"][: len(CELLS)]:
            counts += texts.split(" ")
    return min(_LARGEST_DIGITS, math.floor(_ROOM_FOR_DIGITS / max(map(len, counts))))


# The charts


@dataclass(frozen=True)
class _Plot:
    """A chart without its data, which the script takes from the columns of the picked groups."""

    id: str
    title: str
    lines: Lines
    pens: list[Pen]
    # With `y`, a line for each model, along `x` or else the threshold. With `metrics`, a line for each one.
    columns: Mapping[str, Any]

    @property
    def is_by_model(self) -> bool:
        return "y" in self.columns

    @property
    def is_along_threshold(self) -> bool:
        return "x" not in self.columns


def _plots(sweeps: Sweeps, axis: Axis, model_pens: list[Pen]) -> list[_Plot]:
    """The charts that have something to show."""
    plan = sweeps.plan
    precision, recall, fpr = [plan.metric(name).name for name in PLOTTED]

    bounded = [metric for metric in plan.metrics if range_of([metric])][:_MOST_LINES]
    if not bounded:
        bounded = [plan.metric("precision"), plan.metric("recall")]
    pens = metric_pens([display_name(metric) for metric in bounded])
    lines = against_threshold(axis, Axis("Value", range_of(bounded)))
    columns = {"metrics": [metric.name for metric in bounded], "names": [pen.name for pen in pens]}
    plots = [_Plot("sweep", "Metrics", lines, pens, columns)]

    def add_model_lines(name: str, title: str, lines: Lines, **columns: str) -> None:
        if all(sweeps.table[column].count() for column in columns.values()):
            plots.append(_Plot(name, title, lines, model_pens, columns))

    add_model_lines("roc", "ROC curve", roc_lines(), x=fpr, y=recall)
    add_model_lines(
        "precision-recall", "Precision and recall", precision_recall_lines(), x=recall, y=precision
    )
    if threshold_metrics(plan.predictions, plan.policy).find("cost"):
        lines = against_threshold(axis, Axis("Total cost", zero=True))
        add_model_lines("cost", "Cost", lines, y=plan.metric("cost").name)
    return plots


def _marked_chart(plot: _Plot) -> Chart:
    """A chart of `cl.charts`, with marks at the picked, the decided and the cheapest step.

    One that runs along the threshold is also shaded where the goal does not hold.
    """
    *guides, line, points = plot.lines.layers(plot.pens)
    place = plot.lines.place()
    is_picked = "datum.series === model" if plot.is_by_model else "true"

    def points_at(signal: str) -> alt.Chart:
        return alt.Chart().transform_filter(f"datum.step === {signal} && {is_picked}")

    def threshold_at(signal: str) -> alt.Chart:
        """One row, however many lines there are; and none if there is no such step."""
        return points_at(signal).transform_aggregate(x="max(x)", groupby=["step"])

    def pointer(signal: str, *, filled: bool) -> alt.Chart:
        look: dict[str, Any] = {"color": INK, "filled": filled, "opacity": 1, "strokeWidth": 1.2}
        if plot.is_along_threshold:
            mark = threshold_at(signal).mark_point(shape="triangle-down", size=55, **look)
            return mark.encode(x=place["x"], y=alt.YValue(-5))  # type: ignore[no-untyped-call]
        mark = points_at(signal).mark_point(shape="triangle-down", size=55, yOffset=-11, **look)
        return mark.encode(**place)

    layers = []
    if plot.is_along_threshold:
        shade = alt.Chart(alt.NamedData("unmet")).mark_rect(color=GUIDE, opacity=0.25)
        layers.append(shade.encode(x=place["x"], x2=alt.X2("end:Q")))
        layers.append(threshold_at("step").mark_rule(color=MUTED, strokeWidth=1).encode(x=place["x"]))
    opacity = alt.OpacityValue(alt.expr(f"{is_picked} ? 1 : 0.45"))
    marker = points_at("step").mark_circle(
        size=90, opacity=1, stroke="white", strokeWidth=1.5, style="marker"
    )
    layers += [
        *guides,
        line.transform_filter("!datum.outside").encode(opacity=opacity),
        pointer("decided", filled=True),
        pointer("cheapest", filled=False),
        marker.encode(**place, color=strokes(plot.pens)["color"]),
        points.transform_filter(f"!datum.outside && {is_picked}"),
    ]
    chart = Panels([""], plot.title).draw(layers, alt.NamedData("curves"), (_CHART_SIZE, _CHART_SIZE))
    # `add_params` would copy the whole chart.
    chart.params = [alt.VariableParameter(name=name, value=0) for name in _SIGNALS]
    return chart


# The script's data


def _script_data(
    report: ReportData, page: PageBuilder, axis: Axis, plots: Sequence[_Plot], prices: Mapping[str, float]
) -> Values:
    sweeps = report.sweeps
    plan = sweeps.plan
    leaderboard = report.leaderboard
    metrics = [*plan.metrics, *map(plan.metric, PLOTTED)]
    columns = list(dict.fromkeys([*CELLS, *(metric.name for metric in metrics)]))
    groups = _groups(report, columns, prices)
    groups_by_model = []
    for model in range(len(page.models)):
        groups_by_model.append([groups.get((model, segment)) for segment in sweeps.picker.labels])
    return {
        "models": [pen.name for pen in page.pens],
        "leader": leaderboard.leader,
        "colours": [themed(pen.colour) for pen in page.pens],
        "lists": list(sweeps.picker.lists.items()),
        "segments": list(sweeps.picker.labels.values()),
        "deciding": sweeps.picker.deciding,
        "rule": plain_text(page.render("sections/explorer_rule.html")),
        "columns": columns,
        "undefined": UNDEFINED,
        "steps": [exact(step) for step in sweeps.steps],
        "usual": _usual_step(sweeps),
        "places": np.clip(sweeps.steps, *(axis.domain or (0, 1))).tolist(),
        "groups": groups_by_model,
        "prices": prices,
        "caveat": _caveat(plan),
        "cost": plan.metric("cost").name if prices else None,
        "sign": SQL_SIGNS[plan.predictions.rule],
        **_sql_data(report),
        "plots": {plot.id: plot.columns for plot in plots},
    }


def _open_prices(plan: ReportPlan) -> dict[str, float]:
    """The prices that a reader can change. None can be where another figure or a condition rests on them."""
    used = []
    for metric in [*plan.metrics, *(condition.test for condition in plan.conditions)]:
        used += [part.canonical for part in metric.uses]
    shown = [metric.canonical for metric in plan.metrics]
    if "cost" in used or shown.count("cost") > 1:
        return {}
    prices = plan.predictions.prices
    return {cell: prices[cell] for cell in PRICED_CELLS if cell in prices}


def _caveat(plan: ReportPlan) -> str:
    """What a step that is picked at the reader's prices lacks, and the page's own threshold has."""
    losses = []
    if plan.options["confidence"]:
        losses.append(f"It does not have the {plan.options['confidence'] * 100:g}% guarantee.")
    if plan.has_holdout:
        losses.append("It is picked on the held-out rows, so they no longer test it.")
    return " ".join([*losses, "To keep that, make the report again at these prices."]) if losses else ""


def _usual_step(sweeps: Sweeps) -> int:
    """Where the slider waits while no single threshold applies."""
    finite_cuts = [cut for cut in sweeps.cuts.values() if np.isfinite(cut)]
    usual = np.median(finite_cuts or [DEFAULT_THRESHOLD])
    return int(np.abs(np.array(sweeps.steps) - usual).argmin())


def _groups(report: ReportData, columns: Sequence[str], prices: Mapping[str, float]) -> dict[Group, Values]:
    """Each group's figures. A column is one text, with a space between the steps.

    Under `sweeps.decided` each group has one more step, the last: its figures as they were decided.
    """
    sweeps = report.sweeps
    table = sweeps.table
    decided_step = 0
    if sweeps.decided is not None:
        table = pl.concat([table, sweeps.decided], how="diagonal_relaxed")
        decided_step = len(sweeps.steps)
    table = table.sort(MODEL_NUMBER, SEGMENT_NUMBER, maintain_order=True)

    count_decimals = decimals_for(np.unique(table[list(CELLS)].to_numpy()).tolist())
    worded = []
    for name in columns:
        worded.append(_by_group(table, _worded(table[name], count_decimals if name in CELLS else None)))

    # Costs at other prices are added up in the browser, which rounded counts would not serve.
    cost_parts = {}
    if count_decimals > 0:
        cost_parts = {cell: table[cell] for cell in prices}
    if prices and sweeps.plan.predictions.costs:
        cost_parts["rows"] = table[ROW_COST]
    unrounded = {}
    for name, values in cost_parts.items():
        unrounded[name] = _by_group(table, [f"{value:.10g}" for value in values])

    goals = _goals(report, table)
    return {
        group: {
            "texts": [" ".join(texts[group]) for texts in worded],
            "exact": {name: " ".join(texts[group]) for name, texts in unrounded.items()},
            "start": sweeps.steps.index(sweeps.cuts[group]) if group in sweeps.cuts else decided_step,
            "origin": _origin(report, group),
            "goal": goals.get(group),
        }
        for group in worded[0]
    }


def _worded(values: pl.Series, decimals: int | None) -> list[str]:
    """Each distinct value is worded only once."""
    distinct_values = values.unique().to_list()
    if decimals is None:
        decimals = decimals_for(distinct_values)
    texts = {value: number(value, decimals) for value in distinct_values}
    return [texts[value] for value in values.to_list()]


def _by_group(table: pl.DataFrame, values: list[Value]) -> dict[Group, list[Value]]:
    """A value for each of the table's rows, split into the groups, which all have as many steps."""
    groups = table[MODEL_NUMBER, SEGMENT_NUMBER].unique(maintain_order=True).rows()
    steps = len(values) // len(groups)
    return {group: values[place * steps : (place + 1) * steps] for place, group in enumerate(groups)}


def _goals(report: ReportData, table: pl.DataFrame) -> dict[Group, Values]:
    """For the groups that the goal is put to: whether its conditions hold at each step, and their sides."""
    conditions = report.sweeps.plan.conditions
    if not conditions:
        return {}
    table = table.filter(pl.col(SEGMENT_NUMBER).is_in(report.sweeps.picker.judged))
    table = report.leaderboard.as_judged(table)

    goals: dict[Group, Values] = {}
    for group, holds in _by_group(table, [int(holds) for holds in all_hold(conditions, table)]).items():
        goals[group] = {"holds": holds, "conditions": []}
    for condition in conditions:
        holds_by_group = _by_group(table, [int(holds) for holds in condition.holds(table)])
        sides_by_group = _by_group(table, sides(condition, table))
        for group, goal in goals.items():
            goal["conditions"].append(
                {"text": condition.text, "holds": holds_by_group[group], "sides": sides_by_group[group]}
            )
    return goals


def _origin(report: ReportData, group: Group) -> str:
    """Where the group's threshold comes from, as the button that goes back to it says."""
    leaderboard = report.leaderboard
    if leaderboard.policy.is_top_class:
        return "Top class"
    if leaderboard.policy.top:
        return f"Top {leaderboard.policy.top}"
    if report.plan.policy.has_review:
        return "Acting"
    if report.plan.goal is None:
        return "Default" if leaderboard.policy is DEFAULT_POLICY else "Given"
    if group in report.sweeps.picker.infeasible:
        return "Default"
    return "Recommended" if leaderboard.standing[group[0]] == Standing.MET else "Chosen"


def _sql_data(report: ReportData) -> Values:
    """By model, then by segment or class: the SQL around a threshold, and its list of `constants`."""
    predictions = report.plan.predictions
    picker = report.sweeps.picker
    picked = list(picker.labels)
    constants: dict[tuple[str, ...], int] = {}
    by_model = []
    for model in report.leaderboard.model_keys.iter_slices(1) if predictions.keys.model else [pl.DataFrame()]:
        conditions: list[Values | None] = []
        for place in picked[: picker.deciding] if report.classes is not None else [None]:
            condition = sql_condition(predictions, model, place, report.sweeps.steps)
            if condition is None:
                conditions.append(None)
                continue
            number = constants.setdefault(condition.thresholds, len(constants))
            conditions.append({"before": condition.before, "after": condition.after, "constants": number})
        by_model.append(conditions * (len(picked) // len(conditions)))
    return {"sql": by_model, "constants": list(constants)}
