"""Right and planted-wrong gradients, labelled by a complex-step reference in long double."""

import linecache
from dataclasses import dataclass
from itertools import count

import numpy as np

from .graphs import Graph

MATERIAL = 1e-4  # of the largest entry in an input's true gradient
DTYPES = ("float64", "float32")
BUGS = (
    "flipped sign",
    "factor of m",
    "factor of 2",
    "0.05% off",
    "transpose",
    "wrong axis",
    "one entry",
    "one slice",
    "zeros",
    "missing factor",
    "missing branch",
    "NaN",
)


@dataclass
class Case:
    label: str
    dtype: str
    source: str
    arguments: dict[str, np.ndarray]
    bug: str | None = None
    wrong_step: str | None = None

    def functions(self):
        """The function and its hand-written gradient, with their lines there for tracebacks."""
        path, scope = f"{self.label}.py", {"np": np, "scale_part": scale_part}
        linecache.cache[path] = (len(self.source), None, self.source.splitlines(True), path)
        exec(compile(self.source, path, "exec"), scope)
        return scope["f"], scope["grad"]

    def input_gradients(self, grad, arguments) -> list[np.ndarray]:
        gradients = grad(*arguments)
        return [gradients[f"d{name}"] for name in self.arguments]


def scale_part(array: np.ndarray, index, factor: float) -> np.ndarray:
    array = array.copy()
    array[index] *= factor
    return array


def generate(seed: int, number: int) -> list[Case]:
    """That many right cases and as many wrong ones, shared evenly among dtypes and bugs."""
    return [
        draw(f"{'wrong' if wrong else 'right'}_{index}", [seed, wrong, index], DTYPES[index % 2],
             BUGS[index // 2 % len(BUGS)] if wrong else None)
        for wrong in (0, 1)
        for index in range(number)
    ]  # fmt: skip


def draw(label: str, seed: list[int], dtype: str, bug: str | None) -> Case:
    """Draws graphs until one stays in range and, given a bug, until the bug is material."""
    for attempt in count():
        try:
            with np.errstate(all="raise"):
                graph = Graph(np.random.default_rng([*seed, attempt]), dtype)
                arguments = {name: graph.values[name] for name in graph.inputs}
                right = Case(label, dtype, graph.source(graph.backward()), arguments)
                rounded = right.input_gradients(right.functions()[1], arguments.values())
        except FloatingPointError:
            continue
        truth = reference(right)
        if bug is None:
            return right
        if planted := plant(graph, bug):
            name, formula = planted
            source = graph.source(graph.backward() | {name: formula})
            wrong = Case(label, dtype, source, arguments, bug, f"d{name}")
            if is_material(wrong, truth, rounded):
                return wrong
    raise AssertionError("unreachable")


def reference(case: Case) -> list[np.ndarray]:
    """The inputs' gradients from f alone: Im f(x + ih) / h subtracts nothing, so h can be tiny."""
    f, _ = case.functions()
    point = [value.astype(np.clongdouble) for value in case.arguments.values()]
    gradients = [np.zeros(value.shape, np.longdouble) for value in point]
    for value, gradient in zip(point, gradients, strict=True):
        for index in np.ndindex(value.shape):
            value.imag[index] = step = 1e-60
            gradient[index] = f(*point).imag / step
            value.imag[index] = 0
    return gradients


def plant(graph: Graph, bug: str) -> tuple[str, str] | None:
    """A node and a formula for its gradient that has this bug, if the graph has room for it."""
    places = [
        (name, formula) for name in graph.backward() for formula in miswritten(graph, name, bug)
    ]
    return graph.pick(places) if places else None


def miswritten(graph: Graph, name: str, bug: str) -> list[str]:
    right, terms = graph.backward()[name], graph.terms[name]
    rows, columns = graph.values[name].shape
    row, column = graph.random.integers(rows), graph.random.integers(columns)
    factor = graph.pick([0, -1, 2, 1.1])
    anywhere = {
        "flipped sign": f"-({right})",
        "factor of m": f"({right}) {graph.pick('*/')} {graph.sizes[1]}",
        "factor of 2": f"({right}) {graph.pick('*/')} 2",
        "0.05% off": f"({right}) * 1.0005",
        "transpose": f"({right}).T",
        "one entry": f"scale_part({right}, ({row}, {column}), {factor})",
        "one slice": f"scale_part({right}, np.s_[{graph.pick([row, f':, {column}'])}], {factor})",
        "zeros": f"np.zeros_like({name})",
        "NaN": f"scale_part({right}, ({row}, {column}), np.nan)",
    }
    found = [anywhere[bug]] if bug in anywhere else []
    for term in terms:
        others = [other.formula for other in terms if other is not term]
        if bug in term.slips:
            found.append(" + ".join([term.slips[bug], *others]))
        if bug == "missing branch" and others:
            found.append(" + ".join(others))
    return found


def is_material(wrong: Case, truth: list[np.ndarray], rounded: list[np.ndarray]) -> bool:
    """Whether some input's gradient has the wrong shape, is not finite, or is off by more than
    both MATERIAL and ten times the rounding error of the right backward pass."""
    try:
        with np.errstate(all="ignore"):
            given = wrong.input_gradients(wrong.functions()[1], wrong.arguments.values())
    except ValueError:  # the shapes clash, so NumPy finds this bug before any checker can
        return False
    for mine, true, right in zip(given, truth, rounded, strict=True):
        allowed = max(MATERIAL * np.abs(true).max(), 10 * np.abs(right - true).max())
        if mine.shape != true.shape or not np.abs(mine - true).max() <= allowed:
            return True
    return False
