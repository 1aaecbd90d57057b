"""Many classes. Every tool starts from the same Parquet file, and its time includes reading it."""

from functools import partial

import numpy as np
import polars as pl
from harness import main
from table import DATA


def table(rows=2_000_000, classes=10, *, listed=False, dtype="float32"):
    """A label, and a softmax with a column for each class or one list of them."""
    path = DATA / f"classes-{rows}-{classes}-{dtype}{'-list' * listed}.parquet"
    if not path.exists():
        rng = np.random.default_rng(0)
        label, scores = rng.integers(0, classes, rows), rng.standard_normal((rows, classes), dtype)
        scores[np.arange(rows), label] += 3
        np.exp(scores, out=scores)
        scores /= scores.sum(axis=1, keepdims=True)
        columns = (
            {"score": pl.Series(scores).arr.to_list()}
            if listed
            else dict(zip(names(classes), scores.T, strict=True))
        )
        DATA.mkdir(parents=True, exist_ok=True)
        pl.DataFrame({"label": label, **columns}).write_parquet(path)
    return path


def names(classes):
    return [f"p{k}" for k in range(classes)]


def cutline(verb, data, **options):
    import cutline as cl

    run, path = getattr(cl, verb), table(**data)
    given = {
        "classes": range(data.get("classes", 10)),
        "score": "score" if data.get("listed") else "p{class}",
    }
    return lambda: run(path, **given, **options).collect()


def scikit_learn(name, *, read=True):
    from sklearn.metrics import classification_report, roc_auc_score

    def arrays():
        rows = pl.read_parquet(table())
        return rows["label"].to_numpy(), rows[names(10)].to_numpy()

    def run(label, scores):
        if name == "report":
            return classification_report(label, scores.argmax(axis=1), output_dict=True)
        return roc_auc_score(label, scores, multi_class="ovr")

    return (lambda: run(*arrays())) if read else partial(run, *arrays())


def against(name, verb, **options):
    return {
        "Cutline": partial(cutline, verb, {}, **options),
        "scikit-learn": partial(scikit_learn, name),
        "scikit-learn, already in memory": partial(scikit_learn, name, read=False),
    }


THOUSAND = {"rows": 50_000, "classes": 1000}
FORMS = {"columns": THOUSAND, "a list": THOUSAND | {"listed": True}}
FORMS |= {f"{name} of Float64": data | {"dtype": "float64"} for name, data in FORMS.items()}
JOBS = {
    "matrix, 2M × 10": against("report", "matrix"),
    "macro AUC, 2M × 10": against("auc", "summary", metrics="macro_roc_auc"),
    "sweep of 101 thresholds, 10 classes": {
        f"{rows // 10**6}M rows": partial(cutline, "sweep", {"rows": rows}, thresholds="0:1:0.01")
        for rows in (2_000_000, 20_000_000)
    },
    **{
        f"{verb}, 50,000 × 1,000": {name: partial(cutline, verb, data) for name, data in FORMS.items()}
        for verb in ("matrix", "summary", "sweep")
    },
}

if __name__ == "__main__":
    main(JOBS)
