"""The tables that a query can name, each with the columns that the query asks of it."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TypeAlias, TypeVar

import polars as pl

from cutline.columns import CELLS, ESTIMATED, REFERENCE
from cutline.engine.reading.many_classes import CASES
from cutline.errors import ArgumentError, CutlineError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.pieces import Sweep, counted_columns
from cutline.evaluation.running import Holding, conformed
from cutline.evaluation.schema import metric_columns, sweep_columns
from cutline.evaluation.tables import metric_table, pair_table
from cutline.expressions import Column
from cutline.expressions.terms import column
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import all_metrics, threshold_metrics, two_class_metrics
from cutline.metrics.catalog import Catalog
from cutline.metrics.record import Metric, distinct, with_metrics
from cutline.policies.grids import Thresholds, parse_grid
from cutline.policies.policy import Policy
from cutline.sources.parts import Request
from cutline.sources.roles import Role
from cutline.sources.unstable import defer, scan_batches
from cutline.spelling import spell
from cutline.stats.inference import USUAL_LEVEL, Approach, Level
from cutline.verbs.flag.plan import FLAGGED
from cutline.verbs.monitor.plan import Monitor
from cutline.verbs.probabilities import Calibration
from cutline.verbs.sql.decisions import CASE_NUMBER, Decisions
from cutline.verbs.sweep import pair_columns, sweep_grid

TABLES = ("predictions", "sweep", "summary", "calibration")
_FURTHER_TABLES = ("decisions", "matrix", "confusion", "monitor")
_SMALL_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)

_Value = TypeVar("_Value")
_ColumnFilter: TypeAlias = Callable[[list[str]], list[str]]


@dataclass(frozen=True)
class _Plan:
    """A table's columns, and how to compute it."""

    schema: pl.Schema
    compute: Callable[[Evaluation], pl.DataFrame]


class _SharedEvaluation:
    """The evaluation that the tables of one query share. Polars asks for each table in a thread."""

    def __init__(self, evaluation: Evaluation | None) -> None:
        self._evaluation = evaluation
        self._lock = threading.Lock()

    def once(self, compute: Callable[[Evaluation], _Value]) -> Callable[[], _Value]:
        """A function that computes the value on its first call, while no other is being computed."""
        cached = cache(compute)

        def value() -> _Value:
            assert self._evaluation is not None
            with self._lock:
                return cached(self._evaluation)

        return value


