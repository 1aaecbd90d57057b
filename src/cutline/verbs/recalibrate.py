"""Moved."""

from cutline.verbs.probabilities import FIGURES as FIGURES
from cutline.verbs.probabilities import recalibrate as recalibrate
