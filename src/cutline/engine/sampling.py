"""Drawing cases at random from each of many cells, in one pass and in little memory.

Each case gets a lot, which is a hash of its position. The cases with the lowest lots of a cell are a simple
random sample of it, and so are any number of the very lowest.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import reduce

import numpy as np
import polars as pl

from cutline.engine.batches import Batch, Batches
from cutline.engine.counting.bins import bins_for
from cutline.engine.counting.counter import grown
from cutline.engine.curves.rows import load
from cutline.engine.numbering import scramble
from cutline.engine.parallel import Result
from cutline.engine.reading.scan import POSITION, Scan
from cutline.errors import DataError, plural
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.policy import Policy
from cutline.spelling import spell

_NO_CUTOFF = np.iinfo(np.uint64).max


@dataclass(frozen=True)
class Cases:
    """Each case once, with what every model says of it. The cases run along the last axis."""

    group: Array  # The first model's, or once the cases are drawn, their cell.
    position: Array  # Of that model's row.
    weight: Array
    scores: Array  # As models × cases.
    flags: Array  # Likewise.

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, cases: Array) -> "Cases":
        return Cases(*(getattr(self, field.name)[..., cases] for field in fields(self)))

    @staticmethod
    def joined(parts: list["Cases"]) -> "Cases":
        by_field = ([getattr(part, field.name) for part in parts] for field in fields(Cases))
        return Cases(*(np.concatenate(arrays, axis=-1) for arrays in by_field))


class CaseReader:
    """One pass. The rows of a long table of several models are held, since a case's may lie far apart."""

    def __init__(self, predictions: BoundPredictions, policy: Policy) -> None:
        self._predictions = predictions
        self._policy = policy
        self._bins = bins_for(policy, predictions.rule)
        self._scan = Scan(predictions, [POSITION], policy=policy)
        self.batches: Batches = self._scan  # It knows the groups.

    def map(self, work: Callable[[Cases], Result]) -> Iterator[Result]:
        """The results come in the order of the rows."""
        if self._predictions.model_column is not None and self._predictions.id is not None:
            return iter([work(self._paired_by_id())])
        models = len(self._predictions.scores)

        def of_chunk(batches: Iterable[Batch]) -> list[Result]:
            if not self._predictions.wide:
                return [work(self._cases([batch])) for batch in batches]
            by_model: dict[object, list[Batch]] = {}
            for batch in batches:
                by_model.setdefault(self._scan.keys()["model"][int(batch.group[0])], []).append(batch)
            if len(by_model) < models:
                return []
            whole = [parts[0] if len(parts) == 1 else Batch.joined(parts) for parts in by_model.values()]
            return [work(self._cases(_shared(whole, POSITION)))]

        return self._scan.map_chunks(of_chunk)

    def _cases(self, batches: list[Batch], flags: list[Array] | None = None) -> Cases:
        """From each model's rows for the same cases."""
        first = batches[0]
        flags = flags or [self._bins.of(batch, self.batches).astype(bool) for batch in batches]
        weight = np.broadcast_to(1.0, len(first)) if first.weight is None else first.weight
        scores = (
            first.score[np.newaxis] if len(batches) == 1 else np.array([batch.score for batch in batches])
        )
        return Cases(first.group, first.extras[POSITION], weight, scores, np.array(flags))

    def _paired_by_id(self) -> Cases:
        predictions = self._predictions
        (rows,) = load(predictions, self._policy, ["id", POSITION])
        self.batches = rows
        is_flagged = rows.each(lambda batch: self._bins.of(batch, rows) > 0, bool)
        data = rows[0 : len(rows)].with_extras(flagged=is_flagged[0 : len(rows)])
        models, model_of_group = rows.groups().merged(["model"])
        by_model = [data[np.flatnonzero(model_of_group[data.group] == model)] for model in range(len(models))]
        if any(pl.Series(batch.extras["id"]).is_duplicated().any() for batch in by_model):
            raise DataError(
                f"A model has several rows for one {spell('--id')}, so that its cases are unclear."
            )
        shared = _shared(by_model, "id")
        if unshared := pl.Series(data.extras["id"]).n_unique() - len(shared[0]):
            finding = f"{plural(unshared, 'case')} that some model has not scored"
            if not predictions.drops_missing:
                raise DataError(
                    f"{predictions.table.name} has {finding}. Leave them out with "
                    f"{spell('--missing', 'drop')}."
                )
            predictions.observer.warn(f"Left out under {spell('--missing', 'drop')}: {finding}.")
        return self._cases(shared, [batch.extras["flagged"] for batch in shared])


