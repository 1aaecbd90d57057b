"""Why no threshold is feasible for a group: the condition that fails, and how close one can get."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from cutline.columns import LOADS
from cutline.engine.curves.search import Best, Search
from cutline.errors import listing
from cutline.evaluation.loads import with_loads
from cutline.metrics.conditions import Condition, all_hold
from cutline.metrics.record import Array
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.guarantees import Certified
from cutline.wording import number

NO_ROWS, _WELL_USED = "no rows are left to choose on", 0.9


def explain(search: Search, failed: Array, goal: Goal, certified: Sequence[Certified]) -> list[str | None]:
    """A sentence for each group that `failed`."""
    objective, conditions, guarantees = goal.objective.name, goal.conditions, goal.guarantees
    curves = search.curves
    sizes = curves.class_sizes.sum(axis=1) if curves.has_unlabelled else np.diff(curves.offsets)
    reasons = {int(group): NO_ROWS for group in np.flatnonzero(failed & (sizes == 0))}

    def open_groups() -> list[int]:
        return [group for group in np.flatnonzero(failed).tolist() if group not in reasons]

    for order, condition in enumerate(conditions):
        if open_groups():
            met, nearest = _reach(search, conditions[:order], condition)
            beside = f" while {listing(c.text for c in conditions[:order])} holds" if order else ""
            for group in open_groups():
                if not met[group]:
                    reasons[group] = (
                        f"{condition.text} cannot be met{beside}{_closest(condition, nearest[group])}"
                    )
    if guarantees and open_groups():
        best = search.best(
            lambda frame, group: -np.max([own.growth(frame, group) for own in certified], axis=0)
        )
        growth, texts = best.spread(-best.merit, len(sizes)), listing(g.text for g in guarantees)
        for group in open_groups():
            rows = int(search.curves.class_sizes[group].sum())
            reasons[group] = f"{texts} holds on this sample, but {_too_few(rows, growth[group])}"
    reasons |= dict.fromkeys(open_groups(), f"{objective} is undefined at every threshold that is allowed")
    return [reasons.get(group) for group in range(len(sizes))]


def unused_budgets(search: Search, chosen: Best, goal: Goal) -> Iterator[tuple[int, str]]:
    """The groups in which tied scores stop the choice well short of a ceiling, each with a warning."""

    def best_where(conditions: Sequence[Condition], merit: Callable[[pl.DataFrame], Array]) -> Best:
        return search.best(lambda frame, _: np.where(all_hold(conditions, frame), merit(frame), np.nan))

    for budget in goal.conditions:
        enough = _WELL_USED * (budget.bound or 0) if budget.sign in ("<", "<=") else 0
        if enough <= 0 or not (budget.value(search.frame(chosen.confusion)) < enough).any():
            continue
        fullest = best_where([budget], lambda frame: with_loads(frame)[LOADS[0]].to_numpy())
        most = fullest.confusion
        free = best_where(
            [c for c in goal.conditions if c is not budget], lambda frame: goal.sign * goal.value(frame)
        )
        size, used = search.curves.rows.size(), budget.value(search.frame(most)).to_numpy()
        is_held_back = free.spread(free.merit, size) > chosen.spread(chosen.merit, size)
        for row in np.flatnonzero((used < enough) & is_held_back[most.group] & ~np.isnan(fullest.passed)):
            if (tied := search.rows_at(most.group[row], fullest.passed[row])) > 1:
                yield (
                    int(most.group[row]),
                    (
                        f"{budget.text} can only be used up to {number(float(used[row]))}, because the next "
                        f"{tied:,} rows are tied at one score. Finer scores would get more from the same "
                        "budget, so break the ties before you compare models by it."
                    ),
                )


def _reach(search: Search, earlier: Sequence[Condition], condition: Condition) -> tuple[Array, Array]:
    """Whether each group can meet the condition along with the earlier ones, and if not its best value."""
    sign = -1 if (condition.sign or "").startswith("<") else 1

    def merit(frame: pl.DataFrame, _: Array) -> Array:
        value = np.where(condition.holds(frame).to_numpy(), np.inf, sign * condition.value(frame).to_numpy())
        return np.where(all_hold(earlier, frame), value, np.nan)

    best = search.best(merit)
    found = best.spread(best.merit, search.curves.rows.size())
    return found == np.inf, sign * found


def _closest(condition: Condition, value: float) -> str:
    if condition.subject is None or condition.sign in ("=", None):
        return ""
    if math.isnan(value):
        return ": it is undefined"
    rounded = float(f"{value:.4g}") if abs(value) < 1000 else round(value)
    return f": the best within reach is {value if rounded == condition.bound else rounded:,.15g}"


def _too_few(rows: int, growth: float) -> str:
    if math.isnan(growth):
        return "with no margin, so that no number of such rows would guarantee it"
    if growth <= 1:  # Such a cut passes alone, but not in the sequence of tests that leads to it.
        return "no threshold reaches it with this confidence"
    needed = math.ceil(rows * growth - 1e-9)
    return f"{rows:,} rows are too few to guarantee it: at these rates it would take about {needed:,} rows"
