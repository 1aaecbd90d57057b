"""`flag`: a choice of thresholds as an expression, for scoring new rows."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from cutline.columns import CLASS
from cutline.engine.reading.class_columns import ClassColumn
from cutline.errors import ArgumentError, DataError
from cutline.expressions import Column
from cutline.inputs.classes.columns import PLACE, is_class_pattern
from cutline.inputs.saved import check_scale
from cutline.policies.grids import FLAGS, Rule, in_precision
from cutline.policies.parsing import chosen_policy
from cutline.policies.policy import Policy, split_scale
from cutline.sources.classes import ClassList
from cutline.sources.parts import Role
from cutline.sources.results import Saved
from cutline.verbs.new_rows import SCORE, SCORE_LIST, check_inputs, check_saved, from_rows, is_usual

_DECISIONS = pl.Enum(["pass", "review", "act"])


def flag(choice: Saved, *, score: Column = "score", rule: Rule | None = None, **keys: Column) -> pl.Expr:
    """True where a row's score passes the threshold of its own model and segment; null where it has no score.

    Collecting raises `DataError` if a row's group is unseen or had no feasible threshold, and `ArgumentError`
    if a column is absent or the scores are no numbers.

    A choice with a review zone gives `decision`, which is "pass", "review" or "act".

    A choice for many classes gives a struct, with a flag for each class. To flag rows that have one score
    each, say where their class is, as in `**{"class": pl.lit("spam")}`.

    Args:
        choice: A result of `choose`, or a table of keys and `threshold`, or a file of either.
        score: The new rows' scores. For many classes a pattern or a list, by default as in the choice.
        rule: The rule of a typed table. A choice that was made under the other one is refused.
        keys: Where to find a key that is not a column of its own name, as in `model=pl.lit("champion")`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.91, 0.53, 0.42, 0.12]})
    >>> choice = cl.choose(rows, maximize="f1")
    >>> pl.DataFrame({"score": [0.7, 0.3]}).select(cl.flag(choice)).to_series().to_list()
    [True, False]
    """
    check_saved(choice, "flag", "choose", ' For one threshold, pl.col("score") > threshold serves.')
    policy = chosen_policy(choice)
    if rule is not None:
        policy.check_rule(rule)
        if rule not in FLAGS:
            raise ArgumentError(f'--rule is gt or ge, not "{rule}".')
        policy = replace(policy, rule=rule)
    check_inputs(policy, score, keys)
    if isinstance(score, pl.Expr) and (scale := split_scale(str(score))[1]):  # It holds `recalibrated`.
        check_scale(policy, scale)
    name, dtype = ("decision", _DECISIONS) if policy.has_review else ("flagged", pl.Boolean())
    if policy.classes is None or CLASS in keys:
        return from_rows(policy, keys, {SCORE: score}, partial(_flagged, policy), dtype).alias(name)
    classes = ClassList(tuple(sorted(policy.classes, key=policy.classes.__getitem__)))
    score = policy.score or score if is_usual(score) else score
    scores: dict[str, Column] = {SCORE_LIST: score}
    if is_class_pattern(score):
        scores = {f"{SCORE} {name}": str(score).replace(PLACE, name) for name in classes.names}
    elif sorted(policy.classes.values()) != list(range(1, len(classes) + 1)):
        raise ArgumentError("The choice has lost some of its classes, so it does not fit a list of scores.")
    each = pl.Struct(dict.fromkeys(classes.names, dtype))
    return from_rows(policy, keys, scores, partial(_flagged_by_class, policy, classes), each).alias(name)


def _flagged(policy: Policy, rows: pl.DataFrame) -> pl.Series:
    values = (rows[SCORE] if rows[SCORE].dtype.is_float() else rows[SCORE].cast(pl.Float64)).to_numpy()
    cuts = (in_precision(policy.lookup(rows, name), values.dtype) for name in policy.cuts)
    passes = [FLAGS[policy.rule or "gt"](values, cut) for cut in cuts]
    found = pl.Series(np.sum(passes, axis=0) if policy.has_review else passes[0])
    found = found.scatter(np.flatnonzero(np.isnan(values)), None)
    return _DECISIONS.categories.cast(_DECISIONS).gather(found) if policy.has_review else found


def _flagged_by_class(policy: Policy, classes: ClassList, rows: pl.DataFrame) -> pl.Series:
    if SCORE_LIST in rows.columns and len(rows):
        lists = ClassColumn(classes, Role("--score", "score", "score", "natural"))
        scores = [pl.Series(own) for own in lists.scores(rows[SCORE_LIST].to_arrow())]
        for length in lists.lengths:
            raise DataError(
                f"A row has a list of {length} scores, and the choice has {len(classes)} classes."
            )
    else:
        scores = [
            rows.get_column(f"{SCORE} {name}", default=pl.Series(dtype=pl.Float64)) for name in classes.names
        ]
    keys = [rows[name] for name in policy.names if name != CLASS]
    flags = {
        name: _flagged(
            policy, pl.DataFrame([*keys, own.alias(SCORE)]).with_columns(pl.lit(name).alias(CLASS))
        )
        for name, own in zip(classes.names, scores, strict=True)
    }
    return pl.DataFrame(flags).to_struct()
