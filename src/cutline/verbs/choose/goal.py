"""What makes one threshold better than another: a `Goal`, and any `TotalCondition` on top of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import GAP, LOADS, PROBABILITIES, TOTAL, UNCONSTRAINED, working
from cutline.engine.counting.confusion import Confusion
from cutline.errors import ArgumentError, listing
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.sweeps import confusion_at
from cutline.expressions import Column, Columns
from cutline.expressions.arithmetic import SAME
from cutline.gate.expected import UNSCORED_SHARE, bounds_unscored
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import ConditionKeys, threshold_metrics
from cutline.metrics.catalog import Catalog
from cutline.metrics.conditions import (
    SUMS,
    Condition,
    Keys,
    all_hold,
    is_of_keys,
    is_share_of_classes,
    parse_conditions,
)
from cutline.metrics.linear import Forms, NotLinear
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.metrics.threshold import THRESHOLD_METRICS
from cutline.policies.grids import Rule, turned, turned_grid
from cutline.policies.policy import Policy
from cutline.spelling import spell, spell_quoted
from cutline.verbs.choose.guarantees import Guarantee, guarantees_of
from cutline.verbs.choose.parity import Window
from cutline.verbs.fairness import GAPS, MEASURES, check_groups, with_gaps

ALTERNATIVES = ("default", "flag nothing", "flag everything")  # What one might do without choosing.

_ADDITIVE_EXAMPLES = "such as recall, fpr, accuracy, flagged or cost"


@dataclass(frozen=True)
class Goal:
    """An objective, and the conditions that each group's threshold must meet."""

    objective: Metric
    sign: int  # 1 to maximize, −1 to minimize.
    policy: Policy  # A stand-in for the thresholds to come, which says whether they have a review zone.
    conditions: Sequence[Condition] = ()
    guarantees: Sequence[Guarantee] = ()  # The same conditions, under `--confidence`.
    jointly: bool = False  # Whether the guarantees must hold in all of a model's segments at once.
    on_unscored: Sequence[Condition] = ()  # No threshold bears on these. They are for the held-out rows.
    rule: Rule = "gt"

    @classmethod
    def of(
        cls,
        predictions: BoundPredictions,
        policy: Policy,
        maximize: Column | None,
        minimize: Column | None,
        require: Columns | None,
        confidence: float | None,
        jointly: bool | None = False,
        keys: Keys | None = None,
    ) -> "Goal":
        """The goal that these options state. Its conditions may name the `keys`."""
        predictions.needs_scores("choose")
        catalog = threshold_metrics(predictions, policy)
        objective, sign = _objective(catalog, maximize, minimize)
        if jointly and confidence is None:
            raise ArgumentError(
                f"{spell('--jointly')} needs {spell('--confidence')}, such as {spell('--confidence', 0.95)}."
            )
        conditions, on_unscored = _conditions(catalog, require, keys)
        guarantees = []
        if confidence is not None:
            if policy.has_review:
                raise ArgumentError(
                    f"{spell('--confidence')} cannot guarantee a review zone. "
                    f"Try it with {spell('--holdout')} or {spell('--folds')}."
                )
            guarantees = guarantees_of(predictions, conditions, confidence)
        return cls(
            objective, sign, policy, conditions, guarantees, bool(jointly), on_unscored, predictions.rule
        )

    @property
    def metrics(self) -> list[Metric]:
        """The objective, and the metrics that the conditions name."""
        metrics = [self.objective]
        for condition in self.conditions:
            metrics += _metrics_in(condition)
        return metrics

    @property
    def review_option(self) -> str | None:
        """The option that sends rows to a person, for a message."""
        if not self.policy.has_review:
            return None
        return spell("--review-top" if self.policy.queue else "--review")

    @property
    def reads_load(self) -> bool:
        return any(metric.reads_load for metric in self.metrics)

    def reads(self) -> set[str]:
        """The columns of a confusion frame that the goal is computed from."""
        return self.objective.reads().union(*(condition.test.reads() for condition in self.conditions))

    def value(self, frame: pl.DataFrame) -> Array:
        """The objective in each row of a confusion frame."""
        return with_metrics(frame, [self.objective])[self.objective.name].cast(pl.Float64).to_numpy()

    def merit(self, frame: pl.DataFrame) -> Array:
        """The value to maximize, or NaN where a condition fails. It takes no account of the guarantees."""
        return np.where(all_hold(self.conditions, frame), self.sign * self.value(frame), np.nan)

    @property
    def chosen(self) -> Metric:
        """The objective in the goal's direction, as a metric whose threshold the same rows chose."""
        return replace(self.objective, best="high" if self.sign > 0 else "low", merit=self._merit_in_draws)

    def _merit_in_draws(self, frame: pl.DataFrame) -> Array:
        """A draw's thresholds are `turned` scores."""
        return self.merit(frame.with_columns(threshold=turned(frame["threshold"].to_numpy(), self.rule)))

    def alternatives(self, evaluation: Evaluation) -> pl.DataFrame:
        """A row for each group, with two columns for each of the `ALTERNATIVES`.

        Its `working` name holds the objective there, and `meets` names whether the conditions hold.
        """
        grid = evaluation.predictions.grid
        default = evaluation.predictions.default_threshold
        is_default_known = grid is None or default in turned_grid(grid, self.rule)
        # Stored counts may lack the default. Any threshold gives the totals that the other two need.
        threshold = default if is_default_known else np.inf
        groups, confusion_of_groups = confusion_at(evaluation, (threshold,), self.metrics)
        at_default = confusion_of_groups(slice(None))
        extremes = [_at_extreme(at_default, self.rule, flags_all=flags_all) for flags_all in (False, True)]
        confusions = (at_default, *extremes)

        columns = {}
        for name, confusion in zip(ALTERNATIVES, confusions, strict=True):
            if self.policy.has_review:
                frame = Confusion.of_zone(confusion, confusion).frame(groups.described())
            else:
                frame = confusion.frame(groups.described())
            columns[working(name)] = self.value(frame)
            columns[meets(name)] = all_hold(self.conditions, frame)
        if not is_default_known:
            columns[working(ALTERNATIVES[0])] = np.full(len(at_default), np.nan)
        return pl.DataFrame(columns, nan_to_null=True)


