"""`vjp` and `jvp`: the Jacobian times a vector, from the left and from the right.

A backward pass is a linear map, from a seed to a gradient. Run on a node, it leaves a graph, and
the backward pass of that graph is the transposed map. So forward mode needs no rules of its own.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays.devices import namespace, pull_back_anywhere, together
from ..arrays.labelled import is_labelled, require_aligned, with_labels
from ..arrays.operands import as_array, floating
from ..arrays.values import detach, is_finite
from ..errors import InputError, UnsupportedError
from ..graph.backward import ancestors, backward, conform
from ..graph.operation import Array, Operand
from ..graph.tape import Tracer, Vertex, dtype_of, node_at, quietly, shape_of
from ..masks import careful_backward
from ..ops.custom import Custom
from ..ops.indexing import concatenate, getitem, np_concatenate, scatter
from ..ops.shape import shaped, typed
from ..reverse import recorder
from ..sites import here
from . import trees
from .gradients import Function, Run, call_user, filled, on_new_level, require_function, split_aux
from .trees import Tree

# In units of the dtype's epsilon: how far two orders of summing one gradient may differ.
ROUNDING = 1000


def vjp(f: Function, *primals: Tree, has_aux: bool = False) -> tuple[Tree, ...]:
    """`f(*primals)`, and a function that turns a gradient of that result into those of `primals`.

    That function takes a cotangent nested as the result is, returns a tuple, and may be called many
    times. With `has_aux`, `f` returns `(value, aux)` and this returns `(value, function, aux)`.
    """
    require_function(f)

    def forward(run: Run) -> tuple[Tree, ...]:
        result, aux = split_aux(call_user(f, run.args, {}), has_aux)
        outputs, root = roots(run, result)
        run.level.vertices = None  # the graph must outlive the run
        value = refilled(run, result, (each.value for each in outputs))
        labels = (x.axes if is_labelled(x) else () for x in trees.flatten(result, objects=True))
        values = map(with_labels, (detach(each.value) for each in outputs), labels)
        form = trees.refill(result, values, objects=True)

        def times_jacobian(cotangent: Tree) -> Tree:
            seed = conform(joined(paired(form, cotangent, "vjp")), root.value)
            return run.like_arguments(quietly(run.gradients, root, seed))

        return (value, times_jacobian, trees.transform(run.plain, aux))[: 3 if has_aux else 2]

    return on_new_level(forward, primals, tuple(range(len(primals))))


def jvp(
    f: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Tree, ...]:
    """`f(*primals)`, and its rate of change as the arguments move along `tangents`.

    Both are tuples, with an entry for each argument. With `has_aux`, `f` returns `(value, aux)` and
    this returns `(value, rate, aux)`.
    """
    require_function(f)
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise UnsupportedError(f"jvp takes tuples, as in jvp(f, (x,), (v,)) ({here()}).")
    if len(primals) != len(tangents):
        raise InputError(f"jvp needs a vector that is nested as its value is ({here()}).")

    def forward(run: Run) -> tuple[Tree, ...]:
        pairs = zip(primals, tangents, strict=True)  # each argument has its own ties
        tangent = joined([part for x, v in pairs for part in paired([x], [v], "jvp")])
        result, aux = split_aux(call_user(f, run.args, {}), has_aux)
        outputs, root = roots(run, result)
        rates = run.derivatives(root, functools.partial(push_forward, tangent=tangent))
        value = refilled(run, result, (each.value for each in outputs))
        rate = refilled(run, result, parts(np.ravel(rates), outputs, 0), derivative=True)
        return (value, rate, trees.transform(run.plain, aux))[: 3 if has_aux else 2]

    return on_new_level(forward, primals, tuple(range(len(primals))))


def push_forward(root: Vertex, variables: list[Vertex], tangent: Operand) -> Array:
    """The rate of change of `root`, given those of the variables, joined."""
    pullback = Pullback(root, variables)
    if pullback.can_be_recorded():
        return by_transposing(
            pullback, lambda forward: forward(conform(tangent, forward.root.value))
        )
    rows = (pullback.row(at) for at in range(size_of(root.value)))
    return np.stack([np.sum(np.where(tangent != 0, row, 0) * tangent) for row in rows])


class Pullback(NamedTuple):
    """The backward pass from `root` to `variables`, as a linear function of the seed."""

    root: Vertex
    variables: list[Vertex]
    careful: bool = False  # whether to leave out what was not selected, where it holds NaN or inf

    def __call__(self, seed: Operand) -> Array:
        """The variables' gradients, joined."""

        def through(vertex: Vertex, position: int, g: Operand) -> Operand:
            # A Python float would raise where NumPy gives inf.
            term = pull_back_anywhere(vertex, position, np.float64(g) if type(g) is float else g)
            # A row or column of the Jacobian often needs a small part of the graph. So do not
            # follow a piece of the seed that is all zeros.
            piece = g is seed and vertex.op in (scatter, concatenate)
            return None if piece and not isinstance(term, Tracer) and not np.any(term) else term

        vertices = ancestors([self.root])
        if self.careful:
            found = careful_backward(self.root, seed, vertices)[0]
        else:
            found = backward(vertices, {self.root: seed}, through)
        return joined([found[v] if v in found else filled(v.value, 0) for v in self.variables])

    def row(self, at: int) -> Array:
        """The gradient of one entry of the root, from a careful pass of its own."""
        return self._replace(careful=True)(self.seeds(at, 1)[0])

    def seeds(self, first: int, count: int) -> Array:
        """Rows of the identity, each in the shape of the root."""
        value = self.root.value
        rows = namespace(value).eye(count, size_of(value), first, dtype_of(value))
        return rows.reshape(count, *shape_of(value))

    def transposed(self) -> Pullback:
        """The transposed map. Its graph has only the steps that depend on the seed."""
        run = Run([filled(self.root.value, 1)], 0)
        return Pullback(run.root(self(run.args[0])), run.variables, self.careful)

    def has_custom_steps(self) -> bool:
        """Whether it calls a derivative that a user wrote."""
        return any(isinstance(vertex.op, Custom) for vertex in ancestors([self.root]))

    def can_be_recorded(self) -> bool:
        """A user's derivative may not run on nodes, or not be linear in `g`. So try one seed."""
        if not self.has_custom_steps():
            return True
        value, careful = self.root.value, self._replace(careful=True)
        seed = 3 * np.cos(namespace(value).arange(size_of(value), dtype=dtype_of(value)))
        seed = seed.reshape(shape_of(value))[()]
        with contextlib.suppress(Exception):
            wanted, found = detach(careful(seed)), detach(careful.transposed().transposed()(seed))
            allowed = ROUNDING * np.finfo(wanted.dtype).eps * np.max(np.abs(wanted))
            # Asked in this way, it has an answer under vmap and compile too.
            return is_finite(np.where(np.abs(found - wanted) <= allowed, 0.0, np.nan))
        return False


