"""Tracing a function on proxies: tracers that have a shape and a dtype, and no numbers.

A proxy is a node on the outermost level, so transforms treat it as plain data and their backward
passes are recorded too. Numbers are worked out only when Python asks for them, and the program then
checks on each call that the answer is the same.
"""

from __future__ import annotations

import enum
import sys
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from types import FrameType
from typing import Any, ClassVar, NoReturn

import numpy as np

from ..arrays.devices import is_number, is_on_device
from ..arrays.dispatch import dispatch
from ..arrays.node import ArrayNode, Node, NodeLevel
from ..arrays.operands import floating
from ..arrays.values import concrete, detach, is_array, is_weak, level_of
from ..graph.backward import Cotangents, ancestors
from ..graph.forms import FLOAT64, Transition
from ..graph.operation import (
    CONSTANT,
    NO_PARAMS,
    VARIABLE,
    Array,
    DType,
    Operand,
    Operation,
    Params,
    Shape,
    add,
    div,
    mul,
    neg,
    sub,
)
from ..graph.tape import Inputs, Tracer, Vertex, node_at, vertex_of
from ..notes import name_of, written_inputs
from ..ops.axes import line_up
from ..ops.constant import stop_gradient
from ..ops.elementwise import absolute, choose, positive, power
from ..ops.indexing import getitem, setitem
from ..ops.products import matmul
from ..ops.reducing import reduce_max, reduce_min, reduce_sum
from ..ops.shape import broadcast, cast, copied, reshape, transpose
from ..sites import here, locate
from ..transforms.gradients import Function
from ..transforms.trees import Tree
from .outcomes import Miss, Untraceable
from .unknown_calls import record_call

INPUT = Operation("input", lambda: None)
MOST_OPERATIONS = 10_000_000  # about two minutes of recording, and 8 GB
PROGRESS_EVERY = 10_000  # operations
LARGEST_MERGED = 100_000  # entries. A larger constant costs too much to compare with the others
REDUCTIONS = (reduce_sum, reduce_max, reduce_min)
_PYTHONS_OWN = (add, sub, mul, div, neg, positive, power, absolute)  # of floats, they give a float
_ARITHMETIC, _SIMPLE = (add, sub, mul, div), (CONSTANT, broadcast)
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_DIVISIONS = ("div", "power", "remainder", "floor_divide")  # Python raises where NumPy gives inf
_kind = attrgetter("shape", "dtype", "weak")


class Care(enum.Enum):
    """What a program does about NaN and inf."""

    NONE = "it gives up where it meets them"
    MASKING = "it masks those that were not selected, and gives up at any others"
    TOLERANT = "it masks too, and returns any others, with a flag that says to warn"


@dataclass(slots=True)
class Spec:
    """What is known of a proxy."""

    shape: Shape
    dtype: DType
    weak: bool = False  # a Python number, which adopts the dtype of the array it meets
    numbers: Operand = None  # its value in this call, once that has been needed
    varies: bool = False  # whether its shape may depend on the numbers
    folds: bool = True  # not for a constant that is far smaller than anything computed from it

    @staticmethod
    def of(value: Operand, varies: bool = False) -> Spec:
        """The spec of a known value."""
        weak = type(value) in (float, int, bool)
        return Spec(np.shape(value), np.result_type(value), weak, value, varies)

    def one(self) -> Operand:
        """The number 1, of this kind."""
        return np.array(1, self.dtype).item() if self.weak else self.dtype.type(1)


class Proxy(Node):
    """A node of a recording. It has no text, where the plain function would see a number's."""

    __slots__ = ()
    shape = property(attrgetter("_vertex.value.shape"))  # quicker, as a long loop asks often

    def __repr__(self) -> str:
        raise Untraceable(f"it turns numbers into text ({here()})")


class ArrayProxy(Proxy, ArrayNode):
    """A proxy with axes."""

    __slots__ = ()


class PythonNumber(Proxy):
    """Stands in for a Python number: `a + 1` is another, and `np.add(a, 1)` is one of NumPy's."""

    __slots__ = ()

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Operand, **kwargs: Tree
    ) -> Array:
        operands = _for_numpy(inputs)
        node = next((each for each in operands if isinstance(each, Node)), self)
        return Node.__array_ufunc__(node, ufunc, method, *operands, **kwargs)

    def __array_function__(
        self, function: Function, kinds: Tree, args: Tree, kwargs: Tree
    ) -> Array:
        return super().__array_function__(function, kinds, _for_numpy(args), kwargs)


