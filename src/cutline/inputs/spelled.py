"""Parts whose columns, or some of them, are text that stands for numbers and dates."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import polars as pl
import pyarrow as pa

from cutline.expressions import column
from cutline.inputs.parts import Chunk, Kind, Part, Request
from cutline.inputs.spelling import SAMPLE_ROWS, Notation, Spelling, spell, tidied, witnesses
from cutline.inputs.uses import Read


@dataclass(frozen=True, eq=False)
class SpelledPart(Part):
    """A part with a `Spelling` for such columns."""

    _: KW_ONLY
    spellings: Mapping[str, Spelling] = field(default_factory=dict)

    def sampled(self, notation: Notation, *, point_is_usual: bool = True) -> Self:
        """The part, with its text columns judged by their first rows."""
        names = [name for name, dtype in self.schema.items() if dtype == pl.String]
        with self.reading():
            sample = self.scan().select(map(column, names)).head(SAMPLE_ROWS + 1).collect(engine="streaming")
        complete = sample.height <= SAMPLE_ROWS
        spellings = spell(sample, self.name, notation, point_is_usual=point_is_usual, complete=complete)
        rows = sample.height if complete and names else self.rows
        return replace(self._with(spellings), rows=rows)

    def signature(self) -> object:
        return super().signature(), *((s.complete, bool(s.formats), s.dates) for s in self.spellings.values())

    def _with(self, spellings: Mapping[str, Spelling]) -> Self:
        schema = pl.Schema({**self.schema, **{name: found.natural for name, found in spellings.items()}})
        return replace(self, schema=schema, spellings={**self.spellings, **spellings})

    def _judged_whole(self, names: list[str]) -> dict[str, Spelling]:
        """The spellings of these columns by all their rows, at the price of a pass."""
        kept = {name: pl.Series(name, dtype=pl.String) for name in names}
        with self.reading():
            for rows in self.stored({name: Read(name, "stored") for name in names}).collect_batches():
                for text in rows:
                    kept[text.name] = witnesses(pl.concat([kept[text.name], text]), self.spellings[text.name])
        return {name: self.spellings[name].revised(kept[name], self.notation) for name in names}

    @cached_property
    def _dated(self) -> dict[str, Spelling]:
        # Rows in order of time can stay below the 13th of a month for a long way.
        return self._judged_whole([n for n, found in self.spellings.items() if len(found.formats) > 1])

    def convert(self, stored: pl.Expr, name: str, kind: Kind) -> pl.Expr:
        if (spelling := self.spellings.get(name)) is None:
            return super().convert(stored, name, kind)
        if (
            len(spelling.formats) > 1
            and not spelling.complete
            and kind not in ("key", "text", "class", "stored")
        ):
            spelling = self._dated[name]
        return spelling.convert(stored, kind)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        """Keys are tidied once they are coded, when there are only their distinct values to look at."""
        keys = {
            alias: replace(role, kind="stored")
            for alias, role in request.roles.items()
            if role.kind == "key" and role.then is None and isinstance(role.source, str)
            if self.actual(role.source, role) in self.spellings
        }
        for chunk in super().chunks(replace(request, roles={**request.roles, **keys})):
            yield Chunk(chunk.rows, partial(_with_tidy_keys, chunk, keys))

    @cached_property
    def _exact(self) -> Mapping[str, Spelling]:
        # Text stays text whatever follows, unless it is dates or the sample had no value.
        unsure = [
            name
            for name, found in self.spellings.items()
            if not found.complete and (found.natural != pl.String or found.formats)
        ]
        return {**self.spellings, **(self._judged_whole(unsure) if unsure else {})}

    def typed(self) -> pl.LazyFrame:
        """Nothing tells how a query will use a column, so here all rows have a say in its type."""
        frame = self.stored({name: Read(name, "value") for name in self.schema})
        return frame.with_columns(
            found.convert(column(name), "key" if found.natural == pl.String else "value")
            for name, found in self._exact.items()
        )


def _with_tidy_keys(chunk: Chunk, keys: Iterable[str]) -> dict[str, pa.Array]:
    columns = chunk.load()
    for alias in keys:
        values = tidied(pl.Series(columns[alias].dictionary)).to_arrow()
        columns[alias] = pa.DictionaryArray.from_arrays(columns[alias].indices, values, safe=False)
    return columns


@dataclass(frozen=True, eq=False)
class ScannedPart(SpelledPart):
    """A file or address that one Polars scan reads."""

    scanner: Callable[[], pl.LazyFrame]

    def scan(self) -> pl.LazyFrame:
        return self.scanner()
