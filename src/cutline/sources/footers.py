"""What a Parquet file's footer tells of its row groups: their sizes, encodings and bounds."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate, compress
from typing import Literal

import polars as pl
import pyarrow.parquet as pq

from cutline.expressions.terms import COLUMN, CONSTANT, Term
from cutline.sources.parts import Part
from cutline.sources.roles import Role, compiled

_TIME_UNITS: dict[str, Literal["ms", "us", "ns"]] = {
    "milliseconds": "ms",
    "microseconds": "us",
    "nanoseconds": "ns",
}
# Prefixes for the names of a column's least and greatest value.
_LOW = "low\0"
_HIGH = "high\0"
# For `column SIGN constant` to hold in any row, these must hold of the least and the greatest value.
_TESTS_OF_BOUNDS = {
    "<": [(_LOW, "<")],
    "<=": [(_LOW, "<=")],
    ">": [(_HIGH, ">")],
    ">=": [(_HIGH, ">=")],
    "=": [(_LOW, "<="), (_HIGH, ">=")],
}


class Footer:
    """The row groups in `span`, or all. `schema` has the columns' types as Polars reads them."""

    def __init__(self, metadata: pq.FileMetaData, schema: pl.Schema, span: range | None) -> None:
        self.metadata = metadata
        self.span = span or range(metadata.num_row_groups)
        self._schema = schema
        self._groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self._starts = list(accumulate((group.num_rows for group in self._groups), initial=0))

    def rows_of(self, span: range) -> range:
        """The numbers of the rows in these row groups."""
        return range(self._starts[span.start], self._starts[span.stop])

    def runs(self, indices: Sequence[int], most_rows: int) -> Iterator[range]:
        """These row groups in unbroken runs, which exceed `most_rows` only where one row group does."""
        run = range(0)
        for index in indices:
            if self._groups[index].num_rows == 0:
                continue
            longer = range(run.start, index + 1)
            if run and index == run.stop and len(self.rows_of(longer)) <= most_rows:
                run = longer
                continue
            if run:
                yield run
            run = range(index, index + 1)
        if run:
            yield run

    def suits_pyarrow(self, name: str) -> bool:
        """Whether pyarrow hands the column over with the values that Polars would read."""
        if name not in self._positions:  # A `RangeIndex` is not stored.
            return False
        dtype = self._schema[name]
        if dtype in (pl.Categorical, pl.Enum):
            return not self._is_delta_encoded(name)
        if dtype == pl.Datetime:
            return self._stored_time_type(name) is not None
        return dtype.is_integer() or dtype in (pl.Boolean, pl.Float32, pl.Float64, pl.Date, pl.String)

    def has_codes(self, name: str) -> bool:
        """Whether the column is text that is best read as a dictionary. Codes take under 4 bytes a row."""
        if self._schema[name] != pl.String:
            return False
        chunks = self._column_chunks(name)
        size = sum(chunk.total_uncompressed_size for chunk in chunks)
        rows = sum(chunk.num_values for chunk in chunks)
        return size < 4 * rows and not self._is_delta_encoded(name)

    def bounds(self, name: str) -> tuple[pl.Series, pl.Series] | None:
        """The least and the greatest value in each row group, without NaN. Null where they are not known."""
        if not self.suits_pyarrow(name) or self._schema[name] in (pl.Categorical, pl.Enum, pl.Boolean):
            return None
        try:
            return self._statistic(name, "min"), self._statistic(name, "max")
        except (UnicodeError, OverflowError, TypeError, pl.exceptions.PolarsError):
            return None  # As for text that is cut in mid-letter.

    def worth_reading(self, part: Part, where: Role | None) -> Sequence[int]:
        """The row groups in which some row could meet the condition."""
        if where is None or not isinstance(where.source, Term) or len(self._groups) < 2:
            return self.span
        dtypes = {}
        columns = {}
        for name in where.source.columns:
            stored_name = part.actual(name, where)
            bounds = None if stored_name in part.hive else self.bounds(stored_name)
            if bounds is not None:
                columns[_LOW + name], columns[_HIGH + name] = bounds
                dtypes[name] = bounds[0].dtype
        condition = _condition_on_bounds(where.source, tuple(dtypes.items()))
        if condition is None:
            return self.span
        table = pl.DataFrame(columns)
        could_match = compiled(condition, tuple(table.schema.items()), is_amount=False)
        return list(compress(self.span, table.select(could_match).to_series().fill_null(True)))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {column.path: position for position, column in enumerate(self.metadata.schema)}

    def _column_chunks(self, name: str) -> list[pq.ColumnChunkMetaData]:
        return [self._groups[index].column(self._positions[name]) for index in self.span]

    def _is_delta_encoded(self, name: str) -> bool:
        """pyarrow makes no dictionary codes of delta-encoded text."""
        return any("_BYTE_ARRAY" in str(chunk.encodings) for chunk in self._column_chunks(name))

    def _stored_time_type(self, name: str) -> pl.Datetime | None:
        logical_type = self.metadata.schema.column(self._positions[name]).logical_type
        unit = _TIME_UNITS.get(json.loads(logical_type.to_json()).get("timeUnit"))
        return None if unit is None else pl.Datetime(unit)

    def _statistic(self, name: str, statistic: str) -> pl.Series:
        """The column's `min` or `max` in each row group."""
        dtype = self._schema[name]
        if dtype.is_temporal():
            statistic += "_raw"
        values = []
        for chunk in self._column_chunks(name):
            statistics = chunk.statistics
            values.append(getattr(statistics, statistic) if statistics and statistics.has_min_max else None)
        stored_type = self._stored_time_type(name) if dtype == pl.Datetime else None
        column = pl.Series(values).cast(stored_type or dtype).cast(dtype)
        return column.fill_nan(None) if dtype.is_float() else column


@lru_cache(64)
def _condition_on_bounds(condition: Term, dtypes: tuple[tuple[str, pl.DataType], ...]) -> Term | None:
    """A condition on these columns' bounds that is false only where no row meets the given one."""
    return _loosened(condition.bare, dict(dtypes))


def _loosened(term: Term, dtypes: Mapping[str, pl.DataType]) -> Term | None:
    """None where the bounds say nothing about the term."""
    if term.operator in ("AND", "OR"):
        sides = [_loosened(side, dtypes) for side in term.operands]
        known_sides = tuple(side for side in sides if side is not None)
        if not known_sides or (term.operator == "OR" and len(known_sides) < len(sides)):
            return None
        return Term(term.operator, known_sides)
    if term.operator == "BETWEEN":
        value, low, high = term.operands
        at_least = Term(">=", (value, low), from_sql=term.from_sql)
        at_most = Term("<=", (value, high), from_sql=term.from_sql)
        return _loosened(Term("AND", (at_least, at_most)), dtypes)
    if term.operator not in _TESTS_OF_BOUNDS:
        return None

    value, constant = term.operands
    if value.operator != COLUMN or constant.columns or value.value not in dtypes:
        return None
    dtype = dtypes[value.value]
    if dtype.is_float() and not term.from_sql:  # To Polars, NaN is above every bound.
        return None
    is_text = constant.operator == CONSTANT and set(map(type, constant.value)) == {str}
    if dtype == pl.String and not is_text:
        return None
    tests = [
        replace(term, operator=sign, operands=(Term.column(bound + value.value), constant), template=None)
        for bound, sign in _TESTS_OF_BOUNDS[term.operator]
    ]
    return Term("AND", tuple(tests))
