"""`--strata` and `--missing estimate`, against the textbook's formulas and in simulation."""

import numpy as np
import polars as pl
import pytest
from class_cases import PETS, pets
from labels import pool, with_some_labels
from polars.testing import assert_frame_equal

import cutline as cl

Z = 1.959964
DESIGN = {"weight": "weight", "strata": "stratum"}
RUNS = 300


@pytest.fixture(scope="module")
def population():
    rows = pool(0.3, 2, rows=20_000)
    rng = np.random.default_rng(1)
    other = (rows["score"] + rng.normal(0, 0.15, len(rows))).clip(0, 1)
    stratum = (pl.col("score") * 5).floor().clip(0, 4).cast(int)
    return rows.with_columns(stratum=stratum, other=other, is_web=rng.random(len(rows)) < 0.3)


def drawn(population, per_stratum, seed):
    """With replacement, so that the population's own size plays no part."""
    parts = population.with_columns(weight=pl.len().over("stratum") / per_stratum).partition_by("stratum")
    return pl.concat(
        part.sample(per_stratum, with_replacement=True, seed=seed * 5 + number)
        for number, part in enumerate(parts)
    )


@pytest.fixture(scope="module")
def samples(population):
    return pl.concat(drawn(population, 80, run).with_columns(run=run) for run in range(RUNS))


def half_width(result, name):
    return (result[f"{name}_high"] - result[f"{name}_low"]) / 2


def coverage(result, name, truth):
    return ((result[f"{name}_low"] <= truth) & (truth <= result[f"{name}_high"])).mean()


def test_the_variance_is_cochrans(population):
    rows = drawn(population, 60, 0)
    got = cl.matrix(rows, metrics="f1", interval_method="textbook", **DESIGN).collect()
    tp, fp, fn, _, f1 = got.drop("threshold").row(0)[:5]
    is_flagged = pl.col("score") > 0.5
    effect = pl.col("weight") * (
        2 * (is_flagged & pl.col("label")) - f1 * (is_flagged.cast(int) + pl.col("label"))
    )
    variance = rows.group_by("stratum").agg(v=pl.len() * effect.var())["v"].sum() / (2 * tp + fp + fn) ** 2
    assert half_width(got, "f1").item() == pytest.approx(Z * variance**0.5, rel=1e-4)


@pytest.mark.parametrize("name", ["f1", "recall", "prevalence", "roc_auc", "brier", "cost"])
def test_intervals_are_as_wide_as_the_figures_vary(population, samples, name):
    options = {"metrics": name, "threshold": 0.5} | ({"cost_fn": 3, "cost_fp": 1} if name == "cost" else {})
    truth = cl.summary(population, **options).collect()[name].item()
    got = cl.summary(samples, by="run", interval=0.95, **DESIGN, **options).collect()
    assert coverage(got, name, truth) >= 0.92
    assert (
        half_width(got, name).mean() <= (1.5 if name in ("roc_auc", "brier") else 1.2) * Z * got[name].std()
    )


def test_a_segment_that_the_design_did_not_fix_keeps_its_chance_share(population, samples):
    truth = population.filter("is_web")["label"].mean()
    for options in ({"by": "run,is_web"}, {"by": "run", "where": "is_web"}):
        got = cl.summary(samples, metrics="prevalence", interval=0.95, **DESIGN, **options).collect()
        got = got.filter("is_web") if "is_web" in got else got
        assert coverage(got, "prevalence", truth) >= 0.92
        assert half_width(got, "prevalence").mean() <= 1.15 * Z * got["prevalence"].std()


@pytest.mark.parametrize("name", ["f1", "roc_auc"])
def test_paired_differences_allow_for_strata(population, samples, name):
    options = {"score": ["other", "score"], "baseline": "other", "metrics": name, "threshold": 0.5}
    options = options if name == "f1" else {**options, "threshold": None}
    truth = cl.compare(population, **options).collect()["difference"].item()
    got = cl.compare(samples, by="run", **DESIGN, **options).collect()
    assert coverage(got, "difference", truth) >= 0.92
    # An interval also allows for heavy rows that the sample lacks, which a curve feels most.
    assert (
        half_width(got, "difference").mean() <= (1.5 if name == "f1" else 2.5) * Z * got["difference"].std()
    )


