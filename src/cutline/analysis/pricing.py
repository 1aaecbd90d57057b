"""The metrics of a job, which include `cost` once its outcomes have prices."""

from dataclasses import replace

import polars as pl

from cutline import metrics
from cutline.catalog import Catalog, Metric
from cutline.counting.batches import COSTS
from cutline.counting.confusion import ROW_COST
from cutline.counting.job import Job


def catalog_of(job: Job) -> Catalog:
    """The metrics at a threshold. Where costs are given, `cost` is one of them, and a default one."""
    binding, catalog = job.binding, metrics.CATALOG
    if not binding.prices and not binding.costs:
        return catalog
    expr = metrics.cost(**binding.prices) + (pl.col(ROW_COST) if binding.costs else 0)
    description = (metrics.cost.__doc__ or "").strip()
    cost = Metric("cost", expr, "low", description=description, canonical="cost")
    return replace(catalog, entries={**catalog.entries, "cost": cost}, defaults=(*catalog.defaults, "cost"))


def sums_of(job: Job, *, squares: bool = False) -> tuple[str, ...]:
    """What to sum for those metrics. Intervals on weighted rows also need the weights' squares."""
    spread = ("weight_squared",) if squares and job.weighted else ()
    return ("weight", *spread, *(COSTS if job.binding.costs else ()))
