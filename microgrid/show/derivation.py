"""The backward pass as a person would write it: a chain-rule step, a formula and a number each."""

from __future__ import annotations

import functools
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import sympy

from ..arrays.node import Node
from ..arrays.values import level_of
from ..by_hand import BY_HAND
from ..errors import InputError, UnsupportedError
from ..graph.backward import ancestors
from ..graph.operation import Array
from ..graph.tape import Vertex, vertex_of
from ..notes import written_inputs
from ..sites import here
from .algebra import WORTHWHILE, Expression, arranged, length, mentions, simplify
from .formulas import written
from .interpreter import Term
from .latex import latex_aligned, latex_name, latex_number, latex_text
from .outline import Outline, Step
from .printer import Formula, Gradient, Name, Style, write
from .summaries import printable
from .symbolic import TOKEN, Symbolic

NAME_COLUMN, NOTE_COLUMN = 12, 48  # printed lines are aligned up to these widths
FIRST_ENTRIES = 3  # how many of an array's entries are printed
MOST_OPERATIONS = 2_000  # a larger graph takes too long to explain, and to read
SHORT = 7  # names, numbers and operators, as in (1 - k/mu)/m
MOST_SIMPLIFIED = 200  # lines. Later ones give their chain-rule step as the formula


@dataclass(frozen=True, eq=False)
class Line:
    """One gradient. `chain` and `formula` are for reading, and `code` is for running."""

    step: Step
    name: str
    identifier: str
    value: Array
    chain_tree: Formula = field(repr=False)
    formula_tree: Formula = field(repr=False)

    @property
    def chain(self) -> str:
        """The chain-rule step: what each user of the node gives it."""
        return write(self.chain_tree)

    @property
    def formula(self) -> str:
        """The shortest form that was found."""
        return write(self.formula_tree)

    @property
    def code(self) -> str:
        """The formula as Python, with identifiers for names and with unnamed arrays in full."""
        return write(self.formula_tree, "code")

    @property
    def is_given(self) -> bool:
        """Whether this is the gradient that a layer receives, which has no formula."""
        return self.formula == printable(self.name)

    def sides(self, style: Style) -> list[str]:
        """The chain-rule step, and then the formula if that differs."""
        trees = self.chain_tree, self.formula_tree
        return list(dict.fromkeys(write(each, style) for each in trees))


class Forward(dict[str, str]):
    """The forward pass as it was written. `forward["z"]` is one formula, as Python."""

    def __init__(self, trees: dict[str, Formula]) -> None:
        super().__init__({name: write(tree, "code") for name, tree in trees.items()})
        self._trees = trees.items()

    def __repr__(self) -> str:
        return "\n".join(f"{write(Name(name))} = {write(tree)}" for name, tree in self._trees)

    @property
    def latex(self) -> str:
        """All the equations as an `aligned` environment."""
        return latex_aligned(f"{latex_name(x)} &= {write(f, 'latex')}" for x, f in self._trees)

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex}\n$$"


