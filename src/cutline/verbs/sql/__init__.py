"""`sql`: a question of the user's own, or a shipped one, over the predictions and their results."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Unpack

import polars as pl

from cutline.columns import CELLS, CLASS
from cutline.engine.curves.pairing import check_baseline
from cutline.engine.memory import check_room
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError, DataError, first_line, listing
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.pieces import row_bytes
from cutline.evaluation.running import deferred
from cutline.expressions import Columns, pieces_of
from cutline.expressions.queries import QueryTree, Ranking, names_in, with_calls_quoted
from cutline.expressions.sql import SqlSyntaxError, query_for_polars
from cutline.expressions.terms import column
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.opening import Input, bind, check_per_class
from cutline.inputs.options import OptionsWithCurves
from cutline.inputs.threshold import at_threshold
from cutline.metrics.curve import curve_catalog
from cutline.options import Option, verb
from cutline.sources.unstable import batches, sql_query
from cutline.spelling import spell
from cutline.stats.inference import Level
from cutline.verbs.monitor import ReferenceOption
from cutline.verbs.monitor.plan import Monitor
from cutline.verbs.options import Interval, IntervalMethod, ManyThresholds, Metrics, OneThreshold, PerClass
from cutline.verbs.probabilities import are_quantiles
from cutline.verbs.sql.queries import Parameters, Query
from cutline.verbs.sql.tables import QueryTables, needs_only_flags
from cutline.wording import key_text

BATCH_ROWS = 1 << 17


@verb
def sql(
    predictions: Input,
    query: Annotated[
        str | os.PathLike[str], Option("SQL", "SQL, a .sql file, or the name of a shipped query.")
    ],
    *,
    param: Annotated[
        Parameters | None, Option("NAME=VALUE", "The value of $NAME in the query.", repeats=True)
    ] = None,
    threshold: OneThreshold = None,
    reference: ReferenceOption = None,
    thresholds: ManyThresholds = None,
    metrics: Metrics = None,
    interval: Interval = None,
    interval_method: IntervalMethod = None,
    per_class: PerClass = False,
    **options: Unpack[OptionsWithCurves],
) -> pl.LazyFrame:
    """Query the predictions and their results as tables.

    `predictions` has the source's rows, and `decisions` a row for each case and model. `sweep`, `summary` and
    `calibration` are the results of those verbs, with any other metrics that the query names. `threshold`
    adds `matrix`, `confusion` and the column `flagged` of `decisions`. `reference` adds `monitor`.
    With `classes` there are matrix and confusion too, and a shipped query answers for each class.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> query = "SELECT max(threshold) FROM sweep WHERE recall >= $floor"
    >>> cl.sql(rows, query, param={"floor": 1}).collect().item()
    0.39
    """
    statement = Query.of(query)
    values = statement.values(param)
    if "every" in statement.options and options.get("time") is not None and options.get("every") is None:
        options["every"] = statement.options["every"]
    bins = options.get("bins") or 10
    # Only the table `calibration` takes bins at quantiles.
    common_options = {**options, "bins": None} if are_quantiles(bins) else options
    bound = bind(predictions, common_options, threshold=threshold, needs_labels=False)
    if not bound.has_label_column and needs_only_flags(statement.words):
        bound = bound.with_labels_optional()
    _check_needs(statement, bound, {"--threshold": threshold, "--reference": reference})
    bound, policy = at_threshold(_with_declared_keys(statement, bound), threshold, takes_review=True)
    if thresholds is None and not bound.hard:
        thresholds = statement.options.get("thresholds")

    curve_metrics = curve_catalog(common_options)
    statement = replace(statement, text=with_calls_quoted(statement.text, curve_metrics.functions))
    syntax_error = None
    try:
        text, operands = query_for_polars(statement.text)
    except (
        SqlSyntaxError
    ) as error:  # Polars says what is wrong, unless it knows a form that sqlglot does not.
        syntax_error = error
        text = statement.text
        operands = set()

    def plan_monitor(watched: Columns | None, level: Level | None) -> Monitor:
        return Monitor.of(bound, policy, reference, predictions, common_options, watched, level, None)

    check_per_class(bound, per_class)
    # A query that says which keys its tables have knows nothing of classes, so it runs once for each.
    classes = bound.classes.known.names if bound.classes and statement.grouping else ()
    tables = QueryTables(
        predictions=bound,
        curve_metrics=curve_metrics,
        words=statement.words,
        operands=operands,
        thresholds=thresholds,
        metrics=pieces_of(metrics),
        interval=interval,
        interval_method=interval_method,
        bins=bins,
        per_class=per_class or bool(classes),
        given_policy=None if threshold is None else policy,
        plan_monitor=None if reference is None else plan_monitor,
        selects_all=statement.selects_all,
    )
    tables.check_metrics()

    with _errors_explained(statement, tables):
        frames = tables.frames(None)
        if classes:
            empty_frames = {name: frame.clear() for name, frame in frames.items()}
            schema = _for_each_class(text, values, empty_frames, classes[:1]).collect_schema()
        else:
            schema = _execute(text, values, frames).collect_schema()
    if syntax_error is not None:
        bound.observer.warn(
            f"{statement.name} runs by Polars' own rules for chains and division, since {syntax_error}."
        )
    if not schema:
        raise ArgumentError(f"{statement.name} gives no columns. Write a SELECT.")

    def run(evaluation: Evaluation) -> pl.DataFrame:
        _check_baselines(statement, values, evaluation)
        with _errors_explained(statement, tables):
            if classes:
                return _for_each_class(text, values, tables.frames(evaluation), classes).collect()
            if tables.has_large_sweep and syntax_error is None:
                return _streamed(text, values, tables, evaluation).collect()
            return _execute(text, values, tables.frames(evaluation)).collect()

    return deferred(bound, run, schema, policy, tables.holdings)


def _check_needs(query: Query, predictions: BoundPredictions, own_options: Mapping[str, object]) -> None:
    """Refuse to run a query without an option that it says it needs."""
    kinds_of_keys = {key.role.kind for key in predictions.keys.segments if key.role}
    is_given = {
        "--time": predictions.keys.period is not None,
        "--by": "key" in kinds_of_keys,
        "--bands": "number" in kinds_of_keys,
        "--weight": predictions.weighted,
        "--id": predictions.id is not None or predictions.wide,
        "--threshold": own_options["--threshold"] is not None or predictions.hard,
        "--reference": own_options["--reference"] is not None,
    }
    for cell in CELLS:
        is_given[f"--cost-{cell}"] = cell in predictions.prices or cell in predictions.costs
    for alternatives in query.needs:
        if not any(is_given.get(option, True) for option in alternatives):
            raise ArgumentError(f"{query.name} needs {' or '.join(map(spell, alternatives))}.")


def _check_baselines(query: Query, values: Mapping[str, object], evaluation: Evaluation) -> None:
    for name in query.baselines:
        if name not in values:
            continue
        (sums,) = evaluation.root.all_rows().sums(CountSpec())
        models = sums.groups.keys.get_column("model", default=pl.Series([], dtype=pl.String))
        baseline = key_text(values[name])
        given_as = f'In {spell("--param")}, {name} = "{baseline}"'
        check_baseline(baseline, [key_text(model) for model in models.unique(maintain_order=True)], given_as)


def _with_declared_keys(query: Query, predictions: BoundPredictions) -> BoundPredictions:
    """The predictions with only the keys that the query allows for. Any other would mix its rows up."""
    if query.grouping is None:
        return predictions
    keys = predictions.keys
    if query.grouping == "model and segment":
        segments = keys.segments
    elif query.grouping == "model and period" and keys.period is not None:
        segments = (keys.period,)
    else:
        segments = ()
    ignored = [f'"{key.name}"' for key in keys.segments if key not in segments]
    if keys.totals:
        ignored.append(spell("--totals"))
    if ignored:
        predictions.observer.warn(
            f"{query.name} answers per {query.grouping}, and ignores {', '.join(ignored)}."
        )
    return predictions.with_keys(segments=segments, totals=False)


@contextmanager
def _errors_explained(query: Query, tables: QueryTables) -> Iterator[None]:
    """Turn an error from Polars into one that says what there is to query."""
    try:
        yield
    except OSError as error:  # Its own message could show the query of a signed URL.
        raise DataError(f"Cannot read {tables.predictions.table.name}: {first_line(error)}.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = first_line(error).partition("; valid columns")[0]  # They are listed below, for every table.
        schemas = tables.schemas()
        columns = "; ".join(f"{table} ({listing(names, most=60)})" for table, names in schemas.items())
        sentences = [
            f"{query.name} failed: {cause}.",
            *tables.hints(schemas),
            f"The tables and their columns are: {columns}.",
            "sweep and summary also have any other metric of theirs that a query names.",
        ]
        raise ArgumentError(" ".join(sentences)) from None


# Ways to run a query


def _execute(text: str, values: Mapping[str, object], frames: Mapping[str, pl.LazyFrame]) -> pl.LazyFrame:
    parameters, _ = names_in(text)
    # Polars refuses a value that the text does not use.
    used_values = {name: value for name, value in values.items() if name in parameters}
    return sql_query(text, frames, used_values)


def _for_each_class(
    text: str, values: Mapping[str, object], frames: Mapping[str, pl.LazyFrame], classes: Sequence[str]
) -> pl.LazyFrame:
    """The query's answers on each class's rows of the tables, one below the other."""
    tables = {name: frame.collect() for name, frame in frames.items()}
    partitions = {
        name: table.partition_by(CLASS, as_dict=True) for name, table in tables.items() if CLASS in table
    }
    answers = []
    for class_name in classes:
        class_frames = {}
        for name, table in tables.items():
            if name in partitions:
                class_frames[name] = partitions[name].get((class_name,), table.clear()).drop(CLASS).lazy()
            else:
                class_frames[name] = table.lazy()
        answer = _execute(text, values, class_frames)
        answers.append(answer.select(pl.lit(class_name).alias(CLASS), pl.all()))
    return pl.concat(answers)


def _streamed(
    text: str, values: Mapping[str, object], tables: QueryTables, evaluation: Evaluation
) -> pl.LazyFrame:
    """The query, planned to keep as little of a large sweep in memory as it can.

    Each SELECT that needs only the first rows of some ranking gets them now, while the sweep streams past.
    """
    tree = QueryTree(text)
    is_finding_first_rows = True

    def columns_in_memory(names: list[str]) -> list[str]:
        return [] if is_finding_first_rows else tree.columns_in_memory("sweep", names)

    frames = tables.frames(evaluation, columns_in_memory)
    for number, ranking in enumerate(tree.rankings()):
        rows = _first_rows(ranking, values, frames, tables.predictions)
        if rows is not None:
            name = f"first rows {number}"
            frames[name] = rows.lazy()
            ranking.read_from(name)
            text = tree.sql()
    is_finding_first_rows = False
    return _execute(text, values, frames)


def _first_rows(
    ranking: Ranking,
    values: Mapping[str, object],
    frames: Mapping[str, pl.LazyFrame],
    predictions: BoundPredictions,
) -> pl.DataFrame | None:
    """The rows that come first in their own batch, or None if the SELECT looks at other rows too."""
    batch_query = ranking.first_rows_sql("batch")

    def first_of(batch: pl.LazyFrame) -> pl.DataFrame:
        return _execute(batch_query, values, {**frames, "batch": batch}).collect()

    try:
        candidates = _execute(ranking.candidates_sql(), values, frames)
        schema = candidates.collect_schema()
        if not ranking.is_row_by_row(schema):
            return None
        candidates = candidates.select(map(column, ranking.used_columns(schema.names())))
        pieces = [first_of(candidates.clear())]
    except pl.exceptions.PolarsError:  # These parts make no sense without the rest of the query.
        return None

    size = 0
    for batch in batches(candidates, BATCH_ROWS):
        pieces.append(first_of(batch.lazy()))
        size += pieces[-1].height * row_bytes(batch.schema)
        remedy = f"Ask for fewer {spell('--thresholds')}."
        check_room(predictions, 2 * size, "The rows that QUALIFY keeps", remedy)
    return pl.concat(pieces)
