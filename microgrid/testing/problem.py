"""The function under test at one point: its arguments, its graph, and the gradients claimed."""

from __future__ import annotations

import contextlib
import functools
import traceback
from dataclasses import dataclass
from string import digits
from typing import Any, Literal

import numpy as np

from ..arrays.node import Node
from ..arrays.values import concrete
from ..errors import InputError
from ..graph.operation import Array, Operand
from ..graph.tape import Vertex, node_at, vertex_of
from ..notes import name_of
from ..ops.indexing import getitem
from ..show.outline import Outline, Step
from ..sites import here, resolved
from ..transforms import trees
from ..transforms.gradients import grad, on_new_level, positions
from ..transforms.tracing import build
from ..transforms.trees import Path, Tree
from .arguments import Keys, as_floats, as_leaf, as_numbers, copied, differentiable
from .closures import for_nodes
from .conventions import Subject
from .finite_differences import ScalarFunction, restricted
from .replay import Replay
from .rounding import DOUBLE, MATERIAL, PRECISE, ULPS

__tracebackhide__ = True  # pytest then shows the user's frames alone
Mode = Literal["named data", "plain data", "copy"]  # of running f on nodes
LOST_DIGITS = 1e-12  # a plain cost that is this far off is too coarse to take differences of
LOSSY = 0.1  # how far off a plain cost may be, where a sigmoid is about to round to 1
NEARBY = 1e-3  # a relative move that is far beyond rounding, and changes a smooth gradient little


@dataclass(eq=False)
class Claim:
    """One gradient to check: of an input, which has a `part` of the point, or an intermediate."""

    name: str
    value: Array
    at: Array  # the value that it is the gradient by
    vertex: Vertex | None
    part: slice | None = None
    reference: Array = None  # microgrid's own gradient, if it has one
    returned: Tree = None  # the very object that `value` was read from. None if it is missing
    divisor: int = 1  # m if that was averaged over the examples, and so `value` is m times it


def _widened(leaf: Operand) -> Operand:
    narrow = getattr(getattr(leaf, "dtype", None), "kind", "") == "f" and leaf.dtype.itemsize < 8
    return leaf.astype(np.float64) if narrow else leaf


