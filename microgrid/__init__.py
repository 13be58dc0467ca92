"""A small reverse-mode autodiff library for plain NumPy: see, check and compile a gradient."""

from . import logistic, testing
from .compiler import Compiled, compile
from .descent import Descent, gradient_descent
from .graph.errors import (
    DivergenceError,
    InputError,
    MicrogridError,
    NonFiniteWarning,
    OutOfRangeError,
    UnsupportedError,
)
from .graph.leaves import constant, variable
from .graph.node import Node
from .jacobians import hessian, hvp, jacobian
from .ops.arithmetic import add, mul
from .ops.constant import stop_gradient
from .ops.custom import operation
from .ops.exponential import exp, log, sigmoid, softplus
from .ops.reducing import logsumexp, softmax
from .ops.selecting import relu
from .show.derivation import Derivation, explain
from .show.diagram import Diagram, draw
from .testing.checking import Report, gradcheck
from .tracing import trace
from .transforms import grad, value_and_grad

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
    "grad",
    "gradcheck",
    "gradient_descent",
    "hessian",
    "hvp",
    "jacobian",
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
]
