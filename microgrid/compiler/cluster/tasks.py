"""Running a function on Dask arrays: each stage is compiled where the chunks live.

The function is recorded once, on proxies with the full shapes. Each stage of its split is then
one Dask task for each chunk, and what is not per example is worked out here, with NumPy.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import pickle
import uuid
import weakref
from collections.abc import Iterable

import numpy as np
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from ...arrays.devices import is_number
from ...arrays.node import Node, NodeLevel
from ...arrays.operands import clean, is_chunked
from ...arrays.values import is_finite
from ...errors import InputError, NonFiniteWarning, UnsupportedError
from ...graph.backward import ancestors
from ...graph.operation import Array, DType, Operand, Operation, Params, Rule
from ...graph.tape import Vertex, quietly, vertex_of
from ...notes import name_of
from ...reverse import recorder
from ...sites import here, warn
from ...transforms import trees
from ...transforms.gradients import Function
from ...transforms.trees import Tree
from ..arguments import instance, is_input
from ..compiled import Compiled
from ..kernels import single_threaded
from ..outcomes import Miss, Untraceable
from ..recording import Care, Proxy, Recording, Spec, sources
from ..tracing import Instance, new_source, record, trace
from .stages import PerExample, Split, Stage, refusal, replay

MOST_PLANS = 8  # for one function
MOST_PARTS = 32  # partial results that are joined in one place
_plans: weakref.WeakKeyDictionary[Function, list[Plan]] = weakref.WeakKeyDictionary()


def call(f: Function, args: Tree, kwargs: Tree) -> Tree:
    """`f(*args, **kwargs)`, where some arguments are Dask arrays. Plans last as long as `f`."""
    data: dict[int, Array] = {}

    def blank(leaf: Tree) -> Array:
        if not is_chunked(leaf):
            return leaf
        if hasattr(leaf, "expr"):  # planning may change an array's chunks, and its tasks' keys
            raise UnsupportedError(
                f"Dask's array.query-planning is on, and microgrid needs it off ({here()}). "
                "Set it to False in Dask's configuration before dask.array is imported."
            )
        if np.isnan(leaf.size):
            raise InputError(
                f"A Dask array has chunks of unknown size ({here()}). "
                "Call its compute_chunk_sizes() first."
            )
        if not leaf.size:
            raise InputError(f"A Dask array of shape {leaf.shape} has no examples ({here()}).")
        if leaf.size == 1:
            return leaf.compute()
        array = np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape)
        data[id(array)] = leaf
        return array

    args, kwargs = trees.transform(blank, (args, kwargs), trees.is_table)
    plan = None
    for careful in (False, True):
        plans = _plans.get(f, [])
        outcomes = (plan.run(args, kwargs, data) for plan in plans if plan.careful == careful)
        outcome = next(filter(None, outcomes), None)
        if outcome is None:
            plain = f.f if isinstance(f, Compiled) else f
            try:
                plan = Plan(plain, args, kwargs, ChunkedRecording(careful, data))
                _plans[f] = [plan, *plans[: MOST_PLANS - 1]]
            except Untraceable:  # that try has had no effect
                plan = Plan(plain, args, kwargs, SingleUseRecording(True, data))
            outcome = plan.run(args, kwargs, data)
        if outcome is None:
            raise InputError(f"The Dask data changed from one pass to the next ({here()}).")
        result, trouble = outcome
        if not trouble:
            return result
        if plan and plan.careful:
            break
    warn(NonFiniteWarning(f"{trouble}, so the result is not finite."))
    return result


class ChunkedRecording(Recording):
    """A recording in which the numbers of some inputs are out of reach."""

    def __init__(self, careful: bool, arrays: dict[int, Array]) -> None:
        super().__init__(Care.MASKING if careful else Care.NONE)
        self.arrays = arrays  # the Dask arrays, by the id of the blank that is passed for each
        self.values: dict[Vertex, Array] = {}  # of the inputs
        self.data: set[Vertex] = set()  # the Dask arrays, and all that comes of them
        self.finite: list[Vertex] = []

    def input(self, name: str, value: Array, kind: type[Proxy] | None = None) -> Node:
        node = super().input(name, value, kind)
        self.values[vertex_of(node)] = self.arrays.get(id(value), value)
        if id(value) in self.arrays:
            vertex_of(node).value.numbers = None
            self.data.add(vertex_of(node))
        return node

    def check_finite(self, vertex: Vertex) -> None:
        self.finite.append(vertex)

    def _apply(self, op: Operation, inputs: tuple[Vertex, ...], params: Params) -> Vertex:
        vertex = super()._apply(op, inputs, params)
        vertex.site = vertex.site or here()
        self.data.update([vertex] * (not self.data.isdisjoint(vertex.inputs)))
        return vertex

    def _infer(self, op: Operation, inputs: tuple[Vertex, ...], params: Params) -> Spec:
        try:
            return super()._infer(op, inputs, params)
        except PerExample:
            raise refusal(op.name, here()) from None

    def apply_unknown(self, function: Function, args: Tree, kwargs: Params) -> Array:
        try:
            return super().apply_unknown(function, args, kwargs)
        except PerExample:
            raise refusal(function.__name__, here()) from None

    def _evaluate(self, vertex: Vertex) -> Array:
        if vertex in self.data and vertex.value.numbers is None:
            passes = _passes(_split([vertex], [], self.values))
            vertex.value.numbers = quietly(_evaluate, [vertex], passes, self.values)[vertex]
        return super()._evaluate(vertex)


class SingleUseRecording(ChunkedRecording):
    """A recording for one call, of a function that is not proved pure and so must run only once.

    Only the Dask arrays are proxies. It masks from the start what was not selected.
    """

    tracers = NodeLevel.tracers  # which can be printed

    def vertex(self, value: Operand) -> Vertex:
        # As a constant, a parameter or a random draw would make each call's stages a new program.
        varies = is_number(value) and is_input(value) and value % 1 != 0
        return vertex_of(self.input("number", value)) if varies else super().vertex(value)

    def reveal(self, vertex: Vertex) -> Operand:
        try:
            return self._evaluate(vertex)
        except PerExample:
            raise UnsupportedError(
                f"np.asarray or an index into a plain array would gather a Dask array ({here()}). "
                "Use the array as it is, or write `import microgrid.numpy as np`."
            ) from None

    def record(self, f: Function, args: Tree, kwargs: Tree) -> Tree:
        """Call `f`. Returns its result, with vertices as leaves."""
        args, kwargs = trees.transform(
            lambda leaf: self.input("data", leaf) if id(leaf) in self.arrays else leaf,
            (args, kwargs),
            trees.is_table,
        )
        try:
            return record(f, args, kwargs, self)
        except Untraceable as error:
            raise UnsupportedError(
                f"The function cannot run on Dask arrays ({here()}), because {error}."
            ) from None


class Plan:
    """The passes over the data for calls like this one, and the guards that say which are."""

    def __init__(self, f: Function, args: Tree, kwargs: Tree, recording: ChunkedRecording) -> None:
        self.careful = recording.care is Care.MASKING
        if isinstance(recording, SingleUseRecording):
            self.result = recording.record(f, args, kwargs)
            self.unpack: Function = lambda args, kwargs: list(recording.values.values())
        else:
            source = new_source()
            with source.block("def program(args, kwargs):"):
                self.result = trace(f, args, kwargs, recording, source, general=False)
                source.add(f"return [{', '.join(recording.inputs.values())}]")
            self.unpack = source.define("program")
        self.inputs, self.checks = list(recording.inputs), list(recording.checks)
        self.layout = [*map(_likely_axes, recording.values.values())]
        outputs = [leaf for leaf in trees.flatten(self.result) if isinstance(leaf, Vertex)]
        roots = [*outputs, *self.checks, *(each for each in recording.needed if each.value.varies)]
        split = _split(roots, recording.finite, recording.values)
        self.finite = [vertex for vertex in recording.finite if vertex not in split.chunked]
        self.roots, self.passes = roots + self.finite, _passes(split)
        if not isinstance(recording, SingleUseRecording):  # a cached plan must not hold the data
            recording.values, recording.arrays = {}, {}
            for vertex in self.inputs:
                vertex.value.numbers = None

    def run(self, args: Tree, kwargs: Tree, data: dict[int, Array]) -> tuple[Tree, str] | None:
        """The result, and where any NaN or inf in it began. None if this plan does not fit."""
        given = self.unpack(args, kwargs)
        if type(given) is Miss:
            return None
        given = [data.get(id(value), value) for value in given]
        if [*map(_likely_axes, given)] != self.layout:
            return None
        inputs = dict(zip(self.inputs, given, strict=True))
        values = quietly(_evaluate, self.roots, self.passes, inputs)
        same_shapes = all(np.shape(values[v]) == v.value.shape for v in values if v.value.varies)
        if not (same_shapes and all(np.all(values[check]) for check in self.checks)):
            return None

        def output(leaf: Tree) -> Array:
            if _is_instance(leaf):
                return instance(leaf.kind, trees.transform(output, leaf.attributes, _is_instance))
            if not isinstance(leaf, Vertex):
                return leaf
            return values[leaf] if leaf.value.weak else np.array(values[leaf])[()]

        def first_nonfinite(vertices: Iterable[Vertex | None]) -> Vertex | None:
            return next((v for v in vertices if v in values and not is_finite(values[v])), None)

        trouble, vertex = "", first_nonfinite(self.finite)
        while vertex:
            title = vertex.op.name if vertex.inputs else name_of(vertex) or "a constant"
            trouble = f"NaN or inf turned up in {title} ({vertex.site or here()})"
            vertex = first_nonfinite(vertex.inputs)
        return trees.transform(output, self.result, _is_instance), trouble


def _is_instance(tree: Tree) -> bool:
    return type(tree) is Instance


def _likely_axes(value: Array) -> list[int]:
    """The axes of a Dask array that may hold the examples: the chunked ones, longest first."""
    axes = [at for at, size in enumerate(value.shape) if size > 1] if is_chunked(value) else []
    chunked = [at for at in axes if value.numblocks[at] > 1]
    return sorted(chunked or axes, key=lambda at: (-value.shape[at], -at))


def _split(roots: list[Vertex], optional: list[Vertex], values: dict[Vertex, Array]) -> Split:
    arrays = [vertex for vertex, value in values.items() if is_chunked(value)]
    arrays.sort(key=lambda vertex: (values[vertex].npartitions == 1, -values[vertex].size))
    data = {vertex: _likely_axes(values[vertex]) for vertex in arrays}
    try:
        return Split(roots, optional, data)
    except PerExample:  # there may be more features than examples
        for axis in data[arrays[0]][1:]:
            with contextlib.suppress(UnsupportedError):
                return Split(roots, optional, data | {arrays[0]: [axis]})
        raise


def _passes(split: Split) -> list[tuple[Stage, bytes]]:
    """Each stage, and the form in which it travels."""
    return [(each, pickle.dumps((each.steps, [*each.totals.values()]))) for each in split.stages]


def _evaluate(
    roots: list[Vertex], passes: list[tuple[Stage, bytes]], inputs: dict[Vertex, Array]
) -> dict[Vertex, Array]:
    """The values of `roots`, and of all that is not per example on the way."""
    values = dict(inputs)

    def compute(wanted: list[Vertex]) -> None:
        for vertex in reversed(ancestors(wanted, lambda v: () if v in values else v.inputs)):
            if vertex not in values and vertex.inputs:
                value = vertex.op.compute([values[each] for each in sources(vertex)], vertex.params)
                values[vertex] = np.asarray(value).item() if vertex.value.weak else value
            elif vertex not in values:
                values[vertex] = vertex.value.numbers

    for stage, packed in passes:
        compute([vertex for vertex, _ in stage.sources])
        given = [(values[vertex], axis) for vertex, axis in stage.sources]
        values.update(zip(stage.totals, _sweep(packed, stage.joins, given), strict=True))
    compute(roots)
    return {vertex: value for vertex, value in values.items() if not is_chunked(value)}


def _sweep(packed: bytes, joins: list[Rule], sources: list[tuple[Array, Array]]) -> list[Array]:
    """One pass: a task for each chunk of the largest array, whose results are joined in order."""
    arrays = [value for value, _ in sources if is_chunked(value)]
    lead, along = max(
        (each for each in sources if is_chunked(each[0])),
        key=lambda each: (each[0].numblocks[each[1]] > 1, each[0].nbytes),
    )
    merged = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    graph = dict(lead.__dask_optimize__(merged, [array.__dask_keys__() for array in arrays]))
    edges = [
        np.cumsum([0, *value.chunks[axis]]) if is_chunked(value) else None
        for value, axis in sources
    ]
    token = uuid.uuid4().hex
    keys: list[tuple[str, int]] = []
    ends = sorted({0, *itertools.accumulate(lead.chunks[along])})
    for start, stop in itertools.pairwise(ends):
        pieces = [_piece(*each, at, start, stop) for each, at in zip(sources, edges, strict=True)]
        keys.append(key := (f"microgrid-{token}", len(keys)))
        graph[key] = Task(key, quietly, _run, packed, int(stop - start), len(ends) > 2, *pieces)
    while len(keys) > MOST_PARTS:
        groups, keys = [keys[at : at + MOST_PARTS] for at in range(0, len(keys), MOST_PARTS)], []
        for group in groups:
            keys.append(key := (f"join-{token}", len(graph)))
            graph[key] = Task(key, quietly, _join, joins, *map(TaskRef, group))
    return _join(joins, *get_scheduler(collections=arrays)(graph, keys))


def _piece(value: Array, axis: int | None, edges: Array, start: int, stop: int) -> Array:
    """The argument through which a task gets the examples from `start` to `stop`."""
    if axis is None:
        return np.asarray(value) if isinstance(value, np.integer | np.bool_) else value
    before = (slice(None),) * axis
    if edges is None:
        return value[(*before, slice(start, stop))]
    blocks = [range(count) for count in value.numblocks]
    blocks[axis] = range(edges.searchsorted(start, "right") - 1, edges.searchsorted(stop))

    def nested(index: tuple[int, ...]) -> Array:
        if len(index) < len(blocks):
            return List(*(nested((*index, at)) for at in blocks[len(index)]))
        offset = int(edges[index[axis]])
        cut = (*before, slice(max(start - offset, 0), stop - offset))
        return Task(None, _cut, TaskRef((value.name, *index)), cut, value.dtype)

    if all(len(each) == 1 for each in blocks):
        return nested(tuple(each[0] for each in blocks))
    return Task(None, np.block, nested(()))


def _cut(block: Array, cut: tuple[slice, ...], dtype: DType) -> np.ndarray:
    return np.asarray(clean(block, "A chunk"), dtype)[cut]


def _run(packed: bytes, length: int, one_of_many: bool, *sources: Array) -> list[Array]:
    """One chunk's totals. `quietly` runs it in a context of its own, so nothing need be undone."""
    single_threaded.set(one_of_many)  # Dask has given the other cores other chunks
    recorder.set(None)  # the caller may be recording, and in this same thread
    return _compiled(packed, length)(*sources)


@functools.lru_cache(maxsize=256)
def _compiled(packed: bytes, length: int) -> Compiled:
    """Kept by each process. Chunks of all lengths share the machine code."""
    return Compiled(functools.partial(_totals, packed, length))


def _totals(packed: bytes, length: int, *sources: Array) -> list[Array]:
    steps, totals = pickle.loads(packed)
    values = replay(steps, length, sources)
    return [values[at] for at in totals]


def _join(joins: list[Rule], *parts: list[Array]) -> list[Array]:
    return [functools.reduce(*each) for each in zip(joins, zip(*parts, strict=True), strict=True)]
