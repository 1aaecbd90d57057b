"""Loads count the rows that have no label yet. Every expected value is counted from the rows directly."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import binomtest

import cutline as cl

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")


def partly_labelled(seed, rows=40, decimals=2):
    """High scores are labelled less often, so that the labelled rows alone would understate a load."""
    rng = np.random.default_rng(seed)
    label = rng.random(rows) < 0.4
    score = np.round(1 / (1 + np.exp(-rng.normal(size=rows) - 1.5 * label + 0.7)), decimals)
    table = pl.DataFrame(
        {
            "id": np.arange(rows),
            "shop": np.array(["a", "b"])[np.arange(rows) % 2],
            "label": label,
            "score": score,
            "weight": rng.integers(1, 4, rows) / 2,
        }
    )
    return table.with_columns(label=pl.when(pl.Series(rng.random(rows) > 0.6 * score)).then("label"))


def at(table, threshold, weight=None):
    """tp, fp and the load."""
    flagged = table.filter(pl.col("score") > threshold)
    size = pl.col(weight).sum() if weight else pl.len()
    return [
        part.select(size).item()
        for part in (flagged.filter("label"), flagged.filter(~pl.col("label")), flagged)
    ]


def cuts_of(table):
    return [-1.0, *table["score"].unique().sort()]


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize("thresholds", [[0.3, 0.6], "auto", "all"])
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.many
def test_a_sweep_counts_every_row_in_its_loads_and_only_labelled_ones_in_its_cells(
    weight, thresholds, stored
):
    table = partly_labelled(0, 200)
    source = cl.count(table, by="shop", weight=weight).collect() if stored else table
    options = {"by": "shop", "totals": True, "missing": "drop", "weight": weight}
    found = cl.sweep(source, thresholds=thresholds, metrics="flagged, flag_rate", **options).collect()
    for row in found.iter_rows(named=True):
        rows = table if row["shop"] is None else table.filter(shop=row["shop"])
        tp, fp, load = at(rows, row["threshold"], weight)
        assert (row["tp"], row["fp"], row["flagged"]) == pytest.approx((tp, fp, load))
        assert row["flag_rate"] == pytest.approx(load / at(rows, -1, weight)[2])


def test_the_interval_of_a_flag_rate_is_wilsons_on_all_rows():
    table = partly_labelled(1, 300)
    asked = "flag_rate, recall, tp / flagged AS mixed"
    row = cl.matrix(table, missing="drop", metrics=asked, interval=0.9).collect().row(0, named=True)
    wilson = binomtest(at(table, 0.5)[2], 300).proportion_ci(0.9, "wilson")
    assert (row["flag_rate_low"], row["flag_rate_high"]) == pytest.approx(wilson)
    assert row["recall_low"] < row["recall"] and row["mixed_low"] is None


@pytest.mark.parametrize("budget", ["flagged <= 30", cl.metrics.flagged() <= 30, "flag_rate * 100 <= 30"])
def test_a_gate_counts_the_unlabelled_rows_however_the_budget_is_written(budget):
    table = pl.DataFrame({"label": [1, 0] * 10 + [None] * 80, "score": [0.9, 0.1] * 10 + [0.9, 0.1] * 40})
    assert cl.check(table, missing="drop", require=budget).collect()["value", "passed"].row(0) == (50, False)


def test_a_segment_with_no_labels_is_judged_on_its_load_and_on_nothing_else():
    table = partly_labelled(2, 200).with_columns(label=pl.when(shop="a").then("label"))
    conditions = ["flagged <= 100", "fp <= 100", "recall IS NULL OR recall > 0"]
    gate = cl.check(table, by="shop", missing="drop", require=conditions).collect().filter(shop="b")
    assert gate["passed"].to_list() == [True, False, True]
    small = cl.check(table, by="shop", missing="drop", min_rows=30, require=["flagged <= 1", "recall > 0"])
    assert small.collect().filter(shop="b")["status"].to_list() == ["failed", "skipped"]


@pytest.mark.parametrize(("seed", "weight"), list(product(range(6), [None, "weight"])))
def test_a_budget_is_kept_and_fully_used(seed, weight, small_chunks):
    table = partly_labelled(seed, 90)
    goal = {"maximize": "tp", "require": "flagged <= 25", "missing": "drop", "weight": weight}
    choice = cl.choose(table, **goal).collect().row(0, named=True)
    allowed = [counts for cut in cuts_of(table) if (counts := at(table, cut, weight))[2] <= 25]
    tp, _, load = max(allowed, key=lambda counts: (counts[0], -counts[2]))
    assert (choice["tp"], choice["flagged"]) == pytest.approx((tp, load))
    assert at(table, choice["threshold"], weight)[::2] == pytest.approx([tp, load])


def test_a_goal_that_names_no_load_chooses_as_before_and_shows_the_whole_load():
    table = partly_labelled(3, 200)
    choice = cl.choose(table, maximize="f1", metrics="flagged", missing="drop").collect()
    assert choice["threshold"].equals(cl.choose(table.drop_nulls(), maximize="f1").collect()["threshold"])
    assert choice["flagged"].item() == at(table, choice["threshold"].item())[2]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("condition", ["flagged <= 14", "demographic_parity_difference <= 0.051"])
def test_one_condition_on_all_segments_counts_their_unlabelled_rows(seed, condition):
    table = partly_labelled(seed)
    options = {"by": "shop", "maximize": "tp - fp AS gain", "require_total": condition, "missing": "drop"}
    choice = cl.choose(table, **options).collect()
    shops = table.partition_by("shop")

    def holds(first, second):
        return first[2] + second[2] <= 14 if "flagged" in condition else abs(first[2] - second[2]) <= 1

    pairs = product(*([at(shop, cut) for cut in cuts_of(shop)] for shop in shops))
    best = max(a[0] + b[0] - a[1] - b[1] for a, b in pairs if holds(a, b))
    assert choice["total_gain"][0] == best
    assert holds(*map(at, shops, choice["threshold"]))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("condition", ["reviewed <= 8", "sqrt(reviewed + 1) <= 3"])
def test_a_review_budget_counts_unlabelled_rows(seed, condition):
    table = partly_labelled(seed)
    prices = {"cost_fn": 10, "cost_fp": 4, "cost_review": 1}
    choice = cl.choose(table, review=True, require=condition, missing="drop", **prices).collect()
    counts, positives = [at(table, cut) for cut in cuts_of(table)], table["label"].sum()
    costs = [
        10 * (positives - lower[0]) + 4 * upper[1] + sum(lower[:2]) - sum(upper[:2])
        for lower, upper in product(counts, counts)
        if 0 <= lower[2] - upper[2] <= 8
    ]
    row = choice.row(0, named=True)
    assert row["cost"] == min(costs)
    assert row["reviewed"] == at(table, row["review_threshold"])[2] - at(table, row["threshold"])[2] <= 8


@pytest.mark.parametrize("top", [30, "15%"])
def test_unlabelled_rows_take_their_places_in_the_top(top):
    table = partly_labelled(4, 200, decimals=9)
    best = table.top_k(30, by="score")
    row = cl.matrix(table, top=top, missing="drop", metrics="flagged").collect().row(0, named=True)
    assert (row["tp"], row["fp"], row["flagged"]) == (best["label"].sum(), (~best["label"]).sum(), 30)


@pytest.mark.parametrize("trial", [{"holdout": "id >= 300"}, {"folds": "id >= 300 AS late"}])
def test_a_held_out_load_is_scaled_by_all_rows(trial):
    """The held-out rows are like the others, but hardly any has a label."""
    scores = [0.9, 0.1, 0.2, 0.3] * 100
    table = pl.DataFrame({"id": range(400), "score": scores}).with_columns(
        label=pl.when(pl.col("id") < 308).then(pl.col("score") > 0.5)
    )
    goal = {"maximize": "recall", "require": "flagged <= 80", "missing": "drop", **trial}
    row = cl.choose(table, **goal).collect().row(-1, named=True)
    assert (row["flagged"], row["holdout_flagged"], row["holdout_feasible"]) == (75, 25, True)
    more = table.with_columns(score=pl.when(pl.col("id") > 380).then(0.9).otherwise("score"))
    assert cl.choose(more, **goal).collect()["holdout_feasible"][-1] is False


def test_loads_are_compared_on_all_rows():
    table = partly_labelled(5, 300).with_columns(other=pl.col("score") ** 2)
    options = {"score": ["score", "other"], "baseline": "score"}
    found = cl.compare(table, metrics="recall, flag_rate", missing="drop", **options).collect()
    whole = cl.compare(table.with_columns(label=False), metrics="flag_rate", **options).collect()
    assert found["metric"].to_list() == ["recall", "flag_rate"]
    assert_frame_equal(found[1]["rows", "value", "difference"], whole["rows", "value", "difference"])


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_each_class_has_the_load_of_all_cases(threshold):
    rng = np.random.default_rng(0)
    scores = rng.dirichlet([1, 1, 1], 120)
    table = pl.DataFrame(scores, schema=[*"abc"]).with_columns(label=pl.Series(["a", "b", "c", None] * 30))
    options = {"classes": "a,b,c", "threshold": threshold, "missing": "drop"}
    flags = scores > threshold if threshold else scores == scores.max(axis=1, keepdims=True)
    found = cl.matrix(table, metrics="flagged", **options).collect()
    assert found["flagged"].to_list() == flags.sum(axis=0).tolist()
    assert cl.summary(table, metrics="micro_flagged", **options).collect()["micro_flagged"][0] == flags.sum()


def test_counts_that_lost_the_scores_of_unlabelled_rows_give_no_load():
    counts = cl.count(partly_labelled(6, 200)).collect()
    counts = counts.with_columns(bin=pl.when(pl.col("label").is_not_null()).then("bin"))
    with pytest.warns(cl.CutlineWarning, match="cannot tell how many rows are flagged"):
        row = cl.matrix(counts, missing="drop", metrics="recall, flagged", interval=0.9).collect()
    assert row["flagged"].item() is None and row["recall"].item() > 0
    for verb, budget in ((cl.matrix, {"top": 9}), (cl.choose, {"maximize": "tp", "require": "flagged < 9"})):
        with pytest.raises(cl.DataError, match="not their scores"):
            verb(counts, missing="drop", **budget).collect()


def test_the_report_keeps_a_budget_on_all_rows_and_says_the_load():
    table = partly_labelled(7, 400)
    goal = {"maximize": "recall", "require": "flagged <= 100", "missing": "drop"}
    choice = cl.choose(table, **goal).collect().row(0, named=True)
    decision = cl.report(table, by="shop", **goal).decision
    assert f"> {choice['threshold']}" in decision
    assert f"it flags {choice['flagged']} of 400 rows" in decision


def test_monitor_counts_all_rows_in_a_load():
    table = partly_labelled(8, 200).with_columns(day=pl.date(2025, 1, 1 + pl.col("id") % 2))
    found = cl.monitor(table, time="day", reference="shop = 'a'", metrics="flagged, recall").collect()
    loads = [at(shop, 0.5)[2] for shop in table.partition_by("shop")]
    assert found["flagged"].to_list() == loads
    assert found["reference_flagged"].to_list() == pytest.approx(loads[:1] * 2)
