"""The function under test at one point: its arguments, its graph, and the gradients claimed."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arraylike.labelled import is_labelled, with_labels
from ..arraylike.operands import floating, refuse_chunks
from ..graph.arrays import Array, Operand, shape_of
from ..graph.errors import InputError, UnsupportedError
from ..graph.node import Handle, concrete, node_at
from ..graph.vertex import Vertex
from ..ops.indexing import getitem
from ..origins.notes import name_of
from ..origins.sites import here
from ..show.outline import Outline, Step
from ..transforms import trees
from ..transforms.function import Argnums, Function, checked_argnums, positions, require_function
from ..transforms.run import on_new_level
from ..transforms.tracing import build, is_data_table, parameters
from ..transforms.trees import Tree
from .finite_differences import ScalarFunction, restricted
from .replay import Replay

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


class AlsoClaimed(Exception):
    """A gradient was given for an argument outside `argnums`. `args` has the wider `argnums`."""


def as_leaf(values: Operand, leaf: Operand, dtype: type | None = None) -> Operand:
    """A copy of `values` with the type and labels of `leaf`, and by default its dtype."""
    array = np.array(values, dtype or np.asarray(leaf).dtype)
    if is_labelled(leaf):
        return with_labels(array, tuple(leaf.axes))
    if type(leaf) in (bool, int, float):
        return array.item()
    return array[()] if np.isscalar(leaf) else array


def as_floats(leaf: Operand) -> Operand:
    """A copy of a differentiated leaf, as floats. A table keeps its labels, which f may use."""
    values = _numbers(leaf, "gradcheck")
    return as_leaf(values, leaf, values.dtype) if is_labelled(leaf) else values[()]


def copied(tree: Tree) -> Tree:
    """The same, with arrays of its own for the user's code to write in."""
    return trees.transform(lambda x: copy.copy(x) if hasattr(x, "__array__") else x, tree)


def _numbers(value: Operand, user: str) -> Array:
    return np.array(concrete(floating(np.asarray(value) if is_labelled(value) else value, user)))


def _widened(leaf: Operand) -> Operand:
    narrow = getattr(getattr(leaf, "dtype", None), "kind", "") == "f" and leaf.dtype.itemsize < 8
    return leaf.astype(np.float64) if narrow else leaf


def _data(argument: Tree) -> Tree:
    as_array = isinstance(argument, Handle) or is_data_table(argument)
    return np.asarray(concrete(argument)) if as_array else argument


