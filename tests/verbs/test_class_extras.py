"""Cost matrices, background classes, temperatures, means over cases, AURC and one-hot labels."""

import datetime
import warnings

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import optimize, special
from sklearn import linear_model, metrics

import cutline as cl

CLASSES = ["none", "mild", "very bad"]
COSTS = np.array([[0, 1, 2.5], [4, -1, 1], [20, 8, 0]])
PAIRS = pl.DataFrame(
    [(a, p, COSTS[i, j]) for i, a in enumerate(CLASSES) for j, p in enumerate(CLASSES) if COSTS[i, j]],
    ["actual", "predicted", "cost"],
    orient="row",
)


def graded(seed=0, rows=600, sharpness=2.5):
    """The table, and its labels, probabilities and weights. They are calibrated at that temperature."""
    rng = np.random.default_rng(seed)
    logits = 1.5 * rng.normal(size=(rows, 3)) + [1, 0, -0.5]
    truth = (logits + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    p = special.softmax(sharpness * logits, axis=1)
    weight = rng.integers(1, 4, rows)
    columns = {"label": np.array(CLASSES)[truth], **dict(zip(CLASSES, p.T, strict=True))}
    return pl.DataFrame({**columns, "w": weight, "g": rng.choice(["a", "b"], rows)}), truth, p, weight


ROWS, TRUTH, P, WEIGHT = graded()
GUESS = P.argmax(axis=1)
BOTH_WEIGHTS = pytest.mark.parametrize(("column", "weight"), [(None, np.ones(len(ROWS))), ("w", WEIGHT)])


def whole(name, table=ROWS, **options):
    return cl.summary(table, **{"classes": CLASSES, "metrics": name} | options).collect()[name].item()


def two_models():
    other = special.softmax(np.log(P) + 3 * np.random.default_rng(1).normal(size=P.shape), axis=1)
    rival = ROWS.with_columns(pl.Series(name, p) for name, p in zip(CLASSES, other.T, strict=True))
    tables = {"old": rival, "new": ROWS}
    return pl.concat(t.with_row_index("id").with_columns(model=pl.lit(m)) for m, t in tables.items()), other


# Costs


@BOTH_WEIGHTS
def test_the_cost_is_that_of_each_cases_pair(column, weight):
    assert whole("cost", cost_matrix=PAIRS, weight=column) == pytest.approx(COSTS[TRUTH, GUESS] @ weight)


@pytest.mark.parametrize(
    "text",
    [
        "actual,none,mild,very bad\nnone,0,1,2.5\nmild,4,-1,1\nvery bad,20,8,0\n",
        ";Very Bad;None;Mild\r\nNone;2,5;;1\r\nMild;1;4;-1\r\nVery bad;;20;8\r\n;;;\r\n",
        "predicted,none,mild,very bad\nnone,0,4,20\nmild,1,-1,8\nvery bad,2.5,1,0\n",
        PAIRS.write_csv(),
        PAIRS.rename(str.title).write_csv(separator=";", decimal_comma=True),
    ],
)
def test_a_cost_matrix_is_read_as_people_type_it(tmp_path, text):
    (tmp_path / "costs.csv").write_text(text)
    assert whole("cost", cost_matrix=tmp_path / "costs.csv") == COSTS[TRUTH, GUESS].sum()


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ({"actual": ["grave"], "predicted": ["none"], "cost": [1]}, '"grave", which is none of'),
        ({"actual": ["mild"] * 2, "predicted": ["none"] * 2, "cost": [1, 2]}, "twice"),
        ({"actual": ["mild"], "predicted": ["none"], "cost": ["high"]}, "no number"),
        ({"actual": ["mild"], "predicted": ["none"], "price": [1]}, "needs the columns"),
        (COSTS, "a file or a Polars frame"),
    ],
)
def test_a_bad_cost_matrix_is_refused(costs, message):
    with pytest.raises(cl.ArgumentError, match=message):
        whole("cost", cost_matrix=costs)


