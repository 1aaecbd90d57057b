"""The options of `Predictions` are checked against one table, and each column is bound to its role."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, SupportsFloat

import numpy as np
import polars as pl

from cutline.columns import CELLS, MARKER
from cutline.errors import ArgumentError, listing
from cutline.expressions import Column, as_list, refuse_as_column
from cutline.expressions.terms import Term, placeholder
from cutline.inputs.adopting import adopted
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.class_advice import advising_on_classes
from cutline.inputs.class_binding import bind_classes, stored_classes
from cutline.inputs.cost_matrix import Costs, read_cost_matrix
from cutline.inputs.named_scores import refuse_pick_by_place
from cutline.inputs.options import TableOptions
from cutline.inputs.roles import (
    all_of,
    bind_condition,
    bind_label,
    bind_model,
    bind_role,
    checked_role,
    from_labels,
    parse_role,
    selected_columns,
)
from cutline.observer import current_observer
from cutline.options import options_in
from cutline.policies.grids import is_downward
from cutline.policies.parsing import Choice
from cutline.policies.recalibration import read_recalibration
from cutline.policies.savings import EXPECTED_SAVING
from cutline.sources.classes import Classes, canonical
from cutline.sources.labels import late_columns
from cutline.sources.parts import Table
from cutline.sources.results import Saved
from cutline.sources.roles import Kind, Role, find_column
from cutline.spelling import flag_of, spell, spell_quoted
from cutline.stored import Description
from cutline.stored.merging import describe

_CLASS_OPTIONS = ("label", "score", "predicted", "one_hot", "tag_separator")


def bind_table(table: Table, options: Mapping[str, Any], choice: Choice | None = None) -> BoundPredictions:
    """Check the options against the table, which holds either predictions or stored counts."""
    _check_values(options)
    if choice is not None:
        options = adopted(options, choice, table)
        _check_values(options)
    predictions = _bind_counts(table, options) if table.has(MARKER) else _bind_rows(table, options)
    predictions = replace(predictions, choice=choice)
    review_price = _finite_number(options, "cost_review")
    if review_price is not None:
        predictions = replace(predictions, review_price=review_price)
    prevalence = _finite_number(options, "prevalence")
    if prevalence is not None:
        predictions = _with_prevalence(predictions, prevalence)
    if options["cost_matrix"] is not None:
        predictions = _with_cost_matrix(predictions, options["cost_matrix"])
    if options["ignore_class"] is not None:
        predictions = _with_ignored_classes(predictions, options["ignore_class"])
    if options["recalibration"] is not None:
        predictions = _with_recalibration(predictions, options["recalibration"])
    if options["rank"] is not None:
        predictions = _ranked_by_saving(predictions)
    if options["strata"] is not None:
        predictions = _with_strata(predictions, options["strata"])
    if predictions.missing == "estimate":
        _check_estimate(predictions)
    if is_downward(predictions.rule):
        _check_downward(predictions)
    return predictions


def _check_values(options: Mapping[str, Any]) -> None:
    for name, option in options_in(TableOptions).items():
        if option.choices and options[name] not in (None, *option.choices):
            *others, last = option.choices
            choices = f"{', '.join(others)} or {last}" if others else last
            raise ArgumentError(f'{spell(flag_of(name))} is {choices}, not "{options[name]}".')
    if options["positive"] is not None and canonical(options["positive"]) is None:
        raise ArgumentError(f"{spell('--positive')} is empty. Give the label value of the positive class.")


def _finite_number(options: Mapping[str, Any], name: str) -> float | None:
    value = options[name]
    if value is None:
        return None
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ArgumentError(f"{spell(flag_of(name))} is a finite number, not {value!r}.")
    return float(value)


def _with_prevalence(predictions: BoundPredictions, prevalence: float) -> BoundPredictions:
    option = spell("--prevalence")
    if not 0 < prevalence < 1:
        raise ArgumentError(f"{option} is a share between 0 and 1, such as 0.002, not {prevalence:g}.")
    if predictions.many is not None:
        raise ArgumentError(f"{option} is for two classes. For many, give each row its {spell('--weight')}.")
    return replace(predictions, prevalence=prevalence)


def _with_cost_matrix(predictions: BoundPredictions, costs: Costs) -> BoundPredictions:
    many = predictions.many
    if many is None or many.multilabel:
        raise ArgumentError(
            f"{spell('--cost-matrix')} needs {spell('--classes')}, with one true class for each case. "
            f"Otherwise give {spell('--cost-fp')} and {spell('--cost-fn')}."
        )
    if many.top_class:  # No figure of it has a predicted class, but a recipe's costs are for every verb.
        return predictions
    return replace(predictions, many=replace(many, cost_matrix=read_cost_matrix(costs, many.known)))


def _with_ignored_classes(predictions: BoundPredictions, given: object) -> BoundPredictions:
    option = spell("--ignore-class")
    many = predictions.classes
    if many is None:
        raise ArgumentError(f"{option} needs {spell('--classes')}, without {spell('--top-class')}.")
    names: list[object] = []
    for name in given if isinstance(given, list | tuple | set | np.ndarray) else [given]:
        is_several = isinstance(name, str) and many.known.place(name) < 0
        names += str(name).split(",") if is_several else [name]
    for name in names:
        if many.known.place(name) < 0:
            raise ArgumentError(f'{option} names "{name}", which is none of: {listing(many.known.names)}.')
    ignored = tuple(sorted(set(map(many.known.place, names))))
    if len(ignored) == len(many.known):
        raise ArgumentError(f"{option} leaves no class to average.")
    return replace(predictions, many=replace(many, ignored=ignored))


def _with_recalibration(predictions: BoundPredictions, saved: Saved) -> BoundPredictions:
    option = spell("--recalibration")
    recalibration = read_recalibration(saved)
    if not recalibration.classes:
        predictions.needs_one_score(f"{recalibration.origin} is for one score")
    elif predictions.stored is None and not predictions.has_rival_scores:
        raise ArgumentError(
            f"{recalibration.origin} takes the scores of all of a case's classes together. Give them with "
            f"{spell('--classes')}, or apply it first, with cl.recalibrated."
        )
    if predictions.scale is None:
        return replace(predictions, recalibration=recalibration, scale=recalibration.fingerprint)
    # Stored counts have one in them already.
    if recalibration.fingerprint != predictions.scale:
        raise ArgumentError(
            f"{predictions.table.name} was counted with another {option}. Changing that needs the rows."
        )
    return predictions


def _ranked_by_saving(predictions: BoundPredictions) -> BoundPredictions:
    option = spell("--rank", EXPECTED_SAVING)
    predictions.needs_scores(option)
    predictions.needs_rows(option)
    many = predictions.many
    if many is not None:
        if many.cost_matrix is None:
            raise ArgumentError(
                f"With many classes, {option} needs {spell('--cost-matrix')}, one true class for each case, "
                f"and no {spell('--top-class')}."
            )
        return replace(predictions, many=replace(many, picks_cheapest=True))
    if not predictions.prices and not predictions.costs:
        raise ArgumentError(
            f"{option} needs costs, such as {spell('--cost-fn', 'amount')} and {spell('--cost-fp', 5)}."
        )
    return replace(predictions, ranks_by_saving=True)


def _with_strata(predictions: BoundPredictions, column: Column) -> BoundPredictions:
    """Where `--labels` brings the strata, that table is the sample: it has the weights, and all the rows."""
    predictions.needs_rows(spell("--strata"))
    table = predictions.table
    role = parse_role(table, column, "--strata", "key")
    stratum = checked_role(table, from_labels(table, role))
    if not any(find_column(late_columns(table), name) for name in stratum.needs()):
        return replace(predictions, stratum=stratum)
    weight = predictions.weight and checked_role(table, from_labels(table, predictions.weight))
    source = Term.column(stratum.source) if isinstance(stratum.source, str) else stratum.source
    has_stratum = Term("call", (source,), template=pl.col(placeholder(0)).is_not_null())
    is_sampled = Role("--strata", f"{stratum.name} IS NOT NULL", has_stratum, "value")
    where = all_of([is_sampled, predictions.where] if predictions.where else [is_sampled])
    return replace(predictions, stratum=stratum, weight=weight, where=where)


def _check_estimate(predictions: BoundPredictions) -> None:
    option = spell("--missing", "estimate")
    predictions.needs_one_score(f"{option} goes by one score")
    if predictions.stratum is not None or predictions.true_prevalence is not None:
        other = spell("--prevalence" if predictions.stratum is None else "--strata")
        raise ArgumentError(f"{option} makes its own strata and weights, so it does not go with {other}.")


def _check_downward(predictions: BoundPredictions) -> None:
    option = spell("--rule", predictions.rule)
    predictions.needs_scores(option)
    if predictions.many is not None:
        example = spell_quoted("--score", "0 - distance_{class}")
        raise ArgumentError(f"{option} is for two classes. For many, turn the scores round, as in {example}.")
    if predictions.scale or predictions.ranks_by_saving:
        other = spell("--recalibration" if predictions.scale else "--rank")
        raise ArgumentError(
            f"Under {other} the scores are probabilities of the positive class, so high ones mean positive. "
            f"Leave {option} out here. It is recalibrate that takes it, and turns such scores round."
        )


def _prices(table: Table, options: Mapping[str, Any]) -> dict[str, float]:
    """The costs that are numbers and not columns, by cell."""
    prices = {}
    for cell in CELLS:
        cost = options[f"cost_{cell}"]
        if cost is None or isinstance(cost, pl.Expr) or (isinstance(cost, str) and table.has(cost)):
            continue
        if not isinstance(cost, str | SupportsFloat):
            refuse_as_column(cost)
        try:
            prices[cell] = float(cost)
        except ValueError:
            continue  # It is an expression.
        if not math.isfinite(prices[cell]):
            raise ArgumentError(f"{spell(f'--cost-{cell}')} must be finite, not {cost}.")
    return prices


# A table of predictions


def _bind_rows(table: Table, options: Mapping[str, Any]) -> BoundPredictions:
    def optional(name: str, kind: Kind) -> Role | None:
        return None if options[name] is None else bind_role(table, options[name], flag_of(name), kind)

    where = bind_condition(table, options["where"], "--where")
    many = None
    if options["classes"] is not None:
        many, label, scores = bind_classes(table, options, where)
    elif of_classes := [name for name in ("top_class", "one_hot", "tag_separator") if options[name]]:
        option = spell(flag_of(of_classes[0]))
        raise ArgumentError(f"{option} needs {spell('--classes')}, such as {spell('--classes', 'all')}.")
    else:
        with advising_on_classes(table, options):
            label = bind_label(table, options["label"])
            scores = _bind_scores(table, options, label)
    _check_models(table, label, scores)

    prices = _prices(table, options)
    costs = {}
    for cell in CELLS:
        if cell not in prices and (role := optional(f"cost_{cell}", "number")):
            costs[cell] = role
    # A class that is named "model" has its scores in that column.
    model_is_a_class = many is not None and options["model"] is None and _reads_model(label, *scores)
    return BoundPredictions(
        table=table,
        label=label,
        two_classes=Classes(options["positive"]),
        scores=scores,
        model_column=None if model_is_a_class else bind_model(table, options["model"], wide=len(scores) > 1),
        weight=optional("weight", "number"),
        id=optional("id", "key"),
        unit=optional("unit", "key"),
        where=where,
        many=many,
        class_options={name: options[name] for name in _CLASS_OPTIONS if many is not None},
        rule=options["rule"] or "gt",
        missing=options["missing"] or "error",
        prices=prices,
        costs=costs,
    )


def _bind_scores(table: Table, options: Mapping[str, Any], label: Role) -> tuple[Role, ...]:
    scores = selected_columns(table, options["score"])
    predicted = selected_columns(table, options["predicted"])
    if scores and predicted:
        raise ArgumentError(f"Give {spell('--score')} or {spell('--predicted')}, not both.")
    if predicted:
        return tuple(bind_role(table, column, "--predicted", "class") for column in predicted)
    roles = [parse_role(table, column, "--score", "number") for column in scores or ["score"]]
    for role in roles:
        refuse_pick_by_place(table, role, label)
    return tuple(checked_role(table, role) for role in roles)


def _check_models(table: Table, label: Role, scores: tuple[Role, ...]) -> None:
    """Each model needs a name of its own, and must not be the label."""
    names = [role.name for role in scores]
    repeated = [name for name in names if names.count(name) > 1]
    if repeated:
        raise ArgumentError(f'Two models are named "{repeated[0]}". Give each once, or rename one with AS.')
    label_columns = late_columns(table)
    for role in scores:
        leaked = [name for name in role.needs() if find_column(label_columns, name)]
        if leaked:
            columns = listing(name for name in table.parts[0].schema if name not in label_columns)
            raise ArgumentError(
                f'{spell(role.option)} names "{leaked[0]}", which is the label in {spell("--labels")}. '
                f"Name a column of the predictions: {columns}."
            )
        if role.source == label.source:
            current_observer().warn(
                f'"{role.name}" is both {spell("--label")} and {spell(role.option)}, so it cannot be wrong.'
            )


def _reads_model(*roles: Role) -> bool:
    return any(name.strip().casefold() == "model" for role in roles for name in role.needs())


# Stored counts


def _bind_counts(table: Table, options: Mapping[str, Any]) -> BoundPredictions:
    stored = describe(table)
    prices = _prices(table, options)
    _check_unchanged(table, options, stored, prices)

    def counted(name: str, kind: Kind) -> Role:
        """A role that only names what was counted. Weights alone can lack a column."""
        columns = stored.columns.get(name) or [f"those of {spell('--prevalence')}"]
        return Role("SOURCE", listing(columns), columns[0], kind)

    predictions = BoundPredictions(
        table=table,
        label=counted("label", "class"),
        two_classes=Classes(stored.positive),
        scores=(
            counted("predicted", "class") if "predicted" in stored.columns else counted("score", "number"),
        ),
        model_column=bind_model(table, options["model"], wide=False),
        weight=counted("weight", "number") if stored.is_weighted else None,
        id=None,
        unit=None,
        where=bind_condition(table, options["where"], "--where"),
        rule=stored.rule,
        missing=options["missing"] or stored.missing,
        prices=stored.prices | prices,
        costs={cell: counted(f"cost_{cell}", "number") for cell in CELLS if f"cost_{cell}" in stored.columns},
        review_price=stored.review_price,
        many=stored_classes(table, options, stored),
        stored=stored,
        shares_cases=options["id"] is not None,
        scale=stored.recalibration,
    )
    for role in (predictions.model_column, predictions.where):
        if role is not None:
            predictions.check_stored(role)
    return predictions


def _check_unchanged(
    table: Table, options: Mapping[str, Any], stored: Description, prices: Mapping[str, float]
) -> None:
    """Stored counts fix the label, score and rule. Options may repeat those, but not change them."""
    for name in ("label", "score", "predicted", "weight", "unit", *(f"cost_{cell}" for cell in CELLS)):
        flag = flag_of(name)
        counted = stored.columns.get(name, [])
        if name == "predicted" and options["score"] is not None and not counted:
            continue  # Beside scores it only names them, and counts do not record it.
        if name.removeprefix("cost_") in prices:
            is_changed = bool(counted)
        else:
            columns = [parse_role(table, column, flag, "key").name for column in as_list(options[name])]
            is_changed = columns not in ([], ["label"], counted)  # `label` is that option's default.
        if is_changed:
            how = f"with {spell(flag)} {listing(counted)}" if counted else f"without {spell(flag)}"
            raise ArgumentError(f"{table.name} was counted {how}. Changing that needs the rows.")
    if options["rule"] not in (None, stored.rule):
        raise ArgumentError(
            f"{table.name} was counted with {spell('--rule', stored.rule)}. Another needs the rows."
        )
    positive = options["positive"]
    if positive is not None and Classes(positive).positive != Classes(stored.positive).positive:
        raise ArgumentError(
            f"{table.name} was counted with {spell_quoted('--positive', str(stored.positive or 1))}."
        )
