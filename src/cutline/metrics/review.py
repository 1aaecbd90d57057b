"""Metrics of a review zone: rows between two thresholds go to a person, who is taken to be right."""

import math
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from cutline.columns import LOADS, REVIEW_THRESHOLD, REVIEWED
from cutline.metrics.catalog import Catalog
from cutline.metrics.record import Metric, ratio
from cutline.metrics.threshold import ALL, FN, FP, TP, WHOLE_LOAD, cost

_POSITIVES, _NEGATIVES = (pl.col(name).cast(pl.Float64) for name in REVIEWED)
_EVERY_ROW = ALL + _POSITIVES + _NEGATIVES
_LOADS = {
    "reviewed": pl.col(LOADS[1]),
    "review_rate": ratio(pl.col(LOADS[1]), WHOLE_LOAD),
    "flag_rate": ratio(pl.col(LOADS[0]), WHOLE_LOAD),
}


def review_catalog(catalog: Catalog, prices: Mapping[str, float], price: float | None) -> Catalog:
    """Most metrics judge the automatic decisions alone. These take in the reviewed rows too."""
    shares = {
        "review_rate": (_POSITIVES + _NEGATIVES, "Share of all rows that go to a person."),
        "flag_rate": (TP + FP, "Share of all rows that are flagged without a review."),
        "prevalence": (TP + FN + _POSITIVES, "Share of all rows that are positive."),
    }
    new = [
        Metric(
            "reviewed",
            pl.col(REVIEWED[0]) + pl.col(REVIEWED[1]),
            None,
            (0, math.inf),
            "Number of rows that go to a person.",
            can_excuse=True,
        ),
        Metric(
            "reviewed_positives", pl.col(REVIEWED[0]), None, (0, math.inf), "Number of positives among those."
        ),
        *(Metric(name, ratio(part, _EVERY_ROW), None, (0, 1), text) for name, (part, text) in shares.items()),
        Metric(
            "overall_recall",
            ratio(TP + _POSITIVES, TP + _POSITIVES + FN),
            "high",
            (0, 1),
            "Share of the actual positives that are flagged, or found by a review.",
        ),
    ]
    if (priced := catalog.find("cost")) or price is not None:
        automatic = cost() if priced is None else priced.expr
        found, cleared = ((price or 0) + prices.get(cell, 0) for cell in ("tp", "tn"))
        text = "Total cost of the outcomes, with each reviewed row's review and right outcome."
        new.append(
            Metric("cost", automatic + found * _POSITIVES + cleared * _NEGATIVES, "low", description=text)
        )
    known = catalog.entries
    entries = {
        metric.name: replace(
            metric,
            canonical=metric.name,
            aliases=known[metric.name].aliases if metric.name in known else (),
            load=_LOADS.get(metric.name),
        )
        for metric in new
    }
    defaults = ("reviewed", "review_rate", *catalog.defaults, "overall_recall", *entries.keys() & {"cost"})
    return replace(
        catalog,
        columns=(*catalog.columns, REVIEW_THRESHOLD),
        entries=known | entries,
        defaults=tuple(dict.fromkeys(defaults)),
    )
