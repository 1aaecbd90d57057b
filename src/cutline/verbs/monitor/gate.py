"""`--require`: conditions on the columns of `monitor`'s own table."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from cutline.columns import BOUNDS, TOTAL_OVER, working
from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import Columns, column
from cutline.gate.expected import bounds_unscored
from cutline.gate.judging import LACK, judged, unmet
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.key_terms import JobKeys
from cutline.metrics.catalog import Catalog
from cutline.metrics.conditions import Condition, parse_conditions
from cutline.metrics.record import Metric

_FIGURE = working("figure ")
GATE_COLUMNS: Schema = {"passed": pl.Boolean, "unmet": pl.String, "why_failed": pl.String}
_SIZES = ("rows", "unlabelled", "unscored")


@dataclass(frozen=True)
class PeriodGate:
    """The conditions, and the columns behind their names."""

    conditions: list[Condition]
    named: dict[str, str]  # The columns that they read, by the names that they give them.

    @classmethod
    def of(cls, predictions: BoundPredictions, require: Columns | None, columns: Schema) -> "PeriodGate":
        """`columns` are the result's, after its keys."""
        keys = JobKeys(predictions)
        known, named = {name.lower(): name for name in (*columns, "unscored")}, dict[str, str]()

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
            return Metric(name, pl.col(_FIGURE + name), can_excuse=name in _SIZES)

        functions = tuple({name.partition("(")[0] for name in known if "(" in name})
        try:
            catalog = Catalog((), (), families=[figure], functions=functions)
            return cls(parse_conditions(require, catalog, keys), named)
        except ArgumentError as error:
            if "alert" in named and "cannot be computed" in error.args[0]:
                raise ArgumentError(f"{error.args[0]} Test alert with IS NULL or IS NOT NULL.") from None
            raise

    @property
    def allows_unscored(self) -> bool:
        return bounds_unscored(self.conditions)

    @property
    def reads_alert(self) -> bool:
        return "alert" in self.named

    def cases(self, result: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """From the verb's result, a table like that of `check`."""
        groups, found = self._groups(result.rename({"why_failed": LACK}), keys), []
        for condition in self.conditions:
            cases = judged(condition, groups)
            if condition.names("alert"):
                cases = cases.with_columns(
                    value=pl.lit(None, pl.Float64), compared_with=pl.lit(None, pl.Float64)
                )
            status = pl.when("passed").then(pl.lit("passed")).otherwise(pl.lit("failed"))
            shown = result.select("rows", "threshold", *{TOTAL_OVER} & set(result.columns), remark="alert")
            verdict = cases.select(
                "condition", "value", "compared_with", "passed", "why_failed", status=status
            )
            found.append(pl.DataFrame([*result[list(keys)], *shown, *verdict]))
        return pl.concat(found)

    def judged(self, table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """The table with the `GATE_COLUMNS`."""
        if not self.conditions:
            return table
        texts = unmet(self.conditions, self._groups(table, keys))
        return table.with_columns(passed=texts.is_null(), unmet=texts, why_failed=pl.col(LACK))

    def _groups(self, table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """The keys and the lack of each row, and its figures under the names that the conditions read."""
        # Conditions are arithmetic, so all that they can ask of an alert is whether there is one.
        table = table.with_columns(alert=pl.when(pl.col("alert").is_not_null()).then(1.0))
        figures = [
            column(source + end).alias(_FIGURE + name + end)
            for name, source in self.named.items()
            for end in ("", *BOUNDS)
            if source + end in table
        ]
        return table.select(*map(column, keys), LACK, *figures)
