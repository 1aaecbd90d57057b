"""Late labels: the predictions' parts, each with the label's columns from another table beside its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from cutline.observer import Quiet, current_observer
from cutline.sources.label_index import LabelIndex
from cutline.sources.parts import CHUNK_ROWS, Chunk, Kind, Part, Request, Role, Table
from cutline.sources.unstable import in_batches
from cutline.sources.uses import Read

LATE = "labels."  # Before the name of a column that both tables have, where it is the labels' one.
_ID = "\0\0id"  # No read of a column has such an alias.


@dataclass(frozen=True, eq=False)
class LabelledPart(Part):
    """Labels are looked up row by row, so that the rows stay the same in number and order."""

    own: Part
    index: LabelIndex
    late: Mapping[str, str]  # The labels table's columns, by the names that they have here.

    def signature(self) -> object:
        return self.own.signature()

    def stored(self, reads: Mapping[str, Read]) -> pl.LazyFrame:
        late = {
            a: Read(self.late[read.name], read.kind) for a, read in reads.items() if read.name in self.late
        }
        own = {alias: read for alias, read in reads.items() if alias not in late}
        if not late:
            return self.own.stored(own)
        return self._beside(self.own.stored_beside(own, self.index.id, _ID), late)

    def convert(self, stored: pl.Expr, name: str, kind: Kind) -> pl.Expr:
        return stored if name in self.late else self.own.convert(stored, name, kind)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        self.index.report(request.observer)
        return super().chunks(request)

    def apart(self) -> list[Part]:
        return [_labelled(each, self.index, self.late) for each in self.own.apart()]

    def cause(self, error: BaseException) -> str:
        return self.own.cause(error)

    def _beside(self, frame: pl.LazyFrame, late: dict[str, Read]) -> pl.LazyFrame:
        """The frame with these columns of the labels table in place of its ids."""
        labels = self.index.labels.whole()
        # A counting pass reports in `chunks`. A query of the user's own never gets there.
        observer = current_observer() if any(read.kind == "natural" for read in late.values()) else Quiet()
        dtypes = {alias: labels.dtype(Role.of(r)) for alias, r in late.items()}
        schema = pl.Schema({**frame.drop(_ID).collect_schema(), **dtypes})

        def step(rows: pl.DataFrame) -> pl.DataFrame:
            self.index.report(observer)
            return rows.with_columns(self.index.look_up(rows[_ID], late))

        return in_batches(frame, step, schema, CHUNK_ROWS)


def with_labels(predictions: Table, labels: Table, id: Role, needed: list[str]) -> Table:
    """The predictions, with the `needed` columns of the labels table beside their own."""
    columns = list(dict.fromkeys(labels.whole().actual(n, id) for n in needed))
    index = LabelIndex(labels, predictions, id, _id_type(id, predictions, labels), columns)
    late = {LATE * predictions.has(name) + name: name for name in columns}
    parts = [_labelled(part, index, late) for part in predictions.parts]
    listings = predictions.listings + labels.listings
    return Table(f"{predictions.name} with {labels.name}", tuple(parts), listings)


def _labelled(part: Part, index: LabelIndex, late: Mapping[str, str]) -> Part:
    brought = index.labels.whole().schema
    schema = pl.Schema({**part.schema, **{here: brought[name] for here, name in late.items()}})
    return LabelledPart(part.name, schema, part.rows, part, index, late, hive=part.hive, members=part.members)


def late_columns(table: Table) -> Mapping[str, str]:
    """The columns that a labels table has brought, with their names there."""
    return table.parts[0].late if isinstance(table.parts[0], LabelledPart) else {}


def unpredicted_per_row(table: Table) -> float:
    """The cases of a labels table that have no prediction, for each row of the predictions."""
    first = table.parts[0]
    return first.index.unpredicted_per_row() if isinstance(first, LabelledPart) else 0


def _id_type(id: Role, *tables: Table) -> pl.DataType:
    """Text, in which 7 and "7" are one case, unless all files agree on something quicker."""
    dtypes = {part.dtype(id) for table in tables for part in table.one_per_schema}
    if all(dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128) for dtype in dtypes):
        return pl.Int64()
    return dtypes.pop() if dtypes in ({pl.Binary()}, {pl.UInt64()}) else pl.String()
