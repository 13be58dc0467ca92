"""A graph as a person sees it: a short list of named steps, each with its formula's sources.

Everything here follows the graph as written, so a stable form shows as the user's own formula and
`np.mean` as one operation. The diagram, the derivation and the checker all start from this.
"""

from __future__ import annotations

import copy
import itertools
import keyword
import math
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ..arrays.devices import is_number, namespace
from ..arrays.dispatch import FUNCTIONS
from ..arrays.node import Node
from ..arrays.values import concrete, is_array, is_finite
from ..by_hand import BY_HAND, all_gradients
from ..errors import InputError, UnsupportedError
from ..graph.backward import ancestors
from ..graph.operation import NO_PARAMS, Array, Operand
from ..graph.tape import Vertex, quietly, shape_of, vertex_of
from ..masks import origin
from ..notes import as_written, call_of, name_of, title_of, written_inputs
from ..transforms.tracing import TRACED
from .sources import Source, may_be_mask, sources_of

LONGEST = 24  # an unnamed expression of this many operations becomes a step of its own
MOST_ORIGINS = 8  # to find where a NaN began takes a backward pass, so only this many are sought
INVENTED = {"variable": "v", "data": "c", "result": "t", "folded": "t", "output": "out"}
_ATTRIBUTES = {"T", "mT", "real", "imag", "value", "values", "grad"}
Nodes: TypeAlias = Node | Sequence[Node]


@dataclass(eq=False)
class Step:
    """One box of a diagram, or one line of a derivation."""

    vertex: Vertex = field(repr=False)
    kind: str  # "variable", "data", "result", "output", or "folded" for the middle of a long graph
    name: str = ""  # unique, and never another step's `d` name
    identifier: str = ""  # the same, as a Python name
    invented: bool = False  # whether the user gave it no name
    sources: list[Step] = field(default_factory=list, repr=False)
    users: list[Step] = field(default_factory=list, repr=False)
    inner: list[Vertex] = field(default_factory=list, repr=False)  # oldest first
    grad: Array = None  # of the outline's result. None on constants, and with no backward pass
    origin: str | None = None  # how a NaN or inf began here
    outer_broadcast: str | None = None  # the shapes, where an operation grew both its operands

    @property
    def value(self) -> Operand:
        """The numbers."""
        return concrete(self.vertex.value)


