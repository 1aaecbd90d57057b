import ast
import dataclasses
import graphlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import cutline as cl
from cutline.cli.commands import COMMANDS
from cutline.cli.main import cutline
from cutline.verbs.sweep import plan_matrix

SOURCE = Path(cl.__file__).parent
LAYERS = [
    "expressions",
    "metrics",
    "sources",
    "policies",
    "stored",
    "warehouse",
    "agg",
    "inputs",
    "engine",
    "stats",
    "evaluation",
    "gate",
    "verbs",
    "results",
    "charts",
    "reporting",
    "integrations",
    "cli",
]
MODULES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}
VERBS = [
    "calibration",
    "check",
    "choose",
    "compare",
    "confusion",
    "count",
    "fairness",
    "matrix",
    "monitor",
    "report",
    "slices",
    "sql",
    "summary",
    "sweep",
]


def imported_by(source):
    """Cutline's modules that the code names, in any form of import and at any depth."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            named = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in named}
    return {name for name in found if name.partition(".")[0] == "cutline"}


def layer(module):
    """The modules at the top, such as errors, lie below all layers. The public names lie above the verbs."""
    name = ([*module.split("."), "cli"])[1]
    return LAYERS.index(name) if name in LAYERS else len(LAYERS) if name == "__main__" else -1


@pytest.mark.parametrize(
    "line",
    [
        "import cutline.verbs.sweep",
        "from cutline import verbs",
        "def f():\n from cutline.verbs.sweep import sweep",
    ],
)
def test_every_form_of_import_is_seen(line):
    assert list(map(layer, imported_by(line))) == [LAYERS.index("verbs")]


def test_imports_run_one_way():
    graph = {
        name: imported_by(path.read_text(encoding="utf-8"))
        for name, path in MODULES.items()
        if name != "cutline"
    }
    assert {path.name for path in SOURCE.iterdir() if (path / "__init__.py").exists()} == set(LAYERS)
    assert [
        (name, other) for name, others in graph.items() for other in others if layer(other) > layer(name)
    ] == []
    graphlib.TopologicalSorter(graph).prepare()  # Raises if modules import each other.


def test_what_shows_results_calls_verbs_and_never_goes_behind_them():
    behind = {LAYERS.index("engine"), LAYERS.index("evaluation")}
    imports = [
        (name, other)
        for name, path in MODULES.items()
        if name != "cutline" and layer(name) > LAYERS.index("verbs")
        for other in imported_by(path.read_text(encoding="utf-8"))
    ]
    assert any(layer(other) == LAYERS.index("verbs") for _, other in imports)
    assert [(name, other) for name, other in imports if layer(other) in behind] == []


@pytest.mark.parametrize("verb", VERBS)
def test_a_verbs_signature_and_help_show_the_options_that_are_its_flags(verb):
    flags = {parameter.name for parameter in cutline.get_command(None, verb).params}
    flags -= {"source", "format", "output", "config", "list", "emit_sql", "table", "mlflow"}
    keywords = set(inspect.signature(getattr(cl, verb)).parameters) - {"predictions"}
    assert keywords >= {"by", "label", "score"}
    assert flags == keywords
    assert all(f"\n    {name}: " in getattr(cl, verb).__doc__ for name in keywords)


def test_the_command_lines_plan_of_a_matrix_has_the_verbs_own_defaults():
    planned = inspect.signature(plan_matrix).parameters
    declared = inspect.signature(inspect.unwrap(cl.matrix)).parameters
    assert {name: p.default for name, p in planned.items()} == {
        name: p.default for name, p in declared.items()
    }


def test_predictions_has_its_options_as_fields():
    rows = pl.DataFrame({"y": [1, 0], "score": [0.9, 0.1], "w": [2, 3]})
    weighted = dataclasses.replace(cl.Predictions(rows, label="y"), weight="w")
    assert (weighted.label, inspect.signature(cl.Predictions).parameters["label"].default) == ("y", "label")
    assert cl.matrix(weighted).collect()["tp", "tn"].row(0) == (2, 3)


def test_a_type_checker_knows_the_public_names_and_their_options(monkeypatch):
    api = pytest.importorskip("mypy.api", reason="mypy comes with the extra lint")
    program = """import cutline as cl
        page: cl.Report = cl.report(cl.Predictions("x", label="y"), by="a", max_fpr=0.2)
        cl.sweep("x", score="p").with_columns(cl.metrics.mcc())
        cl.swep("x")
        cl.sweep("x", scor="p")
        cl.Predictions("x", lable="y")"""
    # The libraries' own types take most of the time, and bear on none of these lines.
    monkeypatch.setenv("MYPYPATH", str(SOURCE.parent))
    settings = ["--follow-imports=silent", "--no-site-packages", "--ignore-missing-imports"]
    out = api.run(["-c", inspect.cleandoc(program), "--config-file=", *settings])[0]
    assert re.findall(r"<string>:(\d+): error", out) == ["4", "5", "6"]


def test_importing_cutline_and_a_plain_sweep_load_nothing_heavy():
    program = """import sys, cutline as cl
        assert "polars" not in sys.modules
        import polars as pl
        cl.sweep(pl.DataFrame({"label": [1, 0], "score": [0.9, 0.1]}), metrics="recall,f2").collect()
        print(*{"sqlglot", "altair", "scipy", "pandas"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", inspect.cleandoc(program)], text=True).strip() == ""


def test_the_list_of_commands_is_complete_and_loads_no_verb():
    program = """import sys
        from cutline.cli.main import run
        assert run(["--help"]) == 0
        assert not {"polars", "numpy", "pyarrow", "rich"} & sys.modules.keys()"""
    shown = subprocess.check_output([sys.executable, "-c", inspect.cleandoc(program)], text=True)
    listed = re.findall(r"^  (\w+)  +\w.*\.$", shown, re.MULTILINE)
    assert sorted(listed) == sorted([*COMMANDS, "demo"])


def test_the_demo_shows_the_trade_off_and_writes_the_report(cli):
    done = cli("demo")
    text = " ".join(done.out.split())
    assert (done.code, done.err) == (0, "")
    assert "3 models scored 569 breast tumours, of which 212 are malignant" in text
    assert "predicted malignant" in text
    assert "a miss is 10 times as bad as a false alarm" in text
    assert max(map(len, done.out.splitlines())) <= 80
    assert "logistic_regression" in Path("cutline-demo.html").read_text(encoding="utf-8")
