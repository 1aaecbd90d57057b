"""Why no threshold is feasible for a group: the condition that fails, and how close one can get."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.analysis.conditions import Condition
from cutline.analysis.guarantees import Guarantee
from cutline.analysis.search import Search
from cutline.counting.curves import class_sizes
from cutline.counting.grids import Array
from cutline.errors import listing


def all_hold(conditions: Sequence[Condition], frame: pl.DataFrame) -> Array:
    """Which rows of a confusion frame meet every condition."""
    holds = np.ones(frame.height, bool)
    for condition in conditions:
        holds &= condition.holds(frame).to_numpy()
    return holds


def explain(
    search: Search,
    failed: Array,
    objective: str,
    conditions: Sequence[Condition],
    guarantees: Sequence[Guarantee],
) -> list[str | None]:
    """A sentence for each group that `failed`."""
    sizes = np.diff(search.curves.offsets)
    reasons = {int(group): "no rows are left to choose on" for group in np.flatnonzero(failed & (sizes == 0))}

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
        best = search.best(lambda frame, _: -np.max([g.growth(frame) for g in guarantees], axis=0))
        growth, texts = best.spread(-best.merit, len(sizes)), listing(g.text for g in guarantees)
        for group in open_groups():
            rows = int(class_sizes(search.curves.of_group(group)).sum())
            reasons[group] = f"{texts} holds on this sample, but {_too_few(rows, growth[group])}"
    reasons |= dict.fromkeys(open_groups(), f"{objective} is undefined at every threshold that is allowed")
    return [reasons.get(group) for group in range(len(sizes))]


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
    needed = max(math.ceil(rows * growth - 1e-9), rows + 1)
    return f"{rows:,} rows are too few to guarantee it: at these rates it would take about {needed:,} rows"
