"""A large clean CSV file by its path, beside the same job on a bare `scan_csv`. And a join of late labels."""

from functools import partial

import polars as pl
from harness import main
from table import DATA, table

THRESHOLDS = [k / 100 for k in range(101)]


def csv(name):
    """Half of the benchmark table. `wide` has an eighth, and 30 more columns that no job reads."""
    path = DATA / f"{name}.csv"
    if not path.exists():
        rows = pl.scan_parquet(table()[: 1 if name == "wide" else 4]).with_row_index("id")
        more = {f"x{k}": (pl.col("weight") * (k + 1)).round(3) for k in range(30 if name == "wide" else 0)}
        rows.with_columns(**more).sink_csv(path.with_suffix(".tmp"))
        path.with_suffix(".tmp").rename(path)
    return path


def sweep(opened, name, **options):
    import cutline as cl

    run, path = cl.sweep, csv(name)
    return lambda: run(opened(path), by="segment", thresholds=THRESHOLDS, **options).collect()


def late_labels(*, by_hand):
    import cutline as cl

    scores, labels = DATA / "late-scores.parquet", DATA / "late-labels.parquet"
    if not labels.exists():
        rows = pl.read_parquet(table()[:4]).with_row_index("id")
        rows.drop("label").write_parquet(scores)
        rows.select("id", "label").sample(fraction=1, shuffle=True, seed=0).write_parquet(labels)
    run = partial(cl.sweep, by="segment", thresholds=THRESHOLDS)
    if by_hand:
        return lambda: run(pl.scan_parquet(scores).join(pl.scan_parquet(labels), "id", "left")).collect()
    return lambda: run(scores, labels=labels, id="id").collect()


def pair(name, **options):
    return {
        "scan_csv": partial(sweep, pl.scan_csv, name, **options),
        "path": partial(sweep, str, name, **options),
    }


JOBS = {
    "CSV, 10M rows": pair("narrow"),
    "CSV with weights and --where": pair("narrow", weight="weight", where="weight > 0.5"),
    "CSV, 2.5M rows of 36 columns": pair("wide"),
    "Late labels, 10M rows": {
        "a left join, unchecked": partial(late_labels, by_hand=True),
        "--labels": partial(late_labels, by_hand=False),
    },
}

if __name__ == "__main__":
    main(JOBS)
