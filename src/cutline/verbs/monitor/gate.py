"""`--require`: conditions on the columns of `monitor`'s own table."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from cutline.columns import BOUNDS, TOTAL_OVER, working
from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import Columns, column
from cutline.metrics.catalog import Catalog
from cutline.metrics.conditions import Condition, is_of_keys, parse_conditions
from cutline.metrics.record import Metric
from cutline.spec.job import Job, Schema
from cutline.spec.key_terms import JobKeys
from cutline.wording import told_apart

_FIGURE = working("figure ")
GATE_COLUMNS: Schema = {"passed": pl.Boolean, "unmet": pl.String}


@dataclass(frozen=True)
class PeriodGate:
    """As in `check`, an undefined value does not pass."""

    conditions: list[Condition]
    named: dict[str, str]  # The columns that they read, by the names that they give them.

    @classmethod
    def of(cls, job: Job, require: Columns | None, columns: Schema) -> "PeriodGate":
        """`columns` are the result's, after its keys."""
        keys = JobKeys(job)
        known, named = {name.lower(): name for name in columns}, dict[str, str]()

        def figure(name: str) -> Metric | None:
            if name not in known and keys.has(name):
                return None
            if name not in known:
                raise ArgumentError(
                    f'--require names "{name}", which is not a figure of the result.'
                    f"{suggestion(name, columns)} There are: {listing(columns, most=60)}. --metrics and "
                    "--interval add others."
                )
            named[name] = known[name]
            return Metric(name, pl.col(_FIGURE + name))

        functions = tuple({name.partition("(")[0] for name in known if "(" in name})
        try:
            catalog = Catalog((), (), families=[figure], functions=functions)
            return cls(parse_conditions(require, catalog, keys), named)
        except ArgumentError as error:
            if "alert" in named and "cannot be computed" in error.args[0]:
                raise ArgumentError(f"{error.args[0]} Test alert with IS NULL or IS NOT NULL.") from None
            raise

    def cases(self, table: pl.DataFrame, keys: Sequence[str]) -> list[pl.DataFrame]:
        """For each condition, a table like that of `check`."""
        # Conditions are arithmetic, so all that they can ask of an alert is whether there is one.
        figures = table.with_columns(alert=pl.when(pl.col("alert").is_not_null()).then(1.0))
        frame = figures.select(
            *map(column, keys), *(column(own).alias(_FIGURE + n) for n, own in self.named.items())
        )
        found = []
        for condition in self.conditions:
            read = {name: self.named[name.lower()] for name in condition.term.columns if not is_of_keys(name)}
            # Where stored counts give a metric only within bounds, it must hold all through them.
            bounds = {
                name: [table[own + end] for end in BOUNDS]
                for name, own in read.items()
                if own + BOUNDS[0] in table
            }
            passed = condition.holds_between(frame, bounds) if bounds else condition.holds(frame)
            is_text = "alert" in read.values()
            none = pl.lit(None, pl.Float64)
            found.append(
                table.select(
                    *map(column, [*keys, *{TOTAL_OVER} & set(table.columns)]),
                    "rows",
                    "threshold",
                    condition=pl.lit(condition.text),
                    value=none if is_text else condition.value(frame),
                    compared_with=none if is_text else condition.compared_with(frame),
                    passed=passed,
                    status=pl.when(passed).then(pl.lit("passed")).otherwise(pl.lit("failed")),
                    remark=pl.col("alert"),
                    is_figure=pl.lit(not is_text and condition.subject is not None),
                )
            )
        return found

    def judged(self, table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """The table with the `GATE_COLUMNS`."""
        if not self.conditions:
            return table
        unmet: list[list[str]] = [[] for _ in range(len(table))]
        for cases in self.cases(table, keys):
            for row in cases.with_row_index("place").filter(~pl.col("passed")).iter_rows(named=True):
                value = (
                    "undefined" if row["value"] is None else told_apart(row["value"], row["compared_with"])[0]
                )
                unmet[row["place"]].append(row["condition"] + f" (it is {value})" * row["is_figure"])
        texts = pl.Series(["; ".join(own) or None for own in unmet], dtype=pl.String)
        return table.with_columns(passed=texts.is_null(), unmet=texts)
