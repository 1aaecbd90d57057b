"""Adverse impact, tables with no labels, and the tables and queries that lenders use in `sql`."""

import datetime as dt

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import cutline as cl
from cutline.verbs.sql.queries import Query

APPLICANTS = pl.DataFrame(
    {
        "g": np.repeat([*"aabbcc"], [50, 50, 62, 38, 4, 6]),
        "score": np.repeat([0.9, 0.1] * 3, [50, 50, 62, 38, 4, 6]),
    }
)
DECLINING = {"by": "g", "threshold": 0.5, "favourable": "unflagged"}


def loans(rows=2000):
    rng = np.random.default_rng(0)
    label = rng.random(rows) < 0.2
    old, new = ((0.2 * skill * label + 0.6 * rng.random(rows)).round(2).astype("f4") for skill in (1, 2))
    day = [dt.date(2025, 1, 1) + dt.timedelta(int(day)) for day in rng.integers(0, 90, rows)]
    columns = {"g": rng.choice(["a", "b"], rows), "day": day, "w": rng.integers(1, 4, rows)}
    return pl.DataFrame({"id": np.arange(rows), "label": label, "old": old, "new": new, **columns})


LOANS = loans()
LONG = LOANS.unpivot(
    ["old", "new"], index=["id", "label", "g", "day", "w"], variable_name="model", value_name="score"
)


# Adverse impact


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [5 / 6, 38 / 60, 1]),
        ({"reference_group": "A"}, [1, 0.76, 1.2]),
        ({"reference_group": "g=b"}, [50 / 38, 1, 60 / 38]),
        ({"favourable": "flagged"}, [50 / 62, 1, 40 / 62]),
    ],
)
def test_each_groups_ratio(options, expected):
    result = cl.fairness(APPLICANTS, interval=0.95, **DECLINING | options).collect()
    assert result["g"].to_list() == ["a", "b", "c"]
    assert result["adverse_impact_ratio"].to_list() == pytest.approx(expected)
    assert (result["adverse_impact_ratio_low"] <= result["adverse_impact_ratio"]).all()
    assert (result["adverse_impact_ratio_high"] >= result["adverse_impact_ratio"]).all()


def test_a_gate_is_put_to_each_group_and_a_small_one_is_no_reference():
    gate = {"require": "adverse_impact_ratio >= 0.8", **DECLINING}
    assert cl.check(APPLICANTS, **gate).collect()["passed"].to_list() == [True, False, True]
    result = cl.check(APPLICANTS, min_rows=30, totals=True, **gate).collect()
    assert result["value"].to_list()[:2] == pytest.approx([1, 0.76])
    assert result["passed"].to_list() == [True, False, None]
    with pytest.warns(cl.CutlineWarning, match="only one group"):
        assert not cl.check(APPLICANTS.filter(g="a"), **gate).collect()["passed"].any()
    with pytest.raises(cl.ArgumentError, match="favourable"):
        cl.check(APPLICANTS, by="g", require="adverse_impact_ratio_low >= 0.8")
    with pytest.raises(cl.DataError, match="must name one of the groups"):
        cl.check(APPLICANTS, reference_group="z", **gate).collect()


@pytest.mark.parametrize("reference", [None, 0])
@pytest.mark.parametrize("rates", [(0.5, 0.5, 0.5, 0.5), (0.6, 0.45, 0.58, 0.05)])
def test_intervals_cover_and_are_of_use(rates, reference):
    rng = np.random.default_rng(0)
    sets, size = 1000, 140
    group = np.tile(np.arange(4).repeat(size), sets)
    table = {
        "model": np.arange(sets).repeat(4 * size),
        "g": group,
        "score": rng.random(len(group)) < np.take(rates, group),
    }
    options = {"by": "g", "threshold": 0.5, "favourable": "flagged", "reference_group": reference}
    result = cl.fairness(pl.DataFrame(table).cast({"score": pl.Float64}), interval=0.95, **options).collect()
    low, high = (result[f"adverse_impact_ratio_{end}"].to_numpy().reshape(sets, 4) for end in ("low", "high"))
    truth = np.array(rates) / rates[0]
    assert ((low <= truth) & (truth <= high)).mean(axis=0).min() >= 0.925
    assert (high - low).mean() < 0.45


