"""Recording a NumPy or SciPy call that has no record, such as `np.percentile` of the data."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ..arrays.node import Node
from ..arrays.values import detach, is_array
from ..graph.operation import Array, DType, Operation
from ..transforms import trees
from ..transforms.gradients import Function
from ..transforms.trees import Tree

_SETTINGS = int | float | str | slice | type | np.generic | np.dtype


def record_call(
    function: Function, args: Tree, kwargs: Tree, evaluate: Callable[[Node], Array]
) -> Tree:
    """The call's result as proxies, or None unless it gives new real arrays and does no more."""
    given = trees.flatten((args, kwargs))
    writes = function.__name__.startswith("save") or "out" in kwargs
    if writes or not all(isinstance(each, Node | np.ndarray | _SETTINGS) for each in given):
        return None
    places = [at for at, each in enumerate(given) if isinstance(each, Node | np.ndarray)]
    operands = [detach(given[at]) for at in places]
    # The program keeps this, so it must hold no proxy, and through that the recording.
    template = [0 if at in places else each for at, each in enumerate(given)]
    nesting = trees.refill((tuple(args), kwargs), template)

    def run(*values: Array) -> Array:
        arrays = dict(zip(places, map(_read_only, values), strict=True))
        args, kwargs = trees.refill(nesting, (arrays.get(*each) for each in enumerate(template)))
        return function(*args, **kwargs)

    numbers = [evaluate(each) if isinstance(each, Node) else each for each in operands]
    result = run(*numbers)
    parts = trees.flatten(result)
    if not parts or not all(_is_new_array(part, numbers) for part in parts):
        return None
    name = f"plain_{function.__name__}"
    forwards = [functools.partial(_part, run, at, part.dtype) for at, part in enumerate(parts)]
    return trees.refill(result, [Operation(name, forward)(*operands) for forward in forwards])


def _part(run: Function, position: int, dtype: DType, *values: Array) -> Array:
    part = trees.flatten(run(*values))[position]
    if part.dtype != dtype:  # as when roots turn complex. The program then gives up
        raise TypeError(f"expected {dtype}, got {part.dtype}")
    return part


def _read_only(value: Array) -> Array:
    """A view of our own, so that a function which writes to its argument fails."""
    if is_array(value) or isinstance(value, np.generic):
        value = np.asarray(value).view()
        value.flags.writeable = False
    return value


def _is_new_array(part: Array, operands: list[Array]) -> bool:
    real = (type(part) is np.ndarray or isinstance(part, np.generic)) and part.dtype.kind in "fiub"
    return real and not any(np.may_share_memory(part, each) for each in operands)
