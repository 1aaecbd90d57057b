"""`fairness`: how far apart the groups' rates are."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Unpack

import numpy as np
import polars as pl

from cutline.columns import ENDS, PROBABILITIES, UNLABELLED, working
from cutline.engine.groups import NO_SCORE, SEEN, Groups
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.evaluation.schema import sweep_columns, threshold_spec, with_ends
from cutline.evaluation.sweeps import resolved_grid, sweep_table
from cutline.expressions import column
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.threshold import at_threshold
from cutline.metrics.record import Array, Metric, ratio, with_metrics
from cutline.metrics.threshold import THRESHOLD_METRICS
from cutline.options import verb
from cutline.policies.grids import Grid, parse_grid
from cutline.policies.policy import Policy
from cutline.stats.draws import Level
from cutline.stats.gaps import Rates, gap_ends
from cutline.stats.threshold_intervals import clipped_interval
from cutline.verbs.options import Interval, ManyThresholds, OneThreshold, Top, TopPer
from cutline.verbs.prices import refuse_unused_costs
from cutline.wording import group_text, groups_text

# Each measure, with the rates that it asks to be the same in every group.
MEASURES = {
    "demographic_parity": ("flag_rate",),
    "equal_opportunity": ("recall",),
    "equalized_odds": ("recall", "fpr"),
    "predictive_parity": ("precision",),
}
LACKS = {"recall": "no positives", "fpr": "no negatives", "precision": "no flagged rows"}
_RATES = ("flag_rate", *LACKS)
GAPS = {f"{name}_{kind}": name for name in MEASURES for kind in ("difference", "ratio")}
_GROUP, _PLACE, _STEP, _ROWS, _SIZE = map(working, ("group", "place", "step", "rows", "size"))
SECOND_LARGEST = working("second largest")  # The rows of that group, among those that are compared.


@verb
def fairness(
    predictions: Input,
    *,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    thresholds: ManyThresholds = None,
    interval: Interval = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """How far apart the groups' rates are.

    One row for each model and threshold, with each measure's difference, ratio and extreme groups. `by` and
    `bands` give the groups, and with `time` they are compared within each period. A measure is null, with a
    warning, where one group's rate is undefined. Intervals allow for the picking of the extremes.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"group": [*"aabb"], "label": [1, 0, 1, 0], "score": [0.9, 0.6, 0.8, 0.1]})
    >>> cl.fairness(rows, by="group").select("demographic_parity_ratio").collect().item()
    0.5
    """
    bound = bind(predictions, options)
    refuse_unused_costs(bound, options)
    outer, level = compared_within(bound), Level.of(interval)
    if bound.keys.totals:
        raise ArgumentError("fairness has no totals. For the groups of one column, give only that --by.")
    if (threshold is not None or top is not None) and thresholds is not None:
        raise ArgumentError(
            f"Give --{'top' if top else 'threshold'} for one cut or --thresholds for many, not both."
        )
    counted, policy = at_threshold(bound, threshold, top, top_per)
    if thresholds is not None:
        bound.needs_scores("--thresholds")
    grid = None if thresholds is None else parse_grid(thresholds)
    figures = with_ends(dict.fromkeys(GAPS, pl.Float64), level)
    extremes = {f"{name}_{end}": pl.String for name in MEASURES for end in ("lowest", "highest")}
    schema = outer.schema({"threshold": pl.Float64, "groups": pl.Int64, **figures, **extremes})
    return deferred(
        counted,
        lambda rows: gaps_table(rows.by(bound.keys.names), grid or rows.policy, level),
        schema,
        policy,
    )


def compared_within(predictions: BoundPredictions) -> BoundPredictions:
    """The job by the keys within which groups are compared. The other keys tell the groups apart."""
    if all(key is predictions.keys.period for key in predictions.keys.segments):
        raise ArgumentError("Name the groups to compare, with --by or --bands.")
    policy = predictions.default_policy
    predictions.schema(
        sweep_columns(predictions, policy, threshold_metrics(predictions, policy).resolve(_RATES), None)
    )
    return predictions.by([predictions.keys.period.name] if predictions.keys.period else [])


def gaps_table(
    evaluation: Evaluation,
    thresholds: Grid | Policy,
    level: Level | None,
    measures: Collection[str] = MEASURES,
    min_rows: int = 0,
) -> pl.DataFrame:
    """The verb's result, with `rows` and `SECOND_LARGEST`. Small groups are left out if two remain."""
    predictions = evaluation.predictions
    policy = thresholds if isinstance(thresholds, Policy) else predictions.default_policy
    kept, metrics = (
        compared_within(predictions).keys.names,
        threshold_metrics(predictions, policy).resolve(_RATES),
    )
    if thresholds == "all":  # Groups are compared at the same threshold, so that is every score of the model.
        own = sweep_table(evaluation.by(kept), "all", [])
        table = gaps_table(evaluation, tuple(own["threshold"].unique().sort()), level)
        return table.join(own, [*kept, "threshold"], "semi", nulls_equal=True, maintain_order="left")
    spec = threshold_spec(predictions, (), [], level)
    fixed = thresholds if isinstance(thresholds, Policy) else resolved_grid(evaluation, thresholds, spec)
    sizes = evaluation.sums(CountSpec((), ("rows",)), replace(spec, thresholds=fixed))[0]
    rates, groups = with_metrics(sweep_table(evaluation, fixed, metrics, level), metrics), sizes.groups
    names = [
        group_text(row, [n for n in predictions.keys.names if n not in kept])
        for row in groups.keys.iter_rows(named=True)
    ]
    together, place = groups.merged(kept)
    rows = sizes.array("rows")
    each = pl.DataFrame(
        {_GROUP: names, _PLACE: place, _ROWS: rows, _SIZE: _sizes(predictions, groups, rows, measures)}
    )
    each = each.with_columns(pl.col(_SIZE).top_k(2).min().over(_PLACE).alias(SECOND_LARGEST))
    group, step = np.divmod(np.arange(rates.height), rates.height // len(groups))
    rates = rates.hstack(each[group]).with_columns(**{_STEP: step})
    pairs = math.comb(max(each[_PLACE].unique_counts().to_list()), 2)
    for size in {len(MEASURES[name]) for name in measures} if level else ():
        wide = sweep_table(evaluation, fixed, metrics, level and level.among(pairs * size))
        rates = rates.with_columns(
            wide[rate + end].alias(working(f"{rate}{end}{size}")) for rate in _RATES for end in ENDS
        )
    rates = rates.filter((pl.col(_SIZE) >= min_rows) | (pl.col(SECOND_LARGEST) < min_rows))
    threshold = pl.col("threshold")
    gaps = rates.group_by(_PLACE, _STEP).agg(
        *(column(name).first() for name in (*kept, SECOND_LARGEST)),
        *(figure for rate in _RATES for figure in _extremes(rate)),
        threshold=pl.when(threshold.n_unique() == 1).then(threshold.first()),
        groups=pl.len(),
        rows=pl.col(_ROWS).sum(),
    )
    gaps = gaps.with_columns(together.described()[UNLABELLED, PROBABILITIES][gaps[_PLACE]])
    _warn(predictions, rates, gaps, measures)
    gaps = gaps.sort(_PLACE, _STEP).with_columns(
        f for name in measures for f in _measure(name, MEASURES[name])
    )
    return gaps.with_columns(end for name in measures if level for end in _intervals(rates, gaps, name))


def _sizes(predictions: BoundPredictions, groups: Groups, rows: Array, measures: Collection[str]) -> Array:
    """Each group's size in its largest model, so that none becomes too small by losing rows or scores."""
    seen, unscored = groups.sizes(rows)[SEEN, NO_SCORE].to_numpy().T
    needs_labels = any(MEASURES[name] != ("flag_rate",) for name in measures)
    own = np.minimum(rows + unscored, seen) if needs_labels else seen
    segments, segment = groups.merged(
        predictions.keys.names[1:] if predictions.keys.model else predictions.keys.names
    )
    largest = np.zeros(len(segments))
    np.maximum.at(largest, segment, own)
    return np.asarray(largest[segment])


def with_gaps(frame: pl.DataFrame, predictions: BoundPredictions, measure: str) -> pl.DataFrame:
    """The groups' counts, each with one measure's gaps among the groups that it is compared with."""
    rates, within = MEASURES[measure], [*map(column, compared_within(predictions).keys.names)] or [pl.lit(0)]
    frame = with_metrics(frame, THRESHOLD_METRICS.resolve(rates)).with_columns(**{_GROUP: pl.lit("")})
    frame = frame.with_columns(figure.over(within) for rate in rates for figure in _extremes(rate))
    return frame.with_columns(_measure(measure, rates))


def _intervals(rates: pl.DataFrame, gaps: pl.DataFrame, name: str) -> Iterator[pl.Series]:
    """One measure's ends, in the order of the gaps. Of two rates, the worse counts."""
    size, places, found = (
        len(MEASURES[name]),
        rates.sort(_PLACE, maintain_order=True).partition_by(_PLACE),
        [],
    )
    for rate in MEASURES[name]:
        columns = [rate, *(rate + end for end in ENDS), *(working(f"{rate}{end}{size}") for end in ENDS)]
        ends = [
            gap_ends(Rates(*own[columns].to_numpy().T.reshape(len(columns), -1, own[_STEP].n_unique())))
            for own in places
        ]
        found.append({end: np.concatenate([own[end] for own in ends]) for end in ends[0]})
    for kind, worse in (("difference", np.max), ("ratio", np.min)):
        low, high = (worse([own[kind + end] for own in found], axis=0) for end in ENDS)
        figure = Metric(f"{name}_{kind}", pl.col(f"{name}_{kind}"), range=(0, 1))
        yield from clipped_interval(figure, gaps[figure.name], low, high)


def _warn(
    predictions: BoundPredictions, rates: pl.DataFrame, gaps: pl.DataFrame, measures: Collection[str]
) -> None:
    if (gaps["groups"] == 1).any():
        predictions.observer.warn(
            "Where `groups` is 1 there is nothing to compare: differences are 0, and ratios 1."
        )
    for rate, lack in LACKS.items():
        lacking = (
            rates.filter(pl.col(rate).is_null())
            .select(map(column, predictions.keys.names))
            .unique(maintain_order=True)
        )
        affected = " and ".join(name for name in measures if rate in MEASURES[name])
        if lacking.height and affected:
            where = " at some thresholds" if rate == "precision" and gaps[_STEP].max() else ""
            predictions.observer.warn(
                f"There are {lack}{where} in {groups_text(lacking, predictions.keys.names)}, so "
                f"{rate} is undefined "
                f"there, and with it {affected}. To compare the other groups, leave those out with --where."
            )


def _extremes(rate: str) -> list[pl.Expr]:
    """One rate's spread over the groups, which is unknown if the rate of any group is."""
    value = pl.col(rate)
    low, high, known = value.min(), value.max(), value.null_count() == 0
    figures = {
        "difference": high - low,
        "ratio": ratio(low, high),
        "lowest": pl.when(low < high).then(pl.col(_GROUP).filter(value == low).first()),
        "highest": pl.when(low < high).then(pl.col(_GROUP).filter(value == high).first()),
    }
    return [pl.when(known).then(figure).alias(working(f"{rate} {kind}")) for kind, figure in figures.items()]


def _measure(name: str, rates: tuple[str, ...]) -> list[pl.Expr]:
    """The worse of a measure's first and last rate, which may be the same one."""

    def pair(kind: str) -> list[pl.Expr]:
        return [pl.col(working(f"{rate} {kind}")) for rate in (rates[0], rates[-1])]

    first, last = pair("difference")
    figures = {
        kind: pl.when(first >= last).then(pair(kind)[0]).otherwise(pair(kind)[1])
        for kind in ("difference", "lowest", "highest")
    }
    # As in Fairlearn, false alarms that no group has leave the ratio to recall.
    figures["ratio"] = pl.when(pair("ratio")[0].is_not_null()).then(pl.min_horizontal(pair("ratio")))
    known = first.is_not_null() & last.is_not_null()
    return [pl.when(known).then(figure).alias(f"{name}_{kind}") for kind, figure in figures.items()]
