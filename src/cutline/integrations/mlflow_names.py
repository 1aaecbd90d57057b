"""A result's figures as MLflow's metrics: each with a name that MLflow allows, and a step."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import polars as pl

from cutline.columns import TOTAL_OVER
from cutline.errors import ArgumentError
from cutline.expressions import column
from cutline.results.columns import keys_of, verb_of
from cutline.wording import exact, group_text

MOST_NAMES, MOST_FIGURES = 10_000, 1_000_000
_MOST_BYTES = 250  # MLflow's limit, in characters. Its file store also makes each name a file.
_ROW_NAMES = {"check": "condition", "compare": "metric", "calibration": "bin"}
_SIGNS = {">=": "ge", "<=": "le", "!=": "ne", "<>": "ne", ">": "gt", "<": "lt"}

Path = tuple[str, ...]  # The parts of a name, as the table spells them.


class Figure(NamedTuple):
    name: str
    value: float
    step: int = 0
    time: int | None = None  # Its period's start, in milliseconds since 1970.


def figures_of(table: pl.DataFrame, prefix: str) -> list[Figure]:
    """Each defined number, named as in `champion/country_DE/recall`. A key of dates gives the steps."""
    verb, keys = verb_of(table), keys_of(table)
    if verb == "monitor":
        table = table.with_columns(pl.col("alert").is_not_null())
    period = next((key for key in reversed(keys) if table.schema[key] in (pl.Date, pl.Datetime)), None)
    keys += [name for name in [_ROW_NAMES.get(verb or "")] if name in table.columns]
    if "threshold" in table.columns and _repeats(table, keys):
        keys.append("threshold")
    if _repeats(table, keys):
        raise ArgumentError("Some rows have the same keys, so their figures would get the same names.")
    measures = [
        name
        for name, dtype in table.schema.items()
        if name not in keys and (dtype.is_numeric() or dtype == pl.Boolean)
    ]
    if not measures:
        raise ArgumentError("The table has no figures to log.")
    _check_size(len(table) * len(measures), MOST_FIGURES, "figures")
    times = [None] * len(table) if period is None else table[period].dt.epoch("ms").to_list()
    steps = {time: step for step, time in enumerate(sorted({time for time in times if time is not None}))}
    found: list[tuple[Path, float, int | None]] = []
    for row, time in zip(table.iter_rows(named=True), times, strict=True):
        parts = [_part(row, key) for key in keys if key != period or time is None]
        found += [((*parts, name), float(row[name]), time) for name in measures if row[name] is not None]
    if verb in ("check", "monitor") and "passed" in table.columns and len(table):
        # A period's own verdict has that name where there is no other key.
        name = "passed" if verb == "check" else "all_passed"
        found.append(((name,), float(table["passed"].all()), None))
    names = legal_names({path for path, _, _ in found}, prefix)
    _check_size(len(names), MOST_NAMES, "names")
    return [Figure(names[path], value, steps.get(time, 0), time) for path, value, time in found]


def legal_names(paths: Iterable[Path], prefix: str) -> dict[Path, str]:
    """Names that are too long, or that would be the same in any letter case, end in a hash of their parts."""
    start = tuple(filter(None, prefix.split("/")))
    names = {path: "/".join(map(_legal, start + path)) for path in paths}
    uses = Counter(name.casefold() for name in names.values())
    for path, name in names.items():
        if uses[name.casefold()] > 1 or len(name.encode()) > _MOST_BYTES:
            mark = "_" + hashlib.sha256(ascii(path).encode()).hexdigest()[:8]
            names[path] = name.encode()[: _MOST_BYTES - len(mark)].decode(errors="ignore") + mark
    return names


def _legal(part: str) -> str:
    part = re.sub("|".join(_SIGNS), lambda sign: f" {_SIGNS[sign[0]]} ", part)
    return re.sub(r"\.+$|^\.+", "_", "_".join(re.findall(r"[\w.\-]+", part))) or "_"


def _part(row: dict[str, Any], key: str) -> str:
    if key in ("condition", "metric", "slice"):
        return str(row[key])
    return f"threshold {exact(row[key])}" if key == "threshold" else group_text(row, [key])


def _repeats(table: pl.DataFrame, keys: list[str]) -> bool:
    names = [*keys, *{TOTAL_OVER} & set(table.columns)]
    return table.select(map(column, names)).is_duplicated().any() if names else len(table) > 1


def _check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise ArgumentError(
            f"That would log {count:,} {what} to MLflow, over the limit of {most:,}. Ask for fewer groups, "
            "thresholds or metrics."
        )
