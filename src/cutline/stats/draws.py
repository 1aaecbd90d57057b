"""Resampling from sums, with no return to the rows.

Every result row uses the same seeded random numbers. So an interval depends on its own counts alone, and is
the same in `sweep` as in `matrix`, whatever else was asked for.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from statistics import NormalDist

import numpy as np

from cutline.engine.batches import BUCKETS
from cutline.errors import ArgumentError
from cutline.metrics.record import Array

USUAL_LEVEL = 0.95
DRAWS = 1024
JEFFREYS = 0.5  # Made-up rows in a cell, so that an empty one still varies.
SEED = 20_240_229
_MOST_CELLS = 10
_LATTICE = 313  # Of the odd multipliers for 1,024 points, the one that fills eight dimensions most evenly.
_TABLE_STEP, _TABLE_END = 1 / 16, 8.125


@dataclass(frozen=True)
class Level:
    """A two-sided confidence level."""

    value: float

    @classmethod
    def of(cls, interval: float | None) -> "Level | None":
        return None if interval is None else cls.usual(interval)

    @classmethod
    def usual(cls, interval: float | None) -> "Level":
        if interval is not None and not (isinstance(interval, float) and 0.5 <= interval <= 0.999):
            raise ArgumentError(f"--interval is a level from 0.5 to 0.999, such as 0.95, not {interval}.")
        return cls(USUAL_LEVEL if interval is None else interval)

    def among(self, picks: float) -> "Level":
        """The level at which so many intervals hold together (Bonferroni)."""
        return Level(1 - (1 - self.value) / max(picks, 1))

    @property
    def tail(self) -> float:
        return (1 - self.value) / 2

    @property
    def z(self) -> float:
        return NormalDist().inv_cdf(1 - self.tail)

    def t(self, samples: Array) -> Array:
        """Student's multiplier for a spread estimated from this many samples. NaN for fewer than two."""
        from scipy.special import stdtrit

        return np.asarray(stdtrit(np.where(samples > 1, samples - 1, np.nan), 1 - self.tail))


@cache
def _gamma_tables() -> tuple[Array, Array]:
    """Evenly spread normal deviates, and the matching Gamma deviates for small shapes."""
    from scipy.special import gammaincinv, ndtri

    # A shifted Korobov lattice: its points fill the cube more evenly than random ones.
    steps = np.array([pow(_LATTICE, cell, DRAWS) for cell in range(_MOST_CELLS)])[:, np.newaxis]
    shifts = np.random.default_rng(SEED).integers(0, DRAWS, steps.shape)
    uniform = ((np.arange(DRAWS) * steps + shifts) % DRAWS + 0.5) / DRAWS
    shapes = np.arange(1, _TABLE_END / _TABLE_STEP + 2) * _TABLE_STEP
    return ndtri(uniform), gammaincinv(shapes[np.newaxis, :, np.newaxis], uniform[:, np.newaxis])


def gamma(shape: Array, stream: int) -> Array:
    """Gamma deviates as shapes × draws. Different streams are independent."""
    normal, table = (found[stream] for found in _gamma_tables())
    # Wilson and Hilferty's cube of a normal, which is close from a shape of 8.
    ninth = 1 / (9 * shape[:, np.newaxis])
    root = np.sqrt(ninth) * normal + (1 - ninth)
    draws: Array = root * root * root * shape[:, np.newaxis]
    small = np.flatnonzero(shape < _TABLE_END)
    share, below = np.modf(shape[small, np.newaxis] / _TABLE_STEP - 1)
    row = below[:, 0].astype(np.intp)
    draws[small] = table[row] * (1 - share) + table[row + 1] * share
    return draws


def _exponential(size: int) -> Array:
    """Evenly spread exponential values of mean 1, rising."""
    values: Array = -np.log((np.arange(size)[::-1] + 0.5) / size)
    return values / values.mean()


