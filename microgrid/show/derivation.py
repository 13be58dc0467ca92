"""The backward pass as a person would write it: a chain-rule step, a formula and a number each.

SymPy is slow to import, so the modules that need it are imported on first use.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from ..arraylike.node import Node, starting_gradient
from ..graph.errors import InputError, UnsupportedError
from ..graph.vertex import Vertex
from ..origins.ground import GROUND, all_gradients
from ..origins.notes import written_inputs
from ..origins.sites import here

if TYPE_CHECKING:
    from .outline import Outline, Step
    from .symbolic import Symbolic, Term

MOST_OPERATIONS = 2_000
MOST_SIMPLIFIED = 200  # lines. Later ones give their chain-rule step as the formula


@dataclass(frozen=True, eq=False)
class Line:
    """One gradient. `chain` and `formula` are for reading, and `code` is for running."""

    step: Step
    name: str
    identifier: str
    chain: str
    formula: str
    value: Any
    _write: Callable[..., str] = field(repr=False)

    @property
    def code(self) -> str:
        """The formula as Python, with identifiers for names and with unnamed arrays in full."""
        return self._write("code")


class Derivation:
    """A backward pass, line by line. `derivation["dz"]` is one formula, as Python.

    `lines` holds each gradient's `name`, `chain` rule step, `formula` and `value`.
    """

    def __init__(self, outline: Outline, invented: bool = True) -> None:
        # Unless `invented`, the steps that the outline made up names for fold into their users.
        from .algebra import length, simplify, write
        from .symbolic import Symbolic, Term

        level, root = Symbolic(outline, invented), outline.steps[-1].vertex
        gradients = _gradients(root)
        self.lines: list[Line] = []
        self._steps = level.steps
        self._latex: list[Callable[[], list[str]]] = []
        # What each step is given by its users: in terms of their d names, and of their formulas.
        given: dict[Vertex, list[tuple[Any, Any]]] = {}
        for step in reversed(level.steps):
            vertex = step.vertex
            if not vertex.active:
                continue
            value = np.array(gradients.get(vertex, np.zeros_like(vertex.value)))[()]
            pairs = given.pop(vertex, [])
            if any(user.kind == "folded" for user in step.users):
                pairs = []  # some of its users are not on show, so it is given as numbers
            chain = formula = level.literal(value).expression
            if pairs:
                chain = _total(by_name for by_name, _ in pairs)
                formula = _total(min(pair, key=length) for pair in pairs)
            if pairs and len(self.lines) < MOST_SIMPLIFIED:
                forms = formula, _total(spelt for _, spelt in pairs)
                formula = min(map(simplify, forms), key=length)
            if vertex in gradients and written_inputs(vertex):
                by_name = spelt = level.pull_back(step, Term(level.gradients[vertex], value))
                if len(self.lines) < MOST_SIMPLIFIED:
                    spelt = level.pull_back(step, Term(formula, value, 3 * length(formula)))
                if vertex is root and formula.is_number:  # nobody writes the factor dL = 1
                    by_name = spelt
                for source, share in by_name.items():
                    pair = share.expression, spelt[source].expression
                    given.setdefault(source, []).append(pair)
            chain, formula = (level.whole(Term(each, value)) for each in (chain, formula))
            name, identifier = f"d{step.name}", f"d{step.identifier}"
            texts = write(chain), write(formula)
            self.lines.append(Line(step, name, identifier, *texts, value, partial(write, formula)))
            self._latex.append(partial(_as_latex, level.gradients[vertex], chain, formula))

    def __getitem__(self, name: str) -> str:
        for line in self.lines:
            if line.name == name:
                return line.code
        raise KeyError(f"There is no {name!r}. The gradients are {', '.join(self)}.")

    def __iter__(self) -> Iterator[str]:
        return (line.name for line in self.lines)

    @property
    def values(self) -> dict[str, Any]:
        """All that a formula needs, as in `eval(derivation["dz"], derivation.values)`."""
        named = {step.identifier: np.array(step.vertex.value)[()] for step in self._steps}
        gradients = {line.identifier: line.value for line in self.lines}
        return {"np": np, "mg": sys.modules["microgrid"], **named, **gradients}

    def __repr__(self) -> str:
        width = min(max(len(line.name) for line in self.lines), 12)
        rows = []
        for line in self.lines:
            number = _summary(line.value)
            row = f"{line.name:<{width}} = {line.formula}"
            row += f" = {number}" if number != line.formula and not line.value.ndim else ""
            notes = [number] if line.value.ndim else []
            notes += [f"chain rule: {line.chain}"] if line.chain != line.formula else []
            rows.append((row, "; ".join(notes)))
        column = min(max(len(row) for row, _ in rows), 48)
        return "\n".join(f"{row:<{column}}  # {note}" if note else row for row, note in rows)

    @property
    def latex(self) -> str:
        """The whole derivation as an `aligned` environment."""
        from .algebra import latex_text

        rows = []
        for line, parts in zip(self.lines, self._latex, strict=True):
            name, *sides = parts()
            number = _summary(line.value)
            if line.value.ndim:
                sides[-1] += r" \qquad " + latex_text(number)
            elif number != line.formula:
                sides.append(re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", number))
            rows.append(f"{name} &= " + " = ".join(sides))
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex}\n$$"


def explain(node: Node) -> Derivation:
    """The backward pass from `node`, with a formula for each named node. It changes no `.grad`."""
    from .outline import Outline

    if not isinstance(node, Node) or node._vertex.level is not GROUND:
        raise UnsupportedError(
            f"explain takes a node from outside mg.grad and mg.compile ({here()}). "
            "For a function, use mg.explain(mg.trace(f, *args))."
        )
    if not node._vertex.active:
        raise InputError(f"This node depends on no mg.variable, so it has no gradients ({here()}).")
    found, seen = [node._vertex], {None, node._vertex}
    for vertex in found:
        fresh = set(written_inputs(vertex)) - seen
        seen |= fresh
        found += filter(None, fresh)
        if len(found) > MOST_OPERATIONS:
            raise InputError(
                f"explain takes graphs of up to {MOST_OPERATIONS:,} nodes, and this has more "
                f"({here()}). Explain one step of a loop, or use arrays in place of scalars."
            )
    return Derivation(Outline(node, most=None), invented=False)


def _gradients(root: Vertex) -> dict[Vertex, Any]:
    """What `backward` stores, from the gradient that `root` has, or else from 1."""
    seed = starting_gradient(root.value, root.grad)
    with np.errstate(all="ignore"):
        gradients = all_gradients(root, seed)
    return gradients


def _total(shares: Iterator[Any]) -> Any:
    from sympy import Add

    return Add(*shares)


def _as_latex(*expressions: Any) -> list[str]:
    from .algebra import write

    name, *sides = (write(each, "latex") for each in expressions)
    return [name, *dict.fromkeys(sides)]


def _summary(value: Any) -> str:
    if not value.ndim:
        return f"{value + 0.0:.4g}"
    entries = [f"{entry + 0.0:.4g}" for entry in value.flat[:3]] + ["..."] * (value.size > 3)
    return f"{value.shape} [{', '.join(entries)}]"


_locals: WeakKeyDictionary[Outline, tuple[Symbolic, dict[Vertex, dict[Vertex, Term]]]]
_locals = WeakKeyDictionary()


def local_derivative(outline: Outline, step: Step, source: Step) -> str:
    """What multiplies the gradient from `step` back to `source`, or else what is done to it."""
    from .algebra import mentions, simplify, write
    from .symbolic import Symbolic, Term

    if "folded" in (step.kind, source.kind):
        return "…"
    if outline not in _locals:
        _locals[outline] = Symbolic(outline), {}
    level, shares = _locals[outline]
    gradient = level.gradients[step.vertex]
    if step.vertex not in shares:
        ones = np.ones_like(step.vertex.value)[()]
        shares[step.vertex] = level.pull_back(step, Term(gradient, ones))
    if source.vertex not in shares[step.vertex]:
        return "0"
    share = shares[step.vertex][source.vertex].expression
    factor = share.xreplace({gradient: gradient**0})
    return write(simplify(share if gradient in mentions(factor) else factor), "brief")
