"""`Settings`: all of a choice's rule but its thresholds, and the columns of text in which a choice holds it.

Each cell is plain text or JSON, and none of it is ever run as Python. Lists start with a bracket, so that no
spreadsheet takes them for numbers.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from cutline.columns import CELLS
from cutline.errors import ArgumentError, listing, shortened
from cutline.expressions.terms import column
from cutline.policies.policy import PERIOD_LENGTH, SCORE_COLUMN
from cutline.policies.recalibration import Recalibration, recalibration_cells, recalibration_in
from cutline.sources.results import exact_keys, type_from_json, type_to_json
from cutline.sources.roles import find_column

VERSION = "choice_format"  # The column that holds the format's number. The first releases wrote none.
FORMAT = 1
PREFIX = "rule_"  # Before the name of an option, it makes that of its column.
EXACT_KEYS = PREFIX + "exact_keys"
NOT_STORED = "(Polars expression) "  # Before the name of one. It has to be given again.

COSTS = tuple(f"cost_{cell}" for cell in (*CELLS, "review"))
_OPTIONS = (
    "label",
    "positive",
    "model",
    "predicted",
    "top_class",
    "one_hot",
    "tag_separator",
    *COSTS,
    "rank",
)
_OPTIONS_OF_QUEUE = ("review_top", "id")
_OTHERS = ("classes", "top_per", "time", "time_zone", "types", "exact_keys")
_KNOWN = re.compile(
    "|".join([*_OPTIONS, *_OPTIONS_OF_QUEUE, *_OTHERS, r"recalibration(_\d+)?", "(key|edges)_.*"]), re.DOTALL
)
_LONGEST_CELL = 32_000  # Excel cuts a cell off at 32,767 characters.
_EDGES = re.compile(r"(?:quantiles:(?P<quantiles>\d+))?\s*(?P<edges>\[.*\])", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class KeyRule:
    """How a key is made from the rows."""

    column: str  # A column or SQL, as `--by` takes it.
    edges: tuple[float, ...] | None = None
    quantiles: int | None = None  # If that is where the edges came from.
    every: str | None = None
    zone: str | None = None  # In which the periods start, if the times had one.


@dataclass(frozen=True, eq=False)
class Settings:
    """Columns are given as their options take them: by name, or in SQL."""

    scores: Mapping[str | None, str] = field(default_factory=dict)  # By model in a wide table, or under None.
    options: Mapping[str, str] = field(default_factory=dict)  # Those that take one value, such as `label`.
    keys: Mapping[str, KeyRule] = field(default_factory=dict)  # Of the segments.
    classes: Sequence[str] = ()  # Under `--top-class`. Otherwise each class has a row.
    top_per: Sequence[str] = ()
    recalibration: Recalibration | None = None
    scale: str | None = None  # Its fingerprint, which is all that stored counts know of it.
    types: Mapping[str, pl.DataType] = field(default_factory=dict)  # Of the columns that the rule reads.
    is_whole: bool = False  # False in a typed table, and in a choice of the first releases.

    def columns(self, keys: pl.DataFrame) -> pl.DataFrame:
        """The columns that hold these settings, for the rows of a choice that have these keys."""
        if None in self.scores:
            score = pl.lit(self.scores[None])
        else:
            score = pl.lit(keys["model"].cast(pl.String).replace_strict(self.scores, default=None))
        columns = {SCORE_COLUMN: score.cast(pl.String)}
        columns |= {name: pl.lit(text, pl.String) for name, text in self._constants().items()}
        if self.scale is not None:
            cells = recalibration_cells(self.recalibration, self.scale, keys, _LONGEST_CELL)
            for number, values in enumerate(cells, 1):
                columns[_recalibration_column(number)] = pl.lit(values) if keys.width else pl.lit(values[0])
        if keys.width:
            columns[EXACT_KEYS] = pl.lit(exact_keys(keys))
        columns[VERSION] = pl.lit(str(FORMAT))
        return pl.DataFrame(height=keys.height).with_columns(**columns)

    def _constants(self) -> dict[str, str]:
        cells = {PREFIX + name: text for name, text in self.options.items()}
        for name, key in self.keys.items():
            if key.column != name:
                cells[f"{PREFIX}key_{name}"] = key.column
            if key.edges is not None:
                origin = f"quantiles:{key.quantiles} " if key.quantiles else ""
                cells[f"{PREFIX}edges_{name}"] = origin + json.dumps(key.edges)
            if key.every is not None:
                cells[PREFIX + "time"] = name
                cells[PERIOD_LENGTH] = key.every
            if key.zone is not None:
                cells[PREFIX + "time_zone"] = key.zone
        for name, texts in (("classes", self.classes), ("top_per", self.top_per)):
            if texts:
                cells[PREFIX + name] = json.dumps(texts, ensure_ascii=False)
        types = {name: type_to_json(dtype) for name, dtype in self.types.items()}
        return cells | {PREFIX + "types": json.dumps(types, ensure_ascii=False)}


def is_setting(name: str) -> bool:
    """Whether a column after a choice's keys is one of those that hold its `Settings`."""
    return name.startswith(PREFIX) or name in (SCORE_COLUMN, PERIOD_LENGTH, VERSION)


