"""Moved."""

from cutline.sources.storage import format_by_name as format_by_name
