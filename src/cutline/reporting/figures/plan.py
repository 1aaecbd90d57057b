"""What a report is asked for. Everything that can be wrong with the options is found before a row is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from cutline.errors import ArgumentError
from cutline.evaluation.schema import count_type, reserve, sweep_columns
from cutline.expressions import Column, Columns, as_list, pieces_of
from cutline.gate.expected import bounds_unscored
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import all_metrics, threshold_metrics, two_class_metrics
from cutline.inputs.key_terms import JobKeys
from cutline.inputs.threshold import at_threshold, policy_to_choose
from cutline.metrics.catalog import Catalog
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Metric, distinct
from cutline.metrics.totals import is_total
from cutline.policies.grids import Quantiles, Thresholds
from cutline.policies.policy import Policy
from cutline.reporting.figures.monitoring import MonitoringPlan
from cutline.stats.draws import Level
from cutline.verbs.calibration import Calibration
from cutline.verbs.check.gate import Gate
from cutline.verbs.choose.chooser import Chooser
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.total_condition import TotalCondition
from cutline.verbs.fairness import compared_within
from cutline.verbs.mistakes import MistakeList
from cutline.verbs.slices import search_for
from cutline.verbs.slices.search import MIN_ROWS, SliceSearch
from cutline.verbs.sweep import sweep_grid

MOST_STEPS = 1001
_CUTS = ("threshold", "top")
_OF_A_GOAL = ("maximize", "minimize", "holdout", "confidence", "require_total", "review")
_CURVE_METRICS = ("roc_auc", "average_precision", "brier", "log_loss")


@dataclass(frozen=True)
class ReportPlan:
    """The report's options, resolved against the table."""

    options: Mapping[str, Any]  # The report's own, as they were given.
    predictions: BoundPredictions  # With every key: the model, the segments and the period.
    policy: Policy
    catalog: Catalog  # Of the metrics over all thresholds.
    level: Level
    metrics: list[Metric]  # At a threshold.
    curve_metrics: list[Metric]
    preferred: list[Metric]  # Those that the user named and by which groups of any size can be ranked.
    chooser: Chooser | None
    gate: Gate | None
    search: SliceSearch | None
    grid: tuple[float, ...] | Quantiles | Literal["auto"]
    mistakes: MistakeList | None
    per_class: "ReportPlan | None" = (
        None  # With many classes, the metrics of each. Those above are of the whole.
    )
    monitoring: MonitoringPlan | None = None
    spends_on_unlabelled: bool = False  # Whether the goal's loads count such rows. Only the rows can tell.

    @classmethod
    def of(
        cls, predictions: BoundPredictions, curve_metrics: Catalog, options: Mapping[str, Any]
    ) -> "ReportPlan":
        predictions.observer.warns_of_thin = False
        policy = policy_to_choose(predictions, review=bool(options["review"]))
        cut = {name: options[name] for name in (*_CUTS, "top_per")}
        if not options["review"] or any(map(_is_given, cut.values())):
            predictions, policy = at_threshold(predictions, **cut, takes_review=predictions.classes is None)
        for name in (
            name for name in ("review", "require_total") if predictions.classes and _is_given(options[name])
        ):
            raise ArgumentError(f"With many classes, {_flag(name)} is for choose, and not for a report.")
        level = Level.usual(options["interval"])
        per_class = None
        if predictions.classes:
            predictions = predictions.by_class(False)
            whole, each = _split(predictions, policy, curve_metrics, options["metrics"])
            own = {**dict.fromkeys(("check", "fairness", "over", "baseline", "candidate")), "metrics": each}
            per_class = cls._of(predictions.by_class(True), policy, curve_metrics, level, {**options, **own})
            options = {**options, "metrics": whole}
        return cls._of(predictions, policy, curve_metrics, level, options, per_class)

    @classmethod
    def _of(
        cls,
        predictions: BoundPredictions,
        policy: Policy,
        curve_metrics: Catalog,
        level: Level,
        options: Mapping[str, Any],
        per_class: "ReportPlan | None" = None,
    ) -> "ReportPlan":
        catalog = all_metrics(predictions, policy, curve_metrics)
        named = [m for m in catalog.beside_counts(options["metrics"] or []) if m.interval]
        chooser = per_class.chooser if per_class else _chooser(predictions, policy, curve_metrics, options)
        flagging, overall = (
            _over_classes(predictions, policy, curve_metrics, named)
            if per_class
            else _two_class(predictions, policy, curve_metrics, named, chooser)
        )
        predictions.schema(
            {
                "rows": count_type(predictions, policy),
                **sweep_columns(predictions, policy, [*flagging, *overall], level),
            }
        )
        if options["bins"] is not None:
            Calibration.of(predictions, options["bins"], level)
        if options["baseline"] is not None:
            predictions.keys.needs_models("--baseline")
        if options["fairness"]:
            compared_within(predictions)
        conditions = as_list(options["check"]) + (
            [] if chooser or predictions.keys.per_class else as_list(options["require"])
        )
        if options["candidate"] is not None and not conditions:
            raise ArgumentError(
                '--candidate names the models to check. Give a condition, as in --check "recall >= 0.9".'
            )
        settings = options["baseline"], options["candidate"], options["min_rows"] or 0
        gate = (
            Gate.of(predictions, policy, curve_metrics, conditions, level, *settings) if conditions else None
        )
        if gate is not None:
            reserve(predictions, [], *gate.columns())
        if chooser and gate and bounds_unscored(gate.conditions) and not chooser.goal.on_unscored:
            chooser = replace(chooser, leaves_unscored=True)
        return cls(
            options=options,
            predictions=predictions,
            policy=policy,
            catalog=curve_metrics,
            level=level,
            metrics=flagging,
            curve_metrics=overall,
            preferred=[m for m in named if m.best and not is_total(m)],
            chooser=chooser,
            gate=gate,
            search=None
            if predictions.keys.per_class
            else _search(predictions, policy, curve_metrics, options, level),
            per_class=per_class,
            grid=_grid(predictions, options["thresholds"]),
            mistakes=None
            if options["mistakes"] is None
            else MistakeList.of(_for_mistakes(predictions), options["mistakes"]),
        )

    @property
    def outcome_names(self) -> list[str]:
        """The two metrics that say most about what a threshold does."""
        if self.predictions.is_top_class:
            return ["coverage", "selective_accuracy"]
        return ["overall_recall" if self.policy.has_review else "recall", "precision"]

    @property
    def without_review(self) -> "ReportPlan":
        """For the explorer, which moves a single threshold."""
        if not self.policy.has_review:
            return self
        predictions, policy = self.predictions, self.predictions.default_policy
        metrics = [
            own
            for metric in self.metrics
            if (own := threshold_metrics(predictions, policy).find(metric.name))
        ]
        return replace(
            self,
            policy=policy,
            metrics=metrics or threshold_metrics(predictions, policy).resolve(None),
            preferred=[],
            chooser=None,
        )

    @property
    def in_total(self) -> TotalCondition | None:
        return self.chooser.in_total if self.chooser else None

    @property
    def conditions(self) -> Sequence[Condition]:
        """Those of the goal that are put to all of a model's rows."""
        if self.in_total:
            return [] if self.in_total.window else [self.in_total.condition]
        return self.goal.conditions if self.goal else []

    @property
    def is_unrepeated(self) -> bool:
        """Whether the page's own rows chose its thresholds, by a search that resamples do not repeat."""
        if self.chooser is None or self.has_holdout:
            return False
        return bool(self.in_total or self.policy.has_review or self.spends_on_unlabelled)

    @property
    def models(self) -> list[str]:
        """The key of the models, if there is one."""
        return self.predictions.by(()).by_class(False).keys.names

    @property
    def segments(self) -> list[str]:
        return [key.name for key in self.predictions.keys.segments if key is not self.predictions.keys.period]

    @property
    def min_rows(self) -> int:
        return MIN_ROWS if self.options["min_rows"] is None else self.options["min_rows"]

    @property
    def level_text(self) -> str:
        return f"{self.level.value * 100:g}%"

    @property
    def goal(self) -> Goal | None:
        return self.chooser.goal if self.chooser else None

    @property
    def has_holdout(self) -> bool:
        return self.chooser is not None and self.chooser.holdout is not None

    def metric(self, name: str) -> Metric:
        """A metric of either kind, under the name by which the user asked for it, if they did.

        Of a model of many classes, `recall` stands for its macro average.
        """
        if self.per_class and not all_metrics(self.predictions, self.policy, self.catalog).find(name):
            name = f"macro_{name}"
        own = (metric for metric in (*self.metrics, *self.curve_metrics) if metric.canonical == name)
        return next(own, None) or all_metrics(self.predictions, self.policy, self.catalog).one(
            name, "--metrics"
        )