def is_stored(text: str) -> bool:
    """Whether a setting holds its column or expression, and not only the name of a Polars one."""
    return not text.startswith(NOT_STORED.strip())


def _recalibration_column(number: int) -> str:
    return PREFIX + ("recalibration" if number == 1 else f"recalibration_{number}")


# Reading


@dataclass(frozen=True)
class _Cells:
    """The columns after a choice's keys."""

    table: pl.DataFrame
    origin: str

    def texts(self, name: str) -> pl.Series:
        """A column as text. Empty cells are null, and so are those of a column that is not there."""
        saved_name = find_column(self.table.schema, name)
        if saved_name is None:
            return pl.repeat(None, self.table.height, dtype=pl.String, eager=True)
        return self.table[saved_name].cast(pl.String).replace("", None)

    def one(self, name: str) -> str | None:
        """What the rows agree on. A row that was added by hand may leave it empty."""
        texts = self.texts(name).drop_nulls().unique(maintain_order=True)
        if len(texts) > 1:
            raise ArgumentError(
                f'{self.origin} must have one "{name}" in all its rows, but has: '
                f"{listing(map(shortened, texts), 3)}."
            )
        return texts[0] if len(texts) else None

    def json(self, name: str, default: Any) -> Any:
        text = self.one(name)
        value = default if text is None else json.loads(text)
        if not isinstance(value, type(default)):
            raise ValueError(f'"{name}" is not as choose wrote it')
        return value


def has_format(table: pl.DataFrame, origin: str) -> bool:
    """Whether the choice holds its whole rule. Refuses a format that this release does not know."""
    cells = _Cells(table, origin)
    versions = cells.texts(VERSION).drop_nulls().str.strip_chars().str.replace(r"[.,]0*$", "").unique()
    unknown = versions.filter(versions != str(FORMAT))
    if len(unknown):
        raise ArgumentError(f"{origin} is a choice of format {unknown[0]}. Upgrade Cutline to read it.")
    if versions.is_empty() and cells.one(PREFIX + "types") is not None:
        raise ArgumentError(f'{origin} has lost its column "{VERSION}". Put it back, or choose again.')
    return not versions.is_empty()


