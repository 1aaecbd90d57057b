"""Stored counts: their columns, and the description that each table of them carries in one of its rows."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from decimal import Decimal
from functools import cache, cached_property
from itertools import accumulate, pairwise
from pathlib import PurePath
from typing import Any, Literal

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, CLASS, MARKER, NO_LABEL_COLUMN, PREDICTED
from cutline.errors import ArgumentError, DataError, first_line, listing
from cutline.policies.grids import Thresholds, parse_grid
from cutline.sources.classes import Classes
from cutline.sources.parts import Part, Request, Role, Table
from cutline.stored.recounts import Counted, recounts, sharing_periods

FORMAT, CLASS_FORMAT = 1, 2  # For two classes, and for many.
LEFT_OUT = "missing score, weight or cost"  # The problem of rows that were dropped with their label.
NO_SCORE_PROBLEM = "missing score"
STORED = "sum_"  # Before the name of each summand.
_WITHIN = {
    "1m": ("m", "h", "d", "w", "mo", "q", "y"),
    "1h": ("h", "d", "w", "mo", "q", "y"),
    "1d": ("d", "w", "mo", "q", "y"),
    "1w": ("w",),
    "1mo": ("mo", "q", "y"),
    "1q": ("q", "y"),
    "1y": ("y",),
}
MEASURED = ("score", "squared_error", "log_error")
CELL_COLUMNS = {"label": pl.String, "positive": pl.Boolean, "bin": pl.Int32, "problem": pl.String}
# For many classes. A row with a `class` is a bin of that class against the rest. One without is cases with
# the same `actual` and `predicted` class, and its `bin` is how many classes rank above the actual one.
CLASS_COLUMNS = dict.fromkeys((CLASS, ACTUAL, PREDICTED), pl.String) | {
    name: dtype for name, dtype in CELL_COLUMNS.items() if name != "label"
}
_WHERE_GIVEN = ("top_class", "prevalence", "recalibration", "review_price")  # Else these are not written.
UNNORMALIZED = "unnormalized"  # The cases whose scores do not add up to 1.


@cache
def default_grid() -> tuple[float, ...]:
    """Every 0.001, and three significant digits from 1e-8 to 0.1 of either end. Part of the format."""
    tail = {Decimal(digits).scaleb(-power) for power in range(4, 11) for digits in range(100, 1000)}
    points = tail | {1 - point for point in tail} | {Decimal(k).scaleb(-3) for k in range(1001)}
    return tuple(sorted(map(float, points)))


@dataclass(frozen=True)
class Origin:
    """A file or table that was counted."""

    name: str  # A file's name with its hive keys, which survives a move; or a table's name.
    path: str
    fingerprint: str
    where: str | None


@dataclass(frozen=True)
class Description:
    """How some counts were made. `columns` maps options such as `label` or `cost_fn` to what they named."""

    thresholds: Sequence[float] | None  # None for the default grid.
    rule: Literal["gt", "ge"]
    score_type: str
    positive: str | None
    keys: Sequence[str]
    cuts: dict[str, str]  # For a key that is periods, their length; for one that is bands, their edges.
    columns: dict[str, list[str]]
    prices: dict[str, float]
    missing: Literal["error", "drop"]
    sources: Sequence[Origin]
    classes: Sequence[str] | None = None  # This and the next are written only in `CLASS_FORMAT`.
    multilabel: bool = False
    top_class: bool = False
    prevalence: float | None = None  # It is in the weights.
    recalibration: str | None = None  # The fingerprint of the one that the scores went through.
    review_price: float | None = None
    doubts: tuple[str, ...] = field(default=(), compare=False)  # Raised by merging; never written.

    @cached_property
    def grid(self) -> tuple[float, ...]:
        """The thresholds at which the counts are exact."""
        return (-math.inf, *(default_grid() if self.thresholds is None else self.thresholds), math.inf)

    @property
    def is_weighted(self) -> bool:
        return "weight" in self.columns or self.prevalence is not None

    @property
    def sums(self) -> tuple[str, ...]:
        """The summands that are kept, each in a column `sum_NAME`."""
        weights = ("weight", "weight_squared") if self.is_weighted else ()
        costs = ("cost_flagged", "cost_passed") if any(n.startswith("cost_") for n in self.columns) else ()
        return ("rows", "improbable", *weights, *MEASURED, *costs)

    @property
    def is_matrix(self) -> bool:
        """Whether the counts are of hard predictions among many classes, and so hold no rows by class."""
        return bool(self.classes) and "predicted" in self.columns and not self.multilabel

    @property
    def has_label_column(self) -> bool:
        return self.columns["label"] != [NO_LABEL_COLUMN]

    @property
    def period(self) -> str | None:
        """The key of `--time`."""
        return next((key for key, cut in self.cuts.items() if cut[-1:].isalpha()), None)

    def nests(self, key: str, every: str) -> bool:
        """Whether each of the key's stored periods lies within one period of this length."""
        own, unit = self.cuts.get(key, every), every.lstrip("0123456789")
        return own == every or unit in _WITHIN.get(own, ())

    def text(self, lines: object) -> str:
        """As JSON, with the number of other rows in the table."""
        unwritten = ("doubts", *(() if self.classes else ("classes", "multilabel")))
        fields = {
            name: value
            for name, value in asdict(self).items()
            if name not in unwritten and not (name in _WHERE_GIVEN and value is getattr(Description, name))
        }
        format = CLASS_FORMAT if self.classes else FORMAT
        return json.dumps({"format": format, "lines": lines, **fields}, ensure_ascii=False)

    def agreed(self) -> dict[str, object]:
        """What tables must share if they are to add up."""
        grid = self.thresholds
        kind = "multilabel" if self.multilabel else "many classes" if self.classes else "two classes"
        return {
            "labels": "the top class" if self.top_class else kind,
            "recalibration": self.recalibration or "none",
            "prevalence": self.prevalence or "as sampled",
            # The matrix of hard predictions is whole without the classes that did not occur.
            "classes": () if self.is_matrix else tuple(sorted(self.classes or ())),
            "grid": "default" if grid is None else tuple(grid),
            "rule": self.rule,
            "score type": self.score_type,
            "positive class": Classes(self.positive).positive,
            "keys": tuple(sorted(self.keys)),
            "periods or bands": tuple(sorted(f"{key} by {cut}" for key, cut in self.cuts.items())),
            "weights": self.is_weighted,
            "hard predictions": "predicted" in self.columns,
            "costs": tuple(
                sorted(
                    [
                        *self.prices.items(),
                        *([] if self.review_price is None else [("review", self.review_price)]),
                        *((n, v[0]) for n, v in self.columns.items() if n.startswith("cost_")),
                    ],
                    key=str,
                )
            ),
        }


