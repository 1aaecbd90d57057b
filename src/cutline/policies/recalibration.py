"""`Recalibration`: for each group, a function from scores to probabilities, and its saved form."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.errors import ArgumentError
from cutline.expressions.terms import column
from cutline.metrics.record import EPSILON, Array
from cutline.policies.grids import is_improbable
from cutline.policies.policy import PERIOD_LENGTH, SCORE_COLUMN, ByGroup
from cutline.sources.results import Saved, saved_table, with_names

VERSION = "recalibration_format"  # The column that holds the format's number.
FORMAT = 1
METHODS = ("isotonic", "sigmoid", "temperature", "prior")
POINTS = ("score", "probability")  # The columns of `Steps`.
LINE = ("slope", "intercept")  # The columns of a `Sigmoid`.
TEMPERATURE = "temperature"
CLASSES = "classes"  # The column that names them in JSON, where a temperature is for all of a case's scores.

_REQUIRED_COLUMNS = ("method", VERSION)
_ROW = working("row")


def log_odds(score: Array) -> Array:
    """The log-odds of probabilities, which are finite even for 0 and 1."""
    probability = np.clip(score.astype(np.float64), EPSILON, 1 - EPSILON)
    return np.asarray(np.log(probability) - np.log1p(-probability))


@dataclass(frozen=True)
class Steps:
    """Straight lines between points, and level beyond the first and the last."""

    score: Array
    probability: Array
    needs_probabilities: ClassVar[bool] = False

    def __call__(self, score: Array) -> Array:
        probability = np.asarray(np.interp(score, self.score, self.probability))
        # Between subnormal scores the slope overflows. The share of the way to the next point does not.
        steep = np.flatnonzero(~np.isfinite(probability) & ~np.isnan(score))
        upper = np.searchsorted(self.score, score[steep], "right")
        lower = upper - 1
        share = (score[steep] - self.score[lower]) / (self.score[upper] - self.score[lower])
        rise = self.probability[upper] - self.probability[lower]
        probability[steep] = self.probability[lower] + share * rise
        return probability

    def mirrored(self) -> "Steps":
        """The same function of minus the score."""
        return Steps(0 - self.score[::-1], self.probability[::-1])


@dataclass(frozen=True)
class Sigmoid:
    """A straight line in the log-odds: of the score if that is a probability, or else of the score itself."""

    slope: float
    intercept: float
    needs_probabilities: bool

    def __call__(self, score: Array) -> Array:
        from scipy.special import expit

        scaled = log_odds(score) if self.needs_probabilities else np.nan_to_num(score.astype(np.float64))
        with np.errstate(over="ignore"):
            return np.asarray(expit(self.slope * scaled + self.intercept))

    def mirrored(self) -> "Sigmoid":
        """The same function of minus the score, which is no probability."""
        assert not self.needs_probabilities
        return Sigmoid(0 - self.slope, self.intercept, needs_probabilities=False)


@dataclass(frozen=True)
class Temperature(Sigmoid):
    """Divides the log odds of one score, or the log probabilities or logits of all of a case's classes."""

    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, temperature: float, needs_probabilities: bool, classes: Sequence[str]) -> "Temperature":
        return cls(1 / temperature, 0.0, needs_probabilities, tuple(classes))

    def __call__(self, score: Array) -> Array:
        """The scores of many classes are classes × cases."""
        from scipy.special import softmax

        if not self.classes:
            return super().__call__(score)
        if self.needs_probabilities:
            # A probability of 0 stays the lowest, and gets a finite logarithm.
            floor = np.where(score > 0, score, EPSILON).min(axis=0).clip(max=EPSILON) / 2
            score = np.log(np.maximum(score, floor))
        return np.asarray(softmax(self.slope * score.clip(-1e300, 1e300), axis=0))


