"""`sql`: a question of the user's own, or a shipped one, over the predictions and their results."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Unpack

import polars as pl

from cutline.analysis.pricing import catalog_of
from cutline.analysis.queries import Parameters, Query
from cutline.analysis.views import Views
from cutline.catalog import CELLS
from cutline.counting.grids import Thresholds, parse_grid
from cutline.counting.job import Input, Job, Options, make_job
from cutline.errors import ArgumentError, first_line, listing
from cutline.expressions import Columns, as_list, split_commas
from cutline.expressions.query import conventional_query
from cutline.expressions.syntax import SqlSyntaxError


def sql(
    predictions: Input,
    query: str | os.PathLike[str],
    *,
    param: Parameters | None = None,
    thresholds: Thresholds | None = None,
    metrics: Columns | None = None,
    interval: float | None = None,
    bins: int | str = 10,
    max_fpr: float = 0.1,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """The result of a query over the tables `predictions`, `sweep`, `summary` and `calibration`.

    Args:
        query: SQL, a `.sql` file, or the name of a shipped query.
        param: The values of the parameters, which the query writes as `$name`.
        metrics: The metrics of `sweep` and `summary`. Those that the query names are added.
        thresholds, interval, bins, max_fpr, options: As for the verbs of those names.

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
    job = _fitted(make_job(predictions, options), asked)
    usual = "auto" if job.binding.hard else defaults.get("thresholds", "auto")
    grid = parse_grid(usual if thresholds is None else thresholds)
    each = [
        one for item in as_list(metrics) for one in (split_commas(item) if isinstance(item, str) else [item])
    ]
    try:
        (text, operands), doubt = conventional_query(asked.text), None
    except (
        SqlSyntaxError
    ) as error:  # Polars says what is wrong, unless it knows a form that the parser does not.
        text, operands, doubt = asked.text, set(), error
    views = Views(job, asked.words, operands, grid, each, interval, bins, max_fpr)
    context = pl.SQLContext({name: views.table(name) for name in views.named})
    with _explained(asked, views):
        plan = context.execute(text, params=values, eager=False)
        schema = plan.collect_schema()
    if doubt is not None:
        job.observer.warn(f"{asked.name} runs by Polars' own rules for chains and division, since {doubt}.")
    if not schema:
        raise ArgumentError(f"{asked.name} gives no columns. Write a SELECT.")

    def run() -> pl.DataFrame:
        with _explained(asked, views):
            return plan.collect()

    return pl.defer(run, schema=schema)


def _fitted(job: Job, query: Query) -> Job:
    """The job with only the keys that the query allows for. Any other would mix its rows up."""
    binding, segments = job.binding, job.segments
    periods = tuple(key for key in segments if key.every is not None)
    given = {
        "--time": bool(periods),
        "--by": any(key.role and key.role.kind == "key" for key in segments),
        "--bands": any(key.role and key.role.kind == "number" for key in segments),
        "--weight": job.weighted,
        **{f"--cost-{cell}": cell in binding.prices or cell in binding.costs for cell in CELLS},
    }
    for choices in query.needs:
        if not any(given.get(option, True) for option in choices):
            raise ArgumentError(f"{query.name} needs {' or '.join(choices)}.")
    if query.grouping is None:
        return job
    kept = {"model": (), "model and period": periods, "model and segment": segments}[query.grouping]
    unused = [f'"{key.name}"' for key in segments if key not in kept] + ["--totals"] * job.totals
    if unused:
        job.observer.warn(f"{query.name} answers per {query.grouping}, and ignores {listing(unused)}.")
    return replace(job, segments=kept, totals=False)


@contextmanager
def _explained(query: Query, views: Views) -> Iterator[None]:
    """Turn the engine's complaint into an error that says what there is to query."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = first_line(error).partition("; valid columns")[0]
        catalog = catalog_of(views.job)
        hints = [f" {hint}" for name, hint in catalog.hints.items() if f'"{name}"' in cause]
        tables = "; ".join(f"{name} ({listing(names, most=60)})" for name, names in views.schemas().items())
        raise ArgumentError(
            f"{query.name} failed: {cause}.{''.join(hints)} The tables and their columns are: {tables}. "
            "sweep and summary also have any other metric of theirs that a query names."
        ) from None
