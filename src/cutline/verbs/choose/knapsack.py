"""One cut from each group, for the highest total value within one budget: a multiple-choice knapsack.

1. If a cut could be taken in part, the problem would be easy: buy the steepest steps first. This linear
   relaxation gives a good choice, an upper bound, and a price for the budget.
2. At that price, each cut falls short of its group's best cut by some loss. A choice is worth at most the
   upper bound less the losses of its cuts, so only cuts with small losses can improve on a known choice.
3. Dynamic programming tries the combinations of those cuts. What it has no room for is reported as a gap.

Throughout, `costs` and `values` hold an array for each group, with an entry for each of its cuts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cutline.metrics.record import Array

_WORK = 3_000_000  # The partial choices that one round tries, over all groups.
_LEAST_WORK = 10_000  # Those that it tries for each group, however many groups there are.
_ROUNDS = (1 / 256, 1 / 16, 1)  # The loss that each round allows, as a share of what is left to gain.


class Solution(NamedTuple):
    picks: Array  # The position of each group's cut.
    gap: float  # No choice is better by more than this.


class _Steps(NamedTuple):
    """The moves from cut to cut along the groups' concave hulls, the steepest first."""

    slope: Array  # The value that is gained for each unit of cost.
    cost: Array
    group: Array
    last_cut: Array


def efficient_cuts(cost: Array, value: Array, tolerance: float) -> Array:
    """The positions of the cuts that no other beats at the same cost or less, by rising cost.

    Of equal cuts, the last is kept.
    """
    order = len(cost) - 1 - np.argsort(cost[::-1], kind="stable")
    ordered_value = value[order]
    best_so_far = np.maximum.accumulate(ordered_value)
    improves = np.append(True, ordered_value[1:] > best_so_far[:-1] + tolerance)
    order = order[improves]
    is_best_at_its_cost = np.append(np.diff(cost[order]) > 0, True)
    return order[is_best_at_its_cost]


def solve_knapsack(
    costs: Sequence[Array], values: Sequence[Array], budget: float, tolerance: float
) -> Solution | None:
    """The best choice among each group's `efficient_cuts`, or None if even the cheapest is over budget.

    Values within the tolerance are equal, and of equal choices the result is one that costs least.
    """
    spare_budget = budget - sum(cost[0] for cost in costs)
    if spare_budget < 0:
        return None
    picks, price = _greedy_choice(costs, values, spare_budget)
    if price is None:
        return Solution(picks, 0.0)

    net_values = [value - price * cost for value, cost in zip(values, costs, strict=True)]
    losses = [net_value.max() - net_value for net_value in net_values]
    upper_bound = sum(net_value.max() for net_value in net_values) + price * budget

    # A round takes only so many cuts of each group, and proves nothing about those that it leaves out.
    most_cuts = 4 * int(_work_per_group(len(costs)) ** 0.5)
    losses_left_out = [np.partition(loss, most_cuts)[most_cuts] for loss in losses if len(loss) > most_cuts]
    best_left_out = upper_bound - min(losses_left_out, default=np.inf)

    best_untried = upper_bound
    for share in _ROUNDS:
        known_value = _total(values, picks) - 2 * tolerance
        if known_value >= best_untried:
            break
        allowed_loss = share * (upper_bound - known_value)
        shortlists = [_smallest_losses(loss, allowed_loss, most_cuts) for loss in losses]
        shortlist_picks, floor = _best_combination(
            [cost[shortlist] for cost, shortlist in zip(costs, shortlists, strict=True)],
            [value[shortlist] for value, shortlist in zip(values, shortlists, strict=True)],
            budget,
            upper_bound - allowed_loss,
            tolerance,
        )
        best_untried = min(best_untried, max(floor, best_left_out))
        if shortlist_picks is None:
            continue
        new_picks = np.array([cuts[pick] for cuts, pick in zip(shortlists, shortlist_picks, strict=True)])
        gain = _total(values, new_picks) - _total(values, picks)
        if gain > tolerance or (gain >= -tolerance and _total(costs, new_picks) <= _total(costs, picks)):
            picks = new_picks

    gap = best_untried - _total(values, picks)
    return Solution(picks, gap if gap > tolerance else 0.0)


def _total(amounts: Sequence[Array], picks: Array) -> float:
    return float(sum(amount[pick] for amount, pick in zip(amounts, picks, strict=True)))


