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
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.pieces import Sweep, counted_columns
from cutline.evaluation.running import Holding, conformed
from cutline.evaluation.schema import metric_columns, sweep_columns
from cutline.evaluation.tables import metric_table, pair_table
from cutline.expressions import Column, column
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import all_metrics, threshold_metrics
from cutline.metrics.catalog import Catalog
from cutline.metrics.record import Metric, with_metrics
from cutline.policies.grids import Thresholds, parse_grid
from cutline.policies.policy import Policy
from cutline.sources.parts import Part, Request, Role
from cutline.sources.unstable import defer, scan_batches
from cutline.stats.draws import USUAL_LEVEL, Level
from cutline.verbs.calibration import Calibration
from cutline.verbs.confusion import pair_columns
from cutline.verbs.sweep import sweep_grid

TABLES = ("predictions", "sweep", "summary", "calibration")
CLASS_TABLES = ("matrix", "confusion")  # Only for many classes, where they need no threshold.
_Plan: TypeAlias = tuple[pl.Schema, Callable[[Evaluation], pl.DataFrame]]  # Columns, and how to compute them.


@dataclass(frozen=True)
class QueryTables:
    """None of them reads a row until a query that uses it is collected."""

    predictions: BoundPredictions
    curve_metrics: Catalog
    words: list[str]  # The names in the query.
    operands: set[str]  # Those that it does arithmetic on.
    thresholds: Thresholds | None
    metrics: list[Column]
    interval: float | None
    bins: int | str
    per_class: bool = False  # For `summary`.

    def __post_init__(self) -> None:
        catalogs = threshold_metrics(self.predictions, self.policy), self._overall
        for asked in self.metrics:
            if not any(_resolved(catalog, asked) for catalog in catalogs):
                in_summary = "summary" in self.named and "sweep" not in self.named
                catalogs[in_summary].resolve(asked)  # Raises, with the names that the table has.

    @property
    def policy(self) -> Policy:
        return self.predictions.default_policy

    @property
    def holdings(self) -> list[Holding]:
        """The rows that `summary` will sort, which then serve the other tables too."""
        if "summary" not in self.named or not any(m.needs_curve for m in self._wanted(self._overall)[0]):
            return []
        return [Holding(["unit", CASES] if self._is_over_classes else ["unit"], per_class=True)]

    @property
    def _is_over_classes(self) -> bool:
        return self.predictions.classes is not None and not self.per_class

    @property
    def _overall(self) -> Catalog:
        """The metrics of `summary`."""
        predictions = self.predictions
        if not self._is_over_classes:
            return self.curve_metrics
        catalog = all_metrics(predictions.by_class(False), self.policy, self.curve_metrics)
        if self.policy.is_top_class or predictions.hard:
            return catalog
        kept = catalog.keeping(lambda metric: not metric.needs_threshold)
        return replace(
            kept, families=[lambda name: m if (m := catalog.find(name)) and not m.needs_threshold else None]
        )

    @property
    def _known(self) -> tuple[str, ...]:
        return TABLES + CLASS_TABLES * self.policy.is_top_class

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
                    return cached(evaluation)

            return computed

        def frame(name: str) -> pl.LazyFrame:
            if name == "predictions":
                return self._predictions(evaluation.predictions if evaluation else self.predictions)
            if not self.predictions.has_label_column or self.predictions.missing != "drop":
                self.predictions.needs_label_column()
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

    def _predictions(self, predictions: BoundPredictions) -> pl.LazyFrame:
        predictions.needs_rows("The table predictions")
        if predictions.prevalence is not None or predictions.recalibration:
            predictions.observer.warn(
                "predictions has the source's own rows, without --prevalence or --recalibration."
            )
        binding = predictions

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
        predictions, (metrics, level) = (
            self.predictions,
            self._wanted(threshold_metrics(self.predictions, self.policy)),
        )
        grid = sweep_grid(predictions, self.thresholds, metrics, level)
        schema, counted = (
            predictions.schema(sweep_columns(predictions, self.policy, metrics, level)),
            counted_columns(predictions, self.policy, metrics, level),
        )
        sweep = once(lambda evaluation: Sweep(evaluation, grid, metrics, level))

        def pieces(*_: object) -> Iterator[pl.DataFrame]:
            kept = {name: schema[name] for name in held(schema.names())}
            return (conformed(piece, counted) for piece in sweep().pieces(kept))

        # Mentions that shared one stream would have to hold it, so each gets its own.
        counts = (
            scan_batches(pieces, counted)
            if self.is_large and not predictions.keys.totals
            else defer(pieces, counted)
        )
        return with_metrics(counts, metrics).select(map(column, schema))

    def _summary(self) -> _Plan:
        predictions, (metrics, level) = (
            self.predictions.by_class(self.per_class),
            self._wanted(self._overall),
        )

        def compute(evaluation: Evaluation) -> pl.DataFrame:
            return evaluation.by_class(predictions.keys.per_class).with_totals(
                lambda groups: metric_table(groups, metrics, level)
            )

        return predictions.schema(metric_columns(predictions, self.policy, metrics, level)), compute

    def _matrix(self) -> _Plan:
        predictions, (metrics, level) = (
            self.predictions,
            self._wanted(threshold_metrics(self.predictions, self.policy)),
        )
        return predictions.schema(
            sweep_columns(predictions, self.policy, metrics, level)
        ), lambda evaluation: evaluation.with_totals(
            lambda groups: metric_table(groups, metrics, level, policy=self.policy)
        )

    def _confusion(self) -> _Plan:
        predictions = self.predictions.by_class(False)
        return predictions.schema(pair_columns(predictions, self.policy)), lambda evaluation: evaluation.at(
            per_class=predictions.keys.per_class
        ).with_totals(pair_table)

    def _calibration(self) -> _Plan:
        plan = Calibration.of(self.predictions, self.bins, Level.usual(self.interval))
        return self.predictions.schema(
            plan.columns(self.predictions)
        ), lambda evaluation: evaluation.with_totals(plan.table)

    def _wanted(self, catalog: Catalog) -> tuple[list[Metric], Level | None]:
        """The catalog's share of --metrics, or its defaults; then the metrics that the query names."""
        given = [metric for asked in self.metrics for metric in _resolved(catalog, asked)]
        found = {metric.name: metric for metric in given or catalog.resolve(None)}
        interval = self.interval
        for word in self.words:
            name = re.sub("_(low|high|min|max)$", "", word)
            if word not in self.predictions.keys.names and (metric := found.get(name) or catalog.find(name)):
                found[name] = metric
                interval = USUAL_LEVEL if interval is None and word.endswith(("_low", "_high")) else interval
        metrics = [metric for name, metric in found.items() if name not in catalog.columns]
        return metrics, Level.of(interval)

    def _with_keys(self, table: pl.LazyFrame) -> pl.LazyFrame:
        """`model` and `period` for a query that names them, so that it serves any predictions."""
        predictions, keys = self.predictions, {}
        if predictions.keys.model is None:
            keys["model"] = pl.lit(predictions.scores[0].name)
        if predictions.keys.period is not None:
            keys["period"] = column(predictions.keys.period.name)
        added = [
            key.alias(name)
            for name, key in keys.items()
            if name in self.words and name not in predictions.keys.names
        ]
        return table.select(*added, pl.all())


def _resolved(catalog: Catalog, asked: Column) -> list[Metric]:
    try:
        return catalog.resolve(asked)
    except ArgumentError:
        return []
