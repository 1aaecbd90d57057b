"""Periods are judged against the spread of the reference's own, and each alert has a kind."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from monitor_simulations import uneven_days

import cutline as cl

START = date(2025, 1, 6)


@pytest.mark.slow
@pytest.mark.parametrize("tails", [1000, 3])
def test_ordinary_days_seldom_alert_and_a_broken_one_does(tails):
    rng = np.random.default_rng(0)
    ordinary, broken = np.mean([uneven_days(rng, 90, 30, tails) for _ in range(8)], axis=0)
    assert ordinary <= 0.05 and broken == 1


def days(rng, moods):
    day = np.arange(len(moods)).repeat(2000)
    score = 1 / (1 + np.exp(-rng.normal(np.array(moods)[day] - 1, 2)))
    return pl.DataFrame(
        {"day": np.datetime64(START) + day, "label": rng.random(len(day)) < score, "score": score}
    )


def test_another_source_shows_its_spread_only_if_it_has_dates():
    rng = np.random.default_rng(1)
    reference, today = days(rng, rng.normal(0, 0.5, 30)), days(rng, [0.6])
    assert cl.monitor(today, time="day", reference=reference).collect()["alert"].item() is None
    assert (
        "shifted" in cl.monitor(today, time="day", reference=reference.drop("day")).collect()["alert"].item()
    )


def test_the_gravest_kind_is_named_and_can_be_required():
    table = days(np.random.default_rng(2), [0] * 6 + [0.7, 0, 0, 0])
    on = [pl.col("day") == START + timedelta(days=day) for day in range(10)]
    table = table.with_columns(
        pl.when(on[7]).then(pl.col("label").shuffle(0)).otherwise("label").alias("label")
    ).remove(on[8])
    gate = "alert_kind IS NULL OR alert_kind = 'drift'"
    got = cl.monitor(table, time="day", reference="day < '2025-01-12'", require=gate).collect()
    assert got["alert_kind"].to_list()[5:] == [None, "drift", "performance", "missing", None]
    assert got["passed"].to_list()[5:] == [True, True, False, False, True]
    missing = cl.monitor(
        table, time="day", reference="day < '2025-01-12'", require="alert_kind IS DISTINCT FROM 'missing'"
    )
    assert missing.collect()["passed"].to_list()[5:] == [True, True, True, False, True]


def test_weekly_counts_cannot_show_how_days_differ():
    day = np.datetime64("2025-01-06") + np.arange(2800) // 100
    rows = pl.DataFrame({"day": day, "score": np.arange(2800) % 100 / 100, "label": np.arange(2800) % 2})
    weekly = cl.count(rows[:2100], time="day", every="1w").collect()
    with pytest.warns(cl.CutlineWarning, match="cannot show how far ordinary periods of 1d differ"):
        cl.monitor(rows[2100:], time="day", reference=weekly, threshold=0.5).collect()
