"""Charts of a sweep: metrics against the threshold or against each other, and the scores of each class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import altair as alt
import polars as pl

from cutline import metrics as formulas
from cutline.charts.annotations import (
    CURVE,
    Marked,
    average_precisions,
    marked_thresholds,
    operating_points,
    roc_areas,
)
from cutline.charts.frames import SEGMENT, SERIES, ChartData, Models, Result, drawable, exact_text
from cutline.charts.layout import (
    Axis,
    Chart,
    Lines,
    Panels,
    crossed,
    diagonal,
    horizontal,
    inline,
    metric_panels,
    named,
    noted,
    strokes,
    threshold_axis,
    tips,
)
from cutline.charts.theme import GUIDE, MUTED, Pen, class_pens, join_labels, metric_pens
from cutline.columns import CELLS
from cutline.errors import ArgumentError
from cutline.expressions import Columns
from cutline.metrics.record import Metric, ratio
from cutline.metrics.threshold import FN, FP, THRESHOLD_METRICS, TN, TP

_UNIT = (0, 1)
_THRESHOLD = pl.col("threshold").cast(pl.Float64)
_MOST_DOTTED = 12  # A sweep of up to this many thresholds shows each as a dot.
_MOST_BARS = 150
_THINNED_BARS = 50  # The number of bars for a sweep that has more thresholds than that.


def sweep(
    result: Result,
    metrics: Columns | None = None,
    *,
    threshold: Marked = None,
    models: Models = None,
    overlay: bool = False,
) -> Chart:
    """Metrics against the threshold, with bands where the sweep has intervals.

    Args:
        metrics: Columns of the result, or any metric of its counts. Default: those that it has.
    """
    data, names = _sweep_data(result, models, needs=(), overlay=overlay).with_measures(metrics)
    span = range_of([THRESHOLD_METRICS.find(name) for name in names])
    # One model's metrics share a panel if they can share a scale. Otherwise each has its own.
    share_panel = len(data.pens) == 1 and len(names) > 1 and span is not None

    curves = []
    for number, name in enumerate(names):
        points = data.points(
            x=_THRESHOLD, **data.estimate(name), at=exact_text(_THRESHOLD), what=pl.lit(name)
        )
        if share_panel:
            points = points.with_columns(panel="segment", series=pl.lit(number, pl.Int64))
        else:
            points = points.with_columns(panel=pl.col("segment") * len(names) + number)
        curves.append(points)

    description = f"{', '.join(names)} against the threshold"
    if share_panel:
        pens = metric_pens(names)
        panels = Panels(data.segments, description, data.note)
    else:
        pens = data.pens
        panels = metric_panels(data.segments, names, description, data.note)
    if span:
        panels = replace(panels, free="")

    thresholds = data.frame["threshold"]
    y = Axis(names[0] if len(names) == 1 else "Value", span if span == _UNIT else None, zero=True)
    lines = against_threshold(threshold_axis(thresholds), y)
    lines = replace(lines, dots=thresholds.n_unique() <= _MOST_DOTTED)
    notes = []
    if threshold is not None:
        marks = replace(data, frame=marked_thresholds(data, threshold).filter(_THRESHOLD.is_finite()))
        ink = pl.lit(MUTED) if len(data.pens) == 1 else named([pen.colour for pen in data.pens], SERIES)
        in_segment = 1 if share_panel else len(names)
        for number in range(in_segment):
            panel = pl.col(SEGMENT) * in_segment + number
            notes.append(
                noted(marks.points(x=_THRESHOLD, says=exact_text(_THRESHOLD), ink=ink, panel=panel), "cut")
            )
    return lines.draw(pl.concat(curves), pens, panels, notes)


def cost(result: Result, *, threshold: Marked = None, models: Models = None, overlay: bool = False) -> Chart:
    """The total cost against the threshold, from a sweep with `cost_fp`, `cost_fn` or another price."""
    return sweep(result, "cost", threshold=threshold, models=models, overlay=overlay)


def roc(result: Result, *, threshold: Marked = None, models: Models = None, overlay: bool = False) -> Chart:
    """Recall against the false positive rate, with each curve's AUC.

    `thresholds="all"` gives exact curves.
    """
    data = _sweep_data(result, models, overlay=overlay)
    curve = _Curve("ROC curve", formulas.fpr(), formulas.recall(), roc_lines(), is_whole=True)
    return curve.draw(data, threshold, roc_areas(data.frame), corner="right corner")


def precision_recall(
    result: Result, *, threshold: Marked = None, models: Models = None, overlay: bool = False
) -> Chart:
    """Precision against recall, with each curve's average precision. The dashed line is that of no skill."""
    data = _sweep_data(result, models, overlay=overlay)
    curve = _Curve(
        "Precision-recall curve", formulas.recall(), formulas.precision(), precision_recall_lines()
    )
    no_skill = data.points(y=formulas.prevalence(), panel=pl.col(SEGMENT)).unique(["panel", "series"])
    no_skill = no_skill.with_columns(pl.col("y").round(9)).unique(["panel", "y"]).sort("panel", "y")
    return curve.draw(
        data, threshold, average_precisions(data.frame), notes=[noted(no_skill["panel", "y"], "level")]
    )


