"""Charts of a sweep: metrics against the threshold, and against each other."""

from collections.abc import Sequence
from dataclasses import replace

import altair as alt
import polars as pl

from cutline import metrics as formulas
from cutline.charts.areas import roc_areas
from cutline.charts.frames import SEGMENT, SERIES, Models, Table, exact_text
from cutline.charts.layout import Axis, Chart, Panels, diagonal, level, metric_panels
from cutline.charts.lines import Lines, threshold_axis
from cutline.charts.theme import GUIDE, Pen, metric_pens
from cutline.columns import CELLS
from cutline.errors import ArgumentError
from cutline.expressions import Columns
from cutline.metrics.record import Metric
from cutline.metrics.threshold import THRESHOLD_METRICS
from cutline.results.columns import Result

_UNIT = (0, 1)
_THRESHOLD = pl.col("threshold").cast(pl.Float64)


def against_threshold(x: Axis, y: Axis) -> Lines:
    return Lines(x, y, {"at": "Threshold", "what": "Metric", "y": "Value"})


def _pair(x: str, y: Axis, guides: list[alt.Chart]) -> Lines:
    return Lines(Axis(x, _UNIT), y, {"at": "Threshold", "x": x, "y": y.title or ""}, guides)


def roc_lines() -> Lines:
    return _pair("False positive rate", Axis("Recall", _UNIT), [diagonal()])


def precision_recall_lines() -> Lines:
    # Steps, as average precision counts them: a straight line between two points would promise too much.
    return replace(_pair("Recall", Axis("Precision", _UNIT), []), interpolate="step-before")


def shared_range(names: list[str]) -> tuple[float, float] | None:
    """As `range_of`, for the metrics of these names."""
    return range_of([THRESHOLD_METRICS.find(name) for name in names])


def range_of(metrics: Sequence[Metric | None]) -> tuple[float, float] | None:
    """The range that holds all these metrics, if each has one."""
    ranges = [metric.range for metric in metrics if metric and max(map(abs, metric.range)) <= 1]
    return (min(0, *(low for low, _ in ranges)), 1) if len(ranges) == len(metrics) else None


def sweep(
    result: Result, metrics: Columns | None = None, *, models: Models = None, overlay: bool = False
) -> Chart:
    """Metrics against the threshold, with bands where the sweep has intervals.

    Args:
        metrics: Columns of the result, or any metric of its counts. Default: those that it has.
    """
    table, names = _swept(result, models, overlay=overlay).with_measures(metrics)
    span = shared_range(names)
    together = len(table.pens) == 1 and len(names) > 1 and span is not None
    each = [
        table.points(x=_THRESHOLD, **table.estimate(name), at=exact_text(_THRESHOLD), what=pl.lit(name))
        .with_columns(panel=pl.col("segment") if together else pl.col("segment") * len(names) + k)
        .with_columns(series=pl.lit(k, pl.Int64) if together else pl.col("series"))
        for k, name in enumerate(names)
    ]
    description = f"{', '.join(names)} against the threshold"
    panels = metric_panels(table.segments, names[:1] if together else names, description, table.note)
    panels = replace(panels, free="") if span else panels
    y = Axis(names[0] if len(names) == 1 else "Value", span if span == _UNIT else None, zero=True)
    lines = against_threshold(threshold_axis(table.frame["threshold"]), y)
    lines = replace(lines, dots=table.frame["threshold"].n_unique() <= 12)
    return lines.draw(pl.concat(each), metric_pens(names) if together else table.pens, panels)


