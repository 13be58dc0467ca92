"""A stand-in for CuPy 14, for machines with no GPU. It computes with NumPy, and is as strict.

It refuses host arrays and what CuPy lacks, gives arrays with no axes for scalars, wraps an index
that is out of range, and is silent about a failed factorisation unless asked. Its dispatch makes
the same type tests as CuPy's, in the same order. `waits` counts each time that the host would wait
for the device. Kernels run on the host, through `host_cuda`.
"""

import functools
import operator
import sys
import types
from unittest.mock import patch

import numpy as np
import scipy.special
from host_cuda import RawKernel  # noqa: F401

waits = 0
longest_sum = 0  # the most terms that have gone into one result of a sum
_state = {"linalg": "ignore"}

ABSENT = {"block", "einsum_path", "geomspace", "insert", "matvec", "unstack", "vecdot", "vecmat"}
ABSENT |= {"matrix_norm", "multi_dot", "svdvals", "vector_norm", "nanpercentile", "nanquantile"}
ABSENT |= {"iv", "ive", "jv", "yv", "stdtr"}
ABSENT_FROM_LINALG = {"diagonal", "outer", "tensordot", "trace"}
REFUSED_KEYWORDS = {"where", "initial", "stable", "subok", "min", "max", "upper", "rtol", "mean"}
SIZED_BY_THE_NUMBERS = {"nonzero", "flatnonzero", "argwhere", "unique", "compress", "extract"}
ON_SHAPES = {"shape", "ndim", "size", "result_type", "shares_memory", "may_share_memory"}
METHODS = """all any argmax argmin argsort astype clip copy cumprod cumsum diagonal dot fill flatten
    max mean min nonzero prod ravel repeat reshape round squeeze std sum swapaxes take trace
    transpose var view"""


def _wait():
    global waits
    waits += 1


def _down(value):
    """The numbers in an argument, which must not be an array on the host."""
    if type(value) is ndarray:
        return value._numbers
    if type(value) in (list, tuple):
        return type(value)(map(_down, value))
    if hasattr(value, "__array_ufunc__"):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _up(result):
    if isinstance(result, list | tuple):  # with no field names
        return (list if type(result) is list else tuple)(map(_up, result))
    return ndarray(np.asarray(result)) if isinstance(result, np.ndarray | np.generic) else result


