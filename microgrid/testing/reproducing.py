"""A failed check as code to paste."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import sys

import numpy as np

from ..arrays.devices import is_number
from ..arrays.values import is_array
from ..transforms import trees
from ..transforms.gradients import Function
from ..transforms.tracing import parameters

LONG = 200  # entries in an array that is too long to read


def reproduction(f: Function, point: tuple, example: tuple, options: dict, scope: dict) -> str:
    """Code for the failing check, to paste where `assert_gradients` was called."""

    def known(value: object) -> str | None:
        held = (name for name, each in scope.items() if each is value and name.isidentifier())
        return next(held, None)

    def function(value: Function, otherwise: str) -> str:
        module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
        if (holder := known(sys.modules.get(module, ...))) and name.isidentifier():
            otherwise = f"{holder}.{name}"
        elif module == "microgrid.logistic":
            otherwise = f"mg.logistic.{name}"
        elif inspect.ismethod(value) and (holder := known(value.__self__)):
            otherwise = f"{holder}.{name}"
        return known(value) or _lambda(value) or otherwise

    def literal(value: object) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {literal(x)}" for key, x in value.items()) + "}"
        if isinstance(value, list | tuple):
            inside = ", ".join(map(literal, value))
            if hasattr(value, "_fields"):
                return f"{type(value).__name__}({inside})"
            return f"[{inside}]" if isinstance(value, list) else f"({inside}{',' * bool(value)})"
        if isinstance(value, int | str | None):
            return repr(value)
        if not (is_array(value) or is_number(value)):
            return known(value) or repr(value)
        array = np.asarray(value)
        dtype = "" if array.dtype == float else f", dtype={str(array.dtype)!r}"
        if array.size > LONG and (name := known(value)):
            return name
        if not array.size or (array.size > 8 and np.all(array == array.flat[0])):
            return f"np.full({array.shape}, {literal(array.flat[0]) if array.size else 0}{dtype})"
        text = repr(array.tolist())
        if array.dtype.kind == "f":
            text = re.sub("nan|inf", r"np.\g<0>", text)
        if is_array(value):
            return f"np.array({text}{dtype})"
        return f"np.{array.dtype}({text})" if isinstance(value, np.generic) else text

    lines, imports = [function(f, "f") + ","], "import numpy as np\nimport microgrid as mg\n"
    for name, value, given in zip(parameters(f, point), point, example, strict=True):
        text = literal(value)
        if trees.is_object(value) and not known(value):  # the user's object, with other weights
            weights = literal(trees.flatten(value, objects=True))
            text = f"refill({known(given) or name}, {weights}, objects=True)"
            imports += "from microgrid.transforms.trees import refill\n" * ("refill" not in imports)
        lines.append(f"{text},  # {name}")
    for key, value in options.items():
        if value or type(value) is int:
            lines.append(f"{key}={function(value, key) if callable(value) else repr(value)},")
    call = "\n    ".join(["report = mg.gradcheck(", *lines])
    return f"{imports}\n{call}\n)\nassert report, str(report)"


def _lambda(function: Function) -> str | None:
    """The source of a lambda that was written in the call, and so has no name."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_name != "<lambda>":
        return None
    spans = [each for each in code.co_positions() if None not in each and each[2:] != (0, 0)]
    around = [
        node
        for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
        if isinstance(node, ast.Lambda)
        and node.lineno == code.co_firstlineno
        and all(
            (node.lineno, node.col_offset) <= (line, start)
            and (last, end) <= (node.end_lineno, node.end_col_offset)
            for line, last, start, end in spans
        )
    ]
    return ast.unparse(around[-1]) if around else None
