import math
import shlex
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from reference import cells, direct_counts
from scipy import optimize, stats

import cutline as cl
from cutline.engine.reading.band_edges import with_edges
from cutline.inputs.opening import bind
from cutline.metrics.threshold import THRESHOLD_METRICS
from cutline.verbs.slices.candidates import Conditions
from cutline.verbs.slices.significance import SliceCounts, TwoClassMeasure

PLANTED = (pl.col("b") == "3") & (pl.col("d") == "5")


def table(seed, rows=20_000, weak=None, prevalence=0.3, miss=0.2, weak_miss=0.7, values=6):
    """Four columns of noise. Positives are missed more often where `weak` holds."""
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({name: rng.integers(0, values, rows) for name in "abcd"}).cast(pl.String)
    inside = False if weak is None else frame.select(weak).to_series().to_numpy()
    label = rng.random(rows) < prevalence
    wrong = rng.random(rows) < np.where(label, np.where(inside, weak_miss, miss), 0.05)
    return frame.with_columns(
        label=label, score=np.where(label != wrong, 0.9, 0.1), weight=rng.lognormal(0, 1, rows)
    )


def search(rows, **options):
    return cl.slices(rows, **{"over": "a,b,c,d", "metrics": "recall", **options}).collect()


def p_values(name, inside, outside):
    """Of unweighted cells, as sets × cells."""
    sets = (SliceCounts(*[np.array(side).T[:, :, np.newaxis]] * 3) for side in (inside, outside))
    measure = TwoClassMeasure(THRESHOLD_METRICS.find(name), pl.DataFrame({"threshold": [0.5]}))
    return stats.norm.sf(measure.z_scores(*sets))


@pytest.mark.parametrize("metric", ["recall", "fnr", "accuracy", "f1", "mcc", "npv", "balanced_accuracy"])
def test_a_planted_slice_comes_alone(metric):
    assert search(table(0, weak=PLANTED), metrics=metric)["slice"].to_list() == ["b = '3' AND d = '5'"]


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_the_children_of_a_weak_value_do_not_restate_it(depth):
    assert search(table(1, weak=pl.col("c") == "2"), depth=depth)["slice"].to_list() == ["c = '2'"]


def test_neither_parents_nor_children_restate_a_pair():
    slices = search(table(2, 100_000, PLANTED), depth=3)
    assert slices["slice"].to_list() == ["b = '3' AND d = '5'"]


def test_a_parent_does_not_restate_two_children():
    slices = search(table(3, 60_000, (pl.col("b") == "3") & pl.col("d").is_in(["4", "5"])))
    assert sorted(slices["slice"]) == ["b = '3' AND d = '4'", "b = '3' AND d = '5'"]


def test_a_child_that_is_worse_than_its_weak_parent_is_listed_too():
    rows = table(4, 60_000, pl.col("b") == "3", weak_miss=0.5)
    slices = search(rows.with_columns(score=pl.when(PLANTED).then(0.1).otherwise("score")))
    assert slices["slice"].to_list() == ["b = '3'", "b = '3' AND d = '5'"]


