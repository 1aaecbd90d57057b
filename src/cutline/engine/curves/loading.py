"""Moved."""

from cutline.engine.curves.rows import Peak as Peak
from cutline.engine.curves.rows import load as load
