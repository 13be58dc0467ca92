"""What users pickled with a release opens whole. The files in stored/ were made by that release."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import microgrid as mg

STORED = Path(__file__).with_name("stored")


def stored(name, release="0.1.0"):
    return pickle.loads((STORED / f"{release}-{name}.pickle").read_bytes())


# The first three took 3 steps down a bowl centred on 3, each of which halved the distance.
@pytest.mark.parametrize(("name", "first"), [("plain", 31), ("two_numbers", 18), ("batches", 9)])
def test_the_costs_of_a_descent(name, first):
    descent = stored(name)
    assert type(descent) is mg.Descent
    assert_array_equal(descent.costs, first / np.array([1.0, 4, 16]), strict=True)
    assert repr(descent).startswith(f"Descent(steps=3, cost={first} -> ")


def test_the_params_of_a_descent():
    params = stored("plain").params
    assert_array_equal(params["w"], np.full((2, 1), 2.625, np.float32), strict=True)
    assert params["b"] == [2.625, 2.75]
    assert stored("batches").params == 2.625
    assert stored("two_numbers").params.tolist() == [2.625, 2.625]
    with pytest.raises(mg.InputError, match="pickled"):
        stored("two_numbers").plot_path()


def test_a_descent_that_diverged():
    error = stored("error")
    assert type(error) is mg.DivergenceError and "step 6" in str(error)
    for descent in (stored("diverged"), error.descent):
        assert_array_equal(descent.costs, 81.0 ** np.arange(6))
        assert descent.params == 3 + (-9) ** 5


def test_a_logistic_model():
    """It took two steps at rate 1, on the examples -1 and 1 with labels 0 and 1."""
    model, w = stored("model"), 0.5 + 1 / (1 + np.exp(0.5))
    assert_allclose(model.w, [[w]], strict=True)
    assert model.b == 0
    assert_allclose(model.costs, np.log1p(np.exp([0, -0.5])))
    assert_allclose(model.predict_proba([[2.0]]), 1 / (1 + np.exp(-2 * w)))
    assert model.predict([[-3, 3]]).tolist() == [[0, 1]]
    assert repr(model) == "logistic.Model(n_x=1, steps=2, cost=0.474077)"


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_variables_and_constants_have_their_values_and_names(release):
    leaves = stored("leaves", release)
    found = {key: (node.name, node.op.name, node.value.tolist()) for key, node in leaves.items()}
    assert found == {
        "w": ("w", "variable", [1, 2]),
        "b": ("bias", "variable", 3),
        "y": ("y", "constant", [1, 0]),
        "stepped": ("stepped", "variable", [3, 4]),
        "unnamed": (None, "constant", 7),
        "copied": ("bias", "variable", 3),
    }
    w = leaves["w"]
    np.sum(w * leaves["y"] * leaves["b"]).backward()
    assert_array_equal(w.grad, np.float32([3, 0]), strict=True)


@pytest.mark.parametrize(("release", "results"), [("0.1.0", {}), ("0.2.0", {"dx": "fail"})])
def test_a_report(release, results):
    report = stored("report", release)
    assert report == mg.Report("fail", "dx has the wrong sign.", "dx", results=results)
    assert not report and "wrong sign" in repr(report)


@pytest.mark.parametrize("name", ["0.1.0-leaves", "0.2.0-leaves", "0.1.0-error"])
def test_a_pickle_opens_before_microgrid_is_imported(name):
    script = f"import pickle; pickle.load(open({str(STORED / name)!r} + '.pickle', 'rb'))"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_new_pickles_name_only_public_paths():
    modules = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    old = [stored(name) for name in ("plain", "error", "model", "leaves")]
    *_, report = Watching(io.BytesIO(pickle.dumps([*old, stored("report", "0.2.0")]))).load()
    assert {each for each in modules if "microgrid" in each} == {"microgrid", "microgrid.logistic"}
    assert report.results["x"] == "fail"


@pytest.mark.parametrize("transform", [mg.grad, mg.value_and_grad, mg.hessian, mg.vmap])
def test_a_pickled_transform_names_only_public_paths(transform):
    function, x = mg.compile(transform(np.prod)), np.array([2.0, 3.0])
    pickled = pickle.dumps(function)
    assert b"microgrid." not in pickled
    np.testing.assert_equal(pickle.loads(pickled)(x), function(x))
