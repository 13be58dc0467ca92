"""How much rounding to expect of floats, and imitations of it to measure its effect with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from ..graph.operation import Array, Operand, Shape
from ..graph.tape import dtype_of

Noise: TypeAlias = Callable[[Operand], Operand]  # from a value to an error in it

DOUBLE, SINGLE = 2.0**-52, 2.0**-23  # the machine epsilons of float64 and float32
ULPS = 16  # the error granted to one step, in units in the last place: enough for a long sum
ACCUMULATED = 50  # how many steps' rounding an entry of a right gradient may have gathered
MARGIN = 4  # an error that is estimated from a few samples may really be this many times as large
AGREEMENT = 1e-7  # about half a float64's digits: values this close are taken to be equal
PRECISE = 1e-6  # a relative agreement that does not come about by chance
MATERIAL = 1e-4  # a relative difference that is beyond rounding, even in float32


def epsilon_of(values: Iterable[Operand]) -> float:
    """The machine epsilon of the narrowest float among `values`."""
    dtypes = {dtype_of(value) for value in values}
    return max([DOUBLE, *(float(np.finfo(each).eps) for each in dtypes if each.kind == "f")])


def noises(epsilon: float) -> list[Noise]:
    """A few seeded sources of errors, each of up to `ULPS` units in a value's last place."""
    least = float(np.finfo(np.float64 if epsilon <= DOUBLE else np.float32).tiny)

    def noise(random: np.random.Generator, value: Operand) -> Operand:
        # Below the least normal float, the last place stops shrinking. An exact 0 has no error.
        unit = epsilon * np.sign(value) * np.maximum(abs(value), least)
        return np.nan_to_num(
            ULPS * unit * random.uniform(-1, 1, np.shape(value)), posinf=0, neginf=0
        )

    return [functools.partial(noise, np.random.default_rng(seed)) for seed in range(4)]


def spread(runs: Iterable[Operand], centre: Operand) -> Array:
    """How far any of `runs` is from `centre`, entry by entry."""
    gaps = [abs(run - centre) for run in runs if np.shape(run) == np.shape(centre)]
    return np.asarray(np.nan_to_num([np.zeros(np.shape(centre)), *gaps], posinf=0).max(axis=0))


def tolerance(epsilon: float) -> float:
    """The relative error of a right gradient that was computed with this machine epsilon."""
    return max(AGREEMENT, MARGIN * ULPS * epsilon)


def cotangent(shape: Shape, seed: int = 0) -> Operand:
    """A seeded gradient for a result, with both signs and no small entry. A float32 holds it."""
    values = np.random.default_rng(seed).uniform(-1, 1, shape)
    return np.array(values + np.copysign(0.5, values), np.float32).astype(float)[()]