@dataclass(frozen=True, eq=False)
class Recalibration(ByGroup):
    """A function for each group. The table gives each group the number of its function."""

    functions: Sequence[Steps | Sigmoid]
    part_of: str | None = None  # A choice keeps only its own groups' functions, and the fingerprint of all.
    gives: ClassVar[str] = "recalibration"
    verb: ClassVar[str] = "recalibrate"
    made: ClassVar[str] = "fitted"

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same functions, in whichever format they were saved."""
        if self.part_of is not None:
            return self.part_of
        _, table = functions_table(self.functions)
        numbers = table.select(pl.col(pl.Float64)).to_numpy()
        return hashlib.sha256(numbers.astype("<f4").tobytes()).hexdigest()[:8]

    @property
    def classes(self) -> tuple[str, ...]:
        """Those whose scores it takes together. There are none if it is for one score."""
        first = self.functions[0]
        return first.classes if isinstance(first, Temperature) else ()

    def apply(self, numbers: Array, score: Array) -> Array:
        """Each score through the function of its number. NaN for a score outside that function's range.

        With `classes`, the scores are classes × cases.
        """
        order = np.argsort(numbers.astype(np.min_scalar_type(len(self.functions))), kind="stable")
        sizes = np.bincount(numbers)
        ends = np.append(0, np.cumsum(sizes))
        ordered = score[..., order].astype(np.float64)
        for number in np.flatnonzero(sizes).tolist():
            function = self.functions[number]
            scores = ordered[..., ends[number] : ends[number + 1]]  # A view, which is overwritten in place.
            is_outside = np.isnan(scores)
            if function.needs_probabilities:
                is_outside |= is_improbable(scores)
            scores[:] = np.where(is_outside, np.nan, function(scores))
        probability = np.empty(score.shape)
        probability[..., order] = ordered
        return probability

    def outside(self) -> str:
        """The error for scores that `apply` cannot take."""
        return f"{self.origin} was fitted to probabilities, and some of these scores lie outside [0, 1]."


def function_columns(method: str) -> dict[str, type[pl.DataType]]:
    """The columns of the saved table that hold the functions."""
    if method == "isotonic":
        return {"points": pl.Int64, **dict.fromkeys(POINTS, pl.Float64)}
    if method == TEMPERATURE:
        return {TEMPERATURE: pl.Float64, "scale": pl.String, CLASSES: pl.String}
    return {**dict.fromkeys(LINE, pl.Float64), "scale": pl.String}


def functions_table(functions: Sequence[Steps | Sigmoid]) -> tuple[Array, pl.DataFrame]:
    """The functions as rows of `function_columns`, and the number of each row's function."""
    sigmoids = [function for function in functions if isinstance(function, Sigmoid)]
    if sigmoids:
        rows: list[tuple[object, ...]] = []
        for sigmoid in sigmoids:
            scale = "log-odds" if sigmoid.needs_probabilities else "score"
            if isinstance(sigmoid, Temperature):
                classes = json.dumps(sigmoid.classes) if sigmoid.classes else None
                rows.append((1 / sigmoid.slope, scale, classes))
            else:
                rows.append((sigmoid.slope, sigmoid.intercept, scale))
        method = TEMPERATURE if isinstance(sigmoids[0], Temperature) else "sigmoid"
        return np.arange(len(rows)), pl.DataFrame(rows, function_columns(method), orient="row")

    all_steps = [function for function in functions if isinstance(function, Steps)]
    sizes = np.array([len(steps.score) for steps in all_steps])
    table = pl.DataFrame(
        {
            "points": np.repeat(sizes, sizes),
            "score": np.concatenate([steps.score for steps in all_steps]),
            "probability": np.concatenate([steps.probability for steps in all_steps]),
        }
    )
    return np.repeat(np.arange(len(all_steps)), sizes), table


