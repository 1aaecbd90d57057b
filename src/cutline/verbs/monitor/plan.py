"""Sets each period beside the reference, with a row for whatever is missing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from cutline.columns import (
    ESTIMATED,
    REFERENCE,
    ROW_COST,
    SCORE_SHIFT,
    UNLABELLED,
)
from cutline.engine.groups import NO_SCORE, SEEN, key_order
from cutline.engine.positions import joined_by
from cutline.errors import ArgumentError, DataError, listing
from cutline.evaluation.defaults import check_policy
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import evaluate
from cutline.evaluation.schema import reserve
from cutline.evaluation.totals import with_total_marks
from cutline.expressions import Columns, column
from cutline.gate.arrivals import Arrivals
from cutline.gate.calendar import THIN
from cutline.gate.cases import ABSENT_CASES, UNPREDICTED, with_cases_elsewhere
from cutline.gate.judging import LACK
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import two_class_metrics
from cutline.inputs.opening import Input
from cutline.inputs.reference import (
    Reference,
    is_condition,
    reference_condition,
    reference_job,
    with_reference_segments,
)
from cutline.inputs.roles import all_of
from cutline.metrics.catalog import Catalog
from cutline.metrics.curve import curve_catalog
from cutline.metrics.record import Metric
from cutline.policies.policy import DEFAULT_POLICY, Policy
from cutline.sources.parts import Role
from cutline.stats.draws import Level
from cutline.verbs.monitor.alerts import ARRIVALS, FALSE_ALARMS, FEWEST_PERIODS
from cutline.verbs.monitor.arriving import Arriving
from cutline.verbs.monitor.counting import Counted, count_both
from cutline.verbs.monitor.gate import GATE_COLUMNS, PeriodGate
from cutline.verbs.monitor.labels import renamed_label
from cutline.verbs.monitor.pairing import Pairing
from cutline.verbs.monitor.table import Watch
from cutline.verbs.monitor.tolerance import Tolerance, Tolerances

_USUAL_METRICS = ("precision", "recall", "roc_auc")
_ALWAYS = ("rows", "flag_rate", "threshold")
_ENOUGH_LABELS = 30
_TAKEN = (*_ALWAYS, UNLABELLED, "unscored", "mean_score", "psi", SCORE_SHIFT, "alert", *GATE_COLUMNS)


@dataclass(frozen=True)
class Monitor:
    """A reference, and what is worked out beside it."""

    reference: Role | BoundPredictions  # A condition on the rows, or another source.
    watch: Watch
    gate: PeriodGate | None = None

    @classmethod
    def of(
        cls,
        predictions: BoundPredictions,
        policy: Policy,
        reference: Reference | None,
        source: Input,
        options: Mapping[str, Any],
        metrics: Columns | None,
        level: Level | None,
        tolerance: Tolerances | None,
    ) -> "Monitor":
        _check(predictions, policy)
        if reference is None:
            raise ArgumentError(
                "monitor needs --reference: a condition such as \"day < '2025-02-01'\", or a source such as "
                "the test set."
            )
        asked = _metrics(predictions, curve_catalog(options), metrics)
        watch = Watch(
            asked, level, Tolerance.of(tolerance, [SCORE_SHIFT, "flag_rate", *(m.name for m in asked)])
        )
        if untested := [metric.name for metric in watch.silent]:
            predictions.observer.warn(
                f"No alert is raised on {listing(untested)}, and no such estimate gets an interval: counts "
                "do not show how much of a change is noise."
            )
        if is_condition(reference):
            predictions.warn_of_no_label_column()
            return cls(reference_condition(predictions, reference), watch)
        other = reference_job(predictions, reference, source, options)
        _check_rows(other)
        other.warn_of_no_label_column()
        return cls(other, watch)

    def with_gate(self, predictions: BoundPredictions, gate: PeriodGate) -> "Monitor":
        """Refuses a gate that could not fail where it should."""
        silent = self.watch.silent
        if gate.reads_alert and silent and len(silent) == len(self.watch.metrics):
            raise ArgumentError(
                f"{listing(metric.name for metric in silent)} can raise no alert. Add a metric that can, or "
                f'give a bound, as in --require "{silent[0].name} IS NULL OR {silent[0].name} > 0.5".'
            )
        if renamed := renamed_label(
            predictions, self.reference if isinstance(self.reference, BoundPredictions) else None
        ):
            raise ArgumentError(renamed)
        return replace(self, gate=gate)

    def table(self, evaluation: Evaluation, latest: int | None = None) -> pl.DataFrame:
        """For an evaluation of the job that this was made for. It has each row's `LACK` too."""
        predictions = _keeping_unlabelled(evaluation.predictions)
        assert predictions.keys.period is not None
        segments = [key for key in predictions.keys.segments if key is not predictions.keys.period]
        periods = Evaluation(
            predictions.with_keys(segments=(*segments, predictions.keys.period)), evaluation.policy
        )
        if isinstance(self.reference, BoundPredictions):
            other = _keeping_unlabelled(with_reference_segments(self.reference, predictions))
            return evaluate(other, lambda reference: self._table(predictions, periods, reference, latest))
        where = all_of([self.reference, *filter(None, [predictions.where])])
        other = replace(predictions.quietly().with_keys(segments=tuple(segments)), where=where)
        try:
            return self._table(predictions, periods, Evaluation(other), latest)
        except DataError as error:
            if "no rows that meet --reference to evaluate." not in error.args[0]:
                raise
        among = " among those that --where keeps" if predictions.where else ""
        raise DataError(
            f"The reference is empty: no row of {predictions.table.name}{among} meets --reference "
            f'"{self.reference.name}". Widen it, or give another source. A date needs quotes.'
        )

    def _table(
        self, predictions: BoundPredictions, periods: Evaluation, reference: Evaluation, latest: int | None
    ) -> pl.DataFrame:
        now, then = count_both(periods, reference)
        now, then = (replace(side, sizes=_with_all_cases(side)) for side in (now, then))
        *segments, period = (key.name for key in periods.predictions.keys.segments)
        periods.policy.check_models(now.counts.groups.keys)
        models, reference_models = predictions.by(()).keys.names, reference.predictions.by(()).keys.names
        pairings = [
            Pairing(now.by([*models, *names, period]), then.by([*reference_models, *names]))
            for names in predictions.by(segments, totals=predictions.keys.totals).keys.groupings
        ]
        series = sum(int(np.count_nonzero(~pairing.follows)) for pairing in pairings)
        chance = FALSE_ALARMS / series / max(now.counts.groups.keys[period].n_unique(), FEWEST_PERIODS)
        parts = [self.watch.table(pairing, chance) for pairing in pairings]
        self._check_default(predictions, now, parts[0])
        arriving = Arriving.of(now, then, chance * ARRIVALS, is_within=isinstance(self.reference, Role))
        self._check_apart(predictions, now.rows - then.rows, arriving.arrivals)
        parts[0] = self._with_lacks(parts[0], arriving, now.sizes)
        tables = {}
        for pairing, table in zip(pairings, parts, strict=True):
            names = [name for name in predictions.keys.names if name in pairing.periods.counts.groups.names]
            order = [way for name in names for way in key_order(table[name])]
            tables[tuple(names)] = _with_unscored(table, now.sizes).sort(order, nulls_last=True)
        table = (
            with_total_marks(predictions.keys, tables)
            if predictions.keys.totals
            else tables[tuple(predictions.keys.names)]
        )
        return table if latest is None else self._latest(predictions, table, arriving.arrivals, latest)

    def _doubt(self, predictions: BoundPredictions, finding: str) -> None:
        """What a reader may know already, and a gate must not pass."""
        if self.gate is not None:
            raise DataError(finding)
        predictions.observer.warn(finding)

    def _check_apart(self, predictions: BoundPredictions, more_rows: int, arrivals: Arrivals) -> None:
        """`more_rows` are those that the periods have beyond the reference's. Stray dates do not count."""
        calendar = arrivals.calendar
        is_shared = isinstance(self.reference, Role) or _has_same_rows(predictions, self.reference)
        astray = calendar.sizes.filter(pl.col("period").is_in(calendar.strays.implode()))["rows"].sum()
        if is_shared and 0 <= more_rows <= min(astray, THIN * calendar.usual_rows):
            self._doubt(
                predictions, "Every row meets --reference, so the periods are only set beside their own sum."
            )

    def _check_default(self, predictions: BoundPredictions, now: Counted, table: pl.DataFrame) -> None:
        if now.evaluation.policy is DEFAULT_POLICY and not predictions.hard:
            flagged = (table["rows"] * table["flag_rate"]).to_numpy()
            passed = table["rows"].to_numpy() - flagged
            check_policy(
                predictions,
                DEFAULT_POLICY,
                now.counts.groups,
                passed,
                flagged,
                partial(self._doubt, predictions),
            )

    def _with_lacks(self, table: pl.DataFrame, arriving: Arriving, sizes: pl.DataFrame) -> pl.DataFrame:
        """With a row for each group that ought to be there. What is missing comes first in its alert."""
        allows_unscored = self.gate is not None and self.gate.allows_unscored
        lacks = arriving.lacks(allows_unscored=allows_unscored)
        keys = lacks.columns[:-1]
        if allows_unscored:  # The condition must see these too.
            emptied = sizes.filter(pl.col(SEEN) == pl.col(NO_SCORE))[keys]
            lacks = pl.concat([lacks, emptied.join(lacks, keys, "anti", nulls_equal=True)], how="diagonal")
        table = table.join(lacks, keys, "full", nulls_equal=True, coalesce=True)
        table = table.with_columns(pl.col("rows").fill_null(0))
        if self.gate is not None and self.gate.reads_alert:
            table = table.with_columns(pl.coalesce(LACK, self._uncompared()))
        alert = pl.concat_str(LACK, "alert", separator="; ", ignore_nulls=True)
        return table.with_columns(alert=alert.replace("", None))

    def _uncompared(self) -> pl.Expr:
        """Labels that have come cannot raise an alert beside a reference that has none."""
        if not (names := [metric.name for metric in self.watch.tested]):
            return pl.lit(None, pl.String)
        is_labelled = pl.col("rows") * (1 - pl.col(UNLABELLED)) >= _ENOUGH_LABELS
        is_unknown = pl.all_horizontal(column(REFERENCE + name).is_null() for name in names)
        is_measured = pl.any_horizontal(column(name).is_not_null() for name in names)
        return pl.when(is_labelled, is_unknown, is_measured, pl.col("psi").is_not_null()).then(
            pl.lit("the reference has no labels to compare these with")
        )

    def _latest(
        self, predictions: BoundPredictions, table: pl.DataFrame, arrivals: Arrivals, periods: int
    ) -> pl.DataFrame:
        """The last periods, and whatever is missing its date, which may belong to them."""
        assert predictions.keys.period is not None
        calendar, period = arrivals.calendar, column(predictions.keys.period.name)
        if calendar.sizes.is_empty():
            raise DataError(f'--latest needs dates, and no row has one in "{predictions.keys.period.name}".')
        is_astray = period.is_null() | period.is_in(calendar.strays.implode())
        is_latest = calendar.is_among_latest(period, periods).fill_null(False)
        kept = table.filter(is_latest | (is_astray & pl.col(LACK).is_not_null()))
        if len(
            strays := calendar.strays.filter(
                ~calendar.strays.is_in(kept[predictions.keys.period.name].implode())
            )
        ):
            predictions.observer.warn(f"--latest passes over the stray dates {listing(strays, 5)}.")
        if (
            self.gate is not None
            and kept[predictions.keys.period.name].is_in(arrivals.of_reference.implode()).all()
        ):
            raise DataError("The latest periods are all in --reference, so nothing new would be judged.")
        return kept


