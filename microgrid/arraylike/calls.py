"""Running a NumPy function that was called on nodes: our version, or NumPy's on constants."""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from ..graph.arrays import NO_SETTINGS, DType, dtype_of, namespace, shape_of
from ..graph.errors import UnsupportedError
from ..graph.node import Handle, carries_gradient, detach, node_at
from ..graph.operation import Operation
from ..graph.vertex import clock
from ..origins.ground import GROUND
from ..origins.notes import Call, notes_of
from ..origins.sites import here
from .advice import FOR_BUFFERS
from .dispatch import FUNCTIONS, VIEWS, explain_call, implementation_of, no_derivative, title
from .labelled import Labelled, apply_labelled, is_labelled
from .operands import holds_nodes


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> Any:
    """Run our version of a NumPy function, called from `frame`."""
    ours = FUNCTIONS.get(function) or implementation_of(function)
    if ours is None:
        return call_on_constants(function, title(function), args, kwargs)
    if "out" in kwargs:
        out = kwargs.pop("out")
        if out is not None:
            return write_out(function, call(function, args, kwargs, frame), out)
    if type(ours) is Operation and not kwargs:
        return ours.apply(args, NO_SETTINGS, frame)
    if function is np.clip and any(map(is_labelled, args)):
        return apply_labelled(function, args, kwargs)
    start = next(clock)
    try:
        result = ours(*args, **kwargs)
    except (TypeError, ValueError, IndexError) as error:
        raise explain_call(error, function, ours, args, kwargs)  # noqa: B904
    if not isinstance(result, Handle):
        return result
    vertex = result._vertex
    if vertex.level.finished:
        return vertex.level.lower(result).copy()  # type: ignore[attr-defined]
    if vertex.age < start:  # made by this call, so it is what the user's variable names
        vertex.site = vertex.level.locate(frame)
        if vertex.level is GROUND and vertex.op.name != function.__name__:
            notes_of(vertex).call = Call(function, _frozen(args), _frozen(kwargs))
    return result if ours in VIEWS else node_at(vertex)  # which follows no other node


def _frozen(value: Any) -> Any:
    """Arguments with vertices for nodes, and copies of what could change."""
    if isinstance(value, dict):
        return {key: _frozen(entry) for key, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_frozen, value))
    if isinstance(value, Handle):
        return value._vertex
    is_data = hasattr(value, "__array__") and shape_of(value)
    return namespace(value).array(value) if is_data else value


def call_on_constants(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """A function with no derivative still works on nodes that have no gradient to lose."""
    nodes = list(nodes_in([*args, *kwargs.values()]))
    if any(map(carries_gradient, nodes)):
        raise no_derivative(name)
    for value in map(detach, nodes):
        if isinstance(value, Handle):
            recorded = value._vertex.level.apply_unknown(function, args, kwargs)
            if recorded is not None:
                return recorded
            break

    def plain(value: Any) -> Any:
        if not holds_nodes(value):
            return value
        if isinstance(value, list | tuple):
            return type(value)(map(plain, value))
        numbers = np.asarray(value)
        numbers.flags.writeable = False  # a write would be lost
        return numbers

    return function(*map(plain, args), **{key: plain(each) for key, each in kwargs.items()})


def nodes_in(value: Any) -> Iterator[Handle]:
    """Each node in `value`, which may be nested lists."""
    if isinstance(value, Handle):
        yield value
    elif type(value) is Labelled:
        yield value.values
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from nodes_in(entry)


def write_out(function: Any, result: Any, out: Any) -> Any:
    """Put `result` in a call's `out` argument."""
    out = out[0] if isinstance(out, tuple) else out
    if isinstance(out, Handle):
        return out._become(result)  # type: ignore[attr-defined]
    if carries_gradient(result):
        raise UnsupportedError(
            f"{title(function)} cannot write a node into a plain array that other names may hold "
            f"({here()}). Write total = total + x. {FOR_BUFFERS}."
        )
    np.copyto(out, np.asarray(result))
    return out


def in_place_of(plain: np.ndarray, result: Any, ufunc: np.ufunc) -> Any:
    """What `plain += node` rebinds the name `plain` to."""
    if not isinstance(result, Handle):
        return write_out(ufunc, result, plain)
    check_cast(dtype_of(result), plain.dtype)
    holder: Any = np.zeros_like(result, plain.dtype, shape=plain.shape)
    return holder._become(result)


def check_cast(given: DType, held: DType) -> None:
    """Refuse a write in place that NumPy would refuse."""
    if not np.can_cast(given, held, "same_kind"):
        raise UnsupportedError(f"{given} cannot be written in place into {held} ({here()}).")
