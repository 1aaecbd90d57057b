"""Figures that an easy reading of the options would get wrong, against scikit-learn or a count by hand."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import cohen_kappa_score, precision_score

import cutline as cl

GRADES = ["low", "mid", "high", "top"]


def graded(seed, rows=300):
    rng = np.random.default_rng(seed)
    truth = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
    scores = np.exp(-np.abs(np.arange(4) - (truth + rng.normal(0, 0.8, rows))[:, None]))
    table = pl.DataFrame(scores / scores.sum(axis=1, keepdims=True), schema=GRADES)
    names = np.array(GRADES)
    return table.with_columns(
        label=names[truth], guess=names[scores.argmax(axis=1)], weight=rng.uniform(1, 3, rows)
    )


def binary(seed=0, rows=400):
    rng = np.random.default_rng(seed)
    label = rng.random(rows) < 0.3
    score = 1 / (1 + np.exp(1 - rng.normal(size=rows) - 2 * label))
    return pl.DataFrame({"label": label, "score": score, "shop": rng.choice([*"ab"], rows)})


# Many classes


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_a_class_that_is_never_predicted_has_a_precision_of_0(average):
    table = graded(0).with_columns(pl.col("guess").replace({"top": "high", "mid": "low"}))
    found = cl.summary(
        table, classes=GRADES, predicted="guess", metrics=f"{average}_precision, {average}_fdr"
    )
    expected = precision_score(table["label"], table["guess"], average=average, zero_division=0)
    assert found.collect().row(0) == pytest.approx((expected, 1 - expected))


def test_a_fold_that_flags_nothing_lowers_the_mean_precision():
    table = {"label": [1, 0, 1, 0], "score": [0.9, 0.1, 0.2, 0.1], "fold": [1, 1, 2, 2]}
    assert cl.matrix(table, folds="fold", metrics="precision").collect()["precision"].item() == 0.5


@pytest.mark.parametrize("kind", ["linear", "quadratic"])
@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize("given", ["scores", "classes", "counts"])
def test_ordinal_kappas_are_scikit_learns_in_the_order_of_the_classes(kind, weight, given):
    table = graded(1)
    options = {"classes": GRADES, "weight": weight, "predicted": "guess" if given == "classes" else None}
    source = cl.count(table, **options).collect() if given == "counts" else cl.Predictions(table, **options)
    expected = cohen_kappa_score(
        table["label"], table["guess"], labels=GRADES, weights=kind, sample_weight=weight and table[weight]
    )
    assert cl.summary(source, metrics=f"{kind}_kappa").collect().item() == pytest.approx(expected)


def test_the_interval_of_a_quadratic_kappa_covers_the_truth():
    population = graded(0, 200_000)
    truth = cohen_kappa_score(population["label"], population["guess"], labels=GRADES, weights="quadratic")
    samples = population.head(60_000).with_columns(sample=pl.int_range(pl.len()) // 300)
    found = cl.summary(
        samples, classes=GRADES, by="sample", metrics="quadratic_kappa", interval=0.9
    ).collect()
    covered = (found["quadratic_kappa_low"] < truth) & (found["quadratic_kappa_high"] > truth)
    assert 0.84 <= covered.mean() <= 0.97


def test_a_kappa_that_names_no_weights_or_has_no_order_is_refused():
    with pytest.raises(cl.ArgumentError, match="linear_kappa or quadratic_kappa"):
        cl.check(graded(0), classes=GRADES, require="weighted_kappa > 0.5")
    with pytest.raises(cl.ArgumentError, match="only sorted as text"):
        cl.summary(graded(0), classes="all", predicted="guess", metrics="linear_kappa")
    numbered = cl.from_arrays([1, 2, 10, 10], predicted=[2, 2, 10, 1], classes="all")
    expected = cohen_kappa_score([1, 2, 10, 10], [2, 2, 10, 1], weights="linear")
    assert cl.summary(numbered, metrics="linear_kappa").collect().item() == pytest.approx(expected)


SCORES = {"a": [0.99, 0.3], "b": [0.01, 0.1], "c": [0.0, 0.6]}


@pytest.mark.parametrize(
    ("columns", "score"),
    [
        ({f"p_{name}": values for name, values in SCORES.items()}, "p_{class}"),
        ({f"p_{name}": np.log1p(values) - 3 for name, values in SCORES.items()}, "p_{class}"),
        (SCORES, None),
        ({"p": pl.DataFrame(SCORES).to_struct()}, "p"),
    ],
)
def test_scores_of_a_class_that_is_not_listed_are_refused(columns, score):
    with pytest.raises(cl.DataError, match=r"also has scores in (p.)?c, which"):
        cl.summary({"label": ["a", "a"], **columns}, classes="a,b", score=score).collect()


def test_a_column_that_only_looks_like_a_class_is_let_be():
    table = {"label": ["a", "b"], "p_a": [0.9, 0.3], "p_b": [0.1, 0.7], "p_value": [0.5, 0.5]}
    assert cl.summary(table, classes="a,b", score="p_{class}", metrics="accuracy").collect().item() == 1


@pytest.mark.parametrize("threshold", [0, 0.6, 1])
def test_under_top_class_accuracy_is_that_of_the_top_class(threshold):
    table = graded(2)
    answers = cl.Predictions(table, classes=GRADES, top_class=True)
    right = (table["label"] == table["guess"]).mean()
    for metrics in (["accuracy", "error_rate"], [cl.metrics.accuracy(), cl.metrics.error_rate()]):
        found = cl.matrix(answers, threshold=threshold, metrics=metrics).collect()
        assert found["accuracy", "error_rate"].row(0) == pytest.approx((right, 1 - right))
    with pytest.raises(cl.ArgumentError, match="same at every threshold"):
        cl.choose(answers, maximize="accuracy")
    with pytest.raises(cl.ArgumentError, match="is of the classes themselves"):
        cl.matrix(answers, metrics="balanced_accuracy")


# Grids


@pytest.mark.parametrize("shape", ["wide", "long", "cluster"])
def test_the_auto_grid_holds_each_models_own(shape):
    wide = binary().select("label", small=pl.col("score") / 100, plain="score", large=pl.col("score") * 400)
    long = wide.unpivot(index="label", variable_name="model", value_name="score")
    with ThreadPoolExecutor(1) as pool:
        options = {"wide": {"score": wide.columns[1:]}, "long": {}, "cluster": {"cluster": pool}}[shape]
        together = cl.sweep(wide if shape == "wide" else long, **options).collect()
    for model in wide.columns[1:]:
        alone = cl.sweep(wide, score=model).collect()
        shared = together.filter(pl.col("threshold").is_in(alone["threshold"].implode()), model=model)
        assert_frame_equal(shared.drop("model"), alone)


def test_models_on_one_scale_share_one_grid():
    table = binary().with_columns(model="shop")
    assert cl.sweep(table).collect()["threshold"].n_unique() == 101


# Recalibration


def test_isotonic_steps_between_subnormal_scores_are_straight_lines():
    table = {"label": [0, 0, 0, 1, 1], "score": [1e-320, 1e-320, 1e-310, 1e-310, 0.9]}
    new = pl.DataFrame({"score": [1e-320, 5e-311, 1e-310]})
    found = new.select(cl.recalibrated(cl.recalibrate(table))).to_series().to_list()
    assert found == pytest.approx([0, 0.25, 0.5], abs=1e-9)


@pytest.mark.parametrize("scale", [1e-6, 1 / 400, 1e6])
def test_a_sigmoid_does_not_depend_on_the_unit_of_the_weights(scale):
    table = binary().with_columns(weight=pl.when("label").then(1.0).otherwise(10.0))
    fits = (cl.recalibrate(table, method="sigmoid", weight=pl.col("weight") * by) for by in (1, scale))
    assert_frame_equal(*(fit.select("slope", "intercept").collect() for fit in fits))


# Options


def test_a_filter_adds_to_a_recipes_and_to_those_of_predictions(cli):
    table = binary()
    table.write_parquet("t.parquet")
    Path("r.toml").write_text('source = "t.parquet"\nwhere = "score > 0.2"\n[summary]\nwhere = "score < 0.8"')
    kept = table.filter(pl.col("score").is_between(0.2, 0.8), shop="a")
    assert cli("summary --config r.toml --where \"shop = 'a'\" --format json").rows[0]["rows"] == len(kept)
    bound = cl.Predictions(table, where="score BETWEEN 0.2 AND 0.8")
    assert cl.summary(bound, where="shop = 'a'").collect()["rows"].item() == len(kept)


@pytest.mark.parametrize(
    "line", ["summary", "slices --over shop", "recalibrate", "fairness --by shop", "calibration"]
)
def test_a_cost_that_no_figure_uses_is_refused_as_a_flag_and_let_be_in_a_recipe(line, cli):
    binary().write_parquet("t.parquet")
    Path("r.toml").write_text("cost-fn = 5")
    assert "No figure here uses --cost-fn" in cli(f"{line} t.parquet --cost-fn 5").err
    assert cli(f"{line} t.parquet --config r.toml").code == 0


def test_a_review_is_not_taken_to_be_free():
    pair = pl.DataFrame({"threshold": [0.8], "review_threshold": [0.3]})
    with pytest.raises(cl.ArgumentError, match="price of a review"):
        cl.matrix(binary(), threshold=pair, cost_fn=5)


def test_thresholds_of_folds_are_no_choice():
    tried = cl.choose(binary(), maximize="f1", folds=3).collect()
    with pytest.raises(cl.ArgumentError, match="only tries a goal"):
        cl.matrix(binary().with_columns(fold=1), threshold=tried)


@pytest.mark.parametrize("score", ["score", "round(score, 1) AS tied", ["score", "round(score, 1) AS tied"]])
def test_random_folds_do_not_depend_on_the_order_of_the_rows(score):
    table = binary(rows=900)
    first, second = (
        cl.choose(rows, score=score, maximize="f1", folds=3).collect()
        for rows in (table, table.sample(fraction=1, shuffle=True, seed=1))
    )
    assert_frame_equal(first, second)
    positives = first["holdout_tp"] + first["holdout_fn"]
    assert (positives / table["label"].sum()).is_between(0.25, 0.42).all()


def test_slices_keeps_the_shares_of_rows_that_are_tied_at_the_top():
    table = pl.DataFrame({"shop": [*"ab"] * 201, "label": True}).with_columns(
        score=pl.when(shop="a").then(0.9).otherwise(pl.int_range(pl.len()) % 4 / 10),
        kind=pl.int_range(pl.len()) % 3,
    )
    found = cl.slices(table, over="shop", top=201.5, metrics="recall").collect()
    assert found["tp", "fn"].row(0) == pytest.approx((0.5, 200.5))


def test_fairness_on_a_cluster_equals_one_process(tmp_path):
    for seed in range(2):
        binary(seed).write_parquet(tmp_path / f"{seed}.parquet")
    with ThreadPoolExecutor(2) as pool:
        spread = cl.fairness(tmp_path, by="shop", cluster=pool).collect()
    assert_frame_equal(spread, cl.fairness(tmp_path, by="shop").collect())


def test_an_output_gets_its_folder(cli):
    binary().write_parquet("t.parquet")
    assert cli("matrix t.parquet -o out/new/file.csv").code == 0
    assert len(pl.read_csv("out/new/file.csv")) == 1


@pytest.mark.parametrize("name", ["run --fast 2", "--top 5", "a --missing drop"])
def test_a_message_keeps_a_columns_name_as_it_is(name):
    with pytest.raises(cl.ArgumentError, match=name):
        cl.summary(binary().rename({"score": name}))
