"""`sweep --emit-sql` and `matrix --emit-sql` give the verb's own frame."""

import datetime as dt
import shlex
from pathlib import Path

import databases
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from cutline.stored import default_grid
from cutline.warehouse.grids import runs_of


def loans(dtype=np.float64):
    rng = np.random.default_rng(0)
    on = (np.arange(101) / 100).astype(dtype)
    score = np.concatenate([on, np.nextafter(on, dtype(0))[1:], np.nextafter(on, dtype(1)), on])
    rows = len(score)
    columns = {
        "label": (rng.random(rows) < score).astype(int),
        "score": score,
        "other": rng.random(rows).round(2),
        "g": rng.choice(np.array(["a", "b", None]), rows).tolist(),
        "step": rng.integers(0, 2, rows),
        "w": rng.integers(0, 4, rows) / 2,
        "amount": rng.integers(1, 99, rows),
        "day": [dt.date(2025, 1, 1) + dt.timedelta(int(day)) for day in rng.integers(0, 60, rows)],
    }
    return pl.DataFrame(columns)


@pytest.fixture
def in_database(database, cli, tmp_path):
    dialect, run = database

    def result(table, command):
        done = cli(f"{command} --emit-sql {dialect} --table {shlex.quote(databases.table_name(dialect))}")
        assert done.code == 0, done.err
        path = run(table, done.out, tmp_path)
        if path.suffix == ".csv":
            return pl.read_csv(path, try_parse_dates=True, infer_schema_length=None)
        return pl.read_parquet(path if path.is_file() else path / "*.parquet")

    return result


@pytest.fixture
def agrees(in_database, cli):
    def check(table, command):
        table.write_parquet("t.parquet")
        verb, _, flags = command.partition(" ")
        done = cli(f"{verb} t.parquet {flags} -o own.parquet")
        assert done.code == 0, done.err
        own = pl.read_parquet("own.parquet")
        assert_frame_equal(in_database(table, command).cast(own.schema), own, rel_tol=1e-9)

    return check


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rule", ["gt", "ge", "lt", "le"])
def test_scores_on_and_beside_every_threshold(agrees, dtype, rule):
    agrees(loans(dtype), f"sweep --thresholds 0:1:0.01 --rule {rule} --by g --metrics all")


@pytest.mark.parametrize(
    "command",
    [
        "matrix",
        "matrix --threshold 0.3 --score score --score other --by g,step --weight w --metrics all",
        "matrix --threshold 0.3 --time day --every 1mo --where 'amount > 20' --cost-fp 5 --cost-fn amount",
        "matrix --model g --weight w --cost-fp amount --cost-tp=-2.5 --metrics cost,net_benefit,f0.5",
        "matrix --metrics 'tp / fp AS odds,(recall + 1) / 2 - fpr * 3,sqrt(precision),1 - (tp - fp)'",
        "sweep --thresholds=-inf,-1,0.07,0.1:0.5:0.1,0.123456789012345678,inf",
        "sweep --thresholds=-1:2:0.25 --score '3 * score - 1 AS s' --positive 0 --metrics all",
    ],
)
def test_options(agrees, command):
    agrees(loans(np.float32 if "3 *" not in command else np.float64), command)


def holed(column, value):
    row = pl.int_range(pl.len())
    return loans().with_columns(pl.when(row % 7 == 0).then(pl.lit(value)).otherwise(column).alias(column))


@pytest.mark.parametrize("column", ["label", "score", "w", "amount"])
def test_rows_that_are_dropped_count_as_they_do_here(agrees, column):
    flags = "--missing drop --by g --weight w --cost-fn amount --metrics recall,flag_rate,flagged,cost"
    agrees(holed(column, None), f"sweep --thresholds 0.2,0.5,0.8 {flags}")


