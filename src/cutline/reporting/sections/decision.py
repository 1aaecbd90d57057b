"""The decision in sentences. Each topic has a function, and a template in `templates/decision`.

The topics on the leader and its threshold are here. Those on where it does badly are in `findings`.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

from markupsafe import Markup

from cutline.charts.theme import group_label, legible
from cutline.columns import BOUNDS, CELLS, CLASS, HOLDOUT, LOADS, REVIEW_THRESHOLD, REVIEWED, working
from cutline.metrics.record import Metric
from cutline.metrics.threshold import COIN_TOSS_ACCURACY
from cutline.policies.policy import DEFAULT_POLICY
from cutline.reporting.builder import (
    MOST_NAMED,
    PageBuilder,
    Values,
    display_name,
    sentence_decimals,
    stated_estimate,
)
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.models import Standing, same_size, standing_of
from cutline.reporting.figures.segments import Classes
from cutline.reporting.numbers import decimals_against, sides
from cutline.reporting.sections import findings, operations
from cutline.sources.classes import canonical
from cutline.verbs.choose.held_out import NO_HELD_OUT_ROWS
from cutline.verbs.compare import UNDECIDED
from cutline.wording import against, are_equal, decimals_for, number, told_apart

Topics: TypeAlias = dict[str, Markup | None]


def decision(report: ReportData, page: PageBuilder) -> dict[str, Markup]:
    """The sentences under their topics. A topic with nothing to say is left out."""
    topics_of = {"flagging": _flagging, "answering": _answering, "reviewing": _reviewing, "classes": _classes}
    topics = topics_of[report.plan.layout.task](report, page)
    topics |= {
        "Weakest": findings.weakest_groups(report, page),
        "Fairness": findings.widest_gap(report, page),
        "Adverse impact": findings.lowest_impact(report, page),
        "Checks": findings.failed_checks(report, page),
        "Source": _source(report, page),
        "Alerts": findings.latest_alerts(report, page),
    }
    return {topic: sentences for topic, sentences in topics.items() if sentences and sentences.strip()}


# The first topics, for each task. The values named `all_…` count the rows with no label too.


def _flagging(report: ReportData, page: PageBuilder) -> Topics:
    outcome = _flag_counts(report.leaderboard.row())
    outcome["recall"] = _leaders_figure(report, "recall")
    outcome["precision"] = _leaders_figure(report, "precision")
    outcome["positive_name"] = _telling_name(report.reading.positive)
    outcome["negative_name"] = _telling_name(report.reading.negative)
    return _two_class(report, page, outcome, comparison=_accuracy_against_baselines(report))


def _answering(report: ReportData, page: PageBuilder) -> Topics:
    row = report.leaderboard.row()
    outcome = _flag_counts(row)
    for name in ("coverage", "selective_accuracy"):
        outcome[name] = row[report.plan.metric(name).name]
    accuracy = number(row[report.plan.metric("accuracy").name], 4)
    return _two_class(report, page, outcome, accuracy_of_all_answers=accuracy)


def _reviewing(report: ReportData, page: PageBuilder) -> Topics:
    """Accuracy leaves the reviewed rows out, so it is set against no baseline."""
    outcome = _review_counts(report.leaderboard.row())
    outcome["recall"] = _leaders_figure(report, "overall_recall")
    outcome["load"] = operations.review_load(report)
    return _two_class(report, page, outcome)


def _two_class(report: ReportData, page: PageBuilder, outcome: Values, **baselines: Any) -> Topics:
    row = report.leaderboard.row()
    cells = {cell: row[cell] for cell in CELLS}
    cost = None if report.leaderboard.trivial is None else _leaders_figure(report, "cost")
    return {
        "Goal": _missed_goal(report, page),
        "Holdout": _untried(report, page),
        "Model": _model(report, page),
        "Threshold": _threshold(report, page),
        "Outcome": page.render(
            "decision/outcome.html",
            cost=cost,
            scaled_budget=operations.scaled_budget(report),
            **cells,
            **outcome,
        ),
        "Baselines": page.render("decision/baselines.html", on_cost=_on_cost(report), **baselines),
    }


def _classes(report: ReportData, page: PageBuilder) -> Topics:
    classes = report.classes
    assert classes is not None
    return {
        "Goal": _missed_class_goals(report, classes, page),
        "Holdout": _untried(report, page),
        "Classes": findings.worst_classes(classes, report.plan.predictions.classes, page),
        "Confused": findings.confused_pairs(classes, page),
        "Model": _model(report, page),
        "Threshold": _class_threshold(report, page),
        "Baselines": _class_baselines(report, classes, page),
    }


def _leaders_figure(report: ReportData, name: str) -> Values:
    return stated_estimate(report.leaderboard.row(), report.plan.metric(name), report.plan.level_text)


# The goal


def _missed_goal(report: ReportData, page: PageBuilder) -> Markup | None:
    """The models that no threshold suits, or whose threshold fails on the held-out rows."""
    leaderboard = report.leaderboard
    models = [model for model in leaderboard.ranking if leaderboard.standing[model] != Standing.MET]
    if not models or leaderboard.choice is None:
        return None
    misses = []
    for model in models[:MOST_NAMED]:
        choice = leaderboard.choice.row(model, named=True)
        miss: Values = {"model": leaderboard.label(model)}
        if leaderboard.standing[model] == Standing.INFEASIBLE:
            miss.update(is_feasible=False, reason=choice["unmet"])
        else:
            figures = leaderboard.as_judged(leaderboard.figures[model])
            broken = [
                (condition.text, sides(condition, figures)[0])
                for condition in report.plan.conditions
                if not condition.holds(figures).item()
            ]
            miss.update(is_feasible=True, broken=broken, reason=choice[HOLDOUT + "unmet"] or NO_HELD_OUT_ROWS)
        misses.append(miss)
    return page.render("decision/goal.html", misses=misses, unnamed_count=len(models) - len(misses))


def _missed_class_goals(report: ReportData, classes: Classes, page: PageBuilder) -> Markup | None:
    if classes.choice is None:
        return None
    missed = classes.choice.filter(standing_of(classes.choice) > 0)
    keys = [*report.plan.models, CLASS]
    misses = [
        {"group": group_label(row, keys), "is_feasible": row["feasible"], "reason": row["unmet"]}
        for row in missed.head(MOST_NAMED).iter_rows(named=True)
    ]
    return page.render(
        "decision/class_goal.html",
        misses=misses,
        unnamed_count=len(missed) - len(misses),
        any_infeasible=not classes.choice["feasible"].all(),
    )


def _untried(report: ReportData, page: PageBuilder) -> Markup | None:
    if not report.untried:
        return None
    return page.render("decision/holdout.html", models=[legible(name) for name in report.untried])


# The leader


def _model(report: ReportData, page: PageBuilder) -> Markup:
    """Which model leads, and how it stands to its rivals: the models that fare as well with the goal."""
    leaderboard = report.leaderboard
    headline = leaderboard.headline
    row = leaderboard.row()
    best_standing = min(leaderboard.standing)
    rivals = [model for model in leaderboard.ranking[1:] if leaderboard.standing[model] == best_standing]

    comparison = report.comparisons.get(leaderboard.names[leaderboard.leader])
    tests = [] if comparison is None else comparison.filter(metric=headline.name).to_dicts()
    verdicts = {legible(test["model"]): test["verdict"] for test in tests}
    tied = []
    by_verdict: dict[str | None, list[str]] = {UNDECIDED: [], "better": [], "worse": [], None: []}
    for model in rivals:
        name = leaderboard.label(model)
        if are_equal(leaderboard.row(model)[headline.name], row[headline.name]):
            tied.append(name)
        else:
            by_verdict[verdicts.get(name)].append(name)

    compares_totals = report.plan.goal is not None or leaderboard.trivial is not None
    return page.render(
        "decision/model.html",
        headline=stated_estimate({**row, **leaderboard.picked}, headline, report.plan.level_text),
        meets_goal=best_standing == Standing.MET,
        has_rivals=bool(rivals),
        all_are_rivals=len(rivals) == len(leaderboard.names) - 1,
        tied=[leaderboard.label(), *tied] if tied else [],
        undecided=by_verdict[UNDECIDED],
        better=by_verdict["better"],
        worse=by_verdict["worse"],
        untested=by_verdict[None],
        most_named=MOST_NAMED,
        is_unpaired=len(tied) < len(rivals) and bool(tests) and not tests[0]["paired"],
        allows_for_pick=any(end != row[name] for name, end in leaderboard.picked.items()),
        contenders=leaderboard.contenders,
        totals_differ=compares_totals and not same_size(leaderboard.figures),
    )


def _threshold(report: ReportData, page: PageBuilder) -> Markup:
    plan = report.plan
    leaderboard = report.leaderboard
    row = leaderboard.row()
    standing = leaderboard.standing[leaderboard.leader]

    confidence = None
    if plan.options["confidence"] and standing == Standing.MET:
        confidence = f"{plan.options['confidence'] * 100:g}%"

    choosing = None
    held_out = None
    if plan.has_holdout and plan.goal is not None and leaderboard.choice is not None:
        choice = leaderboard.choice.row(leaderboard.leader, named=True)
        choosing = _side_of_holdout(choice, plan.goal.objective, "")
        held_out = _side_of_holdout(choice, plan.goal.objective, HOLDOUT)

    return page.render(
        "decision/threshold.html",
        threshold=row["threshold"],
        review_threshold=row.get(REVIEW_THRESHOLD),
        extreme=leaderboard.extremes.get(leaderboard.leader),
        is_infeasible=standing == Standing.INFEASIBLE,
        is_default=leaderboard.policy is DEFAULT_POLICY,
        is_by_segment=leaderboard.by_segment,
        has_budget=plan.in_total is not None,
        confidence=confidence,
        allows_for_choice=leaderboard.headline.merit is not None,
        choosing=choosing,
        held_out=held_out,
    )


def _side_of_holdout(choice: Mapping[str, Any], objective: Metric, prefix: str) -> Values:
    """The objective on the rows that chose or on those held out, and the number of those rows."""
    counts = [choice[prefix + cell] for cell in CELLS]
    return {
        "value": choice.get(prefix + objective.name, choice["threshold"]),
        "rows": None if None in counts else sum(counts),
    }


def _class_threshold(report: ReportData, page: PageBuilder) -> Markup:
    return page.render(
        "decision/class_threshold.html",
        threshold=report.leaderboard.row()["threshold"],
        is_default=report.leaderboard.policy is DEFAULT_POLICY,
    )


def _flag_counts(row: Mapping[str, Any]) -> Values:
    cells = [row[cell] for cell in CELLS]
    tp, fp, fn, tn = cells
    rows = tp + fp + fn + tn
    all_flagged, _, all_passed = [row[name] for name in LOADS]
    all_rows = None if all_flagged is None else all_flagged + all_passed
    return {
        "decimals": decimals_for(cells),
        "positives": tp + fn,
        "negatives": fp + tn,
        "flagged": tp + fp,
        "passed": fn + tn,
        "rows": rows,
        "all_flagged": all_flagged,
        "all_rows": all_rows,
        "has_unlabelled": not are_equal(all_rows, rows),
    }


def _review_counts(row: Mapping[str, Any]) -> Values:
    reviewed_positives, reviewed_negatives = [row[cell] for cell in REVIEWED]
    reviews = reviewed_positives + reviewed_negatives
    _, all_reviews, _ = [row[name] for name in LOADS]
    return {
        "decimals": decimals_for(row[cell] for cell in (*CELLS, *REVIEWED)),
        "reviewed_positives": reviewed_positives,
        "reviews": reviews,
        "all_reviews": all_reviews,
        "has_unlabelled": all_reviews is not None and not are_equal(all_reviews, reviews),
    }


def _telling_name(class_name: str) -> str | None:
    """A class's name, unless it says no more than "positive" or "negative" does."""
    if canonical(class_name.removeprefix("not ")) in ("1", "0", "-1", "positive"):
        return None
    return legible(class_name)


