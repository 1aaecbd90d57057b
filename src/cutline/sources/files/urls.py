"""Moved."""

from cutline.sources.storage import StorageOptions as StorageOptions
from cutline.sources.storage import shown as shown
