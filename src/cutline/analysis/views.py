"""The tables that a query can name, each with the columns that the query asks of it."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import polars as pl

from cutline.analysis import measures
from cutline.analysis.calibration import Calibration
from cutline.analysis.draws import Level
from cutline.analysis.pricing import catalog_of
from cutline.analysis.summary import Summary
from cutline.analysis.sweep import sweep_of
from cutline.analysis.tables import MetricTable
from cutline.catalog import Catalog, Metric
from cutline.counting.grids import Grid
from cutline.counting.job import Job
from cutline.errors import ArgumentError, CutlineError
from cutline.expressions import Column, column
from cutline.inputs.parts import Part, Request, Role

TABLES = ("predictions", "sweep", "summary", "calibration")
_USUAL_LEVEL = 0.95


@dataclass(frozen=True)
class Views:
    """Plans for the tables. None reads a row until a query that uses it is collected."""

    job: Job
    words: list[str]  # The names in the query.
    operands: set[str]  # Those that it does arithmetic on.
    grid: Grid
    metrics: list[Column]
    interval: float | None
    bins: int | str
    max_fpr: float

    def __post_init__(self) -> None:
        catalogs = catalog_of(self.job), measures.CATALOG
        for asked in self.metrics:
            if not any(_resolved(catalog, asked) for catalog in catalogs):
                in_summary = "summary" in self.named and "sweep" not in self.named
                catalogs[in_summary].resolve(asked)  # Raises, with the names that the table has.

    @property
    def named(self) -> list[str]:
        words = {word.lower() for word in self.words}
        return [name for name in TABLES if name in words]

    def table(self, name: str) -> pl.LazyFrame:
        if name == "predictions":
            return self._predictions()
        plans: dict[str, Callable[[], pl.LazyFrame]] = {
            "sweep": self._sweep,
            "summary": self._summary,
            "calibration": self._calibration,
        }
        return _shared(self._with_keys(plans[name]()))

    def schemas(self) -> dict[str, list[str]]:
        """The columns of each table that these predictions can give."""
        found = {}
        for name in TABLES:
            with suppress(CutlineError):
                found[name] = self.table(name).collect_schema().names()
        return found

    def _predictions(self) -> pl.LazyFrame:
        self.job.needs_rows("The table predictions")
        binding = self.job.binding

        def rows(part: Part) -> pl.LazyFrame:
            roles = {f"\0{k}": Role("--query", name, name, "value") for k, name in enumerate(part.schema)}
            return part.select(Request(roles, binding.where)).rename({k: r.name for k, r in roles.items()})

        parts = binding.table.parts_for(Request({}, binding.where))
        small = pl.selectors.by_dtype(pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)
        small &= pl.selectors.by_name(self.operands, require_all=False)
        table = pl.concat(map(rows, parts), how="diagonal_relaxed")
        return table.with_columns(small.cast(pl.Int64), pl.selectors.float().fill_nan(None))

    def _sweep(self) -> pl.LazyFrame:
        return sweep_of(MetricTable(self.job, *self._wanted(catalog_of(self.job))), self.grid)

    def _summary(self) -> pl.LazyFrame:
        even = int(self.bins) if str(self.bins).isdecimal() else Summary.bins
        plan = Summary(self.job, *self._wanted(measures.CATALOG), self.max_fpr, even)
        return self.job.defer(plan.run, plan.columns())

    def _calibration(self) -> pl.LazyFrame:
        plan = Calibration.of(self.job, self.bins, _USUAL_LEVEL if self.interval is None else self.interval)
        return self.job.defer(plan.run, plan.columns())

    def _wanted(self, catalog: Catalog) -> tuple[list[Metric], Level | None]:
        """The catalog's share of --metrics, or its defaults; then the metrics that the query names."""
        given = [metric for asked in self.metrics for metric in _resolved(catalog, asked)]
        found = {metric.name: metric for metric in given or catalog.resolve(None)}
        interval = self.interval
        for word in self.words:
            name = re.sub("_(low|high|min|max)$", "", word)
            if word not in self.job.names and (metric := found.get(name) or catalog.find(name)):
                found[name] = metric
                interval = _USUAL_LEVEL if interval is None and word.endswith(("_low", "_high")) else interval
        metrics = [metric for name, metric in found.items() if name not in catalog.columns]
        return metrics, None if interval is None else Level(interval)

    def _with_keys(self, table: pl.LazyFrame) -> pl.LazyFrame:
        """`model` and `period` for a query that names them, so that it serves any predictions."""
        job, keys = self.job, {}
        if job.model is None:
            keys["model"] = pl.lit(job.binding.scores[0].name)
        for key in job.segments:
            if key.every is not None:
                keys["period"] = column(key.name)
        added = [
            key.alias(name) for name, key in keys.items() if name in self.words and name not in job.names
        ]
        return table.select(*added, pl.all())


def _shared(plan: pl.LazyFrame) -> pl.LazyFrame:
    """Computed once, however often a query names it. Polars asks for each mention, in threads."""
    lock, collected = threading.Lock(), cache(lambda: plan.collect())

    def rows() -> pl.DataFrame:
        with lock:
            return collected()

    return pl.defer(rows, schema=plan.collect_schema())


def _resolved(catalog: Catalog, asked: Column) -> list[Metric]:
    try:
        return catalog.resolve(asked)
    except ArgumentError:
        return []
