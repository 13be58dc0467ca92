"""`numpy.linalg`, with lists of nodes as operands."""

import numpy.linalg as _linalg
from numpy.linalg import *  # noqa: F403

from .overloads import overloads_in as _overloads_in

globals().update(_overloads_in(_linalg))
