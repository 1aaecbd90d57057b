"""A nightly job: count the days that are new or have gained labels, then monitor the counts.

    python reports/nightly.py

It keeps a file for each day in counts/, writes nightly.xml for CI, and exits with 1 if a condition of
nightly.toml fails. Here it does, because the champion decays. For your own job, replace `known_on`.
"""

import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import polars as pl
from make_fraud import fraud_table

import cutline as cl

HERE = Path(__file__).parent
LABELS_TAKE = timedelta(days=14)


def known_on(payments, tonight):
    """The simulated payments as they would be known that night."""
    has_label = pl.col("day") < tonight - LABELS_TAKE
    return payments.filter(pl.col("day") < tonight).with_columns(label=pl.when(has_label).then("label"))


def count_days(rows, tonight):
    """A day always goes to the same file, so that counting it again replaces it."""
    (HERE / "counts").mkdir(exist_ok=True)
    for (day,), own in rows.group_by("day"):
        path = HERE / "counts" / f"{day}.parquet"
        if not path.exists() or day >= tonight - 2 * LABELS_TAKE:
            label = "label" if own["label"].count() else ""
            cl.count(own, label=label, weight="weight", by="channel", time="day").sink_parquet(path)


def watch():
    return subprocess.call([sys.executable, "-m", "cutline", "monitor", "--config", HERE / "nightly.toml"])


if __name__ == "__main__":
    today = date(2025, 3, 31)
    count_days(known_on(fraud_table(), today), today)
    sys.exit(watch())