def by_transposing(pullback: Pullback, use: Callable[[Pullback], Array]) -> Array:
    """`use(the transposed map)`, again with care if that is not finite."""
    with contextlib.suppress(ArithmeticError):  # Python's floats raise where NumPy's give inf
        if is_finite(result := use(pullback.transposed())):
            return result
    forward, recording = pullback._replace(careful=True).transposed(), recorder.get()
    # Transposed, a true 0 * inf would pass for something that was not selected. There is none if
    # the gradient of the sum is finite, and that is the value of the transposed map's root.
    if recording is not None:
        recording.require_finite(forward.root.value)
    return use(forward._replace(careful=recording is not None or is_finite(forward.root.value)))


# Nested values as one vector, and back.


def flatten(tree: Tree) -> tuple[Array, Callable[[Array], Tree]]:
    """The parameters in `tree` as one vector, and a function that nests such a vector as `tree` is.

    This is the form that SciPy's optimisers take. The function works on nodes, and what it returns
    has the shapes, dtypes and labels of `tree`. A gradient flattens in the same order.
    """
    given = trees.flatten(tree, objects=True)
    leaves = [as_array(floating(leaf, "flatten"), "flatten") for leaf in given]
    forms = [(leaf.shape, leaf.dtype) for leaf in leaves]
    labels = [tuple(leaf.axes) if is_labelled(leaf) else () for leaf in given]
    ends = list(itertools.accumulate((leaf.size for leaf in leaves), initial=0))

    def unflatten(vector: Array) -> Tree:
        vector = floating(vector, "unflatten")
        if shape_of(vector) != (ends[-1],):
            raise InputError(
                f"unflatten needs a vector of shape ({ends[-1]},), and was given one of shape "
                f"{shape_of(vector)} ({here()})."
            )
        pieces = (
            vector[start:end].reshape(shape).astype(dtype)[()]
            for (start, end), (shape, dtype) in zip(itertools.pairwise(ends), forms, strict=True)
        )
        return trees.refill(tree, map(with_labels, pieces, labels), objects=True)

    return np.concatenate([np.ravel(leaf) for leaf in leaves] or [np.zeros(0)]), unflatten


