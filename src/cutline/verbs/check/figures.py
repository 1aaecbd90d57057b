"""The figures that a gate's conditions name, and the table that holds them for each group."""

import math
from dataclasses import dataclass, replace

import polars as pl

from cutline.columns import BOUNDS, CELLS, CLASS, ENDS, TOTAL_OVER, UNLABELLED, UNSCORED, working
from cutline.errors import ArgumentError
from cutline.evaluation.comparing import holding_to_compare
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import Holding
from cutline.evaluation.schema import is_bounded, metric_columns, reserve
from cutline.evaluation.tables import metric_table
from cutline.expressions import Columns, column
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import all_metrics, two_class_metrics, usual_curve_metrics
from cutline.inputs.key_terms import JobKeys
from cutline.metrics.catalog import Catalog
from cutline.metrics.conditions import Condition, parse_conditions
from cutline.metrics.record import Metric, distinct
from cutline.metrics.totals import is_on_count
from cutline.policies.policy import Policy
from cutline.stats.draws import Level
from cutline.verbs.check.needed import End
from cutline.verbs.compare import Comparison
from cutline.verbs.fairness import GAPS, compared_within, gaps_table

# What may stand before and after a metric's name, and the column of `compare` that it then stands for.
_COMPARED = {
    ("baseline_", ""): "baseline_value",
    **{
        ("", f"_{name}"): name
        for name in ("difference", "difference_low", "difference_high", "p_value", "p_adjusted")
    },
}
_OWN = {("", end): end for end in ("", *ENDS, *BOUNDS)}
_DROPPED = {"unlabelled": UNLABELLED, "unscored": UNSCORED}
_FIGURE, _SHARED, _CENTRE = working("figure "), working("shared "), working("centre ")
_NO_RANGE = (-math.inf, math.inf)


@dataclass(frozen=True)
class Figure:
    """A name in a condition: a metric's own value, an end of its interval, or a column of its comparison."""

    metric: Metric
    part: str  # One of the values of `_OWN` or `_COMPARED`.

    @classmethod
    def named(cls, name: str, catalog: Catalog) -> "Figure | None":
        for (before, after), part in (_OWN | _COMPARED).items():
            fits = name.startswith(before) and name.endswith(after)
            if fits and (metric := catalog.find(name.removeprefix(before).removesuffix(after))):
                return None if part and not metric.interval else cls(metric, part)
        return None

    @property
    def is_compared(self) -> bool:
        return self.part in _COMPARED.values()

    @property
    def needs_labels(self) -> bool:
        parts = [part for statistic in self.metric.over_classes for part in statistic.parts[:1]]
        is_load = all(metric.is_load for metric in parts or [self.metric])
        return not is_load and self.metric.canonical != "rows"


