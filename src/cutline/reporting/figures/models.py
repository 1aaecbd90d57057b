"""Each model over all its rows: its metrics, and how it stands to the goal and to the other models."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
import polars as pl

from cutline.charts.theme import legible
from cutline.columns import CELLS, ENDS, HOLDOUT, LOADS, PROBABILITIES, REVIEWED
from cutline.inputs.catalogs import threshold_metrics
from cutline.metrics.conditions import is_on_count, is_total
from cutline.metrics.record import Array, Metric, distinct
from cutline.policies.grids import even_edges
from cutline.policies.policy import DEFAULT_POLICY, Policy
from cutline.policies.positions import positions
from cutline.reporting.figures.decision import Decision
from cutline.reporting.figures.plan import ReportPlan
from cutline.verbs.choose.held_out import scaled
from cutline.verbs.probabilities import calibration
from cutline.verbs.report_companions import compare_models, interval_after_choice, trivial_costs
from cutline.verbs.sharing import SharedRows
from cutline.verbs.summary import summary
from cutline.verbs.sweep import sweep
from cutline.wording import key_text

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
    has_models: bool
    policy: Policy
    figures: pl.DataFrame  # The counts and all metrics, with intervals.
    headline: Metric
    standing: list[Standing]
    ranking: list[int]  # The models' numbers, best first.
    choice: pl.DataFrame | None = None
    trivial: pl.DataFrame | None = None  # The cost of flagging nothing, and everything.
    contenders: int = 1  # The leader, and the models that cannot be told from it.
    # The worse end of the leader's headline, once its pick among them is allowed for.
    picked: Mapping[str, float | None] = field(default_factory=dict)
    shares: pl.DataFrame | None = None  # Under `--require-total`, the choice for each model and segment.
    scale: pl.DataFrame | None = None  # Under a holdout, the factors of the models' counts.
    extremes: Mapping[int, str] = field(default_factory=dict)  # The models that flag nothing or everything.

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

    @property
    def model_keys(self) -> pl.DataFrame:
        """The models, as a verb's result has them. It has no column where the table has no models."""
        return self.figures.select(["model"] if self.has_models else [])

    def of_leader(self, table: pl.DataFrame) -> pl.DataFrame:
        """The leader's rows of a verb's result."""
        if not self.has_models:
            return table
        return table.filter(pl.col("model").eq_missing(self.row()["model"]))

    def label(self, model: int | None = None) -> str:
        """A model's name in a sentence, or the leader's."""
        name = self.names[self.leader if model is None else model]
        return legible(name) if name else "the model"

    def row(self, model: int | None = None) -> dict[str, Any]:
        """A model's figures, or the leader's."""
        return self.figures.row(self.leader if model is None else model, named=True)


def leaderboard_of(plan: ReportPlan, decision: Decision) -> Leaderboard:
    """For two classes."""
    rows = decision.rows
    policy = decision.policy
    objectives = _objectives(plan)
    always = map(plan.metric, plan.layout.always)
    metrics = [*plan.metrics, *plan.curve_metrics, *objectives, *always, *load_metrics(policy)]
    figures = summary_of(plan, rows, policy, distinct(metrics))
    for objective in objectives:
        if objective.merit is not None:
            figures = figures.with_columns(
                interval_after_choice(rows, objective, policy, plan.level, plan.goal)
            )
        elif plan.is_unrepeated:  # A plain interval would be too hopeful.
            figures = figures.with_columns(
                pl.lit(None, pl.Float64).alias(objective.name + end) for end in ENDS
            )

    aims = list(objectives)
    trivial = None
    cost = threshold_metrics(plan.predictions, plan.policy).find("cost")
    if cost is not None:
        aims.append(cost)
        trivial = trivial_costs(rows, cost, plan.policy)
    has_budget = any(condition.test.reads_load or is_on_count(condition) for condition in plan.conditions)
    if policy.top or has_budget:
        # Within a budget, what counts is what it catches, and not the ranking beyond it.
        aims += map(plan.metric, plan.layout.caught)
    general = list(map(plan.metric, plan.layout.ranking))

    standing = np.zeros(len(figures), int) if decision.choice is None else standing_of(decision.choice)
    return replace(
        _ranked(plan, figures, policy, standing, aims, general),
        choice=decision.choice,
        trivial=trivial,
        shares=decision.shares,
        scale=decision.scale,
        extremes=_extremes(figures),
    )