def _has_same_rows(predictions: BoundPredictions, other: BoundPredictions) -> bool:
    ours, theirs = ((b.table.files, b.where and b.where.name) for b in (predictions, other))
    return bool(predictions.table.files) and ours == theirs


def _with_all_cases(counted: Counted) -> pl.DataFrame:
    """Its sizes, in which a case that only another model has is a row with no score.

    Labels with no prediction have no date, and so bear on `unscored` but raise no alert in any one period.
    """
    sizes = with_cases_elsewhere(counted.evaluation.predictions, counted.sizes)
    return sizes.with_columns(pl.col(SEEN, NO_SCORE) + pl.col(ABSENT_CASES)).drop(ABSENT_CASES)


def _with_unscored(table: pl.DataFrame, sizes: pl.DataFrame) -> pl.DataFrame:
    """`sizes` may be by more keys."""
    keys = [name for name in sizes.columns if name in table and name not in (SEEN, NO_SCORE)]
    lacking, cases = (pl.sum(name) + pl.sum(UNPREDICTED) for name in (NO_SCORE, SEEN))
    shares = sizes.group_by(map(column, keys)).agg(unscored=lacking / cases)
    return joined_by(table, shares, keys, ["unscored"])


def _check(predictions: BoundPredictions, policy: Policy) -> None:
    if predictions.keys.period is None:
        raise ArgumentError("monitor needs --time, the column that holds the dates, and perhaps --every 1w.")
    _check_rows(predictions)
    if predictions.true_prevalence is not None:
        raise ArgumentError(
            "monitor cannot apply --prevalence, which weights rows by labels that may not have come. Give "
            "each row its --weight. If only the test set was sampled, count it with --prevalence and give "
            "those counts as --reference."
        )
    if predictions.keys.period.name in policy.names:
        raise ArgumentError(
            f"{policy.origin} has a threshold for each period, and so none for the reference."
        )
    if predictions.keys.totals and len(predictions.keys.segments) == 1:
        raise ArgumentError("In monitor, --totals adds up the segments of each period. Give --by or --bands.")
    if predictions.keys.totals and set(policy.names) - {"model"}:
        raise ArgumentError(
            "monitor cannot add up segments that have their own thresholds. Leave --totals out."
        )


