"""`mistakes`, against sorting the whole table."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from class_cases import PETS, pets
from reference import random_table

import cutline as cl

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
LABEL = pl.col("label") == 1
SCORE = pl.col("score")


def worst(table, keys, limit, *order):
    """The table holds only mistakes."""
    table = table.with_columns(outcome=pl.when(LABEL).then(pl.lit("fn")).otherwise(pl.lit("fp")))
    boldness = pl.when(LABEL).then(SCORE).otherwise(-SCORE)
    ordered = table.sort(*keys, LABEL, *order, boldness, "id", nulls_last=True)
    return ordered.filter(pl.int_range(pl.len()).over(*keys, "outcome") < limit)


@pytest.mark.many
@pytest.mark.parametrize("by_cost", [False, True])
@pytest.mark.parametrize("form", ["frame", "parquet", "csv", "cluster"])
@pytest.mark.parametrize("where", [None, "amount > 4"])
def test_the_worst_rows_come_whole(where, form, by_cost, small_chunks, tmp_path):
    table = source = random_table(0, 600, decimals=1).with_row_index("id").cast({"id": pl.Int64})
    if form != "frame":
        source = [tmp_path / f"{k}.{'csv' if form == 'csv' else 'parquet'}" for k in range(3)]
        for path, rows in zip(source, table.iter_slices(200), strict=True):
            if form == "csv":
                rows.write_csv(path)
            else:
                rows.write_parquet(path, row_group_size=50)
    options = {"cost_fn": "amount", "cost_fp": 2} if by_cost else {}
    with ThreadPoolExecutor(2) as pool:
        cluster = pool if form == "cluster" else None
        mistakes = cl.mistakes(
            source,
            by="segment",
            threshold=0.4,
            limit=4,
            weight="weight",
            where=where,
            cluster=cluster,
            **options,
        ).collect()
    wrong = table.filter((SCORE > 0.4) != LABEL, pl.col("weight") > 0, pl.sql_expr(where or "true"))
    cost = pl.when(LABEL).then("amount").otherwise(2)
    order = [-cost] if by_cost else []
    cost_columns = ["extra_cost"] if by_cost else []
    expected = worst(wrong.with_columns(extra_cost=cost), ["model", "segment"], 4, *order)
    assert mistakes.columns == [
        "model",
        "segment",
        "outcome",
        *cost_columns,
        "id",
        "label",
        "score",
        "weight",
        "amount",
    ]
    assert mistakes.rows() == expected[mistakes.columns].rows()


@pytest.mark.parametrize("is_wide", [False, True])
def test_with_a_baseline_they_are_the_cases_that_one_model_gets_wrong(is_wide):
    wide = (
        random_table(1, decimals=2)
        .with_row_index("id")
        .select("id", "label", new="score", old=1 / (1 + pl.col("weight")))
    )
    long = wide.unpivot(["new", "old"], index=["id", "label"], variable_name="model", value_name="score")
    source, options = (
        (wide, {"score": ["new", "old"]})
        if is_wide
        else (long.sample(fraction=1, shuffle=True, seed=0), {"id": "id"})
    )
    mistakes = cl.mistakes(source, baseline="old", limit=1000, **options).collect()
    assert mistakes["model"].unique().to_list() == ["new"]
    for wrong, right in (("new", "old"), ("old", "new")):
        rows = wide.filter((pl.col(wrong) > 0.5) != LABEL, (pl.col(right) > 0.5) == LABEL)
        expected = worst(rows.with_columns(score=wrong), [], 1000)
        of_model = mistakes.filter(wrong=wrong)
        assert (
            of_model["score" if wrong == "new" else "baseline_score"].to_list() == expected[wrong].to_list()
        )
        assert sorted(of_model["id", "outcome", "score", "baseline_score"].rows()) == sorted(
            expected["id", "outcome", "new", "old"].rows()
        )
    with pytest.raises(cl.ArgumentError, match="needs `id=`"):
        cl.mistakes(long, baseline="old")


def test_each_of_many_classes_has_its_own_mistakes():
    table = pets(300).with_row_index("row")
    top = pl.lit(pl.Series(PETS)).gather(pl.concat_list(PETS).list.arg_max())
    mistakes = cl.mistakes(table, classes=PETS, limit=3).collect()
    for name in PETS:
        rows = table.with_columns(
            predicted=top, id="row", score=name, label=(pl.col("label") == name).cast(int)
        )
        expected = worst(rows.filter((pl.col("predicted") == name) != LABEL), [], 3)
        columns = ["outcome", "predicted", "score", "row"]
        assert mistakes.filter(pl.col("class") == name)[columns].rows() == expected[columns].rows()


def test_reviewed_rows_are_no_mistakes_and_clashing_columns_are_kept():
    table = pl.DataFrame(
        {"outcome": [*"abcd"], "label": [0, 0, 1, 1], "score": [0.9, 0.6, 0.4, 0.1], "amount": 5}
    )
    pair = pl.DataFrame({"threshold": [0.8], "review_threshold": [0.2]})
    mistakes = cl.mistakes(table, threshold=pair, score="score + 0", bands="amount=3").collect()
    assert mistakes.columns == [
        "amount",
        "outcome",
        "score",
        "source_outcome",
        "label",
        "source_score",
        "source_amount",
    ]
    assert mistakes["outcome", "source_outcome"].rows() == [("fp", "a"), ("fn", "d")]


def test_late_labels_come_with_their_rows(tmp_path):
    table = random_table(2).drop("model").with_row_index("id")
    mistakes = cl.mistakes(
        table.drop("label"), labels=table["id", "label"].reverse(), id="id", limit=3
    ).collect()
    assert (
        mistakes["id", "label"].rows()
        == worst(table.filter((SCORE > 0.5) != LABEL), [], 3)["id", "label"].rows()
    )


def test_the_command_writes_any_columns_and_says_when_there_are_none(cli):
    rows = {
        "id": [20250301, 2],
        "label": [1, 0],
        "score": [0.2, 0.1],
        "tags": [["=a"], []],
        "note": ["=1+1", "\x1b[2J"],
    }
    pl.DataFrame(rows).with_columns(both=pl.struct("id", "note"), raw=pl.lit(b"\xff")).write_parquet(
        "p.parquet"
    )
    assert "20250301" in cli("mistakes p.parquet").out
    assert "\x1b" not in cli("mistakes p.parquet --threshold 0").out
    assert "'=1+1" in cli("mistakes p.parquet --format csv").out
    assert cli("mistakes p.parquet --format json").rows[0]["tags"] == ["=a"]
    assert "no such mistakes" in cli("mistakes p.parquet --threshold 0.15").out
    assert cli("mistakes p.parquet --limit 0").code == 2
