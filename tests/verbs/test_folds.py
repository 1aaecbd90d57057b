"""`summary` at a threshold, and means over folds. Expected values come from scikit-learn, fold by fold."""

from statistics import mean, stdev

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from report_cases import long_table
from sklearn import metrics as sk

import cutline as cl

ROWS = long_table(rows=600).with_columns(fold=pl.col("id") % 4, shop=pl.col("amount") % 2 == 0)
NEW = ROWS.filter(model="new").drop("model")


def figures(rows, weight=None, threshold=0.4):
    weights = rows[weight].to_numpy() if weight else None
    return {
        "roc_auc": sk.roc_auc_score(rows["label"], rows["score"], sample_weight=weights),
        "f1": sk.f1_score(rows["label"], rows["score"] > threshold, sample_weight=weights),
    }


@pytest.mark.parametrize("weight", [None, "weight"])
def test_auc_and_f1_stand_in_one_row(weight):
    cuts = {"new": 0.4, "old": 0.3}
    table = cl.summary(ROWS, metrics="roc_auc,f1", threshold=cuts, weight=weight).collect()
    assert table.to_dicts() == [
        pytest.approx({"model": model, "threshold": cut, **figures(ROWS.filter(model=model), weight, cut)})
        for model, cut in cuts.items()
    ]


@pytest.mark.parametrize("more", [{}, {"unit": "amount"}, {"cost_fn": "amount", "weight": "weight"}])
def test_a_summary_at_a_threshold_holds_both_verbs_figures_and_intervals(more):
    rows = cl.Predictions(ROWS, **more)
    options = {"by": "region", "totals": True, "interval": 0.9}
    both = cl.summary(rows, threshold=0.4, **options).collect()
    for part in (cl.summary(rows, **options), cl.matrix(rows, threshold=0.4, **options)):
        part = part.drop("tp", "fp", "fn", "tn", strict=False).collect()
        assert_frame_equal(both[part.columns], part)


def test_a_metric_at_a_threshold_needs_one_unless_the_predictions_are_classes():
    for name in ("f1", "sensitivity", "f2", "tp / 2"):
        with pytest.raises(cl.ArgumentError, match=r"at a threshold.*threshold"):
            cl.summary(NEW, metrics=name)
    hard = cl.summary(NEW, predicted="score > 0.4", metrics="rows,f1").collect()
    assert hard.row(0) == pytest.approx((len(NEW), figures(NEW)["f1"]))


@pytest.mark.parametrize("weight", [None, "weight"])
def test_means_and_spreads_equal_those_of_the_folds_taken_alone(weight):
    options = {"by": ["region", "shop"], "totals": True, "threshold": 0.4, "weight": weight}
    rows = ROWS.with_columns(region=pl.when(pl.col("id") % 3 > 0).then(pl.lit("north")))
    table = cl.summary(rows, metrics="rows,roc_auc,f1", folds="fold", **options).collect()
    assert len(table) == 2 * (4 + 2 + 2 + 1)
    for row in table.to_dicts():
        keys = [key for key in ("model", "region", "shop") if key not in (row["total_over"] or "")]
        group_rows = rows.filter(pl.col(key).eq_missing(pl.lit(row[key])) for key in keys)
        by_fold = [figures(fold, weight) for fold in group_rows.partition_by("fold")]
        assert (row["folds"], row["rows"]) == (4, len(group_rows))
        for name in ("roc_auc", "f1"):
            values = [fold[name] for fold in by_fold]
            assert (row[name], row[f"{name}_sd"]) == pytest.approx((mean(values), stdev(values)))
    matrix = cl.matrix(rows, metrics="f1", folds="fold", **options).collect()
    assert_frame_equal(matrix["folds", "f1", "f1_sd"], table["folds", "f1", "f1_sd"])
    pooled = cl.matrix(rows, metrics="f1", **options).drop("f1").collect()
    assert_frame_equal(matrix[pooled.columns], pooled)


