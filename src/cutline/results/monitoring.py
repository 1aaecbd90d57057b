"""The result of `monitor` for people: its figures, the alerts in words, and last the verdict."""

from collections.abc import Iterator, Sequence

import polars as pl

from cutline.columns import ENDS, ESTIMATED, REFERENCE, TOTAL_OVER
from cutline.errors import plural
from cutline.expressions import column
from cutline.wording import group_text

_MOST_SENTENCES = 20
_WORDS = ("alert", "passed", "unmet", "why_failed")


def period_key(table: pl.DataFrame, keys: Sequence[str]) -> str | None:
    """The last key of dates."""
    return next((key for key in reversed(keys) if table.schema[key] in (pl.Date, pl.Datetime)), None)


def watched_metrics(table: pl.DataFrame) -> list[str]:
    """Those that have estimates."""
    figures = table.columns[table.columns.index("rows") :]
    names = [name.removeprefix(ESTIMATED) for name in figures if name.startswith(ESTIMATED)]
    return [name for name in names if not (name.endswith(ENDS) and name.rpartition("_")[0] in names)]


def monitor_parts(
    table: pl.DataFrame, keys: Sequence[str]
) -> Iterator[tuple[pl.DataFrame, Sequence[str]] | str]:
    """Tables with their keys, and sentences."""
    period = period_key(table, keys)
    series, marks = [key for key in keys if key != period], [*{TOTAL_OVER} & set(table.columns)]
    figures = [name for name in table.columns if name not in (*keys, *marks, *_WORDS)]
    # What is the same in every period is shown once.
    same = [name for name in figures if name == "threshold" or name.startswith(REFERENCE)]
    within = [*map(column, [*series, *marks])] or [pl.lit(0)]
    variants = {name: column(name).drop_nulls().n_unique().over(within).max() for name in same}
    same = [name for name in same if table.select(variants[name]).item() <= 1]
    own = [name for name in figures if name not in same and table[name].count()]
    paired = [
        name
        for metric in watched_metrics(table)
        for prefix in (ESTIMATED, "")
        for name in own
        if name in (prefix + metric + end for end in ("", *ENDS, "_min", "_max"))
    ]
    flags = pl.when(pl.col("alert").is_not_null()).then(pl.lit("yes")).otherwise(pl.lit("no")).alias("alert")
    yield (
        table.select(*map(column, [*keys, *marks, *(name for name in own if name not in paired)]), flags),
        keys,
    )
    if paired:
        yield table[[*keys, *marks, *paired]], keys
    if same := [name for name in same if table[name].count()]:
        filled = table.with_columns(column(name).drop_nulls().first().over(within) for name in same)
        first = filled.filter(pl.int_range(pl.len()).over(within) == 0)
        yield first[[*series, *marks, *same]], series
    newest = (
        table.sort(column(period), descending=True, nulls_last=True, maintain_order=True) if period else table
    )
    yield from _sentences(newest, keys, "alert", "Alert in {}: {}.")
    if "unmet" in table.columns:
        is_told = pl.col("alert").str.contains(pl.col("unmet"), literal=True).fill_null(False)
        yield from _sentences(newest.filter(~is_told), keys, "unmet", "Not met in {}: {}.")
    yield monitor_verdict(table)


def _sentences(table: pl.DataFrame, keys: Sequence[str], name: str, form: str) -> Iterator[str]:
    rows = table.drop_nulls(name)
    for row in rows.head(_MOST_SENTENCES).iter_rows(named=True):
        yield form.format(group_text(row, keys), row[name])
    if len(rows) > _MOST_SENTENCES:
        yield f"… and {len(rows) - _MOST_SENTENCES:,} more, in the column {name} of --format csv."


def monitor_verdict(table: pl.DataFrame) -> str:
    alerts, size = table["alert"].count(), plural(len(table), "row")
    found = f"Alerts in {alerts:,} of {size}." if alerts else f"No alert in {size}."
    if "passed" not in table.columns:
        return found
    failed = (~table["passed"]).sum()
    return (
        f"Failed: {failed:,} of {size} did not meet the conditions. {found}" if failed else f"Passed. {found}"
    )
