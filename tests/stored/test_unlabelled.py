"""Rows whose labels have not come: in `count`, `sql` and `monitor`, and counted again when they do."""

import warnings
from datetime import date

import polars as pl
import pytest
from monitor_cases import MONDAYS, drawn, weekly
from polars.testing import assert_frame_equal

import cutline as cl

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")

ROWS = drawn(900).with_columns(pl.col("score").round(3))  # On the grid, where counts lose nothing.
DAY = ROWS.filter(pl.col("day") == MONDAYS[0]).drop_nulls()


def stored(rows, path, **options):
    cl.count(rows, time="day", **options).sink_parquet(path)
    return str(path)


def assert_monitored_alike(counts, rows, **options):
    expected = weekly(rows, **options).drop("unscored", strict=False)
    assert_frame_equal(weekly(counts, **options)[expected.columns], expected)


def test_counts_keep_the_scores_of_unlabelled_rows_in_format_1():
    with pytest.warns(cl.CutlineWarning, match="rows have no label. The counts keep them"):
        counts = cl.count(ROWS, time="day", by="shop", weight="weight").collect()
    assert counts["cutline_counts"][0].startswith('{"format": 1')
    assert_monitored_alike(counts, ROWS, by="shop", weight="weight")
    assert_monitored_alike(cl.count(counts, time="day", every="1w").collect(), ROWS, weight="weight")
    with pytest.raises(cl.DataError, match=f"{ROWS['label'].null_count()} rows have no label"):
        cl.matrix(counts).collect()
    shared = {"missing": "drop", "by": "shop", "weight": "weight"}
    assert_frame_equal(cl.matrix(counts, **shared).collect(), cl.matrix(ROWS, **shared).collect())


def test_unlabelled_rows_that_lack_a_score_or_a_weight_are_left_out_and_counted():
    rows = ROWS.with_columns(
        score=pl.when(pl.col("id") % 7 > 0).then("score"), weight=pl.when(pl.col("id") % 5 > 0).then("weight")
    )
    shared = {"weight": "weight", "missing": "drop"}
    counts = cl.count(rows, time="day", **shared).collect()
    assert_monitored_alike(counts, rows.drop_nulls(["score", "weight"]), **shared)
    assert_frame_equal(*(cl.matrix(source, time="day", **shared).collect() for source in (counts, rows)))


def test_counts_that_did_not_keep_those_scores_are_refused():
    counts = cl.count(ROWS, time="day", missing="drop").collect()
    with pytest.raises(cl.DataError, match=r"but not their scores. Count those rows again"):
        weekly(counts.with_columns(bin=pl.when(pl.col("label").is_not_null()).then("bin")))


def test_a_table_with_no_label_column_serves_count_sql_and_monitor_only():
    rows = cl.Predictions(ROWS.drop("label"))
    with pytest.warns(cl.CutlineWarning, match='taken to be unlabelled.*no column "label"'):
        counts = cl.count(rows, time="day").collect()
    assert_frame_equal(weekly(counts)["rows", "psi", "flag_rate"], weekly(ROWS)["rows", "psi", "flag_rate"])
    assert cl.sql(rows, "SELECT count(*) FROM predictions").collect().item() == len(ROWS)
    for verb in (cl.matrix, cl.summary, lambda rows: cl.sql(rows, "SELECT * FROM sweep")):
        with pytest.raises(cl.ArgumentError, match='has no column "label"'):
            verb(rows)
    with pytest.raises(cl.ArgumentError, match='has no column "truth"'):
        cl.count(rows, label="truth")


def test_only_some_files_need_have_the_label_column(tmp_path):
    rows = ROWS.rename({"label": "truth"})
    rows.filter(pl.col("day") < MONDAYS[2]).write_parquet(tmp_path / "b.parquet")
    rows.filter(pl.col("day") >= MONDAYS[2]).drop("truth").write_csv(tmp_path / "a.csv")
    files = sorted(tmp_path.iterdir())
    assert_frame_equal(weekly(files, label="truth = 1"), weekly(ROWS))
    with pytest.raises(cl.ArgumentError, match=r'a.csv has no column "truth"'):
        cl.matrix(files, label="truth", missing="drop")