def test_the_class_of_the_lowest_expected_cost_is_predicted_everywhere():
    cheapest = (P @ COSTS).argmin(axis=1)
    ranked = cl.Predictions(ROWS, classes=CLASSES, cost_matrix=PAIRS, rank="expected-saving")
    row = cl.summary(ranked, metrics="cost,accuracy,macro_f1,log_loss").collect().row(0)
    expected = (
        COSTS[TRUTH, cheapest].sum(),
        (cheapest == TRUTH).mean(),
        metrics.f1_score(TRUTH, cheapest, average="macro"),
        metrics.log_loss(TRUTH, P),
    )
    assert row == pytest.approx(expected)
    counts = cl.confusion(ranked).collect()["count"].to_numpy()
    assert (counts == metrics.confusion_matrix(TRUTH, cheapest).ravel()).all()
    misses = cl.mistakes(ranked, limit=1000).collect().filter(outcome="fn")
    assert misses.height == (cheapest != TRUTH).sum()
    for call in (cl.sweep, cl.count, lambda rows: cl.matrix(rows, threshold=0.3)):
        with pytest.raises(cl.ArgumentError, match="picks each case's class"):
            call(ranked)
    with pytest.raises(cl.ArgumentError, match="picks each case's class"):
        cl.choose(ranked, maximize="f1")


def test_cost_comes_from_stored_counts_and_hard_predictions_too():
    counts = cl.count(ROWS, classes=CLASSES).collect()
    assert whole("cost", counts, cost_matrix=PAIRS) == COSTS[TRUTH, GUESS].sum()
    hard = ROWS.select("label", guess=pl.Series(np.array(CLASSES)[GUESS]))
    assert whole("cost", hard, predicted="guess", cost_matrix=PAIRS) == COSTS[TRUTH, GUESS].sum()


def test_cost_is_compared_and_gated():
    table, other = two_models()
    options = {"classes": CLASSES, "cost_matrix": PAIRS, "id": "id"}
    row = cl.compare(table, baseline="old", metrics="cost", **options).collect().row(0, named=True)
    gaps = COSTS[TRUTH, GUESS] - COSTS[TRUTH, other.argmax(axis=1)]
    assert row["difference"] == pytest.approx(gaps.sum())
    width = 3.92 * gaps.std() * np.sqrt(len(gaps))
    assert row["difference_high"] - row["difference_low"] == pytest.approx(width, rel=0.3)
    limit = COSTS[TRUTH, GUESS].sum()
    gate = cl.check(table, require=f"cost <= {limit}", **options).collect()
    assert dict(gate["model", "passed"].rows()) == {"new": True, "old": False}


def test_a_cost_matrix_that_nothing_uses_is_refused():
    with pytest.raises(cl.ArgumentError, match="No figure here uses"):
        whole("accuracy", cost_matrix=PAIRS)


@pytest.mark.parametrize(
    ("name", "options"), [("cost", {"cost_matrix": PAIRS}), ("aurc", {"top_class": True})]
)
def test_intervals_cover(name, options):
    population = graded(rows=120_000)[0]
    truth = whole(name, population, **options) / (300 if name == "cost" else 1)
    sets = population.with_columns(set=pl.int_range(pl.len()) % 300)
    result = cl.summary(sets, classes=CLASSES, by="set", metrics=name, interval=0.95, **options).collect()
    low, high = result[f"{name}_low"], result[f"{name}_high"]
    assert ((low <= truth) & (high >= truth)).mean() >= 0.92
    assert (high - low).mean() <= 1.3 * 3.92 * result[name].std()


# A background class


