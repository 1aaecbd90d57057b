"""`cutline sql`."""

from itertools import takewhile

import click
import polars as pl

import cutline as cl
from cutline.cli.options import INTERVAL, METRICS, SEGMENTS, THRESHOLDS, TOTALS, flag
from cutline.cli.output import Output
from cutline.cli.session import Session, verb
from cutline.errors import ArgumentError


@verb(
    flag("--query", "SQL", "SQL, a .sql file, or the name of a shipped query."),
    flag("--param", "NAME=VALUE", "The value of $NAME in the query.", multiple=True),
    click.option("--list", is_flag=True, default=None, help="List the shipped queries."),
    THRESHOLDS,
    METRICS,
    INTERVAL,
    flag("--bins", "SPEC", "The bins of calibration: a number, or quantiles:N. [default: 10]"),
    flag("--max-fpr", "RATE", "Where partial_auc stops. [default: 0.1]", type=float),
    *SEGMENTS,
    TOTALS,
)
def sql(session: Session) -> None:
    """Query the tables predictions, sweep, summary and calibration."""
    if session.flags.pop("list", False):
        _list(session.output)
    elif "query" in session.flags:
        table, keys = session.collect(cl.sql), [*session.job.names, "model", "period"]
        session.output.write(table, list(takewhile(keys.__contains__, table.columns)))
    else:
        raise ArgumentError("Give --query: SQL, a .sql file, or one of the names that --list shows.")


def _list(output: Output) -> None:
    from cutline.analysis.queries import Query, shipped

    rows = [
        {
            "name": query.name,
            "question": query.question,
            "parameters": ", ".join(f"{name}={value}" for name, value in query.defaults.items()),
            "needs": ", ".join(" or ".join(choices) for choices in query.needs),
        }
        for query in map(Query.of, shipped())
    ]
    if output.format != "table":
        output.write(pl.DataFrame(rows).select(pl.all().replace("", None)))
        return
    output.write_blocks(
        [
            row["name"],
            f"  {row['question']}",
            *(f"  {k}: {row[k]}" for k in ("parameters", "needs") if row[k]),
        ]
        for row in rows
    )
