"""`scipy.stats`, with densities that are differentiable in the point and in the parameters.

As in SciPy, results are float64, a density is 0 outside its support, and bad parameters give NaN.
"""

from __future__ import annotations

import copy
import functools
import math
import sys
from typing import Any

import numpy as np
from scipy import special
from scipy import stats as _scipy

from ..arrays.values import detach
from ..graph.operation import Array, Rule
from ..graph.tape import Tracer
from ..ops.products import flipped
from ..ops.shape import shaped
from ..ops.special import log_t_density
from .linalg import triangular_solve
from .overloads import as_float64, overload, refuse_where

__all__ = _scipy.__all__

LOG_2_PI = math.log(2 * math.pi)
# SciPy's own tolerances, so that the same input is refused and the same support is found.
OFF_SIMPLEX = 1e-9  # how far the entries of a Dirichlet's point may add up from 1
NO_VARIANCE = 1e6 * np.finfo(float).eps  # an eigenvalue below this share of the largest is 0
OFF_SUPPORT = 1e3  # in units of that threshold, how far a point may lie along its eigenvector


def __getattr__(name: str) -> Any:
    return getattr(_scipy, name)


class Distribution:
    """One of SciPy's distributions, with `methods` in place of its own on nodes."""

    def __init__(self, name: str, **methods: Rule) -> None:
        self._name, self._methods = name, methods
        for log in methods.keys() & {"logpdf", "logpmf"}:
            methods[log.removeprefix("log")] = _then(np.exp, methods[log])
        for method, ours in methods.items():
            setattr(self, method, overload(getattr(self, method), f"{name}.")(ours))
        # `import microgrid.scipy.stats.norm` is how autograd's users write it.
        sys.modules[f"{__name__}.{name}"] = self  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(_scipy, self._name), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Frozen:
        return Frozen(self, args, kwargs)

    def __reduce__(self) -> str:
        return self._name


