"""A message names an option as its reader types it: as a flag, or as a keyword."""

import re
import shlex

import polars as pl
import pytest

import cutline as cl
from cutline.spelling import on_command_line, spell, spell_quoted

ROWS = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})


@pytest.mark.parametrize(
    ("flag", "value", "in_python", "in_shell"),
    [
        ("--by", None, "`by=`", "--by"),
        ("--min-rows", None, "`min_rows=`", "--min-rows"),
        ("--threshold", 0.5, "threshold=0.5", "--threshold 0.5"),
        ("--maximize", "METRIC", "maximize=METRIC", "--maximize METRIC"),
        ("--every", "1w", 'every="1w"', "--every 1w"),
        ("--rule", "ge", 'rule="ge"', "--rule ge"),
        ("--date-format", "%d/%m/%Y", 'date_format="%d/%m/%Y"', "--date-format %d/%m/%Y"),
        ("--require", "recall > 0.9", 'require="recall > 0.9"', '--require "recall > 0.9"'),
        ("--label", "", "label=''", "--label ''"),
    ],
)
def test_an_option_is_a_keyword_in_python_and_a_flag_on_the_command_line(flag, value, in_python, in_shell):
    with on_command_line():
        assert spell(flag, value) == in_shell
    assert spell(flag, value) == in_python


@pytest.mark.parametrize("text", ["risk", "a = 'b' AND \"c\"", "$price", "a\\b", "`a`", "a --by b", "7"])
def test_quoted_text_can_be_pasted_where_it_is_read(text):
    assert eval(f"dict({spell_quoted('--label', text)})") == {"label": text}
    with on_command_line():
        assert shlex.split(spell_quoted("--label", text)) == ["--label", text]


def test_advice_in_python_can_be_pasted_into_python(cli):
    holed = pl.concat([ROWS, ROWS.with_columns(label=pl.Series([1, None, 0, 0]))])
    with pytest.raises(cl.DataError) as raised:
        cl.summary(holed).collect()
    advice = eval(f"dict({re.search(r'with (missing=[^.]*)[.]', str(raised.value))[1]})")
    with pytest.warns(cl.CutlineWarning, match='missing="drop"'):
        assert cl.summary(holed, metrics="roc_auc", **advice).collect().item() == 10 / 12
    holed.write_parquet("p.parquet")
    assert "--missing drop" in cli("summary p.parquet").err


@pytest.mark.parametrize("name", ["--by x", "a --by b", "x--by", "--by.csv", "--min-rows 5"])
def test_a_users_column_or_class_that_looks_like_a_flag_stays_as_typed(name):
    with pytest.raises(cl.ArgumentError) as raised:
        cl.summary(ROWS.rename({"score": name}))
    assert f"label, {name}" in str(raised.value)

    classes = ROWS.with_columns(label=pl.Series([name, name, "other", "other"]))
    with pytest.raises(cl.DataError) as raised:
        cl.summary(classes).collect()
    assert name in str(raised.value)

    uneven = ROWS.with_columns(shop=pl.lit(name), amount=pl.Series([1, 2, 3, 4]))
    with pytest.raises(cl.DataError) as raised:
        goal = {"maximize": "f1", "require": "recall > 0.5", "confidence": 0.9}
        cl.choose(uneven, by="shop", weight="amount", **goal).collect()
    assert f"(shop={name})" in str(raised.value)
