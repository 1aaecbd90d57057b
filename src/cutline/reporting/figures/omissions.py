"""Rows that count in the page's figures, but that one part of it cannot use."""

from collections.abc import Mapping

import polars as pl

from cutline.charts.labels import legible
from cutline.errors import plural
from cutline.evaluation.passes import Evaluation
from cutline.reporting.figures.models import Leaderboard
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.figures.segments import ROWS
from cutline.wording import key_text


def omissions_of(
    plan: ReportPlan, rows: Evaluation, leaderboard: Leaderboard, comparisons: Mapping[str, pl.DataFrame]
) -> list[str]:
    found, seen = [], set[frozenset[str]]()
    if paired := {name: tests for name, tests in comparisons.items() if tests["paired"].any()}:
        sizes = dict(zip(leaderboard.names, _sizes(rows.by(()))[1], strict=True))
        for baseline, tests in paired.items():
            for model, shared in tests["model", "rows"].unique(maintain_order=True).rows():
                pair = key_text(model), baseline
                if (alone := sum(sizes[name] - shared for name in pair)) and frozenset(pair) not in seen:
                    seen.add(frozenset(pair))
                    names = " and ".join(map(legible, pair))
                    found.append(
                        f"{plural(alone, 'row')} scored by only one of {names}, from their comparison"
                    )
    if (period := plan.predictions.keys.period) is not None:
        keys, counts = _sizes(rows.by([period.name]))
        if undated := int(counts.filter(keys[period.name].is_null()).sum()):
            found.append(f'{plural(undated, "row")} with no date in "{period.name}", from the trend')
    return found


def _sizes(rows: Evaluation) -> tuple[pl.DataFrame, pl.Series]:
    """The groups' keys, and how many rows each has."""
    (counts,) = rows.sums(ROWS)
    return counts.groups.keys, pl.Series(counts.array("rows"))
