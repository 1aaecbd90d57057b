"""The table of `backtest`: `choose` picks the thresholds on each window, and the gate judges each period."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from cutline.columns import BEST, CELLS, FINAL, KEPT, REVIEW_THRESHOLD, REVIEWED, UNLABELLED
from cutline.errors import plural
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.ranking import with_queue_cuts
from cutline.evaluation.tables import metric_table
from cutline.expressions.terms import column
from cutline.gate.judging import unmet
from cutline.metrics.record import Array
from cutline.policies.policy import Policy
from cutline.policies.positions import joined_by
from cutline.spelling import spell
from cutline.verbs.backtest.plan import BacktestPlan
from cutline.verbs.backtest.windows import History, Spans
from cutline.verbs.choose.alone import NO_ROWS
from cutline.verbs.choose.plan import ChoicePlan
from cutline.verbs.choose.tables import choice_table

_NO_LABELS = "the period has no labelled rows"


def backtest_table(evaluation: Evaluation, plan: BacktestPlan) -> pl.DataFrame:
    """The verb's result. `evaluation` is of `plan.to_read`."""
    history = History(evaluation, plan)
    keys = plan.predictions.keys.names
    if history.undated_rows:
        evaluation.predictions.observer.warn(
            f"Left out of the backtest: {plural(history.undated_rows, 'row')} with no time in "
            f'"{plan.period.name}".'
        )
    periods = history.evaluation(history.periods)
    groups = periods.groups().described()

    chosen = _choices(plan, _in_windows(plan, history))
    chosen = joined_by(groups[keys], chosen, keys, [*_cuts(plan), "unmet"])
    table = _judged(plan, periods, chosen)

    objective = plan.objective.name
    hindsight = _choices(
        plan, ((rows, plan.in_hindsight) for rows in _blocks(plan, history, history.periods))
    )
    hindsight = hindsight.with_columns(column(objective).alias(BEST + objective))
    table = joined_by(table, hindsight, keys, [BEST + objective])

    kept = _judged(plan, periods, _first_choices(plan, chosen))
    names = [*(metric.name for metric in plan.goal_metrics), "held"]
    table = table.hstack([kept[name].alias(KEPT + name) for name in names])
    return _with_finality(plan, evaluation, table)


def _cuts(plan: BacktestPlan) -> list[str]:
    """The thresholds that are chosen. Where a queue ends is not one of them."""
    has_pair = plan.policy.has_review and plan.policy.queue is None
    return ["threshold", REVIEW_THRESHOLD] if has_pair else ["threshold"]


def _blocks(
    plan: BacktestPlan, history: History, spans: Spans, kinds: Array | None = None
) -> Iterator[Evaluation]:
    """The rows of the spans, as many periods at a time as can be searched together."""
    has_rows = np.flatnonzero(history.has_rows(spans))
    if plan.ties_segments:
        kinds = np.arange(len(spans))
    elif kinds is None:
        kinds = np.zeros(len(spans))
    spans = spans[has_rows]
    for block in history.blocks(spans, kinds[has_rows]):
        yield history.evaluation(spans[block])


def _in_windows(plan: BacktestPlan, history: History) -> Iterator[tuple[Evaluation, ChoicePlan]]:
    """The rows of the windows, each with its goal. A limit on a count grows with the window's length."""
    if not plan.is_on_counts:
        yield from ((rows, plan.choice_on(1, 1)) for rows in _blocks(plan, history, history.windows))
        return
    for rows in _blocks(plan, history, history.windows, history.window_lengths):
        lengths = history.running_lengths(rows.groups().keys)
        for pair in np.unique(lengths, axis=0):
            yield rows.only((lengths == pair).all(axis=1)), plan.choice_on(*pair.tolist())


def _choices(plan: BacktestPlan, searches: Iterable[tuple[Evaluation, ChoicePlan]]) -> pl.DataFrame:
    """What `choose` gives on each of these rows."""
    types = {key.name: key.dtype for key in plan.predictions.keys}
    types |= dict.fromkeys([*_cuts(plan), plan.objective.name], pl.Float64()) | {"unmet": pl.String()}
    tables = [pl.DataFrame(schema=types)]
    for rows, choice_plan in searches:
        choice = choice_table(rows, choice_plan)
        tables.append(choice[[name for name in types if name in choice]])
    return pl.concat(tables, how="diagonal_relaxed")


