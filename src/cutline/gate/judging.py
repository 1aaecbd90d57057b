"""A condition passes in a group if it holds there, every value is defined, and the group lacks nothing."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from cutline.columns import BOUNDS, working
from cutline.metrics.conditions import Condition, is_of_keys
from cutline.metrics.record import with_metrics
from cutline.wording import joined, told_apart

LACK = working("lack")  # What is missing from a group, in words. Null where nothing is.
_PLACE = working("place")


def judged(condition: Condition, groups: pl.DataFrame) -> pl.DataFrame:
    """The groups with the `condition`, its `value`, what that is `compared_with`, and whether it `passed`.

    `why_failed` says why a group failed, where those do not show it.
    """
    lack = pl.when(~condition.exempts(groups)).then(LACK) if LACK in groups else pl.lit(None, pl.String)
    held = holds(condition, groups)
    return groups.with_columns(
        condition=pl.lit(condition.text),
        value=condition.value(groups),
        compared_with=condition.compared_with(groups),
        passed=lack.is_null() & held,
        why_failed=pl.coalesce(lack, pl.when(~held).then(_undefined(condition, groups))),
    )


def holds(condition: Condition, groups: pl.DataFrame) -> pl.Series:
    """Where stored counts give a figure only within bounds, the condition must hold all through them."""
    bounds = {}
    for figure in condition.test.uses:
        if figure.expr.meta.is_column() and (name := figure.expr.meta.output_name()) + BOUNDS[0] in groups:
            bounds[figure.name] = [groups[name + end] for end in BOUNDS]
    return condition.holds_between(groups, bounds) if bounds else condition.holds(groups)


def unmet(conditions: Sequence[Condition], groups: pl.DataFrame) -> pl.Series:
    """For each group, what keeps it from passing all these conditions. Null where it passes."""
    clauses: list[dict[str, None]] = [{} for _ in range(len(groups))]
    for condition in conditions:
        failed = judged(condition, groups.with_row_index(_PLACE)).filter(~pl.col("passed"))
        for case in failed.iter_rows(named=True):
            clauses[case[_PLACE]][case.get(LACK) or _shortfall(condition, case)] = None
    return pl.Series(["; ".join(texts) or None for texts in clauses], dtype=pl.String)


def _shortfall(condition: Condition, case: dict[str, Any]) -> str:
    if case["value"] is None and condition.subject is not None:
        return f"{condition.text} (it is undefined)"
    if case["why_failed"]:
        return f"{condition.text} ({case['why_failed']})"
    if condition.subject is None or condition.names("alert"):  # An alert is words, and has no value.
        return condition.text
    return f"{condition.text} (it is {told_apart(case['value'], case['compared_with'])[0]})"


def _undefined(condition: Condition, groups: pl.DataFrame) -> pl.Expr:
    """Names the figures that left the condition undefined."""
    frame = with_metrics(groups, [condition.test])
    names = [name for name in condition.term.columns if not is_of_keys(name)]
    texts = pl.repeat(None, len(groups), dtype=pl.String, eager=True)
    places = frame[condition.test.name].is_null().arg_true()
    if len(places) and names:
        undefined = [
            [n for n, value in row.items() if value is None] for row in frame[places][names].to_dicts()
        ]
        texts = texts.scatter(places, list(map(_are_undefined, undefined)))
    return pl.lit(texts)


def _are_undefined(names: Sequence[str]) -> str:
    if not names:
        return "the condition is undefined, as a division by 0 is"
    return f"{joined(names)} {'is' if len(names) == 1 else 'are'} undefined"
