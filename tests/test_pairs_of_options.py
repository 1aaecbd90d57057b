"""An option beside another gives the figure that it gives on rows which have the other worked in by hand."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import special

import cutline as cl

pytestmark = [pytest.mark.many, pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")]

CLASSES = ["a", "b", "c"]
COSTS = pl.DataFrame(
    {"actual": ["a", "b", "c", "c"], "predicted": ["b", "c", "a", "b"], "cost": [1, 3, 9, 2]}
)
LAST_DAY = dt.date(2025, 1, 28)


def cases(rows=900):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(rows, 3))
    truth = (logits / 2 + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    p = special.softmax(logits, axis=1)
    columns = {
        "id": np.arange(rows),
        "kind": np.array(CLASSES)[truth],
        "label": truth == 0,
        "score": p[:, 0],
        **dict(zip(CLASSES, p.T, strict=True)),
        **{f"y_{name}": truth == place for place, name in enumerate(CLASSES)},
        **{f"t_{name}": rng.random(rows) < p[:, place] for place, name in enumerate(CLASSES)},
        "g": rng.choice(["x", "y", "z"], rows),
        "w": rng.integers(1, 4, rows),
        "day": [LAST_DAY - dt.timedelta(int(days)) for days in rng.integers(0, 28, rows)],
    }
    return pl.DataFrame(columns)


ROWS = cases()
LABELS = ["kind", "label", *(f"{prefix}_{name}" for prefix in "yt" for name in CLASSES)]
IS_KEPT = pl.col("id") % 5 > 0
MANY = {"label": "kind", "classes": CLASSES}


def temperature(rows, **options):
    return cl.recalibrate(rows, method="temperature", **MANY | options).select(
        "temperature", "brier_after", "ece_after"
    )


def summary_of(metrics, **own):
    return lambda rows, **options: cl.summary(rows, metrics=metrics, **own | options).select(
        metrics.split(",")
    )


def impact(rows, **options):
    result = cl.fairness(rows, by="g", threshold=0.4, favourable="unflagged", **options)
    return result.select("g", "adverse_impact_ratio")


def decisions(rows, **options):
    query = "SELECT flagged, sum(weight) AS n FROM decisions WHERE positive GROUP BY 1 ORDER BY 1"
    return cl.sql(rows, query, threshold=0.4, **options)


def class_drift(rows, **options):
    periods = {"time": "day", "every": "1w", "reference": "day < '2025-01-13'"}
    return (
        cl.monitor(rows, **MANY | options | periods)
        .select("day", "class", "precision", "recall")
        .drop_nulls()
    )


FEATURES = {
    "cost": summary_of("cost", cost_matrix=COSTS, **MANY),
    "cheapest": summary_of("cost,macro_f1,top2_accuracy", cost_matrix=COSTS, rank="expected-saving", **MANY),
    "ignored": summary_of("micro_f1,macro_recall,micro_average_precision", ignore_class="a", **MANY),
    "one-hot": summary_of(
        "accuracy,log_loss,macro_roc_auc", classes=CLASSES, label="y_{class}", one_hot=True
    ),
    "samples": summary_of("samples_f1", classes=CLASSES, label="t_{class}", threshold=0.4),
    "aurc": summary_of("aurc", top_class=True, **MANY),
    "tempered": summary_of(
        "log_loss,macro_roc_auc", recalibration=cl.recalibrate(ROWS, method="temperature", **MANY), **MANY
    ),
    "temperature": temperature,
    "impact": impact,
    "decisions": decisions,
    "class drift": class_drift,
}
# The table, the options, and the plain table that must give the same.
OTHERS = {
    "weight": (ROWS, {"weight": "w"}, ROWS[np.arange(len(ROWS)).repeat(ROWS["w"])]),
    "where": (ROWS, {"where": "id % 5 > 0"}, ROWS.filter(IS_KEPT)),
    "unit": (ROWS, {"unit": "id % 50"}, ROWS),
    "strata": (ROWS, {"strata": "w"}, ROWS),
    "labels": (ROWS.drop(LABELS), {"labels": ROWS["id", *LABELS].reverse(), "id": "id"}, ROWS),
    "memory": (ROWS, {"memory_limit": "1MB"}, ROWS),
    "no score": (
        ROWS.with_columns(pl.when(IS_KEPT).then(pl.col("score", "a"))),
        {"missing": "drop"},
        ROWS.filter(IS_KEPT),
    ),
    "no label": (
        ROWS.with_columns(pl.when(IS_KEPT).then(pl.col(LABELS))),
        {"missing": "drop"},
        ROWS.filter(IS_KEPT),
    ),
    "delay": (
        ROWS,
        {"time": "day", "every": "all", "delay": "1w"},
        ROWS.filter(pl.col("day") <= LAST_DAY - dt.timedelta(7)),
    ),
}
REFUSED = {("class drift", "unit")}


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("feature", FEATURES)
def test_the_figure_is_that_of_the_plain_rows(feature, other):
    table, options, plain = OTHERS[other]
    if (feature, other) in REFUSED:
        with pytest.raises(cl.ArgumentError, match=other):
            FEATURES[feature](table, **options)
        return
    if feature == "impact" and other in ("no label", "delay"):  # A flag needs no label.
        plain = ROWS
    expected = FEATURES[feature](plain).collect()
    assert_frame_equal(
        FEATURES[feature](table, **options).collect(), expected, check_dtypes=False, rel_tol=1e-6
    )


@pytest.mark.parametrize("feature", ["cost", "cheapest", "ignored", "one-hot", "samples", "aurc", "tempered"])
def test_totals_and_folds_are_those_of_their_rows(feature):
    figures = FEATURES[feature]
    parts = pl.concat(figures(ROWS.filter(g=name)).collect() for name in "xyz")
    assert_frame_equal(
        figures(ROWS, by="g", totals=True).collect(), pl.concat([parts, figures(ROWS).collect()])
    )
    assert_frame_equal(figures(ROWS, folds="g").collect(), parts.mean())


@pytest.mark.parametrize("feature", ["cost", "cheapest", "ignored", "aurc", "tempered", "temperature"])
def test_each_model_of_a_wide_table_has_its_own(feature):
    other = ROWS.with_columns(a="b", b="a")
    wide = ROWS.with_columns(other.select(pl.col(CLASSES).name.prefix("old_")))
    result = FEATURES[feature](wide, score=["{class} AS new", "old_{class} AS old"]).collect()
    assert_frame_equal(
        result, pl.concat(FEATURES[feature](rows).collect() for rows in (ROWS, other)), rel_tol=1e-3
    )


def test_the_ratio_follows_the_rule_a_ranking_periods_and_counts():
    def ratios(flags, within=None):
        rates = ROWS.group_by("g", week=within if within is not None else pl.lit(0)).agg(rate=(~flags).mean())
        return rates.sort("g", "week").select(pl.col("rate") / pl.max("rate").over("week"))["rate"].to_list()

    def result(rows=ROWS, **options):
        table = cl.fairness(rows, by="g", favourable="unflagged", interval=0.9, **options).collect()
        return pytest.approx(table["adverse_impact_ratio"].to_list())

    above = pl.col("score") > 0.4
    assert ratios(pl.col("score") < 0.4) == result(ROWS.drop("label"), threshold=0.4, rule="lt")
    assert ratios(pl.col("score") >= ROWS["score"].top_k(90).min()) == result(ROWS.drop("label"), top=90)
    assert ratios(above, pl.col("day").dt.week()) == result(threshold=0.4, time="day", every="1w")
    assert ratios(above) == result(cl.count(ROWS, by="g").collect(), threshold=0.4)


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 0.4, "recalibration": cl.recalibrate(ROWS, by="g")},
        {"threshold": 0, "rank": "expected-saving", "cost_fn": "w", "cost_fp": 1},
        {"threshold": 0.4, "prevalence": 0.05},
        {"threshold": 0.7, "top_class": True, **MANY},
        {"threshold": pl.DataFrame({"threshold": 0.6, "review_threshold": 0.3})},
        {"threshold": pl.DataFrame({"g": ["x", "y", "z"], "threshold": [0.2, 0.4, 0.6]}), "bands": "w=2"},
        {"predicted": "score > 0.3"},
    ],
)
def test_decisions_add_up_to_the_matrix(options):
    query = "SELECT sum(weight) FROM decisions WHERE flagged GROUP BY positive ORDER BY positive DESC"
    expected = cl.matrix(ROWS, **options).collect()["tp", "fp"].sum().row(0)
    assert cl.sql(ROWS, query, **options).collect().to_series().to_list() == pytest.approx(expected)
