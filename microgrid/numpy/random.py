"""`numpy.random` as it is, so that `import microgrid.numpy.random` works."""

from numpy.random import *  # noqa: F403
