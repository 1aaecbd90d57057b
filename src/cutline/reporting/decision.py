"""The decision, in plain sentences made from the figures."""

import math
from collections.abc import Iterator
from typing import Any

import polars as pl

from cutline.analysis.bounds import BOUNDS
from cutline.analysis.choose import HOLDOUT, Goal
from cutline.analysis.compare import UNDECIDED
from cutline.analysis.cuts import DEFAULT_THRESHOLD
from cutline.catalog import CELLS, Metric
from cutline.errors import plural
from cutline.inputs.classes import canonical
from cutline.metrics import COIN_TOSS_ACCURACY
from cutline.reporting.breakdown import Segments
from cutline.reporting.findings import Findings
from cutline.reporting.sheet import interval_text, spoken
from cutline.reporting.standings import same_size
from cutline.wording import decimals_for, exact, key_text, number

SIGNS = {"gt": ">", "ge": "≥"}
_MOST_NAMED, _MANY_SEGMENTS = 3, 20


def decision(found: Findings) -> dict[str, list[str]]:
    """The sentences under their topics. A topic with nothing to say is left out."""
    topics = {
        "Model": _model,
        "Threshold": _threshold,
        "Outcome": _outcome,
        "Baselines": _baselines,
        "Weakest": _weakest,
        "Checks": _checks,
        "Source": _source,
    }
    return {topic: sentences for topic, say in topics.items() if (sentences := list(say(found)))}


def decision_metrics(found: Findings) -> list[Metric]:
    """The metrics that the sentences name."""
    brief, goal = found.brief, found.brief.goal
    named = [found.standings.headline]
    named += [goal.objective, *(m for c in goal.conditions for m in c.test.uses)] if goal else []
    named += map(
        brief.metric, ["recall", "precision", *(["cost"] if found.standings.trivial is not None else [])]
    )
    named += [brief.metric("accuracy"), *([found.segments.ranked_by] if found.segments else [])]
    return [metric for metric in named if metric.name not in ("threshold", *CELLS)]


def _and(names: list[str], word: str = "and") -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {word} {names[-1]}"


def _decimals(value: float | None, metric: Metric) -> int:
    """A cost of 0 or 1 is a whole amount, where a rate of 0 or 1 keeps its decimals."""
    return 0 if metric.canonical == "cost" and value in (0, 1) else decimals_for([value])


def _stated(row: dict[str, Any], metric: Metric, found: Findings) -> str:
    decimals = _decimals(row[metric.name], metric)
    ends = interval_text(row, metric.name, decimals)
    within = f" ({found.brief.level_text} interval {ends})" if ends else ""
    return f"{spoken(metric)} {number(row[metric.name], decimals)}{within}"


def _model(found: Findings) -> Iterator[str]:
    standings, headline = found.standings, found.standings.headline
    name, row = standings.names[standings.leader], standings.row()
    stated = _stated(row, headline, found)
    if len(standings.names) == 1:
        yield f"{name or 'The model'} has {stated}."
        return
    choice, rivals = standings.choice, standings.ranking[1:]
    if choice is not None and choice["feasible"].any():
        rivals = [model for model in rivals if choice["feasible"][model]]
    values = {standings.names[model]: standings.row(model)[headline.name] for model in rivals}
    tied = [other for other, value in values.items() if _equal(value, row[headline.name])]
    among = "" if len(rivals) == len(standings.names) - 1 else ", among the models that can meet the goal,"
    if not rivals:
        yield f"{name} leads, as the only model that can meet the goal. It has {stated}."
    elif tied:
        yield f"{_and([name, *tied])} tie for the lead{among} with {stated}."
        yield f"What follows is about {name}."
    else:
        yield f"{name} leads{among} with {stated}."
    if others := [other for other in values if other not in tied]:
        yield from _verdicts(found.comparisons.get(name), headline, others)
    if not same_size(standings.figures) and (found.brief.goal or standings.trivial is not None):
        yield "The models scored different numbers of rows, so their totals cannot be compared."


