"""`mistakes`: the rows behind the numbers."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Unpack

import numpy as np
import polars as pl

from cutline.columns import PREDICTED
from cutline.engine.batches import ANSWER, IS_TOP
from cutline.engine.by_class import classes_of
from cutline.engine.curves.pairing import pairing_key
from cutline.engine.mistakes import (
    BASELINE_SCORE,
    EXTRA_COST,
    IS_BASELINES,
    IS_MISS,
    KIND,
    Mistakes,
    worst_differences,
    worst_mistakes,
)
from cutline.engine.reading.passes import fetch, source_schema
from cutline.engine.reading.scan import POSITION
from cutline.errors import ArgumentError
from cutline.evaluation.comparing import all_hashes, rows_to_compare
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.threshold import at_threshold
from cutline.options import Option, verb_without
from cutline.policies.grids import turned
from cutline.policies.policy import DEFAULT_POLICY, Policy
from cutline.spelling import spell
from cutline.verbs.options import Baseline, OneThreshold, ReviewTop, Top, TopPer

MOST_MISTAKES = 100_000
_SOURCE_PREFIX = "source_"  # For a column of the source that is named like one of the result's own.


@verb_without(totals="For the worst of all rows, leave `by=` out.")
def mistakes(
    predictions: Input,
    *,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    review_top: ReviewTop = None,
    limit: Annotated[
        int, Option("N", "The most rows of each outcome, for each model and segment.", int)
    ] = 20,
    baseline: Baseline = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """The worst false alarms and misses, with the source's own columns.

    They go by `extra_cost` where costs are columns, and otherwise by how wrong the score is. `outcome` is
    `fp` or `fn`. With a `baseline`, these are the cases in which just one of the two models is `wrong`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"id": [*"abcd"], "label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.mistakes(rows).select("outcome", "id").collect().rows()
    [('fp', 'c'), ('fn', 'b')]
    """
    bound = bind(predictions, options, threshold=threshold)
    bound, policy = at_threshold(bound, threshold, top, top_per, review_top=review_top, takes_review=True)
    plan = MistakeList.of(bound, limit, baseline)
    return deferred(bound, lambda evaluation: plan.table(evaluation, evaluation.policy), plan.schema, policy)


@dataclass(frozen=True)
class MistakeList:
    """Which mistakes are wanted, and their columns."""

    key_names: list[str]
    limit: int
    baseline: str | None
    schema: pl.Schema  # The result's.
    source_schema: pl.Schema
    shown_as: dict[str, str]  # The result's name for each of the source's columns that it shows.

    @classmethod
    def of(cls, predictions: BoundPredictions, limit: int, baseline: object = None) -> "MistakeList":
        """From the verb's arguments. Refuses those that cannot serve."""
        predictions.needs_rows("mistakes")
        if not isinstance(limit, int | np.integer) or not 1 <= limit <= MOST_MISTAKES:
            raise ArgumentError(
                f"The number of mistakes is a whole one from 1 to {MOST_MISTAKES:,}, not {limit}."
            )
        if baseline is not None:
            predictions.keys.needs_models(spell("--baseline"))
            if pairing_key(predictions) is None:
                raise ArgumentError(
                    f"{spell('--baseline')} needs {spell('--id')} here, to find each case in both models' "
                    "rows."
                )
        source = source_schema(predictions)
        key_names = predictions.keys.names
        figures = _figure_columns(predictions, has_baseline=baseline is not None)
        types = predictions.schema(figures)
        leading = {name: types[name] for name in (*key_names, *figures)}
        shown_as = source_names(predictions, source, leading)
        schema = pl.Schema(leading | {new_name: source[name] for name, new_name in shown_as.items()})
        baseline_name = None if baseline is None else str(baseline)
        return cls(key_names, int(limit), baseline_name, schema, source, shown_as)

    def table(self, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        """The mistakes are found in one pass, and the source's columns are then fetched for just those."""
        predictions = evaluation.predictions
        worst = self._find(evaluation.root, policy).by(self.key_names)
        rows = worst.rows
        kind = rows.extras[KIND]
        keys = worst.groups.keys[rows.group] if self.key_names else pl.DataFrame()
        figures = {
            "outcome": pl.Series(["fp", "fn"]).gather(kind & IS_MISS),
            "score": pl.Series(turned(rows.score, predictions.rule)),
            "extra_cost": pl.Series(rows.extras[EXTRA_COST]),
        }
        if self.baseline is not None:
            is_baselines = pl.Series((kind & IS_BASELINES) != 0)
            wrong = (
                pl.when(is_baselines).then(pl.lit(self.baseline)).otherwise(pl.col("model").cast(pl.String))
            )
            figures["wrong"] = keys.select(wrong).to_series()
            figures["baseline_score"] = pl.Series(turned(rows.extras[BASELINE_SCORE], predictions.rule))
        if predictions.answer_key is not None:
            answers = rows.extras.get(ANSWER, rows.group)  # Absent only if there is no row.
            figures[PREDICTED] = classes_of(predictions.answer_key).gather(answers)

        source = fetch(predictions, rows.extras[POSITION], self.source_schema)
        source_columns = [source[name].alias(new_name) for name, new_name in self.shown_as.items()]
        taken = {*self.key_names, *self.shown_as.values()}
        figure_columns = [values.alias(name) for name, values in figures.items() if name not in taken]
        return pl.DataFrame([*keys, *figure_columns, *source_columns])

    def _find(self, evaluation: Evaluation, policy: Policy) -> Mistakes:
        predictions = evaluation.predictions
        extras = [POSITION]
        if policy.is_top_class:
            extras.append(IS_TOP)
        if predictions.answer_key is not None:
            extras.append(ANSWER)

        if self.baseline is None:
            find = partial(worst_mistakes, policy, predictions.rule, predictions.prices, self.limit)
            (worst,) = evaluation.reduce(find, extras)
            policy.check_models(worst.groups.keys)
            if policy is DEFAULT_POLICY:
                predictions.observer.used_default = True
            return worst

        # The rows to compare keep the extras that they were first read with.
        evaluation.rows(*all_hashes(predictions), *extras)
        pairs = rows_to_compare(evaluation, policy, self.baseline)
        other_models = [number for number in range(len(pairs.models)) if number != pairs.baseline]
        pairs.check_cases(predictions, policy, other_models)
        return worst_differences(pairs, policy, predictions.prices, self.limit)


def _figure_columns(predictions: BoundPredictions, *, has_baseline: bool) -> Schema:
    """The columns between the keys and the source's own."""
    columns: dict[str, Any] = {"outcome": pl.String}
    if has_baseline:
        columns["wrong"] = pl.String
    if predictions.answer_key is not None:
        columns[PREDICTED] = pl.String
    if not predictions.hard:
        if has_baseline or not _is_score_in_source(predictions):
            columns["score"] = pl.Float64
        if has_baseline:
            columns["baseline_score"] = pl.Float64
    if predictions.costs:
        columns["extra_cost"] = pl.Float64
    return columns


def source_names(predictions: BoundPredictions, source: pl.Schema, leading: Schema) -> dict[str, str]:
    """The result's name for each of the source's columns, but for those that lead it already."""
    roles = {key.name: key.role for key in predictions.keys}
    if _is_score_in_source(predictions):
        roles["score"] = predictions.scores[0]
    if predictions.weight is not None and predictions.true_prevalence is None:
        roles.setdefault("weight", predictions.weight)
    unchanged = {name for name, role in roles.items() if role and role.source == name and role.then is None}
    names = {}
    for name in source:
        if name not in leading:
            names[name] = name
        elif name not in unchanged:
            new_name = _SOURCE_PREFIX + name
            while new_name in leading or new_name in source:
                new_name = _SOURCE_PREFIX + new_name
            names[name] = new_name
    return names


def _is_score_in_source(predictions: BoundPredictions) -> bool:
    """Whether one of the source's columns shows the score of each mistake as it was used."""
    if predictions.wide or predictions.many or predictions.recalibration or predictions.ranks_by_saving:
        return False
    return isinstance(predictions.scores[0].source, str)
