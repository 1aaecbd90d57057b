"""How often `monitor` raises a false alert, how soon it catches a drop, and how good its estimates are.

    python benchmarks/monitor_simulations.py [false] [drop] [estimates] [RUNS]

A row's signal is normal, and `SKILL` higher for a positive. The score is a rising function of the signal, and
is not calibrated.
"""

import sys
import warnings
from datetime import date, timedelta
from statistics import NormalDist

import numpy as np
import polars as pl

import cutline as cl

START, SKILL = date(2025, 1, 6), 2.0
WEEKS, SEGMENTS = 52, 20
METRICS = ("precision", "recall", "roc_auc")


def score_of(signal):
    return 1 / (1 + np.exp(1 - signal))


def table(rng, week, prevalence, skill=SKILL, **columns):
    """A row for each of `week`."""
    label = rng.random(len(week)) < prevalence
    score = score_of(rng.normal(size=len(week)) + skill * label)
    return pl.DataFrame({"day": np.datetime64(START) + 7 * week, "label": label, "score": score, **columns})


def monitored(rows, reference_weeks, recall=0.8, **options):
    reference = pl.col("day") < START + timedelta(weeks=reference_weeks)
    threshold = float(score_of(SKILL - NormalDist().inv_cdf(recall)))
    return cl.monitor(
        rows, time="day", every="1w", reference=reference, threshold=threshold, **options
    ).collect()


