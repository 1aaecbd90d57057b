"""`cutline calibration`."""

import cutline as cl
from cutline.cli.options import INTERVAL, SEGMENTS, TOTALS, flag
from cutline.cli.session import Session, keys_before, verb


@verb(
    flag("--bins", "SPEC", "A number of even bins, or quantiles:N. [default: 10]"),
    INTERVAL,
    *SEGMENTS,
    TOTALS,
)
def calibration(session: Session) -> None:
    """Mean score against observed rate, bin by bin."""
    table = session.collect(cl.calibration)
    session.output.write(table, keys_before(table, "bin"))
