"""What was read, and the command that makes the page again."""

import os
import re
import shlex
from collections.abc import Mapping
from importlib.metadata import version
from numbers import Real
from typing import Any

import polars as pl

from cutline.errors import listing, plural
from cutline.inputs.classes.columns import PLACE
from cutline.inputs.opening import Input
from cutline.inputs.options import TableOptions
from cutline.inputs.predictions import Predictions, options_with
from cutline.options import options_in
from cutline.policies.grids import SIGNS
from cutline.reporting.assets import asset
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.markup import Content, facts, tag
from cutline.reporting.sections.terms import prices_text
from cutline.sources.files.urls import shown

_IN_MEMORY = "<from Python>"


def provenance(found: ReportData, command: str) -> Content:
    binding, reading = found.plan.predictions, found.reading
    models = len(found.leaderboard.names)
    scores = listing("the classes' columns" if role.name == PLACE else role.name for role in binding.scores)
    holdout = found.plan.chooser and found.plan.chooser.holdout
    said = found.plan.predictions.observer.said
    dropped = [f"{plural(rows, 'row')} with {why}" for why, rows in reading.left_out.items()]
    listed = {
        "Source": binding.table.name,
        "Rows": f"{reading.rows:,}" + ", counting a case once for each model that scored it" * (models > 1),
        "Filter": binding.where and binding.where.name,
        "Held out": holdout and f"The rows counted here are those where {holdout.name}",
        "Left out": "; ".join([*dropped, *found.omissions]) or "None",
        **_labels(found),
        "Rule": f"Classes as predicted in {scores}"
        if binding.hard
        else f"Predict the class with the top score in {scores}"
        if found.leaderboard.policy.is_top_class
        else f"Answer when the top score in {scores} {SIGNS[binding.rule]} threshold"
        if binding.is_top_class
        else f"Flag when {scores} {SIGNS[binding.rule]} threshold",
        "Weights": binding.weight and binding.weight.name,
        "Prevalence": (share := binding.true_prevalence)
        and f"Negatives are weighted so that it is {share:g}",
        "Scores": binding.scale and "Recalibrated. Thresholds are on the new scale",
        "Units": binding.unit and f"Intervals and tests respect the clusters of {binding.unit.name}",
        "Costs": prices_text(binding),
        "Notes": " ".join(message for message, kind in said.items() if kind == "note"),
        "Made by": f"Cutline {version('cutline')}",
    }
    unwritten = (
        f"What is marked {_IN_MEMORY} was a frame or a Polars expression. Give a file or SQL in its place."
    )
    return [
        facts({name: text for name, text in listed.items() if text}),
        tag("h3", "To make this page again"),
        tag(
            "pre",
            tag("code", ([tag("span", part), " "] for part in re.split(" (?=-[-o])", command)), id="command"),
        ),
        tag("p.note", unwritten) if _IN_MEMORY in command else None,
        tag(
            "details",
            tag("summary", "Licences of Vega and the other code in this page that draws its charts"),
            tag("pre", asset("vega-licences.txt")),
        ),
    ]


def _labels(found: ReportData) -> dict[str, str]:
    reading, many, name = found.reading, found.plan.predictions.many, found.plan.predictions.label.name
    if many is None:
        return {"Positive class": f"“{reading.positive}” in {name}, against “{reading.negative}”"}
    if many.top_class:
        return {"Positive class": f"The top class is right, by {name}"}
    return {"Classes": f"{listing(many.known.names, 100)}, in {name}"}


def command_of(predictions: Input, options: Mapping[str, Any]) -> str:
    """The options are the flags' namesakes, so the command follows from the call."""
    source: Any = predictions.source if isinstance(predictions, Predictions) else predictions
    usual = options_in(TableOptions)
    given = {
        name: value
        for name, value in options_with(predictions, options).items()
        if name in options or not (isinstance(value, str) and value == usual[name].default)
    }
    given.pop("storage_options", None)  # A page is sent around, and these hold keys.
    if not isinstance(given.get("cluster"), str):
        given.pop("cluster", None)
    words = ["cutline", "report"]
    words += [
        f"./{text}" if text.startswith("-") and text != "-" else text for text in _texts(source, "source")
    ]
    for name, value in given.items():
        flag = "--" + name.replace("_", "-")
        if name in ("totals", "top_class", "fairness", "review"):
            words += [flag] * bool(value)
        elif value is not None:
            words += [word for text in _texts(value, name) for word in (flag, text)]
    return shlex.join([*words, "-o", "report.html"])


def _texts(value: Any, name: str) -> list[str]:
    """An option's value as it is typed: one text for each time that its flag is given."""
    if isinstance(value, Mapping) and name in ("threshold", "bands", "tolerance"):
        return [f"{key}={_texts(item, 'thresholds')[0]}" for key, item in value.items()]
    if isinstance(value, str | Real | os.PathLike) or name == "positive":
        return [
            shown(str(value))
            if name in ("source", "labels") or (name == "reference" and "://" in str(value))
            else str(value)
        ]
    if isinstance(value, pl.Expr) and value.meta.is_column():
        return [value.meta.output_name()]
    if name == "thresholds" or (name == "classes" and not any("," in str(item) for item in value)):
        return [",".join(map(str, value))]
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item, name)]
    return [_IN_MEMORY]
