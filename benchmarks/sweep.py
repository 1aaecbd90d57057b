"""A sweep by model and segment, beside hand-written DuckDB, scikit-learn and rapidstats."""

from functools import partial

import numpy as np
import polars as pl
from harness import main
from table import table

EVEN = [k / 100 for k in range(101)]
FINE = [k / 1000 for k in range(1001)]
UNEVEN = [float(f"{t:.3g}") for t in np.geomspace(1e-4, 1, 101)]


def cutline(data, thresholds, weight=None):
    import cutline as cl

    sweep, files = cl.sweep, table(**data)
    return lambda: sweep(files, by="segment", thresholds=thresholds, weight=weight).collect()


def duckdb(data, thresholds, weight=None):
    """The same table, by binning and window sums. It checks nothing, and misplaces scores on an edge."""
    import duckdb

    def search(low, high):
        if low == high:
            return str(low)
        middle = (low + high) // 2
        above, below = search(middle + 1, high), search(low, middle)
        return f"CASE WHEN score > {thresholds[middle]}::FLOAT THEN {above} ELSE {below} END"

    size = len(thresholds)
    bin_of = search(0, size) if thresholds is UNEVEN else f"ceil(score * {size - 1})::INT"
    positives, rows = ("sum(label * weight)", "sum(weight)") if weight else ("sum(label)::BIGINT", "count(*)")
    kind = "DOUBLE" if weight else "BIGINT"
    query = f"""
        WITH bins AS (
            SELECT model, segment, {bin_of} AS bin, {positives} AS p, {rows} AS n
            FROM read_parquet({table(**data)}) GROUP BY ALL
        ), cells AS (
            SELECT model, segment, bin,
                coalesce(sum(p) OVER upto, 0)::{kind} AS fn, coalesce(sum(n - p) OVER upto, 0)::{kind} AS tn,
                (sum(p) OVER whole)::{kind} - fn AS tp, (sum(n - p) OVER whole)::{kind} - tn AS fp
            FROM (SELECT DISTINCT model, segment FROM bins) CROSS JOIN range({size + 1}) AS grid(bin)
            LEFT JOIN bins USING (model, segment, bin)
            WINDOW whole AS (PARTITION BY model, segment), upto AS (PARTITION BY model, segment ORDER BY bin)
        )
        SELECT *, (tp + tn) / (tp + fp + fn + tn) AS accuracy, tp / nullif(tp + fp, 0) AS precision,
            tp / nullif(tp + fn, 0) AS recall, 2 * tp / nullif(2 * tp + fp + fn, 0) AS f1
        FROM cells WHERE bin < {size} ORDER BY model, segment, bin
    """
    duckdb.sql("SET enable_progress_bar = false")
    return lambda: duckdb.sql(query).pl()


def groups(data, *more):
    rows = pl.read_parquet(table(**data), columns=["model", "segment", "label", "score", *filter(None, more)])
    return rows.partition_by("model", "segment")


def scikit_learn(data, thresholds):
    """Its fastest way: one exact curve for each group, read off at the thresholds."""
    from sklearn.metrics import confusion_matrix_at_thresholds

    def one(group):
        *cells, scores = confusion_matrix_at_thresholds(group["label"].to_numpy(), group["score"].to_numpy())
        at = np.searchsorted(-scores, -np.array(thresholds)) - 1
        return [cell[at] for cell in cells]

    return lambda: [one(group) for group in groups(data)]


def rapidstats(data, thresholds):
    from rapidstats.metrics import confusion_matrix_at_thresholds as matrices

    return lambda: [matrices(g["label"], g["score"], thresholds=thresholds) for g in groups(data)]


def pair(data, thresholds, **options):
    tools = {"Cutline": cutline, "DuckDB": duckdb}
    return {name: partial(tool, data, thresholds, **options) for name, tool in tools.items()}


JOBS = {
    "101 thresholds": {
        **pair({}, EVEN),
        "scikit-learn": partial(scikit_learn, {}, EVEN),
        "rapidstats": partial(rapidstats, {}, EVEN),
    },
    "200M rows": pair({"times": 10}, EVEN),
    "Float64 scores": pair({"scores": "float64"}, EVEN),
    "Weights": pair({}, EVEN, weight="weight"),
    "1,001 thresholds": pair({}, FINE),
    "Uneven thresholds": pair({}, UNEVEN),
    "10,000 segments": pair({"segments": 10_000}, EVEN),
}

if __name__ == "__main__":
    main(JOBS)
