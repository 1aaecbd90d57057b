"""The keys that split rows into segments: columns, periods of time, and bands of a number."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl

from cutline.errors import ArgumentError
from cutline.expressions import Column, Columns, as_list, split_commas
from cutline.inputs.options import Bands
from cutline.inputs.roles import bind_role
from cutline.policies.grids import Quantiles, parse_grid
from cutline.sources import cuts
from cutline.sources.parts import Role, Table
from cutline.spelling import spell
from cutline.wording import exact

MAX_BANDS = 1_000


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


def bind_columns(table: Table, asked: Columns | None, option: str) -> list[Role]:
    """Keys given one by one or with commas between them."""
    pieces = (
        piece
        for item in as_list(asked)
        for piece in (split_commas(item) if isinstance(item, str) and not table.has(item) else [item])
    )
    return [bind_role(table, piece, option, "key") for piece in pieces]


def plain_key(table: Table, role: Role, name: str | None = None) -> Key:
    """A key in a type that holds the values of every part."""
    dtypes = list(dict.fromkeys(part.dtype(role) for part in table.one_per_schema))
    dtypes = [dtype for dtype in dtypes if dtype != pl.Null] or [pl.String()]
    if len(dtypes) > 1 and all(dtype.is_numeric() for dtype in dtypes):
        empty = [pl.DataFrame(schema={"key": dtype}) for dtype in dtypes]
        dtypes = pl.concat(empty, how="vertical_relaxed").dtypes
    same = len(dtypes) == 1 and dtypes[0] != pl.Categorical
    return Key(name or role.name, dtypes[0] if same else pl.String(), role)


def period_key(table: Table, time: Column, every: str) -> Key:
    """The start of each row's period."""
    if not re.fullmatch(r"[1-9]\d{0,3}(m|h|d|w|mo|q|y)", every):
        raise ArgumentError(f'--every is a length of time such as 1h, 1d, 1w, 1mo, 1q or 1y, not "{every}".')
    role = bind_role(table, time, "--time", "time")
    dtypes = {part.dtype(role) for part in table.one_per_schema}
    zones = {getattr(dtype, "time_zone", None) for dtype in dtypes}
    if not all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes) or len(zones) > 1:
        raise ArgumentError(
            f'--time "{role.name}" must hold dates, or datetimes of one time zone, but is '
            f'{" and ".join(sorted(map(str, dtypes)))}. Convert it, as in --time "CAST({role.name} AS DATE)".'
        )
    within_day = every[-1] in "mh"
    if within_day and pl.Date() in dtypes:
        raise ArgumentError(
            f'--time "{role.name}" holds dates, which --every {every} cannot split. A month is 1mo.'
        )
    dtype = pl.Datetime("us", zones.pop()) if within_day else pl.Date()
    return Key(role.name, dtype, replace(role, then=cuts.Periods(every, dtype)), every=every)


def band_keys(table: Table, bands: Bands) -> list[Key]:
    """Numeric columns cut at `quantiles:N` or at given edges."""
    if not isinstance(bands, Mapping):
        pairs = [text.rpartition("=") for text in ([bands] if isinstance(bands, str) else bands)]
        if not all(name for name, _, _ in pairs):
            raise ArgumentError("--bands takes COLUMN=EDGES, as in amount=10,100 or amount=quantiles:4.")
        bands = {name.strip(): spec for name, _, spec in pairs}
        if len(bands) < len(pairs):
            raise ArgumentError("--bands cuts one column twice. Give all its edges at once: amount=10,100.")
    keys = []
    for name, spec in bands.items():
        role, edges = bind_role(table, name, "--bands", "number"), parse_grid(spec, "--bands")
        if isinstance(edges, str):
            raise ArgumentError(f'--bands takes edges or quantiles:N for "{name}", not "{spec}".')
        if (edges.count if isinstance(edges, Quantiles) else len(edges) - 1) > MAX_BANDS:
            raise ArgumentError(f'--bands cuts "{name}" into more than the limit of {MAX_BANDS:,} bands.')
        if isinstance(edges, Quantiles):
            keys.append(Key(role.name, pl.String(), role, edges.count))
        else:
            keys.append(banded(role, edges))
    return keys


def band_names(edges: Sequence[float]) -> list[str]:
    """Names are numbered, so that they keep their order in any tool that sorts text."""
    ends = [exact(edge) for edge in edges]
    inner = [f"{low} to <{high}" for low, high in pairwise(ends)]
    ranges = [f"<{ends[0]}", *inner, f"{ends[-1]}+"] if ends else ["all"]
    width = len(str(len(ranges)))
    return [f"{number:0{width}}: {text}" for number, text in enumerate(ranges, 1)]


def banded(role: Role, edges: tuple[float, ...]) -> Key:
    """A number cut at these edges. A band holds its lower one."""
    cut = cuts.Bands(edges, tuple(band_names(edges)))
    return Key(role.name, cut.dtype, replace(role, then=cut), edges=edges)
