"""Elementary functions for native kernels, on scalars and vectors of float64 or float32.

Each formula reduces its argument to a short interval and evaluates a polynomial there, with no
table. Errors are at most about 3 ulp, or 5 where one formula rests on others. Rarer functions
call the C library for each lane, and those built on such calls may lose two or three digits.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from .operands import Operand, alike, assemble, branch, float32, float64, int32, int64, intrinsic
from .vectors import absolute, across, maximum, rint, sqrt, where

__all__ = [
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "cbrt", "copysign",
    "cos", "cosh", "erf", "erfc", "erfcx", "exp", "exp2", "expm1", "floor_divide", "fmod",
    "gammaln", "hypot", "log", "log1p", "log2", "log10", "log_ndtr", "logaddexp", "logit", "ndtr",
    "power", "psi", "remainder", "sin", "sinh", "tan", "tanh",
]  # fmt: skip

LN2 = math.log(2)
# Constants as sums. All parts but the last are short, so their products with a whole number are
# exact. Each is what the earlier parts leave, rounded: to 32 bits for float64 and 9 for float32.
LN2_PARTS = {
    float64: (0.6931471806019545, -4.2009150726810846e-11),
    float32: (0.693359375, -0.00021219444005469057),
}
PI_PARTS = (3.1415926534682512, 1.2154201012607932e-10, 4.044532497422333e-21, 1.69568553207378e-31)
LARGEST_ANGLE = 1e6  # its multiple of π/2 has 20 bits


def _economised(term: Callable[[int], float], low: float, high: float, *sizes: int) -> dict:
    """Polynomials for float64 and float32 that stand for the series Σ term(n) xⁿ on [low, high].

    The remainder after dividing by Π(x - node) equals the series at every node, and Chebyshev's
    nodes make it almost the best polynomial of its size.
    """
    series = [term(n) for n in range(20)]
    nodes = [low + (high - low) * (chebyshev.chebpts1(size) + 1) / 2 for size in sizes]
    fits = [polynomial.polydiv(series, polynomial.polyfromroots(roots))[1] for roots in nodes]
    return dict(zip((float64, float32), fits, strict=True))


# eʳ = 1 + r + r² EXP(r);  2 artanh s = 2s + s³ LOG(s²);  sin r = r + r³ SIN(r²)
EXP = _economised(lambda n: 1 / math.factorial(n + 2), -LN2 / 2, LN2 / 2, 10, 5)
LOG = _economised(lambda n: 2 / (2 * n + 3), 0, (3 - math.sqrt(8)) ** 2, 7, 3)
SIN = _economised(lambda n: -((-1) ** n) / math.factorial(2 * n + 3), 0, math.pi**2 / 4, 8, 5)
# arctan r = r + r³ ARCTAN(r²)
ARCTAN = _economised(lambda n: -((-1) ** n) / (2 * n + 3), 0, (math.sqrt(2) - 1) ** 2, 11, 5)
FORMATS: dict[Any, np.finfo] = {float64: np.finfo(np.float64), float32: np.finfo(np.float32)}


# `_fma(x, y, z)` is x * y + z, as one instruction where the processor has it.
_fma, copysign = (functools.partial(intrinsic, name) for name in ("fmuladd", "copysign"))


def _polynomial(x: Operand, coefficients: np.ndarray) -> Operand:
    """Horner's rule in x² over pairs of terms, which halves the chain of dependent steps."""
    pairs = [coefficients[n : n + 2] for n in range(0, len(coefficients), 2)]
    terms = [_fma(x, pair[1], pair[0]) if len(pair) == 2 else pair[0] for pair in pairs]
    square = x * x
    return functools.reduce(lambda total, term: _fma(total, square, term), reversed(terms))


def _bits(x: Operand) -> Operand:
    return x.view(int64 if x.dtype == float64 else int32)


def _clip(x: Operand, low: float, high: float) -> Operand:
    x = where(x < low, low, x)
    return where(x > high, high, x)