def describe(table: Table) -> Description:
    """The one description of all the counts in a table. Refuses counts that do not add up."""
    if not (described := list(_descriptions(table))):
        raise DataError(f"{table.name} has no rows.")
    found = [(counted.name, description) for counted, description in described]
    # Counts of rows with no label column go with any label.
    first_name, first = next((each for each in found if each[1].has_label_column), found[0])
    for name, other in found:
        own = other if other.has_label_column else replace(other, positive=first.positive)
        for (what, ours), theirs in zip(first.agreed().items(), own.agreed().values(), strict=True):
            if ours != theirs:
                shown = (f"({listing(v, 6)})" if isinstance(v, tuple) else v for v in (ours, theirs))
                raise DataError(
                    f"{first_name} and {name} disagree in their {what}: {listing(shown)}. "
                    "Count them again with the same options."
                )
    tables = [counted for counted, _ in described]
    doubts = [each for own in sharing_periods(tables) for each in _overlaps([found[k] for k in own])]
    doubts += [*(() if first.classes else recounts(tables)), *_renamings(first_name, first, found)]
    return replace(
        first,
        classes=list(dict.fromkeys(name for _, d in found for name in d.classes or ())) or None,
        missing="drop" if any(d.missing == "drop" for _, d in found) else "error",
        sources=[source for _, description in found for source in description.sources],
        doubts=tuple(dict(doubts).values()),
    )


def _descriptions(table: Table) -> Iterator[tuple[Counted, Description]]:
    """Each with its table. Spark spreads one table over a folder, so rows are checked by folder."""
    folders: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    for part in table.parts:
        found, promised, rows = _read(part)
        folders[str(PurePath(part.name).parent)].append((part.name, promised, rows))
        for span, own in found:
            versions = frozenset(((s.path, s.where), s.fingerprint) for s in own.sources if s.path)
            yield Counted(part.name, part, span, own.keys, own.period, versions), own
    for files in folders.values():
        promised, rows = sum(file[1] for file in files), sum(file[2] for file in files)
        if promised != rows:
            names = listing((name for name, own, held in files if own != held), 3)
            size = (
                f"has {rows:,} of its {promised:,} rows"
                if rows < promised
                else "lacks the row that describes it"
            )
            raise DataError(f"{names} is not a whole table of counts: it {size}. Export or count it again.")


