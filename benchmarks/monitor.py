"""`monitor` and `backtest` against `count`, on the benchmark table spread over 52 weeks.

The last four have no labels.
"""

from datetime import date

import numpy as np
import polars as pl
from harness import main
from table import DATA, fresh

OWN = {
    "count": {},
    "monitor": {"reference": "day < '2025-03-03'", "threshold": 0.2},
    "backtest": {"window": "8w", "delay": "4w", "maximize": "precision", "require": "recall >= 0.8"},
}


def dated(millions):
    folder = DATA / "weeks"
    folder.mkdir(parents=True, exist_ok=True)
    for number, source in enumerate(sources := fresh(millions)):
        if not (path := folder / f"part-{number}.parquet").exists():
            rows = pl.read_parquet(source)
            days = np.sort(np.random.default_rng(number).integers(0, 364, len(rows)))
            rows = rows.with_columns(day=np.datetime64(date(2025, 1, 6)) + days)
            rows.with_columns(label=pl.when(pl.Series(days < 336)).then("label")).write_parquet(path)
    return [str(folder / f"part-{number}.parquet") for number in range(len(sources))]


def contender(verb, millions, **options):
    def prepare():
        import warnings

        import cutline as cl

        warnings.simplefilter("ignore", cl.CutlineWarning)
        files = dated(millions)
        return lambda: getattr(cl, verb)(files, time="day", every="1w", **OWN[verb], **options).collect()

    return prepare


if __name__ == "__main__":
    dated(80)
    main(
        {
            f"{millions}M rows, {name}": {verb: contender(verb, millions, **by) for verb in OWN}
            for millions in (20, 80)
            for name, by in (("4 models", {}), ("4 models × 50 segments", {"by": "segment"}))
        }
    )
