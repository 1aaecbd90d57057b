"""Every figure of `slices` for a model of many classes as a whole, against scikit-learn's metrics."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from class_cases import softmax
from scipy import stats
from sklearn import metrics as sk

import cutline as cl

CLASSES = ["cat", "dog", "ant"]
THRESHOLD = 0.3
LEVEL = 0.8
PRICES = {"cost_fn": 3, "cost_fp": 1}


class Cases(NamedTuple):
    truth: np.ndarray  # Cases × classes.
    flags: np.ndarray
    weight: np.ndarray

    def only(self, kept):
        return Cases(self.truth[kept], self.flags[kept], self.weight[kept])


class Reference(NamedTuple):
    flagging: str  # "top", "top two" or "threshold".
    formula: Callable  # Takes the truth, the flags and `sample_weight`.
    is_loss: bool = False
    is_share: bool = False  # Of the cases.

    def __call__(self, cases):
        return self.formula(cases.truth, cases.flags, sample_weight=cases.weight)


def of_labels(formula):
    return lambda truth, flags, **weights: formula(truth.argmax(axis=1), flags.argmax(axis=1), **weights)


def share_flagged(truth, flags, sample_weight):
    return np.average((truth & flags).any(axis=1), weights=sample_weight)


def cost(truth, flags, sample_weight):
    costs = PRICES["cost_fn"] * (truth & ~flags) + PRICES["cost_fp"] * (flags & ~truth)
    return sample_weight @ costs.sum(axis=1)


ACCURACY = Reference("top", sk.accuracy_score, is_share=True)
MCC = Reference("top", of_labels(sk.matthews_corrcoef))
MACRO_F1 = partial(sk.f1_score, average="macro")
# Each search has several metrics, since they must each find their own matrices among those of the others.
SEARCHES = {
    "top class": {
        "macro_f1": Reference("top", MACRO_F1),
        "accuracy": ACCURACY,
        "error_rate": Reference("top", sk.zero_one_loss, is_loss=True, is_share=True),
        "top2_accuracy": Reference("top two", share_flagged, is_share=True),
        "mcc": MCC,
        "weighted_precision": Reference("top", partial(sk.precision_score, average="weighted")),
        "micro_cost": Reference("top", cost, is_loss=True),
    },
    "threshold": {
        "mcc": MCC,
        "macro_f1": Reference("threshold", MACRO_F1),
        "accuracy": ACCURACY,
        "micro_f1": Reference("threshold", partial(sk.f1_score, average="micro")),
    },
    "multilabel": {
        "hamming_loss": Reference("threshold", sk.hamming_loss, is_loss=True),
        "subset_accuracy": Reference("threshold", sk.accuracy_score, is_share=True),
        "macro_f1": Reference("threshold", MACRO_F1),
    },
}
FIGURES = [
    (kind, name, is_weighted)
    for kind, references in SEARCHES.items()
    for name in references
    for is_weighted in (False, True)
]
SHARES = [figure for figure in FIGURES if SEARCHES[figure[0]][figure[1]].is_share]
OTHERS = [figure for figure in FIGURES if figure not in SHARES]


def units_with_a_bucket_each(count):
    """Units are hashed into 64 buckets. If no two share one, a test by bucket is exactly one by unit."""
    units = pl.DataFrame({"unit": range(1000)})
    bucket = pl.col("unit").cast(pl.String).hash(seed=0) % 64
    return units.filter(bucket.is_first_distinct())["unit"].head(count).to_numpy()


@cache
def table(kind):
    """The model is weak on device 0, and strong on device 3. Its skill also varies from unit to unit."""
    rng = np.random.default_rng(0)
    size = 4000
    device = rng.integers(0, 4, size)
    # Device 0 has only half of the units, so that its degrees of freedom are not those of the rest.
    unit = np.where(device == 0, rng.integers(0, 24, size), rng.integers(0, 48, size))
    skill = np.array([0.5, 1.5, 1.5, 2.2])[device] + rng.normal(0, 0.2, 48)[unit] * (device == 0)
    noise = rng.normal(size=(size, len(CLASSES)))
    if kind == "multilabel":
        truth = rng.random(noise.shape) < [0.4, 0.2, 0.3]
        scores = stats.logistic.cdf(noise + skill[:, np.newaxis] * (2 * truth - 1))
    else:
        truth = np.eye(len(CLASSES), dtype=bool)[rng.choice(len(CLASSES), size, p=[0.55, 0.3, 0.15])]
        scores = softmax(noise + skill[:, np.newaxis] * truth)
    return pl.DataFrame(
        {
            "device": device,
            "unit": units_with_a_bucket_each(48)[unit],
            "weight": rng.uniform(0.1, 3, size) * np.where(device == 0, 4, 1),
            "label": np.array(CLASSES)[truth.argmax(axis=1)],
            **{f"y_{name}": column for name, column in zip(CLASSES, truth.T, strict=True)},
            **{f"s_{name}": column for name, column in zip(CLASSES, scores.T, strict=True)},
        }
    )


@cache
def search(kind, is_weighted, unit=None):
    options = {"classes": CLASSES, "score": "s_{class}", "weight": "weight" if is_weighted else None}
    options |= PRICES if kind == "top class" else {"threshold": THRESHOLD}
    if kind == "multilabel":
        options["label"] = "y_{class}"
    metrics = list(SEARCHES[kind])
    return cl.slices(
        table(kind), over="device", metrics=metrics, interval=LEVEL, unit=unit, **options
    ).collect()


def weak_slice(kind, name, is_weighted, unit=None):
    """The result's row, the metric's reference, all the cases, and which of them are in the slice."""
    row = search(kind, is_weighted, unit).row(by_predicate=pl.col("metric") == name, named=True)
    reference = SEARCHES[kind][name]
    rows = table(kind)
    scores = rows.select("^s_.*$").to_numpy()
    flags = {
        "top": scores == scores.max(axis=1, keepdims=True),
        "top two": scores > scores.min(axis=1, keepdims=True),
        "threshold": scores > THRESHOLD,
    }
    weight = rows["weight"].to_numpy() if is_weighted else np.ones(len(rows))
    cases = Cases(rows.select("^y_.*$").to_numpy(), flags[reference.flagging], weight)
    return row, reference, cases, rows["device"].to_numpy() == 0


def are_wrong(cases, reference):
    if reference.flagging == "top two":
        return ~(cases.truth & cases.flags).any(axis=1)
    return (cases.truth != cases.flags).any(axis=1)


def influences(reference, cases):
    """How fast the metric rises with each case's weight, where the total weight stays the same."""
    kinds, kind_of_case = np.unique(np.hstack([cases.truth, cases.flags]), axis=0, return_inverse=True)
    truth, flags = np.hsplit(kinds, 2)
    weight = np.bincount(kind_of_case, cases.weight)
    value = reference(Cases(truth, flags, weight))
    step = 1e-7 * weight.sum()
    slopes = []
    for nudge in step * np.eye(len(kinds)):
        nudged = (weight + nudge) / (1 + step / weight.sum())
        slopes.append((reference(Cases(truth, flags, nudged)) - value) / step)
    return np.array(slopes)[kind_of_case]


