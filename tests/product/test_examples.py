"""The examples of real work run, and agree with published figures and with scikit-learn."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import microgrid as mg


def run(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def test_scipy_optimize():
    assert run("scipy_optimize")["fit"].success


def test_adam_fits_the_wave():
    example = run("adam")
    assert example["cost"](example["params"], example["x"], example["y"]) < 0.01


def test_the_root_has_the_slopes_of_keplers_equation():
    anomaly = run("root")["anomaly"]
    E = anomaly(1.0, 0.5)
    assert_allclose(E - 0.5 * np.sin(E), 1)
    radius = 1 - 0.5 * np.cos(E)
    assert_allclose(mg.grad(anomaly, (0, 1))(1.0, 0.5), [1 / radius, np.sin(E) / radius])
    assert_allclose(mg.hessian(anomaly)(1.0, 0.5), -0.5 * np.sin(E) / radius**3)


def test_newton_gives_the_published_logit():
    example = run("newton")
    assert_allclose(example["w"], [-13.021347, 2.826113, 0.095158, 2.378688], atol=1e-6)
    assert_allclose(example["errors"], [4.931324, 1.262941, 0.141554, 1.064564], atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, mg.compile], ids=["eager", "compiled"])
def test_gaussian_process_agrees_with_scikit_learn(wrap):
    example = run("gaussian_process")
    x, y, theta = example["x"], example["y"], np.array([0.3, -0.2, -1.0])
    kernel = kernels.ConstantKernel() * kernels.RBF() + kernels.WhiteKernel()
    peer = GaussianProcessRegressor(kernel, alpha=0).fit(x[:, None], y)
    likelihood, slopes = peer.log_marginal_likelihood(theta, eval_gradient=True)
    value, gradient = wrap(mg.value_and_grad(example["cost"]))(theta, x, y)
    assert_allclose([value, *gradient], [-likelihood, *-slopes], rtol=1e-9)
    assert_allclose(example["found"].x, peer.kernel_.theta, atol=1e-3)