@BOTH_WEIGHTS
@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_averages_leave_a_background_class_out(average, column, weight):
    options = {"ignore_class": "None", "weight": column}
    expected = metrics.f1_score(TRUTH, GUESS, labels=[1, 2], average=average, sample_weight=weight)
    assert whole(f"{average}_f1", **options) == pytest.approx(expected)
    marks = np.eye(3)[TRUTH][:, 1:]
    area = metrics.roc_auc_score(marks, P[:, 1:], average=average, sample_weight=weight)
    result = cl.summary(ROWS, classes=CLASSES, metrics=f"{average}_roc_auc", interval=0.9, **options)
    value, low, high = result.collect().row(0)
    assert low < value == pytest.approx(area) and value < high
    assert whole(f"{average}_roc_auc", **options) == pytest.approx(area)
    flagged = metrics.f1_score(marks, P[:, 1:] > 0.3, average=average, sample_weight=weight)
    assert whole(f"{average}_f1", threshold=0.3, **options) == pytest.approx(flagged)
    assert whole("accuracy", **options) == pytest.approx(np.average(GUESS == TRUTH, weights=weight))


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_a_background_class_stays_out_of_segments_comparisons_and_counts(average):
    def f1(guess, rows=slice(None)):
        return metrics.f1_score(TRUTH[rows], guess[rows], labels=[1, 2], average=average)

    name = f"{average}_f1"
    options = {"classes": CLASSES, "ignore_class": "none", "metrics": name}
    by_segment = cl.summary(ROWS, by="g", totals=True, interval=0.9, **options).collect()
    is_a = (ROWS["g"] == "a").to_numpy()
    assert by_segment[name].to_list() == pytest.approx([f1(GUESS, is_a), f1(GUESS, ~is_a), f1(GUESS)])
    table, other = two_models()
    difference = cl.compare(table, baseline="old", id="id", **options).collect()["difference"].item()
    assert difference == pytest.approx(f1(GUESS) - f1(other.argmax(axis=1)))
    counts = cl.count(ROWS, classes=CLASSES).collect()
    assert cl.summary(counts, **options).collect().item() == pytest.approx(f1(GUESS))


def test_an_unknown_class_cannot_be_ignored():
    with pytest.raises(cl.ArgumentError, match='"O", which is none of'):
        whole("macro_f1", ignore_class="O")
    with pytest.raises(cl.ArgumentError, match="no class to average"):
        whole("macro_f1", ignore_class=CLASSES)


# Temperature


def best_temperature(logits, truth, weight=None):
    def loss(t):
        return -np.average(
            special.log_softmax(logits / t, axis=1)[np.arange(len(truth)), truth], weights=weight
        )

    return optimize.minimize_scalar(loss, bounds=(0.01, 1e4), options={"xatol": 1e-9}).x


@BOTH_WEIGHTS
@pytest.mark.parametrize("score", ["{class}", 'ln("{class}") + 3', '400 * ln("{class}")'])
def test_the_temperature_has_the_least_log_loss(score, column, weight):
    options = {"classes": CLASSES, "score": score, "weight": column}
    fitted = cl.recalibrate(ROWS, method="temperature", **options).collect()
    best = best_temperature(np.log(P), TRUTH, weight)
    assert fitted["temperature"].item() == pytest.approx(best * (400 if "400" in score else 1), rel=1e-6)
    scaled = special.softmax(np.log(P) / best, axis=1)
    loss = metrics.log_loss(TRUTH, scaled, sample_weight=weight)
    assert whole("log_loss", recalibration=fitted, **options) == pytest.approx(loss)
    brier = np.average(np.square(scaled - np.eye(3)[TRUTH]).sum(axis=1), weights=weight)
    assert fitted["brier_after"].item() == pytest.approx(brier)


def test_each_segment_gets_its_temperature_and_a_saved_one_is_applied(cli):
    ROWS.write_parquet("p.parquet")
    said = cli("recalibrate p.parquet --classes all --method temperature --by g --holdout 'w = 3' -o t.csv")
    assert "temperature" in said.out
    scaled = np.empty(P.shape)
    for segment in "ab":
        rows = (ROWS["g"] == segment).to_numpy()
        fitting = rows & (WEIGHT != 3)
        scaled[rows] = special.softmax(
            np.log(P[rows]) / best_temperature(np.log(P[fitting]), TRUTH[fitting]), 1
        )
    applied = ROWS.select(cl.recalibrated("t.csv")).to_series().struct.unnest()
    assert applied[CLASSES].to_numpy() == pytest.approx(scaled, abs=1e-6)
    lists = ROWS.select("g", p=pl.concat_list(applied.columns))
    assert_frame_equal(lists.select(cl.recalibrated("t.csv", score="p")).to_series().struct.unnest(), applied)

    right = GUESS == TRUTH
    top = whole("brier", recalibration="t.csv", top_class=True)
    assert top == pytest.approx(np.square(scaled.max(axis=1) - right).mean(), abs=1e-6)
    with pytest.raises(cl.ArgumentError, match="all of a case's classes together"):
        cl.summary(ROWS, label="label = 'mild'", score="mild", recalibration="t.csv")


