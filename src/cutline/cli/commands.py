"""What each command does with the result of its verb: the keys it has, how it is shown, and the exit code.

Every command loads this module, so anything that only one of them needs is imported inside its function.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, TypeAlias

import polars as pl

import cutline as cl
from cutline.cli.output import FORMATS, Output, Verdict
from cutline.cli.session import Session
from cutline.cli.terminal import say
from cutline.columns import ENDS, HOLDOUT, NO_LABEL_COLUMN
from cutline.errors import ArgumentError, plural, printable
from cutline.expressions.terms import column
from cutline.inputs.opening import Input
from cutline.inputs.roles import AbsentLabelError
from cutline.options import Option
from cutline.policies.recalibration import LINE, TEMPERATURE
from cutline.results.blocks import (
    NO_SLICES,
    Block,
    KeyedTable,
    about_group,
    comparison_blocks,
    gate_blocks,
    gate_sentences,
    laid_out,
    monitor_blocks,
    monitor_verdict,
)
from cutline.results.explanations import explanation_blocks
from cutline.results.keys import keys_before
from cutline.results.markdown import gate_markdown, monitor_markdown
from cutline.wording import exact, joined, number

Run: TypeAlias = Callable[[Session], int | None]  # Runs a command, and gives any exit code other than 0.

_MOST_FAIRNESS_DRAWINGS = 6
_MOST_ROWS_SHOWN = 100
_QUERY_FLAGS = {
    "emit_sql": Option("DIALECT", "Print a query that does this in duckdb, postgres or spark instead."),
    "table": Option("NAME", "The table that the query reads. A dbt reference passes through."),
}


@dataclass(frozen=True)
class Command:
    """What a command has beside the options of its verb, which has the same name."""

    run: Run
    example: Sequence[str]  # For its help: the lines that follow `cutline VERB`.
    formats: tuple[str, ...] = FORMATS
    has_mlflow: bool = True
    more_flags: Mapping[str, Option] = field(default_factory=dict)
    load_verb: Callable[[], Callable[..., Any]] | None = None  # Where Python's own of that name is no verb.


COMMANDS: dict[str, Command] = {}


def _command(*example: str, **fields: Any) -> Callable[[Run], Run]:
    """Enter a function in `COMMANDS`, with the lines of its example and any other fields of `Command`."""

    def enter(run: Run) -> Run:
        COMMANDS[run.__name__] = Command(run, example, **fields)
        return run

    return enter


def _asks_for_query(session: Session) -> bool:
    return not session.flags.keys().isdisjoint(_QUERY_FLAGS)


def _write_query(session: Session, query_of: Callable[[str, str, Mapping[str, Any]], str]) -> None:
    options = dict(session.flags)
    dialect = options.pop("emit_sql", None)
    table = options.pop("table", None)
    if dialect is None or table is None or session.source:
        raise ArgumentError("Give --emit-sql and --table together, and no SOURCE: the query reads the table.")
    query = query_of(dialect, table, options)
    if "model" not in options and len(options.get("score", ())) < 2:
        say("note", "The query takes all rows to be one model's. If the table has several, give --model.")
    if "label" not in options and session.verb is cl.count:
        say("note", """The query reads the column "label". If the table has none yet, give --label ''.""")
    Output(path=session.path).show([[query.rstrip()]])


# Tables of metrics


@_command("scores.parquet --by country --interval 0.95")
def summary(session: Session) -> None:
    _write_table(session)


@_command("scores.parquet --bins quantiles:10")
def calibration(session: Session) -> None:
    _write_table(session)


@_command("scores.parquet --thresholds 0:1:0.1 --metrics precision,recall", more_flags=_QUERY_FLAGS)
def sweep(session: Session) -> None:
    """For programs, the rows are written as they come, so that they need not fit in memory."""
    from cutline.verbs.sweep import sweep_to_write

    if _asks_for_query(session):
        from cutline.warehouse.sweeps import sweep_query

        _write_query(session, sweep_query)
    elif session.output.for_people or session.logs_to_mlflow:
        _write_table(session)
    else:
        rows = sweep_to_write(session.predictions, **session.arguments)
        session.output.write_lazily(rows, on_start=session.terminal.clear)


def _write_table(session: Session) -> None:
    table = session.collect()
    session.keys = [name for name in session.bound.keys.names if name in table.columns]
    session.output.write(table, session.keys)


@_command("scores.parquet --threshold 0.1 --interval 0.95", more_flags=_QUERY_FLAGS)
def matrix(session: Session) -> None:
    if _asks_for_query(session):
        from cutline.warehouse.sweeps import matrix_query

        _write_query(session, matrix_query)
    else:
        from cutline.cli.matrices import run_matrix

        run_matrix(session)


@_command("scores.parquet --threshold 0.1 --by channel")
def confusion(session: Session) -> None:
    from cutline.cli.matrices import run_confusion

    run_confusion(session)


@_command("scores.parquet --id id --baseline champion", "--metrics roc_auc,recall --top 5%")
def compare(session: Session) -> None:
    table = session.collect()
    session.keys = keys_before(table, "baseline")
    notes = session.threshold_notes()
    if session.output.for_people:
        differences, *verdicts = laid_out(comparison_blocks, table, session.keys)
        session.output.show([differences, *notes, *verdicts])
    else:
        session.output.write(table)


@_command("scores.parquet --by channel --threshold 0.1 --interval 0.95")
def fairness(session: Session) -> None:
    from cutline.verbs.adverse_impact import compared_within

    table = session.collect()
    session.keys = keys_before(table, "threshold")
    notes = session.threshold_notes()
    keys = session.keys
    gaps = table
    impacts: list[Block] = []
    if "favourable" in session.flags:
        keys = compared_within(session.bound).keys.names
        gaps = table.unique(list(map(column, keys)), maintain_order=True) if keys else table.head(1)
        of_groups = table.columns[: table.columns.index("groups")]
        impacts.append(KeyedTable(table[of_groups].drop("threshold"), session.keys))
    if session.output.format == "table" and gaps.height <= _MOST_FAIRNESS_DRAWINGS:
        session.output.show([*impacts, *_fairness_blocks(gaps, keys), *notes])
    else:
        session.output.write(table, session.keys, after=notes)


def _fairness_blocks(table: pl.DataFrame, keys: list[str]) -> list[Block]:
    """For each row: a title, and a table with a line for each measure."""
    figures = table.columns[table.columns.index("threshold") :]
    measures = [name.removesuffix("_lowest") for name in figures if name.endswith("_lowest")]
    ends = ("", *ENDS) if f"{measures[0]}_ratio{ENDS[0]}" in figures else ("",)
    kinds: dict[str, Any] = {gap + end: pl.Float64 for gap in ("difference", "ratio") for end in ends}
    kinds |= {"lowest": pl.String, "highest": pl.String}

    blocks: list[Block] = []
    for row in table.iter_rows(named=True):
        compared = plural(row["groups"], "group")
        if row["threshold"] is not None:
            compared += f" at the threshold {exact(row['threshold'])}"
        columns = [
            pl.Series(kind, [row[f"{measure}_{kind}"] for measure in measures], dtype)
            for kind, dtype in kinds.items()
        ]
        blocks.append(about_group(row, keys, compared))
        blocks.append(KeyedTable(pl.DataFrame([pl.Series("measure", measures), *columns])))
    return blocks


# Decisions and verdicts


@_command("scores.parquet --cost-fn amount --cost-fp 5", '--require "flag_rate <= 0.1" -o thresholds.csv')
def choose(session: Session) -> int:
    from cutline.cli.choices import run_choose

    return run_choose(session)


@_command(
    "scores.parquet --time day --every 1w --window 4w",
    '--maximize precision --require "recall >= 0.5"',
)
def backtest(session: Session) -> None:
    from cutline.cli.backtests import run_backtest

    run_backtest(session)


def _flag_verb() -> Callable[..., Any]:
    from cutline.verbs.flag.rows import flag_rows

    return flag_rows


@_command(
    "scores.parquet --threshold 0.1 -o flagged.parquet",
    has_mlflow=False,
    more_flags={
        "emit_sql": Option("DIALECT", "Print the rule as an expression for duckdb, postgres or spark.")
    },
    load_verb=_flag_verb,
)
def flag(session: Session) -> None:
    from cutline.verbs.flag.rows import flag_query

    options = dict(session.flags)
    if session.choice is not None:
        options["threshold"] = session.choice
    if dialect := options.pop("emit_sql", None):
        if "source" in session.typed_flags:
            raise ArgumentError("Give --emit-sql no SOURCE: the expression is for a table of the database.")
        if "where" not in session.typed_flags:  # A recipe's filter picked the rows that chose.
            options.pop("where", None)
        session.check_destination([])
        Output(path=session.path).show([[flag_query(dialect, options)]])
        return
    if not session.source:
        raise ArgumentError("Name the rows to flag: a file, folder or glob. Or give --emit-sql.")
    output = session.output
    rows = session.verb(session.source, **options)
    session.check_destination(rows.table.files)
    with rows.explained():
        if output.for_people:
            output.write(_first_rows(rows.frame(keeps_text=True)))
        else:
            output.write_stream(rows.frame(keeps_text=output.format == "csv"))


def _first_rows(rows: pl.LazyFrame) -> pl.DataFrame:
    """As many as a person would read. Their integers are data, and not figures to be formatted."""
    table = rows.head(_MOST_ROWS_SHOWN + 1).collect(engine="streaming")
    if table.height > _MOST_ROWS_SHOWN:
        say("note", f"These are the first {_MOST_ROWS_SHOWN} rows. For all, give -o FILE or --format csv.")
    return table.head(_MOST_ROWS_SHOWN).cast({pl.selectors.integer(): pl.String})


@_command(
    "scores.parquet --threshold 0.05 --by channel",
    '--require "recall_low >= 0.4" --require "roc_auc > 0.8"',
    formats=(*FORMATS, "junit"),
)
def check(session: Session) -> int:
    table = session.collect()
    keys = keys_before(table, "condition")
    sentences = gate_sentences(table, keys)
    verdict = Verdict(table, keys, gate_blocks, gate_markdown, sentences, "cutline check", cases=table)
    _write_verdict(session, verdict)
    return 0 if table["passed"].all() else 1


@_command(
    "scores.parquet --threshold 0.1 --time day --every 1w",
    "--reference \"day < '2025-02-01'\"",
    formats=(*FORMATS, "junit"),
)
def monitor(session: Session) -> int:
    from cutline.verbs.monitor import monitor_with_cases

    output = session.output
    if output.format == "junit" and "require" not in session.flags:
        raise ArgumentError(
            'JUnit has a test for each condition. Give one, such as --require "alert IS NULL".'
        )
    predictions, arguments = _monitor_arguments(session)
    if output.format == "junit":
        table, cases = monitor_with_cases(predictions, **arguments)
    else:
        table = cl.monitor(predictions, **arguments).collect()
        cases = pl.DataFrame()
    session.finish(table)

    keys = keys_before(table, "threshold")
    sentences = [monitor_verdict(table)]
    verdict = Verdict(table, keys, monitor_blocks, monitor_markdown, sentences, "cutline monitor", cases)
    _write_verdict(session, verdict)
    return 1 if "require" in session.flags and not table["passed"].all() else 0


def _write_verdict(session: Session, verdict: Verdict) -> None:
    session.keys = verdict.keys
    notes = session.threshold_notes()
    if not session.output.for_people or session.output.path:
        session.notes(verdict.sentences)
    session.output.write_verdict(verdict, notes)


def _monitor_arguments(session: Session) -> tuple[Input, dict[str, Any]]:
    """A source with no label column is left to the verb, which looks for that column in the reference."""
    try:
        return session.predictions, session.arguments
    except AbsentLabelError:
        unlabelled = replace(session, flags=session.flags | {"label": NO_LABEL_COLUMN})
        _ = unlabelled.predictions  # This checks the output file against the inputs.
        return session.source, session.flags


@_command("scores.parquet --id id --by country", "--cost-fn amount --cost-fp 5 -o review.html", formats=())
def report(session: Session) -> int:
    if session.path is None or session.path.suffix.lower() not in (".html", ".htm"):
        raise ArgumentError("A report is an HTML page. Name its file, as in -o report.html.")
    page = cl.report(session.predictions, **session.arguments)
    page.save(session.path)
    session.finish(page)
    Output().show([*page.decision.split("\n"), f"Wrote {session.path}."])
    return 0 if page.passed else 1


# Where a model goes wrong


@_command("scores.parquet --threshold 0.1", "--over country,channel --metrics recall")
def slices(session: Session) -> None:
    table = session.collect()
    output = session.output
    keys = keys_before(table, "slice")
    session.keys = [*keys, "slice"]
    notes = session.threshold_notes()
    if output.for_people and table.is_empty():
        output.show([NO_SLICES, *notes])
    elif output.format == "table":
        output.show([*(_slice_lines(row, keys) for row in table.iter_rows(named=True)), *notes])
    else:
        output.write(table, session.keys)


def _slice_lines(row: Mapping[str, Any], keys: list[str]) -> list[str]:
    """A slice's condition is too long for a table's cell, and must stay on one line to be pasted."""
    metric = row["metric"]
    interval = f"{number(row[metric + '_low'])} to {number(row[metric + '_high'])}"
    return [
        printable(about_group(row, keys, row["slice"])),
        f"  {metric} {number(row[metric])} ({interval}), against {number(row[metric + '_rest'])} on the rest",
        f"  {number(row['rows'])} rows, {number(row['added_errors'], 1)} added errors, "
        f"adjusted p {number(row['p_adjusted'])}",
    ]


@_command(
    "scores.parquet --threshold 0.1 --reference \"day < '2025-02-01'\"",
    "--over country,channel --metrics precision",
)
def explain(session: Session) -> None:
    table = session.collect()
    keys = keys_before(table, "metric")
    session.keys = [*keys, "metric", "over", "slice"]
    notes = session.threshold_notes()
    if session.output.for_people:
        session.output.show([*explanation_blocks(table, keys), *notes])
    else:
        session.output.write(table)


@_command("scores.parquet --threshold 0.1 --cost-fn amount --limit 5")
def mistakes(session: Session) -> None:
    table = session.collect()
    output = session.output
    notes = session.threshold_notes()
    if not output.for_people:
        output.write(table)
    elif table.is_empty():
        output.show(["There are no such mistakes.", *notes])
    else:
        # The source's values are data, and not figures to be formatted: 20250301 may well be an id.
        integers = [name for name, dtype in table.schema.items() if dtype.is_integer()]
        keys = [*keys_before(table, "outcome"), "outcome"]
        output.write(table.cast(dict.fromkeys(integers, pl.String)), keys, after=notes)


# Tables to keep


@_command("scores.parquet --id id --size 500 --threshold 0.1 -o to_label.csv", has_mlflow=False)
def sample(session: Session) -> None:
    from cutline.verbs.sample import sample_with_widths

    output = session.output
    session.check_required()
    rows, widths = sample_with_widths(session.predictions, **session.arguments)
    session.finish(rows)
    sentences = [f"Picked {plural(len(rows), 'row')}."]
    if expected := [f"{number(width, 2)} for {metric}" for metric, width in widths.drop_nulls().rows()]:
        where = ", in the least certain segment" if session.bound.keys.segments else ""
        sentences.append(
            f"If the scores are about right, expect 95% intervals of width {joined(expected)}{where}."
        )
    sentences.append("Once the rows have labels, evaluate them with --weight weight --strata stratum.")
    notes = session.threshold_notes()
    if output.for_people:
        output.write(rows.cast({pl.selectors.integer(): pl.String}), after=[" ".join(sentences), *notes])
        return
    output.write(rows)
    if output.path:
        Output().show([" ".join(sentences)])
    else:
        session.notes(sentences)


@_command("scores.parquet --method prior --prevalence 0.008", "-o recalibration.csv")
def recalibrate(session: Session) -> None:
    """People see each group's figures, also where the table itself goes to a file."""
    from cutline.verbs.probabilities import FIGURES

    output = session.output
    keys = session.bound.by_class(False).keys.names
    if output.path and output.for_people:
        raise ArgumentError("A recalibration is saved as CSV, JSON or Parquet. End its name in one of those.")
    table = session.collect()
    session.keys = keys
    if not output.for_people:
        output.write(table)
        if output.path is None:
            return

    if "holdout" in session.flags:
        figures = {name: pl.col(HOLDOUT + name) for name in FIGURES}
        notes = ["These figures are from the held-out rows."]
    else:
        figures = {name: pl.col(name) for name in FIGURES}
        notes = ["These figures are from the rows that were fitted, so new rows may do worse. See --holdout."]
    if output.path is None:
        notes.append("Save the table with -o FILE, and apply it with --recalibration FILE.")

    groups = table.unique([column(key) for key in keys], maintain_order=True) if keys else table.head(1)
    parameters = [name for name in (*LINE, TEMPERATURE) if name in table]
    screen = output if output.for_people else Output()
    screen.write(groups.select(*map(column, keys), "method", *parameters, **figures), keys, after=notes)


