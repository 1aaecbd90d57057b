"""A table is a list of parts, each with one schema: a file, or a frame."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from cutline.errors import ArgumentError, first_line, listing, shortened, suggestion
from cutline.expressions import column, is_row_by_row
from cutline.expressions.arithmetic import BEYOND_INT64
from cutline.expressions.terms import Term
from cutline.observer import Observer, Quiet
from cutline.sources.arrays import decoded, is_mostly_distinct
from cutline.sources.cuts import Bands, Periods
from cutline.sources.files.hive import key_as
from cutline.sources.files.listing import Listing
from cutline.sources.files.streams import reading
from cutline.sources.schemas import from_extension
from cutline.sources.text import advice
from cutline.sources.text.convert import Kind as Kind
from cutline.sources.text.convert import Notation, TextFormat, in_calendar
from cutline.sources.text.infer import SAMPLE_ROWS, infer_formats
from cutline.sources.unstable import batches
from cutline.sources.uses import Read, by_columns, compiled, with_reads

CHUNK_ROWS = 1 << 18  # Large enough to hide Python's share of the work, small enough to stay in cache.
_NARROW = 8  # Scores in a row, up to which a chunk has all its rows.


@dataclass(frozen=True, eq=False)
class Role:
    """A column or expression, bound to its use."""

    option: str  # The flag that named it.
    name: str  # What messages and results call it.
    source: str | Term
    kind: Kind
    then: pl.Expr | Bands | Periods | None = None  # A last step. An expression is over `pl.col("_")`.
    typed: str = ""  # An expression as the user gave it.
    members: tuple["Role", ...] = ()  # Where it stands for a column for each class. Those are what is read.

    @classmethod
    def of(cls, read: Read) -> "Role":
        """The role that gives just what this read does."""
        return cls(
            "SOURCE", read.name, Term.column(read.name) if read.kind == "value" else read.name, read.kind
        )

    @property
    def uncut(self) -> "Role":
        """The role before it is cut into bands or periods."""
        return replace(self, then=None) if isinstance(self.then, Bands | Periods) else self

    @property
    def is_sql(self) -> bool:
        """Whether it was given as a SQL expression."""
        return isinstance(self.source, Term) and self.source.from_sql

    @property
    def sql(self) -> str:
        """The column or expression as part of a larger one."""
        from cutline.expressions.syntax import identifier, without_alias

        if self.is_sql:
            return f"({without_alias(self.typed)})"
        return identifier(self.source if isinstance(self.source, str) else self.name)

    def needs(self) -> list[str]:
        """The table's columns that it reads."""
        if self.members:
            return [name for member in self.members for name in member.needs()]
        return [self.source] if isinstance(self.source, str) else self.source.columns


