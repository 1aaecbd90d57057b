"""Review zones: choosing a pair of thresholds, and applying it."""

import numpy as np
import polars as pl
import pytest
from reference import random_table

import cutline as cl

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
COSTS = {"cost_fn": "amount", "cost_fp": 4, "cost_tp": 0.5, "cost_review": 1}


def figures(table, weight, lower, upper):
    """At each of these pairs of thresholds, by the definitions."""
    label, score, amount = (table[name].to_numpy() for name in ("label", "score", "amount"))
    w = table[weight].to_numpy() if weight else np.ones(len(table))
    acts = score > np.reshape(upper, (-1, 1))
    passes = score <= np.reshape(lower, (-1, 1))
    tp, fp, fn, tn, reviewed_positives, reviewed_negatives = (
        zone @ (w * (label == y)) for zone in (acts, passes, ~acts & ~passes) for y in (1, 0)
    )
    with np.errstate(all="ignore"):
        return {
            **{
                "tp": tp,
                "fp": fp,
                "fn": fn,
                "tn": tn,
                "reviewed": reviewed_positives + reviewed_negatives,
                "flagged": tp + fp,
            },
            "cost": passes @ (w * label * amount)
            + 4 * fp
            + 0.5 * (tp + reviewed_positives)
            + reviewed_positives
            + reviewed_negatives,
            "review_rate": (reviewed_positives + reviewed_negatives) / w.sum(),
            "overall_recall": (tp + reviewed_positives) / (tp + reviewed_positives + fn),
            "precision": tp / (tp + fp),
            "accuracy": (tp + tn) / (tp + fp + fn + tn),
            "f1": 2 * tp / (2 * tp + fp + fn),
            "youden": tp / (tp + fn) - fp / (fp + tn),
        }


def every_pair(table, weight):
    cuts = np.append(-1, np.unique(table["score"]))
    return figures(table, weight, *(cuts[side] for side in np.triu_indices(len(cuts))))


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize(
    ("aim", "sign", "floors", "ceilings"),
    [
        ("cost", -1, {}, {}),
        ("cost", -1, {}, {"reviewed": 12}),
        ("overall_recall", 1, {"precision": 0.7}, {"review_rate": 0.2}),
        ("reviewed", -1, {"overall_recall": 1, "precision": 0.5}, {}),
        ("reviewed", -1, {"accuracy": 0.9}, {}),
        ("f1", 1, {}, {"review_rate": 0.3}),
        ("accuracy", 1, {"tp": 5, "reviewed": 10}, {"reviewed": 25}),
        ("youden", 1, {}, {"review_rate": 0.25}),
    ],
)
@pytest.mark.many
def test_the_pair_is_the_one_that_brute_force_finds(
    aim, sign, floors, ceilings, weight, small_chunks, monkeypatch
):
    monkeypatch.setattr("cutline.verbs.choose.zones._AT_ONCE", 3)
    require = [
        f"{name} {test} {bound}"
        for test, bounds in ((">=", floors), ("<=", ceilings))
        for name, bound in bounds.items()
    ]
    goal = {"maximize" if sign > 0 else "minimize": aim, "require": require, "weight": weight, **COSTS}
    table = pl.concat(random_table(seed, 220, decimals=seed + 1).with_columns(seed=seed) for seed in range(3))
    choice = cl.choose(table, by="seed", review=True, metrics="flagged,reviewed,cost", **goal).collect()
    assert len(choice) == 6
    for row in choice.iter_rows(named=True):
        rows = table.filter(model=row["model"], seed=row["seed"])
        pairs = every_pair(rows, weight)
        allowed = ~np.isnan(pairs[aim])
        for side, bounds in ((1, floors), (-1, ceilings)):
            for name, bound in bounds.items():
                allowed &= side * (pairs[name] - bound) >= -1e-12
        assert row["feasible"] == allowed.any()
        for name, way in ((aim, sign), ("reviewed", -1), ("flagged", -1)) if row["feasible"] else ():
            best = way * (way * pairs[name])[allowed].max()
            assert row[name] == pytest.approx(best, abs=1e-9)
            allowed &= np.isclose(pairs[name], best, rtol=0, atol=1e-9)
            assert figures(rows, weight, row["review_threshold"], row["threshold"])[name] == pytest.approx(
                row[name], abs=1e-9
            )


def test_a_group_of_many_blocks_is_exact_too():
    table = random_table(5, 1500).drop("model")
    label = table.sort("score")["label"].to_numpy()
    passed = np.append(0, np.cumsum(label)), np.append(0, np.cumsum(1 - label))
    lower, upper = np.triu_indices(len(table) + 1)
    cost = 10 * passed[0][lower] + 4 * (passed[1][-1] - passed[1][upper]) + upper - lower
    for budget in (0, 100, 1500):
        choice = cl.choose(
            table, review=True, cost_fn=10, cost_fp=4, cost_review=1, require=f"reviewed <= {budget}"
        )
        assert choice.collect()["cost"].item() == cost[upper - lower <= budget].min()


