"""Users' SQL means what the same words mean in plain arithmetic."""

import math
import operator
import random
from datetime import datetime

import polars as pl
import pytest

import cutline as cl
from cutline.expressions import terms

pytestmark = pytest.mark.filterwarnings("ignore:.*(backwards|lie from 0.5)")

VALUES = {
    "tiny": (pl.Int8, [-128, 127, 3, 0, None, 7, 100, -1]),
    "short": (pl.Int16, [400, 200, -32768, 32767, 3, 1, None, 10]),
    "size": (pl.UInt32, [0, 1, 4_000_000_000, 3, 7, 9, 2, None]),
    "long": (pl.Int64, [3, -7, 2_000_000_000, 1001, 30, 0, 5, 9]),
    "real": (pl.Float64, [0.3, math.nan, -2.5, 1e-9, None, 100.0, 0.7, 3.0]),
    "money": (pl.Decimal(10, 2), [0.1, 0.3, 19.99, None, -4.25, 100.0, 0.07, 3.0]),
}


def typed_column(name):
    """Through text, so that a Decimal gets its digits exactly."""
    dtype, values = VALUES[name]
    return pl.Series(name, [None if value is None else str(value) for value in values]).cast(dtype)


TABLE = pl.DataFrame([typed_column(name) for name in VALUES]).with_columns(
    row=pl.int_range(8), label=pl.int_range(8) % 2, score=0.25
)
SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}


def known(value):
    return None if value is None or value != value else value


def divide(a, b):
    if b != 0:
        return a / b
    if a == 0:
        return None
    return math.copysign(math.inf, a) * math.copysign(1, b)


def random_number(rng, depth):
    """SQL, and the Python function of a row that it stands for."""
    if depth == 0:
        name = rng.choice(list(VALUES))
        return name, lambda row: known(VALUES[name][1][row])
    text, left = random_number(rng, rng.randrange(depth))
    if rng.random() < 0.2:
        name, function = rng.choice([("abs", abs), ("-", operator.neg)])
        return f"{name}({text})", lambda row: None if left(row) is None else function(left(row))
    constant = rng.choice([2, 10, 1000, 0.1, 3.0, 1e9])
    other, right = (repr(constant), lambda _: constant) if rng.random() < 0.5 else random_number(rng, 0)
    sign, function = rng.choice(
        [("+", operator.add), ("-", operator.sub), ("*", operator.mul), ("/", divide)]
    )
    return (
        f"({text} {sign} {other})",
        lambda r: None if None in (left(r), right(r)) else known(function(left(r), right(r))),
    )


