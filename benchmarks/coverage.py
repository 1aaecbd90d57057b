"""How often 95% intervals cover the truth, and how often `compare` sees a difference between equal models.

    python benchmarks/coverage.py [ROWS [SAMPLES]]

Each sample is a segment of one table. A fifth of the population is positive, and the scores are somewhat
miscalibrated. Weighted samples keep a third of the negatives, with uneven weights. In clustered samples each
unit has five rows, which share part of their risk and part of their error.
"""

import sys

import numpy as np
import polars as pl

import cutline as cl

AT_A_CUT = [
    "recall",
    "precision",
    "accuracy",
    "f1",
    "mcc",
    "lift",
    "cost / (tp + fp + fn + tn) AS cost_per_row",
]
OVERALL = [
    "prevalence",
    "roc_auc",
    "average_precision",
    "ks",
    "brier",
    "log_loss",
    "partial_auc",
    "equal_error_rate",
    "ece",
]
OVERALL += ["miscalibration", "discrimination"]
DESIGNS = {"plain": {}, "weighted": {"weight": "weight"}, "clustered": {"unit": "unit"}}
COSTS = {"cost_fn": "amount", "cost_fp": 1}


def draw(design, rows, seed):
    rng, size = np.random.default_rng(seed), 5 if design == "clustered" else 1

    def noise():
        return (np.repeat(rng.normal(size=rows // size), size) + rng.normal(size=rows)) / np.sqrt(2)

    label, weight = noise() > 0.8416, np.ones(rows)
    if design == "weighted":
        label = rng.random(rows) < 0.2 / (0.2 + 0.8 / 3)
        weight = np.where(label, 1, 3) * rng.uniform(0.5, 1.5, rows)
    shared = noise()
    scores = {m: 1 / (1 + np.exp(2.2 - 1.8 * (0.8 * shared + 0.6 * noise() + 1.4 * label))) for m in "ab"}
    columns = {
        "label": label,
        "weight": weight,
        "unit": np.arange(rows) // size,
        "amount": rng.gamma(2, 2, rows),
    }
    return pl.DataFrame(columns | scores)


def estimates(table, **options):
    at_a_cut = cl.matrix(table, score="a", metrics=AT_A_CUT, **COSTS, **options).collect()
    overall = cl.summary(table, score="a", metrics=OVERALL, **options).collect()
    return at_a_cut.drop("sample", strict=False).hstack(overall)


def main(rows=2000, samples=2000):
    truth = estimates(draw("plain", 10_000_000, 0)).row(0, named=True)
    names = [name.split()[-1] for name in AT_A_CUT + OVERALL]
    covered, alarms = {}, {}
    for seed, (design, options) in enumerate(DESIGNS.items(), 1):
        table = draw(design, rows * samples, seed).with_columns(sample=pl.row_index() // rows)
        found = estimates(table, by="sample", interval=0.95, **options)
        covered[design] = {
            n: ((found[f"{n}_low"] <= truth[n]) & (truth[n] <= found[f"{n}_high"])).mean() for n in names
        }
        both = {"score": ["a", "b"], "baseline": "a", "by": "sample", **options}
        tests = pl.concat(
            cl.compare(table, metrics=metrics, **both, **costs).collect()
            for metrics, costs in ((AT_A_CUT[:-1] + OVERALL, {}), (AT_A_CUT[-1], COSTS))
        )
        alarms[design] = dict(tests.group_by("metric").agg((pl.col("p_value") < 0.05).mean()).rows())
    print(
        "| Metric |", " | ".join(f"{what}, {d}" for what in ("Covered", "False alarms") for d in DESIGNS), "|"
    )
    print("|---|" + "---:|" * 6)
    for name in names:
        print(f"| {name} |", " | ".join(f"{t[d][name]:.1%}" for t in (covered, alarms) for d in DESIGNS), "|")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
