"""`monitor` alerts on rows that did not come or cannot be judged, unless the reference shows the same."""

from datetime import date, datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import cutline as cl

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
START = date(2025, 1, 6)
FOUR_WEEKS = "day < '2025-02-03'"


def steady(days, rows=300, rate=0.2, seed=0, **keys):
    """A calibrated model with so many rows on each of these days."""
    rng = np.random.default_rng(seed)
    day = np.repeat(list(days), rows)
    label = rng.random(len(day)) < rate
    logit = 3 * (rng.normal(size=len(day)) + 3 * label - 1.5) + np.log(rate / (1 - rate))
    table = pl.DataFrame(
        {"day": np.datetime64(START) + day, "label": label, "score": 1 / (1 + np.exp(-logit))}
    )
    return table.with_columns(**{name: pl.lit(value) for name, value in keys.items()})


def mondays(weeks=8, **more):
    return steady(range(0, 7 * weeks, 7), **more)


def on(day):
    return pl.col("day") == START + timedelta(days=day)


def watched(table, **options):
    return cl.monitor(table, **{"time": "day", "every": "1w", "reference": FOUR_WEEKS} | options).collect()


def alerts(table, *keys, **options):
    """By the keys, and then the day's number."""
    alerted = watched(table, **options).drop_nulls("alert")
    alerted = alerted.with_columns((pl.col("day") - START).dt.total_days())
    groups = alerted.select(*keys, "day").rows() if keys else alerted["day"]
    return dict(zip(groups, alerted["alert"], strict=True))


def passes(table, require="alert IS NULL", **options):
    return watched(table, require=require, **options)["passed"].all()


TWO = pl.concat([mondays(shop="a"), mondays(seed=1, shop="b")])
TEST_SET = pl.concat([mondays(4, seed=2, shop="a"), mondays(4, seed=3, shop="b")]).drop("day")


@pytest.mark.parametrize("reference", [FOUR_WEEKS, TEST_SET], ids=["within", "apart"])
@pytest.mark.parametrize("stored", [False, True])
def test_a_segment_that_went_has_a_row_and_an_alert_in_each_period_since(reference, stored):
    table = TWO.remove(on(42) | on(49), shop="b")
    source = cl.count(table, by="shop", time="day").collect() if stored else table
    expected = "no rows came, where about 300 were expected"
    assert alerts(source, "shop", by="shop", reference=reference) == {
        ("b", 42): expected,
        ("b", 49): expected,
    }


def test_a_segment_of_the_reference_is_missed_on_the_first_night():
    tonight = TWO.filter(on(49), shop="a")
    assert list(alerts(tonight, "shop", by="shop", reference=TEST_SET)) == [("b", 49)]
    assert not alerts(tonight, by="shop", reference=TEST_SET, where="shop = 'a'")


def test_a_segment_that_has_all_but_gone_is_an_alert_and_a_surge_in_another_is_not():
    trickle = TWO.remove(on(49), pl.int_range(pl.len()) % 100 > 0, shop="b")
    assert alerts(trickle, "shop", by="shop")["b", 49].startswith("only 3 rows came")
    assert not alerts(pl.concat([TWO, steady([49], 9000, seed=5, shop="a")]), by="shop")


def test_what_is_missing_fails_any_condition_but_one_that_names_its_keys():
    table = TWO.remove(on(49), shop="b")
    for condition in ("recall IS NULL OR recall > 0.1", "rows < 30 OR psi < 1"):
        assert not passes(table, condition, by="shop")
    assert passes(table, "shop = 'b' OR alert IS NULL", by="shop")


def test_junit_fails_where_the_exit_code_does(cli):
    TWO.remove(on(49), shop="b").write_parquet("t.parquet")
    line = f'monitor t.parquet --by shop --time day --every 1w --reference "{FOUR_WEEKS}"'
    done = cli(f"{line} --require 'recall IS NULL OR recall > 0.1' --format junit")
    (failure,) = ElementTree.fromstring(done.out).iter("failure")
    assert done.code == 1 and "no rows came" in failure.text


def test_a_tiny_segment_may_come_and_go_and_a_tiny_model_may_not():
    tiny = pl.concat([steady([0, 14, 42], 1, shop="c"), steady([49], 2, shop="d")])
    assert not alerts(pl.concat([TWO, tiny]), by="shop")
    assert list(alerts(pl.concat([TWO, tiny]).rename({"shop": "model"}), "model")) == [("d", 49)]


def test_one_outage_in_the_reference_makes_another_ordinary_but_not_a_long_one():
    table = pl.concat([mondays(10, shop="a"), mondays(10, seed=1, shop="b").remove(on(7))])
    assert not alerts(table.remove(on(42), shop="b"), by="shop")
    gone = table.remove(pl.col("day") >= START + timedelta(weeks=5), shop="b")
    assert list(alerts(gone, "shop", by="shop")) == [("b", 56), ("b", 63)]