@dataclass(frozen=True)
class Figures:
    """Conditions with the figures that they name. Only those are computed."""

    conditions: list[Condition]
    named: dict[str, Figure]
    level: Level
    per_class: bool  # Whether they are put to each of many classes.
    comparison: Comparison | None = None
    are_gaps: bool = False  # Whether they are on the gaps between the segments, as `fairness` gives them.

    @classmethod
    def of(
        cls,
        predictions: BoundPredictions,
        policy: Policy,
        curve_metrics: Catalog,
        require: Columns | None,
        level: Level,
        baseline: object,
        models: list[str],
    ) -> list["Figures"]:
        """With many classes, the conditions on the model as a whole come apart from those on each class."""
        known, named = _catalog(predictions, policy, curve_metrics), dict[str, Figure]()

        def figure(name: str) -> Metric | None:
            if name in _DROPPED:
                return Metric(name, pl.col(_DROPPED[name]), can_excuse=True)
            if _gap_of(name):
                return Metric(name, pl.col(_FIGURE + name))
            if (found := Figure.named(name, known)) is None:
                return None
            if found.is_compared and baseline is None:
                raise ArgumentError(f'--require names "{name}", which needs a model as --baseline.')
            if found.part in BOUNDS and not is_bounded(predictions, found.metric):
                raise ArgumentError(
                    f'--require names "{name}". Only curve measures of stored counts have bounds.'
                )
            named[name] = found
            return Metric(name, pl.col(_FIGURE + name), can_excuse=found.metric.can_excuse and not found.part)

        catalog = replace(
            known, entries={}, families=[figure], listed=(*known.entries, *known.listed, *_DROPPED, *GAPS)
        )
        keyed = predictions.by_class(predictions.classes is not None)
        if not (conditions := parse_conditions(require, catalog, JobKeys(keyed))):
            raise ArgumentError('check needs a condition, such as --require "recall >= 0.9".')
        every, found = cls(conditions, named, level, predictions.keys.per_class), []
        if on_gaps := list(filter(every._is_on_gaps, conditions)):
            compared_within(predictions)
            found.append(cls(on_gaps, {}, level, predictions.classes is not None, are_gaps=True))
            conditions = [c for c in conditions if not every._is_on_gaps(c)]
        for per_class in (False, True):
            if own := [c for c in conditions if every._is_per_class(predictions, c) == per_class]:
                figures = {name.lower(): f for condition in own for name, f in every._in(condition).items()}
                kind = cls(own, figures, level, per_class)
                found.append(kind._checked(predictions.by_class(per_class), policy, baseline, models))
        return found

    def _is_on_gaps(self, condition: Condition) -> bool:
        gaps = [name for name in condition.term.columns if _gap_of(name)]
        if gaps and len(gaps) < len(condition.term.columns):
            raise ArgumentError(
                f'--require "{condition.text}" mixes {gaps[0]}, which is between the segments, with '
                "figures of each. Give them as two conditions."
            )
        return bool(gaps)

    def _gaps(self, evaluation: Evaluation, policy: Policy, min_rows: int) -> pl.DataFrame:
        """A row for each model and period, with the gaps that the conditions name."""
        names = {name.lower() for condition in self.conditions for name in condition.term.columns}
        level = None if names <= GAPS.keys() else self.level
        table = gaps_table(evaluation, policy, level, list({GAPS[_gap_of(name)] for name in names}), min_rows)
        return table.with_columns(column(name).alias(_FIGURE + name) for name in names)

    def ends(self, condition: Condition) -> dict[str, End]:
        """The ends of intervals that the condition names, by their columns."""
        found = {
            name.lower(): End(_gap_of(name), _NO_RANGE)
            for name in condition.term.columns
            if _gap_of(name) not in ("", name.lower())
        }
        for name, figure in self._in(condition).items():
            if figure.part in ENDS:
                found[name.lower()] = End(figure.metric.name, figure.metric.range)
            elif figure.part.endswith(ENDS):
                found[name.lower()] = End(_CENTRE + name.lower(), _NO_RANGE)
        return {_FIGURE + name: end for name, end in found.items()}

    def _is_per_class(self, predictions: BoundPredictions, condition: Condition) -> bool:
        metrics = [figure.metric for figure in self._in(condition).values()]
        whole = [metric.name for metric in metrics if metric.over_classes]
        each = [
            metric.name for metric in metrics if not metric.over_classes and metric.name.lower() != "rows"
        ]
        each += [name for name in (*CELLS, CLASS) if name in condition.test.reads()]
        if whole and each:
            raise ArgumentError(
                f'--require "{condition.text}" mixes {whole[0]}, which is of the whole model, with '
                f"{each[0]}, which each class has. Give them as two conditions."
            )
        return bool(predictions.classes and (each or (predictions.keys.per_class and not whole)))

    def _checked(
        self, predictions: BoundPredictions, policy: Policy, baseline: object, models: list[str]
    ) -> "Figures":
        """With the comparison that they need, if the job can give them."""
        metrics = distinct(each.metric for each in self.named.values())
        reserve(
            predictions,
            metrics,
            *metric_columns(predictions, policy, metrics, self.level),
            *CELLS,
            "threshold",
            *self.named,
        )
        if not (compared := self._compared()):
            return self
        tested = distinct(figure.metric for figure in compared.values())
        comparison = Comparison.of(predictions, policy, baseline, tested, self.level, models)
        predictions.schema(comparison.columns())
        return replace(self, comparison=comparison)

    def is_against_baseline(self, condition: Condition) -> bool:
        return any(figure.is_compared for figure in self._in(condition).values())

    def needs_threshold(self, condition: Condition) -> bool:
        metrics = [condition.test, *(figure.metric for figure in self._in(condition).values())]
        return self.are_gaps or any(metric.needs_threshold for metric in metrics)

    def needs_labels(self, condition: Condition) -> bool:
        """If not, a segment's size includes its unlabelled rows."""
        if self.are_gaps or not condition.test.reads().isdisjoint(CELLS):
            return True
        return any(figure.needs_labels for figure in self._in(condition).values())

    def is_on_count(self, condition: Condition) -> bool:
        sizes = {n.lower(): f.metric for n, f in self._in(condition).items() if not f.part.startswith("p_")}
        return not self.are_gaps and is_on_count(condition, sizes)

    def without_unseen(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Where no row has a label, no false alarm was seen. That does not make their number 0."""
        figures = [_FIGURE + name for name, figure in self.named.items() if figure.needs_labels]
        unseen = [name for name in (*CELLS, *figures) if name in frame]
        return frame.with_columns(pl.when(pl.col("rows") > 0).then(column(name)) for name in unseen)

    def holding(self, predictions: BoundPredictions, policy: Policy) -> Holding | None:
        """The rows that its comparison needs, which then serve its other figures too."""
        if self.comparison is None:
            return None
        metrics = distinct(figure.metric for figure in self.named.values())
        return holding_to_compare(predictions.by_class(self.per_class), metrics, policy)

    def own(self, evaluation: Evaluation, policy: Policy, min_rows: int) -> pl.DataFrame:
        """A row for each group, with the figures that need no other model."""
        predictions = evaluation.predictions
        if self.are_gaps:
            return self._gaps(
                evaluation.by(predictions.keys.names) if predictions.keys.totals else evaluation,
                policy,
                min_rows,
            )
        own = {name: figure for name, figure in self.named.items() if not figure.is_compared}
        metrics = distinct(
            [usual_curve_metrics().entries["rows"], *(figure.metric for figure in own.values())]
        )
        ends = {figure.metric.name for figure in own.values() if figure.part in ENDS}
        flagging = policy if any(map(self.needs_threshold, self.conditions)) else None

        frame = evaluation.with_totals(
            lambda groups: metric_table(groups, metrics, self.level, policy=flagging, estimated=ends)
        )
        figures: dict[str, str] = {}
        for name, figure in own.items():
            bounds = BOUNDS if not figure.part and is_bounded(predictions, figure.metric) else ()
            figures |= {_FIGURE + name + end: figure.metric.name + figure.part + end for end in ("", *bounds)}
        return frame.with_columns(column(source).alias(name) for name, source in figures.items())

    def with_compared(self, frame: pl.DataFrame, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        """The frame with the figures against the baseline too."""
        if self.comparison is None:
            return frame
        table, predictions = self.comparison.table(evaluation, policy), evaluation.predictions
        keys = [*predictions.keys.names, *[TOTAL_OVER] * predictions.keys.totals]
        for name, figure in (
            self._compared() | {_SHARED + "rows": Figure(self.comparison.metrics[0], "rows")}
        ).items():
            found = table.filter(metric=figure.metric.name).select(*map(column, keys), **{name: figure.part})
            frame = frame.join(found, keys, "left", nulls_equal=True, maintain_order="left")
        return frame

    def _in(self, condition: Condition) -> dict[str, Figure]:
        names = (used.name for used in condition.test.uses)
        return {name: self.named[name.lower()] for name in names if name.lower() in self.named}

    def _compared(self) -> dict[str, Figure]:
        """By column. Beside the baseline's figures, a model's own are taken on the cases that both scored."""
        wanted = {_FIGURE + name: figure for name, figure in self.named.items() if figure.is_compared}
        for name, figure in self.named.items():
            if figure.is_compared and figure.part.endswith(ENDS):
                wanted[_CENTRE + name] = Figure(figure.metric, "difference")
        for condition in filter(self.is_against_baseline, self.conditions):
            for name, own in self._in(condition).items():
                if not own.part and own.metric.interval:
                    wanted[_SHARED + _FIGURE + name.lower()] = Figure(own.metric, "value")
        return wanted


def _gap_of(name: str) -> str:
    """The gap that this is, or is an end of. Empty for any other name."""
    return next((gap for gap in GAPS if name.lower() in (gap, *(gap + end for end in ENDS))), "")


def _catalog(predictions: BoundPredictions, policy: Policy, curve_metrics: Catalog) -> Catalog:
    """A name that a whole model and each class both have, such as accuracy, goes by `per_class`."""
    each = two_class_metrics(predictions, policy, curve_metrics)
    if predictions.classes is None:
        return each
    whole = all_metrics(predictions.by_class(False), policy, curve_metrics)
    first, second = (each, whole) if predictions.keys.per_class else (whole, each)
    return replace(
        each,
        entries={"rows": each.entries["rows"]},
        families=[first.find, second.find],
        listed=(*whole.entries, *whole.listed, *each.entries),
        functions=(*each.functions, *whole.functions),
        hints=whole.hints | each.hints,
    )


def on_shared_cases(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with the figures of the cases that the baseline scored too, in place of the model's own."""
    shared = {name.removeprefix(_SHARED): name for name in frame.columns if name.startswith(_SHARED)}
    return frame.with_columns(**shared).cast(frame.schema)
