"""Ranges of scores within which a group's labelled rows can stand for all of its rows.

The ranges depend on the scores and on which rows have a label, and never on what the labels say. Each
argument has a value for each filled bin of a fine grid, by rising score.
"""

from itertools import pairwise

import numpy as np

from cutline.metrics.record import Array

# In a range that is split off only for its scores: the labels that it has, or that it can expect.
_FEWEST_LABELS = 5
_EXPECTED_LABELS = 10
_MOST_RANGES = 128
_FAR_RATE = 2  # From this ratio of two ranges' rates, every segment keeps them apart.
_MOST_GUESSED = 0.25  # Of a segment's rows, the share for which labels picked at a far rate may stand.
_OTHER_RATE = 7.0  # The log of the likelihood ratio from which two ranges are labelled at different rates.
_NEIGHBOURS = 20  # The labels on either side of a gap that show how far apart labels usually are there.


def unlabelled_range(
    rows: Array, labelled: Array, chance: float, chance_at_ends: float
) -> tuple[int, int] | None:
    """The first and last bin of the longest run with no label, of those that chance does not explain.

    A cut-off leaves a wide one at the lowest or the highest scores, where less evidence will do.
    """
    if not labelled.any():
        return 0, len(rows) - 1
    filled = np.flatnonzero(labelled)
    rows_before = np.append(0, np.cumsum(rows))
    labels_before = np.append(0, np.cumsum(labelled))
    first = np.append(0, filled + 1)
    end = np.append(filled, len(rows))
    gaps = rows_before[end] - rows_before[first]

    # The nearest bins on either side that hold so many labels. The side with the sparser ones decides.
    below = np.maximum(
        np.searchsorted(labels_before, labels_before[first] - _NEIGHBOURS, "right") - 1, filled[0]
    )
    above = np.minimum(np.searchsorted(labels_before, labels_before[end] + _NEIGHBOURS), filled[-1] + 1)
    log_chance = np.full(len(gaps), -np.inf)
    for low, high in ((below, first), (end, above)):
        labels = labels_before[high] - labels_before[low]
        span = np.maximum(rows_before[high] - rows_before[low], 1)
        log_chance = np.maximum(log_chance, np.where(labels > 0, -labels * np.log1p(gaps / span), -np.inf))
    is_wide_end = ((first == 0) | (end == len(rows))) & (gaps > _MOST_GUESSED * rows.sum())
    unexplained = np.flatnonzero(
        log_chance < np.log(np.where(is_wide_end, max(chance, chance_at_ends), chance))
    )
    if not len(unexplained):
        return None
    longest = unexplained[gaps[unexplained].argmax()]
    return int(first[longest]), int(end[longest]) - 1


def unlabelled_class(labelled: Array) -> tuple[int, int] | None:
    """As `unlabelled_range`, where each bin is a predicted class. Chance is no excuse there."""
    lacking = np.flatnonzero(labelled == 0).tolist()
    return (lacking[0], lacking[-1]) if lacking else None


def labelling_rates(rows: Array, labelled: Array) -> Array:
    """The share of rows with a label, in steps. All segments together show steps that one alone would not."""
    split = _change_of_rate(rows, labelled)
    if split:
        rates = (_sides(labelled) / _sides(rows))[:, split - 1]
        if rates.max() >= _FAR_RATE * rates.min():
            sides = (slice(split), slice(split, None))
            return np.concatenate([labelling_rates(rows[side], labelled[side]) for side in sides])
    return np.full(len(rows), labelled.sum() / rows.sum())


def starts_of_steps(rates: Array, labelled: Array) -> Array:
    """The first bin of each step of `labelling_rates`. A step with no label joins a neighbour."""
    firsts = np.flatnonzero(np.diff(rates, prepend=-1))
    return np.append(0, firsts[np.add.reduceat(labelled, firsts) > 0][1:])


