"""A key's value as the SQL condition that selects its rows."""

import math
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key, band_names
from cutline.sources.parts import Role
from cutline.wording import exact, sql_text


def _number(value: float) -> str:
    return exact(value) if math.isfinite(value) else f"CAST('{value}' AS DOUBLE)"


@dataclass(frozen=True)
class Conditions:
    """The conditions of one key's values, by their position."""

    predictions: BoundPredictions
    key: Key
    values: pl.Series

    @property
    def role(self) -> Role:
        assert self.key.role is not None
        return self.key.role

    @cached_property
    def subject(self) -> str:
        """The column or expression."""
        if not isinstance(self.role.source, str) and not self.role.is_sql:
            self.predictions.observer.warn(
                f'"{self.role.name}" is computed, and is not a column of the table. To use a slice in '
                "--where, put the expression in place of that name."
            )
        return self.role.sql

    @cached_property
    def stored(self) -> set[pl.DataType]:
        """The types of the values before they are cut."""
        plain = Role(self.role.option, self.role.name, self.role.source, self.role.kind)
        return {part.dtype(plain) for part in self.predictions.table.one_per_schema}

    def __getitem__(self, position: int) -> str:
        value, subject = self.values[position : position + 1], self.subject
        if value.has_nulls():
            return f"{subject} IS NULL"
        if self.key.edges is not None:
            return self._band(self.key.edges, band_names(self.key.edges).index(value[0]))
        if self.key.every is not None:
            return self._period(self.key.every, value)
        return self._equal(value)

    def _equal(self, value: pl.Series) -> str:
        subject, dtype = self.subject, value.dtype
        if dtype == pl.Boolean:
            return f"{subject} = {str(value[0]).upper()}"
        if dtype.is_float():
            narrowest = len(self.stored) == 1
            printed = float(value.cast(pl.String)[0]) if narrowest else value[0]
            return f"{subject if narrowest else f'CAST({subject} AS DOUBLE)'} = {_number(printed)}"
        if dtype.is_numeric():
            return f"{subject} = {value.cast(pl.String)[0]}"
        if dtype == pl.Date:
            return f"{subject} = DATE '{value[0]}'"
        if dtype == pl.Binary:
            return f"{subject} = x'{value[0].hex()}'"
        if dtype in (pl.Duration, pl.Time):
            return f"CAST({subject} AS BIGINT) = {value.to_physical()[0]}"
        is_text = all(stored in (pl.String, pl.Categorical, pl.Enum) for stored in self.stored)
        return f"{subject if is_text else f'CAST({subject} AS TEXT)'} = {sql_text(value.cast(pl.String)[0])}"

    def _band(self, edges: tuple[float, ...], band: int) -> str:
        ends = [f">= {_number(edges[band - 1])}"] if band else []
        if band < len(edges):
            ends.append(f"< {_number(edges[band])}")
        return " AND ".join(f"{self.subject} {end}" for end in ends or ["IS NOT NULL"])

    def _period(self, every: str, start: pl.Series) -> str:
        if start.dtype == pl.Date:
            ends = [str(start[0]), str(start.dt.offset_by(every)[0])]
            # A cast would give the date in UTC, and periods follow the column's own time zone.
            subject, kind = f"STRFTIME({self.subject}, '%F')", ""
            if self.stored == {pl.Date}:
                subject, kind = self.subject, "DATE "
        else:
            # Daylight saving makes periods uneven, so each ends where the next one that has rows starts.
            starts = self.values.filter(self.values >= start).sort().head(2)
            ends = starts.cast(pl.Datetime("us")).dt.strftime("%F %T").to_list()
            subject, kind = f"CAST({self.subject} AS TIMESTAMP)", "TIMESTAMP "
        return " AND ".join(
            f"{subject} {sign} {kind}'{end}'" for sign, end in zip((">=", "<"), ends, strict=False)
        )