def _verdicts(tests: pl.DataFrame | None, metric: Metric, others: list[str]) -> Iterator[str]:
    """How the leader stands to the others, from their comparison with it as the baseline."""
    rows = [] if tests is None else tests.filter(metric=metric.name).to_dicts()
    verdicts = {key_text(row["model"]): row["verdict"] for row in rows}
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
                _and(names if len(names) <= _MOST_NAMED else many, "or" if verdict == UNDECIDED else "and")
            )
    if rows and not rows[0]["paired"]:
        yield "The test is unpaired, since no id ties the models' rows together."


def _equal(first: Any, second: Any) -> bool:
    """Weighted sums differ in their last bits with the order of the rows."""
    return first is not None and second is not None and math.isclose(first, second, rel_tol=1e-11)


def _threshold(found: Findings) -> Iterator[str]:
    brief, standings = found.brief, found.standings
    if brief.job.binding.hard:
        yield "The predictions are classes, so there is no threshold to choose."
        return
    if standings.by_segment:
        yield "Each segment is flagged at its own threshold, as given."
        return
    row = standings.row()
    rule = f"Flag a row when its score is {SIGNS[brief.job.binding.rule]} {exact(row['threshold'])}"
    if standings.choice is None or (goal := brief.goal) is None:
        default = "This is only the default: no goal was given, so nothing says that it suits these scores."
        yield f"{rule}, as given." if brief.asked.threshold is not None else f"{rule}. {default}"
        return
    choice, conditions = standings.choice.row(standings.leader, named=True), [c.text for c in goal.conditions]
    if not choice["feasible"]:
        yield f"No threshold meets the goal: {choice['unmet']}."
        yield f"The figures are at {exact(DEFAULT_THRESHOLD)}, which is only the default."
        return
    aim = f"the {'highest' if goal.sign > 0 else 'lowest'} {spoken(goal.objective)}"
    sure = (
        f", with {brief.asked.confidence * 100:g}% confidence on new data" if brief.asked.confidence else ""
    )
    yield f"{rule}. That gives {aim}{f' where {_and(conditions)}{sure}' if conditions else ''}."
    yield from _holdout(choice, goal, "weighted rows" if brief.job.weighted else "rows")
    if unmet := [
        name for name, met in zip(standings.names, standings.choice["feasible"], strict=True) if not met
    ]:
        yield f"No threshold meets the goal for {_and(unmet)}, shown at {exact(DEFAULT_THRESHOLD)}."


def _holdout(choice: dict[str, Any], goal: Goal, rows: str) -> Iterator[str]:
    objective = goal.objective
    if HOLDOUT + "feasible" not in choice:
        yield "It was chosen on these same rows, so new ones may do worse."
    elif choice[HOLDOUT + "feasible"] is None:
        yield "This model has no held-out rows."
    else:
        own, held = (choice.get(part + objective.name, choice["threshold"]) for part in ("", HOLDOUT))
        own_rows, held_rows = (sum(choice[part + cell] for cell in CELLS) for part in ("", HOLDOUT))
        kept = f", where the conditions {'hold' if choice[HOLDOUT + 'feasible'] else 'do not hold'}"
        yield (
            f"Its {spoken(objective)} is {number(own)} on the {number(own_rows)} {rows} that chose it, and "
            f"{number(held)} on the {number(held_rows)} held out{kept if goal.conditions else ''}. "
            "The other figures are of all rows."
        )


