"""The report gets its figures from the verbs, and so cannot disagree with them."""

import ast
from pathlib import Path

import cutline as cl

REPORTING = Path(cl.__file__).parent / "reporting"


def imported_names(path):
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def test_the_report_imports_neither_the_engine_nor_the_evaluation():
    imports = [(path.name, name) for path in REPORTING.rglob("*.py") for name in imported_names(path)]
    assert any(name.startswith("cutline.verbs.") for _, name in imports)
    forbidden = ("cutline.engine", "cutline.evaluation")
    assert [(module, name) for module, name in imports if name.startswith(forbidden)] == []
