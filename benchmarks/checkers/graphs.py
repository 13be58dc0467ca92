"""Random straight-line NumPy functions, and their backward passes, as source text.

The derivatives are written out here as a student would write them, and owe nothing to microgrid.
"""

from dataclasses import dataclass

import numpy as np

# forward, local derivative, whether it needs positive operands; {c} brings {a} near to 1
ELEMENTWISE = [
    ("np.tanh({c} * {a})", "{c} * (1 - {out}**2)", False),
    ("1 / (1 + np.exp(-{c} * {a}))", "{c} * {out} * (1 - {out})", False),
    ("np.exp({c} * {a})", "{c} * {out}", False),
    ("np.maximum({a}, 0)", "({a} > 0)", False),
    ("{a}**2", "2 * {a}", False),
    ("{a}**3", "3 * {a}**2", False),
    ("np.log({a})", "(1 / {a})", True),
    ("{a}**-0.5", "-0.5 * {a}**-1.5", True),
    ("{a}**1.5", "1.5 * {a}**0.5", True),
]


@dataclass
class Term:
    """What one use of a node adds to its gradient, and the slips that this formula allows."""

    formula: str
    slips: dict[str, str]


class Graph:
    def __init__(self, random: np.random.Generator, dtype: str) -> None:
        self.random, self.dtype = random, dtype
        self.sizes = [int(size) for size in random.integers(2, 7, size=2)]
        self.inputs: list[str] = []
        self.values: dict[str, np.ndarray] = {}
        self.lines: list[str] = []
        self.terms: dict[str, list[Term]] = {}
        last = self.add_input((self.pick(self.sizes), self.pick(self.sizes)))
        steps = [self.elementwise] * 3 + [self.combine] * 3 + [self.matmul] * 2 + [self.reduce]
        for _ in range(random.integers(3, 9)):
            last = self.pick(steps)(last)
        self.finish(last)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def size(self, name: str) -> float:
        return float(np.max(np.abs(self.values[name]))) or 1.0

    def add_input(self, shape: tuple[int, ...]) -> str:
        name = f"x{len(self.inputs) + 1}"
        scale = self.pick([1, 10 ** self.random.uniform(-6, 6)])
        value = scale * self.random.standard_normal(shape)
        self.values[name] = self.pick([value, value, np.abs(value)]).astype(self.dtype)
        self.inputs.append(name)
        self.terms[name] = []
        return name

    def add_step(self, formula: str, name: str = "") -> str:
        name = name or f"h{len(self.lines) + 1}"
        self.values[name] = eval(formula, {"np": np}, self.values)
        self.lines.append(f"{name} = {formula}")
        self.terms[name] = []
        return name

    def operand(self, shapes: list[tuple[int, ...]], other: str) -> str:
        """An earlier node of one of these shapes, which is then used twice, or else a new input."""
        earlier = [n for n, value in self.values.items() if value.shape in shapes and n != other]
        if earlier and self.random.random() < 0.6:
            return self.pick(earlier)
        return self.add_input(self.pick(shapes))

    def elementwise(self, a: str) -> str:
        positive = np.all(self.values[a] > 0)
        forward, local, _ = self.pick([row for row in ELEMENTWISE if positive or not row[2]])
        c = f"{self.random.uniform(0.5, 5) / self.size(a):.3g}"
        out = self.add_step(forward.format(a=a, c=c))
        formula = f"d{out} * {local.format(a=a, c=c, out=out)}"
        self.terms[a].append(Term(formula, {"missing factor": f"d{out}"}))
        return out

    def combine(self, a: str) -> str:
        rows, columns = self.values[a].shape
        whole = (rows if rows > 1 else self.sizes[0], columns if columns > 1 else self.sizes[1])
        b = self.operand([whole, (whole[0], 1), (1, whole[1]), (1, 1)], a)
        if self.random.random() < 0.5:
            out = self.add_step(f"{a} * {b}")
            factors = {a: f" * {b}", b: f" * {a}"}
        else:
            balance = self.size(a) / self.size(b) * 10 ** self.random.uniform(-2, 2)
            c = f"{self.pick([-1, 1]) * balance:.3g}"
            out = self.add_step(f"{a} + {c} * {b}")
            factors = {a: "", b: f" * {c}"}
        for name, factor in factors.items():
            self.terms[name].append(self.unbroadcast(name, out, factor))
        return out

    def unbroadcast(self, name: str, out: str, factor: str) -> Term:
        have, want = self.values[out].shape, self.values[name].shape
        axes = tuple(axis for axis in (0, 1) if have[axis] != want[axis])
        summed = f"np.sum({{}}, axis={axes}, keepdims=True)" if axes else "{}"
        slips = {"missing factor": summed.format(f"d{out}")} if factor else {}
        if len(axes) == 1:
            across = f"np.sum(d{out}{factor}, axis={1 - axes[0]}, keepdims=True)"
            slips["wrong axis"] = self.pick([across, f"{across}.T", f"d{out}{factor}"])
        return Term(summed.format(f"d{out}{factor}"), slips)

    def matmul(self, last: str) -> str:
        (rows, columns), size = self.values[last].shape, self.pick(self.sizes)
        if self.random.random() < 0.5:
            a, b = last, self.operand([(columns, size)], last)
        else:
            a, b = self.operand([(size, rows)], last), last
        out = self.add_step(f"{a} @ {b}")
        self.terms[a].append(Term(f"d{out} @ {b}.T", {"transpose": f"d{out} @ {b}"}))
        self.terms[b].append(Term(f"{a}.T @ d{out}", {"transpose": f"{a} @ d{out}"}))
        return out

    def reduce(self, a: str) -> str:
        function, axis = self.pick(["sum", "mean"]), self.pick([0, 1])
        out = self.add_step(f"np.{function}({a}, axis={axis}, keepdims=True)")
        spread = f"np.ones_like({a})" + (f" / {a}.shape[{axis}]" if function == "mean" else "")
        self.terms[a].append(Term(f"d{out} * {spread}", {"wrong axis": f"d{out}.T * {spread}"}))
        return out

    def finish(self, a: str) -> None:
        scale = self.pick([1, 10 ** self.random.uniform(-8, 8)]) / self.size(a)
        function = self.pick(["sum", "mean"])
        self.add_step(f"{scale:.3g} * np.{function}({a})", "J")
        divisor = f" / {a}.size" if function == "mean" else ""
        self.terms[a].append(Term(f"{scale:.3g} * np.ones_like({a}){divisor}", {}))

    def backward(self) -> dict[str, str]:
        """The formula for each node's gradient, from the result back to the inputs."""
        return {
            name: " + ".join(term.formula for term in terms)
            for name, terms in reversed(self.terms.items())
            if terms
        }

    def source(self, backward: dict[str, str]) -> str:
        arguments = ", ".join(self.inputs)
        steps = [f"d{name} = {formula}" for name, formula in backward.items()]
        result = ", ".join(f'"d{name}": d{name}' for name in backward)
        f = [f"def f({arguments}):", *self.lines, "return J"]
        grad = [f"def grad({arguments}):", *self.lines[:-1], *steps, f"return {{{result}}}"]
        return "\n\n".join("\n    ".join(lines) for lines in (f, grad)) + "\n"
