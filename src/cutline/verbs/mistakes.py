"""`mistakes`: the rows behind the numbers."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Unpack

import numpy as np
import polars as pl

from cutline.columns import PREDICTED
from cutline.engine.batches import ANSWER, IS_TOP
from cutline.engine.by_class import classes_of
from cutline.engine.curves.pairing import PairedRows, bytes_to_compare, pairing_key
from cutline.engine.mistakes import (
    BASELINE_SCORE,
    EXTRA_COST,
    KIND,
    Mistakes,
    worst_differences,
    worst_mistakes,
)
from cutline.engine.reading.fetching import fetch, source_schema
from cutline.engine.reading.scan import POSITION
from cutline.errors import ArgumentError
from cutline.evaluation.comparing import all_hashes, rows_to_compare
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.threshold import at_threshold
from cutline.options import Option, verb_without
from cutline.policies.policy import DEFAULT_POLICY, Policy
from cutline.verbs.options import Baseline, OneThreshold, Top, TopPer

MOST_MISTAKES = 100_000
_SOURCE = "source_"


@verb_without(totals="For the worst of all rows, leave `by=` out.")
def mistakes(
    predictions: Input,
    *,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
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
    bound, policy = at_threshold(bind(predictions, options), threshold, top, top_per, takes_review=True)
    plan = MistakeList.of(bound, limit, baseline)
    return deferred(bound, lambda evaluation: plan.table(evaluation, evaluation.policy), plan.schema, policy)


@dataclass(frozen=True)
class MistakeList:
    """Which mistakes are wanted, and their columns."""

    names: list[str]  # The keys of the groups.
    limit: int
    baseline: str | None
    schema: pl.Schema
    source: pl.Schema
    shown: dict[str, str]  # The name in the result of each of the source's columns, but for the keys.

    @classmethod
    def of(cls, predictions: BoundPredictions, limit: int, baseline: object = None) -> "MistakeList":
        predictions.needs_rows("mistakes")
        if not isinstance(limit, int | np.integer) or not 1 <= limit <= MOST_MISTAKES:
            raise ArgumentError(
                f"The number of mistakes is a whole one from 1 to {MOST_MISTAKES:,}, not {limit}."
            )
        if baseline is not None:
            predictions.keys.needs_models("--baseline")
            if pairing_key(predictions) is None:
                raise ArgumentError("--baseline needs --id here, to find each case in both models' rows.")
        binding, source = predictions, source_schema(predictions)
        is_plain = not (binding.wide or binding.many or predictions.recalibration) and isinstance(
            binding.scores[0].source, str
        )
        own: dict[str, Any] = {"outcome": pl.String, **({} if baseline is None else {"wrong": pl.String})}
        own |= {PREDICTED: pl.String} if _has_top_class(predictions) else {}
        own |= {} if binding.hard or (is_plain and baseline is None) else {"score": pl.Float64}
        own |= {} if binding.hard or baseline is None else {"baseline_score": pl.Float64}
        own |= {"extra_cost": pl.Float64} if binding.costs else {}
        lead = {
            name: dtype
            for name, dtype in predictions.schema(own).items()
            if name in (*predictions.keys.names, *own)
        }
        columns = [*(key.role for key in predictions.keys), *binding.scores[:1] * is_plain]
        names = [*predictions.keys.names, *["score"] * is_plain]
        known = {
            name
            for name, role in zip(names, columns, strict=True)
            if role and role.source == name and role.then is None
        }
        shown = {name: name for name in source if name not in known or name not in lead}
        for name in shown.keys() & lead.keys():
            while shown[name] in lead or shown[name] in source:
                shown[name] = _SOURCE + shown[name]
        schema = pl.Schema(lead | {new: source[name] for name, new in shown.items()})
        return cls(
            predictions.keys.names,
            int(limit),
            None if baseline is None else str(baseline),
            schema,
            source,
            shown,
        )

    def table(self, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        predictions, found = evaluation.predictions, self._found(evaluation.root, policy).rolled(self.names)
        rows, extras = found.rows, found.rows.extras
        keys = found.groups.keys[rows.group] if self.names else pl.DataFrame()
        own = {"outcome": pl.Series(["fp", "fn"]).gather(extras[KIND] % 2), "score": pl.Series(rows.score)}
        own["extra_cost"] = pl.Series(extras[EXTRA_COST])
        if self.baseline is not None:
            wrong = pl.when(pl.Series(extras[KIND] < 2)).then(pl.col("model").cast(pl.String))
            own["wrong"] = keys.select(wrong.otherwise(pl.lit(self.baseline))).to_series()
            own["baseline_score"] = pl.Series(extras[BASELINE_SCORE])
        if predictions.classes and _has_top_class(predictions):
            own[PREDICTED] = classes_of(predictions.classes.key).gather(extras.get(ANSWER, rows.group))
        source = fetch(predictions, extras[POSITION], self.source)
        taken = {*self.names, *self.shown.values()}
        columns = [values.alias(name) for name, values in own.items() if name not in taken]
        return pl.DataFrame([*keys, *columns, *(source[name].alias(new) for name, new in self.shown.items())])

    def _found(self, evaluation: Evaluation, policy: Policy) -> Mistakes:
        predictions = evaluation.predictions
        extras = [POSITION, *[IS_TOP] * policy.is_top_class, *[ANSWER] * _has_top_class(predictions)]
        if self.baseline is None:
            work = partial(worst_mistakes, policy, predictions.rule, predictions.prices, self.limit)
            (found,) = evaluation.reduce(work, extras)
            policy.check_models(found.groups.keys)
            predictions.observer.used_default |= policy is DEFAULT_POLICY and not predictions.hard
            return found
        evaluation.rows(*all_hashes(predictions), *extras, peak=bytes_to_compare)
        pairs = PairedRows.of(rows_to_compare(evaluation, policy), self.baseline)
        pairs.check_cases(
            predictions, policy, [number for number in range(len(pairs.models)) if number != pairs.baseline]
        )
        return worst_differences(pairs, policy, predictions.prices, self.limit)


def _has_top_class(predictions: BoundPredictions) -> bool:
    """Whether scores pick one of many classes, which no column of the source then names."""
    return predictions.classes is not None and not predictions.classes.multilabel and not predictions.hard
