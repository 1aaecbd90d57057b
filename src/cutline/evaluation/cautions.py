"""Warnings of the figures that get no interval."""

from collections.abc import Sequence

import polars as pl

from cutline.columns import ENDS
from cutline.errors import listing
from cutline.expressions import column
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Metric
from cutline.observer import Observer
from cutline.stats.evidence import FEWEST_UNITS
from cutline.wording import groups_text


def warn_of_no_interval(predictions: BoundPredictions, metrics: Sequence[Metric]) -> None:
    """For the metrics whose spread stored counts do not keep."""
    if metrics and predictions.stored is not None:
        names = listing(metric.name for metric in metrics)
        predictions.observer.warn(f"Intervals for {names} need the rows, so stored counts give none.")


def warn_of_mixed(observer: Observer, names: Sequence[str]) -> None:
    observer.warn(
        f"No interval for {listing(names)}: that rests both on the labelled rows and on the load of all "
        "rows, which are not resampled together."
    )


def warn_of_thin(
    predictions: BoundPredictions, table: pl.DataFrame, names: Sequence[str], what: str = "interval"
) -> None:
    """Of the figures in these columns that have a value and no interval."""
    if not names or not predictions.observer.warns_of_thin or predictions.stored:
        return
    lacks_interval = {name: column(name).is_not_null() & column(name + ENDS[0]).is_null() for name in names}
    thin = table.filter(pl.any_horizontal(lacks_interval.values()))
    if thin.is_empty():
        return
    if what == "verdict":
        figures = thin["metric"].unique(maintain_order=True).to_list()
    else:
        figures = [name for name in names if not thin.filter(lacks_interval[name]).is_empty()]
    keys = predictions.keys.names
    where = f" in {groups_text(thin.unique(keys, maintain_order=True), keys)}" if keys else ""
    kind = "units" if predictions.unit else "rows"
    uneven = ", once their unequal sizes are allowed for" if predictions.unit or predictions.weighted else ""
    predictions.observer.warn(
        f"No {what} for {listing(figures)}{where}: the effective sample of a class that it rests on is under "
        f"{FEWEST_UNITS} independent {kind}{uneven}."
    )
