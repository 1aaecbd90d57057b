"""Results as the tables and sentences that people read, in a terminal or in Markdown.

Most results are just one table. Each function here lays out one that has more to say, and states the
columns that it needs for that.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import polars as pl

from cutline.columns import (
    ACTUAL,
    ALERT_COLUMNS,
    BOUNDS,
    CLASS,
    ENDS,
    ESTIMATED,
    GAP,
    HOLDOUT,
    PREDICTED,
    REFERENCE,
    SCORE_SHIFT,
    TOTAL,
    TOTAL_OVER,
    UNCONSTRAINED,
)
from cutline.errors import listing, plural
from cutline.expressions.terms import column
from cutline.metrics.record import ratio
from cutline.policies.policy import CLASS_NUMBER
from cutline.policies.settings import is_setting
from cutline.results.keys import keys_before, period_key
from cutline.wording import group_text, key_text


class KeyedTable(NamedTuple):
    rows: pl.DataFrame
    keys: Sequence[str] = ()


Block: TypeAlias = KeyedTable | str | list[str]  # A table, a paragraph, or lines that stay as they are.
Layout: TypeAlias = Callable[
    [pl.DataFrame, list[str]], list[Block]
]  # From a table that has rows, and its keys.

NO_SLICES = "No slice is significantly worse than the rest."

_MOST_REASONS = 10
_MOST_WANTS = 5
_MOST_ALERTS = 20
_VERDICTS = ("better", "worse", "higher", "lower", "not distinguishable", None)


def laid_out(layout: Layout, table: pl.DataFrame, keys: list[str]) -> list[Block]:
    """With no rows there is nothing to say, and least of all that a check has passed."""
    if table.is_empty():
        return [KeyedTable(table, keys)]
    return layout(table, keys)


def about_group(row: Mapping[str, object], keys: Sequence[str], text: str) -> str:
    """The text after the row's model and segment, as in `country=DE: 3 groups`. Either may be absent."""
    return ": ".join(part for part in (group_text(row, keys), text) if part)


