"""`--require-total`: the thresholds of all of a model's segments, chosen together.

The objective is a linear form, so each cut of a segment adds a known amount to its model's total. This
module lists each segment's cuts with those amounts, and hands them to the solver for a budget or for parity.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import CELLS, GAP, LOADS, ROW_COST
from cutline.engine.counting.confusion import Confusion
from cutline.engine.curves.blocks import run_starts
from cutline.engine.curves.cuts import Cuts
from cutline.engine.groups import Groups
from cutline.engine.parallel import in_threads
from cutline.evaluation.passes import Evaluation
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.conditions import all_hold
from cutline.metrics.linear import LOAD, UPPER, VARIABLES, Forms
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.verbs.adverse_impact import compared_within
from cutline.verbs.choose.alone import group_forms, relative_rounding, start_search, why_infeasible
from cutline.verbs.choose.goal import TotalCondition
from cutline.verbs.choose.knapsack import efficient_cuts, solve_knapsack
from cutline.verbs.choose.parity import solve_parity
from cutline.verbs.fairness import LACKS
from cutline.wording import group_text, number

_TIE_BREAK = 1e-11  # So small a share of the objective is paid to flag fewer rows, which breaks ties.


class _Outcome(NamedTuple):
    """What a solver found for one model."""

    picks: Sequence[int] = ()  # The position of each segment's cut. Empty if there is no choice.
    gap: float = np.nan
    why_not: str = ""


def choose_together(evaluation: Evaluation, in_total: TotalCondition) -> pl.DataFrame:
    """A row for each group: its threshold or why the goal is `unmet`.

    Each row also has its model's optimality gap, and its model's objective without the total condition.
    """
    predictions = evaluation.predictions
    goal = in_total.goal
    is_parity = in_total.window is not None
    search = start_search(evaluation, goal.reads(), with_loads=in_total.reads_load, holds_cuts=is_parity)
    forms = group_forms(evaluation, search, has_review=False)
    solver_type = _ParitySolver if is_parity else _BudgetSolver
    solver = solver_type(in_total, predictions, search.curves.rows.groups(), forms)

    group_count = len(forms.totals)
    has_rows = np.asarray(forms.totals.any(axis=1))
    thresholds, gaps, unconstrained = np.full((3, group_count), np.nan)
    reasons: dict[int, str | None] = {}
    candidates = in_threads(solver.candidates, search.by_group(solver.allowed_cuts))
    for model, model_candidates in groupby(candidates, solver.model_of):
        segments = list(model_candidates)
        in_model = solver.model_of_group == model
        groups = [cuts.group for cuts in segments]
        if len(np.setdiff1d(np.flatnonzero(in_model & has_rows), groups)):
            reasons |= dict.fromkeys(groups, "another segment has no threshold that is allowed")
            continue
        outcome = solver.solve(model, segments)
        gaps[in_model] = outcome.gap
        unconstrained[in_model] = solver.unconstrained(model, segments)
        if outcome.picks:
            thresholds[groups] = [
                cuts.threshold[at] for cuts, at in zip(segments, outcome.picks, strict=True)
            ]
        else:
            reasons |= dict.fromkeys(groups, outcome.why_not)

    # The remaining groups with no threshold have no cut that meets their own conditions.
    fails_alone = np.isnan(thresholds)
    fails_alone[list(reasons)] = False
    reasons_alone = why_infeasible(search, fails_alone, goal)
    for group in np.flatnonzero(fails_alone).tolist():
        reasons[group] = reasons_alone[group]
        if has_rows[group]:
            reasons[group] = f"{reasons_alone[group]}, in {solver.group_name(group)}"

    columns = {
        "threshold": search.rounded(np.arange(group_count), thresholds),
        GAP: gaps,
        in_total.unconstrained: unconstrained,
        "unmet": pl.Series([reasons.get(group) for group in range(group_count)], dtype=pl.String),
    }
    return pl.DataFrame(columns, nan_to_null=True)


class _Solver(ABC):
    """What the two solvers share. The `values` of a cut are the variables of the forms, then any rates."""

    def __init__(
        self, in_total: TotalCondition, predictions: BoundPredictions, groups: Groups, forms: Forms
    ) -> None:
        """`forms` are those of the groups, which are added up here into those of the models."""
        self.in_total = in_total
        self.rounding = relative_rounding(predictions)
        self._group_keys = forms.groups
        self._key_names = predictions.keys.names

        models, self.model_of_group = groups.merged(predictions.keys.model_names)
        totals = np.array([np.bincount(self.model_of_group, weights) for weights in forms.totals.T]).T
        loads = None if forms.loads is None else np.bincount(self.model_of_group, forms.loads)
        self.forms = Forms(models.described(), totals, loads=loads)
        self.objective = in_total.goal.sign * self.forms.of(in_total.goal.objective).top

        if loads is not None:
            self.variable_count = len(VARIABLES)
        elif predictions.costs:
            self.variable_count = 4  # tp, fp and the two costs.
        else:
            self.variable_count = 2

    def model_of(self, cuts: Cuts) -> int:
        return int(self.model_of_group[cuts.group])

    def group_name(self, group: int) -> str:
        return group_text(self._group_keys.row(group, named=True), self._key_names)

    def allowed_cuts(self, confusion: Confusion, frame: pl.DataFrame) -> tuple[Array | slice, list[Array]]:
        """The rows of a block of cuts that meet each segment's own conditions, and the values of all rows."""
        conditions = self.in_total.goal.conditions
        rows = np.flatnonzero(all_hold(conditions, frame)) if conditions else slice(None)
        return rows, confusion.variables()

    @abstractmethod
    def candidates(self, cuts: Cuts) -> Cuts:
        """Those of a segment's cuts that can be part of the best choice, in the order that `solve` needs."""

    def solve(self, model: int, segments: Sequence[Cuts]) -> _Outcome:
        if np.isnan(self.objective[model]).any():
            return _Outcome(
                why_not=f"{self.in_total.goal.objective.name} is undefined on the rows as a whole"
            )
        return self._solve(model, segments)

    @abstractmethod
    def _solve(self, model: int, segments: Sequence[Cuts]) -> _Outcome:
        """As `solve`, where the objective is defined."""

    def unconstrained(self, model: int, segments: Sequence[Cuts]) -> float:
        """The objective where each segment has its best cut."""
        picks = [int(np.argmax(self._contributions(self.objective, cuts))) for cuts in segments]
        return self._total(self.in_total.goal.objective, model, segments, picks)

    def _contributions(self, form: Array, cuts: Cuts) -> Array:
        """What each cut adds to its model's form."""
        coefficients = np.nan_to_num(form[self.model_of(cuts), UPPER][: self.variable_count])
        return np.asarray(np.einsum("v,vc->c", coefficients, cuts.values[: self.variable_count]))

    def _total(self, metric: Metric, model: int, segments: Sequence[Cuts], picks: Iterable[int]) -> float:
        """A metric of the model's segments together, each at its pick."""
        picked = [cuts.values[: self.variable_count, at] for cuts, at in zip(segments, picks, strict=True)]
        variables = np.sum(picked, axis=0)
        flagged = variables[:2]
        passed = np.maximum(self.forms.totals[model, ::-1] - flagged, 0)
        columns = dict(zip(CELLS, (*flagged, *passed), strict=True))
        columns[ROW_COST] = variables[2:LOAD].sum()
        if self.forms.loads is not None:
            loads = (variables[LOAD], 0.0, self.forms.loads[model] - variables[LOAD])
            columns |= zip(LOADS, loads, strict=True)
        frame = with_metrics(self.forms.groups[model].with_columns(**columns), [metric])
        return float(frame[metric.name].cast(pl.Float64).to_numpy()[0])


