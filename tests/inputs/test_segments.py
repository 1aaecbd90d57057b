"""--by, --time, --bands and --totals."""

import math
from bisect import bisect_right
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from reference import cells, direct_counts, random_table, rows_of

import cutline as cl


def sizes(values, **options):
    """The rows in each segment of a column `k`, in the result's order."""
    rows = pl.DataFrame({"k": values, "label": 1, "score": 1.0})
    return cl.matrix(rows, **options).select("k", "tp").collect().rows()


def bands(values, spec):
    return sizes(values, bands={"k": spec})


def test_several_keys_and_expressions_match_a_direct_count(small_chunks):
    table = random_table(0)
    matrix = cl.matrix(table, by="segment, amount IN (1, 2) OR amount > 9 AS large").collect()
    table = table.with_columns(large=pl.col("amount").is_in([1.0, 2.0]) | (pl.col("amount") > 9))
    assert matrix.height == 12
    for row in matrix.iter_rows(named=True):
        assert cells(row) == direct_counts(rows_of(table, row, ("model", "segment", "large")), 0.5)


def test_keys_are_sorted_with_null_last_and_nan_as_null():
    assert sizes([2.0, None, -0.0, math.nan, 0.0, -1.0], by="k") == [(-1, 1), (0, 2), (2, 1), (None, 2)]
    assert sizes(["10", "9", None, "09"], by="k") == [("09", 1), ("9", 1), ("10", 1), (None, 1)]
    assert sizes(["", "null", None], by="k") == [("", 1), ("null", 1), (None, 1)]


def test_files_that_store_a_key_in_different_types_agree(tmp_path):
    for dtype in (pl.Int8, pl.Int64):
        rows = pl.DataFrame({"k": pl.Series([1, 2], dtype=dtype), "label": 1, "score": 1.0})
        rows.write_parquet(tmp_path / f"{dtype}.parquet")
    assert cl.matrix(tmp_path, by="k").select("k", "tp").collect().rows() == [(1, 2), (2, 2)]


STARTS = {
    "1d": lambda day: day,
    "1w": lambda day: day - timedelta(day.weekday()),
    "1mo": lambda day: day.replace(day=1),
    "1q": lambda day: date(day.year, day.month - (day.month - 1) % 3, 1),
    "1y": lambda day: date(day.year, 1, 1),
}
# São Paulo skipped midnight in 2018, Apia a whole day in 2011, and Lord Howe shifts by half an hour.
CHANGES = [
    ("America/New_York", datetime(2025, 3, 9, tzinfo=UTC)),
    ("America/New_York", datetime(2025, 11, 2, tzinfo=UTC)),
    ("America/Sao_Paulo", datetime(2018, 11, 4, tzinfo=UTC)),
    ("America/Havana", datetime(2024, 11, 3, tzinfo=UTC)),
    ("Pacific/Apia", datetime(2011, 12, 31, tzinfo=UTC)),
    ("Australia/Lord_Howe", datetime(2025, 10, 4, tzinfo=UTC)),
    ("Australia/Lord_Howe", datetime(2025, 4, 5, tzinfo=UTC)),
    ("Asia/Kathmandu", datetime(1969, 12, 31, tzinfo=UTC)),
]


def around(moment, zone):
    moments = [moment + timedelta(minutes=10 * k) for k in range(-300, 300)]
    return moments, pl.Series(moments).dt.convert_time_zone(zone)


@pytest.mark.parametrize("every", STARTS)
@pytest.mark.parametrize(("zone", "moment"), CHANGES)
def test_periods_follow_the_local_calendar(zone, moment, every):
    moments, values = around(moment, zone)
    expected = Counter(STARTS[every](each.astimezone(ZoneInfo(zone)).date()) for each in moments)
    assert sizes(values, time="k", every=every) == sorted(expected.items())


