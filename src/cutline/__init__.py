"""Cutline evaluates binary classifiers over large prediction tables.

The names in `__all__` are the public ones. Each is imported on first use, so that `import cutline` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from cutline.errors import ArgumentError, CutlineError, CutlineWarning, DataError

if TYPE_CHECKING:
    from cutline import charts, metrics
    from cutline.analysis.calibration import calibration
    from cutline.analysis.check import check
    from cutline.analysis.choose import choose
    from cutline.analysis.compare import compare
    from cutline.analysis.count import count
    from cutline.analysis.fairness import fairness
    from cutline.analysis.flagging import flag
    from cutline.analysis.matrix import matrix
    from cutline.analysis.slices import slices
    from cutline.analysis.sql import sql
    from cutline.analysis.summary import summary
    from cutline.analysis.sweep import sweep
    from cutline.counting.cells import confusion_counts
    from cutline.inputs.predictions import Predictions
    from cutline.reporting.page import report

__all__ = [
    "ArgumentError",
    "CutlineError",
    "CutlineWarning",
    "DataError",
    "Predictions",
    "calibration",
    "charts",
    "check",
    "choose",
    "compare",
    "confusion_counts",
    "count",
    "fairness",
    "flag",
    "matrix",
    "metrics",
    "report",
    "slices",
    "sql",
    "summary",
    "sweep",
]

_MODULES = ("charts", "metrics")
_HOMES = {
    "Predictions": "inputs.predictions",
    "confusion_counts": "counting.cells",
    "flag": "analysis.flagging",
    "report": "reporting.page",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'cutline' has no attribute {name!r}")
    if name in _MODULES:
        return import_module(f"cutline.{name}")
    return getattr(import_module(f"cutline.{_HOMES.get(name, f'analysis.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
