"""The node that users hold: its value, gradient and name, and the hooks that NumPy calls."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import InputError, UnsupportedError
from ..graph.forms import FLOAT64
from ..graph.operation import NO_PARAMS, VARIABLE, Array, DType, Operand, Operation, Shape
from ..graph.tape import Tracer, Vertex, node_at, quietly, shape_of, vertex_of
from ..notes import Call, as_written, call_of, name_of, note_read, notes_of, vertices_in
from ..sites import here
from .advice import no_derivative
from .dispatch import BINARY, FUNCTIONS, call, call_ufunc, dispatch
from .labelled import priority
from .methods import ArrayLike
from .operands import floating
from .references import count_in, may_rebind
from .ufuncs import by_method, in_place_of, with_keywords
from .values import (
    Interpreter,
    carries_gradient,
    concrete,
    detach,
    interpreter_of,
    is_array,
    is_plain,
    level_of,
)
from .writes import Lent, is_settable, updated

_frame = sys._getframe
_NUMPYS_METHODS = vars(sys.modules["numpy._core._methods"])


class Node(ArrayLike):
    """A value in a graph. Operators, `np.*` and array methods work on it and give new nodes."""

    __slots__ = ("__weakref__",)
    __array_priority__ = 10_000.0
    __pandas_priority__ = property(priority)

    @property
    def value(self) -> Array:
        """The numbers, as a copy. Assign to it, or into it, to update a variable."""
        vertex = self._vertex
        if not self.shape:
            note_read(vertex.current())
        if vertex.form.type is float:
            return np.float64(vertex.value)
        is_leaf = type(vertex) is Vertex and (
            not vertex.inputs or (vertex.notes and vertex.notes.is_duplicate)
        )
        if is_leaf and is_array(vertex.value) and interpreter_of(vertex).by_hand:
            vertex = self._vertex = Lent(vertex)
        return vertex.lend() if type(vertex) is Lent else detach(self).copy()

    @value.setter
    def value(self, value: Operand) -> None:
        self._vertex = updated(vertex_of(self), value)

    @property
    def grad(self) -> Array:
        """The gradient from the last `backward`. None before that, and on constants."""
        grad = self._vertex.grad
        if type(grad) is float:
            return np.float64(grad)
        grad = level_of(self).grad_of(vertex_of(self))
        if is_array(grad) and grad.ndim:
            return grad.copy()
        return grad if grad is None else detach(grad)[()]

    @grad.setter
    def grad(self, value: object) -> None:
        raise UnsupportedError(
            f"A node's .grad cannot be set ({here()}). There is no need to zero it: "
            "backward() overwrites it, and does not add to it."
        )

    @property
    def name(self) -> str | None:
        """The name given to it, or else that of the Python variable it was assigned to."""
        return name_of(vertex_of(self))

    def named(self, name: str) -> Node:
        """Set the name, and return this node."""
        if not isinstance(name, str):
            raise UnsupportedError(f"A name is text, not {type(name).__name__} ({here()}).")
        vertex_of(self).label = name
        return self

    @property
    def op(self) -> Operation | Call:
        """What made this node, as it was written. `.op.name` is "add", "sigmoid", "mean"..."""
        return call_of(vertex_of(self)) or as_written(vertex_of(self)).op

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The nodes it was made from, as it was written. Plain operands appear as constants."""
        if (composed := call_of(vertex_of(self))) is not None:
            return tuple(map(node_at, vertices_in(composed)))
        step = as_written(vertex_of(self))
        return tuple(
            node_at(source) if source else level_of(self).constant(operand)
            for source, operand in zip(step.inputs, step.operands, strict=True)
        )

    def backward(self, seed: Operand = None) -> None:
        """Set `.grad` on every node from here to the variables, overwriting what was there.

        A result with more than one entry needs `seed`, the gradient to start from.
        """
        root = self._vertex.current()
        level: Any = root.level
        quietly(level.backward, root, starting_gradient(root.value, seed))

    @property
    def shape(self) -> Shape:
        """The shape of the value."""
        return getattr(self._vertex.value, "shape", ())

    @property
    def dtype(self) -> DType:
        """The dtype of the value."""
        value = self._vertex.value
        if type(value) is np.ndarray:
            return value.dtype
        # np.mean([a, b]) sums an array of objects, and then casts the sum to a float if that has a
        # dtype. NumPy gives a node no hook there, so to that one caller a scalar has no dtype.
        if _frame(1).f_globals is _NUMPYS_METHODS:
            raise AttributeError("dtype")
        return getattr(value, "dtype", FLOAT64)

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
        return call(np.transpose, (self,), NO_PARAMS, _frame(1))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, args, kwargs, _frame(1))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            return by_method(ufunc, method, inputs, kwargs)
        if not kwargs:
            if ufunc not in BINARY:  # it is not a single operation
                return call_ufunc(ufunc, inputs, _frame(1))
            if len(inputs) == 1:
                return self._apply(FUNCTIONS[ufunc], inputs, NO_PARAMS, _frame(1))
            reflected = inputs[0] is not self
            return BINARY[ufunc][reflected](self, inputs[not reflected], _frame(1))
        if "out" in kwargs and type(kwargs["out"][0]) is np.ndarray:
            references, plain = count_in(kwargs["out"]), kwargs["out"][0]
            if plain is inputs[0] and may_rebind(references, plain, _frame(1)):
                return in_place_of(plain, call_ufunc(ufunc, inputs, _frame(1)), ufunc)
        return with_keywords(ufunc, inputs, kwargs, _frame(1))

    def _updated(self, result: Array) -> Array:
        """As for any array, but that `w -= rate * w.grad` is a step of descent."""
        if self._vertex.op is not VARIABLE and type(self._vertex) is not Lent:
            return super()._updated(result)
        step = vertex_of(result) if isinstance(result, Tracer) else None
        by_data = step and step.op.sign in ("+", "-") and step.inputs[1] is None
        if not by_data or self.grad is None:
            return super()._updated(result)
        if not self.shape:  # to write in place would change `total` in `total = b; total += 1`
            raise UnsupportedError(
                f"+= and -= cannot change a scalar variable in place ({here()}). To update it, "
                "write b.value -= step. For a new node, write c = b - step."
            )
        self.value = result.value
        return self

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **kwargs: Any) -> Array:
        """CuPy's hook, as in `cupy.exp(node)`. Its name for that function is "cupy_exp"."""
        function = getattr(np, kernel.name.removeprefix("cupy_"), None)
        if function is None:
            raise no_derivative(kernel.name)
        return call(function, args, kwargs, _frame(1))

    def __deepcopy__(self, memo: object = None) -> Array:
        """A copy passes its gradient back to the original. A leaf's does until its value is set."""
        copy = call(np.copy, (self,), NO_PARAMS, _frame(1))
        if isinstance(copy, Node) and is_settable(vertex := vertex_of(copy)):
            vertex.label, vertex.grad, notes_of(vertex).is_duplicate = self.name, self.grad, True
        return copy

    __copy__ = __deepcopy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A variable or a constant is pickled as its value and name. A graph is not pickled."""
        vertex, numbers = vertex_of(self), np.asarray(concrete(self))[()]
        if not carries_gradient(self) and is_plain(self):
            return numbers.__reduce_ex__(protocol)
        if carries_gradient(self) and not is_settable(vertex):
            raise UnsupportedError(
                f"Pickling a computed node would drop its gradient ({here()}). "
                "Copy it with copy.deepcopy, or pickle node.value."
            )
        make = getattr(sys.modules["microgrid"], "variable" if vertex.active else "constant")
        return make, (numbers,), {"name": self.name}

    def __setstate__(self, state: dict[str, str | None]) -> None:
        """It has the name that it was pickled with, and none from the line that opens it."""
        self._vertex.label, self._vertex.site = state["name"], None

    def __str__(self) -> str:
        return str(detach(self)) if is_plain(self) else repr(self)

    def __repr__(self) -> str:
        if is_plain(self):
            return repr(detach(self))
        try:
            parts = [np.array2string(np.asarray(concrete(self)), separator=", ", prefix="Node(")]
        except UnsupportedError:  # under vmap it has no single value
            parts = [f"<shape {self.shape}, for each example>"]
        if self.name is not None:
            parts.append(f"name={self.name!r}")
        if self.grad is not None and not self.shape:
            parts.append(f"grad={self.grad:.8g}")
        return f"Node({', '.join(parts)}, op={self.op.name})"


class ArrayNode(Node):
    """A node with axes. Code may tell it from a scalar by `hasattr(x, "__len__")` or `Iterable`."""

    __slots__ = ()

    def __len__(self) -> int:
        if not self.shape:  # as `x[...]` of a scalar
            raise UnsupportedError(f"A node with no axes has no length and no rows ({here()}).")
        return self.shape[0]

    def __iter__(self) -> Iterator[Node]:
        return (self[row] for row in range(len(self)))


class NodeLevel(Interpreter):
    """A level whose tracers are nodes, and whose general path is `dispatch`."""

    tracers = ArrayNode, Node
    apply_general = staticmethod(dispatch)


def starting_gradient(value: Operand, seed: Operand = None) -> Operand:
    """The gradient that a backward pass from `value` starts with: `seed`, or 1."""
    if seed is None and type(value) is float:
        return 1.0
    shape = shape_of(value)
    if seed is None:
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
