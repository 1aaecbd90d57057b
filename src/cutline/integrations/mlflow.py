"""`log_to_mlflow`: a result's figures as metrics of a run, and a report as its artifact."""

import time
from contextlib import nullcontext
from types import ModuleType

from cutline.errors import ArgumentError, CutlineError, first_line
from cutline.integrations.mlflow_names import Figure, figures_of, legal_names
from cutline.reporting.report import Report
from cutline.results.columns import Result, collected


def log_to_mlflow(result: Result | Report, *, prefix: str = "") -> str:
    """Log to MLflow's active run, or else to a new one, and give the run's id. It needs the extra `mlflow`.

    Each figure is a metric, named as in `champion/country_DE/recall`. The periods of a trend are its steps.
    A report is the artifact `report.html`, with the metric `passed`.

    Args:
        prefix: Stands before every name, as in `test/roc_auc`. It keeps two results of one run apart.
    """
    mlflow, page = import_mlflow(), None
    if isinstance(result, Report):
        names = legal_names([("passed",), ("report.html",)], prefix)
        figures, page = [Figure(names["passed",], float(result.passed))], names["report.html",]
    else:
        figures = figures_of(collected(result, "log_to_mlflow"), prefix)
    now = int(time.time() * 1000)
    metrics = [
        mlflow.entities.Metric(name, value, now if start is None else max(start, 0), step)
        for name, value, step, start in figures
    ]
    try:
        with nullcontext(active) if (active := mlflow.active_run()) else mlflow.start_run() as run:
            mlflow.MlflowClient().log_batch(run.info.run_id, metrics, synchronous=True)
            if isinstance(result, Report):
                mlflow.MlflowClient().log_text(run.info.run_id, result.html, page)
            return run.info.run_id
    except (mlflow.MlflowException, OSError) as error:
        raise CutlineError(f"Cannot log to MLflow: {first_line(error)}.") from error


def import_mlflow() -> ModuleType:
    try:
        import mlflow
    except ImportError:
        raise ArgumentError("Logging needs MLflow. Install Cutline with the extra mlflow.") from None
    return mlflow