def test_a_value_nested_in_another_column_is_named_once():
    rows = table(5, weak=pl.col("b") == "3").with_columns(region=pl.col("b").cast(pl.Int8) // 3)
    assert search(rows, over="region,b,a")["slice"].to_list() == ["b = '3'"]


@pytest.mark.parametrize("weight", [None, "weight"])
def test_the_figures_equal_a_direct_count(weight, small_chunks):
    rows = table(6, 3000, PLANTED, weak_miss=0.95, prevalence=0.6).sort("a", "b")
    row = search(rows, weight=weight).row(0, named=True)
    tp, fp, fn, tn = direct_counts(rows.filter(PLANTED), 0.5, weight=weight)
    rest_tp, _, rest_fn, _ = direct_counts(rows.filter(~PLANTED), 0.5, weight=weight)
    rest = rest_tp / (rest_tp + rest_fn)
    assert cells(row) == pytest.approx((tp, fp, fn, tn))
    assert row["rows"] == rows.filter(PLANTED).height
    assert (row["recall"], row["recall_rest"]) == pytest.approx((tp / (tp + fn), rest))
    assert row["added_errors"] == pytest.approx(fn - (tp + fn) * (1 - rest))
    alone = cl.matrix(rows, where=row["slice"], weight=weight, interval=0.95).collect().row(0, named=True)
    assert (row["recall_low"], row["recall_high"]) == pytest.approx(
        (alone["recall_low"], alone["recall_high"])
    )
    assert row["p_adjusted"] == pytest.approx(row["p_value"] * (4 * 6 + 6 * 36), abs=0)


def test_putting_the_added_errors_right_closes_the_gap():
    row = search(table(0, weak=PLANTED), metrics="f1").row(0, named=True)
    tp, fp, fn, _ = cells(row)
    share = row["added_errors"] / (fp + fn)
    tp += share * fn
    errors = (1 - share) * (fp + fn)
    assert 2 * tp / (2 * tp + errors) == pytest.approx(row["f1_rest"])


def test_cost_is_compared_at_the_same_size():
    rows = table(0, weak=PLANTED)
    row = search(rows, metrics="cost", cost_fn=10, cost_fp=1).row(0, named=True)
    _, fp, fn, _ = direct_counts(rows.filter(~PLANTED), 0.5)
    assert row["cost"] == 10 * row["fn"] + row["fp"]
    assert row["cost_rest"] == pytest.approx((10 * fn + fp) * row["rows"] / (rows.height - row["rows"]))


def test_p_values_are_near_fishers_and_not_much_below():
    tables = [
        (size - misses, misses, round(rest * (1 - rate)), round(rest * rate))
        for size in (1, 3, 10, 40, 1000)
        for misses in {1, max(size // 5, 1), max(size // 2, 1), size}
        for rest in (50, 100_000)
        for rate in (0, 0.001, 0.1, 0.45, 0.9)
    ]
    exact = np.array([stats.fisher_exact([t[:2], t[2:]], "less").pvalue for t in tables])
    computed = p_values(
        "recall", [(a, 5, b, 9) for a, b, _, _ in tables], [(c, 50, d, 90) for *_, c, d in tables]
    )
    telling = (exact < 0.05) & (exact > 1e-200)
    assert telling.sum() > 50
    assert (computed / np.maximum(exact, 1e-300))[telling].min() > 0.65
    assert np.median((computed / np.maximum(exact, 1e-300))[telling]) < 1.5


def test_the_likelihood_ratio_equals_a_general_optimisers():
    def f1(tp, fp, fn, _):
        return 2 * tp / (2 * tp + fp + fn)

    seen = np.array([12 + 0.5, 9 - 0.5, 20 - 0.5, 100, 700 - 0.5, 150 + 0.5, 200 + 0.5, 9000])
    best = optimize.minimize(
        lambda step: 2 * (seen * (np.expm1(step) - step)).sum(),
        np.zeros(8),
        constraints={
            "type": "eq",
            "fun": lambda s: f1(*(seen * np.exp(s))[:4]) - f1(*(seen * np.exp(s))[4:]),
        },
    )
    computed = p_values("f1", [(12, 9, 20, 100)], [(700, 150, 200, 9000)])
    assert computed == pytest.approx(stats.norm.sf(math.sqrt(best.fun)), rel=1e-3)


@pytest.mark.parametrize("metric", ["recall", "fpr", "balanced_accuracy", "lr_plus", "odds_ratio", "g_mean"])
@pytest.mark.parametrize("size", [30, 1000])
def test_p_values_hold_where_only_the_prevalence_differs(metric, size):
    rng = np.random.default_rng(size)

    def drawn(rows, prevalence):
        shares = np.array([0.9, 0.02, 0.1, 0.98]) * [prevalence, 1 - prevalence, prevalence, 1 - prevalence]
        return rng.multinomial(rows, shares, 10_000)

    p = p_values(metric, drawn(size, 0.3), drawn(100_000, 0.02))
    assert np.mean(p <= 0.05) < 0.058
    assert np.mean(p <= 0.002) < 0.0035


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ({}, {}),
        ({"prevalence": 0.02, "miss": 0.05}, {}),
        ({}, {"weight": "weight", "metrics": "f1"}),
    ],
)
@pytest.mark.slow
def test_pure_noise_seldom_gives_a_slice(shape, options):
    runs = pl.concat(table(seed, 3000, **shape).with_columns(model=seed) for seed in range(40))
    assert search(runs, **options)["model"].n_unique() <= 4


def test_p_values_hold_for_small_slices_that_miss_the_heavy_rows():
    rng = np.random.default_rng(0)
    runs = 5000

    def drawn(sets, rows):
        cell = rng.choice(4, (sets, rows), p=[0.2, 0.03, 0.3, 0.47])
        weight = rng.lognormal(0, 2, (sets, rows))
        inside = cell == np.arange(4)[:, np.newaxis, np.newaxis]
        return SliceCounts(*((inside * weight**power).sum(axis=2, keepdims=True) for power in range(3)))

    measure = TwoClassMeasure(THRESHOLD_METRICS.find("recall"), pl.DataFrame({"threshold": [0.5]}))
    p = stats.norm.sf(measure.z_scores(drawn(runs, 40), drawn(50, 5000)[np.arange(runs) % 50]))
    assert np.mean(p <= 0.002) < 0.002


def test_scaling_the_weights_changes_no_p_value():
    rows = table(7, weak=PLANTED)
    for one, other in (("weight", "weight * 1000"), (None, "weight * 0 + 0.01")):
        expected = search(rows, weight=one)["p_value"].to_list()
        assert search(rows, weight=other)["p_value"].to_list() == pytest.approx(expected, rel=1e-3, abs=0)


def test_units_that_repeat_are_not_taken_for_evidence():
    runs = pl.concat(table(seed, 500, values=3).with_columns(model=seed) for seed in range(12))
    repeated = pl.concat([runs.with_row_index("customer")] * 10)
    assert search(repeated)["model"].n_unique() > 9
    assert search(repeated, unit="customer")["model"].n_unique() <= 1
    planted = pl.concat([table(0, weak=PLANTED).with_row_index("customer")] * 3)
    assert search(planted, unit="customer")["slice"].to_list() == ["b = '3' AND d = '5'"]


def test_each_model_is_searched_at_its_own_threshold():
    rows = table(0, weak=PLANTED).with_columns(late=pl.col("score") / 10, other=pl.col("label") * 0.9)
    slices = search(
        rows, score=["score", "late", "other"], threshold={"score": 0.5, "late": 0.05, "other": 0.5}
    )
    assert slices.select("model", "threshold").rows() == [("late", 0.05), ("score", 0.5)]
    assert slices.drop("model", "threshold").n_unique() == 1


def test_thresholds_chosen_by_segment_do_not_split_the_search():
    rows = table(0, weak=PLANTED)
    scaled = rows.with_columns(
        score=pl.when(pl.col("a") == "0").then(pl.col("score") / 10).otherwise("score")
    )
    choice = pl.DataFrame(
        {"a": list("012345"), "feasible": True, "threshold": [0.05] + [0.5] * 5, "rule": "gt"}
    )
    assert search(scaled, threshold=choice).drop("threshold").equals(search(rows).drop("threshold"))


def test_each_segment_is_searched_on_its_own():
    slices = search(table(0, weak=PLANTED), over="a,d", by="b")
    assert slices.select("b", "slice").rows() == [("3", "d = '5'")]


def test_several_metrics_are_each_searched():
    rows = table(0, weak=PLANTED)
    alarms = (pl.col("a") == "1") & (pl.col("weight") > 2) & ~pl.col("label")
    slices = search(
        rows.with_columns(score=pl.when(alarms).then(0.9).otherwise("score")), metrics="recall,fpr"
    )
    assert slices.select("metric", "slice").rows() == [("fpr", "a = '1'"), ("recall", "b = '3' AND d = '5'")]


def test_small_slices_are_left_out():
    rows = table(0, weak=PLANTED)
    size = rows.filter(PLANTED).height
    assert search(rows, min_rows=size)["rows"].to_list() == [size]
    assert size not in search(rows, min_rows=size + 1)["rows"]
    assert search(rows, min_rows=10**6).is_empty()


MOMENTS = [datetime(2025, 11, 1, 20, tzinfo=UTC) + timedelta(minutes=50 * k) for k in range(45)] + [None]
ZONED = pl.Series(MOMENTS).dt.convert_time_zone("America/New_York")
NUMBERS = [
    0.7,
    0.1,
    -0.0,
    1e-9,
    -2.5,
    3e22,
    math.inf,
    -math.inf,
    math.nan,
    None,
    *np.random.default_rng(0).random(9),
]
KEYS = [
    (pl.Series(["it's", "a\\", "", " x ", "NULL", "3", 'q"', "é\n%", "a AND b", None]), {}),
    (pl.Series(["x", "y'", None], dtype=pl.Categorical), {}),
    (pl.Series(["x", "y'", None], dtype=pl.Enum(["y'", "x"])), {}),
    (pl.Series([True, False, None]), {}),
    (pl.Series([-3, 0, 2**62 + 1, 2**62, None]), {}),
    (pl.Series(NUMBERS, dtype=pl.Float32), {}),
    (pl.Series(NUMBERS, dtype=pl.Float64), {}),
    (pl.Series([Decimal("1.10"), Decimal("-2"), None]), {}),
    (pl.Series([date(2025, 1, 31), date(1999, 2, 1), None]), {}),
    (pl.Series([time(1, 2, 3, 4), time(1, 2, 3), None]), {}),
    (pl.Series([timedelta(1), timedelta(seconds=-1), None]), {}),
    (pl.Series([b"a", b"\xff", None]), {}),
    (pl.Series([10**18, 10**18 + 1, None]).cast(pl.Datetime("ns")), {}),
    (ZONED, {}),
    (ZONED, {"every": "1d"}),
    (ZONED, {"every": "1h"}),
    (ZONED, {"every": "6h"}),
    (ZONED.dt.replace_time_zone(None), {"every": "1w"}),
    (ZONED.dt.date(), {"every": "1mo"}),
    (pl.Series(NUMBERS, dtype=pl.Float32), {"bands": "0.1,0.7"}),
    (pl.Series(NUMBERS, dtype=pl.Float32), {"bands": "quantiles:20"}),
    (pl.Series(np.random.default_rng(0).lognormal(0, 9, 60)), {"bands": "quantiles:60"}),
    (pl.Series([1, 2, 3, 4, None]), {"bands": "1.5,4"}),
    (pl.Series([1.0, math.nan]), {"bands": "quantiles:4"}),
]


@pytest.mark.parametrize(("values", "cut"), KEYS, ids=[f"{values.dtype}{cut}" for values, cut in KEYS])
@pytest.mark.many
def test_a_condition_selects_exactly_the_rows_of_its_value(values, cut, tmp_path):
    path = tmp_path / "rows.parquet"
    # Weights that are powers of 2 tell from a sum which rows are in it.
    rows = pl.DataFrame({"k": values, "label": 1, "score": 1.0, "w": 2.0 ** (np.arange(len(values)) % 50)})
    rows.write_parquet(path)
    if "every" in cut:
        options = {"time": "k", **cut}
    elif "bands" in cut:
        options = {"bands": {"k": cut["bands"]}}
    else:
        options = {"by": "k"}
    counted = cl.matrix(path, weight="w", **options).collect()
    bound = bind(path, options)
    conditions = Conditions(
        with_edges(bound.keys.segments[0], bound), counted["k"], bound.table, bound.observer
    )
    selected = [
        cl.matrix(path, weight="w", where=conditions[k]).collect()["tp"][0] for k in range(len(counted))
    ]
    assert selected == counted["tp"].to_list()


@pytest.mark.parametrize(
    "name", ["order", "user", "true", "two words", 'q"', "a.b", "a,b", "^b$", "1st", "Größe"]
)
def test_odd_column_names_are_quoted(name):
    rows = table(0, 3000, pl.col("b") == "3").rename({"b": name})
    row = search(rows, over=[name, "a"]).row(0, named=True)
    assert cells(cl.matrix(rows, where=row["slice"]).collect().row(0, named=True)) == cells(row)


@pytest.mark.parametrize("over", ["b = '3' OR b = '9'", "b = '3' OR b = '9' AS odd"])
def test_an_expression_is_spelled_out(over):
    assert search(table(0, 3000, pl.col("b") == "3"), over=over)["slice"][0] == "(b = '3' OR b = '9') = TRUE"


def test_a_polars_expression_warns_that_it_has_no_sql():
    with pytest.warns(cl.CutlineWarning, match='"odd" is computed'):
        search(table(0, 3000, pl.col("b") == "3"), over=(pl.col("b") == "3").alias("odd"))


@pytest.mark.parametrize("file", ["rows.parquet", "rows.csv"])
def test_a_number_with_many_values_is_cut_into_bands(cli, file):
    amount = pl.int_range(pl.len()) / 4
    rows = table(0, 5000, amount >= 1125).with_columns(amount=amount)
    (rows.write_csv if file.endswith("csv") else rows.write_parquet)(file)
    done = cli(f"slices {file} --over amount,a --metrics recall --format json")
    assert [(row["slice"], row["rows"]) for row in done.rows] == [("amount >= 1125", 500)]
    assert "cut into up to 10 bands" in done.err
    done = cli(f"slices {file} --over amount,a --bands amount=100,1125,1200 --metrics recall --format json")
    assert done.rows[0]["slice"] == "amount >= 1125 AND amount < 1200"
    again = cli(f"matrix {file} --where {shlex.quote(done.rows[0]['slice'])} --format json")
    assert cells(again.rows[0]) == cells(done.rows[0])


def test_conditions_on_a_csv_file_can_be_pasted(cli):
    rows = table(0, 4000, pl.col("b") == "3").with_columns(
        code="0" + pl.col("b"),
        day=pl.date(2025, 1, pl.col("b").cast(pl.Int8) + 1),
        odd=pl.col("b") == "3",
        price=pl.col("b") + ".50",
        gap=pl.when(pl.col("b") != "3").then(1),
    )
    rows.write_csv("rows.csv")
    for name in ("b", "code", "day", "odd", "price", "gap"):
        (row,) = cli(f"slices rows.csv --over {name} --metrics recall --format json").rows
        again = cli(f"matrix rows.csv --where {shlex.quote(row['slice'])} --format json")
        assert again.code == 0, again.err
        assert cells(again.rows[0]) == cells(row) == direct_counts(rows.filter(b="3"), 0.5)


def test_columns_with_too_many_values_are_refused():
    rows = table(0, 8000).with_columns(id=pl.int_range(pl.len()).cast(pl.String))
    with pytest.raises(cl.DataError, match='"id" has at least 8,000 values'):
        search(rows.with_columns(twin="id"), over="id,twin,a")
    assert search(rows, over="id,a").is_empty()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"over": []}, "Name the columns"),
        ({"over": "z"}, 'no column "z"'),
        ({"over": "model"}, "Each model"),
        ({"metrics": "prevalence"}, "no direction"),
        ({"metrics": "cost", "cost_fn": "weight"}, "comes from a column"),
        ({"depth": 0}, "depth="),
        ({"alpha": 5}, "alpha="),
        ({"by": "a", "totals": True}, "no totals"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(cl.ArgumentError, match=words):
        search(table(0, 100).with_columns(model=1), **options)


def test_the_command_says_when_nothing_is_found(cli):
    table(0).write_parquet("rows.parquet")
    assert "No slice is significantly worse" in cli("slices rows.parquet --over a,b").out
    assert cli("slices rows.parquet --over a,b --format json").rows == []
    assert cli("slices rows.parquet").code == 2


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
def test_a_segment_with_no_row_left_does_not_shift_the_others():
    rows = table(0, weak=PLANTED).with_columns(label=pl.when(pl.col("b") != "0").then("label"))
    row = search(rows, over="a,d", by="b", missing="drop").row(0, named=True)
    tp, _, fn, _ = direct_counts(rows.filter(pl.col("b") == "3", pl.col("d") != "5"), 0.5)
    assert (row["b"], row["slice"]) == ("3", "d = '5'")
    assert row["recall_rest"] == pytest.approx(tp / (tp + fn))