def _split_exp(x: Operand, offset: int) -> tuple[Operand, Operand]:
    """Write eˣ as 2ᵏ (1 + m). Return m, and an integer whose low bits are k + offset."""
    # Adding this rounds to a whole number, which lands in the low bits of the sum.
    shift = 1.5 * 2.0 ** FORMATS[x.dtype].nmant + offset
    shifted = _fma(x, 1 / LN2, shift)
    k, r = shifted - shift, x
    for part in LN2_PARTS[x.dtype]:
        r = _fma(k, -part, r)
    return _fma(r * r, _polynomial(r, EXP[x.dtype]), r), _bits(shifted)


def _power_of_two(exponent: Operand, dtype: Any) -> Operand:
    """The float whose biased exponent is in the low bits of `exponent`."""
    return (exponent << FORMATS[dtype].nmant).view(dtype)


def _exp(x: Operand) -> Operand:
    form = FORMATS[x.dtype]
    x = _clip(x, (form.minexp - form.nmant - 2) * LN2, (form.maxexp + 1) * LN2)
    m, exponents = _split_exp(x, 2 * (form.maxexp - 1))
    # 2ᵏ comes as two factors, so that the last product overflows or underflows as eˣ does.
    half = exponents >> 1
    first, second = _power_of_two(half, x.dtype), _power_of_two(exponents - half, x.dtype)
    return _fma(m, first, first) * second


def _expm1(x: Operand) -> Operand:
    form = FORMATS[x.dtype]
    m, exponent = _split_exp(_clip(x, -40, (form.maxexp + 0.25) * LN2), form.maxexp - 2)
    half = _power_of_two(exponent, x.dtype)  # 2ᵏ itself overflows a little before eˣ does
    return where(absolute(x) < form.eps / 4, x, 2 * _fma(m, half, half - 0.5))


def _tanh(x: Operand) -> Operand:
    size = absolute(x)
    size = where(size > 20, 20, size)
    m, exponent = _split_exp(size + size, FORMATS[x.dtype].maxexp - 1)
    scale = _power_of_two(exponent, x.dtype)
    grown = _fma(m, scale, scale - 1)
    return copysign(grown / (grown + 2), x)


def _split_log(x: Operand) -> tuple[Operand, Operand]:
    """Write a normal x as m / 2ᵏ with √½ <= m < √2, and return m and k."""
    places, bits = FORMATS[x.dtype].nmant, _bits(x)
    exponent = (bits - _bits(x.constant(math.sqrt(0.5)))) >> places
    m = (bits - (exponent << places)).view(x.dtype)
    return m, (-exponent).astype(int32).astype(x.dtype)


def _log_near_one(f: Operand) -> Operand:
    s = f / (f + 2)  # log(1 + f) = 2 artanh s, and 2s = f - s f
    square = _fma(s, s, FORMATS[f.dtype].eps ** 2)  # kept clear of the slow subnormal numbers
    return _fma(-s, _fma(-square, _polynomial(square, LOG[f.dtype]), f), f)


def _join_log(x: Operand, f: Operand, k: Operand) -> Operand:
    """log x, where x is (1 + f) / 2ᵏ if it is positive and finite."""
    y = where(x < np.inf, _fma(k, -LN2, _log_near_one(f)), x)
    return where(x < 0, np.nan, where(x == 0, -np.inf, y))


def _log(x: Operand) -> Operand:
    form = FORMATS[x.dtype]
    subnormal = x < form.smallest_normal
    m, k = _split_log(where(subnormal, x * 2.0**form.nmant, x))
    return _join_log(x, m - 1, where(subnormal, k + form.nmant, k))


def _log1p(x: Operand) -> Operand:
    total = 1 + x
    m, k = _split_log(total)
    return _join_log(total, where(m == total, x, m - 1), k)


def _library(name: str, *arguments: Operand) -> Operand:
    """Call a function of the C library on each lane, in float64."""
    operands = alike(*arguments)
    first = operands[0]
    if first.count:
        return assemble([_library(name, *(x[n] for x in operands)) for n in range(first.count)])
    values = [x.astype(float64).value for x in operands]
    result = first.code.extern(name, values[0].type, *values)
    result.callee.attributes.add("readnone")  # nothing reads errno, so calls may move or merge
    return first.holding(result, float64).astype(first.dtype)


