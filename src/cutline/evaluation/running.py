"""Running a computation on some predictions: now, or when a LazyFrame is collected."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import POSITIVE, UNLABELLED
from cutline.engine.parallel import Cluster, Result
from cutline.engine.reading.adjusting import FACTOR
from cutline.engine.reading.band_edges import with_edges
from cutline.engine.reading.scan import Extra
from cutline.engine.sums import CountSpec
from cutline.errors import DataError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.ranking import with_cuts
from cutline.evaluation.strata import strata_of
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.opening import refreshed, with_as_of
from cutline.policies.policy import Policy
from cutline.sources.unstable import defer
from cutline.spelling import spell
from cutline.wording import groups_text


@dataclass(frozen=True)
class Holding:
    """Rows that a computation will need at some point. Declared beforehand, they serve its sums too.

    It only ever saves a pass: the results are the same without it.
    """

    extras: Sequence[Extra] = ()
    per_class: bool = False  # Which kind of rows, where there are many classes.

    def read(self, evaluation: Evaluation) -> None:
        evaluation.by_class(self.per_class).rows(*self.extras)


@dataclass(frozen=True)
class Sharing:
    """Where a verb gets its evaluation, when the rows have been read for several verbs."""

    evaluation_for: Callable[[BoundPredictions, Policy], Evaluation]
    keeps_inputs: bool  # Whether the result keeps the columns that its own were computed from.


_SHARING: ContextVar[Sharing | None] = ContextVar("sharing", default=None)


@contextmanager
def sharing_rows(sharing: Sharing | None) -> Iterator[None]:
    """A verb that is called inside computes its result at once, from the shared rows."""
    token = _SHARING.set(sharing)
    try:
        yield
    finally:
        _SHARING.reset(token)


def deferred(
    predictions: BoundPredictions,
    compute: Callable[[Evaluation], pl.DataFrame],
    schema: pl.Schema,
    policy: Policy | None = None,
    holdings: Sequence[Holding] = (),
) -> pl.LazyFrame:
    """A result that is computed when collected, out of reach of an optimizer that would skip checks."""
    return deferred_pieces(predictions, lambda evaluation: [compute(evaluation)], schema, policy, holdings)


def deferred_pieces(
    predictions: BoundPredictions,
    compute: Callable[[Evaluation], Iterable[pl.DataFrame]],
    schema: pl.Schema,
    policy: Policy | None = None,
    holdings: Sequence[Holding] = (),
) -> pl.LazyFrame:
    """As `deferred`, for a result that comes in pieces. `compute` has read the rows when it returns."""
    sharing = _SHARING.get()
    if sharing is not None:
        evaluation = sharing.evaluation_for(predictions, policy or predictions.default_policy)
        with sharing_rows(None):  # A verb that calls another does so on rows of its own.
            for holding in holdings:
                holding.read(evaluation)
            table = pl.concat(compute(evaluation))
        inputs = [series for series in table if sharing.keeps_inputs and series.name not in schema]
        return conformed(table, schema).hstack(inputs).lazy()

    # This refuses a bad cluster now, and keeps local workers for as long as the result lives.
    predictions = replace(predictions, cluster=Cluster.of(predictions.cluster))

    def with_blanks(evaluation: Evaluation) -> Iterable[pl.DataFrame]:
        strata = evaluation.predictions.strata
        return compute(evaluation) if strata is None else map(strata.blanked, compute(evaluation))

    def pieces() -> Iterable[pl.DataFrame]:
        computed = evaluate(predictions, with_blanks, policy, holdings)
        if predictions.why_no_labels is not None:
            computed = (piece.with_columns(pl.lit(1.0).alias(UNLABELLED)) for piece in computed)
        return (conformed(piece, schema) for piece in computed)

    return defer(pieces, schema)


def conformed(table: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Just these columns, with these types."""
    return pl.DataFrame({name: table[name].cast(dtype) for name, dtype in schema.items()})


def evaluate(
    predictions: BoundPredictions,
    compute: Callable[[Evaluation], Result],
    policy: Policy | None = None,
    holdings: Sequence[Holding] = (),
) -> Result:
    """Compute from the files as they are now. A result that may blend two versions of them is refused."""
    predictions = refreshed(predictions)

    def run(predictions: BoundPredictions) -> Result:
        evaluation = _settled(predictions, policy or predictions.default_policy)
        for holding in holdings:
            holding.read(evaluation)
        return compute(evaluation)

    try:
        try:
            return run(predictions)
        except DataError as error:
            table = predictions.table.taken_apart(error.parts)
            if table is None:
                raise
        # Read one by one, small files show which of them is at fault.
        return run(replace(predictions, table=table))
    finally:
        for listing in predictions.table.listings:
            if changed := listing.rewritten():
                raise DataError(
                    f"{changed} changed while it was being read. Run this again once it is written."
                )


def _settled(predictions: BoundPredictions, policy: Policy) -> Evaluation:
    """After the first look at the rows that `--delay`, `--prevalence`, strata and rankings need."""
    predictions = with_as_of(predictions)
    if predictions.prevalence is not None:
        weights = _negative_weights(predictions, predictions.prevalence)
        predictions = replace(predictions, negative_weights=weights)
    if predictions.has_strata and predictions.strata is None:
        segments = tuple(with_edges(key, predictions) for key in predictions.keys.segments)
        predictions = predictions.with_keys(segments=segments)
        predictions = replace(predictions, strata=strata_of(predictions))
    keys = predictions.keys
    if not policy.splits_ties and not keys.hidden:
        return Evaluation(predictions, policy)
    segments = tuple(with_edges(key, predictions) for key in (*keys.segments, *keys.hidden))
    ranked = predictions.with_keys(segments=segments, hidden=())
    has_thresholds = not policy.table.is_empty()  # If not, they are yet to be chosen.
    if policy.top or (policy.queue and has_thresholds):
        policy = with_cuts(ranked, policy)
    whole = Evaluation(ranked, policy)
    return whole.by(keys.names, totals=keys.totals) if keys.hidden else whole


def _negative_weights(predictions: BoundPredictions, prevalence: float) -> pl.DataFrame:
    """Positives keep their weight, so that tp and fn are still those of the sample."""
    (sums,) = Evaluation(predictions.by(()).quietly()).sums(CountSpec())
    models = sums.groups.keys
    negatives, positives = sums.array("weight", POSITIVE).T
    has_one_class = (negatives == 0) | (positives == 0)
    if has_one_class.any():
        whose = f" for {groups_text(models.filter(has_one_class), ['model'])}" if models.width else ""
        raise DataError(f"{spell('--prevalence')} needs rows of both classes, and there is only one{whose}.")
    factors = positives / negatives * (1 - prevalence) / prevalence
    # Models that scored the same rows differ only in the order of their sums, and must weigh a case alike.
    order = np.argsort(factors)
    rising = factors[order]
    is_new = np.append(True, np.diff(rising) > 1e-11 * rising[1:])
    factors[order] = rising[is_new][np.cumsum(is_new) - 1]
    return pl.DataFrame([*models, pl.Series(FACTOR, factors)])
