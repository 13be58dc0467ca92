"""The function under test at one point: its arguments, its graph, and the gradients claimed."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arraylike.node import Node
from ..arraylike.operands import floating, refuse_chunks
from ..graph.arrays import shape_of
from ..graph.errors import InputError, UnsupportedError
from ..graph.node import concrete, node_at
from ..graph.vertex import Vertex
from ..ops.indexing import getitem
from ..origins.notes import name_of
from ..origins.sites import here
from ..show.outline import Outline
from ..transforms import trees
from ..transforms.function import Argnums, checked_argnums, positions, require_function
from ..transforms.run import on_new_level
from ..transforms.tracing import build, is_data_table, parameters
from .replay import Replay


@dataclass(eq=False)
class Claim:
    """One gradient to check: of an input, which has a `part` of the point, or an intermediate."""

    name: str
    value: np.ndarray
    at: np.ndarray  # the value that it is the gradient by
    vertex: Vertex | None
    part: slice | None = None


class AlsoClaimed(Exception):
    """A gradient was given for the argument at `args[0]`, which is not among `argnums`."""


def numbers(value: Any, user: str) -> np.ndarray:
    """`value` as an array of floats of its own."""
    return np.array(concrete(floating(value, user)))


def _copied(leaf: Any) -> Any:
    return copy.copy(leaf) if hasattr(leaf, "__array__") and not isinstance(leaf, Node) else leaf


def _widened(leaf: Any) -> Any:
    narrow = getattr(getattr(leaf, "dtype", None), "kind", "") == "f" and leaf.dtype.itemsize < 8
    return leaf.astype(np.float64) if narrow else leaf


def _data(argument: Any) -> Any:
    labelled = type(argument).__name__ in ("Series", "DataFrame", "Node", "Leaf")
    return np.asarray(concrete(argument)) if labelled or is_data_table(argument) else argument


class Subject:
    """`f` at `args`. `point` joins the differentiated arguments into one float64 vector."""

    def __init__(self, f: Callable[..., Any], args: Sequence[Any], argnums: Argnums) -> None:
        refuse_chunks(args, "gradcheck")
        require_function(f)
        self.f, self.argnums = f, checked_argnums(argnums)
        self.chosen = positions(self.argnums, len(args))
        self.args = [
            trees.transform(lambda leaf: numbers(leaf, "gradcheck")[()], each, trees.is_table)
            if position in self.chosen
            else _data(each)
            for position, each in enumerate(args)
        ]
        self.names = parameters(f, args)
        found = [
            each for at in self.chosen for each in trees.leaves(self.args[at], (self.names[at],))
        ]
        self.paths, self.leaves = [path for path, _ in found], [leaf for _, leaf in found]
        if not sum(leaf.size for leaf in self.leaves):
            raise InputError(f"The arguments at argnums hold no numbers to check ({here()}).")
        ends = np.cumsum([leaf.size for leaf in self.leaves])
        self.parts = [slice(e - leaf.size, e) for e, leaf in zip(ends, self.leaves, strict=True)]
        self.point = np.concatenate([np.ravel(leaf) for leaf in self.leaves], dtype=np.float64)
        self.wide = trees.transform(_widened, self.args)
        self.graph: Replay | None = None
        self.obstacle: Exception | None = None  # why microgrid cannot follow f
        self.variables: Sequence[Vertex | None] = [None] * len(self.leaves)
        if any(hasattr(each, "iloc") for each in args):
            try:
                f(*self.arguments(self.point))
            except Exception:  # f needs the labels, as in data["age"]
                for at in set(range(len(args))) - set(self.chosen):
                    self.args[at] = self.wide[at] = args[at]
        self._follow()

    def _follow(self) -> None:
        """Build the graph with the data as named nodes, or else with the data left plain."""
        args = self.arguments(self.point)

        def on_plain_data(*given: Any) -> Any:
            fresh = self.arguments(self.point)
            return self.f(*(given[at] if at in self.chosen else x for at, x in enumerate(fresh)))

        for f in (self.f, on_plain_data):
            try:
                result, self.variables = build(f, args, self.argnums)
            except Exception as error:  # if the fault is f's own, it will recur on plain arrays
                self.obstacle = error
            else:
                self.graph = Replay(result._vertex)
                self.outline = Outline(node_at(result._vertex), most=None)
                return

    def arguments(self, point: np.ndarray, wide: bool = True) -> list[Any]:
        """Fresh copies of the arguments, moved to `point`, in float64 or in their own dtypes."""
        moved = (
            point[part].reshape(leaf.shape).astype(np.float64 if wide else leaf.dtype)[()]
            for part, leaf in zip(self.parts, self.leaves, strict=True)
        )
        args = list(self.wide if wide else self.args)
        for at in self.chosen:
            args[at] = trees.refill(args[at], moved)
        return [
            x if at in self.chosen else trees.transform(_copied, x) for at, x in enumerate(args)
        ]

    def result(self, point: np.ndarray) -> float:
        """`f` at `point`. It runs anew, so that its branches and random draws show."""
        if self.graph is None:
            value = self.f(*self.arguments(point))
        else:
            value = on_new_level(
                lambda run: run.root(self.f(*run.args)).value, self.arguments(point), self.argnums
            )
        if type(value) is float:
            return value
        if isinstance(value, tuple | dict) or np.size(value) != 1:
            kind = type(value).__name__
            what = f"a {kind}" if isinstance(value, tuple | dict) else f"shape {np.shape(value)}"
            raise InputError(
                f"gradcheck needs a function with a scalar result, and this one returns {what} "
                f"({here()}). Return the cost alone, or take np.sum or np.mean."
            )
        return float(numbers(value, "The function's result").item())

    def nearby(self, point: np.ndarray) -> float:
        """As `result`, with NaN where a step has left the domain of, say, `math.log`."""
        try:
            return self.result(point)
        except (ArithmeticError, ValueError):
            return np.nan

    def claims(self, gradient: Any) -> list[Claim]:
        """Sort what a gradient function returned into one claim for each thing that it names."""
        inputs = [self._aliases(index) for index in range(len(self.leaves))]
        nesting = tuple(self.args[at] for at in self.chosen)
        if isinstance(self.argnums, int) or (
            len(nesting) == 1 and not isinstance(gradient, tuple | list)
        ):
            nesting = nesting[0]
        if isinstance(gradient, dict) and not (
            isinstance(nesting, dict) and gradient and gradient.keys() <= nesting.keys()
        ):
            return self._keyed(gradient, inputs)
        values = _matched(nesting, gradient, [names[0] for names in inputs])
        return [self._input(at, inputs[at][0], value) for at, value in enumerate(values)]

    def _aliases(self, index: int) -> list[str]:
        vertex, path = self.variables[index], self.paths[index]
        names = [vertex and name_of(vertex), trees.title(path)]
        if sum(trees.title(other) == names[1] for other in self.paths[:200]) > 1:
            names = [path[0] + "".join(f"[{key!r}]" for key in path[1:])]
        return [f"d{name}" for name in dict.fromkeys(names) if name]

    def _input(self, index: int, name: str, value: Any) -> Claim:
        at = self.point[self.parts[index]].reshape(self.leaves[index].shape)
        return _claim(name, value, at, self.variables[index], self.parts[index])

    def _keyed(self, gradient: dict[Any, Any], inputs: list[list[str]]) -> list[Claim]:
        given = dict(gradient)
        for at in self.chosen:  # "dparams" may stand for all the leaves of params
            key = f"d{self.names[at]}"
            if key in given and isinstance(self.args[at], dict | list | tuple):
                pairs = zip(inputs, self.paths, strict=True)
                own = [names[0] for names, path in pairs if path[0] == self.names[at]]
                given.update(zip(own, _matched(self.args[at], given.pop(key), own), strict=True))
        steps = self.outline.steps if self.graph else []
        inner = {
            f"d{step.name}": step.vertex
            for step in steps
            if step.kind in ("result", "output") and step.vertex.active and not step.invented
        }
        indices = {name: index for index, names in enumerate(inputs) for name in names}
        known = ", ".join(dict.fromkeys([*(names[0] for names in inputs), *reversed(inner)]))
        others = {f"d{name}": at for at, name in enumerate(self.names) if at not in self.chosen}
        claims = []
        for key, value in given.items():
            if key in indices:
                claims.append(self._input(indices[key], key, value))
            elif key in inner:
                claims.append(_claim(key, value, np.array(inner[key].value, float), inner[key]))
            elif key in others:
                raise AlsoClaimed(others[key])
            else:
                advice = f" Intermediates are unknown, as f cannot be followed: {self.obstacle}"
                raise InputError(
                    f"grad returned {key!r}, which names nothing that is differentiated "
                    f"({here()}). The known names are {known}.{advice * (self.graph is None)}"
                )
        missing = [
            names[0]
            for names, vertex in zip(inputs, self.variables, strict=True)
            if given.keys().isdisjoint(names) and not self._is_unpacked(vertex, claims)
        ]
        if missing:
            raise InputError(
                f"grad returned no {', '.join(missing)} ({here()}). The known names are {known}."
            )
        return claims

    def _is_unpacked(self, variable: Vertex | None, claims: list[Claim]) -> bool:
        """Whether `f` takes this input apart, as in `w, b = params`, and each part is claimed."""
        claimed = {claim.vertex for claim in claims}
        users = (
            [each for each in self.graph.vertices if variable in each.inputs] if self.graph else []
        )
        return bool(users) and all(each.op is getitem and each in claimed for each in users)


def _claim(
    name: str, value: Any, at: np.ndarray, vertex: Vertex | None, part: slice | None = None
) -> Claim:
    if value is None:
        raise UnsupportedError(f"grad returned None for {name} ({here()}). Is a return missing?")
    value = numbers(value, f"The gradient {name}")
    lone = value.size == at.size == 1  # a number may come as (1, 1), as keepdims leaves it
    return Claim(name, value.reshape(shape_of(at)) if lone else value, at, vertex, part)


def _matched(nesting: Any, gradient: Any, names: list[str]) -> list[Any]:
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
