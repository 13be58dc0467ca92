"""What lets a node pass for an array: an array's methods, operators and conversions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from operator import getitem, setitem
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..bytecode import is_call
from ..errors import InputError, UnsupportedError, as_refusal
from ..graph.operation import NO_PARAMS, Array, DType, Operand, Shape
from ..graph.tape import Tracer, node_at, shape_of, vertex_of
from ..notes import name_of, note_read
from ..sites import here
from .advice import dropped, library_call, no_complex, note_boxing
from .devices import namespace
from .dispatch import BINARY, FUNCTIONS, call, call_on_constants, call_ufunc
from .labelled import Labelled, as_factor
from .operands import clean
from .ufuncs import check_cast
from .values import (
    carries_gradient,
    concrete,
    detach,
    interpreter_of,
    is_followed,
    is_plain,
    level_of,
)
from .writes import View, overwrite

if TYPE_CHECKING:
    from .node import Node

_frame = sys._getframe
# In `sparse @ node`, this method of SciPy's sees the node first. It gives way to `__rmatmul__` only
# if the node is not an array and converts to a lone object. So to that one caller, that is so.
_SPARSE_PRODUCT = "_matmul_dispatch"


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Array]:
    """An operator that the core does not have. `ops` registers its operation later."""

    def operator(self: ArrayLike, *other: Operand) -> Array:
        if other and ufunc in BINARY:
            return BINARY[ufunc][reflected](self, *other, _frame(1))
        return call_ufunc(ufunc, (*other, self) if reflected else (self, *other), _frame(1))

    return operator


def _in_place(ufunc: np.ufunc) -> Callable[[Any, Operand], Array]:
    def operator(self: ArrayLike, other: Operand) -> Array:
        result = BINARY[ufunc][0](self, other, _frame(1))
        updated = self._updated(result)
        return result if type(result) is Labelled else updated  # `array -= series` is a Series

    return operator


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return call(function, args, kwargs, _frame(1))

    method.__doc__ = f"As `np.{function.__name__}`."
    return method


def _reordering(function: Callable[..., Any]) -> Callable[..., None]:
    def method(self: Any, *args: Any, **kwargs: Any) -> None:
        self._become(call(function, (self, *args), kwargs, _frame(1)))

    method.__doc__ = f"As `np.{function.__name__}`, in place."
    return method


class ArrayLike(Tracer):
    """The part of a node that is like an array."""

    __slots__ = ()
    if TYPE_CHECKING:  # `Node` has these

        @property
        def shape(self) -> Shape: ...
        @property
        def dtype(self) -> DType: ...
        @property
        def ndim(self) -> int: ...
        @property
        def size(self) -> int: ...

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The value's type. `isinstance` tries this after the true one, so both tests pass."""
        caller = _frame(1)
        if caller.f_code.co_name == _SPARSE_PRODUCT:
            return type(self)
        # pandas would store what it takes for an array. It may take a mask for one as an index.
        as_mask = caller.f_code.co_name.startswith("is_") and self.dtype == bool
        if caller.f_globals.get("__name__", "").startswith("pandas.") and not as_mask:
            return factor.type if (factor := as_factor(self, caller)) else type(self)
        return interpreter_of(self._vertex).type_of(self._vertex)

    def reshape(self, *shape: Any, **kwargs: Any) -> Node:
        """As `np.reshape`."""
        return call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), kwargs, _frame(1))

    def transpose(self, *axes: Any) -> Node:
        """As `np.transpose`."""
        order = axes[0] if len(axes) == 1 else axes or None
        return call(np.transpose, (self, order), NO_PARAMS, _frame(1))

    def copy(self, order: str = "C") -> Node:
        """As `np.copy`, and in C order, as an array's method is."""
        return call(np.copy, (self, order), NO_PARAMS, _frame(1))

    def flatten(self, order: str = "C") -> Node:
        """As `np.ravel`, and always a copy."""
        return call(np.copy, (self.ravel(order),), NO_PARAMS, _frame(1))

    def __getitem__(self, key: Any) -> Node:
        return call(getitem, (self, key), NO_PARAMS, _frame(1))

    def __setitem__(self, key: Any, value: Any) -> None:
        code = _frame(1).f_code
        if "shuffle" in code.co_names and self.ndim > 1 and is_call(code, _frame(1).f_lasti):
            # NumPy swaps the rows of what is not its own array as if they were not views.
            raise UnsupportedError(
                f"shuffle would repeat a node's rows ({here()}). "
                "Write x = x[rng.permutation(len(x))]."
            )
        FUNCTIONS[setitem](self, key, value)

    def _updated(self, result: Array) -> Array:
        """What `+=` gives. An array is written in place, and a scalar's name takes the result."""
        return self._become(result) if self.shape or isinstance(self._vertex, View) else result

    def _become(self, result: Any) -> Any:
        """Hold `result` from now on, as an array would after a write in place."""
        if shape_of(result) != self.shape:
            raise InputError(
                f"A result of shape {shape_of(result)} cannot be written in place into one of "
                f"shape {self.shape} ({here()})."
            )
        if not isinstance(result, ArrayLike):
            result = clean(result, "A write in place")
        if not isinstance(result, ArrayLike):
            result = level_of(self).constant(namespace(result).array(result, self.dtype)[()])
        if result.dtype != self.dtype:
            check_cast(result.dtype, self.dtype)
            return self._become(result.astype(self.dtype))
        vertex = vertex_of(result)
        if interpreter_of(self._vertex).by_hand and name_of(vertex) is None:
            vertex.label = name_of(vertex_of(self))
        overwrite(self, vertex)
        return self

    if TYPE_CHECKING:

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Node]: ...

    else:  # only an `ArrayNode` has them. Without this, Python would iterate by indexing
        __iter__ = None

    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, True)
    __ipow__, __imod__ = _in_place(np.power), _in_place(np.remainder)
    __ifloordiv__, __imatmul__ = _in_place(np.floor_divide), _in_place(np.matmul)
    __pos__, __abs__ = _operator(np.positive), _operator(np.absolute)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __and__ = __rand__ = _operator(np.bitwise_and)
    __or__ = __ror__ = _operator(np.bitwise_or)
    __xor__ = __rxor__ = _operator(np.bitwise_xor)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__, __invert__ = _in_place(np.bitwise_xor), _operator(np.invert)
    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    max, min, var, std = _method(np.max), _method(np.min), _method(np.var), _method(np.std)
    cumsum, cumprod, trace = _method(np.cumsum), _method(np.cumprod), _method(np.trace)
    dot, clip, round = _method(np.dot), _method(np.clip), _method(np.round)
    take, repeat, nonzero = _method(np.take), _method(np.repeat), _method(np.nonzero)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    astype, diagonal = _method(np.astype), _method(np.diagonal)
    any, all = _method(np.any), _method(np.all)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    searchsorted, argpartition = _method(np.searchsorted), _method(np.argpartition)
    sort, partition = _reordering(np.sort), _reordering(np.partition)
    __lshift__, __rlshift__ = _operator(np.left_shift), _operator(np.left_shift, True)
    __rshift__, __rrshift__ = _operator(np.right_shift), _operator(np.right_shift, True)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return np.floor_divide(self, other), np.remainder(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return np.floor_divide(other, self), np.remainder(other, self)

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    @property
    def real(self) -> Any:
        """Itself, as a node holds real numbers."""
        return self

    @property
    def imag(self) -> Any:
        """Zeros."""
        return np.zeros_like(self)

    def conj(self) -> Any:
        """Itself, as a node holds real numbers."""
        return self

    conjugate = conj

    @property
    def mT(self) -> Node:
        """The transpose of each matrix in a stack."""
        return call(np.swapaxes, (self, -1, -2), NO_PARAMS, _frame(1))

    @property
    def itemsize(self) -> int:
        """The bytes in one entry."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all entries."""
        return self.size * self.itemsize

    @property
    def flat(self) -> Flat:
        """The entries in C order, to read or to write."""
        return Flat(self)

    def fill(self, value: Any) -> None:
        """Set every entry to `value`."""
        self[...] = value

    def compress(self, condition: Any, axis: int | None = None) -> Node:
        """As `np.compress`."""
        return call(np.compress, (condition, self, axis), NO_PARAMS, _frame(1))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if _frame(1).f_code.co_name == _SPARSE_PRODUCT and is_followed(self):
            return self._boxed()
        if not carries_gradient(self):
            numbers = np.array(concrete(self), dtype)
            # Whoever asked for no copy may mean to write to the node, and that would be lost.
            numbers.flags.writeable = bool(copy) or numbers.dtype != self.dtype
            return numbers
        if dtype is not None and np.dtype(dtype).kind == "c":
            raise no_complex()
        if self.shape or dtype not in (None, object) or library_call(_frame(1)):
            callers = "np.array, np.asarray, X.dot(w)"
            raise dropped(self.shape, _frame(1), callers, "Write X @ w for X.dot(w)")
        note_boxing(vertex_of(self), _frame(1))
        return self._boxed()

    def _boxed(self) -> np.ndarray:
        """An array with no axes, whose one entry is this node."""
        box = np.empty((), object)
        box.fill(self)
        return box

    # Ways out of the graph.

    def _plain(self) -> Operand:
        """Its numbers, for Python to go on with."""
        note_read(vertex_of(self))
        return concrete(self)

    def __bool__(self) -> bool:
        note_read(vertex_of(self))
        return bool(concrete(self != 0))

    def __hash__(self) -> int:
        if carries_gradient(self) or self.shape:
            # By its number, it would be taken for an equal node that has another gradient.
            raise UnsupportedError(
                f"A node cannot be a key of a dict, a set or a cache ({here()}). "
                "Use node.value to look up its number, or id(node) for the node itself."
            )
        return hash(concrete(self))

    def __float__(self) -> float:
        if carries_gradient(self):
            raise dropped(self.shape, _frame(1), "float(), math.*", "Use np.exp for math.exp")
        return float(self._plain())

    def __complex__(self) -> complex:
        if carries_gradient(self):  # pandas tries this on whatever it is asked to hold
            raise dropped((), _frame(1), "", "") if library_call(_frame(1)) else no_complex()
        return complex(concrete(self))

    def item(self, *index: Any) -> Any:
        """As an array's, for a node with no gradient to lose."""
        if carries_gradient(self):
            raise UnsupportedError(
                f"node.item() would drop this node's gradient ({here()}). "
                "To read the number, as for printing, write node.value."
            )
        return call_on_constants(np.ndarray.item, "node.item", (self, *index), NO_PARAMS)

    def tolist(self) -> Any:
        """As an array's, for a node with no gradient to lose."""
        return call_on_constants(np.ndarray.tolist, "node.tolist", (self,), NO_PARAMS)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._plain(), digits)  # like int(), it has slope 0

    def __int__(self) -> int:
        return int(self._plain())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise UnsupportedError(f"Only a whole number can be an index or a count ({here()}).")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(concrete(self), spec) if spec else str(self)

    def __floor__(self) -> int:
        return int(np.floor(self))

    def __ceil__(self) -> int:
        return int(np.ceil(self))

    __trunc__ = __int__