def thinly_labelled_range(rates: Array, rows: Array, labelled: Array) -> tuple[int, int] | None:
    """The first and last bin of the steps that have no label, if much would be guessed from unlike ones."""
    starts = starts_of_steps(rates, labelled)
    rate_of_labels = np.maximum.reduceat(rates * (labelled > 0), starts).repeat(np.diff([*starts, len(rows)]))
    thin = np.flatnonzero(_FAR_RATE * rates <= rate_of_labels)
    if rows[thin].sum() <= _MOST_GUESSED * rows.sum():
        return None
    run = max(np.split(thin, np.flatnonzero(np.diff(thin) > 1) + 1), key=lambda bins: rows[bins].sum())
    return int(run[0]), int(run[-1])


def range_starts(score: Array, rows: Array, labelled: Array, given: Array, *, is_alone: bool) -> Array:
    """The first bin of each range. The `given` ones are split where the share with a label changes, and then
    for as long as their rows' scores differ by enough to pay for one more.

    A group that `is_alone` has no others to show how its labels were picked, so its ranges follow them
    closely. That brings a slight bias, which would add up over many groups.
    """
    # A few extreme scores would get all the ranges.
    ends = np.quantile(score, [0.001, 0.999], weights=rows, method="inverted_cdf")
    score = np.nan_to_num(score.clip(*ends), posinf=0, neginf=0)
    score = score / max(np.abs(score).max(), 1e-300)
    score = score - np.average(score, weights=rows)
    # One more range adds about 1 / labels to the variance, since its size is then one more thing to go by.
    least_gain = (rows * np.square(score)).sum() / labelled.sum() / 2
    fewest = np.clip(labelled.sum() // _FEWEST_LABELS, 2, _FEWEST_LABELS) if is_alone else None

    starts = given.tolist()
    pending = list(pairwise([*starts, len(rows)]))
    while pending and len(starts) < _MOST_RANGES:
        first, end = pending.pop(0)
        span = slice(first, end)
        split = _change_of_rate(rows[span], labelled[span])
        split = split or _most_telling_split(score[span], rows[span], labelled[span], least_gain, fewest)
        if split:
            starts.append(first + split)
            pending += [(first, first + split), (first + split, end)]
    return np.sort(starts)


def _sides(values: Array) -> Array:
    """The sums below and above each split, as 2 × splits."""
    below = np.cumsum(values)[:-1]
    return np.array([below, values.sum() - below], np.float64)


def _change_of_rate(rows: Array, labelled: Array) -> int | None:
    def log_likelihood(rows: Array, labelled: Array) -> Array:
        counts = np.array([labelled, rows - labelled], np.float64)
        return np.asarray((counts * np.log(np.maximum(counts, 1) / rows)).sum(axis=0))

    labels = _sides(labelled)
    ratio = log_likelihood(_sides(rows), labels).sum(axis=0) - log_likelihood(rows.sum(), labelled.sum())
    return _best(np.where(labels.min(axis=0) > 0, ratio, 0), _OTHER_RATE)


def _most_telling_split(
    score: Array, rows: Array, labelled: Array, least_gain: float, fewest: int | None
) -> int | None:
    """With the `fewest` labels on either side or, if that is None, where enough are to be expected."""
    apart = (np.square(_sides(rows * score)) / _sides(rows)).sum(axis=0)
    gain = apart - (rows * score).sum() ** 2 / rows.sum()
    labels = _sides(labelled).min(axis=0)
    if fewest is not None:
        return _best(np.where(labels >= fewest, gain, 0), least_gain)
    expected = _sides(rows).min(axis=0) * labelled.sum() / rows.sum()
    split = _best(np.where(expected >= _EXPECTED_LABELS, gain, 0), least_gain)
    return split if split and labels[split - 1] > 1 else None


def _best(merits: Array, least: float) -> int | None:
    return int(merits.argmax()) + 1 if len(merits) and merits.max() > least else None