class Problem:
    """`f` at `args`. `point` joins the differentiated arguments into one float64 vector.

    `graph` is None unless microgrid can follow `f`, and gets the plain call's value by doing so.
    """

    def __init__(self, subject: Subject) -> None:
        self.subject, self.f, self.argnums = subject, subject.cost, subject.argnums
        self.grad = subject.grad or grad(self.f, self.argnums)
        self.names, self.chosen = subject.names, positions(subject.argnums, len(subject.args))
        self.args = [
            trees.transform(as_floats, differentiable(x), None, True) if at in self.chosen else x
            for at, x in enumerate(subject.args)
        ]
        self.wide = trees.transform(_widened, self.args, objects=True)
        self.keys = Keys({self.names[at]: self.args[at] for at in self.chosen}, subject.exempt)
        self.paths, self.leaves = list(self.keys.leaves), list(self.keys.leaves.values())
        if not sum(leaf.size for leaf in self.leaves):
            raise InputError(f"The arguments at argnums hold no numbers to check ({here()}).")
        ends = np.cumsum([leaf.size for leaf in self.leaves])
        self.parts = [slice(e - leaf.size, e) for e, leaf in zip(ends, self.leaves, strict=True)]
        self.point = np.concatenate([np.ravel(leaf) for leaf in self.leaves], dtype=np.float64)
        self.graph: Replay | None = None
        self.variables: list[Any] = [None] * len(self.leaves)
        self.obstacle: Exception | None = None  # what following f raised
        self.diverges = False  # whether following f gave another value than calling it
        self.on_nodes = False  # whether differences are taken of microgrid's values
        self.rebuild: Mode | None = None  # or of a graph built anew for each, if f refuses nodes
        self.unknown: list[str] = []  # the keys of gradients that name nothing
        self.claimed: set[Path] = set()  # the leaves that a gradient is given or owed for
        self.given: set[Path] = set()  # those of them whose gradient is not missing

    def follow(self) -> Problem:
        """Build the graph with the data as named nodes, or else with the data left plain.

        For a hand-written gradient, the graph is only evidence. So it is enough that `f` gets as
        far as its cost on nodes, or that a copy of it does with `microgrid.numpy` for `np`.
        """
        modes: list[Mode] = ["named data", "plain data", "copy"]
        for mode in modes if self.subject.grad else modes[:2]:
            try:
                graph, variables, whole = self._build(self.point, mode)
            except Exception as error:  # if the fault is f's own, it will recur on plain arrays
                self.obstacle = error if mode == "plain data" else self.obstacle or error
                continue
            self.diverges, exact, lossy = False, False, False
            # Where f needs nodes, or raises off the point, there is no plain value to compare with.
            with contextlib.suppress(Exception):
                plain = self.result(self.point)
                gap = abs(plain - np.sum(graph.root.value))
                exact = graph.epsilon == DOUBLE and gap <= ULPS * DOUBLE * abs(plain)
                lossy = graph.epsilon == DOUBLE and gap > LOST_DIGITS * abs(plain)
                # A test of `type(x)` can take another branch, and two may cross at the point.
                self.diverges = not (
                    graph.could_give(plain)
                    and self._build(self.nearby, mode)[0].could_give(self.result(self.nearby))
                )
            if not self.diverges:
                self.graph, self.variables = graph, variables
                self.on_nodes = whole and not exact
                self.rebuild = mode if lossy and not whole else None
                try:
                    self.result(self.point)
                except Exception:  # it needs the data as nodes too, as for `X.dot(W)`
                    self.on_nodes = False
                break
        return self

    def _build(self, point: Array, mode: Mode) -> tuple[Replay, list[Vertex], bool]:
        """The graph, its variables, and whether `f` itself ran to its end."""
        salvaged: list[Operand] = []

        @functools.wraps(self.f, updated=())  # for the names of its parameters
        def f(*given: Tree) -> Operand:
            fresh = enumerate(self.arguments(point) if mode == "plain data" else given)
            try:
                function = for_nodes(self.f) if mode == "copy" else self.f
                return function(*(given[at] if at in self.chosen else x for at, x in fresh))
            except Exception as error:
                # `float(cost)` refuses a node, and so may a backward pass that follows the cost.
                salvaged.extend(_nodes_worth(self._call(point), error) if self.subject.grad else ())
                if not salvaged:
                    raise
                return salvaged[-1]

        result, variables = build(f, self.arguments(point), self.argnums)
        return Replay(vertex_of(result)), variables, not (salvaged or mode == "copy")

    @functools.cached_property
    def nearby(self) -> Array:
        """A point a little way off, with no exact zeros or ties."""
        moves = np.random.default_rng(0).uniform(-NEARBY, NEARBY, self.point.size)
        return self.point + moves * np.where(self.point == 0, 1, self.point)

    @functools.cached_property
    def moved(self) -> Problem:
        """The same problem at the point `nearby`."""
        return Problem(self.subject.at(self.arguments(self.nearby))).follow()

    @functools.cached_property
    def steps(self) -> list[Step]:
        """The steps of `f` by the user's names, oldest first."""
        return Outline(node_at(self.graph.root), most=None).steps if self.graph else []

    def arguments(self, point: Array, wide: bool = True) -> list[Tree]:
        """Fresh copies of the arguments, moved to `point`, in float64 or in their own dtypes."""
        moved = (
            as_leaf(point[part].reshape(leaf.shape), leaf, np.float64 if wide else None)
            for part, leaf in zip(self.parts, self.leaves, strict=True)
        )
        chosen = {at: trees.refill(copied(self.args[at]), moved, True) for at in self.chosen}
        args = enumerate(self.wide if wide else self.args)
        return [chosen[at] if at in chosen else copied(each) for at, each in args]

    def result(self, point: Array) -> float:
        """`f` at `point`, by stable forms if it needs them. It runs anew, branches and all."""
        if self.rebuild:
            return float(np.sum(self._build(point, self.rebuild)[0].root.value))
        return self._call(point)

    def _call(self, point: Array) -> float:
        args = self.arguments(point)
        if not self.on_nodes:
            value = self.f(*args)
        else:
            value = on_new_level(lambda run: run.root(self.f(*run.args)).value, args, self.argnums)
        if type(value) is float:
            return value
        is_container = isinstance(value, tuple | dict | None)
        if is_container or np.size(value) != 1:
            what = f"a {type(value).__name__}" if is_container else f"shape {np.shape(value)}"
            raise InputError(
                f"gradcheck needs a function with a scalar result, and this one returns {what} "
                f"({here()}). Take np.sum or np.mean, or for a layer pass backward=."
            )
        return float(as_numbers(value, "The function's result").item())

    def function_of(self, claim: Claim) -> ScalarFunction:
        """The result as a function of the entries that a claim is the gradient by."""
        if self.graph and claim.vertex and not claim.part:
            return self.graph.function_of(claim.vertex)
        return restricted(self.result, self.point, claim.part)

    def ignores_arguments(self) -> bool:
        """Whether `f` makes no use of what is differentiated, as if it read a model of its own."""
        if not self.graph or self.graph.root.active or self.graph.stops:
            return False
        with contextlib.suppress(Exception):  # a step function is constant too, but not far off
            far = (self.point, *(k * (abs(self.nearby) + 1) for k in (-1e3, -1, 1, 1e3)))
            return len(set(map(self.result, far))) == 1
        return False

    @functools.cached_property
    def named(self) -> dict[str, list[Vertex]]:
        """The differentiated values that went by each name, oldest first."""
        found: dict[str, list[Vertex]] = {}
        for step in self.steps:
            if step.vertex.active and not step.invented:
                site = resolved(step.vertex.site)
                for name in {step.name, name_of(step.vertex), site and site.name} - {None}:
                    found.setdefault(str(name), []).append(step.vertex)
        return found

    def called(self, name: str) -> list[Vertex]:
        """The values that a name may stand for. `A2` may be any `A` of a loop."""
        return self.named.get(name) or self.named.get(name.rstrip(digits), [])

    def claims_at(self, point: Array, wide: bool) -> list[Claim]:
        """The claims in what `grad` returns at `point`."""
        return self.claims(self.grad(*self.arguments(point, wide)))

    def claims(self, gradient: Tree) -> list[Claim]:
        """One claim for each gradient that was returned, and one of zero for each that is owed."""
        keys, indices = self.keys, {path: at for at, path in enumerate(self.paths)}
        for path, vertex in zip(self.paths, self.variables, strict=True):
            if vertex and (name := name_of(vertex)):  # as after `w, b = params`
                keys.paths.setdefault(name, path)
        bare = len(self.chosen) == 1 and not isinstance(gradient, tuple | list)
        start = (self.names[self.chosen[0]],) if bare or isinstance(self.argnums, int) else ()
        entries = list(keys.entries(gradient, start))
        inner = self._intermediates({name: value for name, path, value in entries if not path})
        given = {path: (name, value) for name, path, value in entries if path}
        for path in keys.owed(list(given)):
            if path not in given and not self._is_unpacked(self.variables[indices[path]], inner):
                given[path] = f"d{keys.names[path]}", None
        self.claimed, self.given = set(given), {x for x in given if given[x][1] is not None}
        inputs = [
            self.claim(name, value, self.variables[indices[path]], indices[path])
            for path, (name, value) in given.items()
        ]
        return inputs + inner

    def claim(self, name: str, value: Tree, vertex: Any, index: int | None = None) -> Claim:
        """The claim that `value` is the gradient of a vertex, which may be the leaf at `index`."""
        part = None if index is None else self.parts[index]
        if index is None:
            at = np.array(vertex.value, float)
        else:
            at = self.point[part].reshape(self.leaves[index].shape)
        numbers = np.zeros_like(at) if value is None else as_numbers(value, f"The gradient {name}")
        if numbers.size == at.size == 1:  # keepdims leaves a number as (1, 1)
            numbers = numbers.reshape(at.shape)
        m = 1 if index is None else self.subject.divisor(self.paths[index])
        claim = Claim(name, numbers * m, at, vertex, part, returned=value, divisor=m)
        if self.graph and self.graph.gradients and vertex:
            claim.reference = np.asarray(self.graph.gradients.get(vertex, np.zeros_like(at)))
        return claim

    def _intermediates(self, given: dict[str, Tree]) -> list[Claim]:
        """The claims under keys such as `dZ`. Those that name nothing are left in `unknown`."""
        readings = []
        # One edition of the course stores the gradient of a layer's input under the layer's number.
        for shift in 0, 1:
            options = (
                [self.claim(key, value, vertex) for vertex in self._meanings(key, shift)]
                for key, value in given.items()
                if not isinstance(value, dict | list | tuple) or trees.is_table(value)
            )
            readings.append([min(each, key=_misfit) for each in options if each])
        angles = [np.array([_misfit(claim)[0] for claim in each]) for each in readings]
        fits = [(np.sum(each == 0), np.sum(each < np.inf)) for each in angles]
        claims = readings[fits.index(max(fits))]
        self.unknown = [key for key in given if all(each.name != key for each in claims)]
        return claims

    def _meanings(self, key: str, shift: int) -> list[Vertex]:
        """The values that a key may be the gradient of. `dA1` is for `A1`, or the first `A`."""
        name = key[1:] if key.startswith("d") else ""
        if name in self.named or name == name.rstrip(digits):
            return self.named.get(name, [])
        number, every = int(name[len(name.rstrip(digits)) :]) - shift, self.called(name)
        # A loop may assign the name on several lines, so each line has a count of its own too.
        runs = [
            [x for x in every if x.site == site] for site in dict.fromkeys(x.site for x in every)
        ]
        return [run[number - 1] for run in (every, *runs) if 0 < number <= len(run)]

    def _is_unpacked(self, variable: Vertex | None, claims: list[Claim]) -> bool:
        """Whether `f` takes this input apart, as in `w, b = params`, and each part is claimed."""
        claimed = {claim.vertex for claim in claims}
        users = self.graph.users.get(variable, []) if self.graph else []
        return bool(users) and all(each.op is getitem and each in claimed for each in users)


