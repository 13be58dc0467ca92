"""What to say when a call fails, or where NumPy or SciPy would drop a node's gradient."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from ..errors import InputError, MicrogridError, OutOfRangeError, UnsupportedError
from ..graph.operation import Operand, Operation, Shape
from ..graph.tape import shape_of
from ..sites import here

# A graph built by hand has no transform around it, so there only np.zeros_like(node) holds nodes.
FOR_BUFFERS = "To fill an array, write `import microgrid.numpy as np` or use np.zeros_like(node)"
FOR_ARRAYS = (
    "For np.array, np.zeros and lists of nodes, write `import microgrid.numpy as np`, "
    "or use np.stack and np.zeros_like(node)"
)
_BY_PACKAGE = {
    "pandas": "Take the numbers out of pandas first, as in frame.to_numpy() @ node",
    "scipy": "Write it with np.* functions, or wrap it with mg.operation",
    "scipy.sparse": "A sparse matrix works as a constant on either side of @, as in X @ w",
    **{
        f"scipy.{name}": f"Write `from microgrid.scipy import {name}`. If the function is not in "
        "microgrid's list (docs/functions.md), wrap it with mg.operation"
        for name in ("special", "stats", "linalg")
    },
}
# How NumPy and SciPy speak of an array of objects, which is what `np.array([a, b])` makes of nodes.
_OF_OBJECTS = ("dtype('O')", "object arrays", "not supported for the input types", "loop of ufunc")


def dropped(shape: Shape, frame: FrameType, caller: str, advice: str) -> UnsupportedError:
    """The error for turning a node into plain numbers, in terms of the function the user called.

    `frame` asked for the numbers. `caller` and `advice` apply unless that was in SciPy or pandas.
    """
    own = f"{caller} or a write into a plain array", f"{advice}. {FOR_ARRAYS}"
    caller, advice = _library_call(frame) or own
    return UnsupportedError(
        f"{caller} would drop the gradient of a node of shape {shape} ({here()}). {advice}. "
        "Or pass node.value to treat it as a constant."
    )


def no_complex() -> UnsupportedError:
    """The error for a step that would make a node complex."""
    return UnsupportedError(
        f"microgrid follows only real numbers, and this step makes complex ones ({here()}). "
        "Keep the real and imaginary parts in two arrays, or wrap the steps with mg.operation."
    )


def annotate(error: Exception) -> None:
    """Add a note to an error of NumPy's or SciPy's own, if it may have come of meeting a node."""
    if isinstance(error, MicrogridError) or hasattr(error, "__notes__"):
        return
    if isinstance(error.__cause__, MicrogridError):  # NumPy raised its own in place of ours
        error.add_note(str(error.__cause__))
    elif any(words in str(error) for words in _OF_OBJECTS):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        _, advice = _library_call(frame) or ("", FOR_ARRAYS)
        error.add_note(f"NumPy may have made an array of objects out of nodes. {advice}.")


def _library_call(frame: FrameType | None) -> tuple[str, str] | None:
    """The function of SciPy's or pandas' that the user called to get to `frame`, and the advice."""
    found = None
    while frame is not None:
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.startswith("scipy._lib") and callable(wrapped := frame.f_locals.get("f")):
            module, name = wrapped.__module__, wrapped.__name__  # as linalg's are, for stacks
        path = module.split(".")
        if path[0] not in ("numpy", *_BY_PACKAGE):
            break
        if path[0] != "numpy" and "_lib" not in path:
            found = f"{path[0]}'s {name}", _BY_PACKAGE.get(".".join(path[:2]), _BY_PACKAGE[path[0]])
        frame = frame.f_back
    return found


def title(function: Any) -> str:
    """A function's name as the user would write it."""
    name, module = function.__name__, getattr(function, "__module__", None) or ""
    if isinstance(function, np.ufunc):
        own = getattr(np, name, None) is function
        module = "numpy" if own else "scipy.special" if is_scipys(function) else ""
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


def is_scipys(function: Any) -> bool:
    """Anyone can make a ufunc called `gamma`, so the name alone does not tell."""
    module = sys.modules.get("scipy.special._ufuncs")
    return isinstance(function, np.ufunc) and getattr(module, function.__name__, None) is function
