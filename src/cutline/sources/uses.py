"""Moved."""

from cutline.sources.roles import Read as Read
from cutline.sources.roles import with_reads as with_reads
