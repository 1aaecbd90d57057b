"""What a Parquet file's footer tells of its row groups: their sizes, encodings and bounds."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate, compress

import polars as pl
import pyarrow.parquet as pq

from cutline.expressions.terms import COLUMN, CONSTANT, Term
from cutline.sources.parts import Part, Role
from cutline.sources.uses import compiled

_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}
_LOW, _HIGH = "low\0", "high\0"
# For `column SIGN constant` to hold in any row, these must hold of the least and the greatest value.
_AT_ENDS = {
    "<": [(_LOW, "<")],
    "<=": [(_LOW, "<=")],
    ">": [(_HIGH, ">")],
    ">=": [(_HIGH, ">=")],
    "=": [(_LOW, "<="), (_HIGH, ">=")],
}


class Footer:
    """The row groups in `span`. The schema is the part's own."""

    def __init__(self, metadata: pq.FileMetaData, schema: pl.Schema, span: range | None) -> None:
        self.metadata, self._schema = metadata, schema
        self.span = span or range(metadata.num_row_groups)
        self._groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self.starts = list(accumulate((group.num_rows for group in self._groups), initial=0))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {found.path: number for number, found in enumerate(self.metadata.schema)}

    def _chunks(self, name: str) -> list[pq.ColumnChunkMetaData]:
        return [self._groups[index].column(self._places[name]) for index in self.span]

    def runs(self, indices: Sequence[int], most: int) -> Iterator[range]:
        """These row groups in unbroken runs, which pass `most` rows only where one row group does."""
        run = range(0)
        for index in (index for index in indices if self._groups[index].num_rows):
            if run and (index > run.stop or self.starts[index + 1] - self.starts[run.start] > most):
                yield run
                run = range(0)
            run = range(run.start if run else index, index + 1)
        if run:
            yield run

    def suits_pyarrow(self, name: str) -> bool:
        """Whether pyarrow hands the column over with the values that Polars would read."""
        if name not in self._places:  # A `RangeIndex` is not stored.
            return False
        dtype = self._schema[name]
        if dtype in (pl.Categorical, pl.Enum):
            return not self._is_delta(name)
        if dtype == pl.Datetime:
            return self._time_unit(name) is not None
        return dtype.is_integer() or dtype in (pl.Boolean, pl.Float32, pl.Float64, pl.Date, pl.String)

    def has_codes(self, name: str) -> bool:
        """Whether the column is text that is best read as a dictionary. Codes take under 4 bytes a row."""
        if self._schema[name] != pl.String:
            return False
        chunks = self._chunks(name)
        is_short = sum(c.total_uncompressed_size for c in chunks) < 4 * sum(c.num_values for c in chunks)
        return is_short and not self._is_delta(name)

    def _is_delta(self, name: str) -> bool:
        """pyarrow makes no dictionary codes of delta-encoded text."""
        return any("_BYTE_ARRAY" in str(chunk.encodings) for chunk in self._chunks(name))

    def _time_unit(self, name: str) -> str | None:
        logical = self.metadata.schema.column(self._places[name]).logical_type
        return _UNITS.get(json.loads(logical.to_json()).get("timeUnit"))

    def bounds(self, name: str) -> tuple[pl.Series, pl.Series] | None:
        """The least and the greatest value in each row group, without NaN. Null where they are not known."""
        dtype = self._schema[name]
        if not self.suits_pyarrow(name) or dtype in (pl.Categorical, pl.Enum, pl.Boolean):
            return None
        found = [s if (s := chunk.statistics) and s.has_min_max else None for chunk in self._chunks(name)]
        stored = pl.Datetime(self._time_unit(name)) if dtype == pl.Datetime else dtype  # type: ignore[arg-type]
        try:
            low, high = (
                pl.Series([each and getattr(each, end + "_raw" * dtype.is_temporal()) for each in found])
                .cast(stored)
                .cast(dtype)
                for end in ("min", "max")
            )
        except (UnicodeError, OverflowError, TypeError, pl.exceptions.PolarsError):
            return None  # As for text that is cut in mid-letter.
        return (low.fill_nan(None), high.fill_nan(None)) if dtype.is_float() else (low, high)

    def worth_reading(self, part: Part, where: Role | None) -> Sequence[int]:
        """The row groups in which some row could meet the condition."""
        if where is None or not isinstance(where.source, Term) or len(self._groups) < 2:
            return self.span
        names = {name: part.actual(name, where) for name in where.source.columns}
        known = {n: both for n, own in names.items() if own not in part.hive and (both := self.bounds(own))}
        dtypes = tuple((name, low.dtype) for name, (low, _) in known.items())
        if (term := _over_bounds(where.source, dtypes)) is None:
            return self.span
        ends = pl.DataFrame(
            {e + n: v for n, pair in known.items() for e, v in zip((_LOW, _HIGH), pair, strict=True)}
        )
        test = compiled(term, tuple(ends.schema.items()), is_amount=False)
        return list(compress(self.span, ends.select(test).to_series().fill_null(True)))


@lru_cache(64)
def _over_bounds(condition: Term, dtypes: tuple[tuple[str, pl.DataType], ...]) -> Term | None:
    """A condition on these columns' bounds that is false only where no row meets the given one."""

    def loosened(term: Term) -> Term | None:
        if term.operator in ("AND", "OR"):
            sides = [loosened(side) for side in term.operands]
            is_known = any(sides) if term.operator == "AND" else all(sides)
            return Term(term.operator, tuple(filter(None, sides))) if is_known else None
        if term.operator == "BETWEEN":
            value, *ends = term.operands
            signs = zip((">=", "<="), ends, strict=True)
            return loosened(Term("AND", tuple(Term(s, (value, e), from_sql=term.from_sql) for s, e in signs)))
        if term.operator not in _AT_ENDS or term.operands[0].operator != COLUMN or term.operands[1].columns:
            return None
        value, constant = term.operands
        dtype = dict(dtypes).get(value.value)
        if dtype is None or (dtype.is_float() and not term.from_sql):  # To Polars, NaN is above every bound.
            return None
        is_text = constant.operator == CONSTANT and set(map(type, constant.value)) == {str}
        if dtype == pl.String and not is_text:
            return None
        tests = (
            replace(term, operator=sign, operands=(Term.column(end + value.value), constant), template=None)
            for end, sign in _AT_ENDS[term.operator]
        )
        return Term("AND", tuple(tests))

    return loosened(condition.bare)