def test_labels_as_words(agrees):
    words = loans().with_columns(label=pl.col("label").replace_strict({1: " Bad", 0: "good"}))
    agrees(words, "matrix --positive bad")
    agrees(loans().with_columns(pl.col("label") == 1), "matrix")


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (holed("label", None), "", "missing label"),
        (holed("score", float("nan")), "", "missing score"),
        (holed("label", 2), "--missing drop", "needs --positive: 2"),
        (holed("label", -1), "", "second negative"),
        (holed("label", 2), "--positive 1", "second negative"),
        (holed("w", -1.0), "--weight w --missing drop", "negative or infinite weight"),
        (holed("amount", None), "--cost-fn amount", "missing cost"),
        (holed("score", 640.0), "", "needs --thresholds"),
    ],
)
def test_a_bad_row_stops_the_query(in_database, table, flags, message):
    with pytest.raises(Exception, match=message):
        in_database(table, f"sweep {flags}")


@pytest.mark.parametrize("dialect", ["duckdb", "postgres", "spark"])
@pytest.mark.parametrize("verb", ["sweep", "matrix", "count"])
def test_a_query_is_short_and_suits_dbt(cli, verb, dialect):
    table = "{{ ref('scores') }}"
    where = "note <> '{{ a }} {% b {# c'"
    query = cli(
        shlex.join([verb, "--emit-sql", dialect, "--table", table, "--by", "g", "--where", where])
    ).out
    assert query.count(table) == 1
    assert not any(mark in query.replace(table, "") for mark in ("{{", "{%", "{#"))
    assert len(query) < 20_000 and (verb == "count" or len(query.splitlines()) <= 120)


def test_text_with_jinjas_marks_keeps_its_meaning(agrees):
    table = loans().with_columns(g=pl.col("g").replace({"a": "{{ a }} {%"}))
    agrees(table, "matrix --where \"g = '{{ a }} {%'\"")


def test_what_a_query_cannot_do_is_refused(cli):
    for flags in ("--interval 0.95", "--thresholds all", "--metrics 'ln(tp)'", "--by tp", "--by '\"{{x\"'"):
        assert cli(f"sweep --emit-sql duckdb --table t {flags}").code == 2


def test_runs_give_the_very_same_thresholds():
    rng = np.random.default_rng(0)
    for grid in (default_grid(), tuple(np.sort(rng.normal(size=50)).tolist()), (1e-30, 2e-30, 3e-30, 1e20)):
        runs = runs_of(grid)
        assert (
            tuple((run.first + run.stride * i) / run.scale for run in runs for i in range(run.size)) == grid
        )
    assert len(runs_of(default_grid())) < 20


def test_the_dbt_example_is_what_the_command_writes(cli):
    folder = Path(__file__).parents[2] / "queries" / "dbt"
    command = (folder / "README.md").read_text().partition("cutline ")[2].partition(" -o ")[0]
    assert cli(command.replace("\\\n", "")).out == (folder / "models" / "sweep.sql").read_text()


def test_a_positive_label_that_looks_missing_is_a_label(agrees):
    table = pl.DataFrame({"label": ["NA", "NA", "EU", "EU"], "score": [0.9, 0.2, 0.6, 0.1]})
    agrees(table, "matrix --positive NA --missing drop")
    agrees(table, "matrix --positive EU --missing drop")


def test_keys_of_nan_and_null_are_one_segment(agrees):
    table = pl.DataFrame({"label": [1, 0, 1], "score": [0.9, 0.2, 0.6], "k": [np.nan, None, 1.5]})
    agrees(table, "matrix --by k --metrics accuracy")


def test_a_metric_of_an_undefined_one_is_undefined(agrees):
    table = pl.DataFrame({"label": [1, 0, 1, 0], "score": [0.4, 0.2, 0.9, 0.2], "g": [*"aabb"]})
    metrics = "CASE WHEN precision < 0.5 THEN 0 ELSE 1 END AS ok, least(tp / (tp + fp), 0.9) AS least"
    agrees(table, f"matrix --by g --metrics '{metrics}'")


@pytest.mark.parametrize("dialect", ["duckdb", "postgres", "spark"])
def test_a_chain_of_comparisons_is_split(cli, dialect):
    query = cli(f"matrix --emit-sql {dialect} --table t --where '1 < 2 <= 3'").out
    assert "WHERE (1 < 2 AND 2 <= 3)" in query