def _read(part: Part) -> tuple[list[tuple[slice | None, Description]], int, int]:
    """A file's descriptions, each with its rows; the rows that they promise; and the rows that it has."""
    if MARKER not in part.schema:
        raise DataError(f"{part.name} holds no stored counts, but other sources do. Count it first.")
    with part.reading():
        roles = {name: Role("SOURCE", name, name, "key") for name in (MARKER, "sum_rows")}
        marks, rows = part.select(Request(roles)).collect().cast(pl.String)
    try:
        records: list[dict[str, Any]] = [json.loads(text) for text in marks.drop_nulls()]
        newer = [record["format"] for record in records if record["format"] not in (FORMAT, CLASS_FORMAT)]
        if not newer:
            lines = [int(record.pop("lines")) for record in records]
            found = zip(_spans(marks, lines), map(_description, records), strict=True)
            return list(found), sum(lines), rows.count()
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f'The "{MARKER}" column of {part.name} is damaged: {first_line(error)}.') from None
    raise DataError(f"{part.name} has counts of format {newer[0]}. Upgrade Cutline to read them.")


def _spans(marks: pl.Series, lines: list[int]) -> Sequence[slice | None]:
    """Each table's rows, if the tables stand whole and end to end."""
    spans = [slice(*ends) for ends in pairwise([0, *accumulate(size + 1 for size in lines)])]
    places = marks.is_not_null().arg_true()
    is_in_order = all(span.start <= at < span.stop for span, at in zip(spans, places, strict=True))
    return spans if is_in_order and sum(lines) + len(lines) == len(marks) else [None] * len(lines)


def _description(record: dict[str, Any]) -> Description:
    del record["format"]
    record["sources"] = [Origin(**source) for source in record["sources"]]
    return Description(**record)


def _renamings(
    first_name: str, first: Description, others: list[tuple[str, Description]]
) -> Iterator[tuple[str, str]]:
    """A column may just have been renamed, or be another one. Where there are models, scores may differ."""
    for name, other in others:
        for option in first.columns.keys() - ({"score"} if "model" in first.keys else set()):
            ours, theirs = (listing(side.columns.get(option, [])) for side in (first, other))
            if ours != theirs and (option != "label" or other.has_label_column):
                yield (
                    option,
                    f'{first_name} counts --{option} "{ours}", and {name} "{theirs}". They are added up.',
                )


def _overlaps(found: list[tuple[str, Description]]) -> Iterator[tuple[str, str]]:
    """Refuses rows that are surely counted twice. Gives a kind of doubt and a sentence for the rest."""
    seen: dict[tuple[str, ...], dict[str | None, tuple[str, Description]]] = defaultdict(dict)
    for name, description in found:
        for source in description.sources:
            same = seen["same", source.name, source.fingerprint]
            marks = {
                "under different --where conditions": same,
                "before and after it changed": seen["path", source.path],
                "and a copy of it": seen["content", source.fingerprint] if source.fingerprint else {},
            }
            earlier = {where: other for where, (other, owner) in same.items() if owner is not description}
            if twice := [earlier[w] for w in earlier if None in (w, source.where) or w == source.where]:
                raise DataError(
                    f"{twice[0]} and {name} both count {source.path or source.name}. Leave one out."
                )
            for kind, holders in marks.items():
                other, owner = next(iter(holders.values()), (name, description))
                if owner is not description and source.path:
                    yield kind, f"{other} and {name} count {source.path} {kind}. Rows in both count twice."
                    break
            for holders in marks.values():
                holders.setdefault(source.where, (name, description))


def fixed_grid(thresholds: Thresholds | None) -> list[float] | None:
    """The finite thresholds, or None for the default grid. The infinite ones are always added."""
    if thresholds is None:
        return None
    if not isinstance(grid := parse_grid(thresholds), tuple):
        raise ArgumentError(
            f"--thresholds {thresholds} depends on the rows, so such counts would not merge. Give numbers or "
            "a range such as -5:5:0.01, or leave it out for the default grid."
        )
    return [threshold for threshold in grid if np.isfinite(threshold)]


def columns_of(description: Description) -> dict[str, Any]:
    """The columns after the keys."""
    sums = {STORED + n: pl.Int64 if n in ("rows", "improbable") else pl.Float64 for n in description.sums}
    if description.classes:
        return {**CLASS_COLUMNS, **sums, STORED + UNNORMALIZED: pl.Int64, MARKER: pl.String}
    return {**CELL_COLUMNS, **sums, MARKER: pl.String}