def _work_per_group(group_count: int) -> int:
    return max(_WORK // group_count, _LEAST_WORK)


def _smallest_losses(loss: Array, allowed_loss: float, most_cuts: int) -> Array:
    """The positions, in order, of a group's cuts that lose least."""
    allowed = np.flatnonzero(loss <= allowed_loss)
    return allowed[np.sort(np.argsort(loss[allowed])[:most_cuts])]


def _hull_steps(costs: Sequence[Array], values: Sequence[Array]) -> _Steps:
    from scipy.optimize import isotonic_regression

    steps_by_group = [np.zeros((4, 0))]
    for group, (cost, value) in enumerate(zip(costs, values, strict=True)):
        if len(cost) < 2:
            continue
        # The slopes of a concave hull are the falling isotonic fit to the slopes between neighbours.
        added_cost = np.diff(cost)
        hull = isotonic_regression(np.diff(value) / added_cost, weights=added_cost, increasing=False)
        corners = hull.blocks
        slope = hull.x[corners[:-1]]
        steps_by_group.append(
            np.array([slope, np.diff(cost[corners]), np.full(len(slope), group), corners[1:]])
        )
    steps = np.concatenate(steps_by_group, axis=1)
    slope, step_cost, groups, last_cut = steps[:, np.argsort(-steps[0], kind="stable")]
    return _Steps(slope, step_cost, groups.astype(np.intp), last_cut.astype(np.intp))


def _greedy_choice(
    costs: Sequence[Array], values: Sequence[Array], spare_budget: float
) -> tuple[Array, float | None]:
    """A good choice, and the budget's price: the slope of the first step that it cannot pay for.

    There is no price if every group can have its best cut.
    """
    steps = _hull_steps(costs, values)
    bought = np.searchsorted(np.cumsum(steps.cost), spare_budget, side="right")
    picks = np.zeros(len(costs), np.intp)
    np.maximum.at(picks, steps.group[:bought], steps.last_cut[:bought])
    if bought == len(steps.slope):
        return picks, None

    # What is left goes to the groups with the next steepest steps, as far as it reaches in each.
    spare_budget -= steps.cost[:bought].sum()
    for group in dict.fromkeys(steps.group[bought:].tolist()):
        cost = costs[group]
        pick = picks[group]
        last_affordable = np.searchsorted(cost, cost[pick] + spare_budget, side="right") - 1
        picks[group] = max(last_affordable, pick)
        spare_budget -= cost[picks[group]] - cost[pick]
    return picks, float(steps.slope[bought])


def _best_combination(
    costs: Sequence[Array], values: Sequence[Array], budget: float, floor: float, tolerance: float
) -> tuple[Array | None, float]:
    """The best choice that is worth at least the floor, and the most that any untried one is worth.

    Partial choices are extended one group at a time. Each counts the cheapest cut of the groups to come.
    """
    partial_cost = np.array([sum(cost[0] for cost in costs)])
    partial_value = np.array([sum(value[0] for value in values)])
    if partial_cost[0] > budget:
        return None, floor

    undecided = [group for group, cost in enumerate(costs) if len(cost) > 1]
    steps = _hull_steps(costs, values)
    history = []
    for position, group in enumerate(undecided):
        partial_cost = np.add.outer(partial_cost, costs[group] - costs[group][0]).ravel()
        partial_value = np.add.outer(partial_value, values[group] - values[group][0]).ravel()

        # The relaxation of the groups to come bounds what each partial choice can still reach.
        is_later = steps.group > group
        steps = _Steps(*(field[is_later] for field in steps))
        further_cost = np.append(0, np.cumsum(steps.cost))
        further_value = np.append(0, np.cumsum(steps.cost * steps.slope))
        bound = partial_value + np.interp(budget - partial_cost, further_cost, further_value)
        kept = np.flatnonzero((bound >= floor) & (partial_cost <= budget))
        if not len(kept):
            return None, floor
        kept = kept[efficient_cuts(partial_cost[kept], partial_value[kept], tolerance / len(costs))]

        # Where there is no room for all of them, the floor rises to the best bound that is dropped.
        next_cut_count = len(costs[undecided[position + 1]]) if position + 1 < len(undecided) else 1
        room = max(_work_per_group(len(undecided)) // next_cut_count, 1)
        if len(kept) > room:
            ranked = kept[np.argpartition(-bound[kept], room)]
            kept = ranked[:room]
            floor = float(bound[ranked[room]])

        partial_cost = partial_cost[kept]
        partial_value = partial_value[kept]
        parents, cuts = np.divmod(kept, len(costs[group]))
        history.append((group, parents, cuts))

    best = np.flatnonzero(partial_value >= partial_value.max() - tolerance)
    choice = best[np.argmin(partial_cost[best])]
    picks = np.zeros(len(costs), np.intp)
    for group, parents, cuts in reversed(history):
        picks[group] = cuts[choice]
        choice = parents[choice]
    return picks, floor
