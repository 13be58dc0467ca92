"""Who is timed. A library is imported only in the process that times it.

A contender takes a case and yields one call for each of its forms. A call gives
`(value, gradients)`, fully computed.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from .case import Arrays, Case, Function

Call = Callable[[], Any]


def namespace(library: ModuleType, **extras: Function) -> ModuleType:
    """The `xp` of a peer: its array functions, with those that it keeps elsewhere."""
    xp = ModuleType("xp")
    vars(xp).update(
        {name: item for name, item in vars(library).items() if name[0] != "_"}, **extras
    )
    return xp


def microgrid_compiled(case: Case) -> Iterator[Call]:
    import microgrid as mg

    params, data = case.inputs()
    step = mg.compile(mg.value_and_grad(case.model.textbook, argnums=tuple(range(len(params)))))
    yield partial(step, *params, *data)


def jax_call(form: Function, params: Arrays, data: Arrays) -> Call:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    xp = namespace(
        jax.numpy, softplus=jax.nn.softplus, relu=jax.nn.relu, logsumexp=jax.nn.logsumexp
    )
    step = jax.jit(jax.value_and_grad(partial(form, xp=xp), argnums=tuple(range(len(params)))))
    args = [jax.numpy.array(each) for each in (*params, *data)]

    def call() -> Any:
        result = step(*args)
        result[0].block_until_ready()  # one program makes all the outputs, so one wait is enough
        return result

    return call


def jax_jit(case: Case) -> Iterator[Call]:
    inputs = case.peer_inputs()
    return (jax_call(form, *inputs) for form in case.model.peer_forms("jax"))


def torch_eager(f: Function, params: Arrays, data: Arrays) -> Call:
    import torch

    leaves = [torch.tensor(each, requires_grad=True) for each in params]
    args = [*leaves, *map(torch.tensor, data)]

    def call() -> Any:
        value = f(*args)
        return value.detach(), torch.autograd.grad(value, leaves)

    return call


def pytorch(case: Case, compiled: bool = False) -> Iterator[Call]:
    import torch

    xp = namespace(torch, softplus=partial(torch.nn.functional.softplus, threshold=40))
    for form in case.model.peer_forms("torch.compile" if compiled else "torch"):
        if compiled:
            torch.compiler.reset()  # or earlier cases' guards are tried on every call
        if compiled and "torch.compile" not in case.model.forms:  # those forms call it themselves
            form = torch.compile(form, dynamic=False, fullgraph=True)
        yield torch_eager(partial(form, xp=xp), *case.peer_inputs())


def pytensor_function(case: Case) -> Iterator[Call]:
    import pytensor
    import pytensor.tensor as pt

    params, data = ([np.asarray(each) for each in group] for group in case.peer_inputs())
    symbols = [pt.tensor(dtype=each.dtype.name, shape=each.shape) for each in (*params, *data)]

    def call(step: Function) -> Any:
        value, *gradients = step(*params, *data)
        return value, gradients

    for form in case.model.peer_forms("pytensor"):
        with pytensor.config.change_flags(floatX=case.dtype):
            value = form(*symbols, pt).astype(case.dtype)
            outputs = [value, *pytensor.grad(value, symbols[: len(params)])]
            step = pytensor.function(symbols, outputs, trust_input=True)
        yield partial(call, step)


def numpy_by_hand(case: Case) -> Iterator[Call]:
    if case.model.by_hand:
        params, data = case.peer_inputs()
        yield partial(case.model.by_hand, *params, *data)


@cache
def threaded_sum() -> Function:
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def total(streams: Any) -> float:
        found = 0.0
        for k in numba.prange(streams.shape[1]):  # several streams keep more loads in flight
            found += streams[0, k] + streams[1, k] + streams[2, k] + streams[3, k]
        return found

    return total


def one_read(case: Case) -> Iterator[Call]:
    """Ways to read as many bytes as the data has, on every core. Small data is left out."""
    size = sum(each.nbytes for each in case.inputs()[1])
    if size >= 2**20:
        block = np.ones((size // 4096, 512))
        yield partial(threaded_sum(), block.reshape(4, -1))
        yield partial(np.dot, block.ravel(), block.ravel())
        yield partial(np.dot, block, np.ones(512))


OURS, READ = "microgrid", "one read"
PEERS = {
    "jax.jit": jax_jit,
    "pytorch": pytorch,
    "torch.compile": partial(pytorch, compiled=True),
    "pytensor": pytensor_function,
    "numpy": numpy_by_hand,
}
CONTENDERS = {OURS: microgrid_compiled, **PEERS, READ: one_read}
