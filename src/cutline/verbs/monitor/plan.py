"""`Monitor` compares each period with the reference, and adds a row for whatever is missing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from cutline.columns import (
    ALERT_COLUMNS,
    ALERT_KIND,
    ALERT_SEPARATOR,
    ESTIMATED,
    MISSING,
    REFERENCE,
    ROW_COST,
    SCORE_SHIFT,
    UNLABELLED,
)
from cutline.engine.groups import NO_SCORE, OUTSIDE_0_1, SEEN, key_order
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError, DataError, NoRowsError, listing
from cutline.evaluation.cautions import check_policy
from cutline.evaluation.passes import Evaluation, with_total_marks
from cutline.evaluation.running import evaluate
from cutline.evaluation.schema import reserve
from cutline.expressions import Columns
from cutline.expressions.terms import column
from cutline.gate.arrivals import THIN, Arrivals, Calendar
from cutline.gate.expected import ABSENT_CASES, UNPREDICTED, with_cases_elsewhere
from cutline.gate.judging import LACK
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import two_class_metrics
from cutline.inputs.keys import Key, Keys
from cutline.inputs.opening import Input
from cutline.inputs.reference import (
    EXAMPLE_CONDITION,
    Reference,
    bind_reference,
    dated_reference,
    is_condition,
    reference_condition,
    with_reference_segments,
)
from cutline.inputs.renamed_label import refuse_renamed_label
from cutline.inputs.roles import all_of
from cutline.metrics.catalog import Catalog
from cutline.metrics.curve import curve_catalog
from cutline.metrics.record import Metric
from cutline.observer import Observer
from cutline.policies.policy import DEFAULT_POLICY, DEFAULT_THRESHOLD, Policy
from cutline.policies.positions import joined_by
from cutline.sources.roles import Role
from cutline.spelling import spell, spell_quoted
from cutline.stats.inference import Level
from cutline.verbs.monitor.alerts import (
    ARRIVALS_SHARE,
    FALSE_ALARMS,
    FEWEST_PERIODS,
    UNUSUAL,
    Chance,
    Tolerance,
    Tolerances,
)
from cutline.verbs.monitor.counting import Counted, Pairing, count_both
from cutline.verbs.monitor.gate import GATE_COLUMNS, KeyedArrivals, PeriodGate
from cutline.verbs.monitor.table import Watch

_USUAL_METRICS = ("precision", "recall", "roc_auc")
_USUAL_AT_TOP_CLASS = ("precision", "recall", "f1")
_LEADING = Policy.fixed(DEFAULT_THRESHOLD)  # Flags the top class, once that is set apart.
_ALWAYS_SHOWN = ("rows", "flag_rate", "threshold")
_RESERVED = (
    *_ALWAYS_SHOWN,
    UNLABELLED,
    "unscored",
    "mean_score",
    "psi",
    SCORE_SHIFT,
    *ALERT_COLUMNS,
    *GATE_COLUMNS,
)
_STRAY_SCORES = 0.1  # With up to this share of the cases outside [0, 1], scores are still probabilities.
_ENOUGH_LABELS = 30  # In a period, for a gate to insist that they are compared with something.


@dataclass(frozen=True)
class Monitor:
    """A reference, what is compared with it, and any conditions on the result."""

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
        _check_options(predictions, policy)
        at_top_class = policy.is_top_class
        if reference is None:
            raise ArgumentError(
                f"monitor needs {spell('--reference')}: a condition such as {EXAMPLE_CONDITION}, "
                "or a source such as the test set."
            )
        watched = _watched_metrics(predictions, curve_catalog(options), metrics, at_top_class=at_top_class)
        names = [SCORE_SHIFT, "flag_rate", *(metric.name for metric in watched)]
        watch = Watch(watched, level, Tolerance.of(tolerance, names), at_top_class)
        if watch.silent:
            predictions.observer.warn(
                f"No alert is raised on {listing(metric.name for metric in watch.silent)}, and no such "
                "estimate gets an interval: counts do not show how much of a change is noise."
            )

        if is_condition(reference):
            predictions.warn_of_no_label_column()
            return cls(reference_condition(predictions, reference), watch)
        other_source = bind_reference(predictions, reference, source, options)
        _check_rows(other_source)
        if (
            predictions.many
            and other_source.many
            and predictions.many.multilabel != other_source.many.multilabel
        ):
            raise ArgumentError(
                f"Only one of {predictions.table.name} and {spell('--reference')} has several labels for "
                "each case. Give both a column of such labels, which may be all null."
            )
        other_source.warn_of_no_label_column()
        return cls(other_source, watch)

    def with_gate(self, predictions: BoundPredictions, gate: PeriodGate) -> "Monitor":
        """Refuses a gate that could not fail where it should."""
        silent = [metric.name for metric in self.watch.silent]
        if gate.reads_alert and silent and len(silent) == len(self.watch.metrics):
            example = spell_quoted("--require", f"{silent[0]} IS NULL OR {silent[0]} > 0.5")
            raise ArgumentError(
                f"{listing(silent)} can raise no alert. Add a metric that can, or give a bound, "
                f"as in {example}."
            )
        other_source = self.reference if isinstance(self.reference, BoundPredictions) else None
        refuse_renamed_label(predictions, other_source)
        return replace(self, gate=gate)

    def table(self, evaluation: Evaluation, latest: int | None = None) -> pl.DataFrame:
        """The result with each row's `LACK`, for an evaluation of the predictions that this was made for."""
        predictions = self._with_top_apart(_as_read(evaluation.predictions))
        policy = _LEADING if self.watch.at_top_class else evaluation.policy
        keys = predictions.keys
        assert keys.period is not None
        segments = tuple(key for key in keys.segments if key is not keys.period)
        # With the period as the last key, the periods of each model and segment lie side by side.
        periods = Evaluation(predictions.with_keys(segments=(*segments, keys.period)), policy)

        if isinstance(self.reference, BoundPredictions):
            other_source = _as_read(with_reference_segments(self.reference, predictions))
            other_source = self._with_top_apart(other_source)
            return evaluate(other_source, lambda reference: self._compare(keys, periods, reference, latest))

        conditions = [self.reference, predictions.where] if predictions.where else [self.reference]
        reference_rows = replace(predictions.quietly().with_keys(segments=segments), where=all_of(conditions))
        try:
            return self._compare(keys, periods, Evaluation(reference_rows), latest)
        except NoRowsError as error:
            if error.option != "--reference":
                raise
            among = f" among those that {spell('--where')} keeps" if predictions.where else ""
            raise DataError(
                f"The reference is empty: no row of {predictions.table.name}{among} meets "
                f"{spell_quoted('--reference', self.reference.name)}. Widen it, or give another source. "
                "A date needs quotes."
            ) from None

    def _with_top_apart(self, predictions: BoundPredictions) -> BoundPredictions:
        """At the top class. A first look tells logits from probabilities, as no single case can."""
        if predictions.many is None or not self.watch.at_top_class:
            return predictions
        (sums,) = Evaluation(replace(predictions, delay=None).by(()).quietly()).sums(CountSpec((), ("rows",)))
        are_logits = sums.groups.frame[OUTSIDE_0_1].sum() > _STRAY_SCORES * sums.array("rows").sum()
        many = replace(predictions.many, sets_top_apart="logits" if are_logits else "probabilities")
        return replace(predictions, many=many)

    def _compare(
        self, keys: Keys, period_rows: Evaluation, reference_rows: Evaluation, latest: int | None
    ) -> pl.DataFrame:
        """`keys` are the result's, in the user's order."""
        assert keys.period is not None
        period = keys.period.name
        periods, reference = count_both(period_rows, reference_rows)
        periods = _with_cases_of_other_models(periods)
        reference = _with_cases_of_other_models(reference)
        period_rows.policy.check_models(periods.keys)

        dated = self._dated_reference(reference, keys.period)

        pairings = _pairings(keys, periods, reference, dated)
        series_count = sum(int(np.count_nonzero(~pairing.follows)) for pairing in pairings)
        period_count = max(periods.keys[period].n_unique(), FEWEST_PERIODS)
        chance = Chance(FALSE_ALARMS / series_count / period_count, UNUSUAL / series_count)
        # The first part has all the keys, and any others are totals.
        parts = [self.watch.table(pairing, chance) for pairing in pairings]
        self._check_default_threshold(periods, parts[0])

        is_within = isinstance(self.reference, Role)
        keyed = KeyedArrivals.of(
            periods, reference, dated, chance.of_noise * ARRIVALS_SHARE, is_within=is_within
        )
        self._check_rows_beyond_reference(periods, reference, keyed.arrivals.calendar)
        parts[0] = self._with_lacks(parts[0], keyed, periods.sizes)

        tables = {}
        for pairing, part in zip(pairings, parts, strict=True):
            names = [name for name in keys.names if name in pairing.periods.keys]
            order = [by for name in names for by in key_order(part[name])]
            tables[tuple(names)] = _with_unscored(part, periods.sizes).sort(order, nulls_last=True)
        table = with_total_marks(keys, tables) if keys.totals else tables[tuple(keys.names)]
        if self.watch.at_top_class:
            table = table.with_columns(threshold=pl.lit(None, pl.Float64))
        if latest is None:
            return table
        return self._latest(table, latest, period, keyed.arrivals, periods.predictions.observer)

    def _dated_reference(self, reference: Counted, period: Key) -> Counted | None:
        """The reference by period, on the same grid. None for another source that has no such dates."""
        predictions = reference.predictions
        is_within = isinstance(self.reference, Role)
        dated = predictions.with_segments([period]) if is_within else dated_reference(predictions, period)
        return None if dated is None else Counted.of(Evaluation(dated.quietly()), reference.grid)

    def _warn_or_refuse(self, observer: Observer, finding: str) -> None:
        """For what a reader may know already, but a gate must not pass."""
        if self.gate is not None:
            raise DataError(finding)
        observer.warn(finding)

    def _check_rows_beyond_reference(self, periods: Counted, reference: Counted, calendar: Calendar) -> None:
        """The periods must have rows that are not in the reference. Stray dates do not count."""
        predictions = periods.predictions
        if isinstance(self.reference, BoundPredictions) and not _has_same_rows(predictions, self.reference):
            return
        stray_rows = calendar.sizes.filter(calendar.is_stray(pl.col("period")))["rows"].sum()
        if 0 <= periods.rows - reference.rows <= min(stray_rows, THIN * calendar.usual_rows):
            self._warn_or_refuse(
                predictions.observer,
                f"Every row meets {spell('--reference')}, so the periods are only compared with their own "
                "sum.",
            )

    def _check_default_threshold(self, periods: Counted, table: pl.DataFrame) -> None:
        predictions = periods.predictions
        if periods.evaluation.policy is not DEFAULT_POLICY:
            return
        flagged = (table["rows"] * table["flag_rate"]).to_numpy()
        passed = table["rows"].to_numpy() - flagged
        complain = partial(self._warn_or_refuse, predictions.observer)
        check_policy(predictions, DEFAULT_POLICY, periods.sums.groups, passed, flagged, complain)

    def _with_lacks(self, table: pl.DataFrame, arrivals: KeyedArrivals, sizes: pl.DataFrame) -> pl.DataFrame:
        """With a row for each group that ought to be there. What is missing comes first in its alert."""
        allows_unscored = self.gate is not None and self.gate.allows_unscored
        lacks = arrivals.lacks(allows_unscored=allows_unscored)
        keys = [name for name in lacks.columns if name != LACK]
        if allows_unscored:  # The condition must also see the groups in which no row has a score.
            emptied = sizes.filter(pl.col(SEEN) == pl.col(NO_SCORE))[keys]
            lacks = pl.concat([lacks, emptied.join(lacks, keys, "anti", nulls_equal=True)], how="diagonal")
        table = table.join(lacks, keys, "full", nulls_equal=True, coalesce=True)
        table = table.with_columns(pl.col("rows").fill_null(0))
        if self.gate is not None and self.gate.reads_alert:
            table = table.with_columns(pl.coalesce(LACK, self._lack_of_reference_labels()))
        alert = pl.concat_str(LACK, "alert", separator=ALERT_SEPARATOR, ignore_nulls=True)
        kind = pl.when(pl.col(LACK).is_not_null()).then(pl.lit(MISSING)).otherwise(ALERT_KIND)
        return table.with_columns(kind.alias(ALERT_KIND), alert=alert.replace("", None))

    def _lack_of_reference_labels(self) -> pl.Expr:
        """Labels that have come cannot raise an alert if the reference has none."""
        names = [metric.name for metric in self.watch.tested]
        if not names:
            return pl.lit(None, pl.String)
        has_labels = pl.col("rows") * (1 - pl.col(UNLABELLED)) >= _ENOUGH_LABELS
        is_measured = pl.any_horizontal(column(name).is_not_null() for name in names)
        has_reference = pl.col("psi").is_not_null()
        is_unknown_there = pl.all_horizontal(column(REFERENCE + name).is_null() for name in names)
        lack = pl.lit("the reference has no labels to compare these with")
        return pl.when(has_labels, is_measured, has_reference, is_unknown_there).then(lack)

    def _latest(
        self, table: pl.DataFrame, count: int, period_name: str, arrivals: Arrivals, observer: Observer
    ) -> pl.DataFrame:
        """The last periods, and whatever is missing its date, which may belong to them."""
        calendar = arrivals.calendar
        if calendar.sizes.is_empty():
            raise DataError(f'{spell("--latest")} needs dates, and no row has one in "{period_name}".')
        period = column(period_name)
        is_latest = calendar.is_among_latest(period, count).fill_null(False)
        is_astray = period.is_null() | calendar.is_stray(period)
        latest = table.filter(is_latest | (is_astray & pl.col(LACK).is_not_null()))

        dates = latest[period_name]
        passed_over = calendar.strays.filter(~calendar.strays.is_in(dates.implode()))
        if len(passed_over):
            observer.warn(f"{spell('--latest')} passes over the stray dates {listing(passed_over, 5)}.")
        if self.gate is not None and dates.is_in(arrivals.reference_periods.implode()).all():
            raise DataError(
                f"The latest periods are all in {spell('--reference')}, so nothing new would be judged."
            )
        return latest


