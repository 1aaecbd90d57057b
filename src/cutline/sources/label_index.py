"""A table of labels, indexed by case, so that each part of the predictions can look its own up."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from cutline.errors import DataError, listing, plural
from cutline.observer import Observer, Quiet
from cutline.sources.classes import canonical
from cutline.sources.parts import CHUNK_ROWS, Request, Role, Table
from cutline.sources.text.convert import tidied
from cutline.sources.unstable import batches
from cutline.sources.uses import Read

_EXAMPLES = 100_000  # Unmatched ids that are kept, to see whether they differ only in spelling.


@dataclass(frozen=True)
class _Index:
    """Ids in the order of their keys, and the row of the labels table that each comes from."""

    ids: pl.Series
    rows: pl.Series
    keys: np.ndarray[Any, Any]
    seed: int

    @classmethod
    def of(cls, ids: pl.Series, seed: int = 0) -> "_Index":
        rows = ids.is_not_null().arg_true()
        keys = _keys(ids.drop_nulls(), seed)
        order = np.argsort(keys)
        rows = rows.gather(order)
        index = cls(ids.gather(rows), rows, keys[order], seed)
        after = index.repeats()
        collide = (index.ids.gather(after) != index.ids.gather(after - 1)).any()
        return cls.of(ids, seed + 1) if collide else index

    def repeats(self) -> np.ndarray[Any, Any]:
        """The positions whose key is that of the one before."""
        return np.flatnonzero(self.keys[1:] == self.keys[:-1]) + 1

    def without(self, positions: pl.Series) -> "_Index":
        kept = np.ones(len(self.keys), bool)
        kept[positions.to_numpy()] = False
        return _Index(self.ids.filter(kept), self.rows.filter(kept), self.keys[kept], self.seed)

    def find(self, ids: pl.Series) -> pl.Series:
        """Each id's position, or null. A join would build its hash table anew for every file."""
        if not len(self.ids):
            return pl.Series([None] * len(ids), dtype=pl.Int64)
        keys = _keys(ids, self.seed)
        order, at = np.argsort(keys), np.empty(len(ids), np.int64)
        at[order] = np.searchsorted(self.keys, keys[order])  # In order, the search stays in cache.
        found = pl.Series(at.clip(max=len(self.ids) - 1))
        return found.set(self.ids.gather(found).ne_missing(ids), None)


def _keys(ids: pl.Series, seed: int) -> np.ndarray[Any, Any]:
    return (ids.fill_null(0) if ids.dtype.is_integer() else ids.hash(seed)).to_numpy()


