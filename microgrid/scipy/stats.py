"""`scipy.stats`: the table of densities that are differentiable in the point and the parameters.

As in SciPy, results are float64, a density is 0 outside its support, and bad parameters give NaN.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy import exp, inf, log
from scipy import special
from scipy import stats as _scipy
from scipy.special import gammaln, log_expit, log_ndtr

from ..arrays.values import detach
from ..graph.operation import Array
from ..ops.products import flipped
from ..ops.shape import shaped
from ..ops.special import ROOT_2, log_t_density
from ..ties.kinks import anywhere
from .families import Density, Distribution, continuous, discrete, fixed_where, only_where
from .linalg import triangular_solve
from .overloads import as_float64, refuse_where

__all__ = _scipy.__all__

LOG_2, LOG_2_PI = math.log(2), math.log(2 * math.pi)
# SciPy's own tolerances, so that the same input is refused and the same support is found.
OFF_SIMPLEX = 1e-9  # how far the entries of a Dirichlet's point may add up from 1
NO_VARIANCE = 1e6 * np.finfo(float).eps  # an eigenvalue below this share of the largest is 0
OFF_SUPPORT = 1e3  # in units of that threshold, how far a point may lie along its eigenvector


def __getattr__(name: str) -> Any:
    return getattr(_scipy, name)


# Distributions of one variable.


def _log_normal_between(a: Array, b: Array) -> Array:
    """The log of the standard normal's mass from `a` to `b`, worked out in the lower tail."""
    a, b = (fixed_where(np.isinf(detach(each)), each) for each in (a, b))
    lower = detach(a) <= -detach(b)
    near, far = log_ndtr(np.where(lower, b, -a)), log_ndtr(np.where(lower, a, -b))
    return near + log(-np.expm1(far - near))


def _log_choose(n: Array, k: Array) -> Array:
    return gammaln(n + 1) - (gammaln(k + 1) + gammaln(n - k + 1))


norm = continuous(
    "norm",
    lambda z: Density(-0.5 * z * z - LOG_2_PI / 2),
    cdf=special.ndtr,
    logcdf=log_ndtr,
    ppf=special.ndtri,
)
t = continuous(
    "t", lambda z, df: Density(log_t_density(z, df)), cdf=lambda z, df: special.stdtr(df, z)
)
cauchy = continuous(
    "cauchy",
    lambda z: Density(-2 * log(np.hypot(1, z)) - math.log(math.pi)),
    cdf=lambda z: np.arctan2(1, -z) / math.pi,
)
laplace = continuous(
    "laplace",
    lambda z: Density(-abs(z) - LOG_2),
    logcdf=lambda z: np.where(detach(z) > 0, np.log1p(-exp(-z) / 2), z - LOG_2),
)
logistic = continuous("logistic", lambda z: Density(log_expit(z) + log_expit(-z)), logcdf=log_expit)
uniform = continuous(
    "uniform", lambda z: Density(0 * z), (0, 1), cdf=np.positive, sf=lambda z: 1 - z
)
expon = continuous(
    "expon", lambda z: Density(-z), (0, inf), cdf=lambda z: -np.expm1(-z), logsf=np.negative
)
halfnorm = continuous(
    "halfnorm",
    lambda z: Density(-0.5 * z * z + LOG_2 - LOG_2_PI / 2),
    (0, inf),
    cdf=lambda z: special.erf(z / ROOT_2),
    sf=lambda z: special.erfc(z / ROOT_2),
)
lognorm = continuous(
    "lognorm",
    lambda z, s: Density(-0.5 * (log(z) / s) ** 2 - log(s * z) - LOG_2_PI / 2),
    (math.ulp(0), inf),  # 0 itself is outside
    logcdf=lambda z, s: log_ndtr(log(z) / s),
    logsf=lambda z, s: log_ndtr(-log(z) / s),
)
weibull_min = continuous(
    "weibull_min",
    lambda z, c: Density(log(c) - z**c, z, c - 1),
    (0, inf),
    cdf=lambda z, c: -np.expm1(-(z**c)),
    logsf=lambda z, c: -(z**c),
)
gamma = continuous(
    "gamma",
    lambda z, a: Density(-z - gammaln(a), z, a - 1),
    (0, inf),
    cdf=lambda z, a: special.gammainc(a, z),
    sf=lambda z, a: special.gammaincc(a, z),
)
chi2 = continuous(
    "chi2",
    lambda z, df: Density(-z / 2 - gammaln(df / 2) - LOG_2, z / 2, df / 2 - 1),
    (0, inf),
    cdf=lambda z, df: special.gammainc(df / 2, z / 2),
    sf=lambda z, df: special.gammaincc(df / 2, z / 2),
)
beta = continuous(
    "beta",
    lambda z, a, b: Density(-special.betaln(a, b), z, a - 1, b - 1),
    (0, 1),
    cdf=lambda z, a, b: special.betainc(a, b, z),
    sf=lambda z, a, b: special.betaincc(a, b, z),
)
truncnorm = continuous(
    "truncnorm",
    lambda z, a, b: Density(-0.5 * z * z - LOG_2_PI / 2 - _log_normal_between(a, b)),
    support=lambda a, b: (a, b),
    valid=np.less,
    logcdf=lambda z, a, b: _log_normal_between(a, z) - _log_normal_between(a, b),
    logsf=lambda z, a, b: _log_normal_between(z, b) - _log_normal_between(a, b),
)
poisson = discrete(
    "poisson",
    lambda k, mu: Density(-gammaln(k + 1) - mu, mu, k),
    valid=lambda mu: mu >= 0,
    cdf=lambda k, mu: special.gammaincc(k + 1, mu),
)
bernoulli = discrete(
    "bernoulli", lambda k, p: Density(0.0, p, k, 1 - k), lambda p: (p >= 0) & (p <= 1), lambda p: 1
)
binom = discrete(
    "binom",
    lambda k, n, p: Density(_log_choose(detach(n), k), p, k, detach(n) - k),
    valid=lambda n, p: (n >= 0) & (n == np.floor(n)) & (p >= 0) & (p <= 1),
    most=lambda n, p: n,
)
nbinom = discrete(
    "nbinom",
    lambda k, n, p: Density(-special.betaln(n, k + 1) - log(n + k), p, n, k),
    valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
)