class Frozen:
    """A distribution with its parameters fixed, as `norm(0, 1)` is. It keeps copies of them."""

    def __init__(self, family: Distribution, args: Any, kwargs: dict[str, Any]) -> None:
        self._family, self._args = family, [*map(copy.copy, args)]
        self._kwargs = {name: copy.copy(value) for name, value in kwargs.items()}

    @functools.cached_property
    def _theirs(self) -> Any:
        return getattr(_scipy, self._family._name)(*self._args, **self._kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._family._methods:
            return getattr(self._theirs, name)
        kwargs = {key: value for key, value in self._kwargs.items() if key != "seed"}
        method = getattr(self._family, name)
        return lambda *point, **named: method(*point, *named.values(), *self._args, **kwargs)


def _then(last: Rule, first: Rule) -> Rule:
    return functools.wraps(first)(lambda *args, **kwargs: last(first(*args, **kwargs)))


def _where(condition: Array, value: Array, otherwise: float) -> Array:
    """`np.where`, with no step in the graph in the usual case that all is well."""
    known = not isinstance(condition, Tracer) and condition.all()
    return value if known else np.where(condition, value, otherwise)


def _if_valid(valid: Array, value: Array) -> Array:
    """NaN for bad parameters. It is multiplied in, so that the gradient is NaN too, and not 0."""
    known = not isinstance(valid, Tracer) and valid.all()
    return value if known else value * np.where(valid, 1, np.nan)


# Distributions of one variable. Each formula is for the standard form, and takes the point and
# then the shape parameters.


def _continuous(name: str, *shapes: str, **formulas: Rule) -> Distribution:
    """A family with a location, a scale, and shape parameters that are positive."""
    names = ("x", *shapes, "loc", "scale")
    low, high = getattr(_scipy, name).support(*[1] * len(shapes))

    def method(which: str, *args: Any, **kwargs: Any) -> Array:
        named = dict(zip(names, args, strict=False), **kwargs)
        given = {"loc": 0, "scale": 1} | named
        if len(named) != len(args) + len(kwargs) or given.keys() != set(names):
            raise TypeError(f"it takes {', '.join(names)}, each once")
        x, *shape, loc, scale = (as_float64(given[each]) for each in names)
        z = (x - loc) / scale
        result = formulas[which](z, *shape)
        if which == "logpdf":
            result = result - np.log(scale)
        if math.isfinite(low):
            below, above = detach(z) < low, detach(z) > high
            ends = {"logpdf": (-np.inf, -np.inf), "cdf": (0, 1), "sf": (1, 0)}[which]
            result = _where(~above, _where(~below, result, ends[0]), ends[1])
        for parameter in (*shape, scale):
            result = _if_valid(detach(parameter) > 0, result)
        return result

    return Distribution(name, **{which: functools.partial(method, which) for which in formulas})


norm = _continuous(
    "norm",
    logpdf=lambda z: -0.5 * z * z - LOG_2_PI / 2,
    cdf=special.ndtr,
    sf=lambda z: special.ndtr(-z),
    logcdf=special.log_ndtr,
    logsf=lambda z: special.log_ndtr(-z),
)
t = _continuous(
    "t",
    "df",
    logpdf=log_t_density,
    cdf=lambda z, df: special.stdtr(df, z),
    sf=lambda z, df: special.stdtr(df, -z),
    logcdf=lambda z, df: _log_t_tail(z, df),
    logsf=lambda z, df: _log_t_tail(-z, df),
)
gamma = _continuous(
    "gamma",
    "a",
    logpdf=lambda z, a: special.xlogy(a - 1, z) - z - special.gammaln(a),
    cdf=lambda z, a: special.gammainc(a, z),
    sf=lambda z, a: special.gammaincc(a, z),
)
chi2 = _continuous(
    "chi2",
    "df",
    logpdf=lambda z, df: (
        special.xlogy(df / 2 - 1, z / 2) - z / 2 - special.gammaln(df / 2) - math.log(2)
    ),
    cdf=lambda z, df: special.gammainc(df / 2, z / 2),
    sf=lambda z, df: special.gammaincc(df / 2, z / 2),
)
beta = _continuous(
    "beta",
    "a",
    "b",
    logpdf=lambda z, a, b: (
        special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b)
    ),
    cdf=lambda z, a, b: special.betainc(a, b, z),
    sf=lambda z, a, b: special.betainc(b, a, 1 - z),
)


def _log_t_tail(z: Array, df: Array) -> Array:
    """The log of the lower tail. Near 1, its digits are in the upper one."""
    return np.where(detach(z) > 0, np.log1p(-special.stdtr(df, -z)), np.log(special.stdtr(df, z)))


def _counted(k: Array, most: Array, log_mass: Array, valid: Array) -> Array:
    """`log_mass`, for a count from 0 to `most`."""
    possible = (k >= 0) & (k <= most) & (k == np.floor(k))
    return _if_valid(valid & (k == k), _where(possible, log_mass, -np.inf))


def _log_poisson(k: Array, mu: Array, loc: Array = 0) -> Array:
    k, mu = detach(as_float64(k) - as_float64(loc)), as_float64(mu)
    return _counted(k, np.inf, special.xlogy(k, mu) - special.gammaln(k + 1) - mu, detach(mu) >= 0)


def _poisson_cdf(k: Array, mu: Array, loc: Array = 0) -> Array:
    k, mu = np.floor(as_float64(k) - as_float64(loc)), as_float64(mu)
    return _if_valid(detach(mu) >= 0, _where(~(k < 0), special.gammaincc(k + 1, mu), 0))


def _log_binomial(k: Array, n: Array, p: Array, loc: Array = 0) -> Array:
    k, n, p = detach(as_float64(k) - as_float64(loc)), detach(as_float64(n)), as_float64(p)
    ways = special.gammaln(n + 1) - (special.gammaln(k + 1) + special.gammaln(n - k + 1))
    valid = (n >= 0) & (n == np.floor(n)) & (detach(p) >= 0) & (detach(p) <= 1)
    return _counted(k, n, ways + special.xlogy(k, p) + special.xlog1py(n - k, -p), valid)


