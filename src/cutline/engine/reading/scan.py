"""One streaming pass over a job's rows, reading only the columns that it needs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import polars as pl

from cutline.columns import PREDICTED, UNLABELLED
from cutline.engine.batches import Batch, Batches
from cutline.engine.batches import HashColumn as HashColumn
from cutline.engine.by_class import ByClass
from cutline.engine.codes import encode_key, scramble
from cutline.engine.groups import NOT_ADDING_UP, OUTSIDE_0_1, ROW_COUNTS, GroupIndex, Groups
from cutline.engine.parallel import Result, in_threads
from cutline.engine.reading.adjusting import Adjuster
from cutline.engine.reading.class_decoding import ClassDecoder, with_members
from cutline.engine.reading.decoding import MANY_CLASSES, Decoder
from cutline.engine.reading.stored_classes import StoredClassDecoder
from cutline.engine.reading.stored_counts import StoredDecoder, stored_roles
from cutline.engine.reading.validation import Validation
from cutline.engine.reading.wrong_columns import CASE_ID, RowSample
from cutline.errors import DataError, listing, plural
from cutline.inputs.absent_labels import has_label
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key
from cutline.metrics.record import Array
from cutline.policies.policy import Policy
from cutline.sources.parts import Chunk, Part, Request, Role
from cutline.wording import key_text

# With many classes, a pass can also be asked for `CASES`, and for `PREDICTED`, `IS_TOP` or `ACTUAL`.
Extra: TypeAlias = str

# Through text, so that an identifier is the same whichever integer type a file gives it.
HASH = pl.when(pl.col("_").is_not_null()).then(pl.col("_").cast(pl.String).hash(seed=0))
HIGH_UNLABELLED = 0.2
# An extra: the number of a row's part, then so many bits for its place among the rows that `where` keeps.
POSITION, PART_BITS = "position", 40


def is_placed(extras: Collection[Extra]) -> bool:
    """Whether these depend on each row's place in its part."""
    return "row" in extras or POSITION in extras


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

        With `piece`, the job's table is that part of a larger one, whose reader judges the `validation`.
        Many classes come as cases, whatever the job's keys. `by_keys` gives them a row for each class.
        """
        self._per_class, predictions = predictions.keys.per_class, predictions.by_class(False)
        self.predictions = predictions
        self._policy = policy or predictions.default_policy
        self.validation, self.sample = Validation(), RowSample()
        self.others = {f"other{k}": GroupIndex([key]) for k, key in enumerate(others)}
        self._other_keys = dict(zip(self.others, others, strict=True))
        self._extras, self._piece = extras, piece
        self._index = GroupIndex(list(predictions.keys))
        self._adjuster = Adjuster(predictions, self._index)
        self._row_counts = {name: np.zeros(0, np.int64) for name in ROW_COUNTS}
        bound: dict[str, Role | None] = {"id": predictions.id, "unit": predictions.unit}
        self._identities = {name: role for name, role in bound.items() if role and name in extras}

    @property
    def grid(self) -> tuple[float, ...] | None:
        return None if self.predictions.classes else self.predictions.grid

    def by_keys(self, beside: Callable[[Batch], None] | None = None) -> Batches:
        """The batches by all of the job's keys. `beside` is as in `ByClass`."""
        many = self.predictions.classes if self._per_class else None
        return self if many is None else ByClass(self, many.key, self.predictions.grid, beside)

    def request(self, part: Part | None = None) -> Request:
        """For one part, or what all have in common."""
        binding = self.predictions
        parts = binding.table.one_per_schema if part is None else [part]
        roles: dict[str, Role | None] = {
            "label": binding.label if all(has_label(own, binding.label) for own in parts) else None,
            "weight": binding.weight,
            **{f"score{k}": role for k, role in enumerate(binding.scores)},
            **{name: replace(role, then=HASH) for name, role in self._identities.items()},
            PREDICTED: binding.many.predicted if binding.many else None,
            **binding.costs,
            CASE_ID: binding.id
            if self.predictions.observer.checks_columns and binding.unit is None
            else None,
        }
        roles = with_members(roles) if binding.stored is None else {**stored_roles(binding.stored)}
        roles |= {f"key{k}": key.role for k, key in enumerate(self.predictions.keys)}
        roles |= {name: key.role for name, key in self._other_keys.items()}
        bound = {name: role for name, role in roles.items() if role is not None} | self._adjuster.roles()
        is_narrow = not binding.many or binding.stored or (binding.hard and not binding.many.multilabel)
        width = 1 if is_narrow or not binding.many else len(binding.many.known) * len(binding.scores)
        return Request(bound, binding.where, self.predictions.observer, is_placed(self._extras), width)

    def expected_rows(self) -> int | None:
        """How many rows the table will give, where that is known beforehand."""
        sizes = [part.rows for part in self.predictions.table.parts]
        return None if None in sizes or self.predictions.where else sum(filter(None, sizes))

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        binding, wanted = self.predictions, frozenset(self._extras)
        decoding: type[Decoder] = ClassDecoder if binding.many else Decoder
        if binding.stored is not None:
            decoding = StoredClassDecoder if binding.stored.classes else StoredDecoder

        def process(item: tuple[Part, int, Chunk]) -> tuple[Decoder, int, list[Result]]:
            part, first, chunk = item
            with part.reading():
                columns = chunk.load()
            rows = len(next(iter(columns.values()), ()))
            extras = {"row": scramble(first + np.arange(rows))} if "row" in self._extras else {}
            extras |= {POSITION: first + np.arange(rows)} if POSITION in self._extras else {}
            extras |= self._adjuster.extras(columns, rows)
            for name, index in self.others.items() if rows else ():
                extras[name] = index.assign([encode_key(columns.pop(name))], rows)
            sample = RowSample(id_cutoff=self.sample.id_cutoff)
            decoder = decoding(
                self.predictions, self._policy, self._index, part.name, columns, extras, sample, wanted
            )
            batches = decoder.batches(self._identities) if rows else ()
            return decoder, rows, [work(self._adjuster.adjusted(batch)) for batch in batches]

        done, total = 0, self.expected_rows()
        for decoder, rows, results in in_threads(process, self._chunks()):
            self.validation.add(decoder.validation)
            self.sample.add(decoder.sample)
            if len(self.validation.classes | self.validation.predicted) > MANY_CLASSES:
                self.validation.check_classes(self.predictions)
            if sum(fault.kind == "unknown" for fault in self.validation.faults) > MANY_CLASSES:
                self.validation.check_faults(self.predictions)
            for name, counts in decoder.row_counts:
                # Recalibrated scores are probabilities, whatever they were before.
                if self.predictions.recalibration is None or name not in (OUTSIDE_0_1, NOT_ADDING_UP):
                    self._row_counts[name] = added(self._row_counts[name], counts)
            self.predictions.observer.progress(done := done + rows, total)
            yield from results
        self.sample.name_groups(self.keys(), self.predictions)
        if self._piece is None:
            self.predictions.observer.reading = self.validation.judge(self.predictions)
            self.sample.warn(self.predictions, self.predictions.observer.reading)
            warn_of_unlabelled(self.predictions, self.groups())

    def _chunks(self) -> Iterator[tuple[Part, int, Chunk]]:
        """Each chunk with its part, and a number for its first row that no other row of the table has."""
        table = self.predictions.table
        if (
            len(parts := table.parts_for(self.request())) < len(table.parts)
            and self.predictions.has_label_column
        ):
            self.predictions.needs_label_column()  # The parts are read as one.
        for number, part in enumerate(parts, self._piece or 0):
            first = number << PART_BITS
            with part.reading():
                for chunk in part.chunks(self.request(part)):
                    if chunk.rows:
                        yield part, first, chunk
                        first += chunk.rows

    def size(self) -> int:
        return len(self._index)

    def keys(self) -> pl.DataFrame:
        return self._index.keys()

    def groups(self) -> Groups:
        row_counts = {
            name: added(np.zeros(self.size(), np.int64), rows) for name, rows in self._row_counts.items()
        }
        return Groups(
            pl.DataFrame({**self.keys().to_dict(), **row_counts}), self.predictions.keys.model is not None
        )

    def too_many(self, what: str, remedy: str = "") -> DataError:
        return self._index.too_many(what, remedy)


def added(first: Array, second: Array) -> Array:
    """The sum of two arrays, the shorter taken to end in zeros. The longer is overwritten."""
    shorter, longer = sorted((first, second), key=len)
    longer[: len(shorter)] += shorter
    return longer


def warn_of_unlabelled(predictions: BoundPredictions, groups: Groups) -> None:
    """Labels rarely go missing at random: those of one class tend to arrive first."""
    if predictions.missing != "drop" or predictions.keeps_unlabelled:
        return
    segments = groups.merged([key.name for key in predictions.keys.segments])[0]
    high = segments.described().filter(pl.col(UNLABELLED) >= HIGH_UNLABELLED)
    high = high.sort(UNLABELLED, descending=True, maintain_order=True)
    if high.is_empty():
        return
    shares = [
        " ".join([*(f"{name}={key_text(row[name])}" for name in segments.names), f"({row[UNLABELLED]:.0%})"])
        for row in high.head(5).iter_rows(named=True)
    ]
    where = (
        f"in {plural(high.height, 'segment')}, most in {listing(shares)}"
        if predictions.keys.segments
        else shares[0]
    )
    predictions.observer.warn(
        f"Many rows are still unlabelled {where}. Metrics from the labelled rows alone can be far off."
    )
