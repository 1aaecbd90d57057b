"""Folders of many files: small ones are read together, and those that a filter rules out are not opened."""

import logging
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import ONE, cells, put

import cutline as cl
from cutline.sources.opening import open_table
from cutline.sources.parts import chunks_of
from cutline.sources.roles import Role

FILES = 20
DAYS = [date(2025, 1, 1) + timedelta(k) for k in range(FILES)]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(number):
    rng = np.random.default_rng(number)
    size = number % 7  # Some files have no rows.
    columns = {
        "id": 10 * number + np.arange(size),
        "g": pl.Series(["a", "b c", "é"]).gather(np.arange(size) % 3),
    }
    return pl.DataFrame(columns | {"label": rng.integers(0, 2, size), "score": rng.random(size).round(4)})


def parts(source="out", **options):
    return len(cl.Predictions(source, **options)._bound.table.parts)


def write_text(special=None, header="label,score,x", usual="1,0.9,5\n0,0.1,5\n"):
    """The seventh file gets the special bytes."""
    for number in range(FILES):
        put(f"out/{number:02}.csv", special if special and number == 6 else f"{header}\n{usual}".encode())


WRITERS = {
    "parquet": lambda rows, path: put(f"{path}.parquet", rows),
    "pandas": lambda rows, path: put(f"{path}.parquet", rows.to_pandas().to_parquet()),
    "csv": lambda rows, path: put(f"{path}.csv", rows.write_csv().encode()),
    "windows csv": lambda rows, path: put(
        f"{path}.csv",
        rows.write_csv(separator=";", line_terminator="\r\n", quote_style="non_numeric")
        .strip()
        .encode("utf-8-sig"),
    ),
}


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.many
def test_small_files_with_their_folders_keys_equal_one_frame(writer):
    frames = []
    for number, day in enumerate(DAYS):
        rate = ["0.5", "1", "__HIVE_DEFAULT_PARTITION__"][number % 3]
        WRITERS[writer](rows_of(number + 1), f"out/day={day}/rate={rate}/part")
        frames.append(
            rows_of(number + 1).with_columns(day=day, rate=pl.lit([0.5, 1, None][number % 3], float))
        )
    whole = pl.concat(frames)
    assert parts() == 1
    for options in (
        {"by": "g,rate"},
        {"time": "day", "every": "1w", "where": "rate < 1 OR score > 0.5"},
        {"by": "day", "where": "day >= '2025-01-03' AND g != 'a'"},
        {"where": "day > '2025-01-10' AND score > avg(score)"},
        {"by": "day", "label": "y", "labels": whole.select("id", y=1 - pl.col("label")), "id": "id"},
    ):
        assert cells("out", **options) == cells(whole, **options)
    query = "SELECT id, day, rate, score FROM predictions ORDER BY id"
    assert_frame_equal(cl.sql("out", query).collect(), cl.sql(whole, query).collect())


def test_counts_know_each_small_file():
    for number, day in enumerate(DAYS):
        put(f"out/day={day}/part.parquet", rows_of(number % 6 + 1))
    cl.count("out").collect().write_parquet("all.parquet")
    cl.count(f"out/day={DAYS[7]}").collect().write_parquet("one.parquet")
    with pytest.raises(cl.DataError, match=f"both count .*{DAYS[7]}"):
        cells(["all.parquet", "one.parquet"])


@pytest.mark.parametrize(
    "special",
    [
        b"score,x,label\n0.9,5,1\n0.1,5,0\n",
        b"Scores of March\nlabel,score,x\n1,0.9,5\n0,0.1,5\n",
        b"label,score,x\n1,0.9,5\n\n,,\nlabel,score,x\n0,0.1,5\n",
        b'label,score,x\n1,"0,9",5\n0,"0,1",5\n',
        b'label,score,x\n1,0.9,5" disk\n0,0.1,5\n',
        b'label,score,x\n1,0.9,"two\nlines"\n0,0.1,5\n',
        "label,score,x\n1,0.9,5\n0,0.1,5\n".encode("utf-16"),
    ],
)
@pytest.mark.many
def test_a_file_that_is_saved_in_its_own_way_is_read_in_its_own_way(special):
    write_text(special)
    assert cells("out") == [(FILES, 0, 0, FILES)]


