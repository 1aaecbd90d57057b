"""The figures that a gate's conditions name, and the table that holds them for each group."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from cutline.columns import BOUNDS, CELLS, CLASS, ENDS, TOTAL_OVER, UNLABELLED, UNSCORED, working
from cutline.errors import ArgumentError
from cutline.evaluation.cautions import check_method
from cutline.evaluation.comparing import holding_to_compare
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import Holding
from cutline.evaluation.schema import is_bounded, metric_columns, reserve
from cutline.evaluation.tables import metric_table
from cutline.expressions import Columns
from cutline.expressions.terms import column
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import ConditionKeys, all_metrics, two_class_metrics, usual_curve_metrics
from cutline.inputs.keys import Keys
from cutline.metrics.catalog import Catalog
from cutline.metrics.conditions import Condition, is_on_count, parse_conditions
from cutline.metrics.record import Metric, distinct
from cutline.policies.policy import Policy
from cutline.policies.positions import joined_by
from cutline.spelling import spell, spell_quoted
from cutline.stats.inference import Level
from cutline.verbs.adverse_impact import FIGURES, RATIO, AdverseImpact, needs_favourable
from cutline.verbs.compare import Comparison
from cutline.verbs.fairness import GAPS, MEASURES, WITHOUT_LABELS, check_groups, gaps_table

# What may stand before and after a metric's name, and the part of the metric that is then meant.
_OWN_PARTS = {("", suffix): suffix for suffix in ("", *ENDS, *BOUNDS)}
_COMPARED_PARTS = {  # These parts are columns of `compare`.
    ("baseline_", ""): "baseline_value",
    ("", "_difference"): "difference",
    ("", "_difference_low"): "difference_low",
    ("", "_difference_high"): "difference_high",
    ("", "_p_value"): "p_value",
    ("", "_p_adjusted"): "p_adjusted",
}
_SHARES_LEFT_OUT = {"unlabelled": UNLABELLED, "unscored": UNSCORED}

# Prefixes of working columns.
_FIGURE = working("figure ")  # What a condition reads.
_SHARED = working("shared ")  # The same, on the cases that the baseline scored too.
_CENTRE = working("centre ")  # The difference that the end of an interval belongs to.

_NO_RANGE = (-math.inf, math.inf)


class End(NamedTuple):
    """One end of an interval."""

    centre: str  # The column of the figure itself.
    range: tuple[float, float]


@dataclass(frozen=True)
class Figure:
    """A name in a condition: a metric's own value, an end of its interval, or a column of its comparison."""

    metric: Metric
    part: str  # One of the values of `_OWN_PARTS` or `_COMPARED_PARTS`.

    @classmethod
    def named(cls, name: str, catalog: Catalog) -> "Figure | None":
        for (prefix, suffix), part in (_OWN_PARTS | _COMPARED_PARTS).items():
            if not (name.startswith(prefix) and name.endswith(suffix)):
                continue
            if metric := catalog.find(name.removeprefix(prefix).removesuffix(suffix)):
                return cls(metric, part) if metric.interval or not part else None
        return None

    @property
    def is_compared(self) -> bool:
        return self.part in _COMPARED_PARTS.values()

    @property
    def needs_labels(self) -> bool:
        parts = [part for statistic in self.metric.over_classes for part in statistic.parts[:1]]
        is_load = all(metric.is_load for metric in parts or [self.metric])
        return not is_load and self.metric.canonical != "rows"


