"""How far a period's scores lie from the reference's. Labels play no part."""

import numpy as np

from cutline.engine.curves.blocks import run_starts
from cutline.metrics.record import Array
from cutline.stats.monitoring.histograms import Histograms
from cutline.stats.monitoring.reference import Place

_DECILES = 10


def score_shift(period: Histograms, place: Place) -> Array:
    """The largest gap between the two cumulative distributions (Kolmogorov and Smirnov)."""
    before = period.share_below(period.whole) - place.below
    after = before + period.whole / period.size[period.group] - place.within
    gaps = np.maximum.reduceat(np.maximum(after, -before), run_starts(period.group))
    return np.where(gaps < 1e-12, 0, np.minimum(gaps, 1))


def shift_margin(period_rows: Array, reference_rows: Array, chance: float) -> Array:
    """The `score_shift` that noise alone passes with at most about this chance."""
    return np.asarray(np.sqrt(np.log(2 / chance) / 2 * (1 / period_rows + 1 / reference_rows)))


def psi(period: Histograms, place: Place, series: Array) -> Array:
    """Σ (p − q) ln(p / q) over the reference's deciles. `series` is each group's number in the reference.

    An empty bin counts as half a row, or as the other side's share if that is less.
    """
    reference = place.reference.histograms
    ours = _deciles(period, place.below, place.within)
    theirs = _deciles(reference, place.reference.below, place.reference.share)[series]
    halves = (0.5 / own[:, np.newaxis] for own in (period.effective_rows, reference.effective_rows[series]))
    p, q = (
        np.where(own > 0, own, np.minimum(half, other))
        for own, other, half in zip((ours, theirs), (theirs, ours), halves, strict=True)
    )
    terms = (p - q) * np.log(np.divide(p, q, out=np.ones_like(p), where=q > 0))
    return np.asarray(np.where(np.abs(p - q) < 1e-12, 0, terms).sum(axis=1))


def _deciles(own: Histograms, below: Array, within: Array) -> Array:
    """Each group's shares, given the reference's share below each score and at it. Ties stay together.

    A score that fills a decile by itself goes by its middle, which parts it from the scores below.
    """
    rank = np.where(within * _DECILES > 1 + 1e-9, below + within / 2, below)
    decile = np.minimum((rank * _DECILES + 1e-9).astype(np.intp), _DECILES - 1)
    weights = np.bincount(own.group * _DECILES + decile, own.whole, len(own.facts) * _DECILES)
    return np.asarray(weights.reshape(-1, _DECILES) / own.size[:, np.newaxis])
