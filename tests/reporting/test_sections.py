"""What the page's sections hold, read without a browser."""

import re
from importlib.resources import files

import numpy as np
import polars as pl
import pytest
from class_cases import PETS, pets
from fairlearn import metrics as fairlearn
from report_cases import BUDGET, counted, figures, long_table, near, report_of, saved, section, topics
from scipy.stats import binomtest
from sklearn import metrics as sk

import cutline as cl


def rows_of(tp, fn, fp, tn, **columns):
    """A table with these counts at 0.5."""
    sizes = tp, fn, fp, tn
    return pl.DataFrame(
        {"label": np.repeat([1, 1, 0, 0], sizes), "score": np.repeat([0.9, 0.1, 0.9, 0.1], sizes)}
    ).with_columns(**{name: pl.lit(value) for name, value in columns.items()})


def recalls(table, threshold):
    caught = (pl.col("score") > threshold).mean().alias("recall")
    return table.filter(label=1).group_by("model", "region").agg(caught)


def test_three_hundred_segments_and_every_failed_check_fit_in_3_mb():
    skills = {"a": 1, "b": 1.5, "c": 2, "leader": 2.5}
    table = long_table(skills, 30_000, [f"shop {k}" for k in range(300)])
    report = cl.report(table, by="region", threshold=0.5, cost_fn=10, cost_fp=1, check="recall >= 0.85")
    expected = recalls(table, 0.5)
    checks = saved(report, "checks")
    leaders = expected.filter(model="leader")
    failing = expected.filter(pl.col("recall") < 0.85)
    assert len(report.html.encode()) < 3e6
    assert dict(saved(report, "segments")["region", "recall"].rows()) == pytest.approx(
        dict(leaders["region", "recall"].rows())
    )
    assert figures(
        "The list has the # worst and largest segments, and leaves out #", section(report, "explorer")
    ) == [50, 250]

    assert checks["status"].to_list() == ["failed"] * len(failing) + ["passed"] * (1200 - len(failing))
    first = checks.head(len(failing.filter(model="leader")))
    assert set(first["model", "segment"].rows()) == {
        ("leader", f"region={name}") for name in failing.filter(model="leader")["region"]
    }
    assert figures("The leader fails # of its #", report.decision) == [len(first), 300]
    assert f"checks, all models {len(failing):,} failed of 1,200" in section(report, "decision")


def test_past_5000_segments_the_table_says_how_many_it_leaves_out():
    report = report_of("10,000 segments")
    assert "of 10,000; 5,000 are left out" in section(report, "segments")
    assert saved(report, "segments")["region"].n_unique() == 5000
    assert len(report.html.encode()) < 3e6


@pytest.mark.filterwarnings("ignore:The comparison is unpaired")
def test_a_check_shows_both_sides_with_the_digits_that_tell_them_apart():
    table = pl.concat([rows_of(22_499, 2_501, 10, 90, model="new"), rows_of(75, 25, 25, 75, model="old")])
    expected = {
        "recall >= 0.9": "0.89996 against 0.9",
        "recall >= baseline_recall + 0.2": "0.9000 against 0.9500",
        "specificity > 0.95 OR fp < 5": "0.9000 against 0.95; 10 against 5",
        "fp IN (1, 2)": "fp 10",
    }
    report = cl.report(table, check=list(expected), baseline="old", candidate="new")
    assert dict(saved(report, "checks").filter(status="failed")["condition", "found"].rows()) == expected
    assert "recall >= 0.9 0.89996 against 0.9" in section(report, "checks")


@pytest.mark.filterwarnings("ignore:Where `groups` is 1")
def test_a_gap_that_fails_for_want_of_a_second_segment_says_so():
    table = long_table(rows=300).filter((pl.col("model") == "new") | (pl.col("region") == "north"))
    with pytest.warns(cl.CutlineWarning, match="There are no rows for"):
        report = cl.report(table, by="region", check="equal_opportunity_difference < 1")
    assert saved(report, "checks").filter(status="failed")["model", "found"].rows() == [
        ("old", "one segment, so no gap")
    ]