poisson = Distribution("poisson", logpmf=_log_poisson, cdf=_poisson_cdf)
binom = Distribution("binom", logpmf=_log_binomial)
bernoulli = Distribution("bernoulli", logpmf=lambda k, p, loc=0: _log_binomial(k, 1, p, loc))


# Distributions of a vector.


def _log_dirichlet(x: Array, alpha: Array) -> Array:
    x, alpha = as_float64(x), as_float64(alpha)
    if alpha.ndim != 1 or len(alpha) - len(x) not in (0, 1):
        raise ValueError("alpha is a vector, and x has as many rows or one fewer")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    refuse_where(detach(alpha) <= 0, "A Dirichlet's alpha must be positive")
    outside = (detach(x) < 0) | (abs(np.sum(detach(x), 0) - 1) > OFF_SIMPLEX)
    refuse_where(outside, "A Dirichlet's x must not be negative, and must add up to 1")
    refuse_where((detach(x).T == 0) & (detach(alpha) < 1), "x cannot be 0 where alpha is below 1")
    log_beta = np.sum(special.gammaln(alpha)) - special.gammaln(np.sum(alpha))
    return np.squeeze(np.sum(special.xlogy(alpha - 1, x.T).T, 0) - log_beta)


def _mean_and_covariance(mean: Array, cov: Array) -> tuple[Array, Array]:
    """A vector and a matrix. `cov` may be a number, a diagonal, or a `stats.Covariance`."""
    cov = as_float64(1 if cov is None else getattr(cov, "covariance", cov))
    mean = np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else as_float64(mean)
    mean = mean.reshape(1) if mean.size == 1 else mean
    cov = cov * np.eye(mean.size) if cov.ndim == 0 else np.diag(cov) if cov.ndim == 1 else cov
    if cov.shape != mean.shape * 2:
        raise ValueError("mean is a vector, and cov a square matrix of its length")
    return mean, cov


def _log_normal(
    x: Array, mean: Array = None, cov: Array = 1, allow_singular: bool = False
) -> Array:
    x, (mean, cov) = as_float64(x), _mean_and_covariance(mean, cov)
    gap = (x[:, None] if x.ndim == 1 == mean.size else x) - mean
    rows = shaped(gap, (gap.size // mean.size, mean.size))
    if allow_singular:  # the density within the subspace that has any variance
        variances, directions = np.linalg.eigh(cov)
        least = NO_VARIANCE * np.max(abs(detach(variances)))
        refuse_where(detach(variances) < -least, "cov must be positive semidefinite")
        kept, along = detach(variances) > least, rows @ directions
        variances = np.where(kept, variances, 1)
        terms = np.where(kept, along * along / variances + np.log(variances) + LOG_2_PI, 0)
        beside = np.linalg.norm(np.where(kept, 0, detach(along)), axis=1)
        result = _where(~(beside >= OFF_SUPPORT * least), -np.sum(terms, 1) / 2, -np.inf)
    else:
        factor = np.linalg.cholesky(cov)
        z, diagonal = triangular_solve(factor, flipped(rows), lower=True), np.diag_indices(len(cov))
        result = -0.5 * np.sum(z * z, 0) - np.sum(np.log(factor[diagonal]) + LOG_2_PI / 2)
    return shaped(result, [size for size in gap.shape[:-1] if size != 1])


def _normal_entropy(mean: Array = None, cov: Array = 1) -> Array:
    mean, cov = _mean_and_covariance(mean, cov)
    return mean.size / 2 - _log_normal(np.zeros(mean.size), np.zeros(mean.size), cov)


dirichlet = Distribution("dirichlet", logpdf=_log_dirichlet)
multivariate_normal = Distribution(
    "multivariate_normal", logpdf=_log_normal, entropy=_normal_entropy
)
