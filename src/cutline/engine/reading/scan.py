"""One streaming pass over a table, which reads only the columns that it needs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from cutline.columns import UNLABELLED
from cutline.engine.batches import Batch, Batches
from cutline.engine.by_class import ByClass
from cutline.engine.groups import ROW_COUNTS, GroupIndex, Groups
from cutline.engine.numbering import encode_key, scramble
from cutline.engine.parallel import Result, in_threads
from cutline.engine.reading.adapters import adapter_for
from cutline.engine.reading.adjusting import Adjuster
from cutline.engine.reading.validation import IS_RECENT, ChunkRows, Validation
from cutline.engine.reading.verdict import judge, refuse_early
from cutline.engine.reading.wrong_columns import RowSample
from cutline.errors import DataError, listing, plural
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key
from cutline.metrics.record import Array
from cutline.policies.policy import Policy
from cutline.sources.parts import Chunk, Part, Request
from cutline.wording import key_text

# Something that batches carry beside each row's score: a `HashColumn` or the `POSITION`. With many classes, a
# pass can also be asked for `CASES`, and for `PREDICTED`, `IS_TOP` or `ACTUAL`.
Extra: TypeAlias = str

# An extra: the number of a row's part, then `PART_BITS` bits for its place among the rows that `where` keeps.
POSITION = "position"
PART_BITS = 40
HIGH_UNLABELLED = 0.2


def is_placed(extras: Collection[Extra]) -> bool:
    """Whether these depend on each row's place in its part."""
    return "row" in extras or POSITION in extras


class _PlacedChunk(NamedTuple):
    part: Part
    first_position: int
    chunk: Chunk