def _pairings(keys: Keys, periods: Counted, reference: Counted, dated: Counted | None) -> list[Pairing]:
    """The two sides by all their segments, and then by those of each total. Periods are never added up."""
    assert keys.period is not None
    segments = [key.name for key in keys.segments if key is not keys.period]
    reference_model = reference.predictions.keys.model_names
    classes = [keys.class_key.name] if keys.class_key else []
    pairings = []
    for grouping in keys.by(segments, totals=keys.totals).groupings:
        names = [*grouping, *classes]
        by_period = periods.by([*keys.model_names, *names, keys.period.name])
        reference_periods = dated and dated.by([*reference_model, *names, keys.period.name])
        pairings.append(Pairing(by_period, reference.by([*reference_model, *names]), reference_periods))
    return pairings


def _has_same_rows(first: BoundPredictions, second: BoundPredictions) -> bool:
    """Whether both are the same files under the same filter."""
    if not first.table.files or first.table.files != second.table.files:
        return False
    return (first.where and first.where.name) == (second.where and second.where.name)


def _with_cases_of_other_models(counted: Counted) -> Counted:
    """With sizes in which a case that only another model has is a row with no score.

    Labels with no prediction have no date. So they bear on `unscored`, but raise no alert in any one period.
    """
    sizes = with_cases_elsewhere(counted.predictions, counted.sizes)
    sizes = sizes.with_columns(pl.col(SEEN, NO_SCORE) + pl.col(ABSENT_CASES)).drop(ABSENT_CASES)
    return replace(counted, sizes=sizes)


