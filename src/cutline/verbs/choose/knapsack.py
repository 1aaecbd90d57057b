"""One cut from each group, for the highest total value within one budget: a multiple-choice knapsack.

Let a cut be taken in part, and the problem is easy: buy the steepest steps first. That gives an upper bound,
and a price for the budget. At that price every cut falls short of its group's best by some loss, and a choice
is worth at most the bound less its cuts' losses. So only cuts with small losses can improve on a known
choice, and dynamic programming tries those. What it has no room for limits how much is proven.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cutline.metrics.record import Array

_WORK, _LEAST_WORK = 3_000_000, 10_000  # Partial choices that one round tries: in all, and for each group.


class Solution(NamedTuple):
    picks: Array  # The place of each group's cut.
    gap: float  # No choice is better by more.


def efficient(spent: Array, value: Array, dust: float) -> Array:
    """The cuts that no other beats for the same or less, by rising budget. Of equal ones, the last."""
    order = len(spent) - 1 - np.argsort(spent[::-1], kind="stable")
    best = np.maximum.accumulate(own := value[order])
    order = order[np.append(True, own[1:] > best[:-1] + dust)]
    return order[np.append(np.diff(spent[order]) > 0, True)]


def solve_knapsack(
    spent: Sequence[Array], value: Sequence[Array], budget: float, dust: float
) -> Solution | None:
    """Each group's cuts are `efficient` ones. Of equal choices, it gives one that spends least."""
    if (room := budget - sum(own[0] for own in spent)) < 0:
        return None
    picks, price = _relaxed(spent, value, room)
    if price is None:
        return Solution(picks, 0.0)
    net = [gain - price * cost for gain, cost in zip(value, spent, strict=True)]
    losses, bound = [own.max() - own for own in net], sum(own.max() for own in net) + price * budget

    def total(each: Sequence[Array], picks: Array) -> float:
        return float(sum(own[pick] for own, pick in zip(each, picks, strict=True)))

    unseen, most = bound, 4 * int(_work(len(spent)) ** 0.5)  # No choice that was not tried is worth more.
    crowded = min((np.partition(loss, most)[most] for loss in losses if len(loss) > most), default=np.inf)
    for share in (1 / 256, 1 / 16, 1):
        if (known := total(value, picks) - 2 * dust) >= unseen:
            break
        allowed = share * (bound - known)
        kept = [np.flatnonzero(loss <= allowed) for loss in losses]
        kept = [own[np.sort(np.argsort(loss[own])[:most])] for own, loss in zip(kept, losses, strict=True)]
        costs, gains = ([own[cuts] for own, cuts in zip(each, kept, strict=True)] for each in (spent, value))
        found, floor = _above(bound - allowed, costs, gains, budget, dust)
        unseen = min(unseen, max(floor, bound - crowded))
        if found is not None:
            found = np.array([cuts[pick] for cuts, pick in zip(kept, found, strict=True)])
            gain = total(value, found) - total(value, picks)
            picks = (
                found
                if gain > dust or (gain >= -dust and total(spent, found) <= total(spent, picks))
                else picks
            )
    gap = unseen - total(value, picks)
    return Solution(picks, gap if gap > dust else 0.0)


def _steps(spent: Sequence[Array], value: Sequence[Array]) -> Array:
    """Along the groups' concave hulls, the steepest first: each step's slope, width, group and last cut."""
    from scipy.optimize import isotonic_regression

    steps = [np.zeros((4, 0))]
    for group, (cost, gain) in enumerate(zip(spent, value, strict=True)):
        if len(widths := np.diff(cost)):
            hull = isotonic_regression(np.diff(gain) / widths, weights=widths, increasing=False)
            ends = hull.blocks
            steps.append(
                np.array([hull.x[ends[:-1]], np.diff(cost[ends]), np.full(len(ends) - 1, group), ends[1:]])
            )
    joined = np.concatenate(steps, axis=1)
    return joined[:, np.argsort(-joined[0], kind="stable")]


def _relaxed(spent: Sequence[Array], value: Sequence[Array], room: float) -> tuple[Array, float | None]:
    """A good choice, and the budget's price. There is no price if every group can have its best cut."""
    slopes, widths, groups, ends = _steps(spent, value)
    bought, picks = np.searchsorted(np.cumsum(widths), room, side="right"), np.zeros(len(spent), np.intp)
    np.maximum.at(picks, groups[:bought].astype(np.intp), ends[:bought].astype(np.intp))
    if bought == len(slopes):
        return picks, None
    room -= widths[:bought].sum()
    for group in dict.fromkeys(groups[bought:].astype(int).tolist()):  # What is left goes to the next best.
        cost, pick = spent[group], picks[group]
        picks[group] = max(np.searchsorted(cost, cost[pick] + room, side="right") - 1, pick)
        room -= cost[picks[group]] - cost[pick]
    return picks, float(slopes[bought])


def _above(
    floor: float, spent: Sequence[Array], value: Sequence[Array], budget: float, dust: float
) -> tuple[Array | None, float]:
    """The best choice that is worth at least the floor, and the most that any untried one is worth."""
    open_ = [group for group, own in enumerate(spent) if len(own) > 1]
    slopes, widths, groups, _ = _steps(spent, value)
    # Each partial choice's budget and value, with the cheapest cut of the groups that are still to come.
    states, trail = np.array([[sum(own[0] for own in each)] for each in (spent, value)]), []
    if states[0, 0] > budget:
        return None, floor
    for order, group in enumerate(open_):
        own = np.array([spent[group] - spent[group][0], value[group] - value[group][0]])
        states = (states[:, :, np.newaxis] + own[:, np.newaxis]).reshape(2, -1)
        later = groups > group
        slopes, widths, groups = slopes[later], widths[later], groups[later]
        more, gained = (np.append(0, np.cumsum(steps)) for steps in (widths, widths * slopes))
        bound = states[1] + np.interp(budget - states[0], more, gained)
        if not len(live := np.flatnonzero((bound >= floor) & (states[0] <= budget))):
            return None, floor
        live = live[efficient(states[0, live], states[1, live], dust / len(spent))]
        coming = len(spent[open_[order + 1]]) if order + 1 < len(open_) else 1
        if len(live) > (most := max(_work(len(open_)) // coming, 1)):
            ranked = live[np.argpartition(-bound[live], most)]
            live, floor = ranked[:most], float(bound[ranked[most]])
        states = states[:, live]
        trail.append((group, *np.divmod(live, own.shape[1])))
    best, picks = np.flatnonzero(states[1] >= states[1].max() - dust), np.zeros(len(spent), np.intp)
    state = best[np.argmin(states[0, best])]
    for group, parents, cuts in reversed(trail):
        state, picks[group] = parents[state], cuts[state]
    return picks, floor


def _work(groups: int) -> int:
    return max(_WORK // groups, _LEAST_WORK)
