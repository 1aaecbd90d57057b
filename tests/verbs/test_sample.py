"""`sample`: every row has a known chance, and the labels go where they tell most."""

import numpy as np
import polars as pl
import pytest
from class_cases import PETS, pets
from labels import designed_samples, pool
from polars.testing import assert_frame_equal

import cutline as cl


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    rows = pool(rows=4000).with_row_index("id")
    other = (rows["score"] * np.exp(rng.normal(0, 1, len(rows)))).clip(0, 1)
    return rows.with_columns(other=other, shop=rng.choice(["a", "b", "c"], len(rows), p=[0.9, 0.09, 0.01]))


def test_it_gives_so_many_of_the_sources_rows_in_an_order_that_tells_nothing(table):
    got = cl.sample(table.drop("label"), size=300, seed=1).collect()
    assert got.columns == [*table.drop("label").columns, "stratum", "weight"]
    assert_frame_equal(got.drop("stratum", "weight"), table.drop("label")[got["id"]])
    assert got["id"].n_unique() == 300 and got["weight"].sum() == pytest.approx(len(table))
    for name in ("id", "score", "weight"):
        assert abs(np.corrcoef(got[name].rank(), np.arange(300))[0, 1]) < 0.2


def test_the_seed_alone_decides(table, small_chunks, tmp_path):
    table.write_parquet(tmp_path / "t.parquet", row_group_size=500)
    table.write_csv(tmp_path / "t.csv")
    want = cl.sample(table, size=60, by="shop", seed=3, where="shop <> 'c'").collect()["id", "weight"]
    for source in (tmp_path / "t.parquet", tmp_path / "t.csv", table.drop("label")):
        got = cl.sample(source, size=60, by="shop", seed=3, where="shop <> 'c'").collect()
        assert got["id", "weight"].rows() == want.rows()
    assert set(cl.sample(table, size=60, by="shop", seed=4, where="shop <> 'c'").collect()["id"]) != set(
        want["id"]
    )


@pytest.mark.slow
def test_each_rows_weight_is_the_inverse_of_its_chance():
    rows = pl.DataFrame({"score": [0.0] * 30 + [0.3] * 10 + [1.0] * 10}).with_row_index("id")
    picks = designed_samples(rows, 12, 300)
    stands_for = picks.group_by("id").agg(pl.sum("weight") / 300)["weight"]
    assert len(stands_for) == 50 and stands_for.is_between(0.5, 1.6).all()


def test_segments_get_equal_shares_as_far_as_they_have_rows(table):
    got = cl.sample(table, size=300, by="shop").collect()
    sizes = dict(table["shop"].value_counts().rows())
    labels = dict(got["shop"].value_counts().rows())
    assert labels["c"] == sizes["c"] and abs(labels["a"] - labels["b"]) <= 1
    assert dict(got.group_by("shop").agg(pl.sum("weight")).rows()) == pytest.approx(sizes)
    assert got.group_by("stratum").agg(pl.n_unique("shop"))["shop"].max() == 1


def test_the_metric_steers_the_labels(table):
    def flagged(metrics):
        return (cl.sample(table, size=200, metrics=metrics).collect()["score"] > 0.5).mean()

    assert flagged("precision") > 0.8 > flagged("f1") > flagged("roc_auc") > 0


def test_models_share_one_sample_that_favours_their_disagreements(table):
    wide = cl.sample(table, size=200, score=["score", "other"]).collect()
    long = table.unpivot(
        ["score", "other"], index=["id", "label"], variable_name="model", value_name="p"
    ).rename({"p": "score"})
    picked = cl.sample(long.sample(fraction=1, shuffle=True, seed=0), size=200, id="id").collect()
    differ = (pl.col("score") > 0.5) != (pl.col("other") > 0.5)
    for ids in (wide["id"], picked["id"]):
        assert ids.n_unique() == len(ids) == 200
        assert table[ids].select(differ.mean()).item() > 5 * table.select(differ.mean()).item()
    with pytest.raises(cl.ArgumentError, match="needs `id=`"):
        cl.sample(long, size=200).collect()


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
def test_a_labelled_sample_brings_its_design_through_labels(table):
    options = {"score": ["score", "other"], "baseline": "other", "metrics": "f1", "id": "id"}
    picked = cl.sample(table, size=200, score=options["score"]).collect()
    want = cl.compare(picked, weight="weight", strata="stratum", **options).collect()
    # The source's own weights must not be taken for the sample's.
    source = table.drop("label").with_columns(weight=1.0)
    labels = picked["id", "label", "weight", "stratum"]
    got = cl.compare(source, labels=labels, weight="weight", strata="stratum", **options).collect()
    assert_frame_equal(got, want)


@pytest.mark.parametrize(
    "options",
    [
        {"score": "score * 700 + 150", "threshold": 500},
        {"score": "0 - score", "rule": "lt", "threshold": -0.5},
        {"predicted": "score > 0.5"},
        {"score": "score * 0"},
        {"metrics": "average_precision,brier,mcc"},
        {"metrics": "cost", "cost_fn": 5, "cost_fp": 1},
        {"bands": "id=quantiles:2"},
        {"threshold": pl.DataFrame({"shop": ["a", "b", "c"], "threshold": [0.2, 0.5, 0.7]})},
    ],
)
def test_any_score_gives_a_whole_sample(table, options):
    got = cl.sample(table, size=120, **options).collect()
    assert len(got) == 120 and got["weight"].sum() == pytest.approx(len(table))


def test_top_classes_are_sampled_by_their_confidence():
    got = cl.sample(pets(500).drop("label"), classes=PETS, top_class=True, size=50).collect()
    assert got["weight"].sum() == pytest.approx(500)


def test_weights_multiply_and_a_column_of_that_name_is_kept(table):
    got = cl.sample(table.with_columns(weight=2.0), size=100, weight="weight").collect()
    assert got["weight"].sum() == pytest.approx(2 * len(table)) and (got["source_weight"] == 2).all()


@pytest.mark.parametrize("size", [1, 3, 9, 20, 25])
def test_a_small_size_or_table(size):
    got = cl.sample({"score": np.linspace(0, 1, 20)}, size=size).collect()
    assert len(got) == min(size, 20) and got["weight"].sum() == pytest.approx(20)


def test_a_row_with_no_score_is_refused_or_left_out(table):
    gaps = table.with_columns(pl.when(pl.col("id") % 4 > 0).then("other"))
    with pytest.raises(cl.DataError, match="no score"):
        cl.sample(gaps, size=50, score="other").collect()
    with pytest.warns(cl.CutlineWarning, match="Left out"):
        got = cl.sample(gaps, size=50, score=["score", "other"], missing="drop").collect()
    assert got["weight"].sum() == pytest.approx(3000)


def test_the_command_says_what_width_to_expect(table, cli):
    table.write_parquet("t.parquet")
    done = cli("sample t.parquet --size 400 --threshold 0.5 -o to_label.csv")
    expected = float(done.out.split("width")[1].split()[0])
    got = cl.matrix("to_label.csv", weight="weight", strata="stratum", interval=0.95).collect()
    assert expected == pytest.approx((got["f1_high"] - got["f1_low"]).item(), rel=0.25)
