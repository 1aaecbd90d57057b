"""Scores as probabilities: `calibration` shows how well they serve, and `recalibrate` mends them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Unpack

import numpy as np
import polars as pl

from cutline.columns import BIN, HOLDOUT, POSITIVE, PROBABILITIES, working
from cutline.engine.batches import Batch
from cutline.engine.curves.cuts import count_by_quantile
from cutline.engine.sums import BUCKET, POSITIVE_ROWS, CountSpec, Sums
from cutline.errors import ArgumentError, DataError, listing
from cutline.evaluation.cautions import check_method, note_methods
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.evaluation.schema import count_type, needs_even_bins, with_ends
from cutline.evaluation.tables import metric_table
from cutline.evaluation.temperature import fit_temperatures, through
from cutline.expressions import Column
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import all_metrics, usual_curve_metrics
from cutline.inputs.opening import MOVING_BANDS, Input, bind
from cutline.inputs.options import Options
from cutline.inputs.recording import made_for
from cutline.metrics.curve import number_of_bins
from cutline.metrics.record import Array, Metric, ratio
from cutline.options import Option, verb, verb_without
from cutline.policies.grids import Quantiles, even_edges, is_downward, parse_grid, turned_grid
from cutline.policies.positions import positions
from cutline.policies.recalibration import (
    FORMAT,
    METHODS,
    TEMPERATURE,
    VERSION,
    Recalibration,
    Sigmoid,
    Steps,
    function_columns,
    functions_table,
)
from cutline.sources.roles import Role
from cutline.spelling import spell
from cutline.stats.inference import USUAL_LEVEL, Level, clipped_interval
from cutline.stats.recalibration import fit_isotonic, fit_prior, fit_sigmoid
from cutline.stats.threshold_intervals import positive_share_ends
from cutline.verbs.holdout import bind_holdout, holdout_sides
from cutline.verbs.options import Interval, IntervalMethod, refuse_unused_costs
from cutline.wording import groups_text

# The columns of `recalibrate` that say how well a function does.
FIGURES = ("rows", "brier_before", "brier_after", "ece_before", "ece_after")

_WEIGHT = working("weight")
_MEAN_SCORE = working("mean")
_OBSERVED_RATE = Metric(
    "observed_rate", ratio(pl.col("positives"), pl.col(_WEIGHT)), range=(0, 1), interval="wilson"
)
_LARGEST_SIGMOID_SCORE = np.float64(1e100)  # A Float64, so that Float32 scores are compared as such.


@verb
def calibration(
    predictions: Input,
    *,
    bins: Annotated[int | str, Option("SPEC", "A number of even bins from 0 to 1, or quantiles:N.")] = 10,
    interval: Interval = USUAL_LEVEL,
    interval_method: IntervalMethod = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """Mean score against observed rate, bin by bin.

    One row for each model, segment and bin that has rows. Bins at quantiles have equal weight in each group.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 1, 0], "score": [0.875, 0.375, 0.625, 0.125]})
    >>> cl.calibration(rows, bins=2).select("mean_score", "observed_rate").collect().rows()
    [(0.25, 0.5), (0.75, 1.0)]
    """
    bound = bind(predictions, options)
    refuse_unused_costs(bound, options)
    plan = Calibration.of(bound, bins, Level.usual(interval, interval_method))
    schema = bound.schema(plan.columns(bound))
    return deferred(bound, lambda evaluation: evaluation.with_totals(plan.table), schema)


def are_quantiles(bins: object) -> bool:
    """Whether `--bins` asks for bins of equal weight."""
    return str(bins).strip().lower().startswith("quantiles")


@dataclass(frozen=True)
class Calibration:
    """The bins that `calibration` is to give."""

    bins: int
    by_quantile: bool
    level: Level

    @classmethod
    def of(cls, predictions: BoundPredictions, bins: int | str, level: Level) -> "Calibration":
        """From the verb's arguments. Refuses those that cannot serve."""
        predictions.needs_scores("calibration")
        _refuse_rank(predictions, "calibration")
        check_method(predictions, [_OBSERVED_RATE], level)
        grid = parse_grid(str(bins), "--bins") if are_quantiles(bins) else None
        if isinstance(grid, Quantiles):
            return cls(number_of_bins(grid.count), by_quantile=True, level=level)
        bin_count = number_of_bins(bins)
        needs_even_bins(predictions, bin_count)
        return cls(bin_count, by_quantile=False, level=level)

    def columns(self, predictions: BoundPredictions) -> Schema:
        """The result's columns after its keys."""
        return {
            "bin": pl.Int64,
            "score_from": pl.Float64,
            "score_to": pl.Float64,
            "rows": pl.Int64,
            "positives": count_type(predictions, predictions.default_policy),
            "mean_score": pl.Float64,
            **with_ends({_OBSERVED_RATE.name: pl.Float64}, self.level),
        }

    def table(self, evaluation: Evaluation) -> pl.DataFrame:
        """A row for each group and bin that has rows."""
        note_methods(evaluation.predictions, [_OBSERVED_RATE], self.level)
        predictions = evaluation.predictions
        summands = ("weight", "weight_squared", "rows", "score")
        is_turned = is_downward(predictions.rule)
        edges = turned_grid(even_edges(self.bins), predictions.rule)
        spec = CountSpec(edges, summands, "unit" if predictions.unit else None)
        if self.by_quantile:
            curves = evaluation.curves(("weight",), "unit")
            sums, lowest, highest = count_by_quantile(curves, spec, predictions.rule)
            if is_turned:
                group, bin_number = np.nonzero(sums.array("rows", BIN))
                highest, lowest = 0 - np.array([lowest, highest])[:, np.lexsort([-bin_number, group])]
            return self._bin_table(sums, is_turned).with_columns(score_from=lowest, score_to=highest)

        (sums,) = evaluation.sums(spec)
        table = self._bin_table(sums, is_turned)
        if table[PROBABILITIES].all():
            return table
        scores = "Scores outside [0, 1]"
        if predictions.many:
            scores = "Scores that do not add up to 1 or lie outside [0, 1]"
        elif is_turned:
            scores = f"Scores under {spell('--rule', predictions.rule)}"
        predictions.observer.warn(
            f"{scores} are no probabilities, so their model has no mean_score, and its first "
            f"and last bins are open-ended. {spell('--bins', 'quantiles:10')} suits such scores."
        )
        improbable = ~pl.col(PROBABILITIES)
        return table.with_columns(
            score_from=pl.when(improbable, score_from=0).then(-np.inf).otherwise("score_from"),
            score_to=pl.when(improbable, score_to=1).then(np.inf).otherwise("score_to"),
        )

    def _bin_table(self, sums: Sums, is_turned: bool) -> pl.DataFrame:
        """By rising score, with the edges of even bins."""
        rising = slice(None, None, -1 if is_turned else 1)
        group, bin_number = np.nonzero(sums.array("rows", BIN)[:, rising])
        by_class = {}  # Each summand as classes × the table's rows × buckets.
        for summand in sums.spec.summands:
            values = sums.array(summand, BIN, BUCKET, POSITIVE)[:, rising][group, bin_number]
            by_class[summand] = values.transpose(2, 0, 1)
        totals = {summand: values.sum(axis=(0, 2)) for summand, values in by_class.items()}
        edges = np.array([0, *even_edges(self.bins), 1], np.float64)
        table = sums.groups.described()[group].with_columns(
            pl.Series(_WEIGHT, totals["weight"]),
            pl.Series(_MEAN_SCORE, totals["score"] / totals["weight"]),
            bin=bin_number + 1,
            score_from=edges[bin_number],
            score_to=edges[bin_number + 1],
            rows=totals["rows"],
            positives=by_class["weight"][POSITIVE_ROWS].sum(axis=1),
        )
        table = table.with_columns(
            observed_rate=_OBSERVED_RATE.expr, mean_score=pl.when(PROBABILITIES).then(_MEAN_SCORE)
        )
        ends = positive_share_ends(by_class, self.level, clustered=sums.spec.buckets is not None)
        return table.hstack(clipped_interval(_OBSERVED_RATE, table[_OBSERVED_RATE.name], *ends))


