"""Every example in the README and the docs runs."""

import json
import re
import runpy
import shutil
from pathlib import Path

import polars as pl
import pytest
from sklearn.metrics import precision_recall_curve

from cutline.metrics.curve import curve_catalog
from cutline.metrics.threshold import THRESHOLD_METRICS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("[qr]*/README.md")]


def examples(page):
    return re.findall(
        r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture(scope="module")
def fraud():
    return runpy.run_path(str(ROOT / "reports/make_fraud.py"))["fraud_table"]()


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run(page, cli, fraud):
    shutil.copytree(ROOT / "reports", "reports")
    shutil.copytree(ROOT / "src/cutline/data", "src/cutline/data")
    shutil.copy(ROOT / "src/cutline/data/breast_cancer.csv", ".")
    for path in ("fraud.parquet", "reports/fraud.parquet"):
        fraud.write_parquet(path)
    namespace = {}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("cutline "):
                done = cli(line.removeprefix("cutline ").partition("  # ")[0])
                assert done.code == line.endswith("# exit 1"), f"{line}\n{done.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(("section", "catalog"), [(1, THRESHOLD_METRICS), (2, curve_catalog({}))])
def test_the_metric_reference_matches_the_catalog(section, catalog):
    text = (ROOT / "docs/metrics.md").read_text(encoding="utf-8").split("\n## ")[section]
    rows = [
        [cell.strip() for cell in line.split("|")] for line in text.splitlines() if line.startswith("| `")
    ]
    assert [(row[1], row[2], row[4], row[5]) for row in rows] == [
        (f"`{m.name}`", ", ".join(f"`{a}`" for a in m.aliases), "{:g} to {:g}".format(*m.range), m.best or "")
        for m in catalog
    ]


def test_the_notebook_runs_from_training_to_the_best_threshold():
    found = {}
    for cell in json.loads((ROOT / "reports/training.ipynb").read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), cell["id"], "exec"), found)
    for name, chosen in found["choice"]["model", "precision"].rows():
        precision, recall, _ = precision_recall_curve(found["y"] == "malignant", found["scores"][name][:, 1])
        assert chosen == pytest.approx(precision[recall >= 0.95].max())
    assert found["outcome"].select(pl.col("tp") + pl.col("fn"))["tp"].to_list() == [53, 53]
