import shlex
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from reference import random_table
from sklearn.metrics import matthews_corrcoef, roc_auc_score

import cutline as cl
from cutline.engine.reading.scan import Scan

ROWS = random_table(0)


def query(text, rows=ROWS, **options):
    return cl.sql(rows, text, **options).collect()


@pytest.fixture
def passes(monkeypatch):
    """The passes that were made over the rows."""
    scans = []
    original = Scan.map

    def recorded(scan, work):
        scans.append(scan)
        return original(scan, work)

    monkeypatch.setattr(Scan, "map", recorded)
    return scans


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sweep", {"thresholds": "0:1:0.25", "metrics": "mcc, fp / tp AS waste", "interval": 0.9}),
        ("summary", {"metrics": "partial_auc,ece", "max_fpr": 0.3, "bins": 4}),
        ("calibration", {"bins": "quantiles:3"}),
    ],
)
@pytest.mark.parametrize("usual", [False, True])
def test_a_table_is_the_result_of_its_verb(name, options, usual):
    options = {"by": "segment", "weight": "weight", "totals": True, **({} if usual else options)}
    assert_frame_equal(
        query(f"SELECT * FROM {name}", **options), getattr(cl, name)(ROWS, **options).collect()
    )


def test_predictions_are_the_tables_own_columns_after_where(tmp_path):
    rows = ROWS.with_columns(pl.col("amount").alias("odd name"), pl.col("score").alias("*"))
    rows[:100].write_parquet(tmp_path / "a.parquet")
    rows[100:].write_parquet(tmp_path / "b.parquet")
    for where, kept in (
        ("amount > 9", pl.col("amount") > 9),
        ("amount = max(amount)", pl.col("amount") == rows["amount"].max()),
    ):
        assert_frame_equal(query("SELECT * FROM predictions", tmp_path, where=where), rows.filter(kept))


def test_a_table_is_computed_only_if_named_and_only_once(passes):
    lazy = cl.sql(ROWS, "SELECT * FROM sweep a JOIN sweep b USING (model) -- not summary", thresholds=0.5)
    query("SELECT 'calibration' AS summary, count(*) AS sweep FROM predictions")
    assert not passes
    assert lazy.collect().height == 2
    assert len(passes) == 1


def test_hard_predictions_serve_the_tables_that_need_no_score():
    options = {"predicted": "score > 0.5 AS guess", "model": ""}
    assert (
        query("SELECT tp FROM sweep", **options).item() == ROWS.filter(pl.col("score") > 0.5)["label"].sum()
    )
    with pytest.raises(cl.ArgumentError, match="needs scores"):
        query("SELECT * FROM calibration", **options)


def test_metrics_that_the_query_names_are_there():
    rows = ROWS.drop("model")
    text = 'SELECT mcc, "f0.5", sensitivity, gini, mcc_low < mcc AS inside FROM sweep CROSS JOIN summary'
    mcc, _, _, gini, inside = query(text, rows, thresholds=0.5, metrics="lift,ks").row(0)
    assert mcc == pytest.approx(matthews_corrcoef(rows["label"], rows["score"] > 0.5))
    assert gini == pytest.approx(2 * roc_auc_score(rows["label"], rows["score"]) - 1)
    assert inside


def test_a_name_that_the_query_makes_or_a_key_has_is_not_a_metric():
    assert query("SELECT *, 7 AS lift FROM sweep ORDER BY lift")["lift"].unique().to_list() == [7]
    assert query("SELECT DISTINCT f2 FROM sweep", by="segment AS f2").height == 3


def test_a_table_without_models_has_one_named_for_its_score():
    assert query("SELECT model FROM summary", ROWS.drop("model")).item() == "score"


@pytest.mark.parametrize("value", ["x' OR '1' = '1", "$other", "-- x", "a=b", "", "é\\"])
def test_a_parameter_stays_a_value(value):
    rows = ROWS.with_columns(pl.col("segment").replace("y", value))
    for param in ({"name": value}, [f"name={value}"]):
        count = query("SELECT count(*) FROM predictions WHERE segment = $name", rows, param=param)
        assert count.item() == (ROWS["segment"] == "y").sum()


