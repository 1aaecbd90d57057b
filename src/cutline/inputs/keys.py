"""The keys that split rows into segments: columns, periods of time, and bands of a number."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import pairwise

import polars as pl

from cutline.errors import ArgumentError
from cutline.expressions import Columns
from cutline.expressions.arithmetic import on_rows
from cutline.expressions.terms import Term
from cutline.inputs.options import Bands
from cutline.inputs.roles import bind_role, split_columns
from cutline.policies.grids import Quantiles, parse_grid
from cutline.sources.arrays import Bands as BandCut
from cutline.sources.arrays import Periods
from cutline.sources.parts import Table, chunks_of
from cutline.sources.roles import Role
from cutline.spelling import spell, spell_quoted
from cutline.wording import exact

MAX_BANDS = 1_000
ALL_TIME = "all"  # As `--every`: the time dates the rows, and does not split them.
_LENGTH = re.compile(r"(?P<count>0|[1-9]\d{0,3})(?P<unit>m|h|d|w|mo|q|y)")
BAND_NAME = r"^\d+: (<\S+|\S+ to <\S+|\S+\+|all)$"  # What `band_names` are like.


@dataclass(frozen=True, eq=False)
class Key:
    """One column of a result's groups."""

    name: str
    dtype: pl.DataType
    role: Role | None  # None for the model of a wide table, which no column holds.
    quantiles: int | None = None  # Bands whose edges are not known until the rows are read.
    edges: tuple[float, ...] | None = None  # Where the values are bands.
    every: str | None = None  # Where the values are periods.


@dataclass(frozen=True)
class Keys:
    """How rows are grouped: by model, then by the segments, then by class."""

    model: Key | None = None
    segments: tuple[Key, ...] = ()
    class_key: Key | None = None  # Where each of many classes is set against the rest.
    totals: bool = False  # Whether a result also has the totals over its segments.
    hidden: tuple[Key, ...] = ()  # Those that the thresholds depend on, and that a result does not have.

    def __iter__(self) -> Iterator[Key]:
        return filter(None, (self.model, *self.segments, self.class_key))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        return [key.name for key in self]

    @property
    def per_class(self) -> bool:
        return self.class_key is not None

    @property
    def period(self) -> Key | None:
        """The key of `--time`."""
        return next((key for key in self.segments if key.every is not None), None)

    @property
    def model_names(self) -> list[str]:
        """The name of the models' key, if there is one."""
        return [self.model.name] if self.model else []

    def by(self, names: Collection[str], *, totals: bool = False) -> "Keys":
        """With only these of the segments. The model and the class stay."""
        return replace(self, segments=tuple(key for key in self.segments if key.name in names), totals=totals)

    @property
    def groupings(self) -> list[list[str]]:
        """The segment keys of each part of a result: all, and under `totals` each alone and then none."""
        names = [key.name for key in self.segments]
        if not self.totals:
            return [names]
        alone = [[name] for name in names] if len(names) > 1 else []
        return [names, *alone, []]

    def total_over(self, kept: Collection[str]) -> str | None:
        """What marks the rows that have only these of the segment keys."""
        return ", ".join(key.name for key in self.segments if key.name not in kept) or None

    def needs_models(self, what: str) -> None:
        if self.model is None:
            raise ArgumentError(
                f"{what} needs several models: name {spell('--model')}, or give {spell('--score')} for each."
            )


def bind_columns(table: Table, columns: Columns | None, option: str) -> list[Role]:
    """Keys given one by one or with commas between them."""
    return [bind_role(table, column, option, "key") for column in split_columns(table, columns)]


def outside_key(condition: Role, name: str) -> Key:
    """Whether a row fails the condition. Where that is null, it does."""
    return Key(name, pl.Boolean(), replace(condition, then=~pl.col("_").fill_null(False)))


def plain_key(table: Table, role: Role, name: str | None = None) -> Key:
    """A key in a type that holds the values of every part."""
    dtypes = list(dict.fromkeys(part.dtype(role) for part in table.one_per_schema))
    dtypes = [dtype for dtype in dtypes if dtype != pl.Null]
    if len(dtypes) > 1 and all(dtype.is_numeric() for dtype in dtypes):
        empty = [pl.DataFrame(schema={"key": dtype}) for dtype in dtypes]
        dtypes = pl.concat(empty, how="vertical_relaxed").dtypes
    has_one_type = len(dtypes) == 1 and dtypes[0] != pl.Categorical
    return Key(name or role.name, dtypes[0] if has_one_type else pl.String(), role)


# Bands


def band_keys(table: Table, bands: Bands) -> list[Key]:
    """Numeric columns cut at `quantiles:N` or at given edges."""
    option = spell("--bands")
    keys = []
    for name, spec in _bands_by_column(bands).items():
        role = bind_role(table, name, "--bands", "number")
        edges = parse_grid(spec, "--bands")
        if isinstance(edges, str):
            raise ArgumentError(f'{option} takes edges or quantiles:N for "{name}", not "{spec}".')
        band_count = edges.count if isinstance(edges, Quantiles) else len(edges) - 1
        if band_count > MAX_BANDS:
            raise ArgumentError(f'{option} cuts "{name}" into more than the limit of {MAX_BANDS:,} bands.')
        if isinstance(edges, Quantiles):
            keys.append(Key(role.name, pl.String(), role, edges.count))
        else:
            keys.append(banded(role, edges))
    return keys