@dataclass(frozen=True)
class Request:
    """What one pass reads: roles under names of the reader's choice, and a row filter."""

    roles: Mapping[str, Role]
    where: Role | None = None
    observer: Observer = field(default_factory=Observer)
    exact_sizes: bool = False  # Whether each chunk must know its rows before it is loaded.
    width: int = 1  # The scores in a row, where each class has one.

    def rows_in(self, chunks: int) -> int:
        """The rows of so many chunks. Wide rows make short ones."""
        return chunks * max(CHUNK_ROWS * _NARROW // max(self.width, _NARROW), 1)

    @property
    def uncut(self) -> "Request":
        return replace(self, roles={alias: role.uncut for alias, role in self.roles.items()})

    def expressions(self) -> list[tuple[Role, Term]]:
        """The roles, and the filter, that are computed and not just read."""
        roles = [*self.roles.values(), *filter(None, [self.where])]
        return [(role, role.source) for role in roles if isinstance(role.source, Term)]


class Chunk(NamedTuple):
    """Some rows. They are decoded only when loaded, so that threads share that work."""

    rows: int  # A filter may leave fewer, unless `exact_sizes` are requested.
    load: Callable[[], dict[str, pa.Array]]


class Formula(NamedTuple):
    """A role that is ready to be computed from the stored columns of some rows."""

    names: list[str]  # Of those columns.
    steps: list[list[pl.Expr]]  # Each selects from the one before. The last gives one column.

    def of(self, columns: list[pl.Series]) -> pl.Series:
        rows = pl.DataFrame(dict(zip(self.names, columns, strict=True)))
        if rows.height == 1:  # Polars divides a lone value in another way, which can differ in the last bit.
            return self.of([values.gather([0, 0]) for values in columns]).head(1)
        return reduce(pl.LazyFrame.select, self.steps, rows.lazy()).collect(engine="in-memory").to_series()


def namesakes(schema: Mapping[str, object], name: str) -> list[str]:
    """The column of this name, or else those that differ only in case, outer spaces or a repeat's `#2`."""
    if name in schema:
        return [name]
    wanted = name.strip().casefold()
    near = [actual for actual in schema if actual.strip().casefold() == wanted]
    repeats = [actual for actual in schema if re.fullmatch(rf"{re.escape(wanted)}#\d+", actual.casefold())]
    return near or (repeats if len(repeats) > 1 else [])


def find_column(schema: Mapping[str, object], name: str) -> str | None:
    """The one column that this name can mean."""
    near = namesakes(schema, name)
    return near[0] if len(near) == 1 else None


class Member(NamedTuple):
    """One of the small files of a part that bundles many."""

    name: str
    rows: int
    open: Callable[[], "Part"]


@dataclass(frozen=True, eq=False)
class Part:
    """Rows that share a schema. Formats with more to say about reading override the methods."""

    name: str
    schema: pl.Schema  # Each column's natural type.
    rows: int | None  # Where known without reading them.
    _: KW_ONLY
    hive: pl.DataFrame = field(default_factory=pl.DataFrame)  # A row of keys for each file, as spelled.
    members: tuple[Member, ...] = ()
    notation: Notation = field(default_factory=Notation)
    _formats: dict[str, TextFormat] = field(default_factory=dict)  # What `text_format` has found.

    def signature(self) -> object:
        """The same for parts in which every role has the same type."""
        return type(self), str(self.schema)

    def scan(self) -> pl.LazyFrame:
        """All columns but the hive keys, as they are stored."""
        raise NotImplementedError

    def stored(self, reads: Mapping[str, Read]) -> pl.LazyFrame:
        """Columns as they are stored, under the given aliases."""
        return self.picked(self.scan(), reads)

    def picked(self, frame: pl.LazyFrame, reads: Mapping[str, Read]) -> pl.LazyFrame:
        """Those columns of a frame, or of the hive keys."""
        if not self.members:
            frame = frame.with_columns(pl.lit(key[0], key.dtype).alias(key.name) for key in self.hive)
        elif any(read.name in self.hive for read in reads.values()):
            sizes = pl.Series([member.rows for member in self.members])
            file = pl.int_range(pl.len()).repeat_by(sizes).explode().drop_nulls()
            frame = pl.concat([frame, self.hive.lazy().select(pl.all().gather(file))], how="horizontal")
        return frame.select(column(read.name).alias(alias) for alias, read in reads.items())

    def convert(self, stored: pl.Expr, name: str, kind: Kind) -> pl.Expr:
        """The stored values of the column `name`, as a use of this kind needs them."""
        dtype = self.schema[name]
        if isinstance(dtype, pl.BaseExtension):
            return from_extension(stored, dtype)
        if dtype == pl.Float16 and kind in ("key", "class"):  # pyarrow cannot group by it.
            return stored.cast(pl.Float32)
        is_text = dtype in (pl.String, pl.Categorical, pl.Enum)
        if kind in ("text", "word") and (is_text or name in self.hive):
            return stored.cast(pl.String)
        if name in self.hive and (key := self.hive[name]).dtype != dtype:
            spelled = key.drop_nulls().unique()
            return stored.replace_strict(spelled, key_as(spelled, dtype), default=None, return_dtype=dtype)
        if is_text and kind == "time":
            return self.text_format(name).convert(stored.cast(pl.String), kind)
        if is_text and kind == "number" and (way := advice.for_number(name, self.text_format(name).example)):
            raise ArgumentError(f'The column "{name}" of {self.name} holds text, not numbers. {way}.')
        # The folders `month=01` to `month=12` hold text, for the sake of their zeros.
        return stored.cast(pl.Float64) if kind == "operand" and is_text and name in self.hive else stored

    def text_format(self, name: str) -> TextFormat:
        """How a column's first rows read as text."""
        if name not in self._formats:
            with self.reading():
                text = self.stored({name: Read(name, "key")}).cast(pl.String).head(SAMPLE_ROWS).collect()
            self._formats.update(
                infer_formats(text, self.name, self.notation, point_is_usual=True, complete=False)
            )
        return self._formats[name]

    def typed(self) -> pl.LazyFrame:
        """All columns, in their natural types."""
        frame = self.stored({name: Read(name, "natural") for name in self.schema})
        return frame.select(self.convert(column(n), n, "natural").alias(n) for n in self.schema)

    def actual(self, name: str, role: Role) -> str:
        """This part's spelling of a column that the role reads."""
        near = namesakes(self.schema, name)
        if len(near) == 1:
            return near[0]
        if near:
            raise ArgumentError(
                f'{self.name} has {len(near)} columns named "{name}": {listing(near)}. '
                f"Name one of them with {role.option}."
            )
        raise ArgumentError(
            f'{self.name} has no column "{name}". It has: {listing(self.schema, most=40)}.'
            f"{suggestion(name, self.schema)} Name the right one with {role.option}."
            + ' A name with a hyphen needs double quotes, as in a."b-c".'
            * (f"-{name}" in role.typed)
        )

    def _fit(self, role: Role) -> tuple[pl.Expr, dict[str, Read]]:
        """The role as an expression, and this part's columns under the names by which it knows them."""
        if isinstance(role.source, str):
            read = Read(role.source, "natural" if role.kind == "value" else role.kind)
            return column(read.alias), {read.alias: Read(self.actual(read.name, role), read.kind)}
        term, wanted = with_reads(role.source, is_label=role.kind == "class")
        reads = {read.alias: Read(self.actual(read.name, role), read.kind) for read in wanted}
        dtypes = self._types(reads)
        is_amount = role.option.startswith(("--weight", "--cost"))
        try:
            return compiled(term, tuple((name, dtypes[name]) for name in reads), is_amount=is_amount), reads
        except ArgumentError as error:
            raise ArgumentError(f'In {role.option} "{shortened(role.name)}", {error}') from None

    def _converted(self, stored: pl.LazyFrame, reads: Mapping[str, Read]) -> pl.LazyFrame:
        return stored.with_columns(
            self.convert(pl.col(f"\0{a}"), *read).alias(a) for a, read in reads.items()
        )

    def _types(self, reads: Mapping[str, Read]) -> pl.Schema:
        stored = self.stored({f"\0{alias}": read for alias, read in reads.items()})
        return self._converted(stored, reads).collect_schema()

    def select(self, request: Request) -> pl.LazyFrame:
        """The requested rows and roles."""
        condition, tested = (None, {}) if request.where is None else self._fit(request.where)
        fits = {alias: self._fit(role) for alias, role in request.roles.items()}
        reads = {
            alias: read for _, own in fits.values() for alias, read in own.items() if alias not in tested
        }
        frame = self.stored({f"\0{alias}": read for alias, read in (tested | reads).items()})
        if condition is not None:  # First, so that --where can leave out a row that cannot be read.
            frame = self._converted(frame, tested).filter(condition)
        frame = self._converted(frame, reads).with_columns(expr.alias(a) for a, (expr, _) in fits.items())
        frame = frame.select(list(fits))
        for alias, role in request.roles.items():
            for step in _last_steps(role):
                frame = frame.rename({alias: "_"}).with_columns(_=step).rename({"_": alias})
        return frame

    def formula(self, role: Role) -> Formula:
        """The role as `select` computes it. There are no steps for a column that is used as it is stored."""
        expr, reads = self._fit(role)
        converted = [self.convert(column(read.name), *read).alias(alias) for alias, read in reads.items()]
        names, last = list(dict.fromkeys(read.name for read in reads.values())), _last_steps(role)
        if (
            isinstance(role.source, str)
            and not last
            and converted[0].meta.is_column_selection(allow_aliasing=True)
        ):
            return Formula(names, [])
        return Formula(names, [converted, *([step.alias("_")] for step in (expr, *last))])

    def stored_beside(self, reads: Mapping[str, Read], role: Role, alias: str) -> pl.LazyFrame:
        """Columns as they are stored, and one role in its final form."""
        expr, own = self._fit(role)
        frame = self.stored({**{f"\0{name}": read for name, read in own.items()}, **reads})
        return self._converted(frame, own).select(*map(column, reads), expr.alias(alias))

    def is_row_by_row(self, role: Role) -> bool:
        """Whether each row's value of the role depends on that row alone."""
        expr, reads = self._fit(role)
        return is_row_by_row(expr, self._types(reads))

    def partition_matches(self, where: Role | None) -> bool | None:
        """Whether all rows meet the condition, or none. None unless the hive keys alone tell."""
        if where is None or self.hive.is_empty():
            return True if where is None else None
        found = self.files_matching(where)
        return found[0] if found.n_unique() == 1 else None

    def files_matching(self, where: Role) -> pl.Series:
        """For each row of hive keys: whether all of its file's rows meet the condition, or none; or null."""
        assert isinstance(where.source, Term)
        found = pl.repeat(True, self.hive.height, eager=True)
        for term in by_columns(where.source):
            test, reads = self._fit(replace(where, source=term))
            holds = pl.Series([None], dtype=pl.Boolean)
            if reads and all(read.name in self.hive for read in reads.values()):
                keys = self.hive.select(self.convert(column(r.name), *r).alias(a) for a, r in reads.items())
                if is_row_by_row(test, keys.schema):
                    holds = keys.select(test).to_series().fill_null(False)
            found &= holds
        return found

    def dtype(self, role: Role) -> pl.DataType:
        """The type in which the role is read. Reads no rows, except to word a refusal."""
        try:
            dtype = self.select(Request({"role": role})).collect_schema()["role"]
        except pl.exceptions.PolarsError as error:
            raise ArgumentError(
                f'{role.option} "{role.name}" does not fit {self.name}: {first_line(error)}.'
            ) from None
        if role.option == "--time" and isinstance(role.source, str) and dtype.is_numeric():
            raise ArgumentError(self.text_format(self.actual(role.source, role)).numbers_as_time())
        return dtype

    def bounds(self, role: Role) -> tuple[pl.Series, pl.Series] | None:
        """The role's least and greatest value in each stretch of the rows, if the format records them."""
        return None

    def with_keys(self, keys: pl.DataFrame, dtypes: Mapping[str, pl.DataType]) -> "Part":
        """The part with its hive keys as columns. A column in a file comes before a key of the same name."""
        hive = pl.DataFrame([key for key in keys if not namesakes(self.schema, key.name)])
        return replace(
            self, schema=pl.Schema({**self.schema, **{n: dtypes[n] for n in hive.columns}}), hive=hive
        )

    def apart(self) -> list["Part"]:
        """A part for each file."""
        if not self.members:
            return [self]
        return [
            m.open().with_keys(self.hive.slice(k, 1), self.schema)
            for k, m in enumerate(self.members)
            if m.rows
        ]

    def pieces(self, rows: int) -> list["Part"]:
        """This part in pieces of about so many rows, if its format lets them be read apart."""
        return [self]

    def chunks(self, request: Request) -> Iterator[Chunk]:
        """The requested rows and roles in order, a bounded number at a time."""
        if self.partition_matches(request.where) is False:
            return
        for rows in batches(self.select(request.uncut), request.rows_in(1)):
            yield Chunk(rows.height, partial(as_arrays, rows, request.roles))

    def reading(self) -> AbstractContextManager[None]:
        """Turn a reader's failure into an error that names this part."""
        return reading(self.name, self.cause)

    def cause(self, error: BaseException) -> str:
        """What a reader's failure means."""
        return BEYOND_INT64.rstrip(".") if "from `i128` to `i64`" in str(error) else first_line(error)


def _last_steps(role: Role) -> list[pl.Expr]:
    """What follows the role's own expression, over the column `_`."""
    value, then, steps = pl.col("_"), role.then, []
    if role.kind == "time" and not isinstance(role.source, str):
        steps.append(value.map_batches(in_calendar, pl.self_dtype(), is_elementwise=True))
    if isinstance(then, Bands | Periods):
        then = value.map_batches(partial(_cut, then), then.dtype, is_elementwise=True)
    return steps if then is None else [*steps, then]


def _cut(cut: Bands | Periods, values: pl.Series) -> pl.Series:
    return decoded(cut(values))


def as_arrays(rows: pl.DataFrame, roles: Mapping[str, Role]) -> dict[str, pa.Array]:
    """The `uncut` roles of some rows, as a chunk holds them."""
    return {alias: as_array(rows[alias], role) for alias, role in roles.items()}


def as_array(values: pl.Series, role: Role) -> pa.Array:
    """The values of the `uncut` role, as a chunk holds them."""
    if isinstance(role.then, Bands | Periods):
        return role.then(values)
    if role.kind == "number":
        is_odd = values.dtype.is_decimal() or values.dtype == pl.Null
        return (values.cast(pl.Float64) if is_odd else values).to_arrow()
    if values.dtype in (pl.String, pl.Null) and not is_mostly_distinct(values):
        values = values.cast(pl.Categorical(pl.Categories.random()))
    return values.to_arrow()


@dataclass(frozen=True, eq=False)
class FramePart(Part):
    """A frame in memory, or a query of the user's own."""

    frame: pl.LazyFrame

    def scan(self) -> pl.LazyFrame:
        return self.frame


@dataclass(frozen=True, eq=False)
class _Together(Part):
    """Several parts as one, in common types. Each converts its own columns first."""

    parts: tuple[Part, ...]

    def typed(self) -> pl.LazyFrame:
        frames = []
        for part in self.parts:
            names = {find_column(part.schema, name): name for name in self.schema}
            frames.append(part.typed().rename({own: names.get(own, own) for own in part.schema}))
        return pl.concat(frames, how="diagonal_relaxed")

    def scan(self) -> pl.LazyFrame:
        return self.typed()

    def convert(self, stored: pl.Expr, name: str, kind: Kind) -> pl.Expr:
        return stored

    def stored(self, reads: Mapping[str, Read]) -> pl.LazyFrame:
        roles = {f"read{k}": Role.of(read) for k, read in enumerate(reads.values())}
        frame = pl.concat([part.select(Request(roles)) for part in self.parts], how="vertical_relaxed")
        return frame.rename(dict(zip(roles, reads, strict=True)))


@dataclass(frozen=True)
class Table:
    """Everything that was given as the source."""

    name: str
    parts: tuple[Part, ...]
    listings: tuple[Listing, ...] = ()  # Of the source, and of the labels that were joined to it.

    @property
    def files(self) -> list[str]:
        """The path of every file behind it, with those that have no rows or only labels."""
        return [str(file.path) for found in self.listings for file in found.files]

    def changed(self) -> str | None:
        """The name of a file that has been rewritten, replaced, removed or added since it was opened."""
        return next(filter(None, (found.changed() for found in self.listings)), None)

    def unbundled(self, message: str) -> "Table | None":
        """The table with the bundles that a message names taken apart. None if it names none."""
        named = [part for part in self.parts if part.members and part.name in message]
        parts = (each for part in self.parts for each in (part.apart() if part in named else [part]))
        return replace(self, parts=tuple(parts)) if named else None

    def has(self, name: str) -> bool:
        """Whether any part has this column."""
        return any(namesakes(part.schema, name) for part in self.one_per_schema)

    @cached_property
    def one_per_schema(self) -> list[Part]:
        """One part of each format and schema, which is enough to check columns and types."""
        return list({p.signature(): p for p in reversed(self.parts)}.values())[::-1]

    def whole(self) -> Part:
        """All parts as one, in common types."""
        if len(self.parts) == 1:
            return self.parts[0]
        dtypes: dict[str, pl.DataType] = {}
        for part in self.one_per_schema:
            for name, dtype in part.schema.items():
                # A name in another case is the same column, unless this part has both.
                known = find_column(dtypes, name)
                dtypes.setdefault(name if known is None or known in part.schema else known, dtype)
        return _Together(self.name, pl.Schema(dtypes), None, self.parts)

    def is_row_by_row(self, request: Request) -> bool:
        """False where an expression such as `p / max(p)` has to see all rows together."""
        return all(self.parts[0].is_row_by_row(role) for role, _ in request.expressions())

    def parts_for(self, request: Request) -> tuple[Part, ...]:
        """The parts to read one by one."""
        return self.parts if self.is_row_by_row(request) else (self.whole(),)


def chunks_of(table: Table, roles: dict[str, Role], where: Role | None) -> Iterator[dict[str, pl.Series]]:
    """The values of these roles, for a look at the table before any pass."""
    request = Request(roles, where, Quiet(), width=len(roles))
    for part in table.parts_for(request):
        with part.reading():
            loaded = (chunk.load() for chunk in part.chunks(request) if chunk.rows)
            yield from ({name: decoded(values) for name, values in own.items()} for own in loaded if own)