class Derivation:
    """A backward pass, line by line. `derivation["dz"]` is one formula, as Python.

    `lines` holds each gradient's `name`, `chain` rule step, `formula` and `value`.
    """

    def __init__(self, outline: Outline, invented: bool = True, numbers: bool = True) -> None:
        # Unless `invented`, the steps that the outline made up names for fold into their users.
        level = self.level = Symbolic(outline, invented, numbers)
        self._outline, self._numbers = outline, numbers
        direct = level.direct()
        self.lines: list[Line] = []
        # What each step is given by its users, in three ways: in terms of their d names, in terms
        # of their formulas, and straight from the users beyond those that stable forms go around.
        named, spelt, straight = (defaultdict[Vertex, list[Expression]](list) for _ in range(3))
        formulas: dict[Expression, Expression] = {}  # by d name
        for step in reversed(level.steps):
            vertex, value = step.vertex, step.grad
            if value is None:
                continue
            simplifying, name = len(self.lines) < MOST_SIMPLIFIED, level.gradients[vertex]
            is_given = step is outline.result and outline.loss != step.name and value.ndim
            chain = formula = name if is_given else level.literal(value).expression
            collapsed = []
            # Where some of its users are not on show, it is given as numbers.
            if named[vertex] and not any(user.kind == "folded" for user in step.users):
                chain = formula = sympy.Add(*named[vertex])
                if simplifying:
                    pairs = zip(named[vertex], spelt[vertex], strict=True)
                    formula = simplify(sympy.Add(*(min(pair, key=_effort) for pair in pairs)))
                    ways = [spelt[vertex], [] if outline.folded else straight[vertex]]
                    collapsed = [simplify(sympy.Add(*terms)) for terms in ways if terms]
                    formula = _best(formula, min(collapsed, key=length), formulas)
                    # Nothing can cancel through `t1 = 1 - a`, which a picture of every operation
                    # names. So a short formula that went around it is taken in any case.
                    unnamed = invented and not step.invented and any(u.invented for u in step.users)
                    hidden = unnamed or any(user.vertex.bypassed for user in step.users)
                    if hidden and straight[vertex] and length(collapsed[-1]) <= SHORT:
                        formula = collapsed[-1]
            formulas[name] = formula
            if vertex in outline.gradients and written_inputs(vertex):
                # Nobody writes the factor dL = 1.
                is_seed = step is outline.result and formula.is_number
                _give(named, level, step, formula if is_seed else name)
                if simplifying:
                    _give(spelt, level, step, formula)
                if simplifying and vertex in direct.ends:
                    own = step.invented and collapsed  # its formula may hide behind invented names
                    _give(straight, direct, step, collapsed[-1] if own else formula)
            trees = (arranged(level.whole(Term(each, value))) for each in (chain, formula))
            self.lines.append(Line(step, f"d{step.name}", f"d{step.identifier}", value, *trees))

    @functools.cached_property
    def forward(self) -> Forward:
        """The forward equations: by name, as text, and as `.latex`."""
        outline, constants = self._outline, self.level.constants
        steps = (step for step in outline.steps if written_inputs(step.vertex))
        return Forward({step.name: written(step, outline, constants, code=True) for step in steps})

    def __getitem__(self, name: str) -> str:
        for line in self.lines:
            if line.name == name:
                return line.code
        raise KeyError(f"There is no {name!r}. The gradients are {', '.join(self)}.")

    def __iter__(self) -> Iterator[str]:
        return (line.name for line in self.lines)

    @property
    def values(self) -> dict[str, object]:
        """All that a formula needs, as in `eval(derivation["dz"], derivation.values)`."""
        level = self.level
        named = {step.identifier: np.array(step.value)[()] for step in self._outline.steps}
        plain = level.constants.values | level.onehots
        gradients = {line.identifier: line.value for line in self.lines}
        return {"np": np, "mg": sys.modules["microgrid"], **plain, **named, **gradients}

    def _number(self, line: Line) -> str:
        """A scalar, or else the shape and the first entries, where there are numbers to show."""
        value = line.value
        if not self._numbers or self._outline.symbolic:
            return str(value.shape) if self._numbers and value.ndim else ""
        entries = [f"{entry + 0.0:.4g}" for entry in value.flat[:FIRST_ENTRIES]]
        entries += ["..."] * (value.size > FIRST_ENTRIES)
        return f"{value.shape} [{', '.join(entries)}]" if value.ndim else entries[0]

    def __repr__(self) -> str:
        width = min(max(len(line.name) for line in self.lines), NAME_COLUMN)
        rows = []
        for line in self.lines:
            number = self._number(line)
            row = f"{line.name:<{width}} " + ("is given" if line.is_given else f"= {line.formula}")
            if not line.value.ndim and number not in ("", line.formula):
                row += f" = {number}"
            notes = [number] if line.value.ndim and number else []
            notes += [f"chain rule: {line.chain}"] if line.chain != line.formula else []
            rows.append((row, "; ".join(notes)))
        column = min(max(len(row) for row, _ in rows), NOTE_COLUMN)
        return "\n".join(f"{row:<{column}}  # {note}" if note else row for row, note in rows)

    @property
    def latex(self) -> str:
        """The whole derivation as an `aligned` environment."""
        rows = []
        for line in self.lines:
            number, name = self._number(line), Gradient(self._outline.loss, line.step.name)
            row = r"&\text{ is given}" if line.is_given else "&= " + " = ".join(line.sides("latex"))
            if number and line.value.ndim:
                row += r" \qquad " + latex_text(number)
            elif number not in ("", line.formula):
                row += " = " + latex_number(number)
            rows.append(f"{write(name, 'latex')} {row}")
        return latex_aligned(rows)

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex}\n$$"


