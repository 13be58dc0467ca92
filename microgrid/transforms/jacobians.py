"""Jacobians and Hessians.

A backward pass is a linear map from a seed to a gradient. Run on a node, it leaves a graph, and
that graph is replayed on many seeds at once, which lie along an extra last axis. That gives rows.
The backward pass of that graph is the transposed map, and gives columns in the same way.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..arraylike.operands import floating
from ..graph.arrays import dtype_of, shape_of
from ..graph.backward import backward, fit
from ..graph.errors import InputError
from ..graph.node import detach, is_finite, node_at
from ..graph.vertex import Vertex, ancestors
from ..ops.arithmetic import add
from ..ops.custom import Custom
from ..ops.indexing import concatenate, getitem, scatter, setitem, stack
from ..ops.linalg import solve
from ..ops.products import flipped, matmul
from ..ops.reducing import reduce_sum
from ..ops.shape import broadcast, cast, reshape, transpose
from ..ops.statistics import cumsum
from ..origins.nonfinite import differentiate
from ..origins.sites import here
from . import trees
from .function import Argnums, Transformed, checked_argnums, split_aux
from .gradients import grad
from .run import Run, on_new_level, recorder
from .trees import Tree

FEW_ROWS = 4  # so many backward passes cost less than recording one
MANY_ROWS = 100  # more passes than this are worth avoiding, even for a result that is not finite
SHORT_AXIS = 8  # loops over a last axis this short are slow, so long arrays take seeds one by one
# Entries in the largest array of a batch. Each batch makes a compiled program longer.
EAGER_BATCH, COMPILED_BATCH = 1 << 16, 1 << 24


def jacobian(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Transformed:
    """The derivative of each entry of `f`'s result by each entry of the arguments at `argnums`.

    Its shape is the result's and then the argument's. It is nested as the result is, and within
    that as the arguments are. With `has_aux`, this returns `(jacobian, aux)`.
    """
    return Transformed(_jacobian, f, checked_argnums(argnums), has_aux)


def hessian(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Transformed:
    """The second derivatives of `f`: the Jacobian of its Jacobian."""
    return Transformed(_hessian, f, checked_argnums(argnums), has_aux)


def hvp(f: Callable[..., Any]) -> Transformed:
    """`hvp(f)(x, v, *args)` is the Hessian of `f(x, *args)` times `v`, without the Hessian."""
    return Transformed(_hvp, f)


def _hessian(f: Any, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool) -> Any:
    return _jacobian(jacobian(f, argnums, has_aux), args, kwargs, argnums, has_aux)


def _hvp(f: Any, args: Any, kwargs: Any) -> Any:
    if len(args) < 2:
        raise InputError(f"hvp(f) takes a point and then a vector ({here()}).")
    x, v, *rest = args

    def multiply(run: Run) -> Tree:
        root = run.root(_concatenated(trees.flatten(grad(f)(*run.args, **kwargs), objects=True)))
        seed = fit(_concatenated(list(_paired(x, v))), root.value)
        return trees.refill(x, map(run.plain, run.gradients(root, seed)), objects=True)

    return on_new_level(multiply, [x, *rest], 0)


def _paired(x: Any, v: Any) -> Iterator[Any]:
    """The parts of `v` that go with the leaves of `x`."""
    for path, leaf in trees.leaves(x, objects=True):
        part = v
        try:
            for key in path:
                named = isinstance(key, str) and not isinstance(part, dict)
                part = getattr(part, key) if named else part[key]
        except (LookupError, TypeError, AttributeError):
            raise InputError(f"hvp needs a vector nested as the point is ({here()}).") from None
        part = floating(part, "hvp")
        if shape_of(part) != np.shape(leaf):
            raise InputError(
                f"hvp's point has shape {np.shape(leaf)}, and its vector {shape_of(part)} "
                f"({here()})."
            )
        yield part
    if isinstance(x, dict | list | tuple) and len(v) != len(x):
        raise InputError(f"hvp needs a vector nested as the point is ({here()}).")


def _jacobian(f: Any, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool) -> Any:
    def differentiate(run: Run) -> Tree:
        result, aux = split_aux(f(*run.args, **kwargs), has_aux)
        outputs = [
            run.root(each)
            for each in ([None] if result is None else trees.flatten(result, objects=True))
        ]
        root = run.root(_concatenated([node_at(output) for output in outputs]))
        if shape_of(root.value) == () and len(outputs) == 1:
            blocks = [run.gradients(root, fit(1.0, root.value))]
        else:
            matrix = _matrix(root, run.variables)
            run.review(root, _ones(root.value), matrix)
            blocks = [
                [
                    _block(matrix, rows, columns, output.value, variable.value)
                    for variable, columns in _spans(run.variables)
                ]
                for output, rows in _spans(outputs)
            ]
        rows = (trees.refill(run.chosen, map(run.plain, row), objects=True) for row in blocks)
        found = trees.refill(result, rows, objects=True)
        return (found, trees.transform(run.plain, aux)) if has_aux else found

    return on_new_level(differentiate, args, argnums)


def _size(value: Any) -> int:
    return math.prod(shape_of(value))


def _ones(value: Any) -> Any:
    return np.ones(shape_of(value), dtype_of(value))[()]


def _zeros(value: Any) -> Any:
    return np.zeros(shape_of(value), dtype_of(value))[()]


def _concatenated(values: list[Any]) -> Any:
    """Several values as one. A single one keeps its shape."""
    if len(values) == 1:
        return values[0]
    return np.concatenate([np.ravel(each) for each in values]) if values else np.zeros(0)


def _spans(vertices: list[Vertex]) -> Iterator[tuple[Vertex, slice]]:
    """Where each one's entries lie, once they are concatenated."""
    ends = itertools.accumulate((_size(each.value) for each in vertices), initial=0)
    return zip(vertices, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)


