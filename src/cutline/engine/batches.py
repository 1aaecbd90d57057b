"""A batch: some checked rows as arrays, and the quantities that can be summed over them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, Protocol, TypeAlias

import numpy as np
import polars as pl

from cutline.columns import BIN as BIN
from cutline.columns import DISTANCE
from cutline.engine.groups import Groups
from cutline.engine.parallel import Result
from cutline.errors import DataError
from cutline.metrics.record import EPSILON, Array
from cutline.stored.format import STORED

# What a row costs if it is flagged, and if it is not, where costs are columns.
COSTS = ("cost_flagged", "cost_passed")
# Hashes that a batch can carry: of the `id` and `unit` columns, and of the row's position in the table.
HashColumn: TypeAlias = Literal["id", "unit", "row"]
# The extra `BIN` gives the rows' bins, where their scores alone do not.
IS_TOP = "top"  # An extra of a class's rows: whether it is the case's predicted class.
ANSWER = "answer"  # Another: the number of the predicted class.
IS_UNLABELLED = "unlabelled"  # An extra, where such rows are kept. None of them is marked positive.
ALL_ROWS = "all "  # Before the name of a summand: the same over the rows with no label too.
PORTION = "portion"  # An extra: how much of its row each one stands for, where rows are split between bins.
BUCKETS = 256  # Units are hashed into this many, so that sums by cluster stay small and add up.


@dataclass(frozen=True)
class Batch:
    """Rows whose scores share one floating-point type. None has a missing value or a weight of 0."""

    group: Array
    positive: Array
    score: Array
    weight: Array | None
    extras: Mapping[str, Array] = field(default_factory=dict)
    grid: tuple[float, ...] | None = field(default=None, repr=False)  # Where the rows are stored counts.
    # Where they are cases of many classes, fresh from the table: gives a row for each case and class.
    by_class: Callable[[], "Batch"] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: slice | Array) -> "Batch":
        weight = None if self.weight is None else self.weight[rows]
        extras = {name: values[rows] for name, values in self.extras.items()}
        return replace(
            self, group=self.group[rows], positive=self.positive[rows], score=self.score[rows],
            weight=weight, extras=extras, by_class=None,
        )  # fmt: skip

    def arrays(self) -> dict[str, Array]:
        weight = {} if self.weight is None else {"weight": self.weight}
        return {"group": self.group, "positive": self.positive, "score": self.score, **weight, **self.extras}

    def with_arrays(self, arrays: Mapping[str, Array]) -> "Batch":
        """With these in place of all its `arrays`."""
        rest = dict(arrays)
        own = rest.pop("group"), rest.pop("positive"), rest.pop("score"), rest.pop("weight", None)
        return Batch(*own, rest, self.grid)

    @staticmethod
    def joined(parts: Sequence["Batch"]) -> "Batch":
        """Several, end to end, with the widest type of score."""
        arrays = [part.arrays() for part in parts]
        return parts[0].with_arrays({name: np.concatenate([a[name] for a in arrays]) for name in arrays[0]})

    @property
    def bytes_per_row(self) -> int:
        return sum(values.itemsize for values in self.arrays().values())

    def put(self, at: slice, rows: "Batch") -> None:
        """Overwrite some rows."""
        given = rows.arrays()
        for name, values in self.arrays().items():
            values[at] = given[name]

    def with_extras(self, **more: Array) -> "Batch":
        return replace(self, extras={**self.extras, **more})

    def split(self, *flagged: Array) -> "Batch":
        """With a `BIN` that has a bit for each of these shares of a row that is flagged.

        A row that is flagged in part becomes several, each with its `PORTION`. Two shares overlap as far as
        they can, as if one lottery broke the ties of both.
        """
        shares = np.array(flagged)
        partial = np.flatnonzero(((shares > 0) & (shares < 1)).any(axis=0))
        bins = sum((own > 0).astype(np.int32) << bit for bit, own in enumerate(shares))
        edges = np.vstack([np.sort(shares[:, partial], axis=0), np.ones(len(partial))])
        portion = np.ones(len(self))
        portion[partial] = edges[0]
        pieces = [self.with_extras(**{BIN: np.asarray(bins), PORTION: portion})]
        for low, high in pairwise(edges) if len(partial) else ():
            bins = sum((own > low).astype(np.int32) << bit for bit, own in enumerate(shares[:, partial]))
            pieces.append(self[partial].with_extras(**{BIN: np.asarray(bins), PORTION: high - low}))
        return Batch.joined(pieces) if len(partial) else pieces[0]

    def summand(self, name: str) -> Array | None:
        """What each row adds to the sum of this name. None stands for 1, whose sums are integers."""
        values = self._whole_summand(name)
        if PORTION not in self.extras:
            return values
        return self.extras[PORTION] if values is None else values * self.extras[PORTION]

    def _whole_summand(self, name: str) -> Array | None:
        if STORED + name in self.extras:
            return self.extras[STORED + name]
        if name == "improbable":
            return ((self.score < 0) | (self.score > 1)).astype(np.int64)
        if name == "unclipped_score":
            return self.score.astype(np.float64) * (1 if self.weight is None else self.weight)
        if name == "rows":
            return None
        if name == "weight":
            return self.weight
        if name == "weight_squared":
            return None if self.weight is None else np.square(self.weight)
        if name in _PER_ROW:
            values, weight = _PER_ROW[name](self._probability(), self.positive), self.weight
        elif name.startswith(DISTANCE):  # With its power. A made-up row has none.
            distance = self.extras.get(DISTANCE, np.zeros(len(self))).astype(np.float64)
            values, weight = distance ** int(name.partition("^")[2]), self.weight
        elif name in self.extras:
            values, weight = self.extras[name], self.weight
        else:
            values, weight = (
                np.square(self.extras[name.removesuffix("_squared")]),
                self._whole_summand("weight_squared"),
            )
        return values if weight is None else values * weight

    def _probability(self) -> Array:
        # Other scores give null measures, so clipping them only keeps the arithmetic finite.
        probability = self.score.astype(np.float64)
        return np.clip(probability, 0, 1, out=probability)


def _log_error(probability: Array, positive: Array) -> Array:
    truth = probability - ~positive
    np.clip(np.abs(truth, out=truth), EPSILON, 1 - EPSILON, out=truth)
    return np.negative(np.log(truth, out=truth), out=truth)


_PER_ROW: dict[str, Callable[[Array, Array], Array]] = {
    "score": lambda probability, _: probability,
    "squared_error": lambda probability, positive: np.square(probability - positive),
    "log_error": _log_error,
}


class Batches(Protocol):
    """Where batches come from: one pass over the table, or rows that are held in memory."""

    @property
    def grid(self) -> tuple[float, ...] | None:
        """For stored counts, the only thresholds at which they are known."""

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        """Do the work on every batch, in threads. Results come in the order of the rows."""

    def size(self) -> int:
        """How many groups are known so far."""

    def keys(self) -> pl.DataFrame:
        """The keys of the groups so far, in the order of their numbers."""

    def groups(self) -> Groups:
        """All groups in the order of their numbers, once `map` has finished."""

    def too_many(self, what: str, remedy: str = "") -> DataError:
        """The error for a result that would be too large."""
