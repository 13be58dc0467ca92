"""Which of NumPy's functions work on nodes, and what to say when a call of one fails."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..graph.arrays import Operand, shape_of
from ..graph.errors import InputError, MicrogridError, OutOfRangeError, UnsupportedError
from ..graph.operation import Operation
from ..origins.sites import here
from .advice import no_complex

Function = TypeVar("Function", bound=Callable[..., Any])

# Our version of each function, filled by `ops`. One of scipy.special's goes by its name until it
# is first called, so that SciPy need not be imported.
FUNCTIONS: dict[Any, Any] = {}
SIMPLE: dict[np.ufunc, Operation] = {}  # the ufuncs whose records have a form for floats
VIEWS: set[Any] = set()  # the versions whose result shares its argument's memory


def implements(*functions: Any, view: bool = False) -> Callable[[Function], Function]:
    """Register what runs when one of `functions` is called on a node."""

    def register(implementation: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        if getattr(implementation, "scalar", None):
            SIMPLE.update(dict.fromkeys(functions, implementation))
        if view:
            VIEWS.add(implementation)
        return implementation

    return register


def implementation_of(function: Any) -> Any:
    """Our version of `function`, or None."""
    found = FUNCTIONS.get(function)
    if found is None and _is_scipys(function):
        # SciPy has its own copies of a few of NumPy's, such as expm1.
        name = function.__name__
        found = FUNCTIONS.get(name) or FUNCTIONS.get(getattr(np, name, None))
    return found


def _is_scipys(function: Any) -> bool:
    """Anyone can make a ufunc called `gamma`, so the name alone does not tell."""
    module = sys.modules.get("scipy.special._ufuncs")
    return isinstance(function, np.ufunc) and getattr(module, function.__name__, None) is function


def title(function: Any) -> str:
    """A function's name as the user would write it."""
    name, module = function.__name__, getattr(function, "__module__", None) or ""
    if isinstance(function, np.ufunc):
        own = getattr(np, name, None) is function
        module = "numpy" if own else "scipy.special" if _is_scipys(function) else ""
    if module.startswith("microgrid.scipy."):
        return f"{module.removeprefix('microgrid.scipy.')}.{function.__qualname__}"
    module = "mg" if module.startswith("microgrid") else module.replace("numpy", "np", 1)
    return f"{module}.{name}".lstrip(".")


def no_derivative(name: str) -> UnsupportedError:
    """The error for a function that is not in the table."""
    if name.startswith("np.fft."):
        return no_complex()
    if name == "np.apply_along_axis":
        return UnsupportedError(f"For {name}, write `import microgrid.numpy as np` ({here()}).")
    return UnsupportedError(
        f"{name} has no derivative in microgrid ({here()}). Wrap it with mg.operation, "
        "or pass node.value to treat it as a constant."
    )


def describe(operands: Sequence[Operand]) -> str:
    """The operands' shapes, for errors."""
    shapes = [str(shape_of(operand)) for operand in operands[:6]]
    return f"shape {shapes[0]}" if len(shapes) == 1 else "shapes " + " and ".join(shapes)


def explain_forward(error: Exception, op: Operation, operands: Sequence[Operand]) -> Exception:
    """An error from an operation's forward function, with the shapes and the user's line."""
    return _as_ours(error, f"{op.name} failed on {describe(operands)}")


def explain_call(error: Exception, function: Any, ours: Any, args: Any, kwargs: Any) -> Exception:
    """An error from inside our version of `function`, in terms of the user's call."""
    try:
        inspect.signature(ours).bind(*args, **kwargs)
    except TypeError as mismatch:
        return UnsupportedError(
            f"{title(function)} on nodes does not take these arguments ({here()}): {mismatch}."
        )
    shapes = " and ".join(str(each.shape) for each in args if hasattr(each, "shape"))
    return _as_ours(error, f"{title(function)} failed{shapes and ' on shape '}{shapes}")


def _as_ours(error: Exception, what: str) -> Exception:
    if isinstance(error, MicrogridError | np.linalg.LinAlgError):
        return error
    kind: type[Exception] = InputError if isinstance(error, ValueError) else UnsupportedError
    ours = (OutOfRangeError if isinstance(error, IndexError) else kind)(
        f"{what} ({here()}): {error}"
    )
    ours.__cause__ = error
    return ours
