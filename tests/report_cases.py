"""Prediction tables for the report's tests, and ways to read a page without a browser."""

import base64
import gzip
import html
import json
import re
from functools import cache

import numpy as np
import polars as pl
import pytest

import cutline as cl

FIGURE = r"(-?[\d,]+(?:\.\d+)?(?:e[-+]\d+)?)"
AWKWARD = ["</script><b>", "a.b", 'it\'s "$x" \\', "模型 ü"]


def long_table(skills=None, rows=1500, segments=("north", "south", "west"), rate=0.3, seed=1):
    """Each model has a skill. All are weaker in the first segment."""
    rng = np.random.default_rng(seed)
    label = rng.random(rows) < rate
    place = rng.integers(0, len(segments), rows)
    cases = pl.DataFrame(
        {
            "id": np.arange(rows),
            "label": label.astype(np.int8),
            "region": pl.Series(segments).gather(place),
            "weight": rng.integers(1, 9, rows) / 4,
            "amount": rng.integers(1, 50, rows),
            "day": np.datetime64("2025-03-03") + rng.integers(0, 42, rows),
        }
    )
    return pl.concat(
        cases.with_columns(
            model=pl.lit(name),
            score=1 / (1 + np.exp(1.2 - rng.normal(size=rows) - label * skill * np.where(place, 1, 0.4))),
        )
        for name, skill in (skills or {"old": 1.2, "new": 2.4}).items()
    )


LOGIT = (pl.col("score") / (1 - pl.col("score"))).log()

# Each is a table and the report's options.
CASES = {
    "two models": lambda: (long_table(), {"by": "region", "id": "id"}),
    "one model": lambda: (long_table({"only": 2}).drop("model"), {}),
    "goal": lambda: (
        long_table(),
        {"by": "region", "id": "id", "cost_fn": "amount", "cost_fp": 3, "time": "day", "every": "1w"},
    ),
    "weights": lambda: (long_table(), {"by": "region", "weight": "weight", "threshold": 0.4, "rule": "ge"}),
    "units": lambda: (long_table(), {"by": "region", "unit": "amount", "id": "id", "threshold": 0.4}),
    "logits": lambda: (long_table().with_columns(score=LOGIT * 9), {"by": "region"}),
    "rare": lambda: (
        long_table(rows=6000, rate=0.02).with_columns((LOGIT * 2 - 12).exp().cast(pl.Float32)),
        {"by": "region"},
    ),
    "hard": lambda: (
        long_table().with_columns(guess=(pl.col("score") > 0.5).cast(pl.Int8)),
        {"predicted": "guess", "by": "region", "time": "day", "every": "1w", "id": "id"},
    ),
    "no positives": lambda: (long_table().with_columns(label=0), {"by": "region", "id": "id"}),
    "no negatives": lambda: (long_table().with_columns(label=1), {"by": "region", "id": "id"}),
    "wide": lambda: (long_table().pivot("model", values="score"), {"score": ["old", "new"], "by": "region"}),
    "eight models": lambda: (
        long_table({f"gradient_boosting_depth_{k}": 1 + k / 5 for k in range(8)}),
        {"by": "region", "id": "id", "maximize": "f1", "time": "day", "every": "1w"},
    ),
    "awkward names": lambda: (
        long_table(dict(zip(AWKWARD, (1, 2, 3, 1.5), strict=True)), segments=[*AWKWARD, None]).rename(
            {"region": "a.b"}
        ),
        {"by": "a.b", "title": AWKWARD[0], "baseline": AWKWARD[0], "id": "id"},
    ),
    "infinite and tied": lambda: (
        long_table().with_columns(
            score=pl.when(pl.col("id") < 9)
            .then(np.inf)
            .when(pl.col("id") < 20)
            .then(-np.inf)
            .otherwise(LOGIT.round())
        ),
        {"by": "region", "threshold": 0},
    ),
    "one score": lambda: (long_table().with_columns(score=0.25), {"by": "region", "id": "id"}),
    "one row": lambda: (long_table({"only": 2}, rows=1), {"by": "region", "time": "day"}),
    "10,000 segments": lambda: (
        long_table(rows=60_000).with_columns(
            region=pl.when(pl.col("id") < 40_000).then(pl.col("id") % 10_000).otherwise(pl.col("id") % 40)
        ),
        {"by": "region", "threshold": 0.4},
    ),
}

# A goal that the cheapest threshold would break.
BUDGET = {"by": "region", "id": "id", "cost_fn": 10, "cost_fp": 1, "require": "flag_rate <= 0.3"}


@cache
def report_of(case):
    table, options = CASES[case]()
    return cl.report(table, **options)


def topics(report):
    return dict(line.split(": ", 1) for line in report.decision.split("\n"))


def figures(pattern, text):
    """The numbers that stand where the pattern has `#`."""
    match = re.search(pattern.replace("#", FIGURE), text)
    assert match, text
    return [float(figure.replace(",", "")) for figure in match.groups()]


def near(*values):
    return pytest.approx(values, abs=5.1e-3 if max(values) > 1 else 5.1e-5)


def section(report, name):
    """A section's text, with a space for each run of tags."""
    match = re.search(f'<section id="{name}".*?</section>', report.html.replace("<wbr>", ""), re.DOTALL)
    return match and html.unescape(re.sub(r"(<[^>]*>|\s)+", " ", match[0]))


def saved(report, name):
    """What a table's "Save as CSV" gives."""
    packed = re.search('<script id="figures"[^>]*>([^<]*)', report.html)[1]
    tables = json.loads(gzip.decompress(base64.b64decode(packed)))["tables"]
    return pl.read_csv(tables[f"table-{name}"]["csv"].encode(), infer_schema_length=None)


def counted(rows, threshold, *, score="score", weight=None, rule="gt"):
    """The four cells, by direct comparison."""
    scores = rows[score].to_numpy()
    weights = rows[weight].to_numpy() if weight else np.ones(len(rows))
    flagged = scores > threshold if rule == "gt" else scores >= threshold
    label = rows["label"].to_numpy() == 1
    cells = {"tp": flagged & label, "fn": ~flagged & label, "fp": flagged & ~label, "tn": ~flagged & ~label}
    return {cell: float(weights[mask].sum()) for cell, mask in cells.items()}
