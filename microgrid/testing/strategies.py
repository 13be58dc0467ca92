"""Hypothesis strategies for testing gradients: what `hypothesis.extra.numpy` lacks."""

from __future__ import annotations

import linecache
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ..errors import InputError
from ..graph.operation import Array, Operand
from ..graph.tape import quietly
from ..transforms import trees
from ..transforms.gradients import Function
from .points import varied

_SEEDS = st.integers(0, 2**16 - 1)


def _strategy(choice: Any) -> st.SearchStrategy[Any]:
    return choice if isinstance(choice, st.SearchStrategy) else st.just(choice)


def axis(ndim: int) -> st.SearchStrategy[int]:
    """One axis of an array with `ndim` dimensions, counted from either end."""
    return st.integers(-ndim, ndim - 1)


def axes(ndim: int) -> st.SearchStrategy[int | tuple[int, ...] | None]:
    """What a reduction takes as `axis`: None, one axis or a tuple."""
    return st.none() | axis(ndim) | arrays.valid_tuple_axes(ndim, min_size=1) if ndim else st.none()


def indices(shape: tuple[int, ...]) -> st.SearchStrategy[Any]:
    """An index of any kind: slices, integer arrays and lists that may repeat, or a mask."""
    rows = st.lists(axis(shape[0]), min_size=1, max_size=3)
    return st.one_of(
        arrays.basic_indices(shape, allow_newaxis=True),
        arrays.integer_array_indices(shape, result_shape=arrays.array_shapes(max_side=3)),
        arrays.arrays(bool, shape),
        rows.map(lambda picked: (picked, ...)),
    )


@st.composite
def like(draw: st.DrawFn, example: trees.Tree, *, near: bool = False) -> trees.Tree:
    """Values with the structure, shapes and dtypes of `example`, shrinking towards it.

    Signs, zeros and scales vary, or with `near` each entry moves by a few percent at most. An array
    takes a handful of draws, whatever its size. Leaves that are not numbers stay as they are.
    """

    def vary(leaf: Operand) -> Operand:
        return varied(leaf, lambda options: draw(st.sampled_from(options)), near)

    return trees.transform(
        lambda leaf: vary(np.array(leaf)).tolist() if trees.is_table(leaf) else vary(leaf),
        example,
        trees.is_table,
    )


class LogisticProblem(NamedTuple):
    """The arguments of `mg.logistic.cost`: `w` is `(n_x, 1)`, `X` `(n_x, m)` and `Y` `(1, m)`."""

    w: np.ndarray
    b: Operand
    X: np.ndarray
    Y: np.ndarray


@st.composite
def logistic_problems(
    draw: st.DrawFn,
    *,
    n_x: int | st.SearchStrategy[int] | None = None,
    m: int | st.SearchStrategy[int] | None = None,
    dtype: Any = np.float64,
    soft_labels: bool = False,
    saturated: bool = False,
) -> LogisticProblem:
    """`w, b, X, Y` for `mg.logistic.cost`. Sizes and `dtype` may be values or strategies.

    Labels are 0 or 1, or with `soft_labels` anywhere between. Every `|z|` is at most 10, unless
    `saturated`: then the largest is 40 or more, where plain floats round the sigmoid to 0 or 1.
    """
    rows = draw(st.integers(1, 5) if n_x is None else _strategy(n_x))
    columns = draw(st.integers(1, 8) if m is None else _strategy(m))
    kind = np.dtype(draw(_strategy(dtype)))
    if min(rows, columns) < 1 or kind.kind != "f":
        raise InputError("logistic_problems needs n_x and m of 1 or more, and a float dtype.")

    def table(shape: tuple[int, int], entries: Any, sample: Callable[..., Array]) -> Array:
        if shape[0] * shape[1] <= 64:
            return draw(arrays.arrays(float, shape, elements=entries, fill=st.nothing()))
        return sample(np.random.default_rng(draw(_SEEDS)))

    moderate = st.integers(-2000, 2000).map(lambda thousandths: thousandths / 1000)
    labels = st.sampled_from([0.0, 1.0])
    if soft_labels:
        labels |= st.integers(0, 1000).map(lambda thousandths: thousandths / 1000)
    w = table((rows, 1), moderate, lambda random: random.normal(size=(rows, 1)))
    X = table((rows, columns), moderate, lambda random: random.normal(size=(rows, columns)))
    Y = table((1, columns), labels, lambda random: random.random((1, columns)))
    b = draw(moderate)
    largest = float(np.max(abs(w.T @ X + b)))
    if saturated and largest < 1e-3:
        b, largest = b + 1, float(np.max(abs(w.T @ X + b + 1)))
    scale = draw(st.integers(41, 2000)) / largest if saturated else 9.9 / max(largest, 9.9)
    w, X, Y = (each.astype(kind) for each in (w * scale, X, Y if soft_labels else Y.round()))
    return LogisticProblem(w, b * scale if kind == np.float64 else kind.type(b * scale), X, Y)