@pytest.mark.parametrize("top_class", [False, True])
def test_a_choice_made_at_a_temperature_flags_the_same_rows(top_class, tmp_path):
    fitted = cl.recalibrate(ROWS, classes=CLASSES, method="temperature").collect()
    options = {"classes": CLASSES, "recalibration": fitted, "top_class": top_class}
    choice = cl.choose(ROWS, maximize="mcc", **options).collect()
    choice.write_csv(tmp_path / "choice.csv")
    flags = ROWS.select(cl.flag(tmp_path / "choice.csv")).to_series()
    flagged = [flags.sum()] if top_class else list(flags.struct.unnest().sum().row(0))
    assert flagged == (choice["tp"] + choice["fp"]).to_list()
    assert cl.matrix(ROWS, threshold=tmp_path / "choice.csv").collect()["tp"].equals(choice["tp"])


def test_one_score_has_a_temperature_too():
    table = pl.DataFrame({"label": TRUTH == 0, "score": P[:, 0]})
    fitted = cl.recalibrate(table, method="temperature").collect()
    logits = np.column_stack([np.zeros(len(P)), special.logit(P[:, 0])])
    best = best_temperature(logits, (TRUTH == 0).astype(int))
    assert fitted["temperature"].item() == pytest.approx(best, rel=1e-5)
    applied = table.select(cl.recalibrated(fitted)).to_series().to_numpy()
    assert applied == pytest.approx(special.expit(logits[:, 1] / best), abs=1e-5)


def test_scores_that_are_worse_than_chance_are_flattened_with_a_warning():
    with pytest.warns(cl.CutlineWarning, match="no better than chance"):
        cl.recalibrate(ROWS, classes=CLASSES, score='0 - ln("{class}")', method="temperature").collect()


# Many labels


def tagged():
    rng = np.random.default_rng(0)
    truth = rng.random((300, 4)) < 0.4
    truth[:, 0] |= ~truth.any(axis=1)
    return truth, (0.4 * truth + 0.7 * rng.random(truth.shape)).clip(0, 1), rng.random(300)


@pytest.mark.parametrize("name", ["f1", "precision", "recall", "jaccard"])
def test_means_over_the_cases(name):
    truth, score, weight = tagged()
    reference = getattr(metrics, f"{name}_score")
    for options, labels in (({}, None), ({"weight": weight}, None), ({"ignore_class": 3}, [0, 1, 2])):
        predictions = cl.from_arrays(truth, score, **options)
        with warnings.catch_warnings(action="ignore"):
            result = cl.summary(predictions, threshold=0.5, metrics=f"samples_{name}", interval=0.9).collect()
        kept = truth[:, :3].any(axis=1) if labels else np.ones(len(truth), bool)
        if name != "recall":  # Only it is undefined for a case with false alarms alone.
            kept |= (score[:, :3] > 0.5).any(axis=1)
        expected = reference(
            truth[kept],
            score[kept] > 0.5,
            average="samples",
            labels=labels,
            zero_division=0,
            sample_weight=weight[kept] if "weight" in options else None,
        )
        _, value, low, high = result.row(0)
        assert low < value == pytest.approx(expected) and value < high


def test_cases_with_no_value_are_left_out_aloud():
    truth = np.array([[1, 0], [0, 0], [1, 1], [0, 1]])
    predictions = cl.from_arrays(truth, predicted=np.array([[1, 0], [0, 0], [1, 0], [0, 0]]))
    with pytest.warns(cl.CutlineWarning, match="leaves out 25% of the cases"):
        assert cl.summary(predictions, metrics="samples_f1").collect()["samples_f1"].item() == pytest.approx(
            5 / 9
        )


def test_one_hot_labels_are_one_class_where_that_is_said():
    marks = {f"y_{name}": place == TRUTH for place, name in enumerate(CLASSES)}
    table = ROWS.drop("label").with_columns(pl.Series(*item) for item in marks.items())
    expected = cl.summary(ROWS, classes=CLASSES).collect()
    assert_frame_equal(cl.summary(table, classes="all", label="y_{class}", one_hot=True).collect(), expected)
    arrays = cl.from_arrays(np.eye(3)[TRUTH], P, one_hot=True)
    assert_frame_equal(cl.summary(arrays).collect(), expected)
    hard = cl.from_arrays(np.eye(3)[TRUTH], predicted=GUESS, classes=[0, 1, 2], one_hot=True)
    assert cl.summary(hard, metrics="accuracy").collect().item() == expected["accuracy"].item()
    choice = cl.choose(table, classes="all", label="y_{class}", one_hot=True, maximize="f1").collect()
    assert "accuracy" in cl.summary(table, threshold=choice).collect().columns

    with pytest.warns(cl.CutlineWarning, match="exactly one label.*one_hot"):
        cl.summary(table, classes="all", label="y_{class}", threshold=0.5).collect()
    with pytest.raises(cl.DataError, match="marks several classes"):
        cl.summary(table.with_columns(y_mild=True), classes="all", label="y_{class}", one_hot=True).collect()