def risk_coverage(
    result: Result, *, threshold: Marked = None, models: Models = None, overlay: bool = False
) -> Chart:
    """The error rate of the answers against the share of cases that get one. For a sweep with `top_class`."""
    lines = _against_rate("Coverage", Axis("Risk: share of answers that are wrong", zero=True), [])
    lines = replace(lines, interpolate="step-before")
    curve = _Curve("Risk-coverage curve", formulas.flag_rate(), ratio(FP, TP + FP), lines, is_whole=True)
    return curve.draw(_sweep_data(result, models, overlay=overlay), threshold)


def gain(result: Result, *, threshold: Marked = None, models: Models = None, overlay: bool = False) -> Chart:
    """The share of the positives that is caught against the share of rows that is flagged."""
    lines = _against_rate("Share of rows flagged", Axis("Share of positives caught", _UNIT), [diagonal()])
    curve = _Curve("Gain curve", formulas.flag_rate(), formulas.recall(), lines, is_whole=True)
    return curve.draw(_sweep_data(result, models, overlay=overlay), threshold)


def lift(result: Result, *, threshold: Marked = None, models: Models = None, overlay: bool = False) -> Chart:
    """Lift against the share of rows that is flagged."""
    lines = _against_rate("Share of rows flagged", Axis("Lift", zero=True), [horizontal(1)])
    curve = _Curve("Lift curve", formulas.flag_rate(), formulas.lift(), replace(lines, rises=False))
    return curve.draw(_sweep_data(result, models, overlay=overlay), threshold)


def decision_curve(result: Result, *, models: Models = None) -> Chart:
    """Net benefit against the threshold, beside flagging everything and nothing. For probabilities."""
    data = _sweep_data(result, models)
    is_undefined = data.has("net_benefit") and data.frame["net_benefit"].is_null().all()
    is_outside = _THRESHOLD.is_finite() & ~_THRESHOLD.is_between(0, 1)
    if is_undefined or data.frame.select(is_outside.any()).item() or _flags_low_scores(data.frame):
        raise ArgumentError("A decision curve needs scores and thresholds that are probabilities, 0 to 1.")

    benefit = pl.col("net_benefit") if data.has("net_benefit") else formulas.net_benefit()
    fields = {"x": _THRESHOLD, "at": exact_text(_THRESHOLD), "panel": pl.col(SEGMENT)}
    curves = [data.points(y=benefit, **fields)]
    pens = [pen._replace(name=pen.name or "model") for pen in data.pens]

    first_model = data.frame.filter(pl.col(SERIES) == pl.col(SERIES).min().over(SEGMENT))
    baselines = [
        (Pen("flag everything", GUIDE, (7, 3)), _flag_everything(first_model)),
        (Pen("flag nothing", GUIDE, (2, 3)), _flag_nothing(first_model)),
    ]
    for pen, counts in baselines:
        points = replace(data, frame=counts).points(y=formulas.net_benefit(), **fields)
        curves.append(points.with_columns(series=pl.lit(len(pens), pl.Int64)))
        pens.append(pen)

    highest = data.frame.select(formulas.prevalence().max()).item() or 1
    y = Axis("Net benefit", (-highest / 4, highest * 1.05))
    lines = Lines(Axis("Threshold"), y, {"at": "Threshold", "y": "Net benefit"})
    return lines.draw(pl.concat(curves), pens, Panels(data.segments, "Decision curve", data.note))


