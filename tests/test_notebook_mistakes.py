"""What people try in a notebook either works, or gets an error that names the way."""

from importlib.metadata import version

import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, TunedThresholdClassifierCV

import cutline as cl

ROWS = pl.DataFrame(
    {"label": [1, 1, 0, 0] * 5, "score": [0.9, 0.4, 0.6, 0.1] * 5, "score_2": [0.9, 0.8, 0.2, 0.1] * 5}
)


def tuned():
    search = TunedThresholdClassifierCV(LogisticRegression(), scoring=cl.scorer("f1"))
    search.fit(ROWS[["score"]].to_numpy(), ROWS["label"].to_numpy())


@pytest.mark.parametrize(
    ("call", "way"),
    [
        (tuned, "cl.ThresholdClassifier"),
        (lambda: cl.scorer(["f1", "mcc"]), "a dict"),
        (lambda: cl.summary(ROWS, folds=KFold()), "each row's fold"),
        (lambda: cl.choose(ROWS, maximize="f1", folds=KFold()), "each row's fold"),
        (lambda: cl.choose(ROWS, costs={"fn": 5}), "cost_fn=5"),
        (lambda: cl.choose(ROWS, cost_fn={"fn": 5}), "cost_fn=5"),
        (lambda: cl.choose(ROWS, fn=5), "cost_fn=5"),
        (lambda: cl.metrics.cost(cost_fn=5), r"cost\(fn=5\)"),
        (lambda: cl.agg.cost(fn=pl.col("amount")), "cl.matrix"),
        (lambda: cl.matrix(ROWS, metrics=[cl.metrics.recall]), r"recall\(\)"),
    ],
)
def test_the_error_names_the_way(call, way):
    with pytest.raises(cl.ArgumentError, match=way):
        call()


def test_a_selector_picks_the_scores():
    result = cl.summary(ROWS, score=pl.selectors.starts_with("score"), metrics="roc_auc").collect()
    assert result.rows() == [("score", 0.75), ("score_2", 1.0)]


def test_predictions_show_their_roles_and_no_secret():
    predictions = cl.Predictions(
        ROWS, score=["score", "score_2"], rule="ge", storage_options={"key": "secret"}
    )
    assert (
        repr(predictions)
        == "Predictions(source='the frame', label='label', score=['score', 'score_2'], rule='ge')"
    )


def test_the_version():
    assert cl.__version__ == version("cutline")
