"""`fairness`: how far apart the groups' rates are."""

import math
from collections.abc import Collection
from typing import Unpack

import numpy as np
import polars as pl

from cutline.columns import ENDS, PROBABILITIES, UNLABELLED, working
from cutline.engine.groups import NO_SCORE, SEEN
from cutline.engine.sums import CountSpec, Sums
from cutline.errors import ArgumentError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.evaluation.schema import sweep_columns, threshold_spec, with_ends
from cutline.evaluation.sweeps import resolved_grid, sweep_table
from cutline.expressions.terms import column
from cutline.gate.expected import LARGEST, LARGEST_LOAD, segment_sizes
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.keys import Keys
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.threshold import at_threshold
from cutline.metrics.record import Array, Metric, ratio, with_metrics
from cutline.metrics.threshold import THRESHOLD_METRICS
from cutline.options import verb_without
from cutline.policies.grids import Grid, parse_grid
from cutline.policies.policy import Policy
from cutline.policies.positions import joined_by
from cutline.spelling import spell
from cutline.stats.inference import Level, Rates, clipped_interval, gap_ends, refuse_exact
from cutline.verbs.adverse_impact import AdverseImpact, compared_within
from cutline.verbs.options import (
    Favourable,
    Interval,
    IntervalMethod,
    ManyThresholds,
    OneThreshold,
    ReferenceGroup,
    ReviewTop,
    Top,
    TopPer,
    refuse_unused_costs,
)
from cutline.wording import group_text, groups_text

# Each measure, with the rates that it asks to be the same in every group.
MEASURES = {
    "demographic_parity": ("flag_rate",),
    "equal_opportunity": ("recall",),
    "equalized_odds": ("recall", "fpr"),
    "predictive_parity": ("precision",),
}
WITHOUT_LABELS = "demographic_parity"
# The result's columns of gaps, each with its measure.
GAPS = {f"{measure}_{kind}": measure for measure in MEASURES for kind in ("difference", "ratio")}
# What a group lacks where a rate is undefined.
LACKS = {"recall": "no positives", "fpr": "no negatives", "precision": "no flagged rows"}
_RATES = ("flag_rate", *LACKS)

SECOND_LARGEST = working("second largest")  # The size of that group, among those that are compared.
_NAME = working("name")  # Of a group, in words.
_COMPARISON = working("comparison")  # Numbers the sets of groups that are compared with each other.
_STEP = working("step")  # Numbers the thresholds.
_ROWS = working("rows")
_SIZE = working("size")  # What `min_rows` is compared with.


