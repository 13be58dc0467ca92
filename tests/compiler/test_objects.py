"""Objects as parameters mean the same compiled as they do under plain `mg.grad`."""

import dataclasses
import functools

import numpy as np
import pytest

import microgrid as mg

X = np.random.default_rng(0).normal(size=(3000, 2))


@dataclasses.dataclass
class Net:
    w: np.ndarray
    extra: object = None
    b: float = 0
    steps: int = 3

    def penalty(self):
        return np.sum(self.w**2)

    @functools.cached_property
    def norm(self):
        return np.sum(self.w**2)


def cost(net, term):
    return np.mean(np.tanh(X @ net.w + net.b)) * net.steps + term(net)


def with_extra(make):
    net = Net(np.ones(2))
    net.extra = make(net)
    return net


def effect(f):
    return lambda *args: print(end="") or f(*args)


@pytest.mark.parametrize("wrap", [lambda f: f, effect], ids=["pure", "with effects"])
@pytest.mark.parametrize(
    ("extras", "term"),
    [
        ([lambda net: net.penalty], lambda net: net.extra()),
        ([lambda net: functools.partial(np.sum, net.w)], lambda net: net.extra()),
        ([lambda net: net.norm], lambda net: net.norm),
        ([lambda net: [net.w], lambda net: [net.w + 0]], lambda net: np.sum(net.extra[0] ** 2)),
        ([lambda net: [net.w + 0], lambda net: [net.w]], lambda net: np.sum(net.extra[0] ** 2)),
        (
            [lambda net: ([1.0], [1.0]), lambda net: ([1.0],) * 2],
            lambda net: net.extra[0][0] + net.extra[1][0],
        ),
    ],
)
def test_the_gradient_is_the_plain_one(numpy_only, free_builds, wrap, extras, term):
    plain = mg.grad(wrap(cost))
    compiled = mg.compile(plain)
    for net in map(with_extra, extras * 2):
        ours, theirs = compiled(net, term), plain(net, term)
        np.testing.assert_allclose([*ours.w, ours.b], [*theirs.w, theirs.b])
        assert ours.steps is None
        if isinstance(theirs.extra, list | tuple):
            np.testing.assert_allclose(ours.extra, theirs.extra)


def test_tied_weights_are_recorded(numpy_only):
    gradient = mg.grad(lambda net: np.sum(net.w * net.extra))
    compiled = mg.compile(lambda net: gradient(net).w)
    assert compiled(with_extra(lambda net: net.w)).tolist() == [2, 2]
    assert compiled.source.startswith("# As NumPy")


@pytest.mark.parametrize("make", [lambda net: lambda: net.w, lambda net: net.w[:]])
def test_what_is_refused_is_refused_compiled(numpy_only, make):
    compiled = mg.compile(mg.grad(lambda net: np.sum(net.w**2)))
    compiled(with_extra(lambda net: net.w + 0))
    with pytest.raises(mg.UnsupportedError, match="extra"):
        compiled(with_extra(make))


def test_data_may_overlap(numpy_only, twins):
    f = twins(mg.grad(lambda w, data: np.sum(data.extra @ w) / np.sum(data.w)))
    f.recorded(np.ones(2), Net(X, X[:100]))
