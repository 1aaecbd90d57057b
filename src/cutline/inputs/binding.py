"""Binding: the options of `Predictions` checked against one table, each column bound to its role."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import polars as pl

from cutline.columns import CELLS, MARKER
from cutline.errors import ArgumentError, listing
from cutline.expressions import Column, as_list
from cutline.inputs.absent_labels import bind_label
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.classes.advice import advising_on_classes
from cutline.inputs.classes.binding import bind_classes, stored_classes
from cutline.inputs.options import TableOptions
from cutline.inputs.roles import bind_condition, bind_role, parse_role
from cutline.observer import current_observer
from cutline.options import options_in
from cutline.policies.recalibration import read_recalibration
from cutline.sources.classes import Classes, canonical
from cutline.sources.labels import late_columns
from cutline.sources.parts import Kind, Role, Table, find_column
from cutline.stored.format import Description, describe


def bind_table(table: Table, given: Mapping[str, Any]) -> BoundPredictions:
    """Check the options against the table."""
    binding, saved = _bind(table, given), given["recalibration"]
    prevalence, price = (_number(given, name) for name in ("prevalence", "cost_review"))
    if prevalence is not None and not 0 < prevalence < 1:
        raise ArgumentError(f"--prevalence is a share between 0 and 1, such as 0.002, not {prevalence:g}.")
    if prevalence is not None and binding.many:
        raise ArgumentError("--prevalence is for two classes. For many, give each row its --weight.")
    if saved is not None and binding.many and not binding.many.top_class:
        raise ArgumentError(f"--recalibration is for one score. {binding.many.to_one_score}")
    recalibration = None if saved is None else read_recalibration(saved)
    if (stored := binding.stored) is not None:
        price = stored.review_price if price is None else price
        if recalibration is not None and stored.recalibration is not None:
            if recalibration.fingerprint != stored.recalibration:
                raise ArgumentError(
                    f"{table.name} was counted with another --recalibration. Changing that needs the rows."
                )
            recalibration = None  # It is in the counts already.
    scale = None if recalibration is None else recalibration.fingerprint
    return replace(
        binding,
        review_price=price,
        prevalence=prevalence,
        recalibration=recalibration,
        scale=scale if stored is None else stored.recalibration,
    )


def _number(given: Mapping[str, Any], name: str) -> float | None:
    if (asked := given[name]) is None or (isinstance(asked, Real) and math.isfinite(asked)):
        return None if asked is None else float(asked)
    raise ArgumentError(f"--{name.replace('_', '-')} is a finite number, not {asked!r}.")


def _bind(table: Table, given: Mapping[str, Any]) -> BoundPredictions:
    def optional(name: str, kind: Kind) -> Role | None:
        asked = given[name]
        return None if asked is None else bind_role(table, asked, "--" + name.replace("_", "-"), kind)

    for name, option in options_in(TableOptions).items():
        if option.choices and given[name] not in (None, *option.choices):
            raise ArgumentError(f'--{name} is {" or ".join(option.choices)}, not "{given[name]}".')
    if given["positive"] is not None and canonical(given["positive"]) is None:
        raise ArgumentError("--positive is empty. Give the label value of the positive class.")
    if table.has(MARKER):
        return _bind_stored(table, given, describe(table))
    where, many = bind_condition(table, given["where"], "--where"), None
    if given["classes"] is not None:
        many, label, scores = bind_classes(table, given, where)
    elif given["top_class"]:
        raise ArgumentError("--top-class needs --classes, such as --classes all.")
    else:
        with advising_on_classes(table, given):
            label = bind_label(table, given["label"])
            scores = _bind_scores(table, given)
    names = [role.name for role in scores]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ArgumentError(f'Two models are named "{twice[0]}". Give each once, or rename one with AS.')
    for role in scores:
        if late := [name for name in role.needs() if find_column(late_columns(table), name)]:
            own = listing(name for name in table.parts[0].schema if name not in late_columns(table))
            raise ArgumentError(
                f'{role.option} names "{late[0]}", which is the label in --labels. Name a column of the '
                f"predictions: {own}."
            )
        if role.source == label.source:
            current_observer().warn(
                f'"{role.name}" is both --label and {role.option}, so it cannot be wrong.'
            )
    # A class that is named "model" has its scores in that column.
    is_class = many is not None and given["model"] is None and _reads_model(label, *scores)
    prices = {cell: _price(table, given[f"cost_{cell}"], cell) for cell in CELLS}
    costs = {cell: optional(f"cost_{cell}", "number") for cell in CELLS if prices[cell] is None}
    return BoundPredictions(
        table=table,
        label=label,
        two_classes=Classes(given["positive"]),
        scores=scores,
        model_column=None if is_class else _bind_model(table, given["model"], wide=len(scores) > 1),
        weight=optional("weight", "number"),
        id=optional("id", "key"),
        unit=optional("unit", "key"),
        where=where,
        many=many,
        rule=given["rule"] or "gt",
        missing=given["missing"] or "error",
        prices={cell: price for cell, price in prices.items() if price is not None},
        costs={cell: role for cell, role in costs.items() if role is not None},
    )


def _bind_scores(table: Table, given: Mapping[str, Any]) -> tuple[Role, ...]:
    scores, predicted = as_list(given["score"]), as_list(given["predicted"])
    if scores and predicted:
        raise ArgumentError("Give --score or --predicted, not both.")
    roles = [bind_role(table, asked, "--predicted", "class") for asked in predicted]
    return tuple(roles or [bind_role(table, asked, "--score", "number") for asked in scores or ["score"]])


def _reads_model(*roles: Role) -> bool:
    return any(name.strip().casefold() == "model" for role in roles for name in role.needs())


def _bind_model(table: Table, asked: Column | None, *, wide: bool) -> Role | None:
    if (isinstance(asked, str) and not asked) or (asked is None and not table.has("model")):
        return None
    role = bind_role(table, "model" if asked is None else asked, "--model", "key")
    if wide:
        raise ArgumentError(
            f'Models are told apart both by several score columns and by the column "{role.name}". '
            f"Add --model '' to ignore it, and --by \"{role.name} AS version\" to keep its rows apart."
        )
    return role


def _price(table: Table, asked: float | Column | None, cell: str) -> float | None:
    """The cost as a number, or None if it is absent or a column."""
    if asked is None or isinstance(asked, pl.Expr) or (isinstance(asked, str) and table.has(asked)):
        return None
    try:
        price = float(asked)
    except ValueError:
        return None
    if not math.isfinite(price):
        raise ArgumentError(f"--cost-{cell} must be finite, not {asked}.")
    return price


def _bind_stored(table: Table, given: Mapping[str, Any], stored: Description) -> BoundPredictions:
    """Stored counts fix the label, score and rule. Options may repeat those, but not change them."""
    prices = {cell: _price(table, given[f"cost_{cell}"], cell) for cell in CELLS}
    for name in ("label", "score", "predicted", "weight", "unit", *(f"cost_{cell}" for cell in CELLS)):
        asked, counted = given[name], stored.columns.get(name, [])
        option, is_price = "--" + name.replace("_", "-"), prices.get(name.removeprefix("cost_")) is not None
        named = [] if is_price else [parse_role(table, item, option, "key").name for item in as_list(asked)]
        if (is_price and counted) or named not in ([], ["label"], counted):
            was = f"with {option} {listing(counted)}" if counted else f"without {option}"
            raise ArgumentError(f"{table.name} was counted {was}. Changing that needs the rows.")
    if given["rule"] not in (None, stored.rule):
        raise ArgumentError(f"{table.name} was counted with --rule {stored.rule}. Another needs the rows.")
    classes = Classes(stored.positive)
    if given["positive"] is not None and Classes(given["positive"]).positive != classes.positive:
        raise ArgumentError(f'{table.name} was counted with --positive "{stored.positive or 1}".')

    def role(name: str, kind: Kind) -> Role:
        named = stored.columns.get(name) or ["those of --prevalence"]  # Only weights can lack a column.
        return Role("SOURCE", listing(named), named[0], kind)

    model = _bind_model(table, given["model"], wide=False)
    binding = BoundPredictions(
        table=table,
        label=role("label", "class"),
        two_classes=classes,
        scores=(role("predicted", "class") if "predicted" in stored.columns else role("score", "number"),),
        model_column=model,
        weight=role("weight", "number") if stored.is_weighted else None,
        id=None,
        unit=None,
        where=bind_condition(table, given["where"], "--where"),
        rule=stored.rule,
        missing=given["missing"] or stored.missing,
        prices=stored.prices | {cell: price for cell, price in prices.items() if price is not None},
        costs={cell: role(f"cost_{cell}", "number") for cell in CELLS if f"cost_{cell}" in stored.columns},
        many=stored_classes(table, given, stored),
        stored=stored,
        shares_cases=given["id"] is not None,
    )
    for bound in filter(None, (binding.model_column, binding.where)):
        binding.check_stored(bound)
    return binding