# The risk-coverage curve


@BOTH_WEIGHTS
@pytest.mark.parametrize("decimals", [1, 17])
@pytest.mark.parametrize("interval", [None, 0.9])
def test_aurc_is_the_mean_risk_at_each_cases_score(decimals, interval, column, weight):
    confidence = P.max(axis=1).round(decimals)
    wrong = GUESS != TRUTH
    risks = [np.average(wrong[confidence >= c], weights=weight[confidence >= c]) for c in confidence]
    table = ROWS.with_columns(guess=pl.Series(np.array(CLASSES)[GUESS]), confidence=confidence)
    options = {"predicted": "guess", "score": "confidence", "weight": column, "interval": interval}
    assert whole("aurc", table, top_class=True, **options) == pytest.approx(np.average(risks, weights=weight))


def test_aurc_is_compared_drawn_and_needs_the_top_class():
    table, _ = two_models()
    options = {"classes": CLASSES, "top_class": True}
    new, old = cl.summary(table, metrics="aurc", **options).collect()["aurc"]
    row = cl.compare(table, baseline="old", id="id", metrics="aurc", **options).collect().row(0, named=True)
    assert (row["difference"], row["verdict"]) == (pytest.approx(new - old), "better")
    chart = cl.charts.risk_coverage(cl.sweep(table, thresholds="all", **options))
    assert chart.to_dict()["description"] == "Risk-coverage curve"
    with pytest.raises(cl.ArgumentError, match="top_class"):
        whole("aurc")
    with pytest.raises(cl.ArgumentError, match="needs the rows"):
        cl.summary(cl.count(ROWS, **options).collect(), metrics="aurc")


def test_scorers_take_them_all():
    x = np.log(P)
    labels = np.array(CLASSES)[TRUTH]
    model = linear_model.LogisticRegression().fit(x, labels)
    order = [CLASSES.index(name) for name in model.classes_]
    p = model.predict_proba(x)[:, np.argsort(order)]
    guess = p.argmax(axis=1)
    assert cl.scorer("cost", cost_matrix=PAIRS)(model, x, labels) == -COSTS[TRUTH, guess].sum()
    ranked = cl.scorer("cost", cost_matrix=PAIRS, rank="expected-saving")
    assert ranked(model, x, labels) == -COSTS[TRUTH, (p @ COSTS).argmin(axis=1)].sum()
    f1 = metrics.f1_score(TRUTH, guess, labels=[1, 2], average="micro")
    assert cl.scorer("micro_f1", ignore_class="none")(model, x, labels) == pytest.approx(f1)
    wrong = (guess != TRUTH)[np.argsort(-p.max(axis=1))]
    area = (wrong.cumsum() / np.arange(1, len(p) + 1)).mean()
    assert cl.scorer("aurc")(model, x, labels) == pytest.approx(-area)


# Monitoring


def weeks():
    """Four weeks of 3,000 cases. The last has no labels, and far more of the third class."""
    table, truth, p, _ = graded(rows=40_000)
    week = np.arange(len(table)) % 4
    is_kept = (week < 3) | (p.argmax(axis=1) == 2) | (np.random.default_rng(1).random(len(p)) < 0.3)
    day = pl.Series([datetime.date(2025, 1, 6) + datetime.timedelta(weeks=w) for w in range(4)])[week]
    table = table.with_columns(day=day, label=pl.when(pl.Series(week < 3)).then("label"))
    return table.filter(is_kept), truth[is_kept], p[is_kept], week[is_kept]