def _extremes(figures: pl.DataFrame) -> dict[int, str]:
    extremes = {}
    for model, (tp, fp, fn, tn) in enumerate(figures[list(CELLS)].rows()):
        if tp + fp == 0:
            extremes[model] = "nothing"
        elif fn + tn == 0:
            extremes[model] = "everything"
    return extremes


def class_leaderboard_of(plan: ReportPlan, decision: Decision) -> Leaderboard:
    """For many classes. A model meets the goal if each of its classes does."""
    aims = []
    if plan.goal is not None:
        kind = "micro" if is_total(plan.goal.objective) else "macro"
        average = plan.all_metrics.find(f"{kind}_{plan.goal.objective.name}")
        if average is not None:
            aims.append(replace(average, best=plan.goal.chosen.best))
    elif decision.policy.is_predicted and (cost := plan.all_metrics.find("cost")):  # That of a cost matrix.
        aims.append(cost)

    general_names = plan.layout.ranking
    if decision.policy is DEFAULT_POLICY:  # Nobody chose the threshold.
        general_names = [*plan.layout.areas, *general_names]
    general = [*plan.preferred, *map(plan.metric, general_names)]
    always = map(plan.metric, plan.layout.always)
    metrics = distinct([*plan.metrics, *plan.curve_metrics, *aims, *general, *always])
    figures = summary_of(plan, decision.rows, decision.policy, metrics)

    standing = np.zeros(len(figures), int)
    if decision.choice is not None:
        model_numbers = positions(decision.choice, figures.select(plan.models))
        np.maximum.at(standing, model_numbers, standing_of(decision.choice))
    return _ranked(plan, figures, decision.policy, standing, aims, general)


def summary_of(
    plan: ReportPlan, rows: SharedRows, policy: Policy, metrics: list[Metric], **grouping: Any
) -> pl.DataFrame:
    """The table of `summary` with the page's intervals, and with the counts behind it."""
    return rows.table_with_inputs(
        summary, metrics=metrics, threshold=policy, **plan.level.as_options, **grouping
    )


def load_metrics(policy: Policy) -> list[Metric]:
    """The `LOADS` as metrics, so that a verb gives them. They count any rows with no label too."""
    tp, fp, fn, tn = map(pl.col, CELLS)
    reviewed = tp * 0  # None, in the type of the counts.
    if policy.has_review:
        reviewed = pl.sum_horizontal(REVIEWED)
    formulas = zip(LOADS, [tp + fp, reviewed, fn + tn], strict=True)
    return [Metric(name, formula, load=pl.col(name), interval=None) for name, formula in formulas]


def _objectives(plan: ReportPlan) -> list[Metric]:
    """The goal's objective in the goal's direction, if models can be compared by it, as by no threshold."""
    goal = plan.goal
    if goal is None or goal.objective.name == "threshold":
        return []
    name = goal.objective.name
    if name in CELLS:
        name += " count"
    is_repeated = not (plan.has_holdout or plan.is_unrepeated) and plan.predictions.stored is None
    return [replace(goal.chosen, name=name, merit=goal.merit if is_repeated else None)]


def standing_of(choice: pl.DataFrame) -> Array:
    """The `Standing` of each row of a result of `choose`."""
    is_feasible = choice["feasible"]
    is_kept = choice.get_column(HOLDOUT + "feasible", default=is_feasible).fill_null(False)
    standing = np.full(len(choice), Standing.INFEASIBLE)
    standing[is_feasible.to_numpy()] = Standing.MISSED_ON_HOLDOUT
    standing[(is_feasible & is_kept).to_numpy()] = Standing.MET
    return standing


