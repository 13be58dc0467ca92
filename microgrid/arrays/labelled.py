"""Nodes that meet pandas, as in `w * table.x`. This is the one file that knows pandas' rules.

pandas does not mean what NumPy means. It lines operands up by their labels, skips NaN in a sum,
divides a variance by n - 1, and sums a frame by columns. So a node that meets a Series or a
DataFrame keeps the labels, in a `Labelled`. That does only what is listed here, all of which is
tested against pandas itself, and refuses the rest. pandas is never imported unless the user has.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..errors import InputError, UnsupportedError
from ..graph.operation import NO_PARAMS, Array, Operand, Operation, Params
from ..graph.tape import Tracer, shape_of
from ..sites import here, is_library
from .values import carries_gradient, concrete, is_finite, level_of

Labels = tuple[Any, ...]  # a pandas Index for each axis

# NumPy's reductions, and the versions that skip NaN as pandas does.
SKIPPING = {np.sum: np.nansum, np.mean: np.nanmean, np.var: np.nanvar, np.std: np.nanstd}
SKIPPING |= {np.max: np.nanmax, np.amax: np.nanmax, np.min: np.nanmin, np.amin: np.nanmin}
# NumPy's functions that take pandas' objects by position, and whose results have no labels.
BY_POSITION = {np.where, np.dot, np.outer, np.einsum, np.diff, np.average, np.linalg.norm}
BY_POSITION |= {np.stack, np.concatenate, np.column_stack, np.hstack, np.vstack}
BY_POSITION |= {np.shape, np.ndim, np.size, np.zeros_like, np.ones_like, np.isclose, np.allclose}
_AXES = {0: 0, "index": 0, 1: 1, "columns": 1, None: None}


def is_labelled(value: object) -> bool:
    """Whether `value` is a Series, a DataFrame or a `Labelled`."""
    pandas = sys.modules.get("pandas")
    return bool(pandas) and issubclass(type(value), (Labelled, pandas.Series, pandas.DataFrame))  # type: ignore[union-attr]


def with_labels(value: Array, labels: Labels) -> Array:
    """`value` with labels. Plain numbers become a real Series or DataFrame."""
    if not labels:
        return value
    if value.shape != tuple(map(len, labels)):
        _refuse(f"Broadcasting labelled data to shape {value.shape}")
    if isinstance(value, Tracer) and not level_of(value).finished:
        return Labelled(value, labels)
    return _pandas_type(labels)(np.array(value), *labels)


def acts_for_user(frame: FrameType) -> bool:
    """Whether `frame` is of this module, which only passes the user's own operations on."""
    return frame.f_code.co_filename == acts_for_user.__code__.co_filename


def priority(node: object) -> int:
    """A node's `__pandas_priority__`, for which pandas leaves every operator to it but `+=`."""
    if sys._getframe(2).f_code.co_name == "_inplace_method":
        raise UnsupportedError(
            f"pandas cannot update its own objects in place by a node ({here()}). "
            "Write s = s + x for s += x, or take the numbers out first, with .to_numpy()."
        )
    return 10_000


def node_under(value: Any) -> Array | None:
    """The node that a `Labelled` holds, or a pandas object that came of `frame @ w`."""
    if type(value) is Labelled:
        return value.values
    if not is_labelled(value) or not any(each.name == "node" for each in _dtypes(value)):
        return None
    if value.ndim == 1:
        return value.array.node
    return np.stack([_unlabelled(column) for _, column in value.items()], axis=1)


def apply_labelled(function: Any, operands: Sequence[Operand], kwargs: Params) -> Array:
    """A ufunc, `np.clip`, or an elementwise operation, where no operand needs to be realigned."""
    if kwargs or (getattr(function, "signature", None) and function is not np.matmul):
        _refuse(f"This call of {function.__name__}")
    if function is np.clip and not _is_clip_to_numbers(*operands):
        _refuse("np.clip to anything but two numbers in order")
    axes = [_labels(each) for each in operands]
    if function is np.matmul:
        if all(axes):
            require_aligned(axes[0][-1:], axes[1][:1])
        result = function(*map(_unlabelled, operands))
        return with_labels(result, _product_labels(axes[0], axes[1], result))
    labels = max(axes, key=len)
    for own in axes:  # a Series lines up with a frame's columns, as in broadcasting
        require_aligned(labels[len(labels) - len(own) :], own)
    result = function(*map(_unlabelled, operands))
    if type(result) is tuple:
        return tuple(with_labels(part, labels) for part in result)
    return with_labels(result, labels)


