"""`backtest` against a loop that filters the rows and calls `choose` and `matrix` for each period."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from class_cases import PETS, pets
from polars.testing import assert_frame_equal

import cutline as cl

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")

START = date(2025, 1, 6)
WEEKLY = {"time": "day", "every": "1w"}
GOAL = {"maximize": "precision", "require": "recall >= 0.8"}


@pytest.fixture(scope="module")
def history():
    rng, n = np.random.default_rng(0), 4200
    day = np.arange(n) % 42
    label = rng.random(n) < 0.25
    score = 1 / (1 + np.exp(1.5 - rng.normal(size=n) - label * (3 - day / 30)))
    return pl.DataFrame(
        {
            "day": np.datetime64(START) + day,
            "label": label,
            "score": score.round(3).clip(0.001, 0.999),
            "shop": rng.choice(["a", "b"], n),
            "amount": rng.integers(1, 40, n),
            "weight": rng.integers(1, 4, n),
        }
    )


def between(table, start, end):
    return table.filter(pl.col("day").is_between(start, end, "left"))


def assert_replays(table, goal, *, window=14, delay=0, goal_of_window=None, **common):
    """For the weeks that have a whole window."""
    lengths = {"window": f"{window}d"} | ({"delay": f"{delay}d"} if delay else {})
    got = cl.backtest(table, **WEEKLY, **lengths, **goal, **common).collect()
    objective = goal.get("maximize", "cost")
    for start in (START + timedelta(weeks=week) for week in (4, 5)):
        end = start - timedelta(days=delay)
        known = between(table, end - timedelta(days=window), end)
        period = between(table, start, start + timedelta(weeks=1))
        choice = cl.choose(known, **(goal_of_window or goal), **common).collect()
        rows = got.filter(day=start)
        assert rows["threshold"].to_list() == choice["threshold"].to_list()
        want = cl.matrix(period, threshold=choice, **common).collect()
        assert_frame_equal(rows["tp", "fp", "fn", "tn"], want["tp", "fp", "fn", "tn"])
        hindsight = cl.choose(period, **{**goal, "confidence": None}, **common).collect()
        assert rows[f"best_{objective}"].to_list() == pytest.approx(hindsight[objective].to_list())
    return got


@pytest.mark.parametrize(
    ("goal", "common"),
    [
        (GOAL, {}),
        (GOAL, {"by": "shop", "weight": "weight"}),
        (GOAL, {"score": "0 - score", "rule": "le"}),
        (GOAL | {"confidence": 0.9}, {}),
        ({"maximize": "f1"}, {"rule": "ge", "where": "shop = 'a'"}),
        ({}, {"cost_fn": "amount", "cost_fp": 5}),
        ({}, {"cost_fn": "amount", "cost_fp": 5, "rank": "expected-saving"}),
        ({"review": True}, {"cost_fn": 9, "cost_fp": 5, "cost_review": 1}),
        ({"review_top": 5, "top_per": "day"}, {"cost_fn": 9, "cost_fp": 5, "cost_review": 1}),
        ({"maximize": "recall", "require_total": "flag_rate <= 0.2"}, {"by": "shop"}),
    ],
)
@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.many
def test_each_period_is_chosen_for_on_its_window(history, goal, common, delay):
    assert_replays(history, goal, delay=delay, **common)


def test_each_of_many_classes_gets_its_own_thresholds():
    table = pets(2100).with_columns(day=pl.lit(START) + pl.duration(days=pl.int_range(pl.len()) % 42))
    assert_replays(table, {"maximize": "f1"}, classes=PETS)


@pytest.mark.parametrize("option", ["require", "require_total"])
@pytest.mark.parametrize("budget", ["flagged", "(tp + fp)"])
def test_a_budget_is_for_one_period(history, option, budget):
    common = {"by": "shop"} if option == "require_total" else {}
    goal, of_window = ({"maximize": "recall", option: f"{budget}{mean} <= 100"} for mean in ("", " / 3"))
    got = assert_replays(history, goal, window=21, goal_of_window=of_window, **common).drop_nulls("threshold")
    flagged = (pl.col("tp") + pl.col("fp")).sum().over("day")
    assert got["held"].equals(got.select(flagged <= 100).to_series(), check_names=False)
    # A window that reaches back before the first row is shorter.
    first_week = cl.choose(between(history, START, START + timedelta(weeks=1)), **goal, **common).collect()
    assert got.filter(day=START + timedelta(weeks=1))["threshold"].equals(first_week["threshold"])


def test_a_first_week_that_starts_late_counts_in_part(history):
    table = history.filter(pl.col("day") >= START + timedelta(days=5))
    got = cl.backtest(table, **WEEKLY, maximize="recall", require="flagged <= 70").collect()
    want = cl.choose(
        between(table, START, START + timedelta(weeks=1)), maximize="recall", require="flagged <= 20"
    )
    assert got["threshold"][1] == want.collect()["threshold"].item()


def test_loads_count_unlabelled_rows(history):
    table = history.with_columns(label=pl.when(pl.col("amount") > 10).then("label"))
    goal, of_window = ({"maximize": "recall", "require": f"flagged <= {n}"} for n in (100, 200))
    assert_replays(table, goal, goal_of_window=of_window, missing="drop")


def test_verdicts_and_the_first_threshold(history):
    got = cl.backtest(history, **WEEKLY, **GOAL).collect()
    assert got.row(0, named=True)["held"] is None and got["tp"][0] is None
    assert got["held"][1:].to_list() == (got["recall"][1:] >= 0.8).to_list()
    kept = cl.matrix(history, **WEEKLY, threshold=got["threshold"][1]).collect()
    assert got["kept_recall"].to_list() == [None, *kept["recall"][1:]]
    assert got["kept_held"][1:].to_list() == (kept["recall"][1:] >= 0.8).to_list()


def test_a_goal_that_no_threshold_met_did_not_hold(history):
    got = cl.backtest(history, **WEEKLY, maximize="recall", require="precision > 1").collect()
    assert got["held"].to_list() == [None] + [False] * 5
    assert got["threshold"].count() == 0 and "on the earlier rows" in got["unmet"][1]


def test_recent_periods_are_marked_or_under_as_of_left_unlabelled(history):
    with pytest.warns(cl.CutlineWarning, match="final is false for 2 recent periods"):
        got = cl.backtest(history, **WEEKLY, delay="10d", **GOAL).collect()
    assert got["final"].to_list() == [True] * 4 + [False] * 2
    got = cl.backtest(history, **WEEKLY, delay="1w", as_of="2025-02-16", **GOAL).collect()
    assert got["threshold"][-1] is not None and got["held"][-1] is None and got["recall"][-1] is None


@pytest.mark.parametrize(
    "options",
    [
        GOAL | {"by": "shop", "weight": "weight"},
        GOAL | {"score": "score * 1000", "rule": "ge"},
        GOAL | {"score": "0 - score", "rule": "lt"},
        {"cost_fn": "amount", "cost_fp": 5},
        {
            "maximize": "recall",
            "require": "flagged <= 100",
            "label": "CASE WHEN amount > 9 THEN label END",
            "missing": "drop",
        },
    ],
)
def test_fine_bins_that_part_all_scores_give_the_same_counts(history, options, monkeypatch):
    table = history.with_columns(pl.col("score").round(2))
    exact = cl.backtest(table, **WEEKLY, window="2w", **options).collect()
    monkeypatch.setattr("cutline.evaluation.fine_counts.EVERY_SCORE_ROWS", 0)
    binned = cl.backtest(table, **WEEKLY, window="2w", **options).collect()
    hindsight = pl.selectors.starts_with("best_")
    assert_frame_equal(binned.select(hindsight), exact.select(hindsight))
    # Where a window lacks some scores, a threshold may lie elsewhere in the gap.
    assert (binned["tp"] == exact["tp"]).mean() >= 0.8
    common = {name: value for name, value in options.items() if name not in GOAL}
    keys = binned.columns[: binned.columns.index("threshold")]
    chosen = binned.drop_nulls("threshold")
    want = cl.matrix(
        table, where="day >= '2025-01-13'", **WEEKLY, threshold=chosen[[*keys, "threshold"]], **common
    )
    assert_frame_equal(chosen["tp", "fp", "fn", "tn"], want.collect()["tp", "fp", "fn", "tn"])


def test_stored_counts_serve(history):
    counts = cl.count(history, time="day").collect()
    got, want = (
        cl.backtest(source, **WEEKLY, window="10d", **GOAL).collect() for source in (counts, history)
    )
    assert_frame_equal(
        got.drop("threshold")["best_precision", "kept_held"], want["best_precision", "kept_held"]
    )
    with pytest.raises(cl.ArgumentError, match="would split its periods"):
        cl.backtest(cl.count(history, **WEEKLY).collect(), **WEEKLY, window="10d", **GOAL)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_hours_and_months_have_their_own_windows(history, zone):
    times = pl.lit(datetime(2025, 3, 1)) + pl.duration(minutes=pl.int_range(pl.len()) * 30)
    table = history.with_columns(day=times.dt.replace_time_zone(zone and "UTC"))
    table = table.with_columns(pl.col("day").dt.convert_time_zone(zone)) if zone else table
    got = cl.backtest(table, time="day", every="1mo", window="1mo", delay="36h", maximize="f1").collect()
    local = table.with_columns(pl.col("day").dt.replace_time_zone(None))
    known = between(local, datetime(2025, 3, 29, 12), datetime(2025, 4, 29, 12))
    assert got["threshold"][2] == cl.choose(known, maximize="f1").collect()["threshold"].item()


def test_the_terminal_sums_up(history, cli):
    history.write_parquet("t.parquet")
    got = cl.backtest(history, **WEEKLY, window="1w", **GOAL).collect().drop_nulls("held")
    done = cli(
        "backtest t.parquet --time day --every 1w --window 1w --maximize precision --require 'recall >= 0.8'"
    )
    said = " ".join(done.out.split())
    assert f"The goal held in {got['held'].sum()} of 5 periods." in said
    assert f"The worst was {got.sort('recall')['day'][0]}" in said
    assert f"{got['precision'].mean():.4f}, against {got['kept_precision'].mean():.4f}" in said


def test_the_chart_draws_the_goal_and_the_threshold(history):
    chart = cl.charts.backtest(cl.backtest(history, **WEEKLY, **GOAL))
    assert chart.to_dict()["description"].startswith("precision, recall, threshold over time")


def test_it_needs_periods(history):
    with pytest.raises(cl.ArgumentError, match="backtest needs"):
        cl.backtest(history, **GOAL)


def test_a_budget_is_for_the_periods_in_which_a_model_ran():
    day = [date(2025, 1, 6) + timedelta(weeks=week) for week in range(8)]
    week = pl.DataFrame({"score": np.arange(100) / 100, "label": np.arange(100) % 2})
    old = week.join(pl.DataFrame({"day": day, "model": "old"}), how="cross")
    new = old.filter(pl.col("day").is_in([day[4], *day[6:]])).with_columns(model=pl.lit("new"))
    stray = old.head(1).with_columns(day=date(1970, 1, 1), model=pl.lit("stray"))
    goal = {"maximize": "recall", "require": "flagged <= 11"}
    result = cl.backtest(pl.concat([old, new, stray]), time="day", every="1w", **goal).collect()
    assert result.filter(model="new")["flagged"].to_list() == [None, 11, 11]
    assert result.filter(model="old")["flagged"].to_list() == [None] + [11] * 7


def test_estimates_never_pass_over_a_day_with_no_labels():
    day = np.datetime64("2025-01-06") + np.arange(1400) // 100
    rows = pl.DataFrame({"day": day, "score": np.arange(1400) % 100 / 100, "label": np.arange(1400) % 2})
    rows = rows.with_columns(label=pl.when(pl.col("day") != date(2025, 1, 15)).then("label"))
    with pytest.raises(cl.DataError, match="day=2025-01-15"):
        cl.backtest(rows, time="day", every="1w", window="7d", maximize="f1", missing="estimate").collect()


def daily(days, shop):
    day = pl.DataFrame({"day": [date(2025, 1, 6) + timedelta(day) for day in days], "shop": shop})
    return pl.DataFrame({"score": np.arange(100) / 100, "label": np.arange(100) % 2}).join(day, how="cross")


@pytest.mark.parametrize("goal", [{"require": "flagged <= 77"}, {"require": "flagged <= 77", "window": "2w"}])
def test_a_segment_that_starts_in_midweek_keeps_its_budget_beside_unlabelled_rows(goal):
    rows = pl.concat([daily(range(49), "old"), daily(range(26, 49), "new")])
    rows = rows.with_columns(label=pl.when(pl.int_range(pl.len()) > 0).then("label"))
    result = cl.backtest(rows, time="day", every="1w", by="shop", missing="drop", maximize="recall", **goal)
    assert result.collect()["flagged"].drop_nulls().to_list() == [77] * 9


def test_a_total_budget_with_a_late_model_and_an_unlabelled_row():
    rows = pl.concat(
        [
            daily(days, shop).with_columns(model=pl.lit(model))
            for model, days in (("old", range(35)), ("new", range(14, 35)))
            for shop in "ab"
        ]
    )
    rows = rows.with_columns(label=pl.when(pl.int_range(pl.len()) > 0).then("label"))
    goal = {"maximize": "recall", "require_total": "flagged <= 154"}
    result = cl.backtest(rows, time="day", every="1w", by="shop", missing="drop", **goal).collect()
    totals = result.drop_nulls("threshold").group_by("model", "day").agg(pl.sum("flagged"))
    assert totals["flagged"].to_list() == [154] * 6


def test_weeks_with_no_labels_add_nothing_to_a_limit_on_false_alarms():
    rows = daily(range(42), "a").with_columns(
        label=pl.when(~pl.col("day").dt.week().is_in([3, 4])).then("label")
    )
    result = cl.backtest(rows, time="day", every="1w", missing="drop", maximize="recall", require="fp <= 35")
    assert result.collect()["fp"].to_list()[3:] == [35] * 3
    goal = {"maximize": "recall", "require": ["flagged <= 77", "fp <= 1000"]}
    result = cl.backtest(rows, time="day", every="1w", missing="drop", **goal)
    assert result.collect()["flagged"].to_list()[1:] == [77] * 5
    result = cl.backtest(
        rows, time="day", every="1w", window="1w", missing="drop", maximize="recall", require="fp <= 35"
    )
    assert result.collect()["held"].to_list() == [None] * 4 + [True] * 2


def test_the_worst_period_of_a_total_condition(cli):
    rows = pl.concat([daily(range(28), shop) for shop in "ab"])
    rise = pl.col("day").dt.week().replace_strict({4: 0.3, 5: 0.2}, default=0)
    rows.with_columns(pl.col("score") + rise).write_parquet("t.parquet")
    done = cli(
        "backtest t.parquet --time day --every 1w --by shop --maximize recall --require-total 'flag_rate <= "
        "0.1'"
    )
    assert done.code == 0, done.err
    assert "The worst was 2025-01-20, which broke flag_rate <= 0.1 (it is 0.4000) in total" in " ".join(
        done.out.split()
    )
