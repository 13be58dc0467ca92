"""What a program assumes of its arguments, as code that checks it and unpacks them.

Arrays and floats are the program's inputs. Anything else is part of the program, which is
recorded again for another integer, string or object.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import trees
from ..graph.vertex import Handle
from ..tracing import parameters
from .source import Source

MOST_LEAVES = 2000


class Signature:
    """The checks for one call, written into `source`."""

    def __init__(self, f: Callable[..., Any], args: Any, kwargs: Any, source: Source) -> None:
        self.source = source
        self.inputs: dict[str, Any] = {}  # by their names in the code, in the order of the leaves
        self.objects: dict[str, Any] = {}
        self.obstacle: str | None = None
        self._leaves = 0
        self._require(f"len(args) != {len(args)}")
        self._unpack("args", args, parameters(f, args))
        if kwargs:
            self._check("kwargs", kwargs)
        else:
            self._require("kwargs")

    def _require(self, failure: str) -> None:
        self.source.add(f"if {failure}: return STALE")

    def _unpack(self, whole: str, values: Any, wishes: Any) -> None:
        names = [self.source.name(wish) for wish in wishes]
        if names:
            self.source.add(f"{', '.join(names)}, = {whole}")
        for name, value in zip(names, values, strict=True):
            self._check(name, value)

    def _check(self, name: str, value: Any) -> None:
        bind = self.source.bind
        other_type = f"type({name}) is not {bind(type(value), type(value).__name__ + '_type')}"
        if isinstance(value, dict | list | tuple):
            self._leaves += len(value)
            if self._leaves > MOST_LEAVES:
                self.obstacle = f"its arguments have over {MOST_LEAVES} parts; pass arrays"
                self._require(other_type)
            elif isinstance(value, dict):
                self._require(f"{other_type} or list({name}) != {bind(list(value), 'keys')}")
                self._unpack(f"{name}.values()", value.values(), map(str, value))
            else:
                self._require(f"{other_type} or len({name}) != {len(value)}")
                self._unpack(name, value, getattr(value, "_fields", [name] * len(value)))
        elif is_input(value):
            self.inputs[name] = value
            if isinstance(value, np.ndarray):
                other_type += f" or {name}.shape != {value.shape}"
                other_type += f" or {name}.strides != {value.strides}"
                other_type += f" or {name}.dtype != {bind(value.dtype, value.dtype.name)}"
            self._require(other_type)
        elif isinstance(value, int | str | bytes | np.integer | np.bool_):
            self._require(f"{other_type} or {name} != {bind(value, name + '_then')}")
        elif isinstance(value, Handle) or (hasattr(value, "__array__") and not callable(value)):
            self.obstacle = f"its argument {name} is a {type(value).__name__}, not an array of reals"
            self._require(other_type + (f" or is_input({name})" if type(value) is np.ndarray else ""))
            self.source.scope["is_input"] = is_input
        else:
            self.objects[name] = value
            self._require(f"{name} is not {bind(value, name + '_then')}")

    def with_stand_ins(self, args: Any, kwargs: Any, stand_in: Callable[[str, Any], Any]) -> Any:
        """The arguments, with `stand_in(name, value)` for each input."""
        names = iter(self.inputs)
        return trees.transform(
            lambda leaf: stand_in(next(names), leaf) if is_input(leaf) else leaf, (args, kwargs)
        )


def is_input(value: Any) -> bool:
    """Whether a program takes this as numbers that may differ from call to call."""
    if type(value) in (np.ndarray, np.memmap):
        return value.dtype.kind in "fiub" and value.dtype.isnative
    return type(value) is float or isinstance(value, np.floating)
