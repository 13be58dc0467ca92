"""Noting the operations of one call without computing them, for a function that has effects.

The function gets proxies for its variables, and its data as they are. Each operation is looked up
among the steps of earlier calls. One that is found has a known shape and dtype, and can wait. Any
other is applied at once to the transform's own nodes, as it would be with no compiler, and so are
the waiting steps that Python needs the numbers of. The function is therefore never run twice.
"""

from __future__ import annotations

import math
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from ..arrays.dispatch import dispatch
from ..arrays.node import NodeLevel
from ..arrays.operands import snapshot
from ..arrays.values import carries_gradient, concrete, detach, is_plain, level_of
from ..graph.forms import ALWAYS_GENERAL, FLOAT64, OPAQUE, form_with
from ..graph.operation import (
    CONSTANT,
    NO_PARAMS,
    VARIABLE,
    Array,
    DType,
    Kinks,
    Operand,
    Operation,
    Params,
    Shape,
)
from ..graph.tape import LARGE, Tracer, Vertex, node_at, quietly, shape_of, vertex_of
from ..ops.axes import Abstract
from ..ops.custom import Custom
from ..ops.indexing import getitem, scatter, setitem
from ..ops.products import matmul
from ..ops.shape import copied
from ..reverse import Reverse
from ..sites import here, user_frame
from .recording import identity_of

MOST_STEPS = 20_000  # in one call. A longer tape is mostly small steps, which gain little
MOST_REQUESTS = 3  # for numbers that kernels serve in one call. Each starts again from the data
SMALL_REQUEST = 4000  # entries. NumPy is through fewer before a kernel has been chosen

DATA = Operation("data", lambda value: value)
ENDED = Reverse(ALWAYS_GENERAL)  # the level of nodes that are only their values
ENDED.finished, ENDED.depth = True, math.inf
_NO_NUMBERS = NodeLevel()
_ACTIVE = form_with(None, None, False, True, Kinks.NONE, None)
_QUIET = quietly(np.geterr)


class Frame(NamedTuple):
    """As much of the user's frame as gives a vertex its line and its name."""

    f_code: CodeType
    f_lasti: int
    f_back: None = None


@dataclass(slots=True, eq=False)
class Step:
    """An operation or an input, after certain others. The steps of all calls form a tree."""

    op: Operation
    sources: Sequence[int] = ()  # the positions of its operands on the tape
    params: Params = field(default_factory=dict)
    frame: Any = None
    position: int = -1
    shape: Shape = ()
    dtype: DType = FLOAT64
    is_node: bool = False  # with no compiler. The result of `z > 0` is a plain array
    active: bool = False
    in_c_order: bool = False
    work: int = 0  # the entries in the largest array that it reads or writes
    # What its proxies show of their history: names and shapes, which match no stable form. They
    # do not refer to one another, so each is freed as soon as the function drops it.
    shown: Any = None
    after: dict[object, Step] = field(default_factory=dict)  # what has come next
    programs: dict[Any, Any] = field(default_factory=dict)  # for the tape that ends here

    def run(self, values: Sequence[Operand]) -> Operand:
        """Its result from those before it, of which the first is a variable."""
        operands = [values[at] for at in self.sources]
        if self.op is CONSTANT:
            return level_of(values[0]).constant(*operands)
        return dispatch(self.op, operands, self.params, self.frame)


