"""Integers as inputs, so that one program serves every step of `objective(params, i)`.

Arithmetic on an integer argument becomes a line of Python among the program's guards, and so does a
slice of an argument. `start = i % 10 * 64; batch = X[start : start + 64]` gives

    remainder = i % 10
    product = remainder * 64
    total = product + 64
    X_part = X[product:total]
    if X_part.shape != (64, 20) or X_part.strides != (160, 8): return UNFIT

and `X_part` is then an input like any other. Where Python needs an integer's value, as `range(i)`
does, it gets the value, and the program gets a guard on that one number.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..graph.operation import Operand
from ..graph.tape import Tracer
from ..transforms.trees import Tree
from .recording import ArrayProxy, PythonNumber

if TYPE_CHECKING:
    from .arguments import Arguments

_NUMBERS = (int, bool, float, np.int64, np.float64)
# Each of Python's operators, and what generated code calls its result.
_OPERATORS = {"add": "+ total", "sub": "- difference", "mul": "* product", "pow": "** power"}
_OPERATORS |= {"truediv": "/ ratio", "floordiv": "// quotient", "mod": "% remainder"}
_OPERATORS |= {"and": "& bits", "or": "| bits", "xor": "^ bits"}
_OPERATORS |= {"lshift": "<< bits", "rshift": ">> bits"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class Integer(PythonNumber):
    """Stands in for an `int` or an `np.int64` that the program holds in the variable `code`."""

    __slots__ = ("arguments", "code", "number")
    arguments: Arguments
    code: str
    number: int

    def __index__(self) -> int:
        return int(self.arguments.pin(self.code, self.number))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(operator.index(self))

    def __str__(self) -> str:
        return str(operator.index(self))

    def __format__(self, spec: str) -> str:
        return format(operator.index(self), spec)

    def __neg__(self) -> Operand:
        return 0 - self

    def __invert__(self) -> Operand:
        return -1 - self

    def __divmod__(self, other: Operand) -> tuple[Operand, Operand]:
        return self // other, self % other

    def __deepcopy__(self, memo: object = None) -> Integer:
        return self

    __int__, __copy__ = __index__, __deepcopy__


def _method(name: str, text: str, reflected: bool = False) -> Callable[..., Operand]:
    sign, hint = text.split()
    function = getattr(operator, f"__{name}__")
    inherited = getattr(PythonNumber, f"__{'r' * reflected}{name}__")

    def method(self: Integer, other: Operand) -> Operand:
        pair = [other, self] if reflected else [self, other]
        if type(other) is Integer or type(other) in _NUMBERS:
            code = f" {sign} ".join(_code(self.arguments, each) for each in pair)
            return self.arguments.derive(hint, code, function(*map(_value, pair)))
        if isinstance(other, Tracer | np.ndarray | np.generic):
            return inherited(self, other)
        number = self.arguments.pin(self.code, self.number)  # as in `[0.0] * n`
        return function(other, number) if reflected else function(number, other)

    return method


for _name, _text in _OPERATORS.items():
    setattr(Integer, f"__{_name}__", _method(_name, _text))
    setattr(Integer, f"__i{_name}__", _method(_name, _text))
    setattr(Integer, f"__r{_name}__", _method(_name, _text, reflected=True))
for _name, _text in _COMPARISONS.items():
    setattr(Integer, f"__{_name}__", _method(_name, f"{_text} holds"))


class Sliceable(ArrayProxy):
    """Stands in for an array that the program holds in the variable `code`."""

    __slots__ = ("arguments", "array", "code")
    arguments: Arguments
    code: str
    array: np.ndarray

    def __getitem__(self, key: Tree) -> Operand:
        parts = key if type(key) is tuple else (key,)
        ends = [end for part in parts for end in _ends(part)]
        basic = all(type(end) in (Integer, int, type(None), type(...)) for end in ends)
        if not (basic and Integer in map(type, ends)):
            return super().__getitem__(key)
        index = ", ".join(_code(self.arguments, part) for part in parts)
        part = self.array[tuple(map(_value, parts))]
        return self.arguments.derive(f"{self.code}_part", f"{self.code}[{index}]", part)


def _ends(part: Tree) -> tuple[Tree, ...]:
    return (part.start, part.stop, part.step) if type(part) is slice else (part,)


def _code(arguments: Arguments, value: Tree) -> str:
    """How the program writes a number or a slice."""
    if type(value) is slice:
        ends = ("" if end is None else _code(arguments, end) for end in _ends(value))
        return ":".join(ends).removesuffix(":")
    if type(value) is Integer:
        return value.code
    code = arguments.source.literal(value)
    return f"({code})" if code.startswith("-") else code


def _value(value: Tree) -> Tree:
    """A number or a slice, as it is in the call that is being recorded."""
    if type(value) is slice:
        return slice(*map(_value, _ends(value)))
    return value.number if type(value) is Integer else value