def _sine(r: Operand, dtype: Any) -> Operand:
    """sin r for |r| <= π/2, as exact as `dtype` needs."""
    square = r * r
    return r * _fma(square, _polynomial(square, SIN[dtype]), 1)


def _wave(name: str, phase: float, x: Operand) -> Operand:
    """sin(x + phase π), which is ±sin r for r = x - (k - phase) π."""

    def reduced() -> Operand:
        r, shift = x.astype(float64), 1.5 * 2.0**52
        shifted = _fma(r, 1 / math.pi, phase) + shift
        turns = shifted - shift - phase
        for part in PI_PARTS:
            r = _fma(turns, -part, r)
        y = _sine(r, x.dtype)
        return where((_bits(shifted) & 1) == 1, -y, y).astype(x.dtype)

    def anywhere() -> Operand:
        return _unless(absolute(x) > LARGEST_ANGLE, reduced, name, x)

    if x.count or phase:
        return anywhere()
    # A recurrence waits for each scalar, and a small angle is ready in half the time.
    return branch(absolute(x) < math.pi / 2, lambda: _sine(x, x.dtype), anywhere)


def _unless(unusual: Operand, formula: Callable[[], Operand], name: str, *x: Operand) -> Operand:
    """`formula()`, or the C library's function `name` if any lane is `unusual`."""
    return branch(~across(unusual, "or"), formula, lambda: _library(name, *x))


def _arctan(x: Operand) -> Operand:
    size = absolute(x)
    far, near = size > math.sqrt(2) + 1, size < math.sqrt(2) - 1
    r = where(near, size, where(far, -1, size - 1)) / where(near, 1, where(far, size, size + 1))
    square = _fma(r, r, FORMATS[x.dtype].eps ** 2)
    start = where(near, 0, where(far, x.constant(math.pi / 2), math.pi / 4))
    angle = start + _fma(r * square, _polynomial(square, ARCTAN[x.dtype]), r)
    return copysign(angle, x)


def _sinh(x: Operand) -> Operand:
    def formula() -> Operand:
        grown = _expm1(absolute(x))
        return copysign(0.5 * (grown + grown / (grown + 1)), x)

    return _unless(absolute(x) > 80, formula, "sinh", x)


def _cosh(x: Operand) -> Operand:
    grown = _exp(x)
    return _unless(absolute(x) > 80, lambda: 0.5 * (grown + 1 / grown), "cosh", x)


def _power(x: Operand, y: Operand) -> Operand:
    """exp(y log x), with the rounding error of that product carried past the exp."""
    base, exponent = x.astype(float64), y.astype(float64)

    def formula() -> Operand:
        m, k = _split_log(base)
        high, low = (k * -part for part in LN2_PARTS[float64])
        short = rint(exponent * 1024) * (1 / 1024)  # 13 bits, so its product with `high` is exact
        whole = short * high
        rest = _fma(exponent, _log_near_one(m - 1) + low, (exponent - short) * high)
        total = whole + rest
        lost = rest - (total - whole)
        return (_exp(total) * (1 + lost)).astype(x.dtype)

    usual = (base > 1e-30) & (base < 1e30) & (absolute(exponent) < 8)
    return _unless(~usual, formula, "pow", x, y)


def _function(name: str, formula: Callable | None = None, *, scalars: bool = False) -> Callable:
    """The C library's function `name`, replaced by `formula` for vectors and perhaps `scalars`."""

    def emit(*arguments: Operand) -> Operand:
        if formula and (scalars or any(each.count for each in arguments)):
            return formula(*alike(*arguments))
        return _library(name, *arguments)

    return emit