def test_many_classes_and_units_take_strata():
    table = pets(900).with_columns(customer=pl.int_range(pl.len()) // 2)
    table = table.with_columns(stratum=pl.col("label") == pl.col("guess"))
    for options in ({}, {"unit": "customer"}):
        plain, stratified = (
            cl.summary(
                table, classes=PETS, metrics="accuracy,macro_f1", interval=0.95, strata=strata, **options
            ).collect()
            for strata in (None, "stratum")
        )
        for name in ("accuracy", "macro_f1"):
            assert half_width(stratified, name).item() < 0.7 * half_width(plain, name).item()


# --missing estimate


def test_a_judges_pass_rate_is_corrected_by_a_few_labels():
    """The judge passes 600 and fails 400. Of 50 and 20 that were checked, 40 and 2 deserved to pass."""
    label = [1] * 40 + [0] * 10 + [None] * 550 + [1] * 2 + [0] * 18 + [None] * 380
    table = pl.DataFrame({"label": label, "judge": [1] * 600 + [0] * 400})
    got = cl.matrix(
        table,
        predicted="judge",
        missing="estimate",
        metrics="prevalence,flag_rate",
        interval_method="textbook",
    ).collect()
    assert got["tp", "fp", "fn", "tn", "prevalence", "flag_rate"].row(0) == pytest.approx(
        (480, 120, 40, 360, 0.52, 0.6)
    )
    error = (0.6**2 * 0.16 / 49 + 0.4**2 * 0.09 / 19) ** 0.5
    assert half_width(got, "prevalence").item() == pytest.approx(Z * error, rel=0.06)


def test_with_every_label_it_changes_nothing(population):
    options = {"metrics": "f1,roc_auc", "threshold": 0.5, "interval": 0.95}
    got = cl.summary(population, missing="estimate", **options).collect()
    assert_frame_equal(got, cl.summary(population, **options).collect(), check_dtypes=False, rel_tol=1e-4)


@pytest.mark.parametrize("name", ["prevalence", "recall", "roc_auc"])
def test_labels_that_follow_the_score_are_allowed_for(population, name):
    table = population.head(4000)
    truth = cl.summary(table, metrics=name, threshold=0.5).collect()[name].item()
    runs = with_some_labels(table["label", "score"], 0.03 + 0.3 * table["score"].to_numpy(), 150)
    got = cl.summary(runs, by="run", metrics=name, threshold=0.5, missing="estimate", interval=0.95).collect()
    assert coverage(got, name, truth) >= 0.91
    assert abs(got[name].mean() - truth) < 0.4 * got[name].std()


def seen(table, condition):
    return table.with_columns(label=pl.when(condition).then("label"))


EVERY_TENTH = pl.int_range(pl.len()) % 10 == 0


@pytest.mark.parametrize(
    "gap", [pl.col("score") < 0.1, pl.col("score") > 0.9, pl.col("score").is_between(0.3, 0.5)]
)
@pytest.mark.parametrize("others", [pl.lit(True), EVERY_TENTH])
def test_a_range_with_no_labels_is_refused(population, gap, others):
    with pytest.raises(cl.DataError, match=r"None of the [\d,]+ rows with scores from about"):
        cl.matrix(seen(population, ~gap & others), missing="estimate").collect()


def test_a_segment_with_no_labels_is_undefined_and_no_total_passes_over_it(population):
    table = seen(population, EVERY_TENTH & ~pl.col("is_web"))
    with pytest.warns(cl.CutlineWarning, match="of is_web=true has a label"):
        got = cl.matrix(table, by="is_web", missing="estimate").collect()
        assert got["recall"].is_null().to_list() == [False, True]
        with pytest.raises(cl.DataError, match="nothing to go by"):
            cl.matrix(table, by="is_web", totals=True, missing="estimate").collect()


def test_each_segment_and_model_stands_for_its_own_rows_and_counts_agree(population):
    table = seen(population, EVERY_TENTH | pl.col("is_web"))
    options = {"score": ["score", "other"], "by": "is_web"}
    got = cl.matrix(table, missing="estimate", **options).collect()
    sizes = got.select(pl.sum_horizontal("tp", "fp", "fn", "tn")).to_series()
    assert sizes.to_list() == pytest.approx(
        [*population["is_web"].value_counts().sort("is_web")["count"]] * 2
    )
    with pytest.warns(cl.CutlineWarning, match="no label"):
        counts = cl.count(table, score="score", by="is_web").collect()
    stored = cl.matrix(counts, by="is_web", missing="estimate").collect()
    assert_frame_equal(stored, cl.matrix(table, by="is_web", missing="estimate").collect(), rel_tol=1e-9)


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
@pytest.mark.parametrize("design", [{"missing": "estimate"}, {"missing": "drop", **DESIGN}])
@pytest.mark.parametrize(
    ("verb", "options"),
    [
        ("sweep", {"interval": 0.9}),
        ("calibration", {}),
        ("choose", {"maximize": "f1", "interval": 0.9}),
        ("choose", {"maximize": "f1", "holdout": "is_web", "interval": 0.9}),
        ("check", {"require": "recall_low > 0.5"}),
        ("compare", {"score": ["score", "other"], "baseline": "other"}),
        ("slices", {"over": "is_web"}),
        ("fairness", {"by": "is_web", "interval": 0.9}),
        ("explain", {"reference": "is_web"}),
        ("summary", {"metrics": "all", "interval": 0.9}),
        ("matrix", {"top": "10%", "cost_fn": "other", "interval": 0.9}),
        ("mistakes", {}),
        ("recalibrate", {}),
        ("report", {"score": ["score", "other"], "by": "is_web"}),
    ],
)
def test_every_verb_takes_a_design(population, design, verb, options):
    table = seen(drawn(population, 400, 0), pl.int_range(pl.len()) % 3 == 0)
    result = getattr(cl, verb)(table, **design, **options)
    if verb == "report":
        assert "Threshold" in result.decision
    else:
        assert result.collect().schema == result.collect_schema()


def scored(score, rows, positives=0, negatives=0, **keys):
    """So many rows with one score, of which only these have labels."""
    labels = [1] * positives + [0] * negatives
    label = pl.Series(labels + [None] * (rows - len(labels)), dtype=pl.Int8)
    return pl.DataFrame({"label": label, "score": score, **keys})


def test_a_goal_on_a_load_keeps_the_labels_weights():
    rows = pl.concat([scored(0.9, 100, 80, 20), scored(0.1, 900, 9, 81)])
    sweep = cl.sweep(rows, missing="estimate", thresholds="all", metrics="recall,flagged").collect()
    assert sweep["fn", "recall", "flagged"].row(1) == pytest.approx((90, 80 / 170, 100))
    goal = {"maximize": "precision", "require": ["recall >= 0.8", "flagged <= 100"]}
    assert not cl.choose(rows, missing="estimate", **goal).collect()["feasible"].item()


def test_each_side_of_an_explanation_has_its_own_weights():
    before = [scored(0.9, 100, 80, 20, week=0), scored(0.1, 900, 90, 810, week=0)]
    after = [scored(0.9, 100, 80, 20, week=1), scored(0.1, 900, 9, 81, week=1)]
    options = {"reference": "week = 0", "missing": "estimate", "metrics": "recall"}
    result = cl.explain(pl.concat(before + after), **options).collect()
    assert result["overall_reference", "overall"].row(0) == pytest.approx((80 / 170, 80 / 170))


def test_one_predicted_class_never_stands_for_the_other():
    options = {"predicted": "score", "missing": "estimate", "metrics": "prevalence"}
    rows = pl.concat([scored(1, 600, 18, 2), scored(0, 400, 1, 3)])
    assert cl.matrix(rows, **options).collect()["prevalence"].item() == pytest.approx(0.54 + 0.1)
    with pytest.raises(cl.DataError, match="2,000 rows that are predicted negative"):
        cl.matrix(pl.concat([scored(1, 8000, 45, 5), scored(0, 2000)]), **options).collect()


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
def test_small_segments_learn_from_all_how_the_labels_were_picked():
    shops = [[scored(0.9, 20, 3, 1, shop=shop), scored(0.1, 80, 0, 1, shop=shop)] for shop in range(40)]
    rows = pl.concat([*(part for parts in shops for part in parts), scored(0.9, 20, 3, 1, shop=40)])
    rows = pl.concat([rows, scored(0.1, 80, shop=40)])
    result = cl.matrix(rows, by="shop", missing="estimate", metrics="prevalence").collect()
    assert result["prevalence"].to_list() == [pytest.approx(0.15)] * 40 + [None]


def test_prevalence_allows_for_a_positive_among_thinly_labelled_scores():
    rows = pl.concat([scored(0.9, 400, 150, 50), scored(0.1, 1600, 0, 5)])
    result = cl.matrix(rows, missing="estimate", metrics="prevalence", interval=0.95).collect()
    # With a rate of 0.3, five labels show no positive in one sample out of six.
    assert result["prevalence_high"].item() > 0.15 + 0.8 * 0.3


def test_a_holdout_has_its_own_weights():
    choosing = [scored(0.9, 100, 80, 20, late=False), scored(0.1, 900, 9, 891, late=False)]
    held_out = [scored(0.9, 100, 80, 20, late=True), scored(0.1, 900, 9, 81, late=True)]
    goal = {"maximize": "precision", "require": "recall >= 0.8", "holdout": "late"}
    choice = cl.choose(pl.concat(choosing + held_out), missing="estimate", **goal).collect()
    assert choice["recall", "holdout_recall"].row(0) == pytest.approx((80 / 89, 80 / 170))
    assert not choice["holdout_feasible"].item()


def test_a_segment_of_which_nothing_is_known_is_not_taken_for_an_empty_one():
    known = [scored(0.9, 100, 80, 20, shop="a"), scored(0.1, 900, 9, 81, shop="a")]
    rows = pl.concat([*known, scored(0.9, 100, 80, 20, shop="z"), scored(0.1, 900, shop="z")])
    options = {"by": "shop", "missing": "estimate"}
    with pytest.warns(cl.CutlineWarning, match="shop=z"):
        assert cl.matrix(rows, **options, cost_fn=1).collect()["fn", "cost"].rows() == [
            (90, 90),
            (None, None),
        ]
    with pytest.raises(cl.DataError, match="shop=z"):
        cl.check(rows, **options, require="recall > 0.4", min_rows=30).collect()
    with pytest.raises(cl.DataError, match="shop=z"):
        cl.choose(rows, **options, minimize="flagged", require_total="recall >= 0.4").collect()


def test_a_wide_gap_at_one_end_of_the_scores_needs_little_evidence():
    label = [None] * 400 + [1 if row % 30 == 0 else None for row in range(600)]
    rows = pl.DataFrame({"score": np.arange(1000) / 1000, "label": pl.Series(label, dtype=pl.Int8)})
    with pytest.raises(cl.DataError, match="400 rows"):
        cl.matrix(rows, missing="estimate").collect()


def test_recent_rows_are_left_out_of_estimates():
    first, last = (np.datetime64(day) for day in ("2025-01-01", "2025-02-01"))
    rows = [
        scored(0.9, 100, 40, 10, day=first),
        scored(0.1, 900, 9, 81, day=first),
        scored(0.9, 500, day=last),
    ]
    options = {"time": "day", "delay": "1w", "missing": "estimate", "metrics": "recall,flagged"}
    result = cl.matrix(pl.concat(rows).cast({"day": pl.Date}), every="all", **options).collect()
    assert result["tp", "fn", "flagged"].row(0) == pytest.approx((80, 90, 600))


def test_a_table_explained_against_itself_has_nothing_to_explain():
    rows = pl.concat(
        [scored(0.9, 100, 40, 10, os="a"), scored(0.9, 100, 5, 15, os="b"), scored(0.1, 90, 9, 36, os="a")]
    )
    result = cl.explain(rows, reference=rows, over="os", missing="estimate", metrics="precision").collect()
    assert result["value"].to_list() == pytest.approx(result["reference_value"].to_list())
    assert result["contribution"].to_list() == pytest.approx([0, 0])


def test_a_total_over_many_small_segments_has_no_bias():
    rng = np.random.default_rng(0)
    score = 1 / (1 + np.exp(-rng.normal(-1.5, 1.8, 400_000)))
    label = rng.random(len(score)) < score
    rows = pl.DataFrame({"score": score, "label": label, "shop": np.arange(len(score)) % 1000})
    some = rows.with_columns(label=pl.when(pl.Series(rng.random(len(score)) < 0.05)).then("label"))
    result = cl.matrix(some, by="shop", totals=True, missing="estimate", metrics="prevalence").collect()
    assert result["prevalence"][-1] == pytest.approx(label.mean(), abs=0.006)  # A standard error is 0.0028.
