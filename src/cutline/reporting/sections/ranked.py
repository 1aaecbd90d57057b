"""The table that segments and classes share: the leader's figures in each, worst first."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from cutline.metrics.record import Metric
from cutline.reporting.builder import PageBuilder, display_name
from cutline.reporting.columns import Column, estimates, ranges, thresholds
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.markup import Content, tag


def in_order(table: pl.DataFrame) -> pl.DataFrame:
    """Small groups come after the others, or their noise would fill the first rows."""
    return table.sort(pl.col("_small").is_not_null(), maintain_order=True)


def ranked_table(
    found: ReportData,
    page: PageBuilder,
    title: str,
    frame: pl.DataFrame,
    metrics: Sequence[Metric],
    own: Sequence[Column | None],
    overall: float | None = None,
) -> list[Content]:
    """`own` are the column of names, and then those of sizes. The first metric ranks, against `overall`."""
    (first, *others), (names, *sizes) = metrics, filter(None, own)
    others = [metric for metric in others if frame[metric.name].count()]
    badges = (lack and tag("span.badge", f"small: {lack}") for lack in frame["_small"])
    cells = [[name, " ", badge] for name, badge in zip(names.cells, badges, strict=True)]
    has_cuts = "threshold" in frame.columns and frame["threshold"].n_unique() > 1
    columns = [
        replace(names, cells=cells, saved=[*names.saved, frame["_small"].is_not_null().alias("small")]),
        estimates(display_name(first), frame, first.name),
        ranges(frame, first.name, page.pens[found.leaderboard.leader].colour, overall),
        *sizes,
        thresholds(frame["threshold"]) if has_cuts else None,
        *(estimates(display_name(metric), frame, metric.name) for metric in others),
    ]
    return [page.table(title, columns), page.explain([first, *others])]
