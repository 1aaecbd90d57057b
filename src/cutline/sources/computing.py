"""A request's filter and roles, computed on the stored columns of one chunk at a time.

What depends on one coded column is computed on its dictionary, and so once for each value.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_

import polars as pl
import pyarrow as pa

from cutline.expressions.terms import Term
from cutline.sources.arrays import decoded, filtered, mapped
from cutline.sources.parts import Formula, Part, Request, Role, as_array
from cutline.sources.uses import by_columns


class FormulaError(Exception):
    """A formula failed, perhaps on a value that only rows which the filter leaves out have."""


@dataclass(frozen=True)
class Computation:
    """A request, fitted to one part."""

    request: Request
    schema: pl.Schema
    conditions: list[Formula]
    formulas: dict[str, Formula]

    @classmethod
    def of(cls, part: Part, request: Request) -> "Computation | None":
        """None if a row's result depends on other rows, or on no column."""
        where = request.where
        terms = by_columns(where.source) if where and isinstance(where.source, Term) else []
        conditions = [part.formula(replace(where, source=term)) for term in terms if where]
        formulas = {alias: part.formula(role) for alias, role in request.uncut.roles.items()}
        if not all(formula.names for formula in (*conditions, *formulas.values())):
            return None
        is_by_row = all(part.is_row_by_row(role) for role, _ in request.expressions())
        return cls(request, part.schema, conditions, formulas) if is_by_row else None

    @property
    def names(self) -> list[str]:
        """The stored columns that it reads."""
        return _names([*self.conditions, *self.formulas.values()])

    def run(self, read: Callable[[Sequence[str]], dict[str, pa.Array]]) -> dict[str, pa.Array]:
        """The chunk's columns. If the filter keeps no row there are none, and only its own were read."""
        tested, used = read(_names(self.conditions)), _names(list(self.formulas.values()))
        masks = [mask for test in self.conditions if (mask := self._mask(test, tested)) is not None]
        kept = reduce(and_, masks) if masks else None
        if kept is not None and not kept.any():
            return {}
        columns = {n: tested[n] for n in used if n in tested} | read([n for n in used if n not in tested])
        if kept is not None:
            columns = {name: filtered(values, kept) for name, values in columns.items()}
        return {
            alias: self._role(self.formulas[alias], role, columns)
            for alias, role in self.request.roles.items()
        }

    def _mask(self, condition: Formula, columns: Mapping[str, pa.Array]) -> pl.Series | None:
        """The rows that meet a condition, or None for all."""
        found = self._computed(condition, columns)
        if isinstance(found, pa.DictionaryArray):
            holds = pl.Series(found.dictionary).fill_null(False).to_numpy()
            if holds.all():
                return None
            return pl.Series(holds.take(pl.Series(found.indices).to_numpy(), mode="wrap"))
        mask = found.fill_null(False)
        return None if mask.all() else mask

    def _role(self, formula: Formula, role: Role, columns: Mapping[str, pa.Array]) -> pa.Array:
        found = self._computed(formula, columns) if formula.steps else columns[formula.names[0]]
        if isinstance(found, pl.Series):
            return as_array(found, role)
        if role.kind in ("key", "class") and role.then is None and not pa.types.is_timestamp(found.type):
            return found
        return as_array(
            decoded(found) if formula.steps else self._typed(decoded(found), formula.names[0]), role
        )

    def _computed(self, formula: Formula, columns: Mapping[str, pa.Array]) -> pl.Series | pa.DictionaryArray:
        def compute(*values: pl.Series) -> pl.Series:
            try:
                return formula.of(list(map(self._typed, values, formula.names)))
            except Exception as error:  # A user's own function may raise anything.
                raise FormulaError from error

        first, *others = arrays = [columns[name] for name in formula.names]
        if not others and isinstance(first, pa.DictionaryArray):
            return mapped(first, compute)
        return compute(*map(decoded, arrays))

    def _typed(self, values: pl.Series, name: str) -> pl.Series:
        """In the type that a scan gives. pyarrow has no enums, nor the time zones that only pandas wrote."""
        dtype = self.schema[name]
        is_retyped = dtype in (pl.Enum, pl.Categorical) or (
            dtype == pl.Datetime and values.dtype == pl.Datetime
        )
        return values.cast(dtype) if is_retyped else values


def _names(formulas: Sequence[Formula]) -> list[str]:
    return list(dict.fromkeys(name for formula in formulas for name in formula.names))