def is_of_counts(metric: Metric) -> bool:
    """Whether it judges the flags, or the top class, and not the scores."""
    return metric.needs_threshold or any(each.top for each in metric.over_classes)


def _two_class(
    predictions: BoundPredictions,
    policy: Policy,
    curve_metrics: Catalog,
    named: list[Metric],
    chooser: Chooser | None,
) -> tuple[list[Metric], list[Metric]]:
    """The metrics at a threshold, and those over all thresholds."""
    flagging = [m for m in named if m.needs_threshold] or threshold_metrics(predictions, policy).resolve(None)
    flagging += [
        *filter(None, [all_metrics(predictions, policy, curve_metrics).find("cost")]),
        *(chooser.metrics if chooser else ()),
    ]
    flagging += threshold_metrics(predictions, policy).resolve(
        ["reviewed", "review_rate", "overall_recall"] * policy.has_review
    )
    if (
        any(metric.canonical == "flag_rate" for metric in flagging)
        and "flagged" not in predictions.keys.names
    ):
        flagging += threshold_metrics(predictions, policy).resolve(
            "flagged"
        )  # A review budget is staffed by the number.
    overall = [m for m in named if not m.needs_threshold] or curve_metrics.resolve(_CURVE_METRICS)
    return distinct(flagging), [] if predictions.hard else overall


