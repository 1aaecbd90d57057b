"""`explain`: the parts add up to what `matrix` gives, and each cause gets its own."""

import math

import numpy as np
import polars as pl
import pytest
from class_cases import PETS, pets
from polars.testing import assert_frame_equal

import cutline as cl
from cutline.results.explanations import finding

PARTS = ["from_mix", "from_prevalence", "from_model"]
BEFORE = pl.col("when") == "before"


def cells(when, **shops):
    """Rows with these tp, fp, fn and tn in each shop."""
    kinds = [(True, 0.9), (False, 0.9), (True, 0.1), (False, 0.1)]
    rows = [
        (when, shop, *kind)
        for shop, counts in shops.items()
        for kind, n in zip(kinds, counts, strict=True)
        for _ in range(n)
    ]
    return pl.DataFrame(rows, schema=["when", "shop", "label", "score"], orient="row")


def changed(**shops):
    usual = {"web": (90, 10, 10, 390), "app": (30, 40, 20, 410)}
    return pl.concat([cells("before", **usual), cells("after", **(usual | shops))])


def random_rows(seed, n=600):
    rng = np.random.default_rng(seed)
    is_before = rng.random(n) < 0.4
    label = rng.random(n) < 0.3 + 0.1 * is_before
    return pl.DataFrame(
        {
            "when": np.where(is_before, "before", "after"),
            "shop": rng.integers(0, 5, n) + is_before,
            "region": rng.choice(["north", "south", None], n).tolist(),
            "label": label,
            "score": 1 / (1 + np.exp(1 - rng.normal(size=n) - label * (1 + is_before))),
            "weight": rng.uniform(0.5, 2, n),
            "amount": rng.uniform(1, 50, n),
        }
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_parts_of_every_metric_add_up_to_its_change(seed):
    table = random_rows(seed)
    options = {
        "weight": "weight",
        "cost_fn": "amount",
        "cost_fp": 3,
        "metrics": ["all", "tp / (fn + 0.5 * fp) AS mine"],
    }
    got = cl.explain(table, reference=BEFORE, over="shop,region", **options).collect()
    after, before = cl.matrix(table, by="when", **options).collect().to_dicts()
    sizes = dict(table.group_by("when").agg(pl.sum("weight")).rows())
    for (metric, _), rows in got.group_by("metric", "over"):
        scale = sizes["after"] / sizes["before"] if metric in ("cost", "flagged") else 1
        change = after[metric] - before[metric] * scale
        assert sum(rows.select(PARTS).sum().row(0)) == pytest.approx(change, rel=1e-11)
        assert rows["change"].unique().item() == pytest.approx(change)
    assert got.filter(metric="f1")["contribution"].abs().is_sorted(descending=True)


@pytest.mark.parametrize(
    ("app", "cause", "words"),
    [
        ((90, 120, 60, 1230), "from_mix", "the mix of rows"),
        ((3, 44, 2, 451), "from_prevalence", "the share of positives"),
        ((30, 140, 20, 310), "from_model", "the model"),
    ],
)
def test_one_cause_gets_the_whole_change(app, cause, words):
    got = cl.explain(changed(app=app), reference=BEFORE, over="shop", metrics="precision").collect()
    change = (90 + app[0]) / (100 + app[0] + app[1]) - 120 / 170
    assert got.select(PARTS).sum().row(0) == pytest.approx(
        [change * (part == cause) for part in PARTS], abs=1e-12
    )
    assert f"The leading cause is {words}" in cl.to_markdown(got)


def test_two_causes_share_a_change_by_the_path_integral():
    """precision = x / (x + y). With x = 1 + t and y = 1 + 2t, x's part is the integral of y / (x + y)²."""
    table = pl.concat(
        [
            cells("before", a=(10, 10, 30, 50), b=(0, 0, 1, 1)),
            cells("after", a=(20, 10, 20, 50), b=(0, 1, 1, 0)),
        ]
    )
    table = pl.concat(
        [table.filter(shop="a"), cells("before", b=(0, 0, 0, 20)), cells("after", b=(0, 20, 0, 0))]
    )
    got = cl.explain(table, reference=BEFORE, over="shop", metrics="precision").collect()
    of_x = 2 / 9 * math.log(5 / 2) - 1 / 30
    assert dict(got["slice", "from_model"].rows()) == pytest.approx(
        {"shop = 'a'": of_x, "shop = 'b'": 2 / 5 - 1 / 2 - of_x}
    )


def test_a_shift_in_one_columns_mix_is_not_blamed_on_the_model_in_another():
    table = changed(app=(120, 160, 80, 1640)).with_columns(coin=pl.int_range(pl.len()) % 2)
    said = cl.to_markdown(cl.explain(table, reference=BEFORE, over="coin,shop", metrics="precision"))
    assert "beyond noise" in said and "The leading cause is the mix of rows" in said


def test_a_slice_is_a_condition_that_selects_its_rows():
    table = random_rows(0)
    got = cl.explain(
        table, reference=BEFORE, over="region,amount", bands="amount=10", metrics="recall"
    ).collect()
    assert got.height == 5
    for row in got.iter_rows(named=True):
        want = cl.matrix(table, where=[row["slice"], ~BEFORE]).collect()
        assert row["value"] == pytest.approx(want["recall"].item())


def test_counts_and_another_source_give_the_same():
    table = random_rows(1)
    options = {"over": "shop", "by": "region", "metrics": "precision,mcc"}
    want = cl.explain(table, reference=BEFORE, **options).collect()
    counts = cl.count(table, by="when,shop,region").collect()
    assert_frame_equal(cl.explain(counts, reference=BEFORE, **options).collect(), want)
    assert_frame_equal(
        cl.explain(table.remove(BEFORE), reference=table.filter(BEFORE), **options).collect(), want
    )


def test_each_class_is_explained_against_the_rest():
    table = pets(400).with_columns(early=pl.int_range(pl.len()) < 150)
    got = cl.explain(table, classes=PETS, reference="early", metrics="recall").collect()
    recall = cl.matrix(table, classes=PETS, by="early").collect()["recall"].to_numpy().reshape(2, -1)
    assert got["contribution"].to_list() == pytest.approx(recall[0] - recall[1])


@pytest.mark.parametrize(("drop", "least", "most"), [(0, 0.01, 0.08), (0.15, 0.8, 1)])
def test_the_test_of_the_change_holds_its_level_and_has_power(drop, least, most):
    rng, n = np.random.default_rng(0), 400 * 500
    is_before = rng.random(n) < 0.5
    is_caught = rng.random(n) < 0.7 - drop * ~is_before
    table = pl.DataFrame(
        {"set": np.arange(n) % 400, "early": is_before, "label": 1, "score": is_caught * 1.0}
    )
    got = cl.explain(table, by="set", reference="early", metrics="recall").collect()
    assert least <= (got["p_value"] < 0.05).mean() <= most


def test_a_step_is_not_split():
    with pytest.warns(cl.CutlineWarning, match="has a step"):
        got = cl.explain(
            changed(app=(30, 140, 20, 310)), reference=BEFORE, metrics="round(precision, 1) AS p"
        ).collect()
    assert got["contribution"].to_list() == [None]


@pytest.mark.parametrize(
    ("reference", "message"), [("shop = 'x'", "No labelled row"), ("shop <> 'x'", "Every labelled row")]
)
def test_both_sides_need_rows(reference, message):
    with pytest.raises(cl.DataError, match=message):
        cl.explain(changed(), reference=reference).collect()


def test_the_chart_and_the_report_show_the_causes():
    table = changed(app=(30, 140, 20, 310))
    table = table.with_columns(day=pl.date(2025, 1, 1) + pl.duration(days=(~BEFORE).cast(int)))
    chart = cl.charts.explain(cl.explain(table, reference=BEFORE, over="shop"))
    assert "shop = 'app'" in chart.to_json()
    page = cl.report(table, time="day", by="shop", reference=BEFORE, threshold=0.5).html
    assert "precision fell from 0.7059 to 0.4444, which is beyond noise" in page


def test_a_column_whose_values_never_repeat_names_no_cause():
    rows = pl.DataFrame({"id": range(400), "label": 1, "os": ["ios", "web"] * 200})
    rows = rows.with_columns(score=pl.when(pl.col("id") >= 200, os="ios").then(0.1).otherwise(0.9))

    def said(over):
        return finding(cl.explain(rows, reference="id < 200", over=over, metrics="recall").collect())

    assert "The leading cause is the model" in said("os,id")
    assert "cannot show the cause" in said("id")
