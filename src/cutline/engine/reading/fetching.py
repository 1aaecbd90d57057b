"""Moved."""

from cutline.engine.reading.passes import fetch as fetch
from cutline.engine.reading.passes import source_schema as source_schema
