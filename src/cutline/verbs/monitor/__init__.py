"""`monitor`: is the model still good, before the labels arrive?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeAlias, Unpack

import numpy as np
import polars as pl

from cutline.columns import (
    ESTIMATED,
    NO_LABEL_COLUMN,
    REFERENCE,
    ROW_COST,
    SCORE_SHIFT,
    TOTAL_OVER,
    UNLABELLED,
)
from cutline.engine.groups import key_order
from cutline.engine.reading.passes import quietly
from cutline.errors import ArgumentError, DataError, listing
from cutline.evaluation import Evaluation
from cutline.evaluation.lazy import deferred, evaluate
from cutline.evaluation.tables import warn_of_default, with_total_marks
from cutline.expressions import Columns, column
from cutline.metrics.record import Metric
from cutline.options import Option, verb
from cutline.sources.parts import Role
from cutline.spec.absent_labels import AbsentLabelError
from cutline.spec.job import Input, Job, make_job
from cutline.spec.options import OptionsWithCurves
from cutline.spec.reference import (
    Reference,
    is_condition,
    reference_condition,
    reference_job,
    with_reference_segments,
)
from cutline.spec.roles import all_of
from cutline.spec.threshold import at_threshold
from cutline.stats.draws import Level
from cutline.thresholds.parsing import Threshold
from cutline.thresholds.policy import DEFAULT_POLICY
from cutline.verbs.monitor.alerts import FALSE_ALARMS, FEWEST_PERIODS
from cutline.verbs.monitor.counting import count_both
from cutline.verbs.monitor.gate import GATE_COLUMNS, PeriodGate
from cutline.verbs.monitor.pairing import Pairing
from cutline.verbs.monitor.table import Watch
from cutline.verbs.monitor.tolerance import USUAL_TOLERANCE, Tolerance, Tolerances
from cutline.verbs.options import Interval, Metrics, OneThreshold
from cutline.wording import groups_text

_USUAL_METRICS = ("precision", "recall", "roc_auc")
_ALWAYS = ("rows", "flag_rate", "threshold")
_TAKEN = (*_ALWAYS, UNLABELLED, "mean_score", "psi", SCORE_SHIFT, "alert", *GATE_COLUMNS)
ReferenceOption: TypeAlias = Annotated[
    Reference | None,
    Option(
        "SQL|SOURCE",
        "What periods are set beside: a condition on the rows, or another source such as the test set.",
        repeats=True,
    ),
]
ToleranceOption: TypeAlias = Annotated[
    Tolerances | None,
    Option(
        "CHANGE",
        f"The least change that raises an alert: 0.05, 10%, or NAME=CHANGE. Default: {USUAL_TOLERANCE}.",
        repeats=True,
    ),
]


@verb
def monitor(
    predictions: Input,
    *,
    reference: ReferenceOption = None,
    threshold: OneThreshold = None,
    metrics: Metrics = None,
    interval: Interval = None,
    tolerance: ToleranceOption = None,
    require: Annotated[
        Columns | None, Option("SQL", 'Conditions on the result, such as "alert IS NULL".', repeats=True)
    ] = None,
    latest: Annotated[int | None, Option("N", "Keep only the last N periods.", int)] = None,
    **options: Unpack[OptionsWithCurves],
) -> pl.LazyFrame:
    """Drift, estimated metrics and alerts for each period, with or without labels.

    One row for each model, segment and period of `time`. `psi` and `score_shift` say how far the scores have
    moved from the reference. `estimated_NAME` is what to expect if the reference's calibration still holds,
    `NAME` is measured on the labels that have come, and `alert` says in words what moved.

    With `require` the result gains `passed` and `unmet`, and the command exits with 1 if any row fails.

    >>> import datetime, polars as pl, cutline as cl
    >>> test_set = pl.DataFrame({"label": [1, 0, 0, 0, 1, 1, 1, 0], "score": [0.2] * 4 + [0.8] * 4})
    >>> tonight = pl.DataFrame({"day": datetime.date(2025, 3, 3), "score": [0.2, 0.2, 0.2, 0.8]})
    >>> result = cl.monitor(tonight, time="day", reference=pl.concat([test_set] * 5), label="")
    >>> result.select("flag_rate", "estimated_recall", "reference_recall").collect().row(0)
    (0.25, 0.5, 0.75)
    """
    job = monitor_job(predictions, reference, threshold, options)
    plan = Monitor.of(job, reference, predictions, options, metrics, Level.of(interval), tolerance)
    if latest is not None and (not isinstance(latest, int | np.integer) or latest < 1):
        raise ArgumentError(f"--latest is a number of periods, 1 or more, not {latest}.")
    columns = plan.watch.columns(job)
    gate = PeriodGate.of(job, require, columns)
    schema = job.schema({**columns, **(GATE_COLUMNS if gate.conditions else {})})
    return deferred(
        job, lambda rows: gate.judged(_latest(rows.job, plan.table(rows), latest), job.names), schema
    )


def monitor_job(
    predictions: Input, reference: Reference | None, threshold: Threshold | None, options: Mapping[str, Any]
) -> Job:
    try:
        job = make_job(predictions, options, needs_labels=False)
    except AbsentLabelError:  # The reference may have it.
        if reference is None or is_condition(reference):
            raise
        job = make_job(predictions, {**options, "label": NO_LABEL_COLUMN}, needs_labels=False)
    return at_threshold(job, threshold)


@dataclass(frozen=True)
class Monitor:
    """A reference, and what is worked out beside it."""

    reference: Role | Job  # A condition on the rows, or another source.
    watch: Watch

    @classmethod
    def of(
        cls,
        job: Job,
        reference: Reference | None,
        source: Input,
        options: Mapping[str, Any],
        metrics: Columns | None,
        level: Level | None,
        tolerance: Tolerances | None,
    ) -> "Monitor":
        _check(job)
        if reference is None:
            raise ArgumentError(
                "monitor needs --reference: a condition such as \"day < '2025-02-01'\", or a source such as "
                "the test set."
            )
        asked = _metrics(job, metrics)
        watch = Watch(
            asked, level, Tolerance.of(tolerance, [SCORE_SHIFT, "flag_rate", *(m.name for m in asked)])
        )
        if untested := [m.name for m in asked if m not in watch.tested]:
            job.observer.warn(
                f"No alert is raised on {listing(untested)}, and no such estimate gets an interval: counts "
                "do not show how much of a change is noise."
            )
        if is_condition(reference):
            job.warn_of_no_label_column()
            return cls(reference_condition(job, reference), watch)
        other = reference_job(job, reference, source, options)
        _check_rows(other)
        other.warn_of_no_label_column()
        return cls(other, watch)

    def table(self, evaluation: Evaluation) -> pl.DataFrame:
        """For an evaluation of the job that this was made for."""
        job = _keeping_unlabelled(evaluation.job)
        assert job.period is not None
        segments = [key for key in job.segments if key is not job.period]
        periods = Evaluation(replace(job, segments=(*segments, job.period)))
        if isinstance(self.reference, Job):
            other = _keeping_unlabelled(with_reference_segments(self.reference, job))
            return evaluate(other, lambda reference: self._table(job, periods, reference))
        where = all_of([self.reference, *filter(None, [job.binding.where])])
        other = replace(quietly(job), segments=tuple(segments), binding=replace(job.binding, where=where))
        try:
            return self._table(job, periods, Evaluation(other))
        except DataError as error:
            if "no rows that meet --reference to evaluate." not in error.args[0]:
                raise
        among = " among those that --where keeps" if job.binding.where else ""
        raise DataError(
            f"The reference is empty: no row of {job.binding.table.name}{among} meets --reference "
            f'"{self.reference.name}". Widen it, or give another source. A date needs quotes.'
        )

    def _table(self, job: Job, periods: Evaluation, reference: Evaluation) -> pl.DataFrame:
        now, then = count_both(periods, reference)
        if isinstance(self.reference, Role) and then.rows == now.rows:
            job.observer.warn(
                "Every row meets --reference, so the periods are only set beside their own sum."
            )
        *segments, period = (key.name for key in periods.job.segments)
        job.policy.check_models(now.counts.groups.keys)
        singles = [[name] for name in segments] if len(segments) > 1 else []
        pairings = [
            Pairing(
                now.by([*job.by(()).names, *names, period]), then.by([*reference.job.by(()).names, *names])
            )
            for names in [segments, *([*singles, []] if job.totals else [])]
        ]
        series = sum(int(np.count_nonzero(~own.follows)) for own in pairings)
        chance = FALSE_ALARMS / series / max(now.counts.groups.keys[period].n_unique(), FEWEST_PERIODS)
        tables = {}
        for pairing in pairings:
            names = [name for name in job.names if name in pairing.periods.counts.groups.names]
            table = self.watch.table(pairing, chance)
            if job.policy is DEFAULT_POLICY and not job.binding.hard and pairing is pairings[0]:
                flagged = (table["rows"] * table["flag_rate"]).to_numpy()
                warn_of_default(job, now.counts.groups, table["rows"].to_numpy() - flagged, flagged)
            order = [way for name in names for way in key_order(table[name])]
            tables[tuple(names)] = table.sort(order, nulls_last=True)
        return with_total_marks(job, tables) if job.totals else tables[tuple(job.names)]


def _check(job: Job) -> None:
    if job.period is None:
        raise ArgumentError("monitor needs --time, the column that holds the dates, and perhaps --every 1w.")
    _check_rows(job)
    if job.binding.true_prevalence is not None:
        raise ArgumentError(
            "monitor cannot apply --prevalence, which weights rows by labels that may not have come. Give "
            "each row its --weight. If only the test set was sampled, count it with --prevalence and give "
            "those counts as --reference."
        )
    if job.period.name in job.policy.names:
        raise ArgumentError(
            f"{job.policy.origin} has a threshold for each period, and so none for the reference."
        )
    if job.totals and len(job.segments) == 1:
        raise ArgumentError("In monitor, --totals adds up the segments of each period. Give --by or --bands.")
    if job.totals and set(job.policy.names) - {"model"}:
        raise ArgumentError(
            "monitor cannot add up segments that have their own thresholds. Leave --totals out."
        )


def _check_rows(job: Job) -> None:
    if job.classes:
        raise ArgumentError(
            f"monitor follows one score. {job.classes.to_one_score}"
            + " Count them that way too." * bool(job.binding.stored)
        )
    if job.binding.unit is not None:
        raise ArgumentError(
            "monitor cannot allow for --unit: its tests take rows to be independent. Leave it out, and raise "
            "--tolerance if a few units have many rows."
        )


def _metrics(job: Job, asked: Columns | None) -> list[Metric]:
    catalog = job.two_class_metrics
    usual = tuple(name for name in _USUAL_METRICS if name in catalog.entries)
    metrics = [m for m in replace(catalog, defaults=usual).resolve(asked) if m.term or m.name not in _ALWAYS]
    for metric in (metric for metric in metrics if ROW_COST in metric.reads()):
        raise ArgumentError(
            f"monitor cannot estimate {metric.name} from costs that are columns. Give numbers."
        )
    for name in (m.name for m in metrics if m.name in _TAKEN or m.name.startswith((ESTIMATED, REFERENCE))):
        raise ArgumentError(f'--metrics gives the name "{name}" to something else. Choose another name.')
    job.reserve(metrics)
    return metrics


def _keeping_unlabelled(job: Job) -> Job:
    """Under `--prevalence` a row with no label has no weight. No cost column is read."""
    return replace(
        job, keeps_unlabelled=job.binding.prevalence is None, binding=replace(job.binding, costs={})
    )


def _latest(job: Job, table: pl.DataFrame, periods: int | None) -> pl.DataFrame:
    """The last periods of the whole table. What has no rows in them would otherwise vanish unnoticed."""
    if periods is None:
        return table
    assert job.period is not None
    starts = table[job.period.name].drop_nulls().unique().sort().tail(periods)
    if starts.is_empty():
        raise DataError(f'--latest needs dates, and no row has one in "{job.period.name}".')
    kept = table.filter(column(job.period.name) >= starts.first())
    if names := [name for name in job.names if name != job.period.name]:
        own = table.filter(pl.col(TOTAL_OVER).is_null()) if job.totals else table
        gone = own.join(kept, list(map(column, names)), "anti", nulls_equal=True, maintain_order="left")
        if len(gone := gone.unique(list(map(column, names)), maintain_order=True)):
            job.observer.warn(f"There are no rows for {groups_text(gone, names)} since {starts.first()!s}.")
    return kept
