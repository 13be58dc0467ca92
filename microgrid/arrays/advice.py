"""What to say when a call fails, or where NumPy or SciPy would drop a node's gradient."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from ..bytecode import has_except
from ..errors import InputError, MicrogridError, OutOfRangeError, UnsupportedError, refusals
from ..graph.operation import Operand, Operation, Shape
from ..graph.tape import Vertex, shape_of
from ..sites import Site, here, is_library, user_frame

_WRAP = "Write it with the functions in docs/functions.md, or wrap it with mg.operation"
_BY_PACKAGE = {
    "matplotlib": "Plot the numbers, as in [node.value for node in nodes]",
    "pandas": "Take the numbers out of pandas first, with .to_numpy()",
    "scipy": _WRAP,
    "scipy.sparse": "A sparse matrix works as a constant on either side of @, as in X @ w",
}
# These of scipy.linalg have a derivative under the same name in np.linalg.
_IN_NUMPY = "eigh", "eigvalsh", "lstsq", "norm", "pinv", "qr", "svd", "svdvals"
# How NumPy and SciPy speak of an array of objects, which is what `np.array([a, b])` makes of nodes.
_OF_OBJECTS = ("dtype('O')", "object arrays", "not supported for the input types", "loop of ufunc")


class _ForBuffers:
    """How to get an array that holds nodes. The text depends on what the user has imported."""

    def __str__(self) -> str:
        frame, ours = user_frame(sys._getframe()), sys.modules.get("microgrid.numpy")
        code, scope = frame.f_code, {**frame.f_globals, **frame.f_locals}
        names = "np", *code.co_names, *code.co_varnames, *code.co_freevars
        advice = "To hold nodes in an array, use np.stack or np.zeros_like(node)"
        if ours and any(scope.get(name) is ours for name in names):
            return f"{advice}. Or, inside a transform, copy a plain one with np.array"
        return f"{advice}, or write `import microgrid.numpy as np`"


FOR_BUFFERS = _ForBuffers()


def dropped(shape: Shape, frame: FrameType, caller: str, advice: str) -> UnsupportedError:
    """The error for turning a node into plain numbers, in terms of the function the user called.

    `frame` asked for the numbers. `caller` and `advice` apply unless that was in another library.
    """
    site = here()
    if entry := library_call(frame):
        caller, advice = _advice_for(entry)
        user = user_frame(entry.f_back or entry)
        site = Site(user.f_code, user.f_lasti)
    else:
        caller, advice = f"{caller} or a write into a plain array", f"{advice}. {FOR_BUFFERS}"
    return UnsupportedError(
        f"{caller} would drop the gradient of a node of shape {shape} ({site}). {advice}. "
        "Or pass node.value to treat it as a constant."
    )


class Boxing(UnsupportedError):
    """A node went into an array of objects. It is raised only if that led a function astray."""

    vertex: Vertex


def note_boxing(vertex: Vertex, frame: FrameType | None) -> None:
    """Note that `frame` put a node in an array, if it or a caller could catch an error from it."""
    while refusals.get() is not None and frame and frame.f_code.co_name != "call_user":
        if not is_library(frame.f_code) and has_except(frame.f_code):
            problem = f"NumPy cannot go on with an array of objects made of nodes ({here()})"
            Boxing(f"{problem}. {FOR_BUFFERS}.").vertex = vertex
            return
        frame = frame.f_back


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
    elif "Labelled" in str(error) or "convert Node" in str(error):  # as pandas puts it
        error.add_note(f"pandas cannot hold nodes. {_BY_PACKAGE['pandas']}.")
    elif any(words in str(error) for words in _OF_OBJECTS):
        error.add_note(f"NumPy may have made an array of objects out of nodes. {FOR_BUFFERS}.")


def library_call(frame: FrameType | None) -> FrameType | None:
    """The frame of the user's call into SciPy, pandas or Matplotlib that led to `frame`, if any."""
    entry = None
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in _BY_PACKAGE:
            entry = frame
        elif package != "numpy":
            break
        frame = frame.f_back
    return entry


def _advice_for(entry: FrameType) -> tuple[str, str]:
    """The name of the library's function that runs in the frame `entry`, and what to do instead."""
    module, name, scope = entry.f_globals["__name__"], entry.f_code.co_name, entry.f_locals
    # Many functions are behind a decorator, whose closure has the function that the user named.
    for inner in map(scope.get, ("f", "fun", "func", "hypotest_fun_out")):
        if "wrapper" in name and inspect.isfunction(inner):
            module, name = inner.__module__, inner.__name__
    package, part = f"{module}.".split(".")[:2]
    if package != "scipy" or part not in ("special", "stats", "linalg"):
        return f"{package}'s {name}", _BY_PACKAGE.get(f"{package}.{part}", _BY_PACKAGE[package])
    ours: Any = importlib.import_module(f"microgrid.scipy.{part}")
    if "self" in scope:  # a distribution, whose class is called norm_gen or the like
        kind = type(getattr(scope["self"], "dist", scope["self"])).__name__
        name = f"{kind.removesuffix('_gen').removesuffix('_frozen')}.{name}"
    for word in name.split("."):
        ours = getattr(ours, word, None)
    if getattr(ours, "__module__", "").startswith("microgrid"):
        return f"scipy.{part}.{name}", f"Write `from microgrid.scipy import {part}`"
    in_numpy = part == "linalg" and name in _IN_NUMPY
    return f"scipy.{part}.{name}", f"Use np.linalg.{name}" if in_numpy else _WRAP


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
    if op.sign == "^" and isinstance(error, TypeError):
        return UnsupportedError(
            f"^ is Python's exclusive or ({here()}). For a power, write w ** 2."
        )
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
