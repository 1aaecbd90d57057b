"""What a report is asked for. Everything that can be wrong with the options is found before a row is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, cast

from cutline.errors import ArgumentError
from cutline.expressions import Column, Columns, as_list, pieces_of
from cutline.gate.expected import bounds_unscored
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import all_metrics, threshold_metrics, two_class_metrics
from cutline.inputs.opening import Input
from cutline.inputs.threshold import at_threshold, policy_to_choose
from cutline.metrics.catalog import Catalog
from cutline.metrics.conditions import Condition, is_total
from cutline.metrics.curve import CurveOptions, curve_catalog
from cutline.metrics.record import Metric, distinct
from cutline.options import options_in
from cutline.policies.grids import Quantiles, Thresholds
from cutline.policies.policy import Policy
from cutline.reporting.figures.layout import Layout, layout_of
from cutline.reporting.figures.monitoring import MonitoringPlan
from cutline.spelling import flag_of, spell
from cutline.stats.inference import Level
from cutline.verbs.adverse_impact import AdverseImpact
from cutline.verbs.check import check
from cutline.verbs.check.gate import Gate
from cutline.verbs.choose import plan_choice
from cutline.verbs.choose.goal import Goal, TotalCondition
from cutline.verbs.choose.plan import ChoicePlan
from cutline.verbs.fairness import check_groups
from cutline.verbs.mistakes import mistakes
from cutline.verbs.probabilities import calibration
from cutline.verbs.sharing import check_call
from cutline.verbs.slices import MIN_ROWS, SliceSearch
from cutline.verbs.summary import summary
from cutline.verbs.sweep import sweep_grid

ExplorerGrid: TypeAlias = tuple[float, ...] | Quantiles | Literal["auto"]

MOST_STEPS = 1001
_CUT_OPTIONS = ("threshold", "top")
_GOAL_OPTIONS = ("maximize", "minimize", "holdout", "confidence", "require_total", "review")
_CURVE_METRICS = ("roc_auc", "average_precision", "brier", "log_loss")


@dataclass(frozen=True)
class ReportPlan:
    """The report's options, resolved against the table.

    `choice_plan`, `gate` and `search` say how their verbs understand the options, so that the page can
    describe them. The figures come from calling those verbs with `goal_options`, `check_options` and
    `search_options`.
    """

    options: Mapping[str, Any]  # The report's own, as they were given.
    predictions: BoundPredictions  # With every key: the model, the segments and the period.
    policy: Policy
    catalog: Catalog  # Of the metrics over all thresholds.
    level: Level
    grid: ExplorerGrid = "auto"
    metrics: list[Metric] = field(default_factory=list)  # At a threshold.
    curve_metrics: list[Metric] = field(default_factory=list)
    # Those that the user named, and by which groups of any size can be ranked.
    preferred: list[Metric] = field(default_factory=list)
    choice_plan: ChoicePlan | None = None
    goal_options: Mapping[str, Any] = field(default_factory=dict)
    gate: Gate | None = None
    check_options: Mapping[str, Any] = field(default_factory=dict)
    search: SliceSearch | None = None
    search_options: Mapping[str, Any] = field(default_factory=dict)
    per_class: "ReportPlan | None" = None  # With many classes, this has the metrics of each class.
    impact: AdverseImpact | None = None
    monitoring: MonitoringPlan | None = None
    spends_on_unlabelled: bool = False  # Whether the goal's loads count such rows. Only the rows can tell.

    # The goal

    @property
    def goal(self) -> Goal | None:
        return self.choice_plan.goal if self.choice_plan else None

    @property
    def in_total(self) -> TotalCondition | None:
        return self.choice_plan.in_total if self.choice_plan else None

    @property
    def has_holdout(self) -> bool:
        return self.choice_plan is not None and self.choice_plan.holdout is not None

    @property
    def conditions(self) -> Sequence[Condition]:
        """Those of the goal that are put to all of a model's rows."""
        if self.in_total:
            return [] if self.in_total.window else [self.in_total.condition]
        return self.goal.conditions if self.goal else []

    @property
    def is_unrepeated(self) -> bool:
        """Whether the page's own rows chose its thresholds, by a search that resamples do not repeat."""
        if self.choice_plan is None or self.has_holdout:
            return False
        return bool(self.in_total or self.policy.has_review or self.spends_on_unlabelled)

    # The groups

    @property
    def models(self) -> list[str]:
        """The key of the models, if there is one."""
        return self.predictions.keys.model_names

    @property
    def segments(self) -> list[str]:
        """The keys of the segments, without the period."""
        keys = self.predictions.keys
        return [key.name for key in keys.segments if key is not keys.period]

    @property
    def min_rows(self) -> int:
        return MIN_ROWS if self.options["min_rows"] is None else self.options["min_rows"]

    # The metrics

    @property
    def level_text(self) -> str:
        return f"{self.level.value * 100:g}%"

    @cached_property
    def all_metrics(self) -> Catalog:
        return all_metrics(self.predictions, self.policy, self.catalog)

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.predictions, self.policy)

    def metric(self, name: str) -> Metric:
        """A metric of either kind, under the name by which the user asked for it, if they did.

        Of a model of many classes, `recall` stands for its macro average.
        """
        if self.per_class and not self.all_metrics.find(name):
            name = f"macro_{name}"
        for metric in (*self.metrics, *self.curve_metrics):
            if metric.canonical == name:
                return metric
        return self.all_metrics.one(name, "--metrics")

    @property
    def without_review(self) -> "ReportPlan":
        """For the explorer, which moves a single threshold."""
        if not self.policy.has_review:
            return self
        policy = self.predictions.default_policy
        catalog = threshold_metrics(self.predictions, policy)
        counterparts = [catalog.find(metric.name) for metric in self.metrics]
        metrics = [metric for metric in counterparts if metric] or catalog.resolve(None)
        return replace(self, policy=policy, metrics=metrics, preferred=[], choice_plan=None)


