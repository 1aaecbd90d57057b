"""`recalibrate`: a small table that turns scores into probabilities; and `recalibrated`, which applies it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Unpack

import numpy as np
import polars as pl

from cutline.columns import HOLDOUT, POSITIVE, PROBABILITIES
from cutline.engine.batches import Batch
from cutline.engine.positions import positions
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError, DataError, listing
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.evaluation.tables import metric_table
from cutline.expressions import Column
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import usual_curve_metrics
from cutline.inputs.opening import MOVING_BANDS, Input, bind
from cutline.inputs.options import Options
from cutline.inputs.saved import made_for
from cutline.metrics.record import Array
from cutline.options import Option, verb_without
from cutline.policies.policy import with_scale
from cutline.policies.recalibration import (
    FORMAT,
    METHODS,
    VERSION,
    Recalibration,
    Sigmoid,
    Steps,
    function_columns,
    functions_table,
    read_recalibration,
)
from cutline.sources.parts import Role
from cutline.sources.results import Saved
from cutline.stats.recalibration import fit_isotonic, fit_prior, fit_sigmoid
from cutline.verbs.holdout import bind_holdout, holdout_sides
from cutline.verbs.new_rows import SCORE, check_inputs, check_saved, from_rows
from cutline.verbs.prices import refuse_unused_costs
from cutline.wording import groups_text

_JUDGED_BY, _TIMES = ("brier", "ece"), ("_before", "_after")
FIGURES = ("rows", *(name + time for name in _JUDGED_BY for time in _TIMES))


@verb_without(
    totals="For one function over all segments, leave `by=` out.",
    recalibration="It starts from the model's own scores.",
)
def recalibrate(
    predictions: Input,
    *,
    method: Annotated[
        Literal["isotonic", "sigmoid", "prior"],
        Option("", "Any rising curve, an S-curve, or only the undoing of down-sampling.", choices=METHODS),
    ] = "isotonic",
    holdout: Annotated[
        Column | None,
        Option("SQL", "Fit to the rows that do not meet this condition, and try those that do."),
    ] = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """A small table that turns scores into probabilities.

    It has each model and segment's function, with its Brier score and ECE before and after. `isotonic` takes
    a row for each point of the curve. Any verb applies it as `recalibration`, and so does `recalibrated`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [0, 1, 0, 1], "score": [0.1, 0.2, 0.3, 0.4]})
    >>> cl.recalibrate(rows).select("score", "probability").collect().rows()
    [(0.1, 0.0), (0.2, 0.5), (0.3, 0.5), (0.4, 1.0)]
    """
    bound = bind(predictions, options)
    refuse_unused_costs(bound, options)
    bound.needs_scores("recalibrate")
    bound.needs_rows("recalibrate")
    refusals = {
        f'--method is one of {listing(METHODS)}, not "{method}".': method not in METHODS,
        f"recalibrate is for one score. {bound.classes and bound.classes.to_one_score}": bound.classes,
        "recalibrate starts from the model's own scores. Leave --recalibration out.": bound.recalibration,
        "--method prior needs the true share of positives: give --prevalence, or the rows' --weight.": (
            method == "prior" and not bound.weighted
        ),
        MOVING_BANDS: any(key.quantiles for key in bound.keys),
    }
    for message in (message for message, applies in refusals.items() if applies):
        raise ArgumentError(message)
    plan = _Fitting(method, bind_holdout(bound, holdout))
    return deferred(bound, plan.table, bound.schema(plan.columns(bound)))


def recalibrated(table: Saved, *, score: Column = "score", **keys: Column) -> pl.Expr:
    """Each row's score as a probability, by its model and segment's function; null where it has no score.

    Collecting raises `DataError` if a row's group is unseen, and `ArgumentError` if a column is absent.

    Args:
        table: A result of `recalibrate`, or the file to which it was saved.
        score: The new rows' scores.
        keys: Where to find a key that is not a column of its own name, as in `model=pl.lit("champion")`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [0, 1, 0, 1], "score": [0.1, 0.2, 0.3, 0.4]})
    >>> pl.DataFrame({"score": [0.25, 0.9]}).select(cl.recalibrated(cl.recalibrate(rows))).rows()
    [(0.5,), (1.0,)]
    """
    check_saved(table, "recalibrated", "recalibrate")
    saved = read_recalibration(table)
    check_inputs(saved, score, keys)
    applied = from_rows(saved, keys, {SCORE: score}, partial(_applied, saved), pl.Float64())
    # `flag` finds the first name in the expression's text, and so knows which recalibration this is.
    return applied.alias(with_scale("", saved.fingerprint)).alias("probability")


def _applied(saved: Recalibration, rows: pl.DataFrame) -> pl.Series:
    score = rows[SCORE].cast(pl.Float64).to_numpy()
    found = saved.apply(np.broadcast_to(saved.lookup(rows), score.shape), score)
    if (np.isnan(found) & ~np.isnan(score)).any():
        raise DataError(saved.outside())
    return pl.Series(found, nan_to_null=True)


@dataclass(frozen=True)
class _Fitting:
    method: str
    holdout: Role | None

    def columns(self, predictions: BoundPredictions) -> Schema:
        figures: dict[str, Any] = {name: pl.Int64 if name == "rows" else pl.Float64 for name in FIGURES}
        held = {HOLDOUT + name: dtype for name, dtype in figures.items() if self.holdout}
        notes = dict.fromkeys(made_for(predictions), pl.String)
        return {
            "method": pl.String,
            **figures,
            **held,
            **function_columns(self.method),
            **notes,
            VERSION: pl.Int64,
        }

    def table(self, evaluation: Evaluation) -> pl.DataFrame:
        fitting, held = holdout_sides(evaluation, self.holdout)
        fitting = _without_empty_groups(fitting)
        predictions, groups = fitting.predictions, fitting.groups().described()
        keys = groups[predictions.keys.names] if predictions.keys.names else pl.DataFrame(height=1)
        fit = Recalibration(keys, "The recalibration", self._functions(fitting, groups))
        table = groups.hstack(_figures(fitting, fit, np.arange(len(groups))))
        if held is not None:
            held_keys = held.groups().keys
            numbers = positions(held_keys, keys)
            if unseen := int(np.isnan(numbers).sum()):
                predictions.observer.warn(
                    f"Groups with rows only in the holdout get no function: {unseen:,} of them."
                )
            places = pl.Series(positions(keys, held_keys), nan_to_null=True)
            figures = _figures(held, fit, numbers).select(pl.all().gather(places.cast(pl.Int64)))
            table = table.hstack(figures.rename(lambda name: HOLDOUT + name))
        number, functions = functions_table(fit.functions)
        notes = {"method": self.method, **made_for(predictions), VERSION: FORMAT}
        return table[number].hstack(functions).with_columns(**{n: pl.lit(text) for n, text in notes.items()})

    def _functions(self, evaluation: Evaluation, groups: pl.DataFrame) -> Sequence[Steps | Sigmoid]:
        predictions, probabilities = evaluation.predictions, groups[PROBABILITIES].to_numpy()
        (counts,) = evaluation.sums(spec := CountSpec((), ("rows", "weight")))
        sampled, true = (counts.array(name, POSITIVE) for name in spec.summands)
        lacking = (sampled == 0).any(axis=1)
        where = (
            f" in {groups_text(groups.filter(lacking), predictions.keys.names)}"
            if predictions.keys.names and lacking.any()
            else ""
        )
        if self.method == "prior":
            if not probabilities.all():
                raise DataError("--method prior needs probabilities, and some scores lie outside [0, 1].")
            if lacking.any():
                raise DataError(f"--method prior needs rows of both classes, and there is only one{where}.")
            return fit_prior(sampled, true)
        if lacking.any():
            predictions.observer.warn(
                f"There is only one class{where}, so every score there gets one probability."
            )
        if self.method == "isotonic":
            return fit_isotonic(evaluation.curves())
        if any(evaluation.rows().map(lambda batch: np.abs(batch.score).max() > np.float64(1e100))):
            raise DataError("--method sigmoid needs finite scores of ordinary size. Use --method isotonic.")
        found = fit_sigmoid(evaluation.rows(), probabilities, sampled)
        if (falling := np.array([line.slope < -1e-9 for line in found])).any():
            where = (
                f" in {groups_text(groups.filter(falling), predictions.keys.names)}"
                if predictions.keys.names
                else ""
            )
            predictions.observer.warn(
                f"Higher scores mean fewer positives{where}, so the sigmoid reverses their order."
            )
        return found


def _without_empty_groups(evaluation: Evaluation) -> Evaluation:
    """Such as the newest week, none of whose labels has come."""
    predictions, groups = evaluation.predictions, evaluation.groups()
    if (is_empty := evaluation.rows().sizes() == 0).any():
        where = groups_text(groups.keys.filter(is_empty), predictions.keys.names)
        predictions.observer.warn(f"No row is left in {where}, so there is no function for it.")
    return evaluation.only(~is_empty)


def _figures(evaluation: Evaluation, fit: Recalibration, numbers: Array) -> pl.DataFrame:
    """The `FIGURES` of each group, given the number of its function. They mean nothing where that is NaN."""

    def convert(batch: Batch) -> Array:
        found = fit.apply(np.nan_to_num(numbers).astype(np.intp)[batch.group], batch.score)
        if (np.isnan(found) & ~np.isnan(numbers)[batch.group]).any():
            raise DataError(fit.outside())
        return np.nan_to_num(found)

    metrics = usual_curve_metrics().resolve(["rows", *_JUDGED_BY])
    evaluation.rows()
    tables = metric_table(evaluation, metrics), metric_table(evaluation.as_probabilities(convert), metrics)
    figures = {
        name + time: own[name] for name in _JUDGED_BY for time, own in zip(_TIMES, tables, strict=True)
    }
    return pl.DataFrame({"rows": tables[0]["rows"], **figures})
