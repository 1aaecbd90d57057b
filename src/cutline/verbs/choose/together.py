"""The thresholds of all of a model's segments, chosen together for a `TotalCondition`."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import CELLS, GAP, LOADS, ROW_COST, UNCONSTRAINED
from cutline.engine.counting.confusion import Confusion
from cutline.engine.curves.blocks import run_starts
from cutline.engine.curves.search import Cuts, Search
from cutline.engine.parallel import in_threads
from cutline.evaluation.passes import Evaluation
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.conditions import all_hold
from cutline.metrics.linear import LOAD, UPPER, VARIABLES, Forms
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.verbs.choose.knapsack import efficient, solve_knapsack
from cutline.verbs.choose.parity import Window, solve_parity
from cutline.verbs.choose.shortfalls import explain
from cutline.verbs.choose.solving import forms_of, rounding_of, search_of
from cutline.verbs.choose.total_condition import TotalCondition, by_model
from cutline.verbs.fairness import LACKS, compared_within
from cutline.wording import group_text, number

_FEWEST_FLAGGED = 1e-11  # So small a share of the objective is paid to flag less, which breaks ties.


class _Found(NamedTuple):
    """For one model."""

    picks: Sequence[int]  # Empty if there is no choice.
    gap: float = np.nan
    why_not: str = ""


def choose_together(evaluation: Evaluation, in_total: TotalCondition) -> pl.DataFrame:
    """A row for each group: its threshold or why the goal is `unmet`, and its model's last two `columns`."""
    predictions, goal = evaluation.predictions, in_total.goal
    search = search_of(
        evaluation, goal.reads(), with_loads=in_total.reads_load, holds_cuts=in_total.window is not None
    )
    each = forms_of(evaluation, search, has_review=False)
    models, model = search.curves.rows.groups().merged(by_model(predictions).keys.names)
    totals = np.array([np.bincount(model, own) for own in each.totals.T]).T
    forms = Forms(
        models.described(), totals, loads=None if each.loads is None else np.bincount(model, each.loads)
    )
    solver = _Solver(in_total, predictions, search, forms, model, each.groups)
    threshold, gap, free = np.full((3, len(model)), np.nan)
    unmet = list[str | None]([None]) * len(model)
    for own_model, found in groupby(
        in_threads(solver.candidates, search.by_group(solver.kept)), lambda c: int(model[c.group])
    ):
        cuts, own = list(found), model == own_model
        lacking = np.setdiff1d(np.flatnonzero(own & each.totals.any(axis=1)), [c.group for c in cuts])
        picks, gap[own], why_not = solver.solve(own_model, cuts) if not len(lacking) else _Found(())
        for candidates, pick in zip(cuts, picks, strict=False):
            threshold[candidates.group] = candidates.threshold[pick]
        free[own] = np.nan if len(lacking) else solver.unconstrained(own_model, cuts)
        for candidates in cuts if not len(picks) else ():
            unmet[candidates.group] = why_not or "another segment has no threshold that is allowed"
    failed = np.isnan(threshold) & np.array([reason is None for reason in unmet])
    unmet = [first or second for first, second in zip(unmet, explain(search, failed, goal, []), strict=True)]
    for group in np.flatnonzero(failed & each.totals.any(axis=1)).tolist():
        unmet[group] = (
            f"{unmet[group]}, in {group_text(each.groups.row(group, named=True), predictions.keys.names)}"
        )
    columns = {"threshold": search.rounded(np.arange(len(model)), threshold), GAP: gap}
    columns[UNCONSTRAINED + goal.objective.name] = free
    return pl.DataFrame(columns, nan_to_null=True).with_columns(unmet=pl.Series(unmet, dtype=pl.String))


