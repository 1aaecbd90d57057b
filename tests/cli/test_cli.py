import csv
import io
import json
import re
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from reference import random_table

import cutline as cl
from cutline.engine.reading.scan import Scan


@pytest.fixture
def small(cli):
    rows = {"label": ["Sick"] * 3 + ["well"] * 7, "score": [0.9, 0.8, 0.2, 0.7, 0.6, 0.1, 0.1, 0.1, 0.1, 0.1]}
    pl.DataFrame(rows).write_parquet("t.parquet")
    return "t.parquet --positive sick"


def test_the_matrix_is_drawn_with_the_users_classes_and_the_baselines(cli, small):
    done = cli(f"matrix {small}")
    lines = [" ".join(line.split()) for line in done.out.splitlines()]
    assert "predicted Sick predicted well" in lines
    assert lines.index("actual Sick 2 caught 1 missed") + 1 == lines.index(
        "actual well 2 false alarms 5 cleared"
    )
    assert "f1 0.5714" in lines
    assert 'coin toss 0.5000, always answering "well" 0.7000' in " ".join(lines)
    assert "beats only the coin" in " ".join(lines)
    assert "the default, 0.5" in done.out


def test_in_other_formats_the_matrix_is_the_sweeps_row(cli, small):
    done = cli(f"matrix {small} --format json")
    assert done.rows == cli(f"sweep {small} --thresholds 0.5 --format json").rows
    assert "the default, 0.5" in done.err


def test_json_has_null_for_undefined_and_text_for_infinities(cli, small):
    rows = cli(f"sweep {small} --thresholds -inf,inf --format json").rows
    assert [(row["threshold"], row["precision"]) for row in rows] == [("-inf", 0.3), ("inf", None)]


@pytest.mark.parametrize("options", ["", "--metrics all", "--interval 0.9", "--thresholds 0.5 --metrics all"])
def test_tables_fit_eighty_columns_and_lose_no_column(cli, options):
    table = random_table(0).with_columns(pl.col("model") + "_gradient_boosting", pl.col("segment") + "東京")
    table.write_parquet("t.parquet")
    shown = cli(f"sweep t.parquet --by segment --weight weight {options}").out
    assert max(len(line) + 2 * line.count("東京") for line in shown.splitlines()) <= 80
    columns = cli(f"sweep t.parquet --by segment {options} --format json").rows[0]
    assert all(re.sub(".*_(low|high)$", r"\1", name) in shown.split() for name in list(columns)[2:])
    assert "(null)" in shown


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.json"])
def test_files_hold_every_digit(cli, name):
    random_table(0).write_parquet("t.parquet")
    assert cli(f"sweep t.parquet --by segment -o {name}").out == ""
    saved = getattr(pl, f"read_{name[4:]}")(name)
    assert_frame_equal(saved, cl.sweep("t.parquet", by="segment").collect(), check_exact=True)


def test_a_config_file_gives_defaults_and_flags_win(cli, small):
    Path("recipes").mkdir()
    Path("recipes/r.toml").write_text(
        'source = "../t.parquet"\npositive = "sick"\nthreshold = 0.75\ncost-fn = 10\n'
        '[sweep]\nthresholds = [0.3, 0.65]\nmetrics = ["cost"]\nformat = "json"\n'
    )
    assert [row["cost"] for row in cli("sweep --config recipes/r.toml").rows] == [10, 10]
    assert [row["cost"] for row in cli("sweep --config recipes/r.toml --thresholds 0.85").rows] == [20]
    assert cli("matrix --config recipes/r.toml --format json").rows[0]["threshold"] == 0.75


def test_a_mistyped_setting_is_refused(cli, small):
    Path("r.toml").write_text('wieght = "w"')
    done = cli(f"sweep {small} --config r.toml")
    assert (done.code, done.out) == (2, "")
    assert 'Did you mean "weight"' in done.err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sweep nowhere.parquet", "nowhere.parquet"),
        ("sweep", "Name the predictions"),
        ("sweep t.parquet", "--positive"),
        ("sweep t.parquet --wat", "--wat"),
        ("sweep t.parquet -o out.xyz", "Cannot tell the format"),
        ("sweep t.parquet -o t.parquet/out.csv", "is not a folder"),
        ("sweep t.parquet -o ./t.parquet", "is an input"),
        ("matrix t.parquet --threshold 0.3 --threshold 0.4", "once"),
    ],
)
def test_bad_arguments_exit_with_2_and_a_sentence(cli, small, line, words):
    done = cli(line)
    assert (done.code, done.out) == (2, "")
    assert words in done.err


def test_a_failed_write_leaves_the_old_file_whole(cli, small, monkeypatch):
    def fail(table, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr("cutline.cli.output.write_csv", fail)
    assert "No space left" in cli(f"sweep {small} -o out.csv").err
    assert Path("out.csv").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["out.csv", "t.parquet"]


def test_users_text_stays_text_in_every_format(cli):
    names = ["=1+1", "-5", "\x1b[31m[red]", "a|<b>*c*", "@team"]
    pl.DataFrame({"label": 1, "score": 0.9, "+key": names}).write_parquet("t.parquet")

    def shown(format):
        return cli(f"sweep t.parquet --by +key --thresholds 0.5 --format {format}").out

    assert {row["+key"] for row in json.loads(shown("json"))} == set(names)
    in_csv = {row["'+key"] for row in csv.DictReader(io.StringIO(shown("csv")))}
    assert in_csv == {"'=1+1", "-5", "\x1b[31m[red]", "a|<b>*c*", "'@team"}
    assert "\\x1b[31m[red]" in shown("table")
    assert r"a\|\<b\>\*c\*" in shown("markdown")
    assert "@team" not in shown("markdown")


def test_a_flag_wins_over_a_setting_that_it_excludes(cli, small):
    Path("r.toml").write_text('maximize = "recall"\nthreshold = 0.3\nthresholds = "0.1,0.2"\nformat = "json"')
    assert cli(f"choose {small} --config r.toml --minimize fp").rows[0]["fp"] == 0
    for flags, expected in (("", [0.3]), ("--thresholds 0.4", [0.4])):
        rows = cli(f"fairness {small} --by 'score > 0.5 AS high' --config r.toml {flags}").rows
        assert [row["threshold"] for row in rows] == expected


@pytest.mark.parametrize("format", ["csv", "json", "table"])
def test_keys_of_any_plain_type_can_be_written(cli, format):
    table = pl.DataFrame({"label": 1, "score": 0.9, "raw": [b"\xfe"]}).with_columns(wait=pl.duration(hours=2))
    table.write_parquet("t.parquet")
    assert "fe" in cli(f"matrix t.parquet --by raw,wait --format {format}").out


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        (
            "matrix t.parquet --classes a,b,c --score p_{class}",
            ["actual \\ predicted", "macro", "accuracy is"],
        ),
        ("choose t.parquet --label \"label = 'a'\" --score p_a --maximize f1", ["flag everything"]),
    ],
)
def test_what_the_terminal_adds_to_a_result_comes_from_the_same_pass(cli, monkeypatch, line, parts):
    scores = {"p_a": [0.6, 0.2, 0.5], "p_b": [0.3, 0.7, 0.1], "p_c": [0.1, 0.1, 0.4]}
    pl.DataFrame({"label": ["a", "b", "c"], **scores}).write_parquet("t.parquet")
    passes = []
    read = Scan.map

    def counted(scan, *arguments):
        passes.append(scan)
        return read(scan, *arguments)

    monkeypatch.setattr(Scan, "map", counted)
    shown = cli(line).out
    assert [part for part in parts if part not in shown] == []
    assert len(passes) == 1