def test_the_report_and_the_command_show_it(cli):
    page = cl.report(LOANS, score="new", check="adverse_impact_ratio >= 0.8", **DECLINING)
    rates = LOANS.group_by("g").agg((pl.col("new") <= 0.5).mean())["new"]
    assert f"Adverse impact: The lowest ratio is {rates.min() / rates.max():.4f}" in page.decision
    assert 'id="impact"' in page.html and page.passed
    APPLICANTS.write_csv("t.csv")
    assert "0.6333" in cli("fairness t.csv --by g --threshold 0.5 --favourable unflagged").out


# No labels


def test_loads_need_no_label_column(cli):
    options = {"by": "g", "threshold": 0.5, "metrics": "flag_rate,flagged"}
    result = cl.matrix(APPLICANTS, interval=0.9, **options).collect()
    assert result["flagged"].to_list() == [50, 62, 4] and result["tp"].is_null().all()
    assert cl.summary(APPLICANTS, **options).collect()["flag_rate"].to_list() == [0.5, 0.62, 0.4]
    assert cl.sweep(APPLICANTS, thresholds=[0, 0.5], metrics="flagged").collect()["flagged"].to_list() == [
        210,
        116,
    ]
    assert cl.fairness(APPLICANTS, by="g").collect()["demographic_parity_ratio"].item() == pytest.approx(
        0.4 / 0.62
    )
    assert cl.check(APPLICANTS, threshold=0.5, require="flag_rate < 0.6").collect()["passed"].item()
    APPLICANTS.write_csv("t.csv")
    assert "0.5524" in cli("matrix t.csv --metrics flag_rate").out


@pytest.mark.parametrize(
    "condition", ["fpr < 1", "fp < 999", "unlabelled < 0.1", "positives = 0", "equal_opportunity_ratio > 0"]
)
def test_all_else_still_needs_one(condition):
    with pytest.raises(cl.ArgumentError, match='"label"'):
        cl.check(APPLICANTS, by="g", require=condition)


# SQL


@pytest.mark.parametrize("unit", ["year", "quarter", "month", "week", "day", "hour", "minute"])
@pytest.mark.parametrize("kind", ["frame", "csv"])
def test_date_trunc_is_duckdbs(unit, kind, tmp_path):
    rng = np.random.default_rng(0)
    times = pl.from_epoch(pl.Series("t", rng.integers(-(10**8), 2 * 10**9, 300)), "s")
    table = pl.DataFrame({"t": times, "label": rng.random(300) < 0.5, "score": rng.random(300)})
    query = f"SELECT date_trunc('{unit}', t) AS p, count(*) AS n FROM predictions GROUP BY 1 ORDER BY 1"
    expected = duckdb.sql(query.replace("predictions", '"table"')).pl()
    source = table
    if kind == "csv":
        table.write_csv(source := tmp_path / "t.csv")
    assert_frame_equal(cl.sql(source, query).collect().cast(expected.schema), expected)
    by_key = cl.summary(source, by=f"DATE_TRUNC('{unit.upper()}', t) AS p", metrics="rows").collect()
    assert by_key.cast({"p": expected["p"].dtype}).rows() == expected.rows()


def test_date_trunc_goes_by_local_time():
    time = pl.Series([dt.datetime(2025, 3, 1, 0, 30)] * 2).dt.replace_time_zone("Asia/Tokyo")
    table = pl.DataFrame({"t": time, "label": [0, 1], "score": [0.1, 0.9]})
    assert cl.sql(table, "SELECT date_trunc('month', t) FROM predictions").collect().item(0, 0) == dt.date(
        2025, 3, 1
    )
    assert (
        cl.summary(table, where="date_trunc('month', t) = '2025-03-01'", metrics="rows").collect().item() == 2
    )


def test_a_count_of_rows_is_named_count():
    query = "SELECT g, count(*) FROM predictions GROUP BY g ORDER BY count(*)"
    assert cl.sql(APPLICANTS, query).collect().head(1).to_dicts() == [{"g": "c", "count": 10}]


