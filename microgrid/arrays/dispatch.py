"""The general path: any operation, or any of NumPy's functions, on any operands.

The core takes floats and arrays of one dtype, on one level. All else comes to `dispatch`, which
cleans the operands and hands them to the innermost level among them. A NumPy function that is not
a single operation comes to `call`, which runs our version of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from sys import _getframe
from types import FrameType
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from ..errors import MicrogridError, UnsupportedError
from ..graph.backward import SparseSum
from ..graph.forms import FLOAT64
from ..graph.operation import NO_PARAMS, Array, Operand, Operation, Params, Rule
from ..graph.tape import Result, Tracer, Vertex, binary, clock, node_at, shape_of, vertex_of
from ..notes import Call, note_read, notes_of
from ..sites import here
from .advice import (
    FOR_BUFFERS,
    annotate,
    explain_call,
    explain_forward,
    is_scipys,
    no_derivative,
    title,
)
from .devices import is_on_device, namespace, together
from .labelled import apply_labelled, apply_operation, is_labelled, nodes_in
from .operands import (
    NUMBERS,
    REAL_DTYPES,
    clean,
    floating,
    holds_nodes,
    is_sparse,
    other_arithmetic,
    refuse_chunks,
)
from .values import Interpreter, carries_gradient, detach, level_of

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

# Our version of each function, filled by `ops`. One of scipy.special's goes by its name until it
# is first called, so that SciPy need not be imported.
FUNCTIONS: dict[Any, Any] = {}
VIEWS: set[Any] = set()  # the versions whose result shares its argument's memory
UFUNCS: dict[Operation, np.ufunc] = {}  # the ufunc that an operation is
BINARY: dict[np.ufunc, tuple[Rule, Rule]] = {}  # its method for two operands, and the reflected one
ON_DEVICE: dict[Operation, Rule] = {}  # `forward` for CuPy's arrays, where that must differ

# NumPy gives a node no hook in `np.zeros` or `np.array`. So while the user's function runs, this
# tells microgrid.numpy which level to make its arrays on.
running: ContextVar[Interpreter | None] = ContextVar("running", default=None)


class Primitive(Operation):
    """An operation that takes plain data in any ordinary form, and explains what goes wrong."""

    __slots__ = ()

    def compute(self, operands: Sequence[Operand], params: Params) -> Array:
        if len(operands) == 1:  # as most derivative rules call it, with nothing to clean
            (x,) = operands
            if x.dtype is FLOAT64 if type(x) is ndarray else type(x) is float and not self.scalar:
                return self.forward(x, **params)
        return dispatch(self, operands, params, _getframe(2))


def implements(*functions: Any, view: bool = False) -> Callable[[Implementation], Implementation]:
    """Register what runs when one of `functions` is called on a node."""

    def register(ours: Implementation) -> Implementation:
        FUNCTIONS.update(dict.fromkeys(functions, ours))
        VIEWS.update([ours] if view else [])
        for function in functions:
            if isinstance(ours, Operation) and isinstance(function, np.ufunc):
                UFUNCS.setdefault(ours, function)
                BINARY[function] = binary(ours), binary(ours, reflected=True)
        return ours

    return register


def implementation_of(function: Any) -> Any:
    """Our version of `function`, or None."""
    found = FUNCTIONS.get(function)
    if found is None and is_scipys(function):
        # SciPy has its own copies of a few of NumPy's, such as expm1.
        name = function.__name__
        found = FUNCTIONS.get(name) or FUNCTIONS.get(getattr(np, name, None))
    return found


def dispatch(op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType) -> Array:
    """`op(*operands, **params)`, called from `frame`."""
    level: Any = None
    on_device = False
    for operand in operands:
        kind = type(operand)
        if kind in NUMBERS or (kind is ndarray and operand.dtype in REAL_DTYPES):
            continue
        if isinstance(operand, Tracer):
            vertex = operand._vertex
            if type(vertex) is not Vertex:  # such as a view, which must look for writes to its base
                operands = [node_at(vertex_of(x)) if isinstance(x, Tracer) else x for x in operands]
                return dispatch(op, operands, params, frame)
            if level is None or vertex.level.depth > level.depth:
                level = vertex.level
        elif is_on_device(operand) and operand.dtype in REAL_DTYPES:
            on_device = True
        elif op in UFUNCS:
            return call_ufunc(UFUNCS[op], operands, frame)
        elif is_labelled(operand):
            return apply_operation(op, operands, params, frame)
        else:
            return dispatch(op, [clean(each, op.name) for each in operands], params, frame)
    if level is not None:
        return level.process(op, operands, params, frame)
    if kind is float and op.scalar and len(operands) == 1:
        try:
            return op.scalar(operand)
        except (ArithmeticError, ValueError):  # where NumPy gives inf or NaN
            pass
    if op.inline and getattr(operands[0], "dtype", None) is not FLOAT64:  # it is for floats
        operands = [floating(each, op.name) for each in operands]
    try:
        return _on_device(op, operands, params) if on_device else op.forward(*operands, **params)
    except (ValueError, IndexError, TypeError) as error:
        raise explain_forward(error, op, operands)  # noqa: B904


def _on_device(op: Operation, operands: Sequence[Operand], params: Params) -> Array:
    """NumPy's dispatch hands nearly every forward function to CuPy as it is."""
    try:
        if op in ON_DEVICE:
            return ON_DEVICE[op](*operands, **params)
        return op.forward(*together(*operands, numbers=op.joins), **params)
    except MicrogridError:
        raise
    except (NotImplementedError, AttributeError, TypeError) as error:
        raise UnsupportedError(
            f"CuPy cannot do this {op.name} ({here()}). Write it another way, or pass NumPy's "
            f"arrays. It said: {error}"
        ) from error


