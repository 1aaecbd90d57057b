"""`choose --review`: for each group, a threshold to act above and a lower one to review above."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from cutline.columns import CELLS, LOADS, REVIEW_THRESHOLD, REVIEWED, ROW_COST
from cutline.engine.curves.search import Cuts, Search
from cutline.errors import listing
from cutline.evaluation.loads import with_loads
from cutline.evaluation.passes import Evaluation
from cutline.metrics.conditions import all_hold
from cutline.metrics.linear import LOAD, Forms, NotLinear, Quotient
from cutline.metrics.record import Array
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.pairs import Pair, Pairs
from cutline.verbs.choose.shortfalls import NO_ROWS
from cutline.verbs.choose.solving import forms_of, rounding_of, search_of

MOST_PAIRED, _GRID = 1_500, 400  # Cuts of which every pair is tried; and those of a grid, past that.


def choose_zones(evaluation: Evaluation, goal: Goal) -> pl.DataFrame:
    """A row for each group: its two thresholds, or why the goal is `unmet`."""
    predictions = evaluation.predictions
    search = search_of(evaluation, set(), with_loads=goal.reads_load, holds_cuts=True)
    forms = forms_of(evaluation, search, has_review=True)
    try:
        top, bottom = forms.of(goal.objective)
        limits = [forms.limits(condition) for condition in goal.conditions]
        solver = partial(_by_forms, Quotient(goal.sign * top, bottom), limits, rounding_of(predictions))
    except NotLinear:
        solver = partial(_by_trying, search, goal, forms, predictions.observer.warn)
    thresholds, unmet = np.full((2, size := len(forms.totals)), np.nan), list[str | None]([NO_ROWS]) * size
    for cuts in search.by_group(lambda confusion, _: (slice(None), confusion.variables())):
        find = solver(cuts)
        if (pair := find(None)) is not None:
            thresholds[:, cuts.group] = cuts.threshold[list(pair)]
        unmet[cuts.group] = None if pair else _why_not(goal, find)
    lower, upper = (search.rounded(np.arange(size), own) for own in thresholds)
    columns = {"threshold": upper, REVIEW_THRESHOLD: lower, "unmet": pl.Series(unmet, dtype=pl.String)}
    return pl.DataFrame(columns, nan_to_null=True)


# Gives the best pair; or, given a number, any pair that meets so many of the conditions.
_Finder = Callable[[int | None], Pair | None]


def _why_not(goal: Goal, find: _Finder) -> str:
    for order, condition in enumerate(goal.conditions):
        if find(order + 1) is None:
            beside = f" while {listing(c.text for c in goal.conditions[:order])} holds" if order else ""
            return f"{condition.text} cannot be met{beside}"
    return f"{goal.objective.name} is undefined at every pair of thresholds that is allowed"


def _by_forms(
    aim: Quotient, limits: Sequence[Sequence[tuple[Quotient, bool]]], dust: float, cuts: Cuts
) -> _Finder:
    pairs, group = Pairs(cuts.values, dust), cuts.group

    def find(conditions: int | None) -> Pair | None:
        own = [
            pairs.limit(form[group], allows_zero=is_open)
            for each in limits[:conditions]
            for quotient, allows_zero in each
            for form, is_open in ((quotient.top, allows_zero), (quotient.bottom, False))
            if form is quotient.top or not quotient.is_linear
        ]
        if conditions is None:
            return pairs.best(aim.top[group], aim.bottom[group], own)
        return pairs.highest(np.zeros_like(aim.top[group]), own)

    return find


def _by_trying(search: Search, goal: Goal, forms: Forms, warn: Callable[[str], None], cuts: Cuts) -> _Finder:
    """Every pair of a small group. In a large one a grid, and then finer grids around its best pair."""
    size, reads = len(cuts.threshold), goal.reads()
    if size > MOST_PAIRED:
        warn(
            f"With this goal and over {MOST_PAIRED:,} scores, --review searches finer and finer grids, and "
            "may miss the best pair. It is exact for costs, counts and their ratios, such as f1."
        )

    def frame(lower: Array, upper: Array) -> pl.DataFrame:
        sent, flagged = cuts.values[:, lower], cuts.values[:, upper]
        whole = forms.totals[cuts.group, ::-1, np.newaxis]
        passed = np.where(np.isclose(sent[:2], whole, rtol=1e-11, atol=0), 0, whole - sent[:2])
        columns = dict(
            zip((*CELLS, *REVIEWED), (*flagged[:2], *passed, *(sent[:2] - flagged[:2])), strict=True)
        )
        columns |= {ROW_COST: sent[2] + flagged[3]} if len(sent) > 2 else {}
        if forms.loads is not None:
            loads = flagged[LOAD], sent[LOAD] - flagged[LOAD], (forms.loads[cuts.group] - sent[LOAD]).clip(0)
            columns |= dict(zip(LOADS, loads, strict=True))
        for name, places in (("threshold", upper), (REVIEW_THRESHOLD, lower)):
            if name in reads:
                distinct, each = np.unique(places, return_inverse=True)
                columns[name] = search.rounded(np.full(len(distinct), cuts.group), cuts.threshold[distinct])[
                    each
                ]
        return pl.DataFrame(columns).with_columns(
            pl.lit(own).first() for own in forms.groups[cuts.group] if own.name in reads
        )

    def find(conditions: int | None) -> Pair | None:
        pair, step = None, 1 if size <= MOST_PAIRED else -(-size // _GRID)
        grids = [np.append(np.arange(0, size - 1, step), size - 1)] * 2
        while True:
            lower, upper = (
                own[at] for own, at in zip(grids, np.nonzero(np.less_equal.outer(*grids)), strict=True)
            )
            tried = frame(lower, upper)
            merit = goal.merit(tried) if conditions is None else _any(goal, conditions, tried)
            if np.isnan(merit).all():
                return pair
            equal = np.flatnonzero(np.isclose(merit, np.nanmax(merit), rtol=1e-13, atol=1e-15))
            reviewed = with_loads(tried[equal])[LOADS[1]].to_numpy()
            equal = equal[np.isclose(reviewed, reviewed.min(), rtol=1e-11, atol=0)]
            best = equal[np.argmax(upper[equal])]
            pair, reach = (int(lower[best]), int(upper[best])), 2 * step
            if step == 1 or conditions is not None:
                return pair
            step = -(-2 * reach // _GRID)
            grids = [
                np.unique(np.clip(at + step * np.arange(-_GRID // 2, _GRID // 2 + 1), 0, size - 1))
                for at in pair
            ]

    return find


def _any(goal: Goal, conditions: int, frame: pl.DataFrame) -> Array:
    return np.where(all_hold(goal.conditions[:conditions], frame), 0.0, np.nan)
