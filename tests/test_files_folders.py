"""Parquet folders as their writers leave them. Expected counts are worked by hand."""

from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.dataset as ds
import pytest
from tables import cells

import cutline as cl

TABLE = pl.DataFrame(
    {"shop": ["01", "01", "1", "a/b", None], "label": [1, 0, 1, 1, 0], "score": [0.9, 0.6, 0.8, 0.4, 0.1]}
)
BY_SHOP = [("01", 1, 1, 0, 0), ("1", 1, 0, 0, 0), ("a/b", 0, 0, 1, 0), (None, 0, 0, 0, 1)]
ONE = pl.DataFrame({"label": [1], "score": [0.9]})


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, content=ONE):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content) if isinstance(content, bytes) else content.write_parquet(name)


WRITERS = {
    "polars": lambda: TABLE.write_parquet("out", partition_by="shop"),
    "pandas": lambda: TABLE.to_pandas().to_parquet("out", partition_cols=["shop"]),
    "pyarrow": lambda: ds.write_dataset(
        TABLE.to_arrow(), "out", format="parquet", partitioning=["shop"], partitioning_flavor="hive"
    ),
    "duckdb": lambda: duckdb.from_arrow(TABLE.to_arrow()).write_parquet("out", partition_by=["shop"]),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_hive_keys_are_the_same_under_a_folder_a_glob_and_a_list(writer):
    WRITERS[writer]()
    for source in ("out", "out/*/*.parquet", "out/**", "out/shop=*", list(Path("out").rglob("*.parquet"))):
        assert cells(source, by="shop") == BY_SHOP


def test_markers_checksums_and_empty_parts_are_passed_over():
    put("out/part-0.snappy.parquet")
    put("out/000001_0")
    put("out/part-2.parquet", pl.DataFrame(schema={"label": pl.Null}))
    put("out/_metadata")
    for name in ("_SUCCESS", ".part-0.snappy.parquet.crc", "_committed_7"):
        put(f"out/{name}", b"x")
    assert cells("out") == cells("out/*") == cells(list(Path("out").iterdir())) == [(2, 0, 0, 0)]


def test_an_unfinished_job_is_skipped_with_a_warning():
    put("out/a.parquet")
    put("out/_temporary/0/a.parquet")
    with pytest.warns(cl.CutlineWarning, match="may not have finished"):
        assert cells("out") == [(1, 0, 0, 0)]


@pytest.mark.parametrize("source", ["out", "out/day=1", "out/*/*.parquet", "."])
def test_a_delta_table_is_refused_since_its_folder_keeps_deleted_rows(source):
    put("out/day=1/a.parquet")
    put("out/_delta_log/0.json", b"{}")
    with pytest.raises(cl.ArgumentError, match="scan_delta"):
        cells(source)


def test_a_named_file_of_a_delta_table_is_read_with_a_warning():
    put("out/a.parquet")
    put("out/_delta_log/0.json", b"{}")
    with pytest.warns(cl.CutlineWarning, match="Delta"):
        assert cells("out/a.parquet") == [(1, 0, 0, 0)]


def test_a_file_counts_once_however_it_is_named():
    put("out/day=3/a.parquet")
    Path("out/current").symlink_to("day=3")
    Path("out/day=3/up").symlink_to("..")
    assert cells(["out", "out/day=3/a.parquet", "./out/../out/*/a.parquet"], by="day") == [(3, 1, 0, 0, 0)]


def test_folders_above_the_source_give_keys_only_in_an_unbroken_run():
    put("model=x/scores/year=2024/day=3/a.parquet")
    assert cells("model=x/scores") == [(1, 0, 0, 0)]
    assert cells("model=x/scores/year=2024/day=3", by="year,day") == [(2024, 3, 1, 0, 0, 0)]


def test_csv_files_have_hive_keys_too():
    put("out/model=a/part.csv", b"label,score\n1,0.9\n")
    put("out/model=b/part.csv", b"score,label\n0.9,0\n")
    put("out/model=c/part.csv", b"")
    assert cells("out") == [("a", 1, 0, 0, 0), ("b", 0, 1, 0, 0)]


@pytest.mark.parametrize(
    "where",
    ["day = '2024-03-02'", "day > '2024-03-01' AND score > 0", "n = '2'", "n IN (2, 3) AND label = 1"],
)
def test_where_reads_no_file_that_its_keys_rule_out(where):
    put("out/day=2024-03-01/n=1/a.parquet")
    put("out/day=2024-03-02/n=2/a.parquet")
    predictions = cl.Predictions("out", where=where)
    Path("out/day=2024-03-01/n=1/a.parquet").write_bytes(b"gone")
    assert cells(predictions) == [(1, 0, 0, 0)]


def test_a_key_with_leading_zeros_is_a_number_beside_one():
    for month in ("02", "10"):
        put(f"out/month={month}/a.parquet")
    assert cells("out", where="month > 3", by="month") == [("10", 1, 0, 0, 0)]


def test_a_condition_that_keys_cannot_settle_reads_every_file():
    put("out/n=1/a.parquet")
    put("out/n=2/a.parquet", ONE.with_columns(score=0.2))
    assert cells("out", where="n = 2 OR score > 0.5") == [(1, 0, 1, 0)]
    assert cells("out", where="n = max(n)") == [(0, 0, 1, 0)]


def test_each_file_obeys_the_rule_in_its_own_types():
    put("out/a.parquet", pl.DataFrame({"label": [True], "score": pl.Series([0.1], dtype=pl.Float32)}))
    put("out/b.parquet", pl.DataFrame({"extra": ["x"], "Score": [0.1], "label": [1]}))
    put("out/c.parquet", pl.DataFrame({"label": [0], "score": [Decimal("0.100")]}))
    assert cells("out", at=0.1) == [(0, 0, 2, 1)]
    assert cells("out", at=0.1, rule="ge") == [(2, 1, 0, 0)]


def test_dictionary_and_struct_columns():
    frame = TABLE.select(pl.col("shop").cast(pl.Categorical), Out=pl.struct("label", p="score"))
    put("a.parquet", frame)
    assert cells("a.parquet", label="out.label", score="Out.p", by="shop") == BY_SHOP
    assert cells("a.parquet", label="Out.label", score="Out.p", where="shop LIKE '0%'") == [(1, 1, 0, 0)]


def test_a_date_in_quotes_is_a_date_beside_a_column_of_dates():
    at = pl.Series([datetime(2024, 3, 1, 23, 30, tzinfo=UTC), datetime(2024, 3, 1, 12, tzinfo=UTC)])
    frame = pl.DataFrame({"label": [1, 0], "score": 0.9, "at": at.dt.convert_time_zone("Europe/Paris")})
    frame = frame.with_columns(day=pl.col("at").dt.date())
    for where in ("at >= '2024-03-02'", "day IN ('2024-03-02')", "day BETWEEN '2024-03-02' AND '2024-04-01'"):
        assert cells(frame, where=where) == [(1, 0, 0, 0)]


def test_dates_that_are_stored_as_text_serve_as_time():
    put("a.parquet", ONE.with_columns(day=pl.lit("2024-03-02")))
    for source in ("a.parquet", pl.read_parquet("a.parquet")):
        assert cells(source, time="day") == [(date(2024, 3, 2), 1, 0, 0, 0)]


@pytest.mark.parametrize(
    ("content", "says"), [(b"PAR1 cut", "as Parquet"), (b"", "as Parquet"), (ONE.drop("score"), "no column")]
)
def test_a_bad_file_is_named(content, says):
    put("out/a.parquet")
    put("out/b.parquet", content)
    with pytest.raises(cl.CutlineError, match=rf"b\.parquet.*{says}"):
        cells("out")


def test_a_folder_of_two_formats_is_refused():
    put("out/a.parquet")
    put("out/a.csv", b"label,score\n1,0.9\n")
    with pytest.raises(cl.ArgumentError, match="several formats"):
        cells("out")


def test_brackets_in_a_name_are_no_pattern():
    put("run[1]/p[1].parquet")
    put("run[1]/p1.parquet", ONE.with_columns(label=0))
    assert cells("run[1]/p[1].parquet") == [(1, 0, 0, 0)]
    assert cells("run[1]/*.parquet") == [(1, 1, 0, 0)]


def test_frames_of_other_libraries():
    assert cells(TABLE.to_pandas(), by="shop") == cells(TABLE.to_arrow(), by="shop") == BY_SHOP
    assert cells(TABLE.to_pandas().set_index("shop"), by="shop") == BY_SHOP
    with pytest.raises(cl.DataError, match="the frame"):
        cells(TABLE.to_pandas().assign(mixed=[1, "a", 2, 3, 4]))