def _shared(batches: list[Batch], extra: str) -> list[Batch]:
    """Each batch's rows for the values of this extra that all have, in one order."""
    values = [batch.extras[extra] for batch in batches]
    if all(np.array_equal(values[0], other) for other in values[1:]):
        return batches
    common = reduce(np.intersect1d, values)
    return [
        batch[np.intersect1d(own, common, assume_unique=True, return_indices=True)[1]]
        for batch, own in zip(batches, values, strict=True)
    ]


@dataclass(frozen=True)
class Draw:
    """The cases with the lowest lots of each cell, by cell and then by lot."""

    cases: Cases
    sizes: Array  # How many cases each cell has in all.

    @property
    def ranks(self) -> Array:
        """Each case's place in its cell."""
        cell = self.cases.group
        return np.arange(len(cell)) - np.searchsorted(cell, cell)


def lots_of(position: Array, seed: int) -> Array:
    return scramble(position, start=int(scramble(np.array([seed]))[0]))


def draw(reader: CaseReader, cells_of: Callable[[Cases], Array], most: Callable[[], int], seed: int) -> Draw:
    """Up to `most()` cases of each cell. That number may fall as cells turn up."""
    cutoffs = np.zeros(0, np.uint64)  # Threads may see an old one, which only lets more cases through.

    def candidates(cases: Cases) -> tuple[Array, Cases]:
        cell = cells_of(cases)
        sizes = np.bincount(cell) if cell.any() else np.array([len(cell)])
        # Lots are uniform, so the lowest of a cell lie below this but for a chance of under 1 in 10^15.
        ample = most() + 10 * np.sqrt(most()) + 40
        limits = (np.minimum(ample / np.maximum(sizes, 1), 0.5) * 2.0**64).astype(np.uint64)
        limits[2 * ample >= sizes] = _NO_CUTOFF
        known = cutoffs[: len(sizes)]
        limits[: len(known)] = np.minimum(limits[: len(known)], known)
        lots = lots_of(cases.position, seed)
        kept = np.flatnonzero(lots <= limits.max(initial=0, where=sizes > 0))
        kept = kept[lots[kept] <= limits.take(cell[kept])]
        return sizes, replace(cases[kept], group=cell[kept])

    sizes = np.zeros(0, np.int64)
    parts: list[Cases] = []
    cell_count = 0
    for counts, cases in reader.map(candidates):
        cell_count = max(cell_count, len(counts))
        sizes = grown(sizes, len(counts))
        sizes[: len(counts)] += counts
        parts.append(cases)
        if len(parts) == 1 or sum(map(len, parts)) > 2 * len(parts[0]):
            limit = most()
            parts = [_lowest(Cases.joined(parts), limit, seed)]
            last = parts[0][np.flatnonzero(Draw(parts[0], sizes).ranks == limit - 1)]
            lowered = np.full(cell_count, _NO_CUTOFF, np.uint64)
            lowered[last.group] = lots_of(last.position, seed)
            cutoffs = lowered
    if not parts:
        raise DataError("No case has a score from every model.")
    return Draw(_lowest(Cases.joined(parts), most(), seed), sizes[:cell_count])


def _lowest(cases: Cases, most: int, seed: int) -> Cases:
    keys = pl.DataFrame({"lot": lots_of(cases.position, seed)}).with_row_index()
    order = keys.sort("lot")["index"].to_numpy()
    order = order[np.argsort(cases.group[order], kind="stable")]
    cell = cases.group[order]
    return cases[order[np.arange(len(cell)) - np.searchsorted(cell, cell) < most]]
