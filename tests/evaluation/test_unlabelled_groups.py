"""Groups that `--missing drop` leaves empty, as the newest days are while their labels are on the way."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from report_cases import long_table

import cutline as cl

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")

ROWS = long_table(rows=400).with_columns(lot=pl.col("id") % 4)
LATE = ROWS.with_columns(label=pl.when(pl.col("lot") != 1).then("label"))
HALF = ROWS.with_columns(label=pl.when(pl.col("id") % 5 != 0).then("label"))


@pytest.mark.parametrize("is_counted", [False, True])
@pytest.mark.parametrize("verb", ["matrix", "confusion", "summary"])
def test_a_top_passes_over_a_group_with_no_labels(verb, is_counted):
    late, rest = (
        cl.count(table, by="lot").collect() if is_counted else table
        for table in (LATE, LATE.drop_nulls("label"))
    )
    found = getattr(cl, verb)(late, missing="drop", top=10, top_per="lot").collect()
    assert_frame_equal(found, getattr(cl, verb)(rest, top=10, top_per="lot").collect())


def test_each_group_keeps_its_own_cut_beside_one_with_no_labels():
    found = cl.matrix(LATE, missing="drop", by="lot", top=10, top_per="lot", metrics="flagged").collect()
    assert found["flagged"].to_list() == pytest.approx([10] * 8)


def test_gaps_show_the_share_of_unlabelled_rows():
    options = {"missing": "drop", "by": "region", "threshold": 0.3}
    found = cl.fairness(HALF, time="day", every="1y", **options).collect()
    plain = cl.fairness(
        HALF.drop_nulls("label"), time="day", every="1y", by="region", threshold=0.3
    ).collect()
    of_loads = pl.selectors.starts_with("demographic_parity")
    assert_frame_equal(found.drop("unlabelled", of_loads), plain.drop(of_loads))
    whole = HALF.with_columns(label=pl.col("id") % 2)
    whole = cl.fairness(whole, time="day", every="1y", by="region", threshold=0.3).collect()
    assert_frame_equal(found.select(of_loads), whole.select(of_loads))
    assert found["unlabelled"].to_list() == pytest.approx([0.2, 0.2])
    assert cl.check(HALF, require="equal_opportunity_difference <= 1", **options).collect()["passed"].all()


@pytest.mark.parametrize("method", ["isotonic", "sigmoid", "prior"])
def test_a_group_with_no_labels_gets_no_recalibration(method):
    options = {"by": "lot", "method": method, "weight": "weight", "holdout": "id < 100"}
    with pytest.warns(cl.CutlineWarning) as said:
        found = cl.recalibrate(LATE, missing="drop", **options).collect()
    assert any("no function for it" in str(each.message) for each in said)
    assert_frame_equal(
        found.drop("unlabelled"), cl.recalibrate(LATE.drop_nulls("label"), **options).collect()
    )


@pytest.mark.parametrize(
    ("verb", "budget"),
    [("matrix", {"top": 50}), ("choose", {"maximize": "recall", "require": "flagged <= 50"})],
)
def test_a_budget_is_spent_on_the_unlabelled_rows_too(verb, budget):
    found = getattr(cl, verb)(HALF, missing="drop", metrics="flagged", **budget).collect()
    for row in found.iter_rows(named=True):
        scores = HALF.filter(model=row["model"])["score"]
        assert row["flagged"] == pytest.approx((scores > row["threshold"]).sum(), abs=1)
        assert row["flagged"] > row["tp"] + row["fp"]


@pytest.mark.parametrize("spread", [{}, {"interval": 0.9}, {"totals": True, "interval": 0.9}])
@pytest.mark.parametrize(
    "lost", ["lot = 0", "lot = 3", "EXTRACT(month FROM day) = 4", "lot = 1 AND id < 200"]
)
@pytest.mark.many
def test_groups_with_no_scores_leave_monitors_other_figures_alone(lost, spread):
    table = ROWS.with_columns(score=pl.when(~pl.sql_expr(lost)).then("score"))
    options = {
        "by": "lot",
        "time": "day",
        "every": "1mo",
        "reference": "id < 200",
        "threshold": 0.3,
        **spread,
    }
    with pytest.warns(cl.CutlineWarning) as said:
        found = cl.monitor(table, missing="drop", **options).collect()
    assert any("no score" in str(each.message) for each in said)
    assert found.filter(rows=0)["alert"].null_count() == 0
    plain = cl.monitor(table.drop_nulls("score"), **options).collect()
    assert_frame_equal(
        *(own.filter(pl.col("rows") > 0).drop("alert", "unscored", strict=False) for own in (found, plain))
    )


def test_a_fold_with_no_labels_has_no_held_out_figures():
    goal = {"maximize": "recall", "require_total": "flag_rate <= 0.3", "by": "region", "weight": "weight"}
    found = cl.choose(LATE, missing="drop", folds="lot", **goal).collect()
    assert found["holdout_recall"].is_null().equals(found["lot"] == 1, check_names=False)
