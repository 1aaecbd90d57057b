"""Each shipped query against an answer worked from the rows, and against DuckDB."""

import math
from datetime import date, timedelta
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from reference import direct_counts, random_table
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, roc_auc_score

import cutline as cl
from cutline.verbs.sql.queries import Query, shipped


def make_rows():
    """Tied scores, a null segment, a week with no rows, and a model whose scores say nothing."""
    rows = random_table(0, 1200, decimals=2)
    days = np.random.default_rng(0).choice([*range(14), *range(21, 35)], rows.height)
    rows = rows.with_columns(day=np.datetime64("2025-01-06") + days)
    return pl.concat([rows, rows.filter(model="a").with_columns(model=pl.lit("flat"), score=0.25)])


ROWS = make_rows()
MODELS = {name: ROWS.filter(model=name) for name in ("a", "b", "flat")}
OPTIONS = {
    "below_baseline": {},
    "best_threshold": {},
    "champion_vs_challenger": {"param": {"champion": "b"}},
    "cost_curve": {"cost_fp": 1, "cost_fn": 4, "thresholds": [0.2, 0.4, 0.6]},
    "gains_by_decile": {},
    "miscalibrated_bins": {"by": "segment"},
    "precision_at_recall": {"param": {"min_recall": 0.8}},
    "recall_at_budget": {"param": {"max_flag_rate": 0.2}},
    "week_on_week": {"time": "day"},
    "worst_segments": {"by": "segment", "param": {"top": 2}},
}


def answer(name, rows=ROWS, **options):
    return cl.sql(rows, name, **OPTIONS[name] | options).collect()


def curve(rows):
    """Threshold, precision, recall, flag rate, F1 and accuracy at every score, as exact fractions."""
    for threshold in [-math.inf, *sorted(set(rows["score"]))]:
        tp, fp, fn, tn = direct_counts(rows, threshold)
        precision = Fraction(tp, tp + fp) if tp + fp else None
        recall = Fraction(tp, tp + fn)
        flag_rate = Fraction(tp + fp, rows.height)
        yield (
            threshold,
            precision,
            recall,
            flag_rate,
            Fraction(2 * tp, 2 * tp + fp + fn),
            Fraction(tp + tn, rows.height),
        )


CURVES = {name: list(curve(rows)) for name, rows in MODELS.items()}


def auc(rows):
    return roc_auc_score(rows["label"], rows["score"])


def assert_rows(table, expected):
    assert expected
    expected = [[float(v) if isinstance(v, Fraction) else v for v in row] for row in expected]
    assert_frame_equal(table, pl.DataFrame(expected, table.schema, orient="row"), rel_tol=1e-9, abs_tol=1e-12)


def test_every_query_is_tested_and_documented():
    page = (Path(__file__).parents[3] / "queries/README.md").read_text(encoding="utf-8")
    on_decisions = ["gains_by_period", "swap_set"]  # test_lending.py has their answers.
    assert list(shipped()) == sorted([*OPTIONS, *on_decisions])
    assert [name for name in shipped() if Query.of(name).question not in page] == []


def test_best_threshold():
    best = {name: max(points, key=lambda p: (p[4], p[0])) for name, points in CURVES.items()}
    assert_rows(answer("best_threshold"), [(name, p[0], p[4], *p[1:4]) for name, p in best.items()])


def test_precision_at_recall():
    best = {
        name: max((p for p in points if p[2] >= Fraction(4, 5)), key=lambda p: (p[1], p[2], p[0]))
        for name, points in CURVES.items()
    }
    assert_rows(answer("precision_at_recall"), [(name, *p[:4]) for name, p in best.items()])
    assert answer("precision_at_recall", thresholds=0.99).rows() == [(name, *[None] * 4) for name in MODELS]


def test_recall_at_budget():
    best = {
        name: max((p for p in points if p[3] <= Fraction(1, 5)), key=lambda p: (p[2], p[0]))
        for name, points in CURVES.items()
    }
    assert_rows(answer("recall_at_budget"), [(name, p[0], p[2], p[1], p[3]) for name, p in best.items()])


def test_below_baseline():
    majority = 1 - MODELS["flat"]["label"].mean()
    assert_rows(answer("below_baseline"), [("flat", max(p[5] for p in CURVES["flat"]), majority)])
    assert answer("below_baseline", thresholds=0.05)["model"].to_list() == list(MODELS)


@pytest.mark.parametrize(
    "name", ["best_threshold", "gains_by_decile", "precision_at_recall", "recall_at_budget"]
)
def test_mirrored_scores_give_the_same_answer_under_lt(name):
    mirrored = answer(name, ROWS.with_columns(-pl.col("score")), rule="lt")
    assert_frame_equal(mirrored.with_columns(-pl.col("threshold")), answer(name))


def test_gains_by_decile():
    expected = []
    for name, points in CURVES.items():
        for decile in range(1, 11):
            within = [p for p in points if decile - 1 < 10 * p[3] <= decile]
            for threshold, precision, recall, flag_rate, *_ in within[:1]:
                expected.append((name, decile, threshold, flag_rate, recall, precision, recall / flag_rate))
    assert_rows(answer("gains_by_decile"), expected)
    even = pl.DataFrame({"label": [0, 1] * 15, "score": range(30)})
    assert answer("gains_by_decile", even)["flag_rate"].to_list() == pytest.approx(
        [k / 10 for k in range(1, 11)]
    )


