"""Seeded random NumPy programs, with broadcasts, views and writes, for differential tests.

`program(seed)` gives the source of `f(x, w, data)` and its arguments. Every step also runs on
complex numbers, which NumPy orders by their real parts, so plain NumPy gives the derivatives too.
"""

import random
from typing import NamedTuple

import numpy as np

# Around the widths of a vector register, which holds 2 to 16 entries, and of an unrolled loop.
SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 65)
LARGEST_VALUE = 30  # beyond this, float32 has too few digits left to compare
MOST_ENTRIES = 5000
TINY = 1e-30  # the complex step. Its square is lost in rounding, so the slope is exact

# `new` is a fresh name, `a` and `b` are earlier values, `axis` is 0 or -1, and `at` is an index.
ELEMENTWISE = (
    "{a} + {b}",
    "{a} - {b}",
    "{a} * {b}",
    "{a} * data",
    "0.5 - {a}",
    "{a} / (1 + {b} ** 2)",
    "np.tanh({a})",
    "np.sin({a})",
    "np.exp(-{a} * {a})",
    "np.sqrt(1 + {a} ** 2)",
    "np.log(1 + np.exp({a}))",
    "1 / (1 + np.exp(-{a}))",
    "np.maximum({a}, 0.3)",
    "np.where({a} > 0.3, {b}, {a} * {a})",
    "np.where(data > 0, {a}, 0.25)",
)
COMBINING = (
    "{a}.sum({axis})",
    "{a}.mean({axis}, keepdims=True)",
    "{a}.max({axis})",
    "np.mean({a})",
    "np.cumsum({a}, {axis}) / 4",
    "np.exp({a}) / np.exp({a}).sum({axis}, keepdims=True)",
    "np.log(np.exp({a}).sum({axis}))",
    "{a} @ {b}.T / 4",
    "{a}.T @ {b} / 4",
    "np.concatenate([{a}, {b}], {axis})",
    "np.stack([{a}, {b}], {axis})",
    "np.roll({a}, 1, {axis})",
    "{a}[[0, -1, 0]]",
    "{a}.copy()",
)
VIEWS = (
    "{a}",
    "{a}.T",
    "{a}[{at}]",
    "{a}[..., {at}]",
    "{a}[..., None]",
    "{a}.reshape(-1)",
    "np.broadcast_to({a}, (2, *{a}.shape))",
)
WRITES = (
    "{a} += {b}",
    "{a} *= np.cos({b})",
    "{a}[{at}] = 0.75",
    "{a}[..., {at}] = np.mean({b})",
    "{a}[{at}] = {b}[{at}]",
    "{a}[..., {at}] -= {b}[..., {at}]",
    "{a}[1:] += {a}[:-1]",
    "{a}[{a} > 0.3] *= 0.5",
)
INDICES = ("0", "-1", "1:", ":-1", "::2", "::-1")
KINDS = (ELEMENTWISE, ELEMENTWISE, COMBINING, VIEWS, WRITES)


class Program(NamedTuple):
    """`f(x, w, data)` is a scalar, to be differentiated by `x` and `w`."""

    lines: tuple  # the last one returns
    args: tuple

    @property
    def source(self):
        return "\n    ".join(["def f(x, w, data):", *self.lines])

    @property
    def f(self):
        scope = {"np": np}
        exec(self.source, scope)
        return scope["f"]

    def __str__(self):
        kinds = (f"{each.dtype}{list(each.shape)} {each.strides}" for each in self.args)
        return f"{self.source}\n# on {', '.join(kinds)}"

    def slope(self, direction, shift=(0, 0)):
        """The derivative along `direction`, at `(x, w) + shift`, by a complex step."""
        x, w, data = (each.astype(np.float64) for each in self.args)
        x += shift[0]
        w += shift[1]
        x, w = x.astype(complex), w.astype(complex)  # in place from here, to keep the memory order
        x += 1j * TINY * direction[0]
        w += 1j * TINY * direction[1]
        return self.f(x, w, data).imag / TINY


def program(seed):
    """The program with this number."""
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    rows, columns = choose.choice(SIZES[:7]), choose.choice(SIZES)
    if choose.random() < 0.25:
        rows, columns = columns, rows
    dtype = choose.choice([np.float64, np.float64, np.float32])
    shapes = (rows, columns), choose.choice([(columns,), (rows, 1), (1, 1)]), (rows, columns)
    args = tuple(
        numbers.uniform(-1, 1, shape).astype(dtype, order=choose.choice("CCF")) for shape in shapes
    )

    lines, names = ["v0 = x * 1.5", "v1 = w + 0.125"], ["v0", "v1"]  # arguments are never written
    length = choose.randint(5, 14)
    while len(lines) < length:
        kind = choose.choice(KINDS)
        step = choose.choice(kind).format(
            a=choose.choice(names[-3:]),
            b=choose.choice(names),
            axis=choose.choice([0, -1]),
            at=choose.choice(INDICES),
        )
        new = [] if kind is WRITES else [f"v{len(names)}"]
        step = " = ".join([*new, step])
        after = _values([*lines, step], names + new, args)
        # A write must change something, which one to an empty slice does not.
        if after and (new or not all(map(np.array_equal, after, _values(lines, names, args)))):
            lines, names = [*lines, step], names + new
    # An early value may have been written through a view, so one of those counts as well.
    counted = dict.fromkeys([names[-1], names[-2], choose.choice(names)])
    terms = (f"np.mean(np.sin({name} + {at}))" for at, name in enumerate(counted))
    return Program((*lines, f"return {' + '.join(terms)}"), args)


def _values(lines, names, args):
    """The value of each name, or None if NumPy refuses these lines or a value is too large."""
    try:
        with np.errstate(all="raise", under="ignore"):
            values = Program((*lines, f"return {', '.join(names)}"), args).f(*args)
    except (ValueError, IndexError, TypeError, FloatingPointError):
        return None
    moderate = all(0 < v.size <= MOST_ENTRIES and np.abs(v).max() < LARGEST_VALUE for v in values)
    return values if moderate else None
