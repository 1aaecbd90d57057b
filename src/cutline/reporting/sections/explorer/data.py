"""What the explorer's script is given: for each model and segment, the figures of every step, as text."""

from typing import Any

import numpy as np
import polars as pl

from cutline.charts.layout import Axis
from cutline.columns import CELLS, ROW_COST
from cutline.metrics.conditions import all_hold
from cutline.policies.policy import DEFAULT_POLICY, DEFAULT_THRESHOLD
from cutline.reporting.builder import PageBuilder
from cutline.reporting.colours import themed
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.models import Standing
from cutline.reporting.figures.segments import SEGMENT_NUMBER
from cutline.reporting.figures.sweeps import ALL_ROWS, MODEL_NUMBER, PLOTTED, Sweeps
from cutline.reporting.sections.explorer.sql import SQL_SIGNS, sql_templates
from cutline.reporting.sides import sides
from cutline.wording import UNDEFINED, decimals_for, exact, number

Group = tuple[int, int]  # A model's number, and a segment's.


def explorer_data(found: ReportData, page: PageBuilder, axis: Axis) -> dict[str, Any]:
    """Under `sweeps.decided` each group has one more step, the last: its figures as they were decided."""
    sweeps, plan = found.sweeps, found.sweeps.plan
    table = pl.concat(
        [sweeps.table, *([] if sweeps.decided is None else [sweeps.decided])], how="diagonal_relaxed"
    )
    table = table.sort(MODEL_NUMBER, SEGMENT_NUMBER, maintain_order=True)
    curves = [plan.metric(name).name for name in PLOTTED]
    columns = list(dict.fromkeys([*CELLS, *(metric.name for metric in plan.metrics), *curves]))
    counts = decimals_for(np.unique(table[list(CELLS)].to_numpy()).tolist())
    worded = [_by_group(table, _worded(table[name], counts if name in CELLS else None)) for name in columns]
    prices = open_prices(sweeps)
    # Costs at other prices are added up in the browser, which rounded counts would not serve.
    unrounded = [*(prices if counts else ()), *[ROW_COST] * bool(prices and plan.predictions.costs)]
    parts = {name: _by_group(table, [f"{value:.10g}" for value in table[name]]) for name in unrounded}
    goals, undecided = _goals(found, table), len(sweeps.steps) if sweeps.decided is not None else 0

    def group(own: Group) -> dict[str, Any] | None:
        if own not in worded[0]:
            return None
        return {
            "texts": [" ".join(column[own]) for column in worded],
            "exact": {
                "rows" if name == ROW_COST else name: " ".join(part[own]) for name, part in parts.items()
            },
            "start": sweeps.steps.index(sweeps.cuts[own]) if own in sweeps.cuts else undecided,
            "origin": _origin(found, own),
            "goal": goals.get(own),
        }

    return {
        "models": [pen.name for pen in page.pens],
        "leader": found.leaderboard.leader,
        "colours": [themed(pen.colour) for pen in page.pens],
        "picker": sweeps.picker,
        "segments": list(sweeps.labels.values()),
        "isByGroup": is_by_group(found),
        "rule": _rule(found),
        "columns": columns,
        "undefined": UNDEFINED,
        "steps": [exact(step) for step in sweeps.steps],
        "usual": _usual_step(sweeps),
        "places": np.clip(sweeps.steps, *(axis.domain or (0, 1))).tolist(),
        "groups": [[group((model, k)) for k in sweeps.labels] for model in range(len(page.models))],
        "prices": prices,
        "cost": plan.metric("cost").name if prices else None,
        "sign": SQL_SIGNS[plan.predictions.rule],
        "sql": sql_templates(found),
        "plots": {},
    }


def _rule(found: ReportData) -> str:
    """How rows are flagged where no single threshold applies."""
    policy = found.leaderboard.policy
    if policy.is_top_class:
        return "Each case is given its top class, as on the rest of the page."
    if policy.top:
        return f"This flags the top {policy.top}{policy.top.each}, as on the rest of the page."
    rest = "." if policy.has_review else ", as on the rest of the page."
    return f"Each row is flagged at its own segment's threshold{rest}"


def is_by_group(found: ReportData) -> bool:
    """Whether a threshold is decided for the class or segment that is picked, and not for all rows."""
    return found.classes is not None or (found.leaderboard.by_segment and found.plan.in_total is None)


def open_prices(sweeps: Sweeps) -> dict[str, float]:
    """The prices that a reader can change. None can be where another figure or a condition rests on them."""
    plan = sweeps.plan
    built = [*plan.metrics, *(condition.test for condition in plan.conditions)]
    is_used = any(used.canonical == "cost" for metric in built for used in metric.uses)
    is_repeated = sum(metric.canonical == "cost" for metric in plan.metrics) > 1
    prices = {} if is_used or is_repeated or plan.predictions.hard else plan.predictions.prices
    return {cell: prices[cell] for cell in ("fn", "fp", "tp", "tn") if cell in prices}


def _worded(values: pl.Series, decimals: int | None) -> list[str]:
    distinct = values.unique().to_list()
    decimals = decimals_for(distinct) if decimals is None else decimals
    text = {value: number(value, decimals) for value in distinct}
    return [text[value] for value in values.to_list()]


def _by_group(table: pl.DataFrame, values: list[Any]) -> dict[Group, list[Any]]:
    """A value for each of the table's rows, split into the groups, which all have as many steps."""
    groups = table[MODEL_NUMBER, SEGMENT_NUMBER].unique(maintain_order=True).rows()
    steps = len(values) // len(groups)
    return {
        (model, segment): values[k * steps : (k + 1) * steps] for k, (model, segment) in enumerate(groups)
    }


def _goals(found: ReportData, table: pl.DataFrame) -> dict[Group, dict[str, Any]]:
    """For the groups that the goal is put to: whether its conditions hold at each step, and their sides."""
    if not (conditions := found.sweeps.plan.conditions):
        return {}
    table = table if found.classes else table.filter(pl.col(SEGMENT_NUMBER) == ALL_ROWS)
    table = found.leaderboard.as_judged(table)
    holds = _by_group(table, all_hold(conditions, table).tolist())
    each = [_by_group(table, list(zip(c.holds(table), sides(c, table), strict=True))) for c in conditions]
    return {
        group: {
            "holds": list(map(int, own)),
            "conditions": [
                {"text": c.text, "holds": [int(h) for h, _ in at[group]], "sides": [s for _, s in at[group]]}
                for c, at in zip(conditions, each, strict=True)
            ],
        }
        for group, own in holds.items()
    }


def _origin(found: ReportData, group: Group) -> str:
    """Where the group's threshold comes from."""
    leaderboard, (model, place) = found.leaderboard, group
    if leaderboard.policy.is_top_class:
        return "Top class"
    if leaderboard.policy.top:
        return f"Top {leaderboard.policy.top}"
    if found.plan.policy.has_review:
        return "Acting"
    if found.plan.goal is None:
        return "Default" if leaderboard.policy is DEFAULT_POLICY else "Given"
    if found.classes is not None and found.classes.choice is not None:
        is_met = found.classes.choice["feasible"][model * len(found.classes.table) + place]
    else:
        is_met = leaderboard.standing[model] < Standing.INFEASIBLE
    return "Recommended" if is_met else "Default"


def _usual_step(sweeps: Sweeps) -> int:
    """Where the slider waits while no single threshold applies."""
    finite = [cut for cut in sweeps.cuts.values() if np.isfinite(cut)]
    return int(np.abs(np.array(sweeps.steps) - np.median(finite or [DEFAULT_THRESHOLD])).argmin())