def _block(matrix: Any, rows: slice, columns: slice, output: Any, variable: Any) -> Any:
    if (_size(output), _size(variable)) != matrix.shape:
        matrix = getitem(matrix, key=(rows, columns))
    block = reshape(matrix, shape=shape_of(output) + shape_of(variable))
    return block if block.dtype == dtype_of(variable) else cast(block, dtype=dtype_of(variable))


def _matrix(root: Vertex, variables: list[Vertex]) -> Any:
    """The Jacobian, with a row for each entry of `root`."""
    rows, columns = _size(root.value), sum(_size(each.value) for each in variables)
    if not (rows and columns and root.active):
        return np.zeros((rows, columns))

    matrix = _replayed(root, variables, columns < rows) if rows > FEW_ROWS else None
    if matrix is None:
        return np.stack([_row(root, variables, at) for at in range(rows)])
    if recorder.get() is not None or is_finite(matrix):
        return matrix
    # In a batch, 0 * inf spills into other entries. A pass of a row's own leaves that out.
    sound = np.isfinite(detach(matrix)).all(axis=1)
    lost = ~sound & ~np.isfinite(np.ravel(detach(root.value)))
    if lost.sum() > max(columns, MANY_ROWS) and not _has_custom(root):
        # Where the result itself is lost, a pass for each column will do.
        seed, end = _record(pull_back, root, variables)
        by_columns = np.stack([_row(end, [seed], at) for at in range(columns)], axis=1)
        matrix, sound = np.where(lost[:, None], by_columns, matrix), sound | lost
    return np.stack([matrix[at] if sound[at] else _row(root, variables, at) for at in range(rows)])


def _row(root: Vertex, variables: list[Vertex], at: int) -> Any:
    seed = np.zeros(shape_of(root.value), dtype_of(root.value))
    seed.flat[at] = 1
    return np.ravel(_gradient(_careful, root, variables, seed[()]))


def _has_custom(root: Vertex) -> bool:
    return any(isinstance(vertex.op, Custom) for vertex in ancestors([root]))


