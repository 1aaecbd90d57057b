"""Labels that are kept in another table."""

import pickle
import random
from collections import Counter
from datetime import date
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from tables import cells

import cutline as cl
from cutline.sources.labels import LabelIndex

SCORES = pl.DataFrame({"id": [1, 2, 3, 4], "score": [0.9, 0.8, 0.4, 0.1]})
LABELS = pl.DataFrame({"id": [4, 3, 2, 1], "label": [0, 1, 0, 1]})


def test_the_join_is_reported_once(cli):
    SCORES.write_parquet("scores.parquet")
    Path("labels.csv").write_text("ID;Label\n1;1\n1;TRUE\n2;\n2;0\n3;1\n8;1\n9;0\n;1\n")
    done = cli("sweep scores.parquet --labels labels.csv --id id --missing drop --format json")
    assert [done.rows[50][cell] for cell in ("threshold", "tp", "fp", "fn", "tn")] == [0.5, 1, 1, 1, 0]
    report = "3 predictions matched, 1 prediction with no label, 3 labels with no prediction, 2 duplicates"
    assert " ".join(done.err.split()).count(report) == 1


def test_predictions_with_no_label_are_refused_by_default():
    with pytest.raises(cl.DataError, match=r'1 row has no label.*missing="drop"'):
        cells(SCORES, labels=LABELS.head(3), id="id")


def test_conflicting_duplicates_are_refused():
    labels = pl.concat([LABELS, pl.DataFrame({"id": [3], "label": [0]})])
    with pytest.raises(cl.DataError, match="conflicting labels for 1 id: 3"):
        cells(SCORES, labels=labels, id="id")


@pytest.mark.parametrize("in_scores", [pl.Int64, pl.String, pl.Float64])
@pytest.mark.parametrize(
    "in_labels", [pl.UInt8, pl.UInt64, pl.Float64, pl.String, pl.Categorical, pl.Decimal(9, 2)]
)
@pytest.mark.many
def test_ids_match_whatever_their_types(in_scores, in_labels):
    ids = pl.col("id").cast(pl.String) if in_labels == pl.Categorical else pl.col("id")
    labels = LABELS.with_columns(ids.cast(in_labels))
    assert cells(SCORES.cast({"id": in_scores}), labels=labels, id="id") == [(1, 1, 1, 1)]


def test_ids_that_were_floats_match_from_a_csv_file(tmp_path):
    LABELS.cast({"id": pl.Float64}).write_csv(tmp_path / "labels.csv")
    assert cells(SCORES, labels=tmp_path / "labels.csv", id="id") == [(1, 1, 1, 1)]


def test_long_ids_stay_apart_and_floats_that_cannot_are_refused(tmp_path):
    scores = SCORES.with_columns(pl.col("id") + 2**60)
    LABELS.with_columns(pl.col("id") + 2**60).write_csv(tmp_path / "labels.csv")
    for id in ("id", "CAST(id AS BIGINT)"):
        assert cells(scores, labels=tmp_path / "labels.csv", id=id) == [(1, 1, 1, 1)]
    with pytest.raises(cl.DataError, match="cannot tell cases apart"):
        cells(scores.cast({"id": pl.Float64}), labels=tmp_path / "labels.csv", id="id")


def test_ids_that_differ_in_spelling_are_pointed_out():
    with pytest.raises(cl.DataError, match=r'"1", "2".*"0\d"'):
        cells(SCORES, labels=LABELS.with_columns(id=pl.format("0{}", "id")), id="id")
    labels = LABELS.with_columns(id=pl.Series(["4", "3", "2", "01"]))
    with (
        pytest.warns(cl.CutlineWarning, match="leading zeros"),
        pytest.raises(cl.DataError, match="no label"),
    ):
        cells(SCORES, labels=labels, id="id")
    assert cells(SCORES, labels=labels, id="CAST(id AS BIGINT)") == [(1, 1, 1, 1)]


def test_one_label_serves_every_model_and_replaces_a_stale_one():
    long = pl.concat([SCORES.with_columns(model=pl.lit(name), Label=0) for name in "ab"])
    labels = LABELS.with_columns(model=pl.lit("reviewer"))
    assert cells(long, labels=labels, id="id") == [("a", 1, 1, 1, 1), ("b", 1, 1, 1, 1)]


