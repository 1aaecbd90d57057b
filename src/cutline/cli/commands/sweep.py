"""`cutline sweep`."""

import cutline as cl
from cutline.cli.options import INTERVAL, METRICS, SEGMENTS, THRESHOLDS, TOTALS
from cutline.cli.session import Session, keys_before, verb


@verb(THRESHOLDS, METRICS, INTERVAL, *SEGMENTS, TOTALS)
def sweep(session: Session) -> None:
    """Counts and metrics at many thresholds."""
    table = session.collect(cl.sweep)
    session.output.write(table, keys_before(table, "threshold"))