def distribution(
    result: Result, *, positive: str = "positive", negative: str = "negative", models: Models = None
) -> Chart:
    """The share of each class whose scores lie between neighbouring thresholds of a sweep.

    Scores beyond the first or last threshold are counted in the bar at that end.
    """
    data = ChartData.of(drawable(result, needs=("threshold", *CELLS), source="sweep"), models)
    frame = data.frame.filter(_THRESHOLD.is_finite()).sort(*CURVE, _THRESHOLD)
    if frame["threshold"].n_unique() < 2:
        raise ArgumentError("A distribution is drawn from a sweep of scores at several thresholds.")
    x = threshold_axis(frame["threshold"], "Score")

    edges = _bar_edges(frame, x)
    above, below = ((FN, TN), (TP, FP)) if _flags_low_scores(frame) else ((TP, FP), (FN, TN))
    negative_bars = _bars(edges, len(data.pens), series=1, above=above[1], below=below[1])
    positive_bars = _bars(edges, len(data.pens), series=0, above=above[0], below=below[0])
    points = pl.concat([negative_bars, positive_bars]).with_columns(
        name=named([positive, negative], "series")
    )

    bars = alt.Chart().mark_rect(opacity=0.6)
    bars = bars.encode(
        x=alt.X("x", **x.settings()),
        x2="end:Q",
        y=alt.Y("y", **Axis("Share of the class", zero=True).settings()),
        y2=alt.datum(0),
        tooltip=tips(name="Class", at="Scores", y="Share of the class"),
        **strokes(class_pens(positive, negative), symbol="square"),
    )
    panels = Panels(crossed(data.segments, data.series_names), "Scores by class", data.note)
    if len(data.pens) > 1 and len(data.segments) > 1:
        panels = panels.in_rows_of(len(data.pens))
    return panels.draw([bars], inline(points))


def _bar_edges(frame: pl.DataFrame, x: Axis) -> pl.DataFrame:
    """The rows whose thresholds are the bars' edges. Of a long sweep, only evenly spaced ones are kept."""
    if x.log and x.domain:
        frame = frame.filter(x.domain[0] <= _THRESHOLD)
    place = _THRESHOLD.log() if x.log else _THRESHOLD
    bar = ((place - place.min()) / (place.max() - place.min()) * _THINNED_BARS).floor()
    is_edge = (pl.len() <= _MOST_BARS) | bar.is_first_distinct() | (_THRESHOLD.max() == _THRESHOLD)
    return frame.filter(is_edge.over(CURVE))


def _bars(
    edges: pl.DataFrame, model_count: int, *, series: int, above: pl.Expr, below: pl.Expr
) -> pl.DataFrame:
    """One class's bars, from its counts above and below each edge."""
    total = above + below
    cumulative = (
        pl.when(_THRESHOLD.min() == _THRESHOLD)
        .then(0)
        .when(_THRESHOLD.max() == _THRESHOLD)
        .then(total)
        .otherwise(below)
    )
    end = _THRESHOLD.shift(-1).over(CURVE)
    return edges.select(
        panel=pl.col(SEGMENT) * model_count + pl.col(SERIES),
        series=pl.lit(series),
        x=_THRESHOLD,
        end=end,
        y=ratio((cumulative.shift(-1) - cumulative).over(CURVE), total),
        at=exact_text(_THRESHOLD) + " to " + exact_text(end),
    ).drop_nulls()


def against_threshold(x: Axis, y: Axis) -> Lines:
    return Lines(x, y, {"at": "Threshold", "what": "Metric", "y": "Value"})


def roc_lines() -> Lines:
    return _against_rate("False positive rate", Axis("Recall", _UNIT), [diagonal()])


def precision_recall_lines() -> Lines:
    # Steps, as average precision counts them: a straight line between two points would promise too much.
    return replace(
        _against_rate("Recall", Axis("Precision", _UNIT), []), interpolate="step-before", rises=False
    )


def _against_rate(x_title: str, y: Axis, guides: list[alt.Chart]) -> Lines:
    return Lines(Axis(x_title, _UNIT), y, {"at": "Threshold", "x": x_title, "y": y.title or ""}, guides)


