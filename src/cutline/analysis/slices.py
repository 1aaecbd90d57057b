"""`slices`: the values and combinations of some columns on which a model does worse than elsewhere."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import polars as pl

from cutline.analysis.candidates import FREE, Candidates, candidates_of, discoveries
from cutline.analysis.cuts import Threshold, resolve_cut
from cutline.analysis.draws import Level
from cutline.analysis.gaps import Gauge, added_errors
from cutline.analysis.intervals import interval_columns
from cutline.analysis.predicates import Conditions
from cutline.analysis.pricing import catalog_of
from cutline.catalog import CELLS, PROBABILITIES, Metric
from cutline.counting.bins import Bins
from cutline.counting.confusion import ROW_COST, Confusion
from cutline.counting.crossings import count_crossings
from cutline.counting.grids import Array
from cutline.counting.job import Input, Job, Options, Schema, make_job, with_segments
from cutline.counting.segments import Key, bind_columns, plain_key
from cutline.errors import ArgumentError, plural
from cutline.expressions import Columns, as_list, split_commas

MAX_COMBINATIONS = 2_000


def slices(
    predictions: Input,
    *,
    over: Columns,
    depth: int = 2,
    metrics: Columns | None = None,
    threshold: Threshold | None = None,
    min_rows: int = 30,
    alpha: float = 0.05,
    interval: float = 0.95,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """One row for each slice on which a model is significantly worse than on its other rows, worst first.

    Args:
        over: The columns to search. One that `bands` or `time` cuts is searched in those pieces.
        depth: The most columns that one slice combines.
        metrics: What to be worse at: any metrics with a direction. Default: accuracy.
        min_rows: Smaller slices are not tested.
        alpha: The false discovery rate, for each model.
        threshold, interval, options: As for `matrix`. Each segment is searched on its own.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"os": ["ios", "web"] * 50, "label": 1, "score": [0.2, 0.9] * 50})
    >>> cl.slices(rows, over="os", metrics="recall").select("slice", "recall", "recall_rest").collect().rows()
    [("os = 'ios'", 0.0, 1.0)]
    """
    job = make_job(predictions, options)
    search = SliceSearch.of(
        job, over, metrics, depth=depth, min_rows=min_rows, alpha=alpha, interval=interval
    )
    counted, cut = resolve_cut(search.job, threshold)
    return search.job.defer(lambda: search.at(cut, counted), search.columns())


@dataclass(frozen=True)
class SliceSearch:
    """What to search, within each of the job's models and segments."""

    job: Job
    over: list[Key]
    metrics: list[Metric]
    depth: int
    min_rows: int
    alpha: float
    level: Level

    @classmethod
    def of(
        cls,
        job: Job,
        over: Columns,
        metrics: Columns | None = None,
        *,
        depth: int = 2,
        min_rows: int = 30,
        alpha: float = 0.05,
        interval: float = 0.95,
    ) -> "SliceSearch":
        """A name in `over` that is one of the job's segments is searched, and no longer splits the search."""
        job.needs_rows("The search for slices")
        keys = _searched(job, over)
        for option, value in (("--depth", depth), ("--min-rows", min_rows)):
            if not isinstance(value, int) or value < 1:
                raise ArgumentError(f"{option} is a whole number from 1 up, not {value}.")
        if not 0 < alpha <= 0.5:
            raise ArgumentError(f"--alpha is a rate above 0 and up to 0.5, such as 0.05, not {alpha}.")
        if job.totals:
            raise ArgumentError("slices has no totals. For the search over all rows, leave --by out.")
        depth = min(depth, len(keys))
        if (count := sum(math.comb(len(keys), n) for n in range(1, depth + 1))) > MAX_COMBINATIONS:
            raise ArgumentError(
                f"{len(keys)} columns at --depth {depth} make {count:,} combinations, more than the limit "
                f"of {MAX_COMBINATIONS:,}. Search fewer columns, or lower --depth."
            )
        job = replace(job, segments=tuple(key for key in job.segments if key not in keys))
        return cls(job, keys, _directed(job, metrics), depth, min_rows, alpha, Level(interval))

    def columns(self) -> Schema:
        """The result's columns after its keys."""
        ends = ("", "_low", "_high", "_rest")
        figures = [
            *(m.name + end for m in self.metrics for end in ends),
            "added_errors",
            "p_value",
            "p_adjusted",
        ]
        counts: Schema = {
            "rows": pl.Int64,
            "threshold": pl.Float64,
            **dict.fromkeys(CELLS, self.job.count_type),
        }
        return {"slice": pl.String, "metric": pl.String, **counts, **dict.fromkeys(figures, pl.Float64)}

    def at(self, cut: Bins, counted: Job | None = None) -> pl.DataFrame:
        """The result at one cut. `counted` is the job from `resolve_cut`, if the cut added keys to it."""
        job = self.job
        crossings = count_crossings(counted or job, cut, self.over, self.depth)
        conditions = [Conditions(job, *pair) for pair in zip(crossings.keys, crossings.values, strict=True)]
        groups, parents = crossings.groups.merged(job.names)
        thresholds = np.broadcast_to(cut.thresholds(groups.frame).ravel(), len(groups))
        threshold = pl.Series(thresholds * np.nan if job.binding.hard else thresholds, nan_to_null=True)
        described = groups.described().with_columns(threshold=threshold)
        models = groups.merged(["model"] if job.model else [])[1]
        schema, tested = job.schema(self.columns()), 0
        frames = [pl.DataFrame(schema=schema)]
        for model in np.unique(models):
            searches = []
            for group in np.flatnonzero(models == model).tolist():
                every = candidates_of(crossings, np.flatnonzero(parents == group), self.min_rows)
                searches += [(g, every) for g in _gauges(self.metrics, described[group], len(every.codes))]
            places = np.flatnonzero(models == model).repeat(len(self.metrics)).tolist()
            results = discoveries(searches, self.alpha)
            for group, (gauge, every), (p_values, adjusted) in zip(places, searches, results, strict=True):
                tested += int(np.count_nonzero(~np.isnan(p_values)))
                if len(at := np.flatnonzero(adjusted <= self.alpha)):
                    frame = self._described(gauge[at], every[at], described[group], conditions)
                    frames.append(
                        frame.with_columns(p_value=p_values[at], p_adjusted=adjusted[at], _model=model)
                    )
        job.observer.note(
            f"Made {plural(tested, 'test')} of slices with {self.min_rows:,} rows or more, "
            f"at a false discovery rate of {self.alpha:g}."
        )
        table = pl.concat(frames, how="diagonal_relaxed")
        if table.height:
            table = table.sort("_model", -pl.col("added_errors"), "p_value", "slice", maintain_order=True)
        return table[schema.names()]

    def _described(
        self, gauge: Gauge, found: Candidates, keys: pl.DataFrame, conditions: Sequence[Conditions]
    ) -> pl.DataFrame:
        """The result's rows for these slices, but for their p-values."""
        size, rests = len(found.codes), found.rests()
        confusion = Confusion(
            np.zeros(size, np.uint32), keys["threshold"].to_numpy().repeat(size), found.sets.sums()
        )
        frame = confusion.frame(keys.drop("threshold"))
        clustered = self.job.binding.unit is not None
        frame = frame.hstack(
            interval_columns(confusion, frame, self.metrics, self.level, clustered=clustered)
        )
        cells: Array = found.sets.cells()
        # At the slice's size, which changes no rate and makes a total such as cost comparable.
        rest = rests.cells() * (cells.sum(axis=0) / rests.cells().sum(axis=0))
        for each in _gauges(self.metrics, keys, size):
            values = {each.metric.name: each.value(cells), f"{each.metric.name}_rest": each.value(rest)}
            frame = frame.hstack(pl.DataFrame(values, nan_to_null=True))
        texts = [
            " AND ".join(conditions[k][code] for k, code in enumerate(row) if code != FREE)
            for row in found.codes.tolist()
        ]
        return frame.with_columns(
            slice=pl.Series(texts),
            metric=pl.lit(gauge.metric.name),
            rows=found.sets.sizes(),
            added_errors=added_errors(gauge, found.sets, rests),
        )


