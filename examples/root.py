"""The slope of a root, with no need to differentiate the solver that found it.

Where F(x, p) = 0, the implicit function theorem gives dx/dp = -(∂F/∂p) / (∂F/∂x). For a fixed
point x = g(x, p), take F = g(x, p) - x. Here F is Kepler's equation, which places a planet.
"""

import numpy as np
from scipy.optimize import brentq

import microgrid as mg


def kepler(E, M, e):
    return E - e * np.sin(E) - M


def solve(M, e):
    return brentq(kepler, M - 1, M + 1, args=(M, e))


def slope_by(argnum):
    return lambda g, E, M, e: -g * mg.grad(kepler, argnum)(E, M, e) / mg.grad(kepler)(E, M, e)


anomaly = mg.operation(solve, slope_by(1), slope_by(2), name="anomaly")


def distance(M, e):
    return 1 - e * np.cos(anomaly(M, e))


dM, de = mg.grad(distance, argnums=(0, 1))(1.0, 0.5)
print(f"The distance is {distance(1.0, 0.5):.4f}, with slopes {dM:.4f} by M and {de:.4f} by e")
assert mg.gradcheck(distance, 1.0, 0.5, argnums=(0, 1))
