"""Moved."""

from cutline.verbs.probabilities import Calibration as Calibration
from cutline.verbs.probabilities import are_quantiles as are_quantiles
from cutline.verbs.probabilities import calibration as calibration
