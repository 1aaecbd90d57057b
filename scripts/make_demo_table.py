"""Writes the table behind `cutline demo`, from scikit-learn's copy of the Wisconsin breast cancer data.

Each score is out of fold: it comes from a model that was fitted without that case.
"""

from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

MODELS = {
    "logistic_regression": make_pipeline(StandardScaler(), LogisticRegression()),
    "naive_bayes": GaussianNB(),
    "random_forest": RandomForestClassifier(300, random_state=1),
}

data = load_breast_cancer()
diagnosis = data.target_names[data.target]
radius = data.data[:, list(data.feature_names).index("mean radius")]
size = np.array(["small", "medium", "large"])[np.digitize(radius, np.quantile(radius, [1 / 3, 2 / 3]))]
cases = pl.DataFrame({"case": range(1, len(size) + 1), "nucleus_size": size, "diagnosis": diagnosis})
folds = StratifiedKFold(10, shuffle=True, random_state=1)


def scored(name, model):
    scores = cross_val_predict(model, data.data, diagnosis == "malignant", cv=folds, method="predict_proba")
    return cases.with_columns(model=pl.lit(name), score=np.array([float(f"{p:.9g}") for p in scores[:, 1]]))


table = pl.concat(scored(name, model) for name, model in MODELS.items())
table.write_csv(Path(__file__).parents[1] / "src/cutline/data/breast_cancer.csv")
