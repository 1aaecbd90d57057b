"""Seeded tables of many classes and many labels."""

import numpy as np
import polars as pl

PETS = ["cat", "dog", "eel", "ant"]  # Neither list is sorted.
TAGS = ["spam", "hate", "scam"]


def softmax(logits):
    raised = np.exp(logits - logits.max(axis=1, keepdims=True))
    return raised / raised.sum(axis=1, keepdims=True)


def draw(rng, rows, shares, skill=1.5):
    """Labels as numbers, and probabilities."""
    y = rng.choice(len(shares), rows, p=shares)
    return y, softmax(rng.normal(size=(rows, len(shares))) + skill * np.eye(len(shares))[y])


def with_keys(columns, rng):
    rows = len(next(iter(columns.values())))
    return pl.DataFrame(columns).with_columns(
        id=pl.int_range(rows),
        region=rng.choice(["east", "west"], rows),
        shop=rng.random(rows) < 0.5,
        weight=rng.uniform(0.2, 3, rows),
        amount=rng.integers(1, 50, rows),
        fold=pl.int_range(rows) % 3,
        customer=pl.int_range(rows) // 3,
        day=pl.date(2025, 1, 1) + pl.duration(days=pl.int_range(rows) % 70),
    )


def pets(rows=400, seed=0, models=None):
    """With models, a long table in which each later one is better."""
    rng = np.random.default_rng(seed)
    y = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
    cases = with_keys({"label": np.array(PETS)[y]}, rng)
    noise = rng.normal(size=(rows, 4))
    tables = []
    for number, name in enumerate(models or [None]):
        proba = softmax(noise + rng.normal(size=(rows, 4)) / 2 + (1.2 + number) * np.eye(4)[y])
        answers = {"guess": np.array(PETS)[proba.argmax(axis=1)], **dict(zip(PETS, proba.T, strict=True))}
        tables.append(cases.with_columns(**answers, **({"model": pl.lit(name)} if name else {})))
    return pl.concat(tables)


def posts(rows=400, seed=0, models=None):
    rng = np.random.default_rng(seed)
    y = rng.random((rows, 3)) < [0.4, 0.2, 0.3]
    cases = with_keys({f"y_{tag}": has_tag.astype(int) for tag, has_tag in zip(TAGS, y.T, strict=True)}, rng)
    tables = []
    for number, name in enumerate(models or [None]):
        scores = 1 / (1 + np.exp(-(rng.normal(size=y.shape) + (1 + number) * (2 * y - 1))))
        answers = {f"s_{tag}": values for tag, values in zip(TAGS, scores.T, strict=True)}
        tables.append(cases.with_columns(**answers, **({"model": pl.lit(name)} if name else {})))
    return pl.concat(tables)


MULTILABEL = {"classes": TAGS, "label": "y_{class}", "score": "s_{class}"}


def one(result):
    return result.collect().row(0, named=True)