class ArrayWithNoAxes(ArrayProxy):
    """Stands in for an argument that `+=` would change, where it would rebind a scalar."""

    __slots__ = ()

    def _updated(self, result: Array) -> NoReturn:
        raise Untraceable("it changes its arguments")


def _for_numpy(operands: Sequence[Operand]) -> Sequence[Operand]:
    """With no array whose dtype to adopt, Python numbers become NumPy's."""
    if not all(map(_is_pythons_number, operands)):
        return operands
    return tuple(
        cast(each, dtype=each.dtype) if isinstance(each, Node) else each for each in operands
    )


def _proxy(vertex: Vertex, kind: type[Proxy] | None = None) -> Any:
    spec = vertex.value
    no_axes = vertex.op is INPUT and is_array(spec.numbers) and not spec.shape
    kind = kind or (PythonNumber if spec.weak else ArrayWithNoAxes if no_axes else None)
    node = kind() if kind else node_at(vertex)
    node._vertex = vertex
    return node


class Recording(NodeLevel):
    """The operations of one call. Equal ones are merged, and constant ones are done now."""

    tracers: ClassVar[tuple[type[ArrayNode], type[Node]]] = ArrayProxy, Proxy

    def __init__(self, care: Care) -> None:
        self.depth, self.locate, self.care = -1, locate, care
        self.checks: dict[Vertex, Miss] = {}  # what must be true, and what it means if it is not
        self.inputs: dict[Vertex, str] = {}  # and their names in the program
        self.needed: list[Vertex] = []  # even if unused: Python saw the shape, or it may raise
        self.variables: set[Vertex] = set()  # what transforms differentiate by
        self.flag: Operand = 0.0  # if it is tolerant: NaN where a transform would warn, or else 0
        # The vertices by their operation and params, and then by their inputs.
        self.known: dict[Hashable, dict[Hashable, Vertex]] = defaultdict(dict)
        self.count = 0  # of the operations so far
        self.progress: Function = lambda: None  # it is called after every `PROGRESS_EVERY`
        self._specs: dict[Hashable, tuple[Shape, DType, bool]] = {}  # a loop repeats its shapes
        self._integers: dict[Vertex, Operand] = {}  # the proxies for Python's integers

    def input(self, name: str, value: Operand, kind: type[Proxy] | None = None) -> Any:
        """The proxy for an argument."""
        vertex = Vertex(INPUT, (), (), NO_PARAMS, Spec.of(value), self)
        vertex.label = self.inputs[vertex] = name
        node = _proxy(vertex, kind)
        if type(value) is int:
            self._integers[vertex] = node
        return node

    def close(self) -> None:
        """Forget what only recording needs. It refers to the vertices, which refer back."""
        self.known.clear()
        self._integers.clear()
        self.variables.clear()
        self.flag = 0.0

    def vertex(self, value: Operand) -> Vertex:
        """The vertex of a proxy, or a constant one for plain numbers."""
        if isinstance(value, Tracer):
            if (vertex := value._vertex.current()).level is not self:
                raise Untraceable("it uses a node that was made outside it")
            return vertex
        if type(value) is float and value:  # and not 0.0, which equals -0.0
            key: object = value
        elif np.ndim(value):
            if value.size > 1 and is_uniform(value):  # such as a seed: no array need hold it
                return self._apply(broadcast, (self.vertex(value.flat[0]),), {"shape": value.shape})
            value = np.array(value)
            content = value.tobytes() if value.size < LARGEST_MERGED else id(value)
            key = value.shape, value.dtype, content
        else:
            value = value[()] if is_array(value) else value
            key = type(value), repr(value)
        constants = self.known[CONSTANT]
        if key not in constants:
            spec = Spec.of(value)
            constants[key] = Vertex(CONSTANT, (), (), NO_PARAMS, spec, self)
        return constants[key]

    def identity(self, rows: int, columns: int, first: int, dtype: DType) -> Node:
        """Columns of the identity from `first` on, as overlapping windows on one short array."""
        line = np.zeros(rows + columns - 1, dtype)
        line[rows - 1 - first] = 1
        spec = Spec.of(np.lib.stride_tricks.sliding_window_view(line, columns)[::-1])
        spec.folds = False
        return node_at(Vertex(CONSTANT, (), (), NO_PARAMS, spec, self))

    def constant(self, value: Operand) -> Operand:
        return node_at(self.vertex(value))

    def is_weak(self, vertex: Vertex) -> bool:
        return vertex.value.weak

    def type_of(self, vertex: Vertex) -> type:
        spec = vertex.value
        if vertex.op is INPUT and spec.numbers is not None:
            return type(spec.numbers)
        return np.ndarray if spec.shape else type(spec.one())

    def apply(
        self,
        op: Operation,
        inputs: Inputs,
        operands: tuple[Operand, ...],
        params: Params,
        transition: Transition,
        frame: FrameType,
    ) -> Array:
        """Most of a long loop is arithmetic on float64, which needs none of the general path."""
        if op in _ARITHMETIC:
            x = inputs[0] or (type(operands[0]) is float and self.vertex(operands[0]))
            y = inputs[1] or (type(operands[1]) is float and self.vertex(operands[1]))
            if x and y and _are_float64(x.value, y.value):
                return node_at(self._apply(op, (x, y), params))
        return super().apply(op, inputs, operands, params, transition, frame)

    def process(
        self, op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType
    ) -> Operand:
        if op.inline:
            operands = [floating(operand, op.name) for operand in operands]
            result = self.vertex(op.forward(*operands, **params))
        else:
            inputs = tuple(map(self.vertex, operands))
            if self._integers:
                inputs = self._with_integers(op, inputs)
            if op is mul and inputs[0].value.dtype is not inputs[1].value.dtype:
                _refuse_repeated_list(inputs)
            result = self._apply(op, inputs, params)
            if op is cast and not result.value.shape and result.value.dtype.kind in "iu":
                self._check_range(inputs[0], np.iinfo(result.value.dtype))
            if not inputs[0].value.weak:
                return node_at(result)
        if not all(map(_is_pythons_number, operands)):
            return node_at(result)
        # The rest follows Python's own arithmetic on floats.
        if op.sign in _COMPARISONS:  # a real bool, as two of those add up to 2
            return bool(self._assume(result))
        if op.name in _DIVISIONS:
            self.check_finite(result)
        if (op.scalar is not None or op.name in _DIVISIONS) and not result.value.weak:
            spec = Spec((), FLOAT64, weak=True)
            result = Vertex(copied, (result,), (), NO_PARAMS, spec, self)
        return _proxy(result)

    def _check_range(self, number: Vertex, limits: np.iinfo) -> None:
        """`counts[0] = x` is recorded as a cast, but raises where `x` is NaN or does not fit."""
        if (number.value.dtype.kind == "f" or number.value.weak) and number.op is not CONSTANT:
            x = cast(node_at(number), dtype=FLOAT64)
            self.checks[self.vertex((x > limits.min - 1.0) & (x < limits.max + 1.0))] = Miss.STALE

    def _with_integers(self, op: Operation, inputs: tuple[Vertex, ...]) -> tuple[Vertex, ...]:
        """Operands, with a constant for a Python integer where a kernel had better know it.

        That is an exponent of an array, which becomes products, and Python's exact arithmetic.
        """
        if not op.elementwise:  # as an index, it must have a shape and a dtype
            return tuple(
                self._apply(cast, (x,), {"dtype": x.value.dtype}) if x in self._integers else x
                for x in inputs
            )
        exact = all(each.value.weak and each.value.dtype.kind != "f" for each in inputs)
        first = 0 if exact and op is not cast else 1 if op is power else len(inputs)
        if first == 1 and not inputs[0].value.shape:
            return inputs
        known = (
            self.vertex(int(self._integers[x])) if x in self._integers else x
            for x in inputs[first:]
        )
        return (*inputs[:first], *known)

    def apply_unknown(self, function: Function, args: Tree, kwargs: Params) -> Tree:
        return record_call(function, args, kwargs, lambda node: self._evaluate(self.vertex(node)))

    def _apply(self, op: Operation, inputs: tuple[Vertex, ...], params: Params) -> Vertex:
        alike = self.known[(op, identity_of(op, params)) if params else op]
        if known := alike.get(inputs):
            return known
        self.count += 1
        if not self.count % PROGRESS_EVERY:
            if self.count >= MOST_OPERATIONS:
                raise Untraceable(f"it has over {MOST_OPERATIONS:,} operations")
            self.progress()
        if op in _ARITHMETIC and _is_ordinary(*inputs):
            spec = Spec(inputs[0].value.shape, FLOAT64)
            vertex = alike[inputs] = Vertex(op, inputs, (), params, spec, self)
            return vertex
        spec = self._infer(op, inputs, params)
        vertex = Vertex(op, inputs, (), params, spec, self)
        known = alike[inputs] = self._simplify(vertex) or vertex
        if known is vertex and not op.elementwise:
            looks_up = op is getitem and any(each.op is not CONSTANT for each in inputs[1:])
            safe = op.selects or op.joins or op is matmul or op in REDUCTIONS
            if spec.varies or looks_up or not safe:
                self.needed.append(vertex)
        return known

    def _infer(self, op: Operation, inputs: tuple[Vertex, ...], params: Params) -> Spec:
        specs: list[Spec] = [source.value for source in inputs]
        key = op, identity_of(op, params), *map(_kind, specs)
        if found := self._specs.get(key):
            return Spec(*found)
        if axes := line_up(op, specs, params):
            weak = op in _PYTHONS_OWN and all(spec.weak for spec in specs)
            found = self._specs[key] = axes.shape, _result_dtype(op, specs, params), weak
            return Spec(*found)
        value = _forward(op, [*map(self._evaluate, inputs)], params)
        if not (is_array(value) or is_number(value)) or type(value) in (int, bool):
            raise Untraceable(f"it uses {op.name}, which does not give an array")
        return Spec.of(np.float64(value) if type(value) is float else value, varies=True)

    def _simplify(self, vertex: Vertex) -> Vertex | None:
        """An equal vertex that costs less."""
        op, spec, params = vertex.op, vertex.value, vertex.params
        inputs = sources(vertex)
        x = inputs[0]

        def fits(other: Vertex) -> bool:
            theirs = other.value
            return (theirs.shape, theirs.dtype, theirs.weak) == (spec.shape, spec.dtype, spec.weak)

        if op is getitem and x.op is not CONSTANT:
            return None
        if op in (cast, copied, positive, stop_gradient, reshape, broadcast) and fits(x):
            return x
        if op is transpose and params["axes"] == tuple(range(len(spec.shape))):
            return x
        if op is not broadcast and all(each.op is CONSTANT and each.value.folds for each in inputs):
            value = self._evaluate(vertex)
            return self.vertex(spec.dtype.type(value).item() if spec.weak else value)
        if op.elementwise and spec.dtype.kind == "f" and any(map(_is_big_integer, inputs)):
            big = {n: self.vertex(float(n.value.numbers)) for n in filter(_is_big_integer, inputs)}
            return self._apply(op, tuple(big.get(each, each) for each in inputs), params)
        if op.elementwise and any(source.op is broadcast for source in inputs):
            # Broadcasting last keeps the work on a repeated number from being done per entry.
            small = tuple(sources(each)[0] if each.op is broadcast else each for each in inputs)
            if not any(
                new.value.weak and new is not old for new, old in zip(small, inputs, strict=True)
            ):
                result = self._apply(op, small, params)
                return self._apply(broadcast, (result,), {"shape": spec.shape})
        if op is mul or op is div:
            for one, other in (inputs[::-1], inputs) if op is mul else (inputs[::-1],):
                if _is_number(one, 1) and fits(other):
                    return other
        if op is choose and _is_number(x, 1) and fits(inputs[1]):  # a mask that hides nothing
            return inputs[1]
        if op is power and _is_number(inputs[1], 1) and fits(x):
            return x
        if op is power and _is_number(inputs[1], 2) and fits(x):
            return self._apply(mul, (x, x), NO_PARAMS)
        if op in (neg, absolute) and x.op is neg and spec.dtype.kind == "f":
            return sources(x)[0] if op is neg else self._apply(op, sources(x), params)
        if op is setitem and x.op is setitem and len(inputs) == len(x.inputs) == 2:
            again = x.params["key"] == params["key"]  # as `y[1:] += v` does
            return self._apply(op, (sources(x)[0], inputs[1]), params) if again else None
        if op is setitem and len(inputs) == len(params["key"]) + 2 == 3:
            mask = inputs[2].value
            if mask.dtype == bool and mask.shape == spec.shape and not inputs[1].value.shape:
                value = self._apply(cast, (inputs[1],), {"dtype": spec.dtype})
                return self._apply(choose, (inputs[2], value, x), NO_PARAMS)
        return None

    def _evaluate(self, vertex: Vertex) -> Operand:
        pending = ancestors(
            [vertex], lambda each: each.inputs if each.value.numbers is None else ()
        )
        for step in reversed(pending):
            if step.value.numbers is None:
                operands = [source.value.numbers for source in step.inputs if source]
                value = _forward(step.op, operands, step.params)
                step.value.numbers = value.item() if step.value.weak else value
        return vertex.value.numbers

    def reveal(self, vertex: Vertex) -> Operand:
        spec = vertex.value
        if vertex in self._integers:
            return int(self._integers[vertex])
        if vertex.op is CONSTANT:
            return spec.numbers
        # A Python float is often a setting, which stays. Other floats differ on each call, and
        # `np.asarray` of an argument would give a copy, in which a write is lost.
        if (spec.dtype.kind == "f" and not spec.weak) or (spec.shape and base(vertex).op is INPUT):
            raise Untraceable(f"it needs the plain numbers of an array ({here()})")
        return self._assume(vertex)

    def _assume(self, vertex: Vertex) -> Operand:
        """The value in this call. The program checks that it is the same in each later one."""
        value, node = concrete(self._evaluate(vertex)), node_at(vertex)
        node = cast(node, dtype=FLOAT64) if vertex.value.weak else node
        self.checks[self.vertex(node == value)] = Miss.STALE
        if vertex.value.weak and value == 0:  # 0.0 equals -0.0
            self.checks[self.vertex(np.copysign(1.0, node) == np.copysign(1.0, value))] = Miss.STALE
        return value

    def is_finite(self, vertex: Vertex) -> bool:
        if self.care is Care.NONE:
            self.check_finite(vertex)
        return self.care is Care.NONE

    def require_finite(self, value: Operand) -> None:
        """Note a result of a transform, which would warn if it held NaN or inf."""
        if self.care is Care.TOLERANT:
            self.flag = self.flag + np.sum(node_at(self._under(value)) * 0.0)
        else:
            self.check_finite(self._under(value))

    def check_finite(self, vertex: Vertex) -> None:
        """Have the program give up where this holds NaN or inf."""
        while vertex.op in (reshape, transpose, broadcast):
            vertex = vertex.inputs[0] or vertex
        if vertex.value.dtype.kind == "f":
            finite = self.vertex(np.isfinite(node_at(vertex)))
            if finite.op is not CONSTANT or not np.all(finite.value.numbers):
                self.checks.setdefault(finite, Miss.NONFINITE)

    def _under(self, value: Operand) -> Vertex:
        """The vertex of the proxy that is under any gradients and batches."""
        value = detach(value)
        while isinstance(value, Tracer) and level_of(value) is not self:
            value = detach(vertex_of(value).value.examples)
        return self.vertex(value)

    def note(self, root: Vertex, gradients: Cotangents, strict: bool) -> None:
        """Take the names from a backward pass. If `strict`, its results must be finite."""
        for vertex in ancestors([root], written_inputs):
            if vertex.op is VARIABLE and isinstance(vertex.value, Tracer):
                self.variables.add(self._under(vertex.value))
            name = name_of(vertex) if vertex.inputs else _label(vertex.value, None)
            if name is not None:
                _label(vertex.value, name)
                _label(gradients.get(vertex), f"d{name}")
        results = [root.value, *(g for vertex, g in gradients.items() if not vertex.inputs)]
        for result in results if strict else ():
            self.require_finite(result)


