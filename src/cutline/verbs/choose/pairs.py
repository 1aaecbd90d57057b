"""The best pair of one group's cuts, for a goal that is made of linear forms.

Each form is then a part that depends on the upper cut, plus a part that depends on the lower one. So over a
block of upper cuts and a block of lower ones it is at most the sum of two maxima. The search opens only the
pairs of blocks that these bounds leave in the running (branch and bound), and is exact.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from cutline.metrics.linear import LOAD, LOWER, UPPER, VARIABLES
from cutline.metrics.record import Array

Pair: TypeAlias = tuple[int, int]  # The places of the lower cut and the upper one.

_WIDTH, _AT_ONCE = 16, 64  # The smaller blocks in a block, and the pairs of blocks that are opened together.
_LOWER_CHILDREN, _UPPER_CHILDREN = np.divmod(np.arange(_WIDTH**2), _WIDTH)


class Pairs:
    """`cuts` holds the variables of the forms. Rounding in those may be up to `dust` of their size."""

    def __init__(self, cuts: Array, dust: float) -> None:
        self._cuts, self._dust = cuts, dust
        self._size = np.pad(np.maximum(cuts.max(axis=1), -cuts.min(axis=1)), (0, len(VARIABLES) - len(cuts)))
        self._maxima: dict[bytes, list[Array]] = {}
        self._depth = 1
        while _WIDTH**self._depth < cuts.shape[1]:
            self._depth += 1

    def limit(self, form: Array, *, allows_zero: bool) -> Array:
        """A form that is at least 0 just where this one is above 0, or at it, whatever the rounding."""
        margin = self._rounding(form) or np.finfo(np.float64).tiny
        return np.append(form[0] + (margin if allows_zero else -margin), form[1:])

    def best(self, top: Array, bottom: Array, limits: Sequence[Array]) -> Pair | None:
        """The highest quotient within the limits. Among equals the fewest reviewed, then flagged."""
        limits = [*limits, self.limit(bottom, allows_zero=False)]
        if (pair := self.highest(top, limits)) is None:
            return None
        aim = top
        while bottom[1:].any():  # Dinkelbach's method: a pair that makes this form positive is a better one.
            aim = top - self._value(top, pair) / self._value(bottom, pair) * bottom
            if (better := self.highest(aim, limits, pair)) == pair or better is None:
                break
            pair = better
        for tie_break in self._tie_breaks():
            limits.append(self.limit(np.append(aim[0] - self._value(aim, pair), aim[1:]), allows_zero=True))
            pair, aim = self.highest(tie_break, limits, pair, most=0) or pair, tie_break
        return pair

    def _tie_breaks(self) -> list[Array]:
        """Minus the rows that are reviewed, and minus those that are flagged."""
        rows = [LOAD] if len(self._cuts) > LOAD else [VARIABLES.index("tp"), VARIABLES.index("fp")]
        flagged, sent = np.zeros((2, LOWER.stop))
        flagged[UPPER][rows] = sent[LOWER][rows] = 1
        return [flagged - sent, -flagged]

    def highest(
        self, aim: Array, limits: Sequence[Array], start: Pair | None = None, most: float = np.inf
    ) -> Pair | None:
        """The pair with the highest form, which cannot pass `most`. `start` stays unless one is better."""
        forms, rounding = np.array([aim, *limits]), self._rounding(aim)
        found, floor = start, -np.inf if start is None else self._value(aim, start) + rounding

        def descend(level: int, lower: Array, upper: Array) -> None:
            nonlocal found, floor
            lower, upper = (
                (own[:, np.newaxis] * _WIDTH + children).ravel()
                for own, children in ((lower, _LOWER_CHILDREN), (upper, _UPPER_CHILDREN))
            )
            real = np.flatnonzero((lower <= upper) & (upper * _WIDTH**level < self._cuts.shape[1]))
            lower, upper = lower[real], upper[real]
            values = (
                forms[:, :1]
                + self._most(forms[:, UPPER], level, upper)
                + self._most(forms[:, LOWER], level, lower)
            )
            bound = np.minimum(values[0], most)
            live = np.flatnonzero((bound > floor) & (values[1:] >= 0).all(axis=0))
            if level == 0 and len(live):
                best = live[np.argmax(bound[live])]
                found, floor = (int(lower[best]), int(upper[best])), bound[best] + rounding
                return
            live = live[np.argsort(-bound[live], kind="stable")]
            for some in np.split(live, np.arange(1, len(live), _AT_ONCE)):
                if not len(some := some[bound[some] > floor]):
                    break
                descend(level - 1, lower[some], upper[some])

        descend(self._depth - 1, np.zeros(1, np.intp), np.zeros(1, np.intp))
        return found

    def _most(self, parts: Array, level: int, blocks: Array) -> Array:
        """Each part's maximum in these blocks. Those of level 0 are single cuts."""
        parts = parts[:, : len(self._cuts)]
        if level == 0:
            return parts @ self._cuts[:, blocks]
        for part in (part for part in parts if part.tobytes() not in self._maxima):
            levels = [part @ self._cuts]
            for _ in range(1, self._depth):
                levels.append(np.maximum.reduceat(levels[-1], np.arange(0, len(levels[-1]), _WIDTH)))
            self._maxima[part.tobytes()] = levels[1:]
        return np.array([self._maxima[part.tobytes()][level - 1][blocks] for part in parts])

    def _value(self, form: Array, pair: Pair) -> float:
        lower, upper = self._cuts[:, list(pair)].T
        return float(form[0] + form[UPPER][: len(upper)] @ upper + form[LOWER][: len(lower)] @ lower)

    def _rounding(self, form: Array) -> float:
        return float(self._dust * (abs(form[0]) + (np.abs(form[UPPER]) + np.abs(form[LOWER])) @ self._size))
