"""The tables that a query can name, each with the columns that the query asks of it."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

import polars as pl

from cutline.engine.parallel import Result
from cutline.engine.reading.class_decoding import CASES
from cutline.errors import ArgumentError, CutlineError
from cutline.evaluation import Evaluation
from cutline.evaluation.lazy import conformed
from cutline.evaluation.pieces import Sweep, counted_columns
from cutline.evaluation.schema import metric_columns, sweep_columns
from cutline.expressions import Column, column
from cutline.inputs.job import Job
from cutline.metrics.catalog import Catalog
from cutline.metrics.record import Metric, with_metrics
from cutline.policies.grids import Thresholds, parse_grid
from cutline.sources.parts import Part, Request, Role
from cutline.sources.unstable import defer, scan_batches
from cutline.stats.draws import USUAL_LEVEL, Level
from cutline.verbs.calibration import Calibration
from cutline.verbs.confusion import pair_columns, pairs_of
from cutline.verbs.sweep import sweep_grid

TABLES = ("predictions", "sweep", "summary", "calibration")
CLASS_TABLES = ("matrix", "confusion")  # Only for many classes, where they need no threshold.
_Plan: TypeAlias = tuple[pl.Schema, Callable[[Evaluation], pl.DataFrame]]  # Columns, and how to compute them.


@dataclass(frozen=True)
class QueryTables:
    """None of them reads a row until a query that uses it is collected."""

    job: Job
    words: list[str]  # The names in the query.
    operands: set[str]  # Those that it does arithmetic on.
    thresholds: Thresholds | None
    metrics: list[Column]
    interval: float | None
    bins: int | str
    per_class: bool = False  # For `summary`.

    def __post_init__(self) -> None:
        catalogs = self.job.threshold_metrics, self._overall
        for asked in self.metrics:
            if not any(_resolved(catalog, asked) for catalog in catalogs):
                in_summary = "summary" in self.named and "sweep" not in self.named
                catalogs[in_summary].resolve(asked)  # Raises, with the names that the table has.

    @property
    def _is_over_classes(self) -> bool:
        return self.job.classes is not None and not self.per_class

    @property
    def _overall(self) -> Catalog:
        """The metrics of `summary`."""
        job = self.job
        if not self._is_over_classes:
            return job.curve_metrics
        catalog = job.over_classes().all_metrics
        if job.policy.is_top_class or job.binding.hard:
            return catalog
        kept = catalog.keeping(lambda metric: not metric.needs_threshold)
        return replace(
            kept, families=[lambda name: m if (m := catalog.find(name)) and not m.needs_threshold else None]
        )

    @property
    def _known(self) -> tuple[str, ...]:
        return TABLES + CLASS_TABLES * self.job.policy.is_top_class

    @property
    def named(self) -> list[str]:
        words = {word.lower() for word in self.words}
        return [name for name in self._known if name in words]

    @property
    def is_large(self) -> bool:
        """Whether the query reads a sweep of every threshold."""
        return "sweep" in self.named and self.thresholds is not None and parse_grid(self.thresholds) == "all"

    def frames(
        self,
        evaluation: Evaluation | None,
        names: Sequence[str] = (),
        held: Callable[[list[str]], list[str]] = list,
    ) -> dict[str, pl.LazyFrame]:
        """The named tables. With no evaluation, they can be planned with but not collected.

        Each time that `sweep` is read, `held` says which of its columns the query may keep for every row.
        """
        lock = threading.Lock()  # Polars asks for each table in a thread.

        def once(compute: Callable[[Evaluation], Result]) -> Callable[[], Result]:
            cached = cache(compute)

            def computed() -> Result:
                assert evaluation is not None
                with lock:
                    if "summary" in self.named and any(m.needs_curve for m in self._wanted(self._overall)[0]):
                        evaluation.hold("unit", *[CASES] * self._is_over_classes)
                    return cached(evaluation)

            return computed

        def frame(name: str) -> pl.LazyFrame:
            if name == "predictions":
                return self._predictions(evaluation.job if evaluation else self.job)
            if not self.job.binding.has_label_column or self.job.binding.missing != "drop":
                self.job.binding.needs_label_column()
            if name == "sweep":
                return self._with_keys(self._sweep(once, held))
            plans = {"summary": self._summary, "matrix": self._matrix, "confusion": self._confusion}
            schema, compute = plans.get(name, self._calibration)()
            table = once(compute)
            return self._with_keys(defer(lambda: [conformed(table(), schema)], schema))

        return {name: frame(name) for name in names or self.named}

    def schemas(self) -> dict[str, list[str]]:
        """The columns of each table that these predictions can give."""
        found = {}
        for name in self._known:
            with suppress(CutlineError):
                found[name] = self.frames(None, [name])[name].collect_schema().names()
        return found

    def _predictions(self, job: Job) -> pl.LazyFrame:
        job.needs_rows("The table predictions")
        if job.binding.prevalence is not None or job.recalibration:
            job.observer.warn(
                "predictions has the source's own rows, without --prevalence or --recalibration."
            )
        binding = job.binding

        def rows(part: Part) -> pl.LazyFrame:
            roles = {f"\0{k}": Role("--query", name, name, "value") for k, name in enumerate(part.schema)}
            return part.select(Request(roles, binding.where)).rename({k: r.name for k, r in roles.items()})

        parts = binding.table.parts_for(Request({}, binding.where))
        small = pl.selectors.by_dtype(pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)
        small &= pl.selectors.by_name(self.operands, require_all=False)
        table = pl.concat(map(rows, parts), how="diagonal_relaxed")
        return table.with_columns(small.cast(pl.Int64), pl.selectors.float().fill_nan(None))

    def _sweep(
        self, once: Callable[..., Callable[[], Sweep]], held: Callable[[list[str]], list[str]]
    ) -> pl.LazyFrame:
        job, (metrics, level) = self.job, self._wanted(self.job.threshold_metrics)
        grid = sweep_grid(job, self.thresholds, metrics, level)
        schema, counted = job.schema(sweep_columns(job, metrics, level)), counted_columns(job, metrics, level)
        sweep = once(lambda evaluation: Sweep(evaluation, grid, metrics, level))

        def pieces(*_: object) -> Iterator[pl.DataFrame]:
            kept = {name: schema[name] for name in held(schema.names())}
            return (conformed(piece, counted) for piece in sweep().pieces(kept))

        # Mentions that shared one stream would have to hold it, so each gets its own.
        counts = scan_batches(pieces, counted) if self.is_large and not job.totals else defer(pieces, counted)
        return with_metrics(counts, metrics).select(map(column, schema))

    def _summary(self) -> _Plan:
        job, (metrics, level) = self.job.over_classes(per_class=self.per_class), self._wanted(self._overall)

        def compute(evaluation: Evaluation) -> pl.DataFrame:
            return evaluation.at(per_class=job.per_class).with_totals(
                lambda groups: groups.table(metrics, level)
            )

        return job.schema(metric_columns(job, metrics, level)), compute

    def _matrix(self) -> _Plan:
        job, (metrics, level) = self.job, self._wanted(self.job.threshold_metrics)
        return job.schema(sweep_columns(job, metrics, level)), lambda evaluation: evaluation.with_totals(
            lambda groups: groups.table(metrics, level, policy=job.policy)
        )

    def _confusion(self) -> _Plan:
        job = self.job.over_classes()
        return job.schema(pair_columns(job)), lambda evaluation: evaluation.at(
            per_class=job.per_class
        ).with_totals(pairs_of)

    def _calibration(self) -> _Plan:
        plan = Calibration.of(self.job, self.bins, Level.usual(self.interval))
        return self.job.schema(plan.columns(self.job)), lambda evaluation: evaluation.with_totals(plan.table)

    def _wanted(self, catalog: Catalog) -> tuple[list[Metric], Level | None]:
        """The catalog's share of --metrics, or its defaults; then the metrics that the query names."""
        given = [metric for asked in self.metrics for metric in _resolved(catalog, asked)]
        found = {metric.name: metric for metric in given or catalog.resolve(None)}
        interval = self.interval
        for word in self.words:
            name = re.sub("_(low|high|min|max)$", "", word)
            if word not in self.job.names and (metric := found.get(name) or catalog.find(name)):
                found[name] = metric
                interval = USUAL_LEVEL if interval is None and word.endswith(("_low", "_high")) else interval
        metrics = [metric for name, metric in found.items() if name not in catalog.columns]
        return metrics, Level.of(interval)

    def _with_keys(self, table: pl.LazyFrame) -> pl.LazyFrame:
        """`model` and `period` for a query that names them, so that it serves any predictions."""
        job, keys = self.job, {}
        if job.model is None:
            keys["model"] = pl.lit(job.binding.scores[0].name)
        if job.period is not None:
            keys["period"] = column(job.period.name)
        added = [
            key.alias(name) for name, key in keys.items() if name in self.words and name not in job.names
        ]
        return table.select(*added, pl.all())


def _resolved(catalog: Catalog, asked: Column) -> list[Metric]:
    try:
        return catalog.resolve(asked)
    except ArgumentError:
        return []
