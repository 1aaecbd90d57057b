"""`cutline summary`."""

import cutline as cl
from cutline.cli.options import INTERVAL, METRICS, SEGMENTS, TOTALS, flag
from cutline.cli.session import Session, verb

MEASURE_SETTINGS = (
    flag("--max-fpr", "RATE", "Where partial_auc stops. [default: 0.1]", type=float),
    flag("--bins", "N", "The number of even bins for ece. [default: 10]", type=int),
)


@verb(METRICS, INTERVAL, *MEASURE_SETTINGS, *SEGMENTS, TOTALS)
def summary(session: Session) -> None:
    """ROC AUC, average precision and other exact measures."""
    session.output.write(session.collect(cl.summary), session.job.names)
