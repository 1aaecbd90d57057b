"""Parts that a Polars scan reads, and whose columns of text may stand for numbers and dates."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Self
from unicodedata import normalize

import polars as pl
import pyarrow as pa

from cutline.expressions import column
from cutline.observer import Observer
from cutline.sources.arrays import mapped
from cutline.sources.parts import Chunk, Kind, Part, Request, Role
from cutline.sources.text.convert import Notation, TextFormat, tidied
from cutline.sources.text.infer import SAMPLE_ROWS, infer_formats, representatives
from cutline.sources.unstable import batches
from cutline.sources.uses import Read

_FEW_KEYS = 1000  # More are not typed by hand, and may well be codes in which case matters.


@dataclass(frozen=True, eq=False)
class InferredPart(Part):
    """A part with a `TextFormat` for each column of text, once it has been `sampled`."""

    _: KW_ONLY
    formats: Mapping[str, TextFormat] = field(default_factory=dict)

    def sampled(self, notation: Notation, *, point_is_usual: bool = True) -> Self:
        """The part, with its text columns judged by their first rows."""
        names = [name for name, dtype in self.schema.items() if dtype == pl.String]
        with self.reading():
            sample = self.scan().select(map(column, names)).head(SAMPLE_ROWS + 1).collect(engine="streaming")
        complete = sample.height <= SAMPLE_ROWS
        return self.judged_by(sample, notation, point_is_usual=point_is_usual, complete=complete)

    def judged_by(
        self, sample: pl.DataFrame, notation: Notation, *, point_is_usual: bool, complete: bool
    ) -> Self:
        """The part, with the formats of these text columns. They are `complete` if they have every row."""
        formats = infer_formats(sample, self.name, notation, point_is_usual=point_is_usual, complete=complete)
        rows = sample.height if complete and sample.width else self.rows
        schema = pl.Schema({**self.schema, **{name: found.natural for name, found in formats.items()}})
        return replace(self, schema=schema, rows=rows, formats=formats)

    def signature(self) -> object:
        return super().signature(), *(
            (s.complete, bool(s.date_formats), s.date_type) for s in self.formats.values()
        )

    def _infer_from_all(self, names: list[str]) -> dict[str, TextFormat]:
        """The formats of these columns by all their rows, which takes a pass."""
        kept = {name: pl.Series(name, dtype=pl.String) for name in names}
        with self.reading():
            for rows in batches(self.stored({name: Read(name, "stored") for name in names})):
                for name in names:
                    kept[name] = representatives(pl.concat([kept[name], rows[name]]), self.formats[name])
        found: dict[str, TextFormat] = {}
        for name, values in kept.items():
            known = self.formats[name]
            notation, usual = replace(self.notation, decimal=known.decimal), known.point_is_usual
            found |= infer_formats(
                values.to_frame(name), self.name, notation, point_is_usual=usual, complete=True
            )
        return found

    @cached_property
    def _dated(self) -> dict[str, TextFormat]:
        """Dates whose day and month the sample left open. Sorted rows can take long to reach a 13th."""
        return self._infer_from_all([n for n, found in self.formats.items() if len(found.date_formats) > 1])

    def convert(self, stored: pl.Expr, name: str, kind: Kind) -> pl.Expr:
        if (format := self.formats.get(name)) is None:
            return super().convert(stored, name, kind)
        if kind == "natural":
            format = self._exact[name]
            return format.convert(stored, "key" if format.natural == pl.String else "value")
        is_ambiguous = len(format.date_formats) > 1 and not format.complete
        if is_ambiguous and kind in ("time", "moment", "value", "operand"):
            format = self._dated[name]
        return format.convert(stored, kind)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        """Keys are tidied after they are coded, so that each distinct value is tidied only once."""
        keys = {
            alias: replace(role, kind="stored")
            for alias, role in request.roles.items()
            if role.kind == "key" and role.then is None and isinstance(role.source, str)
            if self.actual(role.source, role) in self.formats
        }
        for chunk in super().chunks(replace(request, roles={**request.roles, **keys})):
            yield Chunk(chunk.rows, partial(self._with_tidy_keys, chunk, keys, request.observer))

    def _with_tidy_keys(
        self, chunk: Chunk, keys: Mapping[str, Role], observer: Observer
    ) -> dict[str, pa.Array]:
        columns = chunk.load()
        for alias, role in keys.items():
            columns[alias] = keyed = mapped(columns[alias], tidied)
            values = getattr(keyed, "dictionary", keyed)
            if len(values) <= _FEW_KEYS and (twins := _near_duplicates(pl.Series(values))):
                observer.warn(
                    f'{role.option} "{role.name}" has both "{twins[0]}" and "{twins[1]}", which are kept '
                    f'apart. To join them, use an expression such as "upper({role.name})".'
                )
        return columns

    @cached_property
    def _exact(self) -> Mapping[str, TextFormat]:
        """The formats for a user's own query, which needs types that suit every row."""
        # Text stays text whatever follows, unless it is dates or the sample had no value.
        unsure = [
            name
            for name, found in self.formats.items()
            if not found.complete and (found.natural != pl.String or found.date_formats)
        ]
        return {**self.formats, **(self._infer_from_all(unsure) if unsure else {})}


def _near_duplicates(keys: pl.Series) -> list[str]:
    """Keys that differ only in the case or width of their letters or by a final stop, as typed ones do."""
    alike: dict[str, list[str]] = {}
    for key in sorted(set(keys.drop_nulls())):
        alike.setdefault(normalize("NFKC", key).casefold().rstrip("."), []).append(key)
    return next((found for found in alike.values() if len(found) > 1), [])


@dataclass(frozen=True, eq=False)
class ScannedPart(InferredPart):
    """A file that one Polars scan reads. The scan is made on demand, so that the part can be pickled."""

    scanner: Callable[[], pl.LazyFrame]

    @classmethod
    def of(cls, name: str, scanner: Callable[[], pl.LazyFrame], rows: int | None = None) -> Self:
        """The part, with the scan's own schema."""
        return cls(name, scanner().collect_schema(), rows, scanner)

    def scan(self) -> pl.LazyFrame:
        return self.scanner()
