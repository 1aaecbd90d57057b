"""The slice search over 20M rows and 8 columns at depth 2, beside a plain sweep of the same files."""

import numpy as np
import polars as pl
from harness import main
from table import DATA, FILES, ROWS

VALUES = {"a": 4, "b": 6, "c": 8, "d": 10, "e": 12, "f": 20, "g": 30, "h": 50}
PLANTED = "b = '3' AND d = '5'"


def table():
    """The files, written on first use. Positives score lower in the planted slice."""
    folder = DATA / "slices"
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"part-{number}.parquet" for number in range(FILES)]
    for number, path in enumerate(files):
        if not path.exists():
            _part(number).write_parquet(path.with_suffix(".tmp"))
            path.with_suffix(".tmp").rename(path)
    return [str(path) for path in files]


def _part(seed):
    rng, rows = np.random.default_rng(seed), ROWS // FILES
    columns = pl.DataFrame({name: rng.integers(0, size, rows) for name, size in VALUES.items()}).cast(
        pl.String
    )
    weak, label = columns.select(pl.sql_expr(PLANTED)).to_series().to_numpy(), rng.random(rows) < 0.05
    score = 1 / (1 + np.exp(2.5 - 1.2 * rng.normal(size=rows) - label * (3 - weak)))
    return columns.with_columns(label=label.astype(np.int8), score=score.astype(np.float32))


def plain_sweep():
    import cutline as cl

    sweep, files = cl.sweep, table()
    return lambda: sweep(files, by="h", thresholds="0:1:0.01").collect()


def search():
    import cutline as cl

    slices, files = cl.slices, table()

    def run():
        assert slices(files, over=list(VALUES), metrics="recall").collect()["slice"][0] == PLANTED

    return run


JOBS = {"Slices, 8 columns, depth 2": {"Cutline sweep": plain_sweep, "Cutline slices": search}}

if __name__ == "__main__":
    table()
    main(JOBS)
