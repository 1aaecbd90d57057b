"""Cutline evaluates binary classifiers over large prediction tables.

The names in `__all__` are the public ones. Each is imported on first use, so that `import cutline` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cutline.errors import ArgumentError, CutlineError, CutlineWarning, DataError

if TYPE_CHECKING:
    from cutline import metrics
    from cutline.analysis.matrix import matrix
    from cutline.analysis.sweep import sweep
    from cutline.counting.cells import confusion_counts
    from cutline.inputs.predictions import Predictions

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


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'cutline' has no attribute {name!r}")
    if name in _MODULES:
        return import_module(f"cutline.{name}")
    return getattr(import_module(f"cutline.{_HOMES.get(name, f'analysis.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
