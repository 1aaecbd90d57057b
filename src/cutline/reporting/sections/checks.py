"""The checks: their sentences in the opening, and their section."""

from collections.abc import Iterator

import polars as pl

from cutline.charts.labels import legible
from cutline.errors import listing, plural
from cutline.reporting.builder import PageBuilder, verdict
from cutline.reporting.columns import Column, numbers, texts
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.markup import Content, breakable, tag
from cutline.reporting.tables import FIRST_ROWS, MOST_ROWS
from cutline.results.blocks import never_checked, wants_of_evidence

_MOST_NAMED, _MOST_OPEN = 3, 100


def check_sentences(found: ReportData) -> Iterator[str]:
    if (checks := found.checks) is None:
        return
    failed, skipped = checks.filter(status="failed"), len(checks.filter(status="skipped"))
    if len(unchecked := checks.filter(status="skipped", passed=False)):
        models = listing(map(legible, unchecked["model"].unique(maintain_order=True)))
        whose = f" for {models}" * (skipped < len(checks))
        yield f"Failed: {never_checked(checks)}{whose}, since every group has too few rows."
        return
    made = plural(len(checks) - skipped, "check")
    # A reason that many groups share is told once.
    named = failed.filter(
        pl.col("why_failed").is_null() | pl.struct("model", "why_failed").is_first_distinct()
    )
    cases = [
        f"{row['condition']}{' for ' if row['group'] else ''}{row['group']} ({row['sides']})"
        for row in named.head(_MOST_NAMED).iter_rows(named=True)
    ]
    more = f"; and {len(failed) - len(cases):,} more" if len(failed) > len(cases) else ""
    yield f"Failed {len(failed):,} of {made}: {'; '.join(cases)}{more}." if cases else f"Passed {made}."
    leaderboard = found.leaderboard
    own = checks.filter(pl.col("status") != "skipped", model=leaderboard.names[leaderboard.leader])
    if cases and 0 < len(own) < len(checks) - skipped:
        yield f"The leader fails {len(own.filter(status='failed')):,} of its {len(own):,}."
    wanting = failed.with_columns(model="group").filter(pl.col("rows_needed").is_not_null()).head(1)
    yield from wants_of_evidence(wanting, ["model"] * any(wanting["group"]))
    if skipped:
        yield f"Skipped {skipped:,}, in groups with too few rows."


def checks(found: ReportData, page: PageBuilder) -> Content:
    if found.checks is None or found.plan.gate is None:
        return None
    failed = len(found.checks.filter(status="failed"))
    shown, several = found.checks.head(max(failed, MOST_ROWS)), len(page.models) > 1
    conditions = [tag("code", text) for text in shown["condition"]]
    segments = [breakable(text or "All rows") for text in shown["segment"]]
    has_segments = any(shown["segment"]) or not several
    columns = [
        texts("Segment", shown["segment"], segments) if has_segments else None,
        page.model_column(shown["model"]) if several else None,
        texts("Result", shown["status"], list(map(verdict, shown["status"]))),
        texts("Condition", shown["condition"], conditions),
        Column(
            "Found",
            shown["sides"].to_list(),
            shown["value", "compared_with", "sides"].rename({"sides": "found"}).get_columns(),
            is_text=True,
        ),
        numbers("Rows", shown["rows"]),
        numbers("Rows needed", shown["rows_needed"]) if shown["rows_needed"].count() else None,
    ]
    more = len(found.checks) - len(shown)
    note = [
        f"Failures come first{', starting with those of the leader' * several}.",
        " An undefined value does not pass.",
        " From stored counts, a condition must hold for all values within a metric's bounds."
        * (found.plan.predictions.stored is not None),
        f" Every failure is here, and {more:,} other checks are left out." * bool(more),
    ]
    return [
        tag("p.note", note),
        page.table("Checks", columns, max(FIRST_ROWS, min(failed, _MOST_OPEN))),
        page.explain(figure.metric for own in found.plan.gate.figures for figure in own.named.values()),
    ]
