"""`cutline choose`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from cutline.cli.options import METRICS, SEGMENTS, TOTALS, flag
from cutline.cli.session import Session, verb
from cutline.cli.terminal import say
from cutline.expressions import column
from cutline.wording import UNDEFINED, decimals_for, group_text, number

if TYPE_CHECKING:
    from cutline.analysis.choose import Chooser

MOST_EXPLAINED = 20


@verb(
    flag("--maximize", "METRIC", "A metric or SQL expression to make as large as it gets."),
    flag("--minimize", "METRIC", "The same, to make small. [default: cost, where costs are given]"),
    flag("--require", "SQL", 'A condition such as "precision >= 0.9". Repeat it for more.', multiple=True),
    flag("--holdout", "SQL", "Choose on the other rows, and report on these too."),
    flag("--confidence", "P", "Make the conditions hold on new data with this probability.", type=float),
    METRICS,
    *SEGMENTS,
    TOTALS,
)
def choose(session: Session) -> int:
    """The threshold that best meets a goal. Exits with 1 if none is feasible."""
    from cutline.analysis.choose import Chooser, Goal

    job, flags, output = session.job, session.flags, session.output
    goal = Goal.of(job, *map(flags.get, ("maximize", "minimize", "require", "confidence")))
    plan = Chooser.of(job, goal, flags.get("metrics"), flags.get("holdout"))
    schema = job.schema(plan.columns())
    table = plan.run(alternatives=output.for_people)
    session.terminal.clear()
    result, failed = table.select(map(column, schema)), table.filter(~pl.col("feasible"))
    if output.for_people:
        output.write_blocks(_blocks(session, plan, table, result))
    else:
        output.write(result)
    for row in failed.head(MOST_EXPLAINED).iter_rows(named=True):
        say("not feasible", ": ".join(filter(None, [group_text(row, job.names), row["unmet"]])) + ".")
    if failed.height > MOST_EXPLAINED:
        say("not feasible", f"{failed.height - MOST_EXPLAINED:,} more groups. --format csv has each reason.")
    return int(failed.height > 0)


def _blocks(
    session: Session, plan: "Chooser", table: pl.DataFrame, result: pl.DataFrame
) -> Iterator[list[str]]:
    from cutline.analysis.choose import ALTERNATIVES, HOLDOUT

    output, keys, goal = session.output, session.job.names, plan.goal
    lead = result.columns[: result.columns.index("feasible")]
    held = [name for name in result.columns if name.startswith(HOLDOUT)]
    chosen = table.filter("feasible")
    yield list(
        output.table(
            result.drop(*held, "unmet", *plan.origin()) if len(chosen) else result[[*lead, "feasible"]], keys
        )
    )
    if chosen.is_empty():
        return
    if held:
        yield list(output.sentence("On the held-out rows:"))
        yield list(
            output.table(result[[*lead, *held]].rename({n: n.removeprefix(HOLDOUT) for n in held}), keys)
        )
    name, values = goal.objective.name, chosen[goal.objective.name].cast(pl.Float64)
    decimals = decimals_for(value for other in (name, *ALTERNATIVES) for value in chosen[other])

    def gain(other: float | None, value: float, meets: bool) -> str:
        if other is None:
            return UNDEFINED
        change = f"{'+' if value >= other else '−'}{number(abs(value - other), decimals)}"
        return f"{number(other, decimals)} ({change}){'' if meets else '*'}"

    gains = {
        other: list(map(gain, chosen[other], values, chosen[f"_meets {other}"])) for other in ALTERNATIVES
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
