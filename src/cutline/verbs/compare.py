"""`compare`: whether each model differs from the baseline by more than chance."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import polars as pl

from cutline.columns import CELLS, UNLABELLED, working
from cutline.engine.curves.pairing import CASE, PairedRows, pairing_key
from cutline.errors import ArgumentError, DataError, listing
from cutline.evaluation.cautions import warn_of_thin
from cutline.evaluation.comparing import differences, holding_to_compare, rows_to_compare
from cutline.evaluation.loads import has_unlabelled
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.evaluation.schema import metric_columns, reserve
from cutline.expressions import pieces_of
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import all_metrics
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import OptionsWithCurves
from cutline.inputs.threshold import at_threshold
from cutline.metrics.curve import curve_catalog
from cutline.metrics.record import Array, Metric
from cutline.options import verb
from cutline.policies.policy import Policy
from cutline.stats.draws import USUAL_LEVEL, Level
from cutline.stats.p_values import holm
from cutline.verbs.options import Baseline, Interval, Metrics, OneThreshold, PerClass, Top, TopPer

UNDECIDED = "not distinguishable"
_FIGURES = (
    "value",
    "baseline_value",
    "difference",
    "difference_low",
    "difference_high",
    "p_value",
    "p_adjusted",
)
_GROUP, _BEST = working("group"), working("best")


@verb
def compare(
    predictions: Input,
    *,
    baseline: Baseline,
    metrics: Metrics = None,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    interval: Interval = USUAL_LEVEL,
    per_class: PerClass = False,
    **options: Unpack[OptionsWithCurves],
) -> pl.LazyFrame:
    """Whether each model is really better than the baseline.

    One row for each other model, segment and metric, with its difference and a test of it. Rows are paired in
    a wide table, or by `id`. `p_adjusted` is Holm's over the whole table, and `verdict` says `better`,
    `worse` or `not distinguishable` by it. The default metrics are roc_auc, average_precision and those of
    `sweep`; with `classes`, those of `summary`.
    """
    bound, policy = at_threshold(
        bind(predictions, options, per_class=bool(per_class)), threshold, top, top_per
    )
    asked = all_metrics(bound, policy, curve_catalog(options)).resolve(metrics)
    if not (tested := [metric for metric in asked if metric.interval]):
        raise ArgumentError("--metrics names nothing to compare. rows and positives only describe the cases.")
    if skipped := [m.name for m in asked if m not in tested and m.name in map(str, pieces_of(metrics))]:
        bound.observer.warn(
            f"{listing(skipped)} cannot be tested, and only the column rows describes the cases."
        )
    plan = Comparison.of(bound, policy, baseline, tested, Level.usual(interval))
    return deferred(
        bound,
        lambda evaluation: plan.table(evaluation, evaluation.policy),
        bound.schema(plan.columns()),
        policy,
    )


@dataclass(frozen=True)
class Comparison:
    """Which differences are wanted."""

    baseline: str
    metrics: list[Metric]
    level: Level
    models: Collection[str] = ()  # Those to compare with the baseline, if not all.
    takes_shared: bool = False  # Whether cases that only one of two models scored are left out, or refused.

    @classmethod
    def of(
        cls,
        predictions: BoundPredictions,
        policy: Policy,
        baseline: object,
        metrics: list[Metric],
        level: Level,
        models: Collection[str] = (),
    ) -> "Comparison":
        predictions.needs_rows("A test against --baseline")
        predictions.keys.needs_models("--baseline")
        if policy.has_review:
            raise ArgumentError("Models with review zones cannot be tested against --baseline.")
        metric_columns(predictions, policy, metrics, None)
        reserve(predictions, metrics, *CELLS, "threshold")
        return cls(str(baseline), metrics, level, models)

    def columns(self) -> Schema:
        names = {"baseline": pl.String, "metric": pl.String, "rows": pl.Int64}
        return {**names, **dict.fromkeys(_FIGURES, pl.Float64), "paired": pl.Boolean, "verdict": pl.String}

    def table(self, evaluation: Evaluation, policy: Policy, *, quiet: bool = False) -> pl.DataFrame:
        """`quiet` is for a caller that says itself when the tests are unpaired."""
        if pairing_key(evaluation.predictions) is None and not quiet:
            evaluation.predictions.observer.warn(
                "The comparison is unpaired. If the models scored the same cases, name them with --id: "
                "a paired test sees smaller differences."
            )
        holding_to_compare(evaluation.predictions, self.metrics, policy).read(evaluation)
        table = evaluation.with_totals(lambda groups: self._with_loads(groups, policy))
        warn_of_thin(evaluation.predictions, table, ["difference"], "verdict")
        table = table.with_columns(p_adjusted=pl.Series(holm(table["p_value"].to_numpy()), nan_to_null=True))
        rises, best = pl.col("difference") > 0, pl.col(_BEST)
        verdict = (
            pl.when(pl.col("p_adjusted").is_null()).then(None)
            .when(pl.col("p_adjusted") >= 1 - self.level.value).then(pl.lit(UNDECIDED))
            .when(best.is_null()).then(pl.when(rises).then(pl.lit("higher")).otherwise(pl.lit("lower")))
            .when(rises == (best == "high")).then(pl.lit("better"))
            .otherwise(pl.lit("worse"))
        )  # fmt: skip
        return table.with_columns(verdict=verdict)

    def _with_loads(self, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        """Loads are compared on all rows, and the other metrics on those that have labels."""
        loads = [metric for metric in self.metrics if metric.reads_load]
        if not loads or not has_unlabelled(evaluation.predictions, evaluation.groups()):
            return self._unadjusted(evaluation, policy)
        if mixed := [metric.name for metric in loads if not metric.is_load]:
            raise DataError(
                f"{listing(mixed)} cannot be tested: that rests both on the labelled rows and on the load of "
                "all rows. Compare its parts, or keep only the labelled rows with --where."
            )
        tables = [replace(self, metrics=loads)._unadjusted(evaluation.all_rows(), policy)]
        if others := [metric for metric in self.metrics if metric not in loads]:
            tables.append(replace(self, metrics=others)._unadjusted(evaluation, policy))
        places = {metric.name: place for place, metric in enumerate(self.metrics)}
        # The share that was left out is that of the labelled rows' pass.
        unlabelled = pl.col(UNLABELLED).max().over(_GROUP)
        return (
            pl.concat(tables).with_columns(unlabelled).sort(_GROUP, pl.col("metric").replace_strict(places))
        )

    def _unadjusted(self, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        predictions, is_flagged = (
            evaluation.predictions,
            any(metric.needs_threshold for metric in self.metrics),
        )
        pairs = PairedRows.of(rows_to_compare(evaluation, policy if is_flagged else None), self.baseline)
        others = [number for number, name in enumerate(pairs.models) if number != pairs.baseline]
        wanted = [number for number in others if not self.models or pairs.models[number] in self.models]
        is_whole = CASE not in pairs.rows.data.extras or (
            pairs.check_cases(predictions, policy, wanted, takes_shared=self.takes_shared)
            and wanted == others
        )
        pairs = pairs.narrowed()
        if is_whole:
            return self._differences(evaluation, pairs, wanted, policy)
        return pl.concat(self._differences(evaluation, pairs, [k], policy, pairs.shared(k)) for k in wanted)

    def _differences(
        self,
        evaluation: Evaluation,
        pairs: PairedRows,
        models: list[int],
        policy: Policy,
        kept: Array | None = None,
    ) -> pl.DataFrame:
        pairs = pairs if kept is None else pairs.only(kept)
        found, rows = differences(evaluation, pairs, self.metrics, policy, self.level, kept), pairs.rows
        groups = rows.groups().described().with_row_index(_GROUP).with_columns(
            baseline=pl.lit(self.baseline),
            rows=rows.sizes(),
            paired=CASE in rows.data.extras,
        )  # fmt: skip
        tables = [
            groups.with_columns(
                pl.lit(metric.best, pl.String).alias(_BEST), metric=pl.lit(metric.name)
            ).hstack(
                pl.DataFrame(found[metric.name].columns(self.level, np.ptp(metric.range)), nan_to_null=True)
            )
            for metric in self.metrics
        ]
        table = pl.concat(tables).filter((pl.col(_GROUP) // pairs.segments).is_in(models))
        return table.sort(_GROUP, maintain_order=True)
