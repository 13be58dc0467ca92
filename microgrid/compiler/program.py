"""A recording as a Python function: guards, then kernels for what fuses and NumPy for the rest."""

from __future__ import annotations

import contextlib
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph.backward import ancestors
from ..graph.operation import CONSTANT
from ..graph.tape import Vertex, quietly
from ..notes import name_of
from ..ops.reducing import reduce_sum
from ..ops.shape import reshape, transpose
from ..transforms import trees
from ..transforms.gradients import Function
from ..transforms.trees import Tree
from . import backends
from .arguments import instance
from .cuda import library_of
from .kernels import Backend, Declined, Kernel
from .outcomes import Miss, Untraceable
from .policy import Cost
from .recording import PROGRESS_EVERY, REDUCTIONS, Care, Recording, base, is_view, is_work, sources
from .source import Source, comment
from .tracing import Instance, TooGeneral, new_source, trace

MOST_KERNELS = 8  # in one program. Each takes a while to build
FEWEST_FUSED = 3  # operations. Calling a kernel costs about as much as two calls of NumPy
# Operators that mean the same on Python's floats as on arrays, or else raise.
_INFIX = ("+", "-", "*", "/", "@")
_FOLDS = {"sum": "add", "max": "maximum", "min": "minimum"}

Segment = Vertex | list[Vertex]  # a call of NumPy, or the vertices of a kernel


@dataclass(eq=False, slots=True)
class Program:
    """`run(args, kwargs)` gives the function's result, or a `Miss`."""

    run: Callable[[Tree, Tree], Tree]
    source: str
    cost: Cost
    care: Care
    obstacle: str = ""  # why such calls cannot be recorded, if they cannot
    fused: bool = False
    on_trial: bool = False  # it runs as NumPy until the policy allows it to be fused
    repeater: Function | None = None  # if its result can be fed back as its first argument
    saving: float = 0  # what the policy counts on for each call that it serves, in microseconds
    calls: int = 0  # that it has fitted
    explained: float = 0  # the time of the plain calls that it has given way to for NaN or inf
    tolerant: Program | None = None  # the program for those calls

    def waste(self, miss: Miss) -> float:
        """The time that it takes to miss."""
        if miss is Miss.STALE:  # it may have run to its end
            return (0.2 if self.fused else 0.5) * self.cost.plain
        return 2 if miss is Miss.UNFIT else 20


def build(
    f: Function, args: Tree, kwargs: Tree, care: Care, fuses: Callable[[Cost], bool]
) -> Program:
    """Record `f` for calls like this one. It gets kernels if `fuses` agrees to their cost."""
    guards = None
    for general in (True, False):
        source, recording = new_source(), Recording(care)
        with source.block("def program(args, kwargs):"), _progress(f, recording):
            try:
                result = trace(f, args, kwargs, recording, source, general)
            except Untraceable as error:
                source.add("return UNTRACEABLE")  # the guards so far pick out such calls
                guards, obstacle = guards or source, str(error).rstrip(".")
                if type(error) is TooGeneral:
                    continue
                cost = Cost.of([1] * recording.count)
                return Program(guards.define("program"), "", cost, care, obstacle)
            finally:
                inputs, recording.inputs = recording.inputs, {}  # a cycle would keep them alive
            writer = _Writer(source, recording, inputs, result)
            on_trial = not fuses(writer.cost) and bool(backends.BACKENDS)
            writer.plan(on_trial)
            text = writer.write()
        break
    program = Program(source.define("program"), f"{text}\n{source}", writer.cost, care)
    program.fused, program.on_trial = bool(writer.kernels), on_trial
    program.saving = (0.8 if program.fused else 0.5) * writer.cost.plain
    if writer.unfused:
        program.run = functools.partial(quietly, program.run)
    elif len(writer.kernels) == 1 and not writer.late_checks:
        params = list(writer.names)[: len(trees.flatten(args[:1]))]
        program.repeater = writer.kernels[0].repeater(params, result)
    return program


