"""When `monitor` raises an alert, and its gate, formats and chart."""

import json
import runpy
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from monitor_cases import FIRST_WEEK, MONDAYS, counted, drawn, weekly
from scipy.stats import poisson

import cutline as cl
from cutline.integrations.mlflow import figures_of
from cutline.stats.monitoring.noise import margin_below

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")

ROOT = Path(__file__).parents[3]
USUAL = {0.2: (900, 100), 0.8: (100, 400)}  # Precision and recall are 0.8.
SHIFTED = {0.2: (0, 0, 1400), 0.8: (0, 0, 100)}
MISSING_MORE = {0.2: (700, 300), 0.8: (100, 400)}
STORY = counted(USUAL, USUAL, MISSING_MORE, SHIFTED)
FLAGS = f'story.csv --time day --every 1w --reference "{FIRST_WEEK}" --threshold 0.5'


def alerts(*weeks, **options):
    return weekly(counted(USUAL, *weeks), **{"metrics": "recall"} | options)["alert"].to_list()[1:]


def test_an_alert_says_what_moved():
    assert alerts(USUAL, SHIFTED, MISSING_MORE) == [
        None,
        "the scores shifted by 0.2667; flag_rate fell from 0.3333 to 0.0667; "
        "estimated_recall fell from 0.8000 to 0.3636",
        "recall fell from 0.8000 to 0.5714; the calibration no longer holds: recall is 0.5714 where 0.8000 "
        "was expected",
    ]


def test_an_alert_names_its_figures_for_a_program():
    result = weekly(counted(USUAL, USUAL, SHIFTED, MISSING_MORE), metrics="recall")
    assert result["alert_on"].to_list()[1:] == [None, "score_shift; flag_rate; recall", "recall"]


def test_a_drop_that_the_scores_foretell_leaves_the_calibration_alone():
    (text,) = alerts({0.2: (1260, 140), 0.8: (20, 80)})
    assert text.endswith("; recall fell from 0.8000 to 0.3636")


def test_a_gain_is_no_drop_but_shows_that_the_calibration_has_changed():
    assert alerts({0.2: (1000, 0), 0.8: (100, 400)}) == [
        "the calibration no longer holds: recall is 1.0000 where 0.8000 was expected"
    ]


def test_a_change_must_be_beyond_noise_and_reach_the_tolerance():
    assert alerts({0.2: (7, 3), 0.8: (1, 4)}) == [None]
    for tolerance, is_raised in ((0.22, True), (0.23, False), ("28%", True), ("29%", False)):
        assert (alerts(MISSING_MORE, tolerance=tolerance) != [None]) == is_raised
    assert alerts(SHIFTED, tolerance={"recall": 0.5, "flag_rate": "90%"}) == ["the scores shifted by 0.2667"]


def test_a_drop_too_small_for_one_week_shows_in_two_and_is_not_held_against_the_next():
    worse = {0.2: (840, 160), 0.8: (100, 400)}
    rows = pl.concat([counted(USUAL, worse, worse, USUAL), *[counted(USUAL)] * 5])
    first, second, third = weekly(rows.gather_every(2), metrics="recall")["alert"][1:]
    assert (first, third) == (None, None)
    assert second.startswith("recall fell from 0.8000 to 0.7143 (judged together with the period before)")


def test_labels_that_come_first_for_the_flagged_rows_raise_no_alert():
    assert alerts({0.2: (90, 10, 900), 0.8: (100, 400)}, metrics="recall, specificity, accuracy") == [None]
    (text,) = alerts({0.2: (0, 0, 1000), 0.8: (300, 200)}, metrics="precision")
    assert text.startswith("precision fell from 0.8000 to 0.4000;")
    assert text.endswith("; only 33% of the rows have labels")


def test_a_metric_that_noise_raises_gets_a_warning_and_no_alert():
    with pytest.warns(cl.CutlineWarning, match="No alert is raised on ece, good"):
        assert alerts(MISSING_MORE, metrics=["ece", "recall > 0.7 AS good"]) == [None]