@pytest.mark.filterwarnings("ignore:Intervals for")
def test_from_counts_the_page_names_the_figures_with_no_interval_and_the_bounds_that_fail_a_check():
    # 60 positives and 20 negatives share the upper bin, and 40 and 80 the lower one.
    report = cl.report(cl.count(rows_of(60, 40, 20, 80), thresholds=[0.5]).collect(), check="roc_auc > 0.6")
    assert "failed roc_auc > 0.6 0.7000 against 0.6; roc_auc is between 0.4800 and 0.9200" in section(
        report, "checks"
    )
    models = saved(report, "over-all-thresholds")
    assert models.filter(pl.col("value_low").is_null())["metric"].to_list() == [
        "average_precision",
        "brier",
        "log_loss",
    ]
    assert "Stored counts give no interval for average precision, brier, log loss." in section(
        report, "models"
    )


def test_the_opening_has_the_figures_rounded_with_the_goal_the_prices_and_the_number_flagged():
    table = long_table()
    report = cl.report(table, **BUDGET)
    opening = section(report, "decision")
    (threshold,) = figures("score is > #", report.decision)
    cells = counted(table.filter(model="new"), threshold)
    ends = binomtest(int(cells["tp"]), int(cells["tp"] + cells["fn"])).proportion_ci(method="wilson")
    assert f"threshold > {threshold} recommended" in opening
    assert (
        f"recall {cells['tp'] / (cells['tp'] + cells['fn']):.2f} {ends.low:.2f} to {ends.high:.2f}" in opening
    )
    assert figures("recommended cost #", opening) == [round(10 * cells["fn"] + cells["fp"], -1)]
    assert f"flagged {cells['tp'] + cells['fp']:.0f} of 1,500 rows" in opening
    premises = "Goal the lowest cost where flag_rate <= 0.3 Prices 10 for a miss and 1 for a false alarm"
    assert premises in " ".join(opening.split())
    assert saved(report, "at-the-threshold")["flagged"][0] == cells["tp"] + cells["fp"]


def test_an_interval_that_is_widened_for_the_pick_of_the_leader_says_so():
    report = cl.report(long_table({"a": 2, "b": 2}), id="id")
    (low,) = figures(r"ROC AUC [\d.]+ \(95% interval #", topics(report)["Model"])
    assert low < saved(report, "over-all-thresholds")["roc_auc_low"][0] - 1e-4
    assert "picked as the best of 2 models" in topics(report)["Model"]
    assert "picked" not in topics(report_of("two models"))["Model"]


def test_a_near_tie_with_a_baseline_gets_more_digits():
    said = topics(cl.report(rows_of(10, 40, 12, 99_938)))["Baselines"]
    assert re.search(r"at 0\.99948, it .* loses to always answering “0” \(0\.99950\)", said)


@pytest.mark.filterwarnings("ignore:.*rank the classes backwards")
def test_a_threshold_above_every_score_is_called_flagging_nothing():
    table = pl.DataFrame({"label": [1, 0, 0, 0] * 10, "score": [3, 10, 5, 7] * 10})
    report = cl.report(table, cost_fn=1, cost_fp=5)
    assert topics(report)["Threshold"].startswith("Flag nothing")
    assert "threshold Flag nothing recommended" in section(report, "decision")


def test_a_small_segment_says_what_it_lacks():
    sizes = {"rare": (5, 1, 3, 180), "tiny": (6, 6, 6, 6), "usual": (40, 10, 10, 40)}
    table = pl.concat(rows_of(*cells, region=name) for name, cells in sizes.items())
    text = " ".join(section(cl.report(table, by="region", threshold=0.5), "segments").split())
    assert re.search("=usual 0.8000 .*=tiny small: only 24 rows .*=rare small: only 6 positives", text)


