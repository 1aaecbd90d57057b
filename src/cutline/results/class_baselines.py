"""What a model of many classes has to beat."""

import polars as pl

from cutline.columns import CLASS


def baselines_of(classes: pl.DataFrame, *, multilabel: bool) -> tuple[str, dict[str, float]]:
    """A metric's name, and its value for ways to answer without a model. The table is one group's counts."""
    positives, negatives = classes["tp"] + classes["fn"], classes["fp"] + classes["tn"]
    total = float((positives + negatives)[0])
    if multilabel:
        errors = float(positives.zip_with(positives < negatives, negatives).sum())
        return "hamming_loss", {"always giving each label's commoner answer": errors / total / len(classes)}
    largest = positives.arg_max() or 0
    return "accuracy", {
        "a guess at random": 1 / len(classes),
        f"always answering “{classes[CLASS][largest]}”": positives[largest] / total,
    }
