"""`monitor` as a gate: the conditions on its own table, and the rows that may be missing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import ALERT_KIND, ALERT_ON, BOUNDS, TOTAL_OVER, working
from cutline.engine.groups import NO_SCORE, SEEN
from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import Columns
from cutline.expressions.terms import column
from cutline.gate.arrivals import Arrivals
from cutline.gate.expected import bounds_unscored
from cutline.gate.judging import LACK, STATUS, judged, unmet
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import ConditionKeys
from cutline.inputs.keys import Key
from cutline.metrics.catalog import Catalog
from cutline.metrics.conditions import Condition, parse_conditions
from cutline.metrics.record import Metric
from cutline.policies.positions import in_keys_of, positions
from cutline.spelling import spell
from cutline.verbs.monitor.counting import Counted

GATE_COLUMNS: Schema = {"passed": pl.Boolean, "unmet": pl.String, "why_failed": pl.String}
_FIGURE = working("figure ")
_SIZES = ("rows", "unlabelled", "unscored")  # A test of one of these can excuse an undefined figure.


@dataclass(frozen=True)
class PeriodGate:
    """The conditions of `--require`, and the columns behind their names."""

    conditions: list[Condition]
    columns: dict[str, str]  # The columns that they read, by their lowercase names.

    @classmethod
    def of(cls, predictions: BoundPredictions, require: Columns | None, columns: Schema) -> "PeriodGate":
        """`columns` are the result's, after its keys."""
        # A condition tests the kind of alert as it does a key, since both are text.
        kind = Key(ALERT_KIND, pl.String(), None)
        keys = ConditionKeys(
            predictions.with_keys(segments=(*predictions.keys.segments, kind), totals=predictions.keys.totals)
        )
        columns = {name: dtype for name, dtype in columns.items() if name not in (ALERT_KIND, ALERT_ON)}
        available = {name.lower(): name for name in (*columns, "unscored")}
        named: dict[str, str] = {}

        def figure(name: str) -> Metric | None:
            if name in available:
                named[name] = available[name]
                return Metric(name, pl.col(_FIGURE + name), can_excuse=name in _SIZES)
            if keys.has(name):
                return None
            raise ArgumentError(
                f'{spell("--require")} names "{name}", which is not a figure of the result.'
                f"{suggestion(name, columns)} There are: {listing(columns, most=60)}. "
                f"{spell('--metrics')} and {spell('--interval')} add others."
            )

        functions = tuple({name.partition("(")[0] for name in available if "(" in name})
        catalog = Catalog((), (), families=[figure], functions=functions)
        try:
            conditions = parse_conditions(require, catalog, keys)
        except ArgumentError as error:
            # To a condition the alert is a number, so Polars refuses any test of its text.
            if "alert" in named and isinstance(error.__context__, pl.exceptions.PolarsError):
                raise ArgumentError(
                    f"{error} Test alert with IS NULL or IS NOT NULL, or test {ALERT_KIND}."
                ) from None
            raise
        return cls(conditions, named)

    @property
    def allows_unscored(self) -> bool:
        return bounds_unscored(self.conditions)

    @property
    def reads_alert(self) -> bool:
        return "alert" in self.columns or any(
            ALERT_KIND in condition.test.reads() for condition in self.conditions
        )

    def judged(self, table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """The table with the `GATE_COLUMNS`."""
        if not self.conditions:
            return table
        texts = unmet(self.conditions, self._figures(table, keys))
        return table.with_columns(passed=texts.is_null(), unmet=texts, why_failed=pl.col(LACK))

    def cases(self, table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """From the verb's result, a table like that of `check`: a row for each group and condition."""
        figures = self._figures(table.rename({"why_failed": LACK}), keys)
        shown = [*keys, "rows", "threshold"]
        if TOTAL_OVER in table:
            shown.append(TOTAL_OVER)
        groups = table.select(*map(column, shown), remark="alert")

        parts = []
        for condition in self.conditions:
            verdicts = judged(condition, figures).select(
                "condition", "value", "compared_with", "passed", "why_failed", status=STATUS
            )
            if condition.names("alert"):  # An alert is words, and has no value.
                no_value = pl.lit(None, pl.Float64)
                verdicts = verdicts.with_columns(value=no_value, compared_with=no_value)
            parts.append(groups.hstack(verdicts))
        return pl.concat(parts)

    def _figures(self, table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """Each row's keys and `LACK`, and its figures under the names that the conditions read."""
        # Conditions are arithmetic, so all that they can ask of an alert is whether there is one.
        table = table.with_columns(alert=pl.when(pl.col("alert").is_not_null()).then(1.0))
        figures = []
        for name, source in self.columns.items():
            for bound in ("", *BOUNDS):
                if source + bound in table:
                    figures.append(column(source + bound).alias(_FIGURE + name + bound))
        return table.select(*map(column, keys), ALERT_KIND, LACK, *figures)


# Rows that did not come


@dataclass(frozen=True)
class KeyedArrivals:
    """`Arrivals`, which knows each model and segment by a number, with the keys behind those numbers."""

    arrivals: Arrivals
    series: pl.DataFrame  # The keys, in the order of the numbers.
    period: Key

    @classmethod
    def of(
        cls, periods: Counted, reference: Counted, dated: Counted | None, chance: float, *, is_within: bool
    ) -> "KeyedArrivals":
        """`dated` is the reference by period."""
        period = periods.predictions.keys.period
        assert period is not None and period.every is not None
        keys = periods.sizes.select(column(name) for name in periods.keys.columns if name != period.name)
        reference_keys = in_keys_of(keys, reference.sizes)
        series = pl.DataFrame()
        if keys.width:
            series = pl.concat([keys, reference_keys]).unique(maintain_order=True)

        def numbered(sizes: pl.DataFrame, their_keys: pl.DataFrame) -> pl.DataFrame:
            number = positions(their_keys, series) if keys.width else np.zeros(len(sizes), np.int64)
            dates = [column(period.name).alias("period")] if period.name in sizes else []
            return sizes.select(*dates, series=pl.Series(number), rows=SEEN, unscored=NO_SCORE)

        def read_dated_reference() -> pl.DataFrame:
            sizes = periods.sizes.clear() if dated is None else dated.sizes
            return numbered(sizes, in_keys_of(keys, sizes))

        of_new_models = []
        if "model" in keys:
            has_scores = reference.sizes[SEEN] > reference.sizes[NO_SCORE]
            known_models = reference_keys.filter(has_scores).select("model").unique()
            is_new = np.isnan(positions(series.select("model"), known_models))
            of_new_models = np.flatnonzero(is_new).tolist()

        arrivals = Arrivals(
            groups=numbered(periods.sizes, keys),
            reference=numbered(reference.sizes, reference_keys).group_by("series", maintain_order=True).sum(),
            read_dated=read_dated_reference,
            is_within=is_within,
            new_models=of_new_models,
            every=period.every,
            chance=chance,
        )
        return cls(arrivals, series, period)

    def lacks(self, *, allows_unscored: bool) -> pl.DataFrame:
        """The keys and the `LACK` of each group that has one."""
        lacks = self.arrivals.lacks(allows_unscored=allows_unscored)
        keys = [key.gather(lacks["series"]) for key in self.series]
        return pl.DataFrame([*keys, lacks["period"].alias(self.period.name), lacks[LACK]])
