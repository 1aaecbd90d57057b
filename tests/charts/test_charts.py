import datetime as dt
import functools
import json
import re
import xml.etree.ElementTree as ET

import altair as alt
import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import cutline as cl

NAMES = ["</script>", 'it\'s "a\\b"', "模型", "constructor"]


def table(rows=150, seed=0):
    rng = np.random.default_rng(seed)
    label = rng.random(rows) < 0.3
    cases = pl.DataFrame(
        {
            "id": np.arange(rows),
            "label": label,
            "a.b": pl.Series(["x[0]", None]).gather(rng.integers(0, 2, rows)),
            "day": np.datetime64("2025-03-03") + rng.integers(0, 28, rows),
        }
    )
    return pl.concat(
        cases.with_columns(model=pl.lit(name), score=1 / (1 + np.exp(1 - rng.normal(size=rows) - label * k)))
        for k, name in enumerate(NAMES, 1)
    )


def points(chart):
    (data,) = chart.to_dict()["datasets"].values()
    return pl.DataFrame(json.loads(data), infer_schema_length=None)


def texts(chart, path):
    chart.save(path)
    return {text.replace("\u2060", "") for text in ET.parse(path).getroot().itertext()}


AWKWARD = {"by": "a.b", "totals": True}
RESULTS = {
    "sweep": lambda rows: cl.sweep(rows, interval=0.9, metrics="recall,mcc", **AWKWARD),
    "cost": lambda rows: cl.sweep(rows, cost_fn=5, cost_fp=1, **AWKWARD),
    **dict.fromkeys(
        ["roc", "precision_recall", "gain", "lift", "decision_curve", "distribution"],
        lambda rows: cl.sweep(rows, thresholds="all", **AWKWARD),
    ),
    "matrix": lambda rows: cl.matrix(rows, **AWKWARD),
    "intervals": lambda rows: cl.matrix(rows, interval=0.9, **AWKWARD),
    "reliability": lambda rows: cl.calibration(rows, **AWKWARD),
    "differences": lambda rows: cl.compare(rows, id="id", baseline=NAMES[1], **AWKWARD),
    "trend": lambda rows: cl.matrix(rows, interval=0.9, metrics="recall", by="a.b", time="day", every="1w"),
}


@functools.cache
def awkward_result(name):
    """What a chart is drawn from, with awkward names for its models, its key and its segments."""
    return RESULTS[name](table()).collect()


