"""The common records run on another library's arrays, with no copy to or from NumPy's."""

import numpy as np
import pytest

import microgrid as mg
from microgrid import trees
from microgrid.graph.vertex import ancestors


class Elsewhere(np.lib.mixins.NDArrayOperatorsMixin):
    """As an array on a device: NumPy cannot read it, and it does not mix with NumPy's arrays."""

    def __init__(self, numbers):
        self.numbers = np.asarray(numbers)
        self.shape, self.dtype, self.ndim = np.shape(numbers), self.numbers.dtype, np.ndim(numbers)

    def __array__(self, *args, **kwargs):
        raise AssertionError("copied to the host")

    def __array_function__(self, function, types, args, kwargs):
        return there(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return there(getattr(ufunc, method), *args, **kwargs)

    def __getattr__(self, name):
        if name not in ("astype", "reshape", "transpose"):
            raise AttributeError(name)
        return lambda *args: there(getattr(self.numbers, name), *args)

    def __getitem__(self, key):
        return there(self.numbers.__getitem__, key)

    def __setitem__(self, key, value):
        there(self.numbers.__setitem__, key, value)

    T = property(lambda self: self.transpose())


def there(function, *args, **kwargs):
    assert not any(type(leaf) is np.ndarray for leaf in trees.flatten(args)), "a host array"
    args, kwargs = trees.transform(lambda leaf: getattr(leaf, "numbers", leaf), (args, kwargs))
    result = function(*args, **kwargs)
    return Elsewhere(result) if isinstance(result, np.ndarray | np.generic) else result


def model(W, X):
    H = np.tanh(X @ W) * mg.sigmoid(W[0]) - mg.relu(W.T[:, 1]) ** 2
    H = np.concatenate([H, np.sqrt(abs(H[np.array([0, 0])]))]).astype(np.float32)
    H[1] = np.max(H, axis=0) / np.sum(mg.softplus(H))
    return np.mean(np.log(mg.softmax(np.where(H > 0, H, np.exp(H)).reshape(3, -1))))


RANDOM = np.random.default_rng(0)
ROOT = model(mg.variable(RANDOM.normal(size=(2, 3))), RANDOM.normal(size=(4, 2)))
STEPS = {vertex.op.name: vertex for vertex in ancestors([ROOT._vertex]) if vertex.inputs}


@pytest.mark.parametrize("name", STEPS)
def test_a_record_runs_where_its_operands_are(name, monkeypatch):
    # The engine turns every operand into a NumPy array, in these two. That is no part of a record.
    for gate in ("clean", "floating"):
        monkeypatch.setattr(f"microgrid.graph.operation.{gate}", lambda value, user: value)
    step = STEPS[name]
    moved = [x if type(x) in (int, float) else Elsewhere(x) for x in step.operands]
    out = step.op.forward(*moved, **step.settings)
    np.testing.assert_allclose(out.numbers, step.value, 1e-5)
    g = np.ones_like(step.value)
    for position, rule in enumerate(() if step.op.joins else step.op.derivatives):
        if rule is not None and step.inputs[position] is not None:
            share = rule(Elsewhere(g), out, *moved, **step.settings)
            np.testing.assert_allclose(share.numbers, step.op.derive(step, position, g), 1e-4, 1e-6)
