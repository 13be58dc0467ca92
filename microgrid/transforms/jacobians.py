"""Jacobians and Hessians.

A Jacobian is `vmap` of `vjp` over the rows of the identity, or of `jvp` if it has fewer columns
than rows. The user's function runs once, and it is the passes over its graph that are batched.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from ..arrays.devices import namespace
from ..arrays.values import detach, is_finite
from ..errors import InputError
from ..graph.backward import ancestors, conform
from ..graph.operation import Array
from ..graph.tape import Tracer, Vertex, dtype_of, shape_of
from ..ops.linalg import solve
from ..ops.products import flipped, matmul
from ..ops.shape import shaped
from ..reverse import recorder
from ..sites import here
from . import trees
from .batching import Batching
from .gradients import (
    Argnums,
    Function,
    Run,
    Transformed,
    call_user,
    checked_argnums,
    grad,
    split_aux,
)
from .linear import (
    Pullback,
    by_transposing,
    joined,
    paired,
    parts,
    roots,
    size_of,
)
from .trees import Tree

FEW_PASSES = 4  # so many backward passes cost less than batching or recording one
MANY_ROWS = 100  # more passes than this are worth avoiding, even for a result that is not finite
# On arrays this long, a few seeds are quicker one by one, as each skips what it does not reach.
LONG_ARRAY, FEW_SEEDS = 1000, 8
# Entries in the largest array of a batch. An eager one should stay in the processor's cache, while
# each batch makes a compiled program longer.
EAGER_BATCH, COMPILED_BATCH = 1 << 16, 1 << 24


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Transformed:
    """The derivative of each entry of `f`'s result by each entry of the arguments at `argnums`.

    Its shape is the result's and then the argument's. It is nested as the result is, and within
    that as the arguments are. With `has_aux`, this returns `(jacobian, aux)`.
    """
    return Transformed(_jacobian, f, checked_argnums(argnums), has_aux)


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Transformed:
    """The second derivatives of `f`: the Jacobian of its Jacobian."""
    return Transformed(_hessian, f, checked_argnums(argnums), has_aux)


def hvp(f: Function) -> Transformed:
    """`hvp(f)(x, v, *args)` is the Hessian of `f(x, *args)` times `v`, without the Hessian."""
    return Transformed(_hvp, f)


def _hessian(f: Function, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool) -> Tree:
    return _jacobian(jacobian(f, argnums, has_aux), args, kwargs, argnums, has_aux)


def _hvp(f: Function, args: Any, kwargs: Any) -> Tree:
    if len(args) < 2:
        raise InputError(f"hvp(f) takes a point and then a vector ({here()}).")
    x, v, *rest = args
    with Run([x, *rest], 0, []) as run:
        _, root = roots(run, grad(f)(*run.args, **kwargs))
        seed = conform(joined(paired(x, v, "hvp")), root.value)
        return run.like_arguments(run.gradients(root, seed))


def _jacobian(f: Function, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool) -> Tree:
    with Run(args, argnums, []) as run:
        result, aux = split_aux(call_user(f, run.args, kwargs), has_aux)
        outputs, root = roots(run, result)
        if shape_of(root.value) == () and len(outputs) == 1:
            blocks = [iter(run.gradients(root, conform(1.0, root.value)))]
        else:
            matrix = run.derivatives(root, jacobian_matrix)
            bands = parts(matrix, outputs, 0, cast=False)
            blocks = [parts(band, run.variables, band.ndim - 1) for band in bands]
        found = trees.refill(result, map(run.like_arguments, blocks), True, derivative=True)
        return (found, trees.transform(run.plain, aux)) if has_aux else found


def jacobian_matrix(root: Vertex, variables: list[Vertex]) -> Array:
    """The Jacobian, with a row for each entry of `root` and a column for each of the variables'."""
    rows, columns = size_of(root.value), sum(size_of(each.value) for each in variables)
    if not (rows and columns and root.active):
        return namespace(root.value).zeros((rows, columns))
    pullback = Pullback(root, variables)
    matrix, sound = None, np.zeros(rows, bool)
    if rows > FEW_PASSES and pullback.can_be_recorded():
        matrix = _batched(pullback, by_columns=columns < rows)
        if recorder.get() is not None or is_finite(matrix):
            return matrix
    # In a batch, 0 * inf spills into other entries. A pass of a row's own leaves that out.
    if matrix is not None and not isinstance(detach(matrix), Tracer):
        sound = np.isfinite(detach(matrix)).all(axis=1)
        lost = ~sound & ~np.isfinite(np.ravel(detach(root.value)))
        if lost.sum() > max(columns, MANY_ROWS) and not pullback.has_custom_steps():
            # Where the result itself is lost, a pass for each column will do.
            forward = pullback.transposed()
            by_columns = np.stack([np.ravel(forward.row(at)) for at in range(columns)], axis=1)
            matrix, sound = np.where(lost[:, None], by_columns, matrix), sound | lost
    return np.stack([matrix[i] if sound[i] else np.ravel(pullback.row(i)) for i in range(rows)])  # type: ignore[index]


def _batched(pullback: Pullback, by_columns: bool) -> Array:
    """The Jacobian from batches of seeds. Where it is not finite, it may have too many NaN."""
    if by_columns:
        return by_transposing(pullback, lambda forward: _on_identity(forward, axis=1))
    # The graph of the map has none of the work that is the same for every seed, and does not call
    # a user's derivative again. A compiler merges that work by itself.
    repeated = size_of(pullback.root.value) > FEW_PASSES * _width(pullback) and not recorder.get()
    if not repeated and not pullback.has_custom_steps():
        with contextlib.suppress(ArithmeticError):  # Python's floats raise where NumPy's give inf
            if is_finite(matrix := _on_identity(pullback, axis=0)):
                return matrix
    return by_transposing(pullback, lambda forward: _on_identity(forward.transposed(), axis=0))


def _width(linear: Pullback) -> int:
    """How many seeds to take at once."""
    largest = max(size_of(step.value) for step in ancestors([linear.root]) if step.active)
    room = (COMPILED_BATCH if recorder.get() else EAGER_BATCH) // largest
    width = min(size_of(linear.root.value), room)
    return 1 if width <= FEW_SEEDS and largest > LONG_ARRAY else width


def _on_identity(linear: Pullback, axis: int) -> Array:
    """The matrix that has, along `axis`, what `linear` makes of each row of the identity."""
    shape, dtype = shape_of(linear.root.value), dtype_of(linear.root.value)
    count, width = size_of(linear.root.value), _width(linear) if linear.root.active else 1
    if width == 1:
        seeds = (linear.seeds(at, 1)[0] for at in range(count))
        return np.stack([np.ravel(linear(seed)) for seed in seeds], axis)
    # A compiled program should not read a large identity from memory, but BLAS needs a real one.
    recording: Any = recorder.get()
    compact = recording is not None and len(shape) == 1 and count * width > EAGER_BATCH
    compact = compact and not any(step.op in (matmul, solve) for step in ancestors([linear.root]))
    identity = recording.identity(count, count, 0, dtype) if compact else None
    pieces = []
    for start in range(0, count, width):
        level = Batching(min(width, count - start))
        if identity is None:
            rows = linear.seeds(start, level.size)
        else:
            rows = identity if width == count else identity[start : start + width]
        images = level.examples(linear(level.node(rows)))
        pieces.append(shaped(images, (level.size, images.size // level.size)))
    matrix = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    return flipped(matrix) if axis else matrix