def apply_operation(
    op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType
) -> Array:
    """An operation that is no ufunc. One such as `mg.sigmoid` keeps labels as a ufunc would."""
    if op.elementwise and len(operands) == 1:
        return apply_labelled(functools.partial(op, **params), operands, NO_PARAMS)
    # What the user's own operation would make of labels is unknown. NumPy's functions drop them.
    if not is_library(frame.f_code) and any(map(carries_gradient, nodes_in(operands))):
        _refuse(f"Labelled data for {op.name}")
    return op(*map(_unlabelled, operands), **params)


def _is_clip_to_numbers(_: Array, low: Operand = None, high: Operand = None) -> bool:
    """pandas swaps bounds that are out of order, and ignores one that is NaN."""
    bounds = -np.inf if low is None else low, np.inf if high is None else high
    return all(issubclass(type(x), int | float | np.number) for x in bounds) and np.less_equal(
        *bounds
    )


def _product_labels(left: Labels, right: Labels, product: Array) -> Labels:
    if len(left) < 2 and len(right) < 2:  # only a frame labels a product
        return ()
    numbered = [sys.modules["pandas"].RangeIndex(size) for size in product.shape]
    rows, columns = left[:-1], right[1:]
    return (*rows, *numbered[len(rows) : product.ndim - len(columns)], *columns)


def _labels(value: Operand) -> Labels:
    """An operand's labels. A column of a nullable or other special dtype has rules of its own."""
    if not is_labelled(value):
        return ()
    for dtype in () if type(value) is Labelled else _dtypes(value):
        if dtype.name != "node" and not (isinstance(dtype, np.dtype) and dtype.kind in "fiub"):
            _refuse(f"A column of dtype {dtype}", ".to_numpy(float)")
    return tuple(value.axes)


def _dtypes(table: Any) -> set[Any]:
    return {table.dtype} if table.ndim == 1 else set(table.dtypes.values)


def require_aligned(labels: Labels, others: Labels) -> None:
    if not all(one.equals(other) for one, other in zip(labels, others, strict=True)):
        _refuse("Lining up data whose labels differ, or are in another order,")


def _unlabelled(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_unlabelled, value))
    if not is_labelled(value):
        return value
    return np.asarray(value) if (node := node_under(value)) is None else node


def _plain(value: Any) -> Any:
    """`value` as pandas' own object, if it is a `Labelled`. No gradient flows through that."""
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if type(value) is not Labelled:
        return value
    return with_labels(np.asarray(concrete(value.values)), value.axes)


def _pandas_type(labels: Labels) -> type:
    return sys.modules["pandas"].Series if len(labels) == 1 else sys.modules["pandas"].DataFrame


def _refuse(what: str, way_out: str = ".to_numpy()") -> NoReturn:
    raise UnsupportedError(
        f"{what} has a meaning in pandas that microgrid does not follow ({here()}). "
        f"Take the numbers out of pandas first, with {way_out}."
    )


def _reduced(function: Any, node: Array, axis: Any, skipna: bool, options: Params) -> Array:
    """One of the reductions in `SKIPPING`, as pandas does it."""
    if options not in ({}, {"ddof": 0}, {"ddof": 1}):
        _refuse(f"{function.__name__} with {', '.join(options)}")
    function = SKIPPING[function] if skipna and not is_finite(node) else function
    return function(node, axis, **options)


def _reduction(function: Any, **defaults: int) -> Callable[..., Array]:
    def method(self: Labelled, axis: Any = 0, skipna: bool = True, **options: int) -> Array:
        return self._reduce(function, axis, skipna, defaults | options)

    return method


class _Picker:
    """`.loc` or `.iloc`."""

    def __init__(self, owner: Labelled, way: str) -> None:
        self.owner, self.way = owner, way

    def __getitem__(self, key: object) -> Array:
        return self.owner._pick(key, self.way)

    def __setitem__(self, key: object, value: object) -> None:
        self.owner[key] = value