def _over_classes(
    predictions: BoundPredictions, policy: Policy, curve_metrics: Catalog, named: list[Metric]
) -> tuple[list[Metric], list[Metric]]:
    """As `_two_class`, for a model of many classes as a whole."""
    catalog = all_metrics(predictions, policy, curve_metrics)
    usual = [metric for metric in catalog.resolve(None) if metric.interval]
    flagging, overall = (
        [m for m in named if is_of_counts(m) == side] or [m for m in usual if is_of_counts(m) == side]
        for side in (True, False)
    )
    return distinct([*flagging, *filter(None, [catalog.find("micro_cost")])]), overall


def _split(
    predictions: BoundPredictions, policy: Policy, curve_metrics: Catalog, asked: Columns | None
) -> tuple[list[Column], list[Column]]:
    """The metrics of the whole model, and those that each class has."""
    whole, each = [], []
    for piece in pieces_of(asked):
        try:
            all_metrics(predictions, policy, curve_metrics).resolve(piece)
            whole.append(piece)
        except ArgumentError as error:
            try:
                two_class_metrics(predictions, policy, curve_metrics).resolve(piece)
            except ArgumentError:
                raise error from None
            each.append(piece)
    return whole, each


def _chooser(
    predictions: BoundPredictions, policy: Policy, curve_metrics: Catalog, options: Mapping[str, Any]
) -> Chooser | None:
    """Costs alone are a goal, as they are for `choose`, unless the threshold is given."""
    stated, given = (
        [_flag(name) for name in names if _is_given(options[name])] for names in (_OF_A_GOAL, _CUTS)
    )
    if stated and given:
        raise ArgumentError(f"Give {given[0]} or {stated[0]}, not both: a goal chooses the threshold.")
    is_priced = threshold_metrics(predictions, policy).find("cost") is not None and not predictions.hard
    is_priced = is_priced and not policy.is_top_class  # There, one class for each case is the decision.
    if not stated and not (is_priced and not given):
        return None
    is_whole = _is_given(options["require_total"])
    predictions = predictions.by(
        [key.name for key in predictions.keys.segments if is_whole and key is not predictions.keys.period]
    )
    aims = {name: options[name] for name in ("maximize", "minimize", "require", "confidence")}
    goal = Goal.of(predictions, policy, **aims, keys=JobKeys(predictions))
    return Chooser.of(predictions, goal, [], options["holdout"], require_total=options["require_total"])


def _is_given(value: object) -> bool:
    return value is not None and value is not False and not (isinstance(value, list | tuple) and not value)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _for_mistakes(predictions: BoundPredictions) -> BoundPredictions:
    return predictions.by(()).by_class(predictions.classes is not None)


def _search(
    predictions: BoundPredictions,
    policy: Policy,
    curve_metrics: Catalog,
    options: Mapping[str, Any],
    level: Level,
) -> SliceSearch | None:
    """Without `over`, several segment keys are searched, since the table shows only their full crossing."""
    over, keys = (
        options["over"],
        [key.name for key in predictions.keys.segments if key is not predictions.keys.period],
    )
    if over is None and (len(keys) < 2 or predictions.stored is not None or policy.has_review):
        return None
    if policy.has_review:
        raise ArgumentError("--over searches at one threshold, and not with a review zone. Use --by.")
    settings = options["depth"], options["min_rows"] or None, options["alpha"]
    return search_for(predictions).of(predictions, keys if over is None else over, None, level, *settings)


def _grid(
    predictions: BoundPredictions, thresholds: Thresholds | None
) -> tuple[float, ...] | Quantiles | Literal["auto"]:
    grid = sweep_grid(predictions, thresholds, [], None)
    if grid == "all" or (grid.count if isinstance(grid, Quantiles) else len(grid)) > MOST_STEPS:
        raise ArgumentError(
            f"A report's explorer takes up to {MOST_STEPS:,} thresholds. Use a grid such as quantiles:200."
        )
    return grid