@pytest.mark.parametrize("rule", ["gt", "le"])
def test_decisions_are_those_of_the_choice(rule):
    rows = LONG if rule == "gt" else LONG.with_columns(score=1 - pl.col("score"))
    choice = cl.choose(rows, by="g", maximize="mcc", rule=rule, weight="w").collect()
    result = cl.sql(rows, "SELECT * FROM decisions", threshold=choice).collect()
    expected = rows.with_columns(cl.flag(choice), positive="label").sort("model", "id")
    names = ["model", "id", "g", "day", "positive", "flagged"]
    assert_frame_equal(result[names], expected[names])
    assert_frame_equal(
        cl.sql(rows, "SELECT * FROM matrix", threshold=choice, weight="w").collect(),
        cl.matrix(rows, threshold=choice, weight="w").collect(),
    )


def test_decisions_keep_rows_with_no_label():
    assert (
        cl.sql(APPLICANTS, "SELECT count(*) FROM decisions WHERE flagged", threshold=0.5).collect().item()
        == 116
    )
    holed = LOANS.with_columns(label=pl.when(pl.col("id") >= 100).then("label"))
    query = "SELECT count(*) FROM decisions WHERE positive IS NULL"
    with pytest.warns(cl.CutlineWarning, match="Left out"):
        assert cl.sql(holed, query, score="new", missing="drop").collect().item() == 100
    with pytest.raises(cl.DataError, match="no label"):
        cl.sql(holed, query, score="new").collect()
    with pytest.raises(cl.ArgumentError, match="flagged needs"):
        cl.sql(APPLICANTS, "SELECT flagged FROM decisions")


def test_monitor_is_a_table():
    options = {
        "score": "new",
        "time": "day",
        "every": "1mo",
        "reference": "day < '2025-02-01'",
        "threshold": 0.5,
    }
    assert_frame_equal(
        cl.sql(LOANS, "SELECT * FROM monitor", **options).collect(), cl.monitor(LOANS, **options).collect()
    )
    expected = cl.monitor(LOANS, metrics="f1", **options).select("estimated_f1").collect()
    assert_frame_equal(cl.sql(LOANS, "SELECT estimated_f1 FROM monitor", **options).collect(), expected)


@pytest.mark.parametrize("weight", [None, "w"])
def test_the_swap_set(weight):
    size = pl.col("w") if weight else pl.col("w") * 0 + 1
    expected = LOANS.group_by(baseline_flagged=pl.col("old") > 0.5, flagged=pl.col("new") > 0.5).agg(
        rows=size.sum(), positives=(size * pl.col("label")).sum()
    )
    expected = expected.with_columns(positive_rate=pl.col("positives") / pl.col("rows")).sort(pl.nth(0, 1))
    options = {"threshold": 0.5, "param": {"baseline": "old"}, "weight": weight}
    for source, more in (
        (LOANS, {"score": ["old", "new"]}),
        (LONG.sample(fraction=1, shuffle=True), {"id": "id"}),
    ):
        result = cl.sql(source, "swap_set", **options, **more).collect()
        assert_frame_equal(result.drop("model"), expected, check_dtypes=False)
    with pytest.raises(cl.ArgumentError, match='baseline = "odl" is not a model'):
        cl.sql(LONG, "swap_set", id="id", **options | {"param": {"baseline": "odl"}}).collect()
    with pytest.raises(cl.ArgumentError, match="swap_set needs `id=`"):
        cl.sql(LONG, "swap_set", **options)
    with pytest.raises(cl.DataError, match="twice"), pytest.warns(cl.CutlineWarning):
        cl.sql(pl.concat([LONG, LONG]), "swap_set", id="id", **options).collect()


def test_the_vintage_table_has_the_same_bands_in_every_period():
    table = LOANS.with_columns(score=np.random.default_rng(1).permutation(2000) + 300)
    result = cl.sql(table, "gains_by_period", time="day", param={"bands": 4}).collect()
    expected = table.group_by(
        period=pl.col("day").dt.truncate("1mo"), band=(pl.col("score") - 300) // 500 + 1
    )
    expected = expected.agg(rows=pl.len(), positive_rate=pl.col("label").mean()).sort("period", "band")
    expected = expected.with_columns(
        share=pl.col("rows") / pl.sum("rows").over("period"), score_from=pl.col("band") * 500 - 200
    )
    assert_frame_equal(result[expected.columns], expected, check_dtypes=False)