def _forward(op: Operation, operands: list[Operand], params: Params) -> Operand:
    """On a GPU, only the general path moves constants over and checks indices."""
    if any(map(is_on_device, operands)):
        return dispatch(op, operands, params, sys._getframe())
    return op.forward(*operands, **params)


def _are_float64(x: Spec, y: Spec) -> bool:
    return x.dtype is FLOAT64 is y.dtype and not (x.weak and y.weak)


def _is_ordinary(x: Vertex, y: Vertex) -> bool:
    """Whether `x + y` or the like is a float64 of the same shape, with nothing to simplify."""
    if x.op in _SIMPLE or y.op in _SIMPLE:
        known, other = (x, y) if x.op in _SIMPLE else (y, x)
        if other.op in _SIMPLE or known.value.shape or known.value.numbers == 1:
            return False
    return x.value.shape == y.value.shape and _are_float64(x.value, y.value)


def _result_dtype(op: Operation, specs: list[Spec], params: Params) -> DType:
    if op.joins:
        return np.result_type(*(spec.dtype for spec in specs))
    if params.keys() & {"shape", "axes", "key"} or op.name in ("sort", "partition"):
        return specs[0].dtype  # it only moves entries
    # NumPy says, from a run on one entry.
    small = [
        spec.one() if op.elementwise else np.ones([min(n, 1) for n in spec.shape], spec.dtype)
        for spec in specs
    ]
    return np.asarray(op.forward(*small, **params)).dtype