@cache
def bucket_weights() -> Array:
    """Weights of the Bayesian bootstrap, as buckets × draws. Each bucket gets the same values."""
    return np.random.default_rng(SEED).permuted(np.tile(_exponential(DRAWS)[::-1], (BUCKETS, 1)), axis=1)


@cache
def _balanced_spectrum() -> Array:
    """Of exponential weights, in an order that is hardly correlated with any rotation of itself."""
    values, rng = _exponential(BUCKETS), np.random.default_rng(SEED)
    weights = rng.permuted(np.tile(values, (16, 1)), axis=1)
    for _ in range(40):  # No correlation is a flat spectrum. Flatten it, then restore the values by rank.
        spectra = np.fft.rfft(weights)
        weights = values[np.fft.irfft(spectra / np.abs(spectra)).argsort().argsort()]
    spectra = np.fft.rfft(weights)
    return np.asarray(spectra[np.abs(spectra[:, 1:]).std(axis=1).argmin()])


def balanced_draws(sums: Array) -> Array:
    """From sums as … × buckets: the sample's total, then one draw's total for each bucket.

    The draws weight the buckets by the rotations of one set of weights, which is a convolution. No two
    buckets' weights are correlated, so these few draws give a spread as well as thousands of random ones.
    They are too few for percentiles.
    """
    drawn = np.empty((*sums.shape[:-1], BUCKETS + 1))
    spectra = np.fft.rfft(sums)
    drawn[..., 0] = spectra[..., 0].real
    spectra *= _balanced_spectrum()
    np.fft.irfft(spectra, out=drawn[..., 1:])
    return drawn


@lru_cache(8)
def made_up_draws(size: int, rows: float) -> Array:
    """The weight of so many made-up rows in each of `balanced_draws`, for `size` independent cells."""
    from scipy.special import gammaincinv

    evenly = gammaincinv(rows, (np.arange(BUCKETS) + 0.5) / BUCKETS)
    return np.random.default_rng(SEED).permuted(np.tile(evenly, (size, 1)), axis=1)


def error_of_draws(moved: Array, buckets: Array) -> Array:
    """The spread of draws. Weighting K buckets gives (K − 1) / (K + 1) of the unbiased variance."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(moved.std(axis=-1) * np.sqrt((1 + 1 / buckets) / (1 - 1 / buckets)))


def small_sample_factor(buckets: Array, level: Level) -> Array:
    """How much wider than its draws an interval from this many buckets must be."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(level.t(buckets) / level.z * np.sqrt(np.abs((buckets + 1) / (buckets - 1))))


def row_weights(sums: Array, squares: Array, classes: Array, rows: Array | None = None) -> Array:
    """What one row weighs in each of cells × results, as Σw² / Σw. An empty cell borrows from its class.

    With its `rows`, so does a cell whose own weights are uneven: it may lack the heavy ones by chance.
    """
    same = classes[:, np.newaxis] == classes
    found = [np.ones(sums.shape)]
    for among in (np.ones_like(same), same, np.eye(len(classes), dtype=bool)):
        total = among @ sums
        found.append(np.divide(among @ squares, total, out=found[-1].copy(), where=total > 0))
    *_, of_class, own = found
    if rows is None:
        return own
    evenness = np.where(rows > 1, sums / own / np.maximum(rows, 1), 0.5)
    return np.asarray(own * np.maximum(of_class / own, 1) ** (1 - evenness))


def draw_cells(sums: Array, each: Array, buckets: Array | None, prior: Array | float = JEFFREYS) -> Array:
    """Cells × results × draws, from the cells' sums, what a row weighs, and perhaps their sums by bucket.

    Independent rows give a Dirichlet distribution over the cells, which is the Bayesian bootstrap in closed
    form. Each cell has a `prior` of made-up rows, by default Jeffreys', so that an empty one still varies.
    """
    shapes = (sums / each if buckets is None else np.zeros(sums.shape)) + np.reshape(prior, (-1, 1))
    draws = np.array([gamma(shape, k) * each[k, :, np.newaxis] for k, shape in enumerate(shapes)])
    return draws if buckets is None else draws + buckets @ bucket_weights()
