"""Fitting `--threshold` or `--top` to the predictions, as a `Policy`."""

from dataclasses import replace

import polars as pl

from cutline.columns import CLASS, REVIEW_THRESHOLD
from cutline.errors import ArgumentError, listing
from cutline.expressions import Columns, as_list
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.keys import Key, bind_columns, plain_key
from cutline.inputs.saved import fitted
from cutline.policies.parsing import Threshold, parse_policy
from cutline.policies.policy import Policy, Top
from cutline.sources.classes import ClassList
from cutline.sources.cuts import Periods
from cutline.sources.parts import find_column
from cutline.spelling import spell

_PERIODS = {"1h": "hour", "1d": "day", "1w": "week", "1mo": "month", "1q": "quarter", "1y": "year"}


def at_threshold(
    predictions: BoundPredictions,
    threshold: Threshold | None,
    top: float | str | None = None,
    top_per: Columns | None = None,
    *,
    takes_review: bool = False,
) -> tuple[BoundPredictions, Policy]:
    """The policy, and the predictions with any further keys that it depends on.

    Only a verb that `takes_review` can work at a pair of thresholds.
    """
    if top is not None and threshold is not None:
        raise ArgumentError(f"Give {spell('--threshold')} or {spell('--top')}, not both.")
    if top is None and as_list(top_per):
        raise ArgumentError(f"{spell('--top-per')} needs {spell('--top')}, such as {spell('--top', 500)}.")
    policy = predictions.default_policy
    if top is not None:
        predictions, policy = _at_top(predictions, Top.of(top), top_per)
    elif threshold is not None:
        predictions, policy = _at_given(predictions, threshold, takes_review=takes_review)
    if takes_review:
        warn_of_unused_review_price(predictions, policy)
    return predictions, policy


def policy_to_choose(predictions: BoundPredictions, *, review: bool) -> Policy:
    """Stands for thresholds that are yet to be chosen, as far as metrics and columns depend on them."""
    if not review:
        return predictions.default_policy
    _check_review_price(predictions)
    return Policy(
        pl.DataFrame(schema=dict.fromkeys(["threshold", REVIEW_THRESHOLD], pl.Float64)), "The choice"
    )


def warn_of_unused_review_price(predictions: BoundPredictions, policy: Policy) -> None:
    counted_with = predictions.stored and predictions.stored.review_price
    if predictions.review_price not in (None, counted_with) and not policy.has_review:
        predictions.observer.warn(
            f"{spell('--cost-review')} is not used without a review zone, from {spell('--review')} or "
            "a saved pair."
        )


def note_counts_of_sample(predictions: BoundPredictions, budget: str) -> None:
    """For a budget that is a number of rows."""
    if predictions.true_prevalence is not None:
        predictions.observer.note(
            f"Under {spell('--prevalence')}, {budget} is of a population with just as many positives "
            "as these "
            "rows. A share of the rows holds for one of any size."
        )


def _check_review_price(predictions: BoundPredictions) -> None:
    is_priced = threshold_metrics(predictions, predictions.default_policy).find("cost") is not None
    if is_priced and predictions.review_price is None:
        raise ArgumentError(
            f"In a review zone, cost needs the price of a review. Give {spell('--cost-review')}, even "
            "if it is 0."
        )


def _at_given(
    predictions: BoundPredictions, threshold: Threshold, *, takes_review: bool
) -> tuple[BoundPredictions, Policy]:
    predictions.needs_scores(spell("--threshold"))
    policy = parse_policy(threshold)
    policy.check_rule(predictions.rule)
    if policy.has_review and (not takes_review or predictions.is_over_classes):
        verbs = "matrix, check, mistakes and report"
        if predictions.classes:
            verbs = f"matrix, mistakes and check {spell('--per-class')}"
        raise ArgumentError(
            f"{policy.origin} has a review zone, which {verbs} can apply. Here, give one of its two "
            "thresholds."
        )
    if predictions.classes is not None:
        policy = _for_classes(policy, predictions.classes.known)
    elif policy.classes is not None:
        raise ArgumentError(
            f"{policy.origin} has a threshold for each class. Give {spell('--classes')} as to choose."
        )
    policy, keys = fitted(policy, predictions)
    predictions = predictions.with_segments([key for key in keys if key.name not in predictions.keys.names])
    if policy.has_review:
        _check_review_price(predictions)
    return predictions, policy


def _at_top(predictions: BoundPredictions, top: Top, per: Columns | None) -> tuple[BoundPredictions, Policy]:
    """A column of `per` that is not a key already splits the ranking, and not the result."""
    predictions.needs_scores(spell("--top"))
    if predictions.classes is not None:
        raise ArgumentError(f"{spell('--top')} ranks rows by one score. {predictions.classes.to_one_score}")
    keys = predictions.keys
    known = {key.name: key for key in keys}
    ranking_keys = [keys.model] if keys.model else []
    for column in as_list(per):
        if isinstance(column, str) and (name := find_column(known, column)):
            ranking_keys.append(_ranking_key(known[name]))
            continue
        for role in bind_columns(predictions.table, column, "--top-per"):
            name = find_column(known, role.source) if isinstance(role.source, str) else None
            if name and role.name == role.source:
                ranking_keys.append(_ranking_key(known[name]))
            else:
                ranking_keys.append(plain_key(predictions.table, role))
    ranked = predictions.with_segments([key for key in ranking_keys if key is not known.get(key.name)])
    ranked.schema({"threshold": pl.Float64})
    top = replace(top, per=tuple(_in_words(key) for key in ranking_keys if key is not keys.model))
    origin = spell("--top", top)
    if keys.period and keys.period in ranking_keys and keys.period.every != "1d":
        predictions.observer.note(f"{origin} holds{top.each}.")
    if not top.is_percent:
        note_counts_of_sample(predictions, origin)
    schema = {key.name: key.dtype for key in ranking_keys} | {"threshold": pl.Float64()}
    policy = Policy(pl.DataFrame(schema=schema), origin, predictions.rule, top=top)
    return predictions.with_keys(hidden=ranked.keys.segments[len(keys.segments) :]), policy


def _ranking_key(key: Key) -> Key:
    """The column of `--time` stands for its days, or for its periods if those are shorter."""
    if key.role is None or key.every is None or key.every == "1d" or key.every[-1] in "mh":
        return key
    days = replace(key.role, then=Periods("1d", pl.Date()))
    return Key(f"day of {key.name}", pl.Date(), days, every="1d")


def _in_words(key: Key) -> str:
    return key.name if key.every is None else _PERIODS.get(key.every, f"period of {key.every}")


def _for_classes(policy: Policy, classes: ClassList) -> Policy:
    """The policy with its classes spelled as in this list. Pairs such as `spam=0.3` may name classes."""
    is_typed = policy.is_typed and policy.names == ["model"]
    if not is_typed and CLASS not in policy.names:
        return policy
    saved = policy.table["model" if is_typed else CLASS]
    places = [classes.place(name) for name in saved]
    if is_typed and max(places) < 0:
        return policy
    if is_typed and min(places) < 0:
        unknown = saved[places.index(min(places))]
        raise ArgumentError(f'--threshold names "{unknown}". The classes are: {listing(classes.names)}.')
    names = [str(name) if k < 0 else classes.names[k] for k, name in zip(places, saved, strict=True)]
    table = policy.table.with_columns(pl.Series(saved.name, names)).rename({saved.name: CLASS})
    if table[replace(policy, table=table).names].is_duplicated().any():
        raise ArgumentError(f"{policy.origin} has more than one threshold for a class.")
    return replace(policy, table=table)
