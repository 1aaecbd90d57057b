"""How much a few labels tell: `sample` with `--strata`, and `--missing estimate`, in simulated tables.

    python benchmarks/labels.py [sample] [estimate] [compare] [RUNS]

The truth is counted from each whole table. Intervals are at 95%.
"""

import sys
import warnings

import numpy as np
import polars as pl

import cutline as cl

ROWS = 50_000


def pool(prevalence=0.08, separation=2.5, distort=lambda log_odds: log_odds, rows=ROWS):
    """Two normal classes, with calibrated scores unless they are distorted."""
    rng = np.random.default_rng(0)
    label = rng.random(rows) < prevalence
    signal = rng.normal(size=rows) + separation * label
    log_odds = separation * (signal - separation / 2) + np.log(prevalence / (1 - prevalence))
    return pl.DataFrame({"score": 1 / (1 + np.exp(-distort(log_odds))), "label": label})


def noise(log_odds):
    return np.random.default_rng(1).permutation(log_odds)


# Each has its table, and the number of labels.
DESIGNS = {
    "Calibrated, 8% positive": (pool, 500),
    "Overconfident: 3 × the log odds": (lambda: pool(distort=lambda log_odds: 3 * log_odds), 500),
    "Too high: 2 more in log odds": (lambda: pool(distort=lambda log_odds: log_odds + 2), 500),
    "A useless score": (lambda: pool(distort=noise), 500),
    "0.5% positive": (lambda: pool(0.005, 3), 500),
    "50 labels": (pool, 50),
}


def figures(table, metrics, **options):
    return cl.summary(table, threshold=0.5, metrics=metrics, **options).collect()


def covered(result, truth, name):
    """Among the intervals that could be made. A star marks a figure that often has none."""
    is_inside = (result[f"{name}_low"] <= truth[name].item()) & (truth[name].item() <= result[f"{name}_high"])
    return f"{is_inside.mean():.1%}" + ("*" if is_inside.null_count() > 0.1 * len(result) else "")


def width(result, name):
    return (result[f"{name}_high"] - result[f"{name}_low"]).median()


def error(result, truth, name):
    return ((result[name].fill_null(0) - truth[name].item()) ** 2).mean() ** 0.5


def designed_samples(table, size, runs, **options):
    return pl.concat(
        cl.sample(table, size=size, seed=run, **options).collect().with_columns(run=run)
        for run in range(runs)
    )


def with_some_labels(table, chance, runs):
    rng = np.random.default_rng(1)
    return pl.concat(
        table.with_columns(run=run, label=pl.when(pl.Series(rng.random(len(table)) < chance)).then("label"))
        for run in range(runs)
    )


def sample(runs):
    metrics = ["f1", "precision", "recall", "prevalence", "roc_auc"]
    print(
        "| Table | Error of F1 | Beside a random sample's | Width | "
        + " | ".join(f"Covers {name}" for name in metrics)
        + " |"
    )
    print("|---" + "|---:" * 8 + "|")
    for name, (make, size) in DESIGNS.items():
        table = make()
        truth = figures(table, metrics)
        designed = figures(
            designed_samples(table, size, runs),
            metrics,
            by="run",
            weight="weight",
            strata="stratum",
            interval=0.95,
        )
        at_random = figures(
            pl.concat(table.sample(size, seed=run).with_columns(run=run) for run in range(2000)),
            "f1",
            by="run",
        )
        ratio = error(designed, truth, "f1") / error(at_random, truth, "f1")
        coverage = " | ".join(covered(designed, truth, metric) for metric in metrics)
        print(
            f"| {name} | {error(designed, truth, 'f1'):.3f} | {ratio:.2f}× | {width(designed, 'f1'):.2f} | "
            f"{coverage} |"
        )


def estimate(runs):
    metrics = ["prevalence", "precision", "recall", "roc_auc"]
    print(
        "| Table | Width for prevalence | Beside PPI++ | "
        + " | ".join(f"Covers {name}" for name in metrics)
        + " |"
    )
    print("|---" + "|---:" * 6 + "|")
    picks = {name: (make().head(10_000), size / 10_000) for name, (make, size) in DESIGNS.items()}
    scores = pool().head(10_000)["score"].to_numpy()
    picks["High scores are labelled 25 times as often"] = (
        pool().head(10_000),
        np.where(scores > 0.3, 0.5, 0.02),
    )
    picks["The chance of a label rises with the score"] = (pool().head(10_000), 0.02 + 0.4 * scores)
    for name, (table, chance) in picks.items():
        truth = figures(table, metrics)
        result = figures(
            with_some_labels(table, chance, runs), metrics, by="run", missing="estimate", interval=0.95
        )
        beside = "–"
        if np.isscalar(chance):
            # PPI++ (Angelopoulos, Duchi and Zrnic, 2023) leaves 1 − r² (1 − n / N) of the variance of a mean.
            label = table["label"].to_numpy()
            explained = np.corrcoef(label, table["score"])[0, 1] ** 2 * (1 - chance)
            of_ppi = 3.92 * label.std() * np.sqrt((1 - explained) / (chance * len(table)))
            beside = f"{width(result, 'prevalence') / of_ppi:.2f}×"
        coverage = " | ".join(covered(result, truth, metric) for metric in metrics)
        print(f"| {name} | {width(result, 'prevalence'):.3f} | {beside} | {coverage} |")


def compare(runs):
    """Two models that share their signal, and have noise of their own."""
    print("| The second model | Labels | Significant | Covers the difference |\n|---|---|---:|---:|")
    for name, noise_size in (("As good", 0.5), ("Worse", 0.8)):
        rng = np.random.default_rng(2)
        table = pool()
        log_odds = (table["score"] / (1 - table["score"])).log()
        sizes = {"first": 0.5, "second": noise_size}
        table = table.select(
            "label",
            **{
                model: 1 / (1 + (rng.normal(0, 2.5 * size, ROWS) - log_odds).exp())
                for model, size in sizes.items()
            },
        )
        options = {"score": list(sizes), "baseline": "first", "metrics": "f1", "threshold": 0.5}
        truth = cl.compare(table, **options).collect()
        draws = {
            "500 from `sample`": (
                designed_samples(table, 500, runs, score=list(sizes)),
                {"weight": "weight", "strata": "stratum"},
            ),
            "500 at random": (
                pl.concat(table.sample(500, seed=run).with_columns(run=run) for run in range(runs)),
                {},
            ),
        }
        for labels, (rows, design) in draws.items():
            result = cl.compare(rows, by="run", **design, **options).collect()
            title = f"{name}: {truth['difference'].item():+.3f} in F1"
            print(
                f"| {title} | {labels} | {(result['p_value'] < 0.05).mean():.1%} | "
                f"{covered(result, truth, 'difference')} |"
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", cl.CutlineWarning)
    count = next((int(word) for word in sys.argv[1:] if word.isdecimal()), 200)
    parts = {"sample": sample, "estimate": estimate, "compare": compare}
    for word in [word for word in sys.argv[1:] if word in parts] or parts:
        parts[word](count)
        print()
