"""Cutline evaluates classifiers over large prediction tables.

The names in `__all__` are the public ones. Each is imported on first use, so that `import cutline` is quick.
There is also `ThresholdClassifier`, which needs scikit-learn and so is left out of `from cutline import *`.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from cutline.errors import ArgumentError, CutlineError, CutlineWarning, DataError
from cutline.forks import watch_forks as _watch_forks

if TYPE_CHECKING:
    from cutline import agg, charts, metrics
    from cutline.agg.aggregations import confusion_counts
    from cutline.agg.frame import confusion_frame
    from cutline.inputs.predictions import Predictions, from_arrays
    from cutline.integrations.classifier import ThresholdClassifier as ThresholdClassifier
    from cutline.integrations.mlflow import log_to_mlflow
    from cutline.integrations.scorer import scorer
    from cutline.reporting.report import Report, report
    from cutline.results.markdown import to_markdown
    from cutline.verbs.backtest import backtest
    from cutline.verbs.check import check
    from cutline.verbs.choose import choose
    from cutline.verbs.compare import compare
    from cutline.verbs.count import count
    from cutline.verbs.explain import explain
    from cutline.verbs.fairness import fairness
    from cutline.verbs.flag import flag, recalibrated
    from cutline.verbs.mistakes import mistakes
    from cutline.verbs.monitor import monitor
    from cutline.verbs.probabilities import calibration, recalibrate
    from cutline.verbs.sample import sample
    from cutline.verbs.slices import slices
    from cutline.verbs.sql import sql
    from cutline.verbs.summary import summary
    from cutline.verbs.sweep import confusion, matrix, sweep

__all__ = [
    "ArgumentError",
    "CutlineError",
    "CutlineWarning",
    "DataError",
    "Predictions",
    "Report",
    "agg",
    "backtest",
    "calibration",
    "charts",
    "check",
    "choose",
    "compare",
    "confusion",
    "confusion_counts",
    "confusion_frame",
    "count",
    "explain",
    "fairness",
    "flag",
    "from_arrays",
    "log_to_mlflow",
    "matrix",
    "metrics",
    "mistakes",
    "monitor",
    "recalibrate",
    "recalibrated",
    "report",
    "sample",
    "scorer",
    "slices",
    "sql",
    "summary",
    "sweep",
    "to_markdown",
]

_watch_forks()

_HOMES = {
    "Predictions": "inputs.predictions",
    "Report": "reporting.report",
    "ThresholdClassifier": "integrations.classifier",
    "calibration": "verbs.probabilities",
    "confusion": "verbs.sweep",
    "confusion_counts": "agg.aggregations",
    "confusion_frame": "agg.frame",
    "from_arrays": "inputs.predictions",
    "log_to_mlflow": "integrations.mlflow",
    "matrix": "verbs.sweep",
    "recalibrate": "verbs.probabilities",
    "recalibrated": "verbs.flag",
    "report": "reporting.report",
    "scorer": "integrations.scorer",
    "to_markdown": "results.markdown",
}

__version__: str

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("cutline")
        if name not in __all__ and name not in _HOMES:
            raise AttributeError(f"module 'cutline' has no attribute {name!r}")
        if name in ("agg", "charts", "metrics"):
            return import_module(f"cutline.{name}")
        return getattr(import_module(f"cutline.{_HOMES.get(name, f'verbs.{name}')}"), name)


def __dir__() -> list[str]:
    # `help` imports every name here, and must neither need scikit-learn nor load it.
    return [*__all__, "ThresholdClassifier"] if sys.modules.get("sklearn") else __all__