@dataclass(frozen=True)
class QueryTables:
    """The tables of one query. None of them reads a row until the query is collected."""

    predictions: BoundPredictions
    curve_metrics: Catalog
    words: list[str]  # The names in the query.
    operands: set[str]  # The columns that it does arithmetic on.
    thresholds: Thresholds | None
    metrics: list[Column]
    interval: float | None
    interval_method: Approach | None
    bins: int | str
    per_class: bool  # For `summary`.
    given_policy: Policy | None  # That of `--threshold`.
    plan_monitor: Callable[[list[Column] | None, Level | None], Monitor] | None  # Set under `--reference`.
    selects_all: bool  # Whether the query may have a `*` for all columns.

    # What the query names

    @property
    def _policy(self) -> Policy:
        return self.predictions.default_policy

    @property
    def _available(self) -> tuple[str, ...]:
        flags = self._flagging
        classes = self.predictions.classes
        is_available = {
            "decisions": self.predictions.stored is None and classes is None,
            "matrix": flags is not None,
            "confusion": flags is not None and not flags.has_review and (flags.is_top_class or not classes),
            "monitor": self.plan_monitor is not None,
        }
        return (*TABLES, *(name for name in _FURTHER_TABLES if is_available[name]))

    @property
    def _flagging(self) -> Policy | None:
        """The default threshold is nobody's decision, so it makes no table."""
        return self.given_policy or (self._policy if self._policy.is_predicted else None)

    @cached_property
    def _named(self) -> list[str]:
        words = {word.lower() for word in self.words}
        return [name for name in self._available if name in words]

    @property
    def has_large_sweep(self) -> bool:
        """Whether the query reads a sweep of every threshold."""
        return "sweep" in self._named and self.thresholds is not None and parse_grid(self.thresholds) == "all"

    @property
    def holdings(self) -> list[Holding]:
        """The rows that `summary` will sort, which then serve the other tables too."""
        if "summary" not in self._named:
            return []
        metrics, _ = self._metrics_from(self._summary_catalog)
        if not any(metric.needs_curve for metric in metrics):
            return []
        return [Holding(["unit", CASES] if self._is_over_classes else ["unit"], per_class=True)]

    # The metrics

    @property
    def _is_over_classes(self) -> bool:
        return self.predictions.classes is not None and not self.per_class

    @cached_property
    def _threshold_catalog(self) -> Catalog:
        """The metrics of `sweep`."""
        return threshold_metrics(self.predictions, self._policy)

    @cached_property
    def _matrix_catalog(self) -> Catalog:
        return threshold_metrics(self.predictions, self._flagging or self._policy)

    @cached_property
    def _summary_catalog(self) -> Catalog:
        if not self._is_over_classes:
            return self.curve_metrics
        catalog = all_metrics(self.predictions.by_class(False), self._policy, self.curve_metrics)
        if self._flagging is not None:
            return catalog

        def find_without_threshold(name: str) -> Metric | None:
            metric = catalog.find(name)
            return None if metric is None or metric.needs_threshold else metric

        without_threshold = catalog.keeping(lambda metric: not metric.needs_threshold)
        return replace(without_threshold, families=[find_without_threshold])

    def check_metrics(self) -> None:
        """Refuse any of `metrics` that no table has, with the names that the query's table does have."""
        catalogs = [self._threshold_catalog, self._summary_catalog, self._matrix_catalog]
        reads_only_summary = "summary" in self._named and "sweep" not in self._named
        nearest_catalog = self._summary_catalog if reads_only_summary else self._threshold_catalog
        for metric in self.metrics:
            if not any(_resolve_if_known(catalog, metric) for catalog in catalogs):
                nearest_catalog.resolve(metric)

    def _metrics_from(self, catalog: Catalog) -> tuple[list[Metric], Level | None]:
        """A table's metrics, and the level of their intervals.

        They are those of `metrics` that the catalog has, or else its defaults, and then any that the query
        names. A name such as `recall_low` asks for intervals.
        """
        given = [metric for name in self.metrics for metric in _resolve_if_known(catalog, name)]
        if not given and self.predictions.why_no_labels is None:
            given = catalog.resolve(None)
        by_name = {metric.name: metric for metric in given}
        interval = self.interval
        for word in self.words:
            if word in self.predictions.keys.names:
                continue
            name = re.sub("_(low|high|min|max)$", "", word)
            metric = by_name.get(name) or catalog.find(name)
            if metric is None:
                continue
            by_name[name] = metric
            if interval is None and word.endswith(("_low", "_high")):
                interval = USUAL_LEVEL
        metrics = [metric for name, metric in by_name.items() if name not in catalog.columns]
        if not metrics and self.predictions.why_no_labels is not None:
            self.predictions.needs_label_column()
        return metrics, Level.of(interval, self.interval_method)

    # For error messages

    def schemas(self) -> dict[str, list[str]]:
        """The columns of each table that these predictions can give."""
        schemas = {}
        for name in self._available:
            with suppress(CutlineError):
                frame = self._frame(name, self.predictions, _SharedEvaluation(None), list)
                schemas[name] = frame.collect_schema().names()
        return schemas

    def hints(self, schemas: Mapping[str, list[str]]) -> list[str]:
        """What to do about each metric that the query names, but that needs an option first."""
        columns = {name for table in self._named for name in schemas.get(table, [])}
        hints = dict(self._threshold_catalog.hints)
        needs = {
            "decisions": "rows with one score each",
            "matrix": spell("--threshold"),
            "confusion": "one predicted class for each row",
            "monitor": spell("--reference"),
        }
        for name, need in needs.items():
            if name not in self._available:
                hints[name] = f"The table {name} needs {need}."
        if "decisions" in self._named:
            hints[FLAGGED] = f"In decisions, {FLAGGED} needs {spell('--threshold')}."
            hints[CASE_NUMBER] = f"{CASE_NUMBER} needs {spell('--id')}, or a column of scores for each model."
        return [hints[word] for word in self.words if word in hints and word not in columns]

    # The tables

    def frames(
        self, evaluation: Evaluation | None, columns_in_memory: _ColumnFilter = list
    ) -> dict[str, pl.LazyFrame]:
        """The tables that the query names. With no evaluation, they can be planned with but not collected.

        Each time that `sweep` is read, `columns_in_memory` says which of its columns the query may keep for
        every row.
        """
        predictions = self.predictions if evaluation is None else evaluation.predictions
        shared = _SharedEvaluation(evaluation)
        return {name: self._frame(name, predictions, shared, columns_in_memory) for name in self._named}

    def _frame(
        self,
        name: str,
        predictions: BoundPredictions,
        shared: _SharedEvaluation,
        columns_in_memory: _ColumnFilter,
    ) -> pl.LazyFrame:
        if name == "predictions":
            return _source_rows(predictions, self.operands)
        may_lack_labels = name in ("decisions", "monitor") and not self.predictions.has_label_column
        may_lack_labels |= self.predictions.why_no_labels is not None
        if not may_lack_labels and not (self.predictions.has_label_column and self.predictions.drops_missing):
            self.predictions.needs_label_column()
        if name == "sweep":
            return self._with_standard_keys(self._sweep(shared, columns_in_memory))
        planners = {
            "summary": self._summary,
            "calibration": self._calibration,
            "matrix": self._matrix,
            "confusion": self._confusion,
            "decisions": self._decisions,
            "monitor": self._monitor,
        }
        plan = planners[name]()
        table = shared.once(plan.compute)
        return self._with_standard_keys(defer(lambda: [conformed(table(), plan.schema)], plan.schema))

    def _sweep(self, shared: _SharedEvaluation, columns_in_memory: _ColumnFilter) -> pl.LazyFrame:
        metrics, level = self._metrics_from(self._threshold_catalog)
        grid = sweep_grid(self.predictions, self.thresholds, metrics, level)
        schema = self.predictions.schema(sweep_columns(self.predictions, self._policy, metrics, level))
        counts_schema = counted_columns(self.predictions, self._policy, metrics, level)
        sweep = shared.once(lambda evaluation: Sweep(evaluation, grid, metrics, level))

        def pieces(*_: object) -> Iterator[pl.DataFrame]:
            kept_schema = {name: schema[name] for name in columns_in_memory(schema.names())}
            return (conformed(piece, counts_schema) for piece in sweep().pieces(kept_schema))

        if self.has_large_sweep and not self.predictions.keys.totals:
            # Mentions that shared one stream would have to keep it in memory, so each gets its own.
            counts = scan_batches(pieces, counts_schema)
        else:
            counts = defer(pieces, counts_schema)
        return with_metrics(counts, metrics).select(map(column, schema))

    def _summary(self) -> _Plan:
        predictions = self.predictions.by_class(self.per_class)
        metrics, level = self._metrics_from(self._summary_catalog)

        def compute(evaluation: Evaluation) -> pl.DataFrame:
            view = evaluation.by_class(predictions.keys.per_class)
            return view.with_totals(lambda groups: metric_table(groups, metrics, level))

        return _Plan(predictions.schema(metric_columns(predictions, self._policy, metrics, level)), compute)

    def _calibration(self) -> _Plan:
        calibration = Calibration.of(
            self.predictions, self.bins, Level.usual(self.interval, self.interval_method)
        )
        schema = self.predictions.schema(calibration.columns(self.predictions))
        return _Plan(schema, lambda evaluation: evaluation.with_totals(calibration.table))

    def _matrix(self) -> _Plan:
        assert self._flagging is not None
        metrics, level = self._metrics_from(self._matrix_catalog)
        schema = self.predictions.schema(sweep_columns(self.predictions, self._flagging, metrics, level))

        def compute(evaluation: Evaluation) -> pl.DataFrame:
            return evaluation.with_totals(
                lambda groups: metric_table(groups, metrics, level, policy=evaluation.policy)
            )

        return _Plan(schema, compute)

    def _confusion(self) -> _Plan:
        predictions = self.predictions.by_class(False)
        schema = predictions.schema(pair_columns(predictions, self._policy))
        return _Plan(schema, lambda evaluation: evaluation.by_class(False).with_totals(pair_table))

    def _decisions(self) -> _Plan:
        decisions = Decisions.of(self.predictions, self._flagging, None if self.selects_all else self.words)
        return _Plan(decisions.schema, decisions.table)

    def _monitor(self) -> _Plan:
        """With any metric that the query names, be it as `estimated_f1`."""
        assert self.plan_monitor is not None
        usual = self.plan_monitor(self.metrics or None, None).watch.metrics
        catalog = two_class_metrics(self.predictions, self._policy, self.curve_metrics)
        words = [word.removeprefix(ESTIMATED).removeprefix(REFERENCE) for word in self.words]
        given = replace(self, words=words, metrics=[])
        named, level = given._metrics_from(replace(catalog, defaults=()))
        plan = self.plan_monitor(distinct([*usual, *named]), level)  # type: ignore[arg-type]
        return _Plan(self.predictions.schema(plan.watch.columns(self.predictions)), plan.table)

    def _with_standard_keys(self, table: pl.LazyFrame) -> pl.LazyFrame:
        """The table with `model` and `period` if the query names them, so that it serves any predictions."""
        keys = self.predictions.keys
        lacking = {name for name in self.words if name not in keys.names}
        added = []
        if "model" in lacking and keys.model is None:
            added.append(pl.lit(self.predictions.scores[0].name).alias("model"))
        if "period" in lacking and keys.period is not None:
            added.append(column(keys.period.name).alias("period"))
        if self.predictions.why_no_labels is not None:
            table = table.with_columns(pl.lit(None, pl.Float64).alias(cell) for cell in CELLS)
        return table.select(*added, pl.all())


