"""Tests of each model against the baseline in the same segment. Each gives a `Difference.table`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import BIN, CELLS, POSITIVE
from cutline.engine.batches import Batch
from cutline.engine.counting.bins import thresholds_of
from cutline.engine.counting.confusion import Confusion
from cutline.engine.counting.counter import count_batches
from cutline.engine.curves.pairing import CASE, FLAGGED, PairedRows, pairing_key
from cutline.engine.curves.rows import Rows
from cutline.engine.parallel import in_threads
from cutline.engine.sums import BUCKET, CountSpec
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.conditions import is_total
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.policies.grids import even_edges
from cutline.stats.cells import Addend, CellInfluence, CellSums, Matrix
from cutline.stats.curve_classes import Classes
from cutline.stats.curves import Effects, RowSlopes
from cutline.stats.draws import GROUPS_AT_ONCE, ChosenMetric, CurveDraws, blocks_for_threads
from cutline.stats.evidence import quotient
from cutline.stats.inference import Level, two_sided
from cutline.stats.influence import Influence, values_of
from cutline.stats.intervals import Difference, unlikeness_of
from cutline.stats.threshold_intervals import blocks_of

_BASELINE_FLAGGED = "baseline flagged"  # An extra: the `FLAGGED` of the baseline in the same case.


# Over all thresholds


def from_slopes(
    pairs: PairedRows,
    slopes: RowSlopes,
    classes: Classes,
    table: pl.DataFrame,
    metrics: Sequence[Metric],
    level: Level,
) -> dict[str, pl.DataFrame]:
    """A case's effect on a difference is the difference of its effects. The table has each group's values."""
    baseline = pairs.baseline_groups
    influences = slopes.influences()
    tests = {}
    for metric in metrics:
        alone = influences[metric.name]
        influence = alone.minus(alone[baseline])
        if_independent = influence.variance
        if CASE in pairs.rows.data.extras:
            variance, skew = _paired_sums(pairs, slopes.by_row(metric), classes)
            influence = replace(
                influence, variance=variance, skew=skew, least_design_effect=alone.least_design_effect
            )
        else:
            influence = replace(influence, samples=_welch_samples(alone, pairs))
        value = values_of(metric, table)
        unlikeness = unlikeness_of(influence.variance, if_independent)
        difference = Difference(value, value[baseline], influence, level.method_for(metric), unlikeness)
        tests[metric.name] = difference.table(metric, level)
    return tests


def _paired_sums(pairs: PairedRows, slopes: Array, classes: Classes) -> tuple[Array, Array]:
    """The variance and skew of each group's difference, given a metric's slope at every row."""
    of_baseline = pairs.beside_baseline(slopes)
    classes = replace(classes, buckets=classes.buckets[..., :0])

    def of_span(span: slice) -> Effects:
        return Effects.of(pairs.rows[span], [slopes[span] - of_baseline[span]], classes, None)[0]

    variance, skew, *_ = Effects.totals(list(in_threads(of_span, pairs.rows.spans())), classes)
    return variance, skew


def _welch_samples(alone: Influence, pairs: PairedRows) -> Array:
    baseline = pairs.baseline_groups
    variance = alone.variance + alone.variance[baseline]
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.square(alone.variance) / (pairs.rows.sizes() - 1)
        degrees = np.where(variance > 0, np.square(variance) / (terms + terms[baseline]), np.inf)
    has_samples = np.minimum(alone.samples, alone.samples[baseline]) > 0
    return np.where(has_samples, np.minimum(degrees + 1, alone.samples + alone.samples[baseline]), 0)


def from_draws(
    pairs: PairedRows, draws: CurveDraws | ChosenMetric, values: Mapping[str, Array], level: Level
) -> dict[str, pl.DataFrame]:
    """For the metrics that `draws` resamples, given each one's value in each group."""
    models = len(pairs.models)
    by_segment = np.arange(pairs.rows.size()).reshape(models, pairs.segments).T

    def block(segments: slice) -> list[pl.DataFrame]:
        groups = by_segment[segments].ravel()
        baseline = np.arange(pairs.baseline, len(groups), models).repeat(models)  # Among these groups.
        tests = []
        for metric, influence in zip(draws.metrics, draws.influences(groups), strict=True):
            difference = Difference.of(
                values[metric.name][groups], influence, baseline, level.method_for(metric)
            )
            tests.append(difference.table(metric, level))
        return tests

    blocks = in_threads(block, blocks_for_threads(pairs.segments, max(GROUPS_AT_ONCE // models, 1)))
    in_order = np.argsort(by_segment.ravel())
    by_metric = zip(draws.metrics, zip(*blocks, strict=True), strict=True)
    return {metric.name: pl.concat(parts)[in_order] for metric, parts in by_metric}


# At a threshold


def at_a_threshold(
    pairs: PairedRows, predictions: BoundPredictions, metrics: Sequence[Metric], spec: CountSpec, level: Level
) -> dict[str, pl.DataFrame]:
    """From the cells of label × the model's decision × the baseline's."""
    clustered = predictions.unit is not None
    has_cases = CASE in pairs.rows.data.extras
    # Under the top class a row's label depends on the model. Such rows are paired only by their buckets.
    is_paired = has_cases and not predictions.is_top_class
    by_case = not is_paired and (has_cases or clustered)
    if spec.buckets == "row" or (spec.buckets != "unit" and by_case):
        spec = replace(spec, buckets=pairing_key(predictions) or "row")
    decisions = spec.bins
    sums = _joint_cells(pairs, spec, is_paired=is_paired)
    groups = pairs.rows.groups()
    described = groups.described()
    thresholds = thresholds_of(spec.thresholds, groups.keys)
    places = np.arange(len(sums["weight"])) // 2
    decided = (places % decisions, places // decisions) if is_paired else (places, places - decisions)
    of_model, of_baseline = (_membership(by_cell, decisions) for by_cell in decided)

    def matrix(cells: CellSums, group: Array, membership: Array) -> Matrix:
        counts = {
            name: list(np.tensordot(membership, values, axes=1)) for name, values in cells.summands.items()
        }
        review_threshold = thresholds[group, 0] if len(membership) > len(CELLS) else None
        frame = Confusion(group, thresholds[group, -1], counts, review_threshold).frame(described)
        return Matrix(cells, membership, with_metrics(frame, metrics))

    def block(at: slice) -> list[pl.DataFrame]:
        summands = {name: values[:, at].astype(np.float64) for name, values in sums.items()}
        cells = CellSums(summands, clustered, by_case, (of_model, of_baseline))
        model = matrix(cells, np.arange(at.start, at.stop), of_model)
        baseline = matrix(cells, pairs.baseline_groups[at], of_baseline)
        tests = []
        for metric in metrics:
            influence = CellInfluence.of([Addend(model, metric), Addend(baseline, metric, -1)])
            values = values_of(metric, model.point), values_of(metric, baseline.point)
            difference = Difference(*values, influence, "delta method")
            if is_paired and _has_mcnemars_test(metric, model, level):
                difference = difference._replace(test="McNemar", p=_mcnemar(metric, model, baseline))
            elif not is_paired and is_total(metric):
                difference = difference._replace(p=_p_of_total(difference, metric, model, baseline, level))
            tests.append(difference.table(metric, level))
        return tests

    blocks = in_threads(block, blocks_of(len(groups), sums["weight"].shape[2]))
    by_metric = zip(metrics, zip(*blocks, strict=True), strict=True)
    return {metric.name: pl.concat(parts) for metric, parts in by_metric}


def between_sets(
    metric: Metric,
    sums: Mapping[str, Array],
    points: Sequence[pl.DataFrame],
    factor: Array,
    *,
    clustered: bool,
) -> Difference:
    """A metric on some rows, less so many times its value on others, which may share units but no row.

    Each summand is 2 sets × `CELLS` × results × buckets. `points` are the sets' confusion frames.
    """
    memberships = np.eye(2 * len(CELLS)).reshape(2, len(CELLS), -1)
    summands = {name: values.reshape(-1, *values.shape[2:]) for name, values in sums.items()}
    cells = CellSums(summands, clustered, clustered, tuple(memberships))
    first, second = (Matrix(cells, *of_set) for of_set in zip(memberships, points, strict=True))
    influence = CellInfluence.of([Addend(first, metric), Addend(second, metric, -np.nan_to_num(factor))])
    values = values_of(metric, first.point), values_of(metric, second.point) * factor
    return Difference(*values, influence, "delta method")


def _membership(decided: Array, decisions: int) -> Array:
    """From a model's decision in each joint cell. A value that is no decision leaves the cell out."""
    in_order = [1, 0] if decisions == 2 else [2, 0, 1]  # As a matrix has them: flagged, passed and reviewed.
    is_positive = np.arange(len(decided)) % 2 == 0
    masks = [
        (decided == decision) & of_class for decision in in_order for of_class in (is_positive, ~is_positive)
    ]
    return np.array(masks, np.float64)


@dataclass
class _PlacedRows(Rows):
    """Decided rows, whose batches come with each row's place for a `BIN`."""

    decisions: int = 2

    def __getitem__(self, span: slice) -> Batch:
        rows = super().__getitem__(span)
        decided = [rows.extras[name] for name in (FLAGGED, _BASELINE_FLAGGED) if name in rows.extras]
        if decided[0].dtype.kind == "f":  # Tied rows may share the last places of a ranking.
            return rows.split(*decided, decisions=self.decisions)
        places = decided[0] + self.decisions * decided[1] if len(decided) == 2 else decided[0]
        return rows.with_extras(**{BIN: places})


def _joint_cells(pairs: PairedRows, spec: CountSpec, *, is_paired: bool) -> dict[str, Array]:
    """Each summand as cells × groups × buckets. Each place has two cells: its positives and its negatives.

    A model decides in two ways, or in three with a review zone. A paired row's place has the model's decision
    and the baseline's as its digits. Unpaired rows have the model's places, followed by the baseline's.
    """
    rows = pairs.rows
    decisions = spec.bins
    if is_paired:
        rows = rows.with_extras(**{_BASELINE_FLAGGED: pairs.beside_baseline(rows.data.extras[FLAGGED])})
    # The places are not thresholds, so they need not be on a stored grid.
    placed = _PlacedRows(replace(rows.data, grid=None), rows.groups(), decisions=decisions)
    places = decisions**2 if is_paired else decisions
    (counts,) = count_batches(placed, [CountSpec(even_edges(places), spec.summands, spec.buckets)])
    sums = {}
    for name in spec.summands:
        values = counts.array(name, BUCKET, BIN, POSITIVE)
        cells = values[..., ::-1].reshape(*values.shape[:2], 2 * places).transpose(2, 0, 1)
        sums[name] = cells if is_paired else np.concatenate([cells, cells[:, pairs.baseline_groups]])
    return sums


def _p_of_total(
    difference: Difference, metric: Metric, model: Matrix, baseline: Matrix, level: Level
) -> Array:
    """A total such as cost is lower on fewer rows.

    So it must differ in the same way for each unit of weight.
    """
    sizes = np.array([matrix.membership.sum(axis=0) @ matrix.cells.sums for matrix in (model, baseline)])
    of_model, of_baseline = np.where(sizes > 0, quotient(sizes.mean(axis=0), sizes), np.nan)
    influence = CellInfluence.of([Addend(model, metric, of_model), Addend(baseline, metric, -of_baseline)])
    at_one_size = Difference(
        difference.value * of_model, difference.baseline_value * of_baseline, influence, ""
    )
    as_seen, scaled = (
        each.table(metric, level)["difference", "p_value"].to_numpy().T for each in (difference, at_one_size)
    )
    return np.where(as_seen[0] * scaled[0] < 0, 1, np.maximum(as_seen[1], scaled[1]))


def _has_mcnemars_test(metric: Metric, model: Matrix, level: Level) -> bool:
    """It suits a share of rows that both models have in common, such as all rows or the positives.

    With weights or units it is not exact, and is then just the delta method without its guard.
    """
    if metric.interval != "wilson" or len(model.membership) > len(CELLS):  # Each reviews other rows.
        return False
    if level.is_guarded and (model.cells.is_weighted or model.cells.clustered):
        return False
    is_read = np.logical_or(*metric.proportion_cells)
    return np.array_equal(is_read[:2], is_read[2:])


def _mcnemar(metric: Metric, model: Matrix, baseline: Matrix) -> Array:
    """The p-value: exact for plain rows, and in its large-sample form for weights and units."""
    from scipy.special import betainc

    cells = model.cells
    # For each cell: 1 if it is a hit only for the model, and −1 if only for the baseline.
    gain = metric.proportion_cells[0] @ (model.membership - baseline.membership)
    lead = gain @ cells.sums
    variance = np.abs(gain) @ cells.squares
    if cells.clustered:
        variance = np.square(np.tensordot(gain, cells.buckets, axes=1)).sum(axis=1)
    if cells.clustered or cells.is_weighted:
        return two_sided(lead, np.sqrt(variance), np.full(len(lead), np.inf))
    # The variance of plain rows is the number of discordant ones. The beta function gives the binomial's
    # tail, and also takes the fractions of rows that tie for the last places of a top.
    majority = (variance + np.abs(lead)) / 2
    minority = (variance - np.abs(lead)) / 2
    tail = betainc(np.where(variance == 0, 1, majority), minority + 1, 0.5)
    return np.minimum(2 * tail, 1)
