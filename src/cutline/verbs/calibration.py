"""`calibration`: whether scores can be read as probabilities."""

from dataclasses import dataclass
from typing import Annotated, Unpack

import numpy as np
import polars as pl

from cutline.columns import BIN, POSITIVE, PROBABILITIES, working
from cutline.engine.curves.quantile_bins import count_by_quantile
from cutline.engine.sums import BUCKET, CountSpec, Sums
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.evaluation.schema import count_type, needs_even_bins, with_ends
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.metrics.curve import number_of_bins
from cutline.metrics.record import Metric, ratio
from cutline.options import Option, verb
from cutline.policies.grids import Quantiles, even_edges, parse_grid
from cutline.stats.draws import USUAL_LEVEL, Level
from cutline.stats.threshold_intervals import clipped_interval, positive_share_ends
from cutline.verbs.options import Interval
from cutline.verbs.prices import refuse_unused_costs

_WEIGHT, _MEAN = working("weight"), working("mean")
_RATE = Metric("observed_rate", ratio(pl.col("positives"), pl.col(_WEIGHT)), range=(0, 1))


@verb
def calibration(
    predictions: Input,
    *,
    bins: Annotated[int | str, Option("SPEC", "A number of even bins from 0 to 1, or quantiles:N.")] = 10,
    interval: Interval = USUAL_LEVEL,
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
    plan = Calibration.of(bound, bins, Level.usual(interval))
    return deferred(
        bound, lambda evaluation: evaluation.with_totals(plan.table), bound.schema(plan.columns(bound))
    )


def are_quantiles(bins: object) -> bool:
    return str(bins).strip().lower().startswith("quantiles")


@dataclass(frozen=True)
class Calibration:
    """Which bins are wanted."""

    bins: int
    by_quantile: bool
    level: Level

    @classmethod
    def of(cls, predictions: BoundPredictions, bins: int | str, level: Level) -> "Calibration":
        predictions.needs_scores("calibration")
        if are_quantiles(bins) and isinstance(grid := parse_grid(str(bins), "--bins"), Quantiles):
            return cls(number_of_bins(grid.count), True, level)
        needs_even_bins(predictions, size := number_of_bins(bins))
        return cls(size, False, level)

    def columns(self, predictions: BoundPredictions) -> Schema:
        edges = {"bin": pl.Int64, "score_from": pl.Float64, "score_to": pl.Float64}
        sizes: Schema = {"rows": pl.Int64, "positives": count_type(predictions, predictions.default_policy)}
        return {**edges, **sizes, "mean_score": pl.Float64, **with_ends({_RATE.name: pl.Float64}, self.level)}

    def table(self, evaluation: Evaluation) -> pl.DataFrame:
        predictions, sums = evaluation.predictions, ("weight", "weight_squared", "rows", "score")
        spec = CountSpec(even_edges(self.bins), sums, "unit" if predictions.unit else None)
        if self.by_quantile:
            counts, low, high = count_by_quantile(
                evaluation.curves(("weight",), "unit"), spec, predictions.rule
            )
            return self._table(predictions, counts).with_columns(score_from=low, score_to=high)
        table = self._table(predictions, *evaluation.sums(spec))
        if table[PROBABILITIES].all():
            return table
        predictions.observer.warn(
            f"Scores {'that do not add up to 1 or lie ' * bool(predictions.many)}outside [0, 1] are no "
            "probabilities, so their model has no mean_score, and its first and last bins are open-ended. "
            "--bins quantiles:10 suits such scores."
        )
        improbable = ~pl.col(PROBABILITIES)
        return table.with_columns(
            score_from=pl.when(improbable, score_from=0).then(-np.inf).otherwise("score_from"),
            score_to=pl.when(improbable, score_to=1).then(np.inf).otherwise("score_to"),
        )

    def _table(self, predictions: BoundPredictions, counts: Sums) -> pl.DataFrame:
        group, place = np.nonzero(counts.array("rows", BIN))
        by_class = {
            name: counts.array(name, BIN, BUCKET, POSITIVE)[group, place].transpose(2, 0, 1)
            for name in counts.spec.summands
        }
        sums = {name: values.sum(axis=(0, 2)) for name, values in by_class.items()}
        edges = np.array([0, *even_edges(self.bins), 1], np.float64)
        table = counts.groups.described()[group].with_columns(
            bin=place + 1,
            score_from=edges[place],
            score_to=edges[place + 1],
            rows=sums["rows"],
            positives=by_class["weight"][1].sum(axis=1),
            **{_WEIGHT: sums["weight"], _MEAN: sums["score"] / sums["weight"]},
        )
        table = table.with_columns(observed_rate=_RATE.expr, mean_score=pl.when(PROBABILITIES).then(_MEAN))
        ends = positive_share_ends(by_class, self.level, clustered=predictions.unit is not None)
        return table.hstack(clipped_interval(_RATE, table[_RATE.name], *ends))