@dataclass(eq=False)
class LabelIndex:
    """Reads nothing until it is first asked, and then once."""

    labels: Table
    predictions: Table | None  # Only for the report, and so not sent to other processes.
    id: Role
    id_type: pl.DataType
    columns: list[str]  # Those that the label is made of.
    _index: _Index | None = None
    _unpredicted_per_row: float = 0
    _values: dict[Read, pl.Series] = field(default_factory=dict)
    _said: Observer = field(default_factory=Quiet)
    _lock: Any = field(default_factory=threading.RLock)

    def __getstate__(self) -> dict[str, Any]:
        self.index()
        return {**self.__dict__, "predictions": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.RLock())

    def report(self, observer: Observer) -> None:
        """Say how the two tables matched."""
        self.index()
        for message, kind in self._said.said.items():
            (observer.warn if kind == "warning" else observer.note)(message)

    def unpredicted_per_row(self) -> float:
        self.index()
        return self._unpredicted_per_row

    def look_up(self, ids: pl.Series, reads: dict[str, Read]) -> list[pl.Series]:
        """The labels table's columns for these cases."""
        at = self.index().find(self._comparable(ids))
        return [self._column(read).gather(at).alias(alias) for alias, read in reads.items()]

    def index(self) -> _Index:
        with self._lock:
            if self._index is None:
                index, repeats, nameless = self._build()
                self._match(index, repeats, nameless)
                self._index = index
            return self._index

    def _column(self, read: Read) -> pl.Series:
        with self._lock:
            if read not in self._values:
                self._values[read] = self._all(read).gather(self.index().rows)
            return self._values[read]

    def _all(self, read: Read) -> pl.Series:
        whole = self.labels.whole()
        with whole.reading():
            return whole.select(Request({"value": Role.of(read)})).collect().to_series()

    def _ids(self, table: Table) -> Iterator[pl.Series]:
        request = Request({"id": self.id})
        for part in table.parts_for(request):
            with part.reading():
                for rows in batches(part.select(request), CHUNK_ROWS):
                    yield self._comparable(rows.to_series())

    def _comparable(self, ids: pl.Series) -> pl.Series:
        """Ids in the one type in which both tables are compared."""
        if ids.dtype.is_float():  # pandas turns whole numbers into floats when one is missing.
            ids, digits = ids.fill_nan(None), 24 if ids.dtype == pl.Float32 else 53
            if len(bad := ids.filter((ids.abs() >= 2.0**digits) | (ids != ids.floor()))):
                raise DataError(
                    f'--id "{self.id.name}" holds {bad[0]!r} as {ids.dtype}, which cannot tell cases apart '
                    "exactly. Store the ids as integers or text."
                )
            ids = ids.cast(pl.Int64)
        if ids.dtype.is_decimal():
            ids = ids.cast(pl.String).str.replace(r"\.0*$", "")
        ids = ids.cast(self.id_type)
        if self.id_type != pl.String:
            return ids
        return tidied(ids).str.replace(r"^(-?[0-9]{1,15})\.0$", "$1")  # Such floats, written to CSV.

    def _build(self) -> tuple[_Index, int, int]:
        ids = pl.concat([pl.Series("id", dtype=self.id_type), *self._ids(self.labels)])
        index = _Index.of(ids.rechunk())
        if len(after := index.repeats()):
            at = np.union1d(after, after - 1)
            repeated = pl.DataFrame({"at": at, "id": index.ids.gather(at), "row": index.rows.gather(at)})
            index = index.without(self._spare(repeated.sort("row")))
        return index, len(after), ids.null_count()

    def _spare(self, repeated: pl.DataFrame) -> pl.Series:
        """All but one row of each repeated id. A label that has arrived comes before one that is empty."""
        classes: list[pl.Series] = []
        for name in self.columns:
            text = self._all(Read(name, "class")).gather(repeated["row"])
            spellings = text.unique().drop_nulls()
            same = pl.Series([canonical(value) for value in spellings], dtype=pl.String)
            classes.append(text.replace_strict(spellings, same, default=None).alias(f"class{len(classes)}"))
        known = pl.col(r"^class\d+$")
        rows = repeated.with_columns(classes).with_columns(filled=pl.any_horizontal(known.is_not_null()))
        variants = rows.filter("filled").unique(["id", *(c.name for c in classes)], maintain_order=True)
        conflicts = variants.filter(pl.col("id").is_duplicated())["id"].unique(maintain_order=True)
        if len(conflicts):
            raise DataError(
                f"{self.labels.name} gives conflicting labels for {plural(len(conflicts), 'id')}: "
                f"{listing(conflicts.head(5))}. Keep one row for each id, such as the latest."
            )
        rows = rows.sort("filled", descending=True, maintain_order=True)
        return rows.filter(~pl.col("id").is_first_distinct())["at"]

    def _match(self, index: _Index, repeats: int, nameless: int) -> None:
        assert self.predictions is not None
        used, rows, matched = np.zeros(len(index.ids), bool), 0, 0
        strays = pl.Series(dtype=self.id_type)
        for ids in self._ids(self.predictions):
            at = index.find(ids)
            used[at.drop_nulls().to_numpy()] = True
            rows, matched = rows + len(ids), matched + at.count()
            strays.append(ids.filter(at.is_null()).drop_nulls().head(_EXAMPLES - len(strays)))
        unused = index.ids.filter(pl.Series(~used))
        self._unpredicted_per_row = len(unused) / max(rows, 1)
        if rows and not matched:
            raise DataError(
                f'No "{self.id.name}" of {self.predictions.name} ({_some(strays)}) is in {self.labels.name} '
                f"({_some(unused)}). If only their spelling differs, even it with an expression in --id."
            )
        self._said.note(
            f'Joined {self.labels.name} on "{self.id.name}": {plural(matched, "prediction")} matched, '
            f"{plural(rows - matched, 'prediction')} with no label, "
            f"{plural(len(unused) + nameless, 'label')} with no prediction, {plural(repeats, 'duplicate')}."
        )
        if self.id_type == pl.String and len(
            near := strays.filter(_loosely(strays).is_in(_loosely(unused).implode()))
        ):
            self._said.warn(
                f"Some ids, such as {_some(near)}, miss their label only by letter case or leading zeros. If "
                f'they are the same cases, use --id "lower({self.id.name})" or '
                f'"CAST({self.id.name} AS BIGINT)".'
            )


def _loosely(ids: pl.Series) -> pl.Series:
    return ids.str.to_lowercase().str.strip_chars_start("0")


def _some(ids: pl.Series) -> str:
    return listing(f'"{value}"' for value in ids.head(3)) or "none"
