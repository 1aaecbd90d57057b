"""`--top`, `--prevalence` and typed tables of thresholds."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from reference import CELLS, cells, random_table

import cutline as cl

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")


def dated(seed, **options):
    days = [date(2025, 1, 6) + timedelta(k) for k in range(14)]
    return random_table(seed, **options).with_columns(
        day=pl.lit(pl.Series(days)).gather(pl.int_range(pl.len()) % 14)
    )


def expected_counts(table, top, per, by, weight):
    """Each row's chance to be flagged, if a lottery breaks the ties."""
    table = table.with_columns(w=pl.col(weight) if weight else pl.lit(1.0)).filter(pl.col("w") > 0)
    ranked = []
    for rows in table.with_columns(week=pl.col("day").dt.truncate("1w")).partition_by("model", *per):
        score = rows["score"].to_numpy()
        w = rows["w"].to_numpy()
        places = w.sum() * float(top[:-1]) / 100 if isinstance(top, str) else top
        chance = np.clip((places - (score > score[:, None]) @ w) / ((score == score[:, None]) @ w), 0, 1)
        ranked.append(rows.with_columns(chance=chance))
    chance = pl.col("chance")
    label = pl.col("label")
    sums = [
        (pl.col("w") * flag * truth).sum() for flag in (chance, 1 - chance) for truth in (label, 1 - label)
    ]
    counts = pl.concat(ranked).group_by("model", *by).agg(**dict(zip(CELLS, sums, strict=True)))
    return counts.sort("model", *by, nulls_last=True)[CELLS].to_numpy()


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize("top", [7, "12.5%", 1000])
@pytest.mark.parametrize(
    ("per", "by"), [([], []), ([], ["segment"]), (["day"], ["segment"]), (["segment"], ["segment"])]
)
@pytest.mark.many
def test_the_top_flags_the_expected_counts(per, by, top, weight, small_chunks):
    for seed, dtype in enumerate([pl.Float32, pl.Float64]):
        table = dated(seed, decimals=1 + seed, dtype=dtype)
        actual = cl.matrix(
            table, top=top, top_per=per, by=by, weight=weight, rule=["gt", "ge"][seed]
        ).collect()
        assert actual[CELLS].to_numpy() == pytest.approx(
            expected_counts(table, top, per, by, weight), abs=1e-9
        )


def test_the_top_can_be_taken_for_each_day_or_value_of_an_expression():
    table = dated(0, decimals=1)
    actual = cl.matrix(table, top=9, top_per="day", time="day", every="1w").collect()
    assert actual[CELLS].to_numpy() == pytest.approx(expected_counts(table, 9, ["day"], ["week"], None))
    actual = cl.matrix(table, top=9, top_per="day >= '2025-01-13'").collect()
    assert actual[CELLS].to_numpy() == pytest.approx(expected_counts(table, 9, ["week"], [], None))


def test_every_verb_meets_the_same_top():
    table = dated(1, decimals=1).drop("model").with_columns(other=pl.col("amount") // 10)
    options = {"score": ["score", "other"], "top": 5, "top_per": "day"}
    recall = dict(cl.matrix(table, **options).collect()["model", "recall"].rows())
    compared = cl.compare(table, baseline="other", metrics="recall,flagged", **options).collect()
    assert compared["difference"].to_list() == pytest.approx([recall["score"] - recall["other"], 0], abs=1e-9)
    assert dict(
        cl.check(table, require="recall > 0", **options).collect()["model", "value"].rows()
    ) == pytest.approx(recall)
    rates = (
        cl.matrix(table, by="segment", metrics="flag_rate", **options)
        .collect()
        .filter(model="score")["flag_rate"]
    )
    gaps = cl.fairness(table, by="segment", **options).collect().filter(model="score")
    assert gaps["demographic_parity_difference"].item() == pytest.approx(rates.max() - rates.min())


def test_slices_are_judged_under_one_ranking():
    rng = np.random.default_rng(0)
    label, weak = rng.random((2, 4000)) < 0.3
    table = pl.DataFrame({"model": "m", "day": date(2025, 1, 6), "label": label * 1, "weak": weak})
    table = table.with_columns(score=(rng.random(4000) + label * ~weak).round(1))
    actual = cl.slices(table, over="weak", top="25%", metrics="recall").collect()
    tp, _, fn, _ = expected_counts(table, "25%", [], ["weak"], None)[1]
    assert actual["recall"].to_list() == pytest.approx([tp / (tp + fn)])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--top 0.02", "or a percentage"),
        ("--top 120%", "or a percentage"),
        ("--top 5 --threshold 0.5", "not both"),
        ("--top-per segment", "needs --top"),
        ("--top 5 --predicted label", "needs scores"),
        ("--prevalence 1", "between 0 and 1"),
        ("--prevalence 0.1 --where 'label = 1'", "both classes"),
    ],
)
def test_bad_options_are_refused(flags, cause, cli):
    random_table(0).write_csv("p.csv")
    done = cli(f"matrix p.csv {flags}")
    assert (done.code, cause in " ".join(done.err.split())) == (2, True)


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize(
    ("verb", "options"),
    [
        ("sweep", {"thresholds": "0.2,0.5", "interval": 0.9}),
        ("summary", {"metrics": "prevalence,average_precision,brier"}),
        ("choose", {"maximize": "f1"}),
        ("calibration", {}),
        ("matrix", {"top": "5%"}),
    ],
)
def test_prevalence_is_a_weight_on_each_models_negatives(verb, options, weight):
    table = random_table(3)
    w = pl.col(weight) if weight else pl.lit(1.0)
    label = pl.col("label")
    factor = ((w * label).sum() / (w * (1 - label)).sum()).over("model") * 0.98 / 0.02
    weighted = table.with_columns(true=w * pl.when(label == 1).then(1).otherwise(factor))
    expected = getattr(cl, verb)(weighted, by="segment", weight="true", **options).collect()
    actual = getattr(cl, verb)(table, by="segment", weight=weight, prevalence=0.02, **options).collect()
    numbers = pl.selectors.numeric()
    assert actual.select(numbers).to_numpy() == pytest.approx(
        expected.select(numbers).to_numpy(), nan_ok=True
    )