@verb_without(totals="For the groups of one column, give only that `by=`.")
def fairness(
    predictions: Input,
    *,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    review_top: ReviewTop = None,
    thresholds: ManyThresholds = None,
    interval: Interval = None,
    interval_method: IntervalMethod = None,
    favourable: Favourable = None,
    reference_group: ReferenceGroup = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """How far apart the groups' rates are.

    One row for each model and threshold, with each measure's difference, ratio and extreme groups. `by` and
    `bands` give the groups, and with `time` they are compared within each period. A measure is null, with a
    warning, where one group's rate is undefined. Intervals allow for the picking of the extremes.
    A table with no labels gives demographic parity alone.

    With `favourable` there is a row for each group too, with its `adverse_impact_ratio`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"group": [*"aabb"], "label": [1, 0, 1, 0], "score": [0.9, 0.6, 0.8, 0.1]})
    >>> cl.fairness(rows, by="group").select("demographic_parity_ratio").collect().item()
    0.5
    """
    bound = bind(predictions, options, threshold=threshold, needs_labels="for some figures")
    refuse_unused_costs(bound, options)
    within = check_groups(bound)
    impact = AdverseImpact.of(bound, favourable, reference_group, bound.keys)
    if impact is not None and thresholds is not None:
        raise ArgumentError(f"{spell('--favourable')} needs one threshold. Give {spell('--threshold')}.")
    measures = measures_of(bound)
    if bound.why_no_labels is not None:
        bound.observer.note(
            "The table has no column of labels, so only flag rates are compared. If it has one, name it "
            f"with {spell('--label')}."
        )
    level = Level.of(interval, interval_method)
    if thresholds is not None and (threshold is not None or top is not None):
        one_cut = spell("--top" if top else "--threshold")
        raise ArgumentError(
            f"Give {one_cut} for one threshold or {spell('--thresholds')} for many, not both."
        )
    flagged, policy = at_threshold(
        bound, threshold, top, top_per, review_top=review_top, takes_review=True, checks_price=False
    )
    if policy.has_review:
        bound.observer.note(
            "The gaps are those of the automatic decisions. They leave out what reviewers decide."
        )
    grid = None
    if thresholds is not None:
        bound.needs_scores(spell("--thresholds"))
        grid = parse_grid(thresholds)

    def compute(evaluation: Evaluation) -> pl.DataFrame:
        groups = evaluation.by(bound.keys.names)
        table = gaps_table(groups, grid or evaluation.policy, level, measures)
        if impact is None:
            return table
        impacts = impact.table(groups, evaluation.policy, level)
        return joined_by(impacts, table, within.keys.names, ["threshold", *of_all_groups])

    gaps = with_ends({gap: pl.Float64 for gap, measure in GAPS.items() if measure in measures}, level)
    extremes = {f"{measure}_{end}": pl.String for measure in measures for end in ("lowest", "highest")}
    of_all_groups: Schema = {"groups": pl.Int64, **gaps, **extremes}
    if impact is None:
        schema = within.schema({"threshold": pl.Float64, **of_all_groups})
    else:
        schema = bound.schema({"threshold": pl.Float64, **impact.columns(level), **of_all_groups})
    return deferred(flagged, compute, schema, policy)


def check_groups(predictions: BoundPredictions) -> BoundPredictions:
    """As `compared_within`. It also refuses a key that is named like a column of the groups' rates."""
    within = compared_within(predictions)
    policy = predictions.default_policy
    rates = threshold_metrics(predictions, policy).resolve(_rates_of(predictions))
    predictions.schema(sweep_columns(predictions, policy, rates, None))
    return within


def measures_of(predictions: BoundPredictions) -> list[str]:
    """Those that the table can give."""
    return list(MEASURES) if predictions.why_no_labels is None else [WITHOUT_LABELS]


def _rates_of(predictions: BoundPredictions) -> tuple[str, ...]:
    return _RATES if predictions.why_no_labels is None else MEASURES[WITHOUT_LABELS]


def gaps_table(
    evaluation: Evaluation,
    thresholds: Grid | Policy,
    level: Level | None,
    measures: Collection[str] = MEASURES,
    min_rows: int = 0,
) -> pl.DataFrame:
    """The verb's result, with `rows` and `SECOND_LARGEST`. Small groups are left out if two remain."""
    predictions = evaluation.predictions
    within = compared_within(predictions).keys.names
    if thresholds == "all":  # Groups are compared at the same threshold, so that is every score of the model.
        scores = sweep_table(evaluation.by(within), "all", [])
        table = gaps_table(evaluation, tuple(scores["threshold"].unique().sort()), level, measures, min_rows)
        return table.join(scores, [*within, "threshold"], "semi", nulls_equal=True, maintain_order="left")

    spec = threshold_spec(predictions, (), [], level)
    cuts = thresholds if isinstance(thresholds, Policy) else resolved_grid(evaluation, thresholds, spec)
    # The sums at the thresholds are asked for too, so that one pass makes both.
    sizes, _ = evaluation.sums(CountSpec((), ("rows",)), threshold_spec(predictions, cuts, [], level))
    groups = _groups(sizes, predictions.keys, within, measures)
    rates = _rates(evaluation, cuts, groups, level, measures)
    rates = rates.filter((pl.col(_SIZE) >= min_rows) | (pl.col(SECOND_LARGEST) < min_rows))

    threshold = pl.col("threshold")
    gaps = rates.group_by(_COMPARISON, _STEP).agg(
        *(column(name).first() for name in (*within, SECOND_LARGEST)),
        *(figure for rate in _RATES for figure in _spread(rate)),
        threshold=pl.when(threshold.n_unique() == 1).then(threshold.first()),
        groups=pl.len(),
        rows=pl.col(_ROWS).sum(),
    )
    comparisons, _ = sizes.groups.merged(within)
    gaps = gaps.with_columns(comparisons.described()[UNLABELLED, PROBABILITIES][gaps[_COMPARISON]])
    gaps = gaps.sort(_COMPARISON, _STEP)
    _warn_of_undefined(predictions, rates, gaps, measures)

    gaps = gaps.with_columns(figure for measure in measures for figure in _measure(measure))
    if level is None:
        return gaps
    return gaps.with_columns(end for measure in measures for end in _intervals(rates, gaps, measure))


def with_gaps(counts: pl.DataFrame, predictions: BoundPredictions, measure: str) -> pl.DataFrame:
    """The groups' counts, each with one measure's gaps among the groups that it is compared with."""
    rates = MEASURES[measure]
    within = [column(name) for name in compared_within(predictions).keys.names] or [pl.lit(0)]
    counts = with_metrics(counts, THRESHOLD_METRICS.resolve(rates)).with_columns(pl.lit("").alias(_NAME))
    counts = counts.with_columns(figure.over(within) for rate in rates for figure in _spread(rate))
    return counts.with_columns(_measure(measure))


def _groups(sums: Sums, keys: Keys, within: list[str], measures: Collection[str]) -> pl.DataFrame:
    """For each group: its name, its size, and the comparison that it is part of."""
    own_keys = [name for name in keys.names if name not in within]
    names = [group_text(row, own_keys) for row in sums.groups.keys.iter_rows(named=True)]
    _, comparison = sums.groups.merged(within)
    rows = sums.array("rows")
    groups = sums.groups.sizes(rows).with_columns(
        pl.Series(_NAME, names), pl.Series(_COMPARISON, comparison), pl.Series(_ROWS, rows)
    )
    groups = groups.with_columns(segment_sizes(keys.names, keys, rows=_ROWS, unscored=NO_SCORE, cases=SEEN))

    needs_labels = any(MEASURES[measure] != ("flag_rate",) for measure in measures)
    size = pl.col(LARGEST if needs_labels else LARGEST_LOAD).cast(pl.Float64)
    second_largest = size.top_k(2).min().over(_COMPARISON)
    return groups.select(_NAME, _COMPARISON, _ROWS, size.alias(_SIZE), second_largest.alias(SECOND_LARGEST))


def _rates(
    evaluation: Evaluation,
    cuts: tuple[float, ...] | Policy,
    groups: pl.DataFrame,
    level: Level | None,
    measures: Collection[str],
) -> pl.DataFrame:
    """A row for each group and threshold, with its rates and any intervals."""
    if level and level.method == "exact":
        refuse_exact("the gaps between groups")
    policy = cuts if isinstance(cuts, Policy) else evaluation.predictions.default_policy
    catalog = threshold_metrics(evaluation.predictions, policy)
    names = _rates_of(evaluation.predictions)
    metrics = catalog.resolve(names)
    rates = with_metrics(sweep_table(evaluation, cuts, metrics, level), catalog.resolve(_RATES))
    group, step = np.divmod(np.arange(len(rates)), len(rates) // len(groups))
    rates = rates.hstack(groups[group]).with_columns(pl.Series(_STEP, step))
    if level is None:
        return rates
    evaluation.predictions.observer.used_methods({"the gaps": "Newcombe"}, is_guarded=level.is_guarded)

    # Any pair of groups may turn out to be the extremes, so intervals must also hold for all pairs at once.
    pairs = math.comb(max(groups[_COMPARISON].unique_counts().to_list()), 2)
    for rate_count in {len(MEASURES[measure]) for measure in measures}:
        wide = sweep_table(evaluation, cuts, metrics, level.among(pairs * rate_count))
        rates = rates.with_columns(
            wide[rate + end].alias(_wide_end(rate, end, rate_count)) for rate in names for end in ENDS
        )
    return rates


def _wide_end(rate: str, end: str, rate_count: int) -> str:
    """The column of an end that holds for all pairs of groups, and for a measure of so many rates."""
    return working(f"{rate}{end} among {rate_count}")


def _spread_column(rate: str, figure: str) -> str:
    return working(f"{rate} {figure}")


def _spread(rate: str) -> list[pl.Expr]:
    """One rate's spread over the groups, which is unknown if the rate of any group is."""
    value = pl.col(rate)
    low = value.min()
    high = value.max()
    figures = {
        "difference": high - low,
        "ratio": ratio(low, high),
        "lowest": pl.when(low < high).then(pl.col(_NAME).filter(value == low).first()),
        "highest": pl.when(low < high).then(pl.col(_NAME).filter(value == high).first()),
    }
    is_known = value.null_count() == 0
    return [pl.when(is_known).then(expr).alias(_spread_column(rate, name)) for name, expr in figures.items()]


def _measure(measure: str) -> list[pl.Expr]:
    """A measure's columns: the worse spread of its first and its last rate, which may be the same one."""

    def first(figure: str) -> pl.Expr:
        return pl.col(_spread_column(MEASURES[measure][0], figure))

    def last(figure: str) -> pl.Expr:
        return pl.col(_spread_column(MEASURES[measure][-1], figure))

    first_is_worse = first("difference") >= last("difference")
    figures: dict[str, pl.Expr] = {}
    for name in ("difference", "lowest", "highest"):
        figures[name] = pl.when(first_is_worse).then(first(name)).otherwise(last(name))
    # As in Fairlearn, false alarms that no group has leave the ratio to recall.
    lower_ratio = pl.min_horizontal(first("ratio"), last("ratio"))
    figures["ratio"] = pl.when(first("ratio").is_not_null()).then(lower_ratio)

    is_known = first("difference").is_not_null() & last("difference").is_not_null()
    return [pl.when(is_known).then(expr).alias(f"{measure}_{name}") for name, expr in figures.items()]


def _intervals(rates: pl.DataFrame, gaps: pl.DataFrame, measure: str) -> list[pl.Series]:
    """The ends of a measure's difference and ratio, in the order of the gaps.

    Of two rates, the worse counts.
    """
    comparisons = rates.sort(_COMPARISON, maintain_order=True).partition_by(_COMPARISON)
    by_rate = [_rate_gap_ends(comparisons, rate, len(MEASURES[measure])) for rate in MEASURES[measure]]
    columns: list[pl.Series] = []
    for kind, worst in (("difference", np.max), ("ratio", np.min)):
        low = worst([ends[f"{kind}_low"] for ends in by_rate], axis=0)
        high = worst([ends[f"{kind}_high"] for ends in by_rate], axis=0)
        name = f"{measure}_{kind}"
        columns.extend(clipped_interval(Metric(name, pl.col(name), range=(0, 1)), gaps[name], low, high))
    return columns


def _rate_gap_ends(comparisons: list[pl.DataFrame], rate: str, rate_count: int) -> dict[str, Array]:
    """The ends of one rate's difference and ratio, by comparison and then by threshold."""
    names = [rate, *(rate + end for end in ENDS), *(_wide_end(rate, end, rate_count) for end in ENDS)]
    parts = []
    for groups in comparisons:
        by_group_and_step = groups[names].to_numpy().T.reshape(len(names), -1, groups[_STEP].n_unique())
        parts.append(gap_ends(Rates(*by_group_and_step)))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _warn_of_undefined(
    predictions: BoundPredictions, rates: pl.DataFrame, gaps: pl.DataFrame, measures: Collection[str]
) -> None:
    warn = predictions.observer.warn
    keys = predictions.keys.names
    if (gaps["groups"] == 1).any():
        warn("Where `groups` is 1 there is nothing to compare: differences are 0, and ratios 1.")
    for rate, lack in LACKS.items():
        lacking = rates.filter(pl.col(rate).is_null()).select(map(column, keys)).unique(maintain_order=True)
        affected = [measure for measure in measures if rate in MEASURES[measure]]
        if lacking.is_empty() or not affected:
            continue
        where = " at some thresholds" if rate == "precision" and gaps[_STEP].max() else ""
        warn(
            f"There are {lack}{where} in {groups_text(lacking, keys)}, so {rate} is undefined there, and "
            f"with it {' and '.join(affected)}. To compare the other groups, leave those out with "
            f"{spell('--where')}."
        )