def _ranked(
    plan: ReportPlan,
    figures: pl.DataFrame,
    policy: Policy,
    standing: Array,
    aims: list[Metric],
    general: list[Metric],
) -> Leaderboard:
    """By standing, and then by the first of the aims or the general metrics that can rank these models."""
    if standing.all():  # Where no model keeps the conditions, an aim favours the one that breaks them most.
        aims = []
    if not same_size(figures):  # A total favours whichever model scored fewer rows.
        aims = [metric for metric in aims if not is_total(metric)]
    headline = next(metric for metric in (*aims, *general) if figures[metric.name].count())
    merit = np.nan_to_num(merit_of(figures, headline), nan=-np.inf)
    return Leaderboard(
        names=[key_text(name) for name in figures["model"]] if plan.models else [""],
        has_models=bool(plan.models),
        policy=policy,
        figures=figures,
        headline=headline,
        standing=list(map(Standing, standing)),
        ranking=np.lexsort((-merit, standing)).tolist(),
    )


def merit_of(table: pl.DataFrame, metric: Metric) -> Array:
    """A metric's values, signed so that higher is better. NaN where it is undefined."""
    values = table[metric.name].cast(pl.Float64).to_numpy()
    return values if metric.best == "high" else -values


def same_size(figures: pl.DataFrame) -> bool:
    """Whether every model scored as many rows: by weight, or for many classes by number."""
    counts = [name for name in (*CELLS, *REVIEWED) if name in figures]
    sizes = figures.select(pl.sum_horizontal(counts or "rows")).to_series().to_numpy()
    return bool(np.allclose(sizes, sizes[0], rtol=1e-9, atol=0))


def comparisons_of(plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard) -> dict[str, pl.DataFrame]:
    """The tables of `compare` against the leader, and then against the baseline if that is another model."""
    metrics = distinct([leaderboard.headline, *map(plan.metric, plan.layout.compared)])
    if plan.is_unrepeated or plan.policy.has_review:
        metrics = [metric for metric in metrics if not metric.needs_threshold]

    baselines = []
    if len(leaderboard.names) > 1 and plan.predictions.stored is None:
        baselines.append(leaderboard.names[leaderboard.leader])
    if plan.options["baseline"] is not None:
        baselines.append(str(plan.options["baseline"]))
    # The checks judge the cases that a model lacks, and the page must give their verdict.
    takes_shared = plan.gate is not None
    return {
        name: compare_models(rows, name, metrics, leaderboard.policy, plan.level, takes_shared=takes_shared)
        for name in dict.fromkeys(baselines)
    }


def with_pick(
    plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard, comparisons: Mapping[str, pl.DataFrame]
) -> Leaderboard:
    """The leader owes some of its lead to luck, the more so the more models cannot be told from it."""
    headline = leaderboard.headline
    contenders = len(leaderboard.names)
    tests = comparisons.get(leaderboard.names[leaderboard.leader])
    if tests is not None:
        contenders -= len(tests.filter(metric=headline.name, verdict="worse"))
    if contenders < 2 or plan.is_unrepeated:
        return replace(leaderboard, contenders=contenders)
    level = plan.level.among(contenders)
    low, high = interval_after_choice(rows, headline, leaderboard.policy, level, plan.goal)
    worse = high if headline.best == "low" else low
    return replace(leaderboard, contenders=contenders, picked={worse.name: worse[leaderboard.leader]})


def calibration_of(plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard) -> pl.DataFrame | None:
    """The reliability table of the models whose scores are probabilities."""
    is_probability = leaderboard.figures[PROBABILITIES]
    if plan.predictions.hard or not is_probability.any():
        return None
    bins = plan.options["bins"]
    if not bins:
        bins = 10 if is_probability.all() and _fills_even_bins(rows) else "quantiles:10"
    table = rows.table(calibration, bins=bins, **plan.level.as_options)
    return table.filter(is_probability.gather(positions(table, leaderboard.model_keys)))


def _fills_even_bins(rows: SharedRows) -> bool:
    """Whether ten even bins can be counted, and the scores reach beyond the first three."""
    grid = rows.predictions.grid
    if grid and not set(even_edges(10)) <= set(grid):
        return False
    counts = rows.table(sweep, thresholds=[_RARE_SCORES], metrics=[])
    return bool((counts["tp"] + counts["fp"]).sum())