def mean_and_variance(values, weight, unit):
    """A weighted mean, and its cluster-robust variance."""
    mean = np.average(values, weights=weight)
    _, unit_numbers = np.unique(unit, return_inverse=True)
    residuals = np.bincount(unit_numbers, weight * (values - mean))
    return mean, np.square(residuals).sum() * len(residuals) / (len(residuals) - 1) / weight.sum() ** 2


def effective_size(weight):
    return weight.sum() ** 2 / np.square(weight).sum()


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("kind", SEARCHES)
@pytest.mark.many
def test_only_the_worse_slice_is_found_whichever_way_a_metric_points(kind, is_weighted):
    slices = search(kind, is_weighted)
    size = table(kind).filter(device=0).height
    assert sorted(slices["metric", "slice", "rows"].rows()) == [
        (name, "device = 0", size) for name in sorted(SEARCHES[kind])
    ]


@pytest.mark.parametrize(("kind", "name", "is_weighted"), FIGURES)
@pytest.mark.many
def test_the_value_and_that_of_the_rest_are_scikit_learns(kind, name, is_weighted):
    row, reference, cases, inside = weak_slice(kind, name, is_weighted)
    rest = cases.only(~inside)
    at_same_size = rest._replace(weight=rest.weight * cases.weight[inside].sum() / rest.weight.sum())
    assert row[name] == pytest.approx(reference(cases.only(inside)))
    assert row[f"{name}_rest"] == pytest.approx(reference(at_same_size))


