"""Moved."""

from cutline.engine.parallel import Cluster as Cluster
from cutline.engine.parallel import local_workers as local_workers
