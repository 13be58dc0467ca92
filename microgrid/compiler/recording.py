"""Running a function on stand-ins, which have a shape and a dtype and note what is done to them.

A stand-in is a node on the outermost level, so transforms treat it as plain data and their backward
passes are recorded too. Numbers are worked out only when Python asks for them, and the program then
checks on each call that the answer is the same.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from ..arraylike.node import Node
from ..arraylike.operands import floating
from ..graph.arrays import FLOAT64, NO_SETTINGS, Settings, is_array
from ..graph.level import Level
from ..graph.node import Handle, detach, node_at
from ..graph.operation import CONSTANT, Operation
from ..graph.vertex import Vertex, ancestors
from ..ops.arithmetic import absolute, add, div, mul, neg, positive, power, sub
from ..ops.constant import stop_gradient
from ..ops.indexing import getitem, scatter, setitem
from ..ops.products import matmul
from ..ops.reducing import reduce_max, reduce_min, reduce_sum
from ..ops.selecting import choose
from ..ops.shape import broadcast, cast, copy, reshape, transpose
from ..origins.notes import label_of, name_of, notes_of, written_inputs
from ..origins.sites import Site, locate
from .compiled import Miss, Untraceable
from .opaque import record_call

INPUT = Operation("input", lambda: None)
MOST_OPERATIONS = 200_000
REDUCTIONS = (reduce_sum, reduce_max, reduce_min)
_PYTHONS_OWN = (add, sub, mul, div, neg, positive, power, absolute)


@dataclass(slots=True)
class Spec:
    """What is known of a stand-in."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    weak: bool = False  # a Python number, which adopts the dtype of the array it meets
    numbers: Any = None  # its value in this call, once that has been needed
    varies: bool = False  # whether its shape may depend on the numbers
    folds: bool = True  # not for a constant that is far smaller than anything computed from it

    @staticmethod
    def of(value: Any, varies: bool = False) -> Spec:
        """The spec of a known value."""
        weak = type(value) in (float, int, bool)
        return Spec(np.shape(value), np.asarray(value).dtype, weak, value, varies)

    def blank(self, shape: tuple[int, ...] | None = None) -> Any:
        """A value of this kind that takes no memory."""
        if self.weak:
            return self.dtype.type(1).item()
        zero, shape = np.zeros((), self.dtype), self.shape if shape is None else shape
        return np.broadcast_to(zero, shape) if shape else zero


