"""Warnings and errors name the cause, and their advice works when it is pasted."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from report_cases import long_table
from sklearn.metrics import roc_auc_score

import cutline as cl

ROWS = long_table({"only": 2}, rows=300).drop("model")
AUC = roc_auc_score(ROWS["label"], ROWS["score"])
LABEL = pl.col("label")
SCORE = pl.col("score")
WORDS = pl.when(LABEL == 1).then(pl.lit("fraud")).otherwise(pl.lit("it's ok"))
THREE = (
    pl.when(LABEL == 1)
    .then(pl.lit("fraud"))
    .when(pl.col("id") % 2 == 0)
    .then(pl.lit("ok"))
    .otherwise(pl.lit("test"))
)
CONFIDENCE = {"score": pl.max_horizontal(SCORE, 1 - SCORE)}


def advised(message, flag):
    """The value that a message gives for a flag."""
    return shlex.split(re.search(rf"""{flag} ("[^"]*"|('[^']*'|"'")+)""", message.split(". ", 1)[-1])[1])[0]


@pytest.mark.parametrize(
    ("columns", "flags", "flag"),
    [
        ({"score": 1 - SCORE}, {}, "--score"),
        ({"score": -(SCORE / (1 - SCORE)).log()}, {}, "--score"),
        ({"p no": 1 - SCORE}, {"--score": "p no"}, "--score"),
        ({**CONFIDENCE, "prediction_label": (SCORE > 0.5).cast(int)}, {}, "--score"),
        (
            {
                **CONFIDENCE,
                "label": WORDS,
                "pred": pl.when(SCORE > 0.5).then(pl.lit("fraud")).otherwise(pl.lit("no")),
            },
            {"--positive": "fraud"},
            "--score",
        ),
        ({"score": pl.concat_list(1 - SCORE, SCORE)}, {}, "--score"),
        ({"score": pl.struct(size=2, values=pl.concat_list(1 - SCORE, SCORE))}, {}, "--score"),
        ({"score": SCORE.cast(pl.String)}, {}, "--score"),
        ({"label": THREE}, {}, "--label"),
    ],
)
def test_following_the_advice_gives_the_right_auc_and_no_more_advice(cli, columns, flags, flag):
    ROWS.with_columns(**columns).write_parquet("p.parquet")

    def run(flags):
        return cli(f"summary p.parquet --metrics roc_auc --format json {shlex.join(sum(flags.items(), ()))}")

    mended = run(flags | {flag: advised(run(flags).err, flag)})
    assert (mended.code, mended.err) == (0, "")
    assert mended.rows[0]["roc_auc"] == pytest.approx(AUC, abs=1e-9)


@pytest.mark.parametrize(
    ("label", "flags"), [("label = 3", ["--predicted"]), ("label", ["--label", "--predicted"])]
)
def test_many_predicted_classes_get_advice_on_predicted(cli, label, flags):
    truth = np.arange(100) % 10
    guess = np.arange(100) // 10
    pl.DataFrame({"label": truth, "pred": guess}).write_parquet("p.parquet")
    given = {"--label": label, "--predicted": "pred"}
    said = cli(f"matrix p.parquet {shlex.join(sum(given.items(), ()))}").err
    given |= {flag: advised(said.partition("against the rest")[2], flag) for flag in flags}
    row = cli(f"matrix p.parquet --format json {shlex.join(sum(given.items(), ()))}").rows[0]
    assert [row[cell] for cell in ("tp", "fp", "fn", "tn")] == [1, 9, 9, 81]


@pytest.mark.parametrize(
    ("change", "line", "flag"),
    [
        ({"rows": pl.col("region")}, "summary p.parquet --by rows", "--by"),
        ({"id": pl.col("id") % 100}, "summary p.parquet --id id", "--unit"),
    ],
)
def test_advice_on_keys_and_ids_ends_the_complaint(cli, change, line, flag):
    ROWS.with_columns(**change).write_parquet("p.parquet")
    value = advised(cli(line).err, flag)
    done = cli(f"{line.removesuffix('--by rows')} {flag} {shlex.quote(value)}")
    assert (done.code, done.err) == (0, "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "2"}, "is a constant"),
        ({"label": "1=0"}, "is a constant"),
        ({"metrics": "pr_auc"}, "is average_precision"),
        ({"metrics": "AUPRC"}, "is average_precision"),
    ],
)
def test_an_error_names_the_true_cause(options, message):
    with pytest.raises(cl.ArgumentError, match=message):
        cl.summary(ROWS, **options)


