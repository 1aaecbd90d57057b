import math
from fractions import Fraction as F
from itertools import product

import numpy as np
import polars as pl
import pytest
from reference import CELLS, random_table
from sklearn import metrics as sk

import cutline as cl
from cutline.metrics.threshold import THRESHOLD_METRICS

# At tp 6, fp 3, fn 2, tn 9 and the threshold 0.25; then the cells that leave the metric undefined when empty.
KNOWN = {
    "accuracy": (F(15, 20), "tp fp fn tn"),
    "precision": (F(6, 9), "tp fp"),
    "recall": (F(6, 8), "tp fn"),
    "f1": (F(12, 17), "tp fp fn"),
    "error_rate": (F(5, 20), "tp fp fn tn"),
    "specificity": (F(9, 12), "tn fp"),
    "npv": (F(9, 11), "tn fn"),
    "fpr": (F(3, 12), "tn fp"),
    "fnr": (F(2, 8), "tp fn"),
    "fdr": (F(3, 9), "tp fp"),
    "false_omission_rate": (F(2, 11), "tn fn"),
    "mcc": (48 / math.sqrt(9 * 8 * 12 * 11), "tp fp"),
    "kappa": ((F(15, 20) - F(204, 400)) / (1 - F(204, 400)), "tp fp fn"),
    "balanced_accuracy": (F(3, 4), "tp fn"),
    "youden": (F(1, 2), "tn fp"),
    "markedness": (F(6, 9) + F(9, 11) - 1, "tn fn"),
    "jaccard": (F(6, 11), "tp fp fn"),
    "g_mean": (F(3, 4), "tp fn"),
    "fowlkes_mallows": (math.sqrt(0.5), "tp fp"),
    "lr_plus": (3, "fp"),
    "lr_minus": (F(1, 3), "tn"),
    "odds_ratio": (9, "fn"),
    "prevalence": (F(8, 20), "tp fp fn tn"),
    "flagged": (9, ""),
    "flag_rate": (F(9, 20), "tp fp fn tn"),
    "lift": (F(5, 3), "tp fn"),
    "majority_accuracy": (F(12, 20), "tp fp fn tn"),
    "net_benefit": (F(5, 20), "tp fp fn tn"),
    "interventions_avoided": (F(3, 20), "tp fp fn tn"),
}
SCIKIT_LEARN = {
    "accuracy": sk.accuracy_score,
    "ppv": sk.precision_score,
    "sensitivity": sk.recall_score,
    "tnr": lambda *a, **k: sk.recall_score(*a, pos_label=0, **k),
    "npv": lambda *a, **k: sk.precision_score(*a, pos_label=0, **k),
    "F1": sk.f1_score,
    "f2": lambda *a, **k: sk.fbeta_score(*a, beta=2, **k),
    "f0.5": lambda *a, **k: sk.fbeta_score(*a, beta=0.5, **k),
    "error_rate": sk.zero_one_loss,
    "mcc": sk.matthews_corrcoef,
    "kappa": sk.cohen_kappa_score,
    "balanced_accuracy": sk.balanced_accuracy_score,
    "jaccard": sk.jaccard_score,
    "lr_plus": lambda *a, **k: sk.class_likelihood_ratios(*a, **k)[0],
    "lr_minus": lambda *a, **k: sk.class_likelihood_ratios(*a, **k)[1],
}
COUNTS = pl.DataFrame({"threshold": 0.25, "tp": 6, "fp": 3, "fn": 2, "tn": 9})
TABLE = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})


