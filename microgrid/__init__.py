"""A small reverse-mode autodiff library for plain NumPy: see, check and compile a gradient."""

import importlib
import sys
from typing import TYPE_CHECKING

from . import logistic, migration, ops  # noqa: F401
from .arrays.node import Node
from .by_hand import constant, variable
from .compiler import Compiled, compile
from .descent import Descent, gradient_descent
from .errors import (
    DivergenceError,
    InputError,
    MicrogridError,
    NonFiniteWarning,
    OutOfRangeError,
    UnsupportedError,
)
from .graph.operation import add, mul
from .ops.constant import stop_gradient
from .ops.custom import logsumexp, operation, softmax
from .ops.elementwise import relu
from .ops.exponential import exp, log, sigmoid, softplus
from .transforms.batching import vmap
from .transforms.gradients import grad, value_and_grad
from .transforms.jacobians import hessian, hvp, jacobian
from .transforms.linear import flatten, jvp, vjp
from .transforms.tracing import trace

# Showing and checking are half of the time to import, so they load on first use.
if TYPE_CHECKING:
    from . import testing
    from .show.derivation import Derivation, explain
    from .show.diagram import Diagram, draw
    from .testing.checking import gradcheck
    from .testing.report import Report
else:
    _HOMES = {
        **dict.fromkeys(("Derivation", "explain"), ".show.derivation"),
        **dict.fromkeys(("Diagram", "draw"), ".show.diagram"),
        **dict.fromkeys(("Report", "gradcheck"), ".testing.checking"),
    }
    _HABITS = dict.fromkeys(("Value", "Tensor", "tensor", "Variable"), ". Write mg.variable(x).")

    def __getattr__(name: str) -> object:
        if name == "testing":
            return importlib.import_module(".testing", __name__)
        if name not in _HOMES:
            advice = _HABITS.get(name, "")
            if not name.startswith("_") and callable(vars(sys.modules["numpy"]).get(name)):
                advice = f". Write np.{name}: NumPy's own functions work on nodes."
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Compiled",
    "Derivation",
    "Descent",
    "Diagram",
    "DivergenceError",
    "InputError",
    "MicrogridError",
    "Node",
    "NonFiniteWarning",
    "OutOfRangeError",
    "Report",
    "UnsupportedError",
    "add",
    "compile",
    "constant",
    "draw",
    "exp",
    "explain",
    "flatten",
    "grad",
    "gradcheck",
    "gradient_descent",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "log",
    "logistic",
    "logsumexp",
    "mul",
    "operation",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "stop_gradient",
    "testing",
    "trace",
    "value_and_grad",
    "variable",
    "vjp",
    "vmap",
]