@pytest.mark.parametrize("threshold", [None, 0.3])
@pytest.mark.parametrize("from_source", [False, True])
def test_monitor_follows_each_class(threshold, from_source):
    table, truth, p, week = weeks()
    reference = table.filter(week < 2) if from_source else "day < '2025-01-20'"
    options = {"time": "day", "every": "1w", "reference": reference, "threshold": threshold}
    result = cl.monitor(
        table, classes=CLASSES, metrics="precision,recall", interval=0.95, **options
    ).collect()
    assert result["class"].to_list() == CLASSES * 4
    flags = np.eye(3, dtype=bool)[p.argmax(axis=1)] if threshold is None else p > threshold
    marks = np.eye(3, dtype=bool)[truth]
    for number in range(4):
        rows = result[3 * number : 3 * number + 3]
        flagged, positive = flags[week == number], marks[week == number]
        assert rows["rows"].to_list() == [len(flagged)] * 3
        assert rows["flag_rate"].to_numpy() == pytest.approx(flagged.mean(axis=0))
        precision = (flagged & positive).sum(axis=0) / flagged.sum(axis=0)
        recall = (flagged & positive).sum(axis=0) / positive.sum(axis=0)
        assert rows["estimated_precision"].to_numpy() == pytest.approx(precision, abs=0.035)
        assert rows["estimated_recall"].to_numpy() == pytest.approx(recall, abs=0.035)
        if number < 3:
            assert rows["precision"].to_numpy() == pytest.approx(precision)
            assert rows["alert"].is_null().all()
    assert rows["precision"].is_null().all() and "flag_rate rose" in rows["alert"][2]


def test_monitor_takes_segments_hard_predictions_and_a_gate(cli):
    table, _, p, _ = weeks()
    table = table.with_columns(guess=pl.Series(np.array(CLASSES)[p.argmax(axis=1)]))
    options = {"classes": CLASSES, "time": "day", "every": "1w", "reference": "day < '2025-01-20'"}
    scored = cl.monitor(table, by="g", totals=True, **options).collect()
    hard = cl.monitor(table, by="g", totals=True, predicted="guess", **options).collect()
    same = ["g", "day", "class", "rows", "flag_rate", "precision", "recall", "f1"]
    assert len(scored) == 36
    assert_frame_equal(scored[same], hard[same])
    assert cl.charts.monitor(scored).to_dict()
    table.write_parquet("p.parquet")
    command = "monitor p.parquet --classes all --time day --every 1w --reference \"day < '2025-01-20'\""
    assert cli(f"{command} --require 'alert IS NULL'").code == 1
    assert cli(f"{command} --require 'alert IS NULL' --where \"day < '2025-01-27'\"").code == 0


def test_the_cost_of_a_case_has_the_interval_of_the_total():
    label = [*"abc"] * 100
    rows = pl.DataFrame(
        {"label": label, "guess": ["a" if row % 2 else name for row, name in enumerate(label)]}
    )
    costs = pl.DataFrame({"actual": ["b", "c"], "predicted": "a", "cost": [2, 5]})
    options = {"classes": "all", "predicted": "guess", "cost_matrix": costs, "interval": 0.95}
    result = cl.summary(rows, metrics="cost, cost / rows AS each", **options).collect()
    assert result["each_low", "each_high"].row(0) == pytest.approx(
        (result["cost_low", "cost_high"] / 300).row(0)
    )


def test_a_square_cost_matrix_may_have_a_row_for_each_predicted_class():
    rows = pl.DataFrame({"label": ["a", "b"], "guess": ["b", "b"]})
    costs = pl.DataFrame({"Predicted \\ actual": ["a", "b"], "a": [0, 3], "b": [7, 0]})
    assert (
        cl.summary(rows, classes="all", predicted="guess", cost_matrix=costs, metrics="cost").collect().item()
        == 3
    )


def test_estimates_of_classes_follow_harder_cases_and_need_no_label_column():
    rng = np.random.default_rng(5)
    is_late = np.arange(40_000) >= 20_000
    powers = np.exp(rng.normal(size=(40_000, 10)) * np.where(is_late, 1.5, 3)[:, np.newaxis])
    scores = powers / powers.sum(axis=1, keepdims=True)
    label = (rng.random((40_000, 1)) > scores.cumsum(axis=1)).sum(axis=1)
    rows = pl.DataFrame({"label": label, "score": scores, "day": np.datetime64("2025-01-01") + is_late * 1})
    reference, current = rows[:20_000], rows[20_000:].drop("label")
    result = cl.monitor(current, classes=list(range(10)), time="day", reference=reference).collect()
    assert result["estimated_precision"].mean() == pytest.approx(
        scores[is_late].max(axis=1).mean(), abs=0.025
    )