class _BudgetSolver(_Solver):
    """For a condition that adds up over the segments. Its `margin` is a form that must stay above 0."""

    def __init__(
        self, in_total: TotalCondition, predictions: BoundPredictions, groups: Groups, forms: Forms
    ) -> None:
        super().__init__(in_total, predictions, groups, forms)
        ((margin, self._allows_zero),) = self.forms.limits(in_total.condition)
        self._margin = margin.top

    def candidates(self, cuts: Cuts) -> Cuts:
        value = self._contributions(self.objective, cuts)
        cost = -self._contributions(self._margin, cuts)
        return _reordered(cuts, efficient_cuts(cost, value, self.rounding * np.abs(value).max()))

    def _solve(self, model: int, segments: Sequence[Cuts]) -> _Outcome:
        costs = [-self._contributions(self._margin, cuts) for cuts in segments]
        values = [self._contributions(self.objective, cuts) for cuts in segments]

        # Rounding must neither break a budget that is exactly met, nor let a strict one be reached.
        budget = self._margin[model, 0]
        leeway = self.rounding * (abs(budget) + sum(abs(cost[0]) for cost in costs))
        leeway = leeway or np.finfo(np.float64).tiny
        budget += leeway if self._allows_zero else -leeway

        if not np.isnan(budget):
            solution = solve_knapsack(costs, values, budget, self.rounding * _largest_total(values))
            if solution is not None:
                return _Outcome(solution.picks.tolist(), solution.gap)
        cheapest = [0] * len(segments)
        nearest = self._total(self.in_total.subject, model, segments, cheapest)
        reach = "it is undefined" if np.isnan(nearest) else f"the best within reach is {number(nearest)}"
        return _Outcome(why_not=f"{self.in_total.condition.text} cannot be met in total: {reach}")


