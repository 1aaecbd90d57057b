"""Moved."""

from cutline.engine.curves.cuts import Best as Best
from cutline.engine.curves.cuts import Cuts as Cuts
from cutline.engine.curves.cuts import Merit as Merit
from cutline.engine.curves.cuts import Search as Search