def steady(rng, sizes, prevalence):
    """52 weeks of segments with so many rows a week."""
    segment = np.tile(np.repeat(np.arange(SEGMENTS), sizes), WEEKS)
    return table(rng, np.arange(WEEKS).repeat(len(segment) // WEEKS), prevalence, segment=segment)


def weighted(rng):
    rows = steady(rng, 300, 0.2)
    return rows.with_columns(weight=rng.lognormal(0, 1, len(rows)) * np.where(rows["label"], 1, 10))


def flagged_first(rng):
    """After the reference, only the high scores and a tenth of the others have labels."""
    rows = steady(rng, 300, 0.2)
    has_label = (pl.col("day") < START + timedelta(weeks=4)) | (pl.col("score") > 0.5)
    return rows.with_columns(label=pl.when(has_label | pl.Series(rng.random(len(rows)) < 0.1)).then("label"))


def long_tail(rng):
    """From 1,000 rows a week to one in ten weeks, so that small segments come and go."""
    counts = rng.poisson(np.geomspace(1000, 0.1, SEGMENTS), (WEEKS, SEGMENTS))
    week, segment = (index.ravel().repeat(counts.ravel()) for index in np.indices(counts.shape))
    rows = table(rng, week, 0.2, segment=segment)
    return rows.with_columns(score=pl.when(pl.Series(rng.random(len(rows)) > 0.005)).then("score"))


STEADY = {
    "2,500 rows a week, 20% positive": (lambda rng: steady(rng, 2500, 0.2), 4, {}),
    "300 rows a week, 20% positive": (lambda rng: steady(rng, 300, 0.2), 4, {}),
    "The same, with a reference of one week": (lambda rng: steady(rng, 300, 0.2), 1, {}),
    "2,000 down to 100 rows, 3% positive": (lambda rng: steady(rng, 2000 // np.arange(1, 21), 0.03), 4, {}),
    "20 rows a week": (lambda rng: steady(rng, 20, 0.3), 8, {}),
    "Segments come and go, and 0.5% of rows have no score": (long_tail, 4, {"missing": "drop"}),
    "Uneven weights": (weighted, 4, {"weight": "weight"}),
    "Labels come first for high scores": (flagged_first, 4, {}),
    "f1, mcc, average_precision, log_loss": (
        lambda rng: steady(rng, 300, 0.2),
        4,
        {"metrics": "f1, mcc, average_precision, log_loss"},
    ),
}


def false_alerts(runs):
    """With no tolerance at all, which can only add alerts."""
    print("| Nothing changes | Runs with any alert |\n|---|---:|")
    for name, (make, weeks, options) in STEADY.items():
        rng = np.random.default_rng(1)
        found = [monitored(make(rng), weeks, by="segment", tolerance=0, **options) for _ in range(runs)]
        print(f"| {name} | {np.mean([result['alert'].count() > 0 for result in found]):.1%} |", flush=True)


def drop_is_caught(rng, recall, reference_weeks):
    """For each of 20 segments, judged as in a table of 52 weeks: is there an alert within two weeks?"""
    weeks, rows = reference_weeks + 2, 2500
    week = np.arange(weeks).repeat(SEGMENTS * rows)
    lost = NormalDist().inv_cdf(recall) - NormalDist().inv_cdf(recall - 0.1)
    skill, segment = SKILL - lost * (week >= reference_weeks), np.arange(len(week)) % SEGMENTS
    result = monitored(table(rng, week, 0.2, skill, segment=segment), reference_weeks, recall, by="segment")
    after = result.filter(pl.col("day") >= START + timedelta(weeks=reference_weeks))
    says = pl.col("alert").str.contains("recall").any()
    return after.group_by("segment").agg(any=pl.col("alert").count() > 0, recall=says).drop("segment")


def drops(runs):
    print("| Recall | Reference | Any alert within two weeks | One that names recall |\n|---|---:|---:|---:|")
    for recall, weeks in ((0.9, 4), (0.8, 4), (0.7, 4), (0.55, 4), (0.55, 8), (0.8, 2)):
        rng = np.random.default_rng(2)
        shares = pl.concat(drop_is_caught(rng, recall, weeks) for _ in range(max(runs // 8, 1))).mean().row(0)
        print(
            f"| {recall} to {recall - 0.1:.2g} | {weeks} weeks | {shares[0]:.0%} | {shares[1]:.0%} |",
            flush=True,
        )


def moved(rng, rows, reference_rows, shift, skill):
    """Two weeks in each segment. The chance of a positive goes by the signal, whose mean may shift."""
    week = np.tile(np.repeat([0, 1], [reference_rows, rows]), SEGMENTS)
    signal = 1.3 * rng.normal(size=len(week)) + shift * week
    odds = np.exp(np.where(week, skill, SKILL) * (signal - 1) - 0.5)
    return pl.DataFrame(
        {
            "day": np.datetime64(START) + 7 * week,
            "segment": np.arange(SEGMENTS).repeat(reference_rows + rows),
            "label": rng.random(len(week)) < odds / (1 + odds),
            "score": score_of(signal),
        }
    )


def estimates(runs):
    print("| Change | Metric | Reference | Estimated | Measured | In the interval | Calibration alerts |")
    print("|---|---|---:|---:|---:|---:|---:|")
    for name, design in {
        "None": (5000, 10_000, 0, SKILL),
        "Scores shift down": (5000, 10_000, -0.8, SKILL),
        "The same, reference of 500 rows": (5000, 500, -0.8, SKILL),
        "The same, period of 300 rows": (300, 10_000, -0.8, SKILL),
        "The truth changes": (5000, 10_000, 0, SKILL / 2),
    }.items():
        rng = np.random.default_rng(3)
        results = (
            monitored(moved(rng, *design), 1, by="segment", interval=0.95) for _ in range(max(runs // 8, 1))
        )
        later = pl.concat(results).filter(pl.col("day") > START)
        alerts = later["alert"].str.contains("calibration").fill_null(False).mean()
        for metric in METRICS:
            means = (later[prefix + metric].mean() for prefix in ("reference_", "estimated_", ""))
            inside = later.select(
                pl.col(metric).is_between(f"estimated_{metric}_low", f"estimated_{metric}_high")
            )
            figures = [*(f"{mean:.3f}" for mean in means), f"{inside.mean().item():.0%}", f"{alerts:.0%}"]
            print(f"| {name} | {metric} | {' | '.join(figures)} |", flush=True)


def uneven_days(rng, days, reference_days, tails):
    """Each day's mood moves its scores and its truth. The last day's scores are shuffled."""
    day = np.arange(days).repeat(1500)
    mood, slip = (rng.standard_t(tails, days)[day] * size for size in (0.3, 0.2))
    log_odds = rng.normal(-1.5 + mood, 2)
    label = rng.random(len(day)) < 1 / (1 + np.exp(-log_odds - slip))
    log_odds[-1500:] = rng.permutation(log_odds[-1500:])
    rows = pl.DataFrame({"day": np.datetime64(START) + day, "label": label, "score": score_of(log_odds + 1)})
    reference = pl.col("day") < START + timedelta(days=reference_days)
    alerts = cl.monitor(rows, time="day", threshold=0.5, reference=reference).collect()["alert"].is_not_null()
    return alerts[reference_days:-1].mean(), alerts[-1]


def uneven(runs):
    print(
        "| Days differ | Reference | Ordinary days that alert | A broken day alerts |\n|---|---:|---:|---:|"
    )
    for name, tails in (("Normally", 1000), ("With heavy tails (Student's t, 3 degrees)", 3)):
        for reference_days in (7, 14, 60):
            rng = np.random.default_rng(reference_days)
            outcomes = [uneven_days(rng, reference_days + 60, reference_days, tails) for _ in range(runs)]
            ordinary, broken = np.mean(outcomes, axis=0)
            print(f"| {name} | {reference_days} days | {ordinary:.1%} | {broken:.0%} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", cl.CutlineWarning)
    count = next((int(word) for word in sys.argv[1:] if word.isdecimal()), 200)
    parts = {"false": false_alerts, "drop": drops, "estimates": estimates, "uneven": uneven}
    for word in [word for word in sys.argv[1:] if word in parts] or parts:
        parts[word](count)
        print()
