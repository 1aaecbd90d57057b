"""`check`: a release gate. Every condition must hold for every model and segment."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import polars as pl

from cutline.analysis import measures
from cutline.analysis.bounds import BOUNDS
from cutline.analysis.compare import Comparison, every_metric, needs_cut
from cutline.analysis.conditions import Condition, parse_conditions
from cutline.analysis.cuts import PolicyBins, Threshold, resolve_cut
from cutline.analysis.draws import Level
from cutline.analysis.summary import Summary
from cutline.analysis.tables import MetricTable
from cutline.catalog import CELLS, Catalog, Metric, with_metrics
from cutline.counting.bins import Bins
from cutline.counting.groups import UNSCORED
from cutline.counting.job import TOTAL_OVER, UNLABELLED, Input, Job, Options, Schema, make_job
from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import Columns, column
from cutline.wording import group_text, key_text

# How a condition's names for a comparison map to the columns of `compare`.
_AGAINST = {
    "baseline_(.+)": "baseline_value",
    "(.+)_difference": "difference",
    "(.+)_difference_low": "difference_low",
    "(.+)_difference_high": "difference_high",
    "(.+)_p_value": "p_value",
    "(.+)_p_adjusted": "p_adjusted",
}
_SHARED = "_shared "
_DROPPED = {"unlabelled": UNLABELLED, "unscored": UNSCORED}


def check(
    predictions: Input,
    *,
    require: Columns,
    threshold: Threshold | None = None,
    baseline: str | None = None,
    candidate: str | Sequence[str] | None = None,
    min_rows: int = 0,
    interval: float = 0.95,
    max_fpr: float = 0.1,
    bins: int = 10,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """One row for each group and condition, with its `value` and whether it `passed`.

    An undefined value does not pass. `passed` is null for a skipped group, unless all of its
    model's are: a model with nothing checked fails. So `result["passed"].all()` is the gate's verdict.

    Args:
        require: Conditions over the metrics of `sweep` and `summary`, and ends such as `recall_low`.
        threshold: As for `matrix`.
        baseline: A model. Conditions may then name `baseline_recall`, `recall_difference`, its `_low` and
            `_high`, `recall_p_value` and `recall_p_adjusted`, and likewise for any metric.
        candidate: The models to put the conditions to. Default: all.
        min_rows: A segment is skipped if no model has so many rows in it.
        interval: The level of the interval ends.
        max_fpr, bins, options: As for `summary`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.check(rows, require=["roc_auc > 0.7", "recall > 0.7"]).select("value", "passed").collect().rows()
    [(0.75, True), (0.5, False)]
    """
    job, cut = resolve_cut(make_job(predictions, options), threshold)
    gate = Gate.of(
        job, require, cut, interval, baseline, candidate, min_rows=min_rows, max_fpr=max_fpr, bins=bins
    )
    return job.defer(gate.run, gate.columns())


@dataclass(frozen=True)
class _Figure:
    """A name in a condition: a metric's own value, an end of its interval, or a column of its comparison."""

    metric: Metric
    part: str  # Empty, `_low`, `_high`, `_min`, `_max`, or a column of `compare`.

    @property
    def is_end(self) -> bool:
        return self.part in ("_low", "_high")

    @property
    def compared(self) -> bool:
        return self.part in _AGAINST.values()


