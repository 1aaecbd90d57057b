"""The table of docs/uncertainty.md: how often intervals cover, and how often equal models get a verdict.

python benchmarks/coverage.py [SAMPLES [METRIC...]]
"""

import sys

from designs import ORDINARY, THIN, Design
from simulations import ALL, CHOICES, best_of_ten, coverage, false_leads, false_verdicts

SHOWN = ["recall", "precision", "f1", "cost_per_row", "roc_auc", "average_precision"]


def extreme(shares, pick):
    name = pick((name for name in shares if shares[name] is not None), key=shares.get)
    return f"{shares[name]:.1%} {name}"


def main(samples=2000, *metrics):
    samples, metrics = int(samples), metrics or ALL
    shown = SHOWN if metrics == ALL else metrics
    print("| Design |", " | ".join(shown), "| Lowest coverage | Most false verdicts |")
    print("|---|" + "---:|" * len(shown) + "---|---|")
    for seed, (name, design) in enumerate((ORDINARY | THIN).items(), 1):
        covered, false = (run(design, samples, seed, metrics) for run in (coverage, false_verdicts))
        cells = [*(f"{covered[metric]:.1%}" for metric in shown), extreme(covered, min), extreme(false, max)]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    if metrics != ALL:
        return
    gap, reports = " |" * len(shown), samples // 10  # Each of those samples is a whole report.
    for name, (run, design, options) in CHOICES.items():
        covered = run(design, reports if run is best_of_ten else samples // 2, 1, **options)
        print(f"| {name} |{gap} {extreme(covered, min)} | |", flush=True)
    false = false_leads(Design(100, 400, fixed=False), reports, 1)
    print(f"| The report's test of precision at recall 0.9 |{gap} | {extreme(false, max)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
