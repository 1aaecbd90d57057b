"""Metrics that grow with the number of rows, such as counts and costs."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from cutline.columns import CELLS, PROBABILITIES, REVIEW_THRESHOLD, REVIEWED, ROW_COST, WORKING
from cutline.expressions.arithmetic import over_metrics
from cutline.expressions.terms import COMPARISONS, Term
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Metric, with_metrics

SUMS = (*CELLS, *REVIEWED, ROW_COST)  # The columns of a confusion frame that add up over rows.


def is_total(metric: Metric) -> bool:
    """Whether it grows with the number of rows, as a cost does."""
    if metric.over_classes:
        return metric.needs_threshold and any(is_total(each.parts[0]) for each in metric.over_classes)
    if not metric.needs_threshold:
        return False
    frame = _at_sizes([1, 2])
    if not metric.reads() <= set(frame.columns):
        return False
    once, twice = with_metrics(frame, [metric])[metric.name].cast(pl.Float64).to_numpy()
    return not np.isclose(once, twice, rtol=1e-9, atol=0, equal_nan=True)


def is_share_of_classes(metric: Metric) -> bool:
    """Whether it is a proportion that no threshold moves, as prevalence is."""
    if metric.interval != "wilson" or not metric.reads_counts:
        return False
    hits, misses = metric.proportion_cells
    return bool((hits[:2] == hits[2:]).all() and (misses[:2] == misses[2:]).all())


def is_on_count(condition: Condition, stands_for: Mapping[str, Metric] | None = None) -> bool:
    """Whether more rows would make it harder or easier, as they do `flagged <= 500`, however spelled.

    `stands_for` has the metrics behind names that only read a column. Keys and other figures count as 1.
    """
    frame, figures = _at_sizes([1, 1e3, 1e6]), []
    for used in condition.test.uses:
        metric = (stands_for or {}).get(used.name.lower(), used)
        is_count = is_total(metric) or metric.canonical in ("rows", "positives")
        figures.append((pl.col("tp") if is_count else pl.lit(1.0)).alias(used.name))
    frame = frame.with_columns(figures)
    comparisons = [part for part in condition.term.walk() if part.operator in (*COMPARISONS, "BETWEEN")]
    return any(_depends_on_size(part, frame) for part in comparisons if part.columns)


def _depends_on_size(comparison: Term, frame: pl.DataFrame) -> bool:
    """Size decides nothing where the gap between the sides stays, or grows in step with it."""
    subject, *bounds = (over_metrics(side).cast(pl.Float64) for side in comparison.operands)
    for bound in bounds:
        small, middle, large = frame.with_columns((subject - bound).alias(WORKING))[WORKING].to_numpy()
        if not np.isclose(middle**2, small * large, rtol=1e-9, atol=0, equal_nan=True):
            return True
    return False


def _at_sizes(sizes: list[float]) -> pl.DataFrame:
    """A made-up confusion frame, with a row for each multiple of its counts."""
    counts = zip(SUMS, (7.0, 3.0, 2.0, 11.0, 13.0, 17.0, 5.0), strict=True)
    frame = pl.DataFrame({name: [count * size for size in sizes] for name, count in counts})
    return frame.with_columns(threshold=0.25, **{REVIEW_THRESHOLD: 0.125, PROBABILITIES: True})