def pull_back(root: Vertex, seed: Any) -> Any:
    return backward(ancestors([root]), {root: seed})


def _careful(root: Vertex, seed: Any) -> Any:
    return differentiate(root, seed)[0]


def _gradient(backward: Any, root: Vertex, variables: list[Vertex], seed: Any) -> Any:
    found = backward(root, seed)
    return _concatenated(
        [found[each] if each in found else _zeros(each.value) for each in variables]
    )


def _replayed(root: Vertex, variables: list[Vertex], by_columns: bool) -> Any:
    """The Jacobian from a recorded backward pass, or None if that cannot be trusted."""
    if not _has_custom(root):
        return _recorded_matrix(root, variables, by_columns)
    # A user's derivative may not run on nodes, or not be linear in `g`, or read its numbers.
    with contextlib.suppress(Exception):
        matrix = _recorded_matrix(root, variables, by_columns)
        seed = (3 * np.cos(np.arange(_size(root.value)))).astype(dtype_of(root.value))
        wanted = _gradient(_careful, root, variables, seed.reshape(shape_of(root.value)))
        error = abs(seed @ detach(matrix) - np.ravel(detach(wanted)))
        rounding = 1000 * np.finfo(matrix.dtype).eps * (abs(seed) @ abs(detach(matrix)))
        if np.sum(error <= rounding) == error.size:
            return matrix
    return None


def _recorded_matrix(root: Vertex, variables: list[Vertex], by_columns: bool) -> Any:
    def matrix_of(backward: Any, linear: tuple[Vertex, Vertex]) -> Any:
        if by_columns:
            return _on_identity(*_record(backward, linear[1], [linear[0]]))
        return transpose(_on_identity(*linear), axes=(1, 0))

    matrix = None
    with contextlib.suppress(ArithmeticError):  # Python floats raise where NumPy gives inf
        matrix = matrix_of(pull_back, _record(pull_back, root, variables))
        if is_finite(matrix):
            return matrix
    # Leave out what was not selected. Transposed, a true 0 * inf would pass for that too, so
    # the gradient of the sum must be finite.
    linear, recording = _record(_careful, root, variables), recorder.get()
    if recording is not None:
        recording.require_finite(linear[1].value)
    elif not is_finite(linear[1].value):
        return matrix
    return matrix_of(_careful, linear)


def _record(backward: Any, root: Vertex, variables: list[Vertex]) -> tuple[Vertex, Vertex]:
    """The graph of a backward pass: its seed, and its concatenated gradients."""
    run = Run([_ones(root.value)], 0)
    return run.variables[0], run.root(_gradient(backward, root, variables, run.args[0]))


def _on_identity(seed: Vertex, end: Vertex) -> Any:
    """The matrix of the linear map from `seed` to `end`."""
    shape, count, size = shape_of(seed.value), _size(seed.value), _size(end.value)
    if not end.active:
        return np.zeros((size, count), dtype_of(end.value))
    steps = ancestors([end], lambda step: [each for each in step.inputs if each and each.active])
    steps = steps[-2::-1]  # oldest first, without the seed
    last_use = {source: step for step in steps for source in step.inputs}
    largest = max(_size(step.value) for step in [seed, *steps])
    width = min(count, (COMPILED_BATCH if recorder.get() else EAGER_BATCH) // largest)
    singly = width <= SHORT_AXIS and largest > 1000
    width = 1 if singly else width
    # A compiled program should not read a large identity from memory, but BLAS needs a real one.
    recording: Any
    recording, products = recorder.get(), any(step.op in (matmul, solve) for step in steps)
    compact = recording and not products and len(shape) == 1 and count * width > EAGER_BATCH
    pieces = []
    for start in range(0, count, width):
        batch = () if singly else (min(width, count - start),)
        if compact and batch:
            values = {seed: recording.identity(count, batch[0], start, dtype_of(seed.value))}
        else:
            seeds = np.eye(count, math.prod(batch), -start, dtype_of(seed.value))
            values = {seed: seeds.reshape(shape + batch)[()]}
        idle: set[Vertex] = set()  # what this seed does not reach, and so is zero
        for step in steps:
            if singly and _is_idle(step, seed, values, idle):
                idle.add(step)
            else:
                values[step] = _replay_sparsely(step, values, batch, idle)
            for source in step.inputs:
                if source is not None and last_use[source] is step:
                    values.pop(source, None)
        piece = _zeros(end.value) if end in idle else values[end]
        pieces.append(reshape(piece, shape=(size, *batch)))
    if singly:
        return np.stack(pieces, axis=1)
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)