def _with_unscored(table: pl.DataFrame, sizes: pl.DataFrame) -> pl.DataFrame:
    """With each group's share of cases that have no score. `sizes` may be by more keys."""
    keys = [name for name in sizes.columns if name in table and name not in (SEEN, NO_SCORE)]
    unscored = pl.sum(NO_SCORE) + pl.sum(UNPREDICTED)
    cases = pl.sum(SEEN) + pl.sum(UNPREDICTED)
    shares = sizes.group_by(map(column, keys)).agg(unscored=unscored / cases)
    return joined_by(table, shares, keys, ["unscored"])


# What monitor cannot do


def _as_read(predictions: BoundPredictions) -> BoundPredictions:
    """With the rows that have no label, and with no column of costs.

    Under `--prevalence` a row with no label has no weight, and stays out.
    """
    return replace(predictions, keeps_unlabelled=predictions.prevalence is None, costs={})


def _check_options(predictions: BoundPredictions, policy: Policy) -> None:
    keys = predictions.keys
    if keys.period is None:
        raise ArgumentError(
            f"monitor needs {spell('--time')}, the column that holds the dates, and perhaps "
            f"{spell('--every', '1w')}."
        )
    _check_rows(predictions)
    if predictions.true_prevalence is not None:
        raise ArgumentError(
            f"monitor cannot apply {spell('--prevalence')}, which weights rows by labels that may not have "
            f"come. Give each row its {spell('--weight')}. If only the test set was sampled, count it with "
            f"{spell('--prevalence')} and give those counts as {spell('--reference')}."
        )
    if keys.period.name in policy.names:
        raise ArgumentError(
            f"{policy.origin} has a threshold for each period, and so none for the reference."
        )
    if keys.totals and len(keys.segments) == 1:
        raise ArgumentError(
            f"In monitor, {spell('--totals')} adds up the segments of each period. "
            f"Give {spell('--by')} or {spell('--bands')}."
        )
    if keys.totals and set(policy.names) - {"model"}:
        raise ArgumentError(
            f"monitor cannot add up segments that have their own thresholds. Leave {spell('--totals')} out."
        )