def meets(alternative: str) -> str:
    """The column that says whether an alternative meets the conditions."""
    return working(f"{alternative} meets")


def _objective(catalog: Catalog, maximize: Column | None, minimize: Column | None) -> tuple[Metric, int]:
    """The metric and its sign. Costs alone stand for minimizing the cost."""
    if maximize is None and minimize is None and catalog.find("cost"):
        minimize = "cost"
    if maximize is not None and minimize is None:
        objective = catalog.one(maximize, "--maximize")
    elif minimize is not None and maximize is None:
        objective = catalog.one(minimize, "--minimize")
    else:
        raise ArgumentError(
            f"Give one goal: {spell('--maximize', 'METRIC')}, {spell('--minimize', 'METRIC')}, "
            f"or costs such as {spell('--cost-fn')}."
        )
    if is_share_of_classes(objective):
        raise ArgumentError(
            f"{objective.name} is the same at every threshold, so it cannot choose one. Name a metric "
            f"such as {listing(catalog.defaults[:3])}."
        )
    return objective, -1 if maximize is None else 1


def _conditions(
    catalog: Catalog, require: Columns | None, keys: Keys | None
) -> tuple[list[Condition], list[Condition]]:
    """The conditions on metrics, and those on the share of unscored cases."""
    catalog = replace(catalog, entries=catalog.entries | {UNSCORED_SHARE.name: UNSCORED_SHARE})
    on_metrics = []
    on_unscored = []
    for condition in parse_conditions(require, catalog, keys):
        if not bounds_unscored([condition]):
            on_metrics.append(condition)
        elif condition.test.reads_counts:
            raise ArgumentError(
                f"{spell_quoted('--require', condition.text)} mixes unscored with a metric. "
                "Give two conditions."
            )
        else:
            on_unscored.append(condition)
    return on_metrics, on_unscored


