"""A condition passes in a group if it holds there, every value is defined, and the group lacks nothing."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from cutline.columns import BOUNDS, working
from cutline.metrics.conditions import Condition, is_of_keys
from cutline.metrics.record import with_metrics
from cutline.wording import joined, told_apart

LACK = working("lack")  # What is missing from a group, in words. Null where nothing is.
STATUS = pl.when("passed").then(pl.lit("passed")).otherwise(pl.lit("failed"))
_PLACE = working("place")


def judged(condition: Condition, groups: pl.DataFrame) -> pl.DataFrame:
    """The groups with the `condition`, its `value`, what that is `compared_with`, and whether it `passed`.

    `why_failed` says why a group failed, where those do not show it.
    """
    lack: pl.Expr = pl.lit(None, pl.String)
    if LACK in groups:
        lack = pl.when(~condition.exempts(groups)).then(LACK)
    is_met = holds(condition, groups)
    return groups.with_columns(
        condition=pl.lit(condition.text),
        value=condition.value(groups),
        compared_with=condition.compared_with(groups),
        passed=lack.is_null() & is_met,
        why_failed=pl.coalesce(lack, pl.when(~is_met).then(pl.lit(_why_undefined(condition, groups)))),
    )


def holds(condition: Condition, groups: pl.DataFrame) -> pl.Series:
    """Whether the condition is true in each group.

    Where stored counts give a figure only within bounds, it must be true all through them.
    """
    bounds = {}
    for figure in condition.test.uses:
        if not figure.expr.meta.is_column():
            continue
        name = figure.expr.meta.output_name()
        if name + BOUNDS[0] in groups:
            bounds[figure.name] = [groups[name + bound] for bound in BOUNDS]
    return condition.holds_between(groups, bounds) if bounds else condition.holds(groups)


def unmet(conditions: Sequence[Condition], groups: pl.DataFrame) -> pl.Series:
    """For each group, what keeps it from passing all these conditions. Null where it passes."""
    reasons: list[list[str]] = [[] for _ in range(len(groups))]
    for condition in conditions:
        failures = judged(condition, groups.with_row_index(_PLACE)).filter(~pl.col("passed"))
        for failure in failures.iter_rows(named=True):
            reason = failure.get(LACK) or _shortfall(condition, failure)
            if reason not in reasons[failure[_PLACE]]:
                reasons[failure[_PLACE]].append(reason)
    return pl.Series(["; ".join(texts) or None for texts in reasons], dtype=pl.String)


def _shortfall(condition: Condition, failure: dict[str, Any]) -> str:
    if failure["value"] is None and condition.subject is not None:
        return f"{condition.text} (it is undefined)"
    if failure["why_failed"]:
        return f"{condition.text} ({failure['why_failed']})"
    if condition.subject is None or condition.names("alert"):  # An alert is words, and has no value.
        return condition.text
    value, _ = told_apart(failure["value"], failure["compared_with"])
    return f"{condition.text} (it is {value})"


def _why_undefined(condition: Condition, groups: pl.DataFrame) -> pl.Series:
    """For each group in which the condition is undefined, a clause that names the figures at fault."""
    frame = with_metrics(groups, [condition.test])
    places = frame[condition.test.name].is_null().arg_true()
    names = [name for name in condition.term.columns if not is_of_keys(name)]
    clauses = pl.repeat(None, len(groups), dtype=pl.String, eager=True)
    if not len(places) or not names:
        return clauses
    return clauses.scatter(places, [_undefined_clause(row) for row in frame[places][names].to_dicts()])


def _undefined_clause(figures: dict[str, Any]) -> str:
    names = [name for name, value in figures.items() if value is None]
    if not names:
        return "the condition is undefined, as a division by 0 is"
    return f"{joined(names)} {'is' if len(names) == 1 else 'are'} undefined"
