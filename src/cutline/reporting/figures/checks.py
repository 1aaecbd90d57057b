"""The checks, and the gaps between segments."""

import polars as pl

from cutline.charts.theme import group_label
from cutline.columns import BOUNDS, CLASS, ENDS, TOTAL_OVER
from cutline.gate.expected import MODEL
from cutline.metrics.conditions import Condition
from cutline.policies.positions import positions
from cutline.reporting.figures.models import Leaderboard
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.numbers import sides
from cutline.verbs.adverse_impact import RATIO
from cutline.verbs.check import check
from cutline.verbs.fairness import GAPS, MEASURES
from cutline.verbs.report_companions import fairness_gaps
from cutline.verbs.sharing import SharedRows
from cutline.wording import joined, told_apart

_STATUS_ORDER = {"failed": 0, "skipped": 1, "passed": 2}


def checks_of(plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard) -> pl.DataFrame | None:
    """The table of `check`: failures first, and the leader's before the others'.

    In place of the keys it has `model`, `segment` and the two together as `group`. `sides` is a text.
    """
    gate = plan.gate
    if gate is None:
        return None
    table = rows.table_with_inputs(check, threshold=leaderboard.policy, **plan.check_options)

    side_texts = pl.repeat("", len(table), eager=True)
    for condition in gate.conditions:
        row_numbers = (table["condition"] == condition.text).arg_true()
        if len(row_numbers):
            side_texts = side_texts.scatter(row_numbers, _sides_with_bounds(condition, table[row_numbers]))

    segment_names = [key.name for key in plan.predictions.keys.segments]
    if gate.per_class:
        segment_names.append(CLASS)
    group_names = [*plan.models, *segment_names]
    groups = table[[name for name in (*group_names, TOTAL_OVER, "condition") if name in table]].to_dicts()
    places = {leaderboard.names[model]: place for place, model in enumerate(leaderboard.ranking)}
    return table.select(
        *gate.columns(),
        model=MODEL,
        segment=pl.Series([group_label(group, segment_names) for group in groups]),
        group=pl.Series([group_label(group, group_names) for group in groups]),
        sides=pl.coalesce("why_failed", side_texts),
    ).sort(
        pl.col("status").replace_strict(_STATUS_ORDER),
        pl.col("model").replace_strict(places, default=len(places)),
        maintain_order=True,
    )


def _sides_with_bounds(condition: Condition, groups: pl.DataFrame) -> list[str]:
    """Between the bounds of stored counts, a check can fail although its sides look right."""
    texts = sides(condition, groups)
    for name in dict.fromkeys(used.name for used in condition.test.uses):
        bounds = [name.lower() + end for end in BOUNDS]
        if bounds[0] not in groups:
            continue
        for number, (least, most) in enumerate(groups[bounds].rows()):
            if least != most:
                texts[number] += f"; {name} is between {joined(told_apart(least, most))}"
    return texts


def fairness_of(plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard) -> pl.DataFrame | None:
    """By model, class and measure, the leader's first: all measures, or else those that checks name."""
    measures = list(MEASURES) if plan.options["fairness"] else _checked_measures(plan)
    if not measures:
        return None
    min_rows = plan.options["min_rows"] or 0
    gaps = fairness_gaps(rows, plan.segments, measures, leaderboard.policy, plan.level, min_rows)

    keys = [pl.lit(pl.Series("model", positions(gaps, leaderboard.model_keys)))]
    if plan.per_class:
        keys.append(pl.col(CLASS).cast(pl.String))
    figures = [kind + end for kind in ("difference", "ratio") for end in ("", *ENDS)]
    figures += ["lowest", "highest"]
    tables = []
    for measure in measures:
        columns = [pl.col(f"{measure}_{figure}").alias(figure) for figure in figures]
        tables.append(gaps.select(*keys, "groups", pl.lit(measure).alias("measure"), *columns))
    places = {model: place for place, model in enumerate(leaderboard.ranking)}
    return pl.concat(tables).sort(pl.col("model").replace_strict(places), maintain_order=True)


def impacts_of(plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard) -> pl.DataFrame | None:
    """The leader's adverse impact ratios, the lowest first."""
    if plan.impact is None:
        return None
    evaluation = rows.evaluation(plan.segments, per_class=True)
    table = plan.impact.table(evaluation, leaderboard.policy, plan.level, plan.options["min_rows"] or 0)
    return leaderboard.of_leader(table).sort(RATIO, nulls_last=True, maintain_order=True)


def _checked_measures(plan: ReportPlan) -> list[str]:
    """The measures whose gaps, or the ends of those, a check names."""
    if plan.gate is None:
        return []
    names = {name.lower() for condition in plan.gate.conditions for name in condition.term.columns}
    checked = [gap for gap in GAPS if any(gap + end in names for end in ("", *ENDS))]
    return list(dict.fromkeys(GAPS[gap] for gap in checked))