def _without(table: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Unlike `drop`, this takes no name for a pattern."""
    return table[[name for name in table.columns if name not in names]]


# Conditions that passed or failed

GATE_NEEDS = frozenset({"condition", "passed", "status"})


def gate_blocks(table: pl.DataFrame, keys: list[str]) -> list[Block]:
    """The checks, why some failed, and last the verdict."""
    return [KeyedTable(_without(gate_rows(table), ["why_failed"]), keys), *gate_sentences(table, keys)]


def gate_rows(table: pl.DataFrame) -> pl.DataFrame:
    """The columns in the order of a sentence. Those that no condition has a value for are left out."""
    up_to_condition = table.columns[: table.columns.index("condition") + 1]
    order = [*up_to_condition, "threshold", "rows", "value", "compared_with", "status", *table.columns]
    ordered = table[[name for name in dict.fromkeys(order) if name in table.columns]]
    optional = ("threshold", "compared_with", "rows_needed", "why_failed")
    empty = [name for name in optional if name in table.columns and not table[name].count()]
    return _without(ordered, ["passed", *empty])


def gate_sentences(table: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    return [*_reasons_for_failure(table, keys), *wants_of_evidence(table, keys), gate_verdict(table)]


def _reasons_for_failure(table: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    """A sentence for each of the first few groups whose figures do not show why they failed."""
    sentences = [
        f"Failed for {group_text(row, keys) or 'all rows'}: {row['why_failed']}."
        for row in table.drop_nulls("why_failed").iter_rows(named=True)
    ]
    sentences = list(dict.fromkeys(sentences))
    if len(sentences) <= _MOST_REASONS:
        return sentences
    more = len(sentences) - _MOST_REASONS
    return [*sentences[:_MOST_REASONS], f"… and {more:,} more, in the column why_failed of --format csv."]


def wants_of_evidence(table: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    """A sentence for each of the first few checks that fail only because an interval is too wide."""
    if "rows_needed" not in table.columns:
        return []
    sentences = []
    for row in table.drop_nulls("rows_needed").head(_MOST_WANTS).iter_rows(named=True):
        group = group_text(row, keys)
        check = f"{row['condition']} for {group}" if group else row["condition"]
        sentences.append(
            f"{check} fails only for want of evidence: at these rates it would take about "
            f"{row['rows_needed']:,} rows, and there are {row['rows']:,}."
        )
    return sentences


def never_checked(table: pl.DataFrame) -> str:
    """The words for a gate in which some model had a condition skipped in all of its groups."""
    conditions = table.filter(status="skipped", passed=False)["condition"].unique(maintain_order=True)
    if len(conditions) == table["condition"].n_unique():
        return "nothing was checked"
    return f"{listing(conditions)} could not be checked"


def gate_verdict(table: pl.DataFrame) -> str:
    failed = table.filter(status="failed").height
    judged = failed + table.filter(status="passed").height
    skipped = table.filter(status="skipped")

    unchecked = skipped.filter(passed=False)
    if len(unchecked):
        for_models = ""
        if judged and "model" in table.columns:
            for_models = f" for {listing(map(key_text, unchecked['model'].unique(maintain_order=True)))}"
        return f"Failed: {never_checked(table)}{for_models}, since every group has too few rows."

    checks = plural(judged, "check")
    verdict = f"Failed: {failed:,} of {checks} did not pass." if failed else f"Passed: {checks}."
    if len(skipped):
        verdict += f" {len(skipped):,} skipped, for too few rows."
    return verdict


# Models against a baseline

COMPARISON_NEEDS = frozenset({"model", "baseline", "metric", "difference", "paired", "verdict"})


def comparison_blocks(table: pl.DataFrame, keys: list[str]) -> list[Block]:
    """The differences, the method of the tests, and a sentence for each model."""
    kind = "Paired" if table["paired"][0] else "Unpaired"
    blocks: list[Block] = [
        KeyedTable(table.drop("baseline", "paired"), keys),
        f"{kind} tests against {table['baseline'][0]}. Verdicts go by p_adjusted, which allows for the "
        "number of tests (Holm). Intervals are not adjusted.",
    ]
    segment_keys = keys[1:]
    for (model,), model_rows in table.group_by("model", maintain_order=True):
        clauses = []
        for verdict in _VERDICTS:
            rows = model_rows.filter(pl.col("verdict").eq_missing(verdict))
            if len(rows):
                clauses.append(f"{verdict or 'untested'} in {_metrics_text(rows, segment_keys)}")
        blocks.append(f"Against {model_rows['baseline'][0]}, {key_text(model)} is {'; '.join(clauses)}.")
    return blocks


def _metrics_text(rows: pl.DataFrame, segment_keys: Sequence[str]) -> str:
    """The metrics of these rows, each with its segments."""
    texts = []
    for (metric,), metric_rows in rows.group_by("metric", maintain_order=True):
        if not segment_keys:
            texts.append(metric)
        elif len(metric_rows) > 2:
            texts.append(f"{metric} ({plural(len(metric_rows), 'segment')})")
        else:
            segments = [group_text(row, segment_keys) for row in metric_rows.iter_rows(named=True)]
            texts.append(f"{metric} ({' and '.join(segments)})")
    return listing(texts)


# Chosen thresholds

CHOICE_NEEDS = frozenset({"feasible", "rule"})


def choice_blocks(table: pl.DataFrame, keys: list[str]) -> list[Block]:
    """The figures of the rows that chose, and then those of any held-out rows."""
    start = table.columns.index("feasible")
    groups = table.columns[:start]
    figures = table.columns[start:]
    if not table["feasible"].any():
        return [KeyedTable(table[[*groups, "feasible"]], keys)]

    held_out = [name for name in figures if name.startswith(HOLDOUT) and name != HOLDOUT + "unmet"]
    not_for_people = ("unmet", HOLDOUT + "unmet", CLASS_NUMBER, *filter(is_setting, figures))
    choosing_rows = _without(table, [name for name in figures if name in (*held_out, *not_for_people)])
    is_joint = GAP in figures

    def tables(rows: pl.DataFrame) -> list[Block]:
        return _with_totals_apart(rows, keys) if is_joint else [KeyedTable(rows, keys)]

    blocks = tables(choosing_rows)
    if held_out:
        held_out_rows = table[[*groups, *held_out]]
        held_out_rows = held_out_rows.rename({name: name.removeprefix(HOLDOUT) for name in held_out})
        blocks = ["On the rows that chose:", *blocks, "On the held-out rows:", *tables(held_out_rows)]
    if is_joint:
        blocks.append(
            "The unconstrained figure is the best without --require-total. No thresholds that meet it beat "
            f"the total by more than {GAP}."
        )
    return blocks


def _with_totals_apart(table: pl.DataFrame, keys: list[str]) -> list[Block]:
    """The figures of `--require-total` are the same in all of a model's rows, so they are shown once."""
    figures = table.columns[table.columns.index("feasible") :]
    totals = [name for name in figures if name.startswith((TOTAL, UNCONSTRAINED)) or name == GAP]
    segments = KeyedTable(_without(table, totals), keys)
    if not totals:
        return [segments]

    all_keys = keys_before(table, "feasible")
    total_keys = ["model"] if "model" in all_keys else []
    model_count = table["model"].n_unique() if total_keys else 1
    # With folds, which are the last key, a model has totals for each.
    if all_keys != total_keys and table[[*total_keys, *totals]].drop_nulls().n_unique() > model_count:
        total_keys.append(all_keys[-1])
    models = table.filter(table[totals[0]].is_not_null())[[*total_keys, *totals]]
    return [segments, "Over all segments:", KeyedTable(models.unique(maintain_order=True), total_keys)]


# Periods and their alerts

MONITOR_NEEDS = frozenset({"rows", SCORE_SHIFT, "alert"})
_IN_SENTENCES = (*ALERT_COLUMNS, "passed", "unmet", "why_failed")


def monitor_blocks(table: pl.DataFrame, keys: list[str]) -> list[Block]:
    """The figures, the alerts in words, and last the verdict."""
    return [*monitor_tables(table, keys), *alert_sentences(table, keys), monitor_verdict(table)]


def monitor_tables(table: pl.DataFrame, keys: list[str]) -> list[KeyedTable]:
    """Each period's drift; its metrics beside their estimates; and once, what is the same in all periods."""
    period = period_key(table, keys)
    series_keys = [key for key in keys if key != period]
    total_marks = [TOTAL_OVER] if TOTAL_OVER in table.columns else []
    groups = [*keys, *total_marks]
    series = [column(name) for name in (*series_keys, *total_marks)] or [pl.lit(0)]

    def is_constant(name: str) -> bool:
        if name != "threshold" and not name.startswith(REFERENCE):
            return False
        return bool(table.select(column(name).drop_nulls().n_unique().over(series).max()).item() <= 1)

    figures = [
        name for name in table.columns if name not in (*groups, *_IN_SENTENCES) and table[name].count()
    ]
    constant = [name for name in figures if is_constant(name)]
    varying = [name for name in figures if name not in constant]
    metrics = _beside_estimates(varying, watched_metrics(table))
    drift = [name for name in varying if name not in metrics]

    has_alert = pl.when(pl.col("alert").is_not_null()).then(pl.lit("yes")).otherwise(pl.lit("no"))
    tables = [KeyedTable(table.select(*map(column, [*groups, *drift]), has_alert.alias("alert")), keys)]
    if metrics:
        tables.append(KeyedTable(table[[*groups, *metrics]], keys))
    if constant:
        filled = table.with_columns(column(name).drop_nulls().first().over(series) for name in constant)
        first_periods = filled.filter(pl.int_range(pl.len()).over(series) == 0)
        tables.append(KeyedTable(first_periods[[*series_keys, *total_marks, *constant]], series_keys))
    return tables


def watched_metrics(table: pl.DataFrame) -> list[str]:
    """The metrics that have estimates."""
    figures = table.columns[table.columns.index("rows") :]
    names = [name.removeprefix(ESTIMATED) for name in figures if name.startswith(ESTIMATED)]
    interval_ends = {name + end for name in names for end in ENDS}
    return [name for name in names if name not in interval_ends]


def _beside_estimates(names: Sequence[str], metrics: Sequence[str]) -> list[str]:
    """Those of these columns that belong to the metrics: each one's estimate, then its measured value."""
    ordered = []
    for metric in metrics:
        for figure in (ESTIMATED + metric, metric):
            with_ends = [figure + end for end in ("", *ENDS, *BOUNDS)]
            ordered += [name for name in names if name in with_ends]
    return ordered


def alert_sentences(table: pl.DataFrame, keys: list[str]) -> list[str]:
    """The alerts, and then the conditions that were not met. The newest periods come first."""
    if period := period_key(table, keys):
        table = table.sort(column(period), descending=True, nulls_last=True, maintain_order=True)
    sentences = _first_sentences(table, keys, "alert", "Alert")
    if "unmet" in table.columns:
        is_in_alert = pl.col("alert").str.contains(pl.col("unmet"), literal=True).fill_null(False)
        sentences += _first_sentences(table.filter(~is_in_alert), keys, "unmet", "Not met")
    return sentences


def _first_sentences(table: pl.DataFrame, keys: Sequence[str], name: str, opening: str) -> list[str]:
    """A sentence for each of the first few rows that have text in this column."""
    rows = table.drop_nulls(name)
    sentences = [
        f"{opening} in {group_text(row, keys)}: {row[name]}."
        for row in rows.head(_MOST_ALERTS).iter_rows(named=True)
    ]
    if len(rows) > _MOST_ALERTS:
        sentences.append(f"… and {len(rows) - _MOST_ALERTS:,} more, in the column {name} of --format csv.")
    return sentences


def monitor_verdict(table: pl.DataFrame) -> str:
    rows = plural(len(table), "row")
    alert_count = table["alert"].count()
    alerts = f"Alerts in {alert_count:,} of {rows}." if alert_count else f"No alert in {rows}."
    if "passed" not in table.columns:
        return alerts
    if failed := (~table["passed"]).sum():
        return f"Failed: {failed:,} of {rows} did not meet the conditions. {alerts}"
    return f"Passed. {alerts}"


# Many classes


def most_confused(pairs: pl.DataFrame) -> pl.DataFrame:
    """The errors among one group's pairs, the commonest first, with their `share` of the actual class."""
    count = pl.col("count")
    pairs = pairs.with_columns(share=ratio(count, count.sum().over(ACTUAL)))
    errors = pairs.filter(pl.col(ACTUAL) != pl.col(PREDICTED), count > 0)
    return errors.sort("count", "share", descending=True, maintain_order=True)


def baselines_of(classes: pl.DataFrame, *, multilabel: bool) -> tuple[str, dict[str, float]]:
    """From the counts of one group's classes: a metric's name, and its values for answers with no model."""
    positives = classes["tp"] + classes["fn"]
    negatives = classes["fp"] + classes["tn"]
    cases = float(positives[0] + negatives[0])
    if multilabel:
        errors = float(positives.zip_with(positives < negatives, negatives).sum())
        return "hamming_loss", {"always giving each label's commoner answer": errors / cases / len(classes)}
    largest = positives.arg_max() or 0
    return "accuracy", {
        "a guess at random": 1 / len(classes),
        f"always answering “{classes[CLASS][largest]}”": positives[largest] / cases,
    }
