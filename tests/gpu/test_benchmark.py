"""The benchmark compares like with like, and reports a wrong answer as one."""

import numpy as np
import pytest

import microgrid as mg
from benchmarks import gpu


@pytest.mark.parametrize("name", gpu.MODELS)
def test_the_peers_compute_the_same_cost(name):
    W, b, X, Y = (each.astype(np.float64) for each in gpu.problem(np, name, 5, 40))
    J, gradients = mg.value_and_grad(gpu.MODELS[name], (0, 1))(W, b, X, Y)
    by_hand, by_hand_gradients = gpu.by_hand(np, name, W, b, X, Y)
    loss = gpu.losses(np, mg.softplus, lambda Z: Z - mg.logsumexp(Z, 0))[name]
    np.testing.assert_allclose([by_hand, loss(W @ X + b, Y).sum() / 40], J)
    np.testing.assert_allclose(np.hstack(by_hand_gradients), np.hstack(gradients), atol=1e-14)


def test_a_wrong_answer_counts_in_no_ratio():
    results = {"mg.compile": {0: (10, 0)}, "jax.jit": {0: (1, 0.5)}, "PyTorch": {0: (30, 0)}}
    row = gpu.table([("logistic", 30, 569)], results).splitlines()[-1]
    assert "| 1 (wrong) |" in row and row.endswith("| 3.00 | nan | met |")
