"""A job: predictions, the keys that group them, and who is listening. Every verb starts with one."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import polars as pl

from cutline.catalog import Metric
from cutline.counting.cluster import Cluster
from cutline.counting.segments import Bands, Key, band_keys, bind_columns, period_key, plain_key
from cutline.errors import ArgumentError, suggestion
from cutline.expressions import Column, Columns, column, is_pattern
from cutline.inputs.binding import Binding
from cutline.inputs.predictions import OPTIONS, Predictions, ReadingOptions, binding_of
from cutline.inputs.sources import Source
from cutline.observer import Observer, current_observer

TOTAL_OVER = "total_over"
UNLABELLED = "unlabelled"
# Columns that stand beside the keys while a result is made.
_WORKING = re.compile(
    "_(group|index|parent|one|known|seen|no_label|no_score|unscored|improbable|probabilities|row_cost|best|holds|value"
    "|rows|positives|negatives|weight|mean)"
)

Input: TypeAlias = Predictions | Source
Schema: TypeAlias = Mapping[str, pl.DataType | type[pl.DataType]]


class Options(ReadingOptions, total=False):
    """What every verb takes: the segments, where to count, and any option of `Predictions`."""

    by: Columns | None
    time: Column | None
    every: str | None
    bands: Bands | None
    totals: bool
    cluster: object


@dataclass(frozen=True)
class Job:
    """What is to be read and how it is grouped, whatever is then computed."""

    binding: Binding
    model: Key | None
    segments: tuple[Key, ...]
    totals: bool
    observer: Observer
    cluster: Cluster | None = None

    @property
    def keys(self) -> tuple[Key, ...]:
        return (self.model, *self.segments) if self.model else self.segments

    @property
    def names(self) -> list[str]:
        return [key.name for key in self.keys]

    @property
    def weighted(self) -> bool:
        return self.binding.weight is not None

    @property
    def count_type(self) -> pl.DataType:
        return pl.Float64() if self.weighted else pl.Int64()

    @cached_property
    def settled_keys(self) -> tuple[Key, ...]:
        """The keys, ready to read. Bands at quantiles take a look at their column first."""
        return tuple(key.settled(self.binding) for key in self.keys)

    def settled(self) -> "Job":
        """The job with its bands' edges fixed, so that they hold for any subset of the rows."""
        return replace(self, segments=self.settled_keys[len(self.keys) - len(self.segments) :])

    def pooled(self) -> "Job":
        """The same rows, grouped by model alone."""
        return replace(self, segments=(), totals=False)

    def needs_scores(self, what: str) -> None:
        """Refuse hard predictions."""
        if self.binding.hard:
            raise ArgumentError(f"{what} needs scores, and --predicted gives only classes. Use --score.")

    def needs_rows(self, what: str) -> None:
        """Refuse stored counts."""
        if self.binding.stored is not None:
            raise ArgumentError(f"{what} needs the rows, and {self.binding.table.name} holds only counts.")

    def reserve(self, metrics: Iterable[Metric], *names: str) -> None:
        """Refuse a key named like a column that is computed on the way to the result."""
        self.schema(
            dict.fromkeys([*names, *(m.name for own in metrics for m in (own, *own.uses))], pl.Float64)
        )

    def schema(self, columns: Schema) -> pl.Schema:
        """A result's columns: the keys, then these."""
        if self.totals and not self.segments:
            raise ArgumentError("--totals needs segments to add up. Give --by, --time or --bands.")
        lead: dict[str, Any] = {TOTAL_OVER: pl.String} if self.totals else {}
        tail = {UNLABELLED: pl.Float64} if self.binding.missing == "drop" and self.segments else {}
        for name in self.names:
            if is_pattern(name):
                raise ArgumentError(f"""Polars takes the key "{name}" for a pattern. Rename it.""")
            if name in {**lead, **columns, **tail} or _WORKING.fullmatch(name):
                raise ArgumentError(
                    f'The key "{name}" is named like a result column. '
                    f'Rename it, as in --by "{name} AS {name}_key".'
                )
        return pl.Schema({key.name: key.dtype for key in self.keys} | lead | dict(columns) | tail)

    def defer(self, compute: Callable[[], pl.DataFrame], columns: Schema) -> pl.LazyFrame:
        """A result that is computed when collected, out of reach of an optimizer that would skip checks."""
        return deferred(compute, self.schema(columns))


def deferred(compute: Callable[[], pl.DataFrame], schema: pl.Schema) -> pl.LazyFrame:
    """The named columns of what `compute` returns, in their types."""
    return pl.defer(lambda: compute().select(column(n).cast(t) for n, t in schema.items()), schema=schema)


def make_job(source: Input, options: Options) -> Job:
    """Check a verb's common options against the table's columns."""
    known = Options.__annotations__
    for name in options.keys() - known.keys():
        raise ArgumentError(f'There is no option "{name}".{suggestion(name, known)}')
    binding = binding_of(source, {name: value for name, value in options.items() if name in OPTIONS})
    model = Key("model", pl.String(), None) if binding.wide else None
    if binding.model is not None:
        model = plain_key(binding.table, binding.model, "model")
    cluster = None if options.get("cluster") is None else Cluster(options["cluster"])
    job = Job(binding, model, (), options.get("totals", False), current_observer(), cluster)
    return with_segments(job, _segments(binding, options))


def _segments(binding: Binding, options: Options) -> list[Key]:
    table, time, every = binding.table, options.get("time"), options.get("every")
    if time is None and every is not None:
        raise ArgumentError("--every needs --time, the column that holds the dates.")
    cut = band_keys(table, options.get("bands") or {})
    cut += [] if time is None else [period_key(table, time, every or "1d")]
    # A column that is both in `by` and cut keeps its place in `by`.
    by_name = {key.name: key for key in cut}
    roles = bind_columns(table, options.get("by"), "--by")
    return [by_name.get(role.name) or plain_key(table, role) for role in roles] + cut


def with_segments(job: Job, keys: Sequence[Key]) -> Job:
    """The job with more segment keys. One that it already has is not added twice."""
    known = {key.name: key for key in job.keys}
    for key in keys:
        if key.quantiles:
            job.needs_rows("--bands at quantiles")
        if key.role is not None:
            job.binding.check_stored(key.role, key.every)
        first = known.setdefault(key.name, key)
        if first is not key and _definition(first) != _definition(key):
            raise ArgumentError(f'Two keys are named "{key.name}". Rename one, as in --by "... AS other".')
    return replace(job, segments=tuple(key for key in known.values() if key is not job.model))


def _definition(key: Key) -> str | None:
    role = key.role
    return None if role is None else role.source if isinstance(role.source, str) else role.typed