def _metrics_in(condition: Condition) -> list[Metric]:
    return [metric for metric in condition.test.uses if not is_of_keys(metric.name)]


def _at_extreme(confusion: Confusion, rule: Rule, *, flags_all: bool) -> Confusion:
    """The same rows at an infinite threshold, which flags all of them or none."""
    cells = {}
    for summand, (tp, fp, fn, tn) in confusion.cells.items():
        nothing = np.zeros_like(tp)
        if flags_all:
            cells[summand] = [tp + fn, fp + tn, nothing, nothing]
        else:
            cells[summand] = [nothing, nothing, tp + fn, fp + tn]
    all_rows = (
        None if confusion.all_rows is None else _at_extreme(confusion.all_rows, rule, flags_all=flags_all)
    )
    threshold = turned(np.full(len(confusion), -np.inf if flags_all else np.inf), rule)
    return Confusion(confusion.group, threshold, cells, all_rows=all_rows)


@dataclass(frozen=True)
class TotalCondition:
    """`--require-total`: a goal with one more condition, on all of a model's segments together.

    It is either a budget, which adds up over the segments, or a bound on a gap of `fairness`.
    """

    goal: Goal
    condition: Condition
    subject: Metric  # What the condition bounds.
    window: Window | None  # How close the rates must be, for a gap. None for a budget.

    @classmethod
    def of(cls, predictions: BoundPredictions, goal: Goal, require_total: Columns) -> "TotalCondition":
        """Refuses a condition or an objective that neither solver can take."""
        option = spell("--require-total")
        catalog = threshold_metrics(predictions, goal.policy)
        gaps = {name: Metric(name, pl.col(name), range=(0, 1), canonical=name) for name in GAPS}
        catalog = replace(catalog, entries=catalog.entries | gaps)
        model_keys = ConditionKeys(by_model(predictions))
        conditions = parse_conditions(require_total, catalog, model_keys, "--require-total")
        if len(conditions) != 1:
            raise ArgumentError(
                f"{option} takes one condition, not {len(conditions)}. {spell('--require')} takes more."
            )
        if goal.policy.has_review or goal.guarantees:
            other_option = goal.review_option or spell("--confidence")
            raise ArgumentError(
                f"{option} cannot be solved with {other_option}. "
                f"Give each segment its own {spell('--require')}."
            )

        (condition,) = conditions
        forms = _example_forms(predictions)
        if not _adds_up(goal.objective, forms):
            raise ArgumentError(
                f"{option} needs an objective that adds up over the segments, {_ADDITIVE_EXAMPLES}. "
                f'"{goal.objective.name}" does not.'
            )
        window = None
        if condition.test.reads() & GAPS.keys():
            check_groups(predictions)  # This refuses predictions that have no groups to compare.
            window = _window(condition)
        elif not _is_budget(condition, forms):
            raise ArgumentError(
                f'{option} cannot solve "{condition.text}". It takes a floor or a ceiling on what adds up '
                f"over the segments, {_ADDITIVE_EXAMPLES}; or on a gap of fairness."
            )

        subject = condition.subject
        assert subject is not None
        if subject.term:  # An expression has no name that would suit a column.
            subject = replace(subject, name="value")
        return cls(goal, condition, subject, window)

    @property
    def rates(self) -> list[Metric]:
        """The rates that are to be close together. A budget has none."""
        if self.window is None:
            return []
        assert self.subject.canonical is not None
        return THRESHOLD_METRICS.resolve(MEASURES[GAPS[self.subject.canonical]])

    @property
    def metrics(self) -> list[Metric]:
        """Those to show for each segment."""
        return self.rates or _metrics_in(self.condition)

    @property
    def reads_load(self) -> bool:
        return self.goal.reads_load or any(metric.reads_load for metric in self.metrics)

    @property
    def totals(self) -> list[str]:
        """The columns of the objective and the subject over all of a model's segments."""
        return list(dict.fromkeys([TOTAL + self.goal.objective.name, TOTAL + self.subject.name]))

    @property
    def unconstrained(self) -> str:
        """The column of the best total objective without this condition."""
        return UNCONSTRAINED + self.goal.objective.name

    @property
    def columns(self) -> Schema:
        return dict.fromkeys([*self.totals, self.unconstrained, GAP], pl.Float64)

    def model_counts(self, predictions: BoundPredictions, counts: pl.DataFrame) -> pl.DataFrame:
        """From the groups' counts, a row for each model with their sums, and with any gap between them."""
        aggregations = [pl.col(name).sum() for name in (*SUMS, *LOADS) if name in counts]
        aggregations.append(pl.col(PROBABILITIES).first())
        gap_name = self.subject.canonical
        if self.window and gap_name:
            counts = with_gaps(counts, predictions, GAPS[gap_name])
            gap = pl.col(gap_name)
            worst = gap.min() if gap_name.endswith("ratio") else gap.max()
            aggregations.append(pl.when(gap.null_count() == 0).then(worst))
        if predictions.keys.model:
            return counts.group_by("model", maintain_order=True).agg(aggregations)
        return counts.select(aggregations).head(len(counts))  # With no groups, there is no total either.

    def model_totals(self, predictions: BoundPredictions, counts: pl.DataFrame) -> pl.DataFrame:
        """From the groups' counts, a row for each model with its `totals`."""
        models = self.model_counts(predictions, counts)
        columns = {name: models[name] for name in predictions.keys.model_names}
        for metric in (self.goal.objective, self.subject):
            columns[TOTAL + metric.name] = with_metrics(models, [metric])[metric.name]
        return pl.DataFrame(columns)


