"""Parts whose columns, or some of them, are text that stands for numbers and dates."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Self
from unicodedata import normalize

import polars as pl
import pyarrow as pa

from cutline.expressions import column
from cutline.inputs.parts import Chunk, Kind, Part, Request, Role
from cutline.inputs.text.convert import Notation, Spelling, tidied
from cutline.inputs.text.infer import SAMPLE_ROWS, revised, spell, witnesses
from cutline.inputs.uses import Read
from cutline.observer import Observer

_FEW_KEYS = 1000  # More are not typed by hand, and may well be codes in which case matters.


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
                for name in names:
                    kept[name] = witnesses(pl.concat([kept[name], rows[name]]), self.spellings[name])
        return {name: revised(self.spellings[name], kept[name], self.notation) for name in names}

    @cached_property
    def _dated(self) -> dict[str, Spelling]:
        # Rows in order of time can stay below the 13th of a month for a long way.
        return self._judged_whole([n for n, found in self.spellings.items() if len(found.formats) > 1])

    def convert(self, stored: pl.Expr, name: str, kind: Kind) -> pl.Expr:
        if (spelling := self.spellings.get(name)) is None:
            return super().convert(stored, name, kind)
        if kind == "natural":
            spelling = self._exact[name]
            return spelling.convert(stored, "key" if spelling.natural == pl.String else "value")
        if (
            len(spelling.formats) > 1
            and not spelling.complete
            and kind in ("time", "moment", "value", "operand")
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
            yield Chunk(chunk.rows, partial(self._with_tidy_keys, chunk, keys, request.observer))

    def _with_tidy_keys(
        self, chunk: Chunk, keys: Mapping[str, Role], observer: Observer
    ) -> dict[str, pa.Array]:
        columns = chunk.load()
        for alias, role in keys.items():
            values = tidied(pl.Series(columns[alias].dictionary))
            columns[alias] = pa.DictionaryArray.from_arrays(
                columns[alias].indices, values.to_arrow(), safe=False
            )
            if len(values) <= _FEW_KEYS and (twins := _twins(values)):
                observer.warn(
                    f'{role.option} "{role.name}" has both "{twins[0]}" and "{twins[1]}", which are kept '
                    f'apart. To join them, use an expression such as "upper({role.name})".'
                )
        return columns

    @cached_property
    def _exact(self) -> Mapping[str, Spelling]:
        """Nothing tells how a query will use a column, so here all rows have a say in its type."""
        # Text stays text whatever follows, unless it is dates or the sample had no value.
        unsure = [
            name
            for name, found in self.spellings.items()
            if not found.complete and (found.natural != pl.String or found.formats)
        ]
        return {**self.spellings, **(self._judged_whole(unsure) if unsure else {})}


def _twins(keys: pl.Series) -> list[str]:
    """Keys that differ only in the case or width of their letters or by a final stop, as typed ones do."""
    alike: dict[str, list[str]] = {}
    for key in sorted(set(keys.drop_nulls())):
        alike.setdefault(normalize("NFKC", key).casefold().rstrip("."), []).append(key)
    return next((found for found in alike.values() if len(found) > 1), [])


@dataclass(frozen=True, eq=False)
class ScannedPart(SpelledPart):
    """A file or address that one Polars scan reads."""

    scanner: Callable[[], pl.LazyFrame]

    def scan(self) -> pl.LazyFrame:
        return self.scanner()
