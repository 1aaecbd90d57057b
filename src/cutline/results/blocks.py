"""A result as the tables and sentences that people read, in a terminal or in Markdown."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import polars as pl

from cutline.columns import GAP, HOLDOUT, TOTAL, UNCONSTRAINED
from cutline.errors import listing, plural
from cutline.policies.by_group import PERIOD_LENGTH, SCORE_COLUMN
from cutline.policies.policy import CLASS_NUMBER
from cutline.results.columns import keys_before, verb_of
from cutline.results.monitoring import monitor_parts
from cutline.wording import group_text, key_text


class KeyedTable(NamedTuple):
    rows: pl.DataFrame
    keys: Sequence[str]


Block: TypeAlias = KeyedTable | str
_MOST_WANTS, _MOST_REASONS = 5, 10
_VERDICTS = ("better", "worse", "higher", "lower", "not distinguishable", None)


def blocks_of(table: pl.DataFrame, keys: Sequence[str]) -> list[Block]:
    """A table that has lost columns which the sentences need is shown as it is."""
    verb, columns = verb_of(table), set(table.columns)
    if verb == "slices" and table.is_empty():
        return ["No slice is significantly worse than the rest."]
    if table.is_empty():
        return [KeyedTable(table, keys)]
    if is_gate(table):
        shown = KeyedTable(gate_rows(table).drop("why_failed", strict=False), keys)
        return [shown, *reasons(table, keys), *wants_of_evidence(table, keys), gate_verdict(table)]
    if verb == "compare" and {"model", "metric", "paired", "verdict"} <= columns:
        return [KeyedTable(table.drop("baseline", "paired"), keys), *_comparison(table, keys[1:])]
    if verb == "monitor":
        return [part if isinstance(part, str) else KeyedTable(*part) for part in monitor_parts(table, keys)]
    if verb == "choose":
        return list(_choice(table, keys))
    return [KeyedTable(table, keys)]


def is_gate(table: pl.DataFrame) -> bool:
    return verb_of(table) == "check" and "status" in table.columns and not table.is_empty()


def gate_rows(table: pl.DataFrame) -> pl.DataFrame:
    """The columns in the order of a sentence. Those that no condition has are left out."""
    lead = table.columns[: table.columns.index("condition") + 1]
    order = [*lead, "threshold", "rows", "value", "compared_with", "status"]
    empty = [
        n
        for n in ("threshold", "compared_with", "rows_needed", "why_failed")
        if n in table.columns and not table[n].count()
    ]
    names = dict.fromkeys(name for name in (*order, *table.columns) if name in table.columns)
    return table[[name for name in names if name not in ("passed", *empty)]]


def reasons(table: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    """A sentence for each of the first few groups whose figures do not show why they failed."""
    failed = table.drop_nulls("why_failed").to_dicts() if "why_failed" in table.columns else []
    sentences = [f"Failed for {group_text(row, keys) or 'all rows'}: {row['why_failed']}." for row in failed]
    sentences = list(dict.fromkeys(sentences))
    if (more := len(sentences) - _MOST_REASONS) > 0:
        return [*sentences[:_MOST_REASONS], f"… and {more:,} more, in the column why_failed of --format csv."]
    return sentences


def wants_of_evidence(table: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    """A sentence for each of the first few checks that fail only because an interval is too wide."""
    wanting = table.filter(
        table.get_column("rows_needed", default=pl.Series([None] * len(table))).is_not_null()
    )
    return [
        f"{' for '.join(filter(None, [row['condition'], group_text(row, keys)]))} fails only for want of "
        f"evidence: at these rates it would take about {row['rows_needed']:,} rows, "
        f"and there are {row['rows']:,}."
        for row in wanting.head(_MOST_WANTS).iter_rows(named=True)
    ]


def never_checked(table: pl.DataFrame) -> str:
    """Of a gate in which some model had a condition skipped in all its groups."""
    conditions = table.filter(status="skipped", passed=False)["condition"].unique(maintain_order=True)
    if len(conditions) == table["condition"].n_unique():
        return "nothing was checked"
    return f"{listing(conditions)} could not be checked"


def gate_verdict(table: pl.DataFrame) -> str:
    failed, skipped, passed = (table.filter(status=s).height for s in ("failed", "skipped", "passed"))
    if len(unchecked := table.filter(status="skipped", passed=False)):
        models = unchecked.get_column("model", default=pl.Series()).unique(maintain_order=True)
        whose = f" for {listing(map(key_text, models))}" if failed + passed and len(models) else ""
        return f"Failed: {never_checked(table)}{whose}, since every group has too few rows."
    rest = f" {skipped:,} skipped, for too few rows." if skipped else ""
    checks = plural(failed + passed, "check")
    return f"Failed: {failed:,} of {checks} did not pass.{rest}" if failed else f"Passed: {checks}.{rest}"


def _comparison(table: pl.DataFrame, segments: Sequence[str]) -> Iterator[str]:
    """The method, and a sentence for each model."""
    yield (
        f"{'Paired' if table['paired'][0] else 'Unpaired'} tests against {table['baseline'][0]}. "
        "Verdicts go by p_adjusted, which allows for the number of tests (Holm). Intervals are not adjusted."
    )
    for (model,), rows in table.group_by("model", maintain_order=True):
        clauses = []
        for verdict in _VERDICTS:
            found = rows.filter(pl.col("verdict").eq_missing(verdict))
            cases = [
                f"{name} ({_where(own, segments)})" if segments else name
                for (name,), own in found.group_by("metric", maintain_order=True)
            ]
            if cases:
                clauses.append(f"{verdict or 'untested'} in {listing(cases)}")
        yield f"Against {rows['baseline'][0]}, {key_text(model)} is {'; '.join(clauses)}."


def _where(rows: pl.DataFrame, segments: Sequence[str]) -> str:
    if rows.height > 2:
        return plural(rows.height, "segment")
    return " and ".join(group_text(row, segments) for row in rows.iter_rows(named=True))


def _choice(table: pl.DataFrame, keys: Sequence[str]) -> Iterator[Block]:
    lead = table.columns[: table.columns.index("feasible")]
    if not table["feasible"].any():
        yield KeyedTable(table[[*lead, "feasible"]], keys)
        return
    own = [name for name in table.columns if name not in keys_before(table, "feasible")]
    held = [name for name in own if name.startswith(HOLDOUT) and name != HOLDOUT + "unmet"]
    left_out = {*held, "unmet", HOLDOUT + "unmet", SCORE_COLUMN, PERIOD_LENGTH, CLASS_NUMBER}.intersection(
        own
    )
    if held:
        yield "On the rows that chose:"
    parts = _with_whole if GAP in own else lambda rows, keys: iter([KeyedTable(rows, keys)])
    yield from parts(table[[name for name in table.columns if name not in left_out]], keys)
    if held:
        yield "On the held-out rows:"
        yield from parts(table[[*lead, *held]].rename({n: n.removeprefix(HOLDOUT) for n in held}), keys)
    if GAP in own:
        yield (
            "The unconstrained figure is the best without --require-total. No thresholds that meet it beat "
            f"the total by more than {GAP}."
        )


def _with_whole(table: pl.DataFrame, keys: Sequence[str]) -> Iterator[Block]:
    """The figures of `--require-total` are the same in all of a model's rows, so they are shown once."""
    own = table.columns[table.columns.index("feasible") :]
    whole = [name for name in own if name.startswith((TOTAL, UNCONSTRAINED)) or name == GAP]
    yield KeyedTable(table[[name for name in table.columns if name not in whole]], keys)
    if whole:
        lead = keys_before(table, "feasible")
        lead = [name for name in lead if name == "model" or (name == lead[-1] and _differ(table, whole))]
        yield "Over all segments:"
        yield KeyedTable(
            table.filter(table[whole[0]].is_not_null())[[*lead, *whole]].unique(maintain_order=True), lead
        )


def _differ(table: pl.DataFrame, names: Sequence[str]) -> bool:
    """Whether a model has several values, as it has with folds."""
    model = ["model"] * ("model" in table.columns)
    return table[[*model, *names]].drop_nulls().n_unique() > (table["model"].n_unique() if model else 1)
