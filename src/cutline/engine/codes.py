"""Moved."""

from cutline.engine.numbering import Coded as Coded
from cutline.engine.numbering import encode as encode
from cutline.engine.numbering import encode_key as encode_key
from cutline.engine.numbering import scramble as scramble
from cutline.engine.numbering import to_numpy as to_numpy
