"""How an expression uses each of its columns.

Text has no types, so in `shop = '01' AND shop > 0` one column is both text and a number. Each mention
of a column is therefore read in the kind that its neighbours call for.
"""

from dataclasses import replace
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from cutline.expressions.arithmetic import iso_time, on_rows
from cutline.expressions.terms import ARITHMETIC, COLUMN, COMPARISONS, CONSTANT, Term
from cutline.sources.text.convert import Kind
from cutline.sources.text.numbers import MISSING

_COMPARING = (*COMPARISONS, "IN", "BETWEEN")


class Read(NamedTuple):
    """A column, and what it is read as."""

    name: str
    kind: Kind

    @property
    def alias(self) -> str:
        """The name by which a term from `with_reads` knows it."""
        return self.name if self.kind == "value" else f"{self.name}\0{self.kind}"


@lru_cache(256)
def with_reads(term: Term, *, is_label: bool) -> tuple[Term, list[Read]]:
    """The term over the aliases of its reads, and those reads."""
    reads: dict[str, Read] = {}

    def renamed(part: Term, kind: Kind) -> Term:
        if part.operator == COLUMN:
            read = Read(part.value, kind)
            return Term.column(reads.setdefault(read.alias, read).alias)
        wanted = _kind(part, is_label=is_label)
        return replace(part, operands=tuple([renamed(operand, wanted) for operand in part.operands]))

    return renamed(term, "value"), list(reads.values())


@lru_cache(256)
def compiled(term: Term, dtypes: tuple[tuple[str, pl.DataType], ...], *, is_amount: bool) -> pl.Expr:
    """`on_rows`, once for all the files that agree in these columns' types."""
    return on_rows(term, dict(dtypes), is_amount=is_amount)


@lru_cache(256)
def by_columns(condition: Term) -> list[Term]:
    """A condition as several that must all hold, one for each set of columns that its conjuncts read."""
    found: dict[frozenset[str], list[Term]] = {}
    for term in condition.bare.conjuncts():
        found.setdefault(frozenset(term.columns), []).append(term)
    constant = found.pop(frozenset(), []) if len(found) > 1 else []
    return [Term("AND", (*terms, *constant)) for terms in found.values()]


def _kind(term: Term, *, is_label: bool) -> Kind:
    """What the term takes its columns for."""
    operator = term.operator
    constants = [
        value for operand in term.operands if operand.operator == CONSTANT for value in operand.value
    ]
    texts = [value for value in constants if isinstance(value, str)]
    if operator in _COMPARING and texts and all(map(iso_time, texts)):
        return "moment"
    if (operator in ("=", "!=", "IN") and texts) or operator == "as text":
        # In `--label "kind = 'fraud'"`, a kind of `NULL` is no label, and must not pass for a negative.
        return "word" if is_label and not any(text.lower() in MISSING for text in texts) else "text"
    if operator in ("as time", "time zone") or any(isinstance(value, date) for value in constants):
        return "time"
    beside_number = constants and not texts and operator in (*_COMPARING, "+")
    is_numeric = operator == "as number" or (operator in ARITHMETIC and operator != "+")
    return "operand" if beside_number or is_numeric else "value"