def range_of(metrics: Sequence[Metric | None]) -> tuple[float, float] | None:
    """The range that holds all these metrics, if each is known to lie between −1 and 1."""
    lowest: float = 0
    for metric in metrics:
        if metric is None or metric.range[0] < -1 or metric.range[1] > 1:
            return None
        lowest = min(lowest, metric.range[0])
    return lowest, 1


def _sweep_data(
    result: Result, models: Models, *, needs: Sequence[str] = CELLS, overlay: bool = False
) -> ChartData:
    """A sweep that has these columns, with each curve from the threshold that flags fewest."""
    frame = drawable(result, needs=("threshold", *needs), source="sweep")
    data = ChartData.of(frame, models, overlay=overlay)
    # A total over several thresholds has no threshold.
    frame = data.frame.filter(_THRESHOLD.is_not_null())
    frame = frame.sort(*CURVE, _THRESHOLD if _flags_low_scores(frame) else -_THRESHOLD)
    if frame.is_empty():
        raise ArgumentError("This chart needs scores, and hard predictions have no threshold to move.")
    return replace(data, frame=frame)


def _flags_low_scores(frame: pl.DataFrame) -> bool:
    """Whether a sweep is under the rule lt or le, which shows in that higher thresholds flag more."""
    if not {"tp", "fp"} <= set(frame.columns):
        return False
    flagged = (TP + FP).sort_by(_THRESHOLD)
    return frame.group_by(CURVE).agg(rises=flagged.last() > flagged.first())["rises"].any()


@dataclass(frozen=True)
class _Curve:
    """One metric against another."""

    description: str
    x: pl.Expr
    y: pl.Expr
    lines: Lines
    is_whole: bool = False  # Whether it runs from flagging nothing to flagging everything.

    def draw(
        self,
        data: ChartData,
        threshold: Marked,
        areas: pl.DataFrame | None = None,
        *,
        corner: str = "left corner",
        notes: Sequence[pl.DataFrame] = (),
    ) -> Chart:
        """What the `areas` say stands in the legend or, with several panels, in a corner of each."""
        notes = list(notes)
        pens = data.pens
        if areas is not None and len(data.segments) == 1:
            texts = dict(areas[SERIES, "says"].rows())
            pens = [
                pen._replace(name=join_labels(": ", pen.name, texts.get(n, ""))) for n, pen in enumerate(pens)
            ]
        elif areas is not None:
            line = pl.int_range(pl.len()).reverse().over(SEGMENT)
            in_corner = replace(data, frame=areas).points(
                says=pl.col("says"), line=line, panel=pl.col(SEGMENT)
            )
            floor = formulas.prevalence().clip(0, 0.5).max() if corner == "left corner" else pl.lit(0.0)
            floors = data.frame.group_by(SEGMENT).agg(y=floor).select("y", panel=SEGMENT)
            notes.append(noted(in_corner.join(floors, "panel", maintain_order="left"), corner))
        if threshold is not None:
            marks = replace(data, frame=operating_points(data, threshold))
            marked = marks.points(x=self.x, y=self.y, says=exact_text(_THRESHOLD), panel=pl.col(SEGMENT))
            notes.append(noted(marked.drop_nulls(), "point"))

        frame = data.frame.select(*CURVE, *CELLS, at=exact_text(_THRESHOLD))
        if self.is_whole:
            first_rows = frame.unique(CURVE, maintain_order=True)
            start = _flag_nothing(first_rows).with_columns(at=pl.lit("flag nothing"))
            end = _flag_everything(first_rows).with_columns(at=pl.lit("flag everything"))
            frame = pl.concat([start, frame, end], how="vertical_relaxed")
        points = replace(data, frame=frame).points(x=self.x, y=self.y, at=pl.col("at"), panel=pl.col(SEGMENT))
        return self.lines.draw(points, pens, Panels(data.segments, self.description, data.note), notes)


def _flag_everything(counts: pl.DataFrame) -> pl.DataFrame:
    zero = pl.col("tp") * 0  # In the counts' own type.
    return counts.with_columns(
        tp=pl.col("tp") + pl.col("fn"), fp=pl.col("fp") + pl.col("tn"), fn=zero, tn=zero
    )


def _flag_nothing(counts: pl.DataFrame) -> pl.DataFrame:
    zero = pl.col("tp") * 0
    return counts.with_columns(
        tp=zero, fp=zero, fn=pl.col("tp") + pl.col("fn"), tn=pl.col("fp") + pl.col("tn")
    )