def _label(value: Operand, name: str | None) -> str | None:
    """Name a proxy, unless it has a name. Returns the one that it has."""
    value = detach(value)
    if not isinstance(value, Tracer):
        return None
    vertex_of(value).label = name_of(vertex_of(value)) or name
    return vertex_of(value).label


def is_uniform(array: np.ndarray) -> bool:
    """Whether an array that is not empty holds one number throughout. -0.0 differs from 0.0."""
    first = array.flat[0]
    same = first == array.flat[-1] and (array == first).all()
    return bool(same and (first or (np.signbit(array) == np.signbit(first)).all()))


def _is_pythons_number(value: Operand) -> bool:
    return type(value) in (float, int, bool) or is_weak(value)


def _refuse_repeated_list(inputs: tuple[Vertex, ...]) -> None:
    """`[1.0, 2.0] * labels.max()` repeats the list, and would be recorded as a product."""
    for row, count in (inputs, inputs[::-1]):
        written = row.op is CONSTANT or (row.op is broadcast and sources(row)[0].op is CONSTANT)
        whole = count.value.dtype.kind in "iu" and not count.value.shape
        if written and row.value.shape and whole and count.op is not CONSTANT:
            raise Untraceable("it may repeat a list by a number from an array")


def identity_of(op: Operation, params: Params) -> Hashable:
    """Equal for params that are the same."""
    if op.selects or not params:
        return repr(params) if params else None
    simple = int | float | str | tuple | np.dtype | None
    return tuple((k, repr(v) if isinstance(v, simple) else id(v)) for k, v in params.items())


