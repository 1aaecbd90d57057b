"""`--delay`: a recent row is unlabelled, in every verb and on every shape of table."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from class_cases import MULTILABEL, PETS, pets, posts
from polars.testing import assert_frame_equal

import cutline as cl

START = date(2025, 1, 6)
LAST_FINAL = START + timedelta(days=27 - 7)
IS_FINAL = pl.col("day") <= LAST_FINAL
DELAY = {"time": "day", "every": "all", "delay": "1w"}


def dated(table):
    return table.with_columns(day=pl.lit(START) + pl.duration(days=pl.int_range(pl.len()) % 28))


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    label = rng.random(1400) < 0.3
    old, new = (1 / (1 + np.exp(1 - rng.normal(size=1400) - skill * label)) for skill in (1, 2))
    return dated(
        pl.DataFrame({"label": label, "score": new, "old": old, "shop": rng.choice(["a", "b"], 1400)})
    )


@pytest.mark.parametrize(
    ("verb", "options"),
    [
        ("matrix", {"interval": 0.9}),
        ("matrix", {"prevalence": 0.1}),
        ("sweep", {"thresholds": "all"}),
        ("summary", {}),
        ("calibration", {}),
        ("confusion", {}),
        ("choose", {"maximize": "f1"}),
        ("compare", {"score": ["old", "score"], "baseline": "old"}),
        ("check", {"require": "recall > 0.5"}),
        ("slices", {"over": "shop", "alpha": 0.5}),
        ("mistakes", {"limit": 3}),
        ("recalibrate", {}),
        ("explain", {"reference": "day < '2025-01-13'", "over": "shop"}),
        ("sql", {"query": "SELECT count(*) AS n FROM predictions"}),
    ],
)
def test_a_verb_gives_what_it_does_on_the_final_rows_alone(rows, verb, options):
    got = getattr(cl, verb)(rows, **DELAY, **options).collect()
    assert_frame_equal(got, getattr(cl, verb)(rows.filter(IS_FINAL), **options).collect())


@pytest.mark.parametrize(("make", "options"), [(pets, {"classes": PETS}), (posts, MULTILABEL)])
def test_many_classes_and_labels_leave_recent_cases_out(make, options):
    table = dated(make(280))
    want = cl.summary(table.filter(IS_FINAL), **options).collect()
    assert_frame_equal(cl.summary(table, **DELAY, **options).collect(), want)
    counts = cl.count(table, time="day", **options).collect()
    assert_frame_equal(
        cl.matrix(counts, **DELAY).collect(), cl.matrix(table.filter(IS_FINAL), **options).collect()
    )


def test_a_recent_label_may_say_anything_and_an_old_one_may_not_be_missing(rows):
    words = rows.with_columns(
        label=pl.when(IS_FINAL).then(pl.col("label").cast(str)).otherwise(pl.lit("pending"))
    )
    assert_frame_equal(cl.matrix(words, **DELAY).collect(), cl.matrix(rows.filter(IS_FINAL)).collect())
    gap = rows.with_columns(label=pl.when(pl.col("day") != START, IS_FINAL).then("label"))
    with pytest.raises(cl.DataError, match="50 rows have no label"):
        cl.matrix(gap, **DELAY).collect()


def test_loads_count_recent_rows_and_periods_show_their_share(rows):
    got = cl.matrix(rows, time="day", every="2w", delay="1w", metrics="flagged").collect()
    assert got["flagged"].sum() == (rows["score"] > 0.5).sum()
    assert got["unlabelled"].to_list() == pytest.approx([0, 0.5])


def test_monitor_estimates_recent_rows(rows):
    got = cl.monitor(rows, time="day", every="1w", delay="1w", reference="day < '2025-01-20'").collect()
    assert got["recall"].is_null().to_list() == [False, False, False, True]
    assert got["estimated_recall"].count() == 4


def test_a_gate_skips_periods_with_no_final_label(rows):
    got = cl.check(rows, time="day", every="1w", delay="1w", require="recall > 0.1").collect()
    assert got["status"].to_list() == ["passed", "passed", "passed", "skipped"]


def test_a_filter_does_not_make_old_rows_recent(rows, tmp_path):
    rows.write_parquet(tmp_path / "t", partition_by="day")
    want = cl.matrix(rows.filter(pl.col("day") < date(2025, 1, 20))).collect()
    for source in (rows, tmp_path / "t"):
        assert_frame_equal(cl.matrix(source, where="day < '2025-01-20'", **DELAY).collect(), want)


@pytest.mark.parametrize("form", ["parquet", "csv", "counts", "counted with it"])
def test_files_and_counts_agree(rows, form, cli):
    rows.write_parquet("t.parquet")
    rows.write_csv("t.csv")
    cl.count(rows, time="day").collect().write_parquet("counts.parquet")
    cl.count(rows, time="day", delay="1w").collect().write_parquet("final.parquet")
    source = {"parquet": "t.parquet", "csv": "t.csv", "counts": "counts.parquet"}.get(form)
    line = f"matrix {source} --time day --every all --delay 1w" if source else "matrix final.parquet"
    done = cli(line + " --format json")
    assert done.rows == cl.matrix(rows.filter(IS_FINAL)).collect().to_dicts()
    assert not source or ("final up to 2025-01-26" in done.err and "350 rows" in done.err)


def test_a_stored_week_is_final_only_as_a_whole(rows):
    counts = cl.count(rows, time="day", every="1w").collect()
    got = cl.matrix(counts, time="day", every="all", delay="3d", as_of="2025-01-25").collect()
    assert_frame_equal(got, cl.matrix(rows.filter(pl.col("day") < date(2025, 1, 20))).collect())


def counted(times, **options):
    table = pl.DataFrame({"t": times}).with_columns(label=1, score=0.9)
    return cl.matrix(table, time="t", every="all", **options).collect()["tp"].item()


def test_the_edge_is_where_time_plus_delay_passes_the_date():
    days = [date(2025, 1, 27) + timedelta(days=n) for n in range(7)]
    assert counted(days, delay="1mo", as_of="2025-02-27") == 1
    assert (
        counted(days, delay="1mo", as_of=date(2025, 2, 28)) == 5
    )  # A month after 31 January is 28 February.
    assert counted(days, delay="36h") == 5
    assert counted([*days, None], delay="0d") == 7


def test_a_time_with_no_offset_is_in_the_zone_of_the_rows():
    hours = pl.Series([datetime(2025, 1, 1, hour, tzinfo=UTC) for hour in range(24)]).dt.convert_time_zone(
        "Asia/Tokyo"
    )
    assert counted(hours, delay="2h", as_of="2025-01-01 15:00") == 5
    assert counted(hours, delay="2h", as_of="2025-01-01T15:00Z") == 14


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": "1w"}, "needs `time=`"),
        ({"time": "day", "as_of": "2025-01-01"}, "needs `delay=`"),
        ({"time": "day", "delay": "four weeks"}, "length of time"),
        ({"time": "day", "delay": "1w", "as_of": "01/02/2025"}, "such as 2025-03-31"),
        ({"time": "day", "delay": "1y"}, "No label in .* is final"),
        ({"time": "day", "delay": "9999y"}, "outside the calendar"),
    ],
)
def test_refusals(rows, options, message):
    with pytest.raises(cl.CutlineError, match=message):
        cl.matrix(rows, **options).collect()


def test_a_placeholder_date_does_not_make_every_label_final():
    with pytest.raises(cl.DataError, match="9999-12-31, which is yet to come"):
        counted([date(2025, 1, 1), date(9999, 12, 31)], delay="1w")


@pytest.mark.parametrize(
    ("zone", "delay", "as_of", "last"),
    [
        ("Europe/Berlin", "1mo", "2025-03-01", "2025-02-01 00:00"),
        ("America/New_York", "4w", "2025-03-31", "2025-03-03 00:00"),
        ("America/New_York", "24h", "2025-03-10", "2025-03-08 23:00"),
    ],
)
def test_days_and_months_are_those_of_the_local_calendar(zone, delay, as_of, last):
    times = pl.datetime_range(
        pl.datetime(2025, 1, 1), pl.datetime(2025, 4, 1), "1h", time_zone=zone, eager=True
    )
    rows = pl.DataFrame({"t": times, "score": 0.7, "label": 1})
    result = cl.sql(rows, "SELECT max(t) FROM predictions", time="t", every="all", delay=delay, as_of=as_of)
    assert f"{result.collect().item():%F %R}" == last