def test_ece_on_a_coarse_stored_grid_names_the_bins():
    with pytest.raises(cl.ArgumentError, match="10 even bins"):
        cl.summary(cl.count(ROWS, thresholds=[0.5]).collect(), metrics="ece")


@pytest.mark.parametrize("cluster", [False, True])
def test_only_the_model_at_fault_is_named_in_a_large_table(cluster, tmp_path):
    rows = long_table({"sound": 2, "reversed": -1, "useless": 0}, rows=200_000, rate=0.02)
    rows.sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "p.parquet")
    with ThreadPoolExecutor(2) as pool, pytest.warns(cl.CutlineWarning) as said:
        cl.matrix(tmp_path / "p.parquet", id="id", by="region", cluster=pool if cluster else None).collect()
    assert [re.search(r'of "(\w+)" rank', str(warning.message))[1] for warning in said] == ["reversed"]


def test_repeated_ids_are_found_far_apart_and_across_files(tmp_path, monkeypatch):
    monkeypatch.setattr("cutline.engine.reading.wrong_columns._IDS", 50)
    rows = long_table().with_columns(pl.format("case {}", "id").alias("id"))
    rows.write_parquet(tmp_path / "a.parquet")
    cl.sweep(tmp_path, id="id").collect()
    rows.filter(model="new").write_parquet(tmp_path / "b.parquet")
    with pytest.warns(cl.CutlineWarning, match="repeats in some rows of one model"):
        cl.sweep(tmp_path, id="id").collect()


def test_scores_that_a_filter_keeps_above_one_half_bring_no_warning():
    assert (
        cl.summary(ROWS, where="score > 0.5", metrics="rows").collect().item() == (ROWS["score"] > 0.5).sum()
    )


def test_only_the_label_comes_from_the_labels_table():
    submission = ROWS.select("id", target="score")
    solution = ROWS.select("id", target="label")
    options = {"labels": solution, "id": "id", "score": "target", "metrics": "roc_auc"}
    for label in ("target", "target = 1"):
        assert cl.summary(submission, label=label, **options).collect().item() == pytest.approx(AUC)
    with pytest.raises(cl.ArgumentError, match="which is the label in `labels=`"):
        cl.summary(ROWS["id", "score"], label="target", **options)


@pytest.mark.parametrize("verb", [cl.matrix, cl.report, lambda rows: cl.slices(rows, over="region")])
def test_the_default_threshold_on_a_scale_to_100_warns(verb):
    with pytest.warns(cl.CutlineWarning, match="default threshold of 0.5 flags every row"):
        result = verb(ROWS.with_columns(score=1 + 99 * SCORE))
        getattr(result, "collect", list)()


def test_a_choice_is_not_used_on_another_score_or_period_in_silence():
    rows = ROWS.with_columns(rf=SCORE.sqrt(), day=pl.date(2025, 1, 1 + pl.col("id") % 28))
    with pytest.warns(cl.CutlineWarning, match='chosen for the score "score", and is used on "rf"'):
        cl.matrix(rows, score="rf", threshold=cl.choose(rows, maximize="f1"))
    with pytest.raises(cl.ArgumentError, match='Give every="1mo"'):
        cl.matrix(
            rows, time="day", every="1q", threshold=cl.choose(rows, maximize="f1", time="day", every="1mo")
        )


@pytest.mark.parametrize("verb", [lambda *a, **k: cl.choose(*a, **k).collect(), cl.report])
def test_ties_that_leave_much_of_a_budget_unused_warn(verb):
    rows = long_table({"only": 2}).drop("model")
    verb(rows, maximize="recall", require="flagged <= 500")
    coarse = rows.with_columns(pl.when(SCORE > 0.7).then(SCORE).otherwise(0.1).alias("score"))
    above = (rows["score"] > 0.7).sum()
    with pytest.warns(
        cl.CutlineWarning, match=f"up to {above}, because the next {1500 - above:,} rows are tied"
    ):
        verb(coarse, maximize="recall", require="flagged <= 500")
    verb(coarse, maximize="precision", require="flagged <= 500")  # The budget is not what holds it back.
