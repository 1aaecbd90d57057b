"""What a curve says beside its line: the area under it, and the place of a threshold."""

import math
import os
from dataclasses import replace
from numbers import Real
from typing import TypeAlias

import polars as pl

from cutline.charts.frames import SEGMENT, SERIES, ChartData
from cutline.columns import CELLS
from cutline.errors import ArgumentError
from cutline.expressions.terms import column
from cutline.metrics.threshold import FN, FP, TN, TP
from cutline.policies.parsing import read_choice
from cutline.sources.results import Saved, saved_table
from cutline.wording import exact

Marked: TypeAlias = float | Saved | None
CURVE = (SEGMENT, SERIES)


def roc_areas(frame: pl.DataFrame) -> pl.DataFrame:
    """What each curve `says` of its area. Its rows go from the threshold that flags fewest.

    The rows between two thresholds can come in any order, which leaves some slack in the true area.
    """
    recall = (TP / (TP + FN)).append(pl.lit(1.0))
    fpr = (FP / (FP + TN)).append(pl.lit(1.0))
    rise = recall - recall.shift(fill_value=0)
    run = fpr - fpr.shift(fill_value=0)
    areas = frame.group_by(CURVE, maintain_order=True).agg(
        area=(run * (recall - rise / 2)).sum(), slack=(run * rise / 2).sum(), is_exact=_has_every_score()
    )
    areas = areas.filter(pl.col("area").is_not_nan())
    texts = []
    for area, slack, is_exact in areas["area", "slack", "is_exact"].iter_rows():
        if slack < 0.0005:  # It would not show in three decimals.
            texts.append(f"AUC {area:.3f}")
        elif is_exact:  # The slack is then from tied scores, which count half, unless rows were filtered out.
            texts.append(f"AUC ≈ {area:.3f}")
        else:
            texts.append(f"AUC {area:.3f} ± {slack:.3f} on this grid")
    return areas.select(*CURVE, says=pl.Series(texts, dtype=pl.String))


def average_precisions(frame: pl.DataFrame) -> pl.DataFrame:
    """As `roc_areas`. On a grid, the scores between two thresholds count as tied."""
    recall = (TP / (TP + FN)).append(pl.lit(1.0))
    precision = (TP / (TP + FP)).fill_nan(0).append(((TP + FN) / (TP + FP + FN + TN)).last())
    area = ((recall - recall.shift(fill_value=0)) * precision).sum()
    areas = frame.group_by(CURVE, maintain_order=True).agg(area=area, is_exact=_has_every_score())
    areas = areas.filter(pl.col("area").is_not_nan())
    texts = [
        f"AP {area:.3f}" if is_exact else f"AP {area:.3f} on this grid"
        for area, is_exact in areas["area", "is_exact"].iter_rows()
    ]
    return areas.select(*CURVE, says=pl.Series(texts, dtype=pl.String))


def _has_every_score() -> pl.Expr:
    """Whether a curve is like one of `thresholds="all"`.

    That has one infinite threshold, and flags more rows at each step from none to all.
    """
    flagged = TP + FP
    is_rising = (flagged.first() == 0) & (flagged.diff().drop_nulls() > 0).all()
    return is_rising & (pl.col("threshold").is_infinite().sum() == 1) & ((FN + TN).last() == 0)