def _bands_by_column(bands: Bands) -> Mapping[str, str | Sequence[float]]:
    if isinstance(bands, Mapping):
        return bands
    option = spell("--bands")
    by_column = {}
    for text in [bands] if isinstance(bands, str) else bands:
        name, _, spec = text.rpartition("=")
        if not name:
            raise ArgumentError(f"{option} takes COLUMN=EDGES, as in amount=10,100 or amount=quantiles:4.")
        if name.strip() in by_column:
            raise ArgumentError(f"{option} cuts one column twice. Give all its edges at once: amount=10,100.")
        by_column[name.strip()] = spec
    return by_column


def band_names(edges: Sequence[float]) -> list[str]:
    """Names are numbered, so that they keep their order in any tool that sorts text."""
    ends = [exact(edge) for edge in edges]
    inner = [f"{low} to <{high}" for low, high in pairwise(ends)]
    ranges = [f"<{ends[0]}", *inner, f"{ends[-1]}+"] if ends else ["all"]
    width = len(str(len(ranges)))
    return [f"{number:0{width}}: {text}" for number, text in enumerate(ranges, 1)]


def banded(role: Role, edges: tuple[float, ...]) -> Key:
    """A number cut at these edges. A band holds its lower one."""
    cut = BandCut(edges, tuple(band_names(edges)))
    return Key(role.name, cut.dtype, replace(role, then=cut), edges=edges)


# Periods


def period_key(table: Table, role: Role, every: str, zone: str | None = None) -> Key:
    """The start of each row's period. Times that have a zone are first taken to any other `zone`."""
    check_length(every, "--every")
    dtypes, own_zone = time_types(table, role)
    if is_within_day(every) and pl.Date() in dtypes:
        raise ArgumentError(
            f"{spell_quoted('--time', role.name)} holds dates, which {spell('--every', every)} cannot split. "
            "A month is 1mo."
        )
    zone = own_zone and zone
    dtype = pl.Datetime("us", zone or own_zone) if is_within_day(every) else pl.Date()
    return Key(role.name, dtype, replace(role, then=Periods(every, dtype, zone)), every=every)


def check_length(length: object, flag: str, least: int = 1) -> None:
    """Refuse what is no length of time."""
    match = _LENGTH.fullmatch(length) if isinstance(length, str) else None
    if match is None or int(match["count"]) < least:
        raise ArgumentError(
            f'{spell(flag)} is a length of time such as 1h, 1d, 1w, 1mo, 1q or 1y, not "{length}".'
        )


def length_parts(length: str) -> tuple[int, str]:
    """The number and the unit of a length of time."""
    match = _LENGTH.fullmatch(length)
    assert match is not None
    return int(match["count"]), match["unit"]


def time_types(table: Table, role: Role) -> tuple[set[pl.DataType], str | None]:
    """The types that the table's parts give the times, and their one zone."""
    option = spell_quoted("--time", role.name)
    dtypes = {part.dtype(role) for part in table.one_per_schema}
    zones = {getattr(dtype, "time_zone", None) for dtype in dtypes}
    if not all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes) or len(zones) > 1:
        types = " and ".join(sorted(map(str, dtypes)))
        raise ArgumentError(
            f"{option} must hold dates, or datetimes of one time zone, but is {types}. "
            f"Convert it, as in {spell_quoted('--time', f'CAST({role.name} AS DATE)')}."
        )
    return dtypes, zones.pop()


def is_within_day(every: str) -> bool:
    """Whether a period is given in minutes or hours."""
    return every[-1] in "mh"


def check_whole_periods(table: Table, role: Role, name: str, every: str) -> None:
    """Stored counts know a period only by its start, so an expression must not tell the times in it apart.

    `role` is an expression that reads the key `name`, whose periods are so long.
    """
    assert isinstance(role.source, Term)
    key = Role(role.option, name, name, "time")
    starts = [chunk[name].drop_nulls().unique() for chunk in chunks_of(table, {name: key}, None)]
    if not starts:
        return
    times = _times_within(pl.concat(starts).unique().sort(), every)
    for term in _terms_of_one_column(role.source, name):
        value = on_rows(term.renamed(lambda _: "time"), times.schema)
        split = times.filter(value.n_unique().over("start") > 1)
        if not split.is_empty():
            raise ArgumentError(
                f"{spell_quoted(role.option, role.name)} splits the period that starts at "
                f"{split['start'][0]}, which {table.name} counted as a whole with "
                f"{spell('--every', every)}. Compare with the start of a period by >= or <, or count by "
                "shorter periods."
            )


def _times_within(starts: pl.Series, every: str) -> pl.DataFrame:
    """Each `start` with every day of its period as `time`, or with its first and last moments."""
    start = pl.col("start")
    end = start.dt.offset_by(every)
    if is_within_day(every):
        times = pl.concat_list(start, end - timedelta(microseconds=1))
    else:
        times = pl.date_ranges(start.dt.date(), end.dt.date(), closed="left")
    return starts.to_frame("start").with_columns(time=times).explode("time")


def _terms_of_one_column(term: Term, name: str) -> Iterator[Term]:
    """The largest parts of the term that read this column and no other."""
    if term.columns == [name]:
        yield term
    elif name in term.columns:
        for operand in term.operands:
            yield from _terms_of_one_column(operand, name)