def explain(node: Node, *, numbers: bool = True) -> Derivation:
    """The backward pass from `node`, with a formula for each named node. It changes no `.grad`.

    For an array `O`, it starts from a symbol `dO`. `numbers=False` gives symbols only.
    """
    if not isinstance(node, Node) or level_of(node) is not BY_HAND:
        raise UnsupportedError(
            f"explain takes a node from outside mg.grad and mg.compile ({here()}). "
            "For a function, use mg.explain(mg.trace(f, *args))."
        )
    if not vertex_of(node).active:
        raise InputError(f"This node depends on no mg.variable, so it has no gradients ({here()}).")
    root = vertex_of(node)
    if len(ancestors([root], written_inputs)) > MOST_OPERATIONS:
        raise InputError(
            f"explain takes graphs of up to {MOST_OPERATIONS:,} nodes, and this has more "
            f"({here()}). Explain one step of a loop, or use arrays in place of scalars."
        )
    outline = Outline(node, most=None, seed=np.ones_like(root.value)[()])
    return Derivation(outline, invented=False, numbers=numbers)


def _give(
    given: dict[Vertex, list[Expression]], level: Symbolic, step: Step, gradient: Expression
) -> None:
    """Add what `step` gives each of its sources to that source's list."""
    term = Term(gradient, step.grad, TOKEN * length(gradient))
    for source, cotangent in level.pull_back(step, term).items():
        given[source].append(cotangent.expression)


def _effort(x: Expression) -> tuple[int, bool]:
    """The length of a formula. Of two as long, one of plain numbers alone is easier, as is 1/m."""
    return length(x), any(each.role != "constant" for each in x.free_symbols)


def _best(
    formula: Expression, collapsed: Expression, earlier: dict[Expression, Expression]
) -> Expression:
    """`formula`, which uses earlier d names, unless it is shorter without them or they cancel.

    They cancel in `rate*drate`, where `drate = 1 - k/rate`: `rate - k` is much shorter than the
    two put together, and no longer than `drate` alone.
    """
    used = [length(earlier[each]) for each in formula.free_symbols if each in earlier]
    together = length(formula) + sum(used) - len(used)
    cancels = length(collapsed) <= min(WORTHWHILE * together, max(used, default=0))
    return collapsed if cancels or length(collapsed) < length(formula) else formula


def local_derivatives(level: Symbolic, step: Step) -> dict[Step, str]:
    """What multiplies the gradient from `step` back to each source, or else what is done to it."""
    if step.kind == "folded" or not step.sources:
        return dict.fromkeys(step.sources, "…")
    gradient, found = level.gradients[step.vertex], dict.fromkeys(step.sources, "0")
    for source, cotangent in level.local_cotangents(step, step.grad).items():
        factor = cotangent.expression.xreplace({gradient: sympy.S.One})
        shown = cotangent.expression if gradient in mentions(factor) else factor
        found[source] = write(arranged(simplify(shown)), "picture")
    return found | {source: "…" for source in step.sources if source.kind == "folded"}
