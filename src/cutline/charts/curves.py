"""Charts of a sweep: metrics against the threshold or against each other, and the scores of each class."""

from collections.abc import Sequence
from dataclasses import replace

import altair as alt
import polars as pl

from cutline import metrics as formulas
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
    strokes,
    threshold_axis,
    tips,
)
from cutline.charts.theme import GUIDE, Pen, class_pens, join_labels, metric_pens
from cutline.columns import CELLS
from cutline.errors import ArgumentError
from cutline.expressions import Columns
from cutline.metrics.record import Metric, ratio
from cutline.metrics.threshold import FN, FP, THRESHOLD_METRICS, TN, TP

_UNIT = (0, 1)
_THRESHOLD = pl.col("threshold").cast(pl.Float64)
_CURVE = (SEGMENT, SERIES)
_MOST_DOTTED = 12  # A sweep of up to this many thresholds shows each as a dot.
_MOST_BARS = 150
_THINNED_BARS = 50  # The number of bars for a sweep that has more thresholds than that.


def sweep(
    result: Result, metrics: Columns | None = None, *, models: Models = None, overlay: bool = False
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
    return lines.draw(pl.concat(curves), pens, panels)


def cost(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """The total cost against the threshold, from a sweep with `cost_fp`, `cost_fn` or another price."""
    return sweep(result, "cost", models=models, overlay=overlay)


def roc(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """Recall against the false positive rate. `thresholds="all"` gives the exact curve.

    With `overlay`, the legend gives each curve's AUC.
    """
    data = _sweep_data(result, models, overlay=overlay)
    if overlay:
        areas = _roc_area_texts(data.frame)
        pens = []
        for series, pen in enumerate(data.pens):
            pens.append(pen._replace(name=join_labels(": ", pen.name, areas.get(series, ""))))
        data = replace(data, pens=pens)
    return _curve(data, formulas.fpr(), formulas.recall(), roc_lines(), "ROC curve", whole=True)


def precision_recall(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """Precision against recall."""
    data = _sweep_data(result, models, overlay=overlay)
    lines = precision_recall_lines()
    return _curve(data, formulas.recall(), formulas.precision(), lines, "Precision-recall curve")


def risk_coverage(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """The error rate of the answers against the share of cases that get one.

    From a sweep with `top_class`.
    """
    data = _sweep_data(result, models, overlay=overlay)
    lines = _against_rate("Coverage", Axis("Risk: share of answers that are wrong", zero=True), [])
    lines = replace(lines, interpolate="step-before")
    return _curve(data, formulas.flag_rate(), ratio(FP, TP + FP), lines, "Risk-coverage curve", whole=True)


def gain(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """The share of the positives that is caught against the share of rows that is flagged."""
    data = _sweep_data(result, models, overlay=overlay)
    lines = _against_rate("Share of rows flagged", Axis("Share of positives caught", _UNIT), [diagonal()])
    return _curve(data, formulas.flag_rate(), formulas.recall(), lines, "Gain curve", whole=True)


def lift(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """Lift against the share of rows that is flagged."""
    data = _sweep_data(result, models, overlay=overlay)
    lines = _against_rate("Share of rows flagged", Axis("Lift", zero=True), [horizontal(1)])
    return _curve(data, formulas.flag_rate(), formulas.lift(), lines, "Lift curve")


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
    frame = data.frame.filter(_THRESHOLD.is_finite()).sort(*_CURVE, _THRESHOLD)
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
    return frame.filter(is_edge.over(_CURVE))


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
    end = _THRESHOLD.shift(-1).over(_CURVE)
    return edges.select(
        panel=pl.col(SEGMENT) * model_count + pl.col(SERIES),
        series=pl.lit(series),
        x=_THRESHOLD,
        end=end,
        y=ratio((cumulative.shift(-1) - cumulative).over(_CURVE), total),
        at=exact_text(_THRESHOLD) + " to " + exact_text(end),
    ).drop_nulls()


def against_threshold(x: Axis, y: Axis) -> Lines:
    return Lines(x, y, {"at": "Threshold", "what": "Metric", "y": "Value"})


def roc_lines() -> Lines:
    return _against_rate("False positive rate", Axis("Recall", _UNIT), [diagonal()])


def precision_recall_lines() -> Lines:
    # Steps, as average precision counts them: a straight line between two points would promise too much.
    return replace(_against_rate("Recall", Axis("Precision", _UNIT), []), interpolate="step-before")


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
    frame = frame.sort(*_CURVE, _THRESHOLD if _flags_low_scores(frame) else -_THRESHOLD)
    if frame.is_empty():
        raise ArgumentError("This chart needs scores, and hard predictions have no threshold to move.")
    return replace(data, frame=frame)


def _flags_low_scores(frame: pl.DataFrame) -> bool:
    """Whether a sweep is under the rule lt or le, which shows in that higher thresholds flag more."""
    if not {"tp", "fp"} <= set(frame.columns):
        return False
    flagged = (TP + FP).sort_by(_THRESHOLD)
    return frame.group_by(_CURVE).agg(rises=flagged.last() > flagged.first())["rises"].any()


def _curve(
    data: ChartData, x: pl.Expr, y: pl.Expr, lines: Lines, description: str, *, whole: bool = False
) -> Chart:
    """One metric against another. A `whole` curve runs from flagging nothing to flagging everything."""
    frame = data.frame.select(*_CURVE, *CELLS, at=exact_text(_THRESHOLD))
    if whole:
        first_rows = frame.unique(_CURVE, maintain_order=True)
        start = _flag_nothing(first_rows).with_columns(at=pl.lit("flag nothing"))
        end = _flag_everything(first_rows).with_columns(at=pl.lit("flag everything"))
        frame = pl.concat([start, frame, end], how="vertical_relaxed")
    points = replace(data, frame=frame).points(x=x, y=y, at=pl.col("at"), panel=pl.col(SEGMENT))
    return lines.draw(points, data.pens, Panels(data.segments, description, data.note))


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


def _roc_area_texts(frame: pl.DataFrame) -> dict[int, str]:
    """For each series, what a legend can say of the area under the curve that is drawn.

    The rows between two thresholds can come in any order, which leaves some slack in the true area.
    """
    recall = (TP / (TP + FN)).append(pl.lit(1.0))
    fpr = (FP / (FP + TN)).append(pl.lit(1.0))
    rise = recall - recall.shift(fill_value=0)
    run = fpr - fpr.shift(fill_value=0)
    areas = frame.group_by(SERIES).agg(
        area=(run * (recall - rise / 2)).sum(), slack=(run * rise / 2).sum(), is_exact=_has_every_score()
    )
    texts = {}
    for series, area, slack, is_exact in areas.filter(pl.col("area").is_not_nan()).iter_rows():
        if slack < 0.0005:  # It would not show in three decimals.
            texts[series] = f"AUC {area:.3f}"
        elif is_exact:  # The slack is then from tied scores, which count half, unless rows were filtered out.
            texts[series] = f"AUC ≈ {area:.3f}"
        else:
            texts[series] = f"AUC {area:.3f} ± {slack:.3f} on this grid"
    return texts


def _has_every_score() -> pl.Expr:
    """Whether a curve is like one of `thresholds="all"`.

    That has one infinite threshold, and flags more rows at each step from none to all.
    """
    flagged = TP + FP
    is_rising = (flagged.first() == 0) & (flagged.diff().drop_nulls() > 0).all()
    return is_rising & (pl.col("threshold").is_infinite().sum() == 1) & ((FN + TN).last() == 0)
