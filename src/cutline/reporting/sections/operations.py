"""Budgets and review zones: their sentences in the decision, and their sections."""

from collections.abc import Iterator

import polars as pl

from cutline.charts.labels import group_label
from cutline.columns import CELLS, GAP, HOLDOUT, LOADS, REVIEW_THRESHOLD, REVIEWED, TOTAL, UNCONSTRAINED
from cutline.metrics.record import distinct
from cutline.policies.grids import SIGNS
from cutline.policies.policy import DEFAULT_THRESHOLD
from cutline.reporting.builder import PageBuilder, display_name
from cutline.reporting.columns import Column, numbers, texts, thresholds
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.models import Standing
from cutline.reporting.markup import Content, breakable, tag
from cutline.reporting.sections.terms import aim_text, rule_text
from cutline.reporting.tables import MOST_ROWS
from cutline.wording import are_equal, decimals_for, exact, number


def operating_rule(found: ReportData) -> Iterator[str]:
    """Under `--top`, `--require-total` or a review zone."""
    plan, leaderboard, row = found.plan, found.leaderboard, found.leaderboard.row()
    sign, is_single = SIGNS[plan.predictions.rule], row["threshold"] is not None
    if leaderboard.standing[leaderboard.leader] == Standing.INFEASIBLE:
        yield f"The figures are at {exact(DEFAULT_THRESHOLD)}, which is only the default."
        return
    if top := leaderboard.policy.top:
        yield f"Flag the top {top}{top.each}, by score."
        yield from [
            f"Here that ends at a {plan.predictions.score_words} of {exact(row['threshold'])}."
        ] * is_single
    elif plan.policy.has_review and is_single:
        yield f"Act on a row when its {plan.predictions.score_words} is {sign} {exact(row['threshold'])}."
        yield f"Review the rest when it is {sign} {exact(row[REVIEW_THRESHOLD])}."
    elif is_single:
        yield rule_text(plan.predictions, f"{sign} {exact(row['threshold'])}.")
    else:
        own = "pair of thresholds" if plan.policy.has_review else "threshold"
        yield f"Each segment has its own {own}, listed under {'Budget' if plan.in_total else 'Segments'}."
    if plan.goal is not None:
        that = "On the rows that chose, that" if plan.has_holdout else "That"
        yield f"{that} gives {aim_text(plan.goal, plan.in_total)}."
        yield (
            "The page's other figures are of the held-out rows."
            if plan.has_holdout
            else "It was chosen on these same rows, so new ones may do worse. --holdout shows by how much."
        )


def review_outcome(found: ReportData) -> Iterator[str]:
    row = found.leaderboard.row()
    decimals, recall = decimals_for(row[c] for c in (*CELLS, *REVIEWED)), found.plan.metric("overall_recall")
    tp, fp, fn, _, by_review, _ = (number(row[cell], decimals) for cell in (*CELLS, *REVIEWED))
    yield f"Acting at once catches {tp} of the positives, and is wrong in {fp} of the negatives."
    yield f"Reviews, {number(sum(row[cell] for cell in REVIEWED), decimals)} in all, find {by_review} more."
    if row[LOADS[1]] is not None and not are_equal(row[LOADS[1]], sum(row[cell] for cell in REVIEWED)):
        yield f"With the rows that have no label yet, there are {number(row[LOADS[1]], decimals)} reviews."
    yield f"That leaves {fn} missed: {display_name(recall)} {number(row[recall.name])}."


def review_zone(found: ReportData, page: PageBuilder) -> Content:
    if not found.plan.policy.has_review:
        return None
    row = found.leaderboard.row()
    positives, negatives = (
        pl.Series(name, [row[cell] for cell in cells], pl.Float64)
        for name, cells in (
            ("positives", ("tp", REVIEWED[0], "fn")),
            ("negatives", ("fp", REVIEWED[1], "tn")),
        )
    )
    rows = (positives + negatives).alias("rows")
    decimals = decimals_for([*positives, *negatives])
    columns = [
        texts("Decision", pl.Series("decision", ["act", "review", "pass"])),
        *(numbers(counts.name.capitalize(), counts, decimals) for counts in (rows, positives, negatives)),
        numbers("Share of all rows", (rows / rows.sum()).alias("share")),
        numbers("Share that is positive", (positives / rows).fill_nan(None).alias("prevalence")),
    ]
    note = (
        f"Where {found.leaderboard.label()} sends the rows. A reviewer is taken to be right. Precision, "
        "recall and accuracy judge only the automatic decisions. Overall recall counts what reviews find too."
    )
    return [tag("p.note", note), page.table("Review zone", columns)]


def budget(found: ReportData, page: PageBuilder) -> Content:
    """How the leader's segments share the condition on all its rows."""
    plan, leaderboard = found.plan, found.leaderboard
    if (in_total := plan.in_total) is None or leaderboard.choice is None:
        return None
    choice = leaderboard.choice.row(leaderboard.leader, named=True)
    if not choice["feasible"]:
        return None
    aim, sides = in_total.goal.objective, {"": "", HOLDOUT: ", held out"} if plan.has_holdout else {"": ""}
    reached = {side: choice[side + TOTAL + in_total.subject.name] for side in sides}
    note = [
        f"The thresholds of {leaderboard.label()} were chosen together, so that {in_total.condition.text}. ",
        f"That comes to {number(reached[''])}, with {display_name(aim)} {number(choice[TOTAL + aim.name])}. ",
        f"Without the condition it could be {number(choice[UNCONSTRAINED + aim.name])}. ",
        f"Other thresholds may be better by up to {number(choice[GAP])}."
        if choice[GAP]
        else "No thresholds that meet it do better.",
        f" On the held-out rows it comes to {number(reached[HOLDOUT])}." if plan.has_holdout else "",
        " Periods have no thresholds of their own here." * bool(plan.predictions.keys.period),
    ]
    if (shares := leaderboard.shares) is None:
        return tag("p.note", note)
    own = shares.filter(pl.col("model").eq_missing(choice["model"])) if plan.models else shares
    shown = own.head(MOST_ROWS)
    labels = [group_label(row, plan.segments) for row in shown.iter_rows(named=True)]
    columns = [
        Column(
            "Segment",
            list(map(breakable, labels)),
            shown[plan.segments].get_columns(),
            pl.Series(labels),
            True,
        ),
        thresholds(shown["threshold"]),
        *(
            numbers(display_name(metric) + words, shown[side + metric.name])
            for metric in distinct([*in_total.metrics, *in_total.goal.metrics])
            for side, words in sides.items()
            if metric.name != "threshold"
        ),
    ]
    more = f" These are the first {len(shown):,} of {len(own):,} segments." * (len(shown) < len(own))
    return [tag("p.note", note, more), page.table("Budget", columns)]