class _ParitySolver(_Solver):
    """For a condition that keeps the segments' rates close together."""

    def __init__(
        self, in_total: TotalCondition, predictions: BoundPredictions, groups: Groups, forms: Forms
    ) -> None:
        super().__init__(in_total, predictions, groups, forms)
        assert in_total.window is not None
        self._window = in_total.window
        self._rates = in_total.rates
        # Segments are compared only within one period and class, so each such comparison is solved alone.
        _, self._comparison_of_group = groups.merged(compared_within(predictions).keys.names)

    def allowed_cuts(self, confusion: Confusion, frame: pl.DataFrame) -> tuple[Array | slice, list[Array]]:
        rows, variables = super().allowed_cuts(confusion, frame)
        with_rates = with_metrics(frame, self._rates)
        rates = [with_rates[rate.name].to_numpy() for rate in self._rates]
        if len(rates) == 1:
            rows = self._best_at_each_rate(confusion, rows, variables, rates[0])
        return rows, [*variables, *rates]

    def _best_at_each_rate(
        self, confusion: Confusion, rows: Array | slice, variables: Sequence[Array], rate: Array
    ) -> Array | slice:
        """Of neighbouring cuts with the same rate, such as the recall between two positives, the best."""
        group = confusion.group[rows]
        if not len(group):
            return rows
        starts = run_starts(group, rate[rows])
        if 2 * len(starts) >= len(group):  # Too few would be dropped to pay for the work.
            return rows
        coefficients = np.nan_to_num(self.objective[:, UPPER])[self.model_of_group]
        value = sum(
            coefficients[:, position][group] * variable[rows]
            for position, variable in enumerate(variables[: self.variable_count])
        )
        best = np.maximum.reduceat(value, starts).repeat(np.diff(starts, append=len(group)))
        return np.arange(len(confusion))[rows][value >= best - self.rounding * np.abs(best)]

    def candidates(self, cuts: Cuts) -> Cuts:
        """All of them, by rising rates. Cuts with an undefined rate come last."""
        rates = cuts.values[self.variable_count :, ::-1]
        if (rates[:, 1:] >= rates[:, :-1]).all():
            return Cuts(cuts.group, cuts.threshold[::-1], cuts.values[:, ::-1])
        return _reordered(cuts, rates.shape[1] - 1 - np.argsort(rates.sum(axis=0), kind="stable"))

    def _solve(self, model: int, segments: Sequence[Cuts]) -> _Outcome:
        text = self.in_total.condition.text
        values = [self._contributions(self.objective, cuts) for cuts in segments]
        price_of_flagging = _TIE_BREAK * (_largest_total(values) or 1) / self.forms.totals[model].sum()

        rates = []
        merits = []
        for cuts, value in zip(segments, values, strict=True):
            segment_rates = cuts.values[self.variable_count :]
            defined = np.count_nonzero(~np.isnan(segment_rates).any(axis=0))
            if not defined:
                lack = LACKS[self._rates[int(np.isnan(segment_rates[:, 0]).argmax())].name]
                where = self.group_name(cuts.group)
                return _Outcome(why_not=f"{text} is undefined, since there are {lack} in {where}")
            flagged = cuts.values[:2].sum(axis=0)
            rates.append(segment_rates[:, :defined])
            merits.append((value - price_of_flagging * flagged)[:defined])

        comparison = self._comparison_of_group[[cuts.group for cuts in segments]]
        order = np.argsort(comparison, kind="stable")
        picks = np.zeros(len(segments), np.intp)
        gap = 0.0
        for members in np.split(order, run_starts(comparison[order])[1:]):
            solution = solve_parity(
                [rates[at] for at in members], [merits[at] for at in members], self._window
            )
            if solution is None:
                return _Outcome(why_not=f"{text} cannot be met")
            if not len(solution.picks):
                return _Outcome(why_not=f"{text} was not met by any thresholds that were tried")
            picks[members] = solution.picks
            gap += solution.gap
        return _Outcome(picks.tolist(), gap)


def _reordered(cuts: Cuts, order: Array) -> Cuts:
    # Unlike indexing, `take` keeps each quantity contiguous, which every later pass reads faster.
    return Cuts(cuts.group, cuts.threshold[order], cuts.values.take(order, axis=1))


def _largest_total(values: Sequence[Array]) -> float:
    """The largest size that a sum of one value from each segment can have."""
    return float(sum(np.abs(value).max() for value in values))
