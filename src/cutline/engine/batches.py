"""A batch: some checked rows as arrays, and the quantities that can be summed over them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, Protocol, TypeAlias

import numpy as np
import polars as pl

from cutline.columns import BIN, DISTANCE, LABEL_CELLS, OVER_LABELS
from cutline.engine.groups import Groups
from cutline.engine.parallel import Result
from cutline.errors import DataError
from cutline.metrics.record import EPSILON, Array
from cutline.metrics.samples import over_labels
from cutline.policies.grids import is_improbable
from cutline.stored import STORED

# The names of a batch's extras. `BIN` is one too, for rows whose scores alone do not give their bins.
COSTS = ("cost_flagged", "cost_passed")  # What a row costs if it is flagged, and if it is not.
OWN_COST = "own cost of "  # Before a cell: its cost column, until the expected saving has been worked out.
HashColumn: TypeAlias = Literal["id", "unit", "row", "stratum"]  # What picks a row's bucket.
STRATUM: HashColumn = "stratum"
# Each row's factor from `Strata`. As a summand it is times the weight,
# and its bucket is always its stratum's.
BY_STRATUM = "by stratum"
IS_TOP = "top"  # In the rows of a class: whether it is the case's predicted class.
ANSWER = "answer"  # In the rows of a class: the number of the predicted class.
IS_UNLABELLED = "unlabelled"  # Where rows with no label are kept. None of them is marked positive.
STANDS_FOR = "stands for"  # Beside those, under `--missing estimate`: the factor on a labelled row's weight.
PORTION = "portion"  # Where rows are split between bins: the share of the row that each piece stands for.

ALL_ROWS = "all "  # A prefix for the name of a summand, which then includes the rows with no label.
_WEIGHT_POWERS = {"rows": 0, "improbable": 0, "weight_squared": 2}  # In stored sums. The others have 1.
BUCKETS = 256  # Units are hashed into this many, so that sums by unit stay small and add up.


@dataclass(frozen=True)
class Batch:
    """Rows whose scores share one floating-point type. None has a missing value or a weight of 0."""

    group: Array
    positive: Array
    score: Array
    weight: Array | None
    extras: Mapping[str, Array] = field(default_factory=dict)
    grid: tuple[float, ...] | None = field(default=None, repr=False)  # Set if the rows are stored counts.
    # Set if the rows are freshly read cases of many classes. It gives a row for each case and class.
    by_class: Callable[[], "Batch"] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: slice | Array) -> "Batch":
        weight = None if self.weight is None else self.weight[rows]
        extras = {name: values[rows] for name, values in self.extras.items()}
        return Batch(self.group[rows], self.positive[rows], self.score[rows], weight, extras, self.grid)

    def arrays(self) -> dict[str, Array]:
        """Every array by name, the extras included."""
        arrays = {"group": self.group, "positive": self.positive, "score": self.score}
        if self.weight is not None:
            arrays["weight"] = self.weight
        arrays.update(self.extras)
        return arrays

    def with_arrays(self, arrays: Mapping[str, Array]) -> "Batch":
        """A batch with these in place of all its `arrays`."""
        extras = dict(arrays)
        group = extras.pop("group")
        positive = extras.pop("positive")
        score = extras.pop("score")
        weight = extras.pop("weight", None)
        return Batch(group, positive, score, weight, extras, self.grid)

    def with_extras(self, **more: Array) -> "Batch":
        return replace(self, extras={**self.extras, **more})

    def reweighted(self, factor: Array) -> "Batch":
        stored_sums = {}
        for name, values in self.extras.items():
            power = _WEIGHT_POWERS.get(name.removeprefix(STORED), 1)
            if name.startswith(STORED) and power:
                stored_sums[name] = values * factor**power
        weight = factor if self.weight is None else factor * self.weight
        return replace(self, weight=weight).with_extras(**stored_sums)

    @staticmethod
    def joined(parts: Sequence["Batch"]) -> "Batch":
        """Concatenate batches. The scores get the widest of their types."""
        arrays = [part.arrays() for part in parts]
        joined = {name: np.concatenate([part[name] for part in arrays]) for name in arrays[0]}
        return parts[0].with_arrays(joined)

    @property
    def bytes_per_row(self) -> int:
        return sum(values.itemsize for values in self.arrays().values())

    def put(self, span: slice, rows: "Batch") -> None:
        """Overwrite some rows."""
        new_arrays = rows.arrays()
        for name, values in self.arrays().items():
            values[span] = new_arrays[name]

    def split(self, *decided: Array, decisions: int = 2) -> "Batch":
        """Give each row a `BIN` with one digit for each array, in the base of the number of `decisions`.

        An array holds each row's decision: 0 to pass and 1 to flag, or 1 to review and 2 to flag. A fraction
        is the share of the row that gets the next decision up. Such a row becomes several, each with its
        `PORTION`. Two shares overlap as far as they can, as if one lottery broke the ties of both.
        """
        shares, whole = np.modf(decided)
        digits = decisions ** np.arange(len(decided), dtype=np.int32)

        def bins(rows: slice | Array, lot: Array | float) -> Array:
            return np.asarray(digits @ (whole[:, rows].astype(np.int32) + (shares[:, rows] > lot)))

        partial = np.flatnonzero((shares > 0).any(axis=0))
        edges = np.vstack([np.sort(shares[:, partial], axis=0), np.ones(len(partial))])
        portion = np.ones(len(self))
        portion[partial] = edges[0]
        pieces = [self.with_extras(**{BIN: bins(slice(None), 0), PORTION: portion})]
        if not len(partial):
            return pieces[0]
        for low, high in pairwise(edges):
            pieces.append(self[partial].with_extras(**{BIN: bins(partial, low), PORTION: high - low}))
        return Batch.joined(pieces)

    def summand(self, name: str) -> Array | None:
        """What each row adds to the sum of this name. None stands for 1, whose sums are integers."""
        values = _whole_summand(self, name)
        if PORTION not in self.extras:
            return values
        return self.extras[PORTION] if values is None else values * self.extras[PORTION]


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


def _whole_summand(rows: Batch, name: str) -> Array | None:
    """A summand before any `PORTION` is applied.

    It is a sum that stored counts bring along, one of `_SUMMANDS`, a metric of a case's labels, or else an
    extra times the weight.
    """
    if STORED + name in rows.extras:
        values: Array | None = rows.extras[STORED + name]
    elif name in _SUMMANDS:
        values = _SUMMANDS[name](rows)
    elif name.startswith(OVER_LABELS):
        values = _times(over_labels(name, [rows.extras[cell] for cell in LABEL_CELLS]), rows.weight)
    else:
        values = _times(rows.extras[name], rows.weight)
    if name == "weight_squared" and BY_STRATUM in rows.extras:
        # Centring a stratum's effects hides one row's worth of their spread.
        return _times(1 + np.square(rows.extras[BY_STRATUM]), values)
    return values


def _times(values: Array, weight: Array | None) -> Array:
    return values if weight is None else values * weight


def _probability(rows: Batch) -> Array:
    # This mends rounding. Scores that lie further out give null measures, and only need to stay finite.
    probability = rows.score.astype(np.float64)
    return np.clip(probability, 0, 1, out=probability)


def _squared_error(rows: Batch) -> Array:
    return np.square(_probability(rows) - rows.positive)


def _log_error(rows: Batch) -> Array:
    """Minus the log of the probability of the true class, computed in one array."""
    error = _probability(rows) - ~rows.positive
    np.abs(error, out=error)
    np.clip(error, EPSILON, 1 - EPSILON, out=error)
    np.log(error, out=error)
    return np.negative(error, out=error)


def _distance(rows: Batch) -> Array:
    """Between the actual and the predicted class."""
    return rows.extras[DISTANCE].astype(np.float64)


def _sharpening(rows: Batch) -> Array:
    """How each row's log loss moves if all its log probabilities grow by a share: the slope and the bend."""
    if rows.by_class is None:
        probabilities = np.array([1 - _probability(rows), _probability(rows)])
        is_true = np.array([~rows.positive, rows.positive])
    else:
        probabilities = rows.by_class().score.reshape(-1, len(rows))
        is_true = rows.by_class().positive.reshape(probabilities.shape)
    logs = np.log(np.maximum(probabilities, np.finfo(np.float64).tiny))
    gaps = logs - (probabilities * logs).sum(axis=0)
    return np.array([-(gaps * is_true).sum(axis=0), (probabilities * gaps**2).sum(axis=0)])


_SUMMANDS: dict[str, Callable[[Batch], Array | None]] = {
    "rows": lambda rows: None,
    "weight": lambda rows: rows.weight,
    "weight_squared": lambda rows: None if rows.weight is None else np.square(rows.weight),
    "improbable": lambda rows: is_improbable(rows.score).astype(np.int64),
    "score": lambda rows: _times(_probability(rows), rows.weight),
    "unclipped_score": lambda rows: _times(rows.score.astype(np.float64), rows.weight),
    "squared_error": lambda rows: _times(_squared_error(rows), rows.weight),
    "log_error": lambda rows: _times(_log_error(rows), rows.weight),
    "sharpening slope": lambda rows: _times(_sharpening(rows)[0], rows.weight),
    "sharpening bend": lambda rows: _times(_sharpening(rows)[1], rows.weight),
    f"{DISTANCE}^1": lambda rows: _times(_distance(rows), rows.weight),
    f"{DISTANCE}^2": lambda rows: _times(_distance(rows) ** 2, rows.weight),
}
