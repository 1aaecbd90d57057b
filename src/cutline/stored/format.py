"""Moved."""

from cutline.stored import CELL_COLUMNS as CELL_COLUMNS
from cutline.stored import LEFT_OUT as LEFT_OUT
from cutline.stored import MEASURED as MEASURED
from cutline.stored import NO_SCORE_PROBLEM as NO_SCORE_PROBLEM
from cutline.stored import STORED as STORED
from cutline.stored import UNNORMALIZED as UNNORMALIZED
from cutline.stored import Description as Description
from cutline.stored import Origin as Origin
from cutline.stored import columns_of as columns_of
from cutline.stored import default_grid as default_grid
from cutline.stored import fixed_grid as fixed_grid
from cutline.stored.merging import describe as describe