def test_a_table_of_positives_alone():
    chargebacks = pl.DataFrame({"id": [1, 3], "amount": [Decimal(5), Decimal(7)]})
    assert cells(SCORES, labels=chargebacks, id="id", label="amount IS NOT NULL") == [(1, 1, 1, 1)]


def test_the_label_serves_in_other_expressions_and_in_the_whole_table(tmp_path):
    SCORES.write_csv(tmp_path / "scores.csv")
    LABELS.head(3).write_csv(tmp_path / "labels.csv")
    predictions = cl.Predictions(tmp_path / "scores.csv", labels=tmp_path / "labels.csv", id="id")
    assert cells(predictions, where="label = 0") == [(0, 1, 0, 1)]
    assert cells(predictions, label="coalesce(label, 1)") == [(1, 1, 1, 1)]
    whole = predictions._bound.table.whole().typed()
    assert whole.collect().equals(SCORES.with_columns(label=pl.Series([None, 0, 1, 0])))
    assert whole.filter(pl.col("label") == 0).select("score").head(1).collect().item() == 0.8
    query = "SELECT id FROM predictions WHERE label = 1"
    assert cl.sql(predictions, query=query).collect().rows() == [(3,)]
    assert whole.select(pl.len()).collect().item() == 4


def test_labels_are_read_when_collected_and_once(monkeypatch):
    builds = []
    build = LabelIndex._build
    monkeypatch.setattr(LabelIndex, "_build", lambda self: builds.append(1) or build(self))
    predictions = cl.Predictions(SCORES, labels=LABELS, id="id")
    results = [cl.sweep(predictions), cl.sweep(predictions, rule="ge")]
    assert not builds
    assert all(result.collect().height for result in results)
    assert builds == [1]


def test_joined_parts_can_be_sent_elsewhere():
    table = cl.Predictions(SCORES, labels=LABELS, id="id")._bound.table
    assert cells(pickle.loads(pickle.dumps(table))) == [(1, 1, 1, 1)]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, "needs `id=`"),
        ({"id": "score"}, 'no column "score"'),
        ({"id": "id", "label": "y"}, 'no column "y"'),
    ],
)
def test_what_the_join_lacks_is_named(options, says):
    with pytest.raises(cl.ArgumentError, match=says):
        cl.Predictions(SCORES, labels=LABELS, **options)


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
def test_counts_equal_those_of_a_dictionary_lookup(tmp_path, small_chunks):
    rng = random.Random(3)
    truth = {case: rng.randrange(2) for case in rng.sample(range(400), 300)}
    rows = [(rng.choice([None, *range(350)]), rng.random()) for _ in range(600)]
    labels = pl.DataFrame([*truth.items(), *list(truth.items())[:50]], ["id", "label"], orient="row")
    for folder in ("scores", "labels"):
        (tmp_path / folder).mkdir()
    for number, part in enumerate(pl.DataFrame(rows, ["id", "score"], orient="row").iter_slices(250)):
        part.write_parquet(tmp_path / f"scores/{number}.parquet")
    labels[:200].cast({"label": pl.Boolean}).write_parquet(tmp_path / "labels/0.parquet")
    labels[200:].cast({"id": pl.String}).write_parquet(tmp_path / "labels/1.parquet")
    seen = Counter((truth.get(case), score > 0.5) for case, score in rows)
    counted = cells(tmp_path / "scores", labels=tmp_path / "labels", id="id", missing="drop")
    assert counted == [(seen[1, True], seen[0, True], seen[1, False], seen[0, False])]


def test_a_period_whose_labels_are_pending_shows_it_and_warns():
    days = [date(2024, 3, 4)] * 10 + [date(2024, 3, 11)] * 10
    scores = pl.DataFrame({"id": range(20), "day": days, "score": 0.9})
    labels = pl.DataFrame({"id": range(11), "label": [1] * 3 + [0] * 7 + [1]})
    options = {"labels": labels, "id": "id", "missing": "drop", "time": "day", "every": "1w"}
    with pytest.warns(cl.CutlineWarning) as caught:
        table = cl.sweep(scores, thresholds=[0.5], **options).collect()
    assert table.select("precision", "unlabelled").rows() == [(0.3, 0.0), (1.0, 0.9)]
    assert any("day=2024-03-11 (90%)" in str(warning.message) for warning in caught)
