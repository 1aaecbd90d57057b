"""The last section: what was read, and the command that makes the page again."""

import os
import shlex
from collections.abc import Mapping
from importlib.metadata import version
from numbers import Real
from pathlib import Path
from typing import Any

import polars as pl
from markupsafe import Markup, escape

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
_REDACTED = "(left out)"
_PATH_OPTIONS = ("source", "labels", "reference", "threshold", "recalibration", "cost_matrix")
# The flags that take no value.
_SWITCHES = ("totals", "top_class", "one_hot", "fairness", "review", "redact")


def provenance(report: ReportData, page: PageBuilder, call: Mapping[str, Any]) -> Markup:
    command = _command(call)
    predictions = report.plan.predictions
    choice_plan = report.plan.choice_plan
    dropped = [f"{plural(rows, 'row')} with {fault}" for fault, rows in report.reading.left_out.items()]
    observer = predictions.observer
    tests = {
        metric: test
        for table in report.comparisons.values()
        for metric, test in table["metric", "test"].rows()
    }
    is_redacted = report.plan.options["redact"]
    return page.render(
        "sections/provenance.html",
        is_redacted=is_redacted,
        source=None if is_redacted else predictions.table.name,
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


def private_texts(call: Mapping[str, Any], *, is_redacted: bool) -> dict[str, str]:
    """What stands in for the folders of this machine and, if redacted, for files' names and filters."""

    def given(name: str) -> list[str]:
        return [] if call.get(name) is None else _arguments(call[name], name)

    replacements = {}
    for name in _PATH_OPTIONS:
        for text in given(name):
            path = Path(text)
            exists = os.access(text, os.F_OK)  # `Path.exists` raises an error for SQL too long to be a name.
            if is_redacted and (path.is_absolute() or exists or "://" in text or "*" in text):
                replacements[text] = _REDACTED
            elif text.startswith(("file://", "..")):
                replacements[text] = path.relative_to(_folder_of(path)).as_posix()
            elif path.is_absolute():
                folder = Path.cwd() if path.is_relative_to(Path.cwd()) else _folder_of(path)
                if folder != Path(folder.anchor):
                    replacements[f"{folder}{os.sep}"] = ""
    if is_redacted:
        for name in ("where", "holdout", "reference"):
            replacements |= dict.fromkeys(given(name), _REDACTED)
    # A bare name gives nothing away, and could be any word of the page.
    return {text: stand_in for text, stand_in in replacements.items() if not text.isidentifier()}


def discreetly(content: Markup, private: Mapping[str, str]) -> Markup:
    """A section without the `private_texts`. Messages quote those too, so they leave the finished text."""
    for text in sorted(private, key=len, reverse=True):
        content = content.replace(escape(text), private[text])
    return content


def _folder_of(path: Path) -> Path:
    """That which holds the file, or the first part of a glob."""
    return next(folder for folder in path.parents if not set(str(folder)) & set("*?["))


def call_of(predictions: Input, options: Mapping[str, Any]) -> dict[str, Any]:
    """The `source`, and the options that would make the page again."""
    source = predictions.source if isinstance(predictions, Predictions) else predictions
    return {"source": source, **_options_to_repeat(predictions, options)}


def _command(call: Mapping[str, Any]) -> list[str]:
    """The command line that equals a call, in parts that each stay on one line: a flag with its value.

    Each option is named like its flag.
    """
    options = dict(call)
    words = ["cutline", "report"]
    for text in _arguments(options.pop("source"), "source"):
        looks_like_flag = text.startswith("-") and text != "-"
        words.append(f"./{text}" if looks_like_flag else text)

    parts = [shlex.join(words)]
    for name, value in options.items():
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