def read_settings(table: pl.DataFrame, keys: Sequence[str], origin: str) -> Settings:
    """The inverse of `Settings.columns`, from a choice without its totals."""
    cells = _Cells(table.select(column(name) for name in table.columns if name not in keys), origin)
    try:
        _check_columns(cells, len(keys))
        options = {}
        for name in (*_OPTIONS, *_OPTIONS_OF_QUEUE):
            if (text := cells.one(PREFIX + name)) is not None:
                is_number = name in (*COSTS, "review_top") and re.fullmatch(r"-?\d+,\d+(?:[eE].+)?", text)
                options[name] = text.replace(",", ".") if is_number else text
        is_wide = "model" in keys and "model" not in options and cells.one(PREFIX + "key_model") is None
        scale, recalibration = recalibration_in(_recalibration_texts(cells), origin)
        return Settings(
            scores=_scores(cells, table["model"] if is_wide else None),
            options=options,
            keys={name: _key_rule(cells, name) for name in keys},
            classes=[str(name) for name in cells.json(PREFIX + "classes", [])],
            top_per=[str(text) for text in cells.json(PREFIX + "top_per", [])],
            recalibration=recalibration,
            scale=scale,
            types={name: type_from_json(dtype) for name, dtype in cells.json(PREFIX + "types", {}).items()},
            is_whole=True,
        )
    except ArgumentError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, pl.exceptions.PolarsError) as error:
        raise ArgumentError(
            f'{origin} is damaged in a column that starts with "{PREFIX}": {error}. Mend it, or choose again.'
        ) from None


def _check_columns(cells: _Cells, key_count: int) -> None:
    """Refuse a misspelled setting, and a key that was moved among the figures. Both would be passed over."""
    names = {name.strip().casefold(): name for name in cells.table.columns}
    for folded, name in names.items():
        if folded.startswith(PREFIX) and not _KNOWN.fullmatch(folded.removeprefix(PREFIX)):
            raise ArgumentError(f'{cells.origin} has a column "{name}", which is no part of a rule.')
    exact = cells.texts(EXACT_KEYS).drop_nulls()
    if len(exact) and exact[0].startswith("[") and len(json.loads(exact[0])) > key_count:
        sources = {name.casefold() for name in cells.json(PREFIX + "types", {})} | {"model", "class"}
        for folded, name in names.items():
            if folded in sources or f"{PREFIX}key_{folded}" in names:
                raise ArgumentError(f'In {cells.origin}, the key "{name}" must stand before "feasible".')


def _scores(cells: _Cells, models: pl.Series | None) -> dict[str | None, str]:
    texts = cells.texts(SCORE_COLUMN)
    if texts.count() == 0:
        raise ArgumentError(f'{cells.origin} has lost its "{SCORE_COLUMN}". Put it back, or choose again.')
    if models is None or (texts.drop_nulls().n_unique() == 1 and models.n_unique() > 1):
        return {None: cells.one(SCORE_COLUMN) or ""}
    scores: dict[str | None, str] = {}
    for model in models.cast(pl.String).unique(maintain_order=True):
        of_model = _Cells(cells.table.filter(models.cast(pl.String).eq_missing(model)), cells.origin)
        scores[model] = of_model.one(SCORE_COLUMN) or model
    return scores


def _key_rule(cells: _Cells, name: str) -> KeyRule:
    source = cells.one(f"{PREFIX}key_{name}") or name
    if (cells.one(PREFIX + "time") or "").casefold() == name.casefold():
        zone = cells.one(PREFIX + "time_zone")
        # Refuses an unknown zone.
        pl.Series(dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(zone or "UTC")
        return KeyRule(source, every=(cells.one(PERIOD_LENGTH) or "1d").lower(), zone=zone)
    text = cells.one(f"{PREFIX}edges_{name}")
    if text is None:
        return KeyRule(source)
    match = _EDGES.fullmatch(text.strip())
    if match is None:
        raise ValueError(f'the edges of "{name}" are not a list such as [10, 100]')
    edges = tuple(sorted(set(map(float, json.loads(match["edges"])))))
    return KeyRule(source, edges, int(match["quantiles"] or 0) or None)


def _recalibration_texts(cells: _Cells) -> list[str]:
    """Each distinct text, joined from the cells that it was split into."""
    pieces: list[pl.Series] = []
    while find_column(cells.table.schema, name := _recalibration_column(len(pieces) + 1)):
        pieces.append(cells.texts(name).fill_null(""))
    if not pieces:
        return []
    texts = pl.select(pl.concat_str(pieces)).to_series().unique(maintain_order=True)
    return [text for text in texts if text]
