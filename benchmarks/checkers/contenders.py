"""Each checker at its defaults, as a function from a case to an Outcome."""

import warnings
from typing import NamedTuple

import numpy as np

from .cases import Case

SCIPY_THRESHOLD = 1e-5  # of the gradient's norm: check_grad returns a distance, not a verdict


class Outcome(NamedTuple):
    verdict: str
    blame: str | None = None
    report: str = ""


def microgrid(case: Case) -> Outcome:
    import microgrid as mg

    f, grad = case.functions()
    argnums = tuple(range(len(case.arguments)))
    report = mg.gradcheck(f, *case.arguments.values(), grad=grad, argnums=argnums)
    return Outcome(report.verdict, report.blame, str(report))


def pytorch(case: Case) -> Outcome:
    import torch

    f, grad = case.functions()

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, *tensors):
            context.arrays = [tensor.detach().numpy().copy() for tensor in tensors]
            return torch.tensor(f(*context.arrays))

        @staticmethod
        def backward(context, g):
            return tuple(g * torch.tensor(d) for d in case.input_gradients(grad, context.arrays))

    tensors = [torch.tensor(value, requires_grad=True) for value in case.arguments.values()]
    try:
        torch.autograd.gradcheck(Function.apply, tensors)
    except RuntimeError as error:  # GradcheckError, or the engine's refusal of a wrong shape
        return Outcome("fail", report=str(error))
    return Outcome("pass")


def jax(case: Case) -> Outcome:
    import jax
    from jax.test_util import check_grads

    jax.config.update("jax_enable_x64", True)
    f, grad = case.functions()

    @jax.custom_vjp
    def function(*arrays):
        return f(*map(np.asarray, arrays))

    def backward(arrays, g):
        return tuple(np.asarray(g) * d for d in case.input_gradients(grad, map(np.asarray, arrays)))

    function.defvjp(lambda *arrays: (function(*arrays), arrays), backward)
    try:
        check_grads(function, tuple(case.arguments.values()), order=1, modes=["rev"])
    except (AssertionError, ValueError) as error:  # ValueError is its refusal of a wrong shape
        return Outcome("fail", report=str(error))
    return Outcome("pass")


def scipy(case: Case) -> Outcome:
    from scipy.optimize import check_grad

    f, grad = case.functions()
    values = list(case.arguments.values())
    ends = np.cumsum([value.size for value in values])[:-1]

    def unpack(vector):
        parts = zip(np.split(vector, ends), values, strict=True)
        return [part.reshape(value.shape).astype(case.dtype) for part, value in parts]

    def gradient(vector):
        return np.concatenate(case.input_gradients(grad, unpack(vector)), axis=None)

    start = np.concatenate(values, axis=None)
    if gradient(start).shape != start.shape:
        return Outcome("fail", report="wrong size")
    distance = check_grad(lambda vector: f(*unpack(vector)), gradient, start)
    passed = distance <= SCIPY_THRESHOLD * np.linalg.norm(gradient(start).astype(float))
    return Outcome("pass" if passed else "fail", report=f"distance {distance:.3g}")


CONTENDERS = {"microgrid": microgrid, "pytorch": pytorch, "jax": jax, "scipy": scipy}


def run(name: str, cases: list[Case]) -> list[Outcome]:
    warnings.simplefilter("ignore")  # PyTorch warns of every float32 case, and NumPy of NaN
    outcomes = []
    for case in cases:
        try:
            outcomes.append(CONTENDERS[name](case))
        except Exception as error:
            outcomes.append(Outcome("crash", report=repr(error)))
    return outcomes