@dataclass(frozen=True)
class Figures:
    """Conditions that apply to the same groups, with the figures that they name. Only those are computed."""

    conditions: list[Condition]
    named: dict[str, Figure]  # By lowercase name.
    level: Level
    per_class: bool  # Whether the conditions apply to each of many classes.
    comparison: Comparison | None = None
    are_gaps: bool = False  # Whether they are on the gaps between the segments, as `fairness` gives them.
    impact: AdverseImpact | None = None  # Set if a condition is on it.
    is_pooled: bool = False  # Whether they are on the impact's groups, which lack some of the rule's keys.

    def view(self, evaluation: Evaluation) -> Evaluation:
        """By the groups that the conditions apply to."""
        evaluation = evaluation.by_class(self.per_class)
        return evaluation.by(self.impact.segments) if self.impact and self.is_pooled else evaluation

    # What a condition needs

    def is_against_baseline(self, condition: Condition) -> bool:
        return any(figure.is_compared for figure in _figures_in(condition, self.named).values())

    def needs_threshold(self, condition: Condition) -> bool:
        if self.are_gaps or condition.test.needs_threshold or is_on_impact(condition):
            return True
        return any(figure.metric.needs_threshold for figure in _figures_in(condition, self.named).values())

    def needs_labels(self, condition: Condition) -> bool:
        """If it does not, a segment's size includes its unlabelled rows."""
        if self.are_gaps or not condition.test.reads().isdisjoint(CELLS):
            return True
        return any(figure.needs_labels for figure in _figures_in(condition, self.named).values())

    def is_on_count(self, condition: Condition) -> bool:
        if self.are_gaps:
            return False
        metrics = {
            name: figure.metric
            for name, figure in _figures_in(condition, self.named).items()
            if figure.part not in ("p_value", "p_adjusted")
        }
        return is_on_count(condition, metrics)

    def ends(self, condition: Condition) -> dict[str, End]:
        """The ends of intervals that the condition names, by their columns."""
        ends = {}
        for name in map(str.lower, condition.term.columns):
            gap = _gap_of(name)
            if gap is not None and gap != name:
                ends[_FIGURE + name] = End(gap, _NO_RANGE)
            if name in (RATIO + end for end in ENDS):
                ends[_FIGURE + name] = End(_FIGURE + RATIO, _NO_RANGE)
        for name, figure in _figures_in(condition, self.named).items():
            if figure.part in ENDS:
                ends[_FIGURE + name] = End(figure.metric.name, figure.metric.range)
            elif figure.part.endswith(ENDS):
                ends[_FIGURE + name] = End(_CENTRE + name, _NO_RANGE)
        return ends

    # The table

    def holding(self, predictions: BoundPredictions, policy: Policy) -> Holding | None:
        """The rows that the comparison needs, which then serve the other figures too."""
        if self.comparison is None:
            return None
        metrics = distinct(figure.metric for figure in self.named.values())
        return holding_to_compare(predictions.by_class(self.per_class), metrics, policy)

    def table(self, evaluation: Evaluation, policy: Policy, min_rows: int) -> pl.DataFrame:
        """A row for each group, with the figures that need no other model."""
        if self.are_gaps:
            return self._gaps_table(evaluation, policy, min_rows)
        figures = {name: figure for name, figure in self.named.items() if not figure.is_compared}
        rows = usual_curve_metrics().entries["rows"]
        metrics = distinct([rows, *(figure.metric for figure in figures.values())])
        with_intervals = {figure.metric.name for figure in figures.values() if figure.part in ENDS}
        flagging = policy if any(map(self.needs_threshold, self.conditions)) else None
        table = evaluation.with_totals(
            lambda groups: metric_table(
                groups, metrics, self.level, policy=flagging, estimated=with_intervals
            )
        )

        if self.impact is not None:
            names = {name.lower() for condition in self.conditions for name in condition.term.columns}
            level = None if names.isdisjoint(RATIO + end for end in ENDS) else self.level
            impacts = self.impact.table(evaluation, policy, level, min_rows)
            impacts = impacts.rename({name: _FIGURE + name for name in FIGURES})
            table = joined_by(table, impacts, evaluation.keys.names, [_FIGURE + name for name in FIGURES])

        sources = {}
        for name, figure in figures.items():
            sources[_FIGURE + name] = figure.metric.name + figure.part
            if not figure.part and is_bounded(evaluation.predictions, figure.metric):
                sources |= {_FIGURE + name + bound: figure.metric.name + bound for bound in BOUNDS}
        return table.with_columns(column(source).alias(name) for name, source in sources.items())

    def _gaps_table(self, evaluation: Evaluation, policy: Policy, min_rows: int) -> pl.DataFrame:
        """A row for each model and period, with the gaps that the conditions name."""
        if evaluation.keys.totals:
            evaluation = evaluation.by(evaluation.keys.names)
        names = {name.lower() for condition in self.conditions for name in condition.term.columns}
        level = None if names <= GAPS.keys() else self.level
        named_measures = {GAPS[gap] for gap in map(_gap_of, names) if gap is not None}
        measures = [measure for measure in MEASURES if measure in named_measures]
        table = gaps_table(evaluation, policy, level, measures, min_rows)
        return table.with_columns(column(name).alias(_FIGURE + name) for name in names)

    def with_compared(self, table: pl.DataFrame, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        """The table with the figures against the baseline too."""
        if self.comparison is None:
            return table
        tests = self.comparison.table(evaluation, policy)
        methods = dict(tests.filter(pl.col("metric").is_in(self._tested()))["metric", "test"].rows())
        of_differences = {}
        for name, test in methods.items():  # McNemar's test has no interval of its own.
            of_differences[f"{name}_difference"] = "delta method and McNemar" if test == "McNemar" else test
        evaluation.predictions.observer.used_methods(of_differences, is_guarded=self.level.is_guarded)
        keys = row_keys(evaluation.keys)
        shared_rows = {_SHARED + "rows": Figure(self.comparison.metrics[0], "rows")}
        for name, figure in (self._compared() | shared_rows).items():
            of_metric = tests.filter(metric=figure.metric.name)
            values = of_metric.select(*map(column, keys), pl.col(figure.part).alias(name))
            table = table.join(values, keys, "left", nulls_equal=True, maintain_order="left")
        return table

    def _tested(self) -> list[str]:
        """The metrics whose tests against the baseline are named, and not only their values."""
        compared = [figure for figure in self.named.values() if figure.is_compared]
        return [
            figure.metric.name for figure in compared if figure.part not in ("baseline_value", "difference")
        ]

    def _compared(self) -> dict[str, Figure]:
        """The figures that come from the comparison, by their columns."""
        figures = {}
        for name, figure in self.named.items():
            if figure.is_compared:
                figures[_FIGURE + name] = figure
                if figure.part.endswith(ENDS):
                    figures[_CENTRE + name] = Figure(figure.metric, "difference")
        # Beside the baseline's figures, a model's own are taken on the cases that both scored.
        for condition in filter(self.is_against_baseline, self.conditions):
            for name, figure in _figures_in(condition, self.named).items():
                if not figure.part and figure.metric.interval:
                    figures[_SHARED + _FIGURE + name] = Figure(figure.metric, "value")
        return figures

    def undefined_without_labels(self, table: pl.DataFrame) -> pl.DataFrame:
        """Where no row has a label, no false alarm was seen. That does not make their number 0."""
        figures = [_FIGURE + name for name, figure in self.named.items() if figure.needs_labels]
        names = [name for name in (*CELLS, *figures) if name in table]
        return table.with_columns(pl.when(pl.col("rows") > 0).then(column(name)) for name in names)

    def bound_to(
        self, predictions: BoundPredictions, policy: Policy, baseline: object, candidates: list[str]
    ) -> "Figures":
        """With the comparison that they need. Refuses figures that the predictions cannot give."""
        metrics = distinct(figure.metric for figure in self.named.values())
        # The method matters only to the ends and the tests that the conditions name.
        columns = metric_columns(predictions, policy, metrics, Level(self.level.value))
        check_method(
            predictions, [figure.metric for figure in self.named.values() if figure.part in ENDS], self.level
        )
        reserve(predictions, metrics, *columns, *CELLS, "threshold", *self.named)
        tested = distinct(figure.metric for figure in self._compared().values())
        if not tested:
            return self
        level = self.level if self._tested() else Level(self.level.value)
        comparison = Comparison.of(predictions, policy, baseline, tested, level, candidates)
        predictions.schema(comparison.columns())  # Refuses a key that is named like one of them.
        return replace(self, comparison=comparison)


def row_keys(keys: Keys) -> list[str]:
    """The columns that tell the rows of a table apart, its totals included."""
    return [*keys.names, TOTAL_OVER] if keys.totals else keys.names


def on_shared_cases(table: pl.DataFrame) -> pl.DataFrame:
    """The table with the figures of the cases that the baseline scored too, in place of the model's own."""
    shared = {name.removeprefix(_SHARED): name for name in table.columns if name.startswith(_SHARED)}
    return table.with_columns(**shared).cast(table.schema)


# From conditions to figures


def plan_figures(
    predictions: BoundPredictions,
    policy: Policy,
    curve_metrics: Catalog,
    require: Columns | None,
    level: Level,
    baseline: object,
    candidates: list[str],
    impact: AdverseImpact | None,
) -> list[Figures]:
    """The conditions in sets, by their groups: gaps between segments, whole models, and each class."""
    metrics = _metric_catalog(predictions, policy, curve_metrics)
    conditions, named = _parse(require, predictions, metrics, has_baseline=baseline is not None)
    if impact is None and any(map(is_on_impact, conditions)):
        raise ArgumentError(f"{RATIO} has no default for the favourable outcome. {needs_favourable()}")
    if predictions.why_no_labels is not None and any(map(_names_labels, conditions)):
        predictions.needs_label_column()

    sets = []
    on_gaps = [condition for condition in conditions if _is_on_gaps(condition)]
    if on_gaps:
        check_groups(predictions)  # Refuses predictions that have no groups to compare.
        sets.append(Figures(on_gaps, {}, level, predictions.classes is not None, are_gaps=True))

    of_rule = {key.name for key in predictions.keys.segments if impact and key.name not in impact.segments}
    by_kind: dict[tuple[bool, bool], list[Condition]] = defaultdict(list)
    for condition in conditions:
        is_pooled = bool(of_rule) and is_on_impact(condition)
        if is_pooled and (keys := of_rule & condition.test.reads()):
            raise ArgumentError(f'To test {RATIO} by "{min(keys)}" too, add that to {spell("--by")}.')
        if not _is_on_gaps(condition):
            by_kind[_is_per_class(condition, named, predictions), is_pooled].append(condition)
    for (per_class, is_pooled), of_kind in sorted(by_kind.items()):
        figures: dict[str, Figure] = {}
        for condition in of_kind:
            figures |= _figures_in(condition, named)
        unbound = Figures(of_kind, figures, level, per_class, is_pooled=is_pooled)
        if any(map(is_on_impact, of_kind)):
            unbound = replace(unbound, impact=impact)
        sets.append(unbound.bound_to(predictions.by_class(per_class), policy, baseline, candidates))
    return sets


def _metric_catalog(predictions: BoundPredictions, policy: Policy, curve_metrics: Catalog) -> Catalog:
    """A name that a whole model and each class both have, such as accuracy, goes by `per_class`."""
    of_class = two_class_metrics(predictions, policy, curve_metrics)
    if predictions.classes is None:
        return of_class
    of_model = all_metrics(predictions.by_class(False), policy, curve_metrics)
    in_order = [of_class, of_model] if predictions.keys.per_class else [of_model, of_class]
    return replace(
        of_class,
        entries={"rows": of_class.entries["rows"]},
        families=[catalog.find for catalog in in_order],
        family_names=(*of_model.entries, *of_model.family_names, *of_class.entries),
        functions=(*of_class.functions, *of_model.functions),
        hints=of_model.hints | of_class.hints,
    )


def _parse(
    require: Columns | None, predictions: BoundPredictions, metrics: Catalog, *, has_baseline: bool
) -> tuple[list[Condition], dict[str, Figure]]:
    """The conditions, in which each figure only reads a column; and the figures, by lowercase name."""
    named: dict[str, Figure] = {}

    def figure_column(name: str) -> Metric | None:
        if name in _SHARES_LEFT_OUT:
            return Metric(name, pl.col(_SHARES_LEFT_OUT[name]), can_excuse=True)
        if _gap_of(name) or name in FIGURES:
            return Metric(name, pl.col(_FIGURE + name))
        figure = Figure.named(name, metrics)
        if figure is None:
            return None
        if figure.is_compared and not has_baseline:
            raise ArgumentError(
                f'{spell("--require")} names "{name}", which needs a model as {spell("--baseline")}.'
            )
        if figure.part in BOUNDS and not is_bounded(predictions, figure.metric):
            raise ArgumentError(
                f'{spell("--require")} names "{name}". Only curve measures of stored counts have bounds.'
            )
        named[name] = figure
        return Metric(name, pl.col(_FIGURE + name), can_excuse=figure.metric.can_excuse and not figure.part)

    offered = (*metrics.entries, *metrics.family_names, *_SHARES_LEFT_OUT, *GAPS, RATIO)
    catalog = replace(metrics, entries={}, families=[figure_column], family_names=offered)
    conditions = parse_conditions(require, catalog, ConditionKeys(predictions.by_class(True)))
    if not conditions:
        raise ArgumentError(f"check needs a condition, such as {spell_quoted('--require', 'recall >= 0.9')}.")
    return conditions, named


def _figures_in(condition: Condition, named: Mapping[str, Figure]) -> dict[str, Figure]:
    """Those of the figures that this condition names, by lowercase name."""
    names = [used.name.lower() for used in condition.test.uses]
    return {name: named[name] for name in names if name in named}


def _gap_of(name: str) -> str | None:
    """The gap that this name is, or is an end of."""
    for gap in GAPS:
        if name.lower() in (gap, *(gap + end for end in ENDS)):
            return gap
    return None


def is_on_impact(condition: Condition) -> bool:
    return any(name.lower() in FIGURES for name in condition.term.columns)


def _names_labels(condition: Condition) -> bool:
    """Whether it needs them through anything but a metric."""
    names = {name.lower() for name in condition.term.columns}
    measures = {GAPS[gap] for gap in map(_gap_of, names) if gap is not None}
    return bool(names & {*CELLS, UNLABELLED} or measures - {WITHOUT_LABELS})


def _is_on_gaps(condition: Condition) -> bool:
    gaps = [name for name in condition.term.columns if _gap_of(name)]
    if gaps and len(gaps) < len(condition.term.columns):
        raise ArgumentError(
            f"{spell_quoted('--require', condition.text)} mixes {gaps[0]}, which is between the segments, "
            "with figures of each. Give them as two conditions."
        )
    return bool(gaps)


def _is_per_class(condition: Condition, named: Mapping[str, Figure], predictions: BoundPredictions) -> bool:
    metrics = [figure.metric for figure in _figures_in(condition, named).values()]
    of_model = [metric.name for metric in metrics if metric.over_classes]
    of_class = [
        metric.name for metric in metrics if not metric.over_classes and metric.name.lower() != "rows"
    ]
    of_class += [name for name in (*CELLS, CLASS) if name in condition.test.reads()]
    of_class += [RATIO] if is_on_impact(condition) else []
    if of_model and of_class:
        raise ArgumentError(
            f"{spell_quoted('--require', condition.text)} mixes {of_model[0]}, which is of the whole model, "
            f"with {of_class[0]}, which each class has. Give them as two conditions."
        )
    if predictions.classes is None or of_model:
        return False
    return bool(of_class) or predictions.keys.per_class
