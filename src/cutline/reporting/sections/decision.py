"""The decision, in plain sentences made from the figures."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from cutline.charts.labels import legible
from cutline.columns import BOUNDS, CELLS, HOLDOUT, LOADS, working
from cutline.errors import listing, plural
from cutline.metrics.record import Metric
from cutline.metrics.threshold import COIN_TOSS_ACCURACY
from cutline.metrics.totals import is_total
from cutline.policies.grids import SIGNS
from cutline.policies.policy import DEFAULT_POLICY, DEFAULT_THRESHOLD
from cutline.reporting.builder import display_name
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.models import Standing, same_size
from cutline.reporting.figures.segments import Segments
from cutline.reporting.numbers import decimals_against, interval_text
from cutline.reporting.sections import classes
from cutline.reporting.sections.checks import check_sentences
from cutline.reporting.sections.fairness import widest_gap
from cutline.reporting.sections.operations import operating_rule, review_outcome
from cutline.reporting.sections.terms import aim_text, prices_text, rule_text
from cutline.reporting.sides import sides
from cutline.sources.classes import canonical
from cutline.verbs.choose.held_out import NO_HELD_OUT_ROWS
from cutline.verbs.compare import UNDECIDED
from cutline.wording import against, are_equal, decimals_for, exact, joined, number, told_apart

_MOST_NAMED, _MANY_SEGMENTS = 3, 20


def decision(found: ReportData) -> dict[str, list[str]]:
    """The sentences under their topics. A topic with nothing to say is left out."""
    topics = {
        "Goal": _missed_goal,
        "Holdout": _untried,
        "Model": _model,
        "Threshold": _threshold,
        "Outcome": _outcome,
        "Baselines": _baselines,
        "Weakest": _weakest,
        "Fairness": widest_gap,
        "Checks": check_sentences,
        "Source": _source,
    }
    if found.classes is not None:
        topics = {
            "Goal": classes.missed_class_goals,
            "Holdout": _untried,
            "Classes": classes.worst_classes,
            "Confused": classes.confused_pairs,
            "Model": _model,
            "Threshold": classes.class_rule,
            "Baselines": classes.class_baselines,
        } | {topic: topics[topic] for topic in ("Weakest", "Fairness", "Checks", "Source")}
    return {topic: sentences for topic, say in topics.items() if (sentences := list(say(found)))}


def decision_metrics(found: ReportData) -> list[Metric]:
    """The metrics that the sentences name."""
    plan, goal = found.plan, found.plan.goal
    named = [found.leaderboard.headline]
    named += goal.metrics if goal else []
    if found.classes is not None:
        return [*found.classes.metrics[:1], *(m for m in named if m.name not in ("threshold", *CELLS))]
    names = [*plan.outcome_names, *["cost"] * (found.leaderboard.trivial is not None)]
    named += map(plan.metric, names if plan.predictions.is_top_class else [*names, "accuracy"])
    named += [found.segments.ranked_by] if found.segments else []
    return [metric for metric in named if metric.name not in ("threshold", *CELLS)]


def _decimals(value: float | None, metric: Metric) -> int:
    """A cost of 0 or 1 is a whole amount, where a rate of 0 or 1 keeps its decimals."""
    return 0 if is_total(metric) and value in (0, 1) else decimals_for([value])


def _stated(row: dict[str, Any], metric: Metric, found: ReportData) -> str:
    decimals = _decimals(row[metric.name], metric)
    ends = interval_text(row, metric.name, decimals)
    within = f" ({found.plan.level_text} interval {ends})" if ends else ""
    return f"{display_name(metric)} {number(row[metric.name], decimals)}{within}"


def _model(found: ReportData) -> Iterator[str]:
    leaderboard, headline = found.leaderboard, found.leaderboard.headline
    name, row = leaderboard.label(), leaderboard.row()
    stated = _stated(row | dict(leaderboard.picked), headline, found)
    stated += " on the held-out rows" * found.plan.has_holdout
    if len(leaderboard.names) == 1:
        yield f"{name if any(leaderboard.names) else 'The model'} has {stated}."
        return
    best = min(leaderboard.standing)
    rivals = [model for model in leaderboard.ranking[1:] if leaderboard.standing[model] == best]
    can = "kept the goal on the held-out rows" if found.plan.has_holdout and not best else "can meet the goal"
    values = {leaderboard.label(model): leaderboard.row(model)[headline.name] for model in rivals}
    tied = [other for other, value in values.items() if are_equal(value, row[headline.name])]
    among = "" if len(rivals) == len(leaderboard.names) - 1 else f", among the models that {can},"
    if not rivals:
        yield f"{name} leads, as the only model that {can}. It has {stated}."
    elif tied:
        yield f"{joined([name, *tied])} tie for the lead{among} with {stated}."
        yield f"What follows is about {name}."
    else:
        yield f"{name} leads{among} with {stated}."
    if others := [other for other in values if other not in tied]:
        yield from _verdicts(found.comparisons.get(leaderboard.names[leaderboard.leader]), headline, others)
    if any(end != row[name] for name, end in leaderboard.picked.items()):
        yield f"The interval allows for its being picked as the best of {leaderboard.contenders} models."
    if not same_size(leaderboard.figures) and (found.plan.goal or leaderboard.trivial is not None):
        yield "The models scored different numbers of rows, so their totals cannot be compared."


def _verdicts(tests: pl.DataFrame | None, metric: Metric, others: list[str]) -> Iterator[str]:
    """How the leader stands to the others, from their comparison with it as the baseline."""
    rows = [] if tests is None else tests.filter(metric=metric.name).to_dicts()
    verdicts = {legible(row["model"]): row["verdict"] for row in rows}
    clauses = {
        UNDECIDED: "It cannot be told apart from {}: the gap may be chance.",
        "better": "On the cases that both scored, it does worse than {}.",
        "worse": "It is distinguishably better than {}.",
        None: "Its lead over {} could not be tested.",
    }
    for verdict, clause in clauses.items():
        if names := [other for other in others if verdicts.get(other) == verdict]:
            many = (
                [f"{len(names)} other models"]
                if verdict == "worse"
                else [*names[:2], f"{len(names) - 2} more"]
            )
            yield clause.format(
                joined(names if len(names) <= _MOST_NAMED else many, "or" if verdict == UNDECIDED else "and")
            )
    if rows and not rows[0]["paired"]:
        yield "The test is unpaired, since no id ties the models' rows together."


def flags_all_or_none(row: Mapping[str, Any]) -> str | None:
    """`nothing` or `everything`, where that is what a row of counts flags."""
    return "nothing" if not row["tp"] + row["fp"] else None if row["fn"] + row["tn"] else "everything"


def _threshold(found: ReportData) -> Iterator[str]:
    plan, leaderboard = found.plan, found.leaderboard
    if plan.predictions.hard:
        yield "The predictions are classes, so there is no threshold to choose."
        return
    if leaderboard.policy.top or plan.in_total or plan.policy.has_review:
        yield from operating_rule(found)
        return
    if leaderboard.by_segment:
        yield "Each segment is flagged at its own threshold, as given. They are listed under Segments."
        return
    row = leaderboard.row()
    cut = f"{SIGNS[plan.predictions.rule]} {exact(row['threshold'])}"
    rule = rule_text(plan.predictions, cut)
    if leaderboard.choice is None or (goal := plan.goal) is None:
        default = "This is only the default: no goal was given, so nothing says that it suits these scores."
        yield f"{rule}, as given." if leaderboard.policy is not DEFAULT_POLICY else f"{rule}. {default}"
        return
    choice = leaderboard.choice.row(leaderboard.leader, named=True)
    if not choice["feasible"]:
        yield f"The figures are at {exact(DEFAULT_THRESHOLD)}, which is only the default."
        return
    if extreme := flags_all_or_none(row):
        which = "no" if extreme == "nothing" else "every"
        rule = f"Flag {extreme}: {which} {plan.predictions.score_words} is {cut}"
    that = "On the rows that chose it, that" if plan.has_holdout else "That"
    confidence = None if leaderboard.standing[leaderboard.leader] else plan.options["confidence"]
    sure = f", with {confidence * 100:g}% confidence on new data" if confidence else ""
    yield f"{rule}. {that} gives {aim_text(goal)}{sure}."
    if not plan.has_holdout:
        yield "It was chosen on these same rows, so new ones may do worse."
        if leaderboard.headline.merit is not None:
            yield f"The interval of {display_name(goal.objective)}, and any test of it, allow for that."
        return
    own, held = (choice.get(side + goal.objective.name, choice["threshold"]) for side in ("", HOLDOUT))
    own_rows, held_rows = (number(sum(choice[side + cell] for cell in CELLS)) for side in ("", HOLDOUT))
    rows = "weighted rows" if plan.predictions.weighted else "rows"
    yield (
        f"Its {display_name(goal.objective)} is {number(own)} on the {own_rows} {rows} that chose it, and "
        f"{number(held)} on the {held_rows} held out. The page's other figures are of the held-out rows."
    )


def _missed_goal(found: ReportData) -> Iterator[str]:
    """For each model that no threshold suits, or whose threshold fails on the held-out rows."""
    leaderboard, goal = found.leaderboard, found.plan.goal
    missed = [model for model in leaderboard.ranking if leaderboard.standing[model]]
    if goal is None or leaderboard.choice is None:
        return
    for model in missed[:_MOST_NAMED]:
        whose = f" for {leaderboard.label(model)}" if len(leaderboard.names) > 1 else ""
        if leaderboard.standing[model] == Standing.INFEASIBLE:
            yield f"No threshold meets the goal{whose}: {leaderboard.choice['unmet'][model]}."
            continue
        row = leaderboard.as_judged(leaderboard.figures[model])
        broken = (c for c in found.plan.conditions if not c.holds(row).item())
        failures = [f"{c.text} does not hold, at {sides(c, row)[0]}" for c in broken]
        aim = leaderboard.choice[HOLDOUT + "unmet"][model] or NO_HELD_OUT_ROWS
        scaled = " Counts are scaled to as many rows as chose." * (leaderboard.scale is not None)
        yield f"The goal fails on the held-out rows{whose}: {'; '.join(failures) or aim}.{scaled}"
    if len(missed) > _MOST_NAMED:
        yield f"It is also missed by {plural(len(missed) - _MOST_NAMED, 'more model')}."


def _untried(found: ReportData) -> Iterator[str]:
    if found.untried:
        models = listing(map(legible, found.untried), 5)
        yield f"Failed: there are no held-out rows on which to judge {models}."


def _flags(found: ReportData) -> Iterator[str]:
    row = found.leaderboard.row()
    decimals, reading, metric = decimals_for(row[cell] for cell in CELLS), found.reading, found.plan.metric

    def counted(count: float, noun: str, name: str = "1") -> str:
        called = (
            ""
            if canonical(name.removeprefix("not ")) in ("1", "0", "-1", "positive")
            else f" ({legible(name)})"
        )
        return f"{number(count, decimals)} {noun}{'' if count == 1 else 's'}{called}"

    tp, fp, fn, tn = (row[cell] for cell in CELLS)
    recall, precision = (
        f"{display_name(metric(name))} {number(row[metric(name).name])}" for name in ("recall", "precision")
    )
    if tp + fn:
        positives = counted(tp + fn, "positive", reading.positive)
        yield f"It catches {number(tp, decimals)} of {positives} and misses {number(fn, decimals)}: {recall}."
    else:
        yield "There are no positives to catch."
    if not fp + tn:
        yield "There are no negatives, so no false alarms."
    elif tp + fp:
        negatives = counted(fp + tn, "negative", reading.negative)
        yield f"It raises {counted(fp, 'false alarm')} among {negatives}: {precision}."
    else:
        yield "It flags nothing, so it raises no false alarms."
    flagged, _, passed = (row[name] for name in LOADS)
    if flagged is None:
        return
    if not are_equal(flagged + passed, tp + fp + fn + tn):
        load = f"{number(flagged, decimals)} of {counted(flagged + passed, 'row')}"
        yield f"With the rows that have no label yet, it flags {load}."
    elif tp and fp:
        yield f"In all it flags {number(tp + fp, decimals)} of {counted(tp + fp + fn + tn, 'row')}."


def _answers(found: ReportData) -> Iterator[str]:
    """Under `--top-class`."""
    row = found.leaderboard.row()
    tp, fp, fn, tn = cells = [row[cell] for cell in CELLS]
    coverage, accuracy = (number(row[found.plan.metric(name).name], 4) for name in found.plan.outcome_names)
    answered, _, passed = (row[name] for name in LOADS)
    whole = None if answered is None else answered + passed
    given, right, held, lost, cases = (
        number(size, decimals_for(cells)) for size in (answered, tp, fn + tn, fn, whole)
    )
    yield f"It answers {given} of {cases} cases: coverage {coverage}."
    if not are_equal(whole, sum(cells)):
        yield f"{number(tp + fp, decimals_for(cells))} of the answers have a label."
    if tp + fp:
        yield f"It is right in {right} of those: selective accuracy {accuracy}."
    if fn + tn:
        yield f"It holds back {held}, and would have been right in {lost} of them."


def _outcome(found: ReportData) -> Iterator[str]:
    row, metric = found.leaderboard.row(), found.plan.metric
    predictions = found.plan.predictions
    yield from (
        review_outcome if found.plan.policy.has_review else _answers if predictions.is_top_class else _flags
    )(found)
    if found.leaderboard.trivial is not None:
        cost, prices = row[metric("cost").name], prices_text(found.plan.predictions)
        yield f"The total cost is {number(cost, _decimals(cost, metric('cost')))}, at {prices}."
    if share := predictions.true_prevalence:
        yield f"Counts are weighted, so that the prevalence is {exact(share)}."
    elif predictions.weighted:
        yield "Counts are weighted."


def _baselines(found: ReportData) -> Iterator[str]:
    leaderboard, metric = found.leaderboard, found.plan.metric
    row = leaderboard.row()
    if leaderboard.trivial is not None:
        costs = leaderboard.trivial.row(leaderboard.leader, named=True)
        others = {f"flagging {what}": costs[working(f"flag {what}")] for what in ("nothing", "everything")}
        yield f"On cost it {_against(row[metric('cost').name], others, metric('cost'))}."
    if found.plan.policy.has_review:  # Accuracy leaves the reviewed rows out.
        return
    if found.plan.predictions.is_top_class:
        yield f"Answering every case gives an accuracy of {number(row[metric('accuracy').name], 4)}."
        return
    positives, negatives = row["tp"] + row["fn"], row["fp"] + row["tn"]
    larger = found.reading.positive if positives > negatives else found.reading.negative
    accuracy, majority = (row[metric(name).name] for name in ("accuracy", "majority_accuracy"))
    others = {"a coin toss": COIN_TOSS_ACCURACY, f"always answering “{legible(larger)}”": majority}
    shown = number(accuracy, decimals_against(accuracy, others))
    yield f"On accuracy, at {shown}, it {_against(accuracy, others, metric('accuracy'))}."


def _against(value: float, others: dict[str, float], metric: Metric) -> str:
    def shown(other: float) -> str:
        return number(other, decimals_against(value, {"": other}, _decimals(other, metric)))

    return against(value, others, higher_is_better=metric.best == "high", shown=shown)


def _weakest(found: ReportData) -> Iterator[str]:
    segments, named = found.segments, None
    if segments is not None and segments.total > 1:
        defined = segments.table.filter(pl.col("_merit").is_not_nan())
        judged, name = defined.filter(pl.col("_small").is_null()), display_name(segments.ranked_by)
        if segments.judged > 1 and not segments.alike:
            named = judged.row(0, named=True)
            yield from _weakest_segment(
                found, segments, named, tied=judged["_merit"][1:].eq(named["_merit"]).any()
            )
        else:
            value = number(next(iter(judged[segments.ranked_by.name]), None))
            among = "" if segments.judged == segments.total else " that are large enough to judge"
            few = f"Too few segments have enough rows to be compared by {name}."
            yield few if segments.judged < 2 else f"All segments{among} have {name} {value}."
            if segments.judged and (lowest := defined.row(0, named=True))["_merit"] < judged["_merit"][0]:
                label = segments.labels[lowest["_number"]]
                stated = _stated(lowest, segments.ranked_by, found)
                yield f"The small segment {label}, with {lowest['_small']}, has {stated}."
    if found.slices is not None and len(found.slices):
        row = found.slices.row(0, named=True)
        name = row["metric"]
        if named is None or (named["_rows"], number(named.get(name))) != (row["rows"], number(row[name])):
            yield (
                f"The slice that adds the most errors is {row['slice']}, with "
                f"{display_name(found.plan.metric(name))} {number(row[name])} against "
                f"{number(row[name + '_rest'])} on the other rows."
            )


def _weakest_segment(
    found: ReportData, segments: Segments, row: dict[str, Any], *, tied: bool
) -> Iterator[str]:
    metric = segments.ranked_by
    overall, low, high = (
        found.leaderboard.row()[metric.name],
        row[f"{metric.name}_low"],
        row[f"{metric.name}_high"],
    )
    one = "One of the weakest segments" if tied else "The weakest segment"
    among = "" if segments.judged == segments.total else " of those large enough to judge"
    label = segments.labels[row["_number"]]
    yield f"{one}{among} is {label}, with {_stated(row, metric, found)} against {number(overall)} overall."
    if low is not None and high is not None and low <= overall <= high:
        yield "That gap may be chance."
    elif segments.judged >= _MANY_SEGMENTS:
        yield f"As the worst of {segments.judged:,}, it owes some of that gap to chance."


def _source(found: ReportData) -> Iterator[str]:
    if found.plan.predictions.stored is None:
        return
    yield "The page is made from stored counts, which allow no test between models and no search for slices."
    row = found.leaderboard.row()
    bounded = [metric for metric in found.plan.curve_metrics if row.get(f"{metric.name}_min") is not None]
    ends = {display_name(m): told_apart(*(row[m.name + end] for end in BOUNDS)) for m in bounded}
    ranges = [f"{name} from {least} to {most}" for name, (least, most) in ends.items()]
    if ranges:
        yield f"They give curve measures within bounds: {joined(ranges)}."