def _on_cost(report: ReportData) -> str | None:
    leaderboard = report.leaderboard
    if leaderboard.trivial is None:
        return None
    cost = report.plan.metric("cost")
    trivial = leaderboard.trivial.row(leaderboard.leader, named=True)
    baselines = {
        "flagging nothing": trivial[working("flag nothing")],
        "flagging everything": trivial[working("flag everything")],
    }
    return _against(leaderboard.row()[cost.name], baselines, cost)


def _accuracy_against_baselines(report: ReportData) -> Values:
    row = report.leaderboard.row()
    metric = report.plan.metric("accuracy")
    accuracy = row[metric.name]
    is_mostly_positive = row["tp"] + row["fn"] > row["fp"] + row["tn"]
    majority = report.reading.positive if is_mostly_positive else report.reading.negative
    baselines = {
        "a coin toss": COIN_TOSS_ACCURACY,
        f"always answering “{legible(majority)}”": row[report.plan.metric("majority_accuracy").name],
    }
    return {
        "metric": "accuracy",
        "value": number(accuracy, decimals_against(accuracy, baselines.values())),
        "outcome": _against(accuracy, baselines, metric),
    }


def _against(value: float, baselines: Mapping[str, float], metric: Metric) -> str:
    """Each baseline gets the decimals that tell it from the value."""

    def baseline_text(baseline: float) -> str:
        return number(baseline, decimals_against(value, [baseline], sentence_decimals(baseline, metric)))

    return against(value, baselines, higher_is_better=metric.best == "high", shown=baseline_text)


def _class_baselines(report: ReportData, classes: Classes, page: PageBuilder) -> Markup:
    name, baselines = classes.baselines
    metric = report.plan.metric(name)
    value = report.leaderboard.row()[metric.name]
    decimals = decimals_against(value, baselines.values())
    outcome = against(
        value,
        baselines,
        higher_is_better=metric.best == "high",
        shown=lambda baseline: number(baseline, decimals),
    )
    comparison = {"metric": display_name(metric), "value": number(value, decimals), "outcome": outcome}
    return page.render("decision/baselines.html", on_cost=None, comparison=comparison)


def _source(report: ReportData, page: PageBuilder) -> Markup | None:
    if report.plan.predictions.stored is None:
        return None
    row = report.leaderboard.row()
    bounds = {}
    for metric in report.plan.curve_metrics:
        least, most = [row.get(metric.name + end) for end in BOUNDS]
        if least is not None:
            bounds[display_name(metric)] = told_apart(least, most)
    return page.render("decision/source.html", bounds=bounds)