@_command(
    "scores.parquet --by country --time day -o counts.parquet",
    has_mlflow=False,
    more_flags=_QUERY_FLAGS,
)
def count(session: Session) -> None:
    if _asks_for_query(session):
        from cutline.warehouse.counts import counting_query

        _write_query(session, counting_query)
        return
    output = session.output
    can_hold_counts = output.format == "parquet" if output.path else not output.for_people
    if not can_hold_counts:
        raise ArgumentError("Stored counts are a Parquet file: give -o counts.parquet.")
    table = session.collect()
    output.write(table)
    if output.path:
        say("note", f"Counted {plural(session.reading.rows, 'row')} into {table.height:,}, in {output.path}.")


# Queries


@_command(
    "scores.parquet",
    '--query "SELECT model, max(f1) AS best FROM sweep GROUP BY model"',
    more_flags={"list": Option("", "List the shipped queries.", bool)},
)
def sql(session: Session) -> None:
    if session.flags.pop("list", False):
        _list_queries(session.output)
        return
    if "query" not in session.flags:
        raise ArgumentError("Give --query: SQL, a .sql file, or one of the names that --list shows.")
    table = session.collect()
    possible_keys = {*session.bound.keys.names, "model", "period"}
    session.output.write(table, list(takewhile(lambda name: name in possible_keys, table.columns)))


def _list_queries(output: Output) -> None:
    from cutline.verbs.sql.queries import Query, shipped

    queries = [
        {
            "name": query.name,
            "question": query.question,
            "parameters": ", ".join(f"{name}={value}" for name, value in query.defaults.items()),
            "needs": ", ".join(" or ".join(choices) for choices in query.needs),
        }
        for query in map(Query.of, shipped())
    ]
    if output.format != "table":
        output.write(pl.DataFrame(queries).select(pl.all().replace("", None)))
        return
    entries = []
    for query in queries:
        details = [f"  {detail}: {query[detail]}" for detail in ("parameters", "needs") if query[detail]]
        entries.append([query["name"], f"  {query['question']}", *details])
    output.show(entries)
