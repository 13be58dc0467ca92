"""Array operations as loop statements: `target[...] = formula(reads[...])` over some loops.

Views cost nothing here, as they only change how a buffer is indexed. A sum, a matrix product and
the gradient of an index are one kind of statement: one that accumulates into its target.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..graph.backward import LONG_SUM, ancestors
from ..graph.forms import FLOAT64
from ..graph.operation import CONSTANT, DType, Operand, Shape, add
from ..graph.tape import Vertex
from ..notes import name_of
from ..ops.axes import Key, select
from ..ops.custom import Custom
from ..ops.elementwise import power
from ..ops.indexing import concatenate, getitem, scatter, setitem, stack
from ..ops.products import matmul
from ..ops.shape import broadcast, cast, reshape, transpose
from .outcomes import Miss
from .recording import INPUT, REDUCTIONS, is_range, is_view, sources

INT64, BOOL = np.dtype(np.int64), np.dtype(bool)
PRODUCT = "{0} * {1}"

# Each elementwise operation on one entry, and the kinds of dtype for which that is NumPy's answer.
# An operator's formula is its sign.
_OPERATORS = {"+": "fi", "-": "fi", "*": "fi", "/": "f"}
_OPERATORS |= dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), "fib")
_CALLED = "exp expm1 log log1p tanh sqrt floor ceil rint trunc sin cos tan arcsin arccos arctan"
_CALLED += " sinh cosh arcsinh arccosh arctanh cbrt exp2 log2 log10"
_CALLED += " erf erfc erfcx ndtr log_ndtr gammaln psi logit"
_CALLED_ON_TWO = (
    "power arctan2 hypot maximum minimum copysign fmod remainder floor_divide logaddexp"
)
_FORMULAS = {
    **{name: (f"{name}({{0}})", "f") for name in _CALLED.split()},
    **{name: (f"{name}({{0}}, {{1}})", "f") for name in _CALLED_ON_TWO.split()},
    **dict.fromkeys(("absolute", "fabs"), ("absolute({0})", "f")),
    "sign": ("sign({0})", "f"),
    "fmax": ("where(({0} < {1}) | ({0} != {0}), {1}, {0})", "f"),
    "fmin": ("where(({0} > {1}) | ({0} != {0}), {1}, {0})", "f"),
    "xlogy": ("where(({0} == 0) & ({1} == {1}), absolute({0}), {0} * log({1}))", "f"),
    "xlog1py": ("where(({0} == 0) & ({1} == {1}), absolute({0}), {0} * log1p({1}))", "f"),
    "where": ("where({0}, {1}, {2})", "fib"),
    "isnan": ("{0} != {0}", "f"),
    "isinf": ("({0} == {0}) & ~isfinite({0})", "f"),
    "isfinite": ("isfinite({0})", "f"),
    "astype": ("{0}", "fib"),
    "copy": ("{0}", "fib"),
    **dict.fromkeys(("bitwise_and", "logical_and"), ("{0} & {1}", "b")),
    **dict.fromkeys(("bitwise_or", "logical_or"), ("{0} | {1}", "b")),
    **dict.fromkeys(("bitwise_xor", "logical_xor"), ("{0} != {1}", "b")),
    **dict.fromkeys(("invert", "logical_not"), ("~{0}", "b")),
}
STARTS = {"sum": 0, "or": 0, "max": -np.inf, "min": np.inf}  # the value that each fold starts from
FEW_TERMS = 32  # a sum of no more than this loses too little in float32 to need float64
HIGHEST_POWER = 8  # that is written as products, each of which adds a rounding error
_ARITHMETIC = {"float64", "float32", "int64", "bool"}


@dataclass(eq=False)
class Buffer:
    """An array in a kernel."""

    name: str | None
    shape: Shape
    dtype: DType
    strides: tuple[int, ...] | None = None  # in entries. The schedule lays out those it owns
    external: bool = False  # an input or an output
    packed: bool = False  # an input that must first be made C-contiguous
    constant: Operand = None
    parent: Buffer | None = None  # the buffer that this one is a reshape of
    ordered: bool = True  # whether its writers must run in order
    writers: list[Statement] = field(default_factory=list)

    @property
    def owner(self) -> Buffer:
        """The buffer whose memory this one reads."""
        return self.parent or self

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)


class Index(NamedTuple):
    """A position on one axis: `start + step * x`, where x is a loop's counter or is looked up."""

    loop: int | None = None
    start: int = 0
    step: int = 1
    lookup: Ref | None = None