def _is_number(vertex: Vertex, number: int) -> bool:
    return vertex.op is CONSTANT and not vertex.value.shape and vertex.value.numbers == number


def _is_big_integer(vertex: Vertex) -> bool:
    """Whether this is a Python integer that int64 cannot hold, as `math.factorial(21)` is."""
    return vertex.value.weak and vertex.value.dtype.kind in "uO"


def is_range(vertex: Vertex) -> bool:
    """Whether this is `np.arange(n)`, along any one axis."""
    count = max(vertex.value.shape, default=0)
    known = vertex.op is CONSTANT and count > 1
    return known and np.array_equal(np.ravel(vertex.value.numbers), np.arange(count))


def is_view(vertex: Vertex) -> bool:
    """Whether a vertex is the same memory as its input, read another way."""
    moves = vertex.op in (reshape, transpose, broadcast)
    return moves or (vertex.op is getitem and len(vertex.inputs) == 1)


def is_work(vertex: Vertex) -> bool:
    """Whether a vertex has to be computed."""
    return bool(vertex.inputs) and not is_view(vertex)


def sources(vertex: Vertex) -> tuple[Vertex, ...]:
    """Its inputs. In a recording even a constant has a vertex, so none of them is None."""
    return vertex.inputs  # type: ignore[return-value]


def base(vertex: Vertex) -> Vertex:
    """The vertex whose memory this one reads."""
    while is_view(vertex):
        vertex = sources(vertex)[0]
    return vertex
