"""A table is a list of parts, each with one schema: a file, or a frame."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import polars as pl
import pyarrow as pa

from cutline.errors import ArgumentError, DataError, first_line, listing, suggestion
from cutline.expressions import column, is_row_by_row
from cutline.observer import Observer

CHUNK_ROWS = 1 << 18  # Large enough to hide Python's share of the work, small enough to stay in cache.

# What a column is read as: a score or weight; a label; a segment or identifier; a date or datetime; or,
# inside a user's expression, whatever it naturally is.
Kind: TypeAlias = Literal["number", "class", "key", "time", "value"]


@dataclass(frozen=True, eq=False)
class Role:
    """A column or expression, bound to its use."""

    option: str  # The flag that named it.
    name: str  # What messages and results call it.
    source: str | pl.Expr
    kind: Kind
    then: pl.Expr | None = None  # A last step, written over `pl.col("_")`, such as cutting into bands.

    def needs(self) -> list[str]:
        """The table's columns that it reads."""
        return [self.source] if isinstance(self.source, str) else self.source.meta.root_names()


@dataclass(frozen=True)
class Request:
    """What one pass reads: roles under names of the reader's choice, and a row filter."""

    roles: Mapping[str, Role]
    where: Role | None = None
    observer: Observer = field(default_factory=Observer)

    def expressions(self) -> list[tuple[Role, pl.Expr]]:
        """The roles, and the filter, that are computed and not just read."""
        roles = [*self.roles.values(), *filter(None, [self.where])]
        return [(role, role.source) for role in roles if isinstance(role.source, pl.Expr)]


class Chunk(NamedTuple):
    """Some rows. They are decoded only when loaded, so that threads share that work."""

    rows: int
    load: Callable[[], dict[str, pa.Array]]


def find_column(schema: Mapping[str, object], name: str) -> str | None:
    """The column of this name, or else the only one that differs in letter case or outer spaces."""
    if name in schema:
        return name
    near = [actual for actual in schema if actual.strip().casefold() == name.strip().casefold()]
    return near[0] if len(near) == 1 else None


@dataclass(frozen=True, eq=False)
class Part:
    """Rows that share a schema. Formats with more to say about reading override the methods."""

    name: str
    schema: pl.Schema  # Each column's natural type.
    rows: int | None  # Where known without reading them.

    def scan(self) -> pl.LazyFrame:
        """All columns, as they are stored."""
        raise NotImplementedError

    def convert(self, stored: pl.Expr, name: str, kind: Kind) -> pl.Expr:
        """The stored values of the column `name`, as a role of this kind needs them."""
        return stored

    def typed(self) -> pl.LazyFrame:
        """All columns, in their natural types."""
        return self.scan().select(self.convert(column(n), n, "value").alias(n) for n in self.schema)

    def actual(self, name: str, role: Role) -> str:
        """This part's spelling of a column that the role reads."""
        if (found := find_column(self.schema, name)) is not None:
            return found
        raise ArgumentError(
            f'{self.name} has no column "{name}". It has: {listing(self.schema, most=40)}.'
            f"{suggestion(name, self.schema)} Name the right one with {role.option}."
        )

    def select(self, request: Request) -> pl.LazyFrame:
        """The requested rows and roles."""
        # Plain columns are set aside as stored, since an expression may need them in another type.
        stored, wanted = {}, {}
        for alias, role in request.roles.items():
            if isinstance(role.source, str):
                name = self.actual(role.source, role)
                stored[f"\0{alias}"] = column(name)
                wanted[alias] = self.convert(pl.col(f"\0{alias}"), name, role.kind)
            else:
                wanted[alias] = role.source
        for role, _ in request.expressions():
            for root in role.needs():
                name = self.actual(root, role)
                stored[root] = self.convert(column(name), name, "value")
        frame = self.scan().with_columns(**stored)
        if request.where is not None:
            frame = frame.filter(request.where.source)
        frame = frame.with_columns(**wanted).select(list(wanted))
        for alias, role in request.roles.items():
            if role.then is not None:
                frame = frame.rename({alias: "_"}).with_columns(_=role.then).rename({"_": alias})
        return frame

    def dtype(self, role: Role) -> pl.DataType:
        """The type in which the role is read. Reads no rows."""
        try:
            return self.select(Request({"role": role})).collect_schema()["role"]
        except pl.exceptions.PolarsError as error:
            raise ArgumentError(
                f'{role.option} "{role.name}" does not fit {self.name}: {first_line(error)}.'
            ) from None

    def chunks(self, request: Request) -> Iterator[Chunk]:
        """The requested rows and roles in order, a bounded number at a time."""
        frame = self.select(request)
        text = pl.Categorical(pl.Categories.random())
        casts: dict[str, pl.DataType] = {}
        for alias, dtype in frame.collect_schema().items():
            if request.roles[alias].kind == "number" and (dtype.is_decimal() or dtype == pl.Null):
                casts[alias] = pl.Float64()
            elif dtype in (pl.String, pl.Null):
                casts[alias] = text  # Coded inside the query, where every thread helps.
        for rows in frame.cast(casts).collect_batches(chunk_size=CHUNK_ROWS):  # type: ignore[arg-type]
            yield Chunk(rows.height, lambda rows=rows: {s.name: s.to_arrow() for s in rows})  # type: ignore[misc]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn a reader's failure into an error that names this part."""
        try:
            yield
        except (pl.exceptions.PolarsError, pa.ArrowException, OSError) as error:
            raise DataError(f"Cannot read {self.name}: {first_line(error)}.") from error


@dataclass(frozen=True, eq=False)
class FramePart(Part):
    """A frame in memory, or a query of the user's own."""

    frame: pl.LazyFrame

    def scan(self) -> pl.LazyFrame:
        return self.frame


@dataclass(frozen=True)
class Table:
    """Everything that was given as the source."""

    name: str
    parts: tuple[Part, ...]

    def has(self, name: str) -> bool:
        """Whether any part has this column."""
        return any(find_column(part.schema, name) is not None for part in self.kinds())

    def kinds(self) -> list[Part]:
        """One part of each format and schema, which is enough to check columns and types."""
        return list({(type(p), str(p.schema)): p for p in reversed(self.parts)}.values())[::-1]

    def whole(self) -> Part:
        """All parts as one, in common types."""
        frame = pl.concat([part.typed() for part in self.parts], how="diagonal_relaxed")
        return FramePart(self.name, frame.collect_schema(), None, frame)

    def parts_for(self, request: Request) -> tuple[Part, ...]:
        """The parts to read one by one. An expression such as `p / max(p)` has to see them together."""
        first = self.parts[0]
        separable = all(
            is_row_by_row(expr, {name: first.schema[first.actual(name, role)] for name in role.needs()})
            for role, expr in request.expressions()
        )
        return self.parts if separable or len(self.parts) == 1 else (self.whole(),)
