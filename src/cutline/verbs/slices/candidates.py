"""The slices that are large enough to test, and which of them are discoveries of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cutline.engine.counting.crossings import Crossings
from cutline.metrics.record import Array
from cutline.stats.p_values import benjamini_hochberg
from cutline.verbs.slices.slice_test import Measure, SliceCounts

FREE = -1  # The code of a column that a slice leaves open.


@dataclass(frozen=True)
class Candidates:
    """Slices of one model's rows, or of one segment's."""

    codes: Array  # Slices × columns: the position of each value.
    sets: SliceCounts
    whole: SliceCounts  # One set: all the rows.

    def __getitem__(self, at: Array) -> "Candidates":
        return Candidates(self.codes[at], self.sets[at], self.whole)

    def rests(self) -> SliceCounts:
        return self.whole - self.sets


def candidates_of(crossings: Crossings, groups: Array, min_rows: int) -> Candidates:
    """Every value and combination with enough rows in these groups together."""
    codes, found = [], []
    for columns, sums in crossings.sums.items():
        pooled = {name: values[groups].sum(axis=0) for name, values in sums.items()}
        large = np.nonzero(pooled["rows"][:, :4].sum(axis=(0, 1)) > min_rows - 0.5)
        codes.append(np.full((len(large[0]), len(crossings.keys)), FREE, np.int32))
        codes[-1][:, columns] = np.transpose(large)
        found.append({name: values[:, :, *large].transpose(1, 2, 0) for name, values in pooled.items()})
    whole = {name: v[groups].sum(axis=(0, 3)).T[:, np.newaxis] for name, v in crossings.sums[0,].items()}
    sliced = {name: np.concatenate([part[name] for part in found], axis=1) for name in whole}
    return Candidates(np.concatenate(codes), _sets(sliced), _sets(whole))


def _sets(sums: dict[str, Array]) -> SliceCounts:
    return SliceCounts(**sums) if "weight" in sums else SliceCounts(sums["rows"], sums["rows"], sums["rows"])


def redundant(measure: Measure, every: Candidates, strength: Array, found: Array, bar: float) -> Array:
    """Which of the slices that were `found` say nothing of their own. A z-score above `bar` counts.

    A child restates its parent unless it is worse than the parent's other rows. A parent restates its
    children if it is no longer worse without them. Where both could be said, the family's strongest stays.
    """
    dropped = np.zeros(len(strength), bool)
    pairs = np.array(list(_parents(every.codes, found)), np.intp).reshape(-1, 2)
    child, parent = pairs.T
    others = every.sets[parent] - every.sets[child]
    distinct = measure[child].z_scores(every.sets[child], others) > bar
    parent_stands = measure[child].z_scores(others, every[parent].rests()) > bar
    strongest = strength.copy()
    np.fmax.at(strongest, parent, strength[child])
    # A child with all its parent's rows is only a longer name for it.
    explains = distinct | ((strength[child] >= strongest[parent]) & (others.sizes() > 0) & ~parent_stands)
    dropped[child[~explains]] = True

    # Children that fix the same columns share no row, so they can be taken out of their parent together.
    child, parent = pairs[explains].T
    families, family = np.unique(np.c_[parent, every.codes[child] != FREE], axis=0, return_inverse=True)
    parents = families[:, 0]
    left = every.sets[parents] - every.sets[child].added_up(family, len(families))
    dropped[parents[~(measure[parents].z_scores(left, every[parents].rests()) > bar)]] = True
    if dropped[found].all():
        dropped[np.nanargmax(strength)] = False  # Columns that nearly copy each other explain in a circle.
    return dropped & found


def _parents(codes: Array, found: Array) -> Iterator[tuple[int, int]]:
    """Each slice that was found, with every one that leaves some of its columns open."""

    def names(places: Array) -> Iterator[tuple[tuple[int, int], ...]]:
        return (tuple(pair for pair in enumerate(row) if pair[1] != FREE) for row in codes[places].tolist())

    depths = (codes != FREE).sum(axis=1)
    shallow, children = np.flatnonzero(depths < depths.max()), np.flatnonzero(found)
    places = dict(zip(names(shallow), shallow.tolist(), strict=True))
    for child, name in zip(children.tolist(), names(children), strict=True):
        for size in range(1, len(name)):
            yield from ((child, places[part]) for part in combinations(name, size))


def discoveries(searches: Sequence[tuple[Measure, Candidates]], alpha: float) -> list[tuple[Array, Array]]:
    """The p-values of each search's slices, and those adjusted over all the searches. NaN where untested."""
    from scipy.special import ndtr, ndtri

    strengths = [measure.z_scores(every.sets, every.rests()) for measure, every in searches]
    p_values = ndtr(-np.concatenate(strengths))
    ends = np.cumsum([len(strength) for strength in strengths])[:-1]
    # Bonferroni's correction: a real slice has many relatives, which would loosen Benjamini-Hochberg's.
    bar = -ndtri(alpha / max(int(np.count_nonzero(~np.isnan(p_values))), 1))
    founds = np.split(benjamini_hochberg(p_values) <= alpha, ends)
    restated = [
        redundant(*search, strength, found, bar) if found.any() else found
        for search, strength, found in zip(searches, strengths, founds, strict=True)
    ]
    # For the same reason, what only restates counts as a test but not as a discovery.
    adjusted = benjamini_hochberg(np.where(np.concatenate(restated), 1, p_values))
    return list(zip(np.split(p_values, ends), np.split(adjusted, ends), strict=True))