def _gauges(metrics: Sequence[Metric], keys: pl.DataFrame, size: int) -> list[Gauge]:
    fixed = keys["threshold", PROBABILITIES][np.zeros(size, np.uint32)]
    return [Gauge(metric, fixed) for metric in metrics]


def _searched(job: Job, over: Columns) -> list[Key]:
    table, segments = job.binding.table, {key.name: key for key in job.segments}
    keys = []
    for item in as_list(over):
        whole = not isinstance(item, str) or item in segments or table.has(item)
        for piece in [item] if whole else split_commas(str(item)):
            if isinstance(piece, str) and piece in segments:
                keys.append(segments[piece])
                continue
            # A condition has to spell the expression out, so a name given with AS is of no use.
            if isinstance(piece, str) and not table.has(piece):
                from cutline.expressions.syntax import without_alias

                piece = without_alias(piece)
            role = bind_columns(table, piece, "--over")[0]
            keys.append(segments.get(role.name) or plain_key(table, role))
    if job.model and any(key.name == "model" for key in keys):
        raise ArgumentError('Each model is searched on its own. Leave "model" out of --over.')
    if not keys:
        raise ArgumentError("Name the columns to search, as in --over country,channel.")
    return list(with_segments(job.pooled(), keys).segments)


def _directed(job: Job, metrics: Columns | None) -> list[Metric]:
    asked = catalog_of(job).resolve(metrics if as_list(metrics) else "accuracy")
    for metric in asked:
        if metric.best is None:
            raise ArgumentError(
                f'--metrics "{metric.name}" has no direction, so no slice is worse at it. '
                "Name metrics such as recall, precision, fpr or f1."
            )
        if ROW_COST in metric.reads():
            raise ArgumentError(
                "slices cannot test a cost that comes from a column. Give the costs as numbers, "
                "or weigh the rows by that column with --weight."
            )
    return asked