def _first_choices(plan: BacktestPlan, chosen: pl.DataFrame) -> pl.DataFrame:
    """Each series' first thresholds, in every period from then on."""
    series = [column(name) for name in plan.predictions.keys.names if name != plan.period.name] or [pl.lit(0)]
    has_started = pl.col("threshold").is_not_null().cum_sum() > 0
    firsts = [
        pl.when(has_started).then(pl.col(name).drop_nulls().first()).over(series) for name in _cuts(plan)
    ]
    return chosen.with_columns(*firsts, unmet=pl.lit(None, pl.String))


def _judged(plan: BacktestPlan, periods: Evaluation, chosen: pl.DataFrame) -> pl.DataFrame:
    """Each period's figures at its thresholds, and whether the goal `held`. `chosen` has a row for each."""
    predictions = periods.predictions
    keys = predictions.keys.names
    cuts = chosen[[*keys, *_cuts(plan)]]
    policy = Policy(cuts, "The choice", predictions.rule, np.nan, queue=plan.policy.queue)
    if policy.queue is not None:
        policy = with_queue_cuts(periods, policy, predictions.observer)
    table = metric_table(periods, plan.choice.metrics, policy=policy)

    has_threshold = chosen["threshold"].is_not_null()
    counts = [name for name in (*CELLS, *REVIEWED) if name in table]
    has_labels = table.select(pl.sum_horizontal(counts) > 0).to_series()
    reasons = [unmet(plan.choice.goal.conditions, table)]
    if plan.choice.in_total is not None:
        reasons.append(_unmet_in_total(plan, table, has_threshold))
    broken = pl.concat_str(map(pl.lit, reasons), separator="; ", ignore_nulls=True).replace("", None)

    why_no_threshold = pl.lit(chosen["unmet"].fill_null(NO_ROWS))
    was_infeasible = why_no_threshold != NO_ROWS
    described = periods.groups().described().columns
    return table.with_columns(
        *(pl.when(has_threshold).then(column(name)) for name in table.columns if name not in described),
        held=pl.when(has_threshold & has_labels).then(broken.is_null()).when(was_infeasible).then(False),
        unmet=pl.when(was_infeasible)
        .then(pl.format("on the earlier rows, {}", why_no_threshold))
        .when(~has_threshold)
        .then(pl.lit("there are no earlier rows to choose on"))
        .when(~has_labels)
        .then(pl.lit(_NO_LABELS))
        .otherwise(broken),
    )


def _unmet_in_total(plan: BacktestPlan, table: pl.DataFrame, has_threshold: pl.Series) -> pl.Series:
    """For each row, why its model breaks the total condition in that period."""
    in_total = plan.choice.in_total
    assert in_total is not None
    period = plan.period.name
    keys = plan.predictions.keys
    names = [*keys.model_names, period]
    # Within one period, the segments are those that the condition is about.
    segments = plan.predictions.by([name for name in keys.names if name != period])
    verdicts = [table[names].clear().with_columns(unmet=pl.lit(None, pl.String))]
    for rows in table.filter(has_threshold).partition_by(period):
        models = in_total.model_counts(segments, rows)
        start = pl.lit(rows[period].head(1)).first().alias(period)
        models = models.with_columns(start, unmet=unmet([in_total.condition], models))
        verdicts.append(models[[*names, "unmet"]])
    verdict = joined_by(table[names], pl.concat(verdicts, how="vertical_relaxed"), names, ["unmet"])
    return verdict["unmet"] + " in total"


def _with_finality(plan: BacktestPlan, evaluation: Evaluation, table: pl.DataFrame) -> pl.DataFrame:
    """With a delay, whether every label of each period has had the time to come."""
    delay = evaluation.predictions.delay
    if delay is None:
        return table
    period = plan.period
    assert period.every is not None
    table = table.with_columns(delay.covers(column(period.name), period.dtype, period.every).alias(FINAL))
    provisional = table.filter(~pl.col(FINAL), pl.col("threshold").is_not_null(), pl.col(UNLABELLED) < 1)
    if delay.trusts_early_labels and len(provisional):
        evaluation.predictions.observer.warn(
            f"final is false for {plural(provisional[period.name].n_unique(), 'recent period')}, whose "
            f"labels are taken as they stand, and may still change. With {spell('--as-of')} those rows count "
            "as unlabelled."
        )
    return table
