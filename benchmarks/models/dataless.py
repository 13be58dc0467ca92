"""Functions of their parameters alone: Rosenbrock's valley, and a simulated pendulum."""

from functools import cache

import numpy as np

from ..case import Model

STEP = 0.05
STEPS = 100
STRETCH = 10


def rosenbrock_inputs(rng, n):
    return (rng.uniform(-1, 1, n),), ()


def rosenbrock(x, xp=np):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rosenbrock_by_hand(x):
    head = x[:-1]
    rise, gap = x[1:] - head * head, 1 - head
    dx = np.zeros_like(x)
    dx[1:] = 200 * rise
    dx[:-1] -= 2 * (head * dx[1:] + gap)
    return 100 * (rise @ rise) + gap @ gap, (dx,)


def pendulum_inputs(rng):
    return (1.0, 0.2, 4.0, 0.1), ()


def swing(angle, speed, stiffness, friction, xp):
    speed = speed - STEP * (stiffness * xp.sin(angle) + friction * speed)
    return angle + STEP * speed, speed


def pendulum(angle, speed, stiffness, friction, xp=np):
    for _ in range(STEPS):
        angle, speed = swing(angle, speed, stiffness, friction, xp)
    return angle**2 + speed**2


def jax_pendulum(angle, speed, stiffness, friction, xp):
    from jax.lax import fori_loop

    angle, speed = fori_loop(
        0, STEPS, lambda _, state: swing(*state, stiffness, friction, xp), (angle, speed)
    )
    return angle**2 + speed**2


@cache
def compiled_stretch(xp):
    def stretch(angle, speed, stiffness, friction):
        for _ in range(STRETCH):
            angle, speed = swing(angle, speed, stiffness, friction, xp)
        return angle, speed

    return xp.compile(stretch, dynamic=False, fullgraph=True)


def torch_pendulum(angle, speed, stiffness, friction, xp):
    """Compiled a stretch at a time, as `torch.compile` takes over a minute on the whole loop."""
    stretch = compiled_stretch(xp)
    for _ in range(STEPS // STRETCH):
        angle, speed = stretch(angle, speed, stiffness, friction)
    return angle**2 + speed**2


def pytensor_pendulum(angle, speed, stiffness, friction, xp):
    from pytensor import scan

    angles, speeds = scan(
        lambda *state: swing(*state, stiffness, friction, xp),
        outputs_info=[angle, speed],
        n_steps=STEPS,
        return_updates=False,
    )
    return angles[-1] ** 2 + speeds[-1] ** 2


ROSENBROCK = Model("rosenbrock", rosenbrock_inputs, rosenbrock, by_hand=rosenbrock_by_hand)
PENDULUM = Model(
    "simulation",
    pendulum_inputs,
    pendulum,
    {
        "jax": [jax_pendulum, pendulum],
        "torch.compile": [torch_pendulum],
        "pytensor": [pytensor_pendulum],
    },
)
