"""A distribution that passes for SciPy's, and its methods, built from a few formulas."""

from __future__ import annotations

import copy
import functools
import pkgutil
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import exp, inf, log
from scipy import special, stats

from ..arrays.devices import together
from ..arrays.dispatch import call_on_constants
from ..arrays.operands import holds_nodes
from ..arrays.values import detach
from ..graph.operation import Array, Operand, Params, Rule
from ..graph.tape import Tracer
from ..ties.kinks import anywhere
from .overloads import as_float64, overload


class Distribution:
    """Passes for one of SciPy's distributions, with `methods` in place of its own on nodes."""

    _name: str
    _methods: list[str]

    def __init__(self, name: str, **methods: Rule) -> None:
        vars(self).update(_name=name, _methods=list(methods))
        for method, ours in methods.items():
            vars(self)[method] = overload(getattr(self, method), f"{name}.")(ours)
        # `import microgrid.scipy.stats.norm` is how autograd's users write it.
        sys.modules[f"{__package__}.stats.{name}"] = self  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(stats, self._name), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(getattr(stats, self._name), name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(getattr(stats, self._name))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{__package__}.stats:{self._name}",)

    def freeze(self, *args: Any, **kwargs: Any) -> Any:
        """The distribution with fixed parameters. Of plain numbers, it is SciPy's own object.

        As in SciPy, it sees later writes to its parameters, but for a covariance.
        """
        if holds_nodes([*args, *kwargs.values()]):
            if self._name == "multivariate_normal":
                args = *args[:1], *map(copy.copy, args[1:2]), *args[2:]
                kwargs = {key: copy.copy(x) if key == "cov" else x for key, x in kwargs.items()}
            return Frozen(self, args, kwargs)
        frozen = getattr(stats, self._name)(*args, **kwargs)
        cov = np.array(frozen.cov) if self._name == "multivariate_normal" else None
        for method in self._methods:
            vars(frozen)[method] = functools.partial(self._on_frozen, frozen, cov, method)
        return frozen

    __call__ = freeze

    def _on_frozen(self, frozen: Any, cov: Array, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """A method of SciPy's frozen distribution. On nodes it is ours, with its parameters."""
        if not holds_nodes(point := [*args, *kwargs.values()]):
            return getattr(type(frozen), method)(frozen, *args, **kwargs)
        if self._name == "multivariate_normal":
            return getattr(self, method)(*point, frozen.mean, cov, frozen.allow_singular)
        if self._name == "dirichlet":
            return getattr(self, method)(*point, frozen.alpha)
        return getattr(self, method)(*point, *frozen.args, **frozen.kwds)


@dataclass(frozen=True, eq=False)
class Frozen:
    """A distribution whose fixed parameters are nodes, as in `norm(mu, 1)`."""

    _family: Distribution
    args: tuple[Any, ...]
    kwds: Params

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._family._methods:
            family = self._family._name
            theirs = getattr(stats, family).__call__
            frozen = call_on_constants(theirs, f"stats.{family}.{name}", self.args, self.kwds)
            return getattr(frozen, name)
        kwargs = {key: value for key, value in self.kwds.items() if key != "seed"}
        method = getattr(self._family, name)
        return lambda *point, **named: method(*point, *named.values(), *self.args, **kwargs)


def only_where(condition: Array, value: Array, otherwise: Operand) -> Array:
    """`np.where`, with no step in the graph in the usual case that all is well."""
    known = not isinstance(condition, Tracer) and np.all(condition)
    return value if known else np.where(condition, value, otherwise)


def fixed_where(condition: Array, value: Array) -> Array:
    """`value`, through which no gradient flows where `condition` holds."""
    return only_where(~condition, value, detach(value))


def _if_valid(valid: Array, value: Array) -> Array:
    """NaN for bad parameters. It is multiplied in, so that the gradient is NaN too, and not 0."""
    known = not isinstance(valid, Tracer) and valid.all()
    return value if known else value * np.where(valid, 1, np.nan)


class Density(NamedTuple):
    """`exp(rest) * x**p * (1 - x)**q`.

    The powers are kept apart because a density of 0 can have a slope, as `6 * x * (1 - x)` has at
    0. That is lost in the exponential of a logarithm.
    """

    rest: Array
    x: Array = None
    p: Operand = None
    q: Operand = None

    def log(self) -> Array:
        total = self.rest if self.p is None else self.rest + special.xlogy(self.p, self.x)
        return total if self.q is None else total + special.xlog1py(self.q, -self.x)

    def at_zeros(self) -> tuple[Density, Array]:
        """The density without those powers whose base is 0, and the product of those."""
        rest, x, p, q = self
        low, high = detach(x) == 0, (detach(x) == 1) & (q is not None)
        rest = rest + special.xlogy(p, np.where(low, 1, x))
        if q is None:
            return Density(rest), np.where(low, x, 1) ** p
        rest = rest + special.xlog1py(q, -np.where(high, 0, x))
        return Density(rest), np.where(low, x, 1) ** p * np.where(high, 1 - x, 1) ** q


def _density(density: Density, inside: Array, scale: Array, in_logs: bool) -> Array:
    """A standard density or its logarithm, scaled, and 0 where it is not `inside` its support."""
    x, zeros = detach(density.x), None
    if not in_logs and x is not None and anywhere([(x == 0) | (x == 1) & (density.q is not None)]):
        density, zeros = density.at_zeros()
    result = only_where(
        inside, density.log() if scale is None else density.log() - log(scale), -inf
    )
    if in_logs:
        return result
    if zeros is None:
        return exp(result)
    overflows = (detach(zeros) == 0) & (detach(result) > 700)  # which would give inf * 0
    return exp(only_where(~overflows, result, 0)) * only_where(inside, zeros, 0)


def _arguments(names: list[str], defaults: Params, args: Any, kwargs: Params) -> list[Array]:
    named = dict(zip(names, args, strict=False), **kwargs)
    given = defaults | named
    if len(named) != len(args) + len(kwargs) or given.keys() != set(names):
        raise TypeError(f"it takes {', '.join(names)}, each once")
    return together(*(as_float64(given[each]) for each in names))


def _positive(*shape: Array) -> Array:
    return functools.reduce(np.logical_and, [each > 0 for each in shape], True)


def continuous(
    name: str, density: Rule, support: Any = (-inf, inf), valid: Rule = _positive, **formulas: Rule
) -> Distribution:
    """A family with a location and a scale, from the formulas of its standard form.

    Each formula takes the point `z` and then the shape parameters. A tail is given as it is, as its
    logarithm, or as both. With no upper tail, the distribution is symmetric.
    """
    shapes = (getattr(stats, name).shapes or "").replace(",", " ").split()
    symmetric = formulas.keys().isdisjoint(["sf", "logsf"])

    def tail(which: str, z: Array, *shape: Array) -> Array:
        if which in formulas:
            return formulas[which](z, *shape)
        if symmetric and which.endswith("sf"):
            return tail(which.replace("sf", "cdf"), -z, *shape)
        if which in ("cdf", "sf"):
            return exp(tail(f"log{which}", z, *shape))
        own, other = (
            tail(x, z, *shape) for x in (("cdf", "sf") if which == "logcdf" else ("sf", "cdf"))
        )
        return np.where(
            detach(own) < 0.5, log(own), np.log1p(-other)
        )  # near 1, `own` has no digits

    def method(which: str, *args: Any, **kwargs: Any) -> Array:
        names = ["q" if which == "ppf" else "x", *shapes, "loc", "scale"]
        x, *shape, loc, scale = _arguments(names, {"loc": 0, "scale": 1}, args, kwargs)
        allowed = valid(*map(detach, shape)) & (detach(scale) > 0)
        if which == "ppf":
            return _if_valid(allowed, loc + scale * formulas[which](x, *shape))
        low, high = support(*map(detach, shape)) if callable(support) else support
        # The scale moves neither an infinite point nor the edge of the support. Its slope there is
        # 0, though the chain rule would multiply 0 by inf.
        gap = x - loc
        unmoved = np.isinf(detach(gap)) | (detach(gap) == 0) & (low == 0)
        z = gap / fixed_where(unmoved, scale)
        at = detach(z)
        if which.endswith("pdf"):
            inside = ~((at < low) | (at > high) | np.isinf(at))
            return _if_valid(
                allowed, _density(density(z, *shape), inside, scale, which == "logpdf")
            )
        below, above = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-inf, 0), "logsf": (0, -inf)}[which]
        result = only_where(
            ~(at >= high), only_where(~(at <= low), tail(which, z, *shape), below), above
        )
        return _if_valid(allowed, result)

    methods = ["logpdf", "pdf", "cdf", "sf", "logcdf", "logsf", *formulas.keys() & {"ppf"}]
    return Distribution(name, **{which: functools.partial(method, which) for which in methods})


def discrete(
    name: str, mass: Rule, valid: Rule, most: Rule = lambda *_: inf, **tails: Rule
) -> Distribution:
    """A family of counts from 0 to `most`. Each formula takes the count and then the parameters."""
    names = ["k", *getattr(stats, name).shapes.split(", "), "loc"]

    def method(which: str, *args: Any, **kwargs: Any) -> Array:
        k, *shape, loc = _arguments(names, {"loc": 0}, args, kwargs)
        k, fixed = detach(k - loc), [*map(detach, shape)]
        if which == "cdf":
            result = only_where(
                ~(k < 0), only_where(k != inf, tails[which](np.floor(k), *shape), 1), 0
            )
        else:
            possible = (k >= 0) & (k <= most(*fixed)) & (k == np.floor(k)) & (k < inf)
            result = _density(mass(k, *shape), possible, None, which == "logpmf")
        return _if_valid(valid(*fixed) & (k == k), result)

    methods = ["logpmf", "pmf", *tails]
    return Distribution(name, **{which: functools.partial(method, which) for which in methods})