class Outline:
    """The steps that lead to a node, or to each of a list of nodes, oldest first.

    `detail="named"` gives a step to each named node, and `"ops"` to each operation. Past `most`
    steps, one step stands for the middle. `step_of` holds each vertex that a formula mentions by
    name, so it holds none of a step's `inner` vertices, unless that step is the folded one.

    The gradients are those of `result`, the last of the nodes that `backward` was called on. They
    start from the seed that it was last given, or else from `seed`. With neither there are none.
    They are computed afresh, since a vertex's `.grad` is from whichever pass reached it last.

    An array that `backward` was not called on is `symbolic`, if `mg.trace` returned it or there is
    a `seed`. Its gradients start from arbitrary numbers, which give general formulas and are not
    for showing. `loss` names what is differentiated: the result if its seed is 1, or else `L`.
    """

    def __init__(
        self, node: Nodes, detail: str = "named", most: int | None = 120, seed: Operand = None
    ) -> None:
        self._roots = roots_of(node)
        if detail not in ("named", "ops"):
            raise InputError(f'detail is "named" or "ops", not {detail!r}.')
        self.folded = ""  # a sentence on what was folded, if anything
        self.names: dict[Vertex, str] = {}  # of the steps, and of folded vertices that they mention
        self._arrays: dict[int, Vertex] = {}
        self._copies: dict[object, Vertex] = {}
        self._inputs: dict[Vertex, list[Vertex]] = {}
        self._partial: set[Vertex] = set()
        self._masks = dict(_masks(ancestors(self._roots, written_inputs)))
        seeded = (each for each in self._roots if each.seed is not None or each in TRACED)
        root = [self._roots[-1], *seeded][-1]
        self.sizes = TRACED.get(root, {})
        vertices = ancestors(self._roots, self._read)[::-1]
        self.written = set(vertices)
        heads = self._heads(vertices, detail)
        self.step_of: dict[Vertex, Step] = {}
        if most is not None and len(heads) > most:
            self._fold(heads, most)
        for vertex in heads:
            if vertex not in self.step_of:
                self.step_of[vertex] = Step(vertex, self._kind(vertex))
        self.steps = list(dict.fromkeys(self.step_of[vertex] for vertex in heads))
        # The fold comes after all that it reads, and before all that reads it.
        self.steps.sort(key=lambda step: -step.vertex.age)
        owners = self._connect()
        self._name(heads)
        many, wanted = math.prod(shape_of(root.value)) != 1, seed is not None or root in TRACED
        self.symbolic = many and wanted and root.active and root.seed is None
        if self.symbolic:
            arbitrary = np.random.default_rng(0).uniform(0.5, 1.5, root.value.shape)
            seed = namespace(root.value).asarray(arbitrary, root.value.dtype)
        seed = seed if root.seed is None else root.seed
        self.gradients = quietly(all_gradients, root, seed) if seed is not None else {}
        self.result = self.step_of[root]
        self.loss, names = self.result.name, set(self.names.values())
        if self.gradients and (many or seed != 1):
            self.loss = claim("J" if "L" in names else "L", names, False)
        under = set(ancestors([root], self._inputs.__getitem__) if self.gradients else ())
        for step in self.steps:
            if step.vertex in under and step.vertex.active:  # it is 0 behind a stop_gradient
                grad = self.gradients.get(step.vertex, np.zeros_like(step.value))
                step.grad = np.array(concrete(grad))[()]
        self._mark_origins(seed, vertices, owners)

    def vertex_of(self, operand: object) -> Vertex | None:
        """The vertex that stands for an operand, or None for a plain number or setting."""
        return operand if isinstance(operand, Vertex) else self._arrays.get(id(operand))

    def _read(self, vertex: Vertex) -> list[Vertex]:
        """What a vertex was written in terms of, plain arrays included."""
        found = self._inputs[vertex] = []
        if not as_written(vertex).inputs:
            return found
        call = call_of(vertex)
        operands = list(_entries(call[1:])) if call else operands_of(vertex)
        for at, operand in enumerate(operands):
            if type(operand) is Vertex:
                found.append(operand)
            elif (is_array(operand) or isinstance(operand, Node)) and shape_of(operand):
                source = sources_of(vertex, len(operands))[at]
                if not is_range(concrete(operand)) or type(source) is str:
                    found.append(self._array(operand, vertex, source))
        return found

    def _array(self, operand: Array, user: Vertex, source: Source) -> Vertex:
        """A vertex for a plain array. Each use keeps its own copy, so equal arrays of one name
        are one. A mask such as `Z > 0` gets the vertex that it has at a tie.
        """
        if id(operand) not in self._arrays:
            array = concrete(operand)
            # An attribute such as the `T` of `X.T` is not the array's name.
            named = isinstance(source, str) and source not in _ATTRIBUTES
            key = array.shape, array.dtype, hash(array.tobytes()), named and source
            if key not in self._copies:
                mask = self._masks.get(_entries_of(array)) if self._masks else None
                if mask and mask.age > user.age and may_be_mask(source, user):
                    made = copy.copy(mask)
                else:
                    made = vertex_of(BY_HAND.constant(array))
                self._copies[key], made.label, made.age = made, source if named else None, user.age
            self._arrays[id(operand)] = self._copies[key]
        vertex = self._arrays[id(operand)]
        # It is placed just before its first use.
        vertex.age = max(vertex.age, user.age + 0.5)  # type: ignore[assignment]
        return vertex

    def _heads(self, vertices: list[Vertex], detail: str) -> list[Vertex]:
        """The vertices that get a step."""
        uses = Counter(itertools.chain.from_iterable(self._inputs.values()))
        sizes: dict[Vertex, int] = {}
        heads = []
        for vertex, found in self._inputs.items():
            if found and uses[found[0]] == 1 and _is_partial(found[0], vertex):
                self._partial.add(found[0])
        for vertex in vertices:
            size = 1 + sum(sizes.get(source, 0) for source in self._inputs[vertex])
            if not as_written(vertex).inputs:
                stands = vertex.active or bool(shape_of(vertex.value))
            else:
                stands = detail == "ops" or uses[vertex] > 1 or size >= LONGEST
            if stands or vertex in self._roots or self._given(vertex):
                heads.append(vertex)
            else:
                sizes[vertex] = size
        return heads

    def _given(self, vertex: Vertex) -> str | None:
        return None if vertex in self._partial else name_of(vertex)

    def _kind(self, vertex: Vertex) -> str:
        if vertex in self._roots:
            return "output"
        if as_written(vertex).inputs:
            return "result"
        return "variable" if vertex.active else "data"

    def _fold(self, heads: list[Vertex], most: int) -> None:
        """Keep the first and the last steps, each with the leaves it reads, as far as they fit."""
        standing = set(heads)
        results = [vertex for vertex in heads if self._inputs[vertex]]
        kept = set(self._roots)
        for end, room in ((reversed(results), most // 2), (iter(results), most - 1)):
            for vertex in end:
                sources = self._expand(vertex, standing)[1]
                leaves = [each for each in sources if not self._inputs[each] and each not in kept]
                if len(kept) + len(leaves) + (vertex not in kept) > room:
                    break
                kept.update([vertex, *leaves])
        middle = [vertex for vertex in heads if vertex not in kept]
        if not middle:
            return
        last = next((each for each in reversed(middle) if self._inputs[each]), None)
        if last is None:  # only leaves are left out, so the fold goes before every result
            last = middle[0]
        self.step_of = dict.fromkeys(middle, Step(last, "folded"))
        self.folded = f"{len(middle):,} of {len(heads):,} steps are folded into one."

    def _expand(
        self, head: Vertex, standing: Container[Vertex]
    ) -> tuple[list[Vertex], list[Vertex]]:
        """The unnamed vertices in a formula, and the standing ones it mentions, left to right."""
        inner, mentioned = [], []
        waiting = self._inputs[head][::-1]
        while waiting:
            vertex = waiting.pop()
            if vertex in standing:
                mentioned.append(vertex)
            else:
                inner.append(vertex)
                waiting += self._inputs[vertex][::-1]
        return sorted(set(inner), key=lambda each: -each.age), list(dict.fromkeys(mentioned))

    def _connect(self) -> dict[Vertex, Step]:
        """Fill in sources, users and inner vertices. Gives the step that shows each vertex."""
        owners = dict(self.step_of)
        for step in sorted(self.steps, key=lambda step: step.kind == "folded"):
            if step.kind == "folded":
                held = [
                    vertex for vertex in self._inputs if owners.setdefault(vertex, step) is step
                ]
                step.inner = sorted(set(held) - {step.vertex}, key=lambda each: -each.age)
                mentioned = [source for vertex in held for source in self._inputs[vertex]]
            else:
                step.inner, mentioned = self._expand(step.vertex, self.step_of)
                owners.update(dict.fromkeys(step.inner, step))
                self.names.update(dict.fromkeys(mentioned, ""))
            sources = dict.fromkeys(map(self.step_of.get, mentioned))
            step.sources = [source for source in sources if source and source is not step]
            broadcasts = map(outer_broadcast, [*step.inner, step.vertex])
            step.outer_broadcast = next(filter(None, broadcasts), None)
        for step in self.steps:
            for source in step.sources:
                source.users.append(step)
        return owners

    def _name(self, heads: list[Vertex]) -> None:
        """Names used once come first and stay as they are. The rest are numbered."""
        given = {vertex: self._given(vertex) for vertex in heads}
        counts = Counter(given.values())
        computed = {name for vertex, name in given.items() if name and vertex.active}
        numbers: Counter[str] = Counter()
        wanted = []
        for vertex, name in given.items():
            step = self.step_of[vertex]
            stem = f"{name}_" if name else INVENTED[step.kind]
            # The plain array that a loop starts from is `h_0`, and the first result `h_1`.
            starts = name in computed and stem not in numbers and vertex in self._copies.values()
            numbers[stem] += not starts
            if vertex is step.vertex or vertex in self.names:
                alone = counts[name] == 1 if name else step.kind == "output"
                text = (name or stem) if alone else f"{stem}{numbers[stem]}"
                wanted.append((not name, not alone, len(text), text, vertex))
        wanted.sort(key=lambda entry: entry[:3])  # the shorter first, so `dx` gives way to `x`
        taken: set[str] = set()
        for *_, text, vertex in wanted:
            self.names[vertex] = claim(text, taken, vertex.active)
        for step in self.steps:
            step.name, step.invented = self.names[step.vertex], not given[step.vertex]
        taken = {"np", "mg", "__debug__", *keyword.kwlist}
        for step in sorted(self.steps, key=lambda step: _identifier(step.name) != step.name):
            step.identifier = claim(_identifier(step.name), taken, step.vertex.active)

    def _mark_origins(
        self, seed: Operand, vertices: list[Vertex], owners: dict[Vertex, Step]
    ) -> None:
        """Say where each NaN or inf on show began, in the words of the warning."""
        root = self.result.vertex
        faulty = {step for step in self.steps if not is_finite(step.value)}
        # A value that the result does not select still shows its NaN, so it has a search too.
        first = [s.vertex for s in self.steps if s in faulty and faulty.isdisjoint(s.sources)]
        searches = {vertex: np.ones_like(vertex.value)[()] for vertex in first[:MOST_ORIGINS]}
        grads = (step.grad for step in self.steps if not step.vertex.bypassed)
        if not is_finite(root.value):
            searches[root] = np.ones_like(root.value)[()]
        elif not all(grad is None or is_finite(grad) for grad in grads):
            searches[root] = seed
        for blamed, sentence in filter(None, (quietly(origin, *each) for each in searches.items())):
            # A vertex inside np.mean or a stable form belongs to the next one that the user wrote.
            later = (each for each in vertices if each.inputs and each.age <= blamed.age)
            step = owners.get(blamed) or owners[next(later)]
            if not any(source.kind == "data" and source.origin for source in step.sources):
                step.origin = step.origin or sentence.replace("The ", "the ", 1)


def roots_of(node: Nodes) -> list[Vertex]:
    """The vertex of a node, or those of a list of nodes."""
    nodes = node if isinstance(node, list | tuple) and node else [node]
    for each in nodes:
        if not isinstance(each, Node):
            raise UnsupportedError(
                f"Expected a node, not {type(each).__name__}. Build one from mg.variable, "
                "or get a function's with mg.trace(f, *args)."
            )
    return [vertex_of(each) for each in nodes]  # type: ignore[arg-type]


def operands_of(vertex: Vertex) -> list[Vertex | Operand]:
    """A vertex's operands as written: a vertex for each node, and the plain ones as they are."""
    step = as_written(vertex)
    return [source or plain for source, plain in zip(step.inputs, step.operands, strict=True)]


def is_range(value: Array) -> bool:
    """Whether this is `np.arange(n)`, which a formula spells out."""
    integers = isinstance(value, np.ndarray) and value.dtype.kind == "i" and value.size > 1
    return integers and np.array_equal(value, np.arange(np.size(value)))


def _masks(vertices: list[Vertex]) -> Iterator[tuple[object, Vertex]]:
    """Away from a tie, `Z > 0` is a plain array, which only a note on `Z` connects with `Z`."""
    for vertex in (each for each in vertices if each.notes and np.size(each.value) > 1):
        tests = (note[:2] for note in vertex.notes.comparisons or () if not note.steps)
        for side, other in sorted({test for test in tests if all(map(is_number, test))}):
            for compare in (np.greater_equal, np.less) if side > 0 else (np.greater, np.less_equal):
                op, operands = FUNCTIONS[compare], (concrete(vertex.value), other)
                mask = Vertex(op, (vertex, None), operands, NO_PARAMS, compare(*operands), BY_HAND)
                mask.age = vertex.age
                yield _entries_of(mask.value), mask


def _entries_of(array: Array) -> object:
    """A key for an array that is the same for a mask in any dtype."""
    return array.shape, array.astype(float).tobytes()


def _is_partial(vertex: Vertex, user: Vertex) -> bool:
    """Whether this is a running total inside `z = sum(terms)`, which only seems to be `z`."""
    site = vertex.site
    if site is None or user.site is None or site.offset != user.site.offset or vertex.label:
        return False
    return site.code is user.site.code and title_of(vertex) in ("add", "mul") and site.is_call


def _entries(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, dict | list | tuple):
            yield from _entries(value.values() if isinstance(value, dict) else value)
        else:
            yield value


def outer_broadcast(vertex: Vertex) -> str | None:
    """The shapes, if an elementwise step outgrows all its operands, as a row minus a column."""
    step = as_written(vertex)
    if type(vertex.value) is float:
        return None
    if (call := call_of(vertex)) is None:
        values = step.operands if step.op.elementwise else ()
    else:
        function = call.function
        elementwise = isinstance(function, np.ufunc) and function.signature is None
        values = tuple(getattr(each, "value", each) for each in call.args if elementwise)
    size = getattr(vertex.value, "size", 1)
    if len(values) < 2 or any(getattr(value, "size", 1) >= size for value in values):
        return None
    shapes = [str(np.shape(value)) for value in values if np.shape(value)]
    return f"{' with '.join(shapes)} gives {vertex.value.shape}" if len(shapes) > 1 else None


def claim(name: str, taken: set[str], has_gradient: bool) -> str:
    """The first of `name`, `name_1`, `name_2`... that is free, along with its `d` name."""
    for text in itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1))):
        claimed = {text, f"d{text}"} if has_gradient else {text}
        if taken.isdisjoint(claimed):
            taken |= claimed
            break
    return text


def _identifier(name: str) -> str:
    name = unicodedata.normalize("NFKC", name)  # as Python reads it
    if name.isidentifier():
        return name
    words = "".join(letter if f"_{letter}".isidentifier() else " " for letter in name).split()
    text = "_".join(words).strip("_")
    return text if text.isidentifier() else f"v{text}"