@contextlib.contextmanager
def _progress(f: Function, recording: Recording) -> Iterator[None]:
    """In a terminal, count the operations of a recording that takes over a second."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def bar() -> Any:
            from tqdm import tqdm  # which a short recording should not wait for

            title = f"Compiling {getattr(f, '__name__', 'a function')}"
            line = tqdm(desc=title, unit=" operations", delay=1, leave=False, disable=None)
            return stack.enter_context(line)

        recording.progress = lambda: bar().update(PROGRESS_EVERY)
        yield


def _partition(vertices: list[Vertex], work: list[Vertex], backend: Backend) -> list[Segment]:
    """The work in order, with as much of it as possible in a few kernels."""
    if work and all(map(backend.fuses, work)):
        return [work]
    # Kernels get even phases and NumPy odd ones, each vertex as early as it can.
    phase: dict[Vertex, int] = {}
    phases = defaultdict(list)
    for vertex in vertices:
        phase[vertex] = max([0, *map(phase.__getitem__, sources(vertex))])
        if is_work(vertex):
            in_kernel = phase[vertex] % 2 == 0
            if in_kernel != backend.fuses(vertex):
                phase[vertex] += 1
            phases[phase[vertex]].append(vertex)
    sizes = {number: len(group) for number, group in phases.items() if number % 2 == 0}
    worthwhile = [number for number in sizes if sizes[number] >= FEWEST_FUSED]
    chosen = sorted(worthwhile, key=sizes.__getitem__, reverse=True)[:MOST_KERNELS]
    segments: list[Segment] = []
    for number in sorted(phases):
        segments += [phases[number]] if number in chosen else phases[number]
    return segments


def _entries(vertex: Vertex) -> int:
    """How many there are in the largest array that an operation reads or writes."""
    shapes = [each.value.shape for each in (vertex, *sources(vertex))]
    return max(map(math.prod, shapes)) if any(shapes) else 1


class _Writer:
    """Writes the body of a program."""

    def __init__(
        self, source: Source, recording: Recording, inputs: dict[Vertex, str], result: Tree
    ) -> None:
        self.source, self.result, self.names = source, result, dict(inputs)
        self.checks = recording.checks
        self.late_checks = [each for each in self.checks if not is_work(each)]
        self.outputs = [leaf for leaf in trees.flatten(result) if isinstance(leaf, Vertex)]
        self.vertices = ancestors([*self.outputs, *self.checks, *recording.needed])[::-1]
        self.work = list(filter(is_work, self.vertices))
        self.cost = Cost.of(list(map(_entries, self.work)))
        self.cupy = library_of(self.vertices)  # None unless some array is on a GPU
        self.fresh: set[Vertex] = set()  # held in new arrays, which can be returned as they are
        self.unfused: Counter[str] = Counter()
        self.reasons: list[str] = []  # why back ends declined
        recording.checks, recording.needed = {}, []

    def plan(self, on_trial: bool) -> None:
        """Offer the recording to each back end in turn, and build kernels with the first taker."""
        if on_trial:
            self.reasons.append("it has not yet run for long enough to repay a kernel")
        for backend in () if on_trial else backends.BACKENDS:
            try:
                if backend.takes(self.vertices):
                    return self._plan_for(backend)
            except Declined as reason:
                self.reasons.append(str(reason))
        return self._plan_for(Backend())

    def _plan_for(self, backend: Backend) -> None:
        self.segments = _partition(self.vertices, self.work, backend)
        # The last segment that reads each array, other than the segment that makes it.
        self.last_use: dict[Vertex, int] = {}
        for number, segment in enumerate(self.segments):
            group = set(segment if isinstance(segment, list) else [segment])
            outside = {source for vertex in group for source in vertex.inputs if source} - group
            read = set(map(base, outside))
            self.last_use.update(dict.fromkeys(read - group, number))
        ends = map(base, (*self.outputs, *self.late_checks))
        self.last_use.update(dict.fromkeys(ends, len(self.segments)))
        self.kernels: list[Kernel] = []
        for fused in (segment for segment in self.segments if isinstance(segment, list)):
            outputs = [vertex for vertex in fused if vertex in self.last_use]
            checks = {vertex: self.checks[vertex] for vertex in fused if vertex in self.checks}
            self.kernels.append(backend.build(fused, outputs, checks))

    def write(self) -> str:
        """Returns a comment on what was fused, and the kernels' own code."""
        if len(self.kernels) == len(self.segments):
            code = self._write_segments()
        else:
            with self.source.block("try:"):
                code = self._write_segments()
            self.source.add("except Exception: return STALE  # the plain call will explain it")
        parts = [kernel.summary for kernel in self.kernels]
        if self.unfused:
            since = f", since {' and '.join(dict.fromkeys(self.reasons))}" if self.reasons else ""
            listed = ", ".join(f"{name} ({count})" for name, count in self.unfused.items())
            parts.append(f"As NumPy{since}: {listed}.")
        return comment(" ".join(parts) or "Nothing to compute.") + code

    def _write_segments(self) -> str:
        spent = defaultdict(list)
        for vertex in self.vertices:
            if vertex in self.last_use and vertex.inputs and vertex.value.shape:
                spent[self.last_use[vertex]].append(vertex)
        kernels, code = iter(self.kernels), ""
        for number, segment in enumerate(self.segments):
            if isinstance(segment, list):
                kernel = next(kernels)
                self.names |= {each: self.source.name(name_of(each)) for each in kernel.outputs}
                self.fresh.update(kernel.outputs)
                names = {each: self._name(each) for each in (*kernel.inputs, *kernel.outputs)}
                code += f"\n{kernel.write_call(self.source, names)}\n"
            else:
                self._name(segment)
            if spent[number]:
                self.source.add(f"del {', '.join(self.names[each] for each in spent[number])}")
        for check in self.late_checks:
            self._check(check, self._name(check))
        self.source.add(f"return {self._expression(self.result)}")
        return code

    def _name(self, vertex: Vertex) -> str:
        """The variable that holds a vertex, after a line of NumPy for it if there is none yet."""
        if vertex.op is CONSTANT:
            value = vertex.value.numbers
            literal = vertex.value.weak and abs(value) < 2**63
            return f"{value!r}" if literal else self.source.bind(value, "constant")
        if vertex in self.names:
            return self.names[vertex]
        views = ancestors([vertex], lambda each: [s for s in each.inputs if s not in self.names])
        for view in reversed(views[1:]):  # oldest first, so that a long chain needs no recursion
            self._name(view)
        op, spec = vertex.op, vertex.value
        operands = [self._name(source) for source in sources(vertex)]
        params = [f"{key}={self.source.literal(each)}" for key, each in vertex.params.items()]
        if self.cupy and not spec.weak:  # the operation itself moves constants and checks indices
            call = f"{self.source.bind(op, op.name)}({', '.join(operands + params)})"
        elif op.sign in _INFIX:
            call = f" {op.sign} ".join(operands) if len(operands) > 1 else op.sign + operands[0]
        elif op in REDUCTIONS and not (op is reduce_sum and spec.dtype.char in "ef"):
            # A sum of narrow floats is left to our own function, which keeps their digits.
            keep = ", keepdims=True" * vertex.params["keepdims"]
            call = f"np.{_FOLDS[op.name]}.reduce({operands[0]}, {vertex.params['axis']}{keep})"
        elif op is transpose and vertex.params["axes"] == (1, 0):
            call = f"{operands[0]}.T"
        else:
            numpy = getattr(np, op.name, None) is op.forward
            function = f"np.{op.name}" if numpy else self.source.bind(op.forward, op.name)
            call = f"{function}({', '.join(operands + params)})"
            call = f"float({call})" if spec.weak else call
        name = self.names[vertex] = self.source.name(name_of(vertex))
        self.source.add(f"{name} = {call}")
        if spec.varies:
            self.source.add(f"if np.shape({name}) != {spec.shape}: return STALE")
        if not is_view(vertex):
            self.unfused[op.name] += 1
            self._check(vertex, name)
            if isinstance(op.forward, np.ufunc) or op in REDUCTIONS:
                self.fresh.add(vertex)
        return name

    def _check(self, vertex: Vertex, name: str) -> None:
        if vertex in self.checks:
            holds = f"{name}.all()" if vertex.value.shape else name
            self.source.add(f"if not {holds}: return {self.checks[vertex].name}")

    def _expression(self, tree: Tree) -> str:
        if isinstance(tree, Vertex):
            name, library = self._name(tree), self.source.bind(self.cupy) if self.cupy else "np"
            if not tree.value.shape:
                scalar = tree.value.weak or tree in self.fresh
                return name if scalar else f"{library}.array({name})[()]"
            owner = tree
            while owner.op in (reshape, transpose):
                owner = sources(owner)[0]
            if owner not in self.fresh:
                return f"{library}.array({name})"
            self.fresh.remove(owner)
            return name
        if type(tree) is Instance:
            make, kind = self.source.bind(instance, "instance"), self.source.bind(tree.kind)
            return f"{make}({kind}, {self._expression(tree.attributes)})"
        if isinstance(tree, dict):
            pairs = [f"{self.source.literal(key)}: {self._expression(tree[key])}" for key in tree]
            text = f"{{{', '.join(pairs)}}}"
            empty = self.source.bind(trees.transform(lambda leaf: None, tree), "empty")
            return text if type(tree) is dict else f"{empty} | {text}"
        if isinstance(tree, list | tuple):
            entries = ", ".join(map(self._expression, tree)) + "," * (len(tree) == 1)
            if type(tree) in (list, tuple):
                return f"[{entries}]" if type(tree) is list else f"({entries})"
            return f"{self.source.bind(getattr(type(tree), '_make', type(tree)))}([{entries}])"
        return self.source.literal(tree)