@pytest.mark.parametrize(
    ("name", "param"), [("swap_set", {"baseline": "old"}), ("gains_by_period", {"bands": 5})]
)
def test_duckdb_gives_the_same_rows_over_exported_decisions(name, param):
    options = {"id": "id", "threshold": 0.5, "weight": "w"}
    if name == "gains_by_period":
        options |= {"time": "day AS period", "every": "1mo"}
    decisions = cl.sql(LONG, "SELECT * FROM decisions", **options).collect()  # noqa: F841
    expected = duckdb.sql(Query.of(name).text, params=param).pl()
    assert_frame_equal(cl.sql(LONG, name, param=param, **options).collect(), expected, check_dtypes=False)


def test_adverse_impact_does_not_guess_what_reviewers_decide():
    zone = pl.DataFrame({"threshold": [0.95], "review_threshold": [0.5]})
    with pytest.raises(cl.ArgumentError, match="reviewed case"):
        cl.check(
            APPLICANTS, **DECLINING | {"threshold": zone}, require="adverse_impact_ratio >= 0.8"
        ).collect()


def test_queries_on_a_table_with_no_labels():
    result = cl.sql(
        APPLICANTS, "SELECT g, tp, flag_rate FROM matrix", by="g", threshold=0.5, metrics="flag_rate"
    )
    assert result.collect().rows() == [("a", None, 0.5), ("b", None, 0.62), ("c", None, 0.4)]
    result = cl.sql(APPLICANTS, "SELECT max(flag_rate) FROM sweep WHERE threshold > 0.5")
    assert result.collect().item() == pytest.approx(116 / 210)
    unlabelled = loans().drop("label")
    swaps = cl.sql(unlabelled, "swap_set", score=["old", "new"], threshold=0.5, param={"baseline": "old"})
    assert swaps.collect()["positives"].count() == 0


def test_a_vintage_table_keeps_a_null_model_and_allows_a_column_named_period():
    rows = loans().with_columns(score="old", model=pl.when(g="a").then("g"), period=pl.lit("x"))
    result = cl.sql(rows, "gains_by_period", time="day").collect()
    assert result["rows"].sum() == len(rows)
    assert result["period"].n_unique() == 3


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
def test_a_rules_own_keys_do_not_split_the_groups():
    rows = APPLICANTS.filter(pl.col("g") != "c").with_columns(
        channel=pl.int_range(200) % 2, label=pl.int_range(200) % 3 == 0
    )
    options = DECLINING | {"threshold": pl.DataFrame({"channel": [0, 1], "threshold": [0.5, 0.6]})}
    condition = "adverse_impact_ratio >= 0.8"
    result = cl.check(rows, **options, require=[condition, "flag_rate < 1"], min_rows=60).collect()
    on_impact = result.filter(condition=condition)["g", "total_over", "value", "passed"]
    assert on_impact.rows() == [("a", "channel", 1, True), ("b", "channel", pytest.approx(0.76), False)]
    report = cl.report(rows, **options, check=condition, min_rows=60)
    assert not report.passed
    assert "0.7600" in report.decision


def test_a_segment_may_be_named_decision():
    rows = pl.DataFrame({"label": [1, 0], "score": [0.9, 0.2], "decision": ["declined", "approved"]})
    result = cl.sql(rows, "SELECT decision, flagged FROM decisions", by="decision", threshold=0.5)
    assert result.collect().rows() == [("declined", True), ("approved", False)]


def test_decisions_from_rows_that_are_held_on_disk():
    rows = loans(3000).rename({"old": "score"})
    options = {"threshold": 0.5, "where": "g = 'a'"}
    query = "SELECT id, flagged FROM decisions"
    assert_frame_equal(
        cl.sql(rows, query, memory_limit="1MB", **options).collect(), cl.sql(rows, query, **options).collect()
    )