def _is_idle(step: Vertex, seed: Vertex, values: dict[Any, Any], idle: set[Vertex]) -> bool:
    """Whether `step` picks only zeros of a single seed, or comes only of steps that do."""
    if step.op is getitem and step.inputs == (seed,):
        return not values[seed][step.settings["key"]].any()
    return all(each in idle for each in step.inputs if each and each.active)


def _replay_sparsely(
    step: Vertex, values: dict[Any, Any], batch: tuple[int, ...], idle: set[Vertex]
) -> Any:
    """`_replay`, with zeros for the inputs that are `idle`."""
    zeros = [each for each in step.inputs if each and each in idle]
    if step.op is add and zeros:
        other = values.get(step.inputs[step.inputs[0] in idle])
        kind = shape_of(step.value), dtype_of(step.value)
        if other is not None and (shape_of(other), dtype_of(other)) == kind:
            return other
    values.update((each, _zeros(each.value)) for each in zeros)
    return _replay(step, values, batch)


def _replay(step: Vertex, values: dict[Any, Any], batch: tuple[int, ...]) -> Any:
    """`step` again, on those of its inputs that have new `values`, with `batch` as a last axis."""
    op, settings, shape = step.op, step.settings, shape_of(step.value)
    new = [source in values for source in step.inputs]
    operands = list(step.operands)
    for at in itertools.compress(range(len(new)), new):
        value, dtype = values[step.inputs[at]], dtype_of(operands[at])
        operands[at] = value if dtype_of(value) == dtype else cast(value, dtype=dtype)
    x = operands[0]

    def widened(at: int) -> Any:
        old = operands[at]
        return old if new[at] or not shape_of(old) else reshape(old, shape=(*old.shape, 1))

    def filled(at: int) -> Any:
        return broadcast(widened(at), shape=shape_of(step.operands[at]) + batch)

    if not batch or op in (reduce_sum, cumsum):
        return op(*operands, **settings)
    if op.elementwise:
        return op(*map(widened, range(len(new))), **settings)
    if op is reshape or op is broadcast:
        return op(x, shape=shape + batch)
    if op is transpose:
        return op(x, axes=(*settings["axes"], len(shape)))
    if op is concatenate or op is stack:
        return op(*map(filled, range(len(new))), **settings)
    if op in (getitem, scatter, setitem):
        key = settings["key"]
        key = (*key, slice(None)) if Ellipsis in key else key
        if op is setitem:
            return op(filled(0), widened(1), *operands[2:], key=key)
        return op(*operands, key=key, **({"shape": shape + batch} if op is scatter else {}))
    if op in (matmul, solve) and not new[0]:
        y = operands[1]
        y = y if y.ndim == 2 else reshape(y, shape=(*y.shape[:-2], y.shape[-2] * batch[0]))
        return reshape(op(x, y), shape=shape + batch)
    if op is matmul and not new[1]:
        y = operands[1] if operands[1].ndim == 1 else flipped(operands[1])
        return op(y[..., None, :, :] if y.ndim > 2 and x.ndim > 2 else y, x)

    def single(seed: int) -> Any:
        pairs = zip(operands, new, strict=True)
        return op(*(each[..., seed][()] if varies else each for each, varies in pairs), **settings)

    return np.stack([single(seed) for seed in range(batch[0])], axis=-1)
