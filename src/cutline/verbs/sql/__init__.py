"""`sql`: a question of the user's own, or a shipped one, over the predictions and their results."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Annotated, Unpack

import polars as pl

from cutline.columns import CELLS, CLASS
from cutline.errors import ArgumentError, DataError, first_line, listing
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.expressions import pieces_of
from cutline.expressions.query import conventional_query
from cutline.expressions.syntax import SqlSyntaxError, with_calls_quoted
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.opening import Input, bind, check_per_class
from cutline.inputs.options import OptionsWithCurves
from cutline.metrics.curve import curve_catalog
from cutline.options import Option, verb
from cutline.verbs.calibration import are_quantiles
from cutline.verbs.options import Interval, ManyThresholds, Metrics, PerClass
from cutline.verbs.sql.queries import Parameters, Query
from cutline.verbs.sql.streaming import streamed
from cutline.verbs.sql.tables import QueryTables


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
    thresholds: ManyThresholds = None,
    metrics: Metrics = None,
    interval: Interval = None,
    per_class: PerClass = False,
    **options: Unpack[OptionsWithCurves],
) -> pl.LazyFrame:
    """Query the tables predictions, sweep, summary and calibration.

    The last three are the results of the verbs of those names, with any other metrics that the query names.
    Only they need a label column.
    With `classes` there are matrix and confusion too, and a shipped query answers for each class.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> query = "SELECT max(threshold) FROM sweep WHERE recall >= $floor"
    >>> cl.sql(rows, query, param={"floor": 1}).collect().item()
    0.39
    """
    asked = Query.of(query)
    values, defaults = asked.values(param), asked.options
    if "every" in defaults and options.get("time") is not None and options.get("every") is None:
        options["every"] = defaults["every"]
    bins = options.get("bins") or 10
    common = {**options, "bins": None} if are_quantiles(bins) else options
    bound = _fitted(bind(predictions, common, needs_labels=False), asked)
    if thresholds is None and not bound.hard:
        thresholds = defaults.get("thresholds")
    curve_metrics = curve_catalog(common)
    asked = replace(asked, text=with_calls_quoted(asked.text, curve_metrics.functions))
    text, operands, doubt = asked.text, set[str](), None
    try:
        text, operands = conventional_query(asked.text)
    except SqlSyntaxError as error:
        doubt = error  # Polars says what is wrong, unless it knows a form that the parser does not.
    # A query that says which keys its tables have knows nothing of classes, so it runs once for each.
    classes = bound.classes.known.names if bound.classes and asked.grouping else ()
    check_per_class(bound, per_class)
    per_class = per_class or bool(classes)
    tables = QueryTables(
        bound, curve_metrics, asked.words, operands, thresholds, pieces_of(metrics), interval, bins, per_class
    )

    def executed(frames: Mapping[str, pl.LazyFrame]) -> pl.LazyFrame:
        return pl.SQLContext(frames).execute(text, params=values, eager=False)

    def planned(evaluation: Evaluation | None) -> pl.LazyFrame:
        frames = tables.frames(evaluation)
        if not classes:
            return executed(frames)
        rows = {
            name: frame.collect() if evaluation else frame.clear().collect() for name, frame in frames.items()
        }
        split = {name: own.partition_by(CLASS, as_dict=True) for name, own in rows.items() if CLASS in own}
        return pl.concat(
            executed(
                {
                    name: (split[name].get((each,), own.clear()).drop(CLASS) if name in split else own).lazy()
                    for name, own in rows.items()
                }
            ).select(pl.lit(each).alias(CLASS), pl.all())
            for each in (classes if evaluation else classes[:1])
        )

    def run(evaluation: Evaluation) -> pl.DataFrame:
        with _explained(asked, tables):
            if tables.is_large and doubt is None and not classes:
                return streamed(bound, text, values, partial(tables.frames, evaluation)).collect()
            return planned(evaluation).collect()

    with _explained(asked, tables):
        schema = planned(None).collect_schema()
    if doubt is not None:
        bound.observer.warn(f"{asked.name} runs by Polars' own rules for chains and division, since {doubt}.")
    if not schema:
        raise ArgumentError(f"{asked.name} gives no columns. Write a SELECT.")
    return deferred(bound, run, schema, holdings=tables.holdings)


def _fitted(predictions: BoundPredictions, query: Query) -> BoundPredictions:
    """The job with only the keys that the query allows for. Any other would mix its rows up."""
    binding, segments = predictions, predictions.keys.segments
    periods = (predictions.keys.period,) if predictions.keys.period else ()
    given = {
        "--time": bool(periods),
        "--by": any(key.role and key.role.kind == "key" for key in segments),
        "--bands": any(key.role and key.role.kind == "number" for key in segments),
        "--weight": predictions.weighted,
        **{f"--cost-{cell}": cell in binding.prices or cell in binding.costs for cell in CELLS},
    }
    for choices in query.needs:
        if not any(given.get(option, True) for option in choices):
            raise ArgumentError(f"{query.name} needs {' or '.join(choices)}.")
    if query.grouping is None:
        return predictions
    kept = {"model": (), "model and period": periods, "model and segment": segments}[query.grouping]
    unused = [f'"{key.name}"' for key in segments if key not in kept] + ["--totals"] * predictions.keys.totals
    if unused:
        predictions.observer.warn(
            f"{query.name} answers per {query.grouping}, and ignores {', '.join(unused)}."
        )
    return predictions.with_keys(segments=kept, totals=False)


@contextmanager
def _explained(query: Query, tables: QueryTables) -> Iterator[None]:
    """Turn the engine's complaint into an error that says what there is to query."""
    try:
        yield
    except OSError as error:  # Its own message could show the query of a signed URL.
        raise DataError(f"Cannot read {tables.predictions.table.name}: {first_line(error)}.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = first_line(error).partition("; valid columns")[0]
        catalog = threshold_metrics(tables.predictions, tables.policy)
        hints = [f" {hint}" for name, hint in catalog.hints.items() if f'"{name}"' in cause]
        listed = "; ".join(f"{name} ({listing(names, most=60)})" for name, names in tables.schemas().items())
        raise ArgumentError(
            f"{query.name} failed: {cause}.{''.join(hints)} The tables and their columns are: {listed}. "
            "sweep and summary also have any other metric of theirs that a query names."
        ) from None