@pytest.mark.parametrize("name", RESULTS)
@pytest.mark.slow
def test_every_chart_shows_awkward_names_as_typed_and_saves(name, tmp_path):
    chart = getattr(cl.charts, name)(awkward_result(name))
    assert isinstance(chart, alt.TopLevelMixin)
    shown = texts(chart, tmp_path / "chart.svg")
    assert {"a.b=x[0]", "a.b=(null)"} <= shown
    assert all(any(model in text for text in shown) for model in NAMES)
    assert ("a.b=(all)" in shown) == (name != "trend")
    assert "</script>" not in chart.to_json()
    chart.save(tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", sorted(RESULTS.keys() - {"trend"}))
@pytest.mark.many
def test_a_class_that_is_absent_draws_what_is_defined(name, tmp_path):
    chart = getattr(cl.charts, name)(RESULTS[name](table(60).with_columns(label=False)))
    assert "a.b=x[0]" in texts(chart, tmp_path / "chart.svg")


def test_a_long_roc_curve_is_thinned_to_points_of_the_curve_with_the_same_area():
    rows = table(20_000).filter(model=NAMES[0])
    drawn = points(cl.charts.roc(cl.sweep(rows, thresholds="all")))
    fpr, recall, _ = sk.roc_curve(rows["label"], rows["score"], drop_intermediate=False)
    assert len(drawn) < 2000
    assert set(drawn.select("x", "y").rows()) <= set(zip(fpr, recall, strict=True))
    assert np.trapezoid(drawn["y"], drawn["x"]) == pytest.approx(np.trapezoid(recall, fpr), abs=1e-4)


def test_thinning_keeps_a_spike_one_point_wide():
    values = np.full(50_000, 0.5)
    values[[12_345, 33_333]] = 0.9, 0.1
    frame = pl.DataFrame({"threshold": np.linspace(0, 1, len(values)), "mine": values})
    drawn = points(cl.charts.sweep(frame))
    assert len(drawn) < 1000
    assert (drawn["y"].min(), drawn["y"].max()) == (0.1, 0.9)


def test_precision_recall_steps_enclose_the_average_precision():
    rows = table(300).filter(model=NAMES[0])
    chart = cl.charts.precision_recall(cl.sweep(rows, thresholds="all"))
    drawn = points(chart).drop_nulls("x")
    assert "step-before" in chart.to_json()
    area = np.diff(drawn["x"], prepend=0) @ drawn["y"].to_numpy()
    assert area == pytest.approx(sk.average_precision_score(rows["label"], rows["score"]))


def test_a_coarse_grid_still_gives_a_whole_roc_curve():
    rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    drawn = points(cl.charts.roc(cl.sweep(rows, thresholds=[0.3, 0.7])))
    assert drawn.select("x", "y").rows() == [(0, 0), (0, 0.5), (0.5, 1), (1, 1)]


def test_the_matrix_has_predicted_across_actual_down_and_the_positive_first():
    drawn = points(cl.charts.matrix(pl.DataFrame({"tp": 1, "fp": 2, "fn": 3, "tn": 4000})))
    cells = {(row["down"], row["across"]): row["says"] for row in drawn.iter_rows(named=True)}
    assert cells == {(0, 0): "1", (0, 1): "3", (1, 0): "2", (1, 1): "4,000"}


def test_the_distribution_is_each_class_histogram():
    rows = table().filter(model=NAMES[0])
    edges = [0.2, 0.4, 0.6, 0.8]
    drawn = points(cl.charts.distribution(cl.sweep(rows, thresholds=edges)))
    for name, label in (("positive", True), ("negative", False)):
        counts, _ = np.histogram(rows.filter(label=label)["score"], [0, 0.4, 0.6, 1])
        assert drawn.filter(name=name)["y"].to_list() == pytest.approx(counts / counts.sum())


def test_the_decision_curve_has_the_two_default_policies():
    rows = pl.DataFrame({"label": [1, 0, 0, 0], "score": [0.9, 0.4, 0.1, 0.1]})
    drawn = points(cl.charts.decision_curve(cl.sweep(rows, thresholds=[0.2])))
    expected = {"model": (1 - 1 / 4) / 4, "flag everything": (1 - 3 / 4) / 4, "flag nothing": 0}
    assert dict(drawn.select("name", "y").rows()) == pytest.approx(expected)


def test_rare_event_thresholds_get_a_log_axis_and_even_ones_do_not():
    rows = table()
    assert "log scale" in cl.charts.sweep(cl.sweep(rows, thresholds=np.geomspace(1e-6, 1, 30))).to_json()
    assert "log scale" not in cl.charts.sweep(cl.sweep(rows)).to_json()


def test_a_model_keeps_its_colour_when_others_are_left_out():
    def colours(chart):
        return next(layer for layer in chart.layer if layer.mark.type == "line").encoding.color["scale"].range

    swept = cl.sweep(table()).collect()
    alone = cl.charts.roc(swept.filter(model=NAMES[2]), models=NAMES)
    assert colours(alone) == colours(cl.charts.roc(swept, models=NAMES))[2:3]


def test_charts_join_and_keep_their_names(tmp_path):
    swept = cl.sweep(table()).collect()
    joined = (cl.charts.roc(swept.filter(model=NAMES[2])) | cl.charts.lift(swept)) & cl.charts.sweep(swept)
    assert {*NAMES, "Lift", "False positive rate"} <= texts(joined, tmp_path / "chart.svg")


def test_thousands_of_segments_show_the_largest_and_say_so():
    rows = pl.DataFrame({"label": 1, "score": 0.5, "shop": [*range(6000), 77, 77]})
    chart = cl.charts.intervals(cl.matrix(rows, by="shop", metrics="recall"))
    assert "The largest 60 of 6,000 segments" in chart.to_json()
    assert "shop=77" in points(chart)["at"]


@pytest.mark.parametrize("key", ["rows", "feasible", "f2"])
def test_a_key_that_is_named_like_a_figure_still_makes_segments(key):
    rows = pl.DataFrame({"label": 1, "score": 0.9, key: [1, 2]})
    drawn = points(cl.charts.intervals(cl.matrix(rows, by=key, metrics="recall")))
    assert drawn["at"].to_list() == [f"{key}=1", f"{key}=2"]


def test_figures_ahead_of_the_threshold_make_no_segments():
    rows = pl.DataFrame({"label": [1, 0, 1, 0], "score": [0.9, 0.1, 0.8, 0.2], "shop": [*"aabb"]})
    drawn = points(cl.charts.intervals(cl.choose(rows, by="shop", maximize="f1"), "f1"))
    assert drawn["at"].to_list() == ["shop=a", "shop=b"]


def test_a_trend_keeps_the_clock_of_its_own_time_zone():
    at = pl.Series([dt.datetime(2025, 3, 3, 9, 30)]).dt.replace_time_zone("Asia/Tokyo")
    result = cl.matrix(pl.DataFrame({"label": 1, "score": 0.9, "at": at}), time="at", every="1h")
    x, period = points(cl.charts.trend(result, "recall")).select("x", "at").row(0)
    assert (x, period) == (dt.datetime(2025, 3, 3, 9, tzinfo=dt.UTC).timestamp() * 1000, "2025-03-03 09:00")


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda rows: cl.charts.roc(rows), "result of sweep"),
        (lambda rows: cl.charts.roc(cl.Predictions(rows)), "the table that a verb gives"),
        (lambda rows: cl.charts.roc(cl.sweep(rows).head(0)), "no rows"),
        (lambda rows: cl.charts.roc(cl.sweep(rows, predicted="score > 0.5")), "needs scores"),
        (lambda rows: cl.charts.cost(cl.sweep(rows)), "price of an outcome"),
        (lambda rows: cl.charts.sweep(cl.sweep(rows), "recal"), "recall"),
        (lambda rows: cl.charts.decision_curve(cl.sweep(rows, score="score * 9")), "probabilities"),
        (lambda rows: cl.charts.intervals(cl.sweep(rows)), "one threshold"),
        (lambda rows: cl.charts.trend(cl.matrix(rows)), "key of dates"),
        (lambda rows: cl.charts.monitor(cl.matrix(rows)), "result of monitor. The frame has no rows, score_"),
        (lambda rows: cl.charts.confusion(cl.matrix(rows)), "has no actual, predicted, count"),
    ],
)
def test_the_wrong_frame_is_refused_with_the_way_out(draw, message):
    with pytest.raises(cl.ArgumentError, match=message):
        draw(table(50))