def test_a_goal_that_is_searched_on_grids_says_so(monkeypatch):
    table = random_table(0, 300).drop("model")
    goal = {"maximize": "mcc", "require": "review_rate <= 0.2"}
    best = cl.choose(table, review=True, **goal).collect()["mcc"].item()
    monkeypatch.setattr("cutline.verbs.choose.zones.MOST_PAIRED", 100)
    monkeypatch.setattr("cutline.verbs.choose.zones._GRID", 40)
    with pytest.warns(cl.CutlineWarning, match="may miss the best pair"):
        choice = cl.choose(table, review=True, **goal).collect()
    assert best - 0.02 <= choice["mcc"].item() <= best
    assert choice["review_rate"].item() <= 0.2


@pytest.mark.parametrize("ending", ["csv", "json", "parquet"])
def test_a_saved_pair_is_applied_by_matrix_check_and_flag(ending, cli):
    table = random_table(1, dtype=pl.Float32)
    table.write_parquet("p.parquet")
    costs = "--cost-fn 10 --cost-fp 4 --cost-review 1"
    assert cli(f"choose p.parquet --by segment --review {costs} -o pair.{ending}").code == 0
    matrix = cli(f"matrix p.parquet --threshold pair.{ending} {costs} --format json").rows
    decided = table.with_columns(cl.flag(f"pair.{ending}"))
    for row in matrix:
        rows = decided.filter(pl.col("segment").eq_missing(row["segment"]), model=row["model"])
        above = (rows["score"] > row["threshold"]).cast(int) + (rows["score"] > row["review_threshold"])
        assert rows["decision"].to_list() == [["pass", "review", "act"][k] for k in above]
        fp = len(rows.filter(decision="act", label=0))
        fn = len(rows.filter(decision="pass", label=1))
        assert (row["fp"], row["fn"], row["cost"]) == (fp, fn, 10 * fn + 4 * fp + (above == 1).sum())
    most = max(row["reviewed"] for row in matrix)
    assert [
        cli(f'check p.parquet --threshold pair.{ending} --require "reviewed <= {n}"').code
        for n in (most, most - 1)
    ] == [0, 1]
    assert "reviewing the rest with score >" in " ".join(
        cli(f"matrix p.parquet --threshold pair.{ending}").out.split()
    )
    assert "has a review zone" in cli(f"slices p.parquet --over segment --threshold pair.{ending}").err


def test_a_pair_is_tried_on_held_out_rows_with_intervals():
    table = random_table(2, 2000).drop("model").with_columns(held=pl.int_range(pl.len()) % 2 == 0)
    row = cl.choose(table, review=True, holdout="held", interval=0.95, **COSTS).collect().row(0, named=True)
    expected = figures(table.filter("held"), None, row["review_threshold"], row["threshold"])
    for name in ("cost", "reviewed", "review_rate", "overall_recall", "precision"):
        assert row[f"holdout_{name}_low"] < expected[name] < row[f"holdout_{name}_high"]
        assert row[f"holdout_{name}"] == pytest.approx(expected[name].item())


def test_intervals_at_a_pair_cover_the_truth():
    """Scores are even on [0, 1] and calibrated, so the zone from 0.2 to 0.7 has half the rows."""
    rng = np.random.default_rng(0)
    pair = pl.DataFrame({"threshold": [0.7], "review_threshold": [0.2]})
    score = rng.random(400 * 500)
    table = pl.DataFrame(
        {"sample": np.arange(len(score)) // 500, "score": score, "label": rng.random(len(score)) < score}
    )
    matrix = cl.matrix(table, by="sample", threshold=pair, interval=0.95).collect()
    for name, truth in {"review_rate": 0.5, "overall_recall": 0.96, "precision": 0.85}.items():
        assert 0.92 <= ((matrix[f"{name}_low"] <= truth) & (truth <= matrix[f"{name}_high"])).mean() <= 0.99


def test_what_cannot_be_met_is_named():
    goal = {"maximize": "overall_recall", "require": ["fn <= 0", "fp <= 0", "reviewed <= 3"]}
    choice = cl.choose(random_table(0).drop("model"), review=True, **goal).collect()
    assert choice.select("feasible", "threshold", "tp", "unmet").row(0) == (
        False, None, None, "reviewed <= 3 cannot be met while fn <= 0, fp <= 0 holds"
    )  # fmt: skip


def test_a_typed_pair_may_have_its_heading_in_words(tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text("Threshold,Review threshold\n0.8,0.2\n")
    decisions = pl.DataFrame({"score": [0.1, 0.5, 0.9]}).select(cl.flag(path)).to_series()
    assert decisions.to_list() == ["pass", "review", "act"]