@dataclass(frozen=True)
class Gate:
    """Conditions for a job. Only the tables that they name are computed."""

    job: Job
    conditions: list[Condition]
    figures: dict[str, _Figure]
    cut: Bins
    level: Level
    baseline: str | None
    candidates: list[str]
    min_rows: int = 0
    max_fpr: float = 0.1
    bins: int = 10

    @classmethod
    def of(
        cls,
        job: Job,
        require: Columns,
        cut: Bins,
        interval: float = 0.95,
        baseline: str | None = None,
        candidate: str | Sequence[str] | None = None,
        **settings: Any,
    ) -> "Gate":
        known = every_metric(job)
        figures: dict[str, _Figure] = {}

        def figure(name: str) -> Metric | None:
            if name in _DROPPED:
                return Metric(name, pl.col(_DROPPED[name]), description=f"Share of the rows that are {name}.")
            if (found := _figure(known, name)) is None:
                return None
            if found.compared and baseline is None:
                raise ArgumentError(f'--require names "{name}", which needs a model as --baseline.')
            if found.part in BOUNDS and not Summary(job, [found.metric]).bounded:
                raise ArgumentError(
                    f'--require names "{name}". Only curve measures of stored counts have bounds.'
                )
            figures[name] = found
            return Metric(name, pl.col(f"_figure {name}"))

        catalog = Catalog(
            known.columns, (), families=[figure], hints=known.hints, listed=(*known.entries, *_DROPPED)
        )
        if not (conditions := parse_conditions(require, catalog)):
            raise ArgumentError('check needs a condition, such as --require "recall >= 0.9".')
        if baseline is not None and not any(found.compared for found in figures.values()):
            raise ArgumentError(
                'No condition uses --baseline. Name its figures, as in --require "recall >= baseline_recall" '
                'or --require "roc_auc_difference_low > -0.01".'
            )
        joined = () if baseline is None else ("metric", "baseline", *_AGAINST.values())
        job.reserve((found.metric for found in figures.values()), *CELLS, "threshold", *figures, *joined)
        given = candidate if isinstance(candidate, list | tuple) else [candidate]
        candidates = [key_text(name) for name in given if name is not None]
        if candidates and job.model is None:
            raise ArgumentError("--candidate needs several models: name --model, or give --score for each.")
        named = None if baseline is None else str(baseline)
        return cls(job, conditions, figures, cut, Level(interval), named, candidates, **settings)

    def columns(self) -> Schema:
        figures: Schema = {"rows": pl.Int64, "value": pl.Float64, "passed": pl.Boolean}
        return {"condition": pl.String, **figures, "status": pl.String}

    @property
    def uses_cut(self) -> bool:
        return any(
            needs_cut(m)
            for m in [*(c.test for c in self.conditions), *(f.metric for f in self.figures.values())]
        )

    def run(self) -> pl.DataFrame:
        frame = self._figures().with_row_index("_group")
        tables = []
        for condition in self.conditions:
            rows, lacking = frame.filter("_judged"), pl.col("_absent")
            if self._is_against_baseline(condition):
                others = rows.filter(pl.col("_model") != self.baseline)
                shared = pl.selectors.starts_with(_SHARED).name.map(lambda name: name.removeprefix(_SHARED))
                rows, lacking = (
                    others.with_columns(shared).cast(frame.schema),
                    lacking | pl.col("_no_baseline"),
                )
            passed = ~lacking & self._holds(condition, rows)
            tables.append(
                rows.with_columns(
                    value=condition.value(rows), passed=passed, condition=pl.lit(condition.text)
                )
            )
        table = pl.concat(tables).sort("_group", maintain_order=True)
        if unchecked := [name for name in self.candidates if name not in table["_model"]]:
            raise ArgumentError(
                f'--candidate "{unchecked[0]}" is the baseline, so no condition is put to it.'
            )
        skipped = pl.col("_largest") < self.min_rows
        outcome = pl.when("passed").then(pl.lit("passed")).otherwise(pl.lit("failed"))
        return table.with_columns(
            passed=pl.when(~skipped).then("passed").when(skipped.all().over("_model")).then(False),
            status=pl.when(skipped).then(pl.lit("skipped")).otherwise(outcome),
        )

    def _named(self, condition: Condition) -> dict[str, _Figure]:
        names = (used.name for used in condition.test.uses)
        return {name: self.figures[name.lower()] for name in names if name.lower() in self.figures}

    def _is_against_baseline(self, condition: Condition) -> bool:
        return any(figure.compared for figure in self._named(condition).values())

    def _holds(self, condition: Condition, frame: pl.DataFrame) -> pl.Series:
        """Where stored counts give a measure only within bounds, the condition must hold all through them."""
        bounds = {
            name: [frame[figure.metric.name + end] for end in BOUNDS]
            for name, figure in self._named(condition).items()
            if not figure.part and figure.metric.name + BOUNDS[0] in frame
        }
        return condition.holds_between(frame, bounds) if bounds else condition.holds(frame)

    def _with_coverage(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Every model in every segment, with whether it lacks that segment and whether it is judged there."""
        job = self.job
        segment = [*(key.name for key in job.segments), *([TOTAL_OVER] if job.totals else [])]
        if isinstance(self.cut, PolicyBins):
            self.cut.policy.warn_of_unused(frame, job)
        if job.model is None:
            return frame.with_columns(_model=pl.lit(""), _largest="rows", _absent=False, _judged=True)
        models = frame["model"].unique(maintain_order=True)
        names = pl.DataFrame({"model": models, "_model": list(map(key_text, models))})
        for name in set(self.candidates) - set(names["_model"]):
            known = names["_model"]
            raise ArgumentError(
                f'--candidate "{name}" is not a model. The models are: {listing(known)}.'
                + suggestion(name, known)
            )
        if segment:
            segments = frame.select(map(column, segment)).unique(maintain_order=True)
            names = names.join(segments, how="cross")
        keys = ["model", *segment]
        frame = frame.join(names, keys, "full", nulls_equal=True, coalesce=True, maintain_order="left_right")
        model, rows = pl.col("_model"), pl.col("rows").fill_null(0)
        within = list(map(column, segment)) or [pl.lit(0)]
        is_candidate = model.is_in(self.candidates) if self.candidates else pl.lit(True)
        must_have = bool(self.candidates) or self.baseline is not None
        frame = frame.with_columns(
            rows=rows,
            _largest=rows.max().over(within),
            _absent=rows == 0,
            _no_baseline=((model == pl.lit(self.baseline, pl.String)) & (rows == 0)).any().over(within),
            _judged=is_candidate & (pl.col("rows").is_not_null() | must_have),
        )
        lacking = frame.filter(
            pl.col("_absent"),
            pl.col("_largest") > 0,
            is_candidate | (model == self.baseline if self.baseline else False),
        )
        if segment and len(lacking):
            found = listing(
                f"({group_text(row, job.names)})" for row in lacking.head(5).iter_rows(named=True)
            )
            more = f" and {len(lacking) - 5:,} more" * (len(lacking) > 5)
            job.observer.warn(f"There are no rows for {found}{more}, though another model has that segment.")
        return frame

    def _wanted(self, *, at_cut: bool) -> tuple[list[Metric], Level | None]:
        own = [f for f in self.figures.values() if not f.compared and needs_cut(f.metric) == at_cut]
        level = self.level if any(figure.is_end for figure in own) else None
        return list({figure.metric.name: figure.metric for figure in own}.values()), level

    def _figures(self) -> pl.DataFrame:
        """A row for each group, with a column for each name in the conditions."""
        overall, level = self._wanted(at_cut=False)
        ends = [f.metric.name for f in self.figures.values() if f.is_end]
        asked = {metric.name: metric for metric in [measures.CATALOG.entries["rows"], *overall]}
        frame = Summary(self.job, list(asked.values()), level, self.max_fpr, self.bins, ends).run()
        at_cut, level = self._wanted(at_cut=True)
        if at_cut or any(needs_cut(condition.test) for condition in self.conditions):
            counted = with_metrics(MetricTable(self.job, at_cut, level).at(self.cut), at_cut)
            frame = frame.hstack(counted.drop(frame.columns, strict=False))  # Both have the same groups.
        plain = {name: f.metric.name + f.part for name, f in self.figures.items() if not f.compared}
        binding, named = self.job.binding, any(UNSCORED in c.test.reads() for c in self.conditions)
        if named and binding.stored and (binding.weight or binding.costs) and frame[UNSCORED].sum():
            self.job.observer.warn("In these counts, unscored also holds the rows with no weight or cost.")
        frame = frame.with_columns(column(source).alias(f"_figure {name}") for name, source in plain.items())
        frame = self._with_coverage(frame)
        return frame if self.baseline is None else self._with_comparison(frame, self.baseline)

    def _with_comparison(self, frame: pl.DataFrame, baseline: str) -> pl.DataFrame:
        wanted = {f"_figure {name}": figure for name, figure in self.figures.items() if figure.compared}
        # Beside the baseline's figures, a model's own are taken on the cases that both scored.
        for condition in filter(self._is_against_baseline, self.conditions):
            for name, own in self._named(condition).items():
                if not own.part and own.metric.canonical not in measures.COUNTS:
                    wanted[f"{_SHARED}_figure {name.lower()}"] = _Figure(own.metric, "value")
        wanted[f"{_SHARED}rows"] = _Figure(next(iter(wanted.values())).metric, "rows")
        metrics = list({figure.metric.name: figure.metric for figure in wanted.values()}.values())
        table = Comparison(
            self.job, baseline, metrics, self.cut, self.level, self.max_fpr, self.bins, self.candidates
        ).run()
        keys = [*self.job.names, *([TOTAL_OVER] if self.job.totals else [])]
        for name, figure in wanted.items():
            found = table.filter(metric=figure.metric.name).select(*map(column, keys), **{name: figure.part})
            frame = frame.join(found, keys, "left", nulls_equal=True, maintain_order="left")
        return frame


def _figure(known: Catalog, name: str) -> _Figure | None:
    patterns = {
        "(.+)": "",
        "(.+)_low": "_low",
        "(.+)_high": "_high",
        "(.+)_min": "_min",
        "(.+)_max": "_max",
        **_AGAINST,
    }
    for pattern, part in patterns.items():
        match = re.fullmatch(pattern, name)
        if match and match[1] not in CELLS and (metric := known.find(match[1])):
            return None if part and metric.canonical in measures.COUNTS else _Figure(metric, part)
    return None