@pytest.mark.parametrize(
    "name", ["sweep", "cost", "roc", "precision_recall", "gain", "lift", "reliability", "trend"]
)
@pytest.mark.many
def test_an_overlay_has_one_panel_with_a_series_for_each_model_and_segment(name, tmp_path):
    result = awkward_result(name)
    options = {"metrics": "recall"} if name in ("sweep", "trend") else {}
    draw = getattr(cl.charts, name)
    apart = draw(result, **options)
    together = draw(result, overlay=True, **options)
    assert points(together)["panel"].unique().to_list() == [0]
    curves, panels = (points(chart).drop_nulls("name") for chart in (together, apart))
    assert curves["name"].n_unique() == panels.n_unique(["name", "panel"])
    assert any(text.startswith("</script>, a.b=x[0]") for text in texts(together, tmp_path / "c.svg"))


@pytest.mark.parametrize(
    ("thresholds", "digits", "form"),
    [("all", 9, "AUC 0"), ("all", 1, "AUC ≈"), ("0.3,0.5", 9, "on this grid")],
)
def test_the_legend_gives_each_folds_auc_or_what_the_grid_leaves_open(thresholds, digits, form):
    rows = (
        table(600)
        .filter(model=NAMES[0])
        .select("label", pl.col("score").round(digits), fold=pl.col("id") % 3)
    )
    chart = cl.charts.roc(cl.sweep(rows, by="fold", thresholds=thresholds), overlay=True)
    for name, (_, fold) in zip(
        points(chart)["name"].unique().sort(),
        rows.sort("fold").group_by("fold", maintain_order=True),
        strict=True,
    ):
        area, *slack = map(float, re.findall(r"0\.\d+", name))
        assert form in name
        assert area == pytest.approx(sk.roc_auc_score(fold["label"], fold["score"]), abs=sum(slack) + 5e-4)