def call_ufunc(ufunc: np.ufunc, operands: Sequence[Operand], frame: FrameType) -> Array:
    """A ufunc on any operands. Those of other libraries may give it a meaning of their own."""
    for operand in operands:
        if type(operand) in NUMBERS or isinstance(operand, Tracer) or is_on_device(operand):
            continue
        if type(operand) is SparseSum:
            return NotImplemented  # it collects the terms of a cotangent itself
        if ufunc is np.matmul and is_sparse(operand):
            return FUNCTIONS["sparse_matmul"](*operands, frame)
        if is_labelled(operand):
            return apply_labelled(ufunc, operands, NO_PARAMS)
        if _overrides_ufuncs(operand):
            refuse_chunks(operand, title(ufunc))
            raise other_arithmetic(operand, title(ufunc))
    op = implementation_of(ufunc)
    if isinstance(op, Operation):
        return dispatch(op, [clean(each, op.name) for each in operands], NO_PARAMS, frame)
    return call(ufunc, operands, NO_PARAMS, frame)


def _overrides_ufuncs(value: object) -> bool:
    """Whether it is like xarray's arrays, pandas' nullable ones, or those that have units."""
    own = getattr(type(value), "__array_ufunc__", ndarray.__array_ufunc__)
    return own is not ndarray.__array_ufunc__


def call(function: Any, args: Sequence[Any], kwargs: Params, frame: FrameType) -> Any:
    """Run our version of a NumPy function, called from `frame`."""
    ours = FUNCTIONS.get(function) or implementation_of(function)
    if ours is None:
        return call_on_constants(function, title(function), args, kwargs)
    if "out" in kwargs and (out := kwargs.pop("out")) is not None:
        return write_out(function, call(function, args, kwargs, frame), out)
    if function is np.clip and any(map(is_labelled, args)):
        return apply_labelled(function, args, kwargs)
    start = next(clock)
    try:
        result = ours(*args, **kwargs)
    except (TypeError, ValueError, IndexError) as error:
        raise explain_call(error, function, ours, args, kwargs)  # noqa: B904
    if not isinstance(result, Tracer):
        return result
    vertex = result._vertex.current()
    level: Any = vertex.level
    if level.finished:
        return detach(result).copy()
    if vertex.age < start:  # made by this call, so it is what the user's variable names
        vertex.site = level.locate(frame)
        if level.by_hand and vertex.op.name != function.__name__ and type(ours) is not Primitive:
            notes_of(vertex).call = Call(function, _frozen(tuple(args)), _frozen(kwargs))
    return result if ours in VIEWS else node_at(vertex)  # which follows no other node


def _frozen(value: Any) -> Any:
    """Arguments with vertices for nodes, and copies of what could change."""
    if isinstance(value, dict):
        return {key: _frozen(entry) for key, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_frozen, value))
    if isinstance(value, Tracer):
        return vertex_of(value)
    is_data = hasattr(value, "__array__") and shape_of(value)
    return namespace(value).array(value) if is_data else value


def call_on_constants(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """A function with no derivative still works on nodes that have no gradient to lose."""
    nodes = list(nodes_in([*args, *kwargs.values()]))
    if any(map(carries_gradient, nodes)):
        raise no_derivative(name)
    for node in nodes:
        note_read(vertex_of(node))
    for value in map(detach, nodes):
        if isinstance(value, Tracer):
            recorded = level_of(value).apply_unknown(function, args, kwargs)
            if recorded is not None:
                return recorded
            break

    def plain(value: Any) -> Any:
        if not holds_nodes(value):
            return value
        if isinstance(value, list | tuple):
            return type(value)(map(plain, value))
        numbers = np.asarray(clean(value, name))
        numbers.flags.writeable = False  # a write would be lost
        return numbers

    try:
        return function(*map(plain, args), **{key: plain(each) for key, each in kwargs.items()})
    except ValueError as error:
        if nodes and "read-only" in str(error):
            advice = "Assign by index, or make that array with plain numpy."
            raise UnsupportedError(
                f"{name} cannot write into a node ({here()}). {advice}"
            ) from error
        raise


def write_out(function: Any, result: Any, out: Any) -> Any:
    """Put `result` in a call's `out` argument."""
    out = out[0] if isinstance(out, tuple) else out
    if isinstance(out, Tracer):
        return out._become(result)  # type: ignore[attr-defined]
    if carries_gradient(result):
        raise UnsupportedError(
            f"{title(function)} cannot write a node into a plain array that other names may hold "
            f"({here()}). Write total = total + x. {FOR_BUFFERS}."
        )
    np.copyto(out, np.asarray(result))
    return out


def within(
    level: Interpreter | None, function: Callable[..., Result], /, *args: Any, **kwargs: Any
) -> Result:
    """Call `function`, with new arrays on `level`. With None, they are plain.

    If plain NumPy fails for lack of a hook, its error gets a note that says what to import.
    """
    context = copy_context()  # so that there is nothing to undo, even after Ctrl-C
    context.run(running.set, level)
    try:
        return context.run(function, *args, **kwargs)
    except (TypeError, ValueError) as error:
        annotate(error)
        raise
