"""What descent minimises: which numbers it learns, the slips that it checks for, and batches."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from .arrays.labelled import is_labelled, with_labels
from .arrays.operands import clean, is_chunked, is_sparse
from .arrays.values import concrete
from .errors import InputError, UnsupportedError
from .graph.backward import ancestors
from .graph.operation import Array, Operand
from .graph.tape import Tracer, Vertex, quietly, shape_of, vertex_of
from .sites import here, resolved, warn
from .transforms import trees
from .transforms.gradients import Function
from .transforms.trees import Path, Tree

SAME_COST = 1e-4  # two evaluations of one cost agree to this fraction, even in float32
MOST_PARTS = 3  # of an example, as in `(X, Y, weights)`. A longer list may be one of examples
NOISE_MARGIN = 30  # times what a random cost varies by. A greater change is not by chance


def with_arrays(f: Function, params: Tree, data: tuple[Tree, ...]) -> tuple[Tree, Tree]:
    """`params` and `data` with an array for each list of numbers, unless that changes the cost."""
    lists = []

    def as_array(value: Tree) -> Tree:
        if type(value) is list:
            lists.append(value)
        elif isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools"):
            return _Stream(value)
        # Some containers only convert to an array, and have no arithmetic of their own.
        elif not hasattr(value, "__array__") or trees.is_numeric(value):
            return value
        return clean(value, "gradient_descent")

    def cost(convert: Function) -> float:
        try:
            nudged = trees.transform(_nudged, params, objects=True)
            args = trees.transform(convert, (nudged, *data), trees.is_table)
            return float(np.sum(concrete(quietly(f, *args))))
        except Exception:  # as for `X.T`, which can only be meant for an array
            return np.nan

    arrays = trees.transform(as_array, (params, data), trees.is_table)
    meant = cost(_same) if lists else np.nan
    given = cost(as_array) if np.isfinite(meant) else meant
    noise = (abs(cost(_same) - meant) for _ in range(4))  # a cost that is random differs anyway
    changed = not np.isclose(given, meant, SAME_COST, equal_nan=True)
    if changed and not any(abs(given - meant) < NOISE_MARGIN * each for each in noise):
        raise InputError(
            "gradient_descent passes each list of numbers as an array, and that changes this cost, "
            f"as + and * join and repeat lists ({here()}). Pass np.array(...) for arithmetic, or a "
            "tuple to join."
        )
    return arrays


class _Stream:
    """An iterator in the data. It may feed every step, but only one can read it to its end."""

    def __init__(self, iterator: Iterator[Tree]) -> None:
        self.iterator, self.spent = iterator, False

    def __iter__(self) -> _Stream:
        return self

    def __next__(self) -> Tree:
        if self.spent:
            raise InputError(
                f"The cost has used up a {type(self.iterator).__name__} in its data, and reads it "
                f"again ({here()}). Pass list(...) of it."
            )
        for item in self.iterator:
            return item
        self.spent = True
        raise StopIteration


def _same(value: Tree) -> Tree:
    return value.copy() if type(value) is list else value


def _nudged(value: Tree) -> Tree:
    """A param moved a little, since at zeros a cost may not depend on its data."""
    count = type(value) is int and value != 0
    return value + 0.1 if trees.is_numeric(value) and not count else value


def learned(params: Tree, learn: Collection[object] | None) -> list[Path]:
    """The paths of the leaves to learn: the usual ones, or those that `learn` names."""
    usual = dict(trees.leaves(params, objects=True))
    if learn is None:
        return list(usual)
    names, chosen = {learn} if isinstance(learn, str) else set(learn), []
    missing = names.copy()
    for paths, _ in trees.tied_leaves(params, _is_numeric):
        # An object's integer is learned only by its own name, and not by that of what holds it.
        keys = itertools.chain(*paths) if paths[0] in usual else map(_name, paths)
        if named := names.intersection(keys):
            chosen.append(paths[0])
            missing -= named
    if missing:
        listed = ", ".join(sorted(map(repr, missing)))
        raise InputError(f"learn names {listed}, and params has no such numbers ({here()}).")
    return chosen


def filled(params: Tree, paths: Collection[Path], leaves: Sequence[Array]) -> Tree:
    """A copy of `params`, with `leaves` at `paths`, under the labels of what they replace."""
    rest, chosen = iter(leaves), set(paths)

    def replace(old: Array) -> Array:
        return with_labels(next(rest), tuple(old.axes) if is_labelled(old) else ())

    return trees.transform(replace, params, objects=lambda path, value: path in chosen)


def is_entangled(params: Tree) -> bool:
    """Whether its objects hold an array twice, or hold something that may refer back to them."""
    found = trees.tied_leaves(params, lambda path, value: True)
    return any(len(paths) > 1 or callable(value) for paths, value in found)


def _name(path: Path) -> str | None:
    return next((key for key in reversed(path) if isinstance(key, str)), None)


def _is_numeric(path: Path, value: object) -> bool:
    return trees.is_numeric(value)


def ambiguous(params: Tree, learn: Collection[object] | None, paths: list[Path]) -> list[Path]:
    """The numbers of objects that may be either settings or parameters.

    Without `learn`, those are lone floats beside arrays or lists, as `reg = 0.1` of a plain object.
    Of what is not among the learned `paths`, they are zeros, Series and integers beside floats,
    unless `learn` passes over all that holds them.
    """
    numbers, learning = trees.leaves(params, objects=_is_numeric), set(paths)
    many = (path for path, x in numbers if shape_of(x) or _is_in_a_list(params, path))
    beside_many = {path[:end] for path in many for end in range(len(path))}
    names = {learn} if isinstance(learn, str) else set(learn or ())
    # The 1 of `[1, 0.5]`, or of such a dict that `learn` names, is like the float beside it.
    containers = list if learn is None else list | dict
    with_floats = {path[:-1] for path, x in numbers if type(x) is float}
    found = []
    for path, x in numbers:
        holders = {path[:end]: trees.branch(params, path[:end]) for end in range(len(path))}
        owners = [at for at, holder in holders.items() if trees.is_object(holder)]
        declared = bool(owners) and dataclasses.is_dataclass(holders[owners[-1]])
        if not owners or (declared and not shape_of(x)):
            continue
        if path in learning:
            lone = not shape_of(x) and not _is_in_a_list(params, path)
            unclear = learn is None and lone and owners[0] in beside_many
        else:
            beside_floats = path[:-1] in with_floats and isinstance(holders[path[:-1]], containers)
            may_start = (type(x) is int and beside_floats) or _may_be_a_start(x, declared)
            unclear = may_start and (learn is None or not names.isdisjoint(path))
        if unclear:
            found.append(path)
    return found


def _is_in_a_list(params: Tree, path: Path) -> bool:
    return bool(path) and type(trees.branch(params, path[:-1])) is list


def _may_be_a_start(value: Array, declared: bool) -> bool:
    """Whether numbers that are not learned look like those from which a parameter starts."""
    if not (isinstance(value, int | np.integer | np.ndarray) or is_labelled(value)):
        return False
    entries = np.asarray(value)
    if is_labelled(value) and entries.ndim == 1 and entries.dtype.kind == "f" and not declared:
        return True
    kinds = "if" if is_labelled(value) else "i"
    return entries.dtype.kind in kinds and entries.size > 0 and not entries.any()


def inspected(f: Function, paths: list[Path], doubts: list[Path], *args: Tree) -> Operand:
    """`f(*args)` on nodes, with a look at its graph for slips.

    Where there are `doubts`, `args[0]` is the list of the leaves at `paths`.
    """
    variables = dict(zip(paths, map(vertex_of, args[0]), strict=True)) if doubts else {}
    cost = f(*args)
    graph = dict.fromkeys(ancestors([vertex_of(cost)] if isinstance(cost, Tracer) else []))
    if unclear := [path for path in doubts if path not in variables or variables[path] in graph]:
        certain = (_name(path) for path in paths if path not in doubts)
        raise InputError(
            f"gradient_descent cannot tell whether to learn {', '.join(map(trees.title, unclear))} "
            f"({here()}). Pass learn={tuple(dict.fromkeys(certain))}, and add to it any of those "
            "that are parameters and not settings."
        )
    if slip := next(filter(_is_accidental_square, reversed(graph)), None):
        m, site = len(slip.value), resolved(slip.site) or here()
        message = (
            f"Shapes ({m}, 1) and ({m},) broadcast to ({m}, {m}), which pairs each example with "
            f"every other ({site}). Unless you mean that, reshape one to match the other."
        )
        warn(UserWarning(message))
    return cost


def _is_accidental_square(vertex: Vertex) -> bool:
    """Whether a node and plain data, one a column and one flat, were broadcast into a square."""
    shape = shape_of(vertex.value)
    if not (vertex.op.elementwise and len(shape) == 2 and shape[0] == shape[1] > 1):
        return False
    pairs = zip(vertex.inputs, vertex.operands, strict=True)
    active = {shape_of(x): bool(source and source.active) for source, x in pairs if shape_of(x)}
    return active.keys() == {(shape[0], 1), shape[:1]} and sum(active.values()) == 1


def _refuse_uncut_columns(data: Tree, m: int) -> None:
    """Raise if a sequence has an entry for each of the `m` examples, yet is no array to be cut."""

    def is_column(value: object) -> bool:
        is_sequence = isinstance(value, tuple | list | range) and len(value) == m
        return is_sequence and not any(map(shape_of, trees.flatten(value)))

    def refuse(value: Tree) -> None:
        if is_column(value):
            raise InputError(
                f"batch_size cuts only arrays, and data has a {type(value).__name__} with an entry "
                f"for each example ({here()}). Pass np.array(...) of it, or bind it to f with "
                "functools.partial."
            )

    trees.transform(refuse, data, is_column)


def minibatches(
    data: Tree, size: int, axis: int | None, seed: int | np.random.Generator | None
) -> Iterator[Tree] | None:
    """`data` in shuffled batches without end, or None if one batch holds it all.

    A batch runs on into the next epoch, so all are of one size and one program serves them.
    """
    data = trees.transform(lambda x: x.tocsr() if is_sparse(x) and x.format != "csc" else x, data)
    arrays = [leaf for leaf in trees.flatten(data) if shape_of(leaf)]
    parts = [each for each in data if type(each) not in (list, tuple) or len(each) <= MOST_PARTS]
    if not any(map(shape_of, trees.flatten(parts))):
        raise InputError(
            f"batch_size cuts the arrays in data, and not a list of examples or an object "
            f"({here()}). Pass an array for each part of an example, as in X and Y."
        )
    axis = _axis_of_examples([each.shape for each in arrays]) if axis is None else axis
    if not isinstance(axis, int | np.integer):
        raise UnsupportedError(f"axis must be a whole number, not {axis!r} ({here()}).")
    if any(map(is_chunked, arrays)):
        raise UnsupportedError(
            f"batch_size cannot shuffle a Dask array: each step would read every chunk ({here()}). "
            "Leave batch_size out, or pass a NumPy array or a memmap."
        )

    def has_axis(leaf: object) -> bool:
        return bool(-len(shape_of(leaf)) <= axis < len(shape_of(leaf)))

    lengths = {each.shape[axis] for each in arrays if has_axis(each)}
    # An array that lacks the axis, yet is as long as the examples, is likely to be their labels.
    stray = any(each.shape[-1:] == (*lengths,) for each in arrays if not has_axis(each))
    if len(lengths) != 1 or 0 in lengths or stray:
        raise InputError(
            f"batch_size needs arrays in data with the same number of examples along axis {axis}, "
            f"and their shapes are {[each.shape for each in arrays]} ({here()}). Pass axis=0 for "
            "examples in rows and axis=-1 for columns, and bind other arrays to f with "
            "functools.partial."
        )
    # Batches pair examples by position, and pandas pairs them by label.
    indexes = [each.axes[axis] for each in arrays if is_labelled(each) and has_axis(each)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise UnsupportedError(
            f"batch_size cannot cut pandas data whose labels differ, or are in another order "
            f"({here()}). Line them up, or pair them by position with .to_numpy()."
        )
    (m,) = lengths
    _refuse_uncut_columns(data, m)
    try:
        random = np.random.default_rng(0 if seed is None else seed)
    except (TypeError, ValueError) as error:
        problem = f"seed must be a whole number, 0 or more, or a Generator, not {seed!r}"
        raise InputError(f"{problem} ({here()}).") from error

    def take(chosen: np.ndarray, leaf: Array) -> Array:
        if not has_axis(leaf):
            return leaf
        # `take` is the quickest, but it copies the whole of an array that is not in C order.
        if is_labelled(leaf) or (type(leaf) is np.ndarray and leaf.flags.c_contiguous):
            return leaf.take(chosen, axis % leaf.ndim)
        return leaf[(slice(None),) * (axis % leaf.ndim) + (chosen,)]

    def batches() -> Iterator[Tree]:
        order = np.empty(0, np.intp)
        while True:
            if len(order) < size:
                order = np.concatenate([order, random.permutation(m)])
            yield trees.transform(functools.partial(take, order[:size]), data)
            order = order[size:]

    return batches() if size < m else None


def _axis_of_examples(shapes: list[tuple[int, ...]]) -> int:
    """The last, as in the course, unless the examples are at least as likely to be in rows."""
    rows, columns = ({shape[axis] for shape in shapes} for axis in (0, -1))
    if len(rows) == len(columns) == 1 and min(rows) >= min(columns) and max(map(len, shapes)) > 1:
        raise InputError(
            f"batch_size cannot tell which axis holds the examples, in shapes {shapes} ({here()}). "
            "Pass axis=0 for examples in rows, or axis=-1 for columns."
        )
    return -1
