"""The resampler: a Bayesian bootstrap of sums, which never returns to the rows.

Rows are hashed into buckets and summed once. Every resampled interval and test then takes three steps.

1. `resample` gives each bucket an exponential multiplier in each draw, and adds any made-up rows.
2. The caller computes its metric from each draw's totals.
3. `Draws` turns those values into the ends of an interval, or into a difference from a baseline.

Every result uses the same seeded multipliers. So an interval depends on its own sums alone, whatever else was
asked for, and the draws of two models or classes are paired wherever their rows share buckets.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from cutline.engine.batches import BUCKETS
from cutline.metrics.record import Array, Metric
from cutline.stats.evidence import UNSEEN_LABELS, Evidence, Unseen, scarcity
from cutline.stats.inference import Difference, Ends, Level, normal_ends, wilson_ends

RANDOM_DRAWS = 1024
JEFFREYS = 0.5  # Made-up rows in a cell, so that an empty one still varies.
_SEED = 20_240_229

# The versions of a sum from `resample_with_unseen`: the sample's, the draws, and one for each unseen row.
VERSIONS = 1 + BUCKETS + len(UNSEEN_LABELS)
DRAWN = slice(1, 1 + BUCKETS)

_RANDOM_STREAMS = 10
_LATTICE = 313  # Of the odd multipliers for 1,024 points, the one that fills eight dimensions most evenly.
_TABLE_STEP = 1 / 16  # Between the shapes for which Gamma deviates are tabulated.
_TABLE_END = 8.125


# Drawing


@dataclass(frozen=True)
class LooseRows:
    """Independent rows that lie in no bucket, such as made-up ones. The fields broadcast to the sums' shape.

    Each row gets an exponential multiplier, so together they get a Gamma one and need not be a whole number.
    """

    weight: Array  # Of one row.
    count: Array | float  # For balanced draws, one number for all the sums.
    # Numbers the series of multipliers. Different streams are independent. For random draws, there is one for
    # each position along the first axis.
    stream: Array

    def drawn(self, *, balanced: bool = False) -> Array:
        """Their total weight in each draw, along a new last axis."""
        if balanced:
            multipliers = _balanced_gamma(float(self.count), int(self.stream.max()) + 1)[self.stream]
            return multipliers * self.weight[..., np.newaxis]
        counts = self.count * np.ones((len(self.stream), 1))
        totals = np.empty((*self.weight.shape, RANDOM_DRAWS))
        for cell, stream in enumerate(self.stream):
            multipliers = _random_gamma(counts[cell], stream)
            np.multiply(multipliers, self.weight[cell, :, np.newaxis], out=totals[cell])
        return totals


def resample(sums: Array, made_up: LooseRows | None = None, *, balanced: bool = False) -> Array:
    """From sums as … × buckets to their totals as … × draws.

    There are 1,024 random draws, which is enough for percentiles. Or there are 256 `balanced` ones, in which
    no two buckets' multipliers are correlated. Those give a spread as well as thousands of random ones.
    """
    totals = _balanced_totals(sums) if balanced else sums @ _random_multipliers()
    if made_up is not None:
        totals += made_up.drawn(balanced=balanced)
    return totals


def resample_with_unseen(sums: Array, unseen: Array) -> Array:
    """From sums as … × buckets to their totals as … × `VERSIONS`, with balanced draws.

    `unseen` has what each kind of unseen row adds to the sums, as … × kinds.
    """
    versions = np.empty((*sums.shape[:-1], VERSIONS))
    versions[..., 0] = sums.sum(axis=-1)
    _balanced_totals(sums, out=versions[..., DRAWN])  # In place, since this runs for every group.
    versions[..., DRAWN.stop :] = versions[..., :1] + unseen
    return versions


def _balanced_totals(sums: Array, out: Array | None = None) -> Array:
    """Each draw rotates one set of multipliers by a further bucket, so all draws are one convolution."""
    spectra = np.fft.rfft(sums)
    spectra *= _balanced_spectrum()
    return np.fft.irfft(spectra, out=out)


def _exponential_quantiles(size: int) -> Array:
    """Evenly spread exponential values of mean 1, rising."""
    values = -np.log((np.arange(size)[::-1] + 0.5) / size)
    return values / values.mean()


@cache
def _random_multipliers() -> Array:
    """As buckets × draws. Each bucket gets the same values in another order."""
    values = np.tile(_exponential_quantiles(RANDOM_DRAWS)[::-1], (BUCKETS, 1))
    return np.random.default_rng(_SEED).permuted(values, axis=1)


@cache
def _balanced_spectrum() -> Array:
    """The spectrum of exponential values, in an order that is hardly correlated with any of its rotations."""
    values = _exponential_quantiles(BUCKETS)
    candidates = np.random.default_rng(_SEED).permuted(np.tile(values, (16, 1)), axis=1)
    for _ in range(40):
        # No correlation means a flat spectrum. Flatten it, then restore the values by rank.
        spectra = np.fft.rfft(candidates)
        ranks = np.fft.irfft(spectra / np.abs(spectra)).argsort().argsort()
        candidates = values[ranks]
    spectra = np.fft.rfft(candidates)
    flattest = np.abs(spectra[:, 1:]).std(axis=1).argmin()
    return spectra[flattest]


@lru_cache(8)
def _balanced_gamma(shape: float, streams: int) -> Array:
    """Gamma deviates as streams × balanced draws."""
    from scipy.special import gammaincinv

    quantiles = gammaincinv(shape, (np.arange(BUCKETS) + 0.5) / BUCKETS)
    return np.random.default_rng(_SEED).permuted(np.tile(quantiles, (streams, 1)), axis=1)


def _random_gamma(shapes: Array, stream: int) -> Array:
    """Gamma deviates as shapes × random draws. The exact quantiles would take far too long for a sweep."""
    normal, table = _deviate_tables()
    # Wilson and Hilferty's cube of a normal deviate is close from a shape of 8.
    ninth = 1 / (9 * shapes[:, np.newaxis])
    root = np.sqrt(ninth) * normal[stream] + (1 - ninth)
    deviates = root * root * root * shapes[:, np.newaxis]
    # Smaller shapes are interpolated in the table.
    small = np.flatnonzero(shapes < _TABLE_END)
    fraction, whole = np.modf(shapes[small, np.newaxis] / _TABLE_STEP - 1)
    row = whole[:, 0].astype(np.intp)
    deviates[small] = table[stream, row] * (1 - fraction) + table[stream, row + 1] * fraction
    return deviates


@cache
def _deviate_tables() -> tuple[Array, Array]:
    """Normal deviates as streams × draws, and the matching Gamma ones as streams × small shapes × draws."""
    from scipy.special import gammaincinv, ndtri

    # A shifted Korobov lattice, whose points fill the cube more evenly than random ones.
    steps = np.array([[pow(_LATTICE, stream, RANDOM_DRAWS)] for stream in range(_RANDOM_STREAMS)])
    shifts = np.random.default_rng(_SEED).integers(0, RANDOM_DRAWS, steps.shape)
    uniform = ((np.arange(RANDOM_DRAWS) * steps + shifts) % RANDOM_DRAWS + 0.5) / RANDOM_DRAWS
    shapes = np.arange(1, _TABLE_END / _TABLE_STEP + 2) * _TABLE_STEP
    return ndtri(uniform), gammaincinv(shapes[np.newaxis, :, np.newaxis], uniform[:, np.newaxis])


# From draws to intervals and differences


@dataclass(frozen=True)
class Draws:
    """One figure in some groups. Its draws are groups × draws, and the other arrays are by group."""

    value: Array
    drawn: Array
    # For an average over classes: the same draws with made-up rows. Those add spread, and no bias.
    padded: Array | None
    buckets: Array  # Their effective number, or infinity where it is not to be allowed for.
    unseen: Unseen | None = None  # For a metric of a curve, whose draws have no made-up rows.
    scarcity: Array | float = 0

    @property
    def deviations(self) -> Array:
        return self.drawn - self.value[:, np.newaxis]

    @property
    def error(self) -> Array:
        return _standard_error(self.deviations, self.buckets)

    def at(self, places: Array, size: int) -> "Draws":
        """The groups moved to these places among so many. The others are undefined."""
        assert self.unseen is None

        def placed(values: Array) -> Array:
            every_group = np.full((size, *values.shape[1:]), np.nan)
            every_group[places] = values
            return every_group

        padded = None if self.padded is None else placed(self.padded)
        return Draws(placed(self.value), placed(self.drawn), padded, placed(self.buckets))

    def difference(self, baseline: Array) -> Difference:
        """Each group's difference from the group that `baseline` names, draw by draw."""
        buckets = np.minimum(self.buckets, self.buckets[baseline])
        deviations = self.deviations
        error = _standard_error(deviations - deviations[baseline], buckets)
        if self.padded is not None:
            # The two models share the made-up rows between them, and are not paired on those.
            made_up = (self.padded - self.drawn).var(axis=1)
            error = np.sqrt(np.square(error) + (made_up + made_up[baseline]) / 4)
        unseen = None if self.unseen is None else self.unseen.of_difference(baseline)
        return Difference(self.value, self.value[baseline], error, buckets, unseen)

    def percentile_ends(self, level: Level) -> Ends:
        """Percentiles of the draws that are defined, stretched about their median where buckets are few."""
        ordered = np.sort(self.drawn, axis=1)
        defined = np.count_nonzero(~np.isnan(ordered), axis=1)
        ranks = (defined * np.array([[level.tail], [0.5], [1 - level.tail]])).astype(np.intp)
        low, median, high = ordered[np.arange(len(ordered)), ranks]
        stretch = self._stretch(level)
        with np.errstate(invalid="ignore"):
            return median - (median - low) * stretch, median + (high - median) * stretch

    def percentile_p(self, level: Level) -> Array:
        """The two-sided p-value for a true figure of 0 that goes with `percentile_ends`."""
        stretch = self._stretch(level)
        with np.errstate(invalid="ignore"):
            median = np.median(self.drawn, axis=1, keepdims=True)
            stretched = median + (self.drawn - median) * stretch[:, np.newaxis]
        smaller_side = np.minimum((stretched <= 0).mean(axis=1), (stretched >= 0).mean(axis=1))
        return np.where(np.isnan(stretch), np.nan, np.minimum(2 * smaller_side, 1))

    def ends(self, metric: Metric, level: Level) -> Ends:
        """The interval, by the method that suits what the draws know of thin evidence."""
        if self.padded is not None:
            return self._ends_with_made_up_rows(self.padded, metric, level)
        if self.unseen is not None:
            return self._ends_with_unseen_row(self.unseen, metric, level)
        return self.percentile_ends(level)

    def _ends_with_made_up_rows(self, padded: Array, metric: Metric, level: Level) -> Ends:
        """The ends allow for the classes' bias. It is small, but unlike noise it does not average out."""
        low, high = metric.range
        width = high - low
        bias = self.drawn.mean(axis=1) - self.value
        centres = np.clip([self.value, self.value - bias], low, high)
        error = padded.std(axis=1) * self._stretch(level)
        if metric.is_raised_by_noise or not np.isfinite(width):
            lower, upper = normal_ends(metric, centres, level.z * error)
        else:
            # Wilson's interval, for as many rows as would give a share this spread.
            share = ((padded.mean(axis=1) + self.value) / 2 - low) / width
            size = share * (1 - share) / np.square(np.where(error > 1e-12, error / width, np.nan))
            lower_share, upper_share = wilson_ends((centres - low) / width, size, level)
            lower = low + width * lower_share
            upper = low + width * upper_share
        return np.fmin(lower[0], lower[1]), np.fmax(upper[0], upper[1])

    def _ends_with_unseen_row(self, unseen: Unseen, metric: Metric, level: Level) -> Ends:
        """On thin evidence, the ends reach as far as an unseen row could move the metric."""
        half_width = self.error * level.t(self.buckets)
        if metric.interval == "chosen draws":  # They come in jumps, and are far from normal.
            lower, upper = self.percentile_ends(level)
        else:
            lower, upper = normal_ends(metric, self.value, half_width)

        below, above = unseen.margins(half_width, level.tail)
        varies = below + above > 0  # Otherwise nothing at all shows how the metric varies.
        low, high = metric.range
        lowest = self.value - _saturated(below, room=np.abs(low - self.value))
        highest = self.value + _saturated(above, room=np.abs(high - self.value))
        lower = np.where((unseen.shares[0] > 0) | np.isnan(lower), np.fmin(lower, lowest), lower)
        upper = np.where((unseen.shares[1] > 0) | np.isnan(upper), np.fmax(upper, highest), upper)

        if metric.is_raised_by_noise:
            # Draws show only part of what noise adds to a maximum, and the less the fewer rows there are.
            bias = self.deviations.mean(axis=1).clip(min=0)
            lower = lower - (bias * (1.5 + self.scarcity) + 0.25 * self.scarcity * half_width)
        return np.where(varies, lower, np.nan), np.where(varies, upper, np.nan)

    def _stretch(self, level: Level) -> Array:
        """How much wider than its draws an interval from so few buckets must be."""
        stretch = np.ones(len(self.buckets))
        is_limited = ~np.isinf(self.buckets)
        buckets = self.buckets[is_limited]
        with np.errstate(divide="ignore", invalid="ignore"):
            stretch[is_limited] = level.t(buckets) / level.z * np.sqrt(np.abs((buckets + 1) / (buckets - 1)))
        return stretch


