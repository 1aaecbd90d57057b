"""Jobs off the plainest path, each beside the job that it should stay close to."""

from datetime import date
from functools import partial

import numpy as np
import polars as pl
from harness import main
from table import DATA, table

THRESHOLDS = [k / 100 for k in range(101)]


def written(name, count, write):
    """A folder of so many files, written on first use. `write` takes a file's number and its bare path."""
    folder = DATA / name
    if not folder.exists():
        (draft := folder.with_suffix(".tmp")).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            write(number, draft / f"part-{number:04}")
        draft.rename(folder)
    return folder


def dated():
    """The benchmark table with a time, its day and an amount. Each file holds a week, in order of time."""

    def write(number, path):
        rows, rng = pl.read_parquet(table()[number]), np.random.default_rng(number)
        seconds = pl.Series(np.sort(rng.integers(0, 7 * 86400, rows.height))) + number * 7 * 86400
        time = pl.lit(date(2025, 1, 6)).cast(pl.Datetime) + pl.duration(seconds=seconds)
        rows = rows.with_columns(time=time, amount=rng.lognormal(3, 1.5, rows.height).round(2))
        rows.with_columns(day=pl.col("time").dt.date()).write_parquet(path.with_suffix(".parquet"))

    return written("dated", len(table()), write)


def small(suffix, files, rows=200):
    def write(number, path):
        part = pl.scan_parquet(table()[0]).slice(number * rows, rows).collect()
        getattr(part, f"write_{suffix}")(path.with_suffix(f".{suffix}"))

    return written(f"small-{suffix}", files, write)


def users(millions):
    """So many million rows, with 90,000 text keys for each million."""

    def write(number, path):
        rows = pl.read_parquet(table()[number % 8], columns=["label", "score"], n_rows=1_000_000)
        user = np.random.default_rng(number).integers(0, 90_000 * millions, rows.height)
        rows = rows.with_columns(user=pl.format("user_{}", pl.Series(user)))
        rows.write_parquet(path.with_suffix(".parquet"))

    return written(f"users-{millions}", millions, write)


def verb(name, source, opened=str, **options):
    import cutline as cl

    run, files = getattr(cl, name), source()
    return lambda: run(opened(files), **options).collect()


def sweep(source=dated, **options):
    return partial(verb, "sweep", source, **{"by": "segment", "thresholds": THRESHOLDS} | options)


def floor():
    """Polars reads the rows, groups them by both keys and sums."""
    groups = pl.scan_parquet(dated()).group_by("model", "segment")
    return groups.agg(pl.col("label", "score").sum()).collect


def group_by(millions):
    flagged, positive = pl.col("score") > 0.5, pl.col("label") == 1
    cells = {"tp": flagged & positive, "fp": flagged & ~positive}
    cells |= {"fn": ~flagged & positive, "tn": ~flagged & ~positive}
    groups = pl.scan_parquet(users(millions)).group_by("user")
    return groups.agg(**{name: cell.sum() for name, cell in cells.items()}).sort("user").collect


def many_keys(millions):
    matrix = partial(verb, "matrix", partial(users, millions), by="user")
    return {"Polars group_by": partial(group_by, millions), "matrix": matrix}


def many_files(suffix, files):
    source = partial(small, suffix, files)
    scan = getattr(pl, f"scan_{suffix}")
    return {"one Polars scan": sweep(source, opened=scan), "the folder": sweep(source)}


def terms(count):
    return " OR ".join(f"score = {k / count}" for k in range(count))


JOBS = {
    "The floor": {"Polars": floor, "sweep": sweep(), "auto thresholds": sweep(thresholds="auto")},
    "Filters": {
        "sweep": sweep(),
        "on a key": sweep(where="segment != 'segment_03'"),
        "on the score": sweep(where="score > 0.01"),
        "on another column": sweep(where="amount > 10"),
        "on the last week": sweep(where="day >= '2025-02-24'"),
    },
    "Computed columns": {
        "sweep": sweep(),
        "--time of dates": sweep(time="day", every="1w"),
        "--time of timestamps": sweep(time="time", every="1w"),
        "--bands": sweep(bands="amount=10,100,1000"),
        "an expression as the score": sweep(score="1 - score", label="label = 0"),
        "an expression as the key": sweep(by="upper(segment) AS name"),
    },
    "count": {"sweep": sweep(), "count": partial(verb, "count", dated, by="segment")},
    "1,000 CSV files": many_files("csv", 1000),
    "5,000 Parquet files": many_files("parquet", 5000),
    "10M rows, 900,000 text keys": many_keys(10),
    "5M rows, 450,000 text keys": many_keys(5),
    "OR terms, 200 rows": {
        f"{count:,}": sweep(
            lambda: small("parquet", 5000) / "part-0000.parquet", where=f"label = 1 OR {terms(count)}"
        )
        for count in (10, 999)
    },
}

if __name__ == "__main__":
    main(JOBS)
