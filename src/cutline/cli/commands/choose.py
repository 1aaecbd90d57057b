"""`cutline choose`."""

from collections.abc import Iterable, Iterator
from functools import partial

import polars as pl

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.session import Session
from cutline.cli.terminal import say
from cutline.columns import HOLDOUT, TOTAL_OVER, working
from cutline.evaluation.running import evaluate
from cutline.expressions import column
from cutline.inputs.key_terms import JobKeys
from cutline.inputs.threshold import policy_to_choose
from cutline.stats.draws import Level
from cutline.verbs.choose.chooser import Chooser
from cutline.verbs.choose.goal import ALTERNATIVES, Goal, meets
from cutline.wording import UNDEFINED, decimals_for, group_text, number

MOST_EXPLAINED = 20
_RECALIBRATED = "The thresholds are for the recalibrated scores, and not for the model's own."
_HOPEFUL = (
    "These figures are from the rows that chose the threshold, so new rows may do worse. "
    "--holdout or --folds shows by how much."
)


@command_for(cl.choose)
def choose(session: Session) -> int:
    predictions, flags, output = session.bound, session.flags, session.output
    policy = policy_to_choose(predictions, review=bool(flags.get("review")))
    stated = {name: flags.get(name) for name in ("maximize", "minimize", "require", "confidence", "jointly")}
    goal = Goal.of(predictions, policy, **stated, keys=JobKeys(predictions))
    shown = {name: flags.get(name) for name in ("metrics", "holdout", "folds", "require_total")}
    plan = Chooser.of(predictions, goal, **shown, level=Level.of(flags.get("interval")))
    schema, keys = (
        predictions.schema(plan.columns(predictions)),
        [*predictions.keys.names, *(plan.folds.columns if plan.folds else ())],
    )
    table = evaluate(plan.predictions, partial(plan.table, alternatives=output.for_people and not plan.folds))
    session.terminal.clear()
    result, failed = table.select(map(column, schema)), table.filter(~pl.col("feasible"))
    session.result = result
    if output.for_people:
        after = (
            _over_folds(session, goal, result)
            if plan.folds
            else ()
            if plan.in_total
            else _gains(session, goal, table)
        )
        is_hopeful = not plan.is_held_out and len(failed) < len(table)
        notes = [_RECALIBRATED] * bool(predictions.scale) + [_HOPEFUL] * is_hopeful
        output.write_blocks([*output.result(result, keys), *after, *map(output.sentence, notes)])
    else:
        output.write(result)
    if plan.in_total:  # A model's segments fail together, mostly for one reason.
        keys = [name for name in keys if name not in predictions.keys.names or name == "model"]
    _explain("not feasible", failed, keys, "unmet")
    # Each fold only tries the goal, and about half of them miss one that is just met.
    broken = table.clear() if plan.holdout is None else table.filter(~pl.col(HOLDOUT + "feasible"))
    if len(broken):
        _explain("broken on the held-out rows", broken, keys, HOLDOUT + "unmet")
    return int(len(failed) + len(broken) > 0)


def _explain(finding: str, groups: pl.DataFrame, keys: list[str], reason: str) -> None:
    groups = groups.unique([*map(column, keys), reason], maintain_order=True)
    for row in groups.head(MOST_EXPLAINED).iter_rows(named=True):
        say(finding, ": ".join(filter(None, [group_text(row, keys), row[reason]])) + ".")
    if groups.height > MOST_EXPLAINED:
        say(finding, f"{groups.height - MOST_EXPLAINED:,} more groups. --format csv has each reason.")


def _over_folds(session: Session, goal: Goal, table: pl.DataFrame) -> Iterator[Iterable[str]]:
    """Each group's folds in one row."""
    keys, name = session.bound.keys.names, goal.objective.name
    lead, threshold = [*keys, *[TOTAL_OVER] * session.bound.keys.totals], pl.col("threshold")
    figures = {
        "lowest threshold": threshold.min(),
        "highest threshold": threshold.max(),
        **({f"mean {name}": column(HOLDOUT + name).mean()} if name != "threshold" else {}),
        "goal kept in": pl.format("{} of {}", pl.col(HOLDOUT + "feasible").sum(), pl.len()),
    }
    found = (
        table.group_by(map(column, lead), maintain_order=True).agg(**figures)
        if lead
        else table.select(**figures)
    )
    yield session.output.sentence("Over the held-out folds:")
    yield session.output.table(found, keys)


def _gains(session: Session, goal: Goal, table: pl.DataFrame) -> Iterator[list[str]]:
    """The objective at the choice, beside what it would be without one."""
    output, keys = session.output, session.bound.keys.names
    lead, chosen = [*keys, *[TOTAL_OVER] * session.bound.keys.totals], table.filter("feasible")
    if chosen.is_empty():
        return
    name, values = goal.objective.name, chosen[goal.objective.name].cast(pl.Float64)
    decimals = decimals_for(value for other in (name, *map(working, ALTERNATIVES)) for value in chosen[other])

    def gain(other: float | None, value: float, is_allowed: bool) -> str:
        if other is None:
            return UNDEFINED
        change = f"{'+' if value >= other else '−'}{number(abs(value - other), decimals)}"
        return f"{number(other, decimals)} ({change}){'' if is_allowed else '*'}"

    gains = {
        other: list(map(gain, chosen[working(other)], values, chosen[meets(other)])) for other in ALTERNATIVES
    }
    starred = any(text.endswith("*") for texts in gains.values() for text in texts)
    yield list(
        output.sentence(f"{name} at the choice and without it (in brackets, what the choice changes):")
    )
    yield list(
        output.table(pl.DataFrame({**{key: chosen[key] for key in lead}, "chosen": values, **gains}), keys)
    )
    if starred:
        yield list(output.sentence("A star marks an alternative that does not meet the requirements."))
