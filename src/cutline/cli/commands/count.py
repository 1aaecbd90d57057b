"""`cutline count`."""

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.output import Output
from cutline.cli.session import Session
from cutline.cli.terminal import say
from cutline.errors import ArgumentError, plural
from cutline.options import Option


@command_for(
    cl.count,
    without=["totals", "mlflow"],
    emit_sql=Option("DIALECT", "Print the query that counts in duckdb, postgres or spark instead."),
    table=Option("NAME", "The table that the query reads."),
)
def count(session: Session) -> None:
    if "emit_sql" in session.flags or "table" in session.flags:
        return _emit(session)
    output = session.output
    if (output.format != "parquet") if output.path else output.for_people:
        raise ArgumentError("Stored counts are a Parquet file: give -o counts.parquet.")
    table = session.collect()
    output.write(table)
    if output.path:
        say("note", f"Counted {plural(session.reading.rows, 'row')} into {table.height:,}, in {output.path}.")
    return None


def _emit(session: Session) -> None:
    from cutline.stored.warehouse import counting_query

    options = dict(session.flags)
    dialect, table, thresholds = (options.pop(name, None) for name in ("emit_sql", "table", "thresholds"))
    if dialect is None or table is None or session.source:
        raise ArgumentError("Give --emit-sql and --table together, and no SOURCE: the query reads the table.")
    query = counting_query(dialect, table, thresholds, options)
    if "model" not in options and len(options.get("score", ())) < 2:
        say("note", "The query takes all rows to be one model's. If the table has several, give --model.")
    if "label" not in options:
        say("note", """The query reads the column "label". If the table has none yet, give --label ''.""")
    Output("table", session.path).write_blocks([[query.rstrip()]])
