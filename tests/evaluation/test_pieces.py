"""Results that come in pieces: the same rows as whole ones, read once, and refused if they cannot be held."""

from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from reference import direct_counts, random_table

import cutline as cl
from cutline.engine.reading.scan import Scan
from cutline.verbs.sql.queries import Query, shipped

ROWS = random_table(0, 600, decimals=2)
MANY = random_table(1, 20_000, decimals=9)  # Its sweep of every threshold takes about 2 MB.


@pytest.fixture
def small_pieces(monkeypatch, small_chunks):
    monkeypatch.setattr("cutline.evaluation.pieces.PIECE_ROWS", 16)
    monkeypatch.setattr("cutline.cli.output._PIECE_ROWS", 25)
    monkeypatch.setattr("cutline.verbs.sql.BATCH_ROWS", 23)


@pytest.fixture(autouse=True)
def several_pieces(monkeypatch):
    monkeypatch.setattr("cutline.evaluation.pieces.PIECE_ROWS", 3000)
    monkeypatch.setattr("cutline.verbs.sql.BATCH_ROWS", 3000)


@pytest.fixture
def passes(monkeypatch):
    made, original = [], Scan.map
    monkeypatch.setattr(Scan, "map", lambda self, work: made.append(self) or original(self, work))
    return made


@pytest.mark.parametrize("thresholds", ["all", "0:1:0.2"])
def test_each_row_of_a_sweep_in_pieces_has_its_direct_counts(small_pieces, thresholds):
    table = cl.sweep(ROWS, by="segment", thresholds=thresholds).collect()
    assert_frame_equal(table, table.sort("model", "segment", "threshold", nulls_last=True))
    for (model, segment), own in ROWS.group_by("model", "segment"):
        found = table.filter(pl.col("segment").eq_missing(segment), model=model)
        assert found.height == (own["score"].n_unique() + 1 if thresholds == "all" else 6)
        for threshold, *cells in found.select("threshold", "tp", "fp", "fn", "tn").rows():
            assert tuple(cells) == tuple(direct_counts(own, threshold))


@pytest.mark.parametrize("name", ["o.csv", "o.json", "o.parquet"])
@pytest.mark.parametrize(
    "flags", ["--thresholds all", "--thresholds all --totals", "--thresholds 0:1:0.1 --interval 0.9"]
)
def test_a_file_written_in_pieces_equals_one_written_whole(cli, request, tmp_path, name, flags):
    ROWS.write_parquet("rows.parquet")
    line = f"sweep rows.parquet --by segment --metrics f1,recall {flags} -o"
    assert cli(f"{line} whole-{name}").code == 0
    request.getfixturevalue("small_pieces")
    assert cli(f"{line} {name}").code == 0
    whole, pieces = tmp_path / f"whole-{name}", tmp_path / name
    if name == "o.parquet":
        assert_frame_equal(pl.read_parquet(pieces), pl.read_parquet(whole), check_exact=True)
    else:
        assert pieces.read_text() == whole.read_text()


def test_markdown_in_pieces_has_one_heading(cli, small_pieces):
    ROWS.write_parquet("rows.parquet")
    lines = cli("sweep rows.parquet --format markdown").out.splitlines()
    assert (len(lines), sum("threshold" in line for line in lines)) == (2 + 2 * 101, 1)


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_full_disk_in_the_middle_of_the_pieces_is_one_line(cli, small_pieces, tmp_path, format):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    ROWS.write_parquet("rows.parquet")
    (tmp_path / f"full.{format}").symlink_to("/dev/full")
    done = cli(f"sweep rows.parquet --by segment --thresholds all -o full.{format}")
    assert (done.code, done.err) == (2, f"error: Cannot write full.{format}: No space left on device.\n")


def test_bad_rows_are_refused_before_anything_is_written(cli, small_pieces):
    pl.concat([ROWS, ROWS[:1].with_columns(score=None)]).write_parquet("rows.parquet")
    done = cli("sweep rows.parquet --thresholds all --format csv")
    assert (done.code, done.out, "no score" in done.err) == (2, "", True)


@pytest.mark.parametrize(
    "options",
    [
        {"thresholds": "all"},
        {"thresholds": "all", "by": "segment", "totals": True},
        {"thresholds": "0:1:0.0002", "by": "segment"},
    ],
)
def test_a_sweep_that_cannot_be_held_is_refused_with_its_size(options):
    height = cl.sweep(MANY, **options).collect().height
    with pytest.raises(
        cl.DataError, match=f"A sweep of {height:,} rows would take about .* fewer `thresholds=`"
    ):
        cl.sweep(MANY, memory_limit="2MB", **options).collect()


