"""Seeded tables, and slow and obvious ways to the expected values."""

import numpy as np
import polars as pl

CELLS = ["tp", "fp", "fn", "tn"]


def random_table(seed, rows=400, dtype=pl.Float64, decimals=None):
    """Two models and three segments, one of them null, with weights of which some are 0."""
    rng = np.random.default_rng(seed)
    label = rng.random(rows) < 0.3
    score = 1 / (1 + np.exp(-rng.normal(1.5 * label - 1)))
    return pl.DataFrame(
        {
            "model": rng.choice(["a", "b"], rows),
            "segment": pl.Series(["x", "y", None]).gather(rng.choice(3, rows, p=[0.7, 0.2, 0.1])),
            "label": label.astype(np.int8),
            "score": pl.Series(score if decimals is None else score.round(decimals)).cast(dtype),
            "weight": rng.exponential(size=rows) * (rng.random(rows) > 0.1),
            "amount": rng.lognormal(2, 1, rows).round(2),
        }
    )


def direct_counts(table, threshold, rule="gt", weight=None):
    """tp, fp, fn and tn by the comparison that a user would write."""
    flag = pl.col("score") > threshold if rule == "gt" else pl.col("score") >= threshold
    rows = table.select(pl.col("label") == 1, flag, pl.col(weight) if weight else pl.lit(1)).rows()
    outcomes = [(True, True), (False, True), (True, False), (False, False)]
    return tuple(sum(row[2] for row in rows if row[:2] == outcome) for outcome in outcomes)


def rows_of(table, result_row, keys=("model", "segment")):
    """The table's rows that belong to a result row's group."""
    return table.filter(pl.col(key).eq_missing(result_row[key]) for key in keys)


def cells(row):
    return tuple(row[cell] for cell in CELLS)


def placements(label, score):
    """DeLong's components, from every pair of a positive and a negative."""
    label, score = np.asarray(label) == 1, np.asarray(score)
    pairs = (np.sign(score[label][:, None] - score[~label]) + 1) / 2
    return pairs.mean(axis=1), pairs.mean(axis=0)


def delong_variance(of_positives, of_negatives):
    return of_positives.var(ddof=1) / len(of_positives) + of_negatives.var(ddof=1) / len(of_negatives)
