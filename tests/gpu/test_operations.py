"""Every function that works on nodes gives the host's derivatives on a device, and there."""

import re

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from ops.samples import discover

import microgrid as mg
from microgrid.transforms import trees

ONLY_IN_SCIPY = "solve_triangular|solve_sylvester|sqrtm|expm|sparse.*|iv|ive|jv|yv|stdtr"
SAMPLES = discover()
NAMES = [getattr(function, "__name__", None) or function.name for function, _ in SAMPLES]


@pytest.mark.parametrize(("function", "sample"), SAMPLES, ids=NAMES)
@settings(max_examples=3, phases=[Phase.generate])
@given(data=st.data())
def test_gradient_and_curvature(device, function, sample, data):
    call, shapes = sample(function, data.draw)
    random = np.random.default_rng(0)
    point = [random.uniform(0.3, 1.8, shape) * random.choice([-1, 1], shape) for shape in shapes]

    def total(point):
        results = trees.flatten(call(*point))
        # An even function, as a card may give an eigenvector the other sign.
        return np.sum(point[0]) + sum(np.sum(np.cos(each * 1.0)) for each in results)

    try:
        device.agrees(mg.value_and_grad(total), point, slack=1000)
        device.agrees(mg.hvp(total), point, point, slack=1000)
    except mg.UnsupportedError as error:
        if not re.match(f"CuPy cannot do this ({ONLY_IN_SCIPY}) ", str(error)):
            raise
