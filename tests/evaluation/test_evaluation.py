"""One evaluation serves every verb: its passes are shared, and its numbers hold at the edges."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from report_cases import long_table
from scipy import stats
from sklearn import metrics as sk

import cutline as cl
from cutline.engine.curves.blocks import Curves
from cutline.engine.reading.scan import Scan
from cutline.metrics import curve

TABLE = long_table().with_columns(size=pl.col("amount") > 20)
AWKWARD_KEYS = ["_group", "_index", "_parent", "_seen", "_rows", "_model", "_step", "_value", "_known"]


@pytest.mark.parametrize(
    ("most", "verb", "options"),
    [
        (
            1,
            cl.check,
            {
                "require": ["recall_low > 0", "fp < 9", "rows > 1", "brier < 1", "ece < 1"],
                "by": "region",
                "totals": True,
            },
        ),
        (
            1,
            cl.check,
            {"require": ["roc_auc_low > 0", "recall >= baseline_recall"], "baseline": "old", "id": "id"},
        ),
        (1, cl.compare, {"baseline": "old", "id": "id", "by": "region", "totals": True}),
        (1, cl.sql, {"query": "SELECT * FROM sweep JOIN summary USING (model)"}),
        (
            2,  # The backtest reads the rows by period.
            cl.report,
            {"by": "region", "time": "day", "maximize": "f1", "id": "id", "check": "recall_low > 0"},
        ),
        (
            2,
            cl.report,
            {
                "by": ["region", "size"],
                "id": "id",
                "baseline": "old",
                "check": "auc_difference > 0",
                "cost_fn": "amount",
            },
        ),
        (
            2,
            cl.report,
            {"by": "region", "id": "id", "maximize": "f1", "holdout": "id < 500", "check": "recall > 0"},
        ),
    ],
)
@pytest.mark.slow
def test_passes_are_shared(monkeypatch, most, verb, options):
    passes = []
    scan = Scan.map
    monkeypatch.setattr(Scan, "map", lambda self, work: passes.append(1) or scan(self, work))
    getattr(verb(TABLE, **options), "collect", list)()
    assert len(passes) == most


@pytest.mark.parametrize(("options", "sorts"), [({}, 1), ({"by": "region"}, 2)])
def test_a_report_sorts_once_for_each_grouping(monkeypatch, options, sorts):
    """`choose`, `summary`, `calibration` and the interval that allows for the choice all need the order."""
    were_in_order = []
    start = Curves.__init__

    def noting_order(curves, rows, *arguments, **options):
        were_in_order.append(rows.in_order)
        start(curves, rows, *arguments, **options)

    monkeypatch.setattr(Curves, "__init__", noting_order)
    cl.report(TABLE.filter(model="new"), maximize="f1", bins="quantiles:5", **options)
    assert were_in_order.count(False) == sorts


def test_a_curve_metric_with_a_parameter_is_one_entry(monkeypatch):
    monkeypatch.setattr(curve, "_FORMULAS", dict(curve._FORMULAS))

    @curve._metric(best="high")
    def best_recall(group, fpr):
        """The highest recall with no more than this false positive rate."""

        def allowed(points):
            false_alarms, recall = (points.above + points.at) / points.totals
            return np.where(false_alarms <= fpr, recall, 0)

        return group.if_both_classes(group.curve(allowed, combine=np.maximum))

    def expected(model, most):
        fpr, tpr, _ = sk.roc_curve(*TABLE.filter(model=model)["label", "score"], drop_intermediate=False)
        return pytest.approx(tpr[fpr <= most].max())

    row = (
        cl.summary(TABLE, metrics="best_recall(0.1), best_recall(0.3)", interval=0.95)
        .collect()
        .row(0, named=True)
    )
    assert (row["best_recall(0.1)"], row["best_recall(0.3)"]) == (expected("new", 0.1), expected("new", 0.3))
    assert row["best_recall(0.1)_low"] < row["best_recall(0.1)"] < row["best_recall(0.1)_high"]
    compared = cl.compare(TABLE, baseline="old", id="id", metrics="best_recall(0.1)").collect()
    assert compared["baseline_value", "verdict"].row(0) == (expected("old", 0.1), "better")
    gate = cl.check(TABLE, require="best_recall(0.1)_low > 0", candidate="new").collect()
    assert gate["value"].item() == row["best_recall(0.1)_low"]
    with pytest.raises(cl.ArgumentError, match="needs its parameter"):
        cl.summary(TABLE, metrics="best_recall")
    with pytest.raises(cl.ArgumentError, match=r"There are: .*best_recall\(fpr\)"):
        cl.summary(TABLE, metrics="nothing")
    query = "SELECT best_recall(1e-1) FROM summary WHERE model = 'new'"
    assert cl.sql(TABLE, query).collect().item() == expected("new", 0.1)


def test_a_kernel_can_take_the_least_value(monkeypatch):
    monkeypatch.setattr(curve, "_FORMULAS", dict(curve._FORMULAS))

    @curve._metric(range=(0, math.inf))
    def fewest_flagged(group):
        return group.curve(lambda points: (points.above + points.at).sum(axis=0), combine=np.minimum)

    rows = pl.DataFrame({"label": [1, 1, 0, 1], "score": [0.9, 0.9, 0.5, 0.1]})
    assert cl.summary(rows, metrics="fewest_flagged").collect().item() == 2


def test_one_bin_stays_one_bin_beside_others():
    rows = pl.DataFrame({"label": [0, 1, 1, 0], "score": [0.875, 0.125, 0.75, 0.5]})
    both = cl.summary(rows, metrics="ece(1), ece(4), brier").collect()
    assert both.row(0)[:2] == (abs(2.25 - 2) / 4, (0.875 + 0.875 + 0.25 + 0.5) / 4)


@pytest.mark.parametrize(
    "options", [{"thresholds": "all", "unit": "id", "bins": "quantiles:4"}, {"thresholds": "quantiles:50"}]
)
@pytest.mark.parametrize("tables", list(itertools.permutations(["sweep", "calibration", "summary"], 2)))
def test_a_querys_tables_equal_the_verbs_in_any_order(tables, options):
    rows = long_table({"only": 2}, rows=600 if "unit" in options else 20_000).drop("model")
    both = cl.sql(rows, "SELECT * FROM {} CROSS JOIN {}".format(*tables), **options).collect()
    for name, column in (("sweep", "threshold"), ("calibration", "mean_score"), ("summary", "roc_auc")):
        if name in tables:
            alone = cl.sql(rows, f"SELECT * FROM {name}", **options).collect()[column]
            assert sorted(set(both[column])) == pytest.approx(sorted(set(alone)))


def test_a_parameter_in_brackets_equals_its_option():
    both = cl.summary(TABLE, metrics="partial_auc(0.3), ece(4), ece, brier", interval=0.9).collect()
    plain = cl.summary(TABLE, metrics="partial_auc, ece, brier", max_fpr=0.3, bins=4, interval=0.9).collect()
    in_brackets = both.select(pl.exclude("^ece(_.*)?$")).rename(
        lambda name: name.replace("(0.3)", "").replace("(4)", "")
    )
    assert_frame_equal(in_brackets, plain)
    assert both["partial_auc(0.3)"][0] == pytest.approx(
        sk.roc_auc_score(*TABLE.filter(model="new")["label", "score"], max_fpr=0.3)
    )


@pytest.mark.parametrize("name", AWKWARD_KEYS)
@pytest.mark.many
def test_no_key_collides_with_a_working_column(name):
    rows = TABLE.rename({"region": name})
    choice = cl.choose(rows, by=name, maximize="f1", holdout="id < 500").collect()
    gate = cl.check(
        rows, threshold=choice, require="recall_difference > -1", baseline="old", id="id"
    ).collect()
    assert gate[name, "passed"].rows() == [("north", True), ("south", True), ("west", True)]
    assert cl.fairness(rows, by=name).collect()["groups"].to_list() == [3, 3]


def test_no_key_collides_with_a_working_column_of_the_report():
    rows = TABLE.with_columns(pl.col("region").alias(name) for name in AWKWARD_KEYS)
    decision = cl.report(rows, by=AWKWARD_KEYS, depth=1).decision
    assert all(f"{name}=north" in decision for name in AWKWARD_KEYS)


def test_totals_take_their_segments_from_a_choice():
    choice = cl.choose(TABLE, by="region", maximize="f1").collect()
    totals = cl.matrix(TABLE, threshold=choice, totals=True).collect().filter(total_over="region")
    assert (
        totals["tp"].to_list()
        == choice.group_by("model", maintain_order=True).agg(pl.sum("tp"))["tp"].to_list()
    )
    compared = cl.compare(
        TABLE, threshold=choice, totals=True, baseline="old", id="id", metrics="recall"
    ).collect()
    assert compared["value", "baseline_value"].row(-1) == pytest.approx(tuple(totals["recall"]))


@pytest.mark.parametrize(
    "options", [{"score": "score / max(score)"}, {"where": "score > avg(score)"}], ids=str
)
def test_a_cluster_takes_an_aggregate_over_all_rows(options, tmp_path, monkeypatch):
    monkeypatch.setattr("cutline.engine.reading.passes.TASK_ROWS", 100)
    path = tmp_path / "p.parquet"
    TABLE.sort("score").write_parquet(path, row_group_size=100)
    with ThreadPoolExecutor(2) as pool:
        assert_frame_equal(
            cl.sweep(path, cluster=pool, **options).collect(), cl.sweep(TABLE, **options).collect()
        )


def test_weights_are_right_up_to_their_limits_and_refused_beyond():
    options = {"metrics": "roc_auc, average_precision, recall, f1", "threshold": 0.5, "interval": 0.95}
    usual = cl.summary(TABLE, weight="weight", **options).collect()
    for scale in (1e139, 1e-139):
        assert_frame_equal(cl.summary(TABLE, weight=f"weight * {scale}", **options).collect(), usual)
    for scale in (1e155, 1e-170):
        with pytest.raises(cl.DataError, match="by a constant"):
            cl.summary(TABLE, weight=f"weight * {scale}").collect()


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("rule", ["gt", "ge"])
def test_a_chosen_threshold_flags_the_same_rows_in_float64(rule, stored):
    low = np.arange(1, 9) / 10
    rows = pl.DataFrame(
        {
            "g": [*range(8)] * 2,
            "label": [0] * 8 + [1] * 8,
            "score": np.append(low, low + 0.1).round(1).astype("f4"),
        }
    )
    source = cl.count(rows, by="g", rule=rule).collect() if stored else rows
    joined = rows.join(cl.choose(source, by="g", maximize="f1", rule=rule).collect(), "g")
    flags = getattr(joined["score"].cast(pl.Float64), rule)(joined["threshold"])
    assert flags.to_list() == (joined["label"] == 1).to_list()


def test_g_mean_is_geometric():
    cells = pl.DataFrame({"tp": 1, "fn": 3, "tn": 9, "fp": 7})
    assert cells.select(cl.metrics.g_mean()).item() == math.sqrt(1 / 4 * 9 / 16)


@pytest.mark.parametrize("name", ["ks", "ece"])
def test_the_lower_end_allows_for_the_bias_of_noise(name):
    rng = np.random.default_rng(0)
    score = 0.3 + 0.4 * rng.random(600)
    rows = pl.DataFrame({"score": score, "label": rng.random(600) < score + 0.1 * np.sin(60 * score)})
    value, low, high = cl.summary(rows, metrics=name, interval=0.6, bins=40).collect().row(0)
    assert value - low > 1.15 * (high - value)


@pytest.mark.parametrize("metric", ["f1", "accuracy", "brier"])
def test_intervals_from_few_units_are_as_wide_as_students(metric):
    """Five units of many rows each: the interval is that of five observations, by the delta method."""
    rng = np.random.default_rng(1)
    unit = np.repeat(np.arange(5), 4000)
    label = rng.random(20_000) < 0.5
    rows = pl.DataFrame(
        {"u": unit, "label": label, "score": 1 / (1 + np.exp(-rng.normal((2 * label - 1) * (1 + unit / 20))))}
    )
    verb = cl.matrix if metric != "brier" else cl.summary
    each = verb(rows, by="u", metrics=metric).collect()[metric]
    whole = verb(rows, unit="u", metrics=metric, interval=0.95).collect()
    width = (whole[f"{metric}_high"] - whole[f"{metric}_low"]).item()
    assert width == pytest.approx(2 * stats.t.ppf(0.975, 4) * each.std() / math.sqrt(5), rel=0.15)


def test_the_risk_of_a_guarantee_is_shared_among_its_conditions():
    rows = long_table({"only": 3}, rows=4000).drop("model")
    goal = {"maximize": "specificity", "confidence": 0.9}
    caught = cl.choose(rows, require=["recall >= 0.8", "specificity >= 0.1"], **goal).collect()["tp"].item()
    positives = rows["label"].sum()
    assert stats.binom.sf(caught - 1, positives, 0.8) <= 0.05 < stats.binom.sf(caught - 2, positives, 0.8)


@pytest.mark.filterwarnings("error")
def test_each_collect_reads_the_files_as_they_are_then(tmp_path):
    rows = pl.DataFrame({"label": [1, 0], "score": [0.9, 0.1], "other": [0, 1]})
    rows.write_csv(tmp_path / "a.csv")
    result = cl.summary(cl.Predictions(tmp_path), metrics="rows, roc_auc")
    rows["other", "score", "label"].write_csv(tmp_path / "a.csv")
    assert result.collect().row(0) == (2, 1)
    rows.write_csv(tmp_path / "b.csv")
    assert result.collect().row(0) == (4, 1)
    rows.with_columns(model=pl.lit("a")).write_csv(tmp_path / "a.csv")
    (tmp_path / "b.csv").unlink()
    with pytest.raises(cl.DataError, match=r"has changed since it was opened"):
        result.collect()


@pytest.mark.parametrize("verb", [cl.summary, cl.report, lambda path: cl.sweep(path, thresholds=[0.5])])
def test_a_file_that_is_replaced_during_a_pass_is_refused(verb, tmp_path, monkeypatch):
    path = tmp_path / "p.parquet"
    newer = tmp_path / "newer"
    TABLE.write_parquet(path, row_group_size=100)
    TABLE.reverse().write_parquet(newer, row_group_size=70)
    monkeypatch.setattr("cutline.sources.parquet.CHUNK_ROWS", 100)
    monkeypatch.setattr(
        "cutline.observer.Observer.progress", lambda *_: newer.exists() and newer.replace(path)
    )
    with pytest.raises(cl.DataError, match=r"p\.parquet changed while it was being read"):
        getattr(verb(path), "collect", list)()
