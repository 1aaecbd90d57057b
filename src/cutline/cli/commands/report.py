"""`cutline report`."""

import cutline as cl
from cutline.cli.options import SEGMENTS, THRESHOLD, TOTALS, flag
from cutline.cli.output import Output
from cutline.cli.session import Session, verb
from cutline.errors import ArgumentError


@verb(
    THRESHOLD,
    flag("--maximize", "METRIC", "Choose each model's threshold to make this as large as it gets."),
    flag("--minimize", "METRIC", "The same, to make small. [default: cost, where costs are given]"),
    flag("--require", "SQL", "A condition on that choice. With no goal, it is a check.", multiple=True),
    flag("--holdout", "SQL", "Choose on the other rows, and report on these too."),
    flag("--confidence", "P", "Make the conditions hold on new data with this probability.", type=float),
    flag("--check", "SQL", 'A release check such as "recall_low >= 0.9". Repeat it.', multiple=True),
    flag("--baseline", "MODEL", "Show differences from this model. [default: the one that leads]"),
    flag("--metrics", "A,B", "What to show. Segments are ranked by the first.", multiple=True),
    flag("--thresholds", "SPEC", "The explorer's steps, such as 0:1:0.05 or quantiles:100. [default: auto]"),
    *SEGMENTS,
    TOTALS,
    flag("--over", "COL", "Columns to search for weak slices. [default: --by, if several]", multiple=True),
    flag("--depth", "N", "The most columns that one slice combines. [default: 2]", type=int),
    flag("--alpha", "RATE", "The false discovery rate of that search. [default: 0.05]", type=float),
    flag("--min-rows", "N", "Mark smaller groups as small, and skip their checks.", type=int),
    flag("--interval", "LEVEL", "The level of the intervals. [default: 0.95]", type=float),
    flag("--max-fpr", "RATE", "Where partial_auc stops. [default: 0.1]", type=float),
    flag("--bins", "SPEC", "Calibration bins: a number of even ones, or quantiles:N."),
    flag("--title", "TEXT", "The page's heading."),
    formats=False,
)
def report(session: Session) -> int:
    """One offline page on which a team can decide. Give -o FILE.html."""
    if session.path is None or session.path.suffix.lower() not in (".html", ".htm"):
        raise ArgumentError("A report is an HTML page. Name its file, as in -o report.html.")
    page = cl.report(session.predictions, **session.flags)
    page.save(session.path)
    session.terminal.clear()
    terminal = Output("table", None)
    terminal.write_blocks(map(terminal.sentence, [*page.decision.split("\n"), f"Wrote {session.path}."]))
    return int(not page.passed)