class Recording(Level):
    """The operations of one call. Equal ones are merged, and constant ones are done now."""

    def __init__(self, careful: bool) -> None:
        super().__init__(depth=-1)
        self.careful = careful  # whether backward passes mask what was not selected
        self.checks: dict[Vertex, Miss] = {}  # what must be true, and what it means if it is not
        self.inputs: dict[Vertex, str] = {}  # and their names in the program
        self.needed: list[Vertex] = []  # even if unused: Python saw the shape, or it may raise
        self.known: dict[Any, Vertex] = {}

    def input(self, name: str, value: Any) -> Node:
        """The stand-in for an argument."""
        vertex = Vertex(INPUT, (), (), NO_SETTINGS, Spec.of(value), self, False, None)
        notes_of(vertex).label = self.inputs[vertex] = name
        return node_at(vertex)

    def vertex(self, value: Any) -> Vertex:
        """The vertex of a stand-in, or a constant one for plain numbers."""
        if isinstance(value, Handle):
            if value._vertex.level is not self:
                raise Untraceable("it uses a node that was made outside it")
            return value._vertex
        if np.ndim(value):
            if value.size > 1 and _is_uniform(value):  # such as a seed: no array need hold it
                return self._apply(broadcast, (self.vertex(value.flat[0]),), {"shape": value.shape})
            value = np.array(value)
            content = value.tobytes() if value.size < 1e5 else id(value)
            key: Any = value.shape, value.dtype, content
        else:
            value = value[()] if is_array(value) else value
            key = type(value), repr(value)
        if key not in self.known:
            spec = Spec.of(value)
            self.known[key] = Vertex(CONSTANT, (), (), NO_SETTINGS, spec, self, False, None)
        return self.known[key]

    def identity(self, rows: int, columns: int, first: int, dtype: np.dtype[Any]) -> Node:
        """Columns of the identity from `first` on, as overlapping windows on one short array."""
        line = np.zeros(rows + columns - 1, dtype)
        line[rows - 1 - first] = 1
        spec = Spec.of(np.lib.stride_tricks.sliding_window_view(line, columns)[::-1])
        spec.folds = False
        return node_at(Vertex(CONSTANT, (), (), NO_SETTINGS, spec, self, False, None))

    def constant(self, value: Any) -> Any:
        return node_at(self.vertex(value))

    def is_weak(self, vertex: Vertex) -> bool:
        return vertex.value.weak

    def type_of(self, vertex: Vertex) -> type:
        spec = vertex.value
        if spec.numbers is not None or spec.shape:
            return np.ndarray if spec.shape else type(spec.numbers)
        return (
            bool
            if is_pythons_bool(vertex)
            else type(spec.blank() if spec.weak else spec.blank()[()])
        )

    def locate(self, frame: FrameType) -> Site:
        return locate(frame)

    def apply(
        self, op: Operation, operands: Sequence[Any], settings: Settings, frame: FrameType
    ) -> Any:
        if op.inline:
            operands = [floating(operand, op.name) for operand in operands]
        floats = all(map(_is_pythons_number, operands))
        by_python = floats and not _called_by_numpy()
        if op.inline:
            result = self.vertex(op.forward(*operands, **settings))
        else:
            inputs = tuple(map(self.vertex, operands))
            _refuse_pythons_meaning(op, inputs)
            if floats and not by_python and op in _PYTHONS_OWN:  # `np.add` gives a float64
                inputs = tuple(self._apply(cast, (each,), {"dtype": FLOAT64}) for each in inputs)
            result = self._apply(op, inputs, settings)
        keeps_float = op.scalar is not None or op.name in ("remainder", "floor_divide")
        if by_python and keeps_float and not result.value.weak:
            spec = Spec((), FLOAT64, weak=True)
            result = Vertex(copy, (result,), (), NO_SETTINGS, spec, self, False, None)
        return node_at(result)

    def apply_unknown(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return record_call(function, args, kwargs, lambda node: self._evaluate(self.vertex(node)))

    def _apply(self, op: Operation, inputs: tuple[Vertex, ...], settings: dict[str, Any]) -> Vertex:
        key = op, inputs, repr(settings) if op.selects else _identity(settings)
        if key not in self.known:
            if len(self.known) > MOST_OPERATIONS:
                raise Untraceable(f"it has over {MOST_OPERATIONS:,} operations")
            spec = self._infer(op, inputs, settings)
            vertex = Vertex(op, inputs, (), settings, spec, self, False, None)
            self.known[key] = self._simplify(vertex) or vertex
            looks_up = op is getitem and any(each.op is not CONSTANT for each in inputs[1:])
            if (spec.varies or looks_up) and self.known[key] is vertex:
                self.needed.append(vertex)
        return self.known[key]

    def _infer(self, op: Operation, inputs: tuple[Vertex, ...], settings: dict[str, Any]) -> Spec:
        specs: list[Spec] = [source.value for source in inputs]
        shapes = [spec.shape for spec in specs]
        if op.elementwise:
            blanks = [spec.blank(()) for spec in specs]
            dtype = np.asarray(op.forward(*blanks, **settings)).dtype
            weak = op in _PYTHONS_OWN and all(spec.weak for spec in specs)
            return Spec(np.broadcast_shapes(*shapes), dtype, weak)
        if op in REDUCTIONS:
            small = specs[0].blank(tuple(min(size, 1) for size in shapes[0]))
            kept = [1 if at in settings["axis"] else size for at, size in enumerate(shapes[0])]
            free = [size for at, size in enumerate(shapes[0]) if at not in settings["axis"]]
            dtype = op.forward(small, **settings).dtype
            return Spec(tuple(kept if settings["keepdims"] else free), dtype)
        if op is matmul and all(len(shape) in (1, 2) for shape in shapes):
            if shapes[0][-1] != shapes[1][0]:
                raise Untraceable("the shapes in a matmul do not fit")
            dtype = np.result_type(specs[0].dtype, specs[1].dtype)
            return Spec(shapes[0][:-1] + shapes[1][1:], dtype)
        masks = "key" in settings and any(spec.dtype == bool for spec in specs[1:])
        if op.selects and not masks:
            blank = op.forward(*(np.asanyarray(spec.blank()) for spec in specs), **settings)
            return Spec(blank.shape, blank.dtype)
        value = op.forward(*map(self._evaluate, inputs), **settings)
        if not isinstance(value, np.ndarray | np.generic | float):
            raise Untraceable(f"{op.name} does not give an array")
        return Spec.of(np.float64(value) if type(value) is float else value, varies=True)

    def _simplify(self, vertex: Vertex) -> Vertex | None:
        """An equal vertex that costs less."""
        op, spec, settings = vertex.op, vertex.value, vertex.settings
        inputs: Any = vertex.inputs
        x = inputs[0]

        def fits(other: Vertex) -> bool:
            theirs = other.value
            return (theirs.shape, theirs.dtype, theirs.weak) == (spec.shape, spec.dtype, spec.weak)

        if op in (cast, copy, positive, stop_gradient, reshape, broadcast) and fits(x):
            return x
        if op is transpose and settings["axes"] == tuple(range(len(spec.shape))):
            return x
        if op is not broadcast and all(each.op is CONSTANT and each.value.folds for each in inputs):
            value = self._evaluate(vertex)
            return self.vertex(spec.dtype.type(value).item() if spec.weak else value)
        if op.elementwise and any(source.op is broadcast for source in inputs):
            # Broadcasting last keeps the work on a repeated number from being done per entry.
            small = tuple(each.inputs[0] if each.op is broadcast else each for each in inputs)
            if not any(
                new.value.weak and new is not old for new, old in zip(small, inputs, strict=True)
            ):
                result = self._apply(op, small, settings)
                return self._apply(broadcast, (result,), {"shape": spec.shape})
        if op is mul or op is div:
            for one, other in (inputs[::-1], inputs) if op is mul else (inputs[::-1],):
                if _is_number(one, 1) and fits(other):
                    return other
        if op is power and _is_number(inputs[1], 1) and fits(x):
            return x
        if op is power and _is_number(inputs[1], 2) and fits(x):
            return self._apply(mul, (x, x), NO_SETTINGS)
        if op in (neg, absolute) and x.op is neg and spec.dtype.kind == "f":
            return x.inputs[0] if op is neg else self._apply(op, x.inputs, settings)
        if op is setitem and x.op is setitem and len(inputs) == len(x.inputs) == 2:
            again = x.settings["key"] == settings["key"]  # as `y[1:] += v` does
            return self._apply(op, (x.inputs[0], inputs[1]), settings) if again else None
        if op is setitem and len(inputs) == len(settings["key"]) + 2 == 3:
            mask = inputs[2].value
            if mask.dtype == bool and mask.shape == spec.shape and not inputs[1].value.shape:
                value = self._apply(cast, (inputs[1],), {"dtype": spec.dtype})
                return self._apply(choose, (inputs[2], value, x), NO_SETTINGS)
        return None

    def _evaluate(self, vertex: Vertex) -> Any:
        pending = ancestors(
            [vertex], lambda each: each.inputs if each.value.numbers is None else ()
        )
        for step in reversed(pending):
            if step.value.numbers is None:
                operands = [source.value.numbers for source in step.inputs if source]
                value = step.op.forward(*operands, **step.settings)
                step.value.numbers = value.item() if step.value.weak else value
        return vertex.value.numbers

    def reveal(self, vertex: Vertex) -> Any:
        if vertex.op is CONSTANT:
            return vertex.value.numbers
        if sys._getframe(2).f_code.co_name == "__repr__":
            raise Untraceable("it turns numbers into text")
        # A Python float is often a setting, which stays. Other floats differ on each call.
        if vertex.value.dtype.kind == "f" and not vertex.value.weak:
            where = locate(sys._getframe(1))
            raise Untraceable(f"numbers are used where they cannot be followed ({where})")
        value = self._evaluate(vertex)
        self.checks[self.vertex(node_at(vertex) == value)] = Miss.STALE
        return value

    def is_finite(self, vertex: Vertex) -> bool:
        if not self.careful:
            self.require_finite(vertex)
        return not self.careful

    def require_finite(self, value: Any) -> None:
        """Have the program give up where a stand-in, or its vertex, holds NaN or inf."""
        vertex = value if type(value) is Vertex else self.vertex(detach(value))
        while vertex.op in (reshape, transpose, broadcast):
            vertex = vertex.inputs[0] or vertex
        if vertex.value.dtype.kind == "f":
            # What is complete only after a sweep is checked in one flat loop.
            whole = len(vertex.value.shape) > 1 and vertex.op in (matmul, scatter, reduce_sum, add)
            finite = self.vertex(
                np.isfinite(np.ravel(node_at(vertex)) if whole else node_at(vertex))
            )
            if finite.op is not CONSTANT or not np.all(finite.value.numbers):
                self.checks.setdefault(finite, Miss.NONFINITE)

    def note(self, root: Vertex, gradients: dict[Vertex, Any], strict: bool) -> None:
        """Take the names from a backward pass. If `strict`, its results must be finite."""
        for vertex in ancestors([root], written_inputs):
            name = name_of(vertex) if vertex.inputs else _label(vertex.value, None)
            if name is not None:
                _label(vertex.value, name)
                _label(gradients.get(vertex), f"d{name}")
        results = [root.value, *(g for vertex, g in gradients.items() if not vertex.inputs)]
        for result in results if strict else ():
            self.require_finite(self.vertex(detach(result)))


def _label(value: Any, name: str | None) -> str | None:
    """Name a stand-in, unless it has a name. Returns the one that it has."""
    value = detach(value)
    if not isinstance(value, Handle):
        return None
    notes_of(value._vertex).label = name_of(value._vertex) or name
    return label_of(value._vertex)


def _is_uniform(array: np.ndarray) -> bool:
    first = array.flat[0]
    same = first == array.flat[-1] and (array == first).all()
    return bool(same and (first or (np.signbit(array) == np.signbit(first)).all()))


def _is_pythons_number(value: Any) -> bool:
    return value._vertex.value.weak if isinstance(value, Handle) else type(value) in (float, int)


def _called_by_numpy() -> bool:
    """Whether the operation being recorded was written as `np.add(a, b)` rather than `a + b`."""
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith("microgrid."):
        if frame.f_code.co_name in ("__array_ufunc__", "__array_function__"):
            return True
        frame = frame.f_back
    return False


def _refuse_pythons_meaning(op: Operation, inputs: tuple[Vertex, ...]) -> None:
    """Raise where the plain call may use an operator of Python's that is not like NumPy's."""
    if op.name in ("add", "invert") and all(map(is_pythons_bool, inputs)):
        raise Untraceable("it counts with comparisons of Python floats")
    for row, count in (inputs, inputs[::-1]) if op is mul else ():
        written = row.op is CONSTANT or (row.op is broadcast and row.inputs[0].op is CONSTANT)  # type: ignore[union-attr]
        whole = count.value.dtype.kind in "iu" and not count.value.shape
        if written and row.value.shape and whole and count.op is not CONSTANT:
            raise Untraceable("it may repeat a list by a number from an array")


def is_pythons_bool(vertex: Vertex) -> bool:
    """Whether this is a `bool` in a plain call. Two add up to 2, where NumPy's do not."""
    if vertex.value.dtype != bool or vertex.value.shape:
        return False
    sources = [source for source in vertex.inputs if source]
    if not sources:
        return vertex.value.weak
    return all(source.value.weak or is_pythons_bool(source) for source in sources)


def _identity(settings: dict[str, Any]) -> Any:
    simple = int | float | str | tuple | np.dtype | None
    return tuple((k, repr(v) if isinstance(v, simple) else id(v)) for k, v in settings.items())


def _is_number(vertex: Vertex, number: int) -> bool:
    return vertex.op is CONSTANT and not vertex.value.shape and vertex.value.numbers == number


def is_range(vertex: Vertex) -> bool:
    """Whether this is `np.arange(n)`, along any one axis."""
    count = max(vertex.value.shape, default=0)
    known = vertex.op is CONSTANT and count > 1
    return known and np.array_equal(np.ravel(vertex.value.numbers), np.arange(count))


def is_view(vertex: Vertex) -> bool:
    """Whether a vertex is the same memory as its input, read another way."""
    moves = vertex.op in (reshape, transpose, broadcast)
    return moves or (vertex.op is getitem and len(vertex.inputs) == 1)