class Ref(NamedTuple):
    """An entry of a buffer for each turn of some loops."""

    buffer: Buffer
    axes: tuple[Index, ...]

    def at(self, positions: list[Index]) -> Ref:
        """The same, where our loop `k` is at `positions[k]` of some other loops."""
        index = []
        for part in self.axes:
            if part.loop is not None:
                loop, start, step, lookup = positions[part.loop]
                part = Index(loop, part.start + part.step * start, part.step * step, lookup)
            index.append(part if part.loop is not None or part.lookup else Index(None, part.start))
        return Ref(self.buffer, tuple(index))

    def with_lookups(self) -> list[Ref]:
        """This, and the references that it looks positions up in."""
        return [self, *(part.lookup for part in self.axes if part.lookup)]

    def loops(self) -> set[int]:
        """The loops on which the entry depends."""
        parts = (part for each in self.with_lookups() for part in each.axes)
        return {part.loop for part in parts if part.loop is not None}


@dataclass(eq=False)
class Statement:
    """`target = formula(*reads)`, or with `fold`, `target = fold(target, formula(*reads))`."""

    loops: tuple[int, ...]  # their lengths
    target: Ref
    formula: str
    reads: list[Ref]
    dtypes: list[DType]  # what each read is cast to
    fold: str | None = None
    order: tuple[int, ...] = ()  # set by the schedule: the loops, with the swept one first

    def inputs(self) -> list[Ref]:
        """All that it reads."""
        return [each for ref in self.reads for each in ref.with_lookups()] + (
            self.target.with_lookups()[1:]
        )


def can_lower(vertex: Vertex, in_order: bool = False) -> bool:
    """Whether there are statements for this vertex. Some need their turns taken `in_order`."""
    op, specs = vertex.op, [each.value for each in (vertex, *vertex.inputs) if each]
    if isinstance(op, Custom) or specs[0].dtype.name not in _ARITHMETIC:
        return False
    if any(0 in spec.shape or spec.dtype.char in "egLQO" for spec in specs):
        return False
    if op.elementwise:
        dtype = _operand_dtype(vertex)
        kinds = _formula(vertex)[1]
        from_float = op is cast and dtype.kind == "i" and specs[1].dtype.kind == "f"
        return dtype.name in _ARITHMETIC and dtype.kind in kinds and not from_float
    if op is matmul:
        return all(len(spec.shape) <= 2 for spec in specs) and specs[0].dtype.kind == "f"
    if op in REDUCTIONS:
        return specs[0].dtype.kind == "f" or op.name == "sum"
    if op is getitem or op is scatter:
        return all(spec.dtype.kind in "iu" for spec in specs[2:])
    if op is setitem:  # of two writes to one entry, the later stands
        return all(in_order and spec.dtype.kind in "iu" for spec in specs[3:])
    return op in (concatenate, stack)


def _formula(vertex: Vertex) -> tuple[str, str]:
    """The formula for one entry, and the kinds of dtype for which it holds."""
    sign = vertex.op.sign
    if sign in _OPERATORS:
        formula = f"{{0}} {sign} {{1}}" if len(vertex.inputs) == 2 else f"{sign}{{0}}"
        return formula, _OPERATORS[sign]
    return _FORMULAS.get(vertex.op.name, ("", ""))


def _operand_dtype(vertex: Vertex) -> DType:
    if vertex.value.dtype != BOOL or vertex.op.name in ("where", "astype"):
        return vertex.value.dtype
    return np.result_type(*(each.value.one() for each in vertex.inputs if each))


def at_loops(shape: Shape, within: int | None = None) -> list[Index]:
    """Each axis of `shape` at its own loop, broadcast against `within` loops."""
    first = 0 if within is None else within - len(shape)
    return [Index(first + axis if size > 1 else None) for axis, size in enumerate(shape)]