@pytest.mark.slow
def test_volumes_that_swing_in_the_reference_too_rarely_raise_an_alert():
    alerted = 0
    for seed in range(10):
        sizes = np.random.default_rng(seed).gamma(4, 50, (3, 70)).astype(int) + 1
        shops = [steady(range(70), rows, seed=3 * seed + k, shop=k) for k, rows in enumerate(sizes)]
        alerted += bool(alerts(pl.concat(shops), by="shop", every="1d"))
    assert alerted <= 1


def test_cases_that_only_another_model_or_the_labels_have_are_unscored():
    cases = mondays().with_row_index("id")
    kept = cases.remove(on(49), pl.col("id") % 5 > 0)
    table = pl.concat([cases.with_columns(model=pl.lit("old")), kept.with_columns(model=pl.lit("new"))])
    assert alerts(table, "model", id="id") == {("new", 49): "240 of 300 rows have no score"}
    assert watched(table, id="id", latest=1, require="unscored < 0.5")["unscored"].to_list() == [0.8, 0]
    late = watched(kept.drop("label"), labels=cases["id", "label"], id="id", missing="drop")
    assert late["unscored"].to_list() == pytest.approx([240 / 2400] * 8)


WEEKDAYS = [day for day in range(56) if day % 7 < 5]


@pytest.mark.parametrize(
    "reference", [FOUR_WEEKS, steady(WEEKDAYS[:10], seed=1), TEST_SET], ids=["within", "dated", "undated"]
)
def test_empty_weekends_are_ordinary_and_an_empty_wednesday_is_not(reference):
    assert not alerts(steady(WEEKDAYS), every="1d", reference=reference)
    assert list(alerts(steady(WEEKDAYS).remove(on(44)), every="1d", reference=reference)) == [44]


def test_a_weekend_is_a_gap_where_the_reference_has_rows_on_them():
    assert list(alerts(steady(range(42)).remove(on(33) | on(34)), every="1d")) == [33, 34]


def test_one_segment_may_close_on_weekends_and_all_may_be_quiet_then():
    table = pl.concat([steady(range(56), shop="a"), steady(WEEKDAYS, seed=1, shop="b")])
    assert not alerts(table, by="shop", every="1d")
    assert not alerts(pl.concat([steady(WEEKDAYS), steady(range(56), 9, seed=1)]), every="1d")


def test_hours_are_followed_through_nights_and_a_change_of_the_clocks():
    hours = pl.datetime_range(
        datetime(2025, 3, 24), datetime(2025, 4, 5), "1h", time_zone="Europe/Paris", eager=True
    )
    hours = hours.filter(hours.dt.hour().is_between(8, 17))
    table = steady(range(len(hours)), 100).with_columns(day=hours.gather(np.arange(len(hours)).repeat(100)))
    options = {"every": "2h", "reference": "day < '2025-04-01'"}
    assert watched(table, **options)["alert"].count() == 0
    holed = table.remove(pl.col("day").dt.day() == 3, pl.col("day").dt.hour().is_in([10, 11]))
    assert watched(holed, **options).drop_nulls("alert")["day"].dt.hour().to_list() == [10]


def test_a_gap_stays_in_sight_until_the_period_after_it_is_no_longer_the_latest():
    assert list(alerts(mondays().remove(on(42)), latest=1)) == [42]
    assert not alerts(mondays().remove(on(35)), latest=1)


def test_a_reference_from_long_ago_leaves_no_gap():
    assert not alerts(pl.concat([mondays(4), steady(range(700, 728, 7), seed=1)]))


@pytest.mark.parametrize("stray", [date(2052, 2, 24), date(2025, 4, 1), date(1970, 1, 1)])
def test_a_stray_date_moves_nothing_and_many_are_an_alert(stray):
    table = pl.concat([mondays(), mondays(1, rows=1).with_columns(day=stray)])
    assert watched(table, latest=1)["day"].to_list() == [START + timedelta(weeks=7)]
    assert passes(table, latest=1)
    assert not passes(mondays().with_columns(day=pl.when(on(49)).then(stray).otherwise("day")), latest=1)


def test_a_period_that_has_hardly_begun_does_not_hide_the_one_before():
    latest = watched(pl.concat([mondays(), steady([56], 2)]), latest=1)
    assert latest["rows", "alert"].rows() == [(300, None), (2, None)]


def test_missing_scores_are_an_alert_beyond_the_references_share_or_a_named_bound():
    def lacking(usual, latest):
        every = pl.when(on(49)).then(latest).otherwise(usual)
        return mondays().with_columns(score=pl.when(pl.int_range(1, pl.len() + 1) % every > 0).then("score"))

    assert not alerts(lacking(20, 20), missing="drop")
    assert alerts(lacking(20, 4), missing="drop") == {49: "75 of 300 rows have no score"}
    assert not passes(lacking(20, 4), "psi < 1", missing="drop")
    assert passes(lacking(20, 4), ["alert IS NULL", "unscored <= 0.25"], missing="drop")
    assert not passes(lacking(20, 1), "unscored <= 0.25", missing="drop")