def test_a_weekly_trend_has_its_ticks_on_mondays_and_ends_a_rate_at_1(tmp_path):
    weekly = cl.matrix(table(600), threshold=0.1, metrics="recall", interval=0.9, time="day", every="1w")
    shown = texts(cl.charts.trend(weekly), tmp_path / "trend.svg")
    assert {text for text in shown if text.endswith("Mar")} == {"3 Mar", "10 Mar", "17 Mar", "24 Mar"}
    assert max(float(text) for text in shown if re.fullmatch(r"[\d.]+", text)) == 1


@pytest.mark.parametrize("name", ["intervals", "roc"])
def test_long_names_leave_a_chart_its_size_and_look_alike_ones_are_told_apart(name, tmp_path):
    def drawn(first, second):
        rows = (
            table().filter(model=NAMES[2]).with_columns(pl.col("a.b").replace({"x[0]": first, None: second}))
        )
        path = tmp_path / "chart.svg"
        shown = texts(getattr(cl.charts, name)(RESULTS[name](rows)), path)
        return shown, float(ET.parse(path).getroot().get("width"))

    shown, width = drawn("web", "web ")
    assert {"a.b=web", "a.b=web␣"} <= shown
    assert drawn("x" * 120, "a long name " * 10)[1] < 1.1 * width


# Fit for a paper


def svg_of(chart):
    import vl_convert

    return vl_convert.vegalite_to_svg(chart.to_dict())


def paper_rows(rows=400):
    rng = np.random.default_rng(0)
    label = rng.random(rows) < 0.25
    return pl.DataFrame(
        {
            "label": label,
            "score": (0.3 * label + 0.7 * rng.random(rows)).round(3),
            "g": rng.integers(0, 2, rows),
        }
    )


PAPER = paper_rows()


def test_altairs_configuration_enlarges_the_text():
    chart = cl.charts.roc(cl.sweep(PAPER, by="g", thresholds="all"))
    larger = chart.configure_axis(labelFontSize=21, titleFontSize=22).configure_header(labelFontSize=23)
    sizes = set(re.findall(r'font-size="(\d+)px"', svg_of(larger.configure_text(fontSize=24))))
    assert sizes == {"21", "22", "23", "24"}


@pytest.mark.parametrize("by", [None, "g"])
def test_a_curve_gives_its_area(by):
    sweep = cl.sweep(PAPER, by=by, thresholds="all")
    rows = PAPER.filter(g=1) if by else PAPER
    assert f" {sk.roc_auc_score(rows['label'], rows['score']):.3f}<" in svg_of(cl.charts.roc(sweep))
    area = sk.average_precision_score(rows["label"], rows["score"])
    chart = cl.charts.precision_recall(sweep)
    assert f"AP {area:.3f}<" in svg_of(chart)
    assert points(chart).filter(note="level")["note_y"][-1] == pytest.approx(rows["label"].mean())