def _check_rows(predictions: BoundPredictions) -> None:
    """For the periods, and for a reference from another source."""
    predictions.needs_top_class("monitor")
    if predictions.classes and predictions.stored:
        predictions.needs_rows("With many classes, monitor")
    if predictions.missing == "estimate":
        raise ArgumentError(
            f"monitor has estimates of its own, from the reference. For {spell('--missing', 'estimate')}, "
            f"use summary with {spell('--time')}."
        )
    if predictions.unit is not None:
        raise ArgumentError(
            f"monitor cannot allow for {spell('--unit')}: its tests take rows to be independent. Leave it "
            f"out, and raise {spell('--tolerance')} if a few units have many rows."
        )


def _watched_metrics(
    predictions: BoundPredictions, curve_metrics: Catalog, names: Columns | None, *, at_top_class: bool
) -> list[Metric]:
    catalog = two_class_metrics(predictions, predictions.default_policy, curve_metrics)
    usual = tuple(name for name in _USUAL_METRICS if name in catalog.entries)
    if at_top_class:
        usual = _USUAL_AT_TOP_CLASS
        catalog = catalog.keeping(lambda metric: not metric.reads_scores)
    if predictions.classes:
        catalog = replace(catalog, elsewhere=" monitor follows each class against the rest.")
    resolved = replace(catalog, defaults=usual).keeping(lambda metric: not metric.is_fitted).resolve(names)
    metrics = [metric for metric in resolved if metric.term or metric.name not in _ALWAYS_SHOWN]

    if of_cost_columns := [metric.name for metric in metrics if ROW_COST in metric.reads()]:
        raise ArgumentError(
            f"monitor cannot estimate {of_cost_columns[0]} from costs that are columns. Give numbers."
        )
    if at_top_class and (of_scores := [metric.name for metric in metrics if metric.reads_scores]):
        raise ArgumentError(
            f"At the top class, monitor follows metrics of the counts, and not {of_scores[0]}. To follow "
            f"each class by its own score, give {spell('--threshold')}."
        )
    if fitted := [metric.name for metric in metrics if metric.is_fitted]:
        raise ArgumentError(
            f"monitor works on binned scores, and {fitted[0]} needs each row's own. Use summary with "
            f"{spell('--time')}."
        )
    if mixed := [metric.name for metric in metrics if metric.reads_load and not metric.is_load]:
        raise ArgumentError(
            f"monitor cannot follow {mixed[0]}, which mixes a load of all rows with what needs labels. For "
            "the labelled rows that are flagged, write tp + fp."
        )
    for metric in metrics:
        if metric.name in _RESERVED or metric.name.startswith((ESTIMATED, REFERENCE)):
            raise ArgumentError(
                f'{spell("--metrics")} gives the name "{metric.name}" to something else. Choose another name.'
            )
    reserve(predictions, metrics)
    return metrics