@pytest.mark.parametrize("seen", [0, 3, 40])
def test_the_margin_of_a_count_is_where_its_likelihood_ratio_reaches_z(seen):
    mean = seen + margin_below(np.array([[float(seen)]]), np.array([[-1.0]]), 4).item()
    assert 2 * (poisson.logpmf(seen, seen) - poisson.logpmf(seen, mean)) == pytest.approx(16, rel=0.02)


@pytest.fixture(scope="module")
def simulations():
    return runpy.run_path(str(ROOT / "benchmarks/monitor_simulations.py"))


@pytest.mark.slow
def test_a_year_of_twenty_segments_in_which_nothing_changes_raises_no_alert(simulations):
    rng = np.random.default_rng(0)
    sizes = 200 // np.arange(1, 21)
    for _ in range(2):
        result = simulations["monitored"](
            simulations["steady"](rng, sizes, 0.3), 4, by="segment", tolerance=0
        )
        assert (len(result), result["alert"].count()) == (52 * 20, 0)


def test_a_drop_of_ten_points_at_500_positives_is_caught_within_two_weeks(simulations):
    assert simulations["drop_is_caught"](np.random.default_rng(0), 0.8, 4)["recall"].mean() >= 0.9


@pytest.mark.parametrize(("shift", "skill"), [(-0.8, 2), (0, 1)])
def test_an_estimate_follows_a_shift_of_the_scores_and_misses_a_change_of_the_truth(
    simulations, shift, skill
):
    rows = simulations["moved"](np.random.default_rng(0), 1000, 1500, shift, skill)
    row = simulations["monitored"](rows, 1).row(1, named=True)
    assert row["recall"] < row["reference_recall"] - 0.1
    assert row["estimated_recall"] == pytest.approx(row["recall" if shift else "reference_recall"], abs=0.025)
    assert ("calibration" in row["alert"], "scores shifted" in row["alert"]) == (not shift, bool(shift))


# The gate, and the formats


@pytest.fixture
def story(cli):
    STORY.write_csv("story.csv")
    return lambda flags="": cli(f"monitor {FLAGS} {flags}")


@pytest.mark.parametrize(
    ("condition", "passed"),
    [
        ("alert IS NULL", [True, True, False, False]),
        ("psi < 0.2", [True, True, True, False]),
        ("recall > 0.7", [True, True, False, False]),
        ("recall IS NULL OR recall > 0.7", [True, True, False, True]),
        ("estimated_recall >= reference_recall - 0.05", [True, True, True, False]),
        ("day = '2025-01-27' OR rows > 9000", [False, False, False, True]),
    ],
)
def test_conditions_are_put_to_each_row_and_an_undefined_value_fails(story, condition, passed):
    done = story(f'--require "{condition}" --format json')
    assert (done.code, [row["passed"] for row in done.rows]) == (1, passed)


def test_an_alert_alone_does_not_fail_and_latest_keeps_rows_as_they_are(story):
    whole = story("--format json")
    last = story("--latest 2 --format json")
    assert (whole.code, last.rows) == (0, whole.rows[-2:])
    assert story("--latest 2 --require 'rows = 1500'").code == 0
    assert story("--latest 1 --require 'flag_rate > 0.1' --format json").rows[0]["unmet"] == (
        "flag_rate > 0.1 (it is 0.0667)"
    )


def test_a_model_that_has_stopped_scoring_has_a_row_with_an_alert():
    rows = drawn().filter((pl.col("model") == "new") | (pl.col("day") < MONDAYS[2]))
    gone = weekly(rows, latest=1).row(1, named=True)
    assert (gone["model"], gone["day"], gone["rows"]) == ("old", MONDAYS[2], 0)
    assert gone["alert"].startswith("no rows came")


def test_from_counts_a_condition_must_hold_all_through_the_bounds():
    counts = cl.count(counted(USUAL, USUAL), time="day").collect()
    assert weekly(counts)["roc_auc_min", "roc_auc", "roc_auc_max"].row(0) == pytest.approx((0.72, 0.85, 0.98))
    assert weekly(counts, require="roc_auc > 0.7")["passed"][1] is True
    assert weekly(counts, require="roc_auc > 0.8")["passed"][1] is False


