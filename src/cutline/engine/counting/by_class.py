"""Counts of each class against the rest, made from batches of cases.

At the top class, a case is a positive of one class and a false alarm of at most one other. So only those two
rows are counted, and the true negatives are what is left. That takes no longer for more classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutline.columns import ACTUAL, PREDICTED
from cutline.engine.batches import BIN, COSTS, Batch, Batches
from cutline.engine.by_class import ByClass, class_groups, priced
from cutline.engine.counting.counts import MAX_RESULT_ROWS, Counter, Counts, CountSpec, count_with
from cutline.engine.groups import Groups
from cutline.inputs.segments import Key
from cutline.metrics.record import Array
from cutline.policies.grids import Rule
from cutline.policies.policy import Policy

_SIZES = {"rows", "weight", "weight_squared"}
_DUST = 1e-11  # Of a group's weight. Sums in another order differ by less.


@dataclass(frozen=True, kw_only=True)
class ClassSpec(CountSpec):
    """Counts by one more key, the class."""

    key: Key
    multilabel: bool
    grid: tuple[float, ...] | None = None  # Of stored counts.
    # For the full matrix: only the positives count, each in the bin of its predicted class.
    pairs: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return (1, self.pairs, 2) if self.pairs else super().shape

    @property
    def at_top_class(self) -> bool:
        return bool(self.pairs) or (isinstance(self.thresholds, Policy) and self.thresholds.is_top_class)

    @property
    def needs_scores(self) -> bool:
        """If not, each case's true and top class are enough."""
        is_size = self.thresholds == () and set(self.sums) <= _SIZES
        return self.multilabel or not (self.at_top_class or is_size)


def count_cases(cases: Batches, specs: Sequence[CountSpec], rule: Rule = "gt") -> list[Counts]:
    """As `count_batches`, for specs of either kind."""
    return count_with(
        cases,
        [
            _ClassCounter(cases, s, rule) if isinstance(s, ClassSpec) else Counter(cases, s, rule)
            for s in specs
        ],
    )


def touched(cases: Batch, classes: int, bins: Array | None, *, alarms: bool = True) -> list[Batch]:
    """The rows of each case's true class, in these bins; then those of the wrong top classes."""

    def rows(own: Batch, name: str, bins: Array | int) -> Batch:
        positive = np.full(len(own), name == ACTUAL)
        extras = priced(own.extras, positive) | {BIN: np.broadcast_to(bins, len(own))}
        return Batch(
            own.group * np.int32(classes) + own.extras[name], positive, own.score, own.weight, extras
        )

    if bins is None or not alarms:
        return [rows(cases, ACTUAL, 0 if bins is None else bins)]
    return [rows(cases, ACTUAL, bins), rows(cases[np.flatnonzero(~bins)], PREDICTED, 1)]


def are_right(cases: Batch) -> Array:
    return np.asarray(cases.extras[ACTUAL] == cases.extras[PREDICTED])


def untouched(total: Array, counted: Array) -> Array:
    """The true negatives. Weights leave dust where 0 belongs."""
    rest = total - counted
    return rest if rest.dtype.kind == "i" else np.where(rest > _DUST * total, rest, 0)


class _ClassCounter:
    """As `Counter`."""

    def __init__(self, cases: Batches, spec: ClassSpec, rule: Rule) -> None:
        self.spec, self.rows = spec, ByClass(cases, spec.key, spec.grid if spec.needs_scores else None)
        self.inner = Counter(self.rows, spec, rule)

    def reduce(self, cases: Batch) -> list[tuple[Array | None, list[Array | None]]]:
        spec, classes = self.spec, self.rows.classes
        self.rows.check_size()
        if self.rows.size() * spec.pairs > MAX_RESULT_ROWS:
            raise self.rows.too_many(
                f"more than the limit of {MAX_RESULT_ROWS:,} rows, at {classes:,} × {classes:,} for each "
                "group",
                "matrix gives a row for each class. ",
            )
        if spec.needs_scores:
            parts = [self.rows.rows(cases)]
        elif spec.pairs:
            parts = touched(cases, classes, cases.extras[PREDICTED], alarms=False)
        else:
            parts = touched(cases, classes, are_right(cases) if spec.at_top_class else None)
        return [self.inner.reduce(part) for part in parts]

    def add(self, results: list[tuple[Array | None, list[Array | None]]]) -> None:
        for result in results:
            self.inner.add(result)

    def counts(self, groups: Groups) -> Counts:
        counts = self.inner.counts(class_groups(groups, self.spec.key))
        if self.spec.needs_scores or self.spec.pairs:
            return counts
        sums = dict(counts.sums)
        for name in sums.keys() - set(COSTS):
            values = sums[name].reshape(-1, self.rows.classes, *self.spec.shape)
            total = values[..., 1].sum(axis=(1, 3))[:, np.newaxis]
            values[..., 0, 0] = untouched(total, values.sum(axis=(3, 4)))
            sums[name] = values.reshape(sums[name].shape)
        return replace(counts, sums=sums)
