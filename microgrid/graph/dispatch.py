"""Which of NumPy's functions work on nodes, and how a call to one is routed."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from .errors import InputError, MicrogridError, OutOfRangeError, UnsupportedError
from .names import here

Function = TypeVar("Function", bound=Callable[..., Any])

# Filled by microgrid.ops. Keyed by NumPy's function, or by name for a ufunc, so that SciPy's
# need no import.
FUNCTIONS: dict[Any, Any] = {}
VIEWS: set[Any] = set()  # the implementations whose result shares its argument's memory


def implements(*functions: Any, view: bool = False) -> Callable[[Function], Function]:
    """Register what runs when one of `functions` is called on a node."""

    def register(implementation: Function) -> Function:
        for function in functions:
            key = function.__name__ if isinstance(function, np.ufunc) else function
            FUNCTIONS[key] = implementation
        if view:
            VIEWS.add(implementation)
        return implementation

    return register


def title(function: Any) -> str:
    """A function's name as the user would write it."""
    module = getattr(function, "__module__", None) or ""
    if isinstance(function, np.ufunc):
        module = "numpy" if hasattr(np, function.__name__) else "scipy.special"
    module = module.replace("numpy", "np", 1) if not module.startswith("microgrid") else "mg"
    return f"{module}.{function.__name__}"


def no_derivative(name: str) -> UnsupportedError:
    """The error for a function that is not in the table."""
    return UnsupportedError(
        f"{name} has no derivative in microgrid ({here()}). Wrap it with mg.operation, "
        "or pass node.value to treat it as a constant."
    )


def explained(error: Exception, function: Any, implementation: Any, args: Any, kwargs: Any) -> Any:
    """An error from inside an implementation, in terms of the user's call."""
    if isinstance(error, MicrogridError | np.linalg.LinAlgError):
        return error
    try:
        inspect.signature(implementation).bind(*args, **kwargs)
    except TypeError as mismatch:
        return UnsupportedError(
            f"{title(function)} on nodes does not take these arguments ({here()}): {mismatch}."
        )
    kind = InputError if isinstance(error, ValueError) else UnsupportedError
    shapes = " and ".join(str(each.shape) for each in args if hasattr(each, "shape"))
    return (OutOfRangeError if isinstance(error, IndexError) else kind)(
        f"{title(function)} failed{shapes and ' on shape '}{shapes} ({here()}): {error}"
    )


class _Probe:
    """Counts the references to `plain` during `plain += x`, which differs between Pythons."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> int:
        return sys.getrefcount(kwargs["out"][0])

    def measure(self) -> Any:
        plain: Any = np.zeros(1)
        plain += self
        return plain


_SOLE_OWNER = _Probe().measure()


def may_rebind(references: int, base: Any, frame: FrameType) -> bool:
    """Whether this is `plain += node` on an array that no other name or view can see."""
    in_place = dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"
    if not in_place or base is not None:
        return False
    if sys.version_info >= (3, 14):  # a local is borrowed, and so goes uncounted, as in the probe
        code = frame.f_code
        store = next(each for each in dis.get_instructions(code) if each.offset > frame.f_lasti)
        if not store.opname.startswith(("STORE_FAST", "EXTENDED_ARG")):
            references -= 1
        elif store.opname == "EXTENDED_ARG" or (
            store.argrepr.split(",")[0] in inspect.getargs(code).args
        ):
            return False  # a parameter may itself be borrowed from the caller's name
    return references <= _SOLE_OWNER