def is_of_counts(metric: Metric) -> bool:
    """Whether it judges the flags, or the top class, and not the scores."""
    return metric.needs_threshold or any(statistic.top for statistic in metric.over_classes)


def plan_report(
    predictions: BoundPredictions, options: Mapping[str, Any], common_options: Mapping[str, Any]
) -> ReportPlan:
    """`options` are the report's own, and `common_options` those that every verb takes."""
    predictions.observer.warns_of_thin = False
    predictions.needs_top_class("a report")
    given_keys = predictions.keys
    predictions, policy = _with_policy(predictions, options)
    level = Level.usual(options["interval"], options["interval_method"])
    plan = ReportPlan(options, predictions.by_class(False), policy, curve_catalog(common_options), level)
    if predictions.classes is None:
        plan = _with_two_class_metrics(_with_goal(plan), options["metrics"])
    else:
        plan = _with_classes(plan)

    if options["bins"] is not None:
        check_call(calibration, predictions, bins=options["bins"])
    if options["baseline"] is not None:
        predictions.keys.needs_models(spell("--baseline"))
    if options["fairness"]:
        check_groups(plan.predictions)
    impact = AdverseImpact.of(plan.predictions, options["favourable"], options["reference_group"], given_keys)
    plan = replace(plan, impact=impact)
    plan = _with_search(_with_checks(plan, common_options))
    plan = replace(plan, grid=_grid(predictions, options["thresholds"]))
    if options["mistakes"] is not None:
        check_call(mistakes, predictions, threshold=policy, limit=options["mistakes"])
    return plan


def _with_policy(
    predictions: BoundPredictions, options: Mapping[str, Any]
) -> tuple[BoundPredictions, Policy]:
    """As `at_threshold`. Under a goal, the policy only stands for the thresholds that are to be chosen."""
    if _given_flags(options, ["review", "review_top"]) and not _given_flags(options, _CUT_OPTIONS):
        predictions, policy = policy_to_choose(
            predictions,
            review=bool(options["review"]),
            review_top=options["review_top"],
            top_per=options["top_per"],
        )
    else:
        predictions, policy = at_threshold(
            predictions,
            options["threshold"],
            options["top"],
            options["top_per"],
            review_top=options["review_top"],
            takes_review=predictions.classes is None,
        )
    two_class_flags = _given_flags(options, ["review", "require_total"])
    if predictions.classes and two_class_flags:
        raise ArgumentError(f"With many classes, {two_class_flags[0]} is for choose, and not for a report.")
    return predictions, policy


