"""The plain Polars route, by model and segment, beside hand-written DuckDB, polars-ds and the verbs."""

from functools import partial

import curves
import polars as pl
import sweep
from harness import main
from table import table

KEYS = "model", "segment"


def confusion_frame(data, weight=None):
    import cutline as cl

    counts = cl.confusion_frame(pl.scan_parquet(table(**data)), by=KEYS, thresholds=sweep.EVEN, weight=weight)
    metrics = cl.metrics.accuracy(), cl.metrics.precision(), cl.metrics.recall(), cl.metrics.f1()
    return counts.with_columns(metrics).collect


def aggregation(name, weight=None):
    import cutline as cl

    return pl.scan_parquet(table()).group_by(KEYS).agg(getattr(cl.agg, name)(weight=weight)).collect


def polars_ds():
    """It takes only Float64 scores."""
    import polars_ds as pds

    auc = pds.query_roc_auc("label", pl.col("score").cast(pl.Float64))
    return pl.scan_parquet(table()).group_by(KEYS).agg(auc).collect


def counting(data, **options):
    return {
        "confusion_frame": partial(confusion_frame, data, **options),
        "DuckDB": partial(sweep.duckdb, data, sweep.EVEN, **options),
        "sweep": partial(sweep.cutline, data, sweep.EVEN, **options),
    }


def ranking(name, **options):
    return {
        f"agg.{name}": partial(aggregation, name, **options),
        "summary": partial(curves.cutline, {}, metrics=name, **options),
    }


JOBS = {
    "101 thresholds": counting({}),
    "Weighted counts": counting({}, weight="weight"),
    "ROC AUC": ranking("roc_auc") | {"polars-ds": polars_ds},
    "Weighted AUC": ranking("roc_auc", weight="weight"),
    "Average precision": ranking("average_precision"),
    "F1 at one threshold": {"agg.f1": partial(aggregation, "f1")},
}

if __name__ == "__main__":
    main(JOBS)