def _outcome(found: Findings) -> Iterator[str]:
    row = found.standings.row()
    decimals, reading, metric = decimals_for(row[cell] for cell in CELLS), found.reading, found.brief.metric

    def counted(count: float, noun: str, name: str = "1") -> str:
        called = "" if canonical(name.removeprefix("not ")) in ("1", "0", "-1", "positive") else f" ({name})"
        return f"{number(count, decimals)} {noun}{'' if count == 1 else 's'}{called}"

    tp, fp, fn, tn = (row[cell] for cell in CELLS)
    recall, precision = (
        f"{spoken(metric(name))} {number(row[metric(name).name])}" for name in ("recall", "precision")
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
    if found.standings.trivial is not None:
        cost = row[metric("cost").name]
        yield f"The total cost is {number(cost, _decimals(cost, metric('cost')))}."
    if found.brief.job.weighted:
        yield "Counts are weighted."


def _baselines(found: Findings) -> Iterator[str]:
    standings, metric = found.standings, found.brief.metric
    row = standings.row()
    if standings.trivial is not None:
        costs = standings.trivial.row(standings.leader, named=True)
        others = {f"flagging {what}": costs[f"flag {what}"] for what in ("nothing", "everything")}
        yield f"On cost it {_against(row[metric('cost').name], others, metric('cost'))}."
    positives, negatives = row["tp"] + row["fn"], row["fp"] + row["tn"]
    larger = found.reading.positive if positives > negatives else found.reading.negative
    accuracy, majority = (row[metric(name).name] for name in ("accuracy", "majority_accuracy"))
    others = {"a coin toss": COIN_TOSS_ACCURACY, f"always answering “{larger}”": majority}
    yield f"On accuracy, at {number(accuracy)}, it {_against(accuracy, others, metric('accuracy'))}."


def _against(value: float, others: dict[str, float], metric: Metric) -> str:
    sign = 1 if metric.best == "high" else -1
    verbs: dict[str, list[str]] = {"beats": [], "only matches": [], "loses to": []}
    for name, other in others.items():
        verb = (
            "only matches" if _equal(value, other) else "beats" if sign * (value - other) > 0 else "loses to"
        )
        verbs[verb].append(f"{name} ({number(other, _decimals(other, metric))})")
    return ", but ".join(f"{verb} {_and(names)}" for verb, names in verbs.items() if names)


def _weakest(found: Findings) -> Iterator[str]:
    segments, named = found.segments, None
    if segments is not None and segments.total > 1:
        defined = segments.table.filter(pl.col("_merit").is_not_nan())
        judged, name = defined.filter(~pl.col("_small")), spoken(segments.ranked_by)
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
                yield f"The small segment {label} has {_stated(lowest, segments.ranked_by, found)}."
    if found.slices is not None and len(found.slices):
        row = found.slices.row(0, named=True)
        name = row["metric"]
        if named is None or (named["_rows"], number(named.get(name))) != (row["rows"], number(row[name])):
            yield (
                f"The slice that adds the most errors is {row['slice']}, with "
                f"{spoken(found.brief.metric(name))} {number(row[name])} against "
                f"{number(row[name + '_rest'])} on the other rows."
            )


def _weakest_segment(
    found: Findings, segments: Segments, row: dict[str, Any], *, tied: bool
) -> Iterator[str]:
    metric = segments.ranked_by
    overall, low, high = (
        found.standings.row()[metric.name],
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


def _checks(found: Findings) -> Iterator[str]:
    if (checks := found.checks) is None:
        return
    failed, skipped = checks.filter(status="failed"), len(checks.filter(status="skipped"))
    if skipped == len(checks):
        yield "Failed: nothing was checked, since every group has too few rows."
        return
    made = plural(len(checks) - skipped, "check")
    cases = [
        f"{row['condition']}{' for ' if row['group'] else ''}{row['group']} ({number(row['value'])})"
        for row in failed.head(_MOST_NAMED).iter_rows(named=True)
    ]
    more = f"; and {len(failed) - len(cases):,} more" if len(failed) > len(cases) else ""
    yield f"Failed {len(failed):,} of {made}: {'; '.join(cases)}{more}." if cases else f"Passed {made}."
    if skipped:
        yield f"Skipped {skipped:,}, in groups with too few rows."


def _source(found: Findings) -> Iterator[str]:
    if found.brief.job.binding.stored is None:
        return
    yield "The page is made from stored counts, which allow no test between models and no search for slices."
    row = found.standings.row()
    bounded = [metric for metric in found.brief.measures if row.get(f"{metric.name}_min") is not None]
    ends = {spoken(metric): [number(row[metric.name + end]) for end in BOUNDS] for metric in bounded}
    ranges = [f"{name} from {least} to {most}" for name, (least, most) in ends.items()]
    if ranges:
        yield f"They give curve measures within bounds: {_and(ranges)}."