def _given_flags(options: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    """Those of these options that the user gave, spelled for a message."""
    flags = []
    for name in names:
        value = options[name]
        is_empty = isinstance(value, list | tuple) and not value
        if value is not None and value is not False and not is_empty:
            flags.append(spell(flag_of(name)))
    return flags


def _with_goal(plan: ReportPlan) -> ReportPlan:
    """Costs alone are a goal, as they are for `choose`, unless the threshold is given."""
    options = plan.options
    goal_flags = _given_flags(options, _GOAL_OPTIONS)
    cut_flags = _given_flags(options, _CUT_OPTIONS)
    if goal_flags and cut_flags:
        raise ArgumentError(
            f"Give {cut_flags[0]} or {goal_flags[0]}, not both: a goal chooses the threshold."
        )
    is_priced = threshold_metrics(plan.predictions, plan.policy).find("cost") is not None
    # Hard predictions and the top class are a decision already.
    is_decided = bool(cut_flags) or plan.policy.is_predicted
    if not goal_flags and (is_decided or not (is_priced or plan.policy.queue)):
        return plan

    # Only under a condition on all segments together does each get a threshold of its own.
    require_total = as_list(options["require_total"])
    by = plan.segments if require_total else []
    goal_options = {
        **{name: options[name] for name in _GOAL_OPTIONS},
        "review_top": plan.policy if plan.policy.queue else None,
        "require": as_list(options["require"]),
        "require_total": require_total,
        "metrics": [],
        "by": by,
        "totals": bool(by),
    }
    choice_plan = plan_choice(cast(Input, plan.predictions), **goal_options)
    return replace(plan, choice_plan=choice_plan, goal_options=goal_options)


def _with_two_class_metrics(plan: ReportPlan, given: Columns | None) -> ReportPlan:
    """Those that the user named or else the usual ones, and those that the page needs."""
    catalog = threshold_metrics(plan.predictions, plan.policy)
    named = _named_metrics(plan, given)
    metrics = [metric for metric in named if metric.needs_threshold] or catalog.resolve(None)
    if cost := plan.all_metrics.find("cost"):
        metrics.append(cost)
    if plan.choice_plan:
        metrics += plan.choice_plan.metrics
    if plan.policy.has_review:
        metrics += catalog.resolve(["reviewed", "review_rate", "overall_recall"])
    has_flag_rate = any(metric.canonical == "flag_rate" for metric in metrics)
    if has_flag_rate and "flagged" not in plan.predictions.keys.names:
        metrics += catalog.resolve("flagged")  # A review budget is staffed by the number.

    curve_metrics = []
    if not plan.predictions.hard:
        curve_metrics = [metric for metric in named if not metric.needs_threshold]
        curve_metrics = curve_metrics or plan.catalog.resolve(_CURVE_METRICS)
    return _with_metrics(plan, given, metrics, curve_metrics)


def _with_classes(plan: ReportPlan) -> ReportPlan:
    """With a plan for each class against the rest, which any goal is for, and the whole model's metrics."""
    of_model, of_classes = _split_metrics(plan)
    per_class = _with_goal(replace(plan, predictions=plan.predictions.by_class(True)))
    per_class = _with_two_class_metrics(per_class, of_classes)
    plan = replace(
        plan, per_class=per_class, choice_plan=per_class.choice_plan, goal_options=per_class.goal_options
    )

    named = _named_metrics(plan, of_model)
    usual = [metric for metric in plan.all_metrics.resolve(None) if metric.interval]
    metrics = list(filter(is_of_counts, named)) or list(filter(is_of_counts, usual))
    if cost := plan.all_metrics.find("micro_cost"):
        metrics.append(cost)
    curve_metrics = [metric for metric in named if not is_of_counts(metric)]
    curve_metrics = curve_metrics or [metric for metric in usual if not is_of_counts(metric)]
    if cost := plan.all_metrics.find("cost"):  # That of a cost matrix, which no threshold moves.
        curve_metrics = [metric for metric in curve_metrics if metric.name != cost.name]
        (metrics if plan.policy.is_predicted else curve_metrics).insert(0, cost)
    return _with_metrics(plan, of_model, metrics, curve_metrics)


def _split_metrics(plan: ReportPlan) -> tuple[list[Column], list[Column]]:
    """The user's metrics of the whole model, and those that each class has."""
    of_model = []
    of_classes = []
    for name in pieces_of(plan.options["metrics"]):
        try:
            plan.all_metrics.resolve(name)
            of_model.append(name)
        except ArgumentError as error:
            try:
                two_class_metrics(plan.predictions, plan.policy, plan.catalog).resolve(name)
            except ArgumentError:
                raise error from None
            of_classes.append(name)
    return of_model, of_classes


def _named_metrics(plan: ReportPlan, given: Columns | None) -> list[Metric]:
    """Without those that only describe the sample."""
    return [metric for metric in plan.all_metrics.beside_counts(given or []) if metric.interval]


def _with_metrics(
    plan: ReportPlan, given: Columns | None, metrics: list[Metric], curve_metrics: list[Metric]
) -> ReportPlan:
    """Refuses the metrics that the table cannot give, and keys that are named like them."""
    keys = plan.predictions.keys
    check_call(
        summary,
        plan.predictions,
        metrics=[*distinct([*metrics, *curve_metrics]), "rows"],
        threshold=plan.policy,
        **plan.level.as_options,
        by=keys.names,
        totals=keys.totals,
        per_class=keys.per_class,
    )
    by_name = [name for name in pieces_of(given) if not isinstance(name, str) or name.lower() != "all"]
    preferred = [metric for metric in _named_metrics(plan, by_name) if metric.best and not is_total(metric)]
    return replace(plan, metrics=distinct(metrics), curve_metrics=curve_metrics, preferred=preferred)


def _with_checks(plan: ReportPlan, common_options: Mapping[str, Any]) -> ReportPlan:
    """Where there is no goal, the conditions of `require` are checks too."""
    options = plan.options
    conditions = as_list(options["check"])
    if plan.choice_plan is None:
        conditions += as_list(options["require"])
    candidate = options["candidate"]
    if not conditions:
        if candidate is not None:
            raise ArgumentError(
                f"{spell('--candidate')} names the models to check. Give a condition, as in "
                f"{spell('--check', 'recall >= 0.9')}."
            )
        return plan

    predictions = plan.predictions
    min_rows = options["min_rows"] or 0
    gate = Gate.of(
        predictions,
        plan.policy,
        plan.catalog,
        conditions,
        plan.level,
        options["baseline"],
        candidate,
        min_rows,
        plan.impact,
    )
    check_options = {
        **{name: common_options[name] for name in options_in(CurveOptions) if name in common_options},
        "require": conditions,
        "baseline": gate.baseline,  # The page may name one only to show the differences from it.
        "candidate": candidate,
        "min_rows": min_rows,
        "favourable": plan.impact,
        **plan.level.as_options,
        "by": predictions.keys.names,
        "totals": predictions.keys.totals,
    }
    check_call(check, predictions, threshold=plan.policy, **check_options)
    plan = replace(plan, gate=gate, check_options=check_options)

    choice_plan = plan.choice_plan
    is_judged_on_holdout = choice_plan is not None and plan.has_holdout and choice_plan.is_gated
    if (
        is_judged_on_holdout
        and bounds_unscored(gate.conditions)
        and not (plan.goal and plan.goal.on_unscored)
    ):
        # The checks' own bound takes the place of the usual one, which `choose` would apply.
        require = [*plan.goal_options["require"], "unscored <= 1"]
        plan = replace(plan, goal_options={**plan.goal_options, "require": require})
    return plan


def _with_search(plan: ReportPlan) -> ReportPlan:
    """Without `over`, several segment keys are searched, since the table shows only their full crossing."""
    predictions = plan.predictions
    options = plan.options
    over: Columns = as_list(options["over"])
    if options["over"] is None:
        if len(plan.segments) < 2 or predictions.stored is not None or plan.policy.has_review:
            return plan
        over = plan.segments
    if plan.policy.has_review:
        raise ArgumentError(
            f"{spell('--over')} searches at one threshold, and not with a review zone. Use {spell('--by')}."
        )
    limits = {"depth": options["depth"], "min_rows": options["min_rows"] or None, "alpha": options["alpha"]}
    search = SliceSearch.of(predictions, over, None, plan.level, **limits)
    # A key that is in `by` and is not searched would have each of its segments searched apart.
    by = [key.name for key in predictions.keys.segments if key in search.over]
    search_options = {**limits, "over": over, "by": by, **plan.level.as_options}
    return replace(plan, search=search, search_options=search_options)


def _grid(predictions: BoundPredictions, thresholds: Thresholds | None) -> ExplorerGrid:
    grid = sweep_grid(predictions, thresholds, [], None)
    if grid == "auto":
        return grid
    if grid == "all" or (grid.count if isinstance(grid, Quantiles) else len(grid)) > MOST_STEPS:
        raise ArgumentError(
            f"A report's explorer takes up to {MOST_STEPS:,} thresholds. Use a grid such as quantiles:200."
        )
    return grid
