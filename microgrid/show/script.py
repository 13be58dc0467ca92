"""A scalar graph's arithmetic as JavaScript, so that the page can follow a changed input.

The graph's own steps and derivative rules run on tracers, stable forms and all, and SymPy prints
each operation as one statement. The program's variables are numbered, so it holds no user's text.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

import sympy

from ..errors import UnsupportedError
from ..graph.backward import apply_rule, by_age
from ..graph.operation import Array, Operand, Operation, Params, Rule
from ..graph.tape import Vertex, shape_of
from ..notes import as_written, name_of, written_inputs
from ..ops.custom import Custom
from ..ops.elementwise import choose
from .interpreter import ARITHMETIC, Term, TermLevel, as_numbers
from .outline import Outline, Step

# JavaScript's Math has these under NumPy's names, but for writing arcsin as asin.
_MATH = ["exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "cbrt", "hypot", "arctan2"]
_MATH += ["sign", "floor", "ceil", "trunc"]
_MATH += [arc + f + h for arc in ("", "arc") for f in ("sin", "cos", "tan") for h in ("", "h")]
_NAMES = {name: f"Math.{name.replace('arc', 'a')}" for name in _MATH}
_NAMES |= {"absolute": "Math.abs", "fabs": "Math.abs", "maximum": "Math.max", "minimum": "Math.min"}
_NAMES |= {"power": "Math.pow", "isnan": "Number.isNaN", "isfinite": "Number.isFinite"}
_F = {name: sympy.Function(name) for name in _NAMES}
_OPERATIONS: dict[str, Rule] = {
    **_F,
    **{op.name: function for op, function in ARITHMETIC.items()},
    **dict.fromkeys(("cast", "sum"), lambda x: x),
    "bitwise_or": _F["maximum"],  # true and false count as 1 and 0
    "bitwise_and": _F["minimum"],
    "where": lambda test, x, y: sympy.Piecewise((x, sympy.Ne(test, 0)), (y, True)),
    "logaddexp": lambda x, y: _F["maximum"](x, y) + _F["log1p"](sympy.exp(-abs(x - y))),
}


class Script(TermLevel):
    """A function from the `inputs` to all that is on show.

    Where there can be none it raises `UnsupportedError`, with a reason for the page's reader.
    `slots` says where each number is in the function's result: a value by its vertex, a gradient
    by its step, and a local derivative by the two steps that it joins.
    """

    def __init__(self, outline: Outline) -> None:
        steps = {step.vertex: step for step in outline.steps}
        super().__init__(outline, {vertex for vertex in steps if not vertex.bypassed})
        _check_can_follow(outline)
        self.inputs = [step for step in outline.steps if not written_inputs(step.vertex)]
        self.statements: list[str] = []
        for at, step in enumerate(self.inputs):
            self.values[step.vertex] = self._assign(f"inputs[{at}]", as_numbers(step.value))
        for vertex in sorted(outline.written, key=by_age, reverse=True):
            self.evaluate_all(vertex)
        shown: dict[Hashable, Term] = {vertex: self.values[vertex] for vertex in steps}
        # As in the backward pass, a step that a stable form goes around gets its gradient from
        # the steps as written, and passes nothing on to the others.
        stable, written = (defaultdict[Vertex, Array](float) for _ in range(2))
        stable[outline.result.vertex] = outline.result.vertex.seed
        stable_ends = self.ends
        for step in (step for step in reversed(outline.steps) if step.grad is not None):
            is_stable = step.vertex in stable_ends or step is outline.result
            g = shown[step] = self.term((stable if is_stable else written)[step.vertex])
            self.ends = stable_ends
            for source, cotangent in self._cotangents(step, g).items() if is_stable else ():
                stable[source] = stable[source] + self.node(cotangent)
            self.ends = set(steps)
            for source, cotangent in self._cotangents(step, g).items():
                written[source] = written[source] + self.node(cotangent)
            slopes = self._cotangents(step, self.literal(1.0))
            shown |= {(step, steps[source]): slope for source, slope in slopes.items()}
        self.slots = {key: at for at, key in enumerate(shown)}
        results = ", ".join(str(term.expression) for term in shown.values())
        self.body = "\n".join([*self.statements, f"return [{results}];"])

    def _cotangents(self, step: Step, g: Term) -> dict[Vertex, Term]:
        return self.pull_back(step, g) if written_inputs(step.vertex) else {}

    def _assign(self, code: str, numbers: Array) -> Term:
        name = f"t{len(self.statements)}"
        self.statements.append(f"const {name} = {code};")
        return Term(sympy.Symbol(name), numbers)

    def literal(self, value: Operand) -> Term:
        if shape_of(value):
            raise UnsupportedError("an operation in this graph uses an array")
        code = repr(float(value)).replace("inf", "Infinity").replace("nan", "NaN")
        return self._assign(code, as_numbers(value))

    def result(self, op: Operation, terms: list[Term], params: Params, numbers: Array) -> Term:
        operands = [term.expression for term in terms]
        if not terms:  # a constant with no name
            return self.literal(numbers)
        if op.sign in ("<", "<=", ">", ">=", "==", "!="):
            found = sympy.Rel(*operands, op.sign, evaluate=False)
        elif op.name in _OPERATIONS and not isinstance(op, Custom):
            found = _OPERATIONS[op.name](*operands)
        elif (found := self.follow(op, terms, params, numbers)) is None:
            raise UnsupportedError(f"the page cannot compute {op.name}")
        return self._assign(sympy.jscode(found, user_functions=_NAMES), numbers)

    def vjp(self, twin: Vertex, position: int, g: Array) -> Array:
        # What was not selected contributes 0, even where its slope is NaN or inf.
        return choose(g == 0, 0.0, apply_rule(twin, position, g))

    def accepts(self, inside: Vertex) -> bool:
        return not shape_of(inside.value)

    def reveal(self, vertex: Vertex) -> Array:
        raise UnsupportedError("the derivative of an operation in this graph branches on a value")


def _check_can_follow(outline: Outline) -> None:
    """Refuse a graph that is not all scalars, or that might have been another for other inputs.

    Once Python has a node's number, nothing shows whether it was printed or branched on. That is
    harmless only if the graph was already complete. Ages fall as time passes.
    """
    if outline.folded:
        raise UnsupportedError("part of this graph is folded")
    if any(shape_of(vertex.value) for vertex in outline.written):
        raise UnsupportedError("this graph holds arrays")
    last = outline.steps[-1]
    for vertex in sorted(outline.written, key=by_age, reverse=True):
        if vertex.read is not None and vertex.read > last.vertex.age:
            raise UnsupportedError(
                f"the code tested or read a value that comes of {name_of(vertex) or 'a node'} "
                f"before it made {last.name}, so other numbers might take another branch"
            )
    if any(as_written(vertex).op is choose for vertex in outline.written):
        raise UnsupportedError("np.where would keep its first choice")