def test_the_terminal_and_markdown_give_the_verdict_and_the_alerts_in_words(story):
    verdict = "Failed: 1 of 4 rows did not meet the conditions. Alerts in 2 of 4 rows."
    shown = story("--require 'psi < 0.2'").out
    assert shown.splitlines()[-1] == verdict
    assert max(map(len, shown.splitlines())) <= 80
    assert "Alert in day=2025-01-27: the scores shifted by 0.2667" in shown
    markdown = story("--require 'psi < 0.2' --format markdown").out
    assert markdown.startswith(f"### {verdict}\n")
    assert markdown == cl.to_markdown(weekly(STORY, threshold=0.5, require="psi < 0.2"))


def test_junit_has_a_case_for_each_row_and_condition(story):
    assert story("--require 'alert IS NULL' --require 'psi < 0.2' -o gate.xml").code == 1
    root = ET.parse("gate.xml").getroot()
    assert (root.get("name"), root.get("tests"), root.get("failures")) == ("cutline monitor", "8", "3")
    failed = {
        (case.get("classname"), case.get("name")): case[0].text for case in root.iterfind(".//*[failure]")
    }
    assert "recall fell from 0.8000 to 0.5714" in failed["day=2025-01-20", "alert IS NULL"]
    assert "compared with 0.2000" in failed["day=2025-01-27", "psi < 0.2"]
    assert "--require" in story("--format junit").err


def test_the_reference_is_not_overwritten(cli, story):
    STORY.write_csv("test.csv")
    assert "is an input" in cli("monitor story.csv --time day --reference test.csv -o test.csv").err


def test_mlflow_gets_each_period_as_a_step():
    figures = figures_of(weekly(STORY, require="psi < 0.2"), "")
    periods = sorted({figure.start for figure in figures} - {None})
    steps = {}
    for figure in figures:
        step = 0 if figure.start is None else periods.index(figure.start)
        steps.setdefault(figure.name, []).append((step, figure.value))
    assert steps["alert"] == [(0, 0), (1, 0), (2, 1), (3, 1)]
    assert steps["passed"] == [(0, 1), (1, 1), (2, 1), (3, 0)]
    assert (steps["all_passed"], len(steps["recall"]), len(steps["estimated_recall"])) == ([(0, 0)], 3, 4)


def test_the_chart_draws_the_values_the_reference_band_and_the_alerts(tmp_path):
    result = weekly(STORY.with_columns(pl.lit("</script>").alias("a.b")), by="a.b", interval=0.95)
    chart = cl.charts.monitor(result, "recall")
    (data,) = chart.to_dict()["datasets"].values()
    points = pl.DataFrame(json.loads(data), infer_schema_length=None)
    assert cl.charts.monitor(result.drop("alert_kind", "alert_on"), "recall").to_dict() == chart.to_dict()
    for what, prefix in (("measured", ""), ("estimated", "estimated_"), ("reference", "reference_")):
        expected = result.select(f"{prefix}recall", f"{prefix}recall_low", "alert").rows()
        assert points.filter(what=what)["y", "low", "says"].rows() == expected
    assert "</script>" not in chart.to_json()
    chart.save(tmp_path / "chart.svg")
    texts = set(ET.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"measured", "estimated", "reference", "alert"} <= texts
    with pytest.raises(cl.ArgumentError, match="result of monitor"):
        cl.charts.monitor(cl.matrix(STORY, missing="drop", time="day"))


@pytest.mark.slow
def test_the_nightly_recipe_counts_again_as_labels_come_and_catches_the_decay(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "reports", tmp_path / "reports")
    monkeypatch.syspath_prepend(tmp_path / "reports")
    nightly = runpy.run_path(str(tmp_path / "reports/nightly.py"))
    rows = nightly["fraud_table"]().with_columns(pl.col("day").dt.truncate("1w"))  # Twelve days will do.
    for tonight in (MONDAYS[11], MONDAYS[12]):
        nightly["count_days"](nightly["known_on"](rows, tonight), tonight)
    assert nightly["watch"]() == 1
    result = weekly(tmp_path / "reports/counts")
    assert result["rows"].sum() == len(rows)
    assert result.filter(model="champion")["unlabelled"].to_list() == [0] * 10 + [1] * 2
    failed = ET.parse(tmp_path / "reports/nightly.xml").iterfind(".//*[failure]")
    assert {case.get("classname").partition(",")[0] for case in failed} == {"champion"}
