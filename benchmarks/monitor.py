"""`monitor` against `count`, on the benchmark table spread over 52 weeks. The last four have no labels."""

from datetime import date

import numpy as np
import polars as pl
from harness import main
from table import DATA, fresh

REFERENCE = "day < '2025-03-03'"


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
        files, own = dated(millions), {"reference": REFERENCE, "threshold": 0.2} if verb == "monitor" else {}
        return lambda: getattr(cl, verb)(files, time="day", every="1w", **own, **options).collect()

    return prepare


if __name__ == "__main__":
    dated(80)
    main(
        {
            f"{millions}M rows, {name}": {
                "count": contender("count", millions, **by),
                "monitor": contender("monitor", millions, **by),
            }
            for millions in (20, 80)
            for name, by in (("4 models", {}), ("4 models × 50 segments", {"by": "segment"}))
        }
    )