def marked_thresholds(data: ChartData, threshold: float | Saved) -> pl.DataFrame:
    """A row for each curve that has a `threshold`: that number, or its group's in a choice."""
    curves = data.frame.unique(CURVE, maintain_order=True)
    if isinstance(threshold, Real):
        return curves.select(*CURVE, threshold=pl.lit(float(threshold)))
    if not isinstance(threshold, pl.DataFrame | pl.LazyFrame | str | os.PathLike):
        raise ArgumentError(
            "A chart's threshold is a number, a choice or a table of thresholds, not "
            f"{type(threshold).__name__}."
        )
    saved, _ = saved_table(threshold, "The choice", (), numbers=("threshold", *CELLS))
    choice = read_choice(threshold)
    policy = choice.policy
    if "model" in policy.names and "model" not in data.keys and policy.table["model"].n_unique() == 1:
        policy = replace(policy, table=policy.table.drop("model"))
    if lacking := [name for name in policy.names if name not in data.keys]:
        raise ArgumentError(
            f'{policy.origin} has a threshold for each "{lacking[0]}". Sweep by that key too.'
        )
    rows = policy.rows_for(curves.select(map(column, data.keys or CURVE)))
    marks = curves.select(*CURVE, threshold=policy.table["threshold"].gather(rows)).drop_nulls()
    is_plain = (
        policy.rule in (None, "gt") and not choice.settings.scale and "rank" not in choice.settings.options
    )
    if not is_plain and {"threshold", *CELLS} <= set(saved.columns) & set(data.frame.columns):
        _check_same_flags(
            data.frame, marks, saved.select(pl.col("threshold", *CELLS).cast(pl.Float64, strict=False))
        )
    return marks


def _check_same_flags(sweep: pl.DataFrame, marks: pl.DataFrame, choice: pl.DataFrame) -> None:
    """A sweep does not say how its scores were read. But if it is of the rows that chose, its counts tell."""
    sizes = {"flagged": TP + FP, "positives": TP + FN, "negatives": FP + TN}
    is_below = pl.col("step") <= pl.col("threshold")
    is_above = pl.col("step") >= pl.col("threshold")
    steps = sweep.select(*CURVE, step="threshold", **sizes).join(marks, CURVE).sort("step")
    around = steps.group_by(*CURVE, "threshold").agg(
        pl.first("positives", "negatives"),
        below=pl.col("flagged").filter(is_below).last(),
        above=pl.col("flagged").filter(is_above).first(),
    )
    both = around.join(choice.select("threshold", **sizes), "threshold", suffix="_chosen")
    both = both.filter(pl.col(name).is_close(pl.col(f"{name}_chosen")) for name in ("positives", "negatives"))
    slack = 1e-9 * pl.col("flagged")
    is_between = pl.col("flagged").is_between(
        pl.min_horizontal("below", "above") - slack, pl.max_horizontal("below", "above") + slack
    )
    # One model of a segment is enough, since the others may be there only to be compared with it.
    agreeing = both.drop_nulls().group_by(SEGMENT).agg(is_between.any().alias("agrees"))
    if not agreeing["agrees"].all():
        raise ArgumentError(
            "At its threshold, the choice flags other rows than the sweep does. Sweep with the same rule, "
            "recalibration and rank."
        )


def operating_points(data: ChartData, threshold: float | Saved) -> pl.DataFrame:
    """Each curve's counts at its marked threshold. Between a grid's thresholds, they are not known."""
    is_exact = _has_every_score().over(CURVE)
    # The infinite threshold of an exact curve tells on which side a score that equals a threshold falls.
    is_from_below = (pl.col("threshold") == -math.inf).any().over(CURVE)
    points = data.frame.select(
        *CURVE, *CELLS, step="threshold", is_exact=is_exact, is_from_below=is_from_below
    )
    marks = marked_thresholds(data, threshold)
    gap = (pl.col("threshold") - pl.col("step")) * pl.when("is_from_below").then(1).otherwise(-1)
    is_same = pl.col("step") == pl.col("threshold")
    points = points.join(marks, CURVE).filter(is_same | (pl.col("is_exact") & (gap > 0)))
    points = points.sort(~is_same, gap).unique(CURVE, keep="first", maintain_order=True)
    if len(points) < len(marks):
        absent = marks.join(points, CURVE, "anti")["threshold"][0]
        raise ArgumentError(
            f'The sweep does not have the threshold {exact(absent)}. Add it to its thresholds, or use "all".'
        )
    return points
