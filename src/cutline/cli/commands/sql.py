"""`cutline sql`."""

from itertools import takewhile

import polars as pl

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.output import Output
from cutline.cli.session import Session
from cutline.errors import ArgumentError
from cutline.options import Option
from cutline.verbs.sql.queries import Query, shipped


@command_for(cl.sql, list=Option("", "List the shipped queries.", bool))
def sql(session: Session) -> None:
    if session.flags.pop("list", False):
        _list(session.output)
    elif "query" in session.flags:
        table, keys = session.collect(), [*session.bound.keys.names, "model", "period"]
        session.output.write(table, list(takewhile(keys.__contains__, table.columns)))
    else:
        raise ArgumentError("Give --query: SQL, a .sql file, or one of the names that --list shows.")


def _list(output: Output) -> None:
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