def _misfit(claim: Claim) -> tuple[float, float]:
    """How far a claim is from its reference: in direction, and then from a whole multiple of it."""
    if claim.reference is None or claim.value.shape != claim.at.shape:
        return np.inf, np.inf
    ours, theirs = claim.reference.ravel(), claim.value.ravel()
    ratio = theirs @ ours / (ours @ ours)
    angle = np.nan_to_num(np.linalg.norm(theirs - ratio * ours) / np.linalg.norm(theirs), nan=1)
    return float(angle if angle > MATERIAL else 0), float(abs(ratio - np.round(ratio)))


def _nodes_worth(value: float, error: Exception) -> list[Operand]:
    """The nodes with about this value that the code held when it raised, oldest first."""
    held = (
        x for frame, _ in traceback.walk_tb(error.__traceback__) for x in frame.f_locals.values()
    )
    nodes = [x for x in held if isinstance(x, Node) and x.size == 1 and vertex_of(x).active]
    near = [x for x in nodes if abs(np.sum(concrete(x)) - value) <= PRECISE * abs(value)]
    if not near and nodes:  # the plain call may have lost digits, in the log of a saturated sigmoid
        nearest = min(nodes, key=lambda x: abs(np.sum(concrete(x)) - value))
        near = [nearest] if abs(np.sum(concrete(nearest)) - value) <= LOSSY * abs(value) else []
    return sorted(near, key=lambda each: -vertex_of(each).age)
