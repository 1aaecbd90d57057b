"""The section on segments: the table, their sweeps, the slices and the trend."""

from collections.abc import Iterator

import polars as pl

from cutline import charts
from cutline.columns import ENDS
from cutline.errors import listing, plural
from cutline.reporting.builder import PageBuilder, display_name, estimate, key, p_text, renamed
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.segments import (
    MOST_PERIODS,
    SEGMENT_NUMBER,
    SMALL_CLASS,
    Segments,
    Trend,
    focus_of,
)
from cutline.reporting.markup import Content, Html, breakable, table, tag
from cutline.wording import number

_MOST_PANELS, _PANEL_STEPS, _MOST_SLICES = 8, 60, 10


def segments(found: ReportData, page: PageBuilder) -> Content:
    parts = [
        found.segments and _table(found, found.segments, page),
        found.segments
        and not found.plan.job.binding.hard
        and not found.classes
        and _sweeps(found, found.segments, page),
        found.slices is not None and _slices(found, found.slices, page),
        found.trend and _trend(found, found.trend, page),
    ]
    return [part for part in parts if isinstance(part, list)]


def leader_name(found: ReportData) -> str:
    return found.leaderboard.names[found.leaderboard.leader] or "the model"


def _table(found: ReportData, shown: Segments, page: PageBuilder) -> list[Content]:
    frame, (first, *others) = shown.table, shown.metrics
    others = [metric for metric in others if frame[metric.name].count()]
    overall = found.leaderboard.row()[first.name]
    marks = range_marks(frame, first.name, overall, page.pens[found.leaderboard.leader].colour)
    is_two_class = found.classes is None
    rows: list[list[Content]] = [
        [
            [
                breakable(shown.labels[row["_number"]]),
                " ",
                tag("span.badge", "small") if row["_small"] else None,
            ],
            estimate(row, first.name),
            mark,
            number(row["_rows"]),
            *[number(row["_positives"])] * is_two_class,
            *(estimate(row, metric.name) for metric in others),
        ]
        for row, mark in zip(frame.iter_rows(named=True), marks, strict=True)
    ]
    left_out = shown.total - len(rows)
    scarce = f", or under {SMALL_CLASS} of a class that {display_name(first)} depends on" * is_two_class
    note = [
        f"How {leader_name(found)} does in each segment, worst {display_name(first)} first, with "
        f"{found.plan.level_text} intervals. The upright line is its {number(overall)} on all rows.",
        f" These are the worst and the largest of {shown.total:,}; {left_out:,} are left out."
        * bool(left_out),
        f" A small segment has under {found.plan.min_rows:,} rows{scarce}." * frame["_small"].any(),
        " Rows and positives are counted without their weights." * found.plan.job.weighted,
    ]
    heads = [
        "Segment",
        display_name(first),
        "Interval",
        "Rows",
        *["Positives"] * is_two_class,
        *map(display_name, others),
    ]
    return [tag("p.note", note), table("Segments", heads, rows), page.explain([first, *others])]


def range_marks(frame: pl.DataFrame, name: str, overall: float | None, colour: str) -> Iterator[Html]:
    """Each row's value and interval, drawn on a scale that all the rows share."""
    figures = frame[[name + end for end in ("", *ENDS)]].rows()
    reach = [value for value in (overall, *(value for row in figures for value in row)) if value is not None]
    least, most = min(reach, default=0), max(reach, default=0)

    def place(value: float) -> float:
        return round(100 * (value - least) / (most - least), 1) if most > least else 50

    for value, low, high in figures:
        marks = [] if overall is None else [tag("span.whole", style=f"left: {place(overall)}%")]
        if low is not None and high is not None:
            marks.append(tag("span.ends", style=f"left: {place(low)}%; right: {100 - place(high):.1f}%"))
        if value is not None:
            marks.append(tag("span.value", style=f"left: {place(value)}%"))
        yield tag("span.range", marks, style=f"color: {colour}", aria_hidden="true")


def _sweeps(found: ReportData, shown: Segments, page: PageBuilder) -> list[Content]:
    plan, focus = found.plan, focus_of(found.plan, found.leaderboard)
    worst = shown.table.sort("_small", maintain_order=True)["_number"].head(_MOST_PANELS).to_list()
    every = found.sweeps.steps
    steps = [*every[:2], *every[:: 1 + len(every) // _PANEL_STEPS], *every[-2:]]
    frame = found.sweeps.table.filter(pl.col(SEGMENT_NUMBER).is_in(worst), pl.col("threshold").is_in(steps))
    frame = frame.sort(pl.col(SEGMENT_NUMBER).replace_strict(worst, range(len(worst))), maintain_order=True)
    frame = renamed(frame, [*plan.models, *plan.segments, "threshold"], [focus])
    which = "each segment" if len(worst) == shown.total else f"the {len(worst)} worst segments"
    chart = charts.sweep(frame, [display_name(focus)], models=page.models)
    title = f"How {display_name(focus)} moves with the threshold in {which}"
    return [page.figure("segment-sweeps", chart, page.pens, title), page.explain([focus])]


def _slices(found: ReportData, slices: pl.DataFrame, page: PageBuilder) -> list[Content]:
    search, focus = found.plan.search, focus_of(found.plan, found.leaderboard)
    assert search is not None
    searched = (
        f"A search of {listing(key.name for key in search.over)} for where {leader_name(found)} has worse "
        f"{display_name(focus)} than on the other rows found {plural(len(slices), 'slice')}, "
        f"at a false discovery rate of {search.alpha:g}."
    )
    rows = [
        [
            tag("code", row["slice"]),
            estimate(row, focus.name),
            number(row[f"{focus.name}_rest"]),
            number(row["rows"]),
            number(row["added_errors"], 1),
            p_text(row["p_adjusted"]),
        ]
        for row in slices.head(_MOST_SLICES).iter_rows(named=True)
    ]
    heads = ["Slice", display_name(focus), "On the other rows", "Rows", "Added errors", "Adjusted p"]
    return [
        tag("h3", "Slices"),
        tag("p.note", searched, f" These {len(rows)} add the most errors." * (len(rows) < len(slices))),
        [table("Slices", heads, rows), page.explain([focus])] if rows else None,
    ]


def _trend(found: ReportData, trend: Trend, page: PageBuilder) -> list[Content]:
    plan = found.plan
    assert plan.job.period is not None
    period = plan.job.period.name
    figures = [
        page.figure(
            f"trend-{k}",
            charts.trend(
                renamed(trend.table, [*plan.models, period, "tp"], [metric]),
                [display_name(metric)],
                time=period,
                models=page.models,
            ),
        )
        for k, metric in enumerate(trend.metrics)
    ]
    latest = f" These are the latest {MOST_PERIODS} of {trend.periods:,} periods." * (
        trend.periods > MOST_PERIODS
    )
    return [
        tag("h3", "Over time"),
        tag(
            "p.note",
            f"Each period's figure at the threshold, with {plan.level_text} intervals as bands.{latest}",
        ),
        key(page.pens),
        tag("div.charts", figures),
        page.explain(trend.metrics),
    ]
