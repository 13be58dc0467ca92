"""The node that users hold: an array look-alike that records what is done to it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from operator import getitem
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from .backward import fill_bypassed, store
from .dispatch import FUNCTIONS, VIEWS, explained, may_rebind, no_derivative, title
from .errors import InputError, UnsupportedError
from .names import here, locate
from .nonfinite import differentiate, report
from .operands import floating, holds_nodes
from .vertex import (
    FLOAT64,
    NO_SETTINGS,
    Call,
    Handle,
    Vertex,
    carries_gradient,
    clock,
    concrete,
    detach,
    is_finite,
    shape_of,
)

if TYPE_CHECKING:
    from .operation import Operation

_new = object.__new__
_frame = sys._getframe


def node_at(vertex: Vertex) -> Node:
    """A new handle on `vertex`."""
    node = _new(Node)
    node._vertex = vertex
    return node


def _operator(name: str, reflected: bool = False) -> Callable[[Node, Any], Node]:
    """An arithmetic operator. Between floats it takes a short cut past `Operation.apply`."""

    def operator(self: Node, other: Any) -> Any:
        op = FUNCTIONS[name]
        left = self._vertex
        x = left.value
        if type(x) is float:
            right, y, active, triggered = None, other, left.active, left.op in op.triggers
            if type(other) is Node and other._vertex.level is left.level:
                right = other._vertex
                y, active = right.value, active or right.active
                triggered = triggered or right.op in op.triggers
            if type(y) is float or type(y) is int:
                inputs = (right, left) if reflected else (left, right)
                operands = (y, x) if reflected else (x, y)
                try:
                    value = op.scalar(*operands)
                except (ArithmeticError, ValueError):
                    pass  # NumPy gives inf or NaN, below
                else:
                    site = locate(_frame(1))
                    step = Vertex(
                        op, inputs, operands, NO_SETTINGS, value, left.level, active, site
                    )
                    if triggered:
                        step = (
                            op.stabilise(step, (other, self) if reflected else (self, other))
                            or step
                        )
                    node = _new(Node)
                    node._vertex = step
                    return node
        return op.apply((other, self) if reflected else (self, other), NO_SETTINGS, _frame(1))

    return operator


def _ufunc(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    def operator(*operands: Any) -> Any:
        return call(ufunc, operands[::-1] if reflected else operands, NO_SETTINGS, _frame(1))

    return operator


def _in_place(ufunc: np.ufunc) -> Callable[[Node, Any], Node]:
    def operator(self: Node, other: Any) -> Any:
        result = call(ufunc, (self, other), NO_SETTINGS, _frame(1))
        return self._become(result) if self.shape else result  # a scalar rebinds, as in NumPy

    return operator


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return call(function, args, kwargs, _frame(1))

    method.__doc__ = f"As `np.{function.__name__}`."
    return method


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> Any:
    """Run our version of a NumPy function, called from `frame`."""
    implementation = FUNCTIONS.get(function.__name__ if type(function) is np.ufunc else function)
    if implementation is None:
        return _call_on_constants(function, title(function), args, kwargs)
    if "out" in kwargs:
        out = kwargs.pop("out")
        if out is not None:
            return _write_out(function, call(function, args, kwargs, frame), out)
    if not kwargs and hasattr(implementation, "derivatives"):
        return implementation.apply(args, NO_SETTINGS, frame)
    start = next(clock)
    try:
        result = implementation(*args, **kwargs)
    except (TypeError, ValueError, IndexError) as error:
        raise explained(error, function, implementation, args, kwargs)  # noqa: B904
    if isinstance(result, Node):
        vertex = result._vertex
        if implementation not in VIEWS:
            result = node_at(vertex)
        if vertex.age < start:  # made by this call, so it is what the user's variable names
            vertex.site = locate(frame)
            if vertex.level.depth == 0 and vertex.op.name != function.__name__:
                vertex.call = Call(function, _frozen(args), _frozen(kwargs))
    return result


def _frozen(value: Any) -> Any:
    """Arguments with vertices for nodes, and copies of what could change."""
    if isinstance(value, dict):
        return {key: _frozen(entry) for key, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_frozen, value))
    if isinstance(value, Node):
        return value._vertex
    return np.array(value) if hasattr(value, "__array__") and shape_of(value) else value


def vertices_in(value: Any) -> Iterator[Vertex]:
    """The vertices among the arguments of a `Call`."""
    if isinstance(value, Vertex):
        yield value
    elif isinstance(value, dict | list | tuple):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from vertices_in(entry)


def _call_on_constants(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """A function with no derivative still works on nodes that have no gradient to lose."""

    def plain(value: Any) -> Any:
        if not holds_nodes(value):
            return value
        if not isinstance(value, Node):
            return type(value)(map(plain, value))
        if carries_gradient(value):
            raise no_derivative(name)
        numbers = np.asarray(value)
        numbers.flags.writeable = False  # a write would be lost
        return numbers

    args = [plain(each) for each in args]
    return function(*args, **{key: plain(each) for key, each in kwargs.items()})


def _write_out(function: Any, result: Any, out: Any) -> Any:
    out = out[0] if isinstance(out, tuple) else out
    if isinstance(out, Node):
        return out._become(result)
    if carries_gradient(result):
        raise UnsupportedError(
            f"{title(function)} cannot write a node into a plain array that other names may hold "
            f"({here()}). Write total = total + x, or make the array with np.zeros_like(node)."
        )
    np.copyto(out, np.asarray(result))
    return out


def _in_place_of(plain: np.ndarray, result: Any, ufunc: np.ufunc) -> Any:
    """What `plain += node` rebinds the name `plain` to."""
    if not isinstance(result, Node):
        return _write_out(ufunc, result, plain)
    _check_cast(result.dtype, plain.dtype)
    holder: Any = np.zeros_like(result, plain.dtype, shape=plain.shape)
    return holder._become(result)


def _check_cast(given: np.dtype[Any], held: np.dtype[Any]) -> None:
    if not np.can_cast(given, held, "same_kind"):
        raise UnsupportedError(f"{given} cannot be written in place into {held} ({here()}).")


class Node(Handle):
    """A value in a graph. Operators, `np.*` and array methods work on it and give new nodes."""

    __slots__ = ("__weakref__",)
    __array_priority__ = 10_000.0
    __pandas_priority__ = 10_000
    __hash__ = object.__hash__

    @property
    def value(self) -> Any:
        """The numbers, as a copy. Assign to it to update a variable."""
        return detach(self).copy()

    @value.setter
    def value(self, value: Any) -> None:
        self._vertex = FUNCTIONS["update"](self._vertex, value)

    @property
    def grad(self) -> Any:
        """The gradient from the last `backward`. None before that, and on constants."""
        vertex = self._vertex
        if vertex.written is not None and not vertex.written.inputs:  # an updated variable
            vertex = vertex.inputs[0] or vertex
        grad = vertex.grad
        if isinstance(grad, np.ndarray) and grad.ndim:
            return grad.copy()
        return grad if grad is None else detach(grad)[()]

    @property
    def name(self) -> str | None:
        """The name given to it, or else that of the Python variable it was assigned to."""
        return self._vertex.name

    def named(self, name: str) -> Node:
        """Set the name, and return this node."""
        if not isinstance(name, str):
            raise UnsupportedError(f"A name is text, not {type(name).__name__} ({here()}).")
        self._vertex.label = name
        return self

    @property
    def op(self) -> Operation | Call:
        """What made this node, as it was written. `.op.name` is "add", "sigmoid", "mean"..."""
        vertex = self._vertex
        return vertex.call or (vertex.written or vertex).op

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The nodes it was made from, as it was written. Plain operands appear as constants."""
        vertex = self._vertex
        if vertex.call is not None:
            return tuple(map(node_at, vertices_in(vertex.call)))
        step = vertex.written or vertex
        return tuple(
            node_at(source) if source else FUNCTIONS["constant"](operand)
            for source, operand in zip(step.inputs, step.operands, strict=True)
        )

    def backward(self, seed: Any = None) -> None:
        """Set `.grad` on every node from here to the variables, overwriting what was there.

        A result with more than one entry needs `seed`, the gradient to start from.
        """
        root = self._vertex
        if root.level.depth != 0:
            raise UnsupportedError(
                f"backward() cannot run inside mg.grad ({here()}). Return the node instead."
            )
        seed = starting_gradient(root.value, seed)
        with np.errstate(all="ignore"):
            gradients, finite = differentiate(root, seed, keep_all=True)
            if not (finite and is_finite(root.value)):
                report(root, seed)
            if any(vertex.written for vertex in gradients):
                fill_bypassed(root, gradients)
        store(root, gradients)

    # What an array has.

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the value."""
        return getattr(self._vertex.value, "shape", ())

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the value."""
        return getattr(self._vertex.value, "dtype", FLOAT64)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    @property
    def T(self) -> Node:
        """The transpose."""
        return call(np.transpose, (self,), NO_SETTINGS, _frame(1))

    def reshape(self, *shape: Any, **kwargs: Any) -> Node:
        """As `np.reshape`."""
        return call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), kwargs, _frame(1))

    def transpose(self, *axes: Any) -> Node:
        """As `np.transpose`."""
        order = axes[0] if len(axes) == 1 else axes or None
        return call(np.transpose, (self, order), NO_SETTINGS, _frame(1))

    def copy(self, order: str = "C") -> Node:
        """As `np.copy`, and in C order, as an array's method is."""
        return call(np.copy, (self, order), NO_SETTINGS, _frame(1))

    def flatten(self, order: str = "C") -> Node:
        """As `np.ravel`, and always a copy."""
        return call(np.copy, (self.ravel(order),), NO_SETTINGS, _frame(1))

    def __deepcopy__(self, memo: Any = None) -> Node:
        # A copy of the graph behind it would keep the gradient from the user's variables.
        return call(np.copy, (self,), NO_SETTINGS, _frame(1))

    __copy__ = __deepcopy__

    def __getitem__(self, key: Any) -> Node:
        return call(getitem, (self, key), NO_SETTINGS, _frame(1))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._become(FUNCTIONS["setitem"](self, key, value))

    def _become(self, result: Any) -> Node:
        """Hold `result` from now on, as an array would after a write in place."""
        if shape_of(result) != self.shape:
            raise InputError(
                f"A result of shape {shape_of(result)} cannot be written in place into one of "
                f"shape {self.shape} ({here()})."
            )
        if not isinstance(result, Node):
            result = np.full_like(self, result)
        if result.dtype != self.dtype:
            _check_cast(result.dtype, self.dtype)
            result = result.astype(self.dtype)
        if result.name is None and self._vertex.level.depth == 0:
            result._vertex.label = self.name
        self._vertex = result._vertex
        return self

    def __len__(self) -> int:
        if not self.shape:
            raise UnsupportedError(f"A scalar node has no length and no rows ({here()}).")
        return self.shape[0]

    def __iter__(self) -> Iterator[Node]:
        return (self[row] for row in range(len(self)))

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __mod__, __rmod__ = _ufunc(np.remainder), _ufunc(np.remainder, True)
    __floordiv__, __rfloordiv__ = _ufunc(np.floor_divide), _ufunc(np.floor_divide, True)
    __matmul__, __rmatmul__ = _ufunc(np.matmul), _ufunc(np.matmul, True)
    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ipow__, __imod__ = _in_place(np.power), _in_place(np.remainder)
    __ifloordiv__, __imatmul__ = _in_place(np.floor_divide), _in_place(np.matmul)
    __neg__, __pos__, __abs__ = _ufunc(np.negative), _ufunc(np.positive), _ufunc(np.absolute)
    __lt__, __le__ = _ufunc(np.less), _ufunc(np.less_equal)
    __gt__, __ge__ = _ufunc(np.greater), _ufunc(np.greater_equal)
    __eq__, __ne__ = _ufunc(np.equal), _ufunc(np.not_equal)
    __and__ = __rand__ = _ufunc(np.bitwise_and)
    __or__ = __ror__ = _ufunc(np.bitwise_or)
    __xor__ = __rxor__ = _ufunc(np.bitwise_xor)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__, __invert__ = _in_place(np.bitwise_xor), _ufunc(np.invert)
    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    max, min, var, std = _method(np.max), _method(np.min), _method(np.var), _method(np.std)
    cumsum, cumprod, trace = _method(np.cumsum), _method(np.cumprod), _method(np.trace)
    dot, clip, take, repeat = (
        _method(np.dot),
        _method(np.clip),
        _method(np.take),
        _method(np.repeat),
    )
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    astype, diagonal = _method(np.astype), _method(np.diagonal)
    any, all, round, nonzero = (
        _method(np.any),
        _method(np.all),
        _method(np.round),
        _method(np.nonzero),
    )
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    # NumPy looks for these on each entry of an object array, as in np.exp(np.array([a, b])).
    exp, expm1, tanh = _method(np.exp), _method(np.expm1), _method(np.tanh)
    log, log1p, sqrt = _method(np.log), _method(np.log1p), _method(np.sqrt)

    # NumPy's hooks.

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, args, kwargs, _frame(1))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            name = f"{title(ufunc)}.{method}"
            if method == "at" and isinstance(inputs[0], Node):
                raise no_derivative(name)
            return _call_on_constants(getattr(ufunc, method), name, inputs, kwargs)
        if kwargs.keys() - {"out"}:
            raise UnsupportedError(
                f"{title(ufunc)} on nodes does not take {', '.join(kwargs)} ({here()})."
            )
        if kwargs and type(kwargs["out"][0]) is np.ndarray:
            references = sys.getrefcount(kwargs["out"][0])
            plain = inputs[0]
            if may_rebind(references, plain.base if plain is kwargs["out"][0] else 0, _frame(1)):
                return _in_place_of(plain, call(ufunc, inputs, NO_SETTINGS, _frame(1)), ufunc)
        return call(ufunc, inputs, kwargs, _frame(1))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if not carries_gradient(self):
            return np.array(concrete(self), dtype)
        if self.shape or dtype not in (None, object):
            raise UnsupportedError(
                f"np.array, np.asarray or plain.dot would drop the gradient of a node of shape "
                f"{self.shape} ({here()}). Join nodes with np.stack, multiply with plain @ node, "
                "or pass node.value to treat it as a constant."
            )
        box = np.empty((), object)
        box.fill(self)
        return box

    # Ways out of the graph.

    def __bool__(self) -> bool:
        return bool(concrete(self != 0))

    def __float__(self) -> float:
        if carries_gradient(self):
            raise UnsupportedError(
                f"float(), math.* or a write into a plain array would drop this node's gradient "
                f"({here()}). Use np.exp for math.exp and np.zeros_like(node) for np.zeros, "
                "or pass node.value to treat it as a constant."
            )
        return float(concrete(self))

    def item(self, *index: Any) -> Any:
        """As an array's, for a node with no gradient to lose."""
        return _call_on_constants(np.ndarray.item, "node.item", (self, *index), NO_SETTINGS)

    def tolist(self) -> Any:
        """As an array's, for a node with no gradient to lose."""
        return _call_on_constants(np.ndarray.tolist, "node.tolist", (self,), NO_SETTINGS)

    def __round__(self, digits: int | None = None) -> Any:
        return round(concrete(self), digits)  # like int(), it has slope 0

    def __int__(self) -> int:
        return int(concrete(self))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise UnsupportedError(f"Only a whole number can be an index or a count ({here()}).")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(concrete(self), spec) if spec else str(self)

    def __repr__(self) -> str:
        parts = [np.array2string(np.asarray(concrete(self)), separator=", ", prefix="Node(")]
        if self.name is not None:
            parts.append(f"name={self.name!r}")
        if self.grad is not None and not self.shape:
            parts.append(f"grad={self.grad:.8g}")
        return f"Node({', '.join(parts)}, op={self.op.name})"


def starting_gradient(value: Any, seed: Any = None) -> Any:
    """The gradient that a backward pass from `value` starts with: `seed`, or 1."""
    shape = shape_of(value)
    if seed is None:
        if type(value) is float:
            return 1.0
        if math.prod(shape) != 1:
            raise InputError(
                f"backward and grad need a scalar result, and this one has shape {shape} "
                f"({here()}). Take np.sum or np.mean, or pass backward a seed of that shape."
            )
        return np.ones_like(detach(value))[()]
    seed = floating(detach(seed), "backward's seed")
    if shape_of(seed) not in (shape, ()):
        raise InputError(f"The seed has shape {seed.shape}, and the result {shape} ({here()}).")
    return floating(np.full_like(detach(value), seed), "backward's seed")