def size_of(value: Operand) -> int:
    return math.prod(shape_of(value))


def joined(values: list[Operand]) -> Operand:
    """Several values as one vector. A single one keeps its shape."""
    if len(values) == 1:
        return np.float64(values[0]) if type(values[0]) is float else values[0]
    return np_concatenate(values, None) if values else np.zeros(0)


def parts(whole: Array, vertices: list[Vertex], axis: int, cast: bool = True) -> Iterator[Array]:
    """Undo `joined` along one axis: a part for each vertex, in its shape and perhaps its dtype."""
    ends = itertools.accumulate((size_of(each.value) for each in vertices), initial=0)
    for vertex, span in zip(vertices, itertools.pairwise(ends), strict=True):
        key = (*[slice(None)] * axis, slice(*span))
        part = whole if len(vertices) == 1 else getitem(whole, key=key)
        part = shaped(part, whole.shape[:axis] + shape_of(vertex.value) + whole.shape[axis + 1 :])
        yield typed(part, dtype_of(vertex.value)) if cast else part


def roots(run: Run, result: Tree) -> tuple[list[Vertex], Vertex]:
    """The vertex of each array in `result`, and that of them all, joined."""
    leaves = [None] if result is None else trees.flatten(result, objects=True)
    outputs = [run.root(each) for each in leaves]
    return outputs, run.root(joined([node_at(each) for each in outputs]))


def refilled(run: Run, tree: Tree, values: Iterator[Operand], derivative: bool = False) -> Tree:
    """`values` as results for the caller, nested as `tree` is."""
    return trees.refill(tree, map(run.plain, values), True, derivative)


def paired(x: Tree, v: Tree, user: str) -> list[Operand]:
    """The parts of `v` that go with the leaves of `x`. `user` is who needs them, for errors."""
    misfit = f"{user} needs a vector that is nested as its value is"
    if isinstance(x, dict | list | tuple) and (not hasattr(v, "__len__") or len(v) != len(x)):
        raise InputError(f"{misfit} ({here()}).")
    found = []
    for paths, leaf in trees.tied_leaves(x):
        try:
            part, *others = (trees.branch(v, path) for path in paths)
        except (LookupError, TypeError, AttributeError):
            raise InputError(f"{misfit} ({here()}).") from None
        if any(other is not part for other in others):
            raise InputError(f"{misfit}, and so holds {trees.title(paths[0])} twice ({here()}).")
        if is_labelled(part) and is_labelled(leaf) and part.ndim == leaf.ndim:
            require_aligned(tuple(leaf.axes), tuple(part.axes))
        found.append(together(floating(part, user), leaf)[0])
        if shape_of(found[-1]) != np.shape(leaf):
            raise InputError(
                f"{user} was given a vector of shape {shape_of(found[-1])} for a value of shape "
                f"{np.shape(leaf)} ({here()})."
            )
    return found