@pytest.mark.parametrize("rule", ["gt", "ge", "lt", "le"])
@pytest.mark.parametrize("threshold", [PAPER["score"][0], 0.43215])
@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
def test_a_threshold_is_marked_where_it_operates(rule, threshold):
    chart = cl.charts.roc(cl.sweep(PAPER, thresholds="all", rule=rule), threshold=threshold)
    flagged = getattr(PAPER["score"], rule)(threshold)
    expected = (flagged.filter(~PAPER["label"]).mean(), flagged.filter(PAPER["label"]).mean())
    assert points(chart).filter(note="point")["note_x", "note_y"].row(0) == pytest.approx(expected)


def test_a_choice_marks_each_segments_own_threshold():
    choice = cl.choose(PAPER, by="g", maximize="f1").collect()
    chart = cl.charts.precision_recall(cl.sweep(PAPER, by="g", thresholds="all"), threshold=choice)
    marks = points(chart).filter(note="point").sort("panel")
    assert marks["note_x", "note_y"].to_numpy() == pytest.approx(choice["recall", "precision"].to_numpy())
    with pytest.raises(cl.ArgumentError, match=r"does not have the threshold 0\.123"):
        cl.charts.roc(cl.sweep(PAPER), threshold=0.123)


def test_folds_are_drawn_as_error_bars():
    result = cl.summary(PAPER, folds="g", metrics="roc_auc").collect()
    mean, spread = result["roc_auc", "roc_auc_sd"].row(0)
    assert points(cl.charts.intervals(result))["low", "high"].rows() == [
        pytest.approx((mean - spread, mean + spread))
    ]


def test_a_chart_says_which_segments_it_kept():
    result = pl.DataFrame({"g": range(77), "roc_auc": 0.7, "rows": range(77)})
    assert "The first 60 of 77" in svg_of(cl.charts.intervals(result.drop("rows")))
    largest = cl.charts.intervals(result)
    assert "The largest 60" in svg_of(largest) and points(largest)["at"][0] == "g=17"


def test_small_shares_and_bins_are_shown_as_such():
    pairs = pl.DataFrame({"actual": [*"aabb"], "predicted": [*"abab"], "count": [199, 1, 5, 5]})
    assert points(cl.charts.confusion(pairs, shares=True))["says"].to_list() == [
        "99.5%",
        "0.5%",
        "50%",
        "50%",
    ]
    assert "Rows in the bin" in svg_of(cl.charts.reliability(cl.calibration(PAPER)))


def test_a_choice_on_another_scale_is_not_marked():
    rows = pl.DataFrame({"label": [0, 0, 1, 0, 1, 1], "score": [0.01, 0.02, 0.03, 0.04, 0.05, 0.9]})
    recalibration = cl.recalibrate(rows).collect()
    choice = cl.choose(rows, recalibration=recalibration, maximize="f1").collect()
    assert cl.charts.roc(
        cl.sweep(rows, thresholds="all", recalibration=recalibration), threshold=choice
    ).to_dict()
    with pytest.raises(cl.ArgumentError, match="flags other rows"):
        cl.charts.roc(cl.sweep(rows, thresholds="all"), threshold=choice)
    with pytest.raises(cl.ArgumentError, match="not dict"):
        cl.charts.roc(cl.sweep(rows), threshold={"a": 0.3})


@pytest.mark.parametrize("rule", ["gt", "ge"])
def test_one_models_choice_is_marked_beside_another_model(rule):
    rows = pl.DataFrame({"label": [0, 0, 1, 1], "score": [0.1, 0.2, 0.3, 0.4], "other": [0.7, 0.8, 0.6, 0.9]})
    sweep = cl.sweep(rows, score=["score", "other"], thresholds="all", rule=rule)
    assert cl.charts.roc(sweep, threshold=cl.choose(rows, maximize="f1", rule=rule).collect()).to_dict()