def c_strides(shape: Shape) -> tuple[int, ...]:
    """The strides of a C-contiguous array, in entries."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Lowering:
    """The statements that compute `vertices`."""

    def __init__(
        self, vertices: list[Vertex], outputs: list[Vertex], checks: dict[Vertex, Miss]
    ) -> None:
        self.statements: list[Statement] = []
        self.inputs: dict[Vertex, Buffer] = {}
        self.outputs: dict[Vertex, Buffer] = {}
        self.status = Buffer("status", (), INT64, ordered=False)
        self._values: dict[Vertex, Ref] = {}
        self._positions: dict[tuple[Vertex, int], Ref] = {}
        inside = set(vertices)
        everything = ancestors(vertices, lambda v: v.inputs if v in inside or is_view(v) else ())
        self._uses = Counter(
            each for v in everything if v in inside or is_view(v) for each in v.inputs
        )
        self._uses.update(outputs)
        # A gradient that is scattered and then added to another goes straight into the sum.
        self._deferred = {
            source
            for vertex in vertices
            if vertex.op is add
            for source in sources(vertex)
            if source in inside and source.op is scatter and self._is_spare(source, vertex)
        }
        for vertex in reversed(everything):
            if is_view(vertex):
                self._values[vertex] = self._view(vertex)
            elif vertex not in inside:
                self._values[vertex] = self._outside(vertex)
            elif vertex not in self._deferred:
                self._values[vertex] = self._compute(vertex)
        for vertex, miss in checks.items():
            self._require(self._values[vertex], vertex.value.shape, miss)
        for vertex in outputs:
            ref = self._contiguous(vertex)
            if ref.buffer.external or ref.buffer.parent or not ref.buffer.writers:
                ref = self._copy(vertex)
            ref.buffer.external = True
            self.outputs[vertex] = ref.buffer

    def _is_spare(self, source: Vertex, vertex: Vertex) -> bool:
        same = (source.value.shape, source.value.dtype) == (vertex.value.shape, vertex.value.dtype)
        return same and self._uses[source] == 1

    def _new(self, name: str | None, shape: Shape, dtype: DType) -> Ref:
        return Ref(Buffer(name, shape, dtype), tuple(at_loops(shape)))

    def _add(
        self,
        loops: tuple[int, ...],
        target: Ref,
        reads: list[Ref],
        formula: str = "{0}",
        fold: str | None = None,
        dtypes: list[DType] | None = None,
    ) -> Ref:
        dtypes = dtypes or [target.buffer.dtype] * len(reads)
        statement = Statement(loops, target, formula, reads, dtypes, fold)
        target.buffer.writers.append(statement)
        self.statements.append(statement)
        return target

    def _read(self, source: Vertex, within: int) -> Ref:
        return self._values[source].at(at_loops(source.value.shape, within))

    def _copy(self, vertex: Vertex, dtype: DType | None = None) -> Ref:
        spec = vertex.value
        target = self._new(name_of(vertex), spec.shape, dtype or spec.dtype)
        return self._add(spec.shape, target, [self._values[vertex]])

    def _require(self, condition: Ref, loops: tuple[int, ...], miss: Miss) -> None:
        formula = f"where({{0}}, 0, {miss.value})"
        self._add(loops, Ref(self.status, ()), [condition], formula, "or", [BOOL])

    def _outside(self, vertex: Vertex) -> Ref:
        spec = vertex.value
        ref = self._new(name_of(vertex), spec.shape, spec.dtype)
        buffer = ref.buffer
        if vertex.op is CONSTANT and not spec.shape:
            buffer.constant = spec.numbers
            return ref
        buffer.external = True
        self.inputs[vertex] = buffer
        if spec.shape:
            given: Operand = spec.numbers if vertex.op in (INPUT, CONSTANT) else None
            buffer.packed = given is None or any(step % given.itemsize for step in given.strides)
            if not buffer.packed:
                buffer.strides = tuple(step // given.itemsize for step in given.strides)
        return ref

    def _contiguous(self, vertex: Vertex) -> Ref:
        """The vertex as all of a buffer, in C order."""
        ref, shape = self._values[vertex], vertex.value.shape
        buffer = ref.buffer
        long = [axis for axis, size in enumerate(buffer.shape) if size > 1]
        wanted = [part for part in at_loops(shape) if part.loop is not None]
        usual = c_strides(buffer.shape)
        whole = buffer.size == math.prod(shape) and [ref.axes[axis] for axis in long] == wanted
        whole = whole and all((buffer.strides or usual)[axis] == usual[axis] for axis in long)
        return ref if whole and buffer.constant is None else self._copy(vertex)

    def _view(self, vertex: Vertex) -> Ref:
        source = sources(vertex)[0]
        ref, old, new = self._values[source], source.value.shape, vertex.value.shape
        if vertex.op is broadcast:
            return self._read(source, len(new))
        if vertex.op is transpose:
            axes = vertex.params["axes"]
            return ref.at([Index(axes.index(axis)) for axis in range(len(old))])
        if vertex.op is not reshape:
            return ref.at(self._selection(old, vertex.params["key"]))
        if [size for size in old if size != 1] == [size for size in new if size != 1]:
            long = (part for part in at_loops(new) if part.loop is not None)
            return ref.at([next(long) if size > 1 else Index() for size in old])
        parent = self._contiguous(source).buffer
        alias = self._new(name_of(source), new, parent.dtype)
        alias.buffer.parent = parent.owner
        return alias

    def _selection(self, shape: Shape, key: Key, arrays: Sequence[Vertex] = ()) -> list[Index]:
        """For each axis of an array, where `array[key]` reads it, over the loops of the result."""
        picks, block, result = select(shape, key, [each.value.shape for each in arrays])
        positions, rest = [], iter(arrays)
        for (part, loop), size in zip(picks, shape, strict=True):
            if isinstance(part, int):
                positions.append(Index(start=part % size))
            elif isinstance(part, slice):
                start, _, step = part.indices(size)
                positions.append(Index(loop if result[loop or 0] > 1 else None, start, step))
            else:
                array = next(rest)
                loops = at_loops(array.value.shape, block.stop)
                counter = max(loops, key=lambda each: each.loop is not None, default=Index())
                # As in `P[np.arange(m), labels]`. A loop runs along one axis at most.
                if is_range(array) and size == max(array.value.shape) and counter not in positions:
                    positions.append(counter)
                else:
                    positions.append(Index(lookup=self._checked(array, size).at(loops)))
        return positions

    def _checked(self, array: Vertex, size: int) -> Ref:
        """Indices that are safe to use. If one is out of range, the plain call will say so."""
        if (array, size) not in self._positions:
            shape = array.value.shape
            reads = [self._values[array], Ref(Buffer("size", (), INT64, constant=size), ())]
            inside = self._new("inside", shape, BOOL)
            self._add(shape, inside, reads, "({0} >= -{1}) & ({0} < {1})", None, [INT64, INT64])
            self._require(inside, shape, Miss.STALE)
            self._positions[array, size] = self._add(
                shape,
                self._new("position", shape, INT64),
                [*reads, inside],
                "where({2}, where({0} < 0, {0} + {1}, {0}), 0)",
                dtypes=[INT64, INT64, BOOL],
            )
        return self._positions[array, size]

    def _compute(self, vertex: Vertex) -> Ref:
        op, params, shape = vertex.op, vertex.params, vertex.value.shape
        inputs = sources(vertex)
        result = self._new(name_of(vertex), shape, vertex.value.dtype)
        if op is scatter or any(source in self._deferred for source in inputs):
            return self._scatter(vertex, result)
        if op.elementwise:
            formula, dtypes = _formula(vertex)[0], [_operand_dtype(vertex)] * len(inputs)
            if op.name == "where":
                dtypes[0] = BOOL
            if op is power and inputs[1].op is CONSTANT and not inputs[1].value.shape:
                formula = as_products(float(inputs[1].value.numbers)) or formula
            reads = [self._read(source, len(shape)) for source in inputs]
            return self._add(shape, result, reads, formula, dtypes=dtypes)
        if op is getitem:
            at = self._selection(inputs[0].value.shape, params["key"], inputs[1:])
            return self._add(shape, result, [self._values[inputs[0]].at(at)])
        if op is setitem:
            result, arrays = self._copy(inputs[0]), inputs[2:]
            part = select(shape, params["key"], [each.value.shape for each in arrays]).shape
            if 0 not in part:
                target = result.at(self._selection(shape, params["key"], arrays))
                self._add(part, target, [self._read(inputs[1], len(part))])
            return result
        if op.joins:
            result.buffer.ordered = False
            axis = params["axis"]
            for position, piece in enumerate(inputs):
                at = at_loops(piece.value.shape)
                if op is stack:
                    at.insert(axis, Index(start=position))
                else:
                    at[axis] = at[axis]._replace(start=params["ends"][position])
                self._add(piece.value.shape, result.at(at), [self._values[piece]])
            return result
        return self._reduce(vertex, result)

    def _reduce(self, vertex: Vertex, result: Ref) -> Ref:
        inputs = sources(vertex)
        shape, dtype, loops = vertex.value.shape, vertex.value.dtype, inputs[0].value.shape
        if vertex.op is matmul:
            left, right = inputs[0].value.shape, inputs[1].value.shape
            loops = (*shape, left[-1])
            *at, inner = at_loops(loops)
            reads = [
                self._values[inputs[0]].at([*at[: len(left) - 1], inner]),
                self._values[inputs[1]].at([inner, *at[len(left) - 1 :]]),
            ]
            formula, fold, few = PRODUCT, "sum", math.prod(shape) > 1 or right[0] == 1
        else:
            axes, keep = vertex.params["axis"], vertex.params["keepdims"]
            every = list(enumerate(at_loops(loops)))
            at = [
                Index() if axis in axes else part
                for axis, part in every
                if keep or axis not in axes
            ]
            reads, formula, fold = [self._values[inputs[0]]], "{0}", vertex.op.name
            few = fold != "sum" or (
                math.prod(shape) > 1 and math.prod(loops[a] for a in axes) <= FEW_TERMS
            )
        if math.prod(loops) == math.prod(shape):
            self._add(loops, result.at(at), reads, formula)
        elif dtype != np.float32 or few:
            self._add(loops, result.at(at), reads, formula, fold)
        else:  # a long sum of float32 is kept in float64, to be at least as accurate as NumPy's
            total = self._new(name_of(vertex), shape, FLOAT64)
            self._add(loops, total.at(at), reads, formula, fold)
            self._add(shape, result, [total])
        return result

    def _scatter(self, vertex: Vertex, result: Ref) -> Ref:
        parts = sources(vertex) if vertex.op is add else (vertex,)
        shape, narrow = vertex.value.shape, result
        scatters = [each for each in parts if each is vertex or each in self._deferred]
        if wide := vertex.value.dtype == np.float32 and any(map(_may_pile_up, scatters)):
            result = self._new(name_of(vertex), shape, FLOAT64)
        for source in [each for each in parts if each not in scatters]:
            ref = self._values[source]
            summing = source.op is add and any(each in self._deferred for each in source.inputs)
            summing = summing and any(each.fold for each in ref.buffer.writers[:1])
            if summing and not wide and self._is_spare(source, vertex):
                result = ref
            else:
                self._add(shape, result, [self._read(source, len(shape))], fold="sum")
        for part in scatters:
            g, *arrays = sources(part)
            at = self._selection(shape, part.params["key"], arrays)
            self._add(g.value.shape, result.at(at), [self._values[g]], fold="sum")
        return self._add(shape, narrow, [result]) if wide else result


def _may_pile_up(scattered: Vertex) -> bool:
    """Whether one entry may get a long sum. With `np.arange(m)` in the index, each gets one."""
    arrays = sources(scattered)[1:]
    picks = np.broadcast_shapes(*(each.value.shape for each in arrays))
    return math.prod(picks) > LONG_SUM and not any(
        is_range(each) and each.value.shape == picks for each in arrays
    )


def as_products(exponent: float) -> str | None:
    """A small whole power as products, which vectorise where `pow` does not."""
    if exponent == 0.5:
        return "sqrt({0})"
    if not exponent.is_integer() or not 1 <= abs(exponent) <= HIGHEST_POWER:
        return None
    product = " * ".join(["{0}"] * int(abs(exponent)))
    return product if exponent > 0 else f"1 / ({product})"
