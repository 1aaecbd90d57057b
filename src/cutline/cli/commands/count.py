"""`cutline count`."""

import cutline as cl
from cutline.cli.options import SEGMENTS, flag
from cutline.cli.output import Output
from cutline.cli.session import Session, verb
from cutline.cli.terminal import say
from cutline.errors import ArgumentError, plural


@verb(
    flag("--thresholds", "SPEC", "A fixed grid, such as -5:5:0.01. [default: a fine one for probabilities]"),
    flag("--emit-sql", "DIALECT", "Print the query that counts in duckdb, postgres or spark instead."),
    flag("--table", "NAME", "The table that the query reads."),
    *SEGMENTS,
)
def count(session: Session) -> None:
    """Counts to store and merge. They serve in place of predictions."""
    if "emit_sql" in session.flags or "table" in session.flags:
        return _emit(session)
    output = session.output
    if (output.format != "parquet") if output.path else output.for_people:
        raise ArgumentError("Stored counts are a Parquet file: give -o counts.parquet.")
    table = session.collect(cl.count)
    output.write(table)
    if output.path:
        say("note", f"Counted {plural(session.reading.rows, 'row')} into {table.height:,}, in {output.path}.")
    return None


def _emit(session: Session) -> None:
    from cutline.analysis.warehouse import counting_query

    options = session.reading_flags | session.flags
    dialect, table, thresholds = (options.pop(name, None) for name in ("emit_sql", "table", "thresholds"))
    if dialect is None or table is None or session.source:
        raise ArgumentError("Give --emit-sql and --table together, and no SOURCE: the query reads the table.")
    query = counting_query(dialect, table, thresholds, options)
    if "model" not in options and len(options.get("score", ())) < 2:
        say("note", "The query takes all rows to be one model's. If the table has several, give --model.")
    Output("table", session.path).write_blocks([[query.rstrip()]])