def read_recalibration(saved: Saved | Recalibration) -> Recalibration:
    """Read a result of `recalibrate`, or a file to which one was saved."""
    if isinstance(saved, Recalibration):
        return saved
    table, origin = saved_table(
        saved, "The recalibration", _REQUIRED_COLUMNS, numbers=(*POINTS, *LINE, TEMPERATURE)
    )
    table = with_names(table, _REQUIRED_COLUMNS)
    _check_format(table, origin)
    names = _key_names(table, origin)
    other_columns = [name for method in METHODS for name in function_columns(method)]
    other_columns += [SCORE_COLUMN, PERIOD_LENGTH]
    table = with_names(table, other_columns, keys=names)
    keys = [column(name) for name in names]
    try:
        groups = table.with_row_index(_ROW).group_by(keys or [pl.lit(0)], maintain_order=True)
        group_rows = groups.agg(_ROW)[_ROW]
        ordered = table[group_rows.explode()]
        ends = np.append(0, np.cumsum(group_rows.list.len().to_numpy(), dtype=np.int64))
        functions = [_read_function(ordered[start:end]) for start, end in pairwise(ends.tolist())]
    except (pl.exceptions.PolarsError, ValueError):
        raise ArgumentError(
            f"{origin} is damaged: a group lacks some of its rows or numbers, or has them twice. "
            "Run recalibrate again."
        ) from None
    numbered_groups = ordered[ends[:-1]].select(*keys, recalibration=pl.int_range(pl.len()))
    first_row = table.row(0, named=True)
    return Recalibration(
        numbered_groups,
        origin,
        functions,
        score=first_row.get(SCORE_COLUMN),
        every=first_row.get(PERIOD_LENGTH),
    )


def _check_format(table: pl.DataFrame, origin: str) -> None:
    """Refuse any table that is not a recalibration of this format."""
    if not set(_REQUIRED_COLUMNS) <= set(table.columns) or table.is_empty():
        raise ArgumentError(f"{origin} is not a result of recalibrate, which has method and {VERSION}.")
    versions = table[VERSION].cast(pl.Float64, strict=False)
    if (versions > FORMAT).all() and not versions.has_nulls():
        raise ArgumentError(
            f"{origin} is a recalibration of format {versions[0]:g}. Upgrade Cutline to read it."
        )
    if versions.ne_missing(FORMAT).any():
        raise ArgumentError(
            f"{origin} has a row that recalibrate did not write: its {VERSION} is not {FORMAT}."
        )


def _key_names(table: pl.DataFrame, origin: str) -> list[str]:
    names = table.columns[: table.columns.index("method")]
    misplaced = [name for name in names if name in (VERSION, "rows")]
    if misplaced:
        raise ArgumentError(
            f'In {origin}, only the keys may stand before method. Move "{misplaced[0]}" behind it.'
        )
    return names


def _read_function(rows: pl.DataFrame) -> Steps | Sigmoid:
    """One group's function. Raises `ValueError` if its rows are damaged."""
    method = str(rows["method"][0]).strip().lower()
    if method == "isotonic":
        points = _finite_numbers(rows, POINTS)
        score, probability = points[np.argsort(points[:, 0])].T
        if len(rows) != float(rows["points"][0] or 0) or (np.diff(score) == 0).any():
            raise ValueError("A point is missing or repeated.")
        return Steps(score, probability)

    scale = str(rows["scale"][0]).strip().lower()
    if len(rows) != 1 or scale not in ("log-odds", "score"):
        raise ValueError("A sigmoid has one row, with a known scale.")
    if method == TEMPERATURE:
        temperature = _finite_numbers(rows, [TEMPERATURE]).item()
        if temperature <= 0:
            raise ValueError("A temperature is above 0.")
        classes = json.loads(rows[CLASSES][0] or "[]")
        return Temperature.of(temperature, scale == "log-odds", list(map(str, classes)))
    slope, intercept = _finite_numbers(rows, LINE)[0]
    return Sigmoid(slope, intercept, needs_probabilities=scale == "log-odds")


