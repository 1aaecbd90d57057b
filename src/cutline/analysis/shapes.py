"""What the measures need of each group's curve. Each is gathered a stretch of the curve at a time."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cutline.counting.curves import Split
from cutline.counting.grids import Array

ISOTONIC = "_isotonic_error"

# By shape: some groups, and what they have of it so far.
Partial: TypeAlias = dict[str, tuple[Array, Array]]


def _ordered_pairs(curve: Split, _: float) -> Array:
    return curve.at[0] * (curve.above[1] + curve.at[1] / 2)


def _precision_sum(curve: Split, _: float) -> Array:
    fp, tp = curve.above + curve.at
    return curve.at[1] * (tp / (tp + fp))


def _widest_gap(curve: Split, _: float) -> Array:
    fpr, tpr = curve.above / curve.totals
    return np.abs(tpr - fpr)


def _partial_area(curve: Split, max_fpr: float) -> Array:
    """Each point's share of the standardised area, which is linear in the plain one."""
    (fpr, tpr), (run, rise) = curve.above / curve.totals, curve.at / curve.totals
    width = np.clip(max_fpr - fpr, 0, run)
    area = width * (tpr + rise * np.where(run > 0, width / run, 0) / 2)
    chance = max_fpr**2 / 2
    return (width / max_fpr + (area - chance * width / max_fpr) / (max_fpr - chance)) / 2


def _crossing(curve: Split, _: float) -> Array:
    """How far each segment gets in fpr before fpr passes fnr. The furthest is where they meet."""
    (fpr, tpr), (run, rise) = curve.above / curve.totals, curve.at / curve.totals
    left = 1 - tpr - fpr
    return np.where(left >= 0, fpr + run * np.minimum(left / (run + rise), 1), 0)


_POINTWISE: dict[str, tuple[Callable[[Split, float], Array], np.ufunc]] = {
    "_ordered_pairs": (_ordered_pairs, np.add),
    "_precision_sum": (_precision_sum, np.add),
    "_widest_gap": (_widest_gap, np.maximum),
    "_partial_area": (_partial_area, np.add),
    "_crossing": (_crossing, np.maximum),
}
SHAPES = (*_POINTWISE, ISOTONIC)


@dataclass(frozen=True)
class Shapes:
    """Some of the `SHAPES`."""

    names: Collection[str]
    max_fpr: float

    def gather(self, curve: Split, group: Array) -> Partial:
        """From some points, given the group of each."""
        found = {ISOTONIC: _pooled(group, curve.at)} if ISOTONIC in self.names else {}
        with np.errstate(divide="ignore", invalid="ignore"):  # A group of one class is set to null later.
            for name in _POINTWISE.keys() & self.names:
                each, combine = _POINTWISE[name]
                found[name] = group[curve.starts], combine.reduceat(each(curve, self.max_fpr), curve.starts)
        return found

    def combine(self, partials: Iterable[Partial], groups: int) -> dict[str, Array]:
        """One value for each group, from its stretches in order."""
        partials, columns = list(partials), {}
        for name in self.names:
            group, values = (
                np.concatenate(a, axis=-1) for a in zip(*(p[name] for p in partials), strict=True)
            )
            if name == ISOTONIC:
                group, (negatives, positives) = _pooled(group, values)
                values = negatives * (positives / (negatives + positives))
            columns[name] = np.zeros(groups)
            (_POINTWISE[name][1] if name in _POINTWISE else np.add).at(
                columns[name], group, np.nan_to_num(values)
            )
        return columns


def _pooled(group: Array, classes: Array) -> tuple[Array, Array]:
    """Neighbouring points pooled until each group's share of positives rises. Pooling in stages is exact."""
    from scipy.optimize import isotonic_regression

    total = classes.sum(axis=0)
    # Lifting each group above the one before keeps them from pooling with each other.
    lifted = classes[1] / total + 2 * np.cumsum(np.diff(group, prepend=group[0]) != 0)
    firsts = isotonic_regression(lifted, weights=total).blocks[:-1]
    return group[firsts], np.add.reduceat(classes, firsts, axis=1)