def test_each_file_keeps_its_own_order_of_day_and_month():
    write_text(
        b"label,score,x\n1,0.9,01/13/2025\n0,0.1,01/02/2025\n", usual="1,0.9,13/01/2025\n0,0.1,02/01/2025\n"
    )
    assert cells("out", time="x") == [(DAYS[1], 0, 0, 0, FILES), (DAYS[12], FILES, 0, 0, 0)]
    put("out/06.csv", b"label,score,x\n1,0.9,01/02/2025\n")
    with pytest.raises(cl.DataError, match=r"06\.csv is ambiguous"):
        cells("out", time="x")


@pytest.mark.parametrize(
    ("special", "message"),
    [
        (b"label,score,x\n1,,5\n0,0.1,5\n", r"In out.06\.csv, 1 row has no score"),
        (b"label,score,x\n1,oops,5\n0,0.1,5\n", r'of out.06\.csv holds "oops"'),
        (b"label,score,x\n1,0.9,5,7\n0,0.1,5\n", r"06\.csv has a row with more fields"),
        (b"label,score,x\n1,0.9,5\n0,0.", r"06\.csv ends in the line"),
    ],
)
def test_the_text_file_at_fault_is_named(special, message):
    write_text(special)
    with pytest.raises(cl.DataError, match=message):
        cells("out")


def test_an_error_carries_the_bundle_at_fault():
    write_text(b"label,score,x\n1,oops,5\n0,0.1,5\n")
    table = open_table("out")
    score = Role("--score", "score", "score", "number")
    with pytest.raises(cl.DataError) as caught:
        list(chunks_of(table, {"score": score}, None))
    assert len(table.taken_apart(caught.value.parts).parts) == FILES
    assert table.taken_apart(["another.csv"]) is None


@pytest.mark.parametrize("labels", [None, pl.DataFrame({"id": [1], "y": [1]})])
def test_the_parquet_file_at_fault_is_named(labels):
    for number in range(FILES):
        put(f"out/{number:02}.parquet", ONE.with_columns(id=1, score=np.nan if number == 6 else 0.9))
    options = {} if labels is None else {"labels": labels, "id": "id", "label": "y"}
    with pytest.raises(cl.DataError, match=r"In out.06\.parquet, 1 row has no score"):
        cells("out", **options)


def test_parquet_files_that_differ_in_their_types_or_index_stay_apart():
    for number in range(FILES):
        put(
            f"enum/{number:02}.parquet",
            ONE.with_columns(g=pl.lit(str(number % 2), pl.Enum([str(number % 2)]))),
        )
        rows = ONE.to_pandas().set_axis(pd.RangeIndex(number, number + 1, name="id"))
        put(f"index/{number:02}.parquet", rows.to_parquet())
    assert cells("enum", by="g") == [("0", 10, 0, 0, 0), ("1", 10, 0, 0, 0)]
    assert cells("index", by="id") == [(number, 1, 0, 0, 0) for number in range(FILES)]


def test_a_filter_on_folder_keys_fetches_only_its_files(s3, caplog):
    for number in range(FILES):
        put(f"out/week={number}/part.parquet")
    s3.sync()
    with caplog.at_level(logging.INFO, "werkzeug"):
        assert s3.cells("out", where="week IN (3, 4) AND score > 0") == [(2, 0, 0, 0)]
    fetched = {number for number in range(FILES) if f"week%3D{number}/" in caplog.text.replace("=", "%3D")}
    assert fetched == {0, 3, 4}  # The first shows the columns.


def test_a_verbs_own_filter_adds_to_the_first_and_none_lifts_it():
    for number in range(3):
        put(f"out/week={number}/part.parquet", pl.concat([ONE] * (number + 1)))
    predictions = cl.Predictions("out", where="week >= 1")
    filters = ({}, {"where": "week < 2"}, {"where": None})
    assert [cells(predictions, **more)[0][0] for more in filters] == [5, 2, 6]
    with pytest.raises(cl.DataError, match="has no rows that meet"):
        cells("out", where="week = 9")
    Path("out/week=2/part.parquet").write_bytes(b"PAR1, half written")
    assert cells("out", where="week < 2") == [(3, 0, 0, 0)]
