"""Results that pandas would give an index, such as `w * table.x`.

pandas does not mean what NumPy means. It lines operands up by their labels, skips NaN in a sum,
divides a variance by n - 1, and sums a frame by columns. So a node that meets a Series or a
DataFrame keeps the labels, in a `Labelled`. That follows pandas in what is listed here, and raises
an error for the rest.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..graph.operation import Array, Operand, Shape
from ..graph.tape import Tracer
from ..sites import here
from .values import carries_gradient, concrete, is_finite, level_of

Labels = tuple[Any, ...]  # a pandas Index for each axis

# NumPy's reductions, and the versions that skip NaN as pandas does.
_SKIPPING = {np.sum: np.nansum, np.mean: np.nanmean, np.var: np.nanvar, np.std: np.nanstd}
_SKIPPING |= {np.max: np.nanmax, np.amax: np.nanmax, np.min: np.nanmin, np.amin: np.nanmin}


def is_labelled(value: object) -> bool:
    """Whether `value` is a Series, a DataFrame or a `Labelled`. pandas is not imported for this."""
    pandas = sys.modules.get("pandas")
    return bool(pandas) and issubclass(type(value), (Labelled, pandas.Series, pandas.DataFrame))  # type: ignore[union-attr]


def with_labels(value: Array, labels: Labels) -> Array:
    """`value` with labels. Plain numbers become a real Series or DataFrame."""
    if not labels:
        return value
    if value.shape != tuple(map(len, labels)):
        raise _refusal(f"Broadcasting labelled data to shape {value.shape}")
    if isinstance(value, Tracer) and not level_of(value).finished:
        return Labelled(value, labels)
    return _pandas_type(labels)(np.array(value), *labels)


def apply_labelled(function: Any, operands: tuple[Operand, ...], kwargs: dict[str, Any]) -> Array:
    """An elementwise function or a matrix product, where no operand needs to be realigned."""
    if kwargs or (getattr(function, "signature", None) and function is not np.matmul):
        raise _refusal(f"This call of {function.__name__}")
    axes = [tuple(each.axes) if is_labelled(each) else () for each in operands]
    if function is np.matmul:
        if all(axes):
            _require_aligned(axes[0][-1:], axes[1][:1])
        result = function(*map(_unlabelled, operands))
        return with_labels(result, _product_labels(axes[0], axes[1], result.shape))
    labels = max(axes, key=len)
    for own in axes:  # a Series lines up with a frame's columns, as in broadcasting
        _require_aligned(labels[len(labels) - len(own) :], own)
    result = function(*map(_unlabelled, operands))
    if type(result) is tuple:
        return tuple(with_labels(part, labels) for part in result)
    return with_labels(result, labels)


def _product_labels(left: Labels, right: Labels, shape: Shape) -> Labels:
    if len(left) < 2 and len(right) < 2:  # only a frame labels a product
        return ()
    numbered = [sys.modules["pandas"].RangeIndex(size) for size in shape]
    rows, columns = left[:-1], right[1:]
    return (*rows, *numbered[len(rows) : len(shape) - len(columns)], *columns)


def _require_aligned(labels: Labels, others: Labels) -> None:
    if not all(one.equals(other) for one, other in zip(labels, others, strict=True)):
        raise _refusal("Lining up data whose labels differ, or are in another order,")


def _unlabelled(value: Operand) -> Operand:
    if type(value) is Labelled:
        return value.values
    return np.asarray(value) if is_labelled(value) else value


def _pandas_type(labels: Labels) -> type:
    return sys.modules["pandas"].Series if len(labels) == 1 else sys.modules["pandas"].DataFrame


def _refusal(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} has a meaning in pandas that microgrid does not follow ({here()}). "
        "Take the numbers out of pandas first, with .to_numpy()."
    )


class _Picker:
    """`.loc` or `.iloc`."""

    def __init__(self, owner: Labelled, way: str) -> None:
        self.owner, self.way = owner, way

    def __getitem__(self, key: object) -> Array:
        return self.owner._pick(lambda places: getattr(places, self.way)[key])


def _reduction(function: Callable[..., Array], **defaults: int) -> Callable[..., Array]:
    def method(self: Labelled, axis: Any = 0, skipna: bool = True, **options: int) -> Array:
        axis = {"index": 0, "rows": 0, "columns": 1}.get(axis, axis)
        return self._reduce(function, axis, skipna, defaults | options)

    return method


class Labelled(np.lib.mixins.NDArrayOperatorsMixin):
    """A node, and the labels that its value has in a plain call."""

    __pandas_priority__ = __array_priority__ = 20_000  # pandas leaves its operators to this

    def __init__(self, node: Array, labels: Labels) -> None:
        self.values, self.axes = node, labels
        self.shape, self.ndim, self.size = node.shape, node.ndim, node.size

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _pandas_type(self.axes)

    def to_numpy(self, dtype: Any = None) -> Array:
        """The node, which from here on means what an array means."""
        return self.values if dtype is None else self.values.astype(dtype)

    sum, mean = _reduction(np.sum), _reduction(np.mean)
    max, min = _reduction(np.max), _reduction(np.min)
    var, std = _reduction(np.var, ddof=1), _reduction(np.std, ddof=1)

    def _reduce(self, function: Any, axis: Any, skipna: bool, options: dict[str, int]) -> Array:
        if options.keys() - {"ddof"}:
            raise _refusal(f"{function.__name__} with {', '.join(options)}")
        function = _SKIPPING[function] if skipna and not is_finite(self.values) else function
        labels = () if axis is None or self.ndim == 1 else (self.axes[1 - axis],)
        return with_labels(function(self.values, axis, **options), labels)

    def _pick(self, pick: Callable[[Any], Any]) -> Array:
        """Let pandas pick among the entries' positions, and take those."""
        places = pick(with_labels(np.arange(self.size).reshape(self.shape), self.axes))
        if np.asarray(places).dtype.kind != "i":  # it has filled gaps with NaN
            raise _refusal("This kind of indexing")
        picked = self.values.ravel()[np.asarray(places) if is_labelled(places) else places]
        return with_labels(picked, tuple(getattr(places, "axes", ())))

    def __getitem__(self, key: object) -> Array:
        if self.ndim == 2 and type(key) is str and type(at := self.axes[1].get_loc(key)) is int:
            return with_labels(self.values[:, at], self.axes[:1])  # a column, with no gathering
        return self._pick(lambda places: places[key])

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values if self.ndim == 1 else self.axes[1])

    def __contains__(self, label: object) -> bool:
        return label in self.axes[-1]

    def __bool__(self) -> bool:
        raise _refusal("The truth value of labelled data")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "values":
            raise AttributeError(name)
        if name in ("loc", "iloc"):
            return _Picker(self, name)
        if name == "T":
            return with_labels(self.values.T, self.axes[::-1])
        if name == "abs":
            return self.__abs__
        if name in ("index", "columns"):
            return (
                self.axes[0]
                if name == "index"
                else with_labels(np.empty(self.shape), self.axes).columns
            )
        if name in self.axes[-1] and not hasattr(self.__class__, name):
            return self[name]
        if name == "dtype" or not (carries_gradient(self.values) and hasattr(self.__class__, name)):
            return getattr(self._plain(), name)  # or pandas' own error
        raise _refusal(f"{self.__class__.__name__}.{name}")

    def _plain(self) -> Any:
        return with_labels(np.asarray(concrete(self.values)), self.axes)

    def __repr__(self) -> str:
        return repr(self._plain())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.values.__array__(dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Array:
        if method != "__call__":
            raise _refusal(f"{ufunc.__name__}.{method}")
        if kwargs.get("out", [None])[0] is self:  # as from `+=`
            self.values = _unlabelled(apply_labelled(ufunc, inputs, {}))
            return self
        return apply_labelled(ufunc, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.clip:
            return apply_labelled(function, args, kwargs)
        if function in _SKIPPING and args[0] is self and len(args) <= 2:
            options = dict(kwargs)
            axis = options.pop("axis", args[1] if len(args) > 1 else None)
            if axis is None and np.ndim(function(with_labels(np.ones(self.shape), self.axes))):
                axis = 0  # before pandas 3, some of these take a frame by columns
            return self._reduce(function, axis, True, options)
        # NumPy hands a call to the object's own method, if it has one of the same name.
        name = function.__name__
        handed_over = callable(getattr(np.ndarray, name, None)) and name not in ("dot", "copy")
        if handed_over and hasattr(self.__class__, name):
            if args[0] is self and not carries_gradient(self.values):
                return function(self._plain(), *args[1:], **kwargs)
            raise _refusal(f"np.{name}")
        return function(
            *_all_unlabelled(args), **{k: _all_unlabelled(v) for k, v in kwargs.items()}
        )


def _all_unlabelled(value: Any) -> Any:
    return (
        type(value)(map(_all_unlabelled, value))
        if type(value) in (list, tuple)
        else _unlabelled(value)
    )
