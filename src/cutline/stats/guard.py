"""The one guard for thin evidence.

A small sample that happens to hold no hard case looks more certain than a large one. So each end of an
interval reaches at least as far as some rows that the sample lacks would move the figure. They are of the
worst kind, and there are z² of them: 3.84 at 95%, as many as Wilson's interval allows after no miss at all.
Where evidence is ample the ends lie further out anyway, and the guard changes nothing.
"""

import numpy as np

from cutline.metrics.record import Array, Metric
from cutline.stats.evidence import quotient, row_weights

# In rows of the scarcer class: up to where two curves may differ on an unseen row,
# and from where they do not.
_FEW_ROWS = 30
_AMPLE_ROWS = 150
# In standard errors: the effect from which an unseen row counts fully on a large curve, and from which it is
# taken to cost as much as the dearest row of its class.
_DOMINANT = 3
DEAR = 0.4
# In rows of the scarcer class: the misordered pairs at which DeLong's formula fails, and at which it holds.
_FEW_ERRORS = 3
_AMPLE_ERRORS = 7
_OUTWEIGHS = (0.9, 1.3)  # In standard errors: the effect of an unseen row at which it holds, and fails.


def guarded(plain: Array, skewed: Array, unseen: Array, thinness: Array) -> Array:
    """An interval's margins, from those that ignore skew, those that do not, and those of unseen rows."""
    return np.asarray(plain + thinness * (np.maximum(skewed, unseen) - plain))


def with_unseen_rows(z: Array, unseen_z: Array, row_weight: Array, squared_weights: Array) -> Array:
    """The weight that a cell may lack by chance, if its rows can be so heavy. For an empty one, z² rows."""
    pull = np.square(unseen_z) * row_weight / 2
    # Where two models' noise cancels, so does that of the rows that were seen.
    of_seen_rows = np.square(np.minimum(z, unseen_z)) * squared_weights
    return np.asarray(pull + np.sqrt(of_seen_rows + np.square(pull)))


def unseen_weights(sums: Array, squares: Array, rows: Array, *, in_strata: bool) -> Array:
    """What an unseen row of each cell weighs. Arrays are cells × results.

    The cells come in pairs of like scores: the positives, and then the negatives. Where rows were sampled by
    their score, the heavy rows may show in only one class of a pair. So an unseen row weighs at least as much
    as those of the other class, but for the factor by which that class was sampled more thinly. The factor is
    taken from the pair whose two classes weigh most alike. A lone pair `in_strata` may hide scores that were
    sampled more thinly, so it gives no factor.
    """
    is_positive = np.arange(len(sums)) % 2 == 0
    other_class = np.arange(len(sums)) ^ 1
    of_cell = row_weights(sums, squares, is_positive, rows)
    has_rows = sums > 0
    mean = np.where(has_rows, quotient(sums, rows), of_cell)
    log_ratios = np.log(mean[is_positive] / mean[~is_positive])
    has_both = has_rows[is_positive] & has_rows[~is_positive]
    is_candidate = has_both | ~has_both.any(axis=0)
    most_alike = np.where(is_candidate, np.abs(log_ratios), np.inf).argmin(axis=0)
    log_ratio = log_ratios[most_alike, np.arange(sums.shape[1])]
    if in_strata:
        log_ratio = log_ratio * (np.count_nonzero(has_rows[is_positive] | has_rows[~is_positive], axis=0) > 1)
    factor = np.exp(np.where(is_positive[:, np.newaxis], log_ratio, -log_ratio))
    of_pair = np.maximum(of_cell * has_rows, (quotient(squares, sums)[other_class] * factor))
    return np.where(of_pair > 0, of_pair, of_cell)


def scarcity(size: Array) -> Array:
    """From 1 where the scarcer class amounts to few rows, to 0 where it has plenty.

    Two models' curves can differ by far less than one misplaced row makes. To allow for such a row however
    large the sample would hide every such difference.
    """
    return np.asarray(np.interp(size, [_FEW_ROWS, _AMPLE_ROWS], [1, 0]))


def credible(unseen: Array, error: Array, size: Array) -> Array:
    """How much to allow for of an unseen row's effect on a curve, as results × (down, up).

    A row beyond all others moves a curve far more than any row that was seen. Where both classes have plenty
    of rows, it counts fully only if the rows that were seen hardly move the figure.
    """
    share = dominance(unseen, _DOMINANT * error[:, np.newaxis])
    return np.asarray(unseen * share ** (1 - scarcity(size))[:, np.newaxis])


def dominance(effect: Array, full_effect: Array) -> Array:
    """How fully an unseen row counts: from 0 if it has no effect, to 1 from the full one."""
    return np.where(effect < full_effect, quotient(effect, full_effect), 1)


def for_pairs_within_units(units: Array) -> Array:
    """The factor on a curve's standard error, from the effective number of units.

    A curve sets rows against each other, and among few units many of those pairs lie within one. That moves
    the figure in a way that no single unit's effect shows.
    """
    return 1 + quotient(np.full(len(units), 3.0), units)


def thinness_of(metric: Metric, value: Array, error: Array, unseen: Array, size: Array) -> Array:
    """1, except where DeLong's formula is known to hold as it is. `size` is that of the scarcer class."""
    if metric.interval != "delong":
        return np.ones(len(value))
    low, high = metric.range
    errors = size * np.minimum(value - low, high - value) / (high - low)
    # Tied pairs count as half wrong, and yet show nothing of how the rows vary.
    outweighs = np.where(error > 0, quotient(unseen.max(axis=1), error), np.inf)
    return np.maximum(
        np.interp(errors, [_FEW_ERRORS, _AMPLE_ERRORS], [1, 0]), np.interp(outweighs, _OUTWEIGHS, [0, 1])
    )