# NumPy looks for these on each entry of an object array, as in np.sin(np.array([a, b])).
for _name in (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "fabs", "hypot"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "degrees", "radians"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "deg2rad", "rad2deg", "rint"),
):
    setattr(ArrayLike, _name, _method(getattr(np, _name)))


def _lacking(name: str) -> property:
    """An attribute of arrays, or of another library's tensors, that a node does not have."""

    def get(self: ArrayLike) -> Any:
        if factor := as_factor(self, _frame(1)):
            return getattr(factor, name)
        if is_plain(self):  # as when it has outlived its transform
            return getattr(detach(self), name)
        if name in _READ_ONLY and not carries_gradient(self):
            return getattr(np.asarray(self), name)
        refuse()

    def refuse(*_: object) -> NoReturn:
        advice = _INSTEAD.get(name, "node.value, if no gradient need flow through it")
        raise as_refusal(AttributeError(f"A node has no .{name} ({here()}). Use {advice}."))

    return property(get, refuse)


# These only read, so a node with no gradient to lose answers as its numbers would.
_READ_ONLY = {"device", "flags", "strides", "tobytes", "tofile"}
_INSTEAD = {
    "data": "node.value, which can also be assigned to",
    "detach": "mg.stop_gradient(node), or node.value for plain numbers",
    "numpy": "node.value",
    "zero_grad": "backward() alone, which overwrites .grad",
    **{name: f"mg.{name}(node)" for name in ("relu", "sigmoid", "softmax")},
}
_OF_PANDAS = "index", "columns", "dtypes", "reindex"  # which `frame @ node` asks for
_OF_NODE = "shape", "dtype", "ndim", "size", "T"
for _name in {*dir(np.ndarray), *_INSTEAD, *_OF_PANDAS} - {*dir(ArrayLike), *_OF_NODE}:
    if not _name.startswith("_"):
        setattr(ArrayLike, _name, _lacking(_name))


class Flat:
    """`node.flat`."""

    def __init__(self, node: Any) -> None:
        self._node = node

    def __len__(self) -> int:
        return self._node.size

    def __iter__(self) -> Iterator[Node]:
        return (self._node[index] for index in np.ndindex(self._node.shape))

    def __getitem__(self, key: Any) -> Node:
        return node_at(vertex_of(self._node.ravel()[key]))

    def __setitem__(self, key: Any, value: Any) -> None:
        node = self._node
        places = range(node.size)[key] if type(key) is int else np.arange(node.size)[key]
        if np.size(value) > 1:  # NumPy repeats the values as often as needed
            places = np.ravel(places)
            value = np.ravel(value)[np.arange(places.size) % np.size(value)]
        node[np.unravel_index(places, node.shape)] = value
