"""The resampler, for figures that have no slopes: maxima, and metrics at a threshold that the rows chose.

It is a Bayesian bootstrap of sums, which never returns to the rows. Those are hashed into buckets and summed
once. Each draw gives every bucket an exponential multiplier, and the caller computes its figure from each
draw's totals. How the figure follows each bucket's multiplier then stands in for the bucket's effect.

Every result uses the same seeded multipliers. So an interval depends on its own sums alone, whatever else was
asked for, and the draws of two models or classes are paired wherever their rows share buckets.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from cutline.engine.batches import BUCKETS
from cutline.engine.curves.slopes import UNSEEN_LABELS
from cutline.metrics.record import Array, Metric
from cutline.stats.curve_classes import Classes
from cutline.stats.curves import Totals, influence_on
from cutline.stats.evidence import effective_buckets, quotient
from cutline.stats.guard import scarcity
from cutline.stats.inference import Level
from cutline.stats.influence import Influence, furthest

_SEED = 20_240_229
# With the skew of the draws divided by this, `Influence.margins` are about their percentiles.
_SKEW_OF_DRAWS = 4

# The versions of a sum from `resample`: the sample's, the draws, and one for each kind of unseen row.
VERSIONS = 1 + BUCKETS + len(UNSEEN_LABELS)
DRAWN = slice(1, 1 + BUCKETS)


def resample(sums: Array, unseen: Array) -> Array:
    """From sums as … × buckets to their totals as … × `VERSIONS`.

    `unseen` has what each kind of unseen row adds to the sums, as … × kinds. The draws are balanced: no two
    buckets' multipliers are correlated. So they give a spread as well as thousands of random ones would.
    """
    versions = np.empty((*sums.shape[:-1], VERSIONS))
    versions[..., 0] = sums.sum(axis=-1)
    # Each draw rotates one set of multipliers by a further bucket, so all draws are one convolution.
    spectra = np.fft.rfft(sums)
    spectra *= _spectrum()
    np.fft.irfft(spectra, out=versions[..., DRAWN])  # In place, since this runs for every group.
    versions[..., DRAWN.stop :] = versions[..., :1] + unseen
    return versions


@cache
def _spectrum() -> Array:
    """The spectrum of exponential values, in an order that is hardly correlated with any of its rotations."""
    values = -np.log((np.arange(BUCKETS)[::-1] + 0.5) / BUCKETS)
    values /= values.mean()
    candidates = np.random.default_rng(_SEED).permuted(np.tile(values, (16, 1)), axis=1)
    for _ in range(40):
        # No correlation means a flat spectrum. Flatten it, then restore the values by rank.
        spectra = np.fft.rfft(candidates)
        ranks = np.fft.irfft(spectra / np.abs(spectra)).argsort().argsort()
        candidates = values[ranks]
    spectra = np.fft.rfft(candidates)
    flattest = np.abs(spectra[:, 1:]).std(axis=1).argmin()
    return spectra[flattest]


@cache
def half_rows() -> Array:
    """Multipliers for half a row of each unseen kind, as kinds × draws."""
    from scipy.special import gammaincinv

    quantiles = gammaincinv(0.5, (np.arange(BUCKETS) + 0.5) / BUCKETS)
    return np.random.default_rng(_SEED).permuted(np.tile(quantiles, (len(UNSEEN_LABELS), 1)), axis=1)


def influence_of_draws(metric: Metric, versions: Array, classes: Classes, level: Level) -> Influence:
    """From the metric as groups × `VERSIONS`. The last versions have z² unseen rows each."""
    changes = versions - versions[:, :1]
    bias = changes[:, DRAWN].mean(axis=1)
    deviations = changes[:, DRAWN] - bias[:, np.newaxis]
    # Undoing the convolution gives the effects. Multiplying K buckets shows K / (K + 1) of their variance.
    phases = _spectrum() / np.abs(_spectrum())
    scale = np.sqrt((1 + quotient(np.ones(1), effective_buckets(classes.bucket_weights))) / BUCKETS)
    effects = np.fft.irfft(np.fft.rfft(deviations) / phases) * scale[:, np.newaxis]
    variance = np.square(effects).sum(axis=1)

    if metric.is_raised_by_noise:
        # Draws show only part of what noise adds to a maximum, and the less the fewer rows there are.
        few = scarcity(classes.size(metric))
        bias = bias.clip(min=0) * (1.5 + few) + few * np.sqrt(variance) / 2
    unseen = furthest(changes[:, DRAWN.stop :]) / level.z**2
    skew = (np.square(deviations) * deviations).mean(axis=1) / _SKEW_OF_DRAWS
    influence = influence_on(
        metric, versions[:, 0], classes, Totals(variance, skew, effects, effects[:, :0]), unseen
    )
    # This variance allows for the units already.
    return replace(influence, bias=bias, least_design_effect=np.zeros(len(bias)))