@verb_without(
    totals="For one function over all segments, leave `by=` out.",
    recalibration="It starts from the model's own scores.",
)
def recalibrate(
    predictions: Input,
    *,
    method: Annotated[
        Literal["isotonic", "sigmoid", "temperature", "prior"],
        Option(
            "",
            "Any rising curve; an S-curve; one divisor for the logits of all classes; or only the undoing of "
            "down-sampling.",
            choices=METHODS,
        ),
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
    bound = bind(predictions, options, per_class=False)
    refuse_unused_costs(bound, options)
    _check_can_fit(bound, method)
    condition = bind_holdout(bound, holdout)
    schema = bound.schema(_recalibration_columns(bound, method, has_holdout=condition is not None))
    bound = replace(bound, sides=condition)
    return deferred(bound, lambda evaluation: _recalibration_table(evaluation, method, condition), schema)


def _refuse_rank(predictions: BoundPredictions, verb_name: str) -> None:
    predictions.needs_top_class(verb_name)
    if predictions.ranks_by_saving:
        raise ArgumentError(f"{verb_name} is for the probabilities themselves. Leave {spell('--rank')} out.")


def _check_can_fit(predictions: BoundPredictions, method: str) -> None:
    predictions.needs_scores("recalibrate")
    predictions.needs_rows("recalibrate")
    _refuse_rank(predictions, "recalibrate")
    if method not in METHODS:
        raise ArgumentError(f'{spell("--method")} is one of {listing(METHODS)}, not "{method}".')
    temperature = spell("--method", TEMPERATURE)
    if method != TEMPERATURE:
        rivals = f", unlike {temperature}" if predictions.has_rival_scores else ""
        predictions.needs_one_score(f"{spell('--method', method)} is for one score{rivals}")
    elif not predictions.has_rival_scores:
        predictions.needs_one_score(f"{temperature} is for one true class")
    elif predictions.is_top_class:
        raise ArgumentError(
            f"{temperature} is fitted to all the classes. Leave {spell('--top-class')} out here. The result "
            "serves under it too."
        )
    if predictions.recalibration:  # From `Predictions` or a recipe.
        raise ArgumentError(
            f"recalibrate starts from the model's own scores. Leave {spell('--recalibration')} out."
        )
    if method in ("prior", TEMPERATURE) and is_downward(predictions.rule):
        raise ArgumentError(
            f"{spell('--method', method)} needs scores that rise for the positive class. Under "
            f"{spell('--rule', predictions.rule)}, use {spell('--method', 'sigmoid')}."
        )
    if method == "prior" and not predictions.weighted:
        raise ArgumentError(
            f"{spell('--method', 'prior')} needs the true share of positives: "
            f"give {spell('--prevalence')}, or the rows' {spell('--weight')}."
        )
    if any(key.quantiles for key in predictions.keys):
        raise ArgumentError(MOVING_BANDS)


def _recalibration_columns(predictions: BoundPredictions, method: str, *, has_holdout: bool) -> Schema:
    figures = {name: pl.Int64 if name == "rows" else pl.Float64 for name in FIGURES}
    columns: dict[str, Any] = {"method": pl.String, **figures}
    if has_holdout:
        columns |= {HOLDOUT + name: dtype for name, dtype in figures.items()}
    columns |= function_columns(method)
    columns |= dict.fromkeys(made_for(predictions), pl.String)
    columns[VERSION] = pl.Int64
    return columns


def _recalibration_table(evaluation: Evaluation, method: str, holdout: Role | None) -> pl.DataFrame:
    fitting, held_out = holdout_sides(evaluation, holdout)
    fitting = _without_empty_groups(fitting)
    groups = fitting.groups().described()
    keys = groups[fitting.keys.names] if fitting.keys.names else pl.DataFrame(height=1)
    recalibration = Recalibration(keys, "The recalibration", _fit(fitting, method, groups))

    table = groups.hstack(_figures(fitting, recalibration, np.arange(len(groups))))
    if held_out is not None:
        table = table.hstack(_held_out_figures(held_out, recalibration, keys))
    fitted = recalibration.functions
    if is_downward(fitting.predictions.rule):
        fitted = [function.mirrored() for function in fitted]
    group_of_row, functions = functions_table(fitted)
    notes = {"method": method, **made_for(fitting.predictions), VERSION: FORMAT}
    constants = [pl.lit(value).alias(name) for name, value in notes.items()]
    return table[group_of_row].hstack(functions).with_columns(constants)


def _without_empty_groups(evaluation: Evaluation) -> Evaluation:
    """Such as the newest week, none of whose labels has come."""
    groups = evaluation.groups()
    is_empty = evaluation.rows().sizes() == 0
    if is_empty.any():
        where = groups_text(groups.keys.filter(is_empty), evaluation.keys.names)
        evaluation.predictions.observer.warn(f"No row is left in {where}, so there is no function for it.")
    return evaluation.only(~is_empty)


def _fit(evaluation: Evaluation, method: str, groups: pl.DataFrame) -> Sequence[Steps | Sigmoid]:
    """A function for each of the groups, which are as `Groups.described` gives them."""
    if method == TEMPERATURE:
        return fit_temperatures(evaluation)
    observer = evaluation.predictions.observer
    names = evaluation.keys.names
    are_probabilities = groups[PROBABILITIES].to_numpy()
    (sums,) = evaluation.sums(CountSpec((), ("rows", "weight")))
    class_rows = sums.array("rows", POSITIVE)
    has_one_class = (class_rows == 0).any(axis=1)

    def where(mask: Any) -> str:
        return f" in {groups_text(groups.filter(mask), names)}" if names else ""

    if method == "prior":
        option = spell("--method", "prior")
        if not are_probabilities.all():
            raise DataError(f"{option} needs probabilities, and some scores lie outside [0, 1].")
        if has_one_class.any():
            raise DataError(
                f"{option} needs rows of both classes, and there is only one{where(has_one_class)}."
            )
        return fit_prior(class_rows, sums.array("weight", POSITIVE))

    if has_one_class.any():
        observer.warn(
            f"There is only one class{where(has_one_class)}, so every score there gets one probability."
        )
    if method == "isotonic":
        return fit_isotonic(evaluation.curves())

    rows = evaluation.rows()
    if any(rows.map(lambda batch: np.abs(batch.score).max() > _LARGEST_SIGMOID_SCORE)):
        raise DataError(
            f"{spell('--method', 'sigmoid')} needs finite scores of ordinary size. "
            f"Use {spell('--method', 'isotonic')}."
        )
    sigmoids = fit_sigmoid(rows, are_probabilities, class_rows)
    is_falling = np.array([sigmoid.slope < -1e-9 for sigmoid in sigmoids])
    if is_falling.any():
        side = "Lower" if is_downward(evaluation.predictions.rule) else "Higher"
        observer.warn(
            f"{side} scores mean fewer positives{where(is_falling)}, so the sigmoid reverses their order."
        )
    return sigmoids


def _held_out_figures(held_out: Evaluation, recalibration: Recalibration, keys: pl.DataFrame) -> pl.DataFrame:
    """A row for each of the fitted groups, which have these keys. It is null where none was held out."""
    held_out_keys = held_out.groups().keys
    function_of_group = positions(held_out_keys, keys)
    unseen_count = int(np.isnan(function_of_group).sum())
    if unseen_count:
        held_out.predictions.observer.warn(
            f"Groups with rows only in the holdout get no function: {unseen_count:,} of them."
        )
    figures = _figures(held_out, recalibration, function_of_group)
    rows = pl.Series(positions(keys, held_out_keys), nan_to_null=True).cast(pl.Int64)
    return figures.select(pl.all().gather(rows).name.prefix(HOLDOUT))


def _figures(evaluation: Evaluation, recalibration: Recalibration, function_of_group: Array) -> pl.DataFrame:
    """The `FIGURES` of each group. They mean nothing for one whose function is NaN."""
    has_function = ~np.isnan(function_of_group)
    numbers = np.nan_to_num(function_of_group).astype(np.intp)
    if recalibration.classes:
        functions = [recalibration.functions[number] for number in numbers]
        sides = (evaluation.predictions.quietly(), through(evaluation, functions))
        return _before_and_after(*(_class_figures(side, evaluation.groups().keys) for side in sides))

    def convert(batch: Batch) -> Array:
        probabilities = recalibration.apply(numbers[batch.group], batch.score)
        if (np.isnan(probabilities) & has_function[batch.group]).any():
            raise DataError(recalibration.outside())
        return np.nan_to_num(probabilities)

    metrics = usual_curve_metrics().resolve(["rows", "brier", "ece"])
    after = metric_table(evaluation.as_probabilities(convert), metrics)
    return _before_and_after(metric_table(evaluation, metrics), after)


def _class_figures(predictions: BoundPredictions, keys: pl.DataFrame) -> pl.DataFrame:
    """For these groups: the Brier score of all classes, and the ECE of the top one."""
    assert predictions.many is not None
    catalog = all_metrics(predictions, predictions.default_policy, usual_curve_metrics())
    whole = metric_table(Evaluation(predictions), catalog.resolve(["rows", "brier"]))
    of_top = Evaluation(replace(predictions, many=replace(predictions.many, top_class=True)))
    table = whole.with_columns(metric_table(of_top, usual_curve_metrics().resolve("ece"))["ece"])
    return table[positions(keys, table[keys.columns]).astype(np.intp)] if keys.width else table


def _before_and_after(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    columns = [before["rows"], before["brier"], after["brier"], before["ece"], after["ece"]]
    return pl.DataFrame(dict(zip(FIGURES, columns, strict=True)))