def test_rows_with_no_date_are_an_alert_unless_the_reference_has_as_many():
    def undated(table):
        return table.with_columns(day=pl.when(pl.int_range(pl.len()) % 20 > 0).then("day"))

    assert alerts(undated(mondays()), latest=1) == {None: "120 rows came with no date"}
    assert not alerts(undated(mondays()), reference=undated(mondays(seed=1)))


@pytest.mark.parametrize("rate", [0.001, 0.3])
def test_the_default_tolerance_sees_a_flag_rate_halve(rate):
    rows = int(300 / rate)
    scores = [np.where(np.arange(rows) < flagged, 0.9, 0.1) for flagged in (300, 150, 285)]
    table = steady([0, 28, 35], rows).with_columns(score=np.concatenate(scores), label=None)
    by_day = alerts(table, reference="day < '2025-01-07'")
    assert "flag_rate fell" in by_day[28]
    assert 35 not in by_day


def test_a_gate_that_could_not_fail_is_refused():
    with pytest.raises(cl.ArgumentError, match="ks, ece can raise no alert"):
        passes(mondays(), metrics="ks, ece")
    assert passes(mondays(), "ks > 0.5", metrics="ks, ece")
    with pytest.raises(cl.DataError, match="Every row meets"):
        passes(mondays(4))
    with pytest.raises(cl.DataError, match="nothing new would be judged"):
        passes(mondays(), reference="day > '2025-02-01'", latest=2)
    with pytest.raises(cl.DataError, match="are not probabilities"):
        passes(mondays().with_columns(pl.col("score") + 1))
    assert not passes(mondays().with_columns(label=pl.when(on(49)).then("label")))


def test_a_file_is_not_its_own_reference_and_a_stray_date_is_nothing_new_to_judge(tmp_path):
    path = tmp_path / "t.parquet"
    mondays().write_parquet(path)
    with pytest.raises(cl.DataError, match="Every row meets"):
        passes(path, reference=path)
    assert passes(path, reference=cl.Predictions(path, where=FOUR_WEEKS), where=f"NOT ({FOUR_WEEKS})")
    with pytest.raises(cl.DataError, match="Every row meets"):
        passes(pl.concat([mondays(4), steady([5000], 1)]))


def test_a_label_column_under_another_name_does_not_pass_for_labels_to_come(tmp_path):
    mondays(4).write_parquet(tmp_path / "early.parquet")
    late = steady([28], seed=1).with_columns(amount=pl.int_range(pl.len()))
    late.drop("label").write_parquet(tmp_path / "late.parquet")
    assert passes(tmp_path)
    late.rename({"label": "is_fraud"}).write_parquet(tmp_path / "late.parquet")
    with pytest.raises(cl.ArgumentError, match='"is_fraud" looks like one under another name'):
        passes(tmp_path)


@pytest.mark.parametrize(("before", "now"), [(0.95, 0.25), (0.05, 0.75), (0.85, 0.5)])
def test_psi_parts_a_pile_of_scores_from_the_rest(before, now):
    scores = [np.where(np.arange(100) < 100 * share, 1.0, 0.4) for share in (before, now)]
    table = steady([0, 28], 100).with_columns(score=np.concatenate(scores))
    expected = (now - before) * np.log(now / before * (1 - before) / (1 - now))
    assert watched(table)["psi"][-1] == pytest.approx(expected)


def test_the_report_has_each_of_monitors_alerts_by_segment():
    small = mondays(rows=200, seed=1, shop="small")
    small = small.with_columns(score=pl.when(on(49)).then(pl.col("score") * 0.3).otherwise("score"))
    table = pl.concat([mondays(rows=9000, shop="large"), small])
    (alert,) = alerts(table, by="shop").values()
    page = cl.report(table, by="shop", time="day", every="1w", reference=FOUR_WEEKS)
    assert f"shop=small, day=2025-02-24: {alert}" in page.decision


@pytest.mark.parametrize("every", ["1d", "1w"])
@pytest.mark.slow
def test_sound_tables_with_a_long_tail_of_segments_rarely_raise_an_alert(every):
    alerted = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        table = steady(WEEKDAYS, rng.poisson(120, len(WEEKDAYS)), seed=seed)
        table = table.with_columns(
            shop=rng.zipf(1.8, len(table)).clip(1, 60),
            score=pl.when(pl.Series(rng.random(len(table)) > 0.005)).then("score"),
        )
        alerted += bool(alerts(table, by="shop", every=every, missing="drop"))
    assert alerted <= 1
