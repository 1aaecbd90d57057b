"""`cutline monitor`."""

from dataclasses import replace
from typing import Any

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.output import FORMATS
from cutline.cli.session import Session
from cutline.columns import NO_LABEL_COLUMN
from cutline.errors import ArgumentError
from cutline.inputs.absent_labels import AbsentLabelError
from cutline.inputs.opening import Input
from cutline.options import Option
from cutline.results.columns import keys_of
from cutline.results.monitoring import monitor_verdict
from cutline.verbs.monitor import monitor_job
from cutline.verbs.monitor.gate import PeriodGate


@command_for(cl.monitor, format=Option("", "Default: table.", choices=(*FORMATS, "junit")))
def monitor(session: Session) -> int:
    output, require = session.output, session.flags.get("require")
    if output.format == "junit" and not require:
        raise ArgumentError(
            'JUnit has a test for each condition. Give one, such as --require "alert IS NULL".'
        )
    source, flags = _arguments(session)
    table = session.result = cl.monitor(source, **flags).collect()
    session.terminal.clear()
    keys, notes = keys_of(table), session.cut_notes()
    if not output.for_people or output.path:
        session.notes([monitor_verdict(table)])
    if output.format == "junit":
        predictions, _ = monitor_job(source, flags["reference"], flags.get("threshold"), flags)
        cases = PeriodGate.of(predictions, require, table.drop(keys).schema).cases(table, keys)
        output.write_junit(cases, keys, "monitor")
    elif output.format == "table":  # The verdict comes last.
        *shown, verdict = output.result(table, keys)
        output.write_blocks([*shown, *map(output.sentence, notes), verdict])
    else:
        output.write(table, keys)
    return int("passed" in table.columns and not table["passed"].all())


def _arguments(session: Session) -> tuple[Input, dict[str, Any]]:
    try:
        return session.predictions, session.own_flags
    except AbsentLabelError:  # The verb itself looks for that column in the reference.
        _ = replace(session, flags=session.flags | {"label": NO_LABEL_COLUMN}).predictions  # Checks `-o`.
        return session.source, session.flags