class Labelled(NDArrayOperatorsMixin):
    """A node, and the labels that its value has in a plain call."""

    __array_priority__, __pandas_priority__ = 20_000, property(priority)

    def __init__(self, node: Array, labels: Labels) -> None:
        vars(self).update(
            values=node, axes=labels, shape=node.shape, ndim=node.ndim, size=node.size
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _pandas_type(self.axes)

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Array:
        """The node, which from here on means what an array means."""
        return self.values.astype(dtype or self.values.dtype) if dtype or copy else self.values

    sum, mean = _reduction(np.sum), _reduction(np.mean)
    max, min = _reduction(np.max), _reduction(np.min)
    var, std = _reduction(np.var, ddof=1), _reduction(np.std, ddof=1)
    abs, dot = NDArrayOperatorsMixin.__abs__, NDArrayOperatorsMixin.__matmul__

    def _reduce(self, function: Any, axis: Any, skipna: bool, options: Params) -> Array:
        if axis not in _AXES:
            _refuse(f"{function.__name__} with axis={axis}")
        axis = _AXES[axis]
        if axis is None and np.ndim(function(with_labels(np.ones(self.shape), self.axes))):
            axis = 0  # before pandas 3, some of these take a frame by columns
        labels = () if axis is None or self.ndim == 1 else (self.axes[1 - axis],)
        return with_labels(_reduced(function, self.values, axis, skipna, options), labels)

    def _pick(self, key: object, way: str = "") -> Array:
        """Let pandas pick among the entries' positions, and take those."""
        if any(map(callable, key if type(key) is tuple else [key])):  # it would see the positions
            _refuse("Indexing with a function")
        places = with_labels(np.arange(self.size).reshape(self.shape), self.axes)
        places = (getattr(places, way) if way else places)[_plain(key)]
        if np.asarray(places).dtype.kind != "i":  # it has filled gaps with NaN
            _refuse("This kind of indexing")
        return with_labels(self.values.ravel()[_unlabelled(places)], _labels(places))

    def __getitem__(self, key: object) -> Array:
        if self.ndim == 2 and type(key) is str and type(at := self.axes[1].get_loc(key)) is int:
            return with_labels(self.values[:, at], self.axes[:1])  # a column, with no gathering
        return self._pick(key)

    def __setitem__(self, key: object, value: object) -> None:
        _refuse("Writing into labelled data")

    __setattr__ = __setitem__

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values if self.ndim == 1 else self.axes[1])

    def __contains__(self, label: object) -> bool:
        return label in self.axes[-1]

    def __bool__(self) -> bool:
        _refuse("The truth value of labelled data")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not vars(self):
            raise AttributeError(name)
        if name in ("loc", "iloc"):
            return _Picker(self, name)
        if name == "T":
            return with_labels(self.values.T, self.axes[::-1])
        if name == "index" or (name == "columns" and self.ndim == 2):
            return self.axes[name == "columns"]
        if (factor := as_factor(self.values, sys._getframe(1), self.axes)) is not None:
            return getattr(factor, name)
        if name.startswith("_") and self.values.dtype == bool:  # pandas may use a mask as its own
            return getattr(self.__class__ if name == "_typ" else _plain(self), name)
        if name == "value" and name not in self.axes[-1]:
            return _plain(self)
        if name in ("_mgr", "_typ", "_values"):  # as when one of pandas' functions looks inside
            _refuse("This call")
        if name.startswith("_") or not hasattr(self.__class__, name):
            if name not in self.axes[-1]:
                raise AttributeError(f"{self.__class__.__name__} has no attribute {name!r}")
            return self[name]
        if name != "dtype" and carries_gradient(self.values):
            _refuse(f"{self.__class__.__name__}.{name}")
        return getattr(_plain(self), name)  # such as a mask's `.astype`, under mg.compile

    def __repr__(self) -> str:
        return repr(_plain(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if carries_gradient(self.values):
            _refuse("Turning labelled data into a plain array")
        return self.values.__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Array:
        if method != "__call__":
            _refuse(f"{ufunc.__name__}.{method}")
        if kwargs.keys() != {"out"} or kwargs["out"][0] is not self:
            return apply_labelled(ufunc, inputs, kwargs)
        result = _unlabelled(apply_labelled(ufunc, inputs, {}))  # as from `+=`
        if ufunc is np.matmul or not isinstance(result, Tracer) or shape_of(result) != self.shape:
            _refuse("This update in place")
        vars(self)["values"] = result
        return self

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.clip:
            return apply_labelled(function, args, kwargs)
        if function in SKIPPING and len(args) in (1, 2) and args[0] is self:
            options = dict(kwargs)
            axis = options.pop("axis", args[1] if len(args) > 1 else None)
            return self._reduce(function, axis, True, options)
        unwrap = _unlabelled if function in BY_POSITION else _plain
        if unwrap is _plain and any(map(carries_gradient, nodes_in([*args, *kwargs.values()]))):
            _refuse(f"np.{function.__name__}")
        return function(*unwrap(args), **{name: unwrap(each) for name, each in kwargs.items()})


def nodes_in(value: Any) -> Iterator[Tracer]:
    """Each node in `value`, which may be nested lists, an array of objects, or labelled."""
    if isinstance(value, Tracer):
        yield value
    elif type(value) is np.ndarray:
        yield from nodes_in(value.tolist()) if value.dtype.hasobject else ()
    elif issubclass(type(value), list | tuple):
        for entry in value:
            yield from () if type(entry) in (float, int) else nodes_in(entry)
    elif (node := node_under(value)) is not None:
        yield node


# `frame @ w`. This is the one operator that pandas does not leave to a node. It calls `frame.dot`,
# which turns all but pandas' own objects into plain arrays, and always makes a real Series or
# DataFrame. So to that one caller a node passes for a Series or a frame. Its dtype is an extension
# type, whose arrays hold the product's node, and pandas itself then looks after the labels.


def as_factor(node: Array, caller: FrameType, labels: Labels = ()) -> Any:
    """What pandas reads of the right side of `frame @ node`, or None if `caller` is not that."""
    left: Any = caller.f_code.co_name == "dot" and caller.f_locals.get("self")
    if not (is_labelled(left) and carries_gradient(node) and 0 < node.ndim <= left.ndim):
        return None
    inner = _labels(left)[-1]
    if len(node) != len(inner):
        raise InputError(f"matmul failed on shapes {left.shape} and {node.shape} ({here()}).")
    labels = labels or (inner, *map(sys.modules["pandas"].RangeIndex, node.shape[1:]))
    require_aligned((inner,), labels[:1])
    column = _column_type()(node)
    return SimpleNamespace(
        type=_pandas_type(labels),
        index=inner,
        columns=labels[-1],
        dtypes=column.dtype if node.ndim == 1 else [column.dtype],
        reindex=lambda **_: SimpleNamespace(values=column, _values=column),
    )


@functools.cache
def _column_type() -> type:
    """The extension array. It is defined on first use, since its base classes are pandas'."""
    from pandas.api.extensions import ExtensionArray, ExtensionDtype

    def unlisted(*_: object, **__: object) -> NoReturn:
        _refuse("This use of frame @ w", "frame.to_numpy() @ w")

    def nodes(values: Sequence[Any]) -> list[Any]:
        return [each.node if type(each) is Column else each for each in values]

    class NodeDtype(ExtensionDtype):
        name, type, kind, _is_numeric = "node", np.floating, "f", True
        construct_array_type = staticmethod(lambda: Column)

        def _get_common_dtype(self, dtypes: list[Any]) -> Any:
            return self

    class Column(NDArrayOperatorsMixin, ExtensionArray):
        dtype = NodeDtype()
        shape, ndim = property(lambda self: self.node.shape), property(lambda self: self.node.ndim)
        __setitem__ = isna = map = _accumulate = _groupby_op = unlisted
        sum = mean = var = std = max = min = dot = reshape = unlisted  # as asked of `.values`

        def __init__(self, node: Array) -> None:
            self.node = node

        @classmethod
        def _from_sequence(cls, entries: Any, **_: object) -> Column:
            return (
                cls(np.stack(list(entries))) if any(map(carries_gradient, entries)) else unlisted()
            )

        def __len__(self) -> int:
            return len(self.node)

        def __getitem__(self, key: Any) -> Any:
            return Column(picked) if (picked := self.node[key]).ndim else picked

        def take(self, indices: Any, allow_fill: bool = False, **_: object) -> Column:
            return unlisted() if allow_fill and min(indices, default=0) < 0 else self[indices]

        def copy(self) -> Column:
            return Column(self.node)  # nothing writes to it

        def to_numpy(self, dtype: Any = None, **_: object) -> Array:
            # A Series hands this to the user. The rest of pandas would take it for an array.
            for_user = sys._getframe(1).f_code.co_name == "to_numpy"
            return self.node.astype(dtype or self.node.dtype) if for_user else self.__array__(dtype)

        def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
            printing = sys._getframe(1).f_code.co_name == "_format_strings"
            if carries_gradient(self.node) and not printing:
                unlisted()
            return np.array(concrete(self.node), dtype)

        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
            if method != "__call__" or kwargs or ufunc.nout > 1:
                unlisted()
            result = ufunc(*nodes(inputs))
            return Column(result) if carries_gradient(result) else np.asarray(result)

        def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
            if function is not np.dot:
                unlisted()
            return Column(product) if (product := np.dot(*nodes(args))).ndim else product

        def _reduce(self, name: str, skipna: bool, keepdims: bool = False, **options: Any) -> Any:
            if getattr(np, name, None) not in SKIPPING or options.pop("min_count", 0):
                unlisted()
            result = _reduced(getattr(np, name), self.node, None, skipna, options)
            return Column(result.reshape(1)) if keepdims else result

        @classmethod
        def _concat_same_type(cls, columns: list[Column]) -> Column:
            return cls(np.concatenate(nodes(columns)))

    return Column
