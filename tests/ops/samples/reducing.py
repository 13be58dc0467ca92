"""Reductions over axes."""

import numpy as np

import microgrid as mg

from . import reduction

TABLE = {
    reduction: [np.sum, np.mean, np.max, np.amax, np.min, np.amin, mg.softmax, mg.logsumexp],
}