def test_what_cannot_be_held_can_be_written(cli):
    MANY.write_parquet("rows.parquet")
    line = "sweep rows.parquet --thresholds all --memory-limit 2MB"
    refused = cli(line)
    assert (refused.code, "-o FILE" in refused.err, cli(f"{line} -o o.parquet").code) == (2, True, 0)
    assert_frame_equal(pl.read_parquet("o.parquet"), cl.sweep(MANY, thresholds="all").collect())


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("verb", [cl.matrix, cl.summary])
def test_two_branches_over_one_verb_read_the_rows_once_for_each_collect(passes, verb, engine):
    result = verb(ROWS)
    whole, needed = result.collect(), len(passes)
    a, b = (result.filter(model=model) for model in "ab")
    passes.clear()
    assert_frame_equal(pl.concat([a, b]).collect(engine=engine), whole)
    assert_frame_equal(pl.concat(pl.collect_all([a, b], engine=engine)), whole)
    assert a.join(result.select(pl.len()), how="cross").collect(engine=engine)["len"].to_list() == [2]
    assert len(passes) == 3 * needed


@pytest.mark.parametrize("after", [lambda result: result.filter(model="a"), lambda result: result.head(1)])
def test_nothing_after_a_verb_skips_the_checks_of_other_groups(after):
    rows = pl.concat([ROWS, ROWS.filter(model="b")[:1].with_columns(score=None)])
    with pytest.raises(cl.DataError, match="no score"):
        after(cl.sweep(rows, thresholds="all")).collect()


# Queries on every threshold

BEST = "row_number() OVER (PARTITION BY model ORDER BY f1 DESC NULLS LAST, threshold)"
QUERIES = [
    f"SELECT * FROM sweep QUALIFY {BEST} <= 3",
    f"SELECT model, threshold FROM sweep WHERE recall > 0.5 QUALIFY {BEST} = 4",
    f"SELECT s.model, s.tp + 1 AS more FROM sweep AS s WHERE s.fp > 3 QUALIFY ({BEST} < 3)",
    f"SELECT model, COLUMNS('^f[pn]$') FROM sweep QUALIFY {BEST} = 1",
    "SELECT model, threshold FROM sweep QUALIFY rank() OVER (ORDER BY tp // 10) <= 30",
    "SELECT model, threshold FROM sweep QUALIFY dense_rank() OVER (PARTITION BY model ORDER BY fn) = 3",
    f"SELECT model, tp FROM sweep WHERE tp > (SELECT avg(tp) FROM sweep) QUALIFY {BEST} = 2",
    f"WITH high AS (SELECT * FROM sweep WHERE tp < 50) SELECT model, fp FROM high QUALIFY {BEST} <= 2",
    f"SELECT max(tp) AS most FROM (SELECT tp FROM sweep QUALIFY {BEST} <= 5) AS first",
    f"SELECT model, tp FROM sweep WHERE tp < 0 QUALIFY {BEST} = 1",
    # These need other rows than the first.
    f"SELECT model, threshold FROM sweep QUALIFY {BEST} > 70",
    f"SELECT model, tp, count(*) OVER (PARTITION BY model) AS n FROM sweep QUALIFY {BEST} = 1",
    f"SELECT model, lag(fp) OVER (ORDER BY model, threshold) AS before FROM sweep QUALIFY {BEST} = 1",
    f"SELECT model, tp FROM sweep QUALIFY {BEST} = 1 OR tp = 0",
    f"WITH c AS (SELECT *, tp - max(tp) OVER () AS gap FROM sweep) SELECT gap FROM c QUALIFY {BEST} = 1",
]


@pytest.mark.parametrize("text", QUERIES)
@pytest.mark.many
def test_a_query_over_pieces_equals_duckdbs_over_the_whole(small_pieces, passes, text):
    found = cl.sql(ROWS, text, thresholds="all").collect()
    assert len(passes) == 1
    sweep = cl.sweep(ROWS, thresholds="all").collect()  # noqa: F841
    assert_frame_equal(found, duckdb.sql(text).pl(), check_row_order=False, check_dtypes=False)


@pytest.mark.parametrize(
    "name", [name for name in shipped() if Query.of(name).options.get("thresholds") == "all"]
)
def test_a_shipped_query_holds_no_sweep(name):
    query = Query.of(name)
    tables = pl.SQLContext(sweep=cl.sweep(MANY, thresholds="all", metrics="all").collect())
    whole = tables.execute(query.text, params=query.values(None), eager=True)
    assert_frame_equal(cl.sql(MANY, name, memory_limit="1MB").collect(), whole, check_dtypes=False)


def test_a_query_that_would_hold_too_much_is_refused():
    with pytest.raises(cl.DataError, match="would take about"):
        cl.sql(MANY, "SELECT * FROM sweep ORDER BY f1", thresholds="all", memory_limit="1MB").collect()
