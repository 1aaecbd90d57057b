"""`cutline choose`."""

from collections.abc import Iterator
from functools import partial

import polars as pl

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.session import Session
from cutline.cli.terminal import say
from cutline.columns import TOTAL_OVER, working
from cutline.evaluation.lazy import evaluate
from cutline.expressions import column
from cutline.verbs.choose import Chooser
from cutline.verbs.choose.goal import ALTERNATIVES, Goal, meets
from cutline.wording import UNDEFINED, decimals_for, group_text, number

MOST_EXPLAINED = 20


@command_for(cl.choose)
def choose(session: Session) -> int:
    job, flags, output = session.job, session.flags, session.output
    goal = Goal.of(job, *map(flags.get, ("maximize", "minimize", "require", "confidence")))
    plan = Chooser.of(job, goal, flags.get("metrics"), flags.get("holdout"))
    schema = job.schema(plan.columns(job))
    table = evaluate(job, partial(plan.table, alternatives=output.for_people))
    session.terminal.clear()
    result, failed = table.select(map(column, schema)), table.filter(~pl.col("feasible"))
    session.result = result
    if output.for_people:
        output.write_blocks([*output.result(result, job.names), *_gains(session, goal, table)])
    else:
        output.write(result)
    for row in failed.head(MOST_EXPLAINED).iter_rows(named=True):
        say("not feasible", ": ".join(filter(None, [group_text(row, job.names), row["unmet"]])) + ".")
    if failed.height > MOST_EXPLAINED:
        say("not feasible", f"{failed.height - MOST_EXPLAINED:,} more groups. --format csv has each reason.")
    return int(failed.height > 0)


def _gains(session: Session, goal: Goal, table: pl.DataFrame) -> Iterator[list[str]]:
    """The objective at the choice, beside what it would be without one."""
    output, keys = session.output, session.job.names
    lead, chosen = [*keys, *[TOTAL_OVER] * session.job.totals], table.filter("feasible")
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