def cost(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """The total cost against the threshold, from a sweep with `cost_fp`, `cost_fn` or their kin."""
    return sweep(result, "cost", models=models, overlay=overlay)


def roc(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """Recall against the false positive rate. `thresholds="all"` gives the exact curve.

    With `overlay`, the legend gives each curve's AUC.
    """
    table = _swept(result, models, counted=True, overlay=overlay)
    if overlay:
        areas = roc_areas(table.frame)
        names = [": ".join(filter(None, [pen.name, areas.get(k)])) for k, pen in enumerate(table.pens)]
        table = replace(table, pens=[p._replace(name=n) for p, n in zip(table.pens, names, strict=True)])
    return _curve(table, formulas.fpr(), formulas.recall(), roc_lines(), "ROC curve", whole=True)


def precision_recall(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """Precision against recall."""
    table, lines = _swept(result, models, counted=True, overlay=overlay), precision_recall_lines()
    return _curve(table, formulas.recall(), formulas.precision(), lines, "Precision-recall curve")


def gain(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """The share of the positives that is caught against the share of rows that is flagged."""
    table = _swept(result, models, counted=True, overlay=overlay)
    lines = _pair("Share of rows flagged", Axis("Share of positives caught", _UNIT), [diagonal()])
    return _curve(table, formulas.flag_rate(), formulas.recall(), lines, "Gain curve", whole=True)


def lift(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """Lift against the share of rows that is flagged."""
    table = _swept(result, models, counted=True, overlay=overlay)
    lines = _pair("Share of rows flagged", Axis("Lift", zero=True), [level(y=1)])
    return _curve(table, formulas.flag_rate(), formulas.lift(), lines, "Lift curve")


def decision_curve(result: Result, *, models: Models = None) -> Chart:
    """Net benefit against the threshold, beside flagging everything and nothing. For probabilities."""
    table = _swept(result, models, counted=True)
    undefined = table.has("net_benefit") and table.frame["net_benefit"].is_null().all()
    if undefined or table.frame.select((_THRESHOLD.is_finite() & ~_THRESHOLD.is_between(0, 1)).any()).item():
        raise ArgumentError("A decision curve needs scores and thresholds that are probabilities, 0 to 1.")
    benefit = pl.col("net_benefit") if table.has("net_benefit") else formulas.net_benefit()
    fields = {"x": _THRESHOLD, "at": exact_text(_THRESHOLD), "panel": pl.col(SEGMENT)}
    own = table.points(y=benefit, **fields)
    first = table.frame.filter(pl.col(SERIES) == pl.col(SERIES).min().over(SEGMENT))
    everything, nothing = (
        replace(table, frame=_flagging(first, everything=all_rows))
        .points(y=formulas.net_benefit(), **fields)
        .with_columns(series=pl.lit(len(table.pens) + k, pl.Int64))
        for k, all_rows in enumerate((True, False))
    )
    top = table.frame.select(formulas.prevalence().max()).item() or 1
    y = Axis("Net benefit", (-top / 4, top * 1.05))
    lines = Lines(Axis("Threshold"), y, {"at": "Threshold", "y": "Net benefit"})
    pens = [pen._replace(name=pen.name or "model") for pen in table.pens]
    pens += [Pen("flag everything", GUIDE, (7, 3)), Pen("flag nothing", GUIDE, (2, 3))]
    panels = Panels(table.segments, "Decision curve", table.note)
    return lines.draw(pl.concat([own, everything, nothing]), pens, panels)


def _swept(result: Result, models: Models, *, counted: bool = False, overlay: bool = False) -> Table:
    """A sweep, from the highest threshold down."""
    table = Table.of(result, models, overlay=overlay)
    table.needs(["threshold", *(CELLS if counted else ())], "the result of sweep")
    # A total over several thresholds has none.
    frame = table.frame.filter(_THRESHOLD.is_not_null()).sort(SEGMENT, SERIES, -_THRESHOLD)
    if frame.is_empty():
        raise ArgumentError("This chart needs scores, and hard predictions have no threshold to move.")
    return replace(table, frame=frame)


def _flagging(frame: pl.DataFrame, *, everything: bool) -> pl.DataFrame:
    """The counts, had every row been flagged, or none."""
    positives, negatives, none = pl.col("tp") + pl.col("fn"), pl.col("fp") + pl.col("tn"), pl.col("tp") * 0
    cells = (positives, negatives, none, none) if everything else (none, none, positives, negatives)
    return frame.with_columns(**dict(zip(CELLS, cells, strict=True)))


def _curve(table: Table, x: pl.Expr, y: pl.Expr, lines: Lines, what: str, *, whole: bool = False) -> Chart:
    """With `whole`, the curve runs from flagging nothing to flagging everything, whatever the grid."""
    frame = table.frame.select(SEGMENT, SERIES, *CELLS, at=exact_text(_THRESHOLD))
    if whole:
        one = frame.unique([SEGMENT, SERIES], maintain_order=True)
        start = _flagging(one, everything=False).with_columns(at=pl.lit("flag nothing"))
        end = _flagging(one, everything=True).with_columns(at=pl.lit("flag everything"))
        frame = pl.concat([start, frame, end], how="vertical_relaxed")
    points = replace(table, frame=frame).points(x=x, y=y, at=pl.col("at"), panel=pl.col(SEGMENT))
    return lines.draw(points, table.pens, Panels(table.segments, what, table.note))
