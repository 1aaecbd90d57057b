import ast
import inspect
from pathlib import Path

import pytest

import cutline as cl
from cutline.cli.main import cutline
from cutline.counting.job import Options

SOURCE = Path(cl.__file__).parent
LAYERS = ["inputs", "counting", "analysis", "charts", "reporting", "cli"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in (SOURCE / layer).rglob("*.py"))
    imported = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    used = {name.split(".")[1] for name in imported if name.startswith("cutline.")}
    assert used.isdisjoint(LAYERS[LAYERS.index(layer) + 1 :])


@pytest.mark.parametrize("verb", sorted(set(cutline.commands) - {"demo"}))
def test_each_command_is_a_function_whose_keywords_are_its_flags(verb):
    flags = {parameter.name for parameter in cutline.commands[verb].params}
    flags -= {"source", "format", "output", "config", "list", "emit_sql", "table"}
    own = set(inspect.signature(getattr(cl, verb)).parameters) - {"predictions", "options"}
    assert own <= flags <= own | set(Options.__annotations__)


def test_the_demo_shows_the_trade_off_and_writes_the_report(cli):
    done = cli("demo")
    text = " ".join(done.out.split())
    assert (done.code, done.err) == (0, "")
    assert "3 models scored 569 breast tumours, of which 212 are malignant" in text
    assert "predicted malignant" in text
    assert "a miss is 10 times as bad as a false alarm" in text
    assert max(map(len, done.out.splitlines())) <= 80
    assert "logistic_regression" in Path("cutline-demo.html").read_text(encoding="utf-8")
