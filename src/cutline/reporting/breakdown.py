"""The figures by segment, by period and by slice, and the checks."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.analysis.compare import needs_cut
from cutline.analysis.summary import Summary
from cutline.catalog import Metric
from cutline.counting.grids import Array
from cutline.expressions import column
from cutline.reporting.brief import Brief, distinct
from cutline.reporting.sources import Source
from cutline.reporting.standings import Standings
from cutline.wording import group_text

SMALL_CLASS = 10
MOST_PERIODS = 200


@dataclass(frozen=True)
class Segments:
    """The segments that the page shows. Each is known by its number among all the sorted segments."""

    total: int
    labels: dict[int, str]  # In sorted order.
    ranked_by: Metric
    metrics: list[Metric]
    table: pl.DataFrame  # The leader's, worst first, with `_number`, `_rows`, `_positives` and `_small`.
    alike: bool  # Whether all segments that can be judged have the same value.
    judged: int  # How many segments are not small and have a value.


def focus_of(brief: Brief, standings: Standings) -> Metric:
    """The metric at a threshold by which segments, slices and periods are told apart."""
    named = (metric for metric in brief.preferred if needs_cut(metric))
    candidates = [*named, brief.metric("recall"), brief.metric("specificity")]
    return next(metric for metric in candidates if standings.row()[metric.name] is not None)


def _ranked_by(brief: Brief, standings: Standings) -> Metric:
    """A threshold that nobody chose says little of a segment, so then it is the ranking that counts."""
    undecided = brief.asked.threshold is None and (
        standings.choice is None or not standings.choice["feasible"].any()
    )
    wanted = brief.preferred[0].canonical == "roc_auc" if brief.preferred else undecided
    if wanted and not brief.job.binding.hard and standings.row()[brief.metric("roc_auc").name] is not None:
        return brief.metric("roc_auc")
    return focus_of(brief, standings)


def segments_of(brief: Brief, source: Source, standings: Standings, most: int) -> Segments | None:
    """The worst and the largest `most` segments. Only those get intervals at the threshold."""
    if not (names := brief.segments):
        return None
    keys, segment_of = source.numbered(names)
    leads = source.numbered(brief.models)[1] == standings.leader
    own, grouped, ranked_by = source.only(leads), [*brief.models, *names], _ranked_by(brief, standings)
    numbers = segment_of[leads][own.firsts(grouped)]
    general = ["precision", "recall", *([] if brief.job.binding.hard else ["roc_auc"])]
    metrics = distinct([ranked_by, *map(brief.metric, general)])
    at_cut, table = list(filter(needs_cut, metrics)), pl.DataFrame({"_number": numbers})
    if not brief.job.binding.hard:
        auc = brief.metric("roc_auc")
        plan = Summary(brief.job, [auc], brief.level)
        table = table.hstack(plan.table(own.sortable(grouped))[list(plan.columns())])
    points = own.table(grouped, standings.cut, at_cut) if needs_cut(ranked_by) else table
    value = points[ranked_by.name].cast(pl.Float64).to_numpy() * (1 if ranked_by.best == "high" else -1)
    sizes = own.sizes(grouped)
    small = _small(sizes, ranked_by, brief.min_rows)
    table = table.with_columns(_rows=sizes.sum(axis=1), _positives=sizes[:, 1], _small=small, _merit=value)

    judged = ~small & ~np.isnan(value)
    worst = numbers[np.lexsort((value, ~judged))][: most // 2]
    largest = np.argsort(-source.sizes(names).sum(axis=1), kind="stable")
    picked = np.sort(list(dict.fromkeys([*worst.tolist(), *largest[:most].tolist()]))[:most])
    kept = np.isin(segment_of[leads], picked)
    part = own.only(kept)
    ends = [metric.name + end for metric in at_cut for end in ("", "_low", "_high")]
    shown = part.table(grouped, standings.cut, at_cut, brief.level)[ends]
    shown = shown.with_columns(_number=segment_of[leads][kept][part.firsts(grouped)])
    table = table.join(shown, "_number", maintain_order="left")
    return Segments(
        total=len(keys),
        labels={number: group_text(keys.row(number, named=True), names) for number in picked.tolist()},
        ranked_by=ranked_by,
        metrics=metrics,
        table=table.sort("_merit", maintain_order=True),  # NaN, for undefined, sorts last.
        alike=len(np.unique(value[judged])) == 1,
        judged=int(judged.sum()),
    )


def _small(sizes: Array, metric: Metric, min_rows: int) -> Array:
    """Too few rows, or too few of a class that the data has and the metric depends on."""
    reads = metric.reads()
    used = np.array([bool(reads & {"fp", "tn", "_negatives"}), bool(reads & {"tp", "fn", "_positives"})])
    scarce = (sizes < SMALL_CLASS) & used & sizes.any(axis=0)
    return np.asarray((sizes.sum(axis=1) < min_rows) | scarce.any(axis=1))


@dataclass(frozen=True)
class Trend:
    table: pl.DataFrame
    metrics: list[Metric]
    periods: int  # In the data. The table holds the latest of them.


def trend_of(brief: Brief, source: Source, standings: Standings) -> Trend | None:
    if brief.period is None:
        return None
    periods, period_of = source.numbered([brief.period])
    dated = periods[brief.period].count()  # Rows with no date sort last.
    if dated < 2:
        return None
    metrics = distinct([focus_of(brief, standings), brief.metric("precision")])
    metrics = [metric for metric in metrics if standings.figures[metric.name].is_not_null().any()]
    latest = source.only((period_of >= dated - MOST_PERIODS) & (period_of < dated))
    return Trend(
        latest.table([*brief.models, brief.period], standings.cut, metrics, brief.level), metrics, dated
    )


def slices_of(brief: Brief, standings: Standings) -> pl.DataFrame | None:
    """The leader's slices. The search reads its own columns."""
    if brief.search is None:
        return None
    search = replace(brief.search, job=brief.job.pooled(), metrics=[focus_of(brief, standings)])
    found = search.at(standings.cut, brief.job if standings.by_segment else None)
    if not brief.models:
        return found
    return found.filter(column("model").eq_missing(standings.figures["model"][standings.leader]))


def checks_of(brief: Brief, standings: Standings) -> pl.DataFrame | None:
    """The gate's table by model and segment. Periods make the trend, and are not checked one by one."""
    if brief.gate is None:
        return None
    job = brief.gate.job
    if not standings.by_segment:
        segments = tuple(key for key in job.segments if key.name != brief.period)
        job = replace(job, segments=segments, totals=job.totals and bool(segments))
    gate = replace(brief.gate, job=job, cut=standings.cut)
    table = gate.run()[job.schema(gate.columns()).names()]
    labels = [group_text(row, job.names) for row in table.iter_rows(named=True)]
    return table[list(gate.columns())].with_columns(group=pl.Series(labels))