def test_prevalence_applies_to_stored_counts_and_intervals_rest_on_the_sample():
    table = random_table(4).drop("model")
    options = {"threshold": 0.4, "interval": 0.95, "metrics": "recall,fpr,precision,prevalence"}
    sampled, true = (
        cl.matrix(table, prevalence=rate, **options).collect().row(0, named=True) for rate in (None, 0.001)
    )
    stored = cl.matrix(cl.count(table).collect(), prevalence=0.001, **options).collect().row(0, named=True)
    assert stored == pytest.approx(true)
    assert true["prevalence"] == pytest.approx(0.001)
    assert true["precision"] == pytest.approx(1 / (1 + 999 * sampled["fpr"] / sampled["recall"]))
    for end in ("recall_low", "recall_high", "fpr_low", "fpr_high"):
        assert true[end] == pytest.approx(sampled[end], abs=0.01)


def test_prevalence_reaches_a_query():
    query = "SELECT prevalence FROM summary"
    assert cl.sql(random_table(0), query=query, prevalence=0.01).collect()[
        "prevalence"
    ].to_list() == pytest.approx([0.01] * 2)


@pytest.mark.parametrize(
    "text",
    [
        "shop,threshold\na,0.5\nb,0.68\n",
        "Threshold;Shop\r\n0,5;a\r\n\r\n0,68;b\r\n",
        "shop,threshold,\na,0.5,\nb,0.68,\n",
        "Our thresholds\n\nshop\tthreshold\n a\t0.5\nb \t0.68\n",
    ],
)
def test_a_typed_table_serves_as_threshold(text, tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text(text, newline="")
    table = pl.DataFrame({"shop": [*"aabb"], "label": [1, 0, 1, 0], "score": [0.6, 0.5, 0.6, 0.7]})
    actual = cl.matrix(table, threshold=path).collect()
    assert list(map(cells, actual.iter_rows(named=True))) == [(1, 0, 0, 1), (0, 1, 1, 0)]
    assert table.select(cl.flag(path, rule="ge")).to_series().to_list() == [True, True, False, True]
    with pytest.raises(cl.DataError, match=r"no threshold for [Ss]hop=c"):
        cl.matrix(table.with_columns(shop=pl.lit("c")), threshold=path).collect()


def test_a_choice_whose_columns_were_moved_still_serves():
    table = pl.DataFrame({"shop": [*"ab"], "label": [1, 0], "score": [0.6, 0.7]})
    choice = pl.DataFrame({"threshold": [0.5, 0.8], "shop": [*"ab"], "feasible": True, "rule": "gt"})
    assert cl.matrix(table, threshold=choice).collect()["tp", "fp"].rows() == [(1, 0), (0, 0)]


def test_models_that_scored_other_cases_are_not_compared_at_a_top():
    """On the four cases that both scored they are the same, but the top two of `a` lie outside those."""
    table = pl.DataFrame({"label": [1, 1, 1, 1, 0, 0], "a": [0.9, 0.8, 0.7, 0.6, 0.2, 0.1]})
    table = table.with_columns(b=pl.when(pl.col("a") < 0.75).then("a"))
    options = {"score": ["a", "b"], "baseline": "a", "top": 2, "metrics": "recall"}
    with pytest.raises(cl.DataError, match="equal load"):
        cl.compare(table, missing="drop", **options).collect()
    assert cl.compare(table, where="b IS NOT NULL", **options).collect()["difference"].item() == 0


def test_each_fold_has_its_own_top_and_a_period_is_named(cli):
    dated(0).drop("model").write_parquet("p.parquet")
    assert (
        cli("matrix p.parquet --top 10 --folds segment --metrics flagged --format json").rows[0]["flagged"]
        == 10
    )
    assert (
        "the top 10 for each day" in cli("matrix p.parquet --top 10 --top-per day --time day --every 1w").out
    )
    assert "is not used" in cli("matrix p.parquet --top 10 --cost-review 3").err


def test_the_mistakes_of_a_top_are_within_each_ranking():
    table = pl.DataFrame({"day": [1, 1, 2, 2], "label": [1, 0, 0, 1], "score": [0.9, 0.8, 0.2, 0.1]})
    assert cl.mistakes(table, top=1, top_per="day").collect()["outcome", "score"].rows() == [
        ("fp", 0.2),
        ("fn", 0.1),
    ]