def needs_only_flags(words: Sequence[str]) -> bool:
    """Whether the results that a query names can all give `flag_rate` for a table with no labels."""
    named = {word.lower() for word in words} & {*TABLES, *_FURTHER_TABLES} - {"predictions"}
    return bool(named) and named <= {"sweep", "matrix"}


def _resolve_if_known(catalog: Catalog, metric: Column) -> list[Metric]:
    try:
        return catalog.resolve(metric)
    except ArgumentError:
        return []


def _source_rows(predictions: BoundPredictions, operands: set[str]) -> pl.LazyFrame:
    """The table `predictions`, with NaN as null. Integers in arithmetic are widened, so as not to wrap."""
    predictions.needs_rows("The table predictions")
    if predictions.prevalence is not None or predictions.recalibration:
        predictions.observer.warn(
            f"predictions has the source's own rows, without {spell('--prevalence')} or "
            f"{spell('--recalibration')}."
        )
    frames = []
    for part in predictions.table.parts_for(Request({}, predictions.where)):
        # Under working names, since Polars would take a name such as `*` for a pattern.
        names = {f"\0{number}": name for number, name in enumerate(part.schema)}
        roles = {alias: Role("--query", name, name, "value") for alias, name in names.items()}
        if predictions.delay is None or predictions.delay.as_of is None:  # The latter only while planning.
            frames.append(part.select(Request(roles, predictions.where)).rename(names))
        else:
            rows = part.select(Request(roles | {"recent": predictions.delay.is_recent}, predictions.where))
            frames.append(rows.remove("recent").drop("recent").rename(names))
    small_operands = pl.selectors.by_dtype(*_SMALL_INTEGERS) & pl.selectors.by_name(
        operands, require_all=False
    )
    rows = pl.concat(frames, how="diagonal_relaxed")
    return rows.with_columns(small_operands.cast(pl.Int64), pl.selectors.float().fill_nan(None))
