"""From counts and curves to tables of metrics with their intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from cutline.columns import ENDS, LOADS, PROBABILITIES, ROW_COST, TOTAL_OVER
from cutline.engine.counting.confusion import Confusion
from cutline.engine.counting.counts import Counts, CountSpec, count_batches
from cutline.engine.curves.blocks import Curves
from cutline.engine.curves.corners import Corners
from cutline.engine.curves.pairing import FLAGGED, PairedRows, pairing_key
from cutline.engine.curves.statistics import from_curves, from_sums, statistics_of
from cutline.engine.groups import Groups, key_order
from cutline.errors import listing
from cutline.evaluation.schema import curve_specs, is_bounded, threshold_spec
from cutline.expressions import column
from cutline.inputs.job import Job
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.policies.policy import Policy
from cutline.stats.bounds import bound_columns
from cutline.stats.choice_intervals import ChosenMetric
from cutline.stats.curve_draws import CurveDraws
from cutline.stats.curve_intervals import delong_ends, drawn_ends
from cutline.stats.difference import Difference
from cutline.stats.draws import Level
from cutline.stats.evidence import FEWEST_UNITS
from cutline.stats.paired_tests import at_a_threshold, from_draws, over_all_thresholds
from cutline.stats.review_intervals import review_intervals
from cutline.stats.threshold_intervals import clipped_interval, interval_columns, positive_share_ends
from cutline.wording import groups_text, key_text


def confusion_table(
    job: Job, confusion: Confusion, groups: pl.DataFrame, metrics: Sequence[Metric], level: Level | None
) -> pl.DataFrame:
    """The keys, the counts, and the metrics' intervals. The metrics themselves are left to `with_metrics`."""
    frame = confusion.frame(groups)
    if job.binding.hard:
        frame = frame.with_columns(threshold=pl.lit(None, pl.Float64))
    if level is None or not metrics:
        return frame
    warn_of_no_interval(job, [metric for metric in metrics if ROW_COST in metric.reads()])
    intervals = interval_columns if confusion.review_threshold is None else review_intervals
    ends = partial(intervals, level=level, clustered=job.binding.unit is not None)
    all_rows, plain = confusion.all_rows, list(metrics)
    if all_rows is not None:
        plain = [metric for metric in metrics if not metric.reads_load]
        loads = [metric for metric in metrics if metric.is_load and not frame[LOADS[0]].has_nulls()]
        if loads:
            frame = frame.hstack(ends(all_rows, all_rows.frame(groups), loads))
        if mixed := [metric.name for metric in metrics if metric not in (*plain, *loads)]:
            warn_of_mixed(job, mixed)
            frame = frame.with_columns(pl.lit(None, pl.Float64).alias(n + end) for n in mixed for end in ENDS)
    if plain:
        frame = frame.hstack(ends(confusion, frame, plain))
    if job.binding.unit is not None:
        warn_of_thin(job, with_metrics(frame, metrics), [metric.name for metric in metrics])
    return frame


def curve_table(
    job: Job, metrics: Sequence[Metric], counts: Mapping[int, Counts], curves: Curves | Corners | None
) -> pl.DataFrame:
    """The keys, the metrics with any bounds, and the statistics that they are computed from."""
    of_sums, of_curve = statistics_of(metrics)
    sums = {bins: {name: s.sum(axis=1) for name, s in own.sums.items()} for bins, own in counts.items()}
    columns, groups = from_sums(of_sums, sums), counts[max(counts)].groups
    if curves and of_curve:
        columns |= from_curves(of_curve, curves, len(groups))
    table = with_metrics(groups.described().hstack(pl.DataFrame(columns)), metrics)
    bounded = [metric for metric in metrics if is_bounded(job, metric)]
    return (
        table.hstack(bound_columns(table, bounded, curves))
        if isinstance(curves, Curves) and bounded
        else table
    )


def curve_intervals(
    job: Job,
    table: pl.DataFrame,
    metrics: Sequence[Metric],
    counts: Counts,
    curves: Curves | None,
    level: Level,
) -> list[pl.Series]:
    """`NAME_low` and `NAME_high` for a `curve_table`, each by its metric's own method."""
    clustered, unknown = job.binding.unit is not None, np.full(table.height, np.nan)
    ends = {metric.name: (unknown, unknown) for metric in metrics}
    if curves and (areas := [metric for metric in metrics if metric.interval == "delong"]):
        ends |= delong_ends(table, areas, curves, level, clustered=clustered)
    if shares := [metric.name for metric in metrics if metric.interval == "wilson"]:
        by_class = {name: sums.sum(axis=2).transpose(2, 0, 1) for name, sums in counts.sums.items()}
        ends |= dict.fromkeys(shares, positive_share_ends(by_class, level, clustered=clustered))
    drawn = [metric for metric in metrics if metric.interval not in ("delong", "wilson")]
    warn_of_no_interval(job, drawn)
    if curves and drawn and job.binding.stored is None:
        ends |= drawn_ends(
            table, CurveDraws(curves, drawn, job.binding.rule, "unit" if clustered else None), level
        )
    return [
        end for metric in metrics for end in clipped_interval(metric, table[metric.name], *ends[metric.name])
    ]


