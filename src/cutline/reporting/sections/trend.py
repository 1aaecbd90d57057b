"""The section on the figures over time."""

from cutline import charts
from cutline.charts.layout import Chart
from cutline.metrics.record import Metric
from cutline.reporting.builder import PageBuilder, display_name, key, renamed
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.segments import MOST_PERIODS, Trend
from cutline.reporting.markup import Content, tag


def trend(found: ReportData, page: PageBuilder) -> Content:
    if (shown := found.trend) is None:
        return None
    figures = [
        page.figure(f"trend-{k}", _chart(found, shown, metric, page))
        for k, metric in enumerate(shown.metrics)
    ]
    note = [
        f"Each period's figure at the threshold, with {found.plan.level_text} intervals as bands.",
        f" These are the latest {MOST_PERIODS} of {shown.periods:,} periods."
        * (shown.periods > MOST_PERIODS),
    ]
    return [
        tag("div.together", tag("p.note", note), key(page.pens), tag("div.charts", figures)),
        page.explain(shown.metrics),
    ]


def _chart(found: ReportData, shown: Trend, metric: Metric, page: PageBuilder) -> Chart:
    """One panel, to which `+` adds layers. Its fields are `y`, and `x` in milliseconds of local time."""
    period = found.plan.job.period
    assert period is not None
    frame = renamed(shown.table, [*found.plan.models, period.name, "tp"], [metric])
    return charts.trend(frame, [display_name(metric)], time=period.name, models=page.models)