def test_cost_curve():
    expected = []
    for name, rows in MODELS.items():
        errors = {threshold: direct_counts(rows, threshold)[1:3] for threshold in (0.2, 0.4, 0.6)}
        cheapest = min(fp + 4 * fn for fp, fn in errors.values())
        expected += [(name, t, fp, fn, fp + 4 * fn, fp + 4 * fn - cheapest) for t, (fp, fn) in errors.items()]
    assert_rows(answer("cost_curve"), expected)


def test_champion_vs_challenger():
    areas = {
        name: (auc(rows), average_precision_score(rows["label"], rows["score"]))
        for name, rows in MODELS.items()
    }
    roc, precision = areas.pop("b")
    expected = [(name, r, r - roc, p, p - precision) for name, (r, p) in areas.items()]
    assert_rows(answer("champion_vs_challenger"), expected)
    assert answer("champion_vs_challenger", param=None)["roc_auc_gain"].to_list() == [None] * 3
    numbered = ROWS.with_columns(pl.col("model").rank("dense"))
    assert answer("champion_vs_challenger", numbered, param=["champion=2"])["model"].to_list() == [1, 3]


def test_week_on_week():
    mondays = [date(2025, 1, 6) + timedelta(weeks=week) for week in (0, 1, 3, 4)]
    expected = []
    for name, rows in MODELS.items():
        weeks = {day: rows.filter(pl.col("day").is_between(day, day + timedelta(6))) for day in mondays}
        for before, day in pairwise(mondays):
            old = auc(weeks[before])
            new = auc(weeks[day])
            if new < old:
                expected.append((name, day, weeks[day].height, new, before, old, old - new))
    assert_rows(answer("week_on_week").drop("beyond_noise"), expected)


def test_week_on_week_tells_a_real_drop_from_noise():
    # Of 2,000 positives, so many score above every negative and the rest below. That share is the AUC, and
    # the error of a difference is about 0.013.
    ahead = {date(2025, 1, 6): 1600, date(2025, 1, 13): 1560, date(2025, 1, 20): 1490}
    rows = pl.concat(
        pl.DataFrame(
            {"day": day, "label": [0] * 500 + [1] * 2000, "score": [2] * 500 + [3] * n + [1] * (2000 - n)}
        )
        for day, n in ahead.items()
    )
    table = answer("week_on_week", rows)
    assert table["roc_auc_drop"].to_list() == pytest.approx([0.02, 0.035])
    assert table["beyond_noise"].to_list() == [False, True]


def test_worst_segments():
    expected = []
    for name, rows in MODELS.items():
        areas = {
            segment: auc(rows.filter(pl.col("segment").eq_missing(segment))) for segment in ("x", "y", None)
        }
        for segment, area in sorted(areas.items(), key=lambda item: item[1]):
            if (place := 1 + sum(other < area for other in areas.values())) <= 2:
                expected.append((name, place, segment, area))
    assert_rows(answer("worst_segments").select("model", "place", "segment", "roc_auc"), expected)


def test_miscalibrated_bins():
    expected = []
    for name, rows in MODELS.items():
        for segment in ("x", "y", None):
            members = rows.filter(pl.col("segment").eq_missing(segment))
            for k in range(10):
                part = members.filter(
                    pl.col("score").is_between(k / 10, (k + 1) / 10, "right" if k else "both")
                )
                if part.height >= 30:
                    low, high = binomtest(part["label"].sum(), part.height).proportion_ci(method="wilson")
                    if not low <= (mean := part["score"].mean()) <= high:
                        expected.append((name, segment, k + 1, mean - part["label"].mean()))
    assert_rows(answer("miscalibrated_bins").select("model", "segment", "bin", "overestimate"), expected)


@pytest.mark.parametrize("name", [name for name in OPTIONS if name != "champion_vs_challenger"])
def test_a_table_without_models_gives_the_same_answer(name):
    model = "flat" if name == "below_baseline" else "a"
    expected = answer(name).filter(model=model).drop("model")
    assert expected.height
    assert_frame_equal(answer(name, MODELS[model].drop("model")).drop("model", strict=False), expected)


def test_segments_that_would_mix_a_querys_rows_are_ignored_with_a_warning():
    with pytest.warns(cl.CutlineWarning, match='ignores "segment", `totals=`'):
        assert answer("best_threshold", by="segment", totals=True).equals(answer("best_threshold"))


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.many
@pytest.mark.filterwarnings("ignore:No interval for .*flat")
def test_duckdb_gives_the_same_rows_over_exported_parquet(name, weight, tmp_path):
    rows = ROWS.with_columns(pl.col("model").replace("a", None))
    query = Query.of(name)
    options = {**OPTIONS[name], "weight": weight}
    param = options.pop("param", None)
    thresholds = options.pop("thresholds", "all")
    if "time" in options:
        options |= {"time": "day AS period", "every": "1w"}
    unpriced = {option: value for option, value in options.items() if not option.startswith("cost_")}
    exports = {
        "sweep": cl.sweep(rows, thresholds=thresholds, metrics="all", **options),
        "summary": cl.summary(rows, interval=0.95 if name == "week_on_week" else None, **unpriced),
        "calibration": cl.calibration(rows, **unpriced),
    }
    with duckdb.connect() as database:
        for table, result in exports.items():
            path = tmp_path / f"{table}.parquet"
            result.collect().write_parquet(path)
            database.read_parquet(str(path)).create_view(table)
        expected = database.sql(query.text, params=query.values(param)).pl()
    assert expected.height
    assert_frame_equal(answer(name, rows, weight=weight), expected, check_dtypes=False)