# A step makes `z` from earlier values. `x` and `y` have any shape that broadcasts to the graph's,
# and `X` and `Y` have that shape in full. Each is defined for all real inputs.
SMOOTH_STEPS = (
    "z = x + y",
    "z = x * y",
    "z = x - 0.37 * y",
    "z = -x",
    "z = x / (2 + y * y)",
    "z = x**2 - y**3 / 8",
    "z = (1 + x * x) ** np.tanh(y)",
    "z = np.sqrt(1 + x * x)",
    "z = np.log(0.5 + x * x)",
    "z = np.exp(-x * x)",
    "z = np.tanh(x)",
    "z = mg.sigmoid(x)",
    "z = 1 / (1 + np.exp(-x))",
    "z = np.log(1 + np.exp(x))",
    "z = np.log(1 - mg.sigmoid(np.tanh(x))) + mg.softplus(-y)",
    "z = mg.softmax(X, axis=0)",
    "z = x - mg.logsumexp(Y, axis=1, keepdims=True)",
    "z = x * np.mean(Y, axis=0)",
    "z = x + np.sum(y) / 8",
    "z = (X @ Y.T) @ X / 8",
    "z = X * (Y @ X[0])[:, None] / 4",
    "z = X.T.reshape(X.shape)",
    "z = X[::-1, ::-1]",
    "z = X - Y[:1]",
    "z = X[:, np.arange(X.shape[1]) // 2]",
    "z = np.concatenate([X[:, 1:], Y[:, :1]], axis=1)",
    "z = np.stack([X, Y * Y])[1] + np.ravel(x)[0]",
    "z = X * 1.5\nz[0] += Y[-1]",
)
STEPS = (
    *SMOOTH_STEPS,
    "z = abs(x)",
    "z = mg.relu(x)",
    "z = np.maximum(x, y + 0.0123)",
    "z = np.where(y > 0.123, x, -y)",
    "z = x * (y > 0.123)",
    "z = x + np.max(Y, axis=1)[:, None]",
    "z = x * np.min(y)",
    "z = X * 1.5\nz[z > 2] = 0.5",
)


@dataclass(frozen=True, eq=False)
class Graph:
    """A function `f` with a scalar result, its `source`, and `args` to call it with."""

    f: Function
    args: tuple[Array, ...]
    source: str

    @property
    def argnums(self) -> tuple[int, ...]:
        """The position of every argument."""
        return tuple(range(len(self.args)))

    def __repr__(self) -> str:
        return f"{self.source}\nargs = {self.args!r}"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


@st.composite
def graphs(
    draw: st.DrawFn,
    *,
    min_steps: int = 1,
    max_steps: int = 7,
    shape: tuple[int, int] | st.SearchStrategy[tuple[int, int]] | None = None,
    dtype: Any = np.float64,
    steps: Sequence[str] = STEPS,
    names: Mapping[str, Any] | None = None,
) -> Graph:
    """Random differentiable functions of `x1`, `x2`, ..., with intermediates `h1`, `h2`, ...

    `x1` is a matrix of `shape`, and the others broadcast to it. Every value reaches the result,
    some by several paths. Pass `steps=SMOOTH_STEPS` for no kinks, or add lines of your own, which
    are run as Python, with whatever they call in `names`.
    """
    sides = st.tuples(st.integers(1, 3), st.integers(1, 4))
    full = rows, columns = draw(sides if shape is None else _strategy(shape))
    others = st.sampled_from([(), full, (columns,), (rows, 1), (1, columns)])
    shapes = [full, *draw(st.lists(others, max_size=2))]
    kind, random = draw(_strategy(dtype)), np.random.default_rng(draw(_SEEDS))
    args = tuple(
        np.array(random.uniform(0.3, 1.5, each).round(4) * random.choice([-1, 1], each), kind)[()]
        for each in shapes
    )
    back = st.integers(0, 3)
    moves = st.tuples(st.sampled_from(steps), back, back)
    scope: dict[str, Any] = {}
    exec("import numpy as np, microgrid as mg", scope)  # the steps are written as a user's code is
    scope |= names or {}
    values = {f"x{at}": value for at, value in enumerate(args, 1)}
    lines, unused = [f"def f({', '.join(values)}):"], list(values)

    for step, first, second in draw(st.lists(moves, min_size=min_steps, max_size=max_steps)):
        known = list(reversed(values))
        whole = [name for name in known if np.shape(values[name]) == full]
        new = f"h{len(values) - len(args) + 1}"
        chosen = {"z": new}
        for letter, at in ("x", first), ("y", second):
            chosen[letter], chosen[letter.upper()] = known[at % len(known)], whole[at % len(whole)]
        code = "".join(chosen.get(word, word) for word in re.split(r"(\w+)", step))
        quietly(exec, code, scope, values)
        if np.max(abs(values[new])) > 15:  # left out, so that no later step overflows
            del values[new]
            continue
        lines.extend(code.splitlines())
        unused = [name for name in unused if not re.search(rf"\b{name}\b", code)] + [new]
    lines += ["J = " + " + ".join(f"np.mean({name}**2)" for name in reversed(unused)), "return J"]
    source = "\n    ".join(lines) + "\n"
    filename = f"<graph {zlib.crc32(source.encode()):08x}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), scope)
    return Graph(scope["f"], args, source)