@pytest.fixture(scope="module", params=["parquet", "csv"])
def source(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("expressions") / f"rows.{request.param}"
    getattr(TABLE, f"write_{request.param}")(path)
    return cl.Predictions(path)


def by_row(source, *expressions):
    keys = ["row", *(f"{text} AS k{k}" for k, text in enumerate(expressions))]
    table = cl.summary(source, by=keys, metrics="rows").collect()
    return [table[f"k{k}"].to_list() for k in range(len(expressions))]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.many
def test_random_arithmetic_equals_plain_python(source, seed):
    rng = random.Random(seed)
    texts, functions = zip(*(random_number(rng, 3) for _ in range(8)), strict=True)
    columns = by_row(source, *(f"{text} * 1.0" for text in texts))
    for text, function, column in zip(texts, functions, columns, strict=True):
        expected = [None if function(row) is None else float(function(row)) for row in range(8)]
        assert column == expected, text


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_equal_plain_python(source, seed):
    rng = random.Random(seed)
    chains = []
    expected = []
    for _ in range(4):
        text, value = random_number(rng, 2)
        low, high = sorted(rng.sample([-5, 0, 0.3, 0.7, 3, 100], 2))
        first = rng.choice(["<", "<="])
        second = rng.choice(["<", "<=", "="])
        chains.append(f"{low} {first} {text} {second} {high}")
        values = [value(row) for row in range(8)]
        expected.append(
            [None if x is None else SIGNS[first](low, x) and SIGNS[second](x, high) for x in values]
        )
    assert by_row(source, *chains) == expected, chains


def test_a_quotient_is_exact_whether_the_divisor_is_a_constant_or_an_aggregate():
    rows = pl.DataFrame({"label": [0, 0, 1, 1], "votes": [3, 3, 7, 10]})
    for score in ("votes / 10", "votes / 10.0", "votes / max(votes)", "votes / 5 / 2"):
        assert cl.matrix(rows, score=score, threshold=0.3).collect()["tp", "fp"].row(0) == (2, 0)


def test_whole_numbers_beyond_int64_are_right_or_refused():
    rows = pl.DataFrame({"label": [1, 0], "score": [0.2, 0.1], "a": [4 * 10**9, 1], "b": [5 * 10**9, 1]})
    assert cl.matrix(rows, cost_fn="a * b").collect()["cost"].item() == 2e19
    assert cl.summary(rows, where="a * b > 10", metrics="rows").collect().item() == 1
    with pytest.raises(cl.DataError, match=r"beyond 2\^63"):
        cl.summary(rows, by="a * b").collect()


def test_nan_is_missing_in_functions_and_tests_for_null():
    columns = by_row(TABLE, "real IS NULL", "coalesce(real, -1)", "real = max(real)", "sqrt(real) > 0")
    assert [column[1] for column in columns] == [True, -1, None, None]
    assert (columns[2][5], columns[3][2]) == (True, None)


def test_comparing_a_truth_is_no_chain():
    assert by_row(TABLE, "long > 5 = TRUE", "(long > 5) = (row > 2)", "long > 5 = (row > 2)") == [
        [False, False, True, True, True, False, False, True],
        *[[True, True, False, True, True, False, False, True]] * 2,
    ]


@pytest.mark.parametrize(
    "text",
    [
        "v % -2",
        "v // 2",
        "s || '-' || v",
        "round(x, 1)",
        "s ~ 'a'",
        "s !~* 'c'",
        "s ^@ 'a'",
        "v <=> 3",
        "`v` + 1",
        "CAST(v AS REAL)",
        "v::INT8",
        "TRY_CAST(s AS INT)",
        "trim(BOTH 'a' FROM s)",
        "position('b' IN s)",
        "p[-1]",
        "s LIKE 'C%'",
        "t + INTERVAL '1 day'",
        "extract(dow FROM t)",
        "st->>'a'",
        "v = ANY([3])",
        "x - avg(x) OVER (PARTITION BY v)",
        "f IN (0.7, 0.3)",
        "f >= 0.7",
        "comment > 1",
        "case > 1",
        "if(v > 3, 1, 2)",
        "CASE s WHEN 'ab' THEN 1 ELSE 2 END",
        "t >= TIMESTAMP '2024-01-02 00:00:00'",
        "v NOT BETWEEN 1 AND 3",
    ],
)
def test_the_rest_of_sql_is_as_polars_has_it(text):
    rows = TABLE[:3].with_columns(
        v=pl.Series([3, 3, 7]),
        x=pl.Series([1.5, 2.25, -3]),
        f=pl.Series([0.7, 0.3, 0.5], dtype=pl.Float32),
        s=pl.Series(["ab", "b", "C%"]),
        t=pl.Series([datetime(2024, 1, day, 5) for day in (1, 2, 3)]),
        p=pl.concat_list("row", "long"),
        st=pl.struct(a="row"),
        comment="row",
        case="row",
    )
    assert by_row(rows, text) == [rows.select(pl.sql_expr(text)).to_series().to_list()]


def test_nested_paths_reach_fields_and_items():
    rows = pl.DataFrame(
        {
            "label": [1, 0],
            "a": [{"values": [0.1, p], "self-harm": p} for p in (0.9, 0.2)],
            "b": [[{"prob": 0.9}], [{"prob": 0.2}]],
        }
    )
    for score in ("a.values[2]", "b[1].prob", 'a."self-harm"', "A.Values[-1]"):
        assert cl.sweep(rows, score=score, thresholds="all").collect()["threshold"].to_list()[1:] == [
            0.2,
            0.9,
        ]
    for score, message in {
        "a.prob": "fields are: values, self-harm",
        "a.self-harm": "double quotes",
        "b[0].prob": "from 1",
    }.items():
        with pytest.raises(cl.ArgumentError, match=message):
            cl.sweep(rows, score=score)


def test_at_time_zone_gives_the_local_clock(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("t,label,score\n2024-06-10 03:30:00Z,1,0.9\n2024-06-10 05:30:00Z,0,0.1\n")
    local = "t AT TIME ZONE 'America/Chicago'"
    days = cl.summary(path, time=f"{local} AS day", metrics="rows").collect()["day"]
    assert list(map(str, days)) == ["2024-06-09", "2024-06-10"]
    assert cl.summary(path, where=f"{local} < '2024-06-10'", metrics="positives").collect().item() == 1


def test_dates_in_quotes_are_dates_in_a_list_and_in_any():
    rows = TABLE[:3].with_columns(t=pl.Series([datetime(2024, 1, day) for day in (1, 2, 3)]))
    assert by_row(rows, "t IN ('2024-01-02')", "t = ANY(['2024-01-02'])") == [[False, True, False]] * 2


def test_conditions_and_queries_take_chains_and_true_division():
    rows = pl.DataFrame(
        {"label": [1, 0, 1], "score": [0.1, 0.2, 0.3], "n": pl.Series([3, 300, 7], dtype=pl.Int16)}
    )
    gate = cl.check(rows, require="0.9 <= recall <= 1").collect()
    assert gate["condition", "passed"].rows() == [("0.9 <= recall", False), ("recall <= 1", True)]
    query = "SELECT * EXCLUDE (label, score, n), n / 10 AS t, n * n AS s FROM predictions WHERE 1 < n < 400"
    assert cl.sql(rows, query).collect().rows() == [(0.3, 9), (30, 90_000), (0.7, 49)]


def test_a_repeated_where_adds_a_condition_and_other_repeats_warn(cli):
    TABLE.write_parquet("t.parquet")
    done = cli(
        "summary t.parquet --where 'row > 1' --where 'row < 5 OR row = 0' --metrics rows --format json"
    )
    assert (done.rows, done.err) == ([{"rows": 3}], "")
    done = cli("summary t.parquet --label score --label label --metrics positives --format json")
    assert done.rows == [{"positives": 4}]
    assert "warning: --label is given 2 times" in done.err


def test_long_expressions_work_up_to_a_stated_limit():
    total = " + ".join(["tp"] * 300)
    assert cl.matrix(TABLE, threshold=0, metrics=f"{total} AS total").collect()["total"].item() == 1200
    assert (
        cl.summary(TABLE, where=" OR ".join(f"row = {k}" for k in range(3, 900)), metrics="rows")
        .collect()
        .item()
        == 5
    )
    with pytest.raises(cl.ArgumentError, match="limit of 2,000"):
        cl.check(TABLE, require=" OR ".join(f"tp = {k}" for k in range(1500)))
    with pytest.raises(cl.ArgumentError, match="limit of 200 deep"):
        cl.matrix(TABLE, metrics=" - ".join(["tp"] * 300))


def test_a_polars_metric_may_hold_an_infinity():
    clipped = (
        (pl.col("tp") - 5).clip(0, math.inf).alias("above"),
        (pl.col("tp") - 5).clip(-math.inf, 0).alias("below"),
    )
    assert cl.matrix(TABLE, threshold=0, metrics=clipped).collect()["above", "below"].row(0) == (0, -1)


def test_a_change_in_how_polars_stores_expressions_stops_the_work(monkeypatch):
    monkeypatch.delitem(terms._OPERATORS, "TrueDivide")
    terms._check_format.cache_clear()
    with pytest.raises(cl.CutlineError, match="form that this Cutline does not know"):
        cl.matrix(TABLE, metrics=pl.col("tp") / pl.col("fp"))