def _run(function, name, args, kwargs):
    refused = REFUSED_KEYWORDS.intersection(kwargs) - ({"where"} if name == "copyto" else set())
    refused |= kwargs.keys() & {"reshape": {"shape"}, "count_nonzero": {"keepdims"}}.get(
        name, set()
    )
    if refused or (name == "svd" and len(args) > 3):
        raise TypeError(f"{name}() got an unexpected keyword argument")
    if name in SIZED_BY_THE_NUMBERS:
        _wait()
    with np.errstate(all="ignore"):
        result = function(*_down(args), **{key: _down(each) for key, each in kwargs.items()})
    if name in ("sum", "reduce") and np.size(result):
        global longest_sum
        longest_sum = max(longest_sum, args[0].size // np.size(result))
    return kwargs["out"] if kwargs.get("out") is not None else _up(result)


def _ufunc(function, *args, **kwargs):
    for each in args:
        if function is not np.matmul and hasattr(each, "__cupy_override_elementwise_kernel__"):
            kernel = types.SimpleNamespace(name=f"cupy_{function.__name__}")
            return each.__cupy_override_elementwise_kernel__(kernel, *args, **kwargs)
    if any(type(each) in (list, tuple) for each in args):
        raise TypeError("Unsupported type <class 'list'>")
    return _run(function, function.__name__, args, kwargs)


def _factorising(function, a, *rest):
    if rest and rest[0].ndim > 1 and a.shape[:-1] != rest[0].shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
    if _state["linalg"] == "raise":
        _wait()
    try:
        return function(a, *rest)
    except np.linalg.LinAlgError:
        if _state["linalg"] == "raise":
            raise np.linalg.LinAlgError("Error reported by getrf in cuSOLVER.") from None
        return np.ones_like((a, *rest)[-1])  # CuPy does not promise NaN


def _index(shape, key):
    """An index as CuPy reads it: arrays may be on the host, and wrap around."""
    parts = [asnumpy(each, False) if hasattr(each, "shape") else each for each in np.index_exp[key]]
    parts = [np.array(each) if type(each) is list else each for each in parts]
    masks = [getattr(each, "dtype", None) == np.bool_ for each in parts]
    counts = [
        each.ndim if mask else int(each is not None and each is not ...)
        for each, mask in zip(parts, masks, strict=True)
    ]
    axis = 0
    for at, each in enumerate(parts):
        if masks[at]:
            _wait()
        elif type(each) is np.ndarray and axis < len(shape) and shape[axis]:
            parts[at] = each % shape[axis]
        axis += len(shape) - sum(counts) if each is ... else counts[at]
    return tuple(parts) if any(each is ... for each in parts) else (*parts, ...)


def _at(ufunc, array, key, values):
    ufunc.at(array._numbers, _index(array.shape, key), _down(values))


add = types.SimpleNamespace(at=functools.partial(_at, np.add))


class ndarray:
    __array_priority__ = 100
    __hash__ = None
    __cuda_array_interface__ = property()
    device = 0

    def __init__(self, numbers):
        self._numbers = numbers

    @property
    def flags(self):
        flags = self._numbers.flags
        return _Flags(flags.c_contiguous, flags.f_contiguous)

    def get(self):
        _wait()
        return self._numbers.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __reduce__(self):
        return array, (self.get(),)

    def __copy__(self):
        return self.copy()

    def __len__(self):
        return len(self._numbers)

    def __iter__(self):
        return (self[at] for at in range(len(self)))

    def __getitem__(self, key):
        return _up(self._numbers[_index(self.shape, key)])

    def __setitem__(self, key, value):
        # Of the values for one entry, CuPy keeps any. This keeps the first, where NumPy would not.
        key = _index(self.shape, key)
        places = np.arange(self.size).reshape(self.shape)[key]
        values = np.empty_like(places, self.dtype)
        values[...] = _down(value)
        self._numbers.flat[places.ravel()[::-1]] = values.ravel()[::-1]

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        known = (int, float, bool, *np.sctypeDict.values())
        for each in (*inputs, kwargs.get("out", 0)):
            # As in CuPy, `isinstance` believes what a node says of its class.
            if type(each) not in (*known, ndarray) and not isinstance(each, np.ndarray):
                return NotImplemented
        if ufunc.__name__ in ABSENT:
            return NotImplemented
        if method == "__call__":
            return _ufunc(ufunc, *inputs, **kwargs)
        if method == "at":
            return _at(ufunc, *inputs)
        if method != "outer" and ufunc not in (np.add, np.multiply):
            raise NotImplementedError(f"`cupy_{ufunc.__name__}.{method}` is not supported yet")
        return _run(getattr(ufunc, method), method, inputs, kwargs)

    def __array_function__(self, function, kinds, args, kwargs):
        name, in_linalg = function.__name__, "linalg" in function.__module__
        if name in ABSENT or (in_linalg and name in ABSENT_FROM_LINALG):
            return NotImplemented
        if not all(issubclass(kind, ndarray | np.ndarray) for kind in kinds):
            return NotImplemented
        if name in ON_SHAPES:
            return function(*(getattr(each, "_numbers", each) for each in args), **kwargs)
        if name == "where" and not hasattr(args[0], "astype"):
            raise AttributeError("'bool' object has no attribute 'astype'")
        if name == "array_equal" and not all(hasattr(each, "shape") for each in args):
            raise AttributeError("'float' object has no attribute 'shape'")
        if name in ("concatenate", "stack") and {*map(type, args[0])} != {ndarray}:
            raise TypeError("Only cupy arrays can be joined")
        if name in ("cholesky", "inv", "solve"):
            return _run(_factorising, name, (function, *args), kwargs)
        if name.endswith("_like") and kwargs.get("shape") == ():  # it takes () for no shape at all
            del kwargs["shape"]
        return _run(function, name, args, kwargs)


class _Flags(tuple):
    def __new__(cls, *flags):
        return super().__new__(cls, flags)

    c_contiguous, f_contiguous = (property(operator.itemgetter(at)) for at in (0, 1))


def _attribute(name):
    return property(lambda self: _up(getattr(self._numbers, name)))


def _method(name):
    return lambda *args, **kwargs: _run(getattr(np.ndarray, name), name, args, kwargs)


def _on_the_host(name):
    return lambda self, *args: getattr(self.get(), name)(*args)


def _operator(function, reflected=False):
    def method(self, other):
        operands = (other, self) if reflected else (self, other)
        if isinstance(other, ndarray):
            return _ufunc(function, *operands)
        defers = getattr(other, "__array_ufunc__", True) is None
        return NotImplemented if defers else function(*operands)

    return method


def _in_place(function):
    return lambda self, other: _ufunc(function, self, other, out=self)


for _name in ("shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes", "T", "mT"):
    setattr(ndarray, _name, _attribute(_name))
for _name in METHODS.split():
    setattr(ndarray, _name, _method(_name))
for _name in ("bool", "int", "float", "repr", "str", "format"):
    setattr(ndarray, f"__{_name}__", _on_the_host(f"__{_name}__"))
for _name in ("item", "tolist", "tobytes"):
    setattr(ndarray, _name, _on_the_host(_name))
for _name, _function in {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}.items():
    setattr(ndarray, f"__{_name}__", _operator(_function))
    setattr(ndarray, f"__r{_name}__", _operator(_function, reflected=True))
    setattr(ndarray, f"__i{_name}__", _in_place(_function))
for _name, _function in {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}.items():
    setattr(ndarray, f"__{_name}__", _operator(_function))
for _name, _function in {"neg": np.negative, "abs": np.absolute, "invert": np.invert}.items():
    setattr(ndarray, f"__{_name}__", lambda self, function=_function: _ufunc(function, self))


def array(value, dtype=None, order="K"):
    return ndarray(
        np.array(value._numbers if type(value) is ndarray else value, dtype, order=order)
    )


def asarray(value, dtype=None, order=None):
    if type(value) is not ndarray:
        return array(value, dtype, order or "K")
    numbers = np.asarray(value._numbers, dtype, order)
    return value if numbers is value._numbers else ndarray(numbers)


def asnumpy(value, wait=True):
    if type(value) is not ndarray:
        return np.asarray(value)
    return value.get() if wait else value._numbers


def empty(shape, dtype=float):
    """Full of NaN or -1, so that an entry which is never written shows."""
    result = np.empty(shape, dtype)
    result.reshape(-1).view(np.uint8)[:] = 1 if result.dtype == bool else 255
    return ndarray(result)


def exp(x):
    return _ufunc(np.exp, x)


def _maker(function):
    return lambda *args, **kwargs: _run(function, function.__name__, args, kwargs)


zeros, ones, full, eye, tri, arange = map(
    _maker, (np.zeros, np.ones, np.full, np.eye, np.tri, np.arange)
)
# As `cupyx` is to `cupy`.
sys.modules["stand_inx"] = types.SimpleNamespace(errstate=lambda **new: patch.dict(_state, new))
sys.modules["stand_inx.scipy.special"] = types.SimpleNamespace(
    polygamma=_maker(scipy.special.polygamma)
)