class Problem:
    """`f` at `args`. `point` joins the differentiated arguments into one float64 vector.

    `graph` is None unless microgrid can follow `f`, and gets the plain call's value by doing so.
    """

    def __init__(self, f: Function, args: Sequence[Tree], argnums: Argnums) -> None:
        refuse_chunks(args, "gradcheck")
        require_function(f)
        self.f, self.argnums = f, checked_argnums(argnums)
        self.chosen = positions(self.argnums, len(args))
        self.args = [
            trees.transform(as_floats, each, trees.is_table) if at in self.chosen else _data(each)
            for at, each in enumerate(args)
        ]
        self.wide = trees.transform(_widened, self.args)
        self.names = names = parameters(f, args)
        self.other_keys = {f"d{x}": at for at, x in enumerate(names) if at not in self.chosen}
        found = [each for at in self.chosen for each in trees.leaves(self.args[at], (names[at],))]
        self.paths, self.leaves = [path for path, _ in found], [leaf for _, leaf in found]
        if not sum(leaf.size for leaf in self.leaves):
            raise InputError(f"The arguments at argnums hold no numbers to check ({here()}).")
        ends = np.cumsum([leaf.size for leaf in self.leaves])
        self.parts = [slice(e - leaf.size, e) for e, leaf in zip(ends, self.leaves, strict=True)]
        self.point = np.concatenate([np.ravel(leaf) for leaf in self.leaves], dtype=np.float64)
        self.graph: Replay | None = None
        self.variables: Sequence[Vertex | None] = [None] * len(self.leaves)
        self.obstacle: Exception | None = None  # what following f raised
        self.diverges = False  # whether following f gave another value than calling it

    def follow(self) -> Problem:
        """Build the graph with the data as named nodes, or else with the data left plain."""

        @functools.wraps(self.f, updated=())  # for the names of its parameters
        def on_plain_data(*given: Tree) -> Operand:
            fresh = self.arguments(self.point)
            return self.f(*(given[at] if at in self.chosen else x for at, x in enumerate(fresh)))

        for f in (self.f, on_plain_data):
            try:
                result, variables = build(f, self.arguments(self.point), self.argnums)
            except Exception as error:  # if the fault is f's own, it will recur on plain arrays
                self.obstacle = error
                continue
            graph = Replay(result._vertex)
            self.diverges = self._diverges(f, graph)
            if not self.diverges:
                self.graph, self.variables = graph, variables
                break
        return self

    def _diverges(self, f: Function, graph: Replay) -> bool:
        """Whether the plain call gives another value, as `type(x) is np.ndarray` can make it.

        Two branches may cross at the point, so they are compared at a second point too.
        """
        # Where f needs nodes, or raises off the point, there is no plain value to compare with.
        with contextlib.suppress(Exception):
            if not graph.could_give(self.result(self.point)):
                return True
            root = build(f, self.arguments(self.nearby), self.argnums)[0]._vertex
            return not Replay(root).could_give(self.result(self.nearby))
        return False

    @functools.cached_property
    def nearby(self) -> Array:
        """A point a little way off, with no exact zeros or ties."""
        moves = np.random.default_rng(0).uniform(-NEARBY, NEARBY, self.point.size)
        return self.point + moves * np.where(self.point == 0, 1, self.point)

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
        chosen = {at: trees.refill(self.args[at], moved) for at in self.chosen}
        args = enumerate(self.wide if wide else self.args)
        return [chosen[at] if at in chosen else copied(each) for at, each in args]

    def result(self, point: Array) -> float:
        """`f` at `point`, by stable forms if it can be followed. It runs anew, branches and all."""
        args = self.arguments(point)
        if self.graph is None:
            value = self.f(*args)
        else:
            value = on_new_level(lambda run: run.root(self.f(*run.args)).value, args, self.argnums)
        if type(value) is float:
            return value
        if isinstance(value, tuple | dict) or np.size(value) != 1:
            kind = type(value).__name__
            what = f"a {kind}" if isinstance(value, tuple | dict) else f"shape {np.shape(value)}"
            raise InputError(
                f"gradcheck needs a function with a scalar result, and this one returns {what} "
                f"({here()}). Return the cost alone, or take np.sum or np.mean."
            )
        return float(_numbers(value, "The function's result").item())

    def function_of(self, claim: Claim) -> ScalarFunction:
        """The result as a function of the entries that a claim is the gradient by."""
        if self.graph and claim.vertex and not claim.part:
            return self.graph.function_of(claim.vertex)
        return restricted(self.result, self.point, claim.part)

    def claims(self, gradient: Tree) -> list[Claim]:
        """Sort what a gradient function returned into one claim for each thing that it names."""
        nesting = tuple(self.args[at] for at in self.chosen)
        bare = len(nesting) == 1 and not isinstance(gradient, tuple | list)
        nesting = nesting[0] if bare or isinstance(self.argnums, int) else nesting
        if isinstance(gradient, dict) and not (
            isinstance(nesting, dict) and gradient and gradient.keys() <= nesting.keys()
        ):
            return self._keyed(dict(gradient))
        names = [aliases[0] for aliases in self._keys]
        return list(map(self._input, range(len(names)), names, _matched(nesting, gradient, names)))

    @functools.cached_property
    def _keys(self) -> list[list[str]]:
        """The keys by which each input's gradient may go, the preferred one first."""
        titles = Counter(map(trees.title, self.paths))
        keys = []
        for vertex, path in zip(self.variables, self.paths, strict=True):
            names = [vertex and name_of(vertex), trees.title(path)]
            if titles[trees.title(path)] > 1:
                names = [path[0] + "".join(f"[{key!r}]" for key in path[1:])]
            keys.append([f"d{name}" for name in dict.fromkeys(names) if name])
        return keys

    def _input(self, index: int, name: str, value: Operand) -> Claim:
        at = self.point[self.parts[index]].reshape(self.leaves[index].shape)
        return self._claim(Claim(name, value, at, self.variables[index], self.parts[index]))

    def _claim(self, claim: Claim) -> Claim:
        """The claim with its value as an array, and with its reference."""
        if claim.value is None:
            raise UnsupportedError(
                f"grad returned None for {claim.name} ({here()}). Is a return missing?"
            )
        claim.value = _numbers(claim.value, f"The gradient {claim.name}")
        if claim.value.size == claim.at.size == 1:  # keepdims leaves a number as (1, 1)
            claim.value = claim.value.reshape(claim.at.shape)
        if self.graph and self.graph.gradients and claim.vertex:
            claim.reference = np.asarray(
                self.graph.gradients.get(claim.vertex, np.zeros_like(claim.at))
            )
        return claim

    def _keyed(self, given: dict[str, Tree]) -> list[Claim]:
        """The claims in a dict with keys such as `dw` and `dZ`."""
        for at in self.chosen:  # "dparams" may stand for all the leaves of params
            key = f"d{self.names[at]}"
            if key in given and isinstance(self.args[at], dict | list | tuple):
                pairs = zip(self._keys, self.paths, strict=True)
                own = [names[0] for names, path in pairs if path[0] == self.names[at]]
                given.update(zip(own, _matched(self.args[at], given.pop(key), own), strict=True))
        inner = {
            f"d{step.name}": step.vertex
            for step in self.steps
            if step.kind in ("result", "output") and step.vertex.active and not step.invented
        }
        indices = {name: index for index, names in enumerate(self._keys) for name in names}
        known = ", ".join(dict.fromkeys([*(names[0] for names in self._keys), *reversed(inner)]))
        advice = f"({here()}). The known names are {known}."
        claims = []
        for key, value in given.items():
            if key in indices:
                claims.append(self._input(indices[key], key, value))
            elif key in inner:
                vertex = inner[key]
                claims.append(self._claim(Claim(key, value, np.array(vertex.value, float), vertex)))
            elif key in self.other_keys:
                raise AlsoClaimed(*self.chosen, self.other_keys[key])
            elif not self.diverges:  # if it does, the report says that intermediates are left out
                if self.graph is None:
                    advice += (
                        f" Intermediates are unknown, as f cannot be followed: {self.obstacle}"
                    )
                raise InputError(
                    f"grad returned {key!r}, which names nothing that is differentiated {advice}"
                )
        missing = [
            names[0]
            for names, vertex in zip(self._keys, self.variables, strict=True)
            if given.keys().isdisjoint(names) and not self._is_unpacked(vertex, claims)
        ]
        if missing:
            raise InputError(f"grad returned no {', '.join(missing)} {advice}")
        return claims

    def _is_unpacked(self, variable: Vertex | None, claims: list[Claim]) -> bool:
        """Whether `f` takes this input apart, as in `w, b = params`, and each part is claimed."""
        claimed = {claim.vertex for claim in claims}
        vertices = self.graph.vertices if self.graph else []
        users = [each for each in vertices if variable in each.inputs]
        return bool(users) and all(each.op is getitem and each in claimed for each in users)


def _matched(nesting: Tree, gradient: Tree, names: list[str]) -> list[Operand]:
    """The branch of `gradient` for each leaf of `nesting`."""
    if not isinstance(nesting, dict | list | tuple):
        return [] if nesting is None else [gradient]
    keys = list(nesting) if isinstance(nesting, dict) else list(range(len(nesting)))
    if isinstance(nesting, dict):
        fits = isinstance(gradient, dict) and gradient.keys() == nesting.keys()
    else:
        ordered = isinstance(gradient, list | tuple) or bool(shape_of(gradient))
        fits = ordered and len(gradient) == len(nesting)
    if not fits:
        raise InputError(
            f"grad must return one gradient for each of {', '.join(names)}, nested as the "
            f"arguments are or in a dict with those keys ({here()})."
        )
    return [leaf for key in keys for leaf in _matched(nesting[key], gradient[key], names)]