def by_model(predictions: BoundPredictions) -> BoundPredictions:
    """With no key but the model."""
    return predictions.by(()).by_class(False)


def _example_forms(predictions: BoundPredictions) -> Forms:
    """The linear forms of a made-up model. Whether a metric adds up does not depend on the rows."""
    model = predictions.keys.model
    keys = pl.DataFrame(schema={model.name: model.dtype}).clear(1) if model else pl.DataFrame(height=1)
    return Forms(keys.with_columns(**{PROBABILITIES: True}), np.array([[7.0, 3.0]]))


def _adds_up(metric: Metric, forms: Forms) -> bool:
    try:
        return forms.of(metric).is_linear
    except NotLinear:
        return False


def _is_budget(condition: Condition, forms: Forms) -> bool:
    """Whether it is a floor or a ceiling on something that adds up over the segments."""
    if condition.sign == "=":
        return False
    try:
        ((margin, _),) = forms.limits(condition)
    except NotLinear:
        return False
    return margin.is_linear


def _window(condition: Condition) -> Window:
    """How close the condition wants the rates, with the leeway that comparisons give to the last bits."""
    name = condition.subject.canonical if condition.subject else None
    sign = condition.sign or ""
    bound = condition.bound
    allows_equal = "=" in sign
    leeway = SAME / 2 if allows_equal else -2 * SAME
    if name in GAPS and bound is not None:
        is_ceiling_on_difference = name.endswith("difference") and sign.startswith("<")
        if is_ceiling_on_difference and bound > 0:
            return Window(factor=1, width=bound * (1 + leeway))
        if is_ceiling_on_difference and bound == 0 and allows_equal:
            return Window(factor=1, width=5e-16)
        is_floor_on_ratio = name.endswith("ratio") and sign.startswith(">")
        if is_floor_on_ratio and (0 < bound < 1 or (bound == 1 and allows_equal)):
            # Where all rates are 0, their ratio is undefined.
            return Window(factor=(1 + leeway) / bound, width=0, floor=np.finfo(np.float64).tiny)
    raise ArgumentError(
        f'{spell("--require-total")} cannot solve "{condition.text}". Give a ceiling on a difference, as in '
        '"equal_opportunity_difference <= 0.02", or a floor on a ratio, as in '
        '"demographic_parity_ratio >= 0.8".'
    )
