"""How often `choose --confidence 0.95` breaks its promise on new data, and what the caution costs.

Each sample is a segment of one table. Scores are uniform, and the chance of a positive is a known function of
the score, so that the true rates at any threshold are integrals.
"""

import numpy as np
import polars as pl

import cutline as cl

SAMPLES = 2000
GRID = np.linspace(0, 1, 200_001)
RISKS = {
    "rising": lambda score: score**4,
    "dip at the top": lambda score: np.where(score > 0.99, 0.5, score**2),
    "flat, just short": lambda score: np.full_like(score, 0.699),
}
CASES = [
    ("rising", "specificity", ["recall >= 0.9"]),
    ("rising", "recall", ["specificity >= 0.9"]),
    ("rising", "recall", ["precision >= 0.7"]),
    ("rising", "f1", ["recall >= 0.7", "precision >= 0.45"]),
    ("dip at the top", "recall", ["precision >= 0.7"]),
    ("flat, just short", "recall", ["precision >= 0.7"]),
]


def true_rates(risk, thresholds):
    above = np.append(np.cumsum(risk((GRID[1:] + GRID[:-1]) / 2)[::-1])[::-1], 0) / (len(GRID) - 1)
    tp, flagged = np.interp(thresholds, GRID, above), 1 - np.clip(thresholds, 0, 1)
    cells = {"tp": tp, "fp": flagged - tp, "fn": above[0] - tp, "tn": 1 - above[0] - flagged + tp}
    names = ("recall", "specificity", "precision", "f1")
    return pl.DataFrame(cells).select(getattr(cl.metrics, name)() for name in names)


def main():
    columns = (
        "Risk | Goal | Rows | Feasible | Broken | Broken with no guarantee | Goal reached | Best possible"
    )
    print(f"| {columns} |\n|---|---|" + "---:|" * 6)
    for seed, (shape, goal, require) in enumerate(CASES):
        holds = pl.all_horizontal(map(pl.sql_expr, require))
        best = true_rates(RISKS[shape], GRID[:-1]).filter(holds)[goal].max()
        for rows in (1000, 10_000):
            rng = np.random.default_rng([seed, rows])
            score = rng.random(rows * SAMPLES)
            table = pl.DataFrame({"label": rng.random(len(score)) < RISKS[shape](score), "score": score})
            options = {"by": (pl.row_index() // rows).alias("sample"), "maximize": goal, "require": require}
            sure, naive = (
                true_rates(
                    RISKS[shape],
                    cl.choose(table, confidence=c, **options).collect()["threshold"].drop_nulls(),
                )
                for c in (0.95, None)
            )
            shares = [f"{t.height / SAMPLES:.1%}" for t in (sure, sure.filter(~holds), naive.filter(~holds))]
            reached = [f"{value:.3f}" if best else "–" for value in (sure[goal].median(), best)]
            print(
                f"| {shape} | {goal} with {' and '.join(require)} | {rows:,} |",
                " | ".join(shares + reached),
                "|",
            )


if __name__ == "__main__":
    main()
