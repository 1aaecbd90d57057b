"""`--tolerance`: the least change that matters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from cutline.errors import ArgumentError, listing
from cutline.metrics.record import Array

Tolerances: TypeAlias = float | str | Sequence[float | str] | Mapping[str, float | str]
USUAL_TOLERANCE = 0.03
_NEAR_AN_END = 0.25  # Of the way from the reference to the end of the range, where that is less.


class _Amount(NamedTuple):
    size: float
    is_relative: bool


@dataclass(frozen=True)
class Tolerance:
    """One for all, and others for some columns."""

    general: _Amount | None  # None for the default.
    named: dict[str, _Amount]

    @classmethod
    def of(cls, asked: Tolerances | None, names: Sequence[str]) -> "Tolerance":
        if isinstance(asked, Mapping):
            asked = [f"{name}={amount}" for name, amount in asked.items()]
        items = asked if isinstance(asked, list | tuple) else [] if asked is None else [asked]
        found: dict[str, _Amount] = {}
        for name, _, text in (piece.rpartition("=") for item in items for piece in str(item).split(",")):
            if (name := name.strip()) and name not in names:
                raise ArgumentError(
                    f'--tolerance names "{name}", which is not watched. These are: {listing(names)}.'
                )
            found[name] = _amount(text.strip(), is_general=not name)
        return cls(found.pop("", None), found)

    def least(self, name: str, reference: Array | float, range: tuple[float, float] = (0, 1)) -> Array:
        """Where a metric has no fixed range, as cost has not, the general one is a share of the reference.

        The default shrinks near an end of the range: a rate of 0.1% could never fall by 0.03.
        """
        size, is_relative = self.named.get(name) or self.general or (USUAL_TOLERANCE, False)
        if is_relative or (name not in self.named and not np.isfinite(range).all()):
            least = size * np.abs(reference)
        elif name in self.named or self.general:
            least = np.asarray(size)
        else:
            least = np.minimum(size, _NEAR_AN_END * np.minimum(reference - range[0], range[1] - reference))
        return np.asarray(least * (1 - 1e-9))  # Less a hair, so that a change of exactly that much counts.


def _amount(text: str, *, is_general: bool) -> _Amount:
    is_relative = text.endswith("%")
    try:
        size = float(text.removesuffix("%")) / (100 if is_relative else 1)
    except ValueError:
        size = math.nan
    if not 0 <= size <= (1 if is_general and not is_relative else math.inf):
        raise ArgumentError(
            f'--tolerance is a change such as 0.05, or a share of the reference such as 10%, not "{text}".'
        )
    return _Amount(size, is_relative)
