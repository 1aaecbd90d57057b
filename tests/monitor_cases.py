"""Weekly tables for the tests of `monitor`."""

from datetime import date, timedelta

import numpy as np
import polars as pl

import cutline as cl

MONDAYS = [date(2025, 1, 6) + timedelta(weeks=week) for week in range(60)]
FIRST_WEEK = "day < '2025-01-13'"


def counted(*weeks):
    """From each week's {score: (negatives, positives, unlabelled)}."""
    rows = [
        (day, label, score)
        for day, scores in zip(MONDAYS, weeks, strict=False)
        for score, sizes in scores.items()
        for label, size in zip((0, 1, None), sizes, strict=False)
        for _ in range(size)
    ]
    return pl.DataFrame(rows, {"day": pl.Date, "label": pl.Int8, "score": pl.Float64}, orient="row")


def drawn(rows=1800, seed=0):
    """Three weeks of two models and two shops. The scores rise, and the labels thin out."""
    rng = np.random.default_rng(seed)
    week = rng.integers(0, 3, rows)
    label = rng.random(rows) < 0.3
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "model": rng.choice(["new", "old"], rows),
            "shop": rng.integers(1, 3, rows),
            "day": np.datetime64(MONDAYS[0]) + 7 * week + rng.integers(0, 7, rows),
            "label": label.astype(np.int8),
            "score": 1 / (1 + np.exp(1 - rng.normal(size=rows) - 1.5 * label - 0.3 * week)),
            "weight": rng.uniform(0.5, 3, rows),
        }
    ).with_columns(label=pl.when(pl.Series(rng.random(rows) < np.array([0.9, 0.6, 0])[week])).then("label"))


def weekly(rows, **options):
    return cl.monitor(rows, **{"time": "day", "every": "1w", "reference": FIRST_WEEK} | options).collect()