@pytest.mark.parametrize(
    ("typed", "value"),
    [("3", 3), ("-0.5", -0.5), ("1e-3", 0.001), ("TRUE", True), ("007", "007"), ("'3'", "3"), ("nan", "nan")],
)
def test_typed_parameters_get_the_type_that_they_look_like(typed, value):
    parsed = query("SELECT $v AS v, '$no' AS w /* $none */, 1::INT AS x", param=f"v={typed}")["v"][0]
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "param", "words"),
    [
        ("SELECT $a", None, 'param={"a": VALUE}'),
        ("SELECT $floor", ["flor=1"], 'Did you mean "floor"'),
        ("SELECT $a", ["a"], "NAME=VALUE"),
        ("precision_at_recall", ["min_recall=90%"], "is a number"),
        ("best_treshold", None, 'Did you mean "best_threshold"'),
        ("absent.sql", None, "Cannot read absent.sql"),
        ("cost_curve", None, "needs `cost_fp=`"),
        ("week_on_week", None, "needs `time=`"),
        ("worst_segments", None, "needs `by=`"),
        ("SELECT cost FROM sweep", None, "cost needs the price"),
    ],
)
def test_a_query_that_cannot_run_says_why(text, param, words):
    with pytest.raises(cl.ArgumentError, match=words):
        cl.sql(ROWS, text, param=param)


def test_a_column_that_is_named_like_a_metric_gets_no_hint():
    with pytest.raises(cl.ArgumentError, match=r'"absent"\. The tables'):
        cl.sql(ROWS.with_columns(cost=1), "SELECT cost, absent FROM predictions")


@pytest.mark.parametrize("parameter", ["$n", ":n"])
def test_a_ranking_streams_when_its_limit_is_a_parameter(parameter, monkeypatch):
    monkeypatch.setattr("cutline.evaluation.pieces.PIECE_ROWS", 3000)
    monkeypatch.setattr("cutline.verbs.sql.BATCH_ROWS", 3000)
    rows = random_table(1, 20_000, decimals=9)  # Its sweep of every threshold takes about 2 MB.
    text = f"SELECT * FROM sweep QUALIFY row_number() OVER (ORDER BY f1 DESC, threshold) <= {parameter}"
    best = query(text, rows, param={"n": 2}, thresholds="all", memory_limit="1MB")
    assert sorted(best["f1"]) == sorted(cl.sweep(rows, thresholds="all").collect()["f1"])[-2:]


def test_a_metric_that_no_table_has_is_refused():
    with pytest.raises(cl.ArgumentError, match='Did you mean "roc_auc"'):
        cl.sql(ROWS, "SELECT * FROM summary", metrics="roc_acu")


@pytest.mark.parametrize(
    "text",
    [
        "SELEC * FROM sweep",
        "SELECT recal FROM sweep",
        "SELECT * FROM sweeps",
        "SELECT 1; SELECT 2",
        "SELECT nothing(tp) FROM sweep",
        "SELECT CAST(model AS INT) FROM sweep",
        "SELECT * FROM predictions WHERE model > score",
    ],
)
def test_a_mistake_gives_exit_2_and_the_tables_and_columns(cli, text):
    ROWS.write_parquet("rows.parquet")
    done = cli(f"sql rows.parquet --query {shlex.quote(text)}")
    assert (done.code, done.out) == (2, "")
    for table in (
        "predictions (model, segment, label",
        "sweep (model, threshold",
        "summary (",
        "calibration (",
    ):
        assert table in done.err


def test_bad_rows_are_refused_as_in_any_verb():
    with pytest.raises(cl.DataError, match="have no score"):
        query(
            "SELECT count(*) FROM sweep", ROWS.with_columns(score=pl.when(pl.col("amount") > 3).then("score"))
        )


def test_a_file_as_an_editor_saves_it(cli):
    ROWS.write_csv("rows.csv")
    text = "-- Parameter: n = 1, how many\r\nSELECT 'é' AS e FROM SWEEP\r\nLIMIT $n;\r\n"
    Path("my query.SQL").write_bytes(text.encode("utf-8-sig"))
    assert cli("sql rows.csv --query 'my query.SQL' --format json").rows == [{"e": "é"}]
    assert len(cli("sql rows.csv --query 'my query.SQL' --param n=3 --format json").rows) == 3
    assert query(Path("my query.SQL")).item() == "é"


def test_the_list_needs_no_source(cli):
    assert "min_recall=0.9" in cli("sql --list").out
    assert all(row["question"].endswith("?") for row in cli("sql --list --format json").rows)
    assert cli("sql").code == 2
