"""What to say where plain NumPy or SciPy gives a node no hook, and would drop its gradient."""

from __future__ import annotations

import traceback
from types import FrameType

from ..graph.arrays import Shape
from ..graph.errors import MicrogridError, UnsupportedError
from ..origins.sites import here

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