def _finite_numbers(rows: pl.DataFrame, names: Sequence[str]) -> Array:
    numbers = rows.select(pl.col(names).cast(pl.Float64)).to_numpy()
    if not np.isfinite(numbers).all():
        raise ValueError("A number is missing or infinite.")
    return numbers


# Inside a choice, as JSON


def recalibration_cells(
    recalibration: Recalibration | None, fingerprint: str, keys: pl.DataFrame, longest: int
) -> list[pl.Series]:
    """For each row of keys, the functions that its rows go through, as text in cells of at most this length.

    The number of cells does not depend on the keys' values.
    """
    rows = pl.zeros(keys.height if keys.width else 1, pl.UInt32, eager=True)
    texts = [json.dumps({"id": fingerprint})]
    if recalibration is not None:
        shared = [name for name in recalibration.names if name in keys.columns]
        table = recalibration.table
        parts = table.partition_by(shared, maintain_order=True) if shared else [table]
        texts = [_functions_text(recalibration, fingerprint, part) for part in parts]
        if shared:
            firsts = pl.concat([part.head(1) for part in parts])[[*shared, recalibration.gives]]
            rows = replace(recalibration, table=firsts).rows_for(keys)
    pieces = pl.Series([_split_at_commas(text, longest) for text in texts])
    cell_count = max(pieces.list.len())
    return [pieces.list.get(number, null_on_oob=True).gather(rows) for number in range(cell_count)]


def _functions_text(recalibration: Recalibration, fingerprint: str, groups: pl.DataFrame) -> str:
    records = []
    for *keys, number in groups.cast(dict.fromkeys(recalibration.names, pl.String)).rows():
        function = recalibration.functions[number]
        record: dict[str, Any] = {"keys": dict(zip(recalibration.names, keys, strict=True))}
        if isinstance(function, Steps):
            record |= {"score": function.score.tolist(), "probability": function.probability.tolist()}
        else:
            record |= functions_table([function])[1].row(0, named=True)
        records.append(record)
    return json.dumps({"id": fingerprint, "functions": records}, ensure_ascii=False)


def _split_at_commas(text: str, longest: int) -> list[str]:
    """A piece that starts with a comma is no number or formula to a spreadsheet."""
    pieces = []
    while len(text) > longest and (end := text.rfind(",", 1, longest)) > 0:
        pieces.append(text[:end])
        text = text[end:]
    return [*pieces, text]


def recalibration_in(texts: Sequence[str], origin: str) -> tuple[str | None, Recalibration | None]:
    """The fingerprint and the functions in the texts of `recalibration_cells`."""
    contents = [json.loads(text) for text in texts]
    fingerprints = {content["id"] for content in contents}
    if len(fingerprints) > 1:
        raise ArgumentError(f"The rows of {origin} were chosen under different recalibrations. Split it.")
    fingerprint = next(iter(fingerprints), None)
    records = [record for content in contents for record in content.get("functions", ())]
    if not records:
        return fingerprint, None
    keys = {name: [record["keys"][name] for record in records] for name in records[0]["keys"]}
    columns = [pl.Series(name, values, pl.String) for name, values in keys.items()]
    table = pl.DataFrame([*columns, pl.Series(Recalibration.gives, range(len(records)))])
    functions = list(map(_function_in, records))
    return fingerprint, Recalibration(table, f"The recalibration in {origin}", functions, fingerprint)


def _function_in(record: Mapping[str, Any]) -> Steps | Sigmoid:
    if "scale" in record:
        method = TEMPERATURE if TEMPERATURE in record else "sigmoid"
        line = pl.DataFrame([{name: record[name] for name in function_columns(method)}])
        return _read_function(line.with_columns(method=pl.lit(method)))
    points = pl.DataFrame(
        np.array([record[name] for name in POINTS], np.float64).T, list(POINTS), orient="row"
    )
    return _read_function(points.with_columns(method=pl.lit("isotonic"), points=pl.len()))
