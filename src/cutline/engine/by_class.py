"""Each class against the rest: a batch of cases becomes a row for each case and class."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import CELLS
from cutline.engine.batches import COSTS, Batch, Batches
from cutline.engine.groups import MAX_GROUPS, Groups
from cutline.engine.parallel import Result
from cutline.errors import DataError
from cutline.inputs.keys import Key
from cutline.metrics.record import Array


def classes_of(key: Key) -> pl.Series:
    """The key's values, in their order."""
    assert isinstance(key.dtype, pl.Enum)
    return key.dtype.categories.cast(key.dtype).alias(key.name)


def with_classes(frame: pl.DataFrame, key: Key, groups: int) -> pl.DataFrame:
    """Each of so many groups once for each class, so that its number is group × classes + class."""
    classes = classes_of(key)
    group, place = np.divmod(np.arange(groups * len(classes)), len(classes))
    return pl.DataFrame([*(values[group] for values in frame), classes[place]])


def class_groups(groups: Groups, key: Key) -> Groups:
    return replace(groups, frame=with_classes(groups.frame, key, len(groups)))


def priced(extras: Mapping[str, Array], positive: Array) -> dict[str, Array]:
    """The extras with the `COSTS` of rows that are so labelled, in place of each cell's own cost."""
    others = {name: values for name, values in extras.items() if name not in CELLS}
    if not any(cell in extras for cell in CELLS):
        return others
    if_flagged = np.where(positive, extras.get("tp", 0.0), extras.get("fp", 0.0))
    if_passed = np.where(positive, extras.get("fn", 0.0), extras.get("tn", 0.0))
    return others | dict(zip(COSTS, (if_flagged, if_passed), strict=True))


@dataclass(frozen=True)
class ByClass:
    """`Batches` of each class against the rest, from those of the cases."""

    cases: Batches
    key: Key
    grid: tuple[float, ...] | None = None
    beside: Callable[[Batch], None] | None = None  # Is handed each batch of cases, in order.

    @property
    def classes(self) -> int:
        assert isinstance(self.key.dtype, pl.Enum)
        return len(self.key.dtype.categories)

    def rows(self, cases: Batch) -> Batch:
        assert cases.by_class is not None
        self.check_size()
        return cases.by_class()

    def check_size(self) -> None:
        if self.size() > MAX_GROUPS:
            raise self.too_many(f"more than the limit of {MAX_GROUPS:,} groups, at {self.classes:,} classes")

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        def run(cases: Batch) -> tuple[Batch | None, list[Result]]:
            rows = self.rows(cases)
            results = [work(rows)] if len(rows) else []
            # A slice has no `by_class`, and so lets go of the rows of each class.
            return cases[:] if self.beside else None, results

        for cases, results in self.cases.map(run):
            if self.beside and cases:
                self.beside(cases)
            yield from results

    def size(self) -> int:
        return self.cases.size() * self.classes

    def keys(self) -> pl.DataFrame:
        keys = self.cases.keys()
        return with_classes(keys, self.key, keys.height if keys.width else 1)

    def groups(self) -> Groups:
        return class_groups(self.cases.groups(), self.key)

    def too_many(self, what: str, remedy: str = "") -> DataError:
        return self.cases.too_many(what, remedy)