def test_rows_that_a_comparison_or_the_trend_cannot_use_are_counted():
    table = long_table(rows=400).filter((pl.col("model") == "new") | (pl.col("id") >= 7))
    table = table.with_columns(day=pl.when(pl.col("id") < 390).then("day"))
    with pytest.warns(cl.CutlineWarning):
        text = section(cl.report(table, id="id", missing="drop", time="day", every="1w"), "read")
    assert "7 rows scored by only one of old and new" in text
    assert '20 rows with no date in "day"' in text


def test_fairness_equals_fairlearn_and_has_intervals():
    table = long_table()
    report = cl.report(table, by="region", threshold=0.5, fairness=True)
    gaps = saved(report, "fairness")
    rates = saved(report, "segments")
    assert gaps["model"].to_list() == ["new"] * 4 + ["old"] * 4
    for row in gaps.filter(pl.col("measure") != "predictive_parity").iter_rows(named=True):
        rows = table.filter(model=row["model"])
        given = {"y_true": rows["label"].to_numpy(), "y_pred": (rows["score"] > 0.5).to_numpy()}
        for kind in ("difference", "ratio"):
            measure = getattr(fairlearn, f"{row['measure']}_{kind}")
            assert row[kind] == pytest.approx(measure(**given, sensitive_features=rows["region"].to_numpy()))
            assert row[f"{kind}_low"] <= row[kind] < row[f"{kind}_high"]
    assert figures(
        r"widest gap is in equal opportunity: # \(95% interval # to #\), between region=north",
        report.decision,
    ) == near(
        *gaps.filter(measure="equal_opportunity")["difference", "difference_low", "difference_high"].row(0)
    )
    for region, rate in rates["region", "flag_rate"].rows():
        assert rate == pytest.approx((table.filter(model="new", region=region)["score"] > 0.5).mean())


def test_fairness_shows_only_where_it_is_asked_for_or_checked():
    checked = cl.report(long_table(rows=300), by="region", check="demographic_parity_ratio_low > 0.8")
    assert set(saved(checked, "fairness")["measure"]) == {"demographic_parity"}
    assert section(report_of("two models"), "fairness") is None
    with pytest.raises(cl.ArgumentError, match="Name the groups to compare"):
        cl.report(long_table(rows=100), fairness=True)


def test_the_classes_and_their_confusions_equal_scikit_learn():
    table = pets()
    report = cl.report(table, classes=PETS)
    precision, recall, f1, cases = sk.precision_recall_fscore_support(
        table["label"], table["guess"], labels=PETS
    )
    shown = saved(report, "classes")
    order = f1.argsort()
    assert shown["class"].to_list() == [PETS[k] for k in order]
    assert shown["precision", "recall", "f1", "cases"].to_numpy() == pytest.approx(
        np.c_[precision, recall, f1, cases][order]
    )
    wrong = table.filter(pl.col("label") != pl.col("guess")).group_by("label", "guess").len()
    assert set(saved(report, "most-confused")["actual", "predicted", "count"].rows()) == set(wrong.rows())


def test_users_text_is_escaped_on_the_page_and_as_typed_in_the_decision():
    name = "<b>R&amp;D's</b>"
    condition = "recall  <  0.5"
    report = cl.report(rows_of(60, 40, 20, 80, model=name), check=condition)
    assert topics(report)["Model"].startswith(f"{name} has ROC AUC 0.7000")
    assert topics(report)["Checks"] == f"Failed 1 of 1 check: {condition} for {name} (0.6000 against 0.5)."
    assert f"{name} has ROC AUC" in section(report, "decision")
    assert "<b>R&amp;" not in report.html
    assert '<span class="bad">Failed 1 of 1 check:</span>' in report.html


def test_the_page_carries_the_notices_of_the_script_that_it_embeds():
    notices = files("cutline.reporting").joinpath("static", "vega-licences.txt").read_text(encoding="utf-8")
    packages = {name for line in re.findall("^==== (.*)", notices, re.MULTILINE) for name in line.split(", ")}
    assert packages >= {"vega", "vega-lite", "vega-embed", "vega-tooltip", "d3-scale"}
    assert "Redistributions in binary form must reproduce" in notices
    assert " ".join(notices.split()) in section(report_of("one model"), "read")
