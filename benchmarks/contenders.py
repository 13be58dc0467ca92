"""Who is timed. A library is imported only in the process that times it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .case import Arrays, Function

Call = Callable[[], Any]


class Contender(NamedTuple):
    """`prepare(f, params, data)` returns a call that gives `(value, gradients)`, fully computed."""

    form: str
    prepare: Callable[[Function, Arrays, Arrays], Call]
    peer: bool = True


def microgrid_compiled(f: Function, params: Arrays, data: Arrays) -> Call:
    import microgrid as mg

    step = mg.compile(mg.value_and_grad(f, argnums=tuple(range(len(params)))))
    return partial(step, *params, *data)


def jax_jit(f: Function, params: Arrays, data: Arrays) -> Call:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    step = jax.jit(jax.value_and_grad(f, argnums=tuple(range(len(params)))))
    args = [jax.numpy.array(each) for each in (*params, *data)]

    def call() -> Any:
        result = step(*args)
        result[0].block_until_ready()  # one program makes all the outputs, so one wait is enough
        return result

    return call


def torch_eager(f: Function, params: Arrays, data: Arrays) -> Call:
    import torch

    leaves = [torch.tensor(each, requires_grad=True) for each in params]
    args = [*leaves, *map(torch.tensor, data)]

    def call() -> Any:
        value = f(*args)
        return value.detach(), torch.autograd.grad(value, leaves)

    return call


def as_written(f: Function, params: Arrays, data: Arrays) -> Call:
    return partial(f, *params, *data)


OURS = "microgrid"
CONTENDERS = {
    OURS: Contender("textbook", microgrid_compiled, peer=False),
    "jax.jit": Contender("jax", jax_jit),
    "pytorch": Contender("torch", torch_eager),
    "numpy": Contender("by hand", as_written),
}