@pytest.mark.parametrize(("kind", "name", "is_weighted"), FIGURES)
def test_putting_the_added_errors_right_closes_the_gap(kind, name, is_weighted):
    row, reference, cases, inside = weak_slice(kind, name, is_weighted)
    cases = cases.only(inside)
    # An average at a threshold counts each wrong flag. Otherwise a wrong case is one error.
    errors = are_wrong(cases, reference)
    if reference.flagging == "threshold" and not reference.is_share:
        errors = (cases.truth != cases.flags).sum(axis=1)
    share = row["added_errors"] / (cases.weight @ errors)
    partly_right = Cases(
        np.vstack([cases.truth, cases.truth]),
        np.vstack([cases.flags, cases.truth]),
        np.concatenate([(1 - share) * cases.weight, share * cases.weight]),
    )
    assert 0 < share < 1
    assert reference(partly_right) == pytest.approx(row[f"{name}_rest"])


@pytest.mark.parametrize(("kind", "name", "is_weighted"), SHARES)
def test_a_share_of_the_cases_has_wilsons_interval_and_nearly_fishers_test(kind, name, is_weighted):
    row, reference, cases, inside = weak_slice(kind, name, is_weighted)
    is_wrong = are_wrong(cases, reference)
    counts = []  # Wrong and right cases on each side. Weighted ones count as their effective number.
    for side in (inside, ~inside):
        size = round(effective_size(cases.weight[side]))
        wrong = round(size * np.average(is_wrong[side], weights=cases.weight[side]))
        counts.append([wrong, size - wrong])
    successes = counts[0][0] if reference.is_loss else counts[0][1]
    wilson = stats.binomtest(successes, sum(counts[0])).proportion_ci(LEVEL, "wilson")
    ends = (row[f"{name}_low"], row[f"{name}_high"])
    assert ends == pytest.approx(tuple(wilson), abs=0.002 if is_weighted else 1e-9)
    fishers_z = stats.norm.isf(stats.fisher_exact(counts, "greater").pvalue)
    assert stats.norm.isf(row["p_value"]) == pytest.approx(fishers_z, rel=0.03)


@pytest.mark.many
@pytest.mark.parametrize(("kind", "name", "is_weighted"), OTHERS)
def test_any_other_interval_is_near_that_of_the_delta_method(kind, name, is_weighted):
    row, reference, cases, inside = weak_slice(kind, name, is_weighted)
    cases = cases.only(inside)
    half_width = stats.norm.ppf((1 + LEVEL) / 2) * np.linalg.norm(cases.weight * influences(reference, cases))
    low = row[f"{name}_low"]
    high = row[f"{name}_high"]
    # The spread is estimated from 64 buckets of cases, and so is itself off by a tenth or so.
    assert (high - low) / 2 == pytest.approx(half_width, rel=0.25)
    assert (high + low) / 2 == pytest.approx(row[name], abs=0.15 * half_width)


@pytest.mark.many
@pytest.mark.parametrize(("kind", "name", "is_weighted"), OTHERS)
def test_any_other_p_value_is_a_t_test_of_the_cases_influence(kind, name, is_weighted):
    row, reference, cases, inside = weak_slice(kind, name, is_weighted, "unit")
    unit = table(kind)["unit"].to_numpy()
    harm = influences(reference, cases)
    if not reference.is_loss:
        harm = -harm
    _, variance_of_all = mean_and_variance(harm, cases.weight, unit)
    means = []
    variances = []
    for side in (inside, ~inside):
        mean, variance = mean_and_variance(harm[side], cases.weight[side], unit[side])
        least = variance_of_all * effective_size(cases.weight) / effective_size(cases.weight[side])
        means.append(mean)
        variances.append(max(variance, least))
    t = (means[0] - means[1]) / np.sqrt(sum(variances))
    degrees_of_freedom = len(set(unit[inside])) - 1
    assert row["p_value"] == pytest.approx(stats.t.sf(t, degrees_of_freedom), rel=0.01, abs=0)


def test_copies_of_a_unit_are_no_further_evidence():
    rows = table("top class").head(1200).with_row_index("case")
    options = {"classes": CLASSES, "score": "s_{class}", "over": "device", "metrics": "accuracy, macro_f1"}
    once = cl.slices(rows, **options).sort("metric").collect()
    copied = cl.slices(pl.concat([rows] * 9), unit="case", **options).sort("metric").collect()
    for name in ("accuracy", "macro_f1"):
        width = pl.col(f"{name}_high") - pl.col(f"{name}_low")
        assert copied.select(width).item(0, 0) == pytest.approx(once.select(width).item(0, 0), rel=0.3)
    # The test by unit is cautious where the gap is large. Taken for cases, the copies would triple z.
    ratios = stats.norm.isf(copied["p_value"]) / stats.norm.isf(once["p_value"])
    assert 0.5 < ratios.min() <= ratios.max() < 1.2
