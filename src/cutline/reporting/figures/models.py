"""Each model over all its rows: its threshold, its metrics, and how it stands to the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
import polars as pl

from cutline.charts.labels import legible
from cutline.columns import CELLS, ENDS, HOLDOUT, PROBABILITIES, REVIEWED, TOTAL_OVER, working
from cutline.engine.positions import positions
from cutline.errors import DataError
from cutline.evaluation.loads import with_loads
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.sweeps import sweep_table
from cutline.evaluation.tables import metric_table
from cutline.inputs.catalogs import all_metrics, threshold_metrics
from cutline.metrics.record import Array, Metric, distinct
from cutline.metrics.totals import is_on_count, is_total
from cutline.policies.grids import even_edges
from cutline.policies.policy import DEFAULT_POLICY, DEFAULT_THRESHOLD, Policy
from cutline.reporting.figures.plan import ReportPlan
from cutline.stats.draws import Level
from cutline.stats.threshold_intervals import clipped_interval
from cutline.verbs.calibration import Calibration
from cutline.verbs.choose.alone import chosen_ends
from cutline.verbs.choose.chooser import Chooser, policy_of
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.held_out import scaled, scales
from cutline.verbs.compare import Comparison
from cutline.wording import groups_text, key_text

MOST_MODELS = 100

# What the page's sentences and tables use, whichever metrics were asked for.
_ALWAYS = ("accuracy", "balanced_accuracy", "majority_accuracy", "precision", "recall", "specificity")
_RARE_SCORES = 0.3  # Scores that all lie below this would fill only three of ten even bins.


class Standing(IntEnum):
    """How a model fares with the goal, from best to worst."""

    MET = 0
    MISSED_ON_HOLDOUT = 1
    INFEASIBLE = 2


@dataclass(frozen=True)
class Leaderboard:
    """Frames of a row for each model, all in the same order."""

    names: list[str]  # One empty name, where the table has no models.
    choice: pl.DataFrame | None
    policy: Policy
    figures: pl.DataFrame  # The counts and all metrics, with intervals.
    trivial: pl.DataFrame | None  # The cost of flagging nothing, and everything.
    headline: Metric
    standing: list[Standing]
    ranking: list[int]  # The models' numbers, best first.
    contenders: int = 1  # The leader, and the models that cannot be told from it.
    # The worse end of the leader's headline, once its pick among them is allowed for.
    picked: Mapping[str, float | None] = field(default_factory=dict)
    shares: pl.DataFrame | None = None  # Under `--require-total`, the choice for each model and segment.
    scale: pl.DataFrame | None = None  # Under a holdout, the `scales` of the models' counts.

    def as_judged(self, counts: pl.DataFrame) -> pl.DataFrame:
        """Some models' counts, as the goal's conditions are put to them."""
        return counts if self.scale is None else scaled(counts, self.scale)

    @property
    def leader(self) -> int:
        return self.ranking[0]

    @property
    def by_segment(self) -> bool:
        """Whether each segment has a threshold of its own."""
        return bool(set(self.policy.names) - {"model"})

    def label(self, model: int | None = None) -> str:
        """A model's name in a sentence, or the leader's."""
        name = self.names[self.leader if model is None else model]
        return legible(name) if name else "the model"

    def row(self, model: int | None = None) -> dict[str, Any]:
        return self.figures.row(self.leader if model is None else model, named=True)


def check_models(models: Evaluation) -> None:
    if (size := len(models.groups())) > MOST_MODELS:
        raise DataError(
            f"A report takes up to {MOST_MODELS} models, and there are {size:,}. "
            "Rank them with `cutline summary`, and keep the best with --where."
        )


def leaderboard_of(plan: ReportPlan, choosing: Evaluation, models: Evaluation) -> Leaderboard:
    """`choosing` picks the thresholds, and `models` gives the figures. They differ under a holdout."""
    predictions, cost = models.predictions, threshold_metrics(models.predictions, plan.policy).find("cost")
    choice, policy, standing = None, plan.policy, np.zeros(len(models.groups()), int)
    shares, scale = None, None
    if plan.chooser is not None:
        choice = choice_of(plan.chooser, choosing, models)
        if plan.in_total and plan.segments:
            shares = choice.filter(pl.col(TOTAL_OVER).is_null())
            choice = choice.filter(pl.col(TOTAL_OVER) == ", ".join(plan.segments))
        policy = policy_of(plan.chooser.predictions, choice if shares is None else shares, DEFAULT_THRESHOLD)
        standing = standing_of(choice)
        if plan.has_holdout and any(map(is_on_count, plan.conditions)):
            scale = scales(choosing, models, plan.conditions)
    usual = [
        *filter(all_metrics(predictions, plan.policy, plan.catalog).find, _ALWAYS),
        *plan.outcome_names,
        *([] if predictions.hard else ["roc_auc"]),
    ]
    load = replace(
        threshold_metrics(predictions, policy).entries["flagged"], name=working("load"), interval=None
    )
    always = [*_objective(plan), *map(plan.metric, usual), load]  # That brings the `LOADS`, if there are any.
    figures = metric_table(
        models, distinct([*plan.metrics, *plan.curve_metrics, *always]), plan.level, policy=policy
    )
    figures = with_loads(figures)
    for objective in (metric for metric in _objective(plan) if metric.merit):
        figures = figures.with_columns(_estimated(models, plan, objective, policy, plan.level))
    if plan.is_unrepeated:  # Such an interval would be too hopeful.
        ends = (metric.name + end for metric in _objective(plan) for end in ENDS)
        figures = figures.with_columns(pl.lit(None, pl.Float64).alias(name) for name in ends)
    candidates = [*_objective(plan), *filter(None, [cost])]
    if policy.top or any(
        condition.test.reads_load or is_on_count(condition) for condition in plan.conditions
    ):
        # Within a budget, what counts is what it catches, and not the ranking beyond it.
        candidates.append(plan.metric(plan.outcome_names[predictions.is_top_class]))
    general = ["balanced_accuracy" if predictions.hard else "roc_auc", "accuracy"]
    headline = _headline(figures, [] if standing.all() else candidates, list(map(plan.metric, general)))
    trivial = None if cost is None else Goal(cost, -1, plan.policy).alternatives(models)
    ranked = _ranked(plan, figures, policy, headline, standing)
    return replace(ranked, choice=choice, trivial=trivial, shares=shares, scale=scale)


def class_leaderboard_of(plan: ReportPlan, models: Evaluation, choice: pl.DataFrame | None) -> Leaderboard:
    """For many classes. A model meets the goal if each of its classes does."""
    predictions, goal, standing = models.predictions, plan.goal, np.zeros(len(models.groups()), int)
    if choice is not None:
        np.maximum.at(standing, positions(choice, models.groups().keys), standing_of(choice))
    aims = [f"{'micro' if is_total(goal.objective) else 'macro'}_{goal.objective.name}"] if goal else []
    found = filter(None, map(all_metrics(predictions, plan.policy, plan.catalog).find, aims))
    candidates = [replace(metric, best="high" if goal and goal.sign > 0 else "low") for metric in found]
    policy = models.policy
    multilabel = bool(predictions.classes and predictions.classes.multilabel)
    is_undecided = policy is DEFAULT_POLICY and not predictions.hard
    general = [*plan.preferred, *map(plan.metric, [*["roc_auc"] * is_undecided, "f1", "accuracy"])]
    always = ["rows", "precision", "recall", *["hamming_loss", "micro_f1"] * multilabel]
    always += [] if predictions.hard else ["roc_auc"]
    metrics = distinct([*plan.metrics, *plan.curve_metrics, *candidates, *general, *map(plan.metric, always)])
    figures = metric_table(models, metrics, plan.level, policy=policy)
    headline = _headline(figures, [] if standing.all() else candidates, general)
    return _ranked(plan, figures, policy, headline, standing)


def standing_of(choice: pl.DataFrame) -> Array:
    holds = choice.get_column(HOLDOUT + "feasible", default=choice["feasible"]).fill_null(False)
    return np.asarray(Standing.INFEASIBLE - choice["feasible"].to_numpy().astype(int) - holds.to_numpy())


def _ranked(
    plan: ReportPlan, figures: pl.DataFrame, policy: Policy, headline: Metric, standing: Array
) -> Leaderboard:
    merit = figures[headline.name].cast(pl.Float64).to_numpy() * (1 if headline.best == "high" else -1)
    return Leaderboard(
        names=[key_text(name) for name in figures["model"]] if plan.models else [""],
        choice=None,
        policy=policy,
        figures=figures,
        trivial=None,
        headline=headline,
        standing=list(map(Standing, standing)),
        ranking=np.lexsort((-np.nan_to_num(merit, nan=-np.inf), standing)).tolist(),
    )


def choice_of(chooser: Chooser, choosing: Evaluation, models: Evaluation) -> pl.DataFrame:
    """A row for each of the models that the page shows, after those of any segments that chose together."""

    def choose(rows: Evaluation, held: Evaluation | None) -> pl.DataFrame:
        if chooser.in_total is None:
            return chooser.choice(rows, held)
        names = chooser.predictions.keys.names
        split = rows.root.by(names, totals=bool(chooser.predictions.keys.segments))
        return chooser.together(chooser.in_total, split, held and held.root.by(names))

    if chooser.holdout is None:
        return choose(models, None)
    shown, known = (
        rows.groups().merged(rows.predictions.by_class(False).keys.names)[0].keys
        for rows in (models, choosing)
    )
    if models.predictions.keys.model and len(unseen := shown.join(known, "model", "anti", nulls_equal=True)):
        raise DataError(
            f'The model "{key_text(unseen.item(0, 0))}" has rows only in the holdout. Change --holdout, or '
            "leave it out with --where."
        )
    choice = choose(choosing, models)
    if len(shown) < len(known):
        untested = known.join(shown, "model", "anti", nulls_equal=True)
        models.predictions.observer.warn(
            f"Left out, for having no held-out rows: {groups_text(untested, ['model'])}."
        )
    return (
        shown.join(choice, "model", "left", nulls_equal=True, maintain_order="left")
        if shown.width
        else choice
    )


def _objective(plan: ReportPlan) -> list[Metric]:
    """The goal's objective, in the goal's direction. Thresholds of different models do not compare."""
    if (goal := plan.goal) is None or goal.objective.name == "threshold":
        return []
    name = f"{goal.objective.name} count" if goal.objective.name in CELLS else goal.objective.name
    is_chosen = not (plan.has_holdout or plan.is_unrepeated) and plan.predictions.stored is None
    return [replace(goal.chosen, name=name, merit=goal.merit if is_chosen else None)]


def _estimated(
    models: Evaluation, plan: ReportPlan, metric: Metric, policy: Policy, level: Level
) -> list[pl.Series]:
    """The two ends for each model. Where these rows chose the threshold, each resample chooses again."""
    table = metric_table(models, [metric], level, policy=policy)
    ends = [table[metric.name + end] for end in ENDS]
    if metric.merit is None or plan.goal is None:
        return ends
    is_clustered = plan.predictions.unit is not None
    drawn = chosen_ends(plan.goal, models.curves(("weight",), "unit"), table, level, clustered=is_clustered)
    # A model that cannot meet the goal has no choice to repeat.
    is_met = pl.Series(~np.isnan(plan.goal.merit(table)))
    again = clipped_interval(metric, table[metric.name], *drawn[:2])
    return [own.zip_with(is_met, other) for own, other in zip(again, ends, strict=True)]


def with_pick(
    plan: ReportPlan, models: Evaluation, leaderboard: Leaderboard, comparisons: Mapping[str, pl.DataFrame]
) -> Leaderboard:
    """The leader owes some of its lead to luck, the more so the more models cannot be told from it."""
    headline, tests = leaderboard.headline, comparisons.get(leaderboard.names[leaderboard.leader])
    beaten = 0 if tests is None else len(tests.filter(metric=headline.name, verdict="worse"))
    if (contenders := len(leaderboard.names) - beaten) < 2 or plan.is_unrepeated:
        return replace(leaderboard, contenders=contenders)
    ends = _estimated(models, plan, headline, leaderboard.policy, plan.level.among(contenders))
    worse = ends[headline.best == "low"]
    return replace(leaderboard, contenders=contenders, picked={worse.name: worse[leaderboard.leader]})


def _headline(figures: pl.DataFrame, aims: list[Metric], general: list[Metric]) -> Metric:
    """The first by which these models can be ranked.

    There are no `aims` where no model keeps the conditions: they would favour the one that breaks them most.
    """
    if not same_size(figures):  # A total favours whichever model scored fewer rows.
        aims = [metric for metric in aims if not is_total(metric)]
    return next(metric for metric in (*aims, *general) if figures[metric.name].is_not_null().any())


def same_size(figures: pl.DataFrame) -> bool:
    """Whether every model scored as many rows: by weight, or for many classes by number."""
    sizes = (
        figures.select(pl.sum_horizontal([name for name in (*CELLS, *REVIEWED) if name in figures] or "rows"))
        .to_series()
        .to_numpy()
    )
    return bool(np.allclose(sizes, sizes[0], rtol=1e-9, atol=0))


def comparisons_of(plan: ReportPlan, models: Evaluation, leaderboard: Leaderboard) -> dict[str, pl.DataFrame]:
    """The tables of `compare` against the leader, and then against the baseline if that is another model."""
    general = [] if plan.predictions.hard else ["roc_auc"]
    general = ["accuracy"] * bool(plan.per_class) + general
    metrics = distinct([leaderboard.headline, *map(plan.metric, [*general, "precision", "recall"])])
    if plan.is_unrepeated or plan.policy.has_review:
        metrics = [metric for metric in metrics if not metric.needs_threshold]
    predictions, testable = (
        models.predictions,
        len(leaderboard.names) > 1 and plan.predictions.stored is None,
    )
    baselines = [leaderboard.names[leaderboard.leader]] if testable else []
    baselines += [] if plan.options["baseline"] is None else [str(plan.options["baseline"])]
    # The checks judge the cases that a model lacks, and the page must give their verdict.
    takes_shared = plan.gate is not None
    tables = {}
    for name in dict.fromkeys(baselines):
        comparison = replace(
            Comparison.of(predictions, predictions.default_policy, name, metrics, plan.level),
            takes_shared=takes_shared,
        )
        tables[name] = comparison.table(models, leaderboard.policy, quiet=True)
    return tables


def calibration_of(plan: ReportPlan, models: Evaluation, leaderboard: Leaderboard) -> pl.DataFrame | None:
    """The reliability table of the models whose scores are probabilities."""
    probable, predictions = leaderboard.figures[PROBABILITIES], models.predictions
    if predictions.hard or predictions.classes or not probable.any():
        return None
    grid = predictions.grid
    is_even = (
        probable.all()
        and not (grid and set(even_edges(10)) - set(grid))
        and sweep_table(models, (_RARE_SCORES,), []).select(pl.sum_horizontal("tp", "fp").sum()).item()
    )
    bins = Calibration.of(
        predictions, plan.options["bins"] or (10 if is_even else "quantiles:10"), plan.level
    )
    return bins.table(models).filter(PROBABILITIES).select(*plan.models, *bins.columns(predictions))