class LazyTape(Reverse):
    """One call's steps, from `start`. `serve(tape, position)` gives a kernel's numbers or None."""

    def __init__(self, start: Step, serve: Callable[[LazyTape, int], Operand]) -> None:
        super().__init__(ALWAYS_GENERAL)
        self.last, self._serve = start, serve
        self.steps: list[Step] = []
        self.values: list[Operand] = []  # the real node or array at each position, or None so far
        self.learned = 0  # steps that no earlier call took
        self.forced: set[int] = set()  # positions that had to be computed without a kernel
        self.cause = ""  # of the latest of those
        self.obstacle = ""  # why no kernel can be used. From then on, nothing waits
        self.ahead: dict[object, Any] = {}  # the results of programs that were run before the end
        self._vertices: list[weakref.ref[Vertex]] = []
        self.served: dict[int, Operand] = {}  # what Python asked for, and a kernel may give
        self._data: dict[int, int] = {}  # positions, by the id of an array
        self._lock = threading.RLock()  # the function may have threads of its own

    def variable(self, node: Array) -> Array:
        """The proxy for a variable of the transform."""
        return self._proxy(self._note(_layout(detach(node)), VARIABLE, value=node), None)

    def constant(self, value: Operand) -> Array:
        return self.process(CONSTANT, (value,), NO_PARAMS, sys._getframe(1))

    def process(
        self, op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType
    ) -> Array:
        # A comparison keeps its own frame, as only the user's choose the side of a kink.
        frame = user_frame(frame) if op.derivatives else frame
        site = frame.f_code, frame.f_lasti
        with self._lock:
            sources = tuple(map(self._position, operands))
            if isinstance(op, Custom):  # its own functions may have effects
                self._obstruct(f"it uses the operation {op.name}")
            elif np.geterr() != _QUIET:
                self._obstruct("it sets np.errstate")
            elif len(self.steps) > MOST_STEPS:
                self._obstruct(f"it has over {MOST_STEPS:,} operations")
            form = None if self.obstacle else self._form(op, sources, params)
            key: object = op, sources, identity_of(op, params), id(site[0]) + site[1], form
            value = None
            if form is None:
                self._force(sources, op.name)
            if form is None or key not in self.last.after:
                self._compute(sources)
                value = Step(op, sources, params, Frame(*site)).run(self.values)
                key = key if form is not None else (key, shape_of(value), type(value))
            step = self._note(key, op, sources, params, site, value)
            if form is None:
                self.forced.add(step.position)
            if step.is_node or step.shape:
                return self._proxy(step, site)
            numbers = self._numbers(step)  # Python is about to branch on it, or show it
            is_mask = isinstance(self.values[step.position], Tracer)  # it has met a tie
            return self._proxy(step, site) if is_mask else numbers

    def _form(self, op: Operation, sources: Sequence[int], params: Params) -> Shape | None:
        """The shape that index arrays give, or (). None if it may raise, and so cannot wait."""
        first = 2 if op is setitem else 1
        if (op is getitem or op is setitem or op is scatter) and len(sources) > first:
            if any(self.steps[at].op is not DATA for at in sources[first:]):
                return None
            indices = [self.values[at] for at in sources[first:]]
            blank = np.broadcast_to(False, params.get("shape", self.steps[sources[0]].shape))
            try:
                return shape_of(getitem.forward(blank, *indices, key=params["key"]))
            except IndexError:
                return None
        safe = op.elementwise or op.selects or op.inline or op is matmul or op is CONSTANT
        return () if safe or (op.axes and not op.derivatives) else None

    def _position(self, operand: Operand) -> int:
        if isinstance(operand, Tracer):
            if (vertex := vertex_of(operand)).level is self:
                return vertex.value.position
            self._obstruct("it uses a node that was made outside it")
            return self._note(None, DATA, value=node_at(vertex)).position
        if not hasattr(operand, "shape"):
            return self._note(type(operand), DATA, value=operand).position
        # The function may refill the array. If it has not since its last use, it is the same input.
        copy = snapshot(operand)
        small = copy.nbytes <= LARGE
        identity = id(operand if small else copy)
        at = self._data.get(identity)
        earlier = None if at is None else self.values[at]
        if earlier is not copy and not (small and _are_same(earlier, copy)):
            self._data[identity] = self._note(_layout(copy), DATA, value=copy).position
        return self._data[identity]

    def _note(
        self,
        key: object,
        op: Operation,
        sources: Sequence[int] = (),
        params: Params = NO_PARAMS,
        site: tuple[CodeType, int] | None = None,
        value: Operand = None,
    ) -> Step:
        """Add the step that `key` names. If it is new, `value` is its result."""
        step = None if self.obstacle else self.last.after.get(key)
        if step is None:
            shape, dtype = shape_of(value), getattr(value, "dtype", FLOAT64)
            step = Step(op, sources, params, site and Frame(*site), len(self.steps), shape, dtype)
            step.is_node = isinstance(value, Tracer) and not is_plain(value)
            step.active = carries_gradient(value)
            step.in_c_order = not self.obstacle and (not shape or detach(value).flags.c_contiguous)
            inputs = tuple(self.steps[at].shown for at in sources if op is not CONSTANT)
            named, form = Operation(op.name, op.forward), Abstract(shape, dtype, False)
            step.shown = Vertex(named, inputs, (), params, form, _NO_NUMBERS)
            shapes = [shape, *(self.steps[at].shape for at in sources)] if sources else []
            step.work = max(map(math.prod, shapes), default=0)
            if not self.obstacle:
                self.last.after[key] = step
                self.learned += 1
        self.steps.append(step)
        self.values.append(value)
        self.last = step
        return step

    def _proxy(self, step: Step, site: Any) -> Array:
        shown = step.shown
        vertex = Vertex(
            shown.op,
            shown.inputs,
            (),
            NO_PARAMS,
            step,
            self,
            _ACTIVE if step.active else OPAQUE,
            site,
        )
        self._vertices.append(weakref.ref(vertex))
        return node_at(vertex)

    def _behind(self, positions: Sequence[int], skip: Callable[[int], bool]) -> list[int]:
        """These and all that they come from, in order, short of what `skip` picks."""
        found, due = set(), list(positions)
        for at in due:
            if at not in found and not skip(at):
                found.add(at)
                due += self.steps[at].sources
        return sorted(found)

    def _compute(self, positions: Sequence[int]) -> None:
        for at in self._behind(positions, lambda at: self.values[at] is not None):
            self.values[at] = quietly(self.steps[at].run, self.values)

    def _unforced(self, positions: Sequence[int]) -> list[int]:
        return self._behind(positions, self.forced.__contains__)

    def _force(self, positions: Sequence[int], cause: str) -> None:
        behind = self._unforced(positions)
        if self.work(behind) > SMALL_REQUEST:
            self.cause = f"{cause} ({here()})"
        self.forced.update(behind)
        self._compute(behind)

    def _obstruct(self, reason: str) -> None:
        self.obstacle = self.obstacle or f"{reason} ({here()})"

    def work(self, positions: Sequence[int] | set[int]) -> int:
        """A measure of the time that these steps take."""
        return sum(self.steps[at].work for at in positions)

    def _numbers(self, step: Step) -> Array:
        """The value of a step, for Python to use."""
        at = step.position
        with self._lock:
            fresh = at not in self.served and len(self.served) < MOST_REQUESTS and not self.obstacle
            # Whether a reshape is a view depends on the memory order, so that must be NumPy's.
            if fresh and step.in_c_order and self.work(self._unforced([at])) > SMALL_REQUEST:
                known = self.values[at]
                self.served[at] = self._serve(self, at) if known is None else known
            if self.served.get(at) is None:
                self._force([at], "Python")
                return detach(self.values[at])
            value = detach(self.served[at])
            return value.astype(step.dtype, "C", copy=False) if step.shape else value

    def detach(self, vertex: Vertex) -> Array:
        return self._numbers(vertex.value)

    def reveal(self, vertex: Vertex) -> Operand:
        return self._numbers(vertex.value)

    def carries_gradient(self, vertex: Vertex) -> bool:
        return vertex.active and not level_of(self.values[0]).finished

    def is_plain(self, vertex: Vertex) -> bool:
        """Whether it acts as its plain value."""
        return not vertex.value.is_node

    def type_of(self, vertex: Vertex) -> type:
        return np.ndarray if vertex.value.shape else vertex.value.dtype.type

    def kept(self) -> dict[int, Vertex]:
        """The proxies that something still refers to, by position."""
        alive = (reference() for reference in self._vertices)
        return {each.value.position: each for each in alive if each and each.level is self}

    def finish_with(self, numbers: dict[int, Operand]) -> None:
        """End the call with a kernel's results. What the function kept becomes its plain value."""
        for at, vertex in self.kept().items():
            value = numbers[at] if at in numbers else concrete(self.values[at])
            vertex.value, vertex.level = float(value) if type(value) is np.float64 else value, ENDED

    def finish_eagerly(self) -> None:
        """Compute all that is waiting, and make each proxy a node of the transform."""
        with self._lock:
            self._compute(range(len(self.steps)))
            for at, vertex in self.kept().items():
                if not isinstance(value := self.values[at], Tracer):
                    vertex.value, vertex.level = value, ENDED
                    continue
                # Nodes already point at this vertex, so it becomes a copy of the real one.
                real = vertex_of(copied(value))
                for slot in ("op", "inputs", "operands", "value", "level", "form", "flows", "age"):
                    setattr(vertex, slot, getattr(real, slot))
                if (vertices := getattr(real.level, "vertices", None)) is not None:
                    vertices.append(vertex)


def _layout(array: Array) -> object:
    return type(array), array.shape, array.dtype, array.strides


def _are_same(one: Array | None, other: Array) -> bool:
    return one is not None and _layout(one) == _layout(other) and one.tobytes() == other.tobytes()