@pytest.mark.parametrize("every", ["30m", "1h", "2h", "6h"])
@pytest.mark.parametrize(("zone", "moment"), CHANGES)
def test_hours_are_unbroken_stretches_that_start_on_the_local_clock(zone, moment, every):
    moments, values = around(moment, zone)
    periods = sizes(values, time="k", every=every)
    starts = [start.astimezone(UTC) for start, _ in periods]
    assert Counter(bisect_right(starts, each) - 1 for each in moments) == dict(
        enumerate(n for _, n in periods)
    )
    minutes = int(every[:-1]) * (60 if every.endswith("h") else 1)
    assert sum((60 * start.hour + start.minute) % minutes != 0 for start, _ in periods) <= 1


def test_the_hour_that_repeats_is_two_periods():
    _, values = around(datetime(2025, 11, 2, tzinfo=UTC), "America/New_York")
    assert [rows for _, rows in sizes(values, time="k", every="1h")] == [6] * 100


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns")])
def test_dates_and_plain_datetimes_and_nulls(dtype):
    values = pl.Series([date(2024, 12, 29), date(2024, 12, 30), date(2025, 1, 5), None]).cast(dtype)
    assert sizes(values, time="k", every="1w") == [
        (date(2024, 12, 23), 1),
        (date(2024, 12, 30), 2),
        (None, 1),
    ]
    assert len(sizes(values, time="k")) == 4


def test_dates_in_a_csv_file(cli):
    pl.DataFrame({"day": ["2025-01-31", "2025-02-01", None], "label": 1, "score": 1}).write_csv("rows.csv")
    rows = cli("sweep rows.csv --time day --every 1mo --thresholds 0.5 --format json").rows
    assert [row["day"] for row in rows] == ["2025-01-01", "2025-02-01", None]


def test_bands_hold_their_lower_edge_and_nan_is_null():
    values = [-math.inf, 9.99, 10, 99, 100, math.inf, math.nan, None]
    expected = [("1: <10", 2), ("2: 10 to <100", 2), ("3: 100+", 2), (None, 2)]
    assert bands(pl.Series(values, dtype=pl.Float64), "100,10,10") == expected


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64, pl.Decimal(5, 2)])
def test_a_value_on_an_edge_is_in_the_band_that_it_prints_in(dtype):
    values = pl.Series([str(Decimal(k) / 100) for k in range(100)]).cast(dtype)
    assert [rows for _, rows in bands(values, "0.01:0.99:0.01")] == [1] * 100
    deciles = bands(values, "quantiles:10")
    assert deciles[7] == ("08: 0.7 to <0.8", 10)
    assert [rows for _, rows in deciles] == [10] * 10
    assert deciles == sorted(deciles)


def test_integers_booleans_and_negative_edges():
    assert bands(pl.Series([0, 2, 3, 255], dtype=pl.UInt8), "-1,2.5,300") == [
        ("2: -1 to <2.5", 2),
        ("3: 2.5 to <300", 2),
    ]
    assert bands([True, False, False], "0.5") == [("1: <0.5", 2), ("2: 0.5+", 1)]


@pytest.mark.parametrize(("rows", "count"), [(12, 4), (10, 4), (101, 7), (3, 10), (5, 1)])
def test_quantile_bands_differ_in_size_by_one_row_at_most(rows, count):
    band_sizes = [size for _, size in bands(np.random.default_rng(0).random(rows), f"quantiles:{count}")]
    assert (len(band_sizes), sum(band_sizes)) == (min(rows, count), rows)
    assert max(band_sizes) - min(band_sizes) <= 1


def test_ties_merge_quantile_bands_and_leave_none_empty():
    assert bands([0] * 90 + [*range(1, 11)], "quantiles:4") == [("1: <1", 90), ("2: 1+", 10)]
    assert bands([*range(10)] + [50] * 90, "quantiles:4") == [("1: <50", 10), ("2: 50+", 90)]
    assert bands([7, 7, None], "quantiles:4") == [("1: all", 2), (None, 1)]
    assert bands([math.nan, None], "quantiles:4") == [(None, 2)]
    assert bands([None, None], "quantiles:4") == [(None, 2)]


