"""A recording as a table. Each row is an instruction's number, and the addresses that it works on.

An instruction is `target = formula` or `target += formula`, on arrays of known shapes and strides.
So `x[t] * w` is one instruction for every `t`: a view only changes an address. An elementwise
result that is used once, and soon, becomes part of its user's formula and never reaches memory.
Memory is used again as soon as its last reader has run, so what is not kept for the backward pass
stays in cache.
"""

from __future__ import annotations

import array
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...graph.backward import ancestors
from ...graph.forms import FLOAT64
from ...graph.operation import CONSTANT, Array, DType, Operand, Operation, Params, Shape, add
from ...graph.tape import Vertex
from ...ops.axes import Key
from ...ops.elementwise import power
from ...ops.indexing import concatenate, scatter, setitem, stack
from ...ops.products import matmul
from ...ops.shape import reshape
from ..cpu import LINE, padded
from ..kernels import Checks
from ..outcomes import Miss
from ..recording import INPUT, Spec, identity_of, is_view, sources
from ..statements import INT64, as_products, c_strides, can_lower

LONGEST_FORMULA = 12  # operations. A sum over the steps must be cut, or each would be a new formula
SOON = 100  # vertices. A formula that waited longer for its user would hold its operands in memory
STATUS, ZERO = 0, 8  # the addresses of the failed checks' bits, and of the number 0.0
KEPT = 1 << 62  # readers, of memory that is never used again for something else


@dataclass(eq=False, slots=True)
class Formula:
    """An array in memory, a known number, or an operation on other formulas. None is made twice."""

    op: Operation
    spec: Spec
    strides: Shape = ()  # in entries, for an array in memory
    parts: tuple[Formula, ...] = ()
    params: Params = field(default_factory=dict)
    length: int = 0  # how many operations it has
    arrays: int = 0  # and how many arrays in memory
    lowers: bool = True  # whether there are statements for it


class Instruction(NamedTuple):
    """Its row has the target's address, and then those of the arrays in the formula."""

    target: Formula
    formula: Formula
    adds: bool = False  # to what the target holds
    check: Miss | None = None  # the formula is a condition, and the target is the status


@dataclass(eq=False, slots=True)
class Block:
    """A piece of memory."""

    address: int
    size: int
    readers: int  # the reads that are still to come, through any view of it


# A formula, with the address and the block of each array in it.
Value = tuple[Formula, tuple[int, ...], tuple[Block, ...]]


