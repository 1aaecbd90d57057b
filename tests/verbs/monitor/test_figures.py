"""The figures of `monitor`, against scikit-learn, SciPy and the other verbs; and its references."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from class_cases import PETS, pets
from monitor_cases import FIRST_WEEK, MONDAYS, counted, drawn, weekly
from polars.testing import assert_frame_equal
from scipy.stats import binomtest, ks_2samp
from sklearn import metrics as sk
from sklearn.isotonic import IsotonicRegression

import cutline as cl

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")

ROWS = drawn()
WEEK = pl.col("day").dt.truncate("1w")
TEST_SET = ROWS.filter(pl.col("day") < MONDAYS[1]).drop("day")
BY_HAND = {
    "precision": lambda y, s, w: sk.precision_score(y, s > 0.5, sample_weight=w),
    "mcc": lambda y, s, w: sk.matthews_corrcoef(y, s > 0.5, sample_weight=w),
    "roc_auc": lambda y, s, w: sk.roc_auc_score(y, s, sample_weight=w),
    "average_precision": lambda y, s, w: sk.average_precision_score(y, s, sample_weight=w),
    "log_loss": lambda y, s, w: sk.log_loss(y, s, sample_weight=w),
}


def arrays(rows):
    return [rows[name].to_numpy() for name in ("label", "score", "weight")]


def estimated(reference, period, metric):
    """Each row comes twice, as either class, weighted by its chance of being that."""
    label, score, weight = arrays(reference.drop_nulls("label"))
    fitted = IsotonicRegression(out_of_bounds="clip").fit(score, label, sample_weight=weight)
    _, score, weight = arrays(period)
    chance = fitted.predict(score)
    weights = np.concatenate([weight * (1 - chance), weight * chance])
    return metric(
        np.repeat([0, 1], len(score))[weights > 0], np.tile(score, 2)[weights > 0], weights[weights > 0]
    )


def test_every_figure_equals_scikit_learns_in_each_model_segment_and_week():
    result = weekly(ROWS, by="shop", weight="weight", metrics=list(BY_HAND))
    assert result.select("model", "shop", "day").rows() == [
        (model, shop, day) for model in ("new", "old") for shop in (1, 2) for day in MONDAYS[:3]
    ]
    for row in result.iter_rows(named=True):
        series = ROWS.filter(model=row["model"], shop=row["shop"])
        then = series.filter(MONDAYS[0] == WEEK)
        now = series.filter(row["day"] == WEEK)
        _, score, weight = arrays(now)
        assert (row["rows"], row["unlabelled"]) == (len(now), now["label"].null_count() / len(now))
        assert row["flag_rate"] == pytest.approx(np.average(score > 0.5, weights=weight))
        assert row["mean_score"] == pytest.approx(np.average(score, weights=weight))
        for name, metric in BY_HAND.items():
            measured = metric(*arrays(now.drop_nulls())) if now["label"].count() else None
            assert row[name] == pytest.approx(measured)
            assert row[f"reference_{name}"] == pytest.approx(metric(*arrays(then.drop_nulls())))
            assert row[f"estimated_{name}"] == pytest.approx(estimated(then, now, metric))


@pytest.mark.parametrize(
    "score", ["score", "ln(score / (1 - score))", "round(score * 20)", "0.5 + score / 9000"]
)
@pytest.mark.parametrize("is_large", [False, True])
def test_drift_equals_scipys_on_any_scale_of_scores(score, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr("cutline.evaluation.fine_counts.EVERY_SCORE_ROWS", 0)
    rows = ROWS.select("day", "label", score=pl.sql_expr(score))
    then = rows.filter(MONDAYS[0] == WEEK)["score"]
    now = rows.filter(MONDAYS[2] == WEEK)["score"]
    edges = np.unique(np.quantile(then, np.arange(1, 10) / 10, method="inverted_cdf"))
    p = np.bincount(np.searchsorted(edges, now)) / len(now)
    q = np.bincount(np.searchsorted(edges, then)) / len(then)
    row = weekly(rows).row(2, named=True)
    near = 0.01 if is_large else 1e-9
    assert row["psi"] == pytest.approx(((p - q) * np.log(p / q)).sum(), abs=2 * near)
    assert row["score_shift"] == pytest.approx(ks_2samp(now, then).statistic, abs=near)
    assert row["mean_score"] == pytest.approx(now.mean())


def test_an_empty_bin_counts_as_half_a_row():
    result = weekly(counted({0.2: (50,), 0.8: (0, 50)}, {0.8: (0, 0, 10), 0.9: (0, 0, 10)}))
    shares = [(0.5 / 20, 0.5), (0.5, 0.5), (0.5, 0.5 / 100)]
    assert result["psi"].to_list() == pytest.approx([0, sum((p - q) * math.log(p / q) for p, q in shares)])


@pytest.mark.parametrize("rule", ["gt", "ge"])
def test_a_score_on_the_threshold_goes_by_the_rule_in_its_own_precision(rule):
    rows = counted({0.7: (1, 2), 0.9: (1, 0)}).cast({"score": pl.Float32})
    assert weekly(rows, threshold=0.7, rule=rule)["flag_rate"].item() == (0.25 if rule == "gt" else 1)


def test_measured_values_and_intervals_are_those_of_summary():
    shared = {"weight": "weight", "metrics": "recall, f1, roc_auc, brier", "interval": 0.9, "threshold": 0.4}
    expected = cl.summary(ROWS, time="day", every="1w", missing="drop", **shared).collect()
    result = weekly(ROWS, **shared)
    names = [name for name in expected.columns if name in result.columns]
    assert len(names) > 13
    assert_frame_equal(result[names], expected[names])
    assert result["reference_recall_low"][2] == result["recall_low"][0]
    row = weekly(ROWS, interval=0.9).row(2, named=True)
    ends = binomtest(round(row["flag_rate"] * row["rows"]), row["rows"]).proportion_ci(0.9, "wilson")
    assert (row["flag_rate_low"], row["flag_rate_high"]) == pytest.approx(ends)


def test_a_large_table_takes_its_curves_from_the_bins_and_comes_close(monkeypatch):
    exact = weekly(ROWS, interval=0.95)
    monkeypatch.setattr("cutline.evaluation.fine_counts.EVERY_SCORE_ROWS", 0)
    assert_frame_equal(weekly(ROWS)["roc_auc", "reference_roc_auc"], exact["roc_auc", "reference_roc_auc"])
    monkeypatch.setattr("cutline.verbs.monitor.table.SORTED_ROWS", 0)
    monkeypatch.setattr("cutline.verbs.monitor.table._CELLS_AT_ONCE", 100)
    binned = weekly(ROWS, interval=0.95)
    assert_frame_equal(binned.select("^recall.*$", "rows"), exact.select("^recall.*$", "rows"))
    assert_frame_equal(binned.select("roc_auc"), exact.select("roc_auc"), abs_tol=0.002)
    assert_frame_equal(binned.select("^roc_auc_.*$"), exact.select("^roc_auc_.*$"), abs_tol=0.02)


def test_many_groups_get_fewer_bins_and_come_close(monkeypatch):
    rows = drawn(9000)
    exact = weekly(rows, threshold=0.51234)
    monkeypatch.setattr("cutline.evaluation.fine_counts.EVERY_SCORE_ROWS", 0)
    monkeypatch.setattr("cutline.verbs.monitor.counting._ALL_BINS", 0)
    binned = weekly(rows, threshold=0.51234)
    assert_frame_equal(binned["flag_rate", "recall"], exact["flag_rate", "recall"])
    assert_frame_equal(binned.drop("alert"), exact.drop("alert"), abs_tol=0.005)


def test_an_estimates_interval_allows_for_the_noise_of_both_sides():
    def width(reference, period):
        rows = counted(
            {0.2: (8 * reference, 2 * reference), 0.8: (5 * reference,) * 2}, {0.8: (0, 0, period)}
        )
        row = weekly(rows, interval=0.95).row(1, named=True)
        return row["estimated_precision_high"] - row["estimated_precision_low"]

    for reference, period in ((40, 4000), (400, 400), (40, 400)):
        error = math.sqrt(0.25 / (10 * reference) + 0.25 / period)
        assert width(reference, period) == pytest.approx(2 * 1.96 * error, rel=0.02)


def test_an_estimate_at_the_end_of_its_range_has_both_ends():
    row = weekly(counted({0.2: (50,), 0.8: (0, 50)}, {0.8: (0, 0, 50)}), interval=0.95).row(1, named=True)
    assert 0.9 < row["estimated_precision_low"] < row["estimated_precision_high"] == 1


def test_a_totals_reference_is_for_as_many_rows_and_its_alert_is_per_row():
    rows = counted(
        {0.2: (900, 100), 0.8: (100, 900)}, {0.2: (90, 10), 0.8: (10, 90)}, {0.2: (50, 50), 0.8: (10, 90)}
    )
    result = weekly(rows, cost_fn=5, cost_fp=1, metrics="cost")
    assert result["reference_cost"].to_list() == pytest.approx([600, 60, 60])
    assert result["cost"].to_list() == [600, 60, 260]
    assert result["alert"][1] is None
    assert result["alert"][2].startswith("cost per row rose from 0.3000 to 1.3000")


def test_totals_are_each_periods_figures_over_all_segments():
    result = weekly(ROWS, by="shop", totals=True, interval=0.9)
    # The alerts may differ, because a table with more rows has stricter tests.
    totals = result.filter(total_over="shop").drop("shop", "total_over", "^alert.*$")
    assert_frame_equal(totals, weekly(ROWS, interval=0.9).drop("^alert.*$"))


def test_each_segment_can_have_its_own_threshold():
    result = weekly(ROWS, threshold=pl.DataFrame({"shop": [1, 2], "threshold": [0.3, 0.61234]}))
    for shop, threshold in ((1, 0.3), (2, 0.61234)):
        alone = weekly(ROWS, where=f"shop = {shop}", threshold=threshold)
        assert_frame_equal(result.filter(shop=shop).drop("shop"), alone)


def test_pieces_on_a_cluster_add_up(tmp_path):
    for (shop,), rows in ROWS.group_by("shop"):
        rows.write_parquet(tmp_path / f"{shop}.parquet")
    with ThreadPoolExecutor(2) as executor:
        assert_frame_equal(weekly(tmp_path, cluster=executor, weight="weight"), weekly(ROWS, weight="weight"))


def test_recalibration_applies_to_unlabelled_rows_and_to_the_reference():
    saved = cl.recalibrate(TEST_SET, missing="drop").collect()
    mapped = ROWS.with_columns(score=cl.recalibrated(saved))
    assert_frame_equal(weekly(ROWS, recalibration=saved), weekly(mapped))
    assert_frame_equal(weekly(ROWS, recalibration=saved, reference=TEST_SET), weekly(mapped))
    with pytest.raises(cl.ArgumentError, match="applies to the source, and not"):
        weekly(ROWS, recalibration=saved, reference=cl.count(TEST_SET).collect())


def test_many_classes_are_followed_by_their_top_class():
    rows = pets(400).with_columns(day=pl.Series(MONDAYS[:2] * 200))
    rows = rows.with_columns(label=pl.when(pl.col("day") == MONDAYS[0]).then("label"))
    top = pl.concat_list(PETS).list.arg_max().replace_strict(dict(enumerate(PETS)))
    expected = weekly(rows.with_columns(label=top == pl.col("label"), score=pl.max_horizontal(PETS)))
    many = {"classes": PETS, "top_class": True}
    assert_frame_equal(weekly(rows, **many), expected)
    assert_frame_equal(weekly(rows.drop("label"), reference=rows.drop_nulls("label"), **many)[1], expected[1])
    counts = cl.count(rows, time="day", **many).collect()
    assert_frame_equal(weekly(counts)["rows", "flag_rate", "recall"], expected["rows", "flag_rate", "recall"])


# The reference


@pytest.mark.parametrize("form", ["frame", "csv", "Predictions", "expression"])
def test_another_source_is_the_same_reference_as_a_condition(form, tmp_path):
    TEST_SET.write_csv(tmp_path / "test.csv")
    reference = {
        "frame": TEST_SET,
        "csv": str(tmp_path / "test.csv"),
        "Predictions": cl.Predictions(TEST_SET.rename({"score": "p"}), score="p", where="id > 99"),
        "expression": pl.col("day") < MONDAYS[1],
    }[form]
    shared = {"by": "shop", "bands": "weight=quantiles:2", "where": "id > 99"}
    assert_frame_equal(weekly(ROWS, reference=reference, **shared), weekly(ROWS, **shared))


def test_a_filter_on_the_time_leaves_another_source_whole():
    result = weekly(ROWS, reference=ROWS.filter(pl.col("day") < MONDAYS[1]), where="day >= '2025-01-20'")
    assert_frame_equal(result, weekly(ROWS, latest=1))


def test_only_the_reference_need_have_the_label_column(cli):
    TEST_SET.select("model", "score", truth=pl.col("label").replace_strict({0: "ok", 1: "bad"})).write_csv(
        "t.csv"
    )
    ROWS.drop("label").write_csv("rows.csv")
    flags = "--time day --every 1w --reference t.csv --positive bad --format json"
    periods = cli(f"monitor rows.csv {flags} --label truth").rows
    assert [row["estimated_recall"] for row in periods] == pytest.approx(weekly(ROWS)["estimated_recall"])
    assert 'Did you mean "truth"' in cli(f"monitor rows.csv {flags} --label truht").err


def test_a_sampled_test_set_is_weighted_to_its_true_prevalence():
    test_set = counted({0.2: (40, 10), 0.8: (10, 40)})
    reference = cl.count(test_set, prevalence=0.2).collect()
    assert weekly(counted({0.8: (0, 0, 5)}), reference=reference)[
        "estimated_precision"
    ].item() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("first", "warning"),
    [((0, 0, 9), "has no labels"), ((9,), "has only one class"), ((0, 9), "only one class")],
)
def test_a_reference_without_both_classes_gives_drift_and_no_estimates(first, warning):
    with pytest.warns(cl.CutlineWarning, match=warning):
        result = weekly(counted({0.2: first}, {0.8: (3, 3)}), interval=0.95)
    assert result["score_shift", "precision"].row(1) == (1, 0.5)
    assert result.select("^estimated_.*$").count().sum_horizontal().item() == 0


def test_a_reference_of_a_few_rows_raises_no_alert_on_its_estimates():
    with pytest.warns(cl.CutlineWarning, match="under 10 rows of a class"):
        result = weekly(ROWS.drop("model"), reference={"label": [0, 1], "score": [0.2, 0.8]})
    assert (result["estimated_precision"].count(), result["alert"].count()) == (3, 0)


def test_reference_counts_of_another_score_column_are_warned_of():
    with pytest.warns(cl.CutlineWarning, match='scores "p", and the source "score"'):
        weekly(ROWS, reference=cl.count(TEST_SET.rename({"score": "p"}), score="p").collect())


def test_a_segment_that_the_reference_lacks_is_not_compared():
    with pytest.warns(cl.CutlineWarning, match=r"no rows for \(new, shop=2\), \(old, shop=2\)"):
        result = weekly(ROWS, by="shop", reference=TEST_SET.filter(shop=1), interval=0.9)
    new = result.filter(shop=2)
    assert new.select("psi", "^(estimated|reference)_.*$").count().sum_horizontal().item() == 0
    assert set(new["alert"]) == {"the reference has no such rows, so nothing is compared"}
    assert_frame_equal(new["flag_rate", "recall"], weekly(ROWS, where="shop = 2")["flag_rate", "recall"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": None}, "needs `reference="),
        ({"time": None, "every": None}, "needs `time="),
        ({"reference": "day < '2020-01-01'"}, "The reference is empty"),
        ({"reference": FIRST_WEEK, "where": "day > '2025-01-20'"}, "among those that `where=` keeps"),
        ({"reference": "tests/set"}, "no file or folder"),
        ({"reference": "absent.parquet"}, "absent.parquet"),
        ({"reference": TEST_SET.drop("shop"), "by": "shop"}, 'has no "shop"'),
        ({"reference": TEST_SET.drop("model")}, "have the models new, old"),
        ({"reference": TEST_SET.with_columns(model=pl.lit("x"))}, "none of these rows' groups"),
        ({"label": "lable"}, 'Did you mean "label"'),
        ({"prevalence": 0.1}, "cannot apply `prevalence="),
        ({"unit": "id"}, "cannot allow for `unit="),
        ({"cost_fn": "weight", "metrics": "cost"}, "costs that are columns"),
        ({"metrics": "recall AS psi"}, "Choose another name"),
        ({"threshold": pl.DataFrame({"review_threshold": [0.2], "threshold": [0.5]})}, "review"),
        ({"score": "score / max(score)"}, "depends on all rows"),
        ({"latest": 0}, "1 or more"),
        ({"tolerance": 5}, "such as 0.05"),
        ({"tolerance": "f1=0.1"}, "not watched"),
        ({"require": "alert LIKE '%recall%'"}, "Test alert with IS NULL"),
        ({"require": "f1 > 0"}, "not a figure of the result"),
        ({"score": "CASE WHEN id > 0 THEN score END"}, "1 row has no score"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_cause(options, message):
    with pytest.raises(cl.CutlineError, match=message):
        weekly(ROWS, **options)