def _check_rows(predictions: BoundPredictions) -> None:
    if predictions.classes:
        raise ArgumentError(
            f"monitor follows one score. {predictions.classes.to_one_score}"
            + " Count them that way too." * bool(predictions.stored)
        )
    if predictions.unit is not None:
        raise ArgumentError(
            "monitor cannot allow for --unit: its tests take rows to be independent. Leave it out, and raise "
            "--tolerance if a few units have many rows."
        )


def _metrics(predictions: BoundPredictions, curve_metrics: Catalog, asked: Columns | None) -> list[Metric]:
    catalog = two_class_metrics(predictions, predictions.default_policy, curve_metrics)
    usual = tuple(name for name in _USUAL_METRICS if name in catalog.entries)
    metrics = [m for m in replace(catalog, defaults=usual).resolve(asked) if m.term or m.name not in _ALWAYS]
    for metric in (metric for metric in metrics if ROW_COST in metric.reads()):
        raise ArgumentError(
            f"monitor cannot estimate {metric.name} from costs that are columns. Give numbers."
        )
    if mixed := [metric.name for metric in metrics if metric.reads_load and not metric.is_load]:
        raise ArgumentError(
            f"monitor cannot follow {mixed[0]}, which mixes a load of all rows with what needs labels. For "
            "the labelled rows that are flagged, write tp + fp."
        )
    for name in (m.name for m in metrics if m.name in _TAKEN or m.name.startswith((ESTIMATED, REFERENCE))):
        raise ArgumentError(f'--metrics gives the name "{name}" to something else. Choose another name.')
    reserve(predictions, metrics)
    return metrics


def _keeping_unlabelled(predictions: BoundPredictions) -> BoundPredictions:
    """Under `--prevalence` a row with no label has no weight. No cost column is read."""
    return replace(predictions, keeps_unlabelled=predictions.prevalence is None, costs={})