def test_quantiles_are_of_the_rows_that_count():
    rows = pl.DataFrame({"k": range(8), "label": 1, "score": 1.0, "w": [1] * 4 + [0] * 4})
    for options in ({"where": "k < 4"}, {"weight": "w"}):
        matrix = cl.matrix(rows, bands="k=quantiles:2", **options).select("k", "tp").collect()
        assert matrix.rows() == [("1: <2", 2), ("2: 2+", 2)]


def test_a_column_that_is_cut_keeps_its_place_in_by():
    matrix = cl.matrix(random_table(0), by="amount,segment", bands="amount=7").collect()
    assert matrix.columns[:3] == ["model", "amount", "segment"]
    assert matrix["amount"].unique().sort().to_list() == ["1: <7", "2: 7+"]


VERBS = [
    (cl.sweep, {"thresholds": [0.3, 0.6], "interval": 0.95, "weight": "weight"}),
    (cl.sweep, {"thresholds": "all"}),
    (cl.matrix, {"threshold": {"a": 0.3, "b": 0.4}, "cost_fn": "amount"}),
    (cl.summary, {}),
    (cl.calibration, {"bins": "quantiles:3"}),
]


@pytest.mark.many
@pytest.mark.parametrize(("verb", "options"), VERBS)
def test_each_total_is_the_result_without_the_keys_that_it_adds_up(verb, options, small_chunks):
    table = random_table(1, decimals=2).with_columns(large=pl.col("amount") > 7)
    with_totals = verb(table, by="segment,large", totals=True, **options).collect()
    levels = {None: ["segment", "large"], "large": ["segment"], "segment": ["large"], "segment, large": []}
    assert with_totals.select("model", "total_over").unique(maintain_order=True).rows() == [
        (model, over) for model in "ab" for over in levels
    ]
    for over, by in levels.items():
        expected = verb(table, by=by, **options).collect()
        assert_frame_equal(
            with_totals.filter(pl.col("total_over").eq_missing(over))[expected.columns], expected
        )


def test_a_total_is_told_from_the_null_segment(cli):
    pl.DataFrame({"k": ["a", None, None], "label": 1, "score": 1}).write_parquet("rows.parquet")
    line = "sweep rows.parquet --by k --totals --thresholds 0.5"
    rows_with_totals = [(row["k"], row["total_over"], row["tp"]) for row in cli(f"{line} --format json").rows]
    assert rows_with_totals == [("a", None, 1), (None, None, 2), (None, "k", 3)]
    assert [row.split()[0] for row in cli(line).out.splitlines()[2:5]] == ["a", "(null)", "(all)"]


def test_totals_keep_the_types_of_periods_and_enums():
    rows = pl.DataFrame({"day": date(2025, 1, 1), "k": pl.Series(["z", "a"], dtype=pl.Enum(["z", "a"]))})
    matrix = cl.matrix(rows.with_columns(label=1, score=1), by="k", time="day", totals=True).collect()
    assert matrix["k"].to_list() == ["z", "a", "z", "a", None, None]
    assert matrix["day"].to_list() == [date(2025, 1, 1)] * 2 + [None, None, date(2025, 1, 1), None]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"totals": True}, "needs segments"),
        ({"every": "1w"}, "needs `time=`"),
        ({"time": "day", "every": "weekly"}, "such as 1h, 1d"),
        ({"time": "day", "every": "0d"}, "such as 1h, 1d"),
        ({"time": "day", "every": "99999999999999999999d"}, "such as 1h, 1d"),
        ({"time": "day", "every": "1h"}, "cannot split"),
        ({"time": "amount"}, "must hold dates"),
        ({"bands": "amount"}, "COLUMN=EDGES"),
        ({"bands": "amount=auto"}, "edges or quantiles"),
        ({"bands": "amount=0:1:0.0001"}, "limit of 1,000"),
        ({"bands": "segment=1"}, "must be numbers"),
        ({"bands": ["amount=1", "amount=2"]}, "twice"),
        ({"by": "segment AS recall"}, "named like a result column"),
        ({"by": "segment, amount AS segment"}, "Two keys"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(cl.ArgumentError, match=words):
        cl.matrix(random_table(0).with_columns(day=date(2025, 1, 1)), **options)
