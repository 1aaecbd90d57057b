"""The section on segments: the table, any thresholds of their own, their sweeps and the slices."""

import polars as pl

from cutline import charts
from cutline.charts.labels import group_label
from cutline.errors import listing, plural
from cutline.reporting.builder import PageBuilder, display_name, renamed
from cutline.reporting.columns import Column, estimates, numbers, texts, thresholds
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.segments import SEGMENT_NUMBER, SMALL_CLASS, Segments, focus_of
from cutline.reporting.markup import Content, breakable, tag
from cutline.reporting.numbers import p_text
from cutline.reporting.sections.ranked import in_order, ranked_table
from cutline.reporting.tables import MOST_ROWS
from cutline.wording import number

_MOST_PANELS, _PANEL_STEPS, _FIRST_SLICES = 8, 60, 10


def segments(found: ReportData, page: PageBuilder) -> Content:
    shown, is_swept = found.segments, not found.plan.predictions.hard and found.classes is None
    parts = [
        shown and _table(found, shown, page),
        _own_thresholds(found, page),
        _sweeps(found, shown, page) if shown and is_swept else None,
        None if found.slices is None else _slices(found, found.slices, page),
    ]
    return [part for part in parts if part]


def _table(found: ReportData, shown: Segments, page: PageBuilder) -> list[Content]:
    frame, first, leader = in_order(shown.table), shown.metrics[0], found.leaderboard.label()
    overall, is_two_class = found.leaderboard.row()[first.name], found.classes is None
    labels = [breakable(shown.labels[k]) for k in frame["_number"]]
    own = [
        Column("Segment", labels, shown.keys[frame["_number"]].get_columns(), frame["_number"], is_text=True),
        numbers("Rows", frame["_rows"].alias("rows")),
        numbers("Positives", frame["_positives"].alias("positives")) if is_two_class else None,
    ]
    left_out, unscored = shown.scored - len(frame), shown.total - shown.scored
    scarce = f", or under {SMALL_CLASS} of a class that {display_name(first)} depends on" * is_two_class
    note = [
        f"How {leader} does in each segment, worst {display_name(first)} first, with "
        f"{found.plan.level_text} intervals. The upright line is its {number(overall)} on all rows.",
        f" The table holds up to {MOST_ROWS:,}: the worst and the largest of {shown.scored:,}; "
        f"{left_out:,} are left out." * bool(left_out),
        f" It has no rows in {plural(unscored, 'other segment')}." * bool(unscored),
        f" Small segments come last. They have under {found.plan.min_rows:,} rows{scarce}."
        * bool(frame["_small"].count()),
        " Rows and positives are counted without their weights." * found.plan.predictions.weighted,
    ]
    return [tag("p.note", note), ranked_table(found, page, "Segments", frame, shown.metrics, own, overall)]


def _own_thresholds(found: ReportData, page: PageBuilder) -> list[Content]:
    """As they were given, where they differ by segment or period."""
    policy = found.leaderboard.policy
    if (
        policy.top
        or found.plan.in_total
        or {key.name for key in found.plan.predictions.keys.segments}.isdisjoint(policy.names)
    ):
        return []
    shown = policy.table.head(MOST_ROWS)
    labels = [group_label(row, policy.names) for row in shown.iter_rows(named=True)]
    keys = shown[policy.names].get_columns()
    groups = Column("Group", list(map(breakable, labels)), keys, pl.Series(labels), is_text=True)
    more = f"These are the first {len(shown):,} of {len(policy.table):,}." * (len(shown) < len(policy.table))
    return [
        tag("h3", "Thresholds"),
        more and tag("p.note", more),
        tag(
            "div.narrow",
            page.table("Thresholds", [groups, *(thresholds(shown[name]) for name in policy.cuts)]),
        ),
    ]


def _sweeps(found: ReportData, shown: Segments, page: PageBuilder) -> list[Content]:
    plan, focus = found.plan, focus_of(found.sweeps.plan, found.leaderboard)
    ranked = in_order(shown.table)["_number"]
    worst = ranked.filter(ranked.is_in(shown.explored)).head(_MOST_PANELS).to_list()
    every = found.sweeps.steps
    steps = [*every[:2], *every[:: 1 + len(every) // _PANEL_STEPS], *every[-2:]]
    frame = found.sweeps.table.filter(pl.col(SEGMENT_NUMBER).is_in(worst), pl.col("threshold").is_in(steps))
    frame = frame.sort(pl.col(SEGMENT_NUMBER).replace_strict(worst, range(len(worst))), maintain_order=True)
    frame = renamed(frame, [*plan.models, *plan.segments, "threshold"], [focus])
    which = "each segment" if len(worst) == shown.total else f"{len(worst)} of the worst segments"
    chart = charts.sweep(frame, [display_name(focus)], models=page.models)
    title = f"How {display_name(focus)} moves with the threshold in {which}"
    return [page.figure("segment-sweeps", chart, page.pens, title), page.explain([focus])]


def _slices(found: ReportData, slices: pl.DataFrame, page: PageBuilder) -> list[Content]:
    search, focus = found.plan.search, focus_of(found.plan, found.leaderboard)
    assert search is not None
    searched = (
        f"A search of {listing(key.name for key in search.over)} for where {found.leaderboard.label()} "
        f"has worse {display_name(focus)} than on the other rows found {plural(len(slices), 'slice')}, "
        f"at a false discovery rate of {search.alpha:g}."
    )
    shown = slices.head(MOST_ROWS)
    columns = [
        texts("Slice", shown["slice"], [tag("code", text) for text in shown["slice"]]),
        estimates(display_name(focus), shown, focus.name),
        numbers("On the other rows", shown[f"{focus.name}_rest"]),
        numbers("Rows", shown["rows"]),
        numbers("Added errors", shown["added_errors"], 1),
        Column("Adjusted p", list(map(p_text, shown["p_adjusted"])), [shown["p_adjusted"]]),
    ]
    return [
        tag("h3", "Slices"),
        tag("p.note", searched, f" These {len(shown):,} add the most errors." * (len(shown) < len(slices))),
        [page.table("Slices", columns, _FIRST_SLICES), page.explain([focus])] if len(shown) else None,
    ]
