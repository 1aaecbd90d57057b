"""Tests between models: the rows that they need, and each metric's difference from the baseline."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, BIN, POSITIVE
from cutline.engine.batches import IS_TOP, HashColumn
from cutline.engine.counting.bins import bins_for
from cutline.engine.counting.counter import count_batches
from cutline.engine.curves.blocks import Curves
from cutline.engine.curves.by_hash import is_among
from cutline.engine.curves.pairing import FLAGGED, PairedRows, pairing_key
from cutline.engine.curves.rows import Rows
from cutline.engine.numbering import scramble
from cutline.engine.reading.many_classes import CASES
from cutline.engine.reading.scan import Extra
from cutline.engine.sums import CountSpec
from cutline.evaluation.curve_influences import CurveInfluences
from cutline.evaluation.over_classes import Need, OverClasses, Wanted, case_view, needs_of
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import Holding
from cutline.evaluation.schema import curve_specs, threshold_spec
from cutline.evaluation.two_class import curve_table
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array, Metric
from cutline.policies.policy import Policy
from cutline.policies.positions import positions
from cutline.stats.draws import ChosenMetric
from cutline.stats.inference import Level
from cutline.stats.influence import values_of
from cutline.stats.intervals import Difference
from cutline.stats.paired_tests import at_a_threshold, from_draws, from_slopes


def all_hashes(predictions: BoundPredictions) -> list[HashColumn]:
    """What rows must carry for any interval, and for tests between models."""
    hashes: list[HashColumn] = ["unit"]
    if predictions.keys.model and (pairing := pairing_key(predictions)):
        hashes.append(pairing)
    if predictions.costs or (predictions.is_over_classes and not predictions.unit):
        hashes.append("row")
    return hashes


def holding_to_compare(predictions: BoundPredictions, metrics: Sequence[Metric], policy: Policy) -> Holding:
    """The rows that tests in these metrics need."""
    extras: list[Extra] = list(all_hashes(predictions))
    if not predictions.is_over_classes:
        if policy.is_top_class and any(metric.needs_threshold for metric in metrics):
            extras += [IS_TOP, CASES]
        return Holding(extras, per_class=True)
    by_score = [need for need in needs_of(metrics, policy) if need.is_by_score]
    if not by_score:
        return Holding(extras, per_class=False)
    if any(need.rows == "balanced" for need in by_score):
        extras.append(ACTUAL)
    return Holding([*extras, CASES], per_class=True)


def rows_to_compare(evaluation: Evaluation, policy: Policy | None, baseline: str) -> PairedRows:
    """Rows of the caller's own, with each one's case where that is known, and its flag under a policy.

    For a model of many classes as a whole, they are the cases.
    """
    if evaluation.predictions.is_over_classes:
        evaluation = case_view(evaluation)
        policy = None
    predictions = evaluation.predictions
    pairing = pairing_key(predictions)
    hashes = all_hashes(predictions)
    evaluation.rows(*hashes)
    if policy is not None:
        evaluation.sums(CountSpec(policy))  # Checks the policy.
    has_its_keys = policy is None or policy.is_known_by(predictions.keys.names)
    rows, source = evaluation.take_rows(hashes, may_be_sorted=has_its_keys and not pairing)
    if policy is not None:
        bins = bins_for(policy, predictions.rule)
        flags = source.each(
            lambda batch: bins.of(batch, source), np.float64 if policy.splits_ties else np.int8
        )
        rows = rows.with_extras(**{FLAGGED: flags})
    pairs = PairedRows.of(rows, baseline)
    return pairs.with_cases(source, predictions) if pairing else pairs


def differences(
    evaluation: Evaluation,
    pairs: PairedRows,
    metrics: Sequence[Metric],
    policy: Policy,
    level: Level,
    kept: Array | None = None,
) -> dict[str, pl.DataFrame]:
    """Each metric's `Difference.table`.

    `kept` says which of the `rows_to_compare` are in `pairs`.
    """
    if evaluation.predictions.is_over_classes:
        return _over_classes(evaluation, pairs, metrics, policy, level, kept)
    predictions = evaluation.predictions
    at_threshold = [metric for metric in metrics if metric.needs_threshold]
    overall = [metric for metric in metrics if not metric.needs_threshold]
    by_metric: dict[str, pl.DataFrame] = {}
    if at_threshold:
        by_metric |= _at_threshold(predictions, pairs, at_threshold, policy, level)
    if overall:
        by_metric |= _over_all_thresholds(predictions, pairs, overall, level)
    return by_metric


def _at_threshold(
    predictions: BoundPredictions, pairs: PairedRows, metrics: Sequence[Metric], policy: Policy, level: Level
) -> dict[str, pl.DataFrame]:
    spec = threshold_spec(predictions, policy, metrics, level)
    by_metric = at_a_threshold(pairs, predictions, metrics, spec, level)
    for metric in metrics:
        if metric.merit:  # The same rows chose its threshold, so each draw chooses again.
            (sums,) = count_batches(pairs.rows, [CountSpec(policy)], predictions.rule)
            passed, flagged = sums.array("weight", BIN, POSITIVE).transpose(1, 2, 0)
            chosen = ChosenMetric(
                Curves(pairs.rows), metric, flagged, passed, _bucket_hashes(predictions), level
            )
            by_metric |= from_draws(
                pairs, chosen, {metric.name: by_metric[metric.name]["value"].to_numpy()}, level
            )
    return by_metric


def _bucket_hashes(predictions: BoundPredictions) -> HashColumn | None:
    """What puts a case into the same bucket for every model, if anything does."""
    return "unit" if predictions.unit else pairing_key(predictions)


def _over_all_thresholds(
    predictions: BoundPredictions, pairs: PairedRows, metrics: Sequence[Metric], level: Level
) -> dict[str, pl.DataFrame]:
    pairs.rows.data = pairs.rows.without([FLAGGED]).data  # The flags would only slow the sort.
    specs = curve_specs(predictions, metrics, [])
    sums = dict(zip(specs, count_batches(pairs.rows, list(specs.values()), predictions.rule), strict=True))
    curves = Curves(pairs.rows, has_corners=not predictions.is_top_class)
    table = curve_table(predictions, metrics, sums, curves)
    units: HashColumn | None = "unit" if predictions.unit else None
    influences = CurveInfluences(curves, metrics, table, sums[max(sums)], predictions.rule, units, level)
    tests: dict[str, pl.DataFrame] = {}
    if influences.with_slopes:
        tests |= from_slopes(
            pairs, influences.slopes(), influences.classes, table, influences.with_slopes, level
        )
    if influences.resampled:
        values = {metric.name: values_of(metric, table) for metric in influences.resampled}
        tests |= from_draws(pairs, influences.draws(_bucket_hashes(predictions)), values, level)
    return tests


def _over_classes(
    evaluation: Evaluation,
    pairs: PairedRows,
    metrics: Sequence[Metric],
    policy: Policy,
    level: Level,
    kept: Array | None,
) -> dict[str, pl.DataFrame]:
    predictions = case_view(evaluation).predictions
    pairing = pairing_key(predictions)
    if kept is not None and pairing is not None:
        evaluation = _of_cases(evaluation, kept, pairing)
    wanted = Wanted.of(evaluation, metrics, policy, level, metrics)
    by_metric = {}
    for metric in wanted.shares:
        (statistic,) = metric.over_classes
        cut = Need.of(statistic, policy).policy
        assert cut is not None
        flagged = _flagged_above(pairs, cut.table.item())
        spec = threshold_spec(predictions, cut, [], level)
        (by_metric[metric.name],) = at_a_threshold(
            flagged, predictions, statistic.parts, spec, level
        ).values()
    if wanted.in_buckets:
        hashes = _bucket_hashes(predictions) or "row"
        others = wanted.in_buckets
        figures = OverClasses(evaluation, replace(wanted, metrics=others, estimated=others, hashes=hashes))
        figures.warn()
        # A model may lack a segment. It then borrows the first group's influence, and has no value.
        figure_of_group = np.full(pairs.rows.size(), -1)
        figure_of_group[positions(figures.groups, pairs.rows.keys())] = np.arange(len(figures.groups))
        for metric, value, influence in figures.influences():
            difference = Difference.of(
                np.append(value, np.nan)[figure_of_group],
                influence[figure_of_group.clip(min=0)],
                pairs.baseline_groups,
                level.method_for(metric),
            )
            by_metric[metric.name] = difference.table(metric, level)
    return by_metric


def _flagged_above(pairs: PairedRows, threshold: float) -> PairedRows:
    flags = pairs.rows.by_span(lambda span: pairs.rows.data.score[span] > threshold, np.int8)
    return replace(pairs, rows=pairs.rows.with_extras(**{FLAGGED: flags}))


def _of_cases(evaluation: Evaluation, kept: Array, pairing: HashColumn) -> Evaluation:
    """Those of the held cases that this mask keeps. Within a group, the hash tells them apart."""
    root = evaluation.root
    cases = root.rows().where(lambda span: kept[span])

    def identities(rows: Rows, span: slice) -> Array:
        group_of_case = rows.data.group[span] // (rows.size() // cases.size())
        return np.asarray(rows.data.extras[pairing][span] + scramble(group_of_case))

    by_class = root.by_class(True).held_rows()
    if by_class is not None:
        is_kept = is_among(by_class, partial(identities, by_class), cases, partial(identities, cases))
        by_class = by_class.where(lambda span: is_kept[span])
    return root.of_rows(cases, by_class, root.all_rows).by(evaluation.keys.names)