def warn_of_no_interval(job: Job, metrics: Sequence[Metric]) -> None:
    """For the metrics whose spread stored counts do not keep."""
    if metrics and job.binding.stored is not None:
        names = listing(metric.name for metric in metrics)
        job.observer.warn(f"Intervals for {names} need the rows, so stored counts give none.")


def warn_of_mixed(job: Job, names: Sequence[str]) -> None:
    job.observer.warn(
        f"No interval for {listing(names)}: that rests both on the labelled rows and on the load of all "
        "rows, which are not resampled together."
    )


def warn_of_thin(job: Job, table: pl.DataFrame, names: Sequence[str], what: str = "interval") -> None:
    """Of the figures in these columns that have a value and no interval."""
    lacking = {name: column(name).is_not_null() & column(name + ENDS[0]).is_null() for name in names}
    if (
        not (names and job.warns_of_thin)
        or job.binding.stored
        or not len(rows := table.filter(pl.any_horizontal(lacking.values())))
    ):
        return
    named = (
        rows["metric"].unique(maintain_order=True)
        if what == "verdict"
        else [n for n, is_it in lacking.items() if len(rows.filter(is_it))]
    )
    where = f" in {groups_text(rows.unique(job.names, maintain_order=True), job.names)}" if job.names else ""
    kind = "units" if job.binding.unit else "rows"
    uneven = ", once their unequal sizes are allowed for" if job.binding.unit or job.weighted else ""
    job.observer.warn(
        f"No {what} for {listing(named)}{where}: the effective sample of a class that it rests on is under "
        f"{FEWEST_UNITS} independent {kind}{uneven}."
    )


def warn_of_default(
    job: Job, groups: Groups, passed: Array, flagged: Array, warn: Callable[[str], None] | None = None
) -> None:
    """Of the first of the `odd_defaults`. `warn` stands in for the observer's."""
    job.observer.used_default = True
    if finding := next(iter(odd_defaults(job, groups, passed, flagged).values()), None):
        (warn or job.observer.warn)(f"{finding[0].upper()}{finding[1:]}.")


def odd_defaults(job: Job, groups: Groups, passed: Array, flagged: Array) -> dict[str, str]:
    """By model, where the default threshold means nothing, as on a scale of 0 to 100. Arrays are by group."""
    models, numbers = groups.merged(job.by(()).over_classes().names)
    share = np.bincount(numbers, flagged) / np.maximum(np.bincount(numbers, flagged + passed), 1e-300)
    odd = ~models.described()[PROBABILITIES].to_numpy() & ((share > 0.9) | (share == 0))
    findings = {}
    for model in np.flatnonzero(odd).tolist():
        rows = {0: "no row", 1: "every row"}.get(share[model], f"{share[model]:.0%} of the rows")
        name = key_text(models.frame["model"][model]) if job.model else ""
        whose = f' of "{name}"' if job.model else ""
        findings[name] = (
            f"the scores{whose} are not probabilities, and the default threshold of 0.5 flags {rows}. "
            "Give --threshold"
        )
    return findings


def with_total_marks(job: Job, tables: Mapping[tuple[str, ...], pl.DataFrame]) -> pl.DataFrame:
    """One table from tables by different keys, with each model's totals after its segments."""
    marked = [
        table.with_columns(pl.lit(job.total_over(names), pl.String).alias(TOTAL_OVER))
        for names, table in tables.items()
    ]
    whole = pl.concat(marked, how="diagonal_relaxed")
    return whole.sort(key_order(whole["model"]), nulls_last=True, maintain_order=True) if job.model else whole


def differences(
    job: Job, pairs: PairedRows, metrics: Sequence[Metric], policy: Policy, level: Level
) -> dict[str, Difference]:
    """Each metric's difference from the baseline, by group."""
    found: dict[str, Difference] = {}
    if flagging := [metric for metric in metrics if metric.needs_threshold]:
        found |= at_a_threshold(pairs, job, flagging, threshold_spec(job, policy, flagging, level), level)
    for metric in (metric for metric in flagging if metric.merit):
        (cells,) = count_batches(pairs.rows, [CountSpec(policy)], job.binding.rule)
        hashes = "unit" if job.binding.unit else pairing_key(job)
        chosen = ChosenMetric(Curves(pairs.rows), metric, cells.sums["weight"][:, 0, 1].T, hashes)
        (found[metric.name],) = from_draws(pairs, [found[metric.name].value], chosen.deviations)
    if overall := [metric for metric in metrics if not metric.needs_threshold]:
        extras = {name: values for name, values in pairs.rows.data.extras.items() if name != FLAGGED}
        pairs.rows.data = replace(pairs.rows.data, extras=extras)  # The flags would only slow the sort.
        specs = curve_specs(job, overall, [])
        counts = dict(
            zip(specs, count_batches(pairs.rows, list(specs.values()), job.binding.rule), strict=True)
        )
        found |= over_all_thresholds(
            pairs, job, curve_table(job, overall, counts, Curves(pairs.rows)), overall, level
        )
    return found
