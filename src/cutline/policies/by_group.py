"""`ByGroup`: a saved table with a row for each group, and how the keys of new rows find their row in it."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.errors import DataError, listing
from cutline.metrics.record import Array

SCORE_COLUMN, PERIOD_LENGTH = "score_column", "period_length"  # Columns that say what a table was made for.
LEAVE_OUT = "or leave its rows out with --where."
_ROW = working("row")


@dataclass(frozen=True, eq=False)
class ByGroup:
    """What a verb found for each combination of some keys."""

    table: pl.DataFrame  # The keys, then the column `gives`, then any others.
    origin: str
    _: KW_ONLY
    score: str | None = None  # What it was made for, where that is known.
    every: str | None = None
    gives: ClassVar[str]
    verb: ClassVar[str]
    made: ClassVar[str]  # What that verb does, as in "was chosen for".

    @property
    def is_typed(self) -> bool:
        """Whether a person wrote it, and not the verb."""
        return False

    @property
    def names(self) -> list[str]:
        return self.table.columns[: self.table.columns.index(self.gives)]

    def _beside(self, keys: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """These keys and the table's own, in the same types."""
        keys = keys[self.names].cast({pl.Categorical: pl.String, pl.Enum: pl.String})
        return keys, pl.DataFrame([self.in_type_of(key.name, key.dtype) for key in keys])

    def unused(self, keys: pl.DataFrame) -> pl.DataFrame:
        """The table's groups that are not among these."""
        keys, known = self._beside(keys)
        return known.join(keys, self.names, "anti", nulls_equal=True, maintain_order="left")

    def rows_for(self, keys: pl.DataFrame) -> pl.Series:
        """For each row of keys, the number of its row in the table, or null."""
        if not self.names:
            return pl.zeros(max(keys.height, 1), pl.UInt32, eager=True)
        keys, known = self._beside(keys)
        if known.is_duplicated().any():
            raise DataError(
                f"{self.origin} tells groups apart that are the same in these rows, where the keys are "
                f"{listing(map(str, keys.dtypes))}. Make the keys as they were made for {self.verb}."
            )
        keys = keys.with_columns(pl.selectors.float().fill_nan(None))
        return keys.join(
            known.with_row_index(_ROW), self.names, "left", nulls_equal=True, maintain_order="left"
        )[_ROW]

    def lookup(self, keys: pl.DataFrame, name: str | None = None) -> Array:
        """A column's value for each row of keys. Refuses a group that has none."""
        rows = self.rows_for(keys)
        found = self.table[name or self.gives].gather(rows)
        for place in np.flatnonzero(found.is_null())[:1].tolist():
            group = listing(f"{key}={keys[key][place]}" for key in self.names) or "these rows"
            cause = self.lack(is_known=rows[place] is not None)
            raise DataError(f"{self.origin} has no {name or self.gives} for {group}: {cause}")
        return found.to_numpy()

    def lack(self, *, is_known: bool) -> str:
        """Why a group has no value, and the way out."""
        return f"that group is unseen. Run {self.verb} with it, {LEAVE_OUT}"

    def in_type_of(self, name: str, dtype: pl.DataType) -> pl.Series:
        """A saved key in the type of the new rows."""
        saved = self.table[name]
        try:
            if saved.dtype == pl.String and dtype == pl.Boolean:
                truths = {"true": True, "false": False}
                return saved.str.to_lowercase().replace_strict(truths, return_dtype=pl.Boolean)
            if saved.dtype == pl.String and isinstance(dtype, pl.Datetime):
                return saved.str.to_datetime(time_zone=dtype.time_zone).cast(dtype)
            if saved.dtype == pl.String and dtype in (pl.Date, pl.Time):
                return saved.str.to_date() if dtype == pl.Date else saved.str.to_time()
            if not (saved.dtype.is_float() and dtype.is_integer() and (saved != saved.round()).any()):
                return saved.cast(dtype)
        except pl.exceptions.PolarsError:
            pass
        raise DataError(
            f'{self.origin} has "{name}" values such as {saved.drop_nulls()[0]}, but here that key is '
            f"{dtype}. Make the key as it was made for {self.verb}."
        )