def test_logits_are_monitored_as_their_probabilities_are():
    rng = np.random.default_rng(1)
    is_late = np.arange(4000) >= 2000
    logits = 0.5 + rng.normal(size=(4000, 3)) * np.where(is_late, 0.25, 1.5)[:, np.newaxis]
    probabilities = special.softmax(logits, axis=1)
    label = (rng.random((4000, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)

    def monitored(scores):
        rows = pl.DataFrame(
            {"label": label, "score": scores, "day": np.datetime64("2025-01-01") + is_late * 1}
        )
        with warnings.catch_warnings(action="ignore"):
            result = cl.monitor(rows, classes=[0, 1, 2], time="day", reference="day < '2025-01-02'").collect()
        return result["psi", "estimated_precision"]

    assert_frame_equal(monitored(logits), monitored(probabilities), abs_tol=0.002)
    with_stray = np.vstack([probabilities[:-1], [1.0001, 0, 0]])
    assert_frame_equal(monitored(with_stray), monitored(probabilities), abs_tol=0.02, rel_tol=0.02)


def test_a_square_cost_matrix_needs_names_for_its_rows(tmp_path):
    rows = pl.DataFrame({"label": range(5), "guess": 0})
    distances = abs(np.arange(5)[:, np.newaxis] - np.arange(5))
    options = {"classes": "all", "predicted": "guess", "metrics": "cost"}
    with pytest.raises(cl.ArgumentError, match="first column names"):
        cl.summary(rows, cost_matrix=pl.DataFrame(distances, [*"01234"]), **options)
    lines = [",0,1,2,3,4", *(",".join(map(str, [name, *row])) for name, row in enumerate(distances))]
    (tmp_path / "costs.csv").write_text("\n".join(lines))
    assert cl.summary(rows, cost_matrix=tmp_path / "costs.csv", **options).collect().item() == 10


def test_a_few_perfect_cases_do_not_prove_a_perfect_model():
    rows = pl.DataFrame(
        {"label": [["a"], ["a", "b"], ["b"]] * 10, "a": [0.9, 0.8, 0.2] * 10, "b": [0.1, 0.7, 0.8] * 10}
    )
    result = cl.summary(
        rows, classes=["a", "b"], metrics="samples_f1", threshold=0.5, interval=0.95
    ).collect()
    assert result["samples_f1_low"].item() == pytest.approx(30 / (30 + 1.96**2), abs=0.03)  # Wilson's.


def test_the_mix_of_predicted_classes_needs_no_labels():
    scores = np.random.default_rng(0).dirichlet([1, 3, 1], 3000)
    result = cl.matrix(pl.DataFrame({"score": scores}), classes=[*"abc"], metrics="flag_rate").collect()
    assert result["flag_rate"].to_list() == pytest.approx(np.bincount(scores.argmax(axis=1)) / 3000)
    assert result["tp"].count() == 0


def test_a_query_has_the_metrics_of_many_labels_at_a_threshold():
    rows = pl.DataFrame({"label": [["a"], ["a", "b"]], "a": [0.9, 0.8], "b": [0.1, 0.4]})
    query = "SELECT samples_f1 FROM summary"
    values = [
        cl.sql(rows, query, classes=["a", "b"], metrics="samples_f1", threshold=cut).collect().item()
        for cut in (0.3, 0.5)
    ]
    assert values == pytest.approx([1, (1 + 2 / 3) / 2])


@pytest.mark.parametrize(("lines", "message"), [("", "has no costs"), ("a,b,1\nb,a,about 2\n", '"about 2"')])
def test_a_cost_file_says_what_is_wrong_with_it(tmp_path, lines, message):
    (tmp_path / "costs.csv").write_text("actual,predicted,cost\n" + lines)
    rows = pl.DataFrame({"label": ["a", "b"], "guess": ["b", "b"]})
    with pytest.raises(cl.ArgumentError, match=message):
        cl.summary(rows, classes="all", predicted="guess", cost_matrix=tmp_path / "costs.csv")