exp = _function("exp", _exp)
log = _function("log", _log)
expm1 = _function("expm1", _expm1, scalars=True)
log1p = _function("log1p", _log1p, scalars=True)
tanh = _function("tanh", _tanh, scalars=True)
sin = _function("sin", functools.partial(_wave, "sin", 0), scalars=True)
cos = _function("cos", functools.partial(_wave, "cos", 0.5), scalars=True)
tan = _function("tan", lambda x: _wave("sin", 0, x) / _wave("cos", 0.5, x))
power, sinh, cosh = _function("pow", _power), _function("sinh", _sinh), _function("cosh", _cosh)
arctan = _function("atan", _arctan)
arcsin = _function("asin", lambda x: _arctan(x / sqrt((1 - x) * (1 + x))))
arccos = _function("acos", lambda x: 2 * _arctan(sqrt((1 - x) / (1 + x))))
hypot, arctan2 = map(_function, ["hypot", "atan2"])
arcsinh, arccosh, arctanh = map(_function, ["asinh", "acosh", "atanh"])
cbrt, exp2, log2, log10, fmod = map(_function, ["cbrt", "exp2", "log2", "log10", "fmod"])
erf, erfc, gammaln = map(_function, ["erf", "erfc", "lgamma"])


def _divide(x: Operand, y: Operand) -> tuple[Operand, Operand]:
    """The quotient rounded down, and the remainder, which has the sign of y."""
    x, y = alike(x, y)
    rest = _library("fmod", x, y)
    wraps = where(y < 0, rest > 0, rest < 0)
    whole = rint((x - rest) / y)
    whole = copysign(where(wraps, whole - 1, whole), x / y)
    return where(y == 0, x / y, whole), copysign(where(wraps, rest + y, rest), y)


def floor_divide(x: Operand, y: Operand) -> Operand:
    return _divide(x, y)[0]


def remainder(x: Operand, y: Operand) -> Operand:
    return _divide(x, y)[1]


def logaddexp(x: Operand, y: Operand) -> Operand:
    return maximum(x, y) + _log1p(_exp(where(x == y, 0, -absolute(x - y))))


def logit(x: Operand) -> Operand:
    return where(x < 0.25, _log(x / (1 - x)), _log1p((x + x - 1) / (1 - x)))


def _in_float64(formula: Callable[[Operand], Operand]) -> Callable:
    @functools.wraps(formula)
    def emit(x: Operand) -> Operand:
        return formula(x.astype(float64)).astype(x.dtype)

    return emit


# Asymptotic series: √π x erfcx x = ERFCX(1 / x²);  ψ(x) = log x - 1 / 2x - PSI(1 / x²) / x²
ERFCX = np.cumprod([1.0, *(0.5 - n for n in range(1, 12))])
PSI = np.array([1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12])
FAR = 15  # from here on, ERFCX is exact to rounding


def _far_erfcx(x: Operand) -> Operand:
    inverse = 1 / where(x < FAR, FAR, x)
    return _polynomial(inverse * inverse, ERFCX) * inverse * (1 / math.sqrt(math.pi))


@_in_float64
def erfcx(x: Operand) -> Operand:
    return where(x < FAR, _exp(x * x) * _library("erfc", x), _far_erfcx(x))


@_in_float64
def ndtr(x: Operand) -> Operand:
    return 0.5 * _library("erfc", x * -math.sqrt(0.5))


@_in_float64
def log_ndtr(x: Operand) -> Operand:
    z = x * -math.sqrt(0.5)
    tail = 0.5 * _library("erfc", absolute(z))
    lower = _log(where(z < FAR, tail, 0.5 * _far_erfcx(z))) - where(z < FAR, 0, z * z)
    return where(x > 0, _log1p(-tail), lower)


@_in_float64
def psi(x: Operand) -> Operand:
    """The series at x + 10, less the ten steps to there, and reflected for negative x."""
    start = where(x < 0, 1 - x, x)
    inverse = 1 / (start + 10)
    square = inverse * inverse
    y = _log(start + 10) - 0.5 * inverse - square * _polynomial(square, PSI)
    for step in reversed(range(10)):
        y = y - 1 / (start + step if step else start)

    def reflected() -> Operand:
        part = x - rint(x)
        turn = where(part == 0, np.nan, math.pi / _library("tan", math.pi * part))
        return where(x < 0, y - turn, y)

    return branch(~across(x < 0, "or"), lambda: y, reflected)