class _Solver:
    """A cut's values are the variables of the forms, then any rates."""

    def __init__(
        self,
        in_total: TotalCondition,
        predictions: BoundPredictions,
        search: Search,
        forms: Forms,
        model: Array,
        groups: pl.DataFrame,
    ) -> None:
        self.in_total, self.predictions, self.forms, self.model, self.groups = (
            in_total,
            predictions,
            forms,
            model,
            groups,
        )
        self.rates = in_total.rates
        self.width = len(VARIABLES) if forms.loads is not None else 4 if predictions.costs else 2
        self.aim = in_total.goal.sign * forms.of(in_total.goal.objective).top
        self.dust = rounding_of(predictions)
        if in_total.window is None:
            ((limit, self.allows_zero),) = forms.limits(in_total.condition)
            self.limit = limit.top
        else:
            self.place = search.curves.rows.groups().merged(compared_within(predictions).keys.names)[1]

    def kept(self, confusion: Confusion, frame: pl.DataFrame) -> tuple[Array | slice, list[Array]]:
        rates, conditions = with_metrics(frame, self.rates), self.in_total.goal.conditions
        values = [*confusion.variables(), *(rates[rate.name].to_numpy() for rate in self.rates)]
        rows: Array | slice = np.flatnonzero(all_hold(conditions, frame)) if conditions else slice(None)
        if len(self.rates) == 1 and len(group := confusion.group[rows]):
            # Of neighbours with the same rate, such as the recall between two positives, the best will do.
            starts = run_starts(group, values[-1][rows])
            if 2 * len(starts) < len(group):
                aim = np.nan_to_num(self.aim[:, UPPER])[self.model]
                value = sum(aim[:, k][group] * own[rows] for k, own in enumerate(values[: self.width]))
                best = np.maximum.reduceat(value, starts).repeat(np.diff(starts, append=len(group)))
                rows = np.arange(len(confusion))[rows][value >= best - self.dust * np.abs(best)]
        return rows, values

    def candidates(self, cuts: Cuts) -> Cuts:
        """Those that can be part of the best choice, in the order that its solver needs."""
        if self.in_total.window is None:
            value = self._of(self.aim, cuts)
            order = efficient(-self._of(self.limit, cuts), value, self.dust * np.abs(value).max())
        else:
            rates = cuts.values[self.width :, ::-1]
            if (rates[:, 1:] >= rates[:, :-1]).all():
                return Cuts(cuts.group, cuts.threshold[::-1], cuts.values[:, ::-1])
            # Undefined rates come last.
            order = rates.shape[1] - 1 - np.argsort(rates.sum(axis=0), kind="stable")
        # Unlike indexing, `take` keeps each quantity contiguous, which every later pass reads faster.
        return Cuts(cuts.group, cuts.threshold[order], cuts.values.take(order, axis=1))

    def solve(self, model: int, cuts: Sequence[Cuts]) -> _Found:
        if np.isnan(self.aim[model]).any():
            return _Found(
                (), why_not=f"{self.in_total.goal.objective.name} is undefined on the rows as a whole"
            )
        return (
            self._at_parity(cuts, self.in_total.window)
            if self.in_total.window
            else self._within_budget(model, cuts)
        )

    def unconstrained(self, model: int, cuts: Sequence[Cuts]) -> float:
        """The objective where each group has its best cut."""
        return self._value(
            self.in_total.goal.objective,
            model,
            cuts,
            [int(np.argmax(self._of(self.aim, own))) for own in cuts],
        )

    def _within_budget(self, model: int, cuts: Sequence[Cuts]) -> _Found:
        spent, value = (
            [sign * self._of(form, own) for own in cuts] for sign, form in ((-1, self.limit), (1, self.aim))
        )
        budget = self.limit[model, 0]
        rounding = self.dust * (abs(budget) + sum(abs(own[0]) for own in spent)) or np.finfo(np.float64).tiny
        budget += rounding if self.allows_zero else -rounding
        found = None if np.isnan(budget) else solve_knapsack(spent, value, budget, self.dust * _size(value))
        if found is not None:
            return _Found(found.picks.tolist(), found.gap)
        nearest = self._value(self.in_total.subject, model, cuts, [0] * len(cuts))
        reach = "it is undefined" if np.isnan(nearest) else f"the best within reach is {number(nearest)}"
        return _Found((), why_not=f"{self.in_total.condition.text} cannot be met in total: {reach}")

    def _at_parity(self, cuts: Sequence[Cuts], window: Window) -> _Found:
        """Periods and classes do not bear on each other, so each is solved alone."""
        picks, gap, text = np.zeros(len(cuts), np.intp), 0.0, self.in_total.condition.text
        value = [self._of(self.aim, own) for own in cuts]
        price = _FEWEST_FLAGGED * (_size(value) or 1) / self.forms.totals[self.model[cuts[0].group]].sum()
        rates = [own.values[self.width :] for own in cuts]
        known = [np.count_nonzero(~np.isnan(own).any(axis=0)) for own in rates]
        for lacking in (k for k, size in enumerate(known) if not size):
            rate = self.rates[int(np.isnan(rates[lacking][:, 0]).argmax())].name
            where = group_text(self.groups.row(cuts[lacking].group, named=True), self.predictions.keys.names)
            return _Found((), why_not=f"{text} is undefined, since there are {LACKS[rate]} in {where}")
        place = self.place[[own.group for own in cuts]]
        for members in np.split(
            order := np.argsort(place, kind="stable"), np.flatnonzero(np.diff(place[order])) + 1
        ):
            merits = [(value[k] - price * cuts[k].values[:2].sum(axis=0))[: known[k]] for k in members]
            found = solve_parity([rates[k][:, : known[k]] for k in members], merits, window)
            if found is None or not len(found.picks):
                verdict = (
                    "cannot be met" if found is None else "was not met by any thresholds that were tried"
                )
                return _Found((), why_not=f"{text} {verdict}")
            picks[members], gap = found.picks, gap + found.gap
        return _Found(picks.tolist(), gap)

    def _of(self, forms: Array, cuts: Cuts) -> Array:
        """What each cut adds to its model's form."""
        form = np.nan_to_num(forms[self.model[cuts.group], UPPER][: self.width])
        return np.asarray(np.einsum("v,vc->c", form, cuts.values[: self.width]))

    def _value(self, metric: Metric, model: int, cuts: Sequence[Cuts], picks: Iterable[int]) -> float:
        sums = np.sum([own.values[: self.width, pick] for own, pick in zip(cuts, picks, strict=True)], axis=0)
        cells = (*sums[:2], *np.maximum(self.forms.totals[model, ::-1] - sums[:2], 0))
        frame = self.forms.groups[model].with_columns(
            **dict(zip(CELLS, cells, strict=True)), **{ROW_COST: sums[2:LOAD].sum()}
        )
        if self.forms.loads is not None:
            loads = sums[LOAD], 0.0, self.forms.loads[model] - sums[LOAD]
            frame = frame.with_columns(**dict(zip(LOADS, loads, strict=True)))
        return float(with_metrics(frame, [metric])[metric.name].cast(pl.Float64).to_numpy()[0])


def _size(values: Sequence[Array]) -> float:
    return float(sum(np.abs(own).max() for own in values))