class Table:
    """The rows that compute `vertices`."""

    def __init__(self, vertices: list[Vertex], outputs: list[Vertex], checks: Checks) -> None:
        self.words = array.array("q")
        self.instructions: dict[Instruction, int] = {}  # and their numbers, from 1. Row 0 stops
        self.runs: Counter[int] = Counter()  # how many rows each has
        self.starts = array.array("q")  # where in the words each row begins
        self.size = LINE  # in bytes
        self.inputs: dict[Vertex, Value] = {}  # with the constants
        self._formulas: dict[object, Formula] = {}
        self._views: dict[object, tuple[Formula, int]] = {}
        self._free: dict[int, list[Block]] = defaultdict(list)  # by size
        self._values: dict[Vertex, Value] = {}
        self._zero = self._array((), FLOAT64), (ZERO,), (Block(ZERO, 8, KEPT),)
        status = self._array((), INT64), (STATUS,), ()

        everything = ancestors(vertices)[::-1]
        self._uses = Counter(source for vertex in everything for source in vertex.inputs)
        self._uses.update([*outputs, *checks])
        self._user = {source: vertex for vertex in everything for source in vertex.inputs}
        self._user |= {vertex: vertex for vertex in checks}
        for vertex in everything:
            self._plan(vertex)
            if vertex in checks:
                self._emit(status, self._take(vertex), check=checks[vertex])
        self.outputs = {vertex: self._stored(self._take(vertex)) for vertex in outputs}
        self.words.append(0)

    def _plan(self, vertex: Vertex) -> None:
        op, spec, uses = vertex.op, vertex.value, self._uses[vertex]
        inputs = sources(vertex)
        if not inputs:
            value = self._outside(vertex)
        elif op is scatter and self._is_added(vertex):
            return
        elif op is scatter or (op is add and any(map(self._is_added, inputs))):
            value = self._scatter(vertex)
        elif op is concatenate or op is stack:
            value = self._join(vertex)
        elif op is setitem and len(inputs) == 2:
            value = self._overwritable(self._take(inputs[0]), spec)
            self._emit(self._sliced(value, vertex.params["key"]), self._take(inputs[1]))
        elif not op.elementwise and is_view(vertex):
            value = self._view(vertex)
        else:
            value = self._apply(vertex)
            soon = uses == 1 and vertex.age - self._user.get(vertex, vertex).age < SOON
            if soon and op.elementwise and value[0].lowers and value[0].length < LONGEST_FORMULA:
                self._values[vertex] = value  # it waits, to become part of its user's formula
                return
            value = self._stored(value)
        self._values[vertex] = value
        for block in value[2]:  # this vertex's readers take the place of the one that made it
            block.readers += uses
        self._release(value[2])

    def _take(self, vertex: Vertex) -> Value:
        """The value for one of its readers, which must release its blocks. The last forgets it."""
        self._uses[vertex] -= 1
        return self._values[vertex] if self._uses[vertex] else self._values.pop(vertex)

    def _outside(self, vertex: Vertex) -> Value:
        spec = vertex.value
        if vertex.op is CONSTANT and spec.dtype.kind == "O":  # an int too large for 64 bits
            return self._number(spec.numbers)
        self.inputs[vertex] = value = self._new(spec, KEPT)
        return value

    # Formulas.

    def _array(
        self, shape: Shape, dtype: DType, weak: bool = False, strides: Shape | None = None
    ) -> Formula:
        """An array in memory, by default in C order."""
        key = shape, dtype, weak, strides
        if key not in self._formulas:
            pairs = zip(shape, c_strides(shape) if strides is None else strides, strict=True)
            strides = tuple(stride * (size > 1) for size, stride in pairs)
            new = Formula(INPUT, Spec(shape, dtype, weak), strides, arrays=1)
            self._formulas[key] = self._formulas.setdefault((shape, dtype, weak, strides), new)
        return self._formulas[key]

    def _number(self, number: Operand) -> Value:
        new = Formula(CONSTANT, Spec.of(number))
        return self._formulas.setdefault((type(number), number), new), (), ()

    def _apply(self, vertex: Vertex) -> Value:
        """The vertex as a formula, which takes in the formulas that were waiting for it."""
        op, spec, inputs = vertex.op, vertex.value, sources(vertex)
        operands = [self._take(source) for source in inputs]
        known = op is power and inputs[1].op is CONSTANT and not inputs[1].value.shape
        if known and as_products(float(inputs[1].value.numbers)):
            operands[1] = self._number(inputs[1].value.numbers)
        parts: tuple[Formula, ...] = ()
        addresses: tuple[int, ...] = ()
        blocks: tuple[Block, ...] = ()
        for operand in operands:
            # A formula is worked out each time that it is read, so it must not be broadcast.
            if operand[0].length and not (
                operand[0].spec.shape == spec.shape
                if op.elementwise
                else op is not matmul and can_lower(vertex, in_order=True)
            ):
                operand = self._stored(operand)
            parts += (operand[0],)
            addresses += operand[1]
            blocks += operand[2]
        key = op, parts, spec.shape, spec.weak, identity_of(op, vertex.params)
        formula = self._formulas.get(key)
        if formula is None:
            length = 1 + sum(part.length for part in parts)
            kind = Spec(spec.shape, spec.dtype, spec.weak)
            formula = Formula(op, kind, (), parts, vertex.params, length, len(addresses))
            self._formulas[key], formula.lowers = formula, can_lower(vertex, in_order=True)
        return formula, addresses, blocks

    # Views, and what is written through them.

    def _view(self, vertex: Vertex) -> Value:
        op, params, spec = vertex.op, vertex.params, vertex.value
        value = self._stored(self._take(sources(vertex)[0]))
        if "key" in params:
            return self._sliced(value, params["key"])
        if op is not reshape:
            return self._moved(value, (op, repr(params)), lambda x: op.forward(x, **params))
        try:
            return self._moved(value, spec.shape, lambda x: x.reshape(spec.shape, copy=False))
        except ValueError:  # no strides give the entries in that order
            return self._array(spec.shape, spec.dtype), *self._copy(value, value[0].spec)[1:]

    def _sliced(self, value: Value, key: Key) -> Value:
        array_key = key if ... in key else (*key, ...)  # so that even one entry is a view
        return self._moved(value, repr(key), lambda x: x[array_key])

    def _moved(self, value: Value, name: Hashable, move: Callable[[Array], Array]) -> Value:
        """A view of an array in memory. NumPy finds its strides, on an array that is never read."""
        whole, (address,), blocks = value
        if (whole, name) not in self._views:
            before = as_strided(np.empty(1, np.uint8), whole.spec.shape, whole.strides)
            after, dtype = move(before), whole.spec.dtype
            offset = (after.ctypes.data - before.ctypes.data) * dtype.itemsize * bool(after.size)
            self._views[whole, name] = self._array(after.shape, dtype, False, after.strides), offset
        view, offset = self._views[whole, name]
        return view, (address + offset,), blocks

    def _join(self, vertex: Vertex) -> Value:
        result, ends = self._new(vertex.value), vertex.params.get("ends")
        before = (slice(None),) * vertex.params["axis"]
        for at, piece in enumerate(sources(vertex)):
            part = slice(ends[at], ends[at + 1]) if ends else at
            self._emit(self._sliced(result, (*before, part)), self._take(piece))
        return result

    def _is_added(self, vertex: Vertex) -> bool:
        """Whether this is the gradient of an index, whose one use is to be added to another."""
        if vertex.op is not scatter or self._uses[vertex] != 1 or vertex in self._values:
            return False
        user, spec = self._user.get(vertex, vertex), vertex.value
        return user.op is add and (user.value.shape, user.value.dtype) == (spec.shape, spec.dtype)

    def _scatter(self, vertex: Vertex) -> Value:
        """Add in place, or the gradient of `x[t]` would cost all of `x` at each step."""
        terms = sources(vertex) if vertex.op is add else (vertex,)
        pieces = [term for term in terms if term is vertex or self._is_added(term)]
        start = next((self._take(term) for term in terms if term not in pieces), self._zero)
        total = self._overwritable(start, vertex.value)
        for piece in pieces:
            g, *arrays = sources(piece)
            if arrays:
                self._emit(total, self._apply(piece), adds=True)
            else:
                self._emit(self._sliced(total, piece.params["key"]), self._take(g), adds=True)
        return total

    # Memory.

    def _new(self, spec: Spec, readers: int = 1) -> Value:
        formula = self._array(spec.shape, spec.dtype, spec.weak)
        size = math.prod(spec.shape) * spec.dtype.itemsize
        free = self._free[size]
        if free and readers != KEPT:
            block = free.pop()
            block.readers = readers
        else:
            address = padded(self.size) if size >= LINE else self.size
            # The gap keeps arrays of a round size from all falling in the same sets of the cache.
            self.size = address + -(-size // 8) * 8 + LINE * (size >= 4096)
            block = Block(address, size, readers)
        return formula, (block.address,), (block,)

    def _release(self, blocks: tuple[Block, ...]) -> None:
        for block in blocks:
            block.readers -= 1
            if not block.readers:
                self._free[block.size].append(block)

    def _copy(self, value: Value, spec: Spec) -> Value:
        result = self._new(spec)
        self._emit(result, value)
        return result

    def _stored(self, value: Value) -> Value:
        """The value as an array in memory."""
        return value if value[0].op is INPUT else self._copy(value, value[0].spec)

    def _overwritable(self, value: Value, spec: Spec) -> Value:
        """The value, broadcast to `spec`, in memory that nothing else will read."""
        alone = value[0] is self._array(spec.shape, spec.dtype) and value[2][0].readers == 1
        return value if alone else self._copy(value, spec)

    def _emit(
        self, target: Value, value: Value, adds: bool = False, check: Miss | None = None
    ) -> None:
        key = target[0], value[0], adds, check
        number = self.instructions.get(key)  # type: ignore[call-overload]
        if number is None:
            number = self.instructions[Instruction(*key)] = len(self.instructions) + 1
        self.runs[number] += 1
        self.starts.append(len(self.words))
        self.words.extend((number, *target[1], *value[1]))
        self._release(value[2])