def test_labels_from_another_table_may_be_partial():
    labels = ROWS.select("id", "label").drop_nulls()
    assert_frame_equal(weekly(ROWS.drop("label"), labels=labels, id="id"), weekly(ROWS))


def test_nightly_files_with_and_without_labels_add_up_with_no_doubt(tmp_path):
    rows = ROWS.with_columns(label=pl.col("label").replace_strict({0: "ok", 1: "bad"})).rename({"label": "y"})
    counts = tmp_path / "counts"
    counts.mkdir()
    for (day,), rows_of_day in rows.group_by("day"):
        rows_of_day.write_parquet(tmp_path / "tonight.parquet")  # The same path each night.
        options = {"label": "y", "positive": "bad"} if day < MONDAYS[2] else {"label": ""}
        stored(tmp_path / "tonight.parquet", counts / f"{MONDAYS[9] - day}.parquet", **options)
    with warnings.catch_warnings(action="error"):
        assert_monitored_alike(counts, ROWS)


def test_counts_and_rows_serve_as_each_others_reference():
    rows = ROWS.rename({"score": "p"})
    test_set = rows.filter(pl.col("day") < MONDAYS[1]).drop("day")
    expected = weekly(ROWS, by="shop")
    counts = cl.count(rows, score="p", by="shop", time="day").collect()
    test_counts = cl.count(test_set, score="p", by="shop").collect()
    for source, reference in (
        (counts, test_set),
        (cl.Predictions(rows, score="p"), test_counts),
        (counts, test_counts),
    ):
        assert_frame_equal(weekly(source, reference=reference, by="shop")[expected.columns], expected)
    with pytest.raises(cl.ArgumentError, match="not on the grid"):
        weekly(rows, score="p", reference=test_counts, threshold=0.51234)


@pytest.mark.parametrize("verb", [weekly, cl.summary, cl.count])
def test_a_day_that_is_counted_again_from_another_file_is_refused(verb, tmp_path):
    DAY.drop("label").write_csv(tmp_path / "scored.csv")
    ROWS.drop_nulls().vstack(ROWS.filter(pl.col("day") > MONDAYS[1])).write_parquet(
        tmp_path / "labelled.parquet"
    )
    files = [
        stored(tmp_path / name, tmp_path / f"{k}.parquet")
        for k, name in enumerate(["scored.csv", "labelled.parquet"])
    ]
    for source in (files, pl.concat(map(pl.read_parquet, files))):
        with pytest.raises(cl.DataError, match="both count day=2025-01-06, with the very same scores"):
            verb(source)


def test_a_day_that_is_counted_before_and_after_its_file_changed_is_refused(tmp_path):
    files = []
    for number, rows in enumerate([DAY.drop("label")[:-3], DAY]):
        rows.write_parquet(tmp_path / "day.parquet")
        files.append(stored(tmp_path / "day.parquet", tmp_path / f"{number}.parquet"))
    with pytest.raises(cl.DataError, match=r"both count day=2025-01-06 of .*day.parquet, before and after"):
        weekly(files)


def test_shards_of_a_day_add_up_and_one_that_looks_like_a_recount_is_warned_of():
    rows = ROWS.drop_nulls().with_columns(day=pl.lit(MONDAYS[0]))
    parts = [rows[::2], rows[1::2], rows[9:].drop("label")]
    shards = [cl.count(part, time="day").collect() for part in parts]
    with warnings.catch_warnings(action="error"):
        assert weekly(pl.concat(shards[:2]), reference=rows)["rows"].sum() == len(rows)
    with pytest.warns(cl.CutlineWarning, match="only the second has most of its labels"):
        weekly(pl.concat(shards))


def test_a_file_that_holds_new_rows_each_day_adds_up_within_a_week(tmp_path):
    path = tmp_path / "latest.parquet"
    counts = []
    for day, scores in ((6, [0.1, 0.2, 0.9]), (7, [0.3, 0.4, 0.8])):
        pl.DataFrame({"day": date(2025, 1, day), "label": [0, None, 1], "score": scores}).write_parquet(path)
        with pytest.warns(cl.CutlineWarning):
            counts.append(cl.count(path, time="day", every="1w", missing="drop").collect())
    with pytest.warns(cl.CutlineWarning):
        assert cl.matrix(pl.concat(counts)).collect()["tp", "tn"].row(0) == (2, 2)