def _standard_error(deviations: Array, buckets: Array) -> Array:
    """The spread of draws. Multiplying K buckets gives (K − 1) / (K + 1) of the unbiased variance."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return deviations.std(axis=1) * np.sqrt((1 + 1 / buckets) / (1 - 1 / buckets))


def _saturated(margin: Array, room: Array) -> Array:
    """Many rows of one kind move a bounded metric less than in proportion, and never past its bound."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.isfinite(room) & (room > 0), room * -np.expm1(-margin / room), margin)


class Deviations(NamedTuple):
    """How some metrics of a curve move away from the sample's value.

    A curve is resampled in coarse steps, so only these changes are kept, and are added to the exact value.
    """

    drawn: Array  # As metrics × groups × draws.
    unseen: Array  # As metrics × groups × kinds of unseen row.
    evidence: Evidence  # By group.

    @classmethod
    def of(cls, values: Array, evidence: Sequence[Evidence]) -> "Deviations":
        """From values as metrics × groups × `VERSIONS`, and each group's evidence."""
        changes = values - values[..., :1]
        by_group = Evidence(*np.transpose(evidence))
        return cls(changes[..., DRAWN], np.nan_to_num(changes[..., DRAWN.stop :]), by_group)

    @classmethod
    def joined(cls, parts: Iterable["Deviations"]) -> "Deviations":
        """With the groups of all these parts."""
        drawn, unseen, evidence = zip(*parts, strict=True)
        return cls(np.hstack(drawn), np.hstack(unseen), Evidence(*np.hstack(evidence)))

    def around(self, values: Iterable[Array]) -> list[Draws]:
        """Each metric's draws, given its exact value in each group."""
        evidence = self.evidence
        draws = []
        for value, deviations, changes in zip(values, self.drawn, self.unseen, strict=True):
            unseen = Unseen.of(changes, _standard_error(deviations, evidence.buckets), evidence)
            drawn = value[:, np.newaxis] + deviations
            draws.append(Draws(value, drawn, None, evidence.buckets, unseen, scarcity(evidence.size)))
        return draws
