"""`cutline report`."""

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.output import Output
from cutline.cli.session import Session
from cutline.errors import ArgumentError


@command_for(cl.report, without=["format"])
def report(session: Session) -> int:
    if session.path is None or session.path.suffix.lower() not in (".html", ".htm"):
        raise ArgumentError("A report is an HTML page. Name its file, as in -o report.html.")
    page = session.result = cl.report(session.predictions, **session.own_flags)
    page.save(session.path)
    session.terminal.clear()
    terminal = Output("table", None)
    terminal.write_blocks(map(terminal.sentence, [*page.decision.split("\n"), f"Wrote {session.path}."]))
    return int(not page.passed)