def test_an_undefined_fold_is_left_out_with_a_warning():
    rows = NEW.filter((pl.col("fold") != 2) | (pl.col("label") == 0))
    with pytest.warns(cl.CutlineWarning, match=r"mean of roc_auc, ks leaves out .* 1 fold: \(fold=2\)"):
        row = cl.summary(rows, metrics="roc_auc,ks,brier", folds="fold").collect().row(0, named=True)
    areas = [figures(rows.filter(fold=k))["roc_auc"] for k in (0, 1, 3)]
    assert (row["folds"], row["roc_auc"], row["roc_auc_sd"]) == pytest.approx((4, mean(areas), stdev(areas)))


def test_one_fold_has_no_spread():
    one = cl.summary(NEW, metrics="roc_auc", folds="fold", where="fold = 1").collect()
    assert one.row(0) == pytest.approx((1, figures(NEW.filter(fold=1))["roc_auc"], None))


def test_rows_without_a_fold_are_pointed_out():
    with pytest.warns(cl.CutlineWarning, match='no "f" count as a fold'):
        assert cl.matrix(NEW, folds="NULLIF(fold, 0) AS f").collect()["folds"].item() == 4


def test_repeats_and_folds_combine_and_each_fold_may_have_its_threshold():
    assert cl.summary(NEW, folds="shop, fold").collect()["folds"].item() == 8
    choice = cl.choose(NEW, by="fold", maximize="f1").collect()
    row = cl.matrix(NEW, folds="fold", threshold=choice).collect().row(0, named=True)
    assert (row["threshold"], row["tp"]) == (None, choice["tp"].sum())
    assert row["f1"] == pytest.approx(choice["f1"].mean())


def test_keys_that_a_choice_brings_stay_keys():
    choice = cl.choose(NEW, by="shop", maximize="f1").collect()
    table = cl.matrix(NEW, folds="fold", threshold=choice).collect()
    assert_frame_equal(table["shop", "threshold", "tp"], choice["shop", "threshold", "tp"])


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
def test_the_unlabelled_share_is_of_all_folds_together():
    rows = NEW.with_columns(label=pl.when((pl.col("fold") > 0) | (pl.col("id") < 200)).then("label"))
    options = {"by": "region", "totals": True, "missing": "drop"}
    over_folds = cl.summary(rows, folds="fold", **options).collect()
    pooled = cl.summary(rows, **options).collect()
    assert over_folds["unlabelled"].equals(pooled["unlabelled"])


def test_the_bounds_of_stored_counts_hold_the_mean():
    counts = cl.count(NEW, by="fold", thresholds="0:1:0.1").collect()
    row = cl.summary(counts, metrics="roc_auc", folds="fold").collect().row(0, named=True)
    true = mean(figures(fold)["roc_auc"] for fold in NEW.partition_by("fold"))
    assert row["roc_auc_min"] < true < row["roc_auc_max"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 5}, "not the number of folds"),
        ({"folds": "5"}, "not the number of folds"),
        ({"folds": "split"}, 'no column "split"'),
        ({"folds": "fold", "by": "fold"}, "both a key and"),
        ({"folds": "fold", "interval": 0.95}, "not both"),
        ({"folds": "fold", "totals": True}, "needs segments"),
        ({"folds": "fold", "by": "shop AS folds"}, "named like a result column"),
        ({"folds": "fold", "metrics": "prevalence, 2 * prevalence AS prevalence_sd"}, "another name"),
    ],
)
@pytest.mark.parametrize("verb", [cl.summary, cl.matrix])
def test_folds_that_make_no_sense_are_refused(verb, options, message):
    with pytest.raises(cl.ArgumentError, match=message):
        verb(NEW, **options)


def test_the_terminal_draws_the_summed_matrix_and_the_means(cli):
    NEW.write_parquet("t.parquet")
    text = " ".join(cli("matrix t.parquet --folds fold --threshold 0.4 --metrics f1").out.split())
    values = [figures(fold)["f1"] for fold in NEW.partition_by("fold")]
    assert "score > 0.4, summed over 4 folds" in text
    assert f"f1 {mean(values):.4f} {stdev(values):.4f}" in text
