"""For slices of a model of many classes: the several two-class matrices to which each case adds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutline.engine.batches import BIN, Batch, Batches
from cutline.engine.by_class import ByClass
from cutline.engine.counting.bins import bins_for
from cutline.engine.counting.counter import rows_at_top_class, true_negatives
from cutline.inputs.classes.binding import ManyClasses
from cutline.metrics.record import Array
from cutline.policies.grids import Rule
from cutline.policies.policy import Policy


@dataclass(frozen=True)
class CaseCells:
    """First a matrix of the cases at each of the `cuts`, and then one of each class under each policy."""

    many: ManyClasses
    cuts: Sequence[Policy]
    policies: Sequence[Policy]

    def __len__(self) -> int:
        return len(self.cuts) + len(self.policies) * len(self.many.known)

    def places(self, policy: Policy) -> slice:
        if policy in self.cuts:
            return slice(first := self.cuts.index(policy), first + 1)
        first = len(self.cuts) + self.policies.index(policy) * len(self.many.known)
        return slice(first, first + len(self.many.known))

    def rows(self, cases: Batch, batches: Batches, rule: Rule, extras: Sequence[str]) -> Batch:
        """With their flags as `BIN`, and each matrix of each group as a group of its own."""
        parts, by_class = [], ByClass(batches, self.many.key)
        for policy in (*self.cuts, *self.policies):
            at = self.places(policy)
            if policy.is_top_class:
                found = rows_at_top_class(cases, by_class.classes)
            else:
                own, source = (cases, batches) if policy in self.cuts else (by_class.rows(cases), by_class)
                found = [own.with_extras(**{BIN: bins_for(policy, rule).of(own, source)})]
            for own in found:
                group, place = np.divmod(own.group, at.stop - at.start)
                kept = {name: own.extras[name] for name in (BIN, *extras)}
                parts.append(replace(own, group=group * len(self) + place + at.start, extras=kept))
        return Batch.joined(parts)

    def completed(self, sums: Array) -> Array:
        """From (groups · matrices) × buckets × 4 × … to groups × buckets × (matrices · 4) × …."""
        sums = sums.reshape(-1, len(self), *sums.shape[1:])
        for policy in (policy for policy in self.policies if policy.is_top_class):
            own = sums[:, self.places(policy)]
            total = (own[:, :, :, 0] + own[:, :, :, 2]).sum(axis=1, keepdims=True)
            own[:, :, :, 3] = true_negatives(total, own.sum(axis=3))
        return sums.swapaxes(1, 2).reshape(len(sums), sums.shape[2], -1, *sums.shape[4:])
