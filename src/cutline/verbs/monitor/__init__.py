"""`monitor`: is the model still good, before the labels arrive?"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, TypeAlias, Unpack

import numpy as np
import polars as pl

from cutline.columns import NO_LABEL_COLUMN
from cutline.errors import ArgumentError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.expressions import Columns
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import OptionsWithCurves
from cutline.inputs.reference import Reference, is_condition
from cutline.inputs.roles import AbsentLabelError
from cutline.inputs.threshold import at_threshold
from cutline.options import Option, verb
from cutline.policies.parsing import Threshold, choice_in
from cutline.spelling import spell
from cutline.stats.inference import Level, refuse_exact
from cutline.verbs.monitor.alerts import USUAL_TOLERANCE, Tolerances
from cutline.verbs.monitor.gate import GATE_COLUMNS, PeriodGate
from cutline.verbs.monitor.plan import Monitor
from cutline.verbs.options import Interval, IntervalMethod, Metrics, OneThreshold, refuse_unused_costs

ReferenceOption: TypeAlias = Annotated[
    Reference | None,
    Option(
        "SQL|SOURCE",
        "What periods are compared with: a condition on the rows, or another source such as the test set.",
        repeats=True,
    ),
]
ToleranceOption: TypeAlias = Annotated[
    Tolerances | None,
    Option(
        "CHANGE",
        f"The least change that raises an alert: 0.05, 10%, or NAME=CHANGE. Default: {USUAL_TOLERANCE}, "
        "and less for a rate near 0 or 1.",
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
    interval_method: IntervalMethod = None,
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
    `NAME` is measured on the labels that have come, and `alert` says what moved or is missing.

    With `classes` there is a row for each class too. Its `flag_rate` is its share of the predicted classes.

    With `require` the result gains `passed`, `unmet`, and for a row that could not be judged `why_failed`.
    The command then exits with 1 if any row fails.

    >>> import datetime, polars as pl, cutline as cl
    >>> test_set = pl.DataFrame({"label": [1, 0, 0, 0, 1, 1, 1, 0], "score": [0.2] * 4 + [0.8] * 4})
    >>> tonight = pl.DataFrame({"day": datetime.date(2025, 3, 3), "score": [0.2, 0.2, 0.2, 0.8]})
    >>> result = cl.monitor(tonight, time="day", reference=pl.concat([test_set] * 5), label="")
    >>> result.select("flag_rate", "estimated_recall", "reference_recall").collect().row(0)
    (0.25, 0.5, 0.75)
    """
    table, _ = _plan(
        predictions,
        reference=reference,
        threshold=threshold,
        metrics=metrics,
        interval=interval,
        interval_method=interval_method,
        tolerance=tolerance,
        require=require,
        latest=latest,
        **options,
    )
    return table


def monitor_with_cases(predictions: Input, **arguments: Any) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The result of `monitor`, and a table like that of `check` with a row for each group and condition.

    The arguments are those of `monitor`, and must include `require`.
    """
    lazy_table, cases_of = _plan(predictions, **arguments)
    table = lazy_table.collect()
    return table, cases_of(table)


def _plan(
    source: Input,
    *,
    reference: Reference | None = None,
    threshold: Threshold | None = None,
    metrics: Metrics = None,
    interval: Interval = None,
    interval_method: IntervalMethod = None,
    tolerance: Tolerances | None = None,
    require: Columns | None = None,
    latest: int | None = None,
    **options: Any,
) -> tuple[pl.LazyFrame, Callable[[pl.DataFrame], pl.DataFrame]]:
    """The deferred result, and the function that turns it into a row for each group and condition."""
    predictions, policy = at_threshold(_bind_periods(source, reference, threshold, options), threshold)
    if interval_method == "exact":
        refuse_exact("the estimates of monitor")
    level = Level.of(interval, interval_method)
    plan = Monitor.of(predictions, policy, reference, source, options, metrics, level, tolerance)
    refuse_unused_costs(predictions, options, plan.watch.metrics, "ask for the metric cost")
    if latest is not None and (not isinstance(latest, int | np.integer) or latest < 1):
        raise ArgumentError(f"{spell('--latest')} is a number of periods, 1 or more, not {latest}.")

    columns = dict(plan.watch.columns(predictions))
    gate = PeriodGate.of(predictions, require, columns)
    if gate.allows_unscored:
        columns["unscored"] = pl.Float64
    if gate.conditions:
        plan = plan.with_gate(predictions, gate)
        columns.update(GATE_COLUMNS)
    keys = predictions.keys.names

    def compute(evaluation: Evaluation) -> pl.DataFrame:
        return gate.judged(plan.table(evaluation, latest), keys)

    return deferred(predictions, compute, predictions.schema(columns), policy), partial(gate.cases, keys=keys)


def _bind_periods(
    source: Input, reference: Reference | None, threshold: Threshold | None, options: Mapping[str, Any]
) -> BoundPredictions:
    """The periods' rows, which need no label column if another source is the reference."""
    choice = choice_in(threshold)
    try:
        return bind(source, options, threshold=choice, needs_labels=False)
    except AbsentLabelError:
        if reference is None or is_condition(reference):
            raise
        return bind(source, {**options, "label": NO_LABEL_COLUMN}, threshold=choice, needs_labels=False)