class Scan:
    """Reads the table. Bad rows raise when `map` reaches its end, before any result is built."""

    def __init__(
        self,
        predictions: BoundPredictions,
        extras: Collection[Extra] = (),
        others: Sequence[Key] = (),
        *,
        piece: int | None = None,
        policy: Policy | None = None,
    ) -> None:
        """`others` do not group the rows. Batches carry their codes as the extras `other0`, `other1`, …

        With `piece`, the table is that part of a larger one, whose reader judges the `validation`.
        Many classes come as cases, whatever the keys. `by_keys` gives them a row for each class.
        """
        self.predictions = predictions.by_class(False)
        self.validation = Validation()
        self.sample = RowSample()
        self._other_keys = {f"other{number}": key for number, key in enumerate(others)}
        self.others = {name: GroupIndex([key]) for name, key in self._other_keys.items()}
        self._class_key = predictions.keys.class_key
        self._extras = extras
        self._piece = piece
        self._index = GroupIndex(list(self.predictions.keys))
        self._adjuster = Adjuster(self.predictions, self._index)
        self._adapter = adapter_for(
            self.predictions, policy or predictions.default_policy, extras, self._adjuster
        )
        self._is_recent = None if predictions.delay is None else predictions.delay.is_recent
        self._row_counts = {name: np.zeros(0, np.int64) for name in ROW_COUNTS}

    @property
    def grid(self) -> tuple[float, ...] | None:
        return self._adapter.grid

    def by_keys(self, beside: Callable[[Batch], None] | None = None) -> Batches:
        """The batches by all the keys, the class included. `beside` is as in `ByClass`."""
        if self._class_key is None:
            return self
        return ByClass(self, self._class_key, self.predictions.grid, beside)

    def request(self, part: Part | None = None) -> Request:
        """For one part, or what all have in common."""
        predictions = self.predictions
        roles = self._adapter.roles(predictions.table.one_per_schema if part is None else [part])
        keys = {f"key{number}": key for number, key in enumerate(predictions.keys)} | self._other_keys
        roles |= {name: key.role for name, key in keys.items() if key.role is not None}
        roles |= self._adjuster.roles
        if self._is_recent is not None:
            roles[IS_RECENT] = self._is_recent
        return Request(
            roles, predictions.where, predictions.observer, is_placed(self._extras), self._adapter.width
        )

    def expected_rows(self) -> int | None:
        """How many rows the table will give, where that is known beforehand."""
        sizes = [part.rows for part in self.predictions.table.parts]
        if None in sizes or self.predictions.where is not None:
            return None
        return sum(filter(None, sizes))

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        return self.map_chunks(lambda batches: list(map(work, batches)))

    def map_chunks(self, work: Callable[[Iterable[Batch]], list[Result]]) -> Iterator[Result]:
        """As `map`, for work on all of a chunk's batches, such as those of a wide table's models."""
        rows_read = 0
        expected_rows = self.expected_rows()
        for chunk, rows, results in in_threads(partial(self._process, work), self._chunks()):
            self.validation.add(chunk.validation)
            self.sample.add(chunk.sample)
            refuse_early(self.validation, self.predictions)
            for name, counts in chunk.row_counts:
                self._row_counts[name] = _added(self._row_counts[name], counts)
            rows_read += rows
            self.predictions.observer.progress(rows_read, expected_rows)
            yield from results
        self.sample.name_groups(self.keys(), has_models=self.predictions.keys.model is not None)
        if self._piece is None:
            conclude(self.predictions, self.validation, self.sample)
            warn_of_unlabelled(self.predictions, self.groups)

    def _chunks(self) -> Iterator[_PlacedChunk]:
        predictions = self.predictions
        parts = predictions.table.parts_for(self.request())
        if len(parts) < len(predictions.table.parts) and predictions.has_label_column:
            predictions.needs_label_column()  # The parts are read as one.
        for number, part in enumerate(parts, self._piece or 0):
            position = number << PART_BITS
            with part.reading():
                for chunk in part.chunks(self.request(part)):
                    if chunk.rows:
                        yield _PlacedChunk(part, position, chunk)
                        position += chunk.rows

    def _process(
        self, work: Callable[[Iterable[Batch]], list[Result]], placed: _PlacedChunk
    ) -> tuple[ChunkRows, int, list[Result]]:
        """Runs in a thread. Gives the chunk with its findings, its size as it was read, and the results."""
        with placed.part.reading():
            columns = placed.chunk.load()
        sample = RowSample(id_cutoff=self.sample.id_cutoff)
        chunk = ChunkRows(self.predictions, self._index, placed.part.name, columns, {}, sample)
        rows = len(chunk)
        if not rows:
            return chunk, 0, []
        chunk.withhold_recent_labels()
        if "row" in self._extras:
            chunk.extras["row"] = scramble(placed.first_position + np.arange(rows))
        if POSITION in self._extras:
            chunk.extras[POSITION] = placed.first_position + np.arange(rows)
        chunk.extras |= self._adjuster.extras(columns, rows)
        for name, index in self.others.items():
            chunk.extras[name] = index.assign([encode_key(columns.pop(name))], rows)
        batches = map(self._adjuster.adjusted, self._adapter.batches(chunk))
        # A chunk of stored counts may have rows for the classes, and none for the cases.
        return chunk, rows, work(batch for batch in batches if len(batch) or batch.by_class)

    def size(self) -> int:
        return len(self._index)

    def keys(self) -> pl.DataFrame:
        return self._index.keys()

    def groups(self) -> Groups:
        columns: dict[str, pl.Series | Array] = {**self.keys().to_dict()}
        for name, counts in self._row_counts.items():
            columns[name] = _added(np.zeros(self.size(), np.int64), counts)
        groups = Groups(pl.DataFrame(columns), self.predictions.keys.model is not None)
        if not self.predictions.may_be_probabilities:
            return groups.of_no_probabilities()
        # Recalibrated scores are probabilities, whatever they were before.
        return groups if self.predictions.recalibration is None else groups.of_probabilities()

    def too_many(self, what: str, remedy: str = "") -> DataError:
        return self._index.too_many(what, remedy)


def _added(first: Array, second: Array) -> Array:
    """The sum of two arrays, the shorter taken to end in zeros. The longer is overwritten."""
    shorter, longer = sorted((first, second), key=len)
    longer[: len(shorter)] += shorter
    return longer


def conclude(predictions: BoundPredictions, validation: Validation, sample: RowSample) -> None:
    """Once all rows have been read: refuse them, or tell the observer what was found."""
    reading = judge(validation, predictions)
    predictions.observer.reading = reading
    sample.warn(predictions, reading)


def warn_of_unlabelled(predictions: BoundPredictions, groups: Callable[[], Groups]) -> None:
    """Labels rarely go missing at random: those of one class tend to arrive first."""
    reading = predictions.observer.reading
    if predictions.keeps_unlabelled or predictions.missing == "estimate":
        return
    if reading is None or reading.unlabelled == reading.recent:
        return
    names = [key.name for key in predictions.keys.segments]
    segments = groups().merged(names)[0].described().filter(pl.col(UNLABELLED) >= HIGH_UNLABELLED)
    if segments.is_empty():
        return
    shares = []
    for row in segments.sort(UNLABELLED, descending=True, maintain_order=True).head(5).iter_rows(named=True):
        keys = [f"{name}={key_text(row[name])}" for name in names]
        shares.append(" ".join([*keys, f"({row[UNLABELLED]:.0%})"]))
    where = f"in {plural(segments.height, 'segment')}, most in {listing(shares)}" if names else shares[0]
    predictions.observer.warn(
        f"Many rows are still unlabelled {where}. Metrics from the labelled rows alone can be far off."
    )
