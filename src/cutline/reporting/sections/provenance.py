"""The last section: what was read, and the command that makes the page again."""

import os
import shlex
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from numbers import Real
from typing import Any

import polars as pl
from markupsafe import Markup

from cutline.errors import plural
from cutline.inputs.class_columns import PLACE
from cutline.inputs.opening import Input
from cutline.inputs.options import TableOptions
from cutline.inputs.predictions import Predictions, options_with
from cutline.options import options_in
from cutline.policies.parsing import Choice
from cutline.reporting.assets import asset
from cutline.reporting.builder import PageBuilder
from cutline.reporting.figures.gather import ReportData
from cutline.sources.roles import Role
from cutline.sources.storage import shown
from cutline.spelling import flag_of
from cutline.wording import methods_text

_IN_MEMORY = "<from Python>"  # In the command, for a value that cannot be typed.
_SWITCHES = ("totals", "top_class", "one_hot", "fairness", "review")  # The flags that take no value.


def provenance(report: ReportData, page: PageBuilder, command: Sequence[str]) -> Markup:
    predictions = report.plan.predictions
    choice_plan = report.plan.choice_plan
    dropped = [f"{plural(rows, 'row')} with {fault}" for fault, rows in report.reading.left_out.items()]
    observer = predictions.observer
    tests = {
        metric: test
        for table in report.comparisons.values()
        for metric, test in table["metric", "test"].rows()
    }
    return page.render(
        "sections/provenance.html",
        source=predictions.table.name,
        row_count=report.reading.rows,
        where=_name(predictions.where),
        holdout=_name(choice_plan.holdout) if choice_plan else None,
        left_out=[*dropped, *report.omissions],
        label=predictions.label.name,
        class_names=predictions.many.known.names if predictions.many else None,
        positive=report.reading.positive,
        negative=report.reading.negative,
        scores=["the classes' columns" if role.name == PLACE else role.name for role in predictions.scores],
        weight=_name(predictions.weight),
        unit=_name(predictions.unit),
        stratum=_name(predictions.stratum),
        is_estimated=predictions.missing == "estimate",
        interval_methods=methods_text(observer.methods, is_guarded=observer.guards_intervals),
        test_methods=methods_text(tests, is_guarded=False) if tests else None,
        notes=[message for message, kind in observer.said.items() if kind == "note"],
        version=version("cutline"),
        command=command,
        placeholder=_IN_MEMORY if any(_IN_MEMORY in part for part in command) else None,
        licences=asset("vega-licences.txt"),
    )


def _name(role: Role | None) -> str | None:
    return None if role is None else role.name


def command_of(predictions: Input, options: Mapping[str, Any]) -> list[str]:
    """The command line that equals a call, in parts that each stay on one line: a flag with its value.

    Each option is named like its flag.
    """
    source = predictions.source if isinstance(predictions, Predictions) else predictions
    words = ["cutline", "report"]
    for text in _arguments(source, "source"):
        looks_like_flag = text.startswith("-") and text != "-"
        words.append(f"./{text}" if looks_like_flag else text)

    parts = [shlex.join(words)]
    for name, value in _options_to_repeat(predictions, options).items():
        flag = flag_of(name)
        if name not in _SWITCHES:
            parts += [shlex.join([flag, text]) for text in _arguments(value, name)]
        elif value:
            parts.append(flag)
    return [*parts, "-o report.html"]


def _options_to_repeat(predictions: Input, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the call, and those of its `Predictions` that differ from the defaults."""
    declared = options_in(TableOptions)
    repeated = {}
    for name, value in options_with(predictions, options).items():
        if value is None:
            continue
        if name == "storage_options":  # A page is sent around, and these hold keys.
            continue
        if name == "cluster" and not isinstance(value, str):
            continue
        if name not in options and isinstance(value, str) and value == declared[name].default:
            continue
        repeated[name] = value
    return repeated


def _arguments(value: Any, name: str) -> list[str]:
    """An option's value as it is typed: one text for each time that its flag is given."""
    if isinstance(value, Mapping) and name in ("threshold", "bands", "tolerance"):
        return [f"{key}={_arguments(numbers, 'thresholds')[0]}" for key, numbers in value.items()]
    if isinstance(value, str | Real | os.PathLike | Choice) or name == "positive":
        text = str(value)
        may_hold_secrets = name in ("source", "labels") or (name == "reference" and "://" in text)
        return [shown(text) if may_hold_secrets else text]
    if isinstance(value, pl.Expr) and value.meta.is_column():
        return [value.meta.output_name()]
    if name == "thresholds" or (name == "classes" and not any("," in str(label) for label in value)):
        return [",".join(map(str, value))]
    if isinstance(value, list | tuple):
        return [text for element in value for text in _arguments(element, name)]
    return [_IN_MEMORY]
