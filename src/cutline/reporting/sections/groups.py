"""The sections on groups of rows: the classes, the segments and slices, and the gaps between segments."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from markupsafe import Markup

from cutline import charts
from cutline.charts.matrices import MOST_NUMBERED
from cutline.charts.theme import group_label, legible
from cutline.columns import ACTUAL, CLASS, PREDICTED
from cutline.metrics.record import Metric
from cutline.reporting import tables
from cutline.reporting.builder import PageBuilder, Values, display_name, for_chart
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.segments import SEGMENT_NUMBER, SMALL_CLASS, Segments, focus_of
from cutline.reporting.numbers import p_text
from cutline.reporting.tables import MOST_ROWS, Cell, Column
from cutline.results.blocks import most_confused
from cutline.verbs.adverse_impact import RATE, RATIO, REFERENCE_GROUP
from cutline.verbs.fairness import MEASURES
from cutline.wording import UNDEFINED

_FIRST_PAIRS = 10
_FIRST_SLICES = 10
_MOST_PANELS = 8  # Segments that get a chart of their sweep.
_STEPS_IN_A_PANEL = 60


# The table that classes and segments share: the leader's figures in each, worst first


def _small_last(table: pl.DataFrame) -> pl.DataFrame:
    """Small groups come after the others, or their noise would fill the first rows."""
    return table.sort(pl.col("_small").is_not_null(), maintain_order=True)


def _shown_metrics(table: pl.DataFrame, metrics: Sequence[Metric]) -> list[Metric]:
    """The first, which ranks the groups, and those of the others that have a value."""
    return [metrics[0], *(metric for metric in metrics[1:] if table[metric.name].count())]


def _ranked_columns(
    table: pl.DataFrame,
    names: Column,
    sizes: Sequence[Column],
    metrics: Sequence[Metric],
    colour: str,
    overall: float | None = None,
) -> list[Column]:
    """The first metric is drawn too, beside its `overall` value."""
    name_cells = [
        replace(cell, badge=f"small: {lack}") if lack else cell
        for cell, lack in zip(names.cells, table["_small"], strict=True)
    ]
    is_small = table["_small"].is_not_null().alias("small")
    ranked_by, *others = metrics
    columns = [
        replace(names, cells=name_cells, saved=[*names.saved, is_small]),
        tables.estimates(display_name(ranked_by), table, ranked_by.name),
        tables.bars(table, ranked_by.name, colour, overall),
        *sizes,
    ]
    if "threshold" in table.columns and table["threshold"].n_unique() > 1:
        columns.append(tables.thresholds(table["threshold"]))
    columns += [tables.estimates(display_name(metric), table, metric.name) for metric in others]
    return columns


# Classes


def classes(report: ReportData, page: PageBuilder) -> Markup | None:
    if report.classes is None:
        return None
    table = _small_last(report.classes.table).head(MOST_ROWS)
    metrics = _shown_metrics(table, report.classes.metrics)
    columns = _ranked_columns(
        table,
        names=tables.texts("Class", table[CLASS]),
        sizes=[tables.numbers("Cases", table["_rows"].alias("cases"))],
        metrics=metrics,
        colour=page.pens[report.leaderboard.leader].colour,
    )
    return page.render(
        "sections/classes.html",
        classes=page.table("Classes", columns),
        class_count=len(report.classes.table),
        metric=display_name(metrics[0]),
        has_small=table["_small"].count() > 0,
        fewest_cases=SMALL_CLASS,
        definitions=page.explain(metrics),
        matrix=None if report.classes.pairs is None else _full_matrix(report.classes.pairs, page),
    )


def _full_matrix(pairs: pl.DataFrame, page: PageBuilder) -> Values:
    is_large = pairs[ACTUAL].n_unique() > MOST_NUMBERED
    chart = charts.confusion(pairs[ACTUAL, PREDICTED, "count"], shares=is_large)
    confused = most_confused(pairs)
    worst = confused.head(MOST_ROWS)
    shares = [Cell(f"{share:.1%}") for share in worst["share"]]
    columns = [
        tables.texts("Actual", worst[ACTUAL]),
        tables.texts("Predicted", worst[PREDICTED]),
        tables.numbers("Count", worst["count"]),
        Column("Share of the actual class", shares, [worst["share"]]),
    ]
    return {
        "chart": page.figure("confusion", chart, is_fixed=True),
        "is_large": is_large,
        "confused_count": len(confused),
        "pairs": None if worst.is_empty() else page.table("Most confused", columns, _FIRST_PAIRS),
    }


# Segments and slices


def segments(report: ReportData, page: PageBuilder) -> Markup | None:
    parts = {
        "segments": _segments_table(report, page),
        "thresholds": _given_thresholds(report, page),
        "sweeps": _segment_sweeps(report, page),
        "slices": _slices(report, page),
    }
    if not any(parts.values()):
        return None
    return page.render("sections/segments.html", **parts)


def _segments_table(report: ReportData, page: PageBuilder) -> Values | None:
    segments = report.segments
    if segments is None:
        return None
    table = _small_last(segments.table)
    metrics = _shown_metrics(table, segments.metrics)
    overall = report.leaderboard.row()[metrics[0].name]
    labels = [segments.labels[number] for number in table["_number"]]
    names = tables.groups("Segment", labels, segments.keys[table["_number"]], order=table["_number"])
    sizes = [
        tables.numbers(name.capitalize(), table[f"_{name}"].alias(name))
        for name in report.plan.layout.segment_sizes
    ]
    colour = page.pens[report.leaderboard.leader].colour
    return {
        "table": page.table("Segments", _ranked_columns(table, names, sizes, metrics, colour, overall)),
        "metric": display_name(metrics[0]),
        "overall": overall,
        "most_rows": MOST_ROWS,
        "scored_count": segments.scored,
        "left_out_count": segments.scored - len(table),
        "unscored_count": segments.total - segments.scored,
        "has_small": table["_small"].count() > 0,
        "fewest_rows": report.plan.min_rows,
        "fewest_cases": SMALL_CLASS,
        "definitions": page.explain(metrics),
    }


def _given_thresholds(report: ReportData, page: PageBuilder) -> Values | None:
    """The thresholds as they were given, where they differ by segment or period."""
    policy = report.leaderboard.policy
    segment_keys = {key.name for key in report.plan.predictions.keys.segments}
    if policy.top or report.plan.in_total or segment_keys.isdisjoint(policy.names):
        return None
    table = policy.table.head(MOST_ROWS)
    labels = [group_label(row, policy.names) for row in table.iter_rows(named=True)]
    columns = [tables.groups("Group", labels, table[policy.names])]
    columns += [tables.thresholds(table[name]) for name in policy.cuts]
    return {"table": page.table("Thresholds", columns), "count": len(policy.table)}


def _segment_sweeps(report: ReportData, page: PageBuilder) -> Values | None:
    """A chart of one metric against the threshold, with a panel for each of the worst segments."""
    plan = report.plan
    metric = report.sweeps.in_panels
    if report.segments is None or metric is None:
        return None
    worst = _worst_explored(report.segments)
    steps = report.sweeps.steps
    stride = 1 + len(steps) // _STEPS_IN_A_PANEL
    drawn_steps = [*steps[:2], *steps[::stride], *steps[-2:]]
    sweeps = report.sweeps.table.filter(
        pl.col(SEGMENT_NUMBER).is_in(worst), pl.col("threshold").is_in(drawn_steps)
    )
    sweeps = sweeps.sort(pl.col(SEGMENT_NUMBER).replace_strict(worst, range(len(worst))), maintain_order=True)
    sweeps = for_chart(sweeps, [*plan.models, *plan.segments, "threshold"], [metric])
    chart = charts.sweep(sweeps, [display_name(metric)], models=page.models)
    return {
        "chart": page.figure("segment-sweeps", chart, page.pens),
        "metric": display_name(metric),
        "count": len(worst),
        "has_all": len(worst) == report.segments.total,
        "definitions": page.explain([metric]),
    }


def _worst_explored(segments: Segments) -> list[int]:
    """The numbers of the worst segments among those that were swept."""
    ranked = _small_last(segments.table)["_number"]
    return ranked.filter(ranked.is_in(segments.explored)).head(_MOST_PANELS).to_list()


def _slices(report: ReportData, page: PageBuilder) -> Values | None:
    search = report.plan.search
    if report.slices is None or search is None:
        return None
    metric = focus_of(report.plan, report.leaderboard)
    table = None
    definitions = []
    if not report.slices.is_empty():
        slices = report.slices.head(MOST_ROWS)
        p_values = slices["p_adjusted"]
        columns = [
            tables.code("Slice", slices["slice"]),
            tables.estimates(display_name(metric), slices, metric.name),
            tables.numbers("On the other rows", slices[f"{metric.name}_rest"]),
            tables.numbers("Rows", slices["rows"]),
            tables.numbers("Added errors", slices["added_errors"], 1),
            Column("Adjusted p", [Cell(p_text(p_value)) for p_value in p_values], [p_values]),
        ]
        table = page.table("Slices", columns, _FIRST_SLICES)
        definitions = page.explain([metric])
    return {
        "columns": [key.name for key in search.over],
        "metric": display_name(metric),
        "alpha": f"{search.alpha:g}",
        "count": len(report.slices),
        "table": table,
        "definitions": definitions,
    }


# Fairness


def measure_name(name: str) -> str:
    """A measure of fairness or one of its rates, in words."""
    return "false positive rate" if name == "fpr" else name.replace("_", " ")


def fairness(report: ReportData, page: PageBuilder) -> Markup | None:
    if report.fairness is None:
        return None
    plan = report.plan
    gaps = report.fairness.head(MOST_ROWS)
    columns = []
    if len(page.models) > 1:
        columns.append(page.model_column(page.models[model] for model in gaps["model"]))
    if CLASS in gaps.columns:
        columns.append(tables.texts("Class", gaps[CLASS]))
    columns += [
        tables.texts("Measure", gaps["measure"], [Cell(measure_name(name)) for name in gaps["measure"]]),
        tables.estimates("Difference", gaps, "difference"),
        tables.estimates("Ratio", gaps, "ratio"),
        _extreme_segments("Lowest", gaps["lowest"]),
        _extreme_segments("Highest", gaps["highest"]),
    ]
    if report.segments is not None and (gaps["groups"] < report.segments.total).any():
        columns.append(tables.numbers("Segments", gaps["groups"]))

    measures = {}
    for name in gaps["measure"].unique(maintain_order=True):
        measures[measure_name(name)] = [measure_name(rate) for rate in MEASURES[name]]
    return page.render(
        "sections/fairness.html",
        gaps=page.table("Fairness", columns),
        gap_count=len(report.fairness),
        segment_keys=plan.segments,
        shows_rates=plan.options["fairness"] and bool(plan.layout.rates),
        fewest_rows=plan.options["min_rows"],
        measures=measures,
    )


def _impact_keys(report: ReportData) -> list[str]:
    assert report.impacts is not None
    return [name for name in report.plan.segments if name in report.impacts]


def impact_labels(report: ReportData) -> list[str]:
    """The name of each group that has an adverse impact ratio."""
    assert report.impacts is not None
    keys = [*_impact_keys(report), *([CLASS] if report.classes else [])]
    return [group_label(row, keys) for row in report.impacts.head(MOST_ROWS).iter_rows(named=True)]


def adverse_impact(report: ReportData, page: PageBuilder) -> Markup | None:
    if report.impacts is None:
        return None
    impacts = report.impacts.head(MOST_ROWS)
    columns = [
        tables.groups("Segment", impact_labels(report), impacts[_impact_keys(report)]),
        tables.numbers("Favourable rate", impacts[RATE]),
        tables.estimates("Adverse impact ratio", impacts, RATIO),
        _extreme_segments("Reference group", impacts[REFERENCE_GROUP]),
    ]
    return page.render(
        "sections/impact.html",
        impacts=page.table("Adverse impact", columns),
        favourable=report.plan.options["favourable"],
        group_count=len(report.impacts),
    )


def _extreme_segments(title: str, labels: pl.Series) -> Column:
    return tables.texts(title, labels, [Cell(legible(label) if label else UNDEFINED) for label in labels])
