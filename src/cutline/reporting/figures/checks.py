"""The checks, and the gaps between segments."""

import polars as pl

from cutline.charts.labels import group_label
from cutline.columns import BOUNDS, CLASS, ENDS, TOTAL_OVER
from cutline.engine.positions import positions
from cutline.evaluation.passes import Evaluation
from cutline.gate.expected import MODEL
from cutline.metrics.conditions import Condition
from cutline.reporting.figures.models import Leaderboard
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.sides import sides
from cutline.verbs.fairness import GAPS, MEASURES, gaps_table
from cutline.wording import joined, told_apart

_STATUSES = {"failed": 0, "skipped": 1, "passed": 2}


def checks_of(plan: ReportPlan, rows: Evaluation, leaderboard: Leaderboard) -> pl.DataFrame | None:
    """The table of `check`: failures first, and the leader's before the others'.

    In place of the keys it has `model`, `segment` and the two together as `group`. `sides` is a text.
    """
    if plan.gate is None:
        return None
    keys = [key.name for key in plan.predictions.keys.segments]
    table = plan.gate.table(
        rows.by(keys, totals=plan.predictions.keys.totals and bool(keys)), leaderboard.policy
    )
    keys += [CLASS] * plan.gate.per_class
    named = table[[name for name in (*plan.models, *keys, TOTAL_OVER) if name in table.columns]]
    texts = pl.repeat("", len(table), eager=True)
    for condition in {condition.text: condition for condition in plan.gate.conditions}.values():
        if len(own := (table["condition"] == condition.text).arg_true()):
            texts = texts.scatter(own, _sides(condition, table[own]))
    places = {leaderboard.names[model]: place for place, model in enumerate(leaderboard.ranking)}
    return table.select(
        *plan.gate.columns(),
        model=MODEL,
        segment=pl.Series([group_label(row, keys) for row in named.iter_rows(named=True)]),
        group=pl.Series([group_label(row, [*plan.models, *keys]) for row in named.iter_rows(named=True)]),
        sides=pl.coalesce("why_failed", texts),
    ).sort(
        pl.col("status").replace_strict(_STATUSES),
        pl.col("model").replace_strict(places, default=len(places)),
        maintain_order=True,
    )


def _sides(condition: Condition, rows: pl.DataFrame) -> list[str]:
    """With any bounds, between which a check can fail although its sides look right."""
    texts = sides(condition, rows)
    for name in dict.fromkeys(used.name for used in condition.test.uses):
        if (ends := [name.lower() + end for end in BOUNDS])[0] in rows.columns:
            texts = [
                text if least == most else f"{text}; {name} is between {joined(told_apart(least, most))}"
                for text, (least, most) in zip(texts, rows[ends].rows(), strict=True)
            ]
    return texts


def fairness_of(plan: ReportPlan, rows: Evaluation, leaderboard: Leaderboard) -> pl.DataFrame | None:
    """By model, class and measure, the leader's first: all measures, or else those that checks name."""
    measures = list(MEASURES) if plan.options["fairness"] else _checked_measures(plan)
    if not measures:
        return None
    groups = rows.by_class(True).by(plan.segments)
    gaps = gaps_table(groups, leaderboard.policy, plan.level, measures, plan.options["min_rows"] or 0)
    model = pl.Series(positions(gaps, leaderboard.figures.select(plan.models)))
    keys = [pl.lit(model).alias("model"), *[pl.col(CLASS).cast(pl.String)] * bool(plan.per_class)]
    figures = [*(kind + end for kind in ("difference", "ratio") for end in ("", *ENDS)), "lowest", "highest"]
    table = pl.concat(
        gaps.select(*keys, "groups", measure=pl.lit(name), **{f: f"{name}_{f}" for f in figures})
        for name in measures
    )
    places = {model: place for place, model in enumerate(leaderboard.ranking)}
    return table.sort(pl.col("model").replace_strict(places), maintain_order=True)


def _checked_measures(plan: ReportPlan) -> list[str]:
    on_gaps = [own for own in (plan.gate.figures if plan.gate else ()) if own.are_gaps]
    names = {name.lower() for own in on_gaps for c in own.conditions for name in c.term.columns}
    return list(dict.fromkeys(GAPS[gap] for gap in GAPS if any(name.startswith(gap) for name in names)))