# Distributions of a vector.


def _log_dirichlet(x: Array, alpha: Array) -> Array:
    return np.squeeze(np.sum(_dirichlet_terms(x, alpha).log().T, 0))


def _dirichlet(x: Array, alpha: Array) -> Array:
    terms = _dirichlet_terms(x, alpha)
    if not anywhere([detach(terms.x) == 0]):
        return exp(np.squeeze(np.sum(terms.log().T, 0)))
    terms, zeros = terms.at_zeros()
    return np.squeeze(exp(np.sum(terms.log().T, 0)) * np.prod(zeros.T, 0))


def _dirichlet_terms(x: Array, alpha: Array) -> Density:
    """The density's factors, along the last axis."""
    x, alpha = as_float64(x), as_float64(alpha)
    if alpha.ndim != 1 or len(alpha) - len(x) not in (0, 1):
        raise ValueError("alpha is a vector, and x has as many rows or one fewer")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    refuse_where(detach(alpha) <= 0, "A Dirichlet's alpha must be positive")
    outside = (detach(x) < 0) | (abs(np.sum(detach(x), 0) - 1) > OFF_SIMPLEX)
    refuse_where(outside, "A Dirichlet's x must not be negative, and must add up to 1")
    refuse_where((detach(x).T == 0) & (detach(alpha) < 1), "x cannot be 0 where alpha is below 1")
    return Density(gammaln(np.sum(alpha)) / len(alpha) - gammaln(alpha), x.T, alpha - 1)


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
    refuse_where(~np.isfinite(detach(cov)), "cov must not hold NaN or inf")
    spectrum = np.linalg.eigvalsh(detach(cov))
    least = NO_VARIANCE * np.max(abs(spectrum))
    refuse_where(spectrum < -least, "cov must be positive semidefinite")
    if allow_singular:  # the density within the subspace that has any variance
        variances, directions = np.linalg.eigh(cov)
        kept, along = spectrum > least, rows @ directions
        variances = np.where(kept, variances, 1)
        terms = np.where(kept, along * along / variances + log(variances) + LOG_2_PI, 0)
        beside = np.linalg.norm(np.where(kept, 0, detach(along)), axis=1)
        result = only_where(~(beside >= OFF_SUPPORT * least), -np.sum(terms, 1) / 2, -inf)
    elif anywhere([spectrum <= least]):
        raise np.linalg.LinAlgError("cov is singular, which needs allow_singular=True.")
    else:
        factor = np.linalg.cholesky(cov)
        z, diagonal = triangular_solve(factor, flipped(rows), lower=True), np.diag_indices(len(cov))
        result = -0.5 * np.sum(z * z, 0) - np.sum(log(factor[diagonal]) + LOG_2_PI / 2)
    return shaped(result, [size for size in gap.shape[:-1] if size != 1])


def _normal(x: Array, mean: Array = None, cov: Array = 1, allow_singular: bool = False) -> Array:
    return exp(_log_normal(x, mean, cov, allow_singular))


def _normal_entropy(mean: Array = None, cov: Array = 1) -> Array:
    mean, cov = _mean_and_covariance(mean, cov)
    return mean.size / 2 - _log_normal(np.zeros(mean.size), np.zeros(mean.size), cov)


dirichlet = Distribution("dirichlet", logpdf=_log_dirichlet, pdf=_dirichlet)
multivariate_normal = Distribution(
    "multivariate_normal", logpdf=_log_normal, pdf=_normal, entropy=_normal_entropy
)