@pytest.mark.parametrize("name", THRESHOLD_METRICS.entries)
class TestEveryMetric:
    def test_has_its_known_value(self, name):
        assert COUNTS.select(getattr(cl.metrics, name)())[name].item() == pytest.approx(float(KNOWN[name][0]))

    def test_is_null_where_it_is_undefined(self, name):
        empty = KNOWN[name][1].split()
        value = COUNTS.with_columns(**dict.fromkeys(empty, 0)).select(getattr(cl.metrics, name)()).item()
        assert (value is None) == bool(empty)

    def test_does_not_overflow_on_narrow_counts(self, name):
        large = COUNTS.with_columns((pl.col(CELLS) * 477_000_000).cast(pl.UInt32))
        expected = float(KNOWN[name][0]) * (477_000_000 if name == "flagged" else 1)
        assert large.select(getattr(cl.metrics, name)()).item() == pytest.approx(expected)

    def test_stays_finite_and_within_its_range(self, name):
        every = pl.DataFrame(list(product([0, 1, 7], repeat=4)), schema=CELLS, orient="row")
        values = every.with_columns(threshold=0.25).select(getattr(cl.metrics, name)())[name].drop_nulls()
        assert values.is_finite().all()
        assert values.is_between(*THRESHOLD_METRICS.entries[name].range).all()

    def test_moves_in_its_direction_when_errors_are_mended(self, name):
        better = COUNTS.with_columns(tp=7, fn=1, tn=10, fp=2)
        before, after = (frame.select(getattr(cl.metrics, name)()).item() for frame in (COUNTS, better))
        assert (
            THRESHOLD_METRICS.entries[name].best == {1: "high", -1: "low", 0: None}[np.sign(after - before)]
        )


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize("seed", range(3))
def test_metrics_agree_with_scikit_learn(seed, weight):
    table = random_table(seed).drop("model")
    row = cl.matrix(table, threshold=0.4, metrics=list(SCIKIT_LEARN), weight=weight).collect()
    for name, reference in SCIKIT_LEARN.items():
        flagged = (table["score"] > 0.4).cast(pl.Int8)
        expected = reference(table["label"], flagged, sample_weight=weight and table[weight].to_numpy())
        assert row[name].item() == pytest.approx(expected), name


def test_f1_is_zero_where_positives_exist_and_none_is_found():
    assert cl.matrix(TABLE, threshold=0.95).collect().select("precision", "f1").row(0) == (None, 0)


def test_aliases_are_functions_too():
    assert COUNTS.select(cl.metrics.tpr(), cl.metrics.f2()).row(0, named=True) == {"tpr": 0.75, "f2": 30 / 41}


def test_own_expressions_serve_wherever_a_name_does():
    expressions = [
        (pl.col("tp") * 5 - pl.col("fp")).alias("profit"),
        "greatest(recall, f0.5) AS best, tp / fp",
        "mcc",
    ]
    result = cl.sweep(TABLE, thresholds=[0.3, 0.7], metrics=expressions).collect()
    assert result.columns[5:] == ["profit", "best", "tp / fp", "mcc"]
    assert result[:, 5:8].rows() == [(9, 1, 2), (5, pytest.approx(5 / 6), None)]


def test_decision_measures_are_null_for_a_model_whose_scores_are_no_probabilities():
    table = TABLE.with_columns(part=pl.Series([1, 2, 1, 2]), logit=pl.Series([0.9, 0.4, 0.6, -2]))
    result = cl.matrix(table, score=["score", "logit"], by="part", metrics="net_benefit").collect()
    assert result["net_benefit"].to_list() == [None, None, 0, 0]


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ("recal", 'Did you mean "recall"'),
        ("cost", "cost_fp="),
        ("f0", "above 0"),
        ("max(recall)", "one row"),
        ("tp + 'x'", "cannot be computed"),
        ("recall, tp AS recall", "Two metrics"),
        ("fp + 1 AS tp", "tp"),
    ],
)
def test_a_bad_metric_is_refused_before_any_row_is_read(metrics, message):
    with pytest.raises(cl.ArgumentError, match=message):
        cl.sweep(TABLE, metrics=metrics)


def test_own_expressions_are_computed_in_float64():
    table = pl.DataFrame({"label": 1, "score": [0.9] * 70_000})
    result = cl.matrix(
        table, metrics="tp * tp * tp * tp AS large, tp - 0.5 * fp AS half, power(tp, -1) AS small"
    )
    assert result.collect().row(0)[5:] == pytest.approx((70_000**4, 70_000, 1 / 70_000))


def test_a_curve_metric_with_a_parameter_is_pointed_to_summary():
    with pytest.raises(cl.ArgumentError, match="are in summary"):
        cl.matrix({"label": [0, 1], "score": [0.1, 0.9]}, metrics="precision_at_recall(0.5)")
