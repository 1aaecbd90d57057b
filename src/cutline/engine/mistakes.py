"""Each group's worst mistakes, kept while the rows stream past."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutline.columns import CELLS
from cutline.engine.batches import COSTS, Batch, Batches
from cutline.engine.counting.bins import bins_for
from cutline.engine.curves.pairing import CASE, FLAGGED, PairedRows
from cutline.engine.groups import Groups
from cutline.engine.parallel import in_threads, slices
from cutline.engine.reading.scan import POSITION
from cutline.metrics.record import Array
from cutline.policies.grids import Rule, as_printed
from cutline.policies.policy import Policy
from cutline.sources.parts import CHUNK_ROWS

# Extras of a mistake. Its kind is 0 for a false alarm and 1 for a miss, and 2 more if it is the baseline's.
KIND, EXTRA_COST, BASELINE_SCORE = "kind", "extra cost", "baseline score"
_KINDS, _BOLDNESS = 4, "boldness"  # The score of a false alarm, and minus that of a miss.


@dataclass(frozen=True)
class Mistakes:
    """By group and kind, the costliest first, then the boldest, then in the order of the table."""

    groups: Groups
    rows: Batch
    limit: int

    def rolled(self, names: Sequence[str]) -> "Mistakes":
        """The worst by only these keys."""
        groups, numbers = self.groups.merged(names)
        return Mistakes(
            groups, _trimmed([replace(self.rows, group=numbers[self.rows.group])], self.limit), self.limit
        )

    def plus(self, other: "Mistakes") -> "Mistakes":
        later = replace(other.rows, group=other.rows.group + len(self.groups))
        return _sorted(self.groups.followed_by(other.groups), [self.rows, later], self.limit)


def worst_mistakes(
    policy: Policy, rule: Rule, prices: Mapping[str, float], limit: int, batches: Batches
) -> list[Mistakes]:
    """The rows must carry their `POSITION`."""
    bins, floors = bins_for(policy, rule), np.full((2, 1), -np.inf)

    def local(batch: Batch) -> Batch:
        rows = batch[np.flatnonzero(_is_wrong(bins.of(batch, batches), batch.positive, policy))]
        rows, known = _rated(rows, prices), floors  # Taken once, since another thread replaces it.
        cost, (least_cost, least_boldness) = rows.extras[EXTRA_COST], known.take(_slots(rows), 1, mode="clip")
        is_worse = (cost > least_cost) | ((cost == least_cost) & (rows.extras[_BOLDNESS] >= least_boldness))
        return _printed(_trimmed([rows[np.flatnonzero(is_worse)]], limit))

    found: list[Batch] = []
    for rows in batches.map(local):
        found.append(rows)
        if sum(map(len, found)) > 2 * len(found[0]) or len(found) == 1:
            found = [kept := _trimmed(found, limit)]
            floors = _floors(kept, limit, batches.size())
    return [_sorted(batches.groups(), found, limit)] if found else [Mistakes(batches.groups(), _NONE, limit)]


def worst_differences(pairs: PairedRows, policy: Policy, prices: Mapping[str, float], limit: int) -> Mistakes:
    """In the cases that one of a model and the baseline gets wrong. They are given as the model's rows."""
    data = pairs.rows.data
    is_wrong, is_baseline = (
        _is_wrong(data.extras[FLAGGED], data.positive, policy),
        pairs.of_model(pairs.baseline),
    )
    twins = np.full(data.extras[CASE].max() + 1, -1)
    twins[data.extras[CASE][is_baseline]] = np.flatnonzero(is_baseline)

    def differing(at: slice) -> Batch:
        twin = twins[data.extras[CASE][at]]
        own = at.start + (differs := np.flatnonzero((twin >= 0) & (is_wrong[at] != is_wrong[twin])))
        rated = _rated(data[np.where(is_wrong[own], own, twin[differs])], prices).extras
        extras = {name: rated[name] for name in (EXTRA_COST, _BOLDNESS)}
        extras |= {
            KIND: rated[KIND] + 2 * ~is_wrong[own],
            BASELINE_SCORE: as_printed(data.score[twin[differs]]),
        }
        return _printed(_trimmed([data[own].with_extras(**extras)], limit))

    return _sorted(pairs.rows.groups(), list(in_threads(differing, slices(len(data), CHUNK_ROWS))), limit)


def _is_wrong(bins: Array, positive: Array, policy: Policy) -> Array:
    """A row that goes to a person is decided rightly. One that `--top` flags in part may be wrong."""
    return np.where(positive, bins == 0, bins == len(policy.cuts)) if policy.has_review else bins != positive


def _rated(rows: Batch, prices: Mapping[str, float]) -> Batch:
    """Rows that are all wrong, with what each costs more than the right decision would have."""
    flagged, passed = (rows.extras.get(name, 0.0) for name in COSTS)
    tp, fp, fn, tn = (prices.get(cell, 0) for cell in CELLS)
    cost = np.where(rows.positive, passed - flagged + (fn - tp), flagged - passed + (fp - tn))
    boldness = np.where(rows.positive, -rows.score, rows.score).astype(np.float64)
    return rows.with_extras(**{KIND: rows.positive.astype(np.int8), EXTRA_COST: cost, _BOLDNESS: boldness})


def _printed(rows: Batch) -> Batch:
    return replace(rows, score=as_printed(rows.score))


def _slots(rows: Batch) -> Array:
    return rows.group.astype(np.intp) * _KINDS + rows.extras[KIND]


def _floors(kept: Batch, limit: int, groups: int) -> Array:
    """For each slot, the cost and the boldness that a mistake must reach to be among its worst."""
    floors, slot = np.full((2, _KINDS * groups + 1), -np.inf), _slots(kept)  # The last is for new groups.
    lasts = np.flatnonzero(np.arange(len(slot)) - np.searchsorted(slot, slot) == limit - 1)
    floors[:, slot[lasts]] = kept.extras[EXTRA_COST][lasts], kept.extras[_BOLDNESS][lasts]
    return floors


def _trimmed(parts: Sequence[Batch], limit: int) -> Batch:
    rows = Batch.joined([part for part in parts if len(part)] or parts[:1])
    order = np.lexsort(
        [rows.extras[POSITION], -rows.extras[_BOLDNESS], -rows.extras[EXTRA_COST], slot := _slots(rows)]
    )
    slot = slot[order]
    return rows[order[np.arange(len(slot)) - np.searchsorted(slot, slot) < limit]]


def _sorted(groups: Groups, parts: Sequence[Batch], limit: int) -> Mistakes:
    return Mistakes(groups, _trimmed(parts, limit), limit).rolled(groups.names)


_NONE = _rated(
    Batch(np.zeros(0, np.int32), np.zeros(0, bool), np.zeros(0), None, {POSITION: np.zeros(0, int)}), {}
)
